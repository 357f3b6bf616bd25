//! Block functions: a scalar function compiled into a vectorised loop, once for each instruction set (function
//! multiversioning).

use super::instruction_set::InstructionSet;
use super::parallel::chunks;
use std::marker::PhantomData;

/// Applies one function to a block of contiguous elements. It takes the output, three arguments and the count.
///
/// It can run in place: the output may be exactly the memory of an argument whose elements have the same size.
/// Arguments beyond the function's arity are not read.
pub(super) type BlockFn = unsafe fn(*mut u8, *const u8, *const u8, *const u8, usize);

/// Calls a block with only the arguments that it has.
#[inline(always)]
pub(super) unsafe fn call<const N: usize>(block: BlockFn, output: *mut u8, arguments: [*const u8; N], count: usize) {
    let argument = |number: usize| arguments[number.min(N - 1)];
    block(output, argument(0), argument(1), argument(2), count);
}

/// The body of a [`BlockFn`]. It must be inlined, to take on its caller's instruction set.
pub(super) trait BlockLoop {
    /// `FMA` says whether a fused multiply-add is an instruction.
    unsafe fn run<const FMA: bool>(output: *mut u8, arguments: [*const u8; 3], count: usize);
}

/// The version for the baseline instruction set. It is also used where wider vectors gain too little to be worth their
/// code.
pub(super) unsafe fn baseline<B: BlockLoop>(output: *mut u8, a: *const u8, b: *const u8, c: *const u8, count: usize) {
    B::run::<{ cfg!(target_arch = "aarch64") }>(output, [a, b, c], count);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn avx2<B: BlockLoop>(output: *mut u8, a: *const u8, b: *const u8, c: *const u8, count: usize) {
    B::run::<true>(output, [a, b, c], count);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn avx512<B: BlockLoop>(output: *mut u8, a: *const u8, b: *const u8, c: *const u8, count: usize) {
    B::run::<true>(output, [a, b, c], count);
}

/// A body's version for an instruction set.
pub(super) fn vectorised<B: BlockLoop>(set: InstructionSet) -> BlockFn {
    match set {
        InstructionSet::Baseline => baseline::<B>,
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => avx2::<B>,
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => avx512::<B>,
    }
}

/// A function of up to three elements. An unused argument has the type `()`.
pub(super) trait ScalarFn {
    type A: Copy;
    type B: Copy;
    type C: Copy;
    type Output: Copy;

    fn at<const FMA: bool>(a: Self::A, b: Self::B, c: Self::C) -> Self::Output;
}

/// Declares a [`ScalarFn`], whose body may use `FMA`.
macro_rules! scalar_fn {
    ($name:ident $(<$($t:ident: $bound:path),+>)? ($a:ident: $at:ty) $($rest:tt)+) => {
        scalar_fn!($name $(<$($t: $bound),+>)? ($a: $at, _b: (), _c: ()) $($rest)+);
    };
    ($name:ident $(<$($t:ident: $bound:path),+>)? ($a:ident: $at:ty, $b:ident: $bt:ty) $($rest:tt)+) => {
        scalar_fn!($name $(<$($t: $bound),+>)? ($a: $at, $b: $bt, _c: ()) $($rest)+);
    };
    ($name:ident $(<$($t:ident: $bound:path),+>)? ($a:ident: $at:ty, $b:ident: $bt:ty, $c:ident: $ct:ty)
        -> $output:ty = $body:expr) => {
        pub(super) struct $name $(<$($t),+>(std::marker::PhantomData<($($t,)+)>))?;

        impl $(<$($t: $bound),+>)? $crate::cpu::block::ScalarFn for $name $(<$($t),+>)? {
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
pub(super) use scalar_fn;

/// An optimisation barrier. It stops the compiler from vectorising or unrolling across the iterations of a loop whose
/// body is vectorised already.
#[inline(always)]
pub(super) fn iteration_barrier() {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is empty, so it touches no register, flag or memory.
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// Applies a scalar function elementwise, up to `LANES` elements per iteration. Bit `n` of `UNIFORM` says that argument
/// `n` is a single element, which is broadcast.
pub(super) struct Elementwise<F, const UNIFORM: u8 = 0, const LANES: usize = 32>(PhantomData<F>);

impl<F: ScalarFn, const UNIFORM: u8, const LANES: usize> BlockLoop for Elementwise<F, UNIFORM, LANES> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [a, b, c]: [*const u8; 3], count: usize) {
        let a = BlockArgument::<F::A>::new(a, UNIFORM & 1 != 0);
        let b = BlockArgument::<F::B>::new(b, UNIFORM & 2 != 0);
        let c = BlockArgument::<F::C>::new(c, UNIFORM & 4 != 0);
        let (output, mut start) = (output.cast::<F::Output>(), 0);
        // All lanes are read before any is written. For a plain loop the compiler would add an aliasing check, and take
        // the scalar path when running in place.
        macro_rules! loop_with_lanes {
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
                    iteration_barrier();
                }
            };
        }
        if const { LANES > 1 } {
            // Only SSE2 lacks `FMA`, and it is too rare to be worth the code.
            if const { FMA && LANES * size_of::<F::A>() <= 128 && LANES * size_of::<F::Output>() <= 128 } {
                loop_with_lanes!(LANES);
            }
            loop_with_lanes!(8);
        }
        loop_with_lanes!(1);
    }
}

/// A [`ScalarFn`] that vectorises, but is right only for the usual arguments. For others it gives any value.
pub(super) trait PartialFn: ScalarFn<C = ()> {
    fn covers<const FMA: bool>(a: Self::A, b: Self::B) -> bool;
    /// The function for the arguments that are not covered.
    fn general(a: Self::A, b: Self::B) -> Self::Output;
}

/// As [`Elementwise`], for a [`PartialFn`]. Which formula an element gets never depends on its neighbours.
pub(super) struct Guarded<F, const UNIFORM: u8 = 0>(PhantomData<F>);

impl<F: PartialFn, const UNIFORM: u8> BlockLoop for Guarded<F, UNIFORM> {
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [a, b, _]: [*const u8; 3], count: usize) {
        const CHUNK: usize = 256;
        let a = BlockArgument::<F::A>::new(a, UNIFORM & 1 != 0);
        let b = BlockArgument::<F::B>::new(b, UNIFORM & 2 != 0);
        // The results wait here, since the output may be an argument.
        let mut results = [std::mem::MaybeUninit::<F::Output>::uninit(); CHUNK];
        for (start, count) in chunks(0..count, CHUNK) {
            let (results, mut missed) = (&mut results[..count], 0);
            for (lane, result) in results.iter_mut().enumerate() {
                let (a, b) = (a.at(start + lane), b.at(start + lane));
                result.write(F::at::<FMA>(a, b, ()));
                missed += u32::from(!F::covers::<FMA>(a, b));
            }
            for (lane, result) in results.iter_mut().enumerate().take(if missed == 0 { 0 } else { count }) {
                let (a, b) = (a.at(start + lane), b.at(start + lane));
                if !F::covers::<FMA>(a, b) {
                    result.write(F::general(a, b));
                }
                iteration_barrier();
            }
            let size = size_of::<F::Output>();
            output.add(start * size).copy_from_nonoverlapping(results.as_ptr().cast(), count * size);
        }
    }
}

/// The block function for a scalar function that does not vectorise.
pub(super) fn unvectorised<F: ScalarFn>() -> BlockFn {
    baseline::<Elementwise<F, 0, 1>>
}

#[derive(Clone, Copy)]
enum BlockArgument<T> {
    Dense(*const T),
    Uniform(T),
}

impl<T: Copy> BlockArgument<T> {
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
