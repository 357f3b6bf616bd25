//! Operators on weights that a model has packed into panels of a matrix's columns, as `[panels, k, width]`. For a
//! convolution, that matrix has a row for each tap and channel, and a column for each filter.
//!
//! The width suits the CPU's micro-kernel. Only the model loader makes these operators, and no list shows them.

use stoker_kernels::Fused;

use super::attributes::Attribute;
use super::attributes::AttributeType::{Flag, Int, Ints, Required};
use super::context::OpContext;
use super::graph::{Var, fused};
use super::op_def::{OpDef, Outputs};
use super::table::convolution::{OF_CONV, add_bias, conv, geometry, input_gradient};
use super::type_constraint::TypeConstraint::Reals;
use crate::error::bail;

const COLUMNS: Attribute = ("columns", Required(&Int(None)));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("PanelMatMul", "A B C?", Reals, product).with_attributes(&[COLUMNS]),
    OpDef::new("PanelConv", "X W B?", Reals, convolve).with_attributes(OF_CONV),
    OpDef::new("UnpackPanels", "B", Reals, unpack)
        .with_attributes(&[("shape", Required(&Ints)), ("transposed", Flag(false))]),
];

/// The weights of this shape, or with `transposed` the matrix whose transpose was packed.
fn unpack<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    Ok(vec![match *ctx.ints("shape").expect("it is required") {
        [rows, _] if ctx.flag("transposed") => unpacked(ctx.x(), rows).matrix_transpose(),
        [_, columns] => unpacked(ctx.x(), columns),
        ref shape => unpacked_filters(ctx.x(), &shape[2..]),
    }])
}

/// `[filters, channels, window...]`. The filters fill whole panels.
fn unpacked_filters<'g>(panels: Var<'g>, window: &[i64]) -> Var<'g> {
    let (shape, rank) = (panels.shape(), window.len());
    let (filters, channels) = (shape[0] * shape[2], shape[1] / window.iter().product::<i64>());
    let order = Vec::from_iter([rank + 1, rank].into_iter().chain(0..rank));
    unpacked(panels, filters).reshape(&[window, &[channels, filters]].concat()).transpose(&order)
}

fn convolve<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, panels, window) = (ctx.x(), ctx.input(1), ctx.ints("kernel_shape").expect("the loader gives it").to_vec());
    let shape = geometry(ctx, unpacked_filters(panels, &window))?;
    let [y] = fused(Fused::PanelConv(shape.clone()), [x, panels], |[x, panels]| {
        [conv(x, unpacked_filters(panels, &window), &shape)]
    });
    let y = y.with_rules(&[x, panels], move |inputs, _, dy| {
        // No tape watches packed weights.
        vec![input_gradient(dy, unpacked_filters(inputs[1], &window), &shape), inputs[1].full_like(0)]
    });
    add_bias(ctx, y)
}

fn unpacked(panels: Var<'_>, columns: i64) -> Var<'_> {
    let shape = panels.shape();
    panels.transpose(&[1, 0, 2]).reshape(&[shape[1], shape[0] * shape[2]]).narrow(1, 0, columns)
}

/// `A @ B + C`, where `A` has any rank.
fn product<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (a, panels, columns) = (ctx.input_with_min_rank(0, 1)?, ctx.input(1), ctx.int("columns"));
    let (last, shape, k) = (a.rank() - 1, a.shape(), panels.shape()[1]);
    if shape[last] != k {
        bail!(Argument, "A is {}, but the weights have {k} rows and {columns} columns", a.description());
    }
    let tall = a.reshape(&[shape[..last].iter().product(), k]);
    let [y] = fused(Fused::PanelMatMul, [tall, panels], |[a, panels]| [a.matmul(unpacked(panels, columns))]);
    let y = y.reshape(&a.shape_with(last, columns));
    Ok(vec![ctx.inputs[2].map_or(y, |c| y + c.expand(&y.shape()))])
}
