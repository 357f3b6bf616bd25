//! Operators that read or write the elements which a tensor of indices names.

use stoker_kernels::Combine;

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::SliceSpec;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Int};
use crate::interpreter::ops::context::{OpContext, axis};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Numbers, Ordered};

const REDUCTION: Attribute = ("reduction", Choice(&["none", "add", "mul", "max", "min", "mean"]));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Gather", "data @indices", All, gather).with_attributes(&[("axis", Int(Some(0)))]).keeps_quantization(),
    OpDef::new("GatherElements", "data @indices", All, gather_elements)
        .with_attributes(&[("axis", Int(Some(0)))])
        .primitive(),
    OpDef::new("ScatterElements", "data @indices updates", All, scatter_elements)
        .with_attributes(&[("axis", Int(Some(0))), REDUCTION])
        .primitive(),
    OpDef::new("Scatter", "data @indices updates", All, scatter_elements)
        .with_attributes(&[("axis", Int(Some(0)))])
        .primitive()
        .replaceable(),
    OpDef::new("GatherND", "data @indices", All, gather_nd)
        .with_attributes(&[("batch_dims", Int(Some(0)))])
        .replaceable(),
    OpDef::new("ScatterND", "data @indices updates", All, scatter_nd).with_attributes(&[REDUCTION]).replaceable(),
    OpDef::new("TensorScatter", "past_cache update @write_indices?", All, update_cache)
        .with_attributes(&[("axis", Int(Some(-2))), ("mode", Choice(&["linear", "circular"]))])
        .replaceable(),
    OpDef::new("ReverseSequence", "input @sequence_lens", All, reverse_sequences)
        .with_attributes(&[("batch_axis", Int(Some(1))), ("time_axis", Int(Some(0)))])
        .replaceable(),
    OpDef::new("OneHot", "@indices #depth values", All, one_hot)
        .with_attributes(&[("axis", Int(Some(-1)))])
        .replaceable(),
];

fn gather<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (data, indices, axis) = (ctx.x(), ctx.indices(1)?, ctx.axis()?);
    let shape = [&data.shape()[..axis], &indices.shape(), &data.shape()[axis + 1..]].concat();
    let taken = data.relabel(None).gather(axis, indices.along_axis(axis, data.rank()), false);
    Ok(vec![taken.reshape(&shape).relabel(data.description().quantization)])
}

/// Crops the data to the extents of `indices` on every axis but `axis`.
fn crop_to_indices<'g>(data: Var<'g>, indices: Var<'g>, axis: usize) -> Result<Var<'g>> {
    if indices.rank() == data.rank() {
        let shape = indices.shape_with(axis, data.shape()[axis]);
        if shape.iter().zip(data.shape()).all(|(&part, whole)| part <= whole) {
            return Ok(data.slice(SliceSpec::at_origin(data.rank()), &shape));
        }
    }
    let (indices, data) = (indices.shape().to_vec(), data.shape().to_vec());
    bail!(Argument, "indices of shape {indices:?} must fit within data of shape {data:?} on each axis but {axis}")
}

fn gather_elements<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (indices, axis) = (ctx.indices(1)?, ctx.axis()?);
    Ok(vec![crop_to_indices(ctx.x(), indices, axis)?.gather(axis, indices, false)])
}

fn scatter_elements<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (data, indices, axis) = (ctx.x(), ctx.indices(1)?, ctx.axis()?);
    ctx.input_with_shape(2, &indices.shape())?;
    let changed = scatter(ctx, [crop_to_indices(data, indices, axis)?, indices, ctx.input(2)], axis, false)?;
    Ok(vec![data.slice_scatter(changed, SliceSpec::at_origin(data.rank()))])
}

/// Scatters as the attribute `reduction` says, which the data's type must allow.
fn scatter<'g>(ctx: &OpContext<'g, '_>, inputs: [Var<'g>; 3], axis: usize, in_bounds: bool) -> Result<Var<'g>> {
    let [data, indices, updates] = inputs;
    let combine = match ctx.choice("reduction") {
        "mean" => return ctx.input_of_type(0, Numbers).map(|_| scatter_mean(inputs, axis, in_bounds)),
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "max" => Combine::Max,
        "min" => Combine::Min,
        _ => Combine::Replace,
    };
    ctx.input_of_type(0, if combine == Combine::Replace { All } else { Ordered })?;
    Ok(data.scatter(axis, indices, updates, in_bounds, combine))
}

/// The mean of each element and its updates. That of integers is exact, and rounds down.
fn scatter_mean<'g>([data, indices, updates]: [Var<'g>; 3], axis: usize, in_bounds: bool) -> Var<'g> {
    let add = |data: Var<'g>, updates| data.scatter(axis, indices, updates, in_bounds, Combine::Add);
    let (dtype, one) = (data.dtype(), data.graph.scalar(Dtype::Int64, 1));
    let counts = add(one.expand(&data.shape()), one.expand(&updates.shape()));
    if dtype.is_real() {
        let sums = add(data.widened(), updates.widened());
        return (sums / counts.cast(sums.dtype())).cast(dtype);
    }
    // The sum may overflow, so the quotients and the remainders are added separately.
    let wide = if dtype == Dtype::Uint64 { dtype } else { Dtype::Int64 };
    let [data, updates, counts] = [data, updates, counts].map(|it| it.cast(wide));
    let divisors = counts.gather(axis, indices, in_bounds);
    let rest = add(data % counts, updates % divisors);
    (add(data / counts, updates / divisors) + rest / counts - (rest % counts).less(0).cast(wide)).cast(dtype)
}

