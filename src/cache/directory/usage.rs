//! The usage file: the bytes and entries in each shard, shared by every process so that none has to scan the folder.
//!
//! The counts are advisory. They rise before a file is created and fall after one is removed, so a killed process
//! leaves them too high, and each scan of a shard corrects that shard's row. The lock only keeps them exact.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::layout::FolderLayout;
use crate::cache::entry::field;
use crate::sys::file::File;
use crate::sys::{Deadline, Interrupt};

const HEADER: &[u8; 16] = b"STOKERld\x01\0\0\0\0\0\0\0";
const ROW_SIZE: usize = 16;
/// The row of the work folder, which follows those of the shards.
pub(super) const WORK_ROW: usize = 256;
const ROWS: usize = WORK_ROW + 1;
pub(super) const SIZE: u64 = (HEADER.len() + ROWS * ROW_SIZE) as u64;
/// A holder that keeps the lock for longer than this is taken to be stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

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

    fn encode(self) -> [u8; ROW_SIZE] {
        let mut row = [0; ROW_SIZE];
        row[..8].copy_from_slice(&self.bytes.to_le_bytes());
        row[8..12].copy_from_slice(&(self.entries as u32).to_le_bytes());
        let checksum = xxhash_rust::xxh3::xxh3_64(&row[..12]) as u32;
        row[12..].copy_from_slice(&checksum.to_le_bytes());
        row
    }

    fn decode(row: &[u8]) -> Option<Self> {
        let entries = u32::from_le_bytes(field(row, 8)).into();
        Some(Self { bytes: u64::from_le_bytes(field(row, 0)), entries }).filter(|usage| usage.encode() == row)
    }
}

/// The usage file, open and if possible locked. Each change is written at once.
pub(super) struct UsageFile {
    file: File,
    /// `None` where a row is missing or damaged.
    rows: [Option<Usage>; ROWS],
    pub locked: bool,
}

fn read_rows(file: &File) -> io::Result<Option<[Option<Usage>; ROWS]>> {
    let mut buffer = [MaybeUninit::uninit(); SIZE as usize];
    let Some(bytes) = file.read_some(0, &mut buffer)?.strip_prefix(HEADER) else { return Ok(None) };
    Ok(Some(std::array::from_fn(|row| Usage::decode(bytes.get(row * ROW_SIZE..(row + 1) * ROW_SIZE)?))))
}

/// `stuck` remembers that the last wait timed out, so that a stopped holder costs one wait and not one per put.
fn lock(file: &File, stuck: &AtomicBool, interrupt: &Interrupt) -> bool {
    let deadline = Deadline::after(LOCK_TIMEOUT);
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

impl UsageFile {
    pub fn open(layout: &FolderLayout, stuck: &AtomicBool, interrupt: &Interrupt) -> io::Result<Self> {
        let file =
            layout.making_folder(&layout.usage_file, || File::open_or_create(&layout.usage_file, layout.umask))?;
        let mut usage_file = Self { locked: lock(&file, stuck, interrupt), file, rows: [None; ROWS] };
        match read_rows(&usage_file.file)? {
            Some(rows) => usage_file.rows = rows,
            None => usage_file.file.resize(0).and_then(|()| usage_file.file.write(0, HEADER))?,
        }
        Ok(usage_file)
    }

    /// The total, read without the lock and without the right to write.
    pub fn peek(layout: &FolderLayout) -> Option<Usage> {
        let rows = read_rows(&File::open_no_follow(&layout.usage_file).ok()?).ok()??;
        rows.iter().try_fold(Usage::only_bytes(SIZE), |total, row| Some(total.plus((*row)?)))
    }

    /// Everything in the folder, the usage file itself included.
    pub fn total(&self) -> Usage {
        self.rows.iter().flatten().fold(Usage::only_bytes(SIZE), |total, row| total.plus(*row))
    }

    pub fn row(&self, row: usize) -> Option<Usage> {
        self.rows[row]
    }

    pub fn set(&mut self, row: usize, usage: Usage) -> io::Result<()> {
        if self.rows[row].replace(usage) == Some(usage) {
            return Ok(());
        }
        self.file.write((HEADER.len() + row * ROW_SIZE) as u64, &usage.encode())
    }

    pub fn add(&mut self, row: usize, usage: Usage) -> io::Result<()> {
        self.rows[row].map_or(Ok(()), |before| self.set(row, before.plus(usage)))
    }

    /// A failure leaves the count too high, which is the safe side.
    pub fn subtract(&mut self, row: usize, usage: Usage) {
        if let Some(before) = self.rows[row] {
            let _ = self.set(row, before.minus(usage));
        }
    }
}

impl Drop for UsageFile {
    fn drop(&mut self) {
        if self.locked {
            self.file.unlock();
        }
    }
}
