//! Operations on a [`Var`] that only move elements: views, concatenation, padding, gather and scatter.

use stoker_kernels::Combine;

use super::graph::Var;
use super::math::IntoVar;
use super::{Description, Primitive, Shape, SliceSpec};
use crate::error::error;

/// The longest window that is unrolled into a node for each element. A longer one would make too many nodes, and is a
/// good innermost loop by itself.
pub(super) const SHORT_WINDOW: i64 = 11;

impl SliceSpec {
    /// Starts at index 0 of every axis, with steps of 1.
    pub(super) fn at_origin(rank: usize) -> Self {
        Self { starts: Shape::from_elem(0, rank), steps: Shape::from_elem(1, rank) }
    }

    pub(super) fn along(rank: usize, axis: usize, start: i64, step: i64) -> Self {
        let mut slice = Self::at_origin(rank);
        (slice.starts[axis], slice.steps[axis]) = (start, step);
        slice
    }
}

impl<'g> Var<'g> {
    fn add_movement(self, primitive: Primitive, inputs: &[Self], shape: &[i64]) -> Self {
        self.graph.apply(primitive, inputs, Description { shape: Shape::from_slice(shape), ..self.description() })
    }

    /// The shape, with the extent of `axis` replaced.
    pub fn shape_with(self, axis: usize, extent: i64) -> Shape {
        let mut shape = self.shape();
        shape[axis] = extent;
        shape
    }

    pub fn reshape(self, shape: &[i64]) -> Self {
        match self.producing_primitive() {
            _ if self.shape()[..] == *shape => self,
            Some((Primitive::Reshape, source)) => source.reshape(shape),
            _ => self.add_movement(Primitive::Reshape, &[self], shape),
        }
    }

    /// Reshapes to `[1, ..., count, ..., 1]`, of this rank, with all the elements on `axis`.
    pub fn along_axis(self, axis: usize, rank: usize) -> Self {
        let mut shape = Shape::from_elem(1, rank);
        shape[axis] = self.count();
        self.reshape(&shape)
    }

    /// `0..extent` along `axis`, in a shape that broadcasts to this one.
    pub fn indices(self, axis: usize) -> Self {
        self.graph.positions(&[self.shape()[axis]]).along_axis(axis, self.rank())
    }

    /// Drops `axes`, which have extent 1.
    pub fn squeeze(self, axes: &[usize]) -> Self {
        let kept = self.shape().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(&kept.map(|(_, extent)| extent).collect::<Shape>())
    }

    pub fn expand(self, shape: &[i64]) -> Self {
        let own = self.shape();
        if own[..] == *shape {
            return self;
        }
        if !self.broadcasts_to(shape) {
            self.graph.fail(error!(Argument, "shape {:?} does not broadcast to {shape:?}", &own[..]));
        }
        match self.producing_primitive() {
            Some((Primitive::Expand, source)) => source.expand(shape),
            _ => self.add_movement(Primitive::Expand, &[self], shape),
        }
    }

