use super::*;
use crate::{Float, Fused, Reduction, RowFunction};

fn reduce(set: InstructionSet, input: &Array, reduction: Reduction, lines: Lines, element: Element) -> (Array, Kernel) {
    let work = Work::Reduce(applying(None, &[input], element), reduction, lines);
    let kernel = kernel(work, &[input], element, lines.outer * lines.inner);
    (run(set, &kernel, &[input]).unwrap(), kernel)
}

fn random_lines(rng: &mut Rng) -> Lines {
    let [outer, length, inner] = rng.sizes(400_000);
    let inner = rng.pick(&[1, inner, inner]);
    Lines { outer, length, inner }
}

#[test]
fn a_reduction_folds_each_line_whatever_its_view() {
    use Function::{Add, Max, Min, Mul};
    for_seeds(100, |set, rng| {
        let folds = [(Reduction::Sum, Add), (Reduction::Product, Mul), (Reduction::Max, Max), (Reduction::Min, Min)];
        let ((reduction, function), lines) = (rng.pick(&folds), random_lines(rng));
        let element = rng.pick(if function == Add { &NUMBERS[..] } else { &ORDERED });
        let view = rng.view(&[lines.outer, lines.length, lines.inner]);
        let input = Array::new(element, view, || match function {
            Mul if REALS.contains(&element) => Value::Real(1.0 + (rng.below(99) as f64 - 49.0) / 1e6).encode(element),
            Mul => Value::Integer((rng.bits() | 1).into()).encode(element),
            Max | Min if rng.below(lines.length) == 0 => rng.extreme(element),
            _ => rng.moderate(element),
        });
        let (values, (output, kernel)) = (input.values(), reduce(set, &input, reduction, lines, element));
        let fold =
            |line: Vec<usize>| line.iter().map(|&n| values[n]).reduce(|a, b| reference::join(function, element, a, b));
        let expected: Vec<Value> = each_line(lines).filter_map(fold).collect();
        let length = lines.length as f64;
        let (roundings, scale) = match function {
            Add if matches!(element, F32 | C64) => (16.0, 4.0 * length),
            Add | Mul => (length, if function == Add { 4.0 * length } else { 0.0 }),
            _ => (0.0, 0.0),
        };
        assert_each(&output, &expected, &kernel, |found, expected| found.is_near(expected, element, roundings, scale));
        let dense = Array::dense(element, &input.scalars());
        assert_same(&output, &reduce(set, &dense, reduction, lines, element).0.values(), &kernel);
    });
}

#[test]
fn a_sum_that_threads_share_keeps_its_bits() {
    for_seeds(2, |set, rng| {
        for (outer, length, inner) in [(1, 700_001, 1), (3, 200_003, 1), (1, 9001, 40)] {
            let input = Array::new(F32, View::dense(outer * length * inner), || rng.moderate(F32));
            let lines = Lines { outer, length, inner };
            let work = Work::Reduce(applying(None, &[&input], F32), Reduction::Sum, lines);
            // `run` asserts that every number of threads gives the same bits.
            assert!(run(set, &kernel(work, &[&input], F32, outer * inner), &[&input]).is_ok());
        }
    });
}

#[test]
fn a_long_sum_is_as_accurate_as_a_pairwise_one() {
    for inner in [1, 3] {
        let lines = Lines { outer: 1, length: 5_000_000, inner };
        let view = View::new([Axis { extent: lines.length * inner, stride: 0 }]);
        let input = Array::new(F32, view, || Value::Real(0.1).encode(F32));
        let (output, kernel) = reduce(InstructionSet::best(), &input, Reduction::Sum, lines, F32);
        assert_each(&output, &vec![Value::Real(5e5); inner], &kernel, |found, sum| found.is_near(sum, F32, 8.0, 0.0));
    }
}

#[test]
fn argmax_and_argmin_find_the_first_or_last_extreme_and_prefer_nan() {
    for_seeds(50, |set, rng| {
        let (element, lines, last) = (rng.pick(&ORDERED), random_lines(rng), rng.below(2) == 0);
        let (reduction, function) =
            rng.pick(&[(Reduction::ArgMax { last }, Function::Max), (Reduction::ArgMin { last }, Function::Min)]);
        let input = Array::new(element, rng.view(&[lines.outer, lines.length, lines.inner]), || {
            let is_nan = rng.below(lines.length + 3) == 0;
            Value::Real(if is_nan { f64::NAN } else { rng.below(lines.length) as f64 }).encode(element)
        });
        let values = input.values();
        let search = |line: Vec<usize>| {
            let best = line.iter().map(|&n| values[n]).reduce(|a, b| reference::apply(function, &[a, b]))?;
            let mut equals = (0..line.len()).filter(|&step| values[line[step]].is_same(best));
            if last { equals.next_back() } else { equals.next() }
        };
        let expected: Vec<_> = each_line(lines).filter_map(search).map(|index| Value::Integer(index as i128)).collect();
        let (output, kernel) = reduce(set, &input, reduction, lines, I64);
        assert_same(&output, &expected, &kernel);
    });
}

