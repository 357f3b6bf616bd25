//! Operators that combine the elements along axes.

use stoker_kernels::Reduction;

use crate::dtype::Dtype;
use crate::error::bail;
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::Kind::{Flag, Int, Ints};
use crate::interpreter::ops::operator::Types::{Arithmetic, Numbers, Ordered, Reals};
use crate::interpreter::ops::operator::{Operator, Outputs};
use crate::interpreter::ops::site::{Site, axes, axis};
use crate::interpreter::ops::term::Term;

const REDUCE: &[Attribute] = &[("axes", Ints), ("keepdims", Flag(true)), ("noop_with_empty_axes", Flag(false))];
const SEARCH: &[Attribute] = &[("axis", Int(Some(0))), ("keepdims", Flag(true)), ("select_last_index", Flag(false))];

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("ReduceSum", "data #axes?", Arithmetic, |s| reduce(s, Reduction::Sum)).with(REDUCE).primitive(),
    Operator::new("ReduceProd", "data #axes?", Numbers, |s| reduce(s, Reduction::Product)).with(REDUCE).primitive(),
    Operator::new("ReduceMax", "data #axes?", Ordered, |s| reduce(s, Reduction::Max)).with(REDUCE).primitive(),
    Operator::new("ReduceMin", "data #axes?", Ordered, |s| reduce(s, Reduction::Min)).with(REDUCE).primitive(),
    Operator::new("ReduceMean", "data #axes?", Arithmetic, |s| over_axes(s, mean)).with(REDUCE).widening(),
    Operator::new("ArgMax", "data", Ordered, |s| search(s, |last| Reduction::ArgMax { last }))
        .with(SEARCH)
        .primitive()
        .flat(),
    Operator::new("ArgMin", "data", Ordered, |s| search(s, |last| Reduction::ArgMin { last }))
        .with(SEARCH)
        .primitive()
        .flat(),
    Operator::new("CumSum", "x #axis", Arithmetic, running_sum)
        .with(&[("exclusive", Flag(false)), ("reverse", Flag(false))])
        .primitive(),
    Operator::new("GlobalAveragePool", "X", Reals, global_average).widening(),
];

fn reduce<'g>(site: &Site<'g, '_>, reduction: Reduction) -> Outputs<'g> {
    over_axes(site, |x, axes| x.reduce(reduction, axes))
}

fn over_axes<'g>(site: &Site<'g, '_>, reduce: impl Fn(Term<'g>, &[usize]) -> Term<'g>) -> Outputs<'g> {
    let x = site.x();
    let mut axes = axes(&site.list(1)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !site.flag("noop_with_empty_axes") {
        axes.extend(0..x.rank());
    }
    axes.sort_unstable();
    let reduced = reduce(x, &axes);
    Ok(vec![if site.flag("keepdims") { reduced } else { reduced.squeeze(&axes) }])
}

/// The mean of integers is exact, and rounds towards zero.
fn mean<'g>(x: Term<'g>, axes: &[usize]) -> Term<'g> {
    let (dtype, count) = (x.dtype(), x.length(axes));
    if !dtype.is_integer() {
        return x.mean(axes);
    }
    let is_short = count < 1 << 31;
    if dtype.size() < 8 && is_short {
        return x.cast(Dtype::Int64).mean(axes).cast(dtype);
    }
    // No type holds the sum. But `sum - count * estimate` fits in 64 bits, so it comes out right although both wrap.
    let x = if dtype == Dtype::Uint64 { x } else { x.cast(Dtype::Int64) };
    let estimate = if is_short { (x / count).sum(axes) } else { x.cast(Dtype::Float64).mean(axes).cast(x.dtype()) };
    let residual = (x.sum(axes) - estimate * count).cast(Dtype::Int64);
    let (near, remainder) = (estimate + (residual / count).cast(x.dtype()), residual % count);
    let (is_high, is_low) = (near.above(0) & remainder.below(0), near.below(0) & remainder.above(0));
    (near - is_high.cast(x.dtype()) + is_low.cast(x.dtype())).cast(dtype)
}

fn search<'g>(site: &Site<'g, '_>, reduction: fn(bool) -> Reduction) -> Outputs<'g> {
    let (x, axis) = (site.x(), site.axis()?);
    if x.shape()[axis] == 0 {
        bail!(Argument, "axis {axis} of {} has no element to choose", x.description());
    }
    let found = x.reduce(reduction(site.flag("select_last_index")), &[axis]);
    Ok(vec![if site.flag("keepdims") { found } else { found.squeeze(&[axis]) }])
}

fn running_sum<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let axis = axis(site.integer(1)?.unwrap_or_default(), site.x().rank())?;
    let turned = |x: Term<'g>| if site.flag("reverse") { x.reversed(axis) } else { x };
    let mut x = turned(site.x());
    if site.flag("exclusive") {
        let mut shift = vec![(0, 0); x.rank()];
        shift[axis] = (1, -1);
        x = x.pad(&shift, 0);
    }
    Ok(vec![turned(x.scan(axis))])
}

fn global_average<'g>(site: &Site<'g, '_>) -> Outputs<'g> {
    let x = site.ranked(0, 2)?;
    Ok(vec![x.mean(&Vec::from_iter(2..x.rank()))])
}
