//! Fourier transforms, and the windows and filters that go with them. A signal is `[..., length, parts]`, where the
//! parts are the real one and perhaps the imaginary one.

use std::f64::consts::TAU;

use super::host_tables::{entries, table};
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Flag, Float, Int, Type};
use crate::interpreter::ops::context::{OpContext, axis};
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Numbers, Reals};

/// A transform up to this length is one matrix product, which is faster than several passes.
const MAX_DENSE: i64 = 512;
const OUTPUT_TYPE: Attribute = ("output_datatype", Type(Some(Dtype::Float32)));
const PERIODIC: Attribute = ("periodic", Flag(true));
const OF_WINDOW: &[Attribute] = &[OUTPUT_TYPE, PERIODIC];

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("DFT", "input #dft_length? #axis?", Reals, dft)
        .replaceable()
        .with_attributes(&[("axis", Int(None)), ("inverse", Flag(false)), ("onesided", Flag(false))])
        .widening(),
    OpDef::new("STFT", "signal #frame_step window? #frame_length?", Reals, stft)
        .replaceable()
        .with_attributes(&[("onesided", Flag(true))])
        .widening(),
    OpDef::new("HannWindow", "#size", Numbers, |ctx| cosine_window(ctx, [0.5, 0.5, 0.0]))
        .replaceable()
        .with_attributes(OF_WINDOW)
        .non_differentiable(),
    OpDef::new("HammingWindow", "#size", Numbers, |ctx| {
        cosine_window(ctx, [ctx.float("alpha"), ctx.float("beta"), 0.0])
    })
    .replaceable()
    .with_attributes(&[("alpha", Float(Some(0.54))), ("beta", Float(Some(0.46))), OUTPUT_TYPE, PERIODIC])
    .non_differentiable(),
    OpDef::new("BlackmanWindow", "#size", Numbers, |ctx| cosine_window(ctx, [0.42, 0.5, 0.08]))
        .replaceable()
        .with_attributes(OF_WINDOW)
        .non_differentiable(),
    OpDef::new(
        "MelWeightMatrix",
        "#num_mel_bins #dft_length #sample_rate #lower_edge_hertz #upper_edge_hertz",
        Numbers,
        mel_weights,
    )
    .replaceable()
    .with_attributes(&[OUTPUT_TYPE])
    .non_differentiable(),
];

/// `exp(2 pi i * turns / period)`, which is exact on the axes.
fn root(turns: i64, period: i64) -> [f64; 2] {
    match turns.rem_euclid(period) {
        turns if 4 * turns % period == 0 => {
            [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]][(4 * turns / period) as usize]
        }
        turns => [f64::cos, f64::sin].map(|part| part(TAU * turns as f64 / period as f64)),
    }
}

/// Crops an axis, or pads its end with zeros.
fn fitted(x: Var<'_>, axis: usize, extent: i64) -> Var<'_> {
    let mut amounts = vec![(0, 0); x.rank()];
    amounts[axis].1 = extent - x.shape()[axis];
    x.pad(&amounts, 0)
}

/// The complex product of two signals.
fn times<'g>(a: Var<'g>, b: Var<'g>) -> Var<'g> {
    let last = a.rank() - 1;
    let [a, b] = [a, b].map(|x| [0, 1].map(|part| fitted(x, x.rank() - 1, 2).narrow(x.rank() - 1, part, 1)));
    Var::concat(&[a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]], last)
}

