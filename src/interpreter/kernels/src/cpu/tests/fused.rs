//! The fused kernels agree on every instruction set. python/tests/test_fused.py checks them against their decompositions.

use super::*;
use crate::cpu::{SingleThread, fused_layouts};
use crate::{Attention, Cell, Convolution, Float, Fused, FusedWork, Optimizer, RowFunction, WindowAxis};

type Shape = Vec<usize>;

/// A fused primitive, with each tensor dense in the order that the CPU asks for.
pub(super) fn kernel(primitive: Fused, element: Element, inputs: &[Shape], outputs: &[Shape]) -> Kernel {
    let typed = |shapes: &[Shape]| Vec::from_iter(shapes.iter().map(|shape| (element, shape.clone())));
    typed_kernel(primitive, &typed(inputs), &typed(outputs))
}

fn typed_kernel(primitive: Fused, inputs: &[(Element, Shape)], outputs: &[(Element, Shape)]) -> Kernel {
    let dense = |&(element, ref shape): &(Element, Shape), order: Option<&Shape>| {
        let (mut strides, mut stride) = (vec![0; shape.len()], 1);
        for axis in (0..shape.len()).rev().map(|place| order.map_or(place, |order| order[place])) {
            (strides[axis], stride) = (stride, stride * shape[axis] as isize);
        }
        Strided { element, shape: shape.clone(), strides }
    };
    let layouts = fused_layouts(&primitive, &Vec::from_iter(inputs.iter().map(|shape| dense(shape, None)))).unwrap();
    let work = FusedWork {
        primitive,
        inputs: inputs.iter().zip(&layouts.inputs).map(|(shape, order)| dense(shape, order.as_ref())).collect(),
        outputs: outputs.iter().zip(&layouts.outputs).map(|(shape, order)| dense(shape, Some(order))).collect(),
    };
    let inputs =
        work.inputs.iter().map(|input| Operand { element: input.element, view: View::dense(input.count()) }).collect();
    Kernel { inputs, element: outputs[0].0, count: work.outputs[0].count(), work: Work::Fused(work.into()) }
}

fn check(rng: &mut Rng, primitive: Fused, inputs: &[&Shape], outputs: &[&Shape]) {
    let [inputs, outputs] = [inputs, outputs].map(|shapes| Vec::from_iter(shapes.iter().copied().cloned()));
    let kernel = kernel(primitive, F32, &inputs, &outputs);
    let arrays = Vec::from_iter(kernel.inputs.iter().map(|it| Array::new(F32, it.view.clone(), || rng.moderate(F32))));
    let inputs = Vec::from_iter(&arrays);
    let expected = run_all(InstructionSet::Baseline, &kernel, &inputs).unwrap();
    for set in InstructionSet::available().filter(|&set| set != InstructionSet::Baseline) {
        for (found, expected) in run_all(set, &kernel, &inputs).unwrap().iter().zip(&expected) {
            let expected = expected.values();
            let largest = expected.iter().map(|value| value.complex().re.abs()).fold(1.0, f64::max);
            assert_each(found, &expected, &kernel, |found, expected| found.is_near(expected, F32, 1000.0, largest));
        }
    }
}

fn window(rng: &mut Rng, limit: usize, is_plain: bool) -> WindowAxis {
    let [length, stride, dilation] = if is_plain { [3, 1, 1] } else { [5, 3, 2].map(|most| rng.size(most) as i64) };
    let (span, [before, after]) = ((length - 1) * dilation + 1, [(); 2].map(|()| rng.below(length as usize) as i64));
    let extent = span + rng.below(limit) as i64;
    WindowAxis { extent, length, stride, dilation, before, after, count: (extent + before + after - span) / stride + 1 }
}

fn image(leading: [usize; 2], axes: &[WindowAxis], extent: fn(&WindowAxis) -> i64) -> Shape {
    leading.into_iter().chain(axes.iter().map(|axis| extent(axis) as usize)).collect()
}

#[test]
fn convolutions_agree() {
    for seed in 0..60 {
        let (rng, is_winograd) = (&mut Rng(seed), seed % 6 == 0);
        let rank = if is_winograd { 2 } else { rng.size(3) };
        let axes = Vec::from_iter((0..rank).map(|_| window(rng, [200, 24, 5][rank - 1], is_winograd)));
        let [groups, from, to] = match rng.below(3) {
            _ if is_winograd => [1, 16 * (1 + rng.below(3)), 16 * (1 + rng.below(5))],
            0 => [rng.size(90), 1, 1],
            _ => [rng.size(3), rng.size(20), rng.size(70)],
        };
        let batch = if is_winograd { 4 } else { rng.size(3) };
        let x = image([batch, groups * from], &axes, |axis| axis.extent);
        let w = image([groups * to, from], &axes, |axis| axis.length);
        let y = image([batch, groups * to], &axes, |axis| axis.count);
        let shape = Convolution { groups, axes };
        check(rng, Fused::Conv(shape.clone()), &[&x, &w], &[&y]);
        check(rng, Fused::ConvInputGradient(shape.clone()), &[&y, &w], &[&x]);
        check(rng, Fused::ConvWeightGradient(shape), &[&x, &y], &[&w]);
    }
}

