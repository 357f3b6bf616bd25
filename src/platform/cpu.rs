//! The processor's vector instructions.

use crate::abi::{STOKER_CPU_AVX, STOKER_CPU_AVX2, STOKER_CPU_AVX512F, STOKER_CPU_FMA, STOKER_CPU_NEON};

/// Each feature's bit and name, and whether the compiler was free to use it.
const FEATURES: [(u64, &str, bool); 5] = [
    (STOKER_CPU_AVX, "avx", cfg!(target_feature = "avx")),
    (STOKER_CPU_AVX2, "avx2", cfg!(target_feature = "avx2")),
    (STOKER_CPU_FMA, "fma", cfg!(target_feature = "fma")),
    (STOKER_CPU_AVX512F, "avx512f", cfg!(target_feature = "avx512f")),
    (STOKER_CPU_NEON, "neon", cfg!(target_feature = "neon")),
];

/// A set of `STOKER_CPU_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuFeatures(pub u64);

impl CpuFeatures {
    /// The features that the processor has and the operating system has enabled.
    ///
    /// `is_x86_feature_detected!` is true for whatever the build assumes, so it could not show a mismatch.
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    pub fn present() -> Self {
        use std::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};
        const YMM_STATE: u64 = 0b110;
        const ZMM_STATE: u64 = 0b1110_0110;
        let has = |register: u32, bit: u32| register >> bit & 1 == 1;
        let basic = __cpuid(1).ecx;
        let extended = if __cpuid(0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 };
        // SAFETY: bit 27 (OSXSAVE) says that the operating system has enabled this instruction.
        let saved = if has(basic, 27) { unsafe { _xgetbv(0) } } else { 0 };
        let avx = has(basic, 28) && saved & YMM_STATE == YMM_STATE;
        let found = [
            (STOKER_CPU_AVX, avx),
            (STOKER_CPU_AVX2, avx && has(extended, 5)),
            (STOKER_CPU_FMA, avx && has(basic, 12)),
            (STOKER_CPU_AVX512F, avx && has(extended, 16) && saved & ZMM_STATE == ZMM_STATE),
        ];
        Self(found.iter().filter(|(_, present)| *present).map(|(bit, _)| bit).sum())
    }

    /// The features that the processor has. Linux on AArch64 requires NEON.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn present() -> Self {
        Self::of_build()
    }

    /// The features that this build was compiled to assume.
    pub fn of_build() -> Self {
        Self(FEATURES.iter().filter(|(.., assumed)| *assumed).map(|(bit, ..)| bit).sum())
    }

    /// Their names, as compilers spell them.
    pub fn names(self) -> Vec<&'static str> {
        FEATURES.iter().filter(|(bit, ..)| self.0 & bit != 0).map(|&(_, name, _)| name).collect()
    }
}
