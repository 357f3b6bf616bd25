//! Operators that read an image at computed coordinates. A sample is a weighted sum of pixels, which are its *taps*.

use stoker_kernels::{Function, Reduction};

use super::convolution::geometry;
use super::host_tables::table;
use super::sliding_windows::{DILATIONS, GROUP, KERNEL, PADS, STRIDES, image_shape};
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Flag, Float, Int, Ints, Required};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::Reals;

const ALIGN_CORNERS: Attribute = ("align_corners", Flag(false));
const SPATIAL_SCALE: Attribute = ("spatial_scale", Float(Some(1.0)));
/// Regions are pooled in batches that gather about so many elements.
const BATCH_ELEMENTS: i64 = 1 << 22;

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("GridSample", "X @grid", Reals, grid_sample)
        .replaceable()
        .with_attributes(&[
            ALIGN_CORNERS,
            ("mode", Choice(&["linear", "nearest", "cubic", "bilinear", "bicubic"])),
            ("padding_mode", Choice(&["zeros", "border", "reflection"])),
        ])
        .widening(),
    OpDef::new("AffineGrid", "theta #size", Reals, affine_grid)
        .replaceable()
        .with_attributes(&[ALIGN_CORNERS])
        .widening(),
    OpDef::new("DeformConv", "X W offset B? mask?", Reals, convolve_deformed)
        .replaceable()
        .with_attributes(&[DILATIONS, GROUP, KERNEL, ("offset_group", Int(Some(1))), PADS, STRIDES])
        .widening(),
    OpDef::new("RoiAlign", "X #rois @batch_indices", Reals, roi_align)
        .replaceable()
        .with_attributes(&[
            ("coordinate_transformation_mode", Choice(&["half_pixel", "output_half_pixel"])),
            ("mode", Choice(&["avg", "max"])),
            ("output_height", Int(Some(1))),
            ("output_width", Int(Some(1))),
            ("sampling_ratio", Int(Some(0))),
            SPATIAL_SCALE,
        ])
        .widening(),
    OpDef::new("MaxRoiPool", "X #rois", Reals, max_roi_pool)
        .replaceable()
        .with_attributes(&[("pooled_shape", Required(&Ints)), SPATIAL_SCALE])
        .widening(),
];

/// The taps of some samples along one axis. They lie on the first axis of both tensors, and the samples on the others.
#[derive(Clone, Copy)]
struct Taps<'g> {
    /// Whole reals. A tap outside the image reads 0.
    indices: Var<'g>,
    weights: Var<'g>,
}

impl<'g> Taps<'g> {
    /// `coordinates` is in pixels, and has a first axis of extent 1.
    fn around(coordinates: Var<'g>, mode: &str) -> Self {
        if mode == "nearest" {
            return Self { indices: coordinates.unary(Function::Round), weights: coordinates.full_like(1) };
        }
        let floor = coordinates.unary(Function::Floor);
        let (ahead, behind) = (coordinates - floor, floor + 1 - coordinates);
        let (first, weights) = if mode.ends_with("cubic") {
            // Keys's kernel, with a = -0.75.
            let near = |distance: Var<'g>| (distance * 1.25 - 2.25) * distance * distance + 1;
            let far = |distance: Var<'g>| (((distance - 5) * distance + 8) * distance - 4) * -0.75;
            (-1, vec![far(ahead + 1), near(ahead), near(behind), far(behind + 1)])
        } else {
            (0, vec![behind, ahead])
        };
        let weights = Var::concat(&weights, 0);
        Self { indices: floor + (weights.indices(0) + first).cast(floor.dtype()), weights }
    }
}

/// An image as `[batch * positions + 1, channels]`, so that a tap is one row. The last row is zeros.
struct Pixels<'g> {
    rows: Var<'g>,
    batch: i64,
    extents: Vec<i64>,
}

impl<'g> Pixels<'g> {
    fn new(x: Var<'g>) -> Self {
        let (shape, last) = (x.shape(), x.rank() - 1);
        let rows = x.move_axis(1, last).reshape(&[shape[0] * shape[2..].iter().product::<i64>(), shape[1]]);
        Self { rows: rows.pad(&[(0, 1)], 0), batch: shape[0], extents: shape[2..].to_vec() }
    }

