//! Functions and casts. A compile is slow, so each kernel here picks one of many results by its position.

use stoker_kernels::Element::{self, *};
use stoker_kernels::Function::{self, *};
use stoker_kernels::{Expression, Operation, Scalar};

use crate::random::Generator;
use crate::rig::{Case, Input, accelerators, identity, wait};

const ELEMENTS: [Element; 15] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, Bf16, F32, F64, C64, C128];

fn constant(expression: &mut Expression, value: usize) -> u16 {
    expression.push(Operation::Constant(Scalar::new(&value.to_ne_bytes())), I64)
}

/// Ends with `results[position / each]`.
fn choose(expression: &mut Expression, results: &[u16], each: usize) {
    let (element, position) = (expression.element(), expression.push(Operation::Position, I64));
    let mut chosen = results[0];
    for (number, &result) in results.iter().enumerate().skip(1) {
        let start = constant(expression, number * each);
        let before = expression.push(Operation::Apply(Less, [position, start, 0]), Bool);
        chosen = expression.push(Operation::Apply(Where, [before, chosen, result]), element);
    }
}

fn check_functions(element: Element, functions: &[Function], values: fn(&mut Generator, Element, usize) -> Vec<u8>) {
    const EACH: usize = 600;
    let (mut rng, count, mut expression) = (Generator::new(1), functions.len() * EACH, identity(element));
    expression.push(Operation::Input(1), element);
    let apply = |&function: &Function| {
        let gives = if matches!(function, Equal | Less | LessOrEqual) { Bool } else { element };
        let result = expression.push(Operation::Apply(function, [0, u16::from(function.arity() > 1), 0]), gives);
        expression.cast(result, element)
    };
    let results: Vec<_> = functions.iter().map(apply).collect();
    choose(&mut expression, &results, EACH);
    let inputs = [(); 2].map(|()| Input::dense(element, values(&mut rng, element, count)));
    Case::map(expression, inputs.into(), count).check(&accelerators(), |position| match functions[position / EACH] {
        Exp | Log | Log1p | Sin | Cos | Tanh | Erf | Atan | Pow => 8.0,
        Div if matches!(element, C64 | C128) => 8.0,
        Max | Min => 0.01,
        _ => 0.0,
    });
}

#[test]
fn functions_of_integers_wrap_and_never_trap() {
    for element in [I32, U32, I64, U64] {
        let functions = [Neg, Abs, Add, Sub, Mul, Div, Rem, Pow, Max, Min, Equal, Less, LessOrEqual];
        check_functions(element, &functions, Generator::edge_cases);
        check_functions(element, &[BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight], Generator::edge_cases);
    }
}

#[test]
fn functions_of_reals_agree_with_the_cpu() {
    for element in [F32, F64] {
        let exact = [Neg, Abs, Floor, Ceil, Round, Sqrt, Add, Sub, Mul, Div, Rem, Max, Min, Equal, Less, LessOrEqual];
        check_functions(element, &exact, Generator::edge_cases);
        check_functions(element, &[Exp, Log, Log1p, Sin, Cos, Tanh, Erf, Atan, Pow], Generator::edge_cases);
    }
}

#[test]
fn functions_of_complex_numbers_and_booleans_agree_with_the_cpu() {
    for element in [C64, C128] {
        check_functions(element, &[Neg, Add, Sub, Mul, Div, Equal], Generator::small_integers);
    }
    check_functions(Bool, &[Not, And, Or], Generator::edge_cases);
}

#[test]
fn every_cast_agrees_with_the_cpu_to_the_bit() {
    const EACH: usize = 500;
    let (mut rng, accelerators) = (Generator::new(2), accelerators());
    for (to, sources) in ELEMENTS.into_iter().flat_map(|to| ELEMENTS.chunks(8).map(move |sources| (to, sources))) {
        let (mut expression, count) = (Expression::default(), sources.len() * EACH);
        let cast = |(input, &from)| {
            let value = expression.push(Operation::Input(input), from);
            expression.cast(value, to)
        };
        let results: Vec<_> = (0..).zip(sources).map(cast).collect();
        choose(&mut expression, &results, EACH);
        let inputs = sources.iter().map(|&from| Input::dense(from, rng.edge_cases(from, count))).collect();
        Case::map(expression, inputs, count).check(&accelerators, |_| 0.0);
    }
}

