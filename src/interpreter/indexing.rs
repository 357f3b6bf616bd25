//! NumPy's indexing, in terms of operators, so that it gives views where NumPy does and has a gradient.

use super::eager::{Channel, Tensor};
use super::invoke::{Attribute, invoke};
use super::operand::Operand;
use super::ops::Number;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail};

/// One item of a subscript.
#[derive(Clone)]
pub enum Index {
    /// One position, which drops its axis. A negative one counts from the end.
    Position(i64),
    /// As Python's `start:stop:step`.
    Slice(Option<i64>, Option<i64>, i64),
    /// Adds an axis of extent 1.
    NewAxis,
    /// As many whole axes as the other items leave.
    Ellipsis,
    /// Integers that are positions on one axis, or a boolean mask of as many axes as it has.
    Tensor(Tensor),
}

fn is_mask(tensor: &Tensor) -> bool {
    tensor.description().dtype == Dtype::Bool
}

impl Index {
    /// How many of the tensor's axes it indexes.
    fn axis_count(&self) -> usize {
        match self {
            Self::NewAxis | Self::Ellipsis => 0,
            Self::Tensor(mask) if is_mask(mask) => mask.description().shape.len(),
            _ => 1,
        }
    }
}

#[allow(unsafe_code)]
fn ints(list: &[i64]) -> Operand<'_> {
    // SAFETY: integers have no padding, and bytes need no alignment.
    Operand::List(Dtype::Int64, unsafe { std::slice::from_raw_parts(list.as_ptr().cast(), size_of_val(list)) })
}

fn int(integer: i64) -> Operand<'static> {
    Operand::Number(Number::Integer(integer.into()), Dtype::Int64)
}

/// Python's slice as ONNX's start, end and step. The two clamp differently when the step is negative.
fn slice_bounds(start: Option<i64>, stop: Option<i64>, step: i64, extent: i64) -> [i64; 3] {
    let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
    let clamped = |bound: i64| (if bound < 0 { bound + extent } else { bound }).clamp(low, high);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    match (start.map_or(first, clamped), stop.map_or(last, clamped)) {
        (-1, _) => [0, 0, 1],
        (start, -1) => [start, i64::MIN, step],
        (start, stop) => [start, stop, step],
    }
}

struct Indexer<'a> {
    channel: Channel,
    wait: &'a Wait<'a>,
}