    /// The weighted pixels, as `[taps, samples..., channels]`. `images` has each sample's index in the batch, and
    /// broadcasts with the taps of each axis.
    fn weighted(&self, images: Var<'g>, axes: &[Taps<'g>]) -> Result<Var<'g>> {
        let (graph, zeros) = (self.rows.graph, self.rows.shape()[0] - 1);
        let (mut rows, mut weights, mut is_inside) = (images, self.rows.scalar(1), graph.scalar(Dtype::Bool, 1));
        for (axis, (taps, &extent)) in axes.iter().zip(&self.extents).enumerate() {
            // Each axis's taps get an axis of their own, so that every combination is taken.
            let apart =
                |x: Var<'g>| x.reshape(&[&x.shape()[..1], &vec![1; axes.len() - 1 - axis], &x.shape()[1..]].concat());
            let indices = apart(taps.indices);
            is_inside = is_inside & (indices.greater_equal(0) & indices.less(extent));
            rows = rows * extent + indices.cast(Dtype::Int64);
            weights = weights * apart(taps.weights);
        }
        let rows = rows.where_(is_inside, zeros);
        graph.check()?;
        let mut shape = [&[rows.length(&Vec::from_iter(0..axes.len()))], &rows.shape()[axes.len()..], &[1]].concat();
        let weights = weights.expand(&rows.shape()).reshape(&shape);
        *shape.last_mut().expect("the channels have an axis") = self.rows.shape()[1];
        let weighted = self.rows.gather(0, rows.along_axis(0, 2), true).reshape(&shape) * weights;
        graph.check().map(|()| weighted)
    }

    /// Indices in the batch, which fail as a gather's do if they are out of range.
    fn checked(&self, images: Var<'g>) -> Var<'g> {
        images.graph.positions(&[self.batch]).gather(0, images.masked_fill(images.less(0), self.batch), false)
    }
}

fn grid_sample<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, grid, last) = (ctx.input_with_min_rank(0, 3)?, ctx.input_of_type(1, Reals)?, ctx.x().rank() - 1);
    if grid.rank() != x.rank() || [grid.shape()[0], grid.shape()[last]] != [x.shape()[0], last as i64 - 1] {
        let [x, grid] = [x, grid].map(Var::description);
        bail!(
            Argument,
            "X is {x} and grid is {grid}, but grid must have X's rank and batch, and end with {} coordinates",
            last - 1
        );
    }
    let (pixels, aligns, grid) = (Pixels::new(x), ctx.flag("align_corners"), grid.cast(x.dtype()).move_axis(last, 0));
    let taps = |(axis, &extent): (usize, &i64)| {
        let shifted = grid.narrow(0, (last - 2 - axis) as i64, 1) + 1;
        let coordinates = if aligns { shifted / 2 * (extent - 1) } else { (shifted * extent - 1) / 2 };
        let Taps { indices, weights } = Taps::around(coordinates, ctx.choice("mode"));
        let (margin, period) = if aligns { (0.0, (2 * extent - 2).max(1)) } else { (0.5, 2 * extent) };
        let indices = match ctx.choice("padding_mode") {
            "border" => indices.max(0).min(extent - 1),
            "reflection" => {
                let phase = (indices + margin).unary(Function::Abs) % period;
                phase.min(-phase + period) - margin
            }
            _ => indices,
        };
        Taps { indices, weights }
    };
    let axes = Vec::from_iter(pixels.extents.iter().enumerate().map(taps));
    let weighted = pixels.weighted(ctx.graph.positions(&[pixels.batch]).along_axis(0, last), &axes)?;
    Ok(vec![weighted.sum(&[0]).squeeze(&[0]).move_axis(last, 1)])
}

fn affine_grid<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (theta, size) = (ctx.x(), ctx.required_int_list(1)?);
    if !(4..=5).contains(&size.len()) || size.iter().any(|&extent| extent < 0) {
        bail!(Argument, "size is {size:?}, but must be the shape of an image with 2 or 3 spatial axes");
    }
    let (extents, count) = (&size[2..], size.len() - 2);
    ctx.input_with_shape(0, &[size[0], count as i64, count as i64 + 1])?;
    let column = |index: usize| {
        theta.narrow(2, index as i64, 1).reshape(&[&size[..1], &vec![1; count], &[count as i64]].concat())
    };
    let mut grid = column(count);
    for (axis, &extent) in extents.iter().enumerate() {
        let coordinate = |index: usize| match ctx.flag("align_corners") {
            true => 2.0 * index as f64 / (extent - 1).max(1) as f64 - 1.0,
            false => (2.0 * index as f64 + 1.0) / extent as f64 - 1.0,
        };
        grid = grid
            + column(count - 1 - axis)
                * table(ctx.graph, theta.dtype(), &[extent], coordinate)?.along_axis(1 + axis, count + 2);
    }
    Ok(vec![grid])
}

