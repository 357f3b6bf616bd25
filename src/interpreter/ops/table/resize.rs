//! Operators that change an image's resolution. Resizing is separable, so each axis is resampled in turn.

use stoker_kernels::Function;

use super::host_tables::{entries, table};
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Choice, Flag, Float, Floats, Int, Ints, Required};
use crate::interpreter::ops::context::{OpContext, axes};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{All, Numbers, Reals};

/// With so many channels, an image is resampled channels-last: whole pixels are copied, and a convolution needs no
/// transposition before or after.
const MIN_PIXEL: i64 = 8;
const OF_BLOCKS: &[Attribute] = &[("blocksize", Required(&Int(None))), ("mode", Choice(&["DCR", "CRD"]))];
const MAPPINGS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Resize", "X #roi? #scales? #sizes?", Numbers, resize).replaceable().with_attributes(&[
        ("antialias", Flag(false)),
        ("axes", Ints),
        ("coordinate_transformation_mode", Choice(MAPPINGS)),
        ("cubic_coeff_a", Float(Some(-0.75))),
        ("exclude_outside", Flag(false)),
        ("extrapolation_value", Float(Some(0.0))),
        ("keep_aspect_ratio_policy", Choice(&["stretch", "not_larger", "not_smaller"])),
        ("mode", Choice(&["nearest", "linear", "cubic"])),
        ("nearest_mode", Choice(&["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])),
    ]),
    OpDef::new("Upsample", "X #scales?", Numbers, upsample)
        .replaceable()
        .with_attributes(&[("mode", Choice(&["nearest", "linear", "bilinear"])), ("scales", Floats)]),
    OpDef::new("DepthToSpace", "input", All, depth_to_space).replaceable().with_attributes(OF_BLOCKS),
    OpDef::new("SpaceToDepth", "input", All, space_to_depth).replaceable().with_attributes(OF_BLOCKS),
];

/// How one axis is resampled. Coordinates are `float32`, as in onnxruntime and PyTorch, so that the same neighbour is
/// nearest.
struct Resampling {
    axis: usize,
    from: i64,
    to: i64,
    scale: f32,
    roi: [f32; 2],
    mapping: &'static str,
    rounding: &'static str,
}

impl Resampling {
    /// Where an element of the output lies in the input.
    fn source(&self, index: usize) -> f32 {
        let (x, from, to, [start, end]) = (index as f32, self.from as f32, self.to as f32, self.roi);
        match self.mapping {
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => 0.0,
            "align_corners" => x * (from - 1.0) / (to - 1.0),
            "asymmetric" => x / self.scale,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (self.scale * from)) + (x + 0.5) / self.scale - 0.5,
            "tf_half_pixel_for_nn" => (x + 0.5) / self.scale,
            "tf_crop_and_resize" if self.to == 1 => 0.5 * (start + end) * (from - 1.0),
            "tf_crop_and_resize" => start * (from - 1.0) + x * (end - start) * (from - 1.0) / (to - 1.0),
            _ => (x + 0.5) / self.scale - 0.5,
        }
    }

    fn clamped(&self, index: f64) -> f64 {
        index.min((self.from - 1) as f64).max(0.0)
    }

    fn nearest(&self, index: usize) -> f64 {
        let source = f64::from(self.source(index));
        self.clamped(match self.rounding {
            "floor" => source.floor(),
            "ceil" => source.ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            _ => (source - 0.5).ceil(),
        })
    }

    /// Whether the nearest neighbours are each element, some whole number of times.
    fn only_repeats(&self) -> bool {
        let times = (self.to / self.from) as usize;
        self.to % self.from == 0 && (0..self.to as usize).all(|index| self.nearest(index) == (index / times) as f64)
    }

    /// A weighted sum of neighbours, which are called *taps*. `axis` is where this one now is in `x`.
    fn interpolate<'g>(&self, ctx: &OpContext<'g, '_>, x: Var<'g>, axis: usize) -> Result<Var<'g>> {
        let (cubic, is_set) = (ctx.optional_float("cubic_coeff_a").filter(|_| ctx.choice("mode") == "cubic"), |name| {
            ctx.optional_int(name) == Some(1)
        });
        let (stretch, excludes) =
            (if is_set("antialias") { f64::from(self.scale).min(1.0) } else { 1.0 }, is_set("exclude_outside"));
        let reach = (if cubic.is_some() { 2.0 } else { 1.0 } / stretch).ceil();
        let (taps, to) = ((2.0 * reach) as i64, self.to as usize);
        let (mut indices, mut weights, mut totals) =
            (Vec::with_capacity(entries(&[taps, self.to])?), Vec::new(), vec![0.0; to]);
        for (tap, index) in (0..taps).flat_map(|tap| (0..to).map(move |index| (tap, index))) {
            let source = f64::from(self.source(index));
            let neighbour = source.floor() + 1.0 - reach + tap as f64;
            let weight = match ((neighbour - source).abs() * stretch, cubic) {
                _ if excludes && neighbour != self.clamped(neighbour) => 0.0,
                (distance, None) => (1.0 - distance).max(0.0),
                (distance @ ..=1.0, Some(a)) => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
                (distance @ ..2.0, Some(a)) => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
                _ => 0.0,
            };
            indices.push(self.clamped(neighbour));
            weights.push(weight);
            totals[index] += weight;
        }
        let indices = table(x.graph, Dtype::Int64, &[taps * self.to], |at| indices[at])?;
        let mut shape = vec![1; x.rank() + 1];
        shape[axis..axis + 2].copy_from_slice(&[taps, self.to]);
        let weights =
            table(
                x.graph,
                x.dtype(),
                &shape,
                |at| if weights[at] == 0.0 { 0.0 } else { weights[at] / totals[at % to] },
            )?;
        let split = [&x.shape()[..axis], &[taps, self.to], &x.shape()[axis + 1..]].concat();
        Ok((x.gather(axis, indices.along_axis(axis, x.rank()), true).reshape(&split) * weights)
            .sum(&[axis])
            .squeeze(&[axis]))
    }
}

