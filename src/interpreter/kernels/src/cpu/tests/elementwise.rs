use super::*;
use Function::*;

/// Each function with the types of its arguments and of its result.
fn signatures() -> Vec<(Function, Vec<Element>, Element)> {
    let mut all = vec![(Random, vec![U64, I64], F32)];
    let mut add = |functions: &[Function], elements: &[Element], result: Option<Element>| {
        for &function in functions {
            all.extend(elements.iter().map(|&from| (function, vec![from; function.arity()], result.unwrap_or(from))));
        }
    };
    add(&[Neg, Add, Sub, Mul, Div], &NUMBERS, None);
    add(&[Abs, Rem, Pow, Max, Min], &ORDERED, None);
    add(&[Floor, Ceil, Round, Sqrt, Exp, Log, Log1p, Sin, Cos, Tanh, Erf, Atan], &REALS, None);
    add(&[BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight], &[I32, U32, I64, U64], None);
    add(&[Not, And, Or], &[Bool], None);
    add(&[Equal], &NUMBERS, Some(Bool));
    add(&[Less, LessOrEqual], &ORDERED, Some(Bool));
    for to in ALL {
        all.push((Where, vec![Bool, to, to], to));
        all.extend(ALL.iter().filter(|&&from| from != to).map(|&from| (Cast, vec![from], to)));
    }
    all
}

fn map(set: InstructionSet, function: Function, inputs: &[&Array], element: Element) -> (Array, Kernel) {
    let count = inputs[0].operand.view.count();
    let kernel = kernel(Work::Map(applying(Some(function), inputs, element)), inputs, element, count);
    (run(set, &kernel, inputs).unwrap(), kernel)
}

#[test]
fn each_function_of_each_type_keeps_to_its_description() {
    for_seeds(24, |set, rng| {
        for (function, arguments, element) in signatures() {
            let extents = rng.sizes::<2>(600);
            let rounds_often = matches!((function, element), (Mul | Div, C64 | C128));
            let mut array = |element| match rng.view(&extents) {
                view if rounds_often => Array::new(element, view, || rng.moderate(element)),
                view => Array::new(element, view, || rng.extreme(element)),
            };
            let inputs: Vec<Array> = arguments.into_iter().map(&mut array).collect();
            let values: Vec<Vec<Value>> = inputs.iter().map(Array::values).collect();
            let (output, kernel) = map(set, function, &inputs.iter().collect::<Vec<_>>(), element);
            let at = |position| values.iter().map(|input| input[position]).collect::<Vec<_>>();
            let expected: Vec<_> =
                (0..kernel.count).map(|n| reference::apply(function, &at(n)).cast(element)).collect();
            if rounds_often || matches!(function, Exp | Log | Log1p | Sin | Cos | Tanh | Erf | Atan | Pow) {
                assert_each(&output, &expected, &kernel, |found, expected| found.is_near(expected, element, 3.0, 0.0));
            } else {
                assert_same(&output, &expected, &kernel);
            }
        }
    });
}

#[test]
fn a_complex_quotient_does_not_overflow_on_the_way() {
    let [a, b] = [(4e30, 2e30), (1e30, 1e30)].map(|(re, im)| Array::dense(C64, &[Value::Complex(re, im).encode(C64)]));
    let (output, kernel) = map(InstructionSet::best(), Div, &[&a, &b], C64);
    assert_each(&output, &[Value::Complex(3.0, -1.0)], &kernel, |found, expected| {
        found.is_near(expected, C64, 2.0, 0.0)
    });
}

