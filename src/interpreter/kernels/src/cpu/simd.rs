//! Vectors of reals, for kernels that are written once over the vector width.
//!
//! Every function and closure between [`with_simd`] and a vector operation must be `#[inline(always)]`, to take on the
//! instruction set.

use super::instruction_set::InstructionSet;
use super::number::Real;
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

/// Makes a closure `FnOnce` only. Any other is called through a shim that the compiler may not inline.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn once<R, F: FnOnce() -> R>(closure: F) -> F {
    closure
}

/// `with_simd!(set, simd => body)` evaluates `body` with `simd` as the [`Simd`] of an [`InstructionSet`].
macro_rules! with_simd {
    ($set:expr, $simd:ident => $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::instruction_set::InstructionSet::Avx512 => {
                let $simd = pulp::x86::V4::new_unchecked();
                $simd.vectorize($crate::cpu::simd::once(
                    #[inline(always)]
                    || $body,
                ))
            }
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::instruction_set::InstructionSet::Avx2 => {
                let $simd = pulp::x86::V3::new_unchecked();
                $simd.vectorize($crate::cpu::simd::once(
                    #[inline(always)]
                    || $body,
                ))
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
    ($simd:ty, $count:expr, $wide:literal, |$first:ident, $n:ident, $lanes:ident| $body:expr) => {
        $crate::cpu::simd::for_vectors!(of f32, $simd, $count, $wide, |$first, $n, $lanes| $body)
    };
    (of $t:ty, $simd:ty, $count:expr, $wide:literal, |$first:ident, $n:ident, $lanes:ident| $body:expr) => {{
        let (count, mut $first) = ($count, 0);
        let $lanes = $crate::cpu::simd::Vector::<$simd, $t>::LANES;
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

/// Evaluates `body` for each vector of a tile of up to eight rows. Constant indices keep the tile in registers.
macro_rules! for_each_vector {
    ([$($number:literal)+] $rows:expr, $vectors:expr, |$row:ident, $vector:ident| $body:expr) => {{$(
        if $number < $rows {
            let $row = $number % $rows;
            for $vector in 0..$vectors {
                $body;
            }
        }
    )+}};
    ($rows:expr, $vectors:expr, |$row:ident, $vector:ident| $body:expr) => {
        $crate::cpu::simd::for_each_vector!([0 1 2 3 4 5 6 7] $rows, $vectors, |$row, $vector| $body)
    };
}
pub(super) use for_each_vector;

/// Declares [`Lane`], from the names that `pulp` gives each operation for `f32` and for `f64`.
macro_rules! lane_operations {
    ($($name:ident($($argument:ident: $type:ty),+) $(-> $result:ty)? = $of_f32:ident, $of_f64:ident;)+) => {
        /// A type that vectors can hold.
        pub(super) trait Lane: Real {
            type Of<S: Simd>: Copy;

            $(fn $name<S: Simd>(simd: S, $($argument: $type),+) $(-> $result)?;)+
        }

        impl Lane for f32 {
            type Of<S: Simd> = S::f32s;

            $(#[inline(always)]
            fn $name<S: Simd>(simd: S, $($argument: $type),+) $(-> $result)? {
                simd.$of_f32($($argument),+)
            })+
        }

        impl Lane for f64 {
            type Of<S: Simd> = S::f64s;

            $(#[inline(always)]
            fn $name<S: Simd>(simd: S, $($argument: $type),+) $(-> $result)? {
                simd.$of_f64($($argument),+)
            })+
        }
    };
}

lane_operations! {
    splat(value: Self) -> Self::Of<S> = splat_f32s, splat_f64s;
    load_partly(source: &[Self]) -> Self::Of<S> = partial_load_f32s, partial_load_f64s;
    store_partly(target: &mut [Self], values: Self::Of<S>) = partial_store_f32s, partial_store_f64s;
    add_lanes(a: Self::Of<S>, b: Self::Of<S>) -> Self::Of<S> = add_f32s, add_f64s;
    sub_lanes(a: Self::Of<S>, b: Self::Of<S>) -> Self::Of<S> = sub_f32s, sub_f64s;
    mul_lanes(a: Self::Of<S>, b: Self::Of<S>) -> Self::Of<S> = mul_f32s, mul_f64s;
    div_lanes(a: Self::Of<S>, b: Self::Of<S>) -> Self::Of<S> = div_f32s, div_f64s;
    max_lanes(a: Self::Of<S>, b: Self::Of<S>) -> Self::Of<S> = max_f32s, max_f64s;
    mul_add_lanes(a: Self::Of<S>, b: Self::Of<S>, c: Self::Of<S>) -> Self::Of<S> = mul_add_e_f32s, mul_add_e_f64s;
    reduce_sum(values: Self::Of<S>) -> Self = reduce_sum_f32s, reduce_sum_f64s;
    reduce_max(values: Self::Of<S>) -> Self = reduce_max_f32s, reduce_max_f64s;
}

#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd, T: Lane = f32>(S, T::Of<S>);

impl<S: Simd, T: Lane> Vector<S, T> {
    pub const LANES: usize = size_of::<T::Of<S>>() / size_of::<T>();

    #[inline(always)]
    pub fn splat(simd: S, value: T) -> Self {
        Self(simd, T::splat(simd, value))
    }

    #[inline(always)]
    pub unsafe fn load(simd: S, source: *const T) -> Self {
        Self(simd, source.cast::<T::Of<S>>().read_unaligned())
    }

    /// Loads the first `lanes` elements. The rest are zero.
    #[inline(always)]
    pub unsafe fn load_first(simd: S, source: *const T, lanes: usize) -> Self {
        match lanes == Self::LANES {
            true => Self::load(simd, source),
            false => Self(simd, T::load_partly(simd, std::slice::from_raw_parts(source, lanes))),
        }
    }

    #[inline(always)]
    pub unsafe fn store(self, target: *mut T) {
        target.cast::<T::Of<S>>().write_unaligned(self.1);
    }

    #[inline(always)]
    pub unsafe fn store_first(self, target: *mut T, lanes: usize) {
        match lanes == Self::LANES {
            true => self.store(target),
            false => T::store_partly(self.0, std::slice::from_raw_parts_mut(target, lanes), self.1),
        }
    }

    /// Adds the first `lanes` elements to those in memory.
    #[inline(always)]
    pub unsafe fn add_to(self, target: *mut T, lanes: usize) {
        (Self::load_first(self.0, target, lanes) + self).store_first(target, lanes);
    }

    /// `self * factor + addend`, as one instruction where there is one.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S, T>, addend: Self) -> Self {
        Self(self.0, T::mul_add_lanes(self.0, self.1, factor.vector(self.0), addend.1))
    }

    /// NaN may or may not propagate.
    #[inline(always)]
    pub fn quick_max(self, other: Self) -> Self {
        Self(self.0, T::max_lanes(self.0, self.1, other.1))
    }

    /// NaN may or may not propagate.
    #[inline(always)]
    pub fn greatest(self) -> T {
        T::reduce_max(self.0, self.1)
    }

    #[inline(always)]
    pub fn sum(self) -> T {
        T::reduce_sum(self.0, self.1)
    }
}

impl<S: Simd> Vector<S> {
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

    /// `Relu`. NaN propagates, and -0 becomes 0.
    #[inline(always)]
    pub fn rectified(self) -> Self {
        let (simd, zero) = (self.0, self.0.splat_f32s(0.0));
        Self(simd, simd.select_f32s(simd.less_than_or_equal_f32s(self.1, zero), zero, self.1))
    }

    /// `value` where `self` equals `other` or is NaN, and 0 elsewhere.
    #[inline(always)]
    pub fn where_tied(self, other: Self, value: Self) -> Self {
        let (simd, is_number) = (self.0, self.0.equal_f32s(self.1, self.1));
        let equal = simd.select_f32s(simd.equal_f32s(self.1, other.1), value.1, simd.splat_f32s(0.0));
        Self(simd, simd.select_f32s(is_number, equal, value.1))
    }
}

/// A vector, or a number for all of its lanes.
pub(super) trait Operand<S: Simd, T: Lane> {
    fn vector(self, simd: S) -> T::Of<S>;
}

impl<S: Simd, T: Lane> Operand<S, T> for Vector<S, T> {
    #[inline(always)]
    fn vector(self, _: S) -> T::Of<S> {
        self.1
    }
}

impl<S: Simd, T: Lane> Operand<S, T> for T {
    #[inline(always)]
    fn vector(self, simd: S) -> T::Of<S> {
        T::splat(simd, self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $instruction:ident;)+) => {$(
        impl<S: Simd, T: Lane, O: Operand<S, T>> $trait<O> for Vector<S, T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: O) -> Self {
                Self(self.0, T::$instruction(self.0, self.1, other.vector(self.0)))
            }
        }
    )+};
}

operators! {
    Add add add_lanes;
    Sub sub sub_lanes;
    Mul mul mul_lanes;
    Div div div_lanes;
}
