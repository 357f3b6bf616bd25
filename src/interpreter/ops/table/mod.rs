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

/// Each file's rows, under the heading that the manual lists them by. Neighbours may share a heading.
const FAMILIES: &[(&str, &[OpDef])] = &[
    ("Elementwise", elementwise::OPERATORS),
    ("Shapes", shapes::OPERATORS),
    ("Indexing", indexing::OPERATORS),
    ("Reductions", reductions::OPERATORS),
    ("Windows", convolution::OPERATORS),
    ("Normalisation", normalization::OPERATORS),
    ("Layers", layers::OPERATORS),
    ("Layers", attention::OPERATORS),
    ("Layers", softmax::OPERATORS),
    ("[Optimisers](#optimisers)", optimizers::OPERATORS),
    ("Conversion", conversion::OPERATORS),
];

pub(super) fn all() -> impl Iterator<Item = &'static OpDef> {
    FAMILIES.iter().flat_map(|&(_, operators)| operators)
}

/// Each heading of the manual's list, with the sorted names of its operators.
pub fn families() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.chunk_by(|a, b| a.0 == b.0).map(|files| {
        let mut names = Vec::from_iter(files.iter().flat_map(|file| file.1).map(|operator| operator.name));
        names.sort_unstable();
        (files[0].0, names)
    })
}

pub(super) fn find(name: &str) -> Option<&'static OpDef> {
    all().find(|operator| operator.name == name)
}
