//! How a tensor's elements lie in its storage.

use std::hash::BuildHasher;

use stoker_kernels::{Axis, View};

use super::hash::{FastHash, mix};
use crate::interpreter::ops::{Description, Shape};

/// A dtype, a shape and strides. All the tensors that one output of a plan makes share one layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) hash: u64,
    pub(crate) is_dense: bool,
    /// Whether the tensor stands for a number in the host's language. No operator's output does.
    pub(crate) is_scalar: bool,
    pub(crate) description: Description,
    /// In elements. They may be zero or negative.
    pub(crate) strides: Shape,
    /// If the planner chose an order of axes such as channels-last, the row-major strides that the host sees instead.
    /// The host gets the elements only as a dense copy.
    apparent_strides: Option<Box<Shape>>,
}

impl Layout {
    pub(crate) fn new(description: Description, strides: &[i64]) -> Self {
        let is_dense = description.count() == 0 || view(&description.shape, strides).is_dense();
        if is_dense { Self::dense(description) } else { Self::hashed(description, strides.into(), false) }
    }

    fn hashed(description: Description, strides: Shape, is_dense: bool) -> Self {
        let add_word = |hash: u64, &word: &i64| mix(hash, word as u64);
        let kind = description.quantization.map_or(0, |quantization| FastHash::default().hash_one(quantization));
        let hash = description.shape.iter().chain(&strides).fold(mix(kind, description.dtype as u64), add_word);
        Self { hash, is_dense, is_scalar: false, description, strides, apparent_strides: None }
    }

    /// The same layout, with its strides hidden from the host.
    pub(crate) fn reordered(self) -> Self {
        Self { apparent_strides: (!self.is_dense).then(|| dense_strides(&self.description.shape).into()), ..self }
    }

    pub(crate) fn is_reordered(&self) -> bool {
        self.apparent_strides.is_some()
    }

    pub(crate) fn apparent_strides(&self) -> &[i64] {
        self.apparent_strides.as_deref().unwrap_or(&self.strides)
    }

    pub(crate) fn dense(description: Description) -> Self {
        let strides = dense_strides(&description.shape);
        Self::hashed(description, strides, true)
    }

    pub(crate) fn scalar(description: Description) -> Self {
        let plain = Self::dense(description);
        Self { hash: !plain.hash, is_scalar: true, ..plain }
    }
}

/// Row-major strides. Those of an empty tensor may wrap, and are never followed.
pub(crate) fn dense_strides(shape: &[i64]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].wrapping_mul(shape[axis].max(1));
    }
    strides
}

pub(crate) fn view(shape: &[i64], strides: &[i64]) -> View {
    let axis = |(&extent, &stride): (&i64, &i64)| Axis { extent: extent as usize, stride: stride as isize };
    View::new(shape.iter().zip(strides).map(axis))
}

/// The strides that reshape a view without a copy, if that is possible. The view must have elements.
pub(crate) fn reshaped(view: &View, shape: &[i64]) -> Option<Shape> {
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
