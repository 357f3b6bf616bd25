//! Operators on a matrix that a model has packed into panels of its columns, as `[panels, k, width]`.
//!
//! The width suits the CPU's micro-kernel. Only the model loader makes these operators, and no list shows them.

use stoker_kernels::Fused;

use super::attributes::Attribute;
use super::attributes::AttributeType::{Flag, Int, Required};
use super::context::OpContext;
use super::graph::{Var, fused};
use super::op_def::{OpDef, Outputs};
use super::type_constraint::TypeConstraint::Reals;
use crate::error::bail;

const COLUMNS: Attribute = ("columns", Required(&Int(None)));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("PanelMatMul", "A B C?", Reals, product).with_attributes(&[COLUMNS]),
    OpDef::new("UnpackPanels", "B", Reals, |ctx| {
        let matrix = unpacked(ctx.x(), ctx.int("columns"));
        Ok(vec![if ctx.flag("transposed") { matrix.matrix_transpose() } else { matrix }])
    })
    .with_attributes(&[COLUMNS, ("transposed", Flag(false))]),
];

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
