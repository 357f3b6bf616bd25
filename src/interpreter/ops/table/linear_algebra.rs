//! Tensor contractions and determinants.

use std::collections::BTreeMap;

use stoker_kernels::{Function, Reduction};

use crate::error::{Result, bail, error};
use crate::interpreter::ops::SliceSpec;
use crate::interpreter::ops::attributes::AttributeType::{Required, Text};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::{Arithmetic, Reals};

/// `Einsum` looks for the cheapest pair among this many operands.
const MAX_PLANNED_OPERANDS: usize = 16;
/// The elimination is unrolled, into some tens of nodes for each row.
const MAX_DETERMINANT_ROWS: i64 = 1024;

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Einsum", "Inputs*", Arithmetic, einsum).with_attributes(&[("equation", Required(&Text))]).replaceable(),
    OpDef::new("Det", "X", Reals, determinant).widening().replaceable(),
];

/// An axis's name in an equation: a letter's code, or in an ellipsis -1 for the last axis, -2 for the one before, and so
/// on. Rising order is that of an implicit output.
type Label = i32;

/// The letters before a term's ellipsis, and those after it if it has one.
struct Term(Vec<Label>, Option<Vec<Label>>);

impl Term {
    fn parse(text: &str) -> Result<Self> {
        let letters = |part: &str| match part.chars().find(|letter| !letter.is_ascii_alphabetic()) {
            Some(other) => {
                bail!(Argument, "the term {text:?} has {other:?}, but may have only letters and one \"...\"")
            }
            None => Ok(part.bytes().map(Label::from).collect()),
        };
        Ok(match text.split_once("...") {
            Some((before, after)) => Self(letters(before)?, Some(letters(after)?)),
            None => Self(letters(text)?, None),
        })
    }

    /// Its labels, if its ellipsis stands for this many axes.
    fn labels(&self, hidden: usize) -> Vec<Label> {
        let rest = self.1.iter().flat_map(|after| (-(hidden as Label)..0).chain(after.iter().copied()));
        self.0.iter().copied().chain(rest).collect()
    }
}

/// A tensor with a different label for each axis.
struct Operand<'g> {
    value: Var<'g>,
    labels: Vec<Label>,
}

impl<'g> Operand<'g> {
    /// Takes the diagonal of repeated labels, and drops the axes of extent 1, which broadcast.
    fn new(mut value: Var<'g>, mut labels: Vec<Label>) -> Result<Self> {
        while let Some((first, second)) =
            (0..labels.len()).find_map(|axis| Some((labels[..axis].iter().position(|&it| it == labels[axis])?, axis)))
        {
            let (extent, last) = (value.shape()[first], labels.len() - 1);
            if value.shape()[second] != extent {
                bail!(Argument, "{} has no diagonal, as a repeated label has two extents", value.description());
            }
            let square = value.move_axis(second, last).move_axis(first, last);
            let flat = square.reshape(&[&square.shape()[..last - 1], &[extent * extent]].concat());
            value = flat.slice(SliceSpec::along(last, last - 1, 0, extent + 1), &flat.shape_with(last - 1, extent));
            labels.remove(second);
            labels[first..].rotate_left(1);
        }
        let (unit, long): (Vec<usize>, Vec<usize>) = (0..labels.len()).partition(|&axis| value.shape()[axis] == 1);
        Ok(Self { value: value.squeeze(&unit), labels: long.into_iter().map(|axis| labels[axis]).collect() })
    }

    /// Sums over the labels that are not needed.
    fn summed(self, is_needed: impl Fn(&Label) -> bool) -> Self {
        let axes = Vec::from_iter((0..self.labels.len()).filter(|&axis| !is_needed(&self.labels[axis])));
        Self {
            value: self.value.sum(&axes).squeeze(&axes),
            labels: self.labels.into_iter().filter(is_needed).collect(),
        }
    }

    /// The tensor with an axis for each group of labels. A label that it lacks has extent 1.
    fn arranged<'a>(&self, groups: impl Iterator<Item = &'a [Label]> + Clone) -> Var<'g> {
        let axes = |group: &'a [Label]| group.iter().filter_map(|label| self.labels.iter().position(|it| it == label));
        let shape = Vec::from_iter(groups.clone().map(|group| self.value.length(&Vec::from_iter(axes(group)))));
        self.value.transpose(&Vec::from_iter(groups.flat_map(axes))).reshape(&shape)
    }

    /// Multiplies, and sums over the shared labels that are not needed, as one batched matrix product.
    fn contracted(self, other: Self, is_needed: impl Fn(&Label) -> bool, extents: &BTreeMap<Label, i64>) -> Self {
        let (shared, rows): (Vec<Label>, Vec<Label>) = self.labels.iter().partition(|it| other.labels.contains(it));
        let columns = Vec::from_iter(other.labels.iter().copied().filter(|label| !shared.contains(label)));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.into_iter().partition(is_needed);
        let labels = [&batch[..], &rows, &columns].concat();
        let left = self.arranged(batch.chunks(1).chain([&rows[..], &inner[..]]));
        let right = other.arranged(batch.chunks(1).chain([&inner[..], &columns[..]]));
        let product = match (inner.is_empty(), rows.is_empty() && columns.is_empty()) {
            (true, _) => left * right,
            // A batch of dot products is faster as a reduction.
            (_, true) => {
                (left.widened() * right.matrix_transpose().widened()).sum(&[batch.len() + 1]).cast(left.dtype())
            }
            _ => left.matmul(right),
        };
        Self { value: product.reshape(&Vec::from_iter(labels.iter().map(|label| extents[label]))), labels }
    }
}

