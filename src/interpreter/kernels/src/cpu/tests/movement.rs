use super::*;
use crate::{Combine, Region};

#[test]
fn a_copy_follows_any_view() {
    for_seeds(100, |set, dice| {
        let (element, extents) = (dice.pick(&ALL), dice.sizes::<4>(300_000));
        let mut axes = dice.axes(&extents, true);
        if dice.below(4) == 0 {
            // Windows that overlap, as a convolution's do.
            (axes[dice.below(3)].stride, axes[3].stride) = (1, 1);
        }
        let input = Array::new(element, View::new(axes), || dice.wild(element));
        let kernel =
            kernel(Work::Map(applying(None, &[&input], element)), &[&input], element, extents.iter().product());
        assert_same(&run(set, &kernel, &[&input]).unwrap(), &input.values(), &kernel);
    });
}

/// Lines, a number of picks and their indices, with the place that each names or the first failure.
fn random_picks(dice: &mut Dice) -> (Lines, usize, Array, Result<Vec<usize>, Failure>) {
    let [outer, most, inner] = dice.sizes(300_000);
    let (length, picks, some_are_bad) = (dice.size(most), 1 + dice.below(most), dice.below(4) == 0);
    let end = length as i64;
    let indices = Array::new(I64, dice.view(&[outer, picks, inner]), || {
        let is_bad = some_are_bad && dice.below(picks) == 0;
        let index =
            if is_bad { dice.pick(&[end, -end - 1, i64::MIN, i64::MAX]) } else { dice.below(2 * length) as i64 - end };
        Scalar::new(&index.to_ne_bytes())
    });
    let place = |(position, index): (usize, Scalar)| match u128::from_le_bytes(index.0) as i64 {
        index if (-end..end).contains(&index) => {
            Ok((position / inner / picks * length + index.rem_euclid(end) as usize) * inner + position % inner)
        }
        index => Err(Failure::Index { index, length }),
    };
    let places = indices.scalars().into_iter().enumerate().map(place).collect();
    (Lines { outer, length, inner }, picks, indices, places)
}

#[test]
fn a_gather_picks_by_index_or_names_the_first_bad_one() {
    for_seeds(80, |set, dice| {
        let (element, (lines, picks, indices, places)) = (dice.pick(&ALL), random_picks(dice));
        let input = Array::new(element, View::dense(lines.outer * lines.length * lines.inner), || dice.wild(element));
        let (inputs, count) = ([&input, &indices], indices.operand.view.count());
        let kernel = kernel(Work::Gather { lines, picks, trusted: false }, &inputs, element, count);
        let (output, values) = (run(set, &kernel, &inputs), input.values());
        assert_eq!(output.as_ref().err(), places.as_ref().err());
        if let (Ok(output), Ok(places)) = (output, places) {
            assert_same(&output, &places.iter().map(|&place| values[place]).collect::<Vec<_>>(), &kernel);
        }
    });
}

#[test]
fn a_scatter_combines_in_order_or_names_the_first_bad_index() {
    for_seeds(80, |set, dice| {
        let (lines, picks, indices, places) = random_picks(dice);
        let (combine, function) = dice.pick(&[
            (Combine::Replace, None),
            (Combine::Add, Some(Function::Add)),
            (Combine::Mul, Some(Function::Mul)),
            (Combine::Max, Some(Function::Max)),
            (Combine::Min, Some(Function::Min)),
        ]);
        let element = dice.pick(if function.is_none() { &ALL[..] } else { &ORDERED });
        let [base, updates] = [lines.length, picks]
            .map(|middle| Array::new(element, dice.view(&[lines.outer, middle, lines.inner]), || dice.tame(element)));
        let (inputs, mut expected) = ([&base, &indices, &updates], base.values());
        let kernel = kernel(Work::Scatter { lines, picks, trusted: false, combine }, &inputs, element, expected.len());
        let output = run(set, &kernel, &inputs);
        assert_eq!(output.as_ref().err(), places.as_ref().err());
        if let (Ok(output), Ok(places)) = (output, places) {
            for (place, update) in places.into_iter().zip(updates.values()) {
                let combined = function.map(|function| reference::apply(function, &[expected[place], update]));
                expected[place] = combined.unwrap_or(update).cast(element);
            }
            assert_same(&output, &expected, &kernel);
        }
    });
}

#[test]
fn an_assembly_copies_each_input_over_those_before_it() {
    for_seeds(50, |set, dice| {
        let element = dice.pick(&ALL);
        let (mut regions, mut inputs, mut count) = (Vec::new(), Vec::new(), 1);
        for _ in 0..dice.size(4) {
            let extents = dice.sizes::<3>(60_000);
            let view = View::new(dice.axes(&extents, false));
            let offsets = || (0..view.count()).map(|position| view.offset(position));
            let start = offsets().min().unwrap().unsigned_abs() + dice.below(9);
            count = count.max(start + offsets().max().unwrap() as usize + 1);
            regions.push(Region { start, view });
            inputs.push(Array::new(element, dice.view(&extents), || dice.wild(element)));
        }
        regions.insert(0, Region { start: 0, view: View::dense(count) });
        inputs.insert(0, Array::new(element, dice.view(&[count]), || dice.tame(element)));
        let mut expected = inputs[0].values();
        for (region, input) in regions.iter().zip(&inputs) {
            for (position, value) in input.values().into_iter().enumerate() {
                expected[region.start.strict_add_signed(region.view.offset(position))] = value;
            }
        }
        let inputs: Vec<&Array> = inputs.iter().collect();
        let kernel = kernel(Work::Assemble(regions), &inputs, element, count);
        assert_same(&run(set, &kernel, &inputs).unwrap(), &expected, &kernel);
    });
}
