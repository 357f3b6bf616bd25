//! A kernel's working memory, and the threads that share it.

use super::parallel::{MIN_PARALLEL_TIME, Picoseconds, ThreadPool, share_out};

/// The alignment of a workspace and of its pieces: a cache line.
pub const WORKSPACE_ALIGNMENT: usize = 64;

/// The bytes that [`Workspace::take`] uses for `count` elements.
pub(super) fn bytes_for<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>()).min(isize::MAX as usize >> 12).next_multiple_of(WORKSPACE_ALIGNMENT)
}

/// A row pitch for `count` floats: an odd number of cache lines, so that the rows fall in different cache sets.
pub(super) fn odd_pitch(count: usize) -> usize {
    (count.div_ceil(16) | 1) * 16
}

/// A pointer that the threads of a run share.
#[derive(Clone, Copy)]
pub(super) struct Shared<T>(pub *mut T);

// SAFETY: the threads of a run write disjoint elements, and read none that another thread writes.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline(always)]
    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

/// Uninitialised memory, which is handed out from the start.
#[derive(Clone, Copy)]
pub(super) struct Workspace(pub *mut u8);

impl Workspace {
    pub fn take<T>(&mut self, count: usize) -> *mut T {
        let start = self.0;
        self.0 = start.wrapping_add(bytes_for::<T>(count));
        start.cast()
    }

    /// Calls `work` with each number below `parts`, and `bytes` of workspace that no other thread is using. `time` is
    /// the estimate for all the parts.
    pub fn for_each_part(
        self,
        threads: &dyn ThreadPool,
        [parts, bytes]: [usize; 2],
        time: Picoseconds,
        work: &(dyn Fn(usize, Self) + Sync),
    ) {
        if time < MIN_PARALLEL_TIME {
            return (0..parts).for_each(|part| work(part, self));
        }
        let start = Shared(self.0);
        share_out(threads, parts, &|worker, part| work(part, Self(start.at(worker * bytes))));
    }
}