fn einsum<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let equation: String = ctx.text("equation").split_whitespace().collect();
    let (terms, result) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    if terms.split(',').count() != ctx.inputs.len() {
        bail!(Argument, "the equation {equation:?} does not have one term for each of {} inputs", ctx.inputs.len());
    }
    let (mut operands, mut extents, mut uses) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for (index, (text, value)) in terms.split(',').zip(ctx.present_inputs()).enumerate() {
        let term = Term::parse(text)?;
        let labels = term.labels(value.rank().saturating_sub(term.labels(0).len()));
        if labels.len() != value.rank() {
            bail!(Argument, "input {index} is {}, which does not fit the term {text:?}", value.description());
        }
        for (&label, extent) in labels.iter().zip(value.shape()) {
            *uses.entry(label).or_insert(0) += 1;
            match extents.entry(label).or_insert(extent) {
                known @ 1 => *known = extent,
                known if extent == 1 || extent == *known => {}
                known => bail!(Argument, "in {equation:?}, extent {extent} of input {index} meets an earlier {known}"),
            }
        }
        operands.push(Operand::new(value, labels)?);
    }
    let output = match result {
        Some(text) => Term::parse(text)?.labels(extents.range(..0).count()),
        None => uses.into_iter().filter(|&(label, uses)| label < 0 || uses == 1).map(|(label, _)| label).collect(),
    };
    let extent =
        |(axis, label): (usize, &Label)| extents.get(label).filter(|_| !output[..axis].contains(label)).copied();
    let shape = output.iter().enumerate().map(extent).collect::<Option<Vec<_>>>().ok_or_else(|| {
        error!(Argument, "the output of {equation:?} may have only letters of the inputs, and each only once")
    })?;

    while operands.len() > 1 {
        let (first, second) = cheapest_pair(&operands, &extents);
        let (b, a) = (operands.remove(second), operands.remove(first));
        let is_needed = |label: &Label| output.contains(label) || operands.iter().any(|it| it.labels.contains(label));
        let a = a.summed(|label| is_needed(label) || b.labels.contains(label));
        let b = b.summed(|label| is_needed(label) || a.labels.contains(label));
        // The product is dense if the output's last axis comes from its right factor.
        let is_reversed = output.last().is_some_and(|last| a.labels.contains(last) && !b.labels.contains(last));
        let (a, b) = if is_reversed { (b, a) } else { (a, b) };
        let product = a.contracted(b, is_needed, &extents);
        ctx.graph.check()?;
        operands.push(product);
    }
    let last = operands.remove(0).summed(|label| output.contains(label));
    Ok(vec![last.arranged(output.chunks(1)).reshape(&shape)])
}

/// The two operands whose product takes the fewest multiplications.
fn cheapest_pair(operands: &[Operand<'_>], extents: &BTreeMap<Label, i64>) -> (usize, usize) {
    let cost = |&(first, second): &(usize, usize)| {
        let (a, b) = (&operands[first].labels, &operands[second].labels);
        let labels = a.iter().chain(b.iter().filter(|label| !a.contains(label)));
        labels.fold(1, |cost: i64, label| cost.saturating_mul(extents[label]))
    };
    let seconds = 1..operands.len().min(MAX_PLANNED_OPERANDS);
    seconds.flat_map(|second| (0..second).map(move |first| (first, second))).min_by_key(cost).unwrap_or((0, 1))
}

/// Gaussian elimination with complete pivoting. Only a zero matrix has a zero pivot then, so the gradient is the matrix
/// of cofactors even for a singular input.
fn determinant<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let (x, shape) = (ctx.input_with_min_rank(0, 2)?, ctx.x().shape());
    let (batch, order) = (&shape[..x.rank() - 2], shape[x.rank() - 1]);
    if shape[x.rank() - 2] != order {
        bail!(Argument, "X is {}, but its matrices must be square", x.description());
    }
    if order > MAX_DETERMINANT_ROWS {
        bail!(Limit, "X is {}, but its matrices may have at most {MAX_DETERMINANT_ROWS} rows", x.description());
    }
    let count = batch.iter().product();
    let (mut rest, mut product) = (x.reshape(&[count, order, order]), x.scalar(1).expand(&[count, 1, 1]));
    for size in (1..=order).rev() {
        let best = rest.unary(Function::Abs).reduce(Reduction::ArgMax { last: false }, &[1, 2]);
        let (row, column) = (best / size, best % size);
        let except = |axis: usize, chosen: Var<'g>| {
            let index = ctx.graph.positions(&[size - 1]).along_axis(axis, 3);
            index.where_(index.less(chosen), index + 1)
        };
        let (top, below) = (rest.gather(1, row, true), rest.gather(1, except(1, row), true));
        let (pivot, columns) = (top.gather(2, column, true), except(2, column));
        let factors = below.gather(2, column, true) / pivot.masked_fill(pivot.equal(0), 1);
        rest = below.gather(2, columns, true) - factors * top.gather(2, columns, true);
        product = product * pivot.where_(((row + column) % 2).equal(0), -pivot);
    }
    Ok(vec![product.reshape(batch)])
}
