//! From an operator's primitives to kernels. Views become strides, and narrow types are widened for arithmetic.

use std::sync::Arc;

use smallvec::SmallVec;
use stoker_kernels::{
    Combine, Element, Expression, Function, Kernel, Lines, MatMul, Operand, Operation, Reduction, Region, Scalar, Work,
};

use super::action::CustomCall;
use super::fusion::Read;
use super::layout::{self, Layout};
use crate::interpreter::ops::{self, Description, Lowered, Node, Placement, Primitive, Shape};

/// Memory that a plan reads or writes. [`Read::memory`] indexes a list of them.
#[derive(Clone)]
pub(super) enum Cell {
    /// The operator's input of the same index.
    Input,
    Constant(Arc<[u8]>),
    Seed(Option<i64>),
    /// This many bytes, which a step writes.
    Computed(usize),
}

pub(super) enum Job {
    Kernel(Kernel),
    Custom(CustomCall),
}

pub(super) struct Draft {
    pub(super) job: Job,
    pub(super) inputs: SmallVec<[Read; 3]>,
    pub(super) outputs: SmallVec<[usize; 1]>,
}

/// A value, as a view of a cell.
#[derive(Clone)]
pub(super) struct Placed {
    pub(super) read: Read,
    element: Element,
    shape: Shape,
    pub(super) strides: Shape,
}

impl Placed {
    fn dense(memory: usize, element: Element, shape: &[i64]) -> Self {
        Self { read: Read { memory, offset: 0 }, element, shape: shape.into(), strides: layout::dense_strides(shape) }
    }

    fn operand(&self) -> Operand {
        Operand { element: self.element, view: layout::view(&self.shape, &self.strides) }
    }

    fn viewed(&self, shape: &[i64], strides: Shape) -> Self {
        Self { shape: shape.into(), strides, ..*self }
    }

    fn permuted(&self, axes: &[usize]) -> Self {
        let pick = |of: &Shape| axes.iter().map(|&axis| of[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), ..*self }
    }
}

fn count(shape: &[i64]) -> usize {
    if shape.contains(&0) { 0 } else { shape.iter().product::<i64>() as usize }
}

fn lines(shape: &[i64], first: usize, last: usize) -> Lines {
    Lines { outer: count(&shape[..first]), length: count(&shape[first..=last]), inner: count(&shape[last + 1..]) }
}

/// The offset, in elements, and the strides of a placement within a tensor that has these strides.
fn within(placement: &Placement, strides: &[i64]) -> (i64, Shape) {
    let start = placement.starts.iter().zip(strides).map(|(start, stride)| start * stride).sum();
    // A step that overflows belongs to an axis of one element.
    (start, placement.steps.iter().zip(strides).map(|(step, stride)| step.wrapping_mul(*stride)).collect())
}

#[derive(Default)]
pub(super) struct Planner {
    pub(super) cells: Vec<Cell>,
    pub(super) drafts: Vec<Draft>,
}

