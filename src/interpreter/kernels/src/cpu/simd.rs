//! Vectors of `f32`, for kernels that are written once over the vector width.
//!
//! Every function and closure between [`with_simd`] and a vector operation must be `#[inline(always)]`, to take on the
//! instruction set.

use super::instruction_set::InstructionSet;
pub(super) use pulp::Simd;
use std::ops::{Add, Div, Mul, Sub};

#[cfg(target_arch = "aarch64")]
pub(super) unsafe fn baseline() -> pulp::aarch64::Neon {
    pulp::aarch64::Neon::new_unchecked()
}

#[cfg(not(target_arch = "aarch64"))]
pub(super) unsafe fn baseline() -> pulp::Scalar128b {
    pulp::Scalar128b
}

/// `with_simd!(set, simd => body)` evaluates `body` with `simd` as the [`Simd`] of an [`InstructionSet`].
macro_rules! with_simd {
    ($set:expr, $simd:ident => $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::instruction_set::InstructionSet::Avx512 => {
                let $simd = pulp::x86::V4::new_unchecked();
                $simd.vectorize(
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::instruction_set::InstructionSet::Avx2 => {
                let $simd = pulp::x86::V3::new_unchecked();
                $simd.vectorize(
                    #[inline(always)]
                    || $body,
                )
            }
            $crate::cpu::instruction_set::InstructionSet::Baseline => {
                let $simd = $crate::cpu::simd::baseline();
                $body
            }
        }
    };
}
pub(super) use with_simd;

/// The number of `f32` in a vector.
pub(super) fn lanes(set: InstructionSet) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        S::F32_LANES
    }
    // SAFETY: only instruction sets that this CPU has are ever constructed.
    unsafe { with_simd!(set, simd => of(simd)) }
}

/// Covers `0..count` with vectors. It evaluates `body` with `first` as the position, and the constant `N` as a number of
/// vectors there: `wide` while they fit, and then 1. `lanes` is how many elements of each vector are in range.
macro_rules! for_vectors {
    ($simd:ty, $count:expr, $wide:literal, |$first:ident, $n:ident, $lanes:ident| $body:expr) => {{
        let (count, mut $first) = ($count, 0);
        let $lanes = <$simd>::F32_LANES;
        while $first + $wide * $lanes <= count {
            const $n: usize = $wide;
            $body;
            $first += $wide * $lanes;
        }
        while $first < count {
            const $n: usize = 1;
            let $lanes = $lanes.min(count - $first);
            $body;
            $first += $lanes;
        }
    }};
}
pub(super) use for_vectors;

#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd>(S, S::f32s);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    #[inline(always)]
    pub unsafe fn load(simd: S, source: *const f32) -> Self {
        Self(simd, source.cast::<S::f32s>().read_unaligned())
    }

    /// Loads the first `lanes` elements. The rest are zero.
    #[inline(always)]
    pub unsafe fn load_first(simd: S, source: *const f32, lanes: usize) -> Self {
        match lanes == S::F32_LANES {
            true => Self::load(simd, source),
            false => Self(simd, simd.partial_load_f32s(std::slice::from_raw_parts(source, lanes))),
        }
    }

    #[inline(always)]
    pub unsafe fn store(self, target: *mut f32) {
        target.cast::<S::f32s>().write_unaligned(self.1);
    }

    #[inline(always)]
    pub unsafe fn store_first(self, target: *mut f32, lanes: usize) {
        match lanes == S::F32_LANES {
            true => self.store(target),
            false => self.0.partial_store_f32s(std::slice::from_raw_parts_mut(target, lanes), self.1),
        }
    }

    /// Adds the first `lanes` elements to those in memory.
    #[inline(always)]
    pub unsafe fn add_to(self, target: *mut f32, lanes: usize) {
        (Self::load_first(self.0, target, lanes) + self).store_first(target, lanes);
    }

    /// `self * factor + addend`, as one instruction where there is one.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S>, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.vector(self.0), addend.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    /// NaN propagates.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        let (simd, is_number) = (self.0, self.0.equal_f32s(other.1, other.1));
        let greater = simd.select_f32s(simd.greater_than_f32s(other.1, self.1), other.1, self.1);
        Self(simd, simd.select_f32s(is_number, greater, other.1))
    }

    /// `value` where `self` equals `other` or is NaN, and 0 elsewhere.
    #[inline(always)]
    pub fn where_tied(self, other: Self, value: Self) -> Self {
        let (simd, is_number) = (self.0, self.0.equal_f32s(self.1, self.1));
        let equal = simd.select_f32s(simd.equal_f32s(self.1, other.1), value.1, simd.splat_f32s(0.0));
        Self(simd, simd.select_f32s(is_number, equal, value.1))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }
}

/// A vector, or a number for all of its lanes.
pub(super) trait Operand<S: Simd> {
    fn vector(self, simd: S) -> S::f32s;
}

impl<S: Simd> Operand<S> for Vector<S> {
    #[inline(always)]
    fn vector(self, _: S) -> S::f32s {
        self.1
    }
}

impl<S: Simd> Operand<S> for f32 {
    #[inline(always)]
    fn vector(self, simd: S) -> S::f32s {
        simd.splat_f32s(self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $instruction:ident;)+) => {$(
        impl<S: Simd, T: Operand<S>> $trait<T> for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.vector(self.0)))
            }
        }
    )+};
}

operators! {
    Add add add_f32s;
    Sub sub sub_f32s;
    Mul mul mul_f32s;
    Div div div_f32s;
}
