//! The built-in operators, with ONNX's names and meanings.
//!
//! Each is one row of an `OPERATORS` list here. `build.rs` reads their names from these files for the flags that list
//! operators, so a row must give its name as a literal.

mod attention;
mod conversion;
mod convolution;
mod elementwise;
mod indexing;
mod layers;
mod normalization;
mod optimizers;
mod reductions;
mod shapes;
mod softmax;

use super::op_def::OpDef;

pub(super) fn all() -> impl Iterator<Item = &'static OpDef> {
    let families = [
        attention::OPERATORS,
        conversion::OPERATORS,
        convolution::OPERATORS,
        elementwise::OPERATORS,
        indexing::OPERATORS,
        layers::OPERATORS,
        normalization::OPERATORS,
        optimizers::OPERATORS,
        reductions::OPERATORS,
        shapes::OPERATORS,
        softmax::OPERATORS,
    ];
    families.into_iter().flatten()
}

pub(super) fn find(name: &str) -> Option<&'static OpDef> {
    all().find(|operator| operator.name == name)
}
