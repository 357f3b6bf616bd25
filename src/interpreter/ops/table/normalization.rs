//! Normalisation of rows, of channels and of neighbourhoods.

use stoker_kernels::{Float, Function, Fused, RowFunction};

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::AttributeType::{Flag, Int, Ints, Required, Type};
use crate::interpreter::ops::attributes::{Attribute, AttributeType};
use crate::interpreter::ops::context::{OpContext, axes};
use crate::interpreter::ops::graph::{Var, fused, fused_list};
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::Reals;

const EPSILON: Attribute = ("epsilon", AttributeType::Float(Some(1e-5)));
const STASH_TYPE: Attribute = ("stash_type", Type(Some(Dtype::Float32)));
const OF_ROWS: &[Attribute] = &[("axis", Int(Some(-1))), EPSILON, STASH_TYPE];

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("LayerNormalization", "X Scale B?", Reals, |ctx| row_norm(ctx, true))
        .with_attributes(OF_ROWS)
        .widening()
        .with_direct_kernel(),
    OpDef::new("RMSNormalization", "X scale", Reals, |ctx| row_norm(ctx, false))
        .with_attributes(OF_ROWS)
        .widening()
        .with_direct_kernel(),
    OpDef::new("BatchNormalization", "X @scale @B @input_mean @input_var", Reals, batch_norm)
        .with_attributes(&[
            EPSILON,
            ("momentum", AttributeType::Float(Some(0.9))),
            ("training_mode", Flag(false)),
            ("spatial", Flag(true)),
        ])
        .widening()
        .with_direct_kernel(),
    OpDef::new("GroupNormalization", "X scale bias", Reals, |ctx| group_norm(ctx, Some(ctx.int("num_groups"))))
        .replaceable()
        .with_attributes(&[EPSILON, ("num_groups", Required(&Int(None))), STASH_TYPE])
        .widening()
        .with_direct_kernel(),
    OpDef::new("InstanceNormalization", "input scale B", Reals, |ctx| group_norm(ctx, None))
        .replaceable()
        .with_attributes(&[EPSILON])
        .widening()
        .with_direct_kernel(),
    OpDef::new("LpNormalization", "input", Reals, lp_norm)
        .replaceable()
        .with_attributes(&[("axis", Int(Some(-1))), ("p", Int(Some(2)))])
        .widening(),
    OpDef::new("MeanVarianceNormalization", "X", Reals, standardize)
        .replaceable()
        .with_attributes(&[("axes", Ints), ("epsilon", AttributeType::Float(Some(1e-9)))])
        .widening(),
    OpDef::new("LRN", "X", Reals, local_response_norm)
        .replaceable()
        .with_attributes(&[
            ("alpha", AttributeType::Float(Some(1e-4))),
            ("beta", AttributeType::Float(Some(0.75))),
            ("bias", AttributeType::Float(Some(1.0))),
            ("size", Required(&Int(None))),
        ])
        .widening(),
];

/// The first input, in the type of the statistics.
fn stashed<'g>(ctx: &OpContext<'g, '_>) -> Result<Var<'g>> {
    let stash = ctx.dtype("stash_type").unwrap_or(ctx.x().dtype());
    Reals.check("stash_type", stash)?;
    Ok(ctx.x().cast(ctx.x().dtype().promote(stash)?))
}

/// Scales each row of a matrix to a mean square of 1. Returns the result, the mean and the divisor.
fn normalize(x: Var<'_>, center: bool, epsilon: Float) -> [Var<'_>; 3] {
    // Averaging the differences from the first element makes the mean of a constant row exact.
    let first = if x.count() == 0 { x.scalar(0) } else { x.narrow(1, 0, 1) };
    let mean = first + (x - first).mean(&[1]);
    let centered = if center { x - mean } else { x };
    let deviation = ((centered * centered).mean(&[1]) + f64::from(epsilon.get())).unary(Function::Sqrt);
    [centered / deviation, mean, deviation]
}

/// `inputs` are a matrix, a scale for each column, and perhaps a bias.
fn normalize_rows<'g>(inputs: &[Var<'g>], center: bool, epsilon: Float) -> Var<'g> {
    let y = fused_list(Fused::Rows(RowFunction::Normalize { center, epsilon }, 1), inputs, |inputs| {
        let y = normalize(inputs[0], center, epsilon)[0] * inputs[1];
        vec![inputs.get(2).map_or(y, |&bias| y + bias)]
    });
    y[0].with_rules(inputs, move |inputs, _, dy| {
        let primitive = Fused::Rows(RowFunction::NormalizeGradient { center, epsilon }, 1);
        let gradients = fused(primitive, [inputs[0], inputs[1], dy], |[x, scale, dy]| {
            let ([y, _, deviation], scaled) = (normalize(x, center, epsilon), dy * scale);
            let across = scaled - y * (scaled * y).mean(&[1]);
            let dx = (if center { across - scaled.mean(&[1]) } else { across }) / deviation;
            [dx, (dy * y).sum(&[0]).squeeze(&[0]), dy.sum(&[0]).squeeze(&[0])]
        });
        gradients.into()
    })
}