impl Indexer<'_> {
    fn apply(&self, type_name: &str, attributes: &[Attribute<'_>], inputs: &[Operand<'_>]) -> Result<Tensor> {
        Ok(invoke(&self.channel, type_name, attributes, inputs, 1, self.wait)?.swap_remove(0))
    }

    /// Applies `Squeeze` or `Unsqueeze`, unless there are no axes.
    fn on_axes(&self, type_name: &str, x: Tensor, axes: &[i64]) -> Result<Tensor> {
        if axes.is_empty() { Ok(x) } else { self.apply(type_name, &[], &[Operand::Tensor(&x), ints(axes)]) }
    }

    fn gather(&self, x: &Tensor, indices: Operand<'_>, axis: usize) -> Result<Tensor> {
        self.apply("Gather", &[("axis", int(axis as i64))], &[Operand::Tensor(x), indices])
    }

    /// For each axis of a mask, the positions on that axis of its true elements.
    fn mask_positions(&self, mask: &Tensor, extents: &[i64], axis: usize) -> Result<Vec<Tensor>> {
        let shape = mask.description().shape.as_slice();
        if shape.is_empty() {
            bail!(Argument, "a mask needs at least one axis");
        }
        if shape != extents {
            bail!(Argument, "the mask has shape {shape:?}, but the extents from axis {axis} on are {extents:?}");
        }
        let all = self.apply("NonZero", &[], &[Operand::Tensor(mask)])?;
        (0..shape.len()).map(|row| self.gather(&all, int(row as i64), 0)).collect()
    }

    /// Indexes some axes with tensors that broadcast together. Their shape replaces those axes, or else comes first.
    fn gather_axes(&self, mut x: Tensor, arrays: &[(usize, Tensor)], in_place: bool) -> Result<Tensor> {
        let (mut first, count) = (arrays[0].0, arrays.len());
        if !in_place {
            let indexed = || arrays.iter().map(|&(axis, _)| axis);
            let others = (0..x.description().shape.len()).filter(|&axis| indexed().all(|other| other != axis));
            let order = Vec::from_iter(indexed().chain(others).map(|axis| axis as i64));
            (x, first) = (self.apply("Transpose", &[("perm", ints(&order))], &[Operand::Tensor(&x)])?, 0);
        }
        if let [(_, only)] = arrays {
            return self.gather(&x, Operand::Tensor(only), first);
        }
        let mut shape = x.description().shape.to_vec();
        let mut offsets = None;
        for (&extent, (_, array)) in shape[first..].iter().zip(arrays) {
            // Looking the indices up checks their range, and makes negative ones count from the end.
            let all = self.apply("Range", &[], &[int(0), int(extent), int(1)])?;
            let positions = self.gather(&all, Operand::Tensor(array), 0)?;
            offsets = Some(match offsets {
                None => positions,
                Some(outer) => {
                    let scaled = self.apply("Mul", &[], &[Operand::Tensor(&outer), int(extent)])?;
                    let sum = self.apply("Add", &[], &[Operand::Tensor(&scaled), Operand::Tensor(&positions)]);
                    sum.map_err(|error| error.on("the indices do not broadcast together"))?
                }
            });
        }
        shape[first] = shape[first..first + count].iter().product();
        shape.drain(first + 1..first + count);
        let flat = self.apply("Reshape", &[("allowzero", int(1))], &[Operand::Tensor(&x), ints(&shape)])?;
        self.gather(&flat, Operand::Tensor(&offsets.expect("there are arrays")), first)
    }

    fn index(&self, tensor: &Tensor, items: &[Index]) -> Result<Tensor> {
        let shape = tensor.description().shape.as_slice();
        let indexed: usize = items.iter().map(Index::axis_count).sum();
        if indexed > shape.len() {
            bail!(Argument, "{indexed} axes were indexed, but it has {}", shape.len());
        }
        if items.iter().filter(|item| matches!(item, Index::Ellipsis)).count() > 1 {
            bail!(Argument, "an index can have only one ellipsis");
        }
        let (mut slices, mut dropped, mut added, mut arrays) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut axis = 0;
        for item in items {
            // Where the item's axis is once axes have been dropped and added.
            let new_axis = axis + added.len() - dropped.len();
            match *item {
                Index::Position(position) => {
                    let extent = shape[axis];
                    if !(-extent..extent).contains(&position) {
                        bail!(Argument, "index {position} is out of range for axis {axis}, of {extent} elements");
                    }
                    let start = position.rem_euclid(extent);
                    slices.push((axis, [start, start + 1, 1]));
                    dropped.push(axis as i64);
                }
                Index::Slice(_, _, 0) => bail!(Argument, "a slice's step cannot be 0"),
                Index::Slice(start, stop, step) => slices.push((axis, slice_bounds(start, stop, step, shape[axis]))),
                Index::NewAxis => added.push(new_axis as i64),
                Index::Ellipsis => axis += shape.len() - indexed,
                Index::Tensor(ref mask) if is_mask(mask) => {
                    let extents = &shape[axis..axis + item.axis_count()];
                    arrays.extend((new_axis..).zip(self.mask_positions(mask, extents, axis)?));
                }
                Index::Tensor(ref array) if array.description().dtype.is_integer() => {
                    arrays.push((new_axis, array.clone()));
                }
                Index::Tensor(ref other) => {
                    bail!(Argument, "an index must have integers or booleans, and is {}", other.description());
                }
            }
            axis += item.axis_count();
        }

        slices.retain(|&(axis, bounds)| bounds != [0, shape[axis], 1]);
        let mut x = tensor.clone();
        if !slices.is_empty() {
            let [starts, ends, steps] = [0, 1, 2].map(|part| Vec::from_iter(slices.iter().map(|each| each.1[part])));
            let axes = Vec::from_iter(slices.iter().map(|&(axis, _)| axis as i64));
            let inputs = [Operand::Tensor(&x), ints(&starts), ints(&ends), ints(&axes), ints(&steps)];
            x = self.apply("Slice", &[], &inputs)?;
        }
        x = self.on_axes("Unsqueeze", self.on_axes("Squeeze", x, &dropped)?, &added)?;
        if arrays.is_empty() {
            return Ok(x);
        }
        // Beside an array, NumPy counts a position as one too.
        let is_array = |item: &Index| matches!(item, Index::Position(_) | Index::Tensor(_));
        let runs = items.chunk_by(|a, b| is_array(a) == is_array(b)).filter(|run| is_array(&run[0]));
        self.gather_axes(x, &arrays, runs.count() == 1)
    }
}

/// What NumPy gives for `tensor[items]`.
pub fn index(tensor: &Tensor, items: &[Index], wait: &Wait<'_>) -> Result<Tensor> {
    let result = Indexer { channel: Channel::of(tensor), wait }.index(tensor, items);
    result.map_err(|error| error.on(format_args!("cannot index {}", tensor.description())))
}
