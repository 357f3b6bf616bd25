//! Every call to the operating system. Nothing here logs.

#![allow(unsafe_code)]

pub mod adaptive_lock;
pub mod atomic_file;
pub mod barrier;
pub mod clock;
mod deadline;
pub mod elf;
pub mod exit;
pub mod fallible;
pub mod fault;
pub mod file;
pub mod float_environment;
pub mod fork;
pub mod fork_copy;
mod fork_hold;
pub mod futex;
pub mod huge_pages;
pub mod identity;
mod imports;
mod interrupt;
#[cfg(feature = "redis")]
pub mod listener;
pub mod loader;
pub mod lock;
pub mod machine;
pub mod map;
pub mod memory;
pub mod memory_library;
#[cfg(feature = "redis")]
pub mod net;
pub mod prefetch;
pub mod process;
pub mod scratch;
pub mod shared_file;
pub mod shared_range;
pub mod shared_words;
pub mod signal;
pub mod socket;
pub mod stderr;
pub mod thread;
pub mod waker;

use std::io;

pub use deadline::{Deadline, Timeout};
pub use interrupt::Interrupt;

/// Turns a C call's -1 into the error that `errno` names.
fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes a C call again for as long as a signal interrupts it.
fn uninterrupted<T: PartialEq + From<i8>>(mut call: impl FnMut() -> T) -> io::Result<T> {
    loop {
        match checked(call()) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Whether a failure is this machine's at this moment, whatever was asked of it.
pub fn is_transient(cause: &io::Error) -> bool {
    use libc::{EAGAIN, EIO, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    matches!(cause.raw_os_error(), Some(EAGAIN | EIO | EMFILE | ENFILE | ENOBUFS | ENOMEM))
}
