//! Choosing the fastest of some candidates, once for everyone who shares a cache and has the same hardware.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::{Code, Outcome, Runner, TimedCall};
use crate::cache::Cache;
use crate::compile::encoding::Writer;
use crate::compile::{self, Module, Request};
use crate::device::Device;
use crate::error::{Result, Status, bail};
use crate::log::emit;
use crate::profile;
use crate::sys::Timeout;

const CATEGORY: &str = "tune";
/// A stored report is this, then JSON.
const HEADER: &[u8] = b"STKT\x01";

/// One way to do the work.
pub struct Candidate<'a> {
    /// Unique among the candidates.
    pub name: &'a str,
    /// What the worker runs, unless the tuning has `measure`.
    pub call: Option<TimedCall<'a>>,
    /// Gives `call` its module, which only the process that tunes builds.
    pub compile: Option<(Request, Cache)>,
}

/// Runs the candidate of that number once, and gives its time. An error rules it out, except that `Status::Closed`
/// ends the tuning, with nothing stored.
pub type Measure<'a> = &'a dyn Fn(usize) -> Result<Duration>;
/// Checks the output of a candidate's first run. Its errors mean the same.
pub type Check<'a> = &'a dyn Fn(usize, &[u8]) -> Result<()>;

/// A problem and its candidates.
pub struct Tuning<'a> {
    /// Names the problem.
    pub key: &'a [u8],
    /// The candidates to time.
    pub candidates: &'a [Candidate<'a>],
    /// What they run on. `None` is the CPU.
    pub device: Option<Device>,
    /// `None` makes a runner for this tuning alone.
    pub runner: Option<&'a Runner>,
    /// Times candidates in this process, in place of the worker.
    pub measure: Option<Measure<'a>>,
    /// Rules out candidates whose answer is wrong.
    pub check: Option<Check<'a>>,
    /// Timed runs of each candidate, after one that warms it up.
    pub repeats: usize,
}

/// The result of a tuning.
#[derive(Clone, Debug)]
pub struct Report {
    /// The number of the fastest candidate.
    pub winner: usize,
    /// Whether this call did the timing.
    pub tuned: bool,
    /// For each candidate, its `name` and either its best `nanoseconds` or why it was `skipped`.
    pub candidates: Json,
}

impl Report {
    pub(super) fn decode(stored: &[u8], count: usize) -> Option<Self> {
        let mut json: Json = serde_json::from_slice(stored.strip_prefix(HEADER)?).ok()?;
        let winner = Some(json.get("winner")?.as_u64()? as usize).filter(|&winner| winner < count)?;
        Some(Self { winner, tuned: false, candidates: json.get_mut("candidates")?.take() })
    }
}

/// A candidate's best time, or why it is skipped.
type Timing = Result<Duration, String>;

/// A callback's `Status::Closed` ends the tuning (the outer error). Any other error skips one candidate (the inner).
fn skip_or_abort<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error) if error.status() == Status::Closed => Err(error),
        result => Ok(result.map_err(|error| error.to_string())),
    }
}

