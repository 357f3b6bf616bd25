//! Gather, scatter and assemble: kernels that move elements by indices or to regions.

use super::block::{BlockFn, ScalarFn, call, scalar_fn};
use super::functions::{self, AddFn, MaxFn, MinFn, MulFn};
use super::instruction_set::InstructionSet;
use super::number::with_type;
use super::parallel::{ThreadPool, chunks, parallel_for};
use super::strided::{self, StackBuffer, copy_row};
use super::{Algorithm, KernelError, Pointers};
use crate::{Axis, Combine, Function, Kernel, Lines, Region, View};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many indices or elements are buffered at once.
const BATCH: usize = 512;
/// Threads share the rows of a scatter only if each gets this much of every row.
const MIN_STRIP_BYTES: usize = 512;
/// How much of an assembly's output is finished at a time. It stays in the first-level cache.
const SLAB_BATCH_BYTES: usize = 16 << 10;

/// The indices of a gather or scatter, `[outer, index_count, inner]`, in *runs* of positions that share one index. If
/// the indices are broadcast over `inner`, as in an embedding lookup, a run is a whole row. Otherwise it is one
/// element.
struct IndexRuns {
    lines: Lines,
    index_count: usize,
    /// The positions in a run.
    run: usize,
    /// Has an index for each run.
    indices: View,
}

/// Consecutive runs whose offsets in the data are `origin + index * inner + number * step`.
#[derive(Clone, Copy)]
struct Segment {
    /// The number of the first run.
    first: usize,
    count: usize,
    indices: *const i64,
    origin: usize,
    step: usize,
    lines: Lines,
}

impl Segment {
    /// Calls `visit` with each run's number in the segment and its offset in the data. Stops at an index that is out of
    /// range, and returns that run's number among all runs.
    #[inline(always)]
    unsafe fn visit(self, mut visit: impl FnMut(usize, usize)) -> Result<(), usize> {
        let Lines { length, inner, .. } = self.lines;
        for number in 0..self.count {
            let mut index = self.indices.add(number).read() as usize;
            if index >= length {
                std::hint::cold_path();
                // A negative index counts from the end.
                index = index.wrapping_add(length);
                if index >= length {
                    return Err(self.first + number);
                }
            }
            visit(number, self.origin + if inner == 1 { index } else { index * inner + number * self.step });
        }
        Ok(())
    }
}

impl IndexRuns {
    fn new(lines: Lines, index_count: usize, indices: &View) -> Self {
        match indices.axes() {
            [outer @ .., Axis { extent, stride: 0 }] if extent % lines.inner == 0 => {
                let last = Axis { extent: extent / lines.inner, stride: 0 };
                Self { lines, index_count, run: lines.inner, indices: View::new(outer.iter().copied().chain([last])) }
            }
            _ => Self { lines, index_count, run: 1, indices: indices.clone() },
        }
    }

    /// Cuts runs into segments, and visits those until one fails.
    #[inline(always)]
    unsafe fn segments(
        &self,
        pointers: &Pointers,
        runs: Range<usize>,
        mut visit: impl FnMut(Segment) -> Result<(), usize>,
    ) -> Result<(), usize> {
        let lines @ Lines { length, inner, .. } = self.lines;
        let mut buffer = StackBuffer::<{ BATCH * 8 }>::new();
        // A segment ends with its row of indices, or with its plane if each row has a single index.
        let (step, longest, in_plane) =
            if self.run == inner { (0, self.index_count, 1) } else { (1, inner, self.index_count) };
        let (row, mut column) = (runs.start / longest, runs.start % longest);
        let (mut plane, mut row) = (row / in_plane, row % in_plane);
        for (mut first, mut left) in chunks(runs, BATCH) {
            let mut indices = strided::load(&self.indices, 8, pointers.input(1), first, left, buffer.start()).cast();
            while left > 0 {
                let (count, origin) = (left.min(longest - column), plane * length * inner + column * step);
                visit(Segment { first, count, indices, origin, step, lines })?;
                (first, left, indices, column) = (first + count, left - count, indices.add(count), column + count);
                if column == longest {
                    (column, row, plane) = if row + 1 == in_plane { (0, 0, plane + 1) } else { (0, row + 1, plane) };
                }
            }
        }
        Ok(())
    }

    /// Calls `work` as [`parallel_for`] does, and reports the first run for which any call failed.
    unsafe fn in_parallel(
        &self,
        pointers: &Pointers,
        threads: &dyn ThreadPool,
        (count, each): (usize, usize),
        work: &(dyn Fn(Range<usize>) -> Result<(), usize> + Sync),
    ) -> Result<(), KernelError> {
        let first_bad = AtomicUsize::new(usize::MAX);
        parallel_for(threads, count, each, &|items| {
            if let Err(run) = work(items) {
                first_bad.fetch_min(run, Ordering::Relaxed);
            }
        });
        match first_bad.into_inner() {
            usize::MAX => Ok(()),
            run => {
                let index = pointers.input(1).cast::<i64>().offset(self.indices.offset(run)).read();
                Err(KernelError::Index { index, length: self.lines.length })
            }
        }
    }
}

