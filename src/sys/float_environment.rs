//! A thread's floating-point environment: its rounding, its traps, and whether it flushes subnormals to zero.
//!
//! Foreign code can change it. A library linked with `-ffast-math` turns flushing on from its initialiser, and a
//! driver may load such a library in any of its calls.

use std::arch::asm;
use std::cell::Cell;

thread_local! {
    /// The environment from before the outermost [`preserved`] call that this thread is in.
    static SAVED: Cell<Option<FloatEnvironment>> = const { Cell::new(None) };
}

/// SSE's MXCSR and the x87 control word. Reading them takes a few cycles, where `fegetenv` takes hundreds.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FloatEnvironment(u32, u16);

#[cfg(target_arch = "x86_64")]
impl FloatEnvironment {
    fn current() -> Self {
        let mut now = Self(0, 0);
        // SAFETY: each instruction writes only the field that it is given, which has its size.
        unsafe { asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut now.0, in(reg) &mut now.1, options(nostack)) };
        now
    }

    pub(super) fn install(self) {
        // SAFETY: the values were read from these registers, so they have no reserved bit set.
        unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &self.0, in(reg) &self.1, options(nostack)) };
    }
}

/// The FPCR register.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FloatEnvironment(u64);

#[cfg(target_arch = "aarch64")]
impl FloatEnvironment {
    fn current() -> Self {
        let control;
        // SAFETY: any thread may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) control, options(nostack)) };
        Self(control)
    }

    pub(super) fn install(self) {
        // SAFETY: the value was read from this register, so it has no reserved bit set.
        unsafe { asm!("msr fpcr, {}", in(reg) self.0, options(nostack)) };
    }
}

/// The environment that a new thread should start with, if the calling thread is inside [`preserved`]. A library's
/// initialiser may change the present environment and then call Stoker.
pub(super) fn saved() -> Option<FloatEnvironment> {
    SAVED.get()
}

/// Runs foreign code, and then restores the thread's environment.
#[inline]
pub fn preserved<R>(call: impl FnOnce() -> R) -> R {
    let (before, outer) = (FloatEnvironment::current(), SAVED.get());
    SAVED.set(outer.or(Some(before)));
    let result = call();
    SAVED.set(outer);
    if FloatEnvironment::current() != before {
        before.install();
    }
    result
}
