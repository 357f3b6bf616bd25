//! How a tensor's elements lie in its storage.

use std::hash::{BuildHasher, BuildHasherDefault};

use stoker_kernels::{Axis, View};
use xxhash_rust::xxh3::Xxh3Default;

use crate::interpreter::ops::{Description, Shape};

/// Hashes the interpreter's own keys, which no stranger chooses.
pub(super) type Hashing = BuildHasherDefault<Xxh3Default>;

/// A description with strides. A plan shares one among all the tensors that it makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) hash: u64,
    pub(super) is_dense: bool,
    /// Whether the tensor stands for a number in the host's language. No operator's output does.
    pub(super) is_scalar: bool,
    pub(super) description: Description,
    /// In elements. They may be zero or negative.
    pub(super) strides: Shape,
}

impl Layout {
    pub(super) fn new(description: Description, strides: &[i64]) -> Self {
        let is_dense = description.count() == 0 || view(&description.shape, strides).is_dense();
        let strides = if is_dense { dense_strides(&description.shape) } else { strides.into() };
        let stir = |hash: u64, &word: &i64| mix(hash, word as u64);
        let kind = description.quantization.map_or(0, |quantization| Hashing::default().hash_one(quantization));
        let hash = description.shape.iter().chain(&strides).fold(mix(kind, description.dtype as u64), stir);
        Self { hash, is_dense, is_scalar: false, description, strides }
    }

    pub(super) fn dense(description: Description) -> Self {
        let strides = dense_strides(&description.shape);
        Self::new(description, &strides)
    }

    pub(super) fn scalar(description: Description) -> Self {
        let plain = Self::dense(description);
        Self { hash: !plain.hash, is_scalar: true, ..plain }
    }
}

/// Adds a word to a hash, in a few cycles.
#[inline]
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Row-major strides. Those of an empty tensor may wrap, and are never followed.
pub(super) fn dense_strides(shape: &[i64]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].wrapping_mul(shape[axis].max(1));
    }
    strides
}

pub(super) fn view(shape: &[i64], strides: &[i64]) -> View {
    let axis = |(&extent, &stride): (&i64, &i64)| Axis { extent: extent as usize, stride: stride as isize };
    View::new(shape.iter().zip(strides).map(axis))
}

/// The strides that show a view's elements in another shape, if any do. Neither is empty.
pub(super) fn reshaped(view: &View, shape: &[i64]) -> Option<Shape> {
    let mut axes = view.axes().iter().rev();
    let mut strides = Shape::from_elem(0, shape.len());
    let (mut left, mut next) = (1, 0);
    for (&extent, stride) in shape.iter().zip(&mut strides).rev().filter(|(extent, _)| **extent != 1) {
        if left == 1 {
            (left, next) = axes.next().map(|axis| (axis.extent as i64, axis.stride as i64))?;
        }
        if left % extent != 0 {
            return None;
        }
        (*stride, left, next) = (next, left / extent, next.wrapping_mul(extent));
    }
    Some(strides)
}
