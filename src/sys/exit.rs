//! Work at the end of the process.

use std::cell::Cell;

/// Has `handler` run when this process, or a child forked from it, calls `exit` or returns from `main`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// If this is the main thread, has `handler` run when it calls `exit` or returns from `main`, before every handler of
/// [`at_exit`] and every static's destructor, whenever those were registered. Only one handler is kept.
pub fn ahead_of_exit(handler: extern "C" fn()) {
    struct Ending(Cell<Option<extern "C" fn()>>);

    impl Drop for Ending {
        fn drop(&mut self) {
            self.0.get().into_iter().for_each(|handler| handler());
        }
    }

    // `exit` begins with the destructors of its own thread's variables.
    thread_local!(static ENDING: Ending = const { Ending(Cell::new(None)) });
    if super::thread::id() == std::process::id() {
        let _ = ENDING.try_with(|ending| ending.0.set(Some(handler)));
    }
}
