//! Decodes a fuzzer's bytes into attributes and arguments for an operator.

use serde_json::json;

use super::examples;
use crate::dtype::{Dtype, Quantization};
use crate::interpreter::ops::attributes::AttributeType;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::op_def::OpDef;
use crate::interpreter::ops::{Description, Op, OpInput};

/// The bytes that are left. Each choice consumes one. Once they run out, the first alternative is chosen.
pub(super) struct FuzzInput<'a>(pub &'a [u8]);

impl FuzzInput<'_> {
    fn below(&mut self, count: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % count)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn integer(&mut self) -> i64 {
        match self.below(32) {
            28 | 29 => self.pick(&[i64::MIN, i64::MAX, 1 << 60, -(1 << 60), 1 << 29, i32::MAX.into()]),
            30 => (self.below(256) as i64 - 128) << self.below(57),
            31 => self.below(32) as i64 - 16,
            _ => self.pick(&[1, 1, 1, 1, -2, -1, 0, 0, 2, 2, 3]),
        }
    }

    fn shape(&mut self) -> Vec<i64> {
        let extents = [1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 0, self.integer().max(0)];
        (0..self.pick(&[2, 0, 1, 3, 4, 2, 0, 1, 3, 4, 5, 16])).map(|_| self.pick(&extents)).collect()
    }

    fn attribute(&mut self, kind: AttributeType, length: usize) -> serde_json::Value {
        match kind {
            AttributeType::Required(kind) => self.attribute(*kind, length),
            AttributeType::Int(_) | AttributeType::Float(_) | AttributeType::Exact | AttributeType::Scalar => {
                json!(self.integer())
            }
            AttributeType::Flag(_) => json!(self.below(2)),
            AttributeType::Ints => (0..length * self.pick(&[1, 1, 2])).map(|_| self.integer()).collect(),
            AttributeType::Text => {
                let equations =
                    ["ij->ji", "...i,...i", "ii", "ij,jk->ik", "b...ii->i...", "ij,ij,j->", "", "a.b", "i->ii"];
                json!(self.pick(&equations))
            }
            AttributeType::Choice(words) => json!(self.pick(words)),
            AttributeType::Floats => self.attribute(AttributeType::Ints, length),
            AttributeType::Choices(words) => (0..length * self.pick(&[1, 2, 3])).map(|_| self.pick(words)).collect(),
            AttributeType::Type(_) => json!(self.pick(Dtype::ALL).name()),
        }
    }

    /// JSON with attributes that the operator knows.
    pub fn attributes(&mut self, operator: &OpDef) -> String {
        let (mut attributes, length) = (json!({}), self.pick(&[1, 1, 2]));
        for &(name, kind) in operator.attributes {
            if matches!(kind, AttributeType::Required(_)) || self.one_in(4) {
                attributes[name] = self.attribute(kind, length);
            }
        }
        attributes.to_string()
    }

    /// Arguments that are often alike, since most operators refuse any others.
    pub fn arguments(&mut self, operator: &OpDef, op: &Op) -> Vec<Option<OpInput>> {
        // A number that is large, but not too large to be accepted, would only make tables and loops long.
        let letter = |number: i64| if number < 1 << 29 { number % 19 } else { number };
        let example = examples::arguments(operator.name, || [(); 6].map(|()| letter(self.integer().saturating_abs())));
        if let Some(example) = example.filter(|_| !self.one_in(3)) {
            return example;
        }
        let (usual_shape, length) = (self.shape(), self.pick(&[1, 1, 2]));
        let usual_dtype = if self.one_in(2) { self.pick(Dtype::ALL) } else { Dtype::Float32 };
        // An optimiser takes two single numbers, and then three or four lists.
        let is_optimizer = operator.signature.input_name(0) == "R";
        let surplus = if is_optimizer { self.pick(&[3, 4, 3, 4, 6, 2]) } else { self.pick(&[1, 1, 1, 1, 0, 2]) };
        let count = (operator.signature.inputs().count() + surplus).saturating_sub(1);
        let argument = |index| {
            let is_read = op.reads_value(index);
            let is_index = is_read
                || ["indices", "labels", "sequence_lens", "write_indices"]
                    .contains(&operator.signature.input_name(index));
            let usual = if is_index { Dtype::Int64 } else { usual_dtype };
            let dtype = if self.one_in(8) { self.pick(Dtype::ALL) } else { usual };
            let shape = match self.below(4) {
                _ if operator.signature.input_name(index) == "boxes" && self.one_in(2) => vec![2, 2, 4],
                _ if is_read => vec![self.pick(&[1, 1, length, 2 * usual_shape.len()]) as i64],
                3 => self.shape(),
                _ if is_optimizer && index < 2 => Vec::new(),
                _ if index > 0 && self.one_in(2) => Vec::from_iter(usual_shape.get(1).copied()),
                _ => usual_shape.clone(),
            };
            let mut description = Description::new(dtype, &shape);
            description.quantization = Quantization::new(dtype, 0.5, 1).ok().filter(|_| self.one_in(4));
            let elements = |_| Number::from(self.integer()).encode(dtype);
            let value = is_read.then(|| (0..shape[0]).flat_map(elements).collect());
            (!self.one_in(10)).then_some(OpInput { description, value })
        };
        (0..count).map(argument).collect()
    }
}
