//! Operators that slide a window over the axes after the batch and the channels.

use stoker_kernels::Reduction;

use crate::error::{Result, bail, error};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::Kind::{Flag, Int, Ints, Required, Word};
use crate::interpreter::ops::derivative::{shared_among_winners, winners};
use crate::interpreter::ops::graph::MAX_BYTES;
use crate::interpreter::ops::movement::SHORT_WINDOW;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::operator::Types::{Numbers, Reals};
use crate::interpreter::ops::operator::{Operator, Outputs};
use crate::interpreter::ops::site::Site;
use crate::interpreter::ops::term::Term;

const AUTO_PAD: Attribute = ("auto_pad", Word(&["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]));
const CEIL_MODE: Attribute = ("ceil_mode", Flag(false));
const DILATIONS: Attribute = ("dilations", Ints);
const GROUP: Attribute = ("group", Int(Some(1)));
const KERNEL: Attribute = ("kernel_shape", Ints);
const PADS: Attribute = ("pads", Ints);
const STRIDES: Attribute = ("strides", Ints);
const WINDOW: Attribute = ("kernel_shape", Required(&Ints));

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("Conv", "X W B?", Reals, convolve).with(&[AUTO_PAD, DILATIONS, GROUP, KERNEL, PADS, STRIDES]),
    Operator::new("ConvTranspose", "X W B?", Reals, convolve_transposed)
        .with(&[AUTO_PAD, DILATIONS, GROUP, KERNEL, ("output_padding", Ints), ("output_shape", Ints), PADS, STRIDES])
        .widening(),
    Operator::new("MaxPool", "X", Numbers, max_pool).with(&[
        AUTO_PAD,
        CEIL_MODE,
        DILATIONS,
        WINDOW,
        PADS,
        ("storage_order", Flag(false)),
        STRIDES,
    ]),
    Operator::new("AveragePool", "X", Reals, average_pool)
        .with(&[AUTO_PAD, CEIL_MODE, ("count_include_pad", Flag(false)), DILATIONS, WINDOW, PADS, STRIDES])
        .widening(),
];

/// How the window moves along one axis.
#[derive(Clone, Copy)]
struct Sweep {
    extent: i64,
    length: i64,
    step: i64,
    dilation: i64,
    before: i64,
    after: i64,
    /// How many places it takes.
    count: i64,
}

impl Sweep {
    /// The elements from the start of the first of `count` windows to the end of the last.
    fn reach(&self, count: i64) -> i64 {
        let (within, between) =
            ((self.length - 1).saturating_mul(self.dilation), (count - 1).saturating_mul(self.step));
        within.saturating_add(between).min(2 * MAX_BYTES) + 1
    }

    /// The padding at the end that the last window needs.
    fn overhang(&self) -> i64 {
        (self.reach(self.count) - self.extent - self.before).max(0)
    }
}

/// An attribute with `count` items, which are `least` if it is absent.
fn per_axis(site: &Site<'_, '_>, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let items = site.ints(name).map_or(vec![least; count], <[i64]>::to_vec);
    if items.len() != count || !items.iter().all(|item| (least..=i32::MAX.into()).contains(item)) {
        let (x, most) = (site.x().description(), i32::MAX);
        bail!(Argument, "{name} is {items:?}, but for {x} it must have {count} items from {least} to {most}");
    }
    Ok(items)
}

/// The sweeps as the attributes state them, before they are counted.
fn stated(site: &Site<'_, '_>, kernel: &[i64]) -> Result<Vec<Sweep>> {
    let (shape, axes) = (site.x().shape(), kernel.len());
    let (steps, dilations) = (per_axis(site, "strides", axes, 1)?, per_axis(site, "dilations", axes, 1)?);
    let pads = per_axis(site, "pads", 2 * axes, 0)?;
    if site.word("auto_pad") != "NOTSET" && pads.iter().any(|&pad| pad != 0) {
        bail!(Argument, "pads and auto_pad were both given; leave one out");
    }
    let sweep = |axis: usize| Sweep {
        extent: shape[axis + 2],
        length: kernel[axis],
        step: steps[axis],
        dilation: dilations[axis],
        before: pads[axis],
        after: pads[axis + axes],
        count: 0,
    };
    Ok((0..axes).map(sweep).collect())
}

fn sweeps(site: &Site<'_, '_>, kernel: &[i64]) -> Result<Vec<Sweep>> {
    let (mut sweeps, mode) = (stated(site, kernel)?, site.word("auto_pad"));
    for (axis, sweep) in sweeps.iter_mut().enumerate() {
        let room = sweep.extent + sweep.before + sweep.after - sweep.reach(1);
        if mode.starts_with("SAME") {
            sweep.count = (sweep.extent + sweep.step - 1) / sweep.step;
            let total = sweep.overhang();
            sweep.before = if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 };
            sweep.after = total - sweep.before;
        } else if mode == "NOTSET" && site.optional_int("ceil_mode") == Some(1) {
            sweep.count = (room + sweep.step - 1).div_euclid(sweep.step) + 1;
            // No window starts in the padding at the end.
            sweep.count -= i64::from((sweep.count - 1) * sweep.step >= sweep.extent + sweep.before);
        } else {
            sweep.count = room.div_euclid(sweep.step) + 1;
        }
        if sweep.count < 1 {
            let (span, axis, x) = (sweep.reach(1), axis + 2, site.x().description());
            bail!(Argument, "a window that spans {span} does not fit on axis {axis} of {x} with its padding");
        }
    }
    Ok(sweeps)
}

fn pad_spatial<'g>(x: Term<'g>, amounts: impl Iterator<Item = (i64, i64)>, fill: impl Into<Number>) -> Term<'g> {
    x.pad(&Vec::from_iter([(0, 0); 2].into_iter().chain(amounts)), fill.into())
}

