//! A fuzz harness. For any attributes and arguments, an operator must be refused or be lowered to valid primitives.

mod examples;
mod input;
mod invariants;

use self::input::FuzzInput;
use super::op_def::OpDef;
use super::{Op, table};

/// The first byte chooses the operator, and the rest its attributes and arguments.
pub fn application(bytes: &[u8]) {
    let mut input = FuzzInput(bytes);
    let operator = input.pick(&Vec::from_iter(table::all()));
    apply(operator, &input.attributes(operator), input);
}

/// An operator's type, a space and its attributes. Any bytes after a NUL choose its arguments.
pub fn attributes(bytes: &[u8]) {
    let (text, choices) = bytes.split_at(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    if let Some((type_name, attributes)) = String::from_utf8_lossy(text).split_once(' ')
        && let Some(operator) = table::find(type_name)
    {
        apply(operator, attributes, FuzzInput(choices));
    }
}

/// Returns whether the attributes and the arguments were accepted.
fn apply(operator: &OpDef, attributes: &str, mut input: FuzzInput<'_>) -> bool {
    let op = match Op::new(operator.name, Some(attributes)) {
        Ok(op) => op,
        Err(error) => {
            assert!(error.message().starts_with(operator.name), "{error}");
            return false;
        }
    };
    assert_eq!(Op::new(operator.name, Some(&op.attributes())).unwrap(), op, "its own spelling means something else");
    let inputs = input.arguments(operator, &op);
    let (output_count, toggle) = (input.pick(&[1, 1, 1, 2, 3]), input.one_in(2));
    let attempt = std::panic::AssertUnwindSafe(|| invariants::lower_and_check(&op, &inputs, output_count, toggle));
    std::panic::catch_unwind(attempt).unwrap_or_else(|_| panic!("{op:?} of {inputs:?}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    #[test]
    fn random_arguments_are_refused_or_lowered_soundly() {
        let (mut random, mut bytes) = (TestRng::deterministic_rng(RngAlgorithm::XorShift), [0; 256]);
        for operator in table::all() {
            let mut accepted = 0;
            for tries in 0..20_000 {
                random.fill_bytes(&mut bytes);
                let mut input = FuzzInput(&bytes);
                accepted += usize::from(apply(operator, &input.attributes(operator), input));
                if accepted == 20 || (accepted > 0 && tries > 1000) {
                    break;
                }
            }
            assert!(accepted > 0, "no application of {} was accepted", operator.name);
        }
    }
}
