use super::*;
use crate::{Combine, Region};

#[test]
fn a_copy_follows_any_view() {
    for_seeds(100, |set, rng| {
        let (element, extents) = (rng.pick(&ALL), rng.sizes::<4>(300_000));
        let mut axes = rng.axes(&extents, true);
        if rng.below(4) == 0 {
            // Windows that overlap, as a convolution's do.
            (axes[rng.below(3)].stride, axes[3].stride) = (1, 1);
        }
        let input = Array::new(element, View::new(axes), || rng.extreme(element));
        let kernel =
            kernel(Work::Map(applying(None, &[&input], element)), &[&input], element, extents.iter().product());
        assert_same(&run(set, &kernel, &[&input]).unwrap(), &input.values(), &kernel);
    });
}

/// Lines, an index count and the indices, with the offset that each selects or the first error.
fn random_indices(rng: &mut Rng) -> (Lines, usize, Array, Result<Vec<usize>, KernelError>) {
    let [outer, limit, inner] = rng.sizes(300_000);
    let (length, index_count, some_are_bad) = (rng.size(limit), 1 + rng.below(limit), rng.below(4) == 0);
    let end = length as i64;
    let indices = Array::new(I64, rng.view(&[outer, index_count, inner]), || {
        let is_bad = some_are_bad && rng.below(index_count) == 0;
        let index =
            if is_bad { rng.pick(&[end, -end - 1, i64::MIN, i64::MAX]) } else { rng.below(2 * length) as i64 - end };
        Scalar::new(&index.to_ne_bytes())
    });
    let offset = |(position, index): (usize, Scalar)| match u128::from_le_bytes(index.0) as i64 {
        index if (-end..end).contains(&index) => {
            Ok((position / inner / index_count * length + index.rem_euclid(end) as usize) * inner + position % inner)
        }
        index => Err(KernelError::Index { index, length }),
    };
    let offsets = indices.scalars().into_iter().enumerate().map(offset).collect();
    (Lines { outer, length, inner }, index_count, indices, offsets)
}

#[test]
fn a_gather_picks_by_index_or_names_the_first_bad_one() {
    for_seeds(80, |set, rng| {
        let (element, (lines, index_count, indices, offsets)) = (rng.pick(&ALL), random_indices(rng));
        let input = Array::new(element, View::dense(lines.outer * lines.length * lines.inner), || rng.extreme(element));
        let (inputs, count) = ([&input, &indices], indices.operand.view.count());
        let kernel = kernel(Work::Gather { lines, index_count, in_bounds: false }, &inputs, element, count);
        let (output, values) = (run(set, &kernel, &inputs), input.values());
        assert_eq!(output.as_ref().err(), offsets.as_ref().err());
        if let (Ok(output), Ok(offsets)) = (output, offsets) {
            assert_same(&output, &offsets.iter().map(|&offset| values[offset]).collect::<Vec<_>>(), &kernel);
        }
    });
}

#[test]
fn a_scatter_combines_in_order_or_names_the_first_bad_index() {
    for_seeds(80, |set, rng| {
        let (lines, index_count, indices, offsets) = random_indices(rng);
        let (combine, function) = rng.pick(&[
            (Combine::Replace, None),
            (Combine::Add, Some(Function::Add)),
            (Combine::Mul, Some(Function::Mul)),
            (Combine::Max, Some(Function::Max)),
            (Combine::Min, Some(Function::Min)),
        ]);
        let element = rng.pick(if function.is_none() { &ALL[..] } else { &ORDERED });
        let [base, updates] = [lines.length, index_count]
            .map(|middle| Array::new(element, rng.view(&[lines.outer, middle, lines.inner]), || rng.moderate(element)));
        let (inputs, mut expected) = ([&base, &indices, &updates], base.values());
        let kernel =
            kernel(Work::Scatter { lines, index_count, in_bounds: false, combine }, &inputs, element, expected.len());
        let output = run(set, &kernel, &inputs);
        assert_eq!(output.as_ref().err(), offsets.as_ref().err());
        if let (Ok(output), Ok(offsets)) = (output, offsets) {
            for (offset, update) in offsets.into_iter().zip(updates.values()) {
                let combined = function.map(|function| reference::apply(function, &[expected[offset], update]));
                expected[offset] = combined.unwrap_or(update).cast(element);
            }
            assert_same(&output, &expected, &kernel);
        }
    });
}

/// The first region must be the whole output.
fn assert_assembles(set: InstructionSet, regions: Vec<Region>, inputs: &[Array], count: usize) {
    let mut expected = inputs[0].values();
    for (region, input) in regions.iter().zip(inputs) {
        for (position, value) in input.values().into_iter().enumerate() {
            expected[region.start.strict_add_signed(region.view.offset(position))] = value;
        }
    }
    let inputs: Vec<&Array> = inputs.iter().collect();
    let kernel = kernel(Work::Assemble(regions), &inputs, inputs[0].operand.element, count);
    assert_same(&run(set, &kernel, &inputs).unwrap(), &expected, &kernel);
}

#[test]
fn an_assembly_copies_each_input_over_those_before_it() {
    for_seeds(50, |set, rng| {
        let element = rng.pick(&ALL);
        let (mut regions, mut inputs, mut count) = (Vec::new(), Vec::new(), 1);
        for _ in 0..rng.size(4) {
            let extents = rng.sizes::<3>(60_000);
            let view = View::new(rng.axes(&extents, false));
            let offsets = || (0..view.count()).map(|position| view.offset(position));
            let start = offsets().min().unwrap().unsigned_abs() + rng.below(9);
            count = count.max(start + offsets().max().unwrap() as usize + 1);
            regions.push(Region { start, view });
            inputs.push(Array::new(element, rng.view(&extents), || rng.extreme(element)));
        }
        regions.insert(0, Region { start: 0, view: View::dense(count) });
        inputs.insert(0, Array::new(element, rng.view(&[count]), || rng.moderate(element)));
        assert_assembles(set, regions, &inputs, count);
    });
}

#[test]
fn slices_that_interleave_are_assembled_in_order() {
    for_seeds(30, |set, rng| {
        let (element, shape) = (rng.pick(&ALL), [8 + rng.below(200), rng.size(40), rng.size(40)]);
        let count = shape.iter().product();
        let mut regions = vec![Region { start: 0, view: View::dense(count) }];
        for _ in 0..rng.size(4) {
            let extents = [shape[0] - usize::from(rng.below(8) == 0), rng.size(shape[1]), rng.size(shape[2])];
            let start = rng.below(shape[1] - extents[1] + 1) * shape[2] + rng.below(shape[2] - extents[2] + 1);
            let strides = [shape[1] * shape[2], shape[2], 1];
            let view = View::new([0, 1, 2].map(|axis| Axis { extent: extents[axis], stride: strides[axis] as isize }));
            regions.push(Region { start, view });
        }
        let input = |region: &Region| Array::new(element, rng.view(&[region.view.count()]), || rng.extreme(element));
        let inputs = Vec::from_iter(regions.iter().map(input));
        assert_assembles(set, regions, &inputs, count);
    });
}