#[test]
fn a_reduction_of_widened_values_is_that_of_the_wide_ones() {
    for_seeds(100, |set, rng| {
        let (narrow, lines) = (rng.pick(&[U8, I8, U16, I16, F16, Bf16]), random_lines(rng));
        let (widened, last) = (narrow.widened(), rng.below(2) == 0);
        let (reduction, element) = rng.pick(&[
            (Reduction::Sum, widened),
            (Reduction::Sum, widened),
            (Reduction::Max, widened),
            (Reduction::Min, widened),
            (Reduction::ArgMax { last }, I64),
            (Reduction::ArgMin { last }, I64),
        ]);
        let input = Array::new(narrow, rng.view(&[lines.outer, lines.length, lines.inner]), || {
            if widened == F32 { rng.moderate(narrow) } else { rng.extreme(narrow) }
        });
        let wide =
            Array::dense(widened, &Vec::from_iter(input.values().into_iter().map(|value| value.encode(widened))));
        let work = Work::Reduce(applying(Some(Function::Cast), &[&input], widened), reduction, lines);
        let kernel = kernel(work, &[&input], element, lines.outer * lines.inner);
        let expected = reduce(set, &wide, reduction, lines, element).0.values();
        assert_same(&run(set, &kernel, &[&input]).unwrap(), &expected, &kernel);
    });
}

#[test]
fn a_scan_gives_running_sums() {
    for_seeds(50, |set, rng| {
        let (element, lines) = (rng.pick(&ORDERED), random_lines(rng));
        let input =
            Array::new(element, View::dense(lines.outer * lines.length * lines.inner), || rng.moderate(element));
        let mut expected = input.values();
        for line in each_line(lines) {
            for pair in line.windows(2) {
                expected[pair[1]] = reference::join(Function::Add, element, expected[pair[0]], expected[pair[1]]);
            }
        }
        expected.iter_mut().for_each(|sum| *sum = sum.cast(element));
        let kernel = kernel(Work::Scan(lines), &[&input], element, expected.len());
        assert_same(&run(set, &kernel, &[&input]).unwrap(), &expected, &kernel);
    });
}

fn row_reference(function: RowFunction, row: &[f64]) -> Vec<f64> {
    let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - max).exp()).sum();
    match function {
        RowFunction::Softmax => row.iter().map(|x| (x - max).exp() / sum).collect(),
        RowFunction::LogSoftmax => row.iter().map(|x| x - max - sum.ln()).collect(),
        RowFunction::Normalize { center, epsilon } => {
            let mean = if center { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
            row.iter().map(|x| (x - mean) / (variance + f64::from(epsilon.get())).sqrt()).collect()
        }
        _ => unreachable!(),
    }
}

#[test]
fn row_functions_match_their_formulas() {
    for_seeds(50, |set, rng| {
        let (element, [rows, length]) = (rng.pick(&REALS), rng.sizes(200_000));
        let normalize = RowFunction::Normalize { center: rng.below(2) == 0, epsilon: Float::new(0.25) };
        let function = rng.pick(&[RowFunction::Softmax, RowFunction::LogSoftmax, normalize]);
        // Masked and huge scores must not overflow.
        let rare = if function == normalize { 9.0 } else { rng.pick(&[f64::NEG_INFINITY, 1e4, f64::NAN]) };
        let input = Array::new(element, View::dense(rows * length), || match rng.below(3 * length) {
            0 => Value::Real(rare).encode(element),
            _ => rng.moderate(element),
        });
        let values: Vec<f64> = input.values().iter().map(|value| value.complex().re).collect();
        let expected: Vec<_> =
            values.chunks(length).flat_map(|row| row_reference(function, row)).map(Value::Real).collect();
        let ones = Array::new(element, View::dense(length), || Value::Real(1.0).encode(element));
        let (shapes, count) = ([vec![rows, length], vec![length]], 1 + usize::from(function == normalize));
        let kernel = fused::kernel(Fused::Rows(function, 1), element, &shapes[..count], &shapes[..1]);
        let roundings = 16.0 + if element == F64 { length as f64 } else { 0.0 };
        let scale = if function == RowFunction::Softmax { 0.0 } else { 1.0 };
        let output = run(set, &kernel, &[&input, &ones][..count]).unwrap();
        assert_each(&output, &expected, &kernel, |found, expected| found.is_near(expected, element, roundings, scale));
    });
}
