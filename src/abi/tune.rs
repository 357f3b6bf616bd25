//! Timed calls and tuning.

use std::ffi::{c_char, c_void};

use super::{stoker_cache, stoker_compile_options, stoker_handle, stoker_module, stoker_status};

/// Runs and times functions in a worker process, which it starts when needed and reuses.
pub type stoker_runner = stoker_handle;

/// A function that a worker runs. One in a module or library need not include this header, and gets a NULL `user`.
///
/// To succeed, return 0. To fail, return an error code of your own. In either case you may point `output` at bytes that
/// stay valid after the return: they are the result, or the error's message. The worker copies them.
pub type stoker_timed_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        input: *const c_void,
        input_size: usize,
        output: *mut *const c_void,
        output_size: *mut usize,
    ) -> i32,
>;

/// How a runner starts its worker.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_runner_options {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The worker's command line: a program that calls `stoker_runner_main`, and its arguments. The default is this
    /// process's own command line if it has called `stoker_runner_main`, and otherwise the `stoker` command.
    pub command: *const *const c_char,
    /// How many strings `command` has.
    pub command_count: usize,
    /// The time limit for starting the worker, loading the code and running `setup`, together. 0 is a minute.
    pub start_limit_ms: i64,
}

/// A function for a worker to run. If there is neither `module` nor `library`, `function` and `setup` are names that
/// were given to `stoker_runner_register`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_timed_call {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// A module for the CPU, or 0.
    pub module: stoker_module,
    /// A shared library, or NULL.
    pub library: *const c_char,
    /// The name of the `stoker_timed_fn` to time.
    pub function: *const c_char,
    /// NULL, or the name of a `stoker_timed_fn` that runs first, on the same input, and is not timed.
    pub setup: *const c_char,
    /// The function's input.
    pub input: *const c_void,
    /// The size of `input`, in bytes.
    pub input_size: usize,
    /// The worker is killed if `function` runs for longer. 0 is ten seconds; `STOKER_FOREVER` is no limit.
    pub limit_ms: i64,
}

/// The function returned 0.
pub const STOKER_TIMED_SUCCEEDED: u32 = 0;
/// The function or its set-up returned an error of its own.
pub const STOKER_TIMED_FAILED: u32 = 1;
/// The worker died or exited during the function or its set-up.
pub const STOKER_TIMED_CRASHED: u32 = 2;
/// The function ran for longer than `limit_ms`, and the worker was killed.
pub const STOKER_TIMED_TIMED_OUT: u32 = 3;
/// The worker did not start, the function was not found, or the set-up did not end in time.
pub const STOKER_TIMED_NOT_STARTED: u32 = 4;

/// How a timed call ended.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_timed_result {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// One of `STOKER_TIMED_*`.
    pub outcome: u32,
    /// For `STOKER_TIMED_FAILED`, the function's error code. For `STOKER_TIMED_CRASHED`, the signal, or 0 if the worker
    /// exited.
    pub code: i32,
    /// How long a function that succeeded took, by the worker's clock.
    pub nanoseconds: u64,
    /// The function's output, aligned as by `malloc`.
    pub output: *const c_void,
    /// The size of `output`, in bytes.
    pub output_size: usize,
    /// What went wrong, or `""`.
    pub message: *const c_char,
}

/// One implementation of the work that is being tuned. All the candidates in an array must have the same `struct_size`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_tune_candidate {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// A name that no other candidate in the array has.
    pub name: *const c_char,
    /// What the worker runs. Unused, and may be NULL, if there is a `measure` callback.
    pub call: *const stoker_timed_call,
    /// NULL, or how to compile the module for `call`. It is compiled only by the process that does the tuning.
    pub compile: *const stoker_compile_options,
}

/// Runs a candidate once, on the calling thread. Returning any status but `STOKER_OK` rejects the candidate.
///
/// `STOKER_CLOSED` instead cancels the tuning, which returns that status: nothing is stored, and a waiting caller tunes
/// instead. The callback may write its own measurement, such as a device's, to `nanoseconds`. If it does not, the whole
/// callback is timed.
pub type stoker_tune_measure_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, candidate: usize, nanoseconds: *mut u64) -> stoker_status>;

/// Checks a candidate's output after its first run, on the calling thread. Returning any status but `STOKER_OK` rejects
/// the candidate.
///
/// `STOKER_CLOSED` cancels the tuning, as it does from `measure`. `output` is empty if there is a `measure` callback.
pub type stoker_tune_check_fn = Option<
    unsafe extern "C" fn(user: *mut c_void, candidate: usize, output: *const c_void, size: usize) -> stoker_status,
>;

/// What to tune.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_tune_options {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// Identifies the problem, such as an operator with its shapes. The cache key also covers the hardware and the
    /// candidates.
    pub key: *const c_void,
    /// The size of `key`, in bytes.
    pub key_size: usize,
    /// The implementations to choose from.
    pub candidates: *const stoker_tune_candidate,
    /// How many `candidates` there are.
    pub candidate_count: usize,
    /// The device that the candidates run on. NULL is the CPU.
    pub device: *const c_char,
    /// The cache that stores the result. 0 is the default cache.
    pub cache: stoker_cache,
    /// The runner that times the candidates. 0 uses one with default options.
    pub runner: stoker_runner,
    /// NULL, or a callback that times the candidates in this process, instead of in a worker.
    pub measure: stoker_tune_measure_fn,
    /// NULL, or a callback that checks each candidate's output.
    pub check: stoker_tune_check_fn,
    /// The first argument of both callbacks.
    pub user: *mut c_void,
    /// The number of timed runs of each candidate, after one warm-up run. 0 is 5.
    pub repeats: usize,
}