/// The slices that tuples of indices name, as rows of the data.
struct Rows<'g> {
    /// `[batch, rows, width]`.
    data: Var<'g>,
    /// `[batch, tuples, 1]`.
    numbers: Var<'g>,
    in_bounds: bool,
    /// The shape of all the named slices together.
    shape: Vec<i64>,
}

impl<'g> Rows<'g> {
    fn new(ctx: &OpContext<'g, '_>, batch_axes: i64) -> Result<Self> {
        let (data, indices, extents) = (ctx.x(), ctx.indices(1)?, ctx.x().shape());
        let split = |tuples: &[i64], depth: i64| {
            let (batch, inner) = extents.split_at_checked(batch_axes.try_into().ok()?)?;
            Some((batch, inner.split_at_checked(depth as usize)?)).filter(|_| tuples.starts_with(batch))
        };
        let given = indices.shape();
        let Some((tuples, (batch, (named, slice)))) =
            given.split_last().and_then(|(&depth, tuples)| Some((tuples, split(tuples, depth)?)))
        else {
            let (data, indices) = (data.description(), indices.description());
            bail!(
                Argument,
                "data is {data} and indices is {indices}, but they must share {batch_axes} batch axes, and the last \
                 extent of indices must be at most the number of data's other axes"
            );
        };
        let count = |extents: &[i64]| extents.iter().product::<i64>();
        let indices = indices.reshape(&[count(batch), count(&tuples[batch.len()..]), named.len() as i64]);
        // Looking an index up among its axis's positions checks it, and resolves a negative one.
        let checked = |axis: usize| {
            let index = indices.narrow(2, axis as i64, 1);
            let found = ctx.graph.positions(&[named[axis]]).gather(0, index.reshape(&[index.count()]), false);
            found.reshape(&index.shape())
        };
        let numbers = match named.len() {
            0 => indices.scalar(0).expand(&indices.shape_with(2, 1)),
            1 => indices,
            depth => (1..depth).fold(checked(0), |number, axis| number * named[axis] + checked(axis)),
        };
        let data = data.reshape(&[count(batch), count(named), count(slice)]);
        Ok(Self { data, numbers, in_bounds: named.len() != 1, shape: [tuples, slice].concat() })
    }
}

fn gather_nd<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let rows = Rows::new(ctx, ctx.int("batch_dims"))?;
    Ok(vec![rows.data.gather(1, rows.numbers, rows.in_bounds).reshape(&rows.shape)])
}

fn scatter_nd<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let rows = Rows::new(ctx, 0)?;
    ctx.input_with_shape(2, &rows.shape)?;
    let updates = ctx.input(2).reshape(&rows.data.shape_with(1, rows.numbers.count()));
    Ok(vec![scatter(ctx, [rows.data, rows.numbers, updates], 1, rows.in_bounds)?.reshape(&ctx.x().shape())])
}

fn update_cache<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (cache, update, axis) = (ctx.x(), ctx.input(1), ctx.axis()?);
    let capacity = cache.shape()[axis];
    if axis == 0 {
        bail!(Argument, "axis 0 is the batch, and cannot be the sequence");
    }
    if update.rank() != cache.rank()
        || update.shape_with(axis, capacity) != cache.shape()
        || update.shape()[axis] > capacity
    {
        let (update, cache) = (update.description(), cache.description());
        bail!(Argument, "update is {update} and past_cache is {cache}, but it may only be shorter on axis {axis}");
    }
    if ctx.input_with_shape(2, &cache.shape()[..1])?.is_none() {
        return Ok(vec![cache.slice_scatter(update, SliceSpec::at_origin(cache.rank()))]);
    }
    let start = ctx.indices(2)?.along_axis(0, cache.rank());
    let (places, is_circular) = match ctx.choice("mode") {
        "circular" => ((start % capacity + capacity + update.indices(axis)) % capacity, true),
        _ => (start.masked_fill(start.less(0), capacity) + update.indices(axis), false),
    };
    Ok(vec![cache.scatter(axis, places, update, is_circular, Combine::Replace)])
}

fn reverse_sequences<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = ctx.input_with_min_rank(0, 2)?;
    let (batch, time) = (axis(ctx.int("batch_axis"), x.rank())?, axis(ctx.int("time_axis"), x.rank())?);
    if batch == time {
        bail!(Argument, "batch_axis and time_axis are both {time}");
    }
    ctx.input_with_shape(1, &[x.shape()[batch]])?;
    let (lengths, steps) = (ctx.indices(1)?.along_axis(batch, x.rank()), x.indices(time));
    let sources = (lengths - 1 - steps).where_(steps.less(lengths), steps);
    Ok(vec![x.gather(time, sources.masked_fill(lengths.less(0), x.shape()[time]), false)])
}

fn one_hot<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let is_real = ctx.input_of_type(0, Numbers)?.dtype().is_real();
    let indices = if is_real { ctx.x().cast(Dtype::Int64) } else { ctx.indices(0)? };
    let depth = ctx.number(1, Numbers)?.expect("required inputs were checked").integer();
    let Ok(depth @ 0..) = i64::try_from(depth) else { bail!(Argument, "depth {depth} is not a valid extent") };
    ctx.input_with_shape(2, &[2])?;
    let (axis, mut shape) = (axis(ctx.int("axis"), indices.rank() + 1)?, indices.shape());
    shape.insert(axis, 1);
    let classes = indices.masked_fill(indices.less(0), indices + depth).reshape(&shape);
    let is_on = classes.equal(ctx.graph.positions(&[depth]).along_axis(axis, shape.len()));
    let [off, on] = [0, 1].map(|index| ctx.input(2).narrow(0, index, 1).reshape(&[]));
    Ok(vec![on.where_(is_on, off)])
}
