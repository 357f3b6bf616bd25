//! Standard error without the standard library's lock, on which a forked child can hang.

use std::io;

use super::errno::uninterrupted;
use super::signal;

/// Writes straight to descriptor 2.
pub struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        signal::without_write_signals(|| uninterrupted(|| rustix::io::write(rustix::stdio::stderr(), bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
