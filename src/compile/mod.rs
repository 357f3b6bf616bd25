//! Compiling once for everyone who shares a cache. See `docs/compile.md`.
//!
//! A request becomes a plan, and each of its targets a key. Under the key lie a few builds, each with the inputs that
//! its compiler turned out to use, and one whose inputs all hold is a hit. Whatever cannot be known is built afresh.

mod assembly;
mod builder;
mod depfile;
mod environment;
mod evidence;
#[cfg(feature = "faults")]
#[doc(hidden)]
pub mod exercise;
mod folders;
mod history;
mod includes;
mod inputs;
mod job;
mod module;
mod options;
mod plan;
mod record;
mod request;
mod scan;
mod script;
mod slot;
mod target;
mod toolchain;
pub(crate) mod wire;

use std::sync::Arc;

use serde_json::{Value as Json, json};

pub use module::Module;
pub use request::{Request, Source};
pub(crate) use target::processor;

use self::builder::Made;
use self::inputs::World;
use self::job::Job;
use self::plan::{Key, Plan};
use self::record::Build;
use crate::cache::Cache;
use crate::device::nvrtc;
use crate::error::{Result, Status, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::{Deadline, Timeout};

// All of these decide what code runs, so they have `cache::CODE_PREFIX`.
const BUILDS: &str = "code:compile";
const HISTORY: &str = "code:compile-history";
const DIGESTS: &str = "code:compile-digest";
const VERSIONS: &str = "code:compile-version";

/// How often a build is tried while its inputs keep changing.
const ATTEMPTS: usize = 4;

type Digest = [u8; 32];

fn digest(bytes: &[u8]) -> Digest {
    blake3::hash(bytes).into()
}

/// Finds or builds a request's module. `timeout` bounds only the wait: the build goes on, and a retry rejoins it.
///
/// Loading a module for the CPU runs its initialisers, so the source is trusted as the program's own code is.
pub fn compile(request: &Request, cache: &Cache, timeout: Timeout) -> Result<Module> {
    let (span, deadline) = (profile::span("compile"), Deadline::after(timeout));
    for _ in 0..ATTEMPTS {
        let plan = Arc::new(Plan::new(request, cache)?);
        match gather(&plan, cache, deadline) {
            Err(error) if error.status() == Status::Miss => emit!(Info, "{error}"),
            made => {
                span.note(|label| label.text("source", plan.label()).text("result", outcome(&made)));
                return Module::new(plan, made?);
            }
        }
    }
    bail!(Compile, "{}: it changed during each of {ATTEMPTS} builds; try again", Plan::new(request, cache)?.label())
}

/// For the profiler.
fn outcome(made: &Result<Vec<(Key, Made)>>) -> &'static str {
    match made {
        Ok(made) if made.iter().all(|(_, made)| made.reasons.is_empty()) => "hit",
        Ok(_) => "built",
        Err(error) if error.status() == Status::Timeout => "timeout",
        Err(_) => "failed",
    }
}

/// Each target's key and build. Gives `Status::Miss` if an input changed meanwhile.
fn gather(plan: &Arc<Plan>, cache: &Cache, deadline: Deadline) -> Result<Vec<(Key, Made)>> {
    let world = World { plan, cache };
    let start = |target: &String| {
        let key = plan.key(target);
        let found = if plan.prebuilt { Some(find_prebuilt(world, &key)?) } else { find(world, &key)? };
        Ok(match found {
            Some(build) => (Ok(build), key),
            None => {
                plan.toolchain.prepare();
                (Err(Job::join(plan, target, &key, cache)?), key)
            }
        })
    };
    let started: Vec<_> = plan.targets.iter().map(start).collect::<Result<_>>()?;
    let jobs = started.iter().filter_map(|(found, _)| found.as_ref().err());
    jobs.into_iter().try_for_each(|(job, _)| job.wait(cache, deadline))?;
    let finish = |(found, key): (std::result::Result<Build, (Arc<Job>, bool)>, Key)| match found {
        Ok(build) => Ok((key, Made { build, reasons: Vec::new() })),
        Err((job, started_now)) => {
            let made = job.collect()?;
            match (!started_now).then(|| world.changes(&made.build.inputs).next()).flatten() {
                Some(change) => bail!(Miss, "{}: since its build began, {change}", plan.label()),
                None => Ok((key, made)),
            }
        }
    };
    // Every outcome is collected, so that no failure is left for a later call.
    started.into_iter().map(finish).collect::<Vec<_>>().into_iter().collect()
}

fn find(world: World<'_>, key: &Key) -> Result<Option<Build>> {
    let found = std::cell::RefCell::new(None);
    world.cache.get_if(BUILDS, &key.digest(), &record::acceptor(world, &found))?;
    Ok(found.into_inner().transpose()?.inspect(|_| job::answered(world.plan, key)))
}

/// With inputs absent, several builds may fit, and then nothing says which one is meant.
fn find_prebuilt(world: World<'_>, key: &Key) -> Result<Build> {
    let fits = |stored: &[u8]| record::valid(stored, world).next().is_some();
    let mut builds = Vec::new();
    for key in history::candidates(world, key) {
        match world.cache.get_if(BUILDS, &key.digest(), &fits) {
            Err(error) if error.status() == Status::NotFound => {}
            stored => builds.extend(stored?.iter().flat_map(|entry| record::valid(entry.value(), world))),
        }
    }
    let (builds, label) = (builds.into_iter().collect::<Result<Vec<_>, _>>()?, world.plan.label());
    if builds.iter().any(|build| build.image != builds[0].image) {
        let advice = "warm an empty cache with the one that is wanted";
        bail!(NotFound, "{label}: {} builds fit the inputs that are present; {advice}", builds.len());
    }
    match builds.into_iter().next() {
        Some(build) => Ok(build),
        None => bail!(
            NotFound,
            "{label} is not in the cache, and the prebuilt mode never builds: {}",
            history::reasons(world, key).join("; ")
        ),
    }
}

/// What a request asks for, whichever machine and folder it is made in. Nothing is built.
pub(crate) fn identity(request: &Request, cache: &Cache) -> Result<Vec<u8>> {
    let plan = Plan::new(request, cache)?;
    let keys =
        plan.targets.iter().flat_map(|target| history::candidates(World { plan: &plan, cache }, &plan.key(target)));
    Ok(keys.flat_map(|key| key.digest()).collect())
}

/// The compilers that can be found, as a JSON array of their `name`, `path` and `version`. This runs them.
pub fn compilers() -> Json {
    let mut found = toolchain::installed(&environment::Environment::new(&[], true));
    let describe = |path: std::path::PathBuf| json!({"name": "NVRTC", "path": path.to_string_lossy(), "version": nvrtc::version().ok()});
    found.extend(nvrtc::find().map(describe));
    found.into()
}
