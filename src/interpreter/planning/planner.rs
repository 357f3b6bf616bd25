//! From an operator's primitives to kernels. Views become strides, and narrow types are widened for arithmetic.

use std::sync::Arc;

use smallvec::SmallVec;
use stoker_kernels::{
    Combine, Element, Expression, Function, Fused, FusedWork, Kernel, KernelQuery, Layouts, Lines, MatMul, Operation,
    Reduction, Region, Scalar, Strided, Work, cpu,
};

use super::action::CustomKernel;
use super::fusion::MemoryRef;
use super::layout::{self, Layout};
use super::strided_value::{StridedValue, common_order, permuted};
use crate::interpreter::ops::{self, Description, Lowered, Node, Primitive, Shape, SliceSpec};

/// A block of memory that a plan reads or writes. [`MemoryRef::memory`] indexes a list of them.
#[derive(Clone)]
pub(crate) enum StorageSpec {
    /// The operator's input of the same index.
    Input,
    Constant(Arc<[u8]>),
    /// The next key of the random sequence that has this seed, or of the default sequence.
    Seed(Option<i64>),
    /// This many bytes, which a step writes.
    Computed(usize),
}

pub(crate) enum DraftAction {
    Kernel(Kernel),
    Custom(CustomKernel),
}

/// A step that pruning and fusion may still change.
pub(crate) struct DraftStep {
    pub(crate) action: DraftAction,
    pub(crate) inputs: SmallVec<[MemoryRef; 3]>,
    pub(crate) outputs: SmallVec<[usize; 1]>,
}

fn count(shape: &[i64]) -> usize {
    if shape.contains(&0) { 0 } else { shape.iter().product::<i64>() as usize }
}

fn lines(shape: &[i64], first: usize, last: usize) -> Lines {
    Lines { outer: count(&shape[..first]), length: count(&shape[first..=last]), inner: count(&shape[last + 1..]) }
}

/// The offset, in elements, and the strides of a slice within a tensor that has these strides.
fn place_within(slice: &SliceSpec, strides: &[i64]) -> (i64, Shape) {
    let start = slice.starts.iter().zip(strides).map(|(start, stride)| start * stride).sum();
    // A step that overflows belongs to an axis of one element.
    (start, slice.steps.iter().zip(strides).map(|(step, stride)| step.wrapping_mul(*stride)).collect())
}

#[derive(Default)]
pub(crate) struct Planner {
    pub(crate) storages: Vec<StorageSpec>,
    pub(crate) drafts: Vec<DraftStep>,
    pub(crate) is_on_cpu: bool,
    /// Asks the device for kernels for fused primitives, if it has any.
    pub(crate) query: Option<KernelQuery>,
    /// Whether the user's policy forbids those kernels, and whether that has changed the plan.
    pub(crate) declines_kernels: bool,
    pub(crate) has_declined: bool,
}

impl Planner {
    /// Drafts the steps that compute every node, and returns the operator's outputs.
    pub(crate) fn plan(&mut self, lowered: &Lowered, inputs: &[Option<Arc<Layout>>]) -> Vec<StridedValue> {
        self.storages.resize(inputs.len(), StorageSpec::Input);
        let value = |(memory, layout): (usize, &Option<Arc<Layout>>)| {
            let layout @ Layout { description, strides, .. } = layout.as_deref()?;
            let dense = StridedValue::dense(memory, ops::element(description.dtype), &description.shape);
            Some(StridedValue { strides: strides.clone(), is_reordered: layout.is_reordered(), ..dense })
        };
        self.graph(lowered, inputs.iter().enumerate().map(value).collect())
    }