fn resample<'g>(ctx: &OpContext<'g, '_>, mut resamplings: Vec<Resampling>) -> Outputs<'g> {
    let (x, rank, mut shape) = (ctx.x(), ctx.x().rank(), ctx.x().shape());
    resamplings.iter().for_each(|it| shape[it.axis] = it.to);
    let blank = x.scalar(0).expand(&shape);
    ctx.graph.check()?;
    if blank.count() == 0 {
        return Ok(vec![blank]);
    }
    if x.count() == 0 {
        bail!(Argument, "X is {}, which has no element to resize to {:?}", x.description(), &shape[..]);
    }
    resamplings.retain(|it| it.from != it.to || it.scale != 1.0 || it.roi != [0.0, 1.0]);
    resamplings.iter().try_for_each(|it| entries(&[it.to]).map(drop))?;
    // Shrinking comes first, and among equals the innermost axis, which is the slowest to gather along.
    resamplings.sort_by(|a, b| a.scale.total_cmp(&b.scale).then(b.axis.cmp(&a.axis)));
    let is_by_pixels = rank > 3 && shape[1] >= MIN_PIXEL && resamplings.iter().all(|it| it.axis > 1);
    let (channels, is_nearest) = (if is_by_pixels { rank - 1 } else { 0 }, ctx.choice("mode") == "nearest");
    let mut y = x.move_axis(usize::from(is_by_pixels), channels);
    if !is_nearest && !resamplings.is_empty() {
        y = if x.dtype().is_real() {
            y.widened()
        } else {
            y.cast(if x.dtype().size() > 2 { Dtype::Float64 } else { Dtype::Float32 })
        };
    }
    let (place, mut repeats) = (|it: &Resampling| it.axis - usize::from(is_by_pixels), vec![1; rank]);
    for it in &resamplings {
        if !is_nearest {
            y = it.interpolate(ctx, y, place(it))?;
        } else if it.only_repeats() {
            repeats[place(it)] = it.to / it.from;
        } else {
            let indices = table(ctx.graph, Dtype::Int64, &[it.to], |index| it.nearest(index))?;
            y = y.gather(place(it), indices.along_axis(place(it), rank), true);
        }
    }
    ctx.graph.check()?;
    let pairs = || y.shape().into_iter().zip(repeats.iter().copied());
    let single = y.reshape(&Vec::from_iter(pairs().flat_map(|(extent, _)| [extent, 1])));
    let repeated = single.expand(&Vec::from_iter(pairs().flat_map(<[i64; 2]>::from)));
    y = repeated.reshape(&Vec::from_iter(pairs().map(|(extent, times)| extent * times)));
    y = if y.dtype().is_real() && x.dtype().is_integer() { y.unary(Function::Round) } else { y }.cast(x.dtype());
    for it in resamplings.iter().filter(|it| it.mapping == "tf_crop_and_resize") {
        let is_outside = |index| f64::from(!(0.0..=(it.from - 1) as f32).contains(&it.source(index)));
        let outside = table(ctx.graph, Dtype::Bool, &[it.to], is_outside)?;
        y = y.masked_fill(outside.along_axis(place(it), rank), ctx.float("extrapolation_value"));
    }
    Ok(vec![y.move_axis(channels, usize::from(is_by_pixels))])
}

/// The elements of an optional input. An empty one counts as omitted.
fn reals(ctx: &OpContext<'_, '_>, index: usize) -> Result<Option<Vec<f64>>> {
    let numbers = ctx.inputs[index].filter(|input| input.count() > 0).map(|_| ctx.numbers(index, Reals)).transpose()?;
    Ok(numbers.flatten().map(|numbers| numbers.into_iter().map(Number::real).collect()))
}

/// The scale and the new extent of each axis.
fn by_scales(extents: &[i64], scales: &[f64]) -> Result<Vec<(f32, i64)>> {
    if scales.len() != extents.len() || !scales.iter().all(|&scale| scale as f32 > 0.0 && (scale as f32).is_finite()) {
        bail!(Argument, "scales is {scales:?}, but must have {} positive numbers", extents.len());
    }
    let scaled = |(&extent, &scale): (&i64, &f64)| {
        (scale as f32, if scale == 1.0 { extent } else { (extent as f32 * scale as f32) as i64 })
    };
    Ok(extents.iter().zip(scales).map(scaled).collect())
}