/// Moves the elements of a segment whose runs are single elements. It takes the source and the target, of which one is
/// the data, and the other has an element for each run.
type SegmentFn = unsafe fn(&Segment, *const u8, *mut u8) -> Result<(), usize>;

unsafe fn gather_elements<T: Copy>(segment: &Segment, data: *const u8, output: *mut u8) -> Result<(), usize> {
    let (data, output) = (data.cast::<T>(), output.cast::<T>());
    segment.visit(|number, offset| output.add(number).write_unaligned(data.add(offset).read_unaligned()))
}

unsafe fn scatter_elements<T: Copy, F: ScalarFn<A = T, B = T, C = (), Output = T>>(
    segment: &Segment,
    updates: *const u8,
    data: *mut u8,
) -> Result<(), usize> {
    segment.visit(|number, offset| {
        let (target, update) = (data.cast::<T>().add(offset), updates.cast::<T>().add(number).read_unaligned());
        target.write_unaligned(F::at::<false>(target.read_unaligned(), update, ()));
    })
}

scalar_fn!(ReplaceFn<T: Copy>(_old: T, new: T) -> T = new);

pub(super) struct Gather {
    indices: IndexRuns,
    elements: SegmentFn,
}

impl Gather {
    pub fn new(kernel: &Kernel, lines: Lines, index_count: usize) -> Self {
        let elements: SegmentFn = with_type!(bits kernel.element.size(), T => gather_elements::<T>);
        Self { indices: IndexRuns::new(lines, index_count, &kernel.inputs[1].view), elements }
    }
}

impl Algorithm for Gather {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (indices, size) = (&self.indices, kernel.element.size());
        let bytes = indices.run * size;
        let work = (kernel.count / indices.run, bytes.saturating_mul(50).saturating_add(700));
        indices.in_parallel(&pointers, threads, work, &|runs| {
            indices.segments(&pointers, runs, |segment| {
                let (data, output) = (pointers.input(0), pointers.output_at(segment.first * bytes));
                if indices.run == 1 {
                    return (self.elements)(&segment, data, output);
                }
                segment.visit(|number, offset| copy_row(data.add(offset * size), output.add(number * bytes), bytes))
            })
        })
    }
}

pub(super) struct Scatter {
    indices: IndexRuns,
    elements: SegmentFn,
    /// Combines rows. It is `None` for `Combine::Replace`.
    rows: Option<BlockFn>,
}

impl Scatter {
    pub fn new(set: InstructionSet, kernel: &Kernel, lines: Lines, index_count: usize, combine: Combine) -> Self {
        let element = kernel.element;
        macro_rules! each {
            ($family:ident $key:expr, $scalar_fn:ident) => {
                with_type!($family $key, T => scatter_elements::<T, $scalar_fn<T>> as SegmentFn)
            };
        }
        let (function, elements) = match combine {
            Combine::Replace => (None, each!(bits element.size(), ReplaceFn)),
            Combine::Add => (Some(Function::Add), each!(ordered element, AddFn)),
            Combine::Mul => (Some(Function::Mul), each!(ordered element, MulFn)),
            Combine::Max => (Some(Function::Max), each!(ordered element, MaxFn)),
            Combine::Min => (Some(Function::Min), each!(ordered element, MinFn)),
        };
        let rows = function.map(|function| functions::block(set, function, element, element));
        Self { indices: IndexRuns::new(lines, index_count, &kernel.inputs[1].view), elements, rows }
    }

