//! The message with which a producer fails the queue.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*};

use super::ring::Ring;

const MESSAGE_COUNT: usize = 4;
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Several producers may fail at once, and any may be killed as it writes, so each fills a buffer of its own before
/// it publishes the failure. The earliest ticket wins, so the outcome does not depend on timing.
#[repr(C)]
pub(super) struct FailureMessages {
    used: AtomicU32,
    lengths: [AtomicU32; MESSAGE_COUNT],
    texts: [[AtomicU8; MAX_MESSAGE_BYTES]; MESSAGE_COUNT],
}

impl FailureMessages {
    pub(super) fn clear(&self) {
        self.used.store(0, Relaxed);
    }

    /// Ends the queue just before `ticket`.
    pub(super) fn publish(&self, ring: Ring<'_>, ticket: u64, message: &str) {
        let index = match ring.failure() {
            Some((earliest, _)) if earliest <= ticket => return,
            previous => match self.used.fetch_add(1, Relaxed) as usize {
                index @ 0..MESSAGE_COUNT => {
                    let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
                    self.texts[index].iter().zip(message.bytes()).for_each(|(cell, byte)| cell.store(byte, Relaxed));
                    self.lengths[index].store(message.len() as u32, Relaxed);
                    index
                }
                // Every buffer is used, so this failure takes the message of the one that it replaces.
                _ => previous.map_or(0, |(_, index)| index),
            },
        };
        ring.fail(ticket, index);
    }

    /// The text of the earliest failure.
    pub(super) fn earliest(&self, ring: Ring<'_>) -> String {
        let index = ring.failure().map_or(0, |(_, index)| index % MESSAGE_COUNT);
        let text = self.texts[index].iter().take(self.lengths[index].load(Relaxed) as usize);
        String::from_utf8_lossy(&text.map(|byte| byte.load(Relaxed)).collect::<Vec<_>>()).into_owned()
    }
}
