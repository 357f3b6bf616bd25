//! A peephole pass over an [`Expression`], which removes the casts around cheap arithmetic on narrow types.
//!
//! `int8(int32(a) + int32(b))` becomes `a + b` on `int8`, which is one block function instead of four. No bit of the
//! result changes.

use super::functions;
use crate::{Element, Expression, Function, Instruction, Operand, Operation};
use std::borrow::Cow;

pub(super) fn narrowed<'a>(expression: &'a Expression, inputs: &[Operand]) -> Cow<'a, Expression> {
    let mut is_uniform = [false; Expression::MAX_INSTRUCTIONS];
    let mut result = Cow::Borrowed(expression);
    for (number, instruction) in expression.0.iter().enumerate() {
        is_uniform[number] = match instruction.operation {
            Operation::Input(input) => {
                let view = &inputs[usize::from(input)].view;
                view.is_uniform() && !view.is_dense()
            }
            Operation::Constant(_) => true,
            Operation::Position => false,
            Operation::Apply(..) => instruction.arguments().iter().all(|&argument| is_uniform[usize::from(argument)]),
        };
        if let Some(operation) = replacement(&expression.0, instruction, &is_uniform) {
            result.to_mut().0[number].operation = operation;
        }
    }
    if let Cow::Owned(expression) = &mut result {
        remove_unused(expression);
    }
    result
}

/// What replaces a comparison of widened values, or a cast that narrows a function of them.
fn replacement(all: &[Instruction], instruction: &Instruction, is_uniform: &[bool]) -> Option<Operation> {
    use Function::*;
    let at = |number: u16| &all[usize::from(number)];
    let cast_from = |number: u16| match at(number).operation {
        Operation::Apply(Cast, [source, ..]) => Some(source),
        _ => None,
    };
    let (wide, narrow) = match instruction.operation {
        Operation::Apply(Equal | Less | LessOrEqual, [first, ..]) => (instruction, at(cast_from(first)?).element),
        Operation::Apply(Cast, [source, ..]) if at(source).element == instruction.element.widened() => {
            (at(source), instruction.element)
        }
        _ => return None,
    };
    let Operation::Apply(function, mut narrowed) = wide.operation else { return None };
    if !functions::takes_narrow(function, narrow) {
        return None;
    }
    // One uniform argument of arithmetic on a 16-bit real stays wide, since the narrow type may not hold it.
    let uniform_count = wide.arguments().iter().filter(|&&argument| is_uniform[usize::from(argument)]).count();
    let keeps_uniform = wide.element == Element::F32 && function.arity() == 2 && uniform_count == 1;
    for argument in &mut narrowed[..function.arity()] {
        if at(*argument).element != narrow.widened() {
            return None;
        }
        if !(keeps_uniform && is_uniform[usize::from(*argument)]) {
            *argument = cast_from(*argument).filter(|&source| at(source).element == narrow)?;
        }
    }
    Some(Operation::Apply(function, narrowed))
}

fn remove_unused(expression: &mut Expression) {
    let mut is_used = [false; Expression::MAX_INSTRUCTIONS];
    is_used[expression.0.len() - 1] = true;
    for (number, instruction) in expression.0.iter().enumerate().rev() {
        if is_used[number] {
            instruction.arguments().iter().for_each(|&argument| is_used[usize::from(argument)] = true);
        }
    }
    let mut renamed = [0; Expression::MAX_INSTRUCTIONS];
    for (number, mut instruction) in std::mem::take(&mut expression.0).into_iter().enumerate() {
        if let Operation::Apply(function, arguments) = &mut instruction.operation {
            arguments[..function.arity()].iter_mut().for_each(|argument| *argument = renamed[usize::from(*argument)]);
        }
        if is_used[number] {
            renamed[number] = expression.push(instruction.operation, instruction.element);
        }
    }
}
