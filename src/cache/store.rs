//! The interface of a tier's storage. Stores return errors and never log.
//!
//! An error's status says how much is wrong: `Unavailable` is the whole tier, `Limit` is one entry that is too large
//! for it, and `Io` is one call.

use serde_json::Value as Json;

use super::coherence::{FreshnessStamp, History, UnchangedInterval};
use super::compute_lock::ComputeLock;
use super::entry::{Entry, EntryHeader, Key, KeyDigest, ListedEntry, Version};
use crate::error::{Error, Result, error};
use crate::sys::Interrupt;

/// The result of reading a key from a store.
pub(super) enum ReadResult {
    Hit(Entry),
    /// A hit on an entry whose use the farther tiers have not seen lately, and which they might therefore evict.
    HitUnseen(Entry),
    /// A hit that is to be compared with the farther tiers before it is served. Only memory keeps the last stamp.
    Copy(Entry, BaseVersion, FreshnessStamp),
    Miss,
    Damaged,
}

impl ReadResult {
    /// Classifies the result of `Entry::decode`. An intact entry that has a different key counts as damage too.
    pub fn checked(decoded: Option<Entry>, key: Key<'_>) -> Self {
        decoded.filter(|entry| entry.has_key(key)).map_or(Self::Damaged, Self::Hit)
    }

    pub fn entry(self) -> Option<Entry> {
        self.stored()?.entry
    }

    pub fn stored(self) -> Option<StoredEntry> {
        match self {
            Self::Hit(entry) | Self::HitUnseen(entry) => {
                Some(StoredEntry { is_current: true, ..StoredEntry::whole(entry, BaseVersion::Unknown) })
            }
            Self::Copy(entry, base, _) => Some(StoredEntry::whole(entry, base)),
            Self::Miss | Self::Damaged => None,
        }
    }
}

/// What the tiers behind an entry gave for its key when it was stored or last checked. For a copy, that is its own
/// version.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum BaseVersion {
    Known(Version),
    /// It was put through a spec that has no tier behind this one, or while they were down.
    #[default]
    Unknown,
    /// The file system cannot keep a base, so the entry is taken for a copy.
    Unsupported,
}

/// An entry as a tier holds it.
pub(super) struct StoredEntry {
    pub version: Version,
    pub value_size: usize,
    pub base: BaseVersion,
    /// Whether its store saw no need to check it. This is relied on only for the memory tier, which keeps stamps.
    pub is_current: bool,
    /// `None` if only its header was read.
    pub entry: Option<Entry>,
}

impl StoredEntry {
    pub fn whole(entry: Entry, base: BaseVersion) -> Self {
        Self { version: entry.version(), value_size: entry.value().len(), base, is_current: false, entry: Some(entry) }
    }

    pub fn from_header(start: &[u8], base: BaseVersion) -> Option<Self> {
        EntryHeader::read(start).map(|EntryHeader { version, value_size, .. }| Self {
            version,
            value_size,
            base,
            is_current: false,
            entry: None,
        })
    }
}

/// What accompanies a write. A store keeps as much of it as it can.
#[derive(Clone, Copy, Default)]
pub(super) struct WriteContext<'a> {
    pub base: BaseVersion,
    pub stamp: FreshnessStamp,
    /// Set for a copy. The write is skipped if the key has been written since, as it could undo a removal.
    pub unless_changed: Option<&'a History>,
    /// Records a put. A tier that implements [`TierStore::await_writers`] calls it before it lets that call return.
    pub on_stored: Option<&'a dyn Fn()>,
}

impl WriteContext<'_> {
    pub fn is_outdated(&self) -> bool {
        self.unless_changed.is_some_and(|history| !history.is_current())
    }
}

/// Why an entry is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// For the host, which makes it the last to be evicted.
    Use,
    /// To verify or export it, which does not.
    Inspect,
}

/// What a write does if the key is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteMode {
    Replace,
    IfAbsent,
}

/// Is called for each entry, with `None` if even its key is unreadable, and returns whether to keep it.
pub(super) type Visitor<'a> = &'a mut dyn FnMut(Option<ListedEntry>) -> Result<bool>;

pub(super) trait TierStore: Send + Sync {
    /// Makes the tier ready, if it is not. Every other call does so too.
    fn open(&self, _interrupt: &Interrupt) -> Result<()> {
        Ok(())
    }

    fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<ReadResult>;

    /// As `read`, but the value need not be read or checked.
    fn probe(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<StoredEntry>> {
        self.read(key, purpose, interrupt).map(ReadResult::stored)
    }

    /// Returns whether the entry was written.
    fn write(&self, entry: &Entry, write: WriteMode, context: WriteContext<'_>, interrupt: &Interrupt) -> Result<bool>;

    /// An interval without changes that ends at `recent` or later, if the store can tell more cheaply than by a probe.
    fn unchanged(&self, _key: Key<'_>, _recent: u64) -> Option<UnchangedInterval> {
        None
    }

    /// When an entry was stored, by `file::clock`, if the tier can tell.
    fn stored_at(&self, _key: Key<'_>) -> Option<i128> {
        None
    }

    /// Gives an entry a new base and stamp, if it still has this version.
    fn confirm(&self, _key: Key<'_>, _version: Version, _base: BaseVersion, _stamp: FreshnessStamp) {}

    /// Removes an entry if it still has this version.
    fn remove_version(&self, _key: Key<'_>, _version: Version, _interrupt: &Interrupt) -> Result<()> {
        Ok(())
    }

    /// Waits until the writes that have passed their check of [`WriteContext::is_outdated`] are stored and recorded.
    fn await_writers(&self, _interrupt: &Interrupt) {}

    /// Finds out at once whether an outage is over.
    fn reconnect(&self, _interrupt: &Interrupt) {}

    /// The same number in every process that has this tier, as far as that can be told.
    fn identity(&self) -> u64;

    /// The eviction policy of each server that says what it has.
    fn eviction_policies(&self, _interrupt: &Interrupt) -> Vec<String> {
        Vec::new()
    }

    /// Returns whether there was an entry.
    fn remove(&self, key: Key<'_>, interrupt: &Interrupt) -> Result<bool>;

    /// Removes an entry if it is still damaged: another process may just have replaced it.
    fn discard(&self, _key: Key<'_>, _interrupt: &Interrupt) -> Result<()> {
        Ok(())
    }

    fn retain(&self, visitor: Visitor<'_>, interrupt: &Interrupt) -> Result<()>;

    /// Notes that a nearer tier served the entry.
    fn touch(&self, _key: Key<'_>) {}

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// The single-flight lock of a key, not yet acquired. `None` if no other process can see this store.
    fn compute_lock(&self, _digest: KeyDigest) -> Option<Box<dyn ComputeLock + '_>> {
        None
    }

    /// Whether users other than this one and root could have put what it holds.
    fn others_can_write(&self) -> bool {
        false
    }

    /// Its settings, and its contents as far as they are known without a scan.
    fn describe(&self) -> Json;
}

/// The error for an entry that is larger than a tier's `setting` allows.
pub(super) fn too_large(entry: &Entry, setting: &str, limit: u64) -> Error {
    let (key, size) = (entry.key(), entry.encoded().len());
    error!(Limit, "{key} takes {size} bytes, which do not fit within {setting}={limit}; raise that to store it here")
}
