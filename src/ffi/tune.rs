//! Timed calls and tuning, for C.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::time::{Duration, Instant};

use super::arguments::{
    self, User, c_text, items, key_bytes, optional_text, optional_word, output, sized, text, time_limit,
    write_optional, write_sized,
};
use super::compile::{ModuleObject, request, with_cache, words};
use super::guard::guard;
use super::handles::{self, Borrowed, Kind, Object, Typed, Vacancy};
use super::hold::Hold;
use super::limits::{self, at_most};
use crate::abi::*;
use crate::device::{Device, DeviceName};
use crate::error::{Error, Result, Status, bail};
use crate::sys::process::Exit;
use crate::tune::{self, Candidate, Code, Outcome, Report, Returned, Runner, TimedCall, Tuning};

impl Object for Runner {
    fn describe(&self) -> serde_json::Value {
        Runner::describe(self)
    }

    fn released(&self) {
        self.close();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Runner {
    const KIND: Kind = Kind::Runner;
}

impl Object for Report {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({"winner": self.winner, "tuned": self.tuned, "candidates": self.candidates})
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Report {
    const KIND: Kind = Kind::TuningReport;
}

/// A caller's `stoker_timed_call`, with its module kept alive.
struct GivenCall(stoker_timed_call, Option<Borrowed<ModuleObject>>);

impl GivenCall {
    unsafe fn new(call: *const stoker_timed_call) -> Result<Self> {
        // SAFETY: the caller's pointer is NULL or valid.
        let call = unsafe { sized(call, "call") }?;
        Ok(Self(call, (call.module != 0).then(|| handles::borrow(call.module)).transpose()?))
    }

    unsafe fn call(&self) -> Result<TimedCall<'_>> {
        let Self(given, module) = self;
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe {
            let code = match (module, optional_word(given.library, "library")?) {
                (None, None) => Code::Registered,
                (None, Some(library)) => Code::Library(Path::new(library)),
                (Some(object), None) => Code::Module(&object.module),
                (Some(_), Some(_)) => bail!(Argument, "call has both a module and a library"),
            };
            let usual = TimedCall::new(
                code,
                text(given.function, "function")?,
                items(given.input.cast(), at_most(given.input_size, limits::INPUT_BYTES, "input_size")?, "input")?,
            );
            Ok(TimedCall {
                setup: optional_text(given.setup, "setup")?,
                limit: time_limit(given.limit_ms, "limit_ms")?.unwrap_or(usual.limit),
                ..usual
            })
        }
    }
}

/// Gives a function of this program a name that a `stoker_timed_call` can use. Call it before `stoker_runner_main`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_runner_register(
    name: *const c_char,
    function: stoker_timed_fn,
    user: *mut c_void,
) -> stoker_status {
    guard(|| {
        if function.is_none() {
            bail!(Argument, "function is NULL");
        }
        let user = User::new(user);
        // SAFETY: the name is NULL or a C string, the function takes `user`, and a worker sends each result at once.
        unsafe { tune::register(text(name, "name")?, move |input| Returned::from_c(function, user.get(), input)) }
    })
}

/// If this process was started as a worker, serves its host and never returns. In any other it returns at once.
///
/// Call it early in `main`, before any thread or device is started, since a worker forks here. Runners then start
/// this program as their worker, with its own arguments, and need no `stoker` command.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_runner_main() -> stoker_status {
    guard(tune::serve)
}

/// Makes a runner. `options` may be NULL. No worker starts until the first call.
///
/// Releasing it kills its worker and all that the worker has started, and so does this process's death.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_runner_create(
    options: *const stoker_runner_options,
    runner: *mut stoker_runner,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let made = |options: stoker_runner_options| unsafe {
            let start_limit =
                time_limit(options.start_limit_ms, "start_limit_ms")?.unwrap_or(Some(Runner::DEFAULT_START_LIMIT));
            Ok(Runner::new(words(options.command, options.command_count, "command")?, start_limit))
        };
        // SAFETY: as above.
        unsafe {
            let made = if options.is_null() { Runner::default() } else { sized(options, "options").and_then(made)? };
            output(runner, "runner")?.write(handles::insert(made)?);
        }
        Ok(())
    })
}

