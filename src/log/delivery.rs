//! Getting records to the handler: one at a time, in order, and with no lock held while it runs.
//!
//! At most one thread is *delivering*, which means running the handler. Another thread that logs waits for it, but only
//! briefly, since the handler may need a lock that this thread holds. After that it leaves its record in the backlog,
//! which the delivering thread drains before it returns.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::Duration;

use log::Log;

use super::record::{Level, Record};
use crate::sys::fork::{self, Inherited, PerProcess};
use crate::sys::stderr::Stderr;
use crate::sys::{Deadline, futex, thread};

/// Receives the log's messages, one at a time.
pub type Handler = Arc<dyn Fn(&Record) + Send + Sync>;

/// What one [`poll`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Polled {
    /// Messages given to the handler.
    pub delivered: u64,
    /// Messages lost to a full backlog since the last poll.
    pub dropped: u64,
}

/// How long one call of the handler may keep other threads waiting.
const HANDLER_TIMEOUT: Duration = Duration::from_millis(200);
/// The backlog's bound when the host is not polling.
const MAX_BACKLOG: usize = 16384;
/// A handler that logs for each message would never end, so messages that the handler logs are dropped at this depth of
/// nesting.
const MAX_DEPTH: u8 = 4;

struct QueuedRecord {
    record: Record,
    /// How many nested calls of the handler led to it.
    depth: u8,
    thread: u32,
}

struct State {
    handler: Option<Handler>,
    /// The backlog's bound in polling mode.
    polling: Option<usize>,
    backlog: VecDeque<QueuedRecord>,
    dropped: u64,
    delivering: bool,
    /// Whether a thread has timed out waiting for the handler's current call.
    stuck: bool,
    epoch: u32,
}

static STATE: Inherited<State> = Inherited::new(State {
    handler: None,
    polling: None,
    backlog: VecDeque::new(),
    dropped: 0,
    delivering: false,
    stuck: false,
    epoch: 0,
});

/// Changes, within a `STATE` section, whenever the delivering thread is between two calls of the handler.
static STEPS: AtomicU32 = AtomicU32::new(0);

/// False only while the backlog is empty and nothing has been dropped. It changes within a `STATE` section, and lets a
/// host poll after every call at no cost.
static NEEDS_POLL: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// 0 outside the handler; inside, one more than the depth of the record being handled.
    static DEPTH: Cell<u8> = const { Cell::new(0) };
    static NEVER_WAITS: Cell<bool> = const { Cell::new(false) };
    static SENDING_THREAD: Cell<u32> = const { Cell::new(0) };
}

/// Within the handler: the thread that logged the message.
pub(crate) fn sending_thread() -> u32 {
    SENDING_THREAD.get()
}

/// Makes this thread's messages be delivered by a thread that is started for them. It is for library threads that
/// others depend on, which a slow handler must not delay.
pub(crate) fn never_wait_on_this_thread() {
    NEVER_WAITS.set(true);
}

fn with_state<R>(section: impl FnOnce(&mut State) -> R) -> R {
    STATE.with(|state| {
        if state.epoch != fork::epoch() {
            // The parent delivers its own backlog, and only the thread that forked exists in the child.
            state.epoch = fork::epoch();
            state.backlog.clear();
            (state.dropped, state.stuck, state.delivering) = (0, false, DEPTH.get() > 0);
        }
        section(state)
    })
}

impl State {
    fn enqueue(&mut self, record: Record, depth: u8) {
        NEEDS_POLL.store(true, Relaxed);
        if depth < MAX_DEPTH && self.backlog.len() < self.polling.unwrap_or(MAX_BACKLOG) {
            self.backlog.push_back(QueuedRecord { record, depth, thread: thread::id() });
        } else {
            self.dropped += 1;
        }
    }

    /// Makes this the delivering thread, unless there is one already.
    fn begin_delivering(&mut self) -> bool {
        !mem::replace(&mut self.delivering, true)
    }
}

/// Waits until `STEPS` is no longer `seen`. False if the deadline came first.
fn await_step(seen: u32, deadline: Deadline) -> bool {
    while STEPS.load(Acquire) == seen {
        if deadline.passed() {
            return false;
        }
        futex::wait(&STEPS, seen, deadline);
    }
    true
}