    pub fn broadcasts_to(self, shape: &[i64]) -> bool {
        let own = self.shape();
        own.len() <= shape.len() && own.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == 1 || from == to)
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        match self.producing_primitive() {
            _ if order.is_sorted() => self,
            Some((Primitive::Transpose(first), source)) => {
                source.transpose(&order.iter().map(|&axis| first[axis]).collect::<Vec<_>>())
            }
            _ => {
                let shape = self.shape();
                let shape: Shape = order.iter().map(|&axis| shape[axis]).collect();
                self.add_movement(Primitive::Transpose(order.to_vec()), &[self], &shape)
            }
        }
    }

    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut order: Vec<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Swaps the last two axes.
    pub fn matrix_transpose(self) -> Self {
        self.move_axis(self.rank() - 1, self.rank() - 2)
    }

    pub fn slice(self, slice: SliceSpec, shape: &[i64]) -> Self {
        if self.shape()[..] == *shape && slice == SliceSpec::at_origin(shape.len()) {
            return self;
        }
        self.add_movement(Primitive::Slice(slice), &[self], shape)
    }

    pub fn narrow(self, axis: usize, start: i64, length: i64) -> Self {
        self.slice(SliceSpec::along(self.rank(), axis, start, 1), &self.shape_with(axis, length))
    }

    pub fn reversed(self, axis: usize) -> Self {
        let shape = self.shape();
        self.slice(SliceSpec::along(shape.len(), axis, (shape[axis] - 1).max(0), -1), &shape)
    }

    /// Writes each part to its slice of a new tensor, in order. Together the parts must cover `shape`.
    pub fn assemble(parts: Vec<(Self, SliceSpec)>, shape: &[i64]) -> Self {
        let (inputs, slices): (Vec<Self>, Vec<SliceSpec>) = parts.into_iter().unzip();
        let last = inputs[inputs.len() - 1];
        if last.shape()[..] == *shape && slices.last() == Some(&SliceSpec::at_origin(shape.len())) {
            return last;
        }
        last.add_movement(Primitive::Assemble(slices), &inputs, shape)
    }

    /// Joins parts whose other extents are equal. There must be at least one.
    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let mut end = 0_i64;
        let placed = Vec::from_iter(parts.iter().map(|&part| {
            let start = end;
            end = end.saturating_add(part.shape()[axis]);
            (part, SliceSpec::along(part.rank(), axis, start, 1))
        }));
        Self::assemble(placed, &parts[0].shape_with(axis, end))
    }

    /// A copy in which one slice is replaced by `part`.
    pub fn slice_scatter(self, part: Self, slice: SliceSpec) -> Self {
        Self::assemble(vec![(self, SliceSpec::at_origin(self.rank())), (part, slice)], &self.shape())
    }

    /// Adds `fill` before and after each axis. A negative amount takes elements away.
    pub fn pad(self, amounts: &[(i64, i64)], fill: impl IntoVar<'g>) -> Self {
        let (mut from, mut to) = (SliceSpec::at_origin(self.rank()), SliceSpec::at_origin(self.rank()));
        let (mut kept, mut shape) = (self.shape(), self.shape());
        for (axis, &(before, after)) in amounts.iter().enumerate() {
            (from.starts[axis], to.starts[axis]) = ((-before).max(0), before.max(0));
            kept[axis] = (kept[axis] + before.min(0) + after.min(0)).max(0);
            shape[axis] += before + after;
        }
        fill.into_var(self).expand(&shape).slice_scatter(self.slice(from, &kept), to)
    }

    /// Moves the elements `distance` places along `axis`, and puts `fill` in the first places.
    pub fn shifted(self, axis: usize, distance: i64, fill: i64) -> Self {
        let mut amounts = vec![(0, 0); self.rank()];
        amounts[axis] = (distance, -distance);
        self.pad(&amounts, fill)
    }

    /// Takes elements along `axis`. `indices` has the same rank, and broadcasts on the other axes.
    pub fn gather(self, axis: usize, indices: Self, in_bounds: bool) -> Self {
        let shape = self.shape_with(axis, indices.shape()[axis]);
        if self.shape()[axis] == 0 && !shape.contains(&0) {
            self.graph.fail(error!(Argument, "axis {axis} of {} has no element to take", self.description()));
        }
        self.add_movement(Primitive::Gather { axis, in_bounds }, &[self, indices.expand(&shape)], &shape)
    }

    pub fn scatter(self, axis: usize, indices: Self, updates: Self, in_bounds: bool, combine: Combine) -> Self {
        if updates.count() == 0 {
            return self;
        }
        if self.shape()[axis] == 0 {
            self.graph.fail(error!(Argument, "axis {axis} of {} has no element to change", self.description()));
        }
        let inputs = [self, indices.expand(&updates.shape()), updates];
        self.add_movement(Primitive::Scatter { axis, in_bounds, combine }, &inputs, &self.shape())
    }

    /// A sliding-window view, like PyTorch's `unfold`: `[..., extent, ...]` becomes `[..., count, ..., length]`.
    pub fn windows(self, axis: usize, count: i64, length: i64, step: i64, dilation: i64) -> Self {
        let mut shape = self.shape_with(axis, count);
        shape.push(length);
        // A step that is never taken could be large enough to overflow a stride.
        let (step, dilation) = (if count > 1 { step } else { 1 }, if length > 1 { dilation } else { 1 });
        self.add_movement(Primitive::Windows { axis, step, dilation }, &[self], &shape)
    }

    /// The adjoint of [`Var::windows`], known as col2im: `[..., count, ..., length]` becomes `[..., extent, ...]`, and
    /// elements that overlap are summed.
    pub fn overlap_add(self, axis: usize, extent: i64, step: i64, dilation: i64) -> Self {
        let mut shape = self.shape();
        let length = shape.pop().unwrap_or(1);
        if (1..=SHORT_WINDOW).contains(&length) {
            return self.add_taps(axis, extent, step, dilation);
        }
        let (count, graph) = (shape[axis], self.graph);
        let offsets = graph.positions(&[count, 1]) * step + graph.positions(&[length]) * dilation;
        shape[axis] = count * length;
        let updates = self.move_axis(shape.len(), axis + 1).reshape(&shape);
        let zeros = self.scalar(0).expand(&updates.shape_with(axis, extent));
        zeros.scatter(axis, offsets.along_axis(axis, shape.len()), updates, true, Combine::Add)
    }

    /// `overlap_add` by a strided copy of each *tap*, which is the same element of every window. It is faster than a
    /// scatter, which is not vectorised.
    fn add_taps(self, axis: usize, extent: i64, step: i64, dilation: i64) -> Self {
        let (shape, last) = (self.shape(), self.rank() - 1);
        // Move the short axes of other windows outwards, so that the innermost loops are long.
        let mut order = Vec::from_iter(0..last);
        order[axis..].sort_by_key(|&other| other == axis || shape[other] > SHORT_WINDOW.min(extent - 1));
        let back = inverse(&order);
        let tap = |index| self.narrow(last, index, 1).squeeze(&[last]).transpose(&order);
        let whole = tap(0).shape_with(back[axis], extent);
        let layer = |indices: &[i64]| {
            let zeros = (self.scalar(0).expand(&whole), SliceSpec::at_origin(last));
            let taps = indices.iter().map(|&it| (tap(it), SliceSpec::along(last, back[axis], it * dilation, step)));
            Self::assemble([zeros].into_iter().chain(taps).collect(), &whole)
        };
        // Taps that are less than one step apart never overlap, so they are copied into one layer.
        let (indices, apart) = (Vec::from_iter(0..shape[last]), (step - 1) / dilation + 1);
        let sum = indices.chunks(apart as usize).map(layer).reduce(|sum, layer| sum + layer);
        sum.expect("a window has an element").transpose(&back)
    }
}

/// The inverse of a permutation.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = order.to_vec();
    order.iter().enumerate().for_each(|(index, &axis)| inverse[axis] = index);
    inverse
}
