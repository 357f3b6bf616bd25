//! The built-in operators, with ONNX's names and meanings.

mod conversion;
mod convolution;
mod elementwise;
mod indexing;
mod layers;
mod reductions;
mod shapes;

use super::operator::Operator;

pub(super) fn all() -> impl Iterator<Item = &'static Operator> {
    let families = [
        conversion::OPERATORS,
        convolution::OPERATORS,
        elementwise::OPERATORS,
        indexing::OPERATORS,
        layers::OPERATORS,
        reductions::OPERATORS,
        shapes::OPERATORS,
    ];
    families.into_iter().flatten()
}

pub(super) fn find(name: &str) -> Option<&'static Operator> {
    all().find(|operator| operator.name == name)
}