    fn graph(&mut self, lowered: &Lowered, inputs: Vec<Option<StridedValue>>) -> Vec<StridedValue> {
        let mut values = vec![None; lowered.values.len()];
        for (value, input) in lowered.inputs.iter().zip(inputs) {
            if let Some(value) = value {
                values[*value] = input;
            }
        }
        let strided =
            |values: &[Option<StridedValue>], value: usize| values[value].clone().expect("nodes are in order");
        for node in &lowered.nodes {
            match node {
                Node::Primitive(primitive, inputs, output) => {
                    let inputs: Vec<_> = inputs.iter().map(|&input| strided(&values, input)).collect();
                    values[*output] = Some(self.in_memory_order(primitive, &inputs, &lowered.values[*output]));
                }
                Node::Fused { primitive, decomposition, inputs, outputs } => {
                    let inputs = inputs.iter().map(|&input| strided(&values, input)).collect();
                    let results = self.fused(primitive, decomposition, inputs);
                    outputs.iter().zip(results).for_each(|(&output, result)| values[output] = Some(result));
                }
                Node::Custom { custom, attributes, inputs, outputs } => {
                    let described = |&value: &usize| lowered.values[value].clone();
                    let call = CustomKernel {
                        custom: custom.clone(),
                        attributes: attributes.clone(),
                        inputs: inputs.iter().map(|input| input.as_ref().map(described)).collect(),
                        outputs: outputs.iter().map(described).collect(),
                    };
                    let inputs =
                        inputs.iter().flatten().map(|&input| self.dense(&strided(&values, input)).location).collect();
                    let mut storages = SmallVec::new();
                    for (&value, description) in outputs.iter().zip(&call.outputs) {
                        let storage = StorageSpec::Computed(description.bytes());
                        let output = self.add_storage(storage, ops::element(description.dtype), &description.shape);
                        storages.push(output.location.memory);
                        values[value] = Some(output);
                    }
                    self.drafts.push(DraftStep { action: DraftAction::Custom(call), inputs, outputs: storages });
                }
            }
        }
        lowered.outputs.iter().map(|&output| strided(&values, output)).collect()
    }

    fn add_storage(&mut self, storage: StorageSpec, element: Element, shape: &[i64]) -> StridedValue {
        self.storages.push(storage);
        StridedValue::dense(self.storages.len() - 1, element, shape)
    }

    fn add_kernel(&mut self, work: Work, inputs: &[&StridedValue], element: Element, shape: &[i64]) -> StridedValue {
        let output =
            self.add_storage(StorageSpec::Computed(count(shape).saturating_mul(element.size())), element, shape);
        let operands = inputs.iter().map(|input| input.operand()).collect();
        self.drafts.push(DraftStep {
            action: DraftAction::Kernel(Kernel { work, inputs: operands, element, count: count(shape) }),
            inputs: inputs.iter().map(|input| input.location).collect(),
            outputs: [output.location.memory].into(),
        });
        output
    }