/// Normalises over the axes from `axis` on.
fn row_norm<'g>(ctx: &OpContext<'g, '_>, center: bool) -> Outputs<'g> {
    let (first, epsilon, x) = (ctx.axis()?, Float::new(ctx.float("epsilon")), stashed(ctx)?);
    let (shape, dtype) = (x.shape(), ctx.x().dtype());
    let (leading, row) = shape.split_at(first);
    let matrix = x.reshape(&[leading.iter().product(), row.iter().product()]);
    let parameters = Vec::from_iter(ctx.present_inputs().skip(1));
    let expanded = (1..=parameters.len()).map(|index| ctx.expanded(index, ctx.input(index), &shape));
    let expanded = expanded.collect::<Result<Vec<_>>>()?;
    let outer_axes = |parameter: &Var<'_>| Vec::from_iter(0..parameter.rank().saturating_sub(row.len()));
    let y = if parameters.iter().all(|parameter| parameter.length(&outer_axes(parameter)) == 1) {
        let as_row =
            |it: &Var<'g>| it.squeeze(&outer_axes(it)).cast(x.dtype()).expand(row).reshape(&matrix.shape()[1..]);
        let inputs = Vec::from_iter([matrix].into_iter().chain(parameters.iter().map(as_row)));
        normalize_rows(&inputs, center, epsilon).reshape(&shape).cast(dtype)
    } else {
        let ones = matrix.scalar(1).expand(&matrix.shape()[1..]);
        let y = normalize_rows(&[matrix, ones], center, epsilon).reshape(&shape).cast(dtype) * expanded[0];
        expanded.get(1).map_or(y, |&bias| y + bias)
    };
    if !center || ctx.output_count == 1 {
        return Ok(vec![y]);
    }
    let reduced = [leading, &vec![1; row.len()]].concat();
    let [_, mean, deviation] = normalize(matrix, center, epsilon);
    Ok(vec![y, mean.reshape(&reduced), (deviation.scalar(1) / deviation).reshape(&reduced)])
}

/// Which elements of `[batch, channels, positions]` share their statistics.
#[derive(Clone, Copy)]
struct Groups {
    count: i64,
    whole_batch: bool,
}

impl Groups {
    /// The axes that a sum for one channel runs over.
    fn axes(self) -> &'static [usize] {
        if self.whole_batch { &[0, 2] } else { &[2] }
    }

    /// Takes a sum of `x` for each channel, and gives each channel the mean of its group's elements.
    fn mean<'g>(self, sums: Var<'g>, x: Var<'g>) -> Var<'g> {
        let (shape, count) = (sums.shape(), x.length(self.axes()));
        let grouped = sums.reshape(&[shape[0], self.count, shape[1] / self.count]);
        (grouped.sum(&[2]) / (count * grouped.shape()[2])).expand(&grouped.shape()).reshape(&shape)
    }

    fn moments<'g>(self, inputs: &[Var<'g>]) -> Vec<Var<'g>> {
        fused_list(Fused::Moments { groups: self.count as usize, whole_batch: self.whole_batch }, inputs, |inputs| {
            let (x, axes) = (inputs[0], self.axes());
            let mean = self.mean(x.sum(axes), x);
            let centered = x - mean;
            let of_gradient = inputs.get(1).into_iter().flat_map(|&dy| [dy.sum(axes), (dy * (x - mean)).sum(axes)]);
            [mean, self.mean((centered * centered).sum(axes), x)].into_iter().chain(of_gradient).collect()
        })
    }

    /// Normalises an image, with a scale and a bias for each channel. Returns the result, the mean and the variance.
    ///
    /// Only the statistics are fused primitives. The rest is elementwise, so it joins the activation that follows.
    fn normalize<'g>(self, image: Var<'g>, parameters: [Var<'g>; 2], epsilon: f64) -> [Var<'g>; 3] {
        let (shape, [scale, bias]) = (image.shape(), parameters.map(|parameter| parameter.along_axis(1, 3)));
        let x = image.reshape(&[shape[0], shape[1], shape[2..].iter().product()]);
        let moments = self.moments(&[x]);
        let y = (x - moments[0]) * (scale / (moments[1] + epsilon).unary(Function::Sqrt)) + bias;
        y.with_rules(&[x, scale, bias], move |inputs, _, dy| {
            let (x, scale) = (inputs[0], inputs[1]);
            if x.count() == 0 {
                return vec![dy, scale.full_like(0), scale.full_like(0)];
            }
            let [mean, variance, sum, dot] = self.moments(&[x, dy])[..] else { unreachable!("there are four moments") };
            let deviation = (variance + epsilon).unary(Function::Sqrt);
            let slope = self.mean(dot * scale, x) / (variance + epsilon) / deviation;
            let dx = dy * (scale / deviation) - (x - mean) * slope - self.mean(sum * scale, x) / deviation;
            vec![dx, (dot / deviation).sum(&[0]), sum.sum(&[0])]
        });
        [y.reshape(&shape), moments[0], moments[1]]
    }
}

