//! `float16` and `bfloat16`, which are converted to and from `f32` in registers.

use super::block::{BlockLoop, ScalarFn, iteration_barrier};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use std::hint::select_unpredictable as select;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// How many elements are converted together.
pub(super) const LANES: usize = 16;

/// A type in memory, and the type in which it is computed. Narrowing rounds to the nearest even.
pub(super) trait Stored: Copy {
    type Value: Copy;

    fn widen(self) -> Self::Value;
    fn narrow(value: Self::Value) -> Self;

    #[inline(always)]
    unsafe fn widen_lanes<const FMA: bool>(stored: [Self; LANES]) -> [Self::Value; LANES] {
        lanes(|lane| stored[lane].widen())
    }

    #[inline(always)]
    unsafe fn narrow_lanes<const FMA: bool>(values: [Self::Value; LANES]) -> [Self; LANES] {
        lanes(|lane| Self::narrow(values[lane]))
    }
}

/// As `std::array::from_fn`, but sure to be inlined.
#[inline(always)]
fn lanes<T: Copy>(at: impl Fn(usize) -> T) -> [T; LANES] {
    let mut values = [MaybeUninit::uninit(); LANES];
    for (lane, value) in values.iter_mut().enumerate() {
        value.write(at(lane));
    }
    // SAFETY: every lane has been written.
    unsafe { std::mem::transmute_copy(&values) }
}

macro_rules! stored_as_itself {
    ($($t:ty),+) => {$(
        impl Stored for $t {
            type Value = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(value: Self) -> Self {
                value
            }
        }
    )+};
}
stored_as_itself!((), bool, i8, u8, i16, u16, i32, u32, i64, u64, f32, f64, Complex32, Complex64);

impl Stored for bf16 {
    type Value = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        Self::from_bits((select(value.is_nan(), bits | 1 << 22, rounded) >> 16) as u16)
    }
}

/// The difference between the exponent biases of `f32` and `f16`, at the place of an `f32`'s exponent.
const REBIAS: u32 = (127 - 15) << 23;

/// On x86, every instruction set with FMA has F16C. Elsewhere the conversions have no branch, so that they vectorise.
impl Stored for f16 {
    type Value = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, size) = (u32::from(self.to_bits() & 0x8000), u32::from(self.to_bits() & 0x7fff));
        let normal = (size << 13) + select(size >= 0x7c00, 2 * REBIAS, REBIAS);
        let subnormal = size as i32 as f32 / 16_777_216.0;
        f32::from_bits(sign << 16 | select(size < 0x400, subnormal.to_bits(), normal))
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let (size, bits) = (value.abs(), value.abs().to_bits());
        let normal = bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13;
        // The last place of 0.5 is that of a subnormal `f16`, so the addition does the rounding.
        let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let finite = select(size < 1.0 / 16_384.0, subnormal, normal.min(0x7c00));
        Self::from_bits((value.to_bits() >> 16 & 0x8000 | select(value.is_nan(), 0x7e00, finite)) as u16)
    }

    #[inline(always)]
    unsafe fn widen_lanes<const FMA: bool>(stored: [Self; LANES]) -> [f32; LANES] {
        #[cfg(target_arch = "x86_64")]
        if FMA {
            use std::arch::x86_64::{__m128i, _mm256_cvtph_ps};
            let [low, high]: [__m128i; 2] = std::mem::transmute_copy(&stored);
            return std::mem::transmute_copy(&[_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]);
        }
        lanes(|lane| stored[lane].widen())
    }

    #[inline(always)]
    unsafe fn narrow_lanes<const FMA: bool>(values: [f32; LANES]) -> [Self; LANES] {
        #[cfg(target_arch = "x86_64")]
        if FMA {
            use std::arch::x86_64::{__m256, _MM_FROUND_TO_NEAREST_INT as NEAREST, _mm256_cvtps_ph};
            let [low, high]: [__m256; 2] = std::mem::transmute_copy(&values);
            return std::mem::transmute_copy(&[_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)]);
        }
        lanes(|lane| Self::narrow(values[lane]))
    }
}

/// Applies `F` to the widened values of `A` and `B`, and narrows the result to `Output`. Bit `n` of `UNIFORM` says that
/// argument `n` is a single element.
pub(super) struct Widened<F, A, B, Output, const UNIFORM: u8 = 0>(PhantomData<(F, A, B, Output)>);

impl<F, A, B, Output, const UNIFORM: u8> BlockLoop for Widened<F, A, B, Output, UNIFORM>
where
    A: Stored,
    B: Stored,
    Output: Stored,
    F: ScalarFn<A = A::Value, B = B::Value, C = (), Output = Output::Value>,
{
    #[inline(always)]
    unsafe fn run<const FMA: bool>(output: *mut u8, [a, b, _]: [*const u8; 3], count: usize) {
        #[inline(always)]
        unsafe fn load<const FMA: bool, T: Stored>(start: *const T, uniform: Option<T>) -> [T::Value; LANES] {
            match uniform {
                Some(value) => [value.widen(); LANES],
                None => T::widen_lanes::<FMA>(start.cast::<[T; LANES]>().read_unaligned()),
            }
        }
        let (output, a, b) = (output.cast::<Output>(), a.cast::<A>(), b.cast::<B>());
        let uniform_a = (UNIFORM & 1 != 0).then(|| a.read_unaligned());
        let uniform_b = (UNIFORM & 2 != 0).then(|| b.read_unaligned());
        let mut start = 0;
        while count - start >= LANES {
            let a = load::<FMA, A>(a.wrapping_add(start), uniform_a);
            let b = load::<FMA, B>(b.wrapping_add(start), uniform_b);
            let results = Output::narrow_lanes::<FMA>(lanes(|lane| F::at::<FMA>(a[lane], b[lane], ())));
            output.add(start).cast::<[Output; LANES]>().write_unaligned(results);
            start += LANES;
            iteration_barrier();
        }
        for position in start..count {
            let a = uniform_a.unwrap_or_else(|| a.add(position).read_unaligned());
            let b = uniform_b.unwrap_or_else(|| b.add(position).read_unaligned());
            output.add(position).write_unaligned(Output::narrow(F::at::<FMA>(a.widen(), b.widen(), ())));
            iteration_barrier();
        }
    }
}