impl<'a> Tuning<'a> {
    /// On the CPU, in a worker, with five repeats.
    pub fn new(key: &'a [u8], candidates: &'a [Candidate<'a>]) -> Self {
        Self { key, candidates, device: None, runner: None, measure: None, check: None, repeats: 5 }
    }

    pub(crate) fn check_candidates(&self) -> Result<()> {
        if self.candidates.is_empty() {
            bail!(Argument, "there are no candidates to tune");
        }
        let mut names = HashSet::new();
        for Candidate { name, call, compile } in self.candidates {
            if !names.insert(name) {
                bail!(Argument, "two candidates are called {name:?}");
            }
            match call {
                None if self.measure.is_none() => {
                    bail!(Argument, "candidate {name:?} has no call, and there is no measure callback")
                }
                Some(call) if compile.is_some() && !matches!(call.code, Code::Registered) => {
                    bail!(Argument, "candidate {name:?} has compile, so its call can have no module or library");
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Inputs are left out, since ranks fill them with data of their own.
    fn full_key(&self, processor: &str) -> Result<[u8; 32]> {
        let mut key = Writer::default();
        key.bytes(self.key).bytes(processor);
        let device = self.device.as_ref().filter(|device| !device.is_cpu()).map(Device::properties).transpose()?;
        let device = device.unwrap_or_default();
        key.list([device.name, device.architecture, device.driver_version]).number(device.compute_units.into());
        for Candidate { name, call, compile } in self.candidates {
            let code = match (compile, call.map(|call| call.code)) {
                (Some((request, cache)), _) => {
                    compile::identity(request, cache).map_err(|error| error.on(format_args!("candidate {name:?}")))?
                }
                (None, Some(Code::Module(module))) => module.identity(),
                _ => Vec::new(),
            };
            key.bytes(name).bytes(code).bytes(call.map_or("", |call| call.function));
        }
        Ok(blake3::hash(&key.0).into())
    }

    /// Builds every module before any timing starts, several at once. Loading is left to the worker.
    fn modules(&self) -> Result<Vec<Result<Option<Module>, String>>> {
        let build = |candidate: &Candidate<'_>, timeout| {
            let wanted = candidate.compile.as_ref().filter(|_| self.measure.is_none());
            let build = |(request, cache): &(Request, Cache)| {
                let mut request = request.try_clone()?;
                request.load_later = true;
                compile::compile(&request, cache, timeout)
            };
            wanted.map(build).transpose()
        };
        let begun: Vec<_> = self.candidates.iter().map(|candidate| build(candidate, Some(Duration::ZERO))).collect();
        let finish = |(candidate, begun): (_, Result<_>)| match begun
            .or_else(|error| if error.status() == Status::Timeout { build(candidate, None) } else { Err(error) })
        {
            Err(error) if error.status() == Status::Compile => Ok(Err(error.to_string())),
            built => built.map(Ok),
        };
        self.candidates.iter().zip(begun).map(finish).collect()
    }

    fn time(&self, number: usize, module: Option<&Module>, runner: &Runner) -> Result<Timing> {
        let run = || match (self.measure, self.candidates[number].call) {
            (Some(measure), _) => skip_or_abort(measure(number).map(|time| (Vec::new(), time))),
            (None, None) => bail!(Internal, "a candidate without a call was not refused"),
            (None, Some(call)) => {
                Ok(match runner.call(&TimedCall { code: module.map_or(call.code, Code::Module), ..call })? {
                    Outcome::Succeeded(output, time) => Ok((output, time)),
                    other => Err(other.to_string()),
                })
            }
        };
        let checked = match (run()?, self.check) {
            (Ok((output, _)), Some(check)) => skip_or_abort(check(number, &output))?,
            (first, _) => first.map(drop),
        };
        // Noise only ever adds time, so the least is kept.
        let mut timing = checked.map(|()| Duration::MAX);
        for _ in 0..self.repeats.max(1) {
            let Ok(best) = timing else { break };
            timing = run()?.map(|(_, time)| time.min(best));
        }
        Ok(timing)
    }

    fn time_all(&self) -> Result<Vec<u8>> {
        let _span = profile::span_with("tune", |label| label.number("candidates", self.candidates.len() as u64));
        let own_runner = Runner::default();
        let (mut times, mut described, mut reasons) = (Vec::new(), Vec::new(), String::new());
        for (number, module) in self.modules()?.into_iter().enumerate() {
            let name = self.candidates[number].name;
            let timing = match module {
                Ok(module) => self.time(number, module.as_ref(), self.runner.unwrap_or(&own_runner))?,
                Err(why) => Err(why),
            };
            match timing {
                Ok(time) => {
                    emit!(Info, "candidate {name:?} took {time:?}");
                    described.push(json!({"name": name, "nanoseconds": time.as_nanos() as u64}));
                    times.push((time, number));
                }
                Err(why) => {
                    let why = format!("{why:.2000}");
                    emit!(Warn, "candidate {name:?} is skipped: {why}");
                    reasons += &format!("\n{name}: {why}");
                    described.push(json!({"name": name, "skipped": why}));
                }
            }
        }
        let Some((_, winner)) = times.into_iter().min() else { bail!(NotFound, "no candidate works:{reasons}") };
        Ok([HEADER, json!({"winner": winner, "candidates": described}).to_string().as_bytes()].concat())
    }
}

/// The winner from the cache; or else one caller times the candidates on its own thread, and all get its winner.
///
/// `timeout` bounds only the wait for another caller.
pub fn tune(tuning: &Tuning<'_>, cache: &Cache, timeout: Timeout) -> Result<Report> {
    tuning.check_candidates()?;
    let decode = |stored: &[u8]| Report::decode(stored, tuning.candidates.len());
    let mut tuned = false;
    let key = tuning.full_key(&compile::processor())?;
    let entry = cache.get_if_or_compute(CATEGORY, &key, timeout, &|stored| decode(stored).is_some(), || {
        tuned = true;
        tuning.time_all()
    })?;
    let Some(report) = decode(entry.value()) else { bail!(Internal, "the cache gave a winner that was not accepted") };
    Ok(Report { tuned, ..report })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A report in format 1, which must stay readable.
    const FIXTURE: &[u8] = b"STKT\x01{\"winner\":1,\"candidates\":[{\"name\":\"a\",\"skipped\":\"x\"},{\"name\":\"b\",\"nanoseconds\":7}]}";

    #[test]
    fn the_first_format_is_read_and_a_winner_out_of_range_is_not() {
        let report = Report::decode(FIXTURE, 2).unwrap();
        assert_eq!((report.winner, &report.candidates[1]["nanoseconds"]), (1, &json!(7)));
        assert!(Report::decode(FIXTURE, 1).is_none());
        assert!(Report::decode(&[b"STKT\x02", &FIXTURE[5..]].concat(), 2).is_none());
    }

    /// A key that changed would lose every winner that has been stored.
    #[test]
    fn a_problem_has_the_key_that_it_had_in_1_0() {
        let candidates = ["a", "b"].map(|name| Candidate { name, call: None, compile: None });
        let key = Tuning::new(b"gemm", &candidates).full_key("a processor").unwrap();
        assert_eq!(
            blake3::Hash::from(key).to_hex().as_str(),
            "45a835b2ce7590e7174ae424d9d1aa097ae8983dc05361c60d22996fc18620a3"
        );
    }
}
