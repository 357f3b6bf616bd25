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
    add(&[Floor, Ceil, Round, Sqrt, Exp, Log, Log1p, Sin, Cos, Tanh, Erf], &REALS, None);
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
            if rounds_often || matches!(function, Exp | Log | Log1p | Sin | Cos | Tanh | Erf | Pow) {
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

#[test]
fn vectorised_transcendental_functions_are_within_two_ulp_and_keep_their_special_values() {
    let specials = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 88.72283, 88.72284, -103.9];
    let sweep = (0..=u32::MAX).step_by(8191).map(f32::from_bits);
    let input: Vec<Scalar> = specials.into_iter().chain(sweep).map(|x| Scalar::new(&x.to_ne_bytes())).collect();
    let input = Array::dense(F32, &input);
    for set in InstructionSet::available() {
        for function in [Exp, Log, Tanh, Erf] {
            for (found, x) in map(set, function, &[&input], F32).0.values().into_iter().zip(input.values()) {
                let exact = reference::apply(function, &[x]);
                let ulp = libm::ldexp(1.0, (libm::frexp(exact.complex().re).1 - 24).max(-149));
                let is_near = exact != Value::Real(0.0) && (found.complex().re - exact.complex().re).abs() <= 2.0 * ulp;
                assert!(is_near || found.is_same(exact.cast(F32)), "{set:?} {function:?} {x:?}: {found:?}, {exact:?}");
            }
        }
    }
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
            unsafe { CpuKernel::using(set, fused.clone()).run(&addresses, output, &Threads(3)).unwrap() };
            assert_same(&inputs[number], &unfused.values(), &fused);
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
