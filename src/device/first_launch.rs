//! Tracking the launches at which a driver may compile, so that the process's exit can wait for them.
//!
//! PoCL specialises a kernel for each size of block, and for small and large grids. It compiles on a thread of its own
//! when the launch starts to run, so an exit waits for these launches as it does for a compiler.

use super::{Event, Grid, Stream, Wait};
use crate::error::Result;
use crate::sys::exit::{self, DriverCall};
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{Deadline, fault};

/// An event after each first launch that may not have ended. It is locked only within a `DriverCall` or the exit
/// handler.
static UNFINISHED: PerProcess<Mutex<Vec<Event>>> = PerProcess::new();

/// The threads of a block, and the magnitude of the grid's longest axis.
#[derive(PartialEq, Eq)]
struct Specialization([u32; 3], u32);

impl Specialization {
    fn of(grid: &Grid) -> Self {
        let widths = grid.blocks.iter().zip(grid.threads).map(|(&blocks, threads)| blocks as u64 * threads as u64);
        Self(grid.threads, (widths.max().unwrap_or(0) + 1).ilog2())
    }
}

/// The specialisations of one kernel that have been launched.
#[derive(Default)]
pub(super) struct LaunchedGrids(parking_lot::Mutex<Vec<Specialization>>);

impl LaunchedGrids {
    pub(super) fn is_new(&self, grid: &Grid) -> bool {
        !self.0.lock().contains(&Specialization::of(grid))
    }

    /// Makes the first launch of a specialisation, unless the process has begun to exit.
    pub(super) fn add(&self, stream: &Stream, grid: &Grid, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        exit::wait_for_driver_threads_with(wait_for_all);
        let _call = DriverCall::begin_unless_exiting()?;
        launch()?;
        // The launch has succeeded even if no event can be recorded. The next launch then counts as the first.
        if let Ok(tail) = stream.tail() {
            let mut unfinished = UNFINISHED.get().lock();
            unfinished.retain(|event| !event.has_ended());
            unfinished.push(tail);
            self.0.lock().push(Specialization::of(grid));
        }
        Ok(())
    }
}

fn wait_for_all(deadline: Deadline) {
    // The lock may be this thread's own, if a signal's handler called `exit`.
    let unfinished = UNFINISHED.get().try_lock().map(|mut events| std::mem::take(&mut *events));
    let wait = Wait::new(deadline.remaining());
    for event in unfinished.iter().flatten().filter(|_| !fault::skipped("exit.first_launch")) {
        let _ = wait.poll("a kernel's first launch", || Ok(event.has_ended()));
    }
}
