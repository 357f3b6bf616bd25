//! The machine and this build.

use std::ffi::c_char;

/// x86-64's AVX.
pub const STOKER_CPU_AVX: u64 = 1;
/// x86-64's AVX2.
pub const STOKER_CPU_AVX2: u64 = 2;
/// x86-64's fused multiply-add.
pub const STOKER_CPU_FMA: u64 = 4;
/// The foundation of x86-64's AVX-512.
pub const STOKER_CPU_AVX512F: u64 = 8;
/// AArch64's NEON.
pub const STOKER_CPU_NEON: u64 = 16;

/// The machine and this build of the library. Its strings are static, and never NULL.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_platform {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The `STOKER_CPU_*` that the processor has and the operating system has enabled.
    pub cpu_features: u64,
    /// The `STOKER_CPU_*` that this build requires. It uses others only if it detects them at run time.
    pub build_cpu_features: u64,
    /// `"glibc"` or `"musl"`.
    pub libc: *const c_char,
    /// Such as `"2.36"`. It is `""` on musl, which does not report its version.
    pub libc_version: *const c_char,
    /// Such as `"x86_64-unknown-linux-gnu"`.
    pub build_target: *const c_char,
    /// The Rust compiler's name and version.
    pub build_compiler: *const c_char,
    /// `"release"` or `"debug"`.
    pub build_profile: *const c_char,
    /// The Cargo features that were on, separated by commas.
    pub build_features: *const c_char,
}
