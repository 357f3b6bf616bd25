//! Timed calls and tuning, for C.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::time::{Duration, Instant};

use super::arguments::{
    self, UserData, c_text, items, key_bytes, optional_os_str, optional_text, output, sized, text, time_limit,
    write_optional, write_sized,
};
use super::boundary::boundary;
use super::compile::{ModuleObject, os_strings, request, with_cache};
use super::handles::{self, Borrowed, Kind, Object, ReservedHandle, Typed};
use super::hold::Hold;
use super::limits::{self, check_limit};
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
struct BorrowedCall(stoker_timed_call, Option<Borrowed<ModuleObject>>);

impl BorrowedCall {
    unsafe fn new(call: *const stoker_timed_call) -> Result<Self> {
        // SAFETY: `call` is NULL or readable for its `struct_size`.
        let call = unsafe { sized(call, "call") }?;
        Ok(Self(call, (call.module != 0).then(|| handles::borrow(call.module)).transpose()?))
    }

    unsafe fn call(&self) -> Result<TimedCall<'_>> {
        let Self(given, module) = self;
        // SAFETY: `library`, `function` and `setup` are NULL or C strings; `input` is NULL or points to `input_size`
        // bytes.
        unsafe {
            let code = match (module, optional_os_str(given.library, "library")?) {
                (None, None) => Code::Registered,
                (None, Some(library)) => Code::Library(Path::new(library)),
                (Some(object), None) => Code::Module(&object.module),
                (Some(_), Some(_)) => bail!(Argument, "call has both a module and a library"),
            };
            let defaults = TimedCall::new(
                code,
                text(given.function, "function")?,
                items(
                    given.input.cast(),
                    check_limit(given.input_size, limits::MAX_INPUT_BYTES, "input_size")?,
                    "input",
                )?,
            );
            Ok(TimedCall {
                setup: optional_text(given.setup, "setup")?,
                limit: time_limit(given.limit_ms, "limit_ms")?.unwrap_or(defaults.limit),
                ..defaults
            })
        }
    }
}

/// Registers a function of this program under a name that a `stoker_timed_call` can use.
///
/// Call it before `stoker_runner_main`. `user` must stay valid for the life of the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_runner_register(
    name: *const c_char,
    function: stoker_timed_fn,
    user: *mut c_void,
) -> stoker_status {
    boundary(|| {
        if function.is_none() {
            bail!(Argument, "function is NULL");
        }
        let user = UserData::new(user);
        // SAFETY: `name` is NULL or a C string; `function` accepts `user`; the worker sends each output before it calls
        // the function again.
        unsafe { tune::register(text(name, "name")?, move |input| Returned::from_c(function, user.get(), input)) }
    })
}

/// If a runner started this process as its worker, serves that runner and never returns. Otherwise it returns at once.
///
/// Call it early in `main`, before any thread or device is started, because a worker forks here. Runners then start
/// this program as their worker, with its own arguments, and do not need the `stoker` command.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_runner_main() -> stoker_status {
    boundary(tune::serve)
}

