//! A tensor's elements as text for people.

use super::ops::{Description, Number};
use crate::dtype::{Dtype, Quantization};

/// A tensor with more elements shows only the ends of each axis.
const MAX_ELEMENTS: usize = 1000;
const EDGE_ITEMS: usize = 3;
const LINE_WIDTH: usize = 100;

/// Six significant digits, as C's `%g` gives.
fn real(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string().to_lowercase();
    }
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

fn element(dtype: Dtype, quantization: Option<Quantization>, bytes: &[u8]) -> String {
    match (Number::decode(dtype, bytes), quantization) {
        (Some(stored), Some(Quantization { scale, zero_point })) => {
            real((stored.real() - f64::from(zero_point)) * f64::from(scale))
        }
        (Some(Number::Integer(flag)), _) if dtype == Dtype::Bool => (flag != 0).to_string(),
        (Some(Number::Integer(integer)), _) => integer.to_string(),
        (Some(Number::Real(value)), _) => real(value),
        (None, _) if dtype.is_complex() => {
            let part = if dtype == Dtype::Complex64 { Dtype::Float32 } else { Dtype::Float64 };
            let [re, im] = [0, part.size()].map(|start| element(part, None, &bytes[start..][..part.size()]));
            format!("{re}{}{im}i", if im.starts_with('-') { "" } else { "+" })
        }
        (None, _) => format!("{:#04x}", bytes[0]),
    }
}

struct Formatter<'a> {
    description: &'a Description,
    bytes: &'a [u8],
}

impl Formatter<'_> {
    /// The positions that are shown on an axis. `None` stands for those that are left out.
    fn positions(&self, axis: usize) -> Vec<Option<usize>> {
        let extent = self.description.shape[axis] as usize;
        if self.description.count() <= MAX_ELEMENTS || extent <= 2 * EDGE_ITEMS {
            return (0..extent).map(Some).collect();
        }
        (0..EDGE_ITEMS).map(Some).chain([None]).chain((extent - EDGE_ITEMS..extent).map(Some)).collect()
    }

    /// The text of the element at a row-major position.
    fn element(&self, position: usize) -> String {
        let Description { dtype, quantization, .. } = *self.description;
        element(dtype, quantization, &self.bytes[position * dtype.size()..][..dtype.size()])
    }

    /// The length of the longest element in a block. `outer` is the block's row-major position on the earlier axes.
    fn width(&self, axis: usize, outer: usize) -> usize {
        let Some(&extent) = self.description.shape.get(axis) else { return self.element(outer).len() };
        let inner = self.positions(axis).into_iter().flatten();
        inner.map(|position| self.width(axis + 1, outer * extent as usize + position)).max().unwrap_or(0)
    }

    fn write(&self, text: &mut String, axis: usize, outer: usize, width: usize) {
        let shape = &self.description.shape;
        let Some(&extent) = shape.get(axis) else { return text.push_str(&format!("{:>width$}", self.element(outer))) };
        let inner_axes = shape.len() - axis - 1;
        let per_line = if inner_axes == 0 { (LINE_WIDTH.saturating_sub(axis) / (width + 2)).max(1) } else { 1 };
        let new_line = format!(",{}{}", "\n".repeat(inner_axes.clamp(1, 2)), " ".repeat(axis + 1));
        text.push('[');
        for (count, position) in self.positions(axis).into_iter().enumerate() {
            if count > 0 {
                text.push_str(if count % per_line == 0 { &new_line } else { ", " });
            }
            match position {
                Some(position) => self.write(text, axis + 1, outer * extent as usize + position, width),
                None => text.push_str("..."),
            }
        }
        text.push(']');
    }
}

/// Dense elements as nested lists, laid out as NumPy does.
pub fn format(description: &Description, bytes: &[u8]) -> String {
    /// Each axis takes a stack frame.
    const MAX_AXES: usize = 64;
    if bytes.is_empty() {
        return "[]".to_owned();
    }
    if description.shape.len() > MAX_AXES {
        return description.to_string();
    }
    let (formatter, mut text) = (Formatter { description, bytes }, String::new());
    formatter.write(&mut text, 0, 0, formatter.width(0, 0));
    text
}