#[test]
fn random_numbers_are_the_same_on_every_device() {
    let mut expression = Expression::default();
    let seed = expression.push(Operation::Constant(Scalar::new(&[0xf3; 8])), U64);
    let position = expression.push(Operation::Position, I64);
    expression.push(Operation::Apply(Random, [seed, position, 0]), F32);
    Case::map(expression, Vec::new(), 1000).check(&accelerators(), |_| 0.0);
}

#[test]
fn constants_of_every_size_arrive_whole() {
    let (mut rng, accelerators) = (Generator::new(3), accelerators());
    for element in [Bool, I8, F16, F32, I64, C64, C128] {
        let mut expression = identity(Bool);
        let mut constant = || expression.push(Operation::Constant(Scalar::new(&rng.random_bytes(element, 1))), element);
        let arguments = [0, constant(), constant()];
        expression.push(Operation::Apply(Where, arguments), element);
        Case::map(expression, vec![Input::dense(Bool, vec![0, 1, 7])], 3).check(&accelerators, |_| 0.0);
    }
}

/// `x * y + z`, which a compiler would contract if it were let.
fn multiply_add(rng: &mut Generator, extents: &[usize]) -> Case {
    let mut expression = identity(F32);
    let [y, z] = [1, 2].map(|input| expression.push(Operation::Input(input), F32));
    let product = expression.push(Operation::Apply(Mul, [0, y, 0]), F32);
    expression.push(Operation::Apply(Add, [product, z, 0]), F32);
    let inputs = [(); 3].map(|()| rng.strided(F32, extents, Generator::edge_cases));
    Case::map(expression, inputs.into(), extents.iter().product())
}

#[test]
fn each_operation_rounds_by_itself_through_views_of_any_rank() {
    let (mut rng, accelerators) = (Generator::new(4), accelerators());
    for round in 0..60 {
        let extents: Vec<_> = (0..round % 8).map(|_| rng.pick(&[1, 2, 3, 4, 5])).collect();
        multiply_add(&mut rng, &extents).check(&accelerators, |_| 0.0);
    }
}

#[test]
fn a_new_shape_or_layout_needs_no_new_program() {
    let mut rng = Generator::new(5);
    for accelerator in accelerators() {
        accelerator.prepare(&multiply_add(&mut rng, &[7]).kernel, &wait()).unwrap();
        for extents in [&[][..], &[1000], &[3, 5], &[2, 3, 4, 5]] {
            assert!(accelerator.try_prepare(&multiply_add(&mut rng, extents).kernel).is_some());
        }
    }
}

#[test]
fn a_kernel_that_is_asked_for_without_waiting_arrives_later() {
    let mut expression = identity(I32);
    let twice = expression.push(Operation::Apply(Add, [0, 0, 0]), I32);
    expression.push(Operation::Apply(Neg, [twice, 0, 0]), I32);
    let case = Case::map(expression, vec![Input::dense(I32, 21_i32.to_ne_bytes().into())], 1);
    for accelerator in accelerators() {
        assert!(accelerator.try_prepare(&case.kernel).is_none());
        let ask = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            accelerator.try_prepare(&case.kernel)
        };
        let launcher = (0..30_000).find_map(ask).expect("it was never loaded");
        assert_eq!(case.launch(&accelerator, &launcher).unwrap(), (-42_i32).to_ne_bytes());
    }
}

#[test]
fn a_wait_for_the_compiler_ends_on_time_and_can_be_taken_up_again() {
    let mut expression = identity(I64);
    expression.push(Operation::Apply(Mul, [0, 0, 0]), I64);
    let case = Case::map(expression, vec![Input::dense(I64, 9_i64.to_ne_bytes().into())], 1);
    for accelerator in accelerators() {
        let early = accelerator.prepare(&case.kernel, &stoker::internal::device::Wait::new(std::time::Duration::ZERO));
        assert_eq!(early.err().map(|error| error.status()), Some(stoker::Status::Timeout));
        assert_eq!(case.on(&accelerator).unwrap(), 81_i64.to_ne_bytes());
    }
}