/// Runs a function in the worker. Whatever it does, this returns `STOKER_OK`, and `result->outcome` tells.
///
/// Set `result->struct_size` first. Its output and message live until `hold` is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_runner_call(
    runner: stoker_runner,
    call: *const stoker_timed_call,
    result: *mut stoker_timed_result,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        let runner = handles::borrow::<Runner>(runner)?;
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe {
            arguments::struct_size(result, "result")?;
            let (hold, vacancy) = (output(hold, "hold")?, Vacancy::new()?);
            let ended = runner.call(&GivenCall::new(call)?.call()?)?;
            let message = c_text(&ended.to_string()).into_bytes_with_nul();
            let (outcome, code, bytes, time) = match ended {
                Outcome::Succeeded(bytes, time) => (STOKER_TIMED_SUCCEEDED, 0, bytes, time),
                Outcome::Failed(code, _) => (STOKER_TIMED_FAILED, code, Vec::new(), Duration::ZERO),
                Outcome::Crashed(Exit::Signal(signal)) => (STOKER_TIMED_CRASHED, signal, Vec::new(), Duration::ZERO),
                Outcome::Crashed(_) => (STOKER_TIMED_CRASHED, 0, Vec::new(), Duration::ZERO),
                Outcome::TimedOut => (STOKER_TIMED_TIMED_OUT, 0, Vec::new(), Duration::ZERO),
                Outcome::NotStarted(_) => (STOKER_TIMED_NOT_STARTED, 0, Vec::new(), Duration::ZERO),
            };
            let filled = stoker_timed_result {
                struct_size: 0,
                outcome,
                code,
                nanoseconds: time.as_nanos() as u64,
                output: if bytes.is_empty() { std::ptr::null() } else { bytes.as_ptr().cast() },
                output_size: bytes.len(),
                message: message.as_ptr().cast(),
            };
            write_sized(result, &filled, "result")?;
            hold.write(vacancy.fill(Hold::new((bytes, message))));
        }
        Ok(())
    })
}

/// The items of an array whose stride is its first `struct_size`.
unsafe fn candidates(first: *const stoker_tune_candidate, count: usize) -> Result<Vec<stoker_tune_candidate>> {
    // SAFETY: the caller's array has that many items, each of the size that it says.
    unsafe {
        at_most(count, limits::ITEMS, "candidate_count")?;
        let stride = if count == 0 { 0 } else { arguments::struct_size(first, "candidates")? };
        let read = |place: usize| match sized(first.byte_add(place * stride), "a candidate")? {
            candidate if candidate.struct_size == stride => Ok(candidate),
            _ => bail!(Argument, "candidates[{place}] has another struct_size than the first"),
        };
        (0..count).map(read).collect()
    }
}

fn verdict(number: stoker_status, callback: &str) -> Result<()> {
    match Status::from_number(number) {
        Some(Status::Ok) => Ok(()),
        Some(status) => Err(Error::new(
            status,
            format_args!("the {callback} callback returned {}", status.name().to_string_lossy()),
        )),
        None => bail!(Argument, "the {callback} callback returned {number}"),
    }
}

/// Finds the number of the fastest candidate, once for everyone who shares the cache and has the same hardware.
///
/// Candidates that hang, crash, do not compile or fail `check` are skipped; if all are, that is `STOKER_E_NOT_FOUND`.
/// `timeout_ms` bounds only the wait for another caller's tuning. `report` may be NULL; else it receives a handle
/// whose `stoker_describe` has each candidate's time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tune(
    options: *const stoker_tune_options,
    timeout_ms: i64,
    winner: *mut usize,
    report: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid, and its callbacks take `user`.
        unsafe {
            let (options, winner) = (sized(options, "options")?, output(winner, "winner")?);
            let (timeout, vacancy) = (arguments::timeout(timeout_ms)?, Vacancy::new()?);
            let given = candidates(options.candidates, options.candidate_count)?;
            let calls =
                given.iter().map(|given| (!given.call.is_null()).then(|| GivenCall::new(given.call)).transpose());
            let calls: Vec<_> = calls.collect::<Result<_>>()?;
            let mut candidates = Vec::new();
            for (given, call) in given.iter().zip(&calls) {
                let request =
                    (!given.compile.is_null()).then(|| request(given.compile, "a candidate's compile")).transpose()?;
                let compile = request
                    .map(|(request, cache)| with_cache(cache, |cache| Ok((request, cache.clone()))))
                    .transpose()?;
                let call = call.as_ref().map(|call| call.call()).transpose()?;
                candidates.push(Candidate { name: text(given.name, "a candidate's name")?, call, compile });
            }
            let measure = options.measure.map(|measure| {
                move |number| {
                    let (mut own, start) = (0, Instant::now());
                    let (status, whole) = (measure(options.user, number, &mut own), start.elapsed());
                    verdict(status, "measure").map(|()| if own == 0 { whole } else { Duration::from_nanos(own) })
                }
            });
            let check = options.check.map(|check| {
                move |number, output: &[u8]| {
                    verdict(check(options.user, number, output.as_ptr().cast(), output.len()), "check")
                }
            });
            let runner = (options.runner != 0).then(|| handles::borrow::<Runner>(options.runner)).transpose()?;
            let device =
                optional_text(options.device, "device")?.map(|name| DeviceName::parse(Some(name))).transpose()?;
            let usual = Tuning::new(key_bytes(options.key, options.key_size)?, &candidates);
            let tuning = Tuning {
                runner: runner.as_deref(),
                measure: measure.as_ref().map(|measure| measure as _),
                check: check.as_ref().map(|check| check as _),
                repeats: if options.repeats == 0 {
                    usual.repeats
                } else {
                    at_most(options.repeats, limits::REPEATS, "repeats")?
                },
                ..usual
            };
            tuning.check_candidates()?;
            let found = with_cache(options.cache, |cache| {
                tune::tune(&Tuning { device: device.as_ref().map(Device::open).transpose()?, ..tuning }, cache, timeout)
            })?;
            winner.write(found.winner);
            if !report.is_null() {
                write_optional(report, vacancy.fill(found));
            }
        }
        Ok(())
    })
}
