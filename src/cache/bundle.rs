//! Bundles: a cache in one file, written by an export and read as a tier. See `docs/reference/formats.md`.
//!
//! The file is read and never mapped, since a mapped file that shrinks or vanishes raises SIGBUS. Small entries
//! are read a block at a time, so that most gets make no system call.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hashbrown::HashTable;
use once_cell::race::OnceBox;
use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_128;

use super::coherence::UnchangedInterval;
use super::entry::{ALIGNMENT, Entry, FORMAT, Key, ListedEntry, field};
use super::store::{Purpose, ReadResult, TierStore, Visitor, WriteContext, WriteMode};
use crate::error::{Error, Result, bail, error};
use crate::sys::atomic_file::AtomicFile;
use crate::sys::file::{File, Metadata, Umask};
use crate::sys::fork::Resettable;
use crate::sys::huge_pages::HugePageAllocator;
use crate::sys::{Deadline, Interrupt, clock, fallible};

const MAGIC: &[u8; 8] = b"STOKERbn";
const HEADER_SIZE: usize = 48;
const RECORD_SIZE: usize = 24;
const BLOCK: u64 = 64 << 10;
/// Entries above this size gain nothing from sharing a read with their neighbours.
const LARGEST_IN_BLOCKS: u64 = 4 << 10;
/// A bundle keeps at most 64 MiB of blocks.
const MAX_BLOCKS: usize = 1024;
const REOPEN_AFTER: Duration = Duration::from_millis(500);

/// One record of the bundle's index.
#[derive(Clone, Copy)]
struct IndexRecord {
    hash: u64,
    offset: u64,
    size: u64,
}

/// An open bundle, whose index has been checked.
pub(super) struct BundleReader {
    file: File,
    metadata: Metadata,
    index: HashTable<IndexRecord, HugePageAllocator>,
    blocks: Vec<OnceBox<Arc<Vec<u8>>>>,
    blocks_kept: AtomicUsize,
    opened_ms: u64,
}

/// Whether a path names a file that starts as a bundle does.
pub(super) fn is_bundle(path: &Path) -> bool {
    Metadata::of_target(path).is_ok_and(|metadata| metadata.is_file())
        && File::open(path).and_then(|file| file.read(0, MAGIC.len())).is_ok_and(|start| start == MAGIC)
}

