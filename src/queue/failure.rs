//! The message with which a producer fails the queue.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*};

use super::segment::Segment;

const NOTE_COUNT: usize = 4;
const NOTE_BYTES: usize = 64 << 10;

/// Several producers may fail at once, and any may be killed as it writes, so each fills a note of its own before
/// it publishes the failure. The earliest ticket wins, so the outcome does not depend on timing.
#[repr(C)]
pub(super) struct Notes {
    used: AtomicU32,
    lengths: [AtomicU32; NOTE_COUNT],
    texts: [[AtomicU8; NOTE_BYTES]; NOTE_COUNT],
}

impl Notes {
    pub(super) fn clear(&self) {
        self.used.store(0, Relaxed);
    }
}

/// Ends the queue just before `ticket`.
pub(super) fn publish(segment: &Segment, ticket: u64, message: &str) {
    let (ring, notes) = (segment.ring(), &segment.header().notes);
    let note = match ring.failure() {
        Some((earliest, _)) if earliest <= ticket => return,
        // With every note spent, a later producer's message stands for this one.
        earlier => match notes.used.fetch_add(1, Relaxed) as usize {
            note @ 0..NOTE_COUNT => {
                let message = &message[..message.floor_char_boundary(NOTE_BYTES)];
                notes.texts[note].iter().zip(message.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
                notes.lengths[note].store(message.len() as u32, Relaxed);
                note
            }
            _ => earlier.map_or(0, |(_, note)| note),
        },
    };
    ring.fail(ticket, note);
}

/// The text of the earliest failure.
pub(super) fn message(segment: &Segment) -> String {
    let notes = &segment.header().notes;
    let note = segment.ring().failure().map_or(0, |(_, note)| note % NOTE_COUNT);
    let text = notes.texts[note].iter().take(notes.lengths[note].load(Relaxed) as usize);
    String::from_utf8_lossy(&text.map(|byte| byte.load(Relaxed)).collect::<Vec<_>>()).into_owned()
}
