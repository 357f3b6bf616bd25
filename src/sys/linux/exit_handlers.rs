//! Registering functions that run at `exit`. [`crate::sys::exit`] explains why their order matters.

use std::ffi::{c_int, c_void};

use once_cell::race::OnceBox;

use super::fork::Inherited;
use super::imports;
pub use super::imports::Libraries;

/// Has `handler` run when this process, or a child forked from it, calls `exit` or returns from `main`.
pub fn at_exit(handler: extern "C" fn()) {
    // A child that is forked during the call would inherit the C library's lock on its list, and hang at exit.
    static BETWEEN_FORKS: Inherited<()> = Inherited::new(());
    // SAFETY: the handler stays valid, since this library is never unloaded.
    BETWEEN_FORKS.with(|()| unsafe { libc::atexit(handler) });
}

/// Registers `handler` again whenever one of the libraries registers a destructor, so that `handler` runs first.
/// Every call must pass the same handler.
pub fn keep_in_front(handler: extern "C" fn(), libraries: Libraries) {
    static HANDLER: OnceBox<extern "C" fn()> = OnceBox::new();

    unsafe extern "C" {
        fn __cxa_atexit(destructor: *mut c_void, object: *mut c_void, library: *mut c_void) -> c_int;
    }

    unsafe extern "C" fn register(destructor: *mut c_void, object: *mut c_void, library: *mut c_void) -> c_int {
        // SAFETY: the arguments are those that a library passed to `__cxa_atexit`, and the handler is never unloaded.
        unsafe {
            let status = __cxa_atexit(destructor, object, library);
            if let Some(&handler) = HANDLER.get() {
                libc::atexit(handler);
            }
            status
        }
    }

    HANDLER.get_or_init(|| Box::new(handler));
    // SAFETY: `register` has the signature of `__cxa_atexit` and calls it, and is never unloaded.
    unsafe { imports::redirect(libraries, c"__cxa_atexit", register as *const c_void) };
}
