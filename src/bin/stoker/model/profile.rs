//! A profile of a model's runs, by type of operator.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value as Json, json};
use stoker::internal::profile;
use stoker::{Error, Result, Status};

use super::milliseconds;

/// The count and time of each type of operator, or of each fused chain such as `Conv+Relu`. The slowest is first.
pub struct Totals(Vec<(String, (usize, Duration))>);

pub fn record<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Totals)> {
    profile::start(None)?;
    let (result, profile) = (work()?, profile::stop()?);
    if profile.dropped() > 0 {
        return Err(Error::new(Status::Limit, "the profile lacks some operators; raise STOKER_PROFILE_BYTES"));
    }
    let spans = || profile.events().filter(|event| event.category() == "operator");
    // On an accelerator, the host's spans time only the launches.
    let on_device = spans().any(|span| span.is_on_device());
    let mut totals = BTreeMap::<String, (usize, Duration)>::new();
    for span in spans().filter(|span| span.is_on_device() == on_device) {
        let (count, time) = totals.entry(span.name().into_owned()).or_default();
        (*count, *time) = (*count + 1, *time + span.duration());
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, (_, time))| Reverse(time));
    Ok((result, Totals(totals)))
}

impl Totals {
    /// Adds a table of the means for one run, and returns the same as JSON.
    pub fn report(&self, runs: usize, lines: &mut Vec<String>) -> Json {
        let whole: Duration = self.0.iter().map(|&(_, (_, time))| time).sum();
        lines.push("profile of a run:".to_owned());
        lines.push(format!("{:>12} {:>7} {:>8}  operator", "ms", "share", "count"));
        let row = |(name, (count, time)): &(String, (usize, Duration))| {
            let share = time.div_duration_f64(whole.max(Duration::from_nanos(1)));
            let (count, time) = (*count as f64 / runs as f64, milliseconds(*time) / runs as f64);
            lines.push(format!("{time:12.3} {:6.1}% {count:8.1}  {name}", 100.0 * share));
            json!({"operator": name, "count": count, "ms": time, "share": share})
        };
        self.0.iter().map(row).collect()
    }
}
