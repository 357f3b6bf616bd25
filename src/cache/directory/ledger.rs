//! The count of what the folder holds, shared by every process so that none has to scan it.
//!
//! The count is advice. It rises before a file is made and falls after one is removed, so a killed process leaves
//! it too high, and each scan of a shard corrects that shard's line. Its lock only keeps it exact.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::layout::Layout;
use crate::cache::entry::field;
use crate::sys::file::File;
use crate::sys::{Deadline, Interrupt};

const HEADER: &[u8; 16] = b"STOKERld\x01\0\0\0\0\0\0\0";
const LINE_SIZE: usize = 16;
/// The line of the work folder, which follows those of the shards.
pub(super) const WORK: usize = 256;
const LINES: usize = WORK + 1;
pub(super) const SIZE: u64 = (HEADER.len() + LINES * LINE_SIZE) as u64;
/// A holder that keeps the lock for longer than this is taken to be stopped.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub bytes: u64,
    pub entries: u64,
}

impl Usage {
    pub fn entry(bytes: u64) -> Self {
        Self { bytes, entries: 1 }
    }

    pub fn only_bytes(bytes: u64) -> Self {
        Self { bytes, entries: 0 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), entries: self.entries + other.entries }
    }

    fn minus(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), entries: self.entries.saturating_sub(other.entries) }
    }

    fn encode(self) -> [u8; LINE_SIZE] {
        let mut line = [0; LINE_SIZE];
        line[..8].copy_from_slice(&self.bytes.to_le_bytes());
        line[8..12].copy_from_slice(&(self.entries as u32).to_le_bytes());
        let checksum = xxhash_rust::xxh3::xxh3_64(&line[..12]) as u32;
        line[12..].copy_from_slice(&checksum.to_le_bytes());
        line
    }

    fn decode(line: &[u8]) -> Option<Self> {
        let entries = u32::from_le_bytes(field(line, 8)).into();
        Some(Self { bytes: u64::from_le_bytes(field(line, 0)), entries }).filter(|usage| usage.encode() == line)
    }
}

/// The ledger, open and if possible locked. Each change is written at once.
pub(super) struct Ledger {
    file: File,
    /// `None` where a line is missing or damaged.
    lines: [Option<Usage>; LINES],
    pub locked: bool,
}

fn read_lines(file: &File) -> io::Result<Option<[Option<Usage>; LINES]>> {
    let mut buffer = [MaybeUninit::uninit(); SIZE as usize];
    let Some(bytes) = file.read_some(0, &mut buffer)?.strip_prefix(HEADER) else { return Ok(None) };
    Ok(Some(std::array::from_fn(|line| Usage::decode(bytes.get(line * LINE_SIZE..(line + 1) * LINE_SIZE)?))))
}

/// `stuck` remembers that the last wait was in vain, so that a stopped holder costs one wait and not one per put.
fn lock(file: &File, stuck: &AtomicBool, interrupt: &Interrupt) -> bool {
    let deadline = Deadline::after(PATIENCE);
    let mut pause = Duration::from_micros(20);
    loop {
        let Ok(locked) = file.try_lock() else { return false };
        if locked || stuck.load(Relaxed) || deadline.passed() || !interrupt.sleep(Deadline::after(pause)) {
            stuck.store(!locked, Relaxed);
            return locked;
        }
        pause = (pause * 2).min(Duration::from_millis(1));
    }
}

impl Ledger {
    pub fn open(layout: &Layout, stuck: &AtomicBool, interrupt: &Interrupt) -> io::Result<Self> {
        let file = layout.making_folder(&layout.ledger, || File::open_or_create(&layout.ledger, layout.umask))?;
        let mut ledger = Self { locked: lock(&file, stuck, interrupt), file, lines: [None; LINES] };
        match read_lines(&ledger.file)? {
            Some(lines) => ledger.lines = lines,
            None => ledger.file.resize(0).and_then(|()| ledger.file.write(0, HEADER))?,
        }
        Ok(ledger)
    }

    /// The total, read without the lock and without the right to write.
    pub fn peek(layout: &Layout) -> Option<Usage> {
        let lines = read_lines(&File::open_no_follow(&layout.ledger).ok()?).ok()??;
        lines.iter().try_fold(Usage::only_bytes(SIZE), |total, line| Some(total.plus((*line)?)))
    }

    /// Everything in the folder, the ledger itself included.
    pub fn total(&self) -> Usage {
        self.lines.iter().flatten().fold(Usage::only_bytes(SIZE), |total, line| total.plus(*line))
    }

    pub fn line(&self, line: usize) -> Option<Usage> {
        self.lines[line]
    }

    pub fn set(&mut self, line: usize, usage: Usage) -> io::Result<()> {
        if self.lines[line].replace(usage) == Some(usage) {
            return Ok(());
        }
        self.file.write((HEADER.len() + line * LINE_SIZE) as u64, &usage.encode())
    }

    pub fn add(&mut self, line: usize, usage: Usage) -> io::Result<()> {
        self.lines[line].map_or(Ok(()), |before| self.set(line, before.plus(usage)))
    }

    /// A failure leaves the count too high, which is the safe side.
    pub fn subtract(&mut self, line: usize, usage: Usage) {
        if let Some(before) = self.lines[line] {
            let _ = self.set(line, before.minus(usage));
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if self.locked {
            self.file.unlock();
        }
    }
}
