//! Getting one target's build after a miss. The cache's single-flight lets one caller compile while the others wait.

use std::cell::RefCell;
use std::time::Instant;

use super::bytes::read_file;
use super::categories::BUILDS;
use super::context::BuildContext;
use super::dependencies::tracker::FileStamps;
use super::history;
use super::job_slot::JobSlot;
use super::key::Key;
use super::record::{self, Build};
use super::toolchain::{self, BuildAttempt};
use crate::error::{Error, Result, Status, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::scratch::Scratch;

/// How many times a build is tried while its inputs keep changing.
pub(super) const MAX_ATTEMPTS: usize = 4;

/// A build, whether found in the cache or just compiled.
#[derive(Debug, Default)]
pub(super) struct BuildResult {
    pub build: Build,
    /// Why this process had to compile. Empty if it did not.
    pub reasons: Vec<String>,
}

/// Gives `Status::Miss` if the source is no longer what the key says.
pub(super) fn obtain(context: BuildContext<'_>, target: &str, key: &Key) -> Result<BuildResult> {
    let label = format!("{} (request {})", context.resolved.label(), context.resolved.fingerprint(key));
    loop {
        let (accepted, mut ours) = (RefCell::new(None), None);
        let accept = record::acceptor(context, &accepted);
        let outcome = context.cache.get_if_or_compute(BUILDS, &key.digest(), None, &accept, || {
            let (result, keep) = build(context, target, key).map_err(|error| error.on(&label))?;
            let stored = keep
                .then(|| record::with_build(&context.cached(BUILDS, &key.digest()).unwrap_or_default(), &result.build));
            ours = Some(result);
            // `Status::End` makes the cache store nothing, and lets each waiter build for itself.
            stored.and_then(Result::ok).ok_or_else(|| Error::new(Status::End, ""))
        });
        match (outcome, ours, accepted.take()) {
            (Ok(_), Some(result), Some(first)) => return Ok(BuildResult { build: first?, ..result }),
            (_, Some(result), _) => return Ok(result),
            (Ok(_), None, Some(build)) => return Ok(BuildResult { build: build?, reasons: Vec::new() }),
            (Ok(_), None, None) => bail!(Internal, "{label}: the cache gave a build that was not accepted"),
            // We waited for a request with this key but other folders or another compiler. Its failure need not be
            // ours.
            (Err(error), ..) if error.status() == Status::Compile && !error.message().contains(&label) => {}
            (Err(error), ..) => return Err(error),
        }
    }
}

/// Runs the compiler, again if an input changes meanwhile. The flag says whether the build may be stored.
fn build(context: BuildContext<'_>, target: &str, key: &Key) -> Result<(BuildResult, bool)> {
    let (resolved, label) = (context.resolved, context.resolved.label());
    let mut reasons = history::reasons(context, key);
    emit!(Info, "compiling {label} for {target}: {}", reasons.join("; "));

    let (mut previous_stamps, mut last_changed) = (FileStamps::new(), Default::default());
    for _ in 0..MAX_ATTEMPTS {
        let (slot, start) = (JobSlot::take(&label), Instant::now());
        let _span = profile::span_with("compile.build", |span| span.text("source", &label).text("target", target));
        let scratch = Scratch::new().map_err(|cause| Error::io("cannot make a folder for the compiler", &cause))?;
        let mut attempt = BuildAttempt::new(context, target, &scratch, &previous_stamps);
        let built = toolchain::build(&mut attempt);
        // Nothing is logged until now, since the host's handler may compile too.
        drop(slot);
        attempt.commands.iter().for_each(|command| emit!(Debug, "ran {command}"));
        if resolved.path.as_ref().is_some_and(|path| read_file(path).ok() != resolved.text) {
            bail!(Miss, "the source changed during the build");
        }
        let (built, tracker) = (built?, attempt.tracker);
        if let Some(changed) = tracker.changed {
            emit!(Info, "compiling {label} again: {} changed during the build", changed.display());
            (previous_stamps, last_changed) = (tracker.current, changed);
            continue;
        }
        emit!(Info, "compiled {label} in {} ms", start.elapsed().as_millis());
        if !built.warnings.is_empty() {
            emit!(Warn, "compiling {label}:\n{}", built.warnings);
        }
        match tracker.uncacheable.get() {
            Some(why) => {
                emit!(Warn, "{label} is not cached, and is compiled every time: {why}");
                reasons = vec![format!("it cannot be cached: {why}")];
            }
            None => history::add(context, key),
        }
        let build = Build { inputs: tracker.inputs.0, ..built };
        return Ok((BuildResult { build, reasons }, tracker.uncacheable.get().is_none()));
    }
    bail!(
        Compile,
        "its inputs changed during each of {MAX_ATTEMPTS} builds, last {}; try again",
        last_changed.display()
    )
}