/// `[batch, channels, places..., window...]`, padded with `fill`.
fn windows<'g>(x: Term<'g>, sweeps: &[Sweep], fill: impl Into<Number>) -> Term<'g> {
    let padded = pad_spatial(x, sweeps.iter().map(|sweep| (sweep.before, sweep.overhang())), fill);
    let slide =
        |x: Term<'g>, (axis, it): (usize, &Sweep)| x.windows(axis + 2, it.count, it.length, it.step, it.dilation);
    sweeps.iter().enumerate().fold(padded, slide)
}

/// Exchanges the last `axes` axes with the `axes` before them, which follow the batch and the channels.
fn exchanged(x: Term<'_>, axes: usize) -> Term<'_> {
    x.transpose(&Vec::from_iter((0..2).chain(2 + axes..2 + 2 * axes).chain(2..2 + axes)))
}

/// The weights' window, and the number of groups.
fn kernel_and_groups(site: &Site<'_, '_>) -> Result<(Vec<i64>, i64)> {
    let (x, weights, groups) = (site.ranked(0, 3)?, site.input(1), site.int("group"));
    if weights.rank() != x.rank() || weights.shape()[2..].contains(&0) {
        bail!(Argument, "W is {}, but must have a window for each axis of {}", weights.description(), x.description());
    }
    let kernel = weights.shape()[2..].to_vec();
    if let Some(stated) = site.ints("kernel_shape").filter(|&stated| stated != kernel) {
        bail!(Argument, "kernel_shape is {stated:?}, but W is {}", weights.description());
    }
    if groups < 1 || weights.shape()[0] % groups != 0 {
        bail!(Argument, "group is {groups}, which does not divide the first axis of W, {}", weights.description());
    }
    Ok((kernel, groups))
}

fn check_channels(site: &Site<'_, '_>, expected: i64) -> Result<()> {
    let (x, weights) = (site.x().description(), site.input(1).description());
    let mismatch = || error!(Argument, "X is {x}, but W, which is {weights}, takes {expected} channels");
    (x.shape[1] == expected).then_some(()).ok_or_else(mismatch)
}

fn biased<'g>(site: &Site<'g, '_>, y: Term<'g>) -> Outputs<'g> {
    Ok(vec![site.shaped(2, &[y.shape()[1]])?.map_or(y, |bias| y + bias.laid_along(1, y.rank()))])
}

fn convolve<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (kernel, groups) = kernel_and_groups(site)?;
    let (x, weights) = (site.x(), site.input(1));
    check_channels(site, weights.shape()[1].saturating_mul(groups))?;
    let sweeps = sweeps(site, &kernel)?;
    let windows = exchanged(windows(x, &sweeps, 0), kernel.len());
    site.graph.check()?;
    let places = Vec::from_iter(sweeps.iter().map(|sweep| sweep.count));
    let (batch, filters, depth) = (x.shape()[0], weights.shape()[0], weights.shape()[1..].iter().product());
    let columns = windows.reshape(&[batch, groups, depth, places.iter().product()]);
    let y = weights.reshape(&[groups, filters / groups, depth]).matmul(columns);
    biased(site, y.reshape(&[&[batch, filters], &places[..]].concat()))
}