impl BundleReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let damaged = || io::Error::other("it is cut short or damaged; copy or export it again");
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let header = if metadata.is_file() { file.read(0, HEADER_SIZE)? } else { Vec::new() };
        if !header.starts_with(MAGIC) {
            return Err(io::Error::other("it is not a bundle; `stoker cache export` makes one"));
        }
        let header: [u8; HEADER_SIZE] = header.try_into().map_err(|_| damaged())?;
        let format = u32::from_le_bytes(field(&header, 8));
        if format != FORMAT {
            return Err(io::Error::other(format!("it has format {format}, and this Stoker reads format {FORMAT}")));
        }
        let [count, index_offset] = [16, 24].map(|offset| u64::from_le_bytes(field(&header, offset)));
        let index_size = count.checked_mul(RECORD_SIZE as u64).ok_or_else(damaged)?;
        if index_offset.checked_add(index_size) != Some(metadata.size) {
            return Err(damaged());
        }
        let lines = file.read(index_offset, index_size as usize)?;
        if xxh3_128(&lines).to_le_bytes() != field(&header, 32) {
            return Err(damaged());
        }
        let mut index = HashTable::new_in(HugePageAllocator);
        index
            .try_reserve(count as usize, |record: &IndexRecord| record.hash)
            .map_err(|_| io::ErrorKind::OutOfMemory)?;
        for line in lines.chunks_exact(RECORD_SIZE) {
            let [hash, offset, size] = [0, 8, 16].map(|offset| u64::from_le_bytes(field(line, offset)));
            if offset % ALIGNMENT as u64 != 0 || offset.saturating_add(size) > index_offset {
                return Err(damaged());
            }
            index.insert_unique(hash, IndexRecord { hash, offset, size }, |record| record.hash);
        }
        let blocks = fallible::collected((0..(index_offset / BLOCK) as usize + 1).map(|_| OnceBox::new()))?;
        Ok(Self {
            file,
            metadata,
            index,
            blocks,
            blocks_kept: AtomicUsize::new(0),
            opened_ms: clock::coarse_milliseconds(),
        })
    }

    fn entry(&self, record: IndexRecord, purpose: Purpose) -> io::Result<Option<Entry>> {
        let (number, start) = (record.offset / BLOCK, record.offset % BLOCK);
        let block = &self.blocks[number as usize];
        let in_block = purpose == Purpose::Use && record.size <= LARGEST_IN_BLOCKS && start + record.size <= BLOCK;
        if !in_block || (block.get().is_none() && self.blocks_kept.load(Relaxed) >= MAX_BLOCKS) {
            return Ok(Entry::decode(self.file.read(record.offset, record.size as usize)?));
        }
        let block = block.get_or_try_init(|| {
            self.blocks_kept.fetch_add(1, Relaxed);
            self.file.read(number * BLOCK, BLOCK as usize).map(|bytes| Box::new(Arc::new(bytes)))
        })?;
        Ok(Entry::decode_within(block, start as usize..(start + record.size) as usize))
    }

    fn find(&self, key: Key<'_>, purpose: Purpose) -> io::Result<ReadResult> {
        let (hash, mut found) = (key.hash(), ReadResult::Miss);
        for record in self.index.iter_hash(hash).filter(|record| record.hash == hash) {
            match self.entry(*record, purpose)? {
                Some(entry) if entry.has_key(key) => return Ok(ReadResult::Hit(entry)),
                Some(other) if other.key().hash() == hash => {}
                _ => found = ReadResult::Damaged,
            }
        }
        Ok(found)
    }

    fn records_in_order(&self) -> Result<Vec<IndexRecord>> {
        let mut records = fallible::collected(self.index.iter().copied())?;
        records.sort_unstable_by_key(|record| record.offset);
        Ok(records)
    }

    /// Every entry, as `None` if it is damaged.
    pub fn entries(&self) -> Result<impl ExactSizeIterator<Item = io::Result<Option<Entry>>>> {
        Ok(self.records_in_order()?.into_iter().map(|record| self.entry(record, Purpose::Inspect)))
    }
}

/// A bundle that is being written. It gets its name only once it is complete and synced to disk.
pub(super) struct BundleWriter {
    output: AtomicFile,
    end: u64,
    index: Vec<u8>,
}

impl BundleWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        let output = AtomicFile::create(path, Umask(0o022))?;
        Ok(Self { output, end: HEADER_SIZE as u64, index: Vec::new() })
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        let (offset, size) = (self.end.next_multiple_of(ALIGNMENT as u64), entry.encoded().len() as u64);
        self.output.file.write(offset, entry.encoded())?;
        self.index.try_reserve(RECORD_SIZE)?;
        self.index.extend([entry.key().hash(), offset, size].map(u64::to_le_bytes).as_flattened());
        self.end = offset + size;
        Ok(())
    }

    /// Returns the number of entries.
    pub fn finish(self) -> io::Result<usize> {
        let count = self.index.len() / RECORD_SIZE;
        let numbers = [FORMAT.into(), count as u64, self.end].map(u64::to_le_bytes);
        self.output.file.write(self.end, &self.index)?;
        self.output.file.write(0, &[MAGIC, numbers.as_flattened(), &xxh3_128(&self.index).to_le_bytes()].concat())?;
        self.output.commit().map(|()| count)
    }
}

/// The bundle tier.
pub(super) struct BundleStore {
    path: PathBuf,
    trusted: bool,
    /// How often to check whether the file at the path has been replaced.
    check_interval_ms: u64,
    state: Resettable<State>,
}

