//! The directory tier: one immutable, checksummed file for each entry, published in one step.
//!
//! What a get returns rests on the checksum and on `rename` and `link` alone. Locks only save work and keep counts
//! exact, and files are read and never mapped, so the folder may be on NFS.

mod eviction;
mod layout;
mod lock_file;
mod shard_times;
mod unsynced;
mod usage;

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

use self::eviction::Eviction;
use self::layout::FolderLayout;
use self::shard_times::ShardTimes;
use self::unsynced::Unsynced;
use self::usage::{Usage, UsageFile, WORK_ROW};
use super::coherence::{FreshnessStamp, UnchangedInterval};
use super::compute_lock::ComputeLock;
use super::entry::{self, Entry, HEADER_SIZE, Key, KeyDigest, ListedEntry, Version};
use super::store::{
    BaseVersion, Purpose, ReadResult, StoredEntry, TierStore, Visitor, WriteContext, WriteMode, too_large,
};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::Interrupt;
use crate::sys::file::{self, File, Metadata, Umask};
use crate::sys::fork::Resettable;

/// An entry below this size is read with one call, without asking for its size first.
const FIRST_READ: usize = 8 << 10;
/// An entry above this size is written with the usage file unlocked, so that other writers need not wait for it.
const LARGE: u64 = 64 << 10;
/// The extended attribute that holds an entry's [`BaseVersion`].
const BASE: &CStr = c"user.stoker.base";

pub(super) struct DirectoryStore {
    layout: FolderLayout,
    limits: Usage,
    read_only: bool,
    must_exist: bool,
    /// Whether the spec says `trusted`, which accepts code from everyone who can write here.
    trusted: bool,
    /// Whether there are tiers behind it.
    holds_copies: bool,
    identity: AtomicU64,
    opened: AtomicBool,
    usage_lock_stuck: AtomicBool,
    eviction: Resettable<Option<Eviction>>,
    shard_times: ShardTimes,
    unsynced: Unsynced,
}

/// A temporary file that is to become an entry. Dropping this removes the file, unless it was renamed.
struct Temporary(Option<PathBuf>);

impl Temporary {
    fn create(layout: &FolderLayout) -> io::Result<(Self, File)> {
        let path = layout.fresh_temporary();
        let file = layout.making_folder(&path, || File::create(&path, layout.umask))?;
        Ok((Self(Some(path)), file))
    }

    fn fill(file: File, entry: &Entry, base: BaseVersion) -> io::Result<()> {
        file.write(0, entry.encoded())?;
        // A copy that lacked its base would outlive a removal from the farther tiers.
        set_base(&file, base)?;
        let _ = file.touch();
        file.close()
    }

