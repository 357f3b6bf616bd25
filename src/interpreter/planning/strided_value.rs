//! The planner's values: strided views of its storages.

use stoker_kernels::{AxisOrder, Element, Operand, Strided};

use super::fusion::MemoryRef;
use super::layout;
use crate::interpreter::ops::Shape;

/// Following an input's order is not worthwhile if that makes the innermost loop shorter than this.
const MIN_INNER_EXTENT: i64 = 8;

/// A value of the lowered operator, as a strided view of a storage.
#[derive(Clone)]
pub(crate) struct StridedValue {
    pub(crate) location: MemoryRef,
    pub(super) element: Element,
    pub(super) shape: Shape,
    pub(crate) strides: Shape,
    /// Whether the planner chose the order of its storage's axes, for speed.
    pub(crate) is_reordered: bool,
}

impl StridedValue {
    pub(super) fn dense(memory: usize, element: Element, shape: &[i64]) -> Self {
        let (location, strides) = (MemoryRef { memory, offset: 0 }, layout::dense_strides(shape));
        Self { location, element, shape: shape.into(), strides, is_reordered: false }
    }

    pub(super) fn operand(&self) -> Operand {
        Operand { element: self.element, view: layout::view(&self.shape, &self.strides) }
    }

    pub(super) fn strided(&self) -> Strided {
        let shape = self.shape.iter().map(|&extent| extent as usize).collect();
        Strided { element: self.element, shape, strides: self.strides.iter().map(|&stride| stride as isize).collect() }
    }

    pub(super) fn viewed(&self, shape: &[i64], strides: Shape) -> Self {
        Self { shape: shape.into(), strides, ..*self }
    }

    pub(super) fn permuted(&self, axes: &[usize]) -> Self {
        Self { shape: permuted(&self.shape, axes), strides: permuted(&self.strides, axes), ..*self }
    }

    /// Puts back the axes of a value that was computed in this order.
    pub(super) fn restored_from(&self, order: &[usize]) -> Self {
        let mut back = order.to_vec();
        order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
        Self { is_reordered: !order.is_sorted(), ..self.permuted(&back) }
    }
}

pub(super) fn permuted(items: &[i64], axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| items[axis]).collect()
}

/// The order in which at least half of these values lie in memory, unless that is row-major. Values that are broadcast
/// or empty have no say.
pub(super) fn common_order(values: &[StridedValue]) -> Option<AxisOrder> {
    let has_say = |value: &&StridedValue| value.shape.iter().filter(|&&extent| extent > 1).nth(1).is_some();
    let values = values.iter().filter(has_say).filter(|value| !value.shape.contains(&0));
    let orders = Vec::from_iter(values.filter_map(|value| Some((value, value.strided().memory_order()?))));
    let (value, order) = orders.iter().find(|(_, order)| !order.is_sorted())?;
    let votes = orders.iter().filter(|(_, other)| other == order).count();
    let inner = value.permuted(order).operand().view.axes().last()?.extent as i64;
    (2 * votes >= orders.len() && inner >= MIN_INNER_EXTENT).then(|| order.clone())
}
