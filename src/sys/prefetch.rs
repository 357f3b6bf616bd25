//! Prefetching cache lines. Any address is safe, since nothing is read and nothing faults.

use std::arch::asm;

/// Starts to fetch a line that will be read.
#[inline(always)]
pub fn to_read<T>(address: *const T) {
    // SAFETY: a prefetch changes no memory or register, and does not fault on any address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Starts to fetch a line for exclusive use. A load followed by a store would take two round trips between cores.
#[inline(always)]
pub fn to_write<T>(address: *const T) {
    // SAFETY: a prefetch changes no memory or register, and does not fault on any address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}