    /// Reads a value in an expression, as a constant if it is one.
    fn load<'a>(
        &self,
        value: &'a StridedValue,
        expression: &mut Expression,
        inputs: &mut Vec<&'a StridedValue>,
    ) -> u16 {
        let operation = match &self.storages[value.location.memory] {
            StorageSpec::Constant(bytes) if value.operand().view.is_uniform() => {
                Operation::Constant(Scalar::new(&bytes[value.location.offset as usize..][..value.element.size()]))
            }
            _ => {
                inputs.push(value);
                Operation::Input(inputs.len() as u16 - 1)
            }
        };
        expression.push(operation, value.element)
    }

    /// A dense copy in another type, or the same one.
    fn copy(&mut self, value: &StridedValue, element: Element) -> StridedValue {
        let (mut expression, mut inputs) = (Expression::default(), Vec::new());
        let loaded = self.load(value, &mut expression, &mut inputs);
        expression.cast(loaded, element);
        self.add_kernel(Work::Map(expression), &inputs, element, &value.shape)
    }

    fn cast(&mut self, value: &StridedValue, element: Element) -> StridedValue {
        if value.element == element { value.clone() } else { self.copy(value, element) }
    }

    pub(crate) fn dense(&mut self, value: &StridedValue) -> StridedValue {
        let is_dense = count(&value.shape) == 0 || value.operand().view.is_dense();
        if is_dense { value.clone() } else { self.copy(value, value.element) }
    }

    /// A fused primitive, as the device's kernel if it has one, and otherwise as its decomposition.
    fn fused(&mut self, primitive: &Fused, decomposition: &Lowered, inputs: Vec<StridedValue>) -> Vec<StridedValue> {
        let outputs = Vec::from_iter(decomposition.outputs.iter().map(|&output| &decomposition.values[output]));
        let has_elements =
            inputs.iter().map(|it| &it.shape).chain(outputs.iter().map(|it| &it.shape)).all(|it| count(it) > 0);
        if let (Fused::PanelMatMul, [a, b], true) = (primitive, &inputs[..], has_elements && self.is_on_cpu)
            && (a.element, b.shape[2]) == (Element::F32, cpu::panel_width() as i64)
        {
            return vec![self.panel_matmul(a, b, &outputs[0].shape)];
        }
        let working = |element| if matches!(element, Element::F16 | Element::Bf16) { Element::F32 } else { element };
        let offer = |input: &StridedValue| Strided { element: working(input.element), ..input.strided() };
        let answer = self
            .query
            .filter(|_| has_elements)
            .and_then(|query| query(primitive, &Vec::from_iter(inputs.iter().map(offer))));
        self.has_declined |= self.declines_kernels && answer.is_some();
        let Some(Layouts { inputs: wanted, outputs: orders }) = answer.filter(|_| !self.declines_kernels) else {
            return self.graph(decomposition, inputs.into_iter().map(Some).collect());
        };
        let arrange = |(input, order): (&StridedValue, Option<Vec<usize>>)| match order {
            Some(order) => {
                let wide = self.cast(&input.permuted(&order), working(input.element));
                self.dense(&wide).restored_from(&order)
            }
            None => self.cast(input, working(input.element)),
        };
        let inputs = Vec::from_iter(inputs.iter().zip(wanted).map(arrange));
        let elements = outputs.iter().map(|output| ops::element(output.dtype));
        let mut results = Vec::new();
        for ((output, order), element) in outputs.iter().zip(&orders).zip(elements.clone().map(working)) {
            let storage = StorageSpec::Computed(output.count().saturating_mul(element.size()));
            results.push(self.add_storage(storage, element, &permuted(&output.shape, order)));
        }
        let restored = results.iter().zip(&orders).map(|(result, order)| result.restored_from(order).strided());
        let work = FusedWork {
            primitive: primitive.clone(),
            inputs: inputs.iter().map(offer).collect(),
            outputs: restored.collect(),
        };
        let (operands, first) = (inputs.iter().map(StridedValue::operand).collect(), &results[0]);
        let kernel = Kernel {
            work: Work::Fused(work.into()),
            inputs: operands,
            element: first.element,
            count: count(&first.shape),
        };
        self.drafts.push(DraftStep {
            action: DraftAction::Kernel(kernel),
            inputs: inputs.iter().map(|input| input.location).collect(),
            outputs: results.iter().map(|result| result.location.memory).collect(),
        });
        let narrowed = results.iter().zip(elements).map(|(result, element)| self.cast(result, element));
        narrowed.zip(&orders).map(|(result, order)| result.restored_from(order)).collect()
    }

    /// On the CPU, a primitive that treats its axes alike walks its inputs as they lie in memory, and leaves its output in
    /// that order. So an image stays channels-last between convolutions, and nothing is transposed needlessly.
    fn in_memory_order(
        &mut self,
        primitive: &Primitive,
        inputs: &[StridedValue],
        output: &Description,
    ) -> StridedValue {
        let is_symmetric = match primitive {
            Primitive::Reduce { reduction: Reduction::ArgMax { .. } | Reduction::ArgMin { .. }, axes } => {
                axes.len() == 1
            }
            _ => matches!(primitive, Primitive::Map(_) | Primitive::Reduce { .. } | Primitive::Assemble(_)),
        };
        let Some(order) = (self.is_on_cpu && is_symmetric).then(|| common_order(inputs)).flatten() else {
            return self.primitive(primitive, inputs, output);
        };
        let slice =
            |it: &SliceSpec| SliceSpec { starts: permuted(&it.starts, &order), steps: permuted(&it.steps, &order) };
        let reordered = match *primitive {
            Primitive::Reduce { reduction, ref axes } => Primitive::Reduce {
                reduction,
                axes: (0..order.len()).filter(|&it| axes.contains(&order[it])).collect(),
            },
            Primitive::Assemble(ref slices) => Primitive::Assemble(slices.iter().map(slice).collect()),
            _ => primitive.clone(),
        };
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.permuted(&order)));
        let output = Description { shape: permuted(&output.shape, &order), ..*output };
        self.primitive(&reordered, &inputs, &output).restored_from(&order)
    }

    fn primitive(&mut self, primitive: &Primitive, inputs: &[StridedValue], output: &Description) -> StridedValue {
        let (element, shape) = (ops::element(output.dtype), &output.shape[..]);
        if count(shape) == 0 {
            return self.add_storage(StorageSpec::Constant([].into()), element, shape);
        }
        let result = match *primitive {
            Primitive::Constant(ref bytes) => self.add_storage(StorageSpec::Constant(bytes.clone()), element, shape),
            Primitive::Seed(seed) => self.add_storage(StorageSpec::Seed(seed), element, shape),
            Primitive::Positions => {
                let mut expression = Expression::default();
                expression.push(Operation::Position, element);
                self.add_kernel(Work::Map(expression), &[], element, shape)
            }
            Primitive::Map(Function::Cast) | Primitive::Relabel => inputs[0].clone(),
            Primitive::Reinterpret => {
                // A complex number may be less aligned than another type of its size.
                let input = &inputs[0];
                let aligned =
                    if input.element == Element::C64 { self.copy(input, input.element) } else { input.clone() };
                StridedValue { element, ..aligned }
            }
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
            Primitive::Slice(ref slice) => {
                let (start, strides) = place_within(slice, &inputs[0].strides);
                let mut slice = inputs[0].viewed(shape, strides);
                slice.location.offset += start as isize * element.size() as isize;
                slice
            }
            Primitive::Windows { axis, step, dilation } => {
                let mut strides = inputs[0].strides.clone();
                strides.push(strides[axis].wrapping_mul(dilation));
                strides[axis] = strides[axis].wrapping_mul(step);
                inputs[0].viewed(shape, strides)
            }
            Primitive::Assemble(ref slices) => self.assemble(slices, inputs, element, shape),
            Primitive::Reduce { reduction, ref axes } => self.reduce(reduction, axes, &inputs[0], shape),
            Primitive::Scan { axis } => self.scan(axis, &inputs[0]),
            Primitive::Gather { axis, in_bounds } => {
                let work = Work::Gather {
                    lines: lines(&inputs[0].shape, axis, axis),
                    index_count: shape[axis] as usize,
                    in_bounds,
                };
                let data = self.dense(&inputs[0]);
                self.add_kernel(work, &[&data, &inputs[1]], element, shape)
            }
            Primitive::Scatter { .. } if count(&inputs[1].shape) == 0 => inputs[0].clone(),
            Primitive::Scatter { axis, in_bounds, combine } => {
                let (lines, index_count) = (lines(shape, axis, axis), inputs[1].shape[axis] as usize);
                let wide = if combine == Combine::Replace { element } else { element.widened() };
                let (data, updates) = (self.cast(&inputs[0], wide), self.cast(&inputs[2], wide));
                self.add_kernel(
                    Work::Scatter { lines, index_count, in_bounds, combine },
                    &[&data, &inputs[1], &updates],
                    wide,
                    shape,
                )
            }
            Primitive::MatMul => self.matmul([&inputs[0], &inputs[1]], element.widened(), shape),
        };
        self.cast(&result, element)
    }

    fn map(&mut self, function: Function, arguments: &[StridedValue], element: Element, shape: &[i64]) -> StridedValue {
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
        self.add_kernel(Work::Map(expression), &inputs, element, shape)
    }

    fn assemble(
        &mut self,
        slices: &[SliceSpec],
        inputs: &[StridedValue],
        element: Element,
        shape: &[i64],
    ) -> StridedValue {
        let whole = layout::dense_strides(shape);
        let parts = inputs.iter().zip(slices).filter(|(input, _)| count(&input.shape) != 0);
        let (inputs, regions): (Vec<_>, _) = parts
            .map(|(input, slice)| {
                let (start, strides) = place_within(slice, &whole);
                (input, Region { start: start as usize, view: layout::view(&input.shape, &strides) })
            })
            .unzip();
        self.add_kernel(Work::Assemble(regions), &inputs, element, shape)
    }

    fn reduce(&mut self, reduction: Reduction, axes: &[usize], input: &StridedValue, shape: &[i64]) -> StridedValue {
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
        self.add_kernel(Work::Reduce(expression, reduction, lines), &inputs, element, shape)
    }

    fn scan(&mut self, axis: usize, input: &StridedValue) -> StridedValue {
        let part = match input.element {
            Element::C64 => Element::F32,
            Element::C128 => Element::F64,
            _ => {
                let wide = self.cast(input, input.element.widened());
                let dense = self.dense(&wide);
                return self.add_kernel(
                    Work::Scan(lines(&input.shape, axis, axis)),
                    &[&dense],
                    dense.element,
                    &dense.shape,
                );
            }
        };
        // Complex numbers are summed as reals, with their two parts on a new last axis.
        let (location, shape) = (self.dense(input).location, [&input.shape[..], &[2]].concat());
        let sums = self.scan(axis, &StridedValue { location, ..StridedValue::dense(location.memory, part, &shape) });
        StridedValue::dense(sums.location.memory, input.element, &input.shape)
    }

    fn panel_matmul(&mut self, a: &StridedValue, panels: &StridedValue, shape: &[i64]) -> StridedValue {
        let [m, n, k] = [shape[0], shape[1], a.shape[1]].map(|extent| extent as usize);
        let (a, panels) =
            (if a.strides[1] == 1 && a.strides[0] >= 0 { a.clone() } else { self.dense(a) }, self.dense(panels));
        let strides = [[a.strides[0].max(0) as isize, 1], [panels.shape[2] as isize, 1]];
        let [a, panels] = [a, panels].map(|of| of.viewed(&[], Shape::new()));
        let work = Work::MatMul(MatMul { batch: 1, m, n, k, strides, has_panels: true });
        self.add_kernel(work, &[&a, &panels], Element::F32, shape)
    }

    fn matmul(&mut self, factors: [&StridedValue; 2], element: Element, shape: &[i64]) -> StridedValue {
        let is_direct = self.is_on_cpu && cpu::multiplies_directly(factors.map(|factor| factor.element), element);
        let [a, b] = factors.map(|factor| if is_direct { factor.clone() } else { self.cast(factor, element) });
        let lead = shape.len() - 2;
        let [mut starts_a, mut starts_b] = [&a, &b].map(|of| of.viewed(&of.shape[..lead], of.strides[..lead].into()));
        let mut matmul = MatMul {
            batch: count(&shape[..lead]),
            m: shape[lead] as usize,
            n: shape[lead + 1] as usize,
            k: a.shape[lead + 1] as usize,
            strides: [&a, &b].map(|of| [of.strides[lead] as isize, of.strides[lead + 1] as isize]),
            has_panels: false,
        };
        // A batch that shares its right operand becomes one tall multiplication, which packs that operand once.
        if starts_b.operand().view.is_uniform()
            && let [rows] = layout::view(&a.shape[..=lead], &a.strides[..=lead]).axes()
        {
            (matmul.batch, matmul.m, matmul.strides[0][0]) = (1, rows.extent, rows.stride);
            [starts_a, starts_b] = [&a, &b].map(|of| of.viewed(&[], Shape::new()));
        }
        self.add_kernel(Work::MatMul(matmul), &[&starts_a, &starts_b], element, shape)
    }
}
