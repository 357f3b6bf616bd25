//! The directory tier: one immutable, checksummed file for each entry, published in one step.
//!
//! What a get returns rests on the checksum and on `rename` and `link` alone. Locks only save work and keep counts
//! exact, and files are read and never mapped, so the folder may be on NFS.

mod claim;
mod eviction;
mod layout;
mod ledger;
mod quiet;
mod unsynced;

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

use self::eviction::Eviction;
use self::layout::Layout;
use self::ledger::{Ledger, Usage, WORK};
use self::quiet::QuietShards;
use self::unsynced::Unsynced;
use super::changes::Stamp;
use super::entry::{self, Digest, Entry, HEADER_SIZE, Item, Key, Version};
use super::tier::{Base, Claim, Found, Origin, Purpose, Quiet, Stored, Tier, Visitor, Write, too_large};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::Interrupt;
use crate::sys::file::{self, File, Metadata, Umask};
use crate::sys::fork::Resettable;

/// An entry below this size is read with one call, without asking for its size first.
const FIRST_READ: usize = 8 << 10;
/// An entry above this size is written with the ledger unlocked, so that other writers need not wait for it.
const LARGE: u64 = 64 << 10;
/// The extended attribute that holds an entry's [`Base`].
const BASE: &CStr = c"user.stoker.base";

pub(super) struct Directory {
    layout: Layout,
    limits: Usage,
    read_only: bool,
    must_exist: bool,
    /// Whether the spec vouches for everyone who can write here.
    vouched_for: bool,
    /// Whether there are tiers behind it.
    holds_copies: bool,
    identity: AtomicU64,
    opened: AtomicBool,
    ledger_stuck: AtomicBool,
    eviction: Resettable<Option<Eviction>>,
    quiet: QuietShards,
    unsynced: Unsynced,
}

/// A file on its way to being an entry. It is removed unless it was renamed.
struct Temporary(Option<PathBuf>);

impl Temporary {
    fn create(layout: &Layout) -> io::Result<(Self, File)> {
        let path = layout.fresh_temporary();
        let file = layout.making_folder(&path, || File::create(&path, layout.umask))?;
        Ok((Self(Some(path)), file))
    }

    fn fill(file: File, entry: &Entry, base: Base) -> io::Result<()> {
        file.write(0, entry.encoded())?;
        // A copy that lacked its base would outlive a removal from the farther tiers.
        set_base(&file, base)?;
        let _ = file.touch();
        file.close()
    }

    /// Returns false if `Write::IfAbsent` found the name taken.
    fn publish(mut self, layout: &Layout, to: &Path, write: Write) -> io::Result<bool> {
        let Some(from) = &self.0 else { return Ok(false) };
        if write == Write::IfAbsent {
            match layout.making_folder(to, || file::link(from, to)) {
                Ok(()) => return Ok(true),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(false),
                // On a file system without hard links, only the ledger's lock decides the winner.
                Err(cause) if matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {}
                Err(cause) => return Err(cause),
            }
        }
        layout.making_folder(to, || file::rename(from, to))?;
        self.0 = None;
        Ok(true)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = file::remove(path);
        }
    }
}

/// Repeats a step that met a folder deleted under it, or one of NFS's passing errors.
fn persistently<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..3 {
        match step() {
            Err(cause) if file::is_gone(&cause) || cause.kind() == ErrorKind::ResourceBusy => {}
            done => return done,
        }
    }
    step()
}

fn base_of(file: &File) -> io::Result<Base> {
    match file.attribute(BASE) {
        Err(cause) if cause.kind() == ErrorKind::Unsupported => Ok(Base::Unsupported),
        base => Ok(base?.map_or(Base::Unknown, |version| Base::Known(Version(version)))),
    }
}

fn set_base(file: &File, base: Base) -> io::Result<()> {
    let Base::Known(version) = base else { return Ok(()) };
    file.set_attribute(BASE, version.0).or_else(|e| if e.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(e) })
}

fn read_header(file: &File, base: Base) -> io::Result<Option<Stored>> {
    Ok(Stored::from_header(file.read_some(0, &mut [MaybeUninit::uninit(); HEADER_SIZE])?, base))
}

/// The entry at a path, if it has this version.
fn open_version(path: &Path, version: Version) -> Option<File> {
    let file = File::open_no_follow(path).ok()?;
    (read_header(&file, Base::Unknown).ok()??.version == version).then_some(file)
}