/// The first `bins` sums of `x[j] * exp(sign * 2 pi i * j * k / length)`, for `x` of `[rows, length, parts]`.
fn transform(x: Var<'_>, bins: i64, sign: i64) -> Result<Var<'_>> {
    let [rows, length, parts] = [0, 1, 2].map(|axis| x.shape()[axis]);
    let complex = |shape: &[i64], entry: &dyn Fn(i64) -> [f64; 2]| {
        table(x.graph, x.dtype(), shape, |at| entry(at as i64 / 2)[at % 2])
    };
    x.graph.check()?;
    if length <= MAX_DENSE {
        let roots = Vec::from_iter((0..length).map(|turns| root(sign * turns, length)));
        let matrix = complex(&[length * parts, 2 * bins], &|at| {
            let [real, imaginary] = roots[(at / bins / parts * (at % bins) % length) as usize];
            if at / bins % parts == 0 { [real, imaginary] } else { [-imaginary, real] }
        })?;
        return Ok(x.reshape(&[rows, length * parts]).matmul(matrix).reshape(&[rows, bins, 2]));
    }
    let Some(outer) = (2..=length.isqrt()).rev().find(|factor| length % factor == 0) else {
        // Bluestein's algorithm turns a prime length into a convolution with a chirp.
        let padded = (2 * length as u64).next_power_of_two() as i64;
        let chirp = complex(&[length, 2], &|at| root(sign * at * at, 2 * length))?;
        let filter = complex(&[1, padded, 2], &|at| root(-sign * at.min(padded - at).pow(2), 2 * length))?;
        let spectrum =
            times(transform(fitted(times(x, chirp), 1, padded), padded, -1)?, transform(filter, padded, -1)?);
        return Ok(times(transform(spectrum, bins, 1)?, chirp.narrow(0, 0, bins) / padded));
    };
    // One step of Cooley and Tukey's algorithm.
    let inner = length / outer;
    let columns = x.reshape(&[rows, outer, inner, parts]).move_axis(2, 1).reshape(&[rows * inner, outer, parts]);
    let twiddles = complex(&[inner, outer, 2], &|at| root(sign * (at / outer) * (at % outer), length))?;
    let turned = times(transform(columns, outer, sign)?.reshape(&[rows, inner, outer, 2]), twiddles);
    let kept = (bins + outer - 1) / outer;
    let y = transform(turned.move_axis(2, 1).reshape(&[rows * outer, inner, 2]), kept, sign)?;
    Ok(y.reshape(&[rows, outer, kept, 2]).move_axis(2, 1).reshape(&[rows, kept * outer, 2]).narrow(1, 0, bins))
}

/// [`transform`] of a signal of any rank.
fn transform_all(x: Var<'_>, onesided: bool, sign: i64) -> Result<Var<'_>> {
    x.graph.check()?;
    let (shape, rank) = (x.shape(), x.rank());
    let (leading, length) = (&shape[..rank - 2], shape[rank - 2]);
    entries(&[length, 2])?;
    let bins = if onesided { length / 2 + 1 } else { length };
    let y = transform(x.reshape(&[leading.iter().product(), length, shape[rank - 1]]), bins, sign)?;
    Ok(y.reshape(&[leading, &[bins, 2]].concat()))
}

fn signal<'g>(ctx: &OpContext<'g, '_>, must_be_real: bool) -> Result<Var<'g>> {
    let (x, name) = (ctx.input_with_min_rank(0, 2)?, ctx.signature.input_name(0));
    match x.shape()[x.rank() - 1] {
        2 if must_be_real => bail!(Argument, "{name} is {}, which is complex, so onesided must be 0", x.description()),
        1 | 2 => Ok(x),
        _ => {
            bail!(Argument, "{name} is {}, but its last axis must have 1 real part or 2 complex ones", x.description())
        }
    }
}

/// An optional input, or else `default`, which must be at least 1.
fn positive(ctx: &OpContext<'_, '_>, index: usize, default: i64) -> Result<i64> {
    match ctx.integer(index)?.unwrap_or(default) {
        number @ 1.. => Ok(number),
        number => bail!(Argument, "{} is {number}, but must be at least 1", ctx.signature.input_name(index)),
    }
}

fn dft<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (inverse, onesided) = (ctx.flag("inverse"), ctx.flag("onesided"));
    let given = signal(ctx, onesided && !inverse)?;
    let (along, last) =
        (axis(ctx.integer(2)?.or(ctx.optional_int("axis")).unwrap_or(-2), given.rank())?, given.rank() - 1);
    if along == last {
        bail!(
            Argument,
            "axis {along} of {} holds the parts of each number, and cannot be transformed",
            given.description()
        );
    }
    let (mut x, extent) = (given.move_axis(along, last - 1), given.shape()[along]);
    let length = positive(ctx, 1, if inverse && onesided { 2 * (extent - 1) } else { extent })?;
    entries(&[length, 2])?;
    if inverse && onesided {
        // Each bin also stands for its mirror image, unless it is its own.
        let bins = extent.min(length / 2 + 1);
        let copies = |bin| if 2 * bin as i64 % length == 0 { 1.0 } else { 2.0 };
        x = x.narrow(last - 1, 0, bins) * table(ctx.graph, x.dtype(), &[bins, 1], copies)?;
    }
    let y = transform_all(fitted(x, last - 1, length), onesided && !inverse, if inverse { 1 } else { -1 })?;
    let y = if inverse { y.narrow(last, 0, if onesided { 1 } else { 2 }) / length } else { y };
    Ok(vec![y.move_axis(last - 1, along)])
}

fn stft<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let x = match ctx.x().shape()[..] {
        // PyTorch's exporters leave out the axis of the parts.
        [batch, samples] => ctx.x().reshape(&[batch, samples, 1]),
        [_, _, _] => signal(ctx, ctx.flag("onesided"))?,
        _ => bail!(Argument, "signal is {}, but must be [batch, samples, 1 or 2]", ctx.x().description()),
    };
    let (samples, step) = (x.shape()[1], positive(ctx, 1, 1)?);
    let length = positive(ctx, 3, ctx.inputs[2].map_or(samples, Var::count))?;
    if length > samples {
        bail!(Argument, "a frame of {length} samples does not fit in {}", ctx.x().description());
    }
    let frames = x.windows(1, (samples - length) / step + 1, length, step, 1).matrix_transpose();
    let frames = ctx.input_with_shape(2, &[length])?.map_or(frames, |window| frames * window.along_axis(0, 2));
    Ok(vec![transform_all(frames, ctx.flag("onesided"), -1)?])
}