/// Creates a runner. `options` may be NULL. No worker starts until the first call.
///
/// The worker, and every process that it has started, is killed when the runner is released or this process dies.
///
/// The worker is reused until a call crashes or passes its limit. What it prints goes to the host's standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_runner_create(
    options: *const stoker_runner_options,
    runner: *mut stoker_runner,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options.command` is NULL or points to `command_count` C strings.
        let made = |options: stoker_runner_options| unsafe {
            let start_limit =
                time_limit(options.start_limit_ms, "start_limit_ms")?.unwrap_or(Some(Runner::DEFAULT_START_LIMIT));
            Ok(Runner::new(os_strings(options.command, options.command_count, "command")?, start_limit))
        };
        // SAFETY: `options` is NULL or readable for its `struct_size`; `runner` is NULL or writable.
        unsafe {
            let made = if options.is_null() { Runner::default() } else { sized(options, "options").and_then(made)? };
            output(runner, "runner")?.write(handles::insert(made)?);
        }
        Ok(())
    })
}

/// Runs and times a function in the worker. It returns `STOKER_OK` even if the function fails, crashes or hangs:
/// `result->outcome` says which.
///
/// Set `result->struct_size` first. The result's output and message are valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_runner_call(
    runner: stoker_runner,
    call: *const stoker_timed_call,
    result: *mut stoker_timed_result,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let runner = handles::borrow::<Runner>(runner)?;
        // SAFETY: `call` is NULL or a valid struct whose pointers outlive this call; `result` is NULL or writable for
        // its `struct_size`; `hold` is NULL or writable.
        unsafe {
            arguments::struct_size(result, "result")?;
            let (hold, reserved) = (output(hold, "hold")?, ReservedHandle::new()?);
            let ended = runner.call(&BorrowedCall::new(call)?.call()?)?;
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
            hold.write(reserved.fill(Hold::new((bytes, message))));
        }
        Ok(())
    })
}

/// The items of an array whose stride is its first `struct_size`.
unsafe fn candidates(first: *const stoker_tune_candidate, count: usize) -> Result<Vec<stoker_tune_candidate>> {
    // SAFETY: `first` is NULL or points to `count` structs, each readable for its `struct_size`.
    unsafe {
        check_limit(count, limits::MAX_ITEMS, "candidate_count")?;
        let stride = if count == 0 { 0 } else { arguments::struct_size(first, "candidates")? };
        let read = |index: usize| match sized(first.byte_add(index * stride), "a candidate")? {
            candidate if candidate.struct_size == stride => Ok(candidate),
            _ => bail!(Argument, "candidates[{index}] has another struct_size than the first"),
        };
        (0..count).map(read).collect()
    }
}

fn callback_result(number: stoker_status, callback: &str) -> Result<()> {
    match Status::from_number(number) {
        Some(Status::Ok) => Ok(()),
        Some(status) => Err(Error::new(
            status,
            format_args!("the {callback} callback returned {}", status.name().to_string_lossy()),
        )),
        None => bail!(Argument, "the {callback} callback returned {number}"),
    }
}

/// Times the candidates, and returns the index of the fastest. The result is cached, so only one of the callers that
/// share the cache and have the same hardware does the timing.
///
/// Candidates that hang, crash, do not compile or fail `check` are skipped; if all are, the call gives
/// `STOKER_E_NOT_FOUND`. `timeout_ms` limits only the wait for another caller's tuning.
///
/// `report` may be NULL. Otherwise it receives a handle, which the caller releases, and whose `stoker_describe` has
/// each candidate's time.
///
/// If the process that is tuning dies, a waiter takes over. A device is identified by its name, architecture, compute
/// units and driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tune(
    options: *const stoker_tune_options,
    timeout_ms: i64,
    winner: *mut usize,
    report: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` and its candidates are NULL or valid structs whose pointers outlive this call; `winner` and
        // `report` are NULL or writable; the callbacks accept `user`.
        unsafe {
            let (options, winner) = (sized(options, "options")?, output(winner, "winner")?);
            let (timeout, reserved) = (arguments::timeout(timeout_ms)?, ReservedHandle::new()?);
            let given = candidates(options.candidates, options.candidate_count)?;
            let calls =
                given.iter().map(|given| (!given.call.is_null()).then(|| BorrowedCall::new(given.call)).transpose());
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
                    callback_result(status, "measure")
                        .map(|()| if own == 0 { whole } else { Duration::from_nanos(own) })
                }
            });
            let check = options.check.map(|check| {
                move |number, output: &[u8]| {
                    callback_result(check(options.user, number, output.as_ptr().cast(), output.len()), "check")
                }
            });
            let runner = (options.runner != 0).then(|| handles::borrow::<Runner>(options.runner)).transpose()?;
            let device =
                optional_text(options.device, "device")?.map(|name| DeviceName::parse(Some(name))).transpose()?;
            let defaults = Tuning::new(key_bytes(options.key, options.key_size)?, &candidates);
            let tuning = Tuning {
                runner: runner.as_deref(),
                measure: measure.as_ref().map(|measure| measure as _),
                check: check.as_ref().map(|check| check as _),
                repeats: if options.repeats == 0 {
                    defaults.repeats
                } else {
                    check_limit(options.repeats, limits::MAX_REPEATS, "repeats")?
                },
                ..defaults
            };
            tuning.check_candidates()?;
            let found = with_cache(options.cache, |cache| {
                tune::tune(&Tuning { device: device.as_ref().map(Device::open).transpose()?, ..tuning }, cache, timeout)
            })?;
            winner.write(found.winner);
            if !report.is_null() {
                write_optional(report, reserved.fill(found));
            }
        }
        Ok(())
    })
}