fn read_entry(file: &File) -> io::Result<Option<Entry>> {
    let mut buffer = [MaybeUninit::uninit(); FIRST_READ];
    let start = file.read_some(0, &mut buffer)?;
    if let Some(entry) = (start.len() < FIRST_READ).then(|| Entry::decode_small(start)).flatten() {
        return Ok(Some(entry));
    }
    let size = file.metadata()?.size;
    match entry::Layout::of(start, size) {
        Some(_) => Ok(Entry::decode(file.read(0, size as usize)?)),
        None => Ok(None),
    }
}

impl Directory {
    pub fn new(root: PathBuf, settings: &super::spec::Settings, holds_copies: bool) -> Self {
        Self {
            holds_copies,
            identity: xxh3_64(root.as_os_str().as_encoded_bytes()).into(),
            layout: Layout::new(root, settings.umask.unwrap_or(Umask::PRIVATE)),
            limits: Usage { bytes: settings.max_bytes, entries: settings.max_entries },
            read_only: settings.read_only,
            must_exist: settings.must_exist,
            vouched_for: settings.trusted == Some(true),
            opened: AtomicBool::new(false),
            ledger_stuck: AtomicBool::new(false),
            eviction: Resettable::default(),
            quiet: QuietShards::default(),
            unsynced: Unsynced::new(),
        }
    }

    /// One call's error, unless the folder itself is out of reach. A bad disk block also gives `EIO`.
    fn failure(&self, error: Error, cause: &io::Error) -> Error {
        let is_down = file::is_outage(cause) && file::names(&self.layout.work).is_err_and(|e| file::is_outage(&e));
        if is_down { Error::new(Status::Unavailable, error.message()) } else { error }
    }

    fn ledger(&self, interrupt: &Interrupt) -> io::Result<Ledger> {
        Ledger::open(&self.layout, &self.ledger_stuck, interrupt)
    }

    fn find(&self, path: &Path, key: Key<'_>, purpose: Purpose) -> io::Result<Found> {
        let found = || {
            let file = match File::open_no_follow(path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Found::Miss),
                opened => opened?,
            };
            // The folder was checked by name, and may have been swapped since. Ownership cannot be forged.
            if key.is_code() && !self.vouched_for && file.metadata()?.others_can_write() {
                return Ok(Found::Damaged);
            }
            let found = match Found::checked(read_entry(&file)?, key) {
                Found::Hit(entry) if self.holds_copies => Found::Copy(entry, base_of(&file)?, Stamp::default()),
                found => found,
            };
            if purpose == Purpose::Use && !self.read_only {
                let _ = file.touch();
            }
            Ok(found)
        };
        persistently(found).or_else(|cause| match Metadata::of(path) {
            Ok(metadata) if !metadata.is_file() => Ok(Found::Damaged),
            _ => Err(cause),
        })
    }

    fn store(
        &self,
        entry: &Entry,
        write: Write,
        origin: Origin<'_>,
        eviction: &mut Eviction,
        interrupt: &Interrupt,
    ) -> io::Result<bool> {
        let (layout, digest, size) = (&self.layout, entry.key().digest(), entry.encoded().len() as u64);
        let (path, line) = (layout.entry(digest), digest.first_byte().into());
        if write == Write::IfAbsent && Metadata::of(&path).is_ok() {
            return Ok(false);
        }
        let mut ledger = self.ledger(interrupt)?;
        eviction.audit(layout, &mut ledger)?;

        let mut written = None;
        if size > LARGE {
            eviction.make_room(layout, &mut ledger, Usage::only_bytes(size), self.limits)?;
            ledger.add(WORK, Usage::only_bytes(size))?;
            let (temporary, file) = Temporary::create(layout)?;
            // The size tells others how much room is spoken for, and the lock that its writer lives.
            let alive = File::open_or_create_private(temporary.0.as_ref().unwrap_or(&path), layout.umask)?;
            let _ = alive.try_lock();
            file.resize(size)?;
            drop(ledger);
            Temporary::fill(file, entry, origin.base)?;
            ledger = self.ledger(interrupt)?;
            written = Some((temporary, alive));
        }

        let mut old = Metadata::of(&path).ok();
        if (write == Write::IfAbsent && old.is_some()) || origin.is_outdated() {
            return Ok(false);
        }
        let reserved = if written.is_some() { size } else { 0 };
        let wanted = Usage { bytes: size - reserved, entries: old.is_none().into() };
        eviction.make_room(layout, &mut ledger, wanted, self.limits)?;
        old = old.and_then(|_| Metadata::of(&path).ok());
        ledger.add(line, Usage::entry(size))?;
        ledger.subtract(WORK, Usage::only_bytes(reserved));
        let publish = || {
            let (temporary, _alive) = match written {
                Some((temporary, alive)) => (temporary, Some(alive)),
                None => {
                    let (temporary, file) = Temporary::create(layout)?;
                    Temporary::fill(file, entry, origin.base)?;
                    (temporary, None)
                }
            };
            temporary.publish(layout, &path, write)
        };
        let published = publish();
        if matches!(published, Ok(true)) {
            origin.on_stored.inspect(|record| record());
            ledger.subtract(line, old.map_or(Usage::default(), |old| Usage::entry(old.size)));
            self.unsynced.note(digest);
        } else {
            ledger.subtract(line, Usage::entry(size));
        }
        published
    }

    /// Removes an entry if `doomed` says so under the lock. It works on a disk too full for a ledger.
    fn delete(&self, digest: Digest, interrupt: &Interrupt, doomed: impl Fn(&Path) -> bool) -> Result<bool> {
        let path = self.layout.entry(digest);
        let delete = || {
            Metadata::of(&path)?;
            let ledger = self.ledger(interrupt);
            let metadata = Metadata::of(&path)?;
            if !doomed(&path) {
                return Ok(false);
            }
            file::remove(&path)?;
            if let Ok(mut ledger) = ledger {
                ledger.subtract(digest.first_byte().into(), Usage::entry(metadata.size));
            }
            self.unsynced.note(digest);
            Ok(true)
        };
        persistently(|| {
            delete().or_else(|e: io::Error| if e.kind() == ErrorKind::NotFound { Ok(false) } else { Err(e) })
        })
        .map_err(|cause| self.failure(Error::io(format_args!("cannot remove {path:?}"), &cause), &cause))
    }
}