/// The other tests fill the workspace with NaN, which would make a faulty Winograd kernel fall back to the direct one.
#[test]
fn a_winograd_convolution_is_right_whatever_its_workspace_held() {
    let axis = WindowAxis { extent: 26, length: 3, stride: 1, dilation: 1, before: 0, after: 0, count: 24 };
    let primitive = Fused::Conv(Convolution { groups: 1, axes: vec![axis; 2] });
    let kernel = kernel(primitive, F32, &[vec![1, 32, 26, 26], vec![32, 32, 3, 3]], &[vec![1, 32, 24, 24]]);
    let ones = vec![1.0_f32; 32 * 26 * 26];
    for set in InstructionSet::available() {
        let prepared = CpuKernel::using(set, kernel.clone());
        let (mut y, mut zeros) = (vec![0.0_f32; kernel.count], vec![0_u8; prepared.workspace_bytes(1, false) + 64]);
        let scratch =
            Scratch { workspace: zeros.as_mut_ptr().map_addr(|it| it.next_multiple_of(64)), ..Default::default() };
        // SAFETY: both inputs fit in `ones`, and the output and the workspace have their sizes.
        unsafe { prepared.run(&[ones.as_ptr().cast(); 2], &[y.as_mut_ptr().cast()], scratch, &SingleThread) }.unwrap();
        assert!(y.iter().all(|sum| (sum - 288.0).abs() < 0.01), "{set:?}");
    }
}

#[test]
fn pools_agree() {
    for mut rng in (0..30).map(Rng) {
        let rng = &mut rng;
        let axes = Vec::from_iter((0..2).map(|_| window(rng, 30, false)));
        let leading = [rng.size(4), 2 + rng.size(90)];
        let (x, y) = (image(leading, &axes, |axis| axis.extent), image(leading, &axes, |axis| axis.count));
        check(rng, Fused::MaxPool(axes.clone()), &[&x], &[&y]);
        check(rng, Fused::MaxPoolGradient(axes.clone()), &[&x, &y], &[&x]);
        check(rng, Fused::SumPool(axes.clone()), &[&x], &[&y]);
        check(rng, Fused::SumPoolGradient(axes), &[&y], &[&x]);
    }
}

#[test]
fn normalisations_agree() {
    for mut rng in (0..30).map(Rng) {
        let (rng, epsilon) = (&mut rng, Float::new(0.1));
        let ([batch, groups, width, positions], whole_batch) = (rng.sizes(300_000), rng.below(2) == 0);
        let x = vec![batch, groups * width, positions];
        let moment = vec![if whole_batch { 1 } else { batch }, groups * width, 1];
        check(rng, Fused::Moments { groups, whole_batch }, &[&x], &[&moment; 2]);
        check(rng, Fused::Moments { groups, whole_batch }, &[&x, &x], &[&moment; 4]);
        let (x, row) = (vec![batch * groups, width * positions], vec![width * positions]);
        let gradient = Fused::Rows(RowFunction::NormalizeGradient { center: whole_batch, epsilon }, 1);
        check(rng, gradient, &[&x, &row, &x], &[&x, &row, &row]);
    }
}

#[test]
fn attentions_agree() {
    for mut rng in (0..40).map(Rng) {
        let rng = &mut rng;
        let [batch, heads, group, queries, keys, size, value_size] = [2, 3, 2, 130, 300, 70, 70].map(|it| rng.size(it));
        let causal_offset = rng.pick(&[None, Some(0), Some(7)]);
        let options = Attention { scale: Float::new(0.1), softcap: Float::new(rng.pick(&[0.0, 2.0])), causal_offset };
        let [q, bias, y] = [size, keys, value_size].map(|size| vec![batch, heads * group, queries, size]);
        let [k, v] = [size, value_size].map(|size| vec![batch, heads, keys, size]);
        let inputs = &[&y, &q, &k, &v, &bias][..4 + rng.below(2)];
        check(rng, Fused::Attention(options), &inputs[1..], &[&y]);
        check(rng, Fused::AttentionGradient(options), inputs, &[&q, &k, &v]);
        let (x, angles) = (vec![batch, heads, queries, 2 * size + group], vec![batch, heads, queries, size]);
        check(rng, Fused::Rotate { interleaved: batch == 1 }, &[&x, &angles, &angles], &[&x]);
    }
}

