//! Checks the invariants that [`Primitive`] documents, on which the planner relies.

use stoker_kernels::{Function, Reduction};

use crate::dtype::Dtype;
use crate::interpreter::ops::type_constraint::TypeConstraint;
use crate::interpreter::ops::{
    Description, Lowered, Node, Op, OpInput, Policy, Primitive, SearchOperand, SliceSpec, ValueId,
};

fn lies_within(slice: &SliceSpec, small: &[i64], large: &[i64]) -> bool {
    let fits = |axis: usize| {
        let (start, step) = (slice.starts[axis], slice.steps[axis]);
        step != 0 && [start, start + (small[axis] - 1) * step].iter().all(|index| (0..large[axis]).contains(index))
    };
    small.len() == large.len() && (small.contains(&0) || (0..small.len()).all(fits))
}

fn takes(function: Function) -> TypeConstraint {
    use Function::*;
    match function {
        Cast | Equal | Where => TypeConstraint::All,
        Neg | Add | Sub | Mul | Div => TypeConstraint::Arithmetic,
        Abs | Rem | Pow | Max | Min | Less | LessOrEqual => TypeConstraint::Ordered,
        Floor | Ceil | Round | Sqrt | Exp | Log | Log1p | Sin | Cos | Tanh | Erf | Atan => TypeConstraint::Reals,
        Not | And | Or => TypeConstraint::Bool,
        Random | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => TypeConstraint::Integers,
    }
}

fn is_valid(primitive: &Primitive, inputs: &[&Description], output: &Description) -> bool {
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
            Positions | Seed(_) => inputs.is_empty(),
            Map(function) => {
                let operands = &inputs[usize::from(matches!(function, Function::Where | Function::Random))..];
                inputs.len() == function.arity()
                    && inputs.iter().all(|input| input.shape == output.shape)
                    && alike(operands)
                    && takes(function).contains(operands[0].dtype)
            }
            Relabel | Scan { .. } => x.shape == output.shape,
            Reinterpret => x.shape == output.shape && x.dtype.size() == output.dtype.size(),
            Reshape | Transpose(_) => x.count() == output.count(),
            Expand => x.shape.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == 1 || from == to),
            Slice(ref slice) => lies_within(slice, shape, &x.shape),
            Windows { axis, step, dilation } => {
                (shape[axis] - 1) * step + (shape[shape.len() - 1] - 1) * dilation < x.shape[axis]
            }
            Assemble(ref slices) => {
                alike(inputs) && inputs.iter().zip(slices).all(|(part, at)| lies_within(at, &part.shape, shape))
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
                inputs.iter().all(|input| input.dtype.size() <= output.dtype.size())
                    && x.shape[last] == other[last - 1]
                    && x.shape[last] > 0
                    && (&x.shape[..last], but(other, last - 1)) == (&shape[..last], but(shape, last - 1))
            }
        }
}

fn check(lowered: &Lowered) {
    let mut made: Vec<ValueId> = lowered.inputs.iter().flatten().copied().collect();
    for node in &lowered.nodes {
        assert!(node.reads().iter().all(|it| made.contains(it)) && !node.writes().iter().any(|it| made.contains(it)));
        made.extend(node.writes());
        let (primitive, inputs, output) = match node {
            Node::Primitive(primitive, inputs, output) => (primitive, inputs, output),
            Node::Fused { decomposition, .. } => {
                check(decomposition);
                continue;
            }
            Node::Custom { .. } => panic!("a built-in operator has a host's"),
        };
        let (inputs, output) = (Vec::from_iter(inputs.iter().map(|&it| &lowered.values[it])), &lowered.values[*output]);
        assert!(is_valid(primitive, &inputs, output), "{primitive:?} from {inputs:?} to {output}");
    }
    assert!(lowered.outputs.iter().all(|output| made.contains(output)));
}

/// Lowers and differentiates an operator, and checks both graphs. Returns whether the arguments were accepted.
pub(super) fn lower_and_check(op: &Op, inputs: &[Option<OpInput>], output_count: usize, toggle: bool) -> bool {
    if let Some(steps) = op.search_steps() {
        let Ok(before) = steps.before.lower(inputs, steps.operand_count) else { return false };
        check(&before);
        let prepared = Vec::from_iter(before.outputs.iter().map(|&output| &before.values[output]));
        let bytes = Vec::from_iter((0..4096).map(|byte| u8::from(toggle && byte % 3 == 0)));
        let operands =
            prepared.iter().map(|it| Some(SearchOperand { shape: &it.shape, bytes: bytes.get(..it.bytes())? }));
        let is_small = prepared.iter().flat_map(|it| &it.shape).all(|&extent| extent < 4096);
        let operands = operands.collect::<Option<Vec<_>>>().filter(|_| is_small);
        let Some(Ok(found)) = operands.map(|operands| steps.find(&operands)) else { return false };
        let found = found.iter().map(|found| Some(OpInput { description: found.description(), value: None }));
        return lower_and_check(
            &steps.after,
            &Vec::from_iter(inputs.iter().cloned().chain(found)),
            output_count,
            toggle,
        );
    }
    let lowered = match op.lower(inputs, output_count) {
        Ok(lowered) => lowered,
        Err(error) => {
            assert!(error.message().starts_with(op.type_name()), "{error}");
            return false;
        }
    };
    check(&lowered);
    let (needs, has) = (vec![true; inputs.len()], vec![true; output_count]);
    if let Ok(Some(backward)) = op.backward(inputs, &needs, &has, toggle, &Policy::default()) {
        let graph = backward.op.graph().unwrap();
        check(graph);
        let differentiated = inputs.iter().zip(&backward.input_gradients).filter(|(_, gets)| **gets);
        let expected = differentiated.map(|(input, _)| &input.as_ref().unwrap().description);
        assert!(expected.eq(graph.outputs.iter().map(|&output| &graph.values[output])));
    }
    true
}
