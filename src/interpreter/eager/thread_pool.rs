//! The fork-join thread pool for large CPU kernels. A process has one pool, which one kernel at a time uses.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

use stoker_kernels::cpu::{SingleThread, ThreadPool};

use crate::sys::fork::PerProcess;
use crate::sys::{Deadline, futex, thread};

/// How long an idle helper thread spins before it sleeps. Large kernels come in bursts, with small ones between them.
const SPIN_TIME: Duration = Duration::from_micros(200);

/// A loop over `parts` indices, which threads claim one at a time.
struct ParallelFor<'a> {
    part: &'a (dyn Fn(usize) + Sync),
    parts: usize,
    next: AtomicUsize,
    /// How many more helper threads may join.
    vacancies: AtomicUsize,
    panicked: AtomicBool,
    /// Where the thread that started it runs.
    cpu: usize,
}

impl ParallelFor<'_> {
    fn work(&self) {
        let parts = std::iter::repeat_with(|| self.next.fetch_add(1, Relaxed)).take_while(|&part| part < self.parts);
        if catch_unwind(AssertUnwindSafe(|| parts.for_each(self.part))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

#[derive(Default)]
struct SharedPool {
    is_busy: AtomicBool,
    started: AtomicUsize,
    job: AtomicPtr<ParallelFor<'static>>,
    /// Counts the jobs.
    generation: AtomicU32,
    sleepers: AtomicU32,
    /// How many helper threads may be reading the job.
    active_helpers: AtomicU32,
}

static POOL: PerProcess<SharedPool> = PerProcess::new();

/// Spins until the condition holds or [`SPIN_TIME`] has passed, yielding the processor now and then.
fn spin_until(mut has_happened: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < SPIN_TIME {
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

impl SharedPool {
    fn run_helper(&self) {
        let (mut seen, mut took_part) = (0, true);
        loop {
            if !(took_part && spin_until(|| self.generation.load(Relaxed) != seen)) {
                self.sleepers.fetch_add(1, SeqCst);
                futex::wait(&self.generation, seen, Deadline::NEVER);
                self.sleepers.fetch_sub(1, Relaxed);
            }
            seen = self.generation.load(SeqCst);
            self.active_helpers.fetch_add(1, SeqCst);
            // SAFETY: a job outlives this use, since `run` clears the pointer and then waits until no helper is active.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                took_part = job.vacancies.fetch_update(Relaxed, Relaxed, |vacancies| vacancies.checked_sub(1)).is_ok();
                if took_part {
                    // Linux often wakes a thread on its waker's CPU, and then takes many milliseconds to move it.
                    thread::leave_cpu(job.cpu);
                    job.work();
                }
            }
            self.active_helpers.fetch_sub(1, Release);
        }
    }

    fn run(&'static self, job: &ParallelFor<'_>) {
        let wanted = job.vacancies.load(Relaxed);
        // If a thread cannot be started, the others do its share.
        while self.started.load(Relaxed) < wanted && thread::spawn(c"stoker-kernel", || self.run_helper()).is_ok() {
            self.started.fetch_add(1, Relaxed);
        }
        self.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.generation.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) != 0 {
            futex::wake_all(&self.generation);
        }
        job.work();
        self.job.store(ptr::null_mut(), SeqCst);
        while !spin_until(|| self.active_helpers.load(SeqCst) == 0) {
            futex::wait(&AtomicU32::new(0), 0, Deadline::after(SPIN_TIME / 4));
        }
    }
}

/// At most this many threads: the calling one, and helpers from the process's pool.
pub(super) struct CpuThreads(pub(super) usize);

impl ThreadPool for CpuThreads {
    fn size(&self) -> usize {
        self.0
    }

    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        let (pool, vacancies) = (POOL.get(), self.0.min(parts).saturating_sub(1));
        if vacancies == 0 || pool.is_busy.swap(true, Acquire) {
            return SingleThread.run(parts, part);
        }
        let (vacancies, cpu) = (vacancies.into(), thread::cpu());
        let job = ParallelFor { part, parts, next: 0.into(), vacancies, panicked: false.into(), cpu };
        pool.run(&job);
        pool.is_busy.store(false, Release);
        assert!(!job.panicked.into_inner(), "a part of a kernel panicked");
    }
}
