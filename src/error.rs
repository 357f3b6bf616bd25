//! Statuses, and the error that carries one with its message.

use std::any::Any;
use std::cell::Cell;
use std::ffi::CStr;
use std::fmt::{self, Write};
use std::io;

use crate::abi;

/// The result of any call that can end in something other than success.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! statuses {
    ($($variant:ident = $constant:ident,)*) => {
        /// How a call ended. The numbers are those of the C interface.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(i32)]
        pub enum Status {
            $(#[doc = concat!("`", stringify!($constant), "` in `stoker.h`.")] $variant = abi::$constant,)*
        }

        impl Status {
            /// The status with this number, if there is one.
            pub(crate) fn from_number(number: i32) -> Option<Self> {
                match number {
                    $(abi::$constant => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The name of the status's constant in C.
            #[doc(hidden)]
            pub fn name(self) -> &'static CStr {
                let name = match self {
                    $(Self::$variant => concat!(stringify!($constant), "\0"),)*
                };
                CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default()
            }
        }
    };
}

statuses! {
    Ok = STOKER_OK,
    Miss = STOKER_MISS,
    Timeout = STOKER_TIMEOUT,
    End = STOKER_END,
    Closed = STOKER_CLOSED,
    Argument = STOKER_E_ARGUMENT,
    Handle = STOKER_E_HANDLE,
    Exists = STOKER_E_EXISTS,
    NotFound = STOKER_E_NOT_FOUND,
    State = STOKER_E_STATE,
    Limit = STOKER_E_LIMIT,
    Memory = STOKER_E_MEMORY,
    Io = STOKER_E_IO,
    Device = STOKER_E_DEVICE,
    Unavailable = STOKER_E_UNAVAILABLE,
    Unsupported = STOKER_E_UNSUPPORTED,
    Compile = STOKER_E_COMPILE,
    Peer = STOKER_E_PEER,
    Forked = STOKER_E_FORKED,
    Internal = STOKER_E_INTERNAL,
}

/// A status other than success, with a message that says what failed, on which object, and what to do.
///
/// Hosts poll in tight loops, so each thread reuses the storage of its last error: a timeout costs no allocation.
#[derive(Clone)]
pub struct Error(Option<Box<ErrorData>>);

#[derive(Clone)]
struct ErrorData {
    status: Status,
    message: String,
}

/// Enough for any timeout's message. Storage that grew far past this, as for a compiler's output, is not reused.
const USUAL_MESSAGE_BYTES: usize = 1024;

thread_local! {
    static SPARE: Cell<Option<Box<ErrorData>>> = const { Cell::new(None) };
}

impl Error {
    /// An error with this status and message.
    #[cold]
    pub fn new(status: Status, message: impl fmt::Display) -> Self {
        let spare = SPARE.try_with(Cell::take).ok().flatten();
        let mut data = spare
            .unwrap_or_else(|| Box::new(ErrorData { status, message: String::with_capacity(USUAL_MESSAGE_BYTES) }));
        data.status = status;
        data.message.clear();
        // Writing to a `String` fails only if a `Display` does, and then the partial message is kept.
        let _ = write!(data.message, "{message}");
        Self(Some(data))
    }

    /// A failed call to the operating system, made while doing `what`.
    #[cold]
    #[doc(hidden)]
    pub fn io(what: impl fmt::Display, cause: &io::Error) -> Self {
        let status = if cause.kind() == io::ErrorKind::OutOfMemory { Status::Memory } else { Status::Io };
        Self::new(status, format_args!("{what}: {cause}"))
    }

    /// The error for a caught panic.
    #[cold]
    pub(crate) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let text = text.unwrap_or("a panic without a message");
        Self::new(Status::Internal, format_args!("a bug in Stoker, please report it: {text}"))
    }

    /// The same error, with the object that it happened on in front of its message.
    #[cold]
    #[must_use]
    pub(crate) fn on(self, object: impl fmt::Display) -> Self {
        Self::new(self.status(), format_args!("{object}: {self}"))
    }

    /// How the call ended.
    pub fn status(&self) -> Status {
        self.0.as_ref().map_or(Status::Internal, |data| data.status)
    }

    /// The text for a person to read.
    pub fn message(&self) -> &str {
        self.0.as_ref().map_or("", |data| &data.message)
    }
}

impl Drop for Error {
    #[cold]
    fn drop(&mut self) {
        if let Some(data) = self.0.take().filter(|data| data.message.capacity() <= 16 * USUAL_MESSAGE_BYTES) {
            let _ = SPARE.try_with(|spare| spare.set(Some(data)));
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.status(), self.message())
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from a [`Status`] variant and a format string.
macro_rules! error {
    ($status:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Status::$status, format_args!($($message)+))
    };
}

/// Returns an [`Error`] built from a [`Status`] variant and a format string.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

pub(crate) use {bail, error};
