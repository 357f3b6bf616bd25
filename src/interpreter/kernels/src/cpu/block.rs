//! Turns a function of elements into a vector loop for each instruction set.

use super::instruction_set::InstructionSet;
use std::marker::PhantomData;

/// Takes the output, three arguments and a count. The output may be the very memory of an argument whose elements
/// have its size. Arguments that the function lacks are not read.
pub(super) type Block = unsafe fn(*mut u8, *const u8, *const u8, *const u8, usize);

/// Calls a block with only the arguments that it has.
#[inline(always)]
pub(super) unsafe fn call<const N: usize>(block: Block, output: *mut u8, arguments: [*const u8; N], count: usize) {
    let argument = |number: usize| arguments[number.min(N - 1)];
    block(output, argument(0), argument(1), argument(2), count);
}

/// The body of a [`Block`]. It must be inlined, to take on its caller's instruction set.
pub(super) trait Body {
    /// `FMA` says whether a fused multiply-add is an instruction.
    unsafe fn run<const FMA: bool>(output: *mut u8, arguments: [*const u8; 3], count: usize);
}

/// The one version of a body that gains too little from wider vectors to be worth their code.
pub(super) unsafe fn baseline<B: Body>(output: *mut u8, a: *const u8, b: *const u8, c: *const u8, count: usize) {
    B::run::<{ cfg!(target_arch = "aarch64") }>(output, [a, b, c], count);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn avx2<B: Body>(output: *mut u8, a: *const u8, b: *const u8, c: *const u8, count: usize) {
    B::run::<true>(output, [a, b, c], count);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn avx512<B: Body>(output: *mut u8, a: *const u8, b: *const u8, c: *const u8, count: usize) {
    B::run::<true>(output, [a, b, c], count);
}

/// A body's version for an instruction set.
pub(super) fn vectorised<B: Body>(set: InstructionSet) -> Block {
    match set {
        InstructionSet::Baseline => baseline::<B>,
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => avx2::<B>,
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => avx512::<B>,
    }
}

/// A function of elements. An argument that it lacks is `()`.
pub(super) trait Formula {
    type A: Copy;
    type B: Copy;
    type C: Copy;
    type Output: Copy;

    fn at<const FMA: bool>(a: Self::A, b: Self::B, c: Self::C) -> Self::Output;
}

/// Declares a [`Formula`], whose body may use `FMA`.
macro_rules! formula {
    ($name:ident $(<$($t:ident: $bound:path),+>)? ($a:ident: $at:ty) $($rest:tt)+) => {
        formula!($name $(<$($t: $bound),+>)? ($a: $at, _b: (), _c: ()) $($rest)+);
    };
    ($name:ident $(<$($t:ident: $bound:path),+>)? ($a:ident: $at:ty, $b:ident: $bt:ty) $($rest:tt)+) => {
        formula!($name $(<$($t: $bound),+>)? ($a: $at, $b: $bt, _c: ()) $($rest)+);
    };
    ($name:ident $(<$($t:ident: $bound:path),+>)? ($a:ident: $at:ty, $b:ident: $bt:ty, $c:ident: $ct:ty)
        -> $output:ty = $body:expr) => {
        pub(super) struct $name $(<$($t),+>(std::marker::PhantomData<($($t,)+)>))?;

        impl $(<$($t: $bound),+>)? $crate::cpu::block::Formula for $name $(<$($t),+>)? {
            type A = $at;
            type B = $bt;
            type C = $ct;
            type Output = $output;

            #[inline(always)]
            fn at<const FMA: bool>($a: $at, $b: $bt, $c: $ct) -> $output {
                $body
            }
        }
    };
}
pub(super) use formula;

/// Keeps the compiler from vectorising or unrolling across the turns of a loop whose body is vectors already.
#[inline(always)]
pub(super) fn keep_turns_apart() {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it has no instructions.
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// A formula at each position, up to `LANES` at a time. Bit `n` of `UNIFORM` says that argument `n` is a single element.
pub(super) struct Each<F, const UNIFORM: u8 = 0, const LANES: usize = 32>(PhantomData<F>);

impl<F: Formula, const UNIFORM: u8, const LANES: usize> Body for Each<F, UNIFORM, LANES> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [a, b, c]: [*const u8; 3], count: usize) {
        let a = Argument::<F::A>::new(a, UNIFORM & 1 != 0);
        let b = Argument::<F::B>::new(b, UNIFORM & 2 != 0);
        let c = Argument::<F::C>::new(c, UNIFORM & 4 != 0);
        let (output, mut start) = (output.cast::<F::Output>(), 0);
        // All lanes are read before any is written. A plain loop would test for overlap, and go slowly in place.
        macro_rules! turns_of {
            ($lanes:expr) => {
                while count - start >= $lanes {
                    let mut results = [std::mem::MaybeUninit::<F::Output>::uninit(); $lanes];
                    for (lane, result) in results.iter_mut().enumerate() {
                        result.write(F::at::<FMA>(a.at(start + lane), b.at(start + lane), c.at(start + lane)));
                    }
                    for (lane, result) in results.iter().enumerate() {
                        output.add(start + lane).write_unaligned(result.assume_init());
                    }
                    start += $lanes;
                    keep_turns_apart();
                }
            };
        }
        if const { LANES > 1 } {
            // Only SSE2 lacks `FMA`, and it is too rare to be worth the code.
            if const { FMA && size_of::<F::A>() <= 4 && size_of::<F::Output>() <= 4 } {
                turns_of!(LANES);
            }
            turns_of!(8);
        }
        turns_of!(1);
    }
}

/// The block of a formula that does not vectorise.
pub(super) fn serial<F: Formula>() -> Block {
    baseline::<Each<F, 0, 1>>
}

#[derive(Clone, Copy)]
enum Argument<T> {
    Dense(*const T),
    Uniform(T),
}

impl<T: Copy> Argument<T> {
    #[inline(always)]
    unsafe fn new(start: *const u8, uniform: bool) -> Self {
        if uniform { Self::Uniform(start.cast::<T>().read_unaligned()) } else { Self::Dense(start.cast()) }
    }

    #[inline(always)]
    unsafe fn at(self, position: usize) -> T {
        match self {
            Self::Dense(start) => start.add(position).read_unaligned(),
            Self::Uniform(value) => value,
        }
    }
}