fn convolve_deformed<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, filters, parts) = (ctx.x(), ctx.input(1), ctx.int("offset_group"));
    let (shape, graph) = (geometry(ctx, filters)?, ctx.graph);
    let (axes, groups, batch, channels) = (&shape.axes, shape.groups as i64, x.shape()[0], x.shape()[1]);
    if !(1..=channels).contains(&parts) || channels % parts != 0 {
        bail!(Argument, "offset_group is {parts}, which does not divide the channels of {}", x.description());
    }
    let (kernel, count) = (&filters.shape()[2..], axes.len() as i64);
    let window: i64 = kernel.iter().product();
    let output = |channels: i64| image_shape([batch, channels], axes, |window| window.count);
    ctx.input_with_shape(2, &output(parts.saturating_mul(window).saturating_mul(count)))?;
    let (mask, counts) = (ctx.input_with_shape(4, &output(parts * window))?, &output(0)[2..]);
    let (images, positions) = (batch * parts, counts.iter().product());
    let pixels = Pixels::new(x.reshape(&[&[images, channels / parts], &x.shape()[2..]].concat()));
    let offsets = ctx.input(2).reshape(&[images, window, count, positions]).move_axis(2, 0);
    let taps = axes.iter().enumerate().map(|(axis, it)| {
        let index = |extents: &[i64]| graph.positions(&[extents[axis]]).along_axis(axis, axes.len()).expand(extents);
        let within = index(kernel).along_axis(0, 2) * it.dilation;
        let undeformed = within + (index(counts).along_axis(0, 1) * it.stride - it.before);
        Taps::around(offsets.narrow(0, axis as i64, 1) + undeformed.cast(x.dtype()), "linear")
    });
    let samples = pixels.weighted(graph.positions(&[images, 1, 1]), &Vec::from_iter(taps))?.sum(&[0]);
    let samples = mask.map_or(samples, |mask| samples * mask.reshape(&[images, window, positions, 1]));
    let (depth, maps) = (channels / groups * window, filters.shape()[0]);
    let columns = samples.move_axis(4, 2).reshape(&[batch, groups, depth, positions]);
    let y = filters.reshape(&[groups, maps / groups, depth]).matmul(columns).reshape(&output(maps));
    Ok(vec![ctx.input_with_shape(3, &[maps])?.map_or(y, |bias| y + bias.along_axis(1, y.rank()))])
}

/// The second input's rows, which have this many numbers.
fn regions<const COLUMNS: usize>(ctx: &OpContext<'_, '_>, bins: [i64; 2]) -> Result<Vec<[f32; COLUMNS]>> {
    let (x, rois) = (ctx.x().description(), ctx.input(1).description());
    if x.shape.len() != 4 || rois.shape.len() != 2 || rois.shape[1] != COLUMNS as i64 {
        bail!(Argument, "X is {x} and rois is {rois}, but X must have rank 4 and rois must be [regions, {COLUMNS}]");
    }
    if !bins.iter().all(|extent| (1..=i32::MAX.into()).contains(extent)) {
        bail!(Argument, "the output's height and width are {bins:?}, but must be from 1 to {}", i32::MAX);
    }
    let numbers = Vec::from_iter(ctx.numbers(1, Reals)?.into_iter().flatten().map(|number| number.real() as f32));
    if let Some(bad) = numbers.iter().find(|number| !number.is_finite()) {
        bail!(Argument, "rois has {bad}, but must be finite");
    }
    Ok(numbers.as_chunks().0.to_vec())
}

/// Pools regions a batch at a time, to `[regions, channels, bins...]`.
///
/// `counts` has the taps that a bin of each region needs along each axis. `taps` takes an axis, the range of a batch's
/// regions and their greatest count, and gives `[taps, regions, bins]`.
fn pool_regions<'g>(
    pixels: &Pixels<'g>,
    (images, bins, counts): (Var<'g>, [i64; 2], &[[i64; 2]]),
    reduction: Reduction,
    taps: impl Fn(usize, std::ops::Range<usize>, i64) -> Result<Taps<'g>>,
) -> Outputs<'g> {
    let channels = pixels.rows.shape()[1];
    let mut parts = vec![pixels.rows.scalar(0).expand(&[0, bins[0], bins[1], channels])];
    let (images, mut start) = (pixels.checked(images), 0);
    while start < counts.len() {
        let (mut end, mut most) = (start + 1, counts[start].map(|count| count.max(1)));
        while let Some(next) = counts.get(end).map(|next| [0, 1].map(|axis| most[axis].max(next[axis])))
            && next.iter().chain(&bins).fold(channels, |all, &it| all.saturating_mul(it))
                <= BATCH_ELEMENTS / (end + 1 - start) as i64
        {
            (end, most) = (end + 1, next);
        }
        let spread = |axis: usize| -> Result<Taps<'g>> {
            let Taps { indices, weights } = taps(axis, start..end, most[axis])?;
            let placed = |x: Var<'g>| x.reshape(&[&x.shape()[..3 - axis], &[1], &x.shape()[3 - axis..]].concat());
            Ok(Taps { indices: placed(indices), weights: placed(weights) })
        };
        let own = images.narrow(0, start as i64, (end - start) as i64).along_axis(0, 3);
        parts.push(pixels.weighted(own, &[spread(0)?, spread(1)?])?.reduce(reduction, &[0]).squeeze(&[0]));
        start = end;
    }
    Ok(vec![Var::concat(&parts, 0).move_axis(3, 1)])
}

