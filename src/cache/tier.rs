//! What every kind of tier can do. Tiers return errors and never log.
//!
//! An error's status says how much is wrong: `Unavailable` is the whole tier, `Limit` is one entry that is too
//! large for it, and `Io` is one call.

use serde_json::Value as Json;

use super::changes::{History, Stamp};
use super::entry::{Digest, Entry, Header, Item, Key, Version};
use crate::error::{Error, Result, Status, error};
use crate::sys::Interrupt;

/// What a tier has under a key.
pub(super) enum Found {
    Hit(Entry),
    /// A hit on an entry whose use the farther tiers have not seen lately, and which they might therefore evict.
    HitUnseen(Entry),
    /// A hit that is to be compared with the farther tiers before it is served. Only memory keeps the last stamp.
    Copy(Entry, Base, Stamp),
    Miss,
    Damaged,
}

impl Found {
    /// Judges stored bytes after `Entry::decode`. A whole entry in another's place is damage too.
    pub fn checked(decoded: Option<Entry>, key: Key<'_>) -> Self {
        decoded.filter(|entry| entry.has_key(key)).map_or(Self::Damaged, Self::Hit)
    }

    pub fn entry(self) -> Option<Entry> {
        self.stored()?.entry
    }

    pub fn stored(self) -> Option<Stored> {
        match self {
            Self::Hit(entry) | Self::HitUnseen(entry) => {
                Some(Stored { is_current: true, ..Stored::whole(entry, Base::Unknown) })
            }
            Self::Copy(entry, base, _) => Some(Stored::whole(entry, base)),
            Self::Miss | Self::Damaged => None,
        }
    }
}

/// What the tiers behind an entry gave for its key when it was stored or last checked. For a copy, that is its own
/// version.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Base {
    Known(Version),
    /// It was put through a spec that has no tier behind this one, or while they were down.
    #[default]
    Unknown,
    /// The file system cannot keep a base, so the entry is taken for a copy.
    Unsupported,
}

/// An entry as a tier holds it.
pub(super) struct Stored {
    pub version: Version,
    pub value_size: usize,
    pub base: Base,
    /// Whether its tier saw no need to check it. Only the memory tier, which keeps stamps, is believed.
    pub is_current: bool,
    /// `None` if only its header was read.
    pub entry: Option<Entry>,
}

impl Stored {
    pub fn whole(entry: Entry, base: Base) -> Self {
        Self { version: entry.version(), value_size: entry.value().len(), base, is_current: false, entry: Some(entry) }
    }

    pub fn from_header(start: &[u8], base: Base) -> Option<Self> {
        Header::read(start).map(|Header { version, value_size, .. }| Self {
            version,
            value_size,
            base,
            is_current: false,
            entry: None,
        })
    }
}

/// What a tier keeps beside an entry, as far as it can.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin<'a> {
    pub base: Base,
    pub stamp: Stamp,
    /// For a copy, which is not stored if the key has been written since: it would undo a removal.
    pub unless_changed: Option<&'a History>,
    /// Records a put. A tier that implements [`Tier::await_writers`] calls it before it lets that call return.
    pub on_stored: Option<&'a dyn Fn()>,
}

impl Origin<'_> {
    pub fn is_outdated(&self) -> bool {
        self.unless_changed.is_some_and(|history| !history.is_current())
    }
}

/// A time in which an entry has not changed, in `clock::coarse_milliseconds`.
#[derive(Clone, Copy)]
pub(super) struct Quiet {
    pub since: u64,
    pub until: u64,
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
pub(super) enum Write {
    Replace,
    IfAbsent,
}

/// Is shown each entry, as `None` if even its key is unreadable, and says whether it stays.
pub(super) type Visitor<'a> = &'a mut dyn FnMut(Option<Item>) -> Result<bool>;

pub(super) trait Tier: Send + Sync {
    /// Makes the tier ready, if it is not. Every other call does so too.
    fn open(&self, _interrupt: &Interrupt) -> Result<()> {
        Ok(())
    }

    fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Found>;

    /// As `read`, but the value need not be read or checked.
    fn probe(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<Stored>> {
        self.read(key, purpose, interrupt).map(Found::stored)
    }

    /// Returns whether the entry was written.
    fn write(&self, entry: &Entry, write: Write, origin: Origin<'_>, interrupt: &Interrupt) -> Result<bool>;

    /// A time without changes that ends at `recent` or later, if the tier can tell for less than a probe costs.
    fn quiet(&self, _key: Key<'_>, _recent: u64) -> Option<Quiet> {
        None
    }

    /// When an entry was stored, by `file::clock`, if the tier can tell.
    fn stored_at(&self, _key: Key<'_>) -> Option<i128> {
        None
    }

    /// Gives an entry a new base and stamp, if it still has this version.
    fn confirm(&self, _key: Key<'_>, _version: Version, _base: Base, _stamp: Stamp) {}

    /// Removes an entry if it still has this version.
    fn remove_version(&self, _key: Key<'_>, _version: Version, _interrupt: &Interrupt) -> Result<()> {
        Ok(())
    }

    /// Waits until the writes that have passed their check of [`Origin::is_outdated`] are stored and recorded.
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

    /// Joins the contest for computing a key, if other processes can see this tier.
    fn claim(&self, _digest: Digest) -> Option<Box<dyn Claim + '_>> {
        None
    }

    /// Whether users other than this one and root could have put what it holds.
    fn others_can_write(&self) -> bool {
        false
    }

    /// Its settings, and its contents as far as they are known without a scan.
    fn describe(&self) -> Json;
}

/// One caller's place in the contest for computing a key. Dropping it gives up the place, or the turn.
pub(super) trait Claim {
    /// Never waits for the present holder. `holder` is how others are to know this caller.
    fn try_take(&mut self, holder: &str, interrupt: &Interrupt) -> Result<Turn>;

    /// Leaves a failure for those who are waiting now, and for nobody who comes later.
    fn fail(&mut self, failure: &Error) -> Result<()>;
}

/// Whose turn it is to compute.
pub(super) enum Turn {
    Ours,
    Theirs(String),
    /// The holder for whom we waited has failed.
    Failed(Error),
}

impl Turn {
    /// What a holder leaves for others to read. It is an entry, so that a torn one is not believed.
    pub fn held_by(holder: &str) -> Result<Entry> {
        Entry::new(Key { category: "holder", bytes: b"" }, holder.as_bytes())
    }

    pub fn failed_with(failure: &Error) -> Result<Entry> {
        let status = (failure.status() as i32).to_le_bytes();
        Entry::new(Key { category: "failure", bytes: &status }, failure.message().as_bytes())
    }

    /// Reads either note.
    pub fn from_note(bytes: Vec<u8>) -> Option<Self> {
        let note = Entry::decode(bytes)?;
        let text = String::from_utf8_lossy(note.value());
        Some(match note.key().bytes.try_into().map(i32::from_le_bytes) {
            Ok(status) => Self::Failed(Error::new(Status::from_number(status).unwrap_or(Status::Peer), text)),
            Err(_) => Self::Theirs(text.into_owned()),
        })
    }

    /// For a holder whose note is not written yet.
    pub fn unknown_holder() -> Self {
        Self::Theirs("another process".to_owned())
    }
}

/// The error for an entry that is larger than a tier's `setting` allows.
pub(super) fn too_large(entry: &Entry, setting: &str, limit: u64) -> Error {
    let (key, size) = (entry.key(), entry.encoded().len());
    error!(Limit, "{key} takes {size} bytes, which do not fit within {setting}={limit}; raise that to store it here")
}