fn by_sizes(extents: &[i64], sizes: &[i64], policy: &str) -> Result<Vec<(f32, i64)>> {
    if sizes.len() != extents.len() || sizes.iter().any(|&size| size < 0) {
        bail!(Argument, "sizes is {sizes:?}, but must have {} extents", extents.len());
    }
    let own = extents.iter().zip(sizes).map(|(&extent, &size)| (size as f32 / extent as f32, size));
    let common = match policy {
        "not_larger" => own.map(|(scale, _)| scale).fold(f32::INFINITY, f32::min),
        "not_smaller" => own.map(|(scale, _)| scale).fold(0.0, f32::max),
        _ => return Ok(own.collect()),
    };
    Ok(extents.iter().map(|&extent| (common, (extent as f32 * common).round() as i64)).collect())
}

fn resize<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (shape, mapping) = (ctx.x().shape(), ctx.choice("coordinate_transformation_mode"));
    let axes = ctx.ints("axes").map_or(Ok(Vec::from_iter(0..shape.len())), |given| axes(given, shape.len()))?;
    let extents = Vec::from_iter(axes.iter().map(|&axis| shape[axis]));
    let targets = match (reals(ctx, 2)?, ctx.int_list(3)?.filter(|sizes| !sizes.is_empty())) {
        (Some(scales), None) => by_scales(&extents, &scales)?,
        (None, Some(sizes)) => by_sizes(&extents, &sizes, ctx.choice("keep_aspect_ratio_policy"))?,
        _ => bail!(Argument, "give either scales or sizes"),
    };
    let roi = if mapping == "tf_crop_and_resize" { reals(ctx, 1)? } else { None };
    if let Some(roi) = roi.as_ref().filter(|roi| roi.len() != 2 * axes.len()) {
        bail!(
            Argument,
            "roi is {roi:?}, but must have {} items: each axis's start, then each axis's end",
            2 * axes.len()
        );
    }
    let resampling = |(index, (scale, to)): (usize, (f32, i64))| {
        let roi = roi.as_ref().map_or([0.0, 1.0], |roi| [roi[index] as f32, roi[index + axes.len()] as f32]);
        Resampling {
            axis: axes[index],
            from: extents[index],
            to,
            scale,
            roi,
            mapping,
            rounding: ctx.choice("nearest_mode"),
        }
    };
    resample(ctx, targets.into_iter().enumerate().map(resampling).collect())
}

/// It also shrinks, which makes it the `Resize` of opset 10.
fn upsample<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let ((Some(scales), None) | (None, Some(scales))) = (reals(ctx, 1)?, ctx.floats("scales")) else {
        bail!(Argument, "give scales either as an input or as an attribute");
    };
    let shape = ctx.x().shape();
    let resampling = |(axis, (scale, to)): (usize, (f32, i64))| {
        let rounding = if scale < 1.0 { "ceil" } else { "floor" };
        Resampling { axis, from: shape[axis], to, scale, roi: [0.0, 1.0], mapping: "asymmetric", rounding }
    };
    resample(ctx, by_scales(&shape, &scales)?.into_iter().enumerate().map(resampling).collect())
}

/// The image's four extents, and then the block's.
fn blocks(ctx: &OpContext<'_, '_>) -> Result<[i64; 5]> {
    match (&ctx.x().shape()[..], ctx.int("blocksize")) {
        (&[batch, channels, height, width], block @ 1..) => Ok([batch, channels, height, width, block]),
        ([_, _, _, _], block) => bail!(Argument, "blocksize is {block}, but must be at least 1"),
        _ => bail!(Argument, "input is {}, but must have rank 4", ctx.x().description()),
    }
}

fn depth_to_space<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, [batch, channels, height, width, block]) = (ctx.x(), blocks(ctx)?);
    if channels % block.saturating_mul(block) != 0 {
        bail!(Argument, "input is {}, whose channels are not a multiple of {block} * {block}", x.description());
    }
    let depth = channels / block / block;
    let y = match ctx.choice("mode") {
        "DCR" => x.reshape(&[batch, block, block, depth, height, width]).transpose(&[0, 3, 4, 1, 5, 2]),
        _ => x.reshape(&[batch, depth, block, block, height, width]).transpose(&[0, 1, 4, 2, 5, 3]),
    };
    Ok(vec![y.reshape(&[batch, depth, height.saturating_mul(block), width.saturating_mul(block)])])
}

fn space_to_depth<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, [batch, channels, height, width, block]) = (ctx.x(), blocks(ctx)?);
    if height % block != 0 || width % block != 0 {
        bail!(Argument, "input is {}, whose height and width must be multiples of {block}", x.description());
    }
    let order = if ctx.choice("mode") == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let y = x.reshape(&[batch, channels, height / block, block, width / block, block]).transpose(&order);
    Ok(vec![y.reshape(&[batch, channels.saturating_mul(block).saturating_mul(block), height / block, width / block])])
}
