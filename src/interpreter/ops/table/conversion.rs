//! Operators that change the type of elements.

use stoker_kernels::Function;

use crate::dtype::{Dtype, Quantization};
use crate::error::{Result, bail, error};
use crate::interpreter::ops::attributes::Kind::{Flag, Float, Int, Required, Type, Word};
use crate::interpreter::ops::operator::Types::{All, Integers, Numbers, Reals};
use crate::interpreter::ops::operator::{Operator, Outputs};
use crate::interpreter::ops::site::Site;
use crate::interpreter::ops::term::Term;

// ONNX's `saturate` and `round_mode` concern only 8-bit floats.
pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("Cast", "input", All, cast)
        .with(&[
            ("to", Required(&Type(None))),
            ("scale", Float(None)),
            ("zero_point", Int(None)),
            ("saturate", Flag(true)),
            ("round_mode", Word(&["up", "down", "nearest"])),
        ])
        .primitive()
        .quantized(),
    Operator::new("QuantizeLinear", "x @y_scale @y_zero_point?", Numbers, quantize)
        .with(&[
            ("axis", Int(Some(1))),
            ("block_size", Int(Some(0))),
            ("output_dtype", Type(None)),
            ("precision", Type(None)),
            ("saturate", Flag(true)),
        ])
        .flat(),
    Operator::new("DequantizeLinear", "x @x_scale @x_zero_point?", Integers, dequantize)
        .with(&[("axis", Int(Some(1))), ("block_size", Int(Some(0))), ("output_dtype", Type(None))])
        .quantized(),
];

fn cast<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let to = site.dtype("to").expect("the attribute is required");
    let x = site.x().dequantized(if to == Dtype::Float64 { to } else { Dtype::Float32 });
    let (scale, zero_point) = match (site.optional_float("scale"), site.optional_int("zero_point")) {
        (None, None) => return Ok(vec![x.cast(to)]),
        (None, Some(_)) => bail!(Argument, "a zero_point needs a scale"),
        (Some(scale), zero_point) => (scale as f32, zero_point.unwrap_or(0)),
    };
    let narrow = zero_point.try_into().map_err(|_| error!(Argument, "{to} cannot have the zero point {zero_point}"))?;
    let quantization = Quantization::new(to, scale, narrow)?;
    let real = if x.dtype() == Dtype::Float64 { x } else { x.cast(Dtype::Float32) };
    Ok(vec![((real / f64::from(scale)).map(Function::Round) + zero_point).cast(to).relabel(Some(quantization))])
}

/// A scale or zero point for the whole tensor, for each index of an axis, or for each block of it: ready to broadcast.
fn spread<'g>(site: &Site<'g, '_>, place: usize) -> Result<Term<'g>> {
    let (x, given, block) = (site.x(), site.input(place), site.int("block_size"));
    if block < 0 {
        bail!(Argument, "block_size {block} is negative");
    }
    if given.count() == 1 && (block == 0 || given.rank() == 0) {
        return Ok(given.reshape(&[]));
    }
    let axis = site.axis()?;
    let extent = x.shape()[axis];
    if block == 0 {
        site.shaped(place, &[extent])?;
        return Ok(given.laid_along(axis, x.rank()));
    }
    site.shaped(place, &x.shape_with(axis, (extent as u64).div_ceil(block as u64) as i64))?;
    Ok(given.gather(axis, x.indices(axis) / block, true))
}

fn zero_point<'g>(site: &Site<'g, '_>) -> Result<Option<Term<'g>>> {
    site.inputs[2].map(|_| site.typed(2, Integers).and_then(|_| spread(site, 2))).transpose()
}

fn quantize<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let precision = site.dtype("precision").unwrap_or(site.typed(1, Reals)?.dtype());
    Reals.check("precision", precision)?;
    let zero_point = zero_point(site)?;
    let to = match (site.dtype("output_dtype"), zero_point.map(Term::dtype)) {
        (Some(asked), Some(given)) if asked != given => {
            bail!(Argument, "output_dtype is {asked}, but y_zero_point is {given}")
        }
        (asked, given) => asked.or(given).unwrap_or(Dtype::Uint8),
    };
    Integers.check("output_dtype", to)?;
    let steps = (site.x().cast(precision) / spread(site, 1)?.cast(precision)).widened().map(Function::Round);
    Ok(vec![zero_point.map_or(steps, |zero_point| steps + zero_point.cast(steps.dtype())).cast(to)])
}

fn dequantize<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let to = site.dtype("output_dtype").unwrap_or(site.typed(1, Reals)?.dtype());
    Reals.check("output_dtype", to)?;
    let working = to.promote(Dtype::Float32)?;
    let x = site.x().relabel(None).cast(working);
    let steps = zero_point(site)?.map_or(x, |zero_point| x - zero_point.cast(working));
    Ok(vec![(steps * spread(site, 1)?.cast(working)).cast(to)])
}