fn roi_align<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (bins, ratio) = ([ctx.int("output_height"), ctx.int("output_width")], ctx.int("sampling_ratio"));
    let (regions, scale, graph) = (regions::<4>(ctx, bins)?, ctx.float("spatial_scale") as f32, ctx.graph);
    ctx.input_with_shape(2, &[regions.len() as i64])?;
    let (shift, least) =
        if ctx.choice("coordinate_transformation_mode") == "half_pixel" { (0.5, f32::MIN) } else { (0.0, 1.0) };
    // Where a region starts on an axis, the size of its bins, and the samples in each.
    let place = |region: usize, axis: usize| {
        let [start, end] = [1, 3].map(|corner| regions[region][corner - axis] * scale - shift);
        let size = (end - start).max(least) / bins[axis] as f32;
        [start, size, if ratio > 0 { ratio as f32 } else { size.ceil().max(0.0) }]
    };
    let count = |region, axis| (place(region, axis)[2] as i64).saturating_mul(2);
    let counts = Vec::from_iter((0..regions.len()).map(|region| [count(region, 0), count(region, 1)]));
    let (pixels, dtype, averages) = (Pixels::new(ctx.x()), ctx.x().dtype(), ctx.choice("mode") == "avg");
    let reduction = if averages { Reduction::Sum } else { Reduction::Max };
    pool_regions(&pixels, (ctx.indices(2)?, bins, &counts), reduction, |axis, batch, most| {
        let (extent, length) = (pixels.extents[axis], batch.len() as i64);
        let places = table(graph, dtype, &[3, length, 1], |at| {
            place(batch.start + at % batch.len(), axis)[at / batch.len()].into()
        })?;
        let [start, size, count] = [0, 1, 2].map(|row| places.narrow(0, row, 1));
        let (sample, bin) =
            (graph.positions(&[1, (most / 2).max(1), 1, 1]).cast(dtype), graph.positions(&[bins[axis]]).cast(dtype));
        // A region with fewer samples repeats its last, which changes no maximum and has no weight in an average.
        let coordinates = start + bin * size + (sample.min(count - 1) + 0.5) * size / count.max(1);
        let is_used = if averages { sample.less(count) } else { count.greater(0) };
        let is_inside = is_used & coordinates.greater_equal(-1) & coordinates.less_equal(extent);
        let Taps { indices, weights } = Taps::around(coordinates.max(0).min(extent - 1), "linear");
        let weights = if averages { weights / count.max(1) } else { weights };
        graph.check()?;
        let joined = |x: Var<'g>| x.reshape(&[2 * x.shape()[1], length, bins[axis]]);
        Ok(Taps { indices: joined(indices.where_(is_inside, -1)), weights: joined(weights) })
    })
}

fn max_roi_pool<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let Some(Ok(bins)) = ctx.ints("pooled_shape").map(<[i64; 2]>::try_from) else {
        bail!(Argument, "pooled_shape must have a height and a width");
    };
    let (regions, scale, graph) = (regions::<5>(ctx, bins)?, ctx.float("spatial_scale") as f32, ctx.graph);
    let (pixels, dtype) = (Pixels::new(ctx.x()), ctx.x().dtype());
    // Where a region starts on an axis, and the size of its bins.
    let place = |region: usize, axis: usize| {
        let [start, end] = [2, 4].map(|corner| (regions[region][corner - axis] * scale).round());
        [start, (end - start + 1.0).max(1.0) / bins[axis] as f32]
    };
    let count = |region, axis| ((place(region, axis)[1].ceil() + 1.0) as i64).min(pixels.extents[axis]);
    let counts = Vec::from_iter((0..regions.len()).map(|region| [count(region, 0), count(region, 1)]));
    let images = table(graph, Dtype::Int64, &[regions.len() as i64], |region| regions[region][0].into())?;
    pool_regions(&pixels, (images, bins, &counts), Reduction::Max, |axis, batch, most| {
        let edges = |round: fn(f32) -> f32, after: usize| {
            table(graph, dtype, &[batch.len() as i64, bins[axis]], |at| {
                let [start, size] = place(batch.start + at / bins[axis] as usize, axis);
                f64::from(start + round((at % bins[axis] as usize + after) as f32 * size))
                    .clamp(0.0, pixels.extents[axis] as f64)
            })
        };
        let (start, end) = (edges(f32::floor, 0)?, edges(f32::ceil, 1)?);
        let indices = (start + graph.positions(&[most, 1, 1]).cast(dtype)).min(end - 1).where_(start.less(end), -1);
        Ok(Taps { indices, weights: indices.full_like(1) })
    })
}
