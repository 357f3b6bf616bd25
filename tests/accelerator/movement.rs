//! Copies, gathers and scatters.

use stoker::Status;
use stoker_kernels::Element::{self, *};
use stoker_kernels::{Axis, Combine, Kernel, Lines, Operand, Region, View, Work};

use crate::random::{Generator, from_reals};
use crate::rig::{Case, Input, accelerators, identity, wait};

fn indices(rng: &mut Generator, lines: Lines, index_count: usize) -> Input {
    let all: Vec<_> = (0..2 * lines.length).map(|index| index as f64 - lines.length as f64).collect();
    let values = |rng: &mut Generator, element, count| rng.among(element, count, &all);
    rng.strided(I64, &[lines.outer, index_count, lines.inner], values)
}

fn gather(rng: &mut Generator, element: Element, lines: Lines, indices: Input, in_bounds: bool) -> Case {
    let count = indices.operand.view.count();
    let data = Input::dense(element, rng.random_bytes(element, lines.outer * lines.length * lines.inner));
    let index_count = count / lines.outer / lines.inner;
    Case::new(Work::Gather { lines, index_count, in_bounds }, vec![data, indices], element, count)
}

fn scatter(rng: &mut Generator, (combine, element): (Combine, Element), lines: Lines, indices: Input) -> Case {
    let count = lines.outer * lines.length * lines.inner;
    let index_count = indices.operand.view.count() / lines.outer / lines.inner;
    // Sums of these depend on their order.
    let values = |rng: &mut Generator, element, count| rng.among(element, count, &[0.1, -1.3, 7.7, 3e4, 0.0]);
    let data = Input::dense(element, values(rng, element, count));
    let updates = rng.strided(element, &[lines.outer, index_count, lines.inner], values);
    Case::new(
        Work::Scatter { lines, index_count, in_bounds: false, combine },
        vec![data, indices, updates],
        element,
        count,
    )
}

#[test]
fn later_regions_lie_over_earlier_ones() {
    let (mut rng, accelerators) = (Generator::new(11), accelerators());
    for element in [Bool, I8, Bf16, F32, F64, C64, C128].repeat(4) {
        let [rows, columns] = [(); 2].map(|()| 2 + rng.below(30));
        let backwards =
            [Axis { extent: rows / 2, stride: -2 * columns as isize }, Axis { extent: columns - 1, stride: 1 }];
        let regions = vec![
            Region { start: 0, view: View::dense(rows * columns) },
            Region { start: (rows - 1) * columns + 1, view: View::new(backwards) },
        ];
        let inputs = [[rows, columns], [rows / 2, columns - 1]]
            .map(|shape| rng.strided(element, &shape, Generator::random_bytes));
        Case::map(identity(element), vec![inputs[0].clone()], rows * columns).check(&accelerators, |_| 0.0);
        Case::new(Work::Assemble(regions), inputs.into(), element, rows * columns).check(&accelerators, |_| 0.0);
    }
}

#[test]
fn a_gather_counts_negative_indices_from_the_end() {
    let (mut rng, accelerators) = (Generator::new(12), accelerators());
    for (round, element) in [Bool, F32, C128].repeat(8).into_iter().enumerate() {
        let (lines, index_count) = (rng.lines(&[1, 2, 9]), rng.pick(&[1, 4, 70]));
        let indices = indices(&mut rng, lines, index_count);
        gather(&mut rng, element, lines, indices, round % 2 == 0).check(&accelerators, |_| 0.0);
    }
}

#[test]
fn a_scatter_combines_in_the_order_of_its_indices() {
    let (mut rng, accelerators) = (Generator::new(13), accelerators());
    let kinds =
        [(Combine::Replace, F16), (Combine::Add, F32), (Combine::Mul, I64), (Combine::Max, F64), (Combine::Min, I32)];
    for kind in kinds.repeat(6) {
        let (lines, index_count) = (rng.lines(&[1, 2, 9]), rng.pick(&[1, 4, 70]));
        let indices = indices(&mut rng, lines, index_count);
        scatter(&mut rng, kind, lines, indices).check(&accelerators, |_| 0.0);
    }
}

#[test]
fn an_index_out_of_range_is_an_error_that_harms_nothing() {
    let (mut rng, lines) = (Generator::new(14), Lines { outer: 1, length: 5, inner: 1 });
    for (accelerator, bad_index) in accelerators().iter().flat_map(|one| [5, -6, i64::MAX, i64::MIN].map(|n| (one, n)))
    {
        let bad = Input::dense(I64, [4, bad_index, -5].into_iter().flat_map(i64::to_ne_bytes).collect());
        let cases =
            [gather(&mut rng, F32, lines, bad.clone(), false), scatter(&mut rng, (Combine::Add, F32), lines, bad)];
        for error in cases.map(|case| case.on(accelerator).unwrap_err()) {
            assert_eq!(error.status(), Status::Argument);
            assert_eq!(error.message(), format!("index {bad_index} is out of range for an axis of 5 elements"));
        }
        let good = gather(&mut rng, F32, lines, Input::dense(I64, from_reals(I64, [4.0, -5.0])), false);
        assert_eq!(good.on(accelerator).unwrap(), good.on_cpu());
    }
}

/// Only the two pages that are touched take memory.
#[test]
fn offsets_go_past_31_bits() {
    const FAR: usize = (1 << 31) + 9;
    let [_, cuda] = accelerators();
    let (stream, wait) = (cuda.stream(), wait());
    let [wide, near] = [FAR + 1, 2].map(|size| stream.allocate(size, &wait).unwrap());
    let ends = Operand { element: U8, view: View::new([Axis { extent: 2, stride: -(FAR as isize) }]) };
    let kernel = Kernel { work: Work::Map(identity(U8)), inputs: vec![ends], element: U8, count: 2 };
    let mut found = [0_u8; 2];
    stream.fill((&wide, 0), 1, &[3], &wait).and(stream.fill((&wide, FAR), 1, &[8], &wait)).unwrap();
    // SAFETY: the memory is as the kernel describes it, and outlives the wait.
    unsafe {
        cuda.prepare(&kernel, &wait)
            .unwrap()
            .launch(&cuda, &[wide.fix().addr() + FAR], near.fix().addr(), &wait)
            .unwrap();
        stream.read(found.as_mut_ptr(), (&near, 0), 2, &wait).and(stream.sync_within(&wait)).unwrap();
    }
    assert_eq!(found, [8, 3]);
}

#[test]
fn a_view_with_more_axes_than_fit_the_arguments_is_unsupported() {
    let view = View::new((0..36).map(|axis| Axis { extent: 2, stride: axis % 2 }));
    let (count, inputs) = (view.count(), vec![Operand { element: U8, view }]);
    let (kernel, [opencl, cuda]) =
        (Kernel { work: Work::Map(identity(U8)), inputs, element: U8, count }, accelerators());
    assert!(cuda.unsupported_reason(&kernel).is_none() && opencl.unsupported_reason(&kernel).is_some());
    assert_eq!(opencl.prepare(&kernel, &wait()).err().map(|error| error.status()), Some(Status::Unsupported));
}
