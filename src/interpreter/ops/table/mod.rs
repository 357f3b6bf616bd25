//! The built-in operators, with ONNX's names and meanings.
//!
//! Each is one row of an `OPERATORS` list here. `build.rs` reads their names from these files for the flags that list
//! operators, so a row must give its name as a literal.

mod activations;
mod attention;
mod bits;
mod compose;
mod conversion;
pub(super) mod convolution;
mod elementwise;
mod gather_scatter;
mod host_tables;
mod indexing;
mod layers;
mod linear_algebra;
mod normalization;
mod optimizers;
mod packing;
mod pooling;
mod quantized;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod selection;
mod shapes;
mod signal;
mod sliding_windows;
mod softmax;
mod sorting;
mod trigonometry;

use super::op_def::OpDef;

/// Each file's rows, under the heading that the manual lists them by. Neighbours may share a heading.
const FAMILIES: &[(&str, &[OpDef])] = &[
    ("Arithmetic and logic", elementwise::OPERATORS),
    ("Trigonometry", trigonometry::OPERATORS),
    ("Activations", activations::OPERATORS),
    ("Bits", bits::OPERATORS),
    ("Bits", packing::OPERATORS),
    ("Shapes", shapes::OPERATORS),
    ("Indexing", indexing::OPERATORS),
    ("Indexing", gather_scatter::OPERATORS),
    ("Selection", selection::OPERATORS),
    ("Selection", sorting::OPERATORS),
    ("Reductions", reductions::OPERATORS),
    ("Linear algebra", linear_algebra::OPERATORS),
    ("Random", random::OPERATORS),
    ("Windows", convolution::OPERATORS),
    ("Windows", pooling::OPERATORS),
    ("Resampling", resize::OPERATORS),
    ("Resampling", sampling::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Recurrent", recurrent::OPERATORS),
    ("Normalisation", normalization::OPERATORS),
    ("Layers", layers::OPERATORS),
    ("Layers", attention::OPERATORS),
    ("Layers", softmax::OPERATORS),
    ("[Optimisers](#optimisers)", optimizers::OPERATORS),
    ("Conversion", conversion::OPERATORS),
    ("Quantised", quantized::OPERATORS),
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