    /// Applies some `columns` of the updates in some rows, which are numbered over `[outer, index_count]`.
    unsafe fn apply(
        &self,
        kernel: &Kernel,
        pointers: &Pointers,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<(), usize> {
        let (indices, inner, size) = (&self.indices, self.indices.lines.inner, kernel.element.size());
        let (mut buffer, mut held, mut values) = (StackBuffer::<{ BATCH * 16 }>::new(), 0..0, std::ptr::null());
        // Loads ahead as far as `end`, so that short rows share a load.
        let mut updates = |first: usize, count: usize, end: usize| {
            if first + count > held.end {
                held = first..end.min(first + BATCH);
                values =
                    strided::load(&kernel.inputs[2].view, size, pointers.input(2), first, held.len(), buffer.start());
            }
            values.add((first - held.start) * size)
        };
        let is_whole = columns.len() == inner;
        if indices.run == 1 {
            return chunks(rows, if is_whole { usize::MAX } else { 1 }).try_for_each(|(row, count)| {
                let end = (row + count - 1) * inner + columns.end;
                indices.segments(pointers, row * inner + columns.start..end, |segment| {
                    (self.elements)(&segment, updates(segment.first, segment.count, end), pointers.output_at(0))
                })
            });
        }
        indices.segments(pointers, rows.clone(), |segment| {
            segment.visit(|number, offset| {
                let start = (segment.first + number) * inner;
                let end = if is_whole { rows.end * inner } else { start + columns.end };
                for (column, count) in chunks(columns.clone(), BATCH) {
                    let (source, target) =
                        (updates(start + column, count, end), pointers.output_at((offset + column) * size));
                    match self.rows {
                        Some(block) => call(block, target, [target.cast_const(), source], count),
                        None => copy_row(source, target, count * size),
                    }
                }
            })
        })
    }
}

impl Algorithm for Scatter {
    /// Each line belongs to one thread, so its updates keep their order.
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let IndexRuns { lines: Lines { outer, inner, .. }, index_count, run, .. } = self.indices;
        let size = kernel.element.size();
        parallel_for(threads, kernel.count, 40 * size, &|part| {
            let target = pointers.output_at(part.start * size);
            strided::copy(&kernel.inputs[0].view, size, pointers.input(0), part.start, part.len(), target);
        });
        let each = (index_count * inner).saturating_mul(50 * size + 1000 / run);
        let strips = (inner * size / MIN_STRIP_BYTES).min(threads.size());
        if outer >= strips {
            return self.indices.in_parallel(&pointers, threads, (outer, each), &|planes| {
                self.apply(kernel, &pointers, planes.start * index_count..planes.end * index_count, 0..inner)
            });
        }
        self.indices.in_parallel(&pointers, threads, (strips, each.saturating_mul(outer) / strips), &|numbers| {
            let columns = numbers.start * inner / strips..numbers.end * inner / strips;
            self.apply(kernel, &pointers, 0..outer * index_count, columns)
        })
    }
}

pub(super) struct Assemble(pub Vec<Region>);

impl Assemble {
    /// Into how many equal *slabs* the output can be cut, so that the same fraction of each region lies in each.
    fn slab_count(&self, count: usize) -> usize {
        let slabs = |region: &Region| {
            let (outermost, within) = region.view.axes().split_first()?;
            let reach = |sign: isize| -> isize {
                within.iter().map(|axis| (axis.stride * sign).max(0) * (axis.extent as isize - 1)).sum()
            };
            let start = region.start as isize;
            let is_inside = start >= reach(-1) && start + reach(1) < outermost.stride;
            (is_inside && outermost.extent * outermost.stride as usize == count).then_some(outermost.extent)
        };
        self.0.iter().map(|region| slabs(region).unwrap_or(1)).fold(count, greatest_common_divisor)
    }

    /// Copies some positions of an input to its region.
    unsafe fn place(&self, kernel: &Kernel, pointers: &Pointers, number: usize, positions: Range<usize>) {
        let (region, view, size) = (&self.0[number], &kernel.inputs[number].view, kernel.element.size());
        let (input, output) = (pointers.input(number), pointers.output_at(region.start * size));
        if region.view.is_dense() {
            return strided::copy(
                view,
                size,
                input,
                positions.start,
                positions.len(),
                output.add(positions.start * size),
            );
        }
        let mut buffer = StackBuffer::<{ BATCH * 16 }>::new();
        for (first, count) in chunks(positions, if view.is_dense() { usize::MAX } else { BATCH * 16 / size }) {
            let values = strided::load(view, size, input, first, count, buffer.start());
            strided::store(&region.view, size, output, first, count, values);
        }
    }
}

impl Algorithm for Assemble {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (size, regions) = (kernel.element.size(), self.0.iter().enumerate());
        // Regions that interleave share cache lines, so a large output is finished a few slabs at a time.
        let batch_bytes = SLAB_BATCH_BYTES.max(self.0.len() << 11);
        let slabs = if kernel.count * size > batch_bytes { self.slab_count(kernel.count) } else { 1 };
        if slabs < 4 * threads.size() {
            for (number, region) in regions {
                let place = |positions| self.place(kernel, &pointers, number, positions);
                parallel_for(threads, region.view.count(), 50 * size, &place);
            }
            return Ok(());
        }
        let slab_bytes = kernel.count / slabs * size;
        parallel_for(threads, slabs, slab_bytes.saturating_mul(50), &|numbers| {
            for (first, count) in chunks(numbers, batch_bytes.div_ceil(slab_bytes)) {
                for (number, region) in regions.clone() {
                    let each = region.view.count() / slabs;
                    self.place(kernel, &pointers, number, first * each..(first + count) * each);
                }
            }
        });
        Ok(())
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
