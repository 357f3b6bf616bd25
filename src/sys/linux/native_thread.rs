//! Starting the library's own threads with pthreads.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use super::signal;
use crate::sys::{fault, float_environment};

type Body = (&'static CStr, Box<dyn FnOnce() + Send>);

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

/// Starts a detached thread that blocks signals and survives its own panic. `name` has at most 15 bytes.
///
/// `std::thread` is avoided because starting one takes process-wide locks, which a forked child may find held.
pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    extern "C" fn run(body: *mut c_void) -> *mut c_void {
        // SAFETY: `body` came from `Box::into_raw` in `spawn`, which passed its ownership to this thread.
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
        // With a later `pthread_detach`, ThreadSanitizer would report a leak if the thread ended just before exit.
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

/// Whether [`spawn`] started the calling thread.
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// The kernel's id for the calling thread.
pub fn id() -> u32 {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Whether the calling thread is the process's first.
pub fn is_main() -> bool {
    id() == std::process::id()
}

/// The calling thread's name, which is the program's until it is given another.
pub fn name() -> String {
    rustix::thread::name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The CPU that the calling thread is running on.
pub fn cpu() -> usize {
    rustix::thread::sched_getcpu()
}

/// Moves the calling thread to another of its CPUs, if it is on this one. Its affinity ends as it was.
pub fn leave_cpu(crowded: usize) {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    if crowded < CpuSet::MAX_CPU
        && cpu() == crowded
        && let Ok(allowed) = sched_getaffinity(None)
    {
        let mut others = allowed;
        others.unset(crowded);
        let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed));
    }
}