/// Asserts that a function of reals is within 2 ulp, and has exactly the right zeroes, infinities and NaNs.
fn assert_accurate(function: Function, element: Element, arguments: &[&[f64]]) {
    let array = |values: &&[f64]| {
        Array::dense(element, &Vec::from_iter(values.iter().map(|&x| Value::Real(x).encode(element))))
    };
    let inputs = Vec::from_iter(arguments.iter().map(array));
    let values = Vec::from_iter(inputs.iter().map(Array::values));
    let at = |position: usize| Vec::from_iter(values.iter().map(|input| input[position]));
    let expected = Vec::from_iter((0..values[0].len()).map(|position| reference::apply(function, &at(position))));
    let (digits, least) = if element == F32 { (24, -149) } else { (53, -1074) };
    for set in InstructionSet::available() {
        let found = map(set, function, &Vec::from_iter(&inputs), element).0.values();
        for (position, (found, &exact)) in found.into_iter().zip(&expected).enumerate() {
            let ulp = libm::ldexp(1.0, (libm::frexp(exact.complex().re).1 - digits).max(least));
            let is_near = exact != Value::Real(0.0) && (found.complex().re - exact.complex().re).abs() <= 2.0 * ulp;
            let is_right = is_near || found.is_same(exact.cast(element));
            assert!(is_right, "{set:?} {function:?} {element:?} {:?}: {found:?}, {exact:?}", at(position));
        }
    }
}

const SPECIALS: [f64; 13] =
    [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, 3.0, -5.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e-310];

#[test]
fn transcendental_functions_are_within_two_ulp_and_keep_their_special_values() {
    let mut rng = Rng(0);
    let edges = [f32::MAX.into(), 88.72283, 88.72284, -103.9, f64::MAX, 709.782, 709.783, -745.1];
    let mut values = [&SPECIALS[..], &edges].concat();
    values.extend((0..=u32::MAX).step_by(32_771).map(|bits| f64::from(f32::from_bits(bits))));
    values.extend((0..20_000).map(|_| f64::from_bits(rng.bits())));
    values.extend((0..60_000).map(|_| libm::ldexp(rng.bits() as i64 as f64, rng.below(16) as i32 - 68)));
    // The range reduction of a sine cancels most at multiples of a right angle.
    values.extend((0..200_000).step_by(7).map(|turns| f64::from(turns) * std::f64::consts::FRAC_PI_2));
    for element in REALS {
        for function in [Exp, Log, Log1p, Sin, Cos, Tanh, Erf, Atan] {
            assert_accurate(function, element, &[&values]);
        }
    }
}

#[test]
fn powers_are_within_two_ulp_over_the_whole_range_of_results() {
    let mut rng = Rng(0);
    for (element, limit) in [(F32, 110.0), (F64, 760.0)] {
        let mut pairs = Vec::from_iter(SPECIALS.iter().flat_map(|&x| SPECIALS.map(|y| (x, y))));
        for _ in 0..50_000 {
            let [a, b] = [(); 2].map(|()| limit * rng.bits() as i64 as f64 / i64::MAX as f64);
            let logarithm = libm::ldexp(a, -(rng.below(20) as i32));
            let (x, y) = (logarithm.exp(), b / logarithm);
            pairs.push(rng.pick(&[(x, y), (x, y), (-x, y.round())]));
        }
        let (bases, exponents): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        assert_accurate(Pow, element, &[&bases, &exponents]);
    }
}

#[test]
fn quotients_and_remainders_are_exact_beside_multiples_of_the_divisor() {
    for_seeds(1, |set, rng| {
        for (function, element) in [(Div, I32), (Div, I64), (Rem, I32), (Rem, I64), (Rem, F32), (Rem, F64)] {
            let mut pairs = vec![(-1 << 31, -1), (-1 << 63, -1), (1 << 31, 1), (7, 0), (7, -1)];
            for _ in 0..5000 {
                let [divisor, times] = [(); 2].map(|()| rng.size(1 << 26) as i128 * rng.pick(&[-1, 1]));
                pairs.push((divisor * times + rng.pick(&[-1, 0, 1]), divisor));
            }
            let encode = |(a, b)| (Value::Integer(a).encode(element), Value::Integer(b).encode(element));
            let (a, b): (Vec<_>, Vec<_>) = pairs.into_iter().map(encode).unzip();
            let (a, b) = (Array::dense(element, &a), Array::dense(element, &b));
            let exact = |(a, b)| reference::apply(function, &[a, b]).cast(element);
            let (output, kernel) = map(set, function, &[&a, &b], element);
            assert_same(&output, &Vec::from_iter(a.values().into_iter().zip(b.values()).map(exact)), &kernel);
        }
    });
}

