//! Work that moves elements to or from places that indices or regions give.

use super::block::{Block, call};
use super::instruction_set::InstructionSet;
use super::strided::{self, Buffer, copy_row};
use super::team::{Team, pieces, share};
use super::{Failure, Memory, Plan, functions};
use crate::{Axis, Combine, Element, Function, Kernel, Lines, Region, View};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many indices or elements are in hand at once.
const BATCH: usize = 512;

/// The positions of `[outer, picks, inner]`, in *runs* of neighbours that have one index.
struct Picks {
    lines: Lines,
    picks: usize,
    /// The positions in a run.
    run: usize,
    /// Has an index for each run.
    indices: View,
}

impl Picks {
    fn new(lines: Lines, picks: usize, indices: &View) -> Self {
        match indices.axes() {
            [outer @ .., Axis { extent, stride: 0 }] if extent % lines.inner == 0 => {
                let last = Axis { extent: extent / lines.inner, stride: 0 };
                Self { lines, picks, run: lines.inner, indices: View::new(outer.iter().copied().chain([last])) }
            }
            _ => Self { lines, picks, run: 1, indices: indices.clone() },
        }
    }

    /// Visits some runs with their numbers and the places that they name, or stops at one whose index is bad.
    #[inline(always)]
    unsafe fn visit(
        &self,
        memory: &Memory,
        runs: Range<usize>,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<(), usize> {
        let Lines { length, inner, .. } = self.lines;
        let mut buffer = Buffer::<{ BATCH * 8 }>::new();
        let (row, mut column) = (runs.start * self.run / inner, runs.start * self.run % inner);
        let (mut outer, mut pick) = (row / self.picks, row % self.picks);
        for (first, count) in pieces(runs, BATCH) {
            let indices = strided::load(&self.indices, 8, memory.input(1), first, count, buffer.start()).cast::<i64>();
            for number in 0..count {
                let index = indices.add(number).read();
                let index = if index < 0 { index + length as i64 } else { index } as u64;
                if index >= length as u64 {
                    return Err(first + number);
                }
                visit(first + number, (outer * length + index as usize) * inner + column);
                column += self.run;
                if column == inner {
                    (column, pick) = (0, pick + 1);
                    if pick == self.picks {
                        (pick, outer) = (0, outer + 1);
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn failure(&self, memory: &Memory, run: usize) -> Failure {
        let index = memory.input(1).cast::<i64>().offset(self.indices.offset(run)).read();
        Failure::Index { index, length: self.lines.length }
    }
}

pub(super) struct Gather(Picks);

impl Gather {
    pub fn new(kernel: &Kernel, lines: Lines, picks: usize) -> Self {
        Self(Picks::new(lines, picks, &kernel.inputs[1].view))
    }
}

impl Plan for Gather {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        let (picks, size) = (&self.0, kernel.element.size());
        let bytes = picks.run * size;
        let first_bad = AtomicUsize::new(usize::MAX);
        share(team, kernel.count / picks.run, bytes.saturating_mul(50).saturating_add(2000), &|runs| {
            let (input, output) = (memory.input(0), memory.output_at(0));
            let copy = |run: usize, place: usize| copy_row(input.add(place * size), output.add(run * bytes), bytes);
            if let Err(run) = picks.visit(&memory, runs, copy) {
                first_bad.fetch_min(run, Ordering::Relaxed);
            }
        });
        match first_bad.into_inner() {
            usize::MAX => Ok(()),
            run => Err(picks.failure(&memory, run)),
        }
    }
}

pub(super) struct Scatter {
    picks: Picks,
    /// None replaces.
    combine: Option<Block>,
}

impl Scatter {
    pub fn new(set: InstructionSet, kernel: &Kernel, lines: Lines, picks: usize, combine: Combine) -> Self {
        let function = match combine {
            Combine::Replace => None,
            Combine::Add => Some(Function::Add),
            Combine::Mul => Some(Function::Mul),
            Combine::Max => Some(Function::Max),
            Combine::Min => Some(Function::Min),
        };
        let combine = function.map(|function| functions::block(set, function, kernel.element, kernel.element));
        Self { picks: Picks::new(lines, picks, &kernel.inputs[1].view), combine }
    }
}

impl Plan for Scatter {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        let (picks, size, updates) = (&self.picks, kernel.element.size(), &kernel.inputs[2].view);
        copy_all(&kernel.inputs[0].view, kernel.element, &memory, 0, 0, team);
        let mut buffer = Buffer::<{ BATCH * 16 }>::new();
        let (total, mut held, mut values) = (updates.count(), 0..0, std::ptr::null());
        let scatter = |run: usize, place: usize| {
            for (done, count) in pieces(0..picks.run, BATCH) {
                let first = run * picks.run + done;
                if first + count > held.end {
                    held = first..total.min(first + BATCH);
                    values = strided::load(updates, size, memory.input(2), first, held.len(), buffer.start());
                }
                let (source, target) =
                    (values.add((first - held.start) * size), memory.output_at((place + done) * size));
                match self.combine {
                    Some(block) => call(block, target, [target.cast_const(), source], count),
                    None => copy_row(source, target, count * size),
                }
            }
        };
        picks.visit(&memory, 0..total / picks.run, scatter).map_err(|run| picks.failure(&memory, run))
    }
}

pub(super) struct Assemble(pub Vec<Region>);

impl Plan for Assemble {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        let size = kernel.element.size();
        for (number, (region, input)) in self.0.iter().zip(&kernel.inputs).enumerate() {
            if region.view.is_dense() {
                copy_all(&input.view, kernel.element, &memory, number, region.start, team);
                continue;
            }
            share(team, region.view.count(), 50 * size, &|positions| {
                let mut buffer = Buffer::<{ BATCH * 16 }>::new();
                for (first, count) in pieces(positions, BATCH * 16 / size) {
                    let values = strided::load(&input.view, size, memory.input(number), first, count, buffer.start());
                    strided::store(&region.view, size, memory.output_at(region.start * size), first, count, values);
                }
            });
        }
        Ok(())
    }
}

/// Copies an input to the output, from a place on.
unsafe fn copy_all(view: &View, element: Element, memory: &Memory, input: usize, place: usize, team: &dyn Team) {
    let size = element.size();
    share(team, view.count(), 40 * size, &|positions| {
        let target = memory.output_at((place + positions.start) * size);
        strided::copy(view, size, memory.input(input), positions.start, positions.len(), target);
    });
}