fn batch_norm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let given = ctx.input_with_min_rank(0, 1)?;
    let x = if given.rank() == 1 { given.along_axis(0, 2) } else { given };
    // With `spatial=0`, each element of a sample is a channel.
    let of_parameters = &x.shape()[1..if ctx.flag("spatial") { 2 } else { x.rank() }];
    let x = if ctx.flag("spatial") { x } else { x.reshape(&[x.shape()[0], of_parameters.iter().product()]) };
    let (channels, epsilon) = (x.shape()[1], ctx.float("epsilon"));
    let x = x.cast(ctx.present_inputs().try_fold(x.dtype(), |dtype, input| dtype.promote(input.dtype()))?);
    let parameter = |index| {
        ctx.input_with_shape(index, of_parameters)?;
        ctx.input_of_type(index, Reals).map(|parameter| parameter.cast(x.dtype()))
    };
    let (scale, bias, mean, variance) = (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
    if !ctx.flag("training_mode") {
        let [scale, bias, mean, variance] = [scale, bias, mean, variance].map(|it| it.along_axis(1, x.rank()));
        let y = (x - mean) * (scale / (variance + epsilon).unary(Function::Sqrt)) + bias;
        return Ok(vec![y.reshape(&given.shape())]);
    }
    let groups = Groups { count: channels.max(1), whole_batch: true };
    let ([y, batch_mean, batch_variance], momentum) =
        (groups.normalize(x, [scale, bias], epsilon), ctx.float("momentum"));
    let running = |old: Var<'g>, new: Var<'g>, index| {
        let moved = old * momentum + new.reshape(of_parameters) * (1.0 - momentum);
        // An empty batch has no statistics.
        if x.count() == 0 { old } else { moved }.cast(ctx.input(index).dtype())
    };
    Ok(vec![y.reshape(&given.shape()), running(mean, batch_mean, 3), running(variance, batch_variance, 4)])
}

/// Without a number of groups, each channel is one.
fn group_norm<'g>(ctx: &OpContext<'g, '_>, groups: Option<i64>) -> Outputs<'g> {
    let channels = ctx.input_with_min_rank(0, 2)?.shape()[1];
    let (x, count) = (stashed(ctx)?, groups.unwrap_or(channels.max(1)));
    if count < 1 || channels % count != 0 {
        bail!(Argument, "num_groups is {count}, which does not divide the channels of {}", ctx.x().description());
    }
    let parameter = |index| {
        let given = ctx.input(index).cast(x.dtype());
        // Before opset 21, they had an element for each group.
        if given.shape()[..] == [count] {
            return Ok(given.along_axis(0, 2).expand(&[count, channels / count]));
        }
        ctx.input_with_shape(index, &[channels]).map(|_| given)
    };
    let parameters = [parameter(1)?, parameter(2)?];
    Ok(vec![Groups { count, whole_batch: false }.normalize(x, parameters, ctx.float("epsilon"))[0]])
}

/// A line of zeros stays as it is.
fn lp_norm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, axis, p) = (ctx.x(), ctx.axis()?, ctx.int("p"));
    let sums = match p {
        1 => x.unary(Function::Abs).sum(&[axis]),
        2 => (x * x).sum(&[axis]),
        _ => bail!(Argument, "p is {p}, but must be 1 or 2"),
    };
    let safe = sums.masked_fill(sums.equal(0), 1);
    Ok(vec![x / if p == 2 { safe.unary(Function::Sqrt) } else { safe }])
}

fn standardize<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, mut axes) = (ctx.x(), axes(ctx.ints("axes").unwrap_or(&[0, 2, 3]), ctx.x().rank())?);
    if axes.is_empty() {
        axes.extend(0..x.rank());
    }
    axes.sort_unstable();
    let centered = x - x.mean(&axes);
    Ok(vec![centered / ((centered * centered).mean(&axes).unary(Function::Sqrt) + ctx.float("epsilon"))])
}

fn local_response_norm<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, size) = (ctx.input_with_min_rank(0, 2)?, ctx.int("size"));
    if size < 1 {
        bail!(Argument, "size is {size}, but must be at least 1");
    }
    let channels = x.shape()[1];
    let (before, after) = (((size - 1) / 2).min(channels), (size / 2).min(channels));
    let windows = (x * x).pad(&[(0, 0), (before, after)], 0).windows(1, channels, before + after + 1, 1, 1);
    let sums = windows.move_axis(x.rank(), 0).sum(&[0]).squeeze(&[0]);
    let base = sums * (ctx.float("alpha") / size as f64) + ctx.float("bias");
    Ok(vec![x * base.binary(Function::Pow, -ctx.float("beta"))])
}