    /// Returns false if `WriteMode::IfAbsent` found the name taken.
    fn publish(mut self, layout: &FolderLayout, to: &Path, write: WriteMode) -> io::Result<bool> {
        let Some(from) = &self.0 else { return Ok(false) };
        if write == WriteMode::IfAbsent {
            match layout.making_folder(to, || file::link(from, to)) {
                Ok(()) => return Ok(true),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(false),
                // On a file system without hard links, only the usage file's lock decides the winner.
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

/// Retries a step whose folder was deleted meanwhile, or that met a transient NFS error.
fn with_retries<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..3 {
        match step() {
            Err(cause) if file::is_gone(&cause) || cause.kind() == ErrorKind::ResourceBusy => {}
            done => return done,
        }
    }
    step()
}

fn base_of(file: &File) -> io::Result<BaseVersion> {
    match file.attribute(BASE) {
        Err(cause) if cause.kind() == ErrorKind::Unsupported => Ok(BaseVersion::Unsupported),
        base => Ok(base?.map_or(BaseVersion::Unknown, |version| BaseVersion::Known(Version(version)))),
    }
}

fn set_base(file: &File, base: BaseVersion) -> io::Result<()> {
    let BaseVersion::Known(version) = base else { return Ok(()) };
    file.set_attribute(BASE, version.0).or_else(|e| if e.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(e) })
}

fn read_header(file: &File, base: BaseVersion) -> io::Result<Option<StoredEntry>> {
    Ok(StoredEntry::from_header(file.read_some(0, &mut [MaybeUninit::uninit(); HEADER_SIZE])?, base))
}

/// The entry at a path, if it has this version.
fn open_version(path: &Path, version: Version) -> Option<File> {
    let file = File::open_no_follow(path).ok()?;
    (read_header(&file, BaseVersion::Unknown).ok()??.version == version).then_some(file)
}

fn read_entry(file: &File) -> io::Result<Option<Entry>> {
    let mut buffer = [MaybeUninit::uninit(); FIRST_READ];
    let start = file.read_some(0, &mut buffer)?;
    if let Some(entry) = (start.len() < FIRST_READ).then(|| Entry::decode_small(start)).flatten() {
        return Ok(Some(entry));
    }
    let size = file.metadata()?.size;
    match entry::EntryOffsets::of(start, size) {
        Some(_) => Ok(Entry::decode(file.read(0, size as usize)?)),
        None => Ok(None),
    }
}

impl DirectoryStore {
    pub fn new(root: PathBuf, options: &super::spec::TierOptions, holds_copies: bool) -> Self {
        Self {
            holds_copies,
            identity: xxh3_64(root.as_os_str().as_encoded_bytes()).into(),
            layout: FolderLayout::new(root, options.umask.unwrap_or(Umask::PRIVATE)),
            limits: Usage { bytes: options.max_bytes, entries: options.max_entries },
            read_only: options.read_only,
            must_exist: options.must_exist,
            trusted: options.trusted == Some(true),
            opened: AtomicBool::new(false),
            usage_lock_stuck: AtomicBool::new(false),
            eviction: Resettable::default(),
            shard_times: ShardTimes::default(),
            unsynced: Unsynced::new(),
        }
    }

    /// Turns `error` into an outage if the folder itself is unreachable. `EIO` alone could be one bad disk block.
    fn failure(&self, error: Error, cause: &io::Error) -> Error {
        let is_down = file::is_outage(cause) && file::names(&self.layout.work).is_err_and(|e| file::is_outage(&e));
        if is_down { Error::new(Status::Unavailable, error.message()) } else { error }
    }

    fn usage_file(&self, interrupt: &Interrupt) -> io::Result<UsageFile> {
        UsageFile::open(&self.layout, &self.usage_lock_stuck, interrupt)
    }

    fn find(&self, path: &Path, key: Key<'_>, purpose: Purpose) -> io::Result<ReadResult> {
        let found = || {
            let file = match File::open_no_follow(path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(ReadResult::Miss),
                opened => opened?,
            };
            // The folder was checked by name, and may have been swapped since. Ownership cannot be forged.
            if key.is_code() && !self.trusted && file.metadata()?.others_can_write() {
                return Ok(ReadResult::Damaged);
            }
            let found = match ReadResult::checked(read_entry(&file)?, key) {
                ReadResult::Hit(entry) if self.holds_copies => {
                    ReadResult::Copy(entry, base_of(&file)?, FreshnessStamp::default())
                }
                found => found,
            };
            if purpose == Purpose::Use && !self.read_only {
                let _ = file.touch();
            }
            Ok(found)
        };
        with_retries(found).or_else(|cause| match Metadata::of(path) {
            Ok(metadata) if !metadata.is_file() => Ok(ReadResult::Damaged),
            _ => Err(cause),
        })
    }

    fn store(
        &self,
        entry: &Entry,
        write: WriteMode,
        context: WriteContext<'_>,
        eviction: &mut Eviction,
        interrupt: &Interrupt,
    ) -> io::Result<bool> {
        let (layout, digest, size) = (&self.layout, entry.key().digest(), entry.encoded().len() as u64);
        let (path, row) = (layout.entry(digest), digest.first_byte().into());
        if write == WriteMode::IfAbsent && Metadata::of(&path).is_ok() {
            return Ok(false);
        }
        let mut usage_file = self.usage_file(interrupt)?;
        eviction.audit(layout, &mut usage_file)?;

        let mut written = None;
        if size > LARGE {
            eviction.evict_until_fits(layout, &mut usage_file, Usage::only_bytes(size), self.limits)?;
            usage_file.add(WORK_ROW, Usage::only_bytes(size))?;
            let (temporary, file) = Temporary::create(layout)?;
            // The file's size shows others the space that is reserved, and its lock shows that the writer is alive.
            let alive = File::open_or_create_private(temporary.0.as_ref().unwrap_or(&path), layout.umask)?;
            let _ = alive.try_lock();
            file.resize(size)?;
            drop(usage_file);
            Temporary::fill(file, entry, context.base)?;
            usage_file = self.usage_file(interrupt)?;
            written = Some((temporary, alive));
        }

        let mut old = Metadata::of(&path).ok();
        if (write == WriteMode::IfAbsent && old.is_some()) || context.is_outdated() {
            return Ok(false);
        }
        let reserved = if written.is_some() { size } else { 0 };
        let wanted = Usage { bytes: size - reserved, entries: old.is_none().into() };
        eviction.evict_until_fits(layout, &mut usage_file, wanted, self.limits)?;
        old = old.and_then(|_| Metadata::of(&path).ok());
        usage_file.add(row, Usage::entry(size))?;
        usage_file.subtract(WORK_ROW, Usage::only_bytes(reserved));
        let publish = || {
            let (temporary, _alive) = match written {
                Some((temporary, alive)) => (temporary, Some(alive)),
                None => {
                    let (temporary, file) = Temporary::create(layout)?;
                    Temporary::fill(file, entry, context.base)?;
                    (temporary, None)
                }
            };
            temporary.publish(layout, &path, write)
        };
        let published = publish();
        if matches!(published, Ok(true)) {
            context.on_stored.inspect(|record| record());
            usage_file.subtract(row, old.map_or(Usage::default(), |old| Usage::entry(old.size)));
            self.unsynced.note(digest);
        } else {
            usage_file.subtract(row, Usage::entry(size));
        }
        published
    }

    /// Removes an entry if `should_remove` agrees under the lock. It works even on a disk too full for the usage file.
    fn delete(&self, digest: KeyDigest, interrupt: &Interrupt, should_remove: impl Fn(&Path) -> bool) -> Result<bool> {
        let path = self.layout.entry(digest);
        let delete = || {
            Metadata::of(&path)?;
            let usage_file = self.usage_file(interrupt);
            let metadata = Metadata::of(&path)?;
            if !should_remove(&path) {
                return Ok(false);
            }
            file::remove(&path)?;
            if let Ok(mut usage_file) = usage_file {
                usage_file.subtract(digest.first_byte().into(), Usage::entry(metadata.size));
            }
            self.unsynced.note(digest);
            Ok(true)
        };
        with_retries(|| {
            delete().or_else(|e: io::Error| if e.kind() == ErrorKind::NotFound { Ok(false) } else { Err(e) })
        })
        .map_err(|cause| self.failure(Error::io(format_args!("cannot remove {path:?}"), &cause), &cause))
    }
}

impl TierStore for DirectoryStore {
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
            let _ =
                self.usage_file(interrupt).and_then(|mut usage_file| eviction::remove_orphans(layout, &mut usage_file));
        }
        self.opened.store(true, Relaxed);
        Ok(())
    }

    fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<ReadResult> {
        self.open(interrupt)?;
        let path = self.layout.entry(key.digest());
        let found = self.find(&path, key, purpose);
        found.map_err(|cause| self.failure(Error::io(format_args!("cannot read {path:?}"), &cause), &cause))
    }

    fn probe(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<StoredEntry>> {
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
            read_header(&file, if self.holds_copies { base_of(&file)? } else { BaseVersion::Unknown })
        };
        with_retries(probe).or_else(|cause| match Metadata::of(&path) {
            Ok(metadata) if !metadata.is_file() => Ok(None),
            _ => Err(self.failure(Error::io(format_args!("cannot read {path:?}"), &cause), &cause)),
        })
    }

    fn unchanged(&self, key: Key<'_>, recent: u64) -> Option<UnchangedInterval> {
        let unchanged = self.shard_times.get(&self.layout, self.identity(), key.digest().first_byte(), recent);
        Some(unchanged).filter(|unchanged| unchanged.since < unchanged.until)
    }

    fn stored_at(&self, key: Key<'_>) -> Option<i128> {
        file::birth_time(&self.layout.entry(key.digest()))
    }

    fn confirm(&self, key: Key<'_>, version: Version, base: BaseVersion, _: FreshnessStamp) {
        if let Some(file) = open_version(&self.layout.entry(key.digest()), version) {
            let _ = set_base(&file, base);
        }
    }

    fn remove_version(&self, key: Key<'_>, version: Version, interrupt: &Interrupt) -> Result<()> {
        self.delete(key.digest(), interrupt, |path| open_version(path, version).is_some()).map(drop)
    }

    fn await_writers(&self, interrupt: &Interrupt) {
        if Metadata::of(&self.layout.usage_file).is_ok() {
            let _ = self.usage_file(interrupt);
        }
    }

    fn identity(&self) -> u64 {
        self.identity.load(Relaxed)
    }

    fn write(&self, entry: &Entry, write: WriteMode, context: WriteContext<'_>, interrupt: &Interrupt) -> Result<bool> {
        self.open(interrupt)?;
        if entry.encoded().len() as u64 + usage::SIZE > self.limits.bytes {
            return Err(too_large(entry, "max_bytes", self.limits.bytes));
        }
        // Taken out, so that no thread waits for another's file system call except at the usage file's lock.
        let mut eviction = self.eviction.lock().take().unwrap_or_default();
        let stored = with_retries(|| self.store(entry, write, context, &mut eviction, interrupt));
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
        let still_damaged = |path: &Path| matches!(self.find(path, key, Purpose::Inspect), Ok(ReadResult::Damaged));
        self.delete(key.digest(), interrupt, still_damaged).map(drop)
    }

    fn retain(&self, visitor: Visitor<'_>, interrupt: &Interrupt) -> Result<()> {
        self.open(interrupt)?;
        for shard in 0..=u8::MAX {
            let digests = with_retries(|| self.layout.digests(shard));
            let failed =
                |e| self.failure(Error::io(format_args!("cannot list {:?}", self.layout.shard(shard)), &e), &e);
            for digest in digests.map_err(failed)? {
                let path = self.layout.entry(digest);
                let read = |file: File| ListedEntry::read(file.metadata()?.size, |size| file.read(0, size));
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

    fn compute_lock(&self, digest: KeyDigest) -> Option<Box<dyn ComputeLock + '_>> {
        self.opened.load(Relaxed).then(|| Box::new(lock_file::LockFile::new(&self.layout, digest)) as _)
    }

    fn others_can_write(&self) -> bool {
        let folders = [&self.layout.root, &self.layout.home];
        folders.iter().any(|folder| Metadata::of_target(folder).is_ok_and(|metadata| metadata.others_can_write()))
    }

    fn describe(&self) -> Json {
        let usage = self.opened.load(Relaxed).then(|| UsageFile::peek(&self.layout)).flatten();
        json!({"entries": usage.map(|usage| usage.entries), "bytes": usage.map(|usage| usage.bytes)})
    }
}
