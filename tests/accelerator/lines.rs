//! Reductions and scans.

use stoker_kernels::Element::{self, *};
use stoker_kernels::Reduction::{self, *};
use stoker_kernels::{Axis, Expression, Function, Lines, Operation, Work};

use crate::random::{Generator, from_reals};
use crate::rig::{Case, Input, accelerators, identity};

/// On both sides of each length at which a pass is added.
const LENGTHS: [usize; 8] = [1, 2, 31, 32, 33, 257, 1024, 1025];

fn reduce(expression: Expression, reduction: Reduction, lines: Lines, inputs: Vec<Input>) -> Case {
    let element = if matches!(reduction, ArgMax { .. } | ArgMin { .. }) { I64 } else { expression.element() };
    Case::new(Work::Reduce(expression, reduction, lines), inputs, element, lines.outer * lines.inner)
}

fn check_reductions(kinds: &[(Reduction, Element)], choices: &[f64]) {
    let (mut rng, accelerators) = (Generator::new(6), accelerators());
    for (&(reduction, element), length) in kinds.iter().flat_map(|kind| LENGTHS.map(|length| (kind, length))) {
        let lines = rng.lines(&[length]);
        let values = |rng: &mut Generator, element, count| rng.among(element, count, choices);
        let input = rng.strided(element, &[lines.outer, length, lines.inner], values);
        reduce(identity(element), reduction, lines, vec![input]).check(&accelerators, |_| 0.0);
    }
}

#[test]
fn sums_and_products_take_each_element_once() {
    check_reductions(&[(Sum, F32), (Sum, I64), (Sum, C128), (Product, U32)], &[-3.0, 1.0, 3.0, 5.0]);
    check_reductions(&[(Product, F64)], &[-1.0, 0.5, 1.0, 2.0]);
}

#[test]
fn extremes_let_nan_win_and_take_the_first_or_last_of_equals() {
    let mut choices: Vec<_> = (-20..20).map(f64::from).collect();
    let searches = [false, true].map(|last| [(ArgMax { last }, F32), (ArgMin { last }, F64), (ArgMin { last }, I32)]);
    let kinds = [searches.as_flattened(), &[(Max, F32), (Min, F64), (Max, U64)]].concat();
    check_reductions(&kinds, &choices);
    choices.push(f64::NAN);
    check_reductions(&kinds, &choices);
}

#[test]
fn a_long_sum_keeps_its_precision() {
    let (length, tenth) = (300_000, |_: &mut Generator, element, _| from_reals(element, [0.1]));
    let input = Generator::new(7).input(F32, &[Axis { extent: length, stride: 0 }], 1, tenth);
    reduce(identity(F32), Sum, Lines { outer: 1, length, inner: 1 }, vec![input]).check(&accelerators(), |_| 16.0);
}

#[test]
fn a_fused_sum_equals_the_unfused_one_to_the_bit() {
    let mut rng = Generator::new(8);
    let mut square = identity(F32);
    square.push(Operation::Apply(Function::Mul, [0, 0, 0]), F32);
    for (accelerator, length) in accelerators().iter().flat_map(|one| LENGTHS.map(|length| (one, length))) {
        let lines = rng.lines(&[length]);
        let inexact = |rng: &mut Generator, element, count| rng.among(element, count, &[0.1, 1.7, -33.3, 0.007]);
        let input = rng.strided(F32, &[lines.outer, length, lines.inner], inexact);
        let count = input.operand.view.count();
        let squares = Case::map(square.clone(), vec![input.clone()], count).on(accelerator).unwrap();
        let apart = reduce(identity(F32), Sum, lines, vec![Input::dense(F32, squares)]).on(accelerator).unwrap();
        assert_eq!(reduce(square.clone(), Sum, lines, vec![input]).on(accelerator).unwrap(), apart);
    }
}

#[test]
fn prefix_sums_carry_over_from_run_to_run() {
    let (mut rng, accelerators) = (Generator::new(9), accelerators());
    for (element, length) in [F32, I64].into_iter().flat_map(|one| [1, 2, 256, 257, 1000, 66_000].map(|n| (one, n))) {
        let lines = if length > 1000 { Lines { outer: 1, length, inner: 2 } } else { rng.lines(&[length]) };
        let count = lines.outer * length * lines.inner;
        let input = Input::dense(element, rng.small_integers(element, count));
        Case::new(Work::Scan(lines), vec![input], element, count).check(&accelerators, |_| 0.0);
    }
}

/// The stand-in would take minutes over this, and the text that it tests is the same in both languages.
#[test]
fn positions_go_past_31_bits() {
    let (rows, [opencl, _]) = ((1 << 30) + 3, accelerators());
    let mut expression = identity(U8);
    let (value, position) = (expression.cast(0, I64), expression.push(Operation::Position, I64));
    expression.push(Operation::Apply(Function::Mul, [value, position, 0]), I64);
    let axes = [Axis { extent: 2, stride: 1 }, Axis { extent: rows, stride: 0 }];
    let input = Generator::new(10).input(U8, &axes, 2, |_: &mut Generator, _, _| vec![0, 1]);
    let case = reduce(expression, Sum, Lines { outer: 1, length: 2 * rows, inner: 1 }, vec![input]);
    assert_eq!(case.on(&opencl).unwrap(), (rows * (3 * rows - 1) / 2).to_ne_bytes());
}