impl Planner {
    /// Drafts every step, and gives the outputs.
    pub(super) fn plan(&mut self, lowered: &Lowered, inputs: &[Option<Arc<Layout>>]) -> Vec<Placed> {
        let mut values = vec![None; lowered.values.len()];
        self.cells.resize(inputs.len(), Cell::Input);
        for (memory, (value, layout)) in lowered.inputs.iter().zip(inputs).enumerate() {
            if let (Some(value), Some(Layout { description, strides, .. })) = (value, layout.as_deref()) {
                let dense = Placed::dense(memory, ops::element(description.dtype), &description.shape);
                values[*value] = Some(Placed { strides: strides.clone(), ..dense });
            }
        }
        let placed = |values: &[Option<Placed>], value: usize| values[value].clone().expect("nodes are in order");
        for node in &lowered.nodes {
            match node {
                Node::Primitive(primitive, inputs, output) => {
                    let inputs: Vec<_> = inputs.iter().map(|&input| placed(&values, input)).collect();
                    values[*output] = Some(self.primitive(primitive, &inputs, &lowered.values[*output]));
                }
                Node::Custom { custom, attributes, inputs, outputs } => {
                    let described = |&value: &usize| lowered.values[value].clone();
                    let call = CustomCall {
                        custom: custom.clone(),
                        attributes: attributes.clone(),
                        inputs: inputs.iter().map(|input| input.as_ref().map(described)).collect(),
                        outputs: outputs.iter().map(described).collect(),
                    };
                    let inputs =
                        inputs.iter().flatten().map(|&input| self.dense(&placed(&values, input)).read).collect();
                    let mut cells = SmallVec::new();
                    for (&value, description) in outputs.iter().zip(&call.outputs) {
                        let cell = Cell::Computed(description.bytes());
                        let output = self.cell(cell, ops::element(description.dtype), &description.shape);
                        cells.push(output.read.memory);
                        values[value] = Some(output);
                    }
                    self.drafts.push(Draft { job: Job::Custom(call), inputs, outputs: cells });
                }
            }
        }
        lowered.outputs.iter().map(|&output| placed(&values, output)).collect()
    }

    fn cell(&mut self, cell: Cell, element: Element, shape: &[i64]) -> Placed {
        self.cells.push(cell);
        Placed::dense(self.cells.len() - 1, element, shape)
    }

    fn kernel(&mut self, work: Work, inputs: &[&Placed], element: Element, shape: &[i64]) -> Placed {
        let output = self.cell(Cell::Computed(count(shape).saturating_mul(element.size())), element, shape);
        let operands = inputs.iter().map(|input| input.operand()).collect();
        self.drafts.push(Draft {
            job: Job::Kernel(Kernel { work, inputs: operands, element, count: count(shape) }),
            inputs: inputs.iter().map(|input| input.read).collect(),
            outputs: [output.read.memory].into(),
        });
        output
    }