#[test]
fn every_16_bit_real_widens_exactly_and_every_tie_rounds_to_even() {
    let all = Vec::from_iter((0..=u16::MAX).map(|bits| Scalar::new(&bits.to_ne_bytes())));
    for (element, half_unit) in [(F16, 1 << 12), (Bf16, 1 << 15)] {
        let narrow = Array::dense(element, &all);
        let nearby = |value: Value| {
            let bits = (value.complex().re as f32).to_bits();
            [half_unit - 1, half_unit, half_unit + 1].map(|step| Scalar::new(&bits.wrapping_add(step).to_ne_bytes()))
        };
        let wide = Array::dense(F32, &Vec::from_iter(narrow.values().into_iter().flat_map(nearby)));
        for (input, to) in [(&narrow, F32), (&wide, element)] {
            let expected = Vec::from_iter(input.values().into_iter().map(|value| value.cast(to)));
            for set in InstructionSet::available() {
                let (output, kernel) = map(set, Cast, &[input], to);
                assert_same(&output, &expected, &kernel);
            }
        }
    }
}

#[test]
fn arithmetic_between_casts_of_a_narrow_type_is_that_of_the_wide_type() {
    for_seeds(12, |set, rng| {
        for narrow in ALL.into_iter().filter(|&element| element != element.widened()) {
            for function in [Neg, Abs, Add, Sub, Mul, Div, Max, Min, Equal, Less, LessOrEqual] {
                let (wide, extents) = (narrow.widened(), rng.sizes::<2>(300));
                let compares = matches!(function, Equal | Less | LessOrEqual);
                let (result, element) = if compares { (Bool, Bool) } else { (wide, narrow) };
                let uniform = View::new([Axis { extent: extents[0] * extents[1], stride: 0 }]);
                let mut input = |_| match rng.below(4) {
                    0 => Array::new(narrow, uniform.clone(), || rng.moderate(narrow)),
                    1 => Array::new(wide, uniform.clone(), || rng.extreme(wide)),
                    _ => Array::new(narrow, rng.view(&extents), || rng.extreme(narrow)),
                };
                let inputs = Vec::from_iter((0..function.arity()).map(&mut input));
                let (inputs, mut arguments) = (Vec::from_iter(&inputs), [0; 3]);
                let mut expression = applying(None, &inputs, element);
                (0..inputs.len()).for_each(|number| arguments[number] = expression.cast(number as u16, wide));
                let applied = expression.push(Operation::Apply(function, arguments), result);
                expression.cast(applied, element);
                let kernel = kernel(Work::Map(expression), &inputs, element, uniform.count());
                let values = Vec::from_iter(inputs.iter().map(|input| input.values()));
                let at = |position: usize| Vec::from_iter(values.iter().map(|input| input[position]));
                let exact = |position| reference::apply(function, &at(position)).cast(result).cast(element);
                assert_same(
                    &run(set, &kernel, &inputs).unwrap(),
                    &Vec::from_iter((0..kernel.count).map(exact)),
                    &kernel,
                );
            }
        }
    });
}

/// A random expression, and its result when each instruction is a kernel of its own over dense inputs.
struct Chain<'a> {
    set: InstructionSet,
    rng: &'a mut Rng,
    signatures: Vec<(Function, Vec<Element>, Element)>,
    extents: [usize; 3],
    expression: Expression,
    inputs: Vec<Array>,
    results: Vec<Array>,
}

