//! Whatever it is given, an operator is refused or becomes primitives that keep their contract.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stoker_kernels::Reduction;

use super::*;
use crate::dtype::Quantization;
use crate::ops::attributes::Kind;
use crate::ops::number::Number;
use crate::ops::operator::{Operator, Types};

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0.next_u32() as usize % count
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn integer(&mut self) -> i64 {
        match self.below(12) {
            0 => self.pick(&[i64::MIN, i64::MAX, 1 << 60, -(1 << 60), 1 << 29, i32::MAX.into()]),
            _ => self.pick(&[-2, -1, 0, 0, 1, 1, 1, 1, 2, 2, 3]),
        }
    }

    fn shape(&mut self) -> Vec<i64> {
        let extents = [1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 0, self.integer().max(0)];
        (0..self.below(5)).map(|_| self.pick(&extents)).collect()
    }

    fn attribute(&mut self, kind: Kind, length: usize) -> serde_json::Value {
        match kind {
            Kind::Required(kind) => self.attribute(*kind, length),
            Kind::Int(_) | Kind::Float(_) | Kind::Scalar => json!(self.integer()),
            Kind::Flag(_) => json!(self.below(2)),
            Kind::Ints => (0..length * self.pick(&[1, 1, 2])).map(|_| self.integer()).collect(),
            Kind::Word(words) => json!(self.pick(words)),
            Kind::Type(_) => json!(self.pick(Dtype::ALL).name()),
        }
    }

    /// Arguments that are often alike, since most operators refuse any others.
    fn application(&mut self, operator: &Operator) -> Option<(Op, Vec<Option<Argument>>)> {
        let (usual_shape, length) = (self.shape(), self.pick(&[1, 1, 2]));
        let usual_dtype = if self.below(2) == 0 { Dtype::Float32 } else { self.pick(Dtype::ALL) };
        let mut attributes = json!({});
        for &(name, kind) in operator.attributes {
            if matches!(kind, Kind::Required(_)) || self.below(4) == 0 {
                attributes[name] = self.attribute(kind, length);
            }
        }
        let op = Op::new(operator.name, Some(&attributes.to_string())).ok()?;
        let count = operator.signature().count() + self.pick(&[1, 1, 1, 1, 0, 2]) - 1;
        let argument = |place| {
            let is_read = op.reads_value(place);
            let is_index = is_read || ["indices", "labels"].contains(&operator.input_name(place));
            let usual = if is_index { Dtype::Int64 } else { usual_dtype };
            let dtype = if self.below(8) == 0 { self.pick(Dtype::ALL) } else { usual };
            let shape = match self.below(4) {
                _ if is_read => vec![self.pick(&[1, 1, length, 2 * usual_shape.len()]) as i64],
                0 => self.shape(),
                _ if place > 0 && self.below(2) == 0 => Vec::from_iter(usual_shape.get(1).copied()),
                _ => usual_shape.clone(),
            };
            let mut description = Description::new(dtype, &shape);
            description.quantization = Quantization::new(dtype, 0.5, 1).ok().filter(|_| self.below(4) == 0);
            let elements = |_| Number::from(self.integer()).encode(dtype);
            let value = is_read.then(|| (0..shape[0]).flat_map(elements).collect());
            (self.below(10) > 0).then_some(Argument { description, value })
        };
        let inputs = (0..count).map(argument).collect();
        Some((op, inputs))
    }
}

fn lies_within(placement: &Placement, small: &[i64], large: &[i64]) -> bool {
    let fits = |axis: usize| {
        let (start, step) = (placement.starts[axis], placement.steps[axis]);
        step != 0 && [start, start + (small[axis] - 1) * step].iter().all(|index| (0..large[axis]).contains(index))
    };
    small.len() == large.len() && (small.contains(&0) || (0..small.len()).all(fits))
}

fn takes(function: Function) -> Types {
    use Function::*;
    match function {
        Cast | Equal | Where => Types::All,
        Neg | Add | Sub | Mul | Div => Types::Arithmetic,
        Abs | Rem | Pow | Max | Min | Less | LessOrEqual => Types::Ordered,
        Floor | Ceil | Round | Sqrt | Exp | Log | Log1p | Sin | Cos | Tanh | Erf => Types::Reals,
        Not | And | Or => Types::Bool,
        Random => Types::Integers,
    }
}