fn output_type(ctx: &OpContext<'_, '_>) -> Result<Dtype> {
    let dtype = ctx.dtype(OUTPUT_TYPE.0).expect("the attribute has a default");
    Numbers.check(OUTPUT_TYPE.0, dtype).map(|()| dtype)
}

fn cosine_window<'g>(ctx: &OpContext<'g, '_>, [a, b, c]: [f64; 3]) -> Outputs<'g> {
    let size = ctx.integer(0)?.expect("the input is required");
    let cosine = |turns: usize| root(turns as i64, if ctx.flag("periodic") { size } else { (size - 1).max(1) })[0];
    Ok(vec![table(ctx.graph, output_type(ctx)?, &[size], |at| a - b * cosine(at) + c * cosine(2 * at))?])
}

fn mel_weights<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (bands, length, rate) = (positive(ctx, 0, 1)?, positive(ctx, 1, 1)?, positive(ctx, 2, 1)? as f64);
    let hertz = |index| ctx.number(index, Numbers).map(|number| number.map_or(0.0, Number::real));
    let (lower, upper) = (hertz(3)?, hertz(4)?);
    if !(0.0 <= lower && lower <= upper && upper.is_finite()) {
        bail!(Argument, "the edges are {lower} and {upper} hertz, but must rise from 0 or above");
    }
    entries(&[length / 2 + 1, bands])?;
    let [low, high] = [lower, upper].map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    let edges = Vec::from_iter((0..bands + 2).map(|edge| {
        let mel = low + edge as f64 * (high - low) / (bands + 2) as f64;
        ((length + 1) as f64 * 700.0 * (10_f64.powf(mel / 2595.0) - 1.0) / rate).floor()
    }));
    let weight = |at: usize| {
        let (bin, band) = ((at / bands as usize) as f64, at % bands as usize);
        let (center, edge) = (edges[band + 1], edges[if bin < edges[band + 1] { band } else { band + 2 }]);
        if bin == center { 1.0 } else { (1.0 - (bin - center).abs() / (edge - center).abs()).max(0.0) }
    };
    Ok(vec![table(ctx.graph, output_type(ctx)?, &[length / 2 + 1, bands], weight)?])
}