impl Chain<'_> {
    fn grow(&mut self, element: Element, depth: usize) -> u16 {
        let count = self.extents.iter().product();
        let earlier: Vec<usize> =
            (0..self.results.len()).filter(|&n| self.expression.0[n].element == element).collect();
        let (operation, result) = if depth > 0 && self.results.len() < 60 {
            let mut fitting: Vec<_> = self.signatures.iter().filter(|signature| signature.2 == element).collect();
            if self.rng.below(4) > 0 {
                fitting.retain(|signature| signature.0 != Cast);
            }
            let (function, types, _) = self.rng.pick(&fitting).clone();
            let mut arguments = [0; 3];
            for (argument, &element) in arguments.iter_mut().zip(&types) {
                let depth = depth.saturating_sub(self.rng.size(4));
                *argument = self.grow(element, depth);
            }
            let inputs: Vec<_> = arguments[..types.len()].iter().map(|&n| &self.results[usize::from(n)]).collect();
            (Operation::Apply(function, arguments), map(self.set, function, &inputs, element).0)
        } else if !earlier.is_empty() && self.rng.below(3) == 0 {
            return self.rng.pick(&earlier) as u16;
        } else if element == I64 && self.rng.below(2) == 0 {
            let positions: Vec<_> = (0..count).map(|position| Value::Integer(position as i128).encode(I64)).collect();
            (Operation::Position, Array::dense(I64, &positions))
        } else if self.inputs.len() == Expression::MAX_INPUTS || self.rng.below(4) == 0 {
            let value = self.rng.moderate(element);
            (Operation::Constant(value), Array::dense(element, &vec![value; count]))
        } else {
            let input = Array::new(element, self.rng.view(&self.extents), || self.rng.moderate(element));
            let result = Array::dense(element, &input.scalars());
            self.inputs.push(input);
            (Operation::Input(self.inputs.len() as u16 - 1), result)
        };
        self.results.push(result);
        self.expression.push(operation, element)
    }
}

#[test]
fn fusing_a_chain_or_writing_it_in_place_changes_no_bit() {
    for_seeds(150, |set, rng| {
        let (extents, depth) = (rng.sizes(20_000), rng.below(8));
        let element = if rng.below(2) == 0 { F32 } else { rng.pick(&ALL) };
        let (expression, inputs, results) = Default::default();
        let mut chain = Chain { set, rng, signatures: signatures(), extents, expression, inputs, results };
        chain.grow(element, depth);
        let Chain { expression, mut inputs, results, .. } = chain;
        let (unfused, borrowed) = (results.last().unwrap(), inputs.iter().collect::<Vec<_>>());
        let fused = kernel(Work::Map(expression.clone()), &borrowed, element, extents.iter().product());
        assert_same(&run(set, &fused, &borrowed).unwrap(), &unfused.values(), &fused);

        if NUMBERS.contains(&element) {
            let lines = Lines { outer: extents[0], length: extents[1], inner: extents[2] };
            let sum = |expression, inputs: &[&Array]| {
                let work = Work::Reduce(expression, crate::Reduction::Sum, lines);
                let kernel = kernel(work, inputs, element, lines.outer * lines.inner);
                (run(set, &kernel, inputs).unwrap(), kernel)
            };
            let (output, kernel) = sum(expression, &borrowed);
            assert_same(&output, &sum(applying(None, &[unfused], element), &[unfused]).0.values(), &kernel);
        }

        let mut addresses = addresses(&borrowed);
        let reusable = |operand: &Operand| operand.element == element && operand.view.is_dense();
        if let Some(number) = fused.inputs.iter().position(reusable) {
            let output = inputs[number].start();
            addresses[number] = output;
            // SAFETY: a map may write over a dense input of its own type.
            unsafe {
                CpuKernel::using(set, fused.clone())
                    .run(&addresses, &[output], Scratch::default(), &Threads(3))
                    .unwrap()
            };
            assert_same(&inputs[number], &unfused.values(), &fused);
        }
    });
}

/// Appends a formula in prefix notation, whose leaves are numbers, and `x` and `y` for the first two instructions.
fn push_formula<'a>(expression: &mut Expression, words: &mut impl Iterator<Item = &'a str>) -> u16 {
    let (word, element) = (words.next().unwrap(), expression.0[0].element);
    let Some((function, ..)) = signatures().into_iter().find(|(function, ..)| format!("{function:?}") == word) else {
        return match word.parse() {
            Ok(number) => expression.push(Operation::Constant(Value::Real(number).encode(element)), element),
            Err(_) => u16::from(word == "y"),
        };
    };
    let mut arguments = [0; 3];
    arguments[..function.arity()].fill_with(|| push_formula(expression, words));
    let is_truth = matches!(function, Less | LessOrEqual | And | Or);
    expression.push(Operation::Apply(function, arguments), if is_truth { Bool } else { element })
}