    /// Reads a value in an expression, as a constant if it is one.
    fn load<'a>(&self, value: &'a Placed, expression: &mut Expression, inputs: &mut Vec<&'a Placed>) -> u16 {
        let operation = match &self.cells[value.read.memory] {
            Cell::Constant(bytes) if value.operand().view.is_uniform() => {
                Operation::Constant(Scalar::new(&bytes[value.read.offset as usize..][..value.element.size()]))
            }
            _ => {
                inputs.push(value);
                Operation::Input(inputs.len() as u16 - 1)
            }
        };
        expression.push(operation, value.element)
    }

    /// A dense copy in another type, or the same one.
    fn copy(&mut self, value: &Placed, element: Element) -> Placed {
        let (mut expression, mut inputs) = (Expression::default(), Vec::new());
        let loaded = self.load(value, &mut expression, &mut inputs);
        expression.cast(loaded, element);
        self.kernel(Work::Map(expression), &inputs, element, &value.shape)
    }

    fn cast(&mut self, value: &Placed, element: Element) -> Placed {
        if value.element == element { value.clone() } else { self.copy(value, element) }
    }

    pub(super) fn dense(&mut self, value: &Placed) -> Placed {
        let is_dense = count(&value.shape) == 0 || value.operand().view.is_dense();
        if is_dense { value.clone() } else { self.copy(value, value.element) }
    }

    fn widened(&mut self, value: &Placed) -> Placed {
        self.cast(value, value.element.widened())
    }

    fn primitive(&mut self, primitive: &Primitive, inputs: &[Placed], output: &Description) -> Placed {
        let (element, shape) = (ops::element(output.dtype), &output.shape[..]);
        if count(shape) == 0 {
            return self.cell(Cell::Constant([].into()), element, shape);
        }
        let result = match *primitive {
            Primitive::Constant(ref bytes) => self.cell(Cell::Constant(bytes.clone()), element, shape),
            Primitive::Seed(seed) => self.cell(Cell::Seed(seed), element, shape),
            Primitive::Positions => {
                let mut expression = Expression::default();
                expression.push(Operation::Position, element);
                self.kernel(Work::Map(expression), &[], element, shape)
            }
            Primitive::Map(Function::Cast) | Primitive::Relabel => inputs[0].clone(),
            Primitive::Map(function) => self.map(function, inputs, element, shape),
            Primitive::Reshape => match layout::reshaped(&inputs[0].operand().view, shape) {
                Some(strides) => inputs[0].viewed(shape, strides),
                None => self.dense(&inputs[0]).viewed(shape, layout::dense_strides(shape)),
            },
            Primitive::Transpose(ref axes) => inputs[0].permuted(axes),
            Primitive::Expand => {
                let (input, mut strides) = (&inputs[0], Shape::from_elem(0, shape.len() - inputs[0].shape.len()));
                let kept = |(&extent, &stride): (&i64, &i64)| if extent == 1 { 0 } else { stride };
                strides.extend(input.shape.iter().zip(&input.strides).map(kept));
                input.viewed(shape, strides)
            }
            Primitive::Slice(ref placement) => {
                let (start, strides) = within(placement, &inputs[0].strides);
                let mut slice = inputs[0].viewed(shape, strides);
                slice.read.offset += start as isize * element.size() as isize;
                slice
            }
            Primitive::Windows { axis, step, dilation } => {
                let mut strides = inputs[0].strides.clone();
                strides.push(strides[axis].wrapping_mul(dilation));
                strides[axis] = strides[axis].wrapping_mul(step);
                inputs[0].viewed(shape, strides)
            }
            Primitive::Assemble(ref placements) => self.assemble(placements, inputs, element, shape),
            Primitive::Reduce { reduction, ref axes } => self.reduce(reduction, axes, &inputs[0], shape),
            Primitive::Scan { axis } => self.scan(axis, &inputs[0]),
            Primitive::Rows(function) => self.along_dense(
                Work::Rows { function, length: shape.last().map_or(1, |&last| last as usize) },
                &inputs[0],
            ),
            Primitive::Gather { axis, in_bounds } => {
                let work = Work::Gather {
                    lines: lines(&inputs[0].shape, axis, axis),
                    index_count: shape[axis] as usize,
                    in_bounds,
                };
                let data = self.dense(&inputs[0]);
                self.kernel(work, &[&data, &inputs[1]], element, shape)
            }
            Primitive::Scatter { .. } if count(&inputs[1].shape) == 0 => inputs[0].clone(),
            Primitive::Scatter { axis, in_bounds, combine } => {
                let (lines, index_count) = (lines(shape, axis, axis), inputs[1].shape[axis] as usize);
                let wide = if combine == Combine::Replace { element } else { element.widened() };
                let (data, updates) = (self.cast(&inputs[0], wide), self.cast(&inputs[2], wide));
                self.kernel(
                    Work::Scatter { lines, index_count, in_bounds, combine },
                    &[&data, &inputs[1], &updates],
                    wide,
                    shape,
                )
            }
            Primitive::MatMul => self.product(&inputs[0], &inputs[1], shape),
        };
        self.cast(&result, element)
    }

    fn map(&mut self, function: Function, arguments: &[Placed], element: Element, shape: &[i64]) -> Placed {
        use Function::*;
        let is_arithmetic = !matches!(function, Not | And | Or | Where | Random);
        let (mut expression, mut inputs, mut loaded) = (Expression::default(), Vec::new(), [0; 3]);
        for (argument, loaded) in arguments.iter().zip(&mut loaded) {
            *loaded = self.load(argument, &mut expression, &mut inputs);
            if is_arithmetic {
                *loaded = expression.cast(*loaded, argument.element.widened());
            }
        }
        let is_wide = is_arithmetic && !matches!(function, Equal | Less | LessOrEqual);
        let result =
            expression.push(Operation::Apply(function, loaded), if is_wide { element.widened() } else { element });
        expression.cast(result, element);
        self.kernel(Work::Map(expression), &inputs, element, shape)
    }

    fn assemble(&mut self, placements: &[Placement], inputs: &[Placed], element: Element, shape: &[i64]) -> Placed {
        let whole = layout::dense_strides(shape);
        let parts = inputs.iter().zip(placements).filter(|(input, _)| count(&input.shape) != 0);
        let (inputs, regions): (Vec<_>, _) = parts
            .map(|(input, placement)| {
                let (start, strides) = within(placement, &whole);
                (input, Region { start: start as usize, view: layout::view(&input.shape, &strides) })
            })
            .unzip();
        self.kernel(Work::Assemble(regions), &inputs, element, shape)
    }

    fn reduce(&mut self, reduction: Reduction, axes: &[usize], input: &Placed, shape: &[i64]) -> Placed {
        let rank = input.shape.len();
        let (reduced, kept): (Vec<_>, Vec<_>) =
            (0..rank).filter(|&axis| input.shape[axis] != 1).partition(|axis| axes.contains(axis));
        let (input, lines) = match (reduced.first(), reduced.last()) {
            (Some(&first), Some(&last)) if !kept.iter().any(|axis| (first..last).contains(axis)) => {
                (input.clone(), lines(&input.shape, first, last))
            }
            _ => {
                let lines = Lines { outer: count(shape), length: count(&input.shape) / count(shape), inner: 1 };
                (input.permuted(&[kept, reduced].concat()), lines)
            }
        };
        let (mut expression, mut inputs) = (Expression::default(), Vec::new());
        let loaded = self.load(&input, &mut expression, &mut inputs);
        expression.cast(loaded, input.element.widened());
        let is_index = matches!(reduction, Reduction::ArgMax { .. } | Reduction::ArgMin { .. });
        let element = if is_index { Element::I64 } else { expression.element() };
        self.kernel(Work::Reduce(expression, reduction, lines), &inputs, element, shape)
    }

    fn scan(&mut self, axis: usize, input: &Placed) -> Placed {
        let part = match input.element {
            Element::C64 => Element::F32,
            Element::C128 => Element::F64,
            _ => return self.along_dense(Work::Scan(lines(&input.shape, axis, axis)), input),
        };
        // Complex numbers are summed as reals, with their two parts on a new last axis.
        let (read, shape) = (self.dense(input).read, [&input.shape[..], &[2]].concat());
        let sums = self.scan(axis, &Placed { read, ..Placed::dense(read.memory, part, &shape) });
        Placed::dense(sums.read.memory, input.element, &input.shape)
    }

    fn along_dense(&mut self, work: Work, input: &Placed) -> Placed {
        let wide = self.widened(input);
        let dense = self.dense(&wide);
        self.kernel(work, &[&dense], dense.element, &dense.shape)
    }

    fn product(&mut self, a: &Placed, b: &Placed, shape: &[i64]) -> Placed {
        let [a, b] = [a, b].map(|factor| self.widened(factor));
        let lead = shape.len() - 2;
        let [mut starts_a, mut starts_b] = [&a, &b].map(|of| of.viewed(&of.shape[..lead], of.strides[..lead].into()));
        let mut product = MatMul {
            batch: count(&shape[..lead]),
            m: shape[lead] as usize,
            n: shape[lead + 1] as usize,
            k: a.shape[lead + 1] as usize,
            strides: [&a, &b].map(|of| [of.strides[lead] as isize, of.strides[lead + 1] as isize]),
        };
        // One tall product packs the shared matrix once.
        if starts_b.operand().view.is_uniform()
            && let [rows] = layout::view(&a.shape[..=lead], &a.strides[..=lead]).axes()
        {
            (product.batch, product.m, product.strides[0][0]) = (1, rows.extent, rows.stride);
            [starts_a, starts_b] = [&a, &b].map(|of| of.viewed(&[], Shape::new()));
        }
        self.kernel(Work::MatMul(product), &[&starts_a, &starts_b], a.element, shape)
    }
}
