//! Strided layouts.

use smallvec::SmallVec;

/// One dimension of a [`View`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The size of the dimension.
    pub extent: usize,
    /// The distance between neighbours, in elements. It may be zero or negative.
    pub stride: isize,
}

/// Maps a row-major position to an offset, in elements, from the one at position 0.
///
/// Neighbouring axes are coalesced wherever they can be, and axes of extent 1 are dropped. So two operands of an
/// elementwise kernel have the same count, but may have different axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct View(SmallVec<[Axis; 3]>);

impl View {
    /// The view with these axes, outermost first.
    pub fn new(axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut merged = SmallVec::<[Axis; 3]>::new();
        for axis in axes.into_iter().filter(|axis| axis.extent != 1) {
            match merged.last_mut() {
                Some(outer) if axis.stride.checked_mul(axis.extent as isize) == Some(outer.stride) => {
                    *outer = Axis { extent: outer.extent * axis.extent, stride: axis.stride };
                }
                _ => merged.push(axis),
            }
        }
        Self(merged)
    }

    /// The view of `count` contiguous elements.
    pub fn dense(count: usize) -> Self {
        Self::new([Axis { extent: count, stride: 1 }])
    }

    /// The axes, outermost first. A single element has none.
    #[inline]
    pub fn axes(&self) -> &[Axis] {
        &self.0
    }

    /// How many positions it has.
    pub fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.extent).product()
    }

    /// Whether every offset equals its position.
    #[inline]
    pub fn is_dense(&self) -> bool {
        matches!(self.axes(), [] | [Axis { stride: 1, .. }])
    }

    /// Whether it broadcasts one element to every position.
    #[inline]
    pub fn is_uniform(&self) -> bool {
        matches!(self.axes(), [] | [Axis { stride: 0, .. }])
    }

    /// The offset of a position.
    pub fn offset(&self, mut position: usize) -> isize {
        let step = |axis: &Axis| {
            let index = position % axis.extent;
            position /= axis.extent;
            index as isize * axis.stride
        };
        self.0.iter().rev().map(step).sum()
    }
}
