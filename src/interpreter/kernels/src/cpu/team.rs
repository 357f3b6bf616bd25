//! The threads that a caller lends, and how work is shared among them.

use std::ops::Range;

/// Threads that can share a routine's work.
pub trait Team: Sync {
    /// How many there are, with the caller's.
    fn size(&self) -> usize;

    /// Calls `part` once with each number below `parts`, on any of the threads, and returns when all are done.
    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync));
}

/// The calling thread and no other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alone;

impl Team for Alone {
    fn size(&self) -> usize {
        1
    }

    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        (0..parts).for_each(part);
    }
}

/// A rough guess at how long work takes on one thread.
pub(super) type Picoseconds = usize;

/// Shorter work is done by the time a sleeping helper arrives.
pub(super) const WORTH_SHARING: Picoseconds = 30_000_000;

/// Into how many parts to cut work. There are several for each thread, so that one that comes late holds nobody up.
pub(super) fn parts(team: &dyn Team, time: Picoseconds) -> usize {
    if time < WORTH_SHARING {
        return 1;
    }
    match team.size() {
        0 | 1 => 1,
        size => (time / (WORTH_SHARING / 4)).min(4 * size),
    }
}

/// Calls `work` with ranges that cover `0..count`, of items that take `each`.
#[inline]
pub(super) fn share(team: &dyn Team, count: usize, each: Picoseconds, work: &(dyn Fn(Range<usize>) + Sync)) {
    let parts = parts(team, count.saturating_mul(each)).min(count);
    if parts == 1 {
        return work(0..count);
    }
    // Where items are many they may be small, and two threads should not write to one cache line.
    let grain = if count >= 1024 * parts { 64 } else { 1 };
    let grains = count.div_ceil(grain);
    let start = |part: usize| ((grains / parts * part + part.min(grains % parts)) * grain).min(count);
    team.run(parts, &|part| work(start(part)..start(part + 1)));
}

/// Cuts a range into pieces of `most`, and a last one that may be shorter. Each is a start and a count.
#[inline]
pub(super) fn pieces(mut range: Range<usize>, most: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        let (start, count) = (range.start, range.len().min(most));
        range.start += count;
        (count > 0).then_some((start, count))
    })
}
