//! The library's own threads.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

use super::fork::PerProcess;
use super::{Deadline, fault, float_environment, futex, signal};

type Body = (&'static CStr, Box<dyn FnOnce() + Send>);

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

/// Starts a detached thread that blocks signals and survives its own panic. `name` has at most 15 bytes.
///
/// `std::thread` is avoided because starting one takes process-wide locks, which a forked child may find held.
pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    extern "C" fn run(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box to this thread.
        let (name, body) = *unsafe { Box::from_raw(body.cast::<Body>()) };
        // SAFETY: the name is a C string.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
        IS_OURS.set(true);
        let _ = catch_unwind(AssertUnwindSafe(body));
        ptr::null_mut()
    }

    fault::check("sys.thread")?;
    let environment = float_environment::saved();
    let body = move || {
        environment.inspect(|environment| environment.install());
        body();
    };
    let body: *mut Body = Box::into_raw(Box::new((name, Box::new(body))));
    let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are set up before use, which cannot fail on Linux. The box goes to the new thread if
    // there is one, and is freed here if not.
    unsafe {
        libc::pthread_attr_init(attributes);
        // Detached later, one that ends just before the process does would be a leak to a host's ThreadSanitizer.
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let created =
            signal::with_all_blocked(|| libc::pthread_create(thread.as_mut_ptr(), attributes, run, body.cast()));
        libc::pthread_attr_destroy(attributes);
        match created {
            0 => Ok(()),
            errno => {
                drop(Box::from_raw(body));
                Err(io::Error::from_raw_os_error(errno))
            }
        }
    }
}

/// A thread whose end can be waited for.
pub struct Joinable(Arc<AtomicU32>);

impl Joinable {
    const STARTING: u32 = u32::MAX;

    /// As [`spawn`].
    pub fn start(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        // The thread's id while it runs, then 0.
        let state = Arc::new(AtomicU32::new(Self::STARTING));
        let running = Self(state.clone());
        spawn(name, move || {
            state.store(id(), Relaxed);
            let _ = catch_unwind(AssertUnwindSafe(body));
            state.store(0, Release);
            futex::wake_all(&state);
        })?;
        Ok(running)
    }

    /// Waits until the body has returned and dropped all that it owned. On that thread itself, it does not wait.
    pub fn wait(&self, deadline: Deadline) {
        loop {
            let state = self.0.load(Acquire);
            if state == 0 || state == id() || deadline.passed() {
                return;
            }
            futex::wait(&self.0, state, deadline);
        }
    }
}

/// A thread's wait for more work, after which it ends. Only a few threads at a time wait for long, so those of
/// short-lived streams and channels cannot pile up.
pub struct IdleWait {
    count: &'static AtomicU32,
    /// When the thread should end.
    pub deadline: Deadline,
}

impl IdleWait {
    const MAX_LONG_WAITS: u32 = 16;
    /// Still long enough for a thread that is in steady use to be kept.
    const SHORT_WAIT: Duration = Duration::from_millis(2);

    /// Begins a wait of at most `timeout`.
    pub fn begin(timeout: Duration) -> Self {
        static COUNT: PerProcess<AtomicU32> = PerProcess::new();
        let count = COUNT.get();
        let is_crowded = count.fetch_add(1, Relaxed) >= Self::MAX_LONG_WAITS;
        Self { count, deadline: Deadline::after(if is_crowded { Self::SHORT_WAIT } else { timeout }) }
    }
}

impl Drop for IdleWait {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

/// Whether [`spawn`] started the calling thread.
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// The kernel's number for the calling thread.
pub fn id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The calling thread's name, which is the program's until it is given another.
pub fn name() -> String {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes, the last of them a NUL.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
