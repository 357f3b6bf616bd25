//! The messages between a host and its worker. They may be different versions of the library.

use std::time::Duration;

use crate::compile::encoding::{Reader, Writer};
use crate::sys::fallible::AllocationFailed;

/// The worker's first message, with the protocol's version.
pub(super) const HANDSHAKE: &[u8] = b"STKW\x01";

/// Where a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Registered,
    /// `code` is its path.
    Library,
    /// `code` is its image, or is empty for the module of the previous such request.
    Module,
}

pub(super) struct CallRequest<'a> {
    pub origin: Origin,
    pub code: &'a [u8],
    pub function: &'a str,
    /// Empty if there is none.
    pub setup: &'a str,
    pub input: &'a [u8],
}

impl<'a> CallRequest<'a> {
    pub fn encode(&self) -> Result<Vec<u8>, AllocationFailed> {
        let fields = [self.code, self.function.as_bytes(), self.setup.as_bytes(), self.input];
        Ok(Writer::with_capacity_for(fields)?.number(self.origin as u64).list(fields).finish())
    }

    pub fn decode(message: &'a [u8]) -> Option<Self> {
        let mut from = Reader(message);
        let origin = *[Origin::Registered, Origin::Library, Origin::Module].get(from.number()? as usize)?;
        Some(Self { origin, code: from.bytes()?, function: from.text()?, setup: from.text()?, input: from.bytes()? })
    }
}

pub(super) enum Reply<'a> {
    /// The functions were not found, for this reason.
    Refused(&'a str),
    /// They were, and the set-up begins.
    Found,
    /// The clock starts.
    Started,
    /// The function returned, or its set-up failed.
    Returned { code: i32, time: Duration, output: &'a [u8] },
}

impl<'a> Reply<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut to = Writer::default();
        match *self {
            Self::Refused(why) => to.number(0).bytes(why),
            Self::Found => to.number(1),
            Self::Started => to.number(2),
            Self::Returned { code, time, output } => {
                to.number(3).number(code.cast_unsigned().into()).number(time.as_nanos() as u64).bytes(output)
            }
        }
        .finish()
    }

    pub fn decode(message: &'a [u8]) -> Option<Self> {
        let mut from = Reader(message);
        Some(match from.number()? {
            0 => Self::Refused(from.text()?),
            1 => Self::Found,
            2 => Self::Started,
            3 => Self::Returned {
                code: from.number()? as i32,
                time: Duration::from_nanos(from.number()?),
                output: from.bytes()?,
            },
            _ => return None,
        })
    }
}
