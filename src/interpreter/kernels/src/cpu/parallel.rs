//! The caller's thread pool, and how work is split among its threads.

use std::ops::Range;

/// Threads that can run the parts of a kernel in parallel.
pub trait ThreadPool: Sync {
    /// The number of threads, counting the caller's.
    fn size(&self) -> usize;

    /// Calls `part` once with each number below `parts`, on any of the threads, and returns when all are done.
    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync));
}

/// Runs every part on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct SingleThread;

impl ThreadPool for SingleThread {
    fn size(&self) -> usize {
        1
    }

    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        (0..parts).for_each(part);
    }
}

/// A rough guess at how long work takes on one thread.
pub(super) type Picoseconds = usize;

/// Shorter work would be finished before a sleeping thread has woken.
pub(super) const MIN_PARALLEL_TIME: Picoseconds = 30_000_000;

/// How many parts to split work into. Each thread gets several, to balance the load if one starts late.
pub(super) fn part_count(threads: &dyn ThreadPool, time: Picoseconds) -> usize {
    if time < MIN_PARALLEL_TIME {
        return 1;
    }
    match threads.size() {
        0 | 1 => 1,
        size => (time / (MIN_PARALLEL_TIME / 4)).min(4 * size),
    }
}

/// Calls `work` in parallel with ranges that cover `0..count`. `each` is the estimated time of one item.
#[inline]
pub(super) fn parallel_for(
    threads: &dyn ThreadPool,
    count: usize,
    each: Picoseconds,
    work: &(dyn Fn(Range<usize>) + Sync),
) {
    let parts = part_count(threads, count.saturating_mul(each)).min(count);
    if parts == 1 {
        return work(0..count);
    }
    // If there are many items they may be small, so parts are multiples of 64 items, to avoid false sharing.
    let grain = if count >= 1024 * parts { 64 } else { 1 };
    let grains = count.div_ceil(grain);
    let start = |part: usize| ((grains / parts * part + part.min(grains % parts)) * grain).min(count);
    threads.run(parts, &|part| work(start(part)..start(part + 1)));
}

/// Splits a range into chunks of `max_length`, and a last one that may be shorter. Each is a start and a count.
#[inline]
pub(super) fn chunks(mut range: Range<usize>, max_length: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        let (start, count) = (range.start, range.len().min(max_length));
        range.start += count;
        (count > 0).then_some((start, count))
    })
}