impl Tier for Directory {
    fn open(&self, interrupt: &Interrupt) -> Result<()> {
        if self.opened.load(Relaxed) {
            return Ok(());
        }
        let layout = &self.layout;
        if layout.root.as_os_str().is_empty() {
            bail!(Unavailable, "neither XDG_CACHE_HOME nor HOME is set; set one, or name a folder in STOKER_CACHE");
        }
        if self.must_exist && Metadata::of_target(&layout.root).is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
        {
            bail!(Unavailable, "the folder does not exist; check the spec or STOKER_CACHE");
        }
        let made = if self.read_only { Ok(()) } else { file::make_folder(&layout.home, layout.umask) };
        let identity = made.and_then(|()| layout.identity()).map_err(|cause| {
            error!(
                Unavailable,
                "cannot use {:?}: {cause}; name another folder in the spec or STOKER_CACHE", layout.home
            )
        })?;
        self.identity.store(identity, Relaxed);
        if !self.read_only && layout.work_files().is_ok_and(|files| !files.is_empty()) {
            let _ = self.ledger(interrupt).and_then(|mut ledger| eviction::remove_orphans(layout, &mut ledger));
        }
        self.opened.store(true, Relaxed);
        Ok(())
    }

    fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Found> {
        self.open(interrupt)?;
        let path = self.layout.entry(key.digest());
        let found = self.find(&path, key, purpose);
        found.map_err(|cause| self.failure(Error::io(format_args!("cannot read {path:?}"), &cause), &cause))
    }

