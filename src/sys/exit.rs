//! Keeping the library's threads out of drivers and compilers while the process exits.
//!
//! `exit` destroys the statics of drivers and compilers while other threads run on. So Stoker's exit handler comes
//! before those destructors. It waits for the driver calls that are in progress, pauses the library's threads, and
//! refuses compilers from then on. Work that is still queued ends with the process.
//!
//! A later handler of the host's may still wait for that work, so any such wait resumes the threads.
//!
//! Handlers run in reverse order of registration, and a compiler registers the destructors of its function-local
//! statics at any time. Three things keep ours in front:
//!
//! | When | How |
//! |---|---|
//! | A driver or compiler registers a destructor | [`precede_destructors`] registers ours again at once |
//! | One has been loaded or has compiled | [`arm`] does the same, for libraries that the host loaded itself |
//! | The main thread exits | A thread-local destructor runs it, since those precede every handler |

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::time::Duration;

use once_cell::race::OnceBox;

pub use super::exit_handlers::{Libraries, at_exit};
use super::fork::{self, PerProcess};
use super::{Deadline, clock, exit_handlers, fault, futex, native_thread, run_on_load, wait_hook};
use crate::error::{Result, bail};

/// The longest wait for driver calls, since one may never return.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The longest pause. A handler of the host's may wait in a way that Stoker cannot see, as for a release callback.
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How long the pause outlasts a wait by a thread that is not exiting. Most exits are over by then.
const RESUME_DELAY: Duration = Duration::from_millis(100);
/// The C library keeps every registration, so [`arm`] stops long after a compiler has made its statics.
const MAX_REGISTRATIONS: u32 = 4096;

/// One more than the fork epoch of the process that is exiting, else 0.
static EXITING_EPOCH: AtomicU32 = AtomicU32::new(0);
static REGISTRATIONS: AtomicU32 = AtomicU32::new(0);
static DRIVER_THREADS: OnceBox<fn(Deadline)> = OnceBox::new();
static STATE: PerProcess<ExitState> = PerProcess::new();

#[derive(Default)]
struct ExitState {
    /// The threads that hold a counted [`DriverCall`].
    calls: AtomicU32,
    exiting_thread: AtomicU32,
    is_in_handler: AtomicBool,
    has_timed_out: AtomicBool,
    /// When the pause ends, on the monotonic clock.
    resume_at: AtomicU64,
    /// Counts the times that `resume_at` was brought forward. Paused threads sleep on it.
    resumptions: AtomicU32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallState {
    NoCall,
    /// The handler waits for this call, so the compilers' statics outlive it.
    CallBeforeExit,
    CallDuringExit,
}

thread_local!(static CALL_STATE: Cell<CallState> = const { Cell::new(CallState::NoCall) });

/// Puts Stoker's handler in front of every handler and destructor that has been registered so far.
pub fn arm() {
    watch_main_thread();
    if REGISTRATIONS.fetch_update(Relaxed, Relaxed, |count| (count < MAX_REGISTRATIONS).then_some(count + 1)).is_ok() {
        at_exit(pause_threads);
    }
}

/// As [`arm`], for threads that call no driver, where the first registration is enough.
pub fn arm_once() {
    if REGISTRATIONS.load(Relaxed) == 0 {
        arm();
    }
}

run_on_load!(watch_main_thread);

extern "C" fn watch_main_thread() {
    struct ExitGuard;

    impl Drop for ExitGuard {
        fn drop(&mut self) {
            if REGISTRATIONS.load(Relaxed) != 0 {
                pause_threads();
            }
        }
    }

    // On any other thread, the destructor could not tell `exit` from the thread's own end.
    thread_local!(static GUARD: ExitGuard = const { ExitGuard });
    if native_thread::is_main() {
        let _ = GUARD.try_with(|_| ());
    }
}

/// Keeps Stoker's handler in front of the destructors that these libraries register from now on.
pub fn precede_destructors(libraries: Libraries) {
    if !fault::skipped("exit.destructors") {
        exit_handlers::keep_in_front(pause_threads, libraries);
    }
}

/// Sets the function with which the handler waits for a driver's own threads, once no call is in progress.
pub fn wait_for_driver_threads_with(wait: fn(Deadline)) {
    DRIVER_THREADS.get_or_init(|| Box::new(wait));
}

/// Whether Stoker's handler has begun to run.
#[inline]
pub fn has_begun() -> bool {
    EXITING_EPOCH.load(SeqCst) == fork::epoch() + 1
}

fn from_now(duration: Duration) -> u64 {
    clock::nanoseconds() + duration.as_nanos() as u64
}

/// Stoker's exit handler.
extern "C" fn pause_threads() {
    wait_hook::install(&(before_waiting as fn()));
    let state = STATE.get();
    state.exiting_thread.store(native_thread::id(), SeqCst);
    state.is_in_handler.store(true, SeqCst);
    state.resume_at.store(from_now(MAX_PAUSE), SeqCst);
    EXITING_EPOCH.store(fork::epoch() + 1, SeqCst);

    // A signal's handler or a callback may call `exit` in the middle of a driver call.
    let own_calls = u32::from(CALL_STATE.get() != CallState::NoCall);
    if own_calls != 0 {
        CALL_STATE.set(CallState::CallDuringExit);
    }
    if !state.has_timed_out.load(Relaxed) {
        let deadline = Deadline::after(MAX_WAIT);
        while let Some(calls) = Some(state.calls.load(SeqCst)).filter(|&calls| calls > own_calls && !deadline.passed())
        {
            futex::wait(&state.calls, calls, deadline);
        }
        DRIVER_THREADS.get().inspect(|wait| wait(deadline));
        state.has_timed_out.store(deadline.passed(), Relaxed);
    }
    state.resume_at.store(from_now(MAX_PAUSE), SeqCst);
    state.is_in_handler.store(false, SeqCst);
}

impl ExitState {
    fn is_exiting_thread(&self) -> bool {
        self.exiting_thread.load(SeqCst) == native_thread::id()
    }