fn keeps_contract(primitive: &Primitive, inputs: &[&Description], output: &Description) -> bool {
    let (x, shape) = (*inputs.first().unwrap_or(&output), &output.shape[..]);
    let but = |shape: &[i64], axis: usize| [&shape[..axis], &shape[axis + 1..]].concat();
    let alike = |inputs: &[&Description]| inputs.iter().all(|input| input.dtype == inputs[0].dtype);
    let indexes = |axis: usize| {
        let indices = inputs[1];
        indices.dtype == Dtype::Int64
            && but(&indices.shape, axis) == but(&x.shape, axis)
            && (x.shape[axis] > 0 || indices.count() == 0)
    };
    use Primitive::*;
    let is_view = matches!(primitive, Relabel | Reshape | Transpose(_) | Expand | Slice(_));
    (is_view || inputs.iter().all(|input| input.quantization.is_none()))
        && match *primitive {
            Constant(ref bytes) => bytes.len() == output.bytes(),
            Positions | Seed => inputs.is_empty(),
            Map(function) => {
                let operands = &inputs[usize::from(matches!(function, Function::Where | Function::Random))..];
                inputs.len() == function.arity()
                    && inputs.iter().all(|input| input.shape == output.shape)
                    && alike(operands)
                    && takes(function).contains(operands[0].dtype)
            }
            Relabel | Scan { .. } | Rows(_) => x.shape == output.shape,
            Reshape | Transpose(_) => x.count() == output.count(),
            Expand => x.shape.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == 1 || from == to),
            Slice(ref placement) => lies_within(placement, shape, &x.shape),
            Windows { axis, step, dilation } => {
                (shape[axis] - 1) * step + (shape[shape.len() - 1] - 1) * dilation < x.shape[axis]
            }
            Assemble(ref placements) => {
                alike(inputs) && inputs.iter().zip(placements).all(|(part, at)| lies_within(at, &part.shape, shape))
            }
            Reduce { reduction, ref axes } => {
                axes.is_sorted()
                    && axes.iter().all(|&axis| x.shape[axis] > 0 && shape[axis] == 1)
                    && (reduction == Reduction::Sum || !x.dtype.is_complex())
            }
            Gather { axis, .. } => indexes(axis) && inputs[1].shape == output.shape,
            Scatter { axis, .. } => indexes(axis) && inputs[1].shape == inputs[2].shape && x.dtype == inputs[2].dtype,
            MatMul => {
                let (last, other) = (shape.len() - 1, &inputs[1].shape);
                alike(inputs)
                    && x.shape[last] == other[last - 1]
                    && x.shape[last] > 0
                    && (&x.shape[..last], but(other, last - 1)) == (&shape[..last], but(shape, last - 1))
            }
        }
}

fn check(lowered: &Lowered) {
    let mut made: Vec<Value> = lowered.inputs.iter().flatten().copied().collect();
    for node in &lowered.nodes {
        let Node::Primitive(primitive, inputs, output) = node else { panic!("a built-in operator has a host's") };
        assert!(inputs.iter().all(|input| made.contains(input)) && !made.contains(output));
        made.push(*output);
        let (inputs, output) = (Vec::from_iter(inputs.iter().map(|&it| &lowered.values[it])), &lowered.values[*output]);
        assert!(keeps_contract(primitive, &inputs, output), "{primitive:?} from {inputs:?} to {output}");
    }
    assert!(lowered.outputs.iter().all(|output| made.contains(output)));
}

/// Gives whether the arguments were accepted.
fn try_out(op: &Op, inputs: &[Option<Argument>], output_count: usize, choice: bool) -> bool {
    let lowered = match op.lower(inputs, output_count, &Policy::default(), choice) {
        Ok(lowered) => lowered,
        Err(error) => {
            assert!(error.message().starts_with(op.type_name()), "{error}");
            return false;
        }
    };
    check(&lowered);
    let (needs, has) = (vec![true; inputs.len()], vec![true; output_count]);
    if let Ok(Some(backward)) = op.backward(inputs, &needs, &has, choice, &Policy::default()) {
        let graph = backward.op.graph().unwrap();
        check(graph);
        let differentiated = inputs.iter().zip(&backward.input_gradients).filter(|(_, gets)| **gets);
        let expected = differentiated.map(|(input, _)| &input.as_ref().unwrap().description);
        assert!(expected.eq(graph.outputs.iter().map(|&output| &graph.values[output])));
    }
    true
}

#[test]
fn random_arguments_are_refused_or_lowered_soundly() {
    let mut dice = Dice(TestRng::deterministic_rng(RngAlgorithm::XorShift));
    for operator in table::all() {
        let mut accepted = 0;
        for tries in 0..20_000 {
            let Some((op, inputs)) = dice.application(operator) else { continue };
            let (output_count, choice) = (dice.pick(&[1, 1, 1, 2, 3]), dice.below(2) == 0);
            let attempt = std::panic::AssertUnwindSafe(|| try_out(&op, &inputs, output_count, choice));
            let outcome = std::panic::catch_unwind(attempt).unwrap_or_else(|_| panic!("{op:?} of {inputs:?}"));
            accepted += usize::from(outcome);
            if accepted == 20 || (accepted > 0 && tries > 1000) {
                break;
            }
        }
        assert!(accepted > 0, "no application of {} was accepted", operator.name);
    }
}
