use super::*;
use crate::MatMul;

fn check(set: InstructionSet, rng: &mut Rng, element: Element, [batch, m, n, k]: [usize; 4]) {
    let axes = [[batch, m, k], [batch, k, n]].map(|extents| rng.axes(&extents, true));
    let [a, b] = axes.each_ref().map(|axes| {
        let given = match element {
            F32 => rng.pick(&[F32, F32, F16, Bf16]),
            I16 => rng.pick(&[I8, U8, I16]),
            _ => element,
        };
        let value = if element == I16 { Rng::extreme } else { Rng::moderate };
        Array::new(given, View::new(axes.clone()), || value(rng, given))
    });
    let (strides, element) = (axes.each_ref().map(|axes| [axes[1].stride, axes[2].stride]), element.widened());
    let operand = |(axes, of): (&Vec<Axis>, &Array)| Operand { view: View::new([axes[0]]), ..of.operand };
    let inputs = axes.iter().zip([&a, &b]).map(operand).collect();
    let kernel = Kernel {
        work: Work::MatMul(MatMul { batch, m, n, k, strides, has_panels: false }),
        inputs,
        element,
        count: batch * m * n,
    };
    let (left, right) = (a.values(), b.values());
    let sum = |position: usize| {
        let (row, column) = (position / n, position / n / m * k * n + position % n);
        let terms = (0..k)
            .map(|depth| reference::join(Function::Mul, element, left[row * k + depth], right[column + depth * n]));
        terms.reduce(|a, b| reference::join(Function::Add, element, a, b))
    };
    let expected: Vec<Value> = (0..kernel.count).filter_map(sum).collect();
    let output = run(set, &kernel, &[&a, &b]).unwrap();
    let roundings = 4.0 + (k as f64).min(500.0) / 2.0;
    assert_each(&output, &expected, &kernel, |found, sum| found.is_near(sum, element, roundings, 16.0 * k as f64));
}

#[test]
fn matmuls_of_any_type_shape_and_strides_match_the_definition() {
    for_seeds(100, |set, rng| {
        let (element, sizes) =
            (rng.pick(&[I16, I16, I32, U32, I64, U64, F32, F32, F32, F64, C64, C128]), rng.sizes(200_000));
        check(set, rng, element, sizes);
    });
}

#[test]
fn large_matmuls_have_the_same_bits_for_any_number_of_threads() {
    for_seeds(1, |set, rng| {
        for sizes in [[1, 67, 45, 811], [1, 701, 10, 403], [1, 130, 301, 33], [3, 50, 70, 129], [1, 1, 999, 900]] {
            let element = rng.pick(&[F32, F32, F64, I16]);
            check(set, rng, element, sizes);
        }
    });
}
