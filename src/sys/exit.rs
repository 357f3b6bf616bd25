//! Work at the end of the process.

use std::cell::RefCell;

/// Has `handler` run when this process, or a child forked from it, calls `exit` or returns from `main`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// If this is the main thread, has `handler` run when it calls `exit` or returns from `main`, before every handler of
/// [`at_exit`] and every static's destructor, whenever those were registered. Each runs once, the latest first.
pub fn ahead_of_exit(handler: extern "C" fn()) {
    struct Ending(RefCell<Vec<extern "C" fn()>>);

    impl Drop for Ending {
        fn drop(&mut self) {
            self.0.get_mut().iter().rev().for_each(|handler| handler());
        }
    }

    // `exit` begins with the destructors of its own thread's variables.
    thread_local!(static ENDING: Ending = const { Ending(RefCell::new(Vec::new())) });
    if super::thread::id() == std::process::id() {
        let _ = ENDING.try_with(|ending| {
            let mut handlers = ending.0.borrow_mut();
            handlers.retain(|&known| !std::ptr::fn_addr_eq(known, handler));
            handlers.push(handler);
        });
    }
}
