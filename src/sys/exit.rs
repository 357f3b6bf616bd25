//! Work at the end of the process.

/// Has `handler` run when this process, or a child forked from it, calls `exit` or returns from `main`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}
