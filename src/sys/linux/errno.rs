//! Turning `errno` into errors, and classifying them.

use std::io;

use rustix::io::Errno;

/// Turns a C call's -1 into the error that `errno` names.
pub(super) fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Repeats a call for as long as it fails with `EINTR`.
pub(super) fn uninterrupted<T, E: Into<io::Error>>(mut call: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    loop {
        match call().map_err(Into::into) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Whether an error has one of these numbers.
pub(super) fn is_one_of(cause: &io::Error, numbers: &[Errno]) -> bool {
    Errno::from_io_error(cause).is_some_and(|number| numbers.contains(&number))
}

/// Whether an error comes from the machine's present state, such as a lack of descriptors, so a retry may succeed.
pub fn is_transient(cause: &io::Error) -> bool {
    is_one_of(cause, &[Errno::AGAIN, Errno::IO, Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM])
}
