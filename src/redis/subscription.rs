//! A connection that listens on channels. The server counts it until it is dropped or its process dies.

use std::time::Duration;

use super::Node;
use super::connection::Connection;
use super::resp::{self, FrameLimits, Line, ParseError};
use crate::error::{Error, Result, bail, error};
use crate::sys::Interrupt;

const LIMITS: FrameLimits = FrameLimits { bytes: 64 << 20, words: 3 };
const READ_BYTES: usize = 16 << 10;

/// What a server tells a subscriber.
pub enum Push<'a> {
    /// From here on, the subscriber receives this channel's messages.
    Subscribed(&'a [u8]),
    /// Something that was published.
    Message(&'a [u8]),
    /// Nothing that needs an answer.
    Other,
}

/// A subscriber's connection. After a call on it has failed, messages may have been lost, so it must be dropped.
pub struct Subscription {
    node: Node,
    connection: Connection,
    buffer: Vec<u8>,
    /// The part of the buffer that has been read from the socket and not yet given out.
    start: usize,
    end: usize,
    /// The error of a request that was not sent. `fill` returns it, so that nobody waits for the confirmation.
    unsent: Option<Error>,
}

impl Subscription {
    pub(super) fn new(node: Node, connection: Connection) -> Self {
        Self { node, connection, buffer: Vec::new(), start: 0, end: 0, unsent: None }
    }

    /// Only this node of a cluster counts the subscriber, and keeps the messages published through it in one order.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Subscribes to a channel. [`Push::Subscribed`] confirms it.
    pub fn subscribe(&mut self, channel: &[u8], interrupt: &Interrupt) -> Result<()> {
        self.request(&[b"SUBSCRIBE", channel], interrupt)
    }

    /// Unsubscribes from a channel.
    pub fn unsubscribe(&mut self, channel: &[u8], interrupt: &Interrupt) -> Result<()> {
        self.request(&[b"UNSUBSCRIBE", channel], interrupt)
    }

    fn request(&mut self, command: &[&[u8]], interrupt: &Interrupt) -> Result<()> {
        let sent = self.connection.send(command, interrupt).map_err(|cause| self.lost(cause));
        sent.inspect_err(|error| self.unsent = Some(error.clone()))
    }

    fn lost(&self, cause: impl std::fmt::Display) -> Error {
        error!(Unavailable, "{}: {cause}", self.node)
    }

    /// Reads from the socket once, if anything comes in time.
    pub fn fill(&mut self, within: Duration, interrupt: &Interrupt) -> Result<()> {
        self.unsent.clone().map_or(Ok(()), Err)?;
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let size = self.end + self.end.max(READ_BYTES);
        self.buffer.try_reserve(size.saturating_sub(self.buffer.len())).map_err(|cause| self.lost(cause))?;
        self.buffer.resize(size, 0);
        if self.end == 0 {
            self.buffer.shrink_to(4 * READ_BYTES);
        }
        match self.connection.read_some(&mut self.buffer[self.end..], within, interrupt) {
            Ok(Some(0)) => return Err(self.lost("the server hung up")),
            Ok(read) => self.end += read.unwrap_or(0),
            Err(cause) => return Err(self.lost(cause)),
        }
        Ok(())
    }

    /// The next complete push that `fill` has read. An error reply, such as a refusal to subscribe, is `Status::Io`.
    pub fn take(&mut self) -> Result<Option<Push<'_>>> {
        let bytes = &self.buffer[self.start..self.end];
        let (words, size) = match resp::parse_frame(bytes, LIMITS) {
            Ok(frame) => frame,
            Err(ParseError::Incomplete) => return Ok(None),
            Err(_) => match resp::parse_line(bytes) {
                Ok((Line::Error(text), _)) => bail!(Io, "{}: it said {}", self.node, text.escape_ascii()),
                Err(ParseError::Incomplete) => return Ok(None),
                _ => bail!(Io, "{}: its message is too large, or not in Redis's protocol", self.node),
            },
        };
        self.start += size;
        Ok(Some(match words[..] {
            [b"message", _, message] => Push::Message(message),
            [b"subscribe", channel, _] => Push::Subscribed(channel),
            _ => Push::Other,
        }))
    }
}