pub(super) fn submit(mut record: Record) {
    enum NextAction {
        Leave,
        Deliver,
        Wait(Record, u32),
    }
    let depth = DEPTH.get();
    let mut may_wait = true;
    loop {
        let next = with_state(|state| {
            state.stuck |= state.delivering && !may_wait;
            if state.delivering && !state.stuck && depth == 0 && state.polling.is_none() && !NEVER_WAITS.get() {
                return NextAction::Wait(record, STEPS.load(Relaxed));
            }
            state.enqueue(record, depth);
            if state.polling.is_none() && state.begin_delivering() { NextAction::Deliver } else { NextAction::Leave }
        });
        match next {
            NextAction::Leave => return,
            NextAction::Deliver => break,
            NextAction::Wait(waiting, seen) => {
                record = waiting;
                may_wait = await_step(seen, Deadline::after(HANDLER_TIMEOUT));
            }
        }
    }
    if !NEVER_WAITS.get() || thread::spawn(c"stoker-log", || _ = deliver(0)).is_err() {
        deliver(0);
    }
}

/// On the delivering thread: drains the backlog, or in polling mode delivers `polled` records, and then stops
/// delivering.
fn deliver(polled: usize) -> u64 {
    /// Lets another thread deliver if a Rust handler panics.
    struct Unwinding;
    impl Drop for Unwinding {
        fn drop(&mut self) {
            with_state(|state| {
                state.delivering = false;
                STEPS.fetch_add(1, Release);
            });
            DEPTH.set(0);
            futex::wake_all(&STEPS);
        }
    }

    let mut delivered = 0;
    loop {
        let next = with_state(|state| {
            let next = match state.polling {
                Some(_) if delivered >= polled => None,
                Some(_) => state.backlog.pop_front(),
                None => state.backlog.pop_front().or_else(|| loss_notice(mem::take(&mut state.dropped))),
            };
            (state.delivering, state.stuck) = (next.is_some(), false);
            STEPS.fetch_add(1, Release);
            next.map(|next| (next, state.handler.clone()))
        });
        futex::wake_all(&STEPS);
        let Some((QueuedRecord { record, depth, thread }, handler)) = next else { return delivered as u64 };
        let unwinding = Unwinding;
        SENDING_THREAD.set(thread);
        DEPTH.set(depth.saturating_add(1));
        match handler {
            Some(handler) => handler(&record),
            None => print(&record),
        }
        DEPTH.set(0);
        mem::forget(unwinding);
        delivered += 1;
        if depth == MAX_DEPTH {
            // What the handler logged about the notice must not cause another.
            with_state(|state| state.dropped = 0);
        }
    }
}

fn loss_notice(dropped: u64) -> Option<QueuedRecord> {
    (dropped > 0).then(|| {
        let message = format!("dropped {dropped} messages: the log's handler was stuck, or kept logging itself");
        let (target, file) = ("stoker::log".to_owned(), file!().to_owned());
        let record = Record { level: Level::Warn, target, file, line: line!(), message };
        QueuedRecord { record, depth: MAX_DEPTH, thread: thread::id() }
    })
}

/// The default sink. It is not the `log` crate's global logger, which belongs to a Rust host.
fn print(record: &Record) {
    struct Sink(env_logger::Logger);
    impl Default for Sink {
        fn default() -> Self {
            let stderr = env_logger::Target::Pipe(Box::new(Stderr));
            Self(env_logger::Builder::new().filter_level(log::LevelFilter::Trace).target(stderr).build())
        }
    }
    static SINK: PerProcess<Sink> = PerProcess::new();

    let level = record.level.as_filter().to_level().unwrap_or(log::Level::Error);
    let message = format_args!("{}", record.message);
    SINK.get().0.log(&log::Record::builder().level(level).target(&record.target).args(message).build());
}

/// Sends messages to `handler`, or with `None` to standard error.
///
/// On return the old handler is not running and never runs again, unless this is called from within it. So the
/// caller must hold no lock that the old handler takes.
pub fn set_handler(handler: Option<Handler>) {
    let (_old, running) =
        with_state(|state| (mem::replace(&mut state.handler, handler), state.delivering.then(|| STEPS.load(Relaxed))));
    if let Some(seen) = running.filter(|_| DEPTH.get() == 0) {
        await_step(seen, Deadline::NEVER);
    }
}

/// Makes up to `capacity` messages wait for `poll`. With 0, those that wait are delivered and polling ends.
pub fn set_polling(capacity: usize) {
    let flush = with_state(|state| {
        state.polling = (capacity > 0).then_some(capacity);
        state.polling.is_none() && state.begin_delivering()
    });
    if flush {
        deliver(0);
    }
}

/// Runs the handler on this thread for each waiting message. It does nothing while the handler is running.
pub fn poll() -> Polled {
    if !NEEDS_POLL.load(Relaxed) {
        return Polled::default();
    }
    let begun = with_state(|state| {
        NEEDS_POLL.store(!state.backlog.is_empty() || state.dropped != 0, Relaxed);
        state.begin_delivering().then(|| (state.backlog.len(), mem::take(&mut state.dropped)))
    });
    match begun {
        Some((waiting, dropped)) => Polled { delivered: deliver(waiting), dropped },
        None => Polled::default(),
    }
}
