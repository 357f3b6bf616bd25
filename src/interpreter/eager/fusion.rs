//! Joining a chain of elementwise kernels, and a reduction at its end, into one that stores no temporaries.
//!
//! The same rules serve the steps of one plan and the tasks that wait for the worker.

use hashbrown::HashMap;
use smallvec::SmallVec;
use stoker_kernels::{Element, Expression, Kernel, Operation, Work};

use super::layout::Hashing;

/// A place in some memory, which any number may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Read {
    pub(super) memory: usize,
    /// In bytes.
    pub(super) offset: isize,
}

/// One piece of work in a sequence.
pub(super) struct Link<'a> {
    pub(super) kernel: Option<&'a Kernel>,
    pub(super) inputs: SmallVec<[Read; 3]>,
    pub(super) output: usize,
    /// How many reads of the output there are or may yet be, within the sequence and beyond it.
    pub(super) uses: usize,
}

/// Where a member of a [`Chain`] gets an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Wire {
    Member(usize),
    Source(usize),
}

/// Links that can run as one kernel, in the place of the last.
pub(super) struct Chain {
    pub(super) members: Vec<usize>,
    /// The fused kernel's inputs, each as a link and one of its inputs.
    pub(super) sources: Vec<(usize, usize)>,
    /// For each input of each member, in order.
    pub(super) wires: Vec<Wire>,
}

fn expression(kernel: &Kernel) -> Option<&Expression> {
    match &kernel.work {
        Work::Map(expression) | Work::Reduce(expression, ..) => Some(expression),
        _ => None,
    }
}

/// A reader that takes a memory's elements in order: the last link of its chain, and how many it takes of what type.
type Reader = (usize, usize, Element);

/// A map joins a chain if that has all its readers, and each reads position for position.
pub(super) fn chains(links: &[Link<'_>]) -> Vec<Chain> {
    let mut readers = HashMap::<usize, (usize, Option<Reader>), Hashing>::default();
    let mut members = vec![Vec::new(); links.len()];
    // For each chain, bounds on its instructions and its inputs.
    let mut sizes = vec![(0, 0); links.len()];
    for (place, link) in links.iter().enumerate().rev() {
        let fusable = link.kernel.and_then(|kernel| Some((kernel, expression(kernel)?.0.len())));
        let mut last = place;
        if let Some((kernel, instructions)) = fusable {
            sizes[place] = (instructions, link.inputs.len());
            if let Some(&(reads, Some((end, count, element)))) = readers.get(&link.output)
                && matches!(kernel.work, Work::Map(_))
                && (reads, count, element) == (link.uses, kernel.count, kernel.element)
                && let grown = (sizes[end].0 + instructions - reads, sizes[end].1 + link.inputs.len() - reads)
                && grown.0 <= Expression::MAX_INSTRUCTIONS
                && grown.1 <= Expression::MAX_INPUTS
            {
                (last, sizes[end]) = (end, grown);
                members[end].push(place);
            }
        }
        for (index, read) in link.inputs.iter().enumerate() {
            let operand = fusable.map(|(kernel, _)| &kernel.inputs[index]);
            let in_order = operand.filter(|operand| read.offset == 0 && operand.view.is_dense());
            let reader = in_order.map(|operand| (last, operand.view.count(), operand.element));
            let (reads, only) = readers.entry(read.memory).or_insert((0, reader));
            *reads += 1;
            only.take_if(|only| Some(*only) != reader);
        }
    }
    let chains = members.into_iter().enumerate().filter(|(_, earlier)| !earlier.is_empty());
    chains.map(|(last, earlier)| Chain::new(links, earlier.into_iter().rev().chain([last]).collect())).collect()
}

impl Chain {
    fn new(links: &[Link<'_>], members: Vec<usize>) -> Self {
        let (mut sources, mut wires) = (Vec::new(), Vec::new());
        let operand = |(link, index): (usize, usize)| {
            (links[link].inputs[index], links[link].kernel.map(|kernel| &kernel.inputs[index]))
        };
        for &link in &members {
            for (index, read) in links[link].inputs.iter().enumerate() {
                let member = members.iter().position(|&member| links[member].output == read.memory);
                wires.push(member.map(Wire::Member).unwrap_or_else(|| {
                    let known = sources.iter().position(|&source| operand(source) == operand((link, index)));
                    Wire::Source(known.unwrap_or_else(|| {
                        sources.push((link, index));
                        sources.len() - 1
                    }))
                }));
            }
        }
        Self { members, sources, wires }
    }

    pub(super) fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }

    pub(super) fn kernel(&self, links: &[Link<'_>]) -> Kernel {
        let kernel_of = |link: usize| links[link].kernel.expect("only kernels are chained");
        let (mut fused, mut results, mut wires) = (Expression::default(), Vec::new(), &self.wires[..]);
        let mut loaded = vec![None; self.sources.len()];
        for &member in &self.members {
            let mut renamed = Vec::<u16>::new();
            for instruction in &expression(kernel_of(member)).expect("only expressions are chained").0 {
                let mut push = |operation| fused.push(operation, instruction.element);
                renamed.push(match instruction.operation {
                    Operation::Input(input) => match wires[usize::from(input)] {
                        Wire::Member(member) => results[member],
                        Wire::Source(source) => {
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
            wires = &wires[links[member].inputs.len()..];
        }
        let last = kernel_of(self.last());
        Kernel {
            work: match last.work {
                Work::Reduce(_, reduction, lines) => Work::Reduce(fused, reduction, lines),
                _ => Work::Map(fused),
            },
            inputs: self.sources.iter().map(|&(link, index)| kernel_of(link).inputs[index].clone()).collect(),
            element: last.element,
            count: last.count,
        }
    }
}
