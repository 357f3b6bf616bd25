//! Compiling once for everyone who shares a cache.
//!
//! A request is resolved against this machine (`resolved`), which gives each of its targets a `key`. Under a key the
//! cache holds the latest few builds (`record`), each with the `inputs` that its compiler turned out to use. A build
//! whose inputs all still have their recorded values (`context`) is a hit. This is ccache's direct mode.
//!
//! On a miss, a `job` on a background thread has the `builder` run the `toolchain`, while `dependencies` records the
//! inputs. A build whose inputs cannot all be known is not stored.

mod builder;
mod bytes;
mod categories;
mod compiler;
mod context;
mod dependencies;
pub(crate) mod encoding;
mod environment;
mod folders;
#[cfg(feature = "faults")]
pub mod fuzz;
mod history;
mod inputs;
mod job;
mod job_slot;
mod key;
mod module;
mod parse;
mod record;
mod request;
mod resolved;
mod target;
mod toolchain;

use std::sync::Arc;

use serde_json::{Value as Json, json};

pub use module::Module;
pub use request::{Request, Source};
pub(crate) use target::processor;

use self::builder::{BuildResult, MAX_ATTEMPTS};
use self::categories::BUILDS;
use self::context::BuildContext;
use self::job::Job;
use self::key::Key;
use self::record::Build;
use self::resolved::ResolvedRequest;
use crate::cache::Cache;
use crate::device::nvrtc;
use crate::error::{Result, Status, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::{Deadline, Timeout};

/// Finds or builds a request's module. `timeout` bounds only the wait: the build goes on, and a retry rejoins it.
///
/// Loading a module for the CPU runs its initialisers, so the source is trusted as the program's own code is.
pub fn compile(request: &Request, cache: &Cache, timeout: Timeout) -> Result<Module> {
    let (span, deadline) = (profile::span("compile"), Deadline::after(timeout));
    for _ in 0..MAX_ATTEMPTS {
        let resolved = Arc::new(ResolvedRequest::new(request, cache)?);
        match find_or_build(&resolved, cache, deadline) {
            Err(error) if error.status() == Status::Miss => emit!(Info, "{error}"),
            result => {
                span.note(|label| label.text("source", resolved.label()).text("result", outcome(&result)));
                return Module::new(resolved, result?);
            }
        }
    }
    bail!(
        Compile,
        "{}: it changed during each of {MAX_ATTEMPTS} builds; try again",
        ResolvedRequest::new(request, cache)?.label()
    )
}

/// The result, as the profiler's span shows it.
fn outcome(result: &Result<Vec<(Key, BuildResult)>>) -> &'static str {
    match result {
        Ok(result) if result.iter().all(|(_, result)| result.reasons.is_empty()) => "hit",
        Ok(_) => "built",
        Err(error) if error.status() == Status::Timeout => "timeout",
        Err(_) => "failed",
    }
}

/// Finds or builds every target, in parallel. Gives `Status::Miss` if an input changed meanwhile.
fn find_or_build(
    resolved: &Arc<ResolvedRequest>,
    cache: &Cache,
    deadline: Deadline,
) -> Result<Vec<(Key, BuildResult)>> {
    let context = BuildContext { resolved, cache };
    let start = |target: &String| {
        let key = resolved.key(target);
        let found = if resolved.prebuilt { Some(find_prebuilt(context, &key)?) } else { find(context, &key)? };
        Ok(match found {
            Some(build) => (Ok(build), key),
            None => {
                resolved.toolchain.preload();
                (Err(Job::join(resolved, target, &key, cache)?), key)
            }
        })
    };
    let started: Vec<_> = resolved.targets.iter().map(start).collect::<Result<_>>()?;
    let jobs = started.iter().filter_map(|(found, _)| found.as_ref().err());
    jobs.into_iter().try_for_each(|(job, _)| job.wait(cache, deadline))?;
    let finish = |(found, key): (std::result::Result<Build, (Arc<Job>, bool)>, Key)| match found {
        Ok(build) => Ok((key, BuildResult { build, reasons: Vec::new() })),
        Err((job, started_now)) => {
            let result = job.collect()?;
            match (!started_now).then(|| context.changes(&result.build.inputs).next()).flatten() {
                Some(change) => bail!(Miss, "{}: since its build began, {change}", resolved.label()),
                None => Ok((key, result)),
            }
        }
    };
    // Every outcome is collected, so that no failure is left for a later call.
    started.into_iter().map(finish).collect::<Vec<_>>().into_iter().collect()
}

fn find(context: BuildContext<'_>, key: &Key) -> Result<Option<Build>> {
    let found = std::cell::RefCell::new(None);
    context.cache.get_if(BUILDS, &key.digest(), &record::acceptor(context, &found))?;
    Ok(found.into_inner().transpose()?.inspect(|_| job::forget_answered(context.resolved, key)))
}

/// The prebuilt mode ignores inputs that are absent, so several different builds may match. That is an error.
fn find_prebuilt(context: BuildContext<'_>, key: &Key) -> Result<Build> {
    let fits = |stored: &[u8]| record::valid(stored, context).next().is_some();
    let mut builds = Vec::new();
    for key in history::candidates(context, key) {
        match context.cache.get_if(BUILDS, &key.digest(), &fits) {
            Err(error) if error.status() == Status::NotFound => {}
            stored => builds.extend(stored?.iter().flat_map(|entry| record::valid(entry.value(), context))),
        }
    }
    let (builds, label) = (builds.into_iter().collect::<Result<Vec<_>, _>>()?, context.resolved.label());
    if builds.iter().any(|build| build.image != builds[0].image) {
        let advice = "warm an empty cache with the one that is wanted";
        bail!(NotFound, "{label}: {} builds fit the inputs that are present; {advice}", builds.len());
    }
    match builds.into_iter().next() {
        Some(build) => Ok(build),
        None => bail!(
            NotFound,
            "{label} is not in the cache, and the prebuilt mode never builds: {}",
            history::reasons(context, key).join("; ")
        ),
    }
}

/// The digests of a request's keys, which are the same on every machine and in every folder. Nothing is built.
pub(crate) fn identity(request: &Request, cache: &Cache) -> Result<Vec<u8>> {
    let resolved = ResolvedRequest::new(request, cache)?;
    let keys = resolved
        .targets
        .iter()
        .flat_map(|target| history::candidates(BuildContext { resolved: &resolved, cache }, &resolved.key(target)));
    Ok(keys.flat_map(|key| key.digest()).collect())
}

/// The compilers that can be found, as a JSON array of their `name`, `path` and `version`. This runs them.
pub fn compilers() -> Json {
    let mut found = toolchain::installed(&environment::Environment::new(&[], true));
    let describe = |path: std::path::PathBuf| json!({"name": "NVRTC", "path": path.to_string_lossy(), "version": nvrtc::version().ok()});
    found.extend(nvrtc::find().map(describe));
    found.into()
}
