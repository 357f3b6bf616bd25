//! The threads that share a large kernel on the CPU. A process has one team, which one kernel at a time uses.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

use stoker_kernels::cpu::{SingleThread, ThreadPool};

use crate::sys::fork::PerProcess;
use crate::sys::{Deadline, futex, thread};

/// How long a helper stays awake. Large kernels come in runs, with small ones between them.
const LINGER: Duration = Duration::from_micros(200);

struct Job<'a> {
    part: &'a (dyn Fn(usize) + Sync),
    parts: usize,
    next: AtomicUsize,
    /// Helpers that may still join.
    seats: AtomicUsize,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn work(&self) {
        let parts = std::iter::repeat_with(|| self.next.fetch_add(1, Relaxed)).take_while(|&part| part < self.parts);
        if catch_unwind(AssertUnwindSafe(|| parts.for_each(self.part))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

#[derive(Default)]
struct Helpers {
    is_taken: AtomicBool,
    started: AtomicUsize,
    job: AtomicPtr<Job<'static>>,
    /// Counts the jobs.
    round: AtomicU32,
    sleepers: AtomicU32,
    /// Helpers that may be looking at the job.
    inside: AtomicU32,
}

static HELPERS: PerProcess<Helpers> = PerProcess::new();

/// Waits a little for something that is about to happen, and lets any thread that needs the processor have it.
fn linger(mut has_happened: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < LINGER {
        for _ in 0..64 {
            if has_happened() {
                return true;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
    false
}

impl Helpers {
    fn help(&self) {
        let (mut seen, mut was_wanted) = (0, true);
        loop {
            if !(was_wanted && linger(|| self.round.load(Relaxed) != seen)) {
                self.sleepers.fetch_add(1, SeqCst);
                futex::wait(&self.round, seen, Deadline::NEVER);
                self.sleepers.fetch_sub(1, Relaxed);
            }
            seen = self.round.load(SeqCst);
            self.inside.fetch_add(1, SeqCst);
            // SAFETY: whoever published a job takes it down, and then waits until no helper is inside.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                was_wanted = job.seats.fetch_update(Relaxed, Relaxed, |seats| seats.checked_sub(1)).is_ok();
                if was_wanted {
                    job.work();
                }
            }
            self.inside.fetch_sub(1, Release);
        }
    }

    fn run(&'static self, job: &Job<'_>) {
        let wanted = job.seats.load(Relaxed);
        // A thread that cannot be had leaves more to the others.
        while self.started.load(Relaxed) < wanted && thread::spawn(c"stoker-team", || self.help()).is_ok() {
            self.started.fetch_add(1, Relaxed);
        }
        self.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.round.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) != 0 {
            futex::wake_all(&self.round);
        }
        job.work();
        self.job.store(ptr::null_mut(), SeqCst);
        while !linger(|| self.inside.load(SeqCst) == 0) {
            futex::wait(&AtomicU32::new(0), 0, Deadline::after(LINGER / 4));
        }
    }
}

/// The calling thread and up to this many less one of the process's helpers.
pub(super) struct Threads(pub(super) usize);

impl ThreadPool for Threads {
    fn size(&self) -> usize {
        self.0
    }

    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        let (helpers, seats) = (HELPERS.get(), self.0.min(parts).saturating_sub(1));
        if seats == 0 || helpers.is_taken.swap(true, Acquire) {
            return SingleThread.run(parts, part);
        }
        let job = Job { part, parts, next: 0.into(), seats: seats.into(), panicked: false.into() };
        helpers.run(&job);
        helpers.is_taken.store(false, Release);
        assert!(!job.panicked.into_inner(), "a part of a kernel panicked");
    }
}