#[test]
fn updates_agree() {
    for mut rng in (0..10).map(Rng) {
        let (x, one, half) = (vec![rng.size(300_000)], vec![1], Float::new(0.5));
        let formula = Optimizer::Momentum { decay: half, alpha: half, nesterov: x[0] % 2 == 0 };
        check(&mut rng, Fused::Update(formula), &[&x, &x, &x, &one, &one], &[&x; 2]);
    }
}

#[test]
fn recurrent_cells_agree() {
    for mut rng in (0..12).map(Rng) {
        let rng = &mut rng;
        let ([steps, batch, size], reverse) = ([2, 20, 70].map(|most| rng.size(most)), rng.below(2) == 0);
        let (is_active, h, y) = (vec![steps, batch, 1], vec![batch, size], vec![steps, batch, size]);
        let (x, r) = (vec![steps, batch, 4 * size], vec![4 * size, size]);
        check(rng, Fused::Recurrent { cell: Cell::Lstm, reverse }, &[&x, &r, &is_active, &h, &h], &[&y, &h, &h]);
        let (x, r) = (vec![steps, batch, 3 * size], vec![3 * size, size]);
        check(rng, Fused::Recurrent { cell: Cell::Gru, reverse }, &[&x, &r, &is_active, &h, &vec![size]], &[&y, &h]);
    }
}

#[test]
fn quantized_convolutions_and_pools_agree() {
    for mut rng in (0..40).map(Rng) {
        let rng = &mut rng;
        let axes = Vec::from_iter((0..2).map(|_| window(rng, 20, false)));
        let [groups, from, to] =
            if rng.below(3) == 0 { [rng.size(90), 1, 1] } else { [3, 20, 70].map(|it| rng.size(it)) };
        let ([left, right, result], filters) = ([(); 3].map(|()| rng.pick(&[U8, I8])), groups * to);
        let x = image([2, groups * from], &axes, |axis| axis.extent);
        let w = image([filters, from], &axes, |axis| axis.length);
        let [y, pooled] = [filters, x[1]].map(|channels| image([2, channels], &axes, |axis| axis.count));
        let mut inputs = vec![(left, x), (right, w), (left, vec![1]), (right, vec![filters])];
        inputs.extend(
            [I32, F32, F32, F32].map(|element| (element, vec![filters])).into_iter().chain([(result, vec![1])]),
        );
        let convolution = Fused::QuantizedConv(Convolution { groups, axes: axes.clone() });
        let mut kernels = vec![
            typed_kernel(convolution.clone(), &inputs[..4], &[(I32, y.clone())]),
            typed_kernel(convolution, &inputs, &[(result, y)]),
        ];
        kernels.extend((pooled[1] > 2).then(|| typed_kernel(Fused::MaxPool(axes), &inputs[..1], &[(left, pooled)])));
        for kernel in kernels {
            let random = |it: &Operand| Array::new(it.element, it.view.clone(), || rng.moderate(it.element));
            let arrays = Vec::from_iter(kernel.inputs.iter().map(random));
            let expected = run(InstructionSet::Baseline, &kernel, &Vec::from_iter(&arrays)).unwrap().values();
            for set in InstructionSet::available() {
                assert_same(&run(set, &kernel, &Vec::from_iter(&arrays)).unwrap(), &expected, &kernel);
            }
        }
    }
}

#[test]
fn quantized_products_match_the_definition() {
    for_seeds(30, |set, rng| {
        let ([m, k, n], [left, right]) = (rng.sizes(1_000_000), [(); 2].map(|()| rng.pick(&[U8, I8])));
        let strided = |element, shape: &[usize]| {
            let strides = if let [_, columns] = *shape { vec![columns as isize, 1] } else { vec![1] };
            Strided { element, shape: shape.into(), strides }
        };
        let inputs = vec![strided(left, &[m, k]), strided(right, &[k, n]), strided(left, &[m]), strided(right, &[n])];
        let random = |it: &Strided| Array::new(it.element, View::dense(it.count()), || rng.extreme(it.element));
        let arrays = Vec::from_iter(inputs.iter().map(random));
        let work = FusedWork { primitive: Fused::QuantizedMatMul, inputs, outputs: vec![strided(I32, &[m, n])] };
        let arrays = Vec::from_iter(&arrays);
        let kernel = super::kernel(Work::Fused(work.into()), &arrays, I32, m * n);
        let [a, b, a_zero, b_zero] =
            [0, 1, 2, 3].map(|input| Vec::from_iter(arrays[input].values().iter().map(|it| it.complex().re)));
        let sum = |at: usize| {
            (0..k).map(|i| (a[at / n * k + i] - a_zero[at / n]) * (b[i * n + at % n] - b_zero[at % n])).sum::<f64>()
        };
        let expected = Vec::from_iter((0..m * n).map(|at| Value::Integer(sum(at) as _)));
        assert_same(&run(set, &kernel, &arrays).unwrap(), &expected, &kernel);
    });
}
