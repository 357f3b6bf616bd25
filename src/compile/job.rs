//! Builds run on background threads, so that a timeout ends only the caller's wait, and a retry joins the same build.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::builder::{self, BuildResult};
use super::context::BuildContext;
use super::key::Key;
use super::resolved::ResolvedRequest;
use crate::cache::Cache;
use crate::error::{Error, Result, bail, error};
use crate::sys::fork::PerProcess;
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::{Deadline, Interrupt, thread};

/// How long a finished job is kept for a caller that timed out. Failures are not cached, so a retry needs the job.
const KEPT_FOR: Duration = Duration::from_secs(120);

pub(super) struct Job {
    fingerprint: String,
    cache: Cache,
    label: String,
    end: Mutex<Option<(Result<BuildResult>, Instant)>>,
    ended: Condvar,
}

static JOBS: PerProcess<Mutex<Vec<Arc<Job>>>> = PerProcess::new();

/// Drops the outcomes that `unwanted` picks, and those older than [`KEPT_FOR`].
fn forget(unwanted: impl Fn(&Job) -> bool) {
    let gone =
        |job: &mut Arc<Job>| job.end.lock().as_ref().is_some_and(|(_, at)| at.elapsed() > KEPT_FOR || unwanted(job));
    let _dropped_after_the_lock: Vec<_> = JOBS.get().lock().extract_if(.., gone).collect();
}

/// The cache has answered a request, so an outcome that was kept for it is not needed.
pub(super) fn forget_answered(resolved: &ResolvedRequest, key: &Key) {
    forget(|job| job.fingerprint == resolved.fingerprint(key));
}

impl Job {
    /// The job for a request, and whether this call started it.
    pub fn join(resolved: &Arc<ResolvedRequest>, target: &str, key: &Key, cache: &Cache) -> Result<(Arc<Self>, bool)> {
        forget(|_| false);
        let fingerprint = resolved.fingerprint(key);
        let mut jobs = JOBS.get().lock();
        if let Some(job) = jobs.iter().find(|job| job.fingerprint == fingerprint && job.cache == *cache) {
            return Ok((job.clone(), false));
        }
        let (end, ended) = Default::default();
        let job = Arc::new(Self { fingerprint, cache: cache.clone(), label: resolved.label(), end, ended });
        let (resolved, target, key, ours) = (resolved.clone(), target.to_owned(), key.clone(), job.clone());
        let started = thread::spawn(c"stoker-compile", move || {
            let obtain = || builder::obtain(BuildContext { resolved: &resolved, cache: &ours.cache }, &target, &key);
            let panicked =
                |_| Err(error!(Internal, "{}: a bug in Stoker ended its build, please report it", ours.label));
            let outcome = catch_unwind(AssertUnwindSafe(obtain)).unwrap_or_else(panicked);
            *ours.end.lock() = Some((outcome, Instant::now()));
            ours.ended.notify_all();
        });
        started.map_err(|cause| Error::io(format_args!("{}: cannot start a thread to build it", job.label), &cause))?;
        jobs.push(job.clone());
        Ok((job, true))
    }

    /// Waits until it has ended. Closing the caller's `cache` ends the wait.
    pub fn wait(&self, cache: &Cache, deadline: Deadline) -> Result<()> {
        let mut end = self.end.lock();
        while end.is_none() {
            if cache.is_closed() {
                bail!(Closed, "{}: the cache was closed during the wait", self.label);
            }
            if deadline.passed() {
                bail!(Timeout, "{} is still being compiled; call again to go on waiting", self.label);
            }
            end = self.ended.wait(end, deadline.at_most(Interrupt::POLL_INTERVAL));
        }
        Ok(())
    }

    /// The outcome, after `wait`. Later requests start afresh.
    pub fn collect(&self) -> Result<BuildResult> {
        forget(|job| std::ptr::eq(job, self));
        match &*self.end.lock() {
            Some((Ok(result), _)) => {
                Ok(BuildResult { build: result.build.try_clone()?, reasons: result.reasons.clone() })
            }
            Some((Err(error), _)) => Err(error.clone()),
            None => Err(error!(Internal, "a build has not ended")),
        }
    }
}