    fn probe(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<Stored>> {
        self.open(interrupt)?;
        let digest = key.digest();
        // NFS remembers which file a name leads to until the folder is opened again.
        let _ = File::open(&self.layout.shard(digest.first_byte()));
        let path = self.layout.entry(digest);
        let probe = || {
            let file = match File::open_no_follow(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
                opened => opened?,
            };
            if purpose == Purpose::Use && !self.read_only {
                let _ = file.touch();
            }
            read_header(&file, if self.holds_copies { base_of(&file)? } else { Base::Unknown })
        };
        persistently(probe).or_else(|cause| match Metadata::of(&path) {
            Ok(metadata) if !metadata.is_file() => Ok(None),
            _ => Err(self.failure(Error::io(format_args!("cannot read {path:?}"), &cause), &cause)),
        })
    }

    fn quiet(&self, key: Key<'_>, recent: u64) -> Option<Quiet> {
        let quiet = self.quiet.get(&self.layout, self.identity(), key.digest().first_byte(), recent);
        Some(quiet).filter(|quiet| quiet.since < quiet.until)
    }

    fn stored_at(&self, key: Key<'_>) -> Option<i128> {
        file::birth_time(&self.layout.entry(key.digest()))
    }

    fn confirm(&self, key: Key<'_>, version: Version, base: Base, _: Stamp) {
        if let Some(file) = open_version(&self.layout.entry(key.digest()), version) {
            let _ = set_base(&file, base);
        }
    }

    fn remove_version(&self, key: Key<'_>, version: Version, interrupt: &Interrupt) -> Result<()> {
        self.delete(key.digest(), interrupt, |path| open_version(path, version).is_some()).map(drop)
    }

    fn await_writers(&self, interrupt: &Interrupt) {
        if Metadata::of(&self.layout.ledger).is_ok() {
            let _ = self.ledger(interrupt);
        }
    }

    fn identity(&self) -> u64 {
        self.identity.load(Relaxed)
    }

    fn write(&self, entry: &Entry, write: Write, origin: Origin<'_>, interrupt: &Interrupt) -> Result<bool> {
        self.open(interrupt)?;
        if entry.encoded().len() as u64 + ledger::SIZE > self.limits.bytes {
            return Err(too_large(entry, "max_bytes", self.limits.bytes));
        }
        // Taken out, so that no thread waits for another's file system call except at the ledger's lock.
        let mut eviction = self.eviction.lock().take().unwrap_or_default();
        let stored = persistently(|| self.store(entry, write, origin, &mut eviction, interrupt));
        *self.eviction.lock() = Some(eviction);
        stored.map_err(|cause| {
            let remedy = "make room or give access, or change the spec or STOKER_CACHE";
            self.failure(error!(Io, "cannot store entries: {cause}; {remedy}"), &cause)
        })
    }

    fn remove(&self, key: Key<'_>, interrupt: &Interrupt) -> Result<bool> {
        self.open(interrupt)?;
        self.delete(key.digest(), interrupt, |_| true)
    }

    fn discard(&self, key: Key<'_>, interrupt: &Interrupt) -> Result<()> {
        let still_damaged = |path: &Path| matches!(self.find(path, key, Purpose::Inspect), Ok(Found::Damaged));
        self.delete(key.digest(), interrupt, still_damaged).map(drop)
    }

    fn retain(&self, visitor: Visitor<'_>, interrupt: &Interrupt) -> Result<()> {
        self.open(interrupt)?;
        for shard in 0..=u8::MAX {
            let digests = persistently(|| self.layout.digests(shard));
            let failed =
                |e| self.failure(Error::io(format_args!("cannot list {:?}", self.layout.shard(shard)), &e), &e);
            for digest in digests.map_err(failed)? {
                let path = self.layout.entry(digest);
                let read = |file: File| Item::read(file.metadata()?.size, |size| file.read(0, size));
                let item = match (File::open_no_follow(&path).and_then(read), &path) {
                    (Ok(item), _) => item.filter(|item| item.as_key().digest() == digest),
                    (Err(cause), path)
                        if !file::is_gone(&cause) && Metadata::of(path).ok().is_none_or(|f| f.is_file()) =>
                    {
                        return Err(Error::io(format_args!("cannot read {path:?}"), &cause));
                    }
                    (Err(_), _) => continue,
                };
                if !visitor(item)? {
                    self.delete(digest, interrupt, |_| true)?;
                }
            }
        }
        Ok(())
    }

    fn touch(&self, key: Key<'_>) {
        if !self.read_only && self.opened.load(Relaxed) {
            let _ = file::touch(&self.layout.entry(key.digest()));
        }
    }

    fn flush(&self) -> Result<()> {
        self.unsynced.sync(&self.layout).map_err(|cause| Error::io("cannot flush", &cause))
    }

    fn claim(&self, digest: Digest) -> Option<Box<dyn Claim + '_>> {
        self.opened.load(Relaxed).then(|| Box::new(claim::LockFile::new(&self.layout, digest)) as _)
    }

    fn others_can_write(&self) -> bool {
        let folders = [&self.layout.root, &self.layout.home];
        folders.iter().any(|folder| Metadata::of_target(folder).is_ok_and(|metadata| metadata.others_can_write()))
    }

    fn describe(&self) -> Json {
        let usage = self.opened.load(Relaxed).then(|| Ledger::peek(&self.layout)).flatten();
        json!({"entries": usage.map(|usage| usage.entries), "bytes": usage.map(|usage| usage.bytes)})
    }
}
