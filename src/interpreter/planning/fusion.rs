//! Kernel fusion: a chain of elementwise kernels, and a reduction at its end, become one kernel with no temporaries.
//! On the CPU, a chain that follows a matrix product or a convolution becomes its epilogue.
//!
//! The same rules fuse the steps within one plan, and the queued tasks of consecutive operators.

use std::borrow::Cow;

use hashbrown::HashMap;
use smallvec::SmallVec;
use stoker_kernels::{Element, Expression, Fused, Kernel, Operation, Work};

use super::hash::FastHash;

/// A smaller product is still in the cache when the next kernel reads it.
const MIN_EPILOGUE_COUNT: usize = 1 << 15;
/// A chain runs in the place of its last member, so a product that joins one keeps its inputs alive until then. It may be
/// put off past so many other kernels.
const MAX_PRODUCT_DELAY: usize = 2;

/// An offset within a block of memory. `memory` identifies the block: an index in a plan, or an address in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MemoryRef {
    pub(crate) memory: usize,
    /// In bytes.
    pub(crate) offset: isize,
}

/// One step of a sequence, as fusion sees it. A step without a kernel is never fused.
pub(crate) struct FusionNode<'a> {
    pub(crate) kernel: Option<&'a Kernel>,
    pub(crate) inputs: SmallVec<[MemoryRef; 3]>,
    pub(crate) output: usize,
    /// How many reads of the output there are or may yet be, within the sequence and beyond it.
    pub(crate) uses: usize,
    pub(crate) is_on_cpu: bool,
}

/// Where a member of a [`Chain`] gets an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum InputSource {
    /// The result of this earlier member.
    Member(usize),
    /// This input of the fused kernel.
    External(usize),
}

/// Nodes that can run as one kernel, which replaces the last of them. A matrix product is the first member, and
/// its factors are the first two inputs.
pub(crate) struct Chain {
    pub(crate) members: Vec<usize>,
    /// The fused kernel's inputs, each as a node and one of its inputs.
    pub(crate) inputs: Vec<(usize, usize)>,
    /// For each input of each member, in order.
    pub(crate) input_sources: Vec<InputSource>,
}

fn expression(kernel: &Kernel) -> Option<Cow<'_, Expression>> {
    match &kernel.work {
        Work::Map(expression)
        | Work::Reduce(expression, ..)
        | Work::MatMulWithEpilogue(_, expression)
        | Work::ConvWithEpilogue(_, expression) => Some(Cow::Borrowed(expression)),
        _ if is_product(kernel) => {
            let mut identity = Expression::default();
            identity.push(Operation::Input(0), kernel.element);
            Some(Cow::Owned(identity))
        }
        _ => None,
    }
}

/// Whether it is a matrix product or a convolution, which can have an epilogue.
fn is_product(kernel: &Kernel) -> bool {
    match &kernel.work {
        Work::Fused(work) => {
            matches!(work.primitive, Fused::Conv(_) | Fused::PanelConv(_) | Fused::ConvInputGradient(_))
        }
        work => matches!(work, Work::MatMul(_) | Work::MatMulWithEpilogue(..) | Work::ConvWithEpilogue(..)),
    }
}

/// Convolutions and products with panels apply a bias and the like in their registers, which pays at any size.
fn gains_from_epilogue(product: &Kernel) -> bool {
    let is_plain = matches!(product.work, Work::MatMul(it) | Work::MatMulWithEpilogue(it, _) if !it.has_panels);
    !is_plain || product.count >= MIN_EPILOGUE_COUNT
}

/// A kernel that reads a block densely: the last node of its chain, and the count and type of the elements read.
type Reader = (usize, usize, Element);