#[derive(Clone, Default)]
enum State {
    #[default]
    Closed,
    /// With the time of the next check.
    Open(Arc<BundleReader>, u64),
    Failed(Error, Deadline),
}

impl BundleStore {
    pub fn new(path: PathBuf, trusted: bool, check_interval_ms: u64) -> Self {
        Self { path, trusted, check_interval_ms, state: Resettable::default() }
    }

    fn reader(&self) -> Result<Arc<BundleReader>> {
        let (state, now) = (self.state.lock().clone(), clock::coarse_milliseconds());
        let reader = match state {
            State::Open(reader, next_check) if now < next_check => return Ok(reader),
            State::Open(reader, _) if !self.is_replaced(&reader) => reader,
            State::Failed(error, retry) if !retry.passed() => return Err(error),
            _ => Arc::new(BundleReader::open(&self.path).map_err(|cause| self.failed(&cause))?),
        };
        let open = State::Open(reader.clone(), now + self.check_interval_ms);
        let _closed_outside_the_lock = std::mem::replace(&mut *self.state.lock(), open);
        Ok(reader)
    }

    /// A file that has only been deleted goes on being read. NFS asks its server only when a file is opened.
    fn is_replaced(&self, reader: &BundleReader) -> bool {
        let mark = |metadata: &Metadata| (metadata.identity, metadata.size, metadata.modified);
        File::open(&self.path)
            .and_then(|file| file.metadata())
            .is_ok_and(|metadata| mark(&metadata) != mark(&reader.metadata))
    }

    /// Closes the file, since on NFS one that was replaced stays stale until it is opened again.
    fn failed(&self, cause: &io::Error) -> Error {
        if cause.kind() == io::ErrorKind::OutOfMemory {
            return Error::io("cannot read it", cause);
        }
        let error = error!(Unavailable, "cannot read it: {cause}");
        let failed = State::Failed(error.clone(), Deadline::after(REOPEN_AFTER));
        let _closed_outside_the_lock = std::mem::replace(&mut *self.state.lock(), failed);
        error
    }
}

impl TierStore for BundleStore {
    fn open(&self, _: &Interrupt) -> Result<()> {
        self.reader().map(drop)
    }

    fn read(&self, key: Key<'_>, purpose: Purpose, _: &Interrupt) -> Result<ReadResult> {
        let reader = self.reader()?;
        // The file may have appeared since the cache asked whether others can write it.
        if key.is_code() && !self.trusted && reader.metadata.others_can_write() {
            return Ok(ReadResult::Miss);
        }
        reader.find(key, purpose).map_err(|cause| self.failed(&cause))
    }

    fn write(&self, _: &Entry, _: WriteMode, _: WriteContext<'_>, _: &Interrupt) -> Result<bool> {
        bail!(Unsupported, "a bundle is read-only")
    }

    fn remove(&self, _: Key<'_>, _: &Interrupt) -> Result<bool> {
        bail!(Unsupported, "a bundle is read-only")
    }

    fn retain(&self, visitor: Visitor<'_>, _: &Interrupt) -> Result<()> {
        let reader = self.reader()?;
        for record in reader.records_in_order()? {
            let item = ListedEntry::read(record.size, |size| reader.file.read(record.offset, size));
            visitor(item.map_err(|cause| self.failed(&cause))?.filter(|item| item.as_key().hash() == record.hash))?;
        }
        Ok(())
    }

    fn unchanged(&self, _: Key<'_>, _: u64) -> Option<UnchangedInterval> {
        let until = clock::coarse_milliseconds();
        Some(UnchangedInterval { since: self.reader().ok()?.opened_ms, until })
    }

    fn identity(&self) -> u64 {
        0
    }

    fn others_can_write(&self) -> bool {
        self.reader().is_ok_and(|reader| reader.metadata.others_can_write())
    }

    fn describe(&self) -> Json {
        let reader = self.reader().ok();
        json!({"entries": reader.as_ref().map(|open| open.index.len()), "bytes": reader.map(|open| open.metadata.size)})
    }
}