fn convolve_transposed<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (kernel, groups) = kernel_and_groups(site)?;
    let (x, weights, axes, mode) = (site.x(), site.input(1), kernel.len(), site.word("auto_pad"));
    check_channels(site, weights.shape()[0])?;
    let (sweeps, extra) = (stated(site, &kernel)?, per_axis(site, "output_padding", axes, 0)?);
    let asked = site.ints("output_shape").map(|_| per_axis(site, "output_shape", axes, 1)).transpose()?;

    let (shape, each) = (x.shape(), x.shape()[1] / groups);
    let spreading = weights.reshape(&[groups, each, weights.shape()[1..].iter().product()]).flipped();
    let products = spreading.matmul(x.reshape(&[shape[0], groups, each, shape[2..].iter().product()]));
    let filters = weights.shape()[1].saturating_mul(groups);
    let mut y = exchanged(products.reshape(&[&[shape[0], filters], &kernel[..], &shape[2..]].concat()), axes);
    let mut amounts = vec![(0, 0); axes];
    for (axis, sweep) in sweeps.iter().enumerate().rev() {
        let full = sweep.reach(sweep.extent.max(1));
        let same = mode.starts_with("SAME").then(|| sweep.extent.saturating_mul(sweep.step).min(2 * MAX_BYTES));
        let (before, extent) = match asked.as_ref().map(|asked| asked[axis]).or(same) {
            Some(extent) => {
                let total = (full + extra[axis] - extent).max(0);
                (if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 }, extent)
            }
            None => (sweep.before, full + extra[axis] - sweep.before - sweep.after),
        };
        if extent < 1 || sweep.extent == 0 {
            bail!(Argument, "the padding leaves nothing of axis {} of {}", axis + 2, x.description());
        }
        let (spread, Sweep { extent: count, length, step, dilation, .. }) = (y, *sweep);
        y = spread.overlap_add(axis + 2, full, step, dilation);
        if length > 1 {
            y = y.with_rule(spread, move |_, _, dy| dy.windows(axis + 2, count, length, step, dilation));
        }
        amounts[axis] = (-before, extent + before - full);
    }
    biased(site, pad_spatial(y, amounts.into_iter(), 0))
}

fn pool_sweeps(site: &Site<'_, '_>) -> Result<Vec<Sweep>> {
    sweeps(site, &per_axis(site, "kernel_shape", site.ranked(0, 3)?.rank() - 2, 1)?)
}

/// How to order a pool's windows so that its innermost loop is long, and which axes then lie within a window.
fn arrangement(sweeps: &[Sweep]) -> (impl Fn(Term<'_>) -> Term<'_>, Vec<usize>) {
    let axes = sweeps.len();
    let is_short = sweeps.last().is_some_and(|sweep| sweep.length <= SHORT_WINDOW.min(sweep.count));
    let first = if is_short { 2 } else { 2 + axes };
    (move |x| if is_short { exchanged(x, axes) } else { x }, Vec::from_iter(first..first + axes))
}

fn max_pool<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, sweeps) = (site.x(), pool_sweeps(site)?);
    let (arranged, within) = arrangement(&sweeps);
    let values = arranged(windows(x, &sweeps, Number::lowest(x.dtype())));
    let greatest = values.reduce(Reduction::Max, &within);
    let is_padded = sweeps.iter().any(|sweep| sweep.before > 0 || sweep.overhang() > 0);
    if is_padded && x.dtype().is_real() && greatest.value != values.value {
        // In a window of -inf the padding ties with the elements, and must not take a share of the gradient.
        let image = x.widened().scalar(0).expand(&[&[1, 1], &x.shape()[2..]].concat());
        let (padding, within) = (arranged(windows(image, &sweeps, 1)).sum(&within).value, within.clone());
        greatest.with_required_rule(values, move |values, greatest, dy| {
            let ignored = values.graph.term(padding).when(greatest.equals(f64::NEG_INFINITY), 0);
            shared_among_winners(values, greatest, dy, &within, Some(ignored))
        });
    }
    if site.output_count == 1 {
        return Ok(vec![greatest.squeeze(&within)]);
    }
    let mut order = Vec::from_iter(0..x.rank());
    if site.flag("storage_order") {
        order[2..].reverse();
    }
    let places = windows(site.graph.positions(&x.transpose(&order).shape()).transpose(&order), &sweeps, i64::MAX);
    let first = arranged(places).when(winners(values, greatest), i64::MAX).reduce(Reduction::Min, &within);
    Ok(vec![greatest.squeeze(&within), first.squeeze(&within)])
}

fn average_pool<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let (x, sweeps) = (site.x(), pool_sweeps(site)?);
    let (arranged, within) = arrangement(&sweeps);
    let values = arranged(windows(x, &sweeps, 0));
    // The divisor is the same sum over ones, which reach into the stated padding if that counts.
    let counted = |&sweep: &Sweep| match site.flag("count_include_pad") {
        true => Sweep { extent: sweep.extent + sweep.before + sweep.after, before: 0, ..sweep },
        false => sweep,
    };
    let counted = Vec::from_iter(sweeps.iter().map(counted));
    let divisor = if counted.iter().all(|sweep| sweep.before == 0 && sweep.overhang() == 0) {
        x.scalar(values.length(&within))
    } else {
        let shape = Vec::from_iter([1, 1].into_iter().chain(counted.iter().map(|sweep| sweep.extent)));
        arranged(windows(x.scalar(1).expand(&shape), &counted, 0)).sum(&within)
    };
    Ok(vec![(values.sum(&within) / divisor).squeeze(&within)])
}