    /// Whether the calling thread is one that the handler pauses.
    fn can_pause(&self) -> bool {
        native_thread::is_ours() && !self.is_exiting_thread()
    }

    fn pause_left(&self) -> Option<Duration> {
        self.resume_at.load(SeqCst).checked_sub(clock::nanoseconds()).map(Duration::from_nanos)
    }

    #[cold]
    fn sleep_while_paused(&self) {
        while self.can_pause() && CALL_STATE.get() == CallState::NoCall {
            let resumptions = self.resumptions.load(SeqCst);
            let Some(left) = self.pause_left() else { return };
            futex::wait(&self.resumptions, resumptions, Deadline::after(left));
        }
    }

    #[cold]
    fn resume(&self) {
        if self.can_pause() || self.is_in_handler.load(SeqCst) {
            return;
        }
        let is_exiting_thread = self.is_exiting_thread();
        let resume_at = if is_exiting_thread { 0 } else { from_now(RESUME_DELAY) };
        if self.resume_at.fetch_min(resume_at, SeqCst) > resume_at {
            self.resumptions.fetch_add(1, SeqCst);
            futex::wake_all(&self.resumptions);
            if is_exiting_thread {
                // This runs as soon as the host's present handler returns.
                at_exit(pause_threads);
            }
        }
    }
}

/// Sleeps for as long as the exit handler has the library's threads paused. It does nothing on the host's threads.
#[inline]
pub fn pause_point() {
    if has_begun() {
        STATE.get().sleep_while_paused();
    }
}

/// Called by every wait. If a thread of the host's waits during the exit, the library's threads resume.
#[inline]
pub fn before_waiting() {
    if has_begun() {
        STATE.get().resume();
    }
}

/// A guard for a call into a driver: the exit handler waits until it is dropped. It is not for calls
/// that wait for a device's queued work.
pub struct DriverCall {
    /// `None` within another call, and for the host's calls during the exit, which could keep it waiting for ever.
    count: Option<&'static AtomicU32>,
    _this_thread: PhantomData<*const ()>,
}

impl DriverCall {
    const UNCOUNTED: Self = Self { count: None, _this_thread: PhantomData };

    /// Marks the start of a call. This is also a [`pause_point`].
    pub fn begin() -> Self {
        let state = STATE.get();
        while CALL_STATE.get() == CallState::NoCall {
            // Counting comes first, so that the handler sees this call or this thread sees the exit.
            state.calls.fetch_add(1, SeqCst);
            let call = Self { count: Some(&state.calls), _this_thread: PhantomData };
            if !has_begun() {
                CALL_STATE.set(CallState::CallBeforeExit);
                return call;
            }
            if !state.can_pause() {
                break;
            }
            if state.pause_left().is_none() {
                CALL_STATE.set(CallState::CallDuringExit);
                return call;
            }
            drop(call);
            state.sleep_while_paused();
        }
        Self::UNCOUNTED
    }

    /// For a call that may use a compiler, or another library that does not work once its statics are destroyed.
    pub fn begin_unless_exiting() -> Result<Self> {
        let call = Self::begin();
        if CALL_STATE.get() != CallState::CallBeforeExit {
            bail!(State, "the process is exiting, and `exit` destroys the compiler; do this before the exit begins");
        }
        Ok(call)
    }
}

impl Drop for DriverCall {
    fn drop(&mut self) {
        if let Some(count) = self.count {
            CALL_STATE.set(CallState::NoCall);
            count.fetch_sub(1, SeqCst);
            if has_begun() {
                futex::wake_all(count);
            }
        }
    }
}

/// Loads or starts a driver or a compiler, which registers destructors.
pub fn while_loading<R>(load: impl FnOnce() -> R) -> R {
    arm();
    let _call = DriverCall::begin();
    let loaded = load();
    arm();
    loaded
}

/// Runs a compiler, unless the exit has begun.
pub fn while_compiling<R>(compile: impl FnOnce() -> Result<R>) -> Result<R> {
    let _call = DriverCall::begin_unless_exiting()?;
    let compiled = compile();
    arm();
    compiled
}