/// Finds the chains, from the last node backwards. An elementwise kernel joins a chain if every reader of its output is
/// in that chain, and reads element `i` to compute element `i`.
pub(crate) fn find_chains(nodes: &[FusionNode<'_>]) -> Vec<Chain> {
    let mut readers = HashMap::<usize, (usize, Option<Reader>), FastHash>::default();
    let mut members = vec![Vec::new(); nodes.len()];
    // For each chain, bounds on its instructions and its inputs.
    let mut sizes = vec![(0, 0); nodes.len()];
    // For each chain, the matrix product that it follows.
    let mut products = vec![None; nodes.len()];
    for (position, node) in nodes.iter().enumerate().rev() {
        let is_product = node.kernel.is_some_and(is_product);
        let may_fuse = |kernel: &&Kernel| !is_product || (node.is_on_cpu && gains_from_epilogue(kernel));
        let fusable = node.kernel.filter(may_fuse).and_then(|kernel| Some((kernel, expression(kernel)?.0.len())));
        let mut last = position;
        if let Some((kernel, instructions)) = fusable {
            sizes[position] = (instructions, node.inputs.len());
            if let Some(&(reads, Some((end, count, element)))) = readers.get(&node.output)
                && match is_product {
                    // The epilogue overwrites the product.
                    true => {
                        nodes[end]
                            .kernel
                            .is_some_and(|last| matches!(last.work, Work::Map(_)) && last.element == element)
                            && products[end].is_none()
                            && end - position <= members[end].len() + 1 + MAX_PRODUCT_DELAY
                    }
                    false => matches!(kernel.work, Work::Map(_)),
                }
                && (reads, count, element) == (node.uses, kernel.count, kernel.element)
                && let grown = (sizes[end].0 + instructions - reads, sizes[end].1 + node.inputs.len() - reads)
                && grown.0 <= Expression::MAX_INSTRUCTIONS
                && grown.1 <= Expression::MAX_INPUTS
            {
                (last, sizes[end]) = (end, grown);
                if is_product { products[end] = Some(position) } else { members[end].push(position) }
            }
        }
        for (index, read) in node.inputs.iter().enumerate() {
            let operand = fusable.filter(|_| !is_product).map(|(kernel, _)| &kernel.inputs[index]);
            let in_order = operand.filter(|operand| read.offset == 0 && operand.view.is_dense());
            let reader = in_order.map(|operand| (last, operand.view.count(), operand.element));
            let (reads, only) = readers.entry(read.memory).or_insert((0, reader));
            *reads += 1;
            only.take_if(|only| Some(*only) != reader);
        }
    }
    members.iter_mut().zip(products).for_each(|(members, product)| members.extend(product));
    let found = members.into_iter().enumerate().filter(|(_, earlier)| !earlier.is_empty());
    found.map(|(last, earlier)| Chain::new(nodes, earlier.into_iter().rev().chain([last]).collect())).collect()
}

impl Chain {
    fn new(nodes: &[FusionNode<'_>], members: Vec<usize>) -> Self {
        let (mut inputs, mut input_sources) = (Vec::new(), Vec::new());
        let operand = |(node, index): (usize, usize)| {
            (nodes[node].inputs[index], nodes[node].kernel.map(|kernel| &kernel.inputs[index]))
        };
        let factors = if nodes[members[0]].kernel.is_some_and(is_product) { 2 } else { 0 };
        for &node in &members {
            for (index, read) in nodes[node].inputs.iter().enumerate() {
                let member = members.iter().position(|&member| nodes[member].output == read.memory);
                input_sources.push(member.map(InputSource::Member).unwrap_or_else(|| {
                    let known =
                        (factors..inputs.len()).find(|&source| operand(inputs[source]) == operand((node, index)));
                    InputSource::External(known.unwrap_or_else(|| {
                        inputs.push((node, index));
                        inputs.len() - 1
                    }))
                }));
            }
        }
        Self { members, inputs, input_sources }
    }

    pub(crate) fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }

    pub(crate) fn kernel(&self, nodes: &[FusionNode<'_>]) -> Kernel {
        let kernel_of = |node: usize| nodes[node].kernel.expect("only kernels are chained");
        let (mut fused, mut results, mut input_sources) = (Expression::default(), Vec::new(), &self.input_sources[..]);
        let mut loaded = vec![None; self.inputs.len()];
        for &member in &self.members {
            let mut renamed = Vec::<u16>::new();
            for instruction in &expression(kernel_of(member)).expect("only expressions are chained").0 {
                let mut push = |operation| fused.push(operation, instruction.element);
                renamed.push(match instruction.operation {
                    Operation::Input(input) => match input_sources[usize::from(input)] {
                        InputSource::Member(member) => results[member],
                        InputSource::External(source) => {
                            *loaded[source].get_or_insert_with(|| push(Operation::Input(source as u16)))
                        }
                    },
                    Operation::Apply(function, mut arguments) => {
                        let used = &mut arguments[..function.arity()];
                        used.iter_mut().for_each(|argument| *argument = renamed[usize::from(*argument)]);
                        push(Operation::Apply(function, arguments))
                    }
                    other => push(other),
                });
            }
            results.extend(renamed.last());
            input_sources = &input_sources[nodes[member].inputs.len()..];
        }
        let last = kernel_of(self.last());
        Kernel {
            work: match (&kernel_of(self.members[0]).work, &last.work) {
                (&Work::MatMul(shapes) | &Work::MatMulWithEpilogue(shapes, _), _) => {
                    Work::MatMulWithEpilogue(shapes, fused)
                }
                (Work::Fused(work) | Work::ConvWithEpilogue(work, _), _) => Work::ConvWithEpilogue(work.clone(), fused),
                (_, &Work::Reduce(_, reduction, lines)) => Work::Reduce(fused, reduction, lines),
                _ => Work::Map(fused),
            },
            inputs: self.inputs.iter().map(|&(node, index)| kernel_of(node).inputs[index].clone()).collect(),
            element: last.element,
            count: last.count,
        }
    }
}