#[test]
fn an_idiom_gives_the_bits_of_its_separate_functions() {
    let sigmoid = "Div Where Less x 0 Exp Min Neg x x 1 Add Exp Min Neg x x 1";
    let formulas: [(&[Element], &str); 8] = [
        (&[I32, I64, F32, F64], "Where Less x 0 -1 Where Less 0 x 1 x"),
        (&[I32, I64, F32, F64], "Add x Where Or And Less x 0 Less 0 y And Less 0 x Less y 0 y -0"),
        (&REALS, "Where Less 0 x y Mul y 0.01"),
        (&REALS, "Mul x Min Max Add Mul x 0.2 0.5 0 1"),
        (&REALS, "Where LessOrEqual 3 x y Where LessOrEqual x -3 0 Mul y Add Mul x 0.3 0.5"),
        (&REALS, "Mul y Sub 1 Mul x x"),
        (&[F32], &format!("Mul x {sigmoid}")),
        (&[F32], "Mul y Mul Add Add Erf Mul x 0.7 1 Mul x Mul Exp Mul Mul x x -0.5 0.8 0.5"),
    ];
    for_seeds(6, |set, rng| {
        for (elements, formula) in formulas {
            let (element, extents) = (rng.pick(elements), rng.sizes::<2>(3000));
            let [x, y] = [(); 2].map(|()| Array::new(element, rng.view(&extents), || rng.extreme(element)));
            let (mut expression, count) = (applying(None, &[&x, &y], element), x.operand.view.count());
            push_formula(&mut expression, &mut formula.split(' '));
            let (idioms, _) = crate::cpu::idioms::find(set, &expression);
            assert_eq!(Vec::from_iter(idioms.iter().map(|idiom| usize::from(idiom.root) + 1)), [expression.0.len()]);
            let mut results = Vec::from([&x, &y].map(|input| Array::dense(element, &input.scalars())));
            for instruction in &expression.0[2..] {
                let inputs = Vec::from_iter(instruction.arguments().iter().map(|&it| &results[usize::from(it)]));
                results.push(match instruction.operation {
                    Operation::Apply(function, _) => map(set, function, &inputs, instruction.element).0,
                    Operation::Constant(value) => Array::dense(element, &vec![value; count]),
                    _ => unreachable!(),
                });
            }
            let kernel = kernel(Work::Map(expression), &[&x, &y], element, count);
            assert_same(&run(set, &kernel, &[&x, &y]).unwrap(), &results.last().unwrap().values(), &kernel);
        }
    });
}

#[test]
fn a_transposed_input_meets_the_right_elements_of_another() {
    for_seeds(20, |set, rng| {
        let (element, [planes, rows, columns]) = (rng.pick(&NUMBERS), [3, 70, 700].map(|limit| 1 + rng.below(limit)));
        let axes = [(planes, rows * columns), (rows, 1), (columns, rows)];
        let transposed = View::new(axes.map(|(extent, stride)| Axis { extent, stride: stride as isize }));
        let [a, b] = [rng.view(&[planes, rows, columns]), transposed]
            .map(|view| Array::new(element, view, || rng.moderate(element)));
        let difference = |(a, b)| reference::apply(Sub, &[a, b]).cast(element);
        let (output, kernel) = map(set, Sub, &[&a, &b], element);
        assert_same(&output, &a.values().into_iter().zip(b.values()).map(difference).collect::<Vec<_>>(), &kernel);
    });
}

#[test]
fn the_longest_expression_of_the_widest_values_fits_the_registers() {
    let mut rng = Rng(1);
    let input = Array::new(C128, View::dense(70_000), || Value::Integer(rng.below(99) as i128).encode(C128));
    let mut expression = applying(None, &[&input], C128);
    let live: Vec<u16> = (0..48).map(|_| expression.push(Operation::Apply(Neg, [0; 3]), C128)).collect();
    live.into_iter().reduce(|sum, term| expression.push(Operation::Apply(Add, [sum, term, 0]), C128));
    assert_eq!(expression.0.len(), Expression::MAX_INSTRUCTIONS);
    let kernel = kernel(Work::Map(expression), &[&input], C128, 70_000);
    let expected: Vec<_> = input.values().iter().map(|x| Value::Complex(-48.0 * x.complex().re, -0.0)).collect();
    assert_same(&run(InstructionSet::best(), &kernel, &[&input]).unwrap(), &expected, &kernel);
}
