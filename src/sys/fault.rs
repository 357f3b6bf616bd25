//! Fault injection: hooks that let tests make a chosen step fail. They compile to nothing without the `faults` feature.
//!
//! A plan is a list of `site:action[:n[+]]`, separated by commas, and comes from `STOKER_FAULT` or from `plan`.
//! A site that ends in `*` matches every site that starts so. The action is `skip`, `kill`, `stop`, `panic`, or
//! an `errno` number. It fires on every visit; with `n`, on the nth only; with `n+`, from the nth on.
//!
//! The platform layer calls these hooks, so they cannot use it: `kill` and `stop` call the C library directly.

use std::io;

#[cfg(feature = "faults")]
pub use enabled::{fired, plan};

/// Fails if the plan gives this site an `errno`.
#[inline(always)]
pub fn check(site: &'static str) -> io::Result<()> {
    visit(site).map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
}

/// Whether the plan says to leave this step out, so that a test can show that the step is needed.
#[inline(always)]
pub fn skipped(site: &'static str) -> bool {
    visit(site).is_some()
}

/// A place where the plan may kill, stop or panic the process.
#[inline(always)]
pub fn point(site: &'static str) {
    visit(site);
}

#[cfg(feature = "faults")]
use enabled::visit;

#[cfg(not(feature = "faults"))]
#[inline(always)]
fn visit(_site: &'static str) -> Option<i32> {
    None
}

#[cfg(feature = "faults")]
mod enabled {
    use std::ops::RangeInclusive;
    use std::ptr;
    use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

    enum FaultAction {
        Fail(i32),
        Raise(i32),
        Panic,
    }

    struct FaultRule {
        site: String,
        action: FaultAction,
        when: RangeInclusive<u64>,
        visits: AtomicU64,
    }

    /// Plans are leaked, so that a visit needs no lock and is safe anywhere, `fork` included.
    static PLAN: AtomicPtr<Vec<FaultRule>> = AtomicPtr::new(ptr::null_mut());
    static FIRED: AtomicU64 = AtomicU64::new(0);

    fn parse(text: &str) -> *mut Vec<FaultRule> {
        let rule = |rule: &str| {
            let mut parts = rule.split(':');
            let site = parts.next()?.to_owned();
            let action = match parts.next()? {
                "skip" => FaultAction::Fail(libc::EIO),
                "kill" => FaultAction::Raise(libc::SIGKILL),
                "stop" => FaultAction::Raise(libc::SIGSTOP),
                "panic" => FaultAction::Panic,
                errno => FaultAction::Fail(errno.parse().ok()?),
            };
            let when = match parts.next().unwrap_or("1+") {
                from if from.ends_with('+') => from.trim_end_matches('+').parse().ok()?..=u64::MAX,
                only => only.parse().ok()?..=only.parse().ok()?,
            };
            Some(FaultRule { site, action, when, visits: AtomicU64::new(0) })
        };
        let rules = text.split(',').filter(|text| !text.is_empty());
        Box::into_raw(Box::new(rules.map(|text| rule(text).unwrap_or_else(|| panic!("bad fault {text:?}"))).collect()))
    }

    /// Replaces the plan for the whole process.
    pub fn plan(text: &str) {
        FIRED.store(0, Relaxed);
        PLAN.store(parse(text), Release);
    }

    /// How many faults the present plan has fired. A sweep raises `n` until this stays 0.
    pub fn fired() -> u64 {
        FIRED.load(Relaxed)
    }

    pub(super) fn visit(site: &'static str) -> Option<i32> {
        if PLAN.load(Acquire).is_null() {
            let from_environment = parse(&std::env::var("STOKER_FAULT").unwrap_or_default());
            if PLAN.compare_exchange(ptr::null_mut(), from_environment, AcqRel, Acquire).is_err() {
                // SAFETY: `parse` made it with `Box::into_raw`, and no other thread has seen it.
                drop(unsafe { Box::from_raw(from_environment) });
            }
        }
        // SAFETY: the plan is set by now, and none that was set is ever freed.
        let rules = unsafe { &*PLAN.load(Acquire) };
        let rule = rules.iter().find(|rule| {
            rule.site.strip_suffix('*').map_or(rule.site == site, |prefix| site.starts_with(prefix))
                && rule.when.contains(&(rule.visits.fetch_add(1, Relaxed) + 1))
        })?;
        FIRED.fetch_add(1, Relaxed);
        match rule.action {
            FaultAction::Fail(errno) => Some(errno),
            FaultAction::Panic => panic!("fault injected at {site}"),
            FaultAction::Raise(signal) => {
                // SAFETY: the signal is SIGKILL or SIGSTOP, so no handler runs.
                unsafe { libc::raise(signal) };
                None
            }
        }
    }
}
