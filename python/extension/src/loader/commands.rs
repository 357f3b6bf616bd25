//! Both ends of the socket on which a worker gets commands. Each is a length, and then that many bytes.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::backoff::Backoff;

const LENGTH_BYTES: usize = size_of::<u64>();
const READ_BYTES: usize = 64 << 10;

/// Whether there are bytes to read. Fails once the parent has disconnected, even if there are.
fn poll(descriptor: c_int) -> io::Result<bool> {
    let mut entry = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: `entry` is one writable entry.
    match (unsafe { libc::poll(&mut entry, 1, 0) }, entry.revents) {
        (-1, _) => Err(io::Error::last_os_error()),
        (_, 0 | libc::POLLIN) => Ok(entry.revents != 0),
        _ => Err(ErrorKind::ConnectionReset.into()),
    }
}

struct Socket {
    descriptor: c_int,
    buffer: Box<[u8]>,
    unread: VecDeque<u8>,
    backoff: Backoff,
}

impl Socket {
    /// Sleeps until there is something to read.
    fn read(&mut self) -> io::Result<()> {
        // SAFETY: the buffer is writable for its length.
        match unsafe { libc::recv(self.descriptor, self.buffer.as_mut_ptr().cast(), self.buffer.len(), 0) } {
            -1 => return Err(io::Error::last_os_error()),
            0 => return Err(ErrorKind::ConnectionReset.into()),
            count => self.unread.extend(&self.buffer[..count as usize]),
        }
        Ok(())
    }

    fn wait_and_read(&mut self) -> io::Result<()> {
        let (mut backoff, descriptor) = (std::mem::take(&mut self.backoff), self.descriptor);
        let result = backoff.wait(|| !matches!(poll(descriptor), Ok(false)), || self.read());
        self.backoff = backoff;
        result
    }

    /// The length of the first message, if all of it has been read.
    fn complete_length(&self) -> Option<usize> {
        let available = self.unread.len().checked_sub(LENGTH_BYTES)?;
        let length = u64::from_le_bytes(std::array::from_fn(|index| self.unread[index])) as usize;
        (length <= available).then_some(length)
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let is_readable = poll(self.descriptor)?;
            if self.complete_length().is_none() {
                if is_readable { self.read() } else { self.wait_and_read() }?;
            }
            if let Some(length) = self.complete_length() {
                self.unread.drain(..LENGTH_BYTES);
                return Ok(self.unread.drain(..length).collect());
            }
        }
    }
}

/// Reads from a blocking socket, which the caller keeps open.
#[pyclass(module = "stoker._native", frozen)]
pub struct CommandReader(Mutex<Socket>);

#[pymethods]
impl CommandReader {
    #[new]
    fn new(descriptor: c_int) -> Self {
        let buffer = vec![0; READ_BYTES].into();
        Self(Mutex::new(Socket { descriptor, buffer, unread: VecDeque::new(), backoff: Backoff::default() }))
    }

    /// The next message. Once the parent has disconnected it returns None, and unread messages are dropped.
    fn receive<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        loop {
            match py.detach(|| self.0.lock().unwrap().receive()) {
                Ok(message) => return Ok(Some(PyBytes::new(py, &message))),
                Err(error) if error.kind() == ErrorKind::Interrupted => py.check_signals()?,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// It never blocks, since the worker may be busy for long. It keeps the bytes that do not fit the socket.
#[pyclass(module = "stoker._native", frozen)]
#[derive(Default)]
pub struct CommandWriter(Mutex<VecDeque<u8>>);

#[pymethods]
impl CommandWriter {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Returns whether any bytes are left for a later call. Messages to a worker that has gone are dropped.
    fn send(&self, descriptor: c_int, messages: &Bound<'_, PyTuple>) -> PyResult<bool> {
        let mut unsent = self.0.lock().unwrap();
        for message in messages.iter_borrowed() {
            let message = message.cast::<PyBytes>()?;
            unsent.extend((message.as_bytes().len() as u64).to_le_bytes());
            unsent.extend(message.as_bytes());
        }
        let (bytes, flags) = (unsent.make_contiguous(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        // SAFETY: `bytes` is readable for its length.
        let sent = match usize::try_from(unsafe { libc::send(descriptor, bytes.as_ptr().cast(), bytes.len(), flags) }) {
            Ok(sent) => sent,
            Err(_) => match io::Error::last_os_error() {
                error if error.kind() == ErrorKind::WouldBlock => 0,
                error if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => bytes.len(),
                error => return Err(error.into()),
            },
        };
        unsent.drain(..sent);
        Ok(!unsent.is_empty())
    }
}
