//! Standard error without the standard library's lock, on which a forked child can hang.

use std::io;

use super::{signal, uninterrupted};

/// Writes straight to descriptor 2.
pub struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the buffer is valid for its length.
        let write = || unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
        signal::without_write_signals(|| uninterrupted(write)).map(isize::unsigned_abs)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
