//! The caller's thread pool, and how work is split among its threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
pub(super) const MIN_PARALLEL_TIME: Picoseconds = 16_000_000;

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
    share_out(threads, parts, &|_, part| work(start(part)..start(part + 1)));
}

/// Calls `work` with each number below `parts`, after a number below `threads.size()` that no other thread is using.
///
/// Each thread starts with a contiguous share of the parts, and then steals from the others'. So it mostly works on the
/// memory that it had in the kernel before, which is still in its own cache.
pub(super) fn share_out(threads: &dyn ThreadPool, parts: usize, work: &(dyn Fn(usize, usize) + Sync)) {
    const MAX_SHARES: usize = 32;
    let (workers, claimed) = (threads.size().min(parts), [const { AtomicUsize::new(0) }; MAX_SHARES]);
    let shares = workers.min(MAX_SHARES);
    threads.run(workers, &|worker| {
        for number in (worker..worker + shares).map(|number| number % shares) {
            let Range { start, end } = share(number, shares, parts, 1);
            let claims = std::iter::repeat_with(|| start + claimed[number].fetch_add(1, Relaxed));
            claims.take_while(|&part| part < end).for_each(|part| work(worker, part));
        }
    });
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

/// The `part`-th of `parts` nearly equal ranges that cover `0..count`. Each starts at a multiple of `unit`.
pub(super) fn share(part: usize, parts: usize, count: usize, unit: usize) -> Range<usize> {
    let bound = |part: usize| (count.div_ceil(unit) * part / parts * unit).min(count);
    bound(part)..bound(part + 1)
}
