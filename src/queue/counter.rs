//! A 64-bit atomic counter, which processes can share by name.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::{Value, json};

use super::header::FormatTag;
use super::registry;
use super::sharing::rendezvous::{self, Publication, SharedName, SharedObject};
use crate::error::{Error, Result, bail, error};
use crate::flags;
use crate::sys::map::Map;
use crate::sys::shared_file::SharedFile;
use crate::sys::{Deadline, Timeout};

const MAGIC: u64 = u64::from_le_bytes(*b"STOKERn\0");
const FORMAT: u32 = 1;

#[repr(C)]
struct CounterPage {
    format_tag: FormatTag,
    value: AtomicU64,
}

enum CounterStorage {
    Private(AtomicU64),
    /// At least a `CounterPage` long.
    Shared(Map),
}

/// Dropping the counter that created a shared one frees its name. Counters that have opened it keep working.
pub struct Counter {
    storage: CounterStorage,
    name: Option<String>,
    _publication: Option<Publication>,
}

impl SharedObject for SharedFile {
    fn file(&self) -> &SharedFile {
        self
    }

    fn handshake_message(&mut self, _client: u32) -> Value {
        json!({})
    }
}

fn page(map: &Map) -> &CounterPage {
    assert!(map.size() >= size_of::<CounterPage>());
    // SAFETY: the map is long enough and page-aligned, and any bytes are valid for atomics.
    unsafe { &*map.start().cast() }
}

impl Counter {
    /// A counter that starts at `value`. With a name, the user's other processes can open it.
    pub fn create(name: Option<&str>, value: u64) -> Result<Self> {
        let Some(name) = name else {
            return Ok(Self { storage: CounterStorage::Private(value.into()), name: None, _publication: None });
        };
        Self::named(name, |address| {
            let made = SharedFile::reserve(c"stoker-counter", size_of::<CounterPage>())
                .and_then(|file| Ok((file.map()?, file)));
            let (map, file) = made.map_err(|cause| Error::io("cannot make its shared memory", &cause))?;
            page(&map).format_tag.write(MAGIC, FORMAT);
            page(&map).value.store(value, SeqCst);
            Ok((map, Some(Publication::new(address, "", file)?)))
        })
    }

    /// Waits for a counter of this name to exist.
    pub fn open(name: &str, timeout: Timeout) -> Result<Self> {
        let deadline = Deadline::after(timeout);
        Self::named(name, |address| {
            let handshake = rendezvous::retry(deadline, || Ok(address.connect(Some(""), deadline)?.pop()))?;
            let handshake = handshake
                .ok_or_else(|| error!(Timeout, "it did not appear in namespace {:?} in time", address.namespace))?;
            let map = handshake.file()?.map().map_err(|cause| Error::io("cannot map its shared memory", &cause))?;
            if map.size() < size_of::<CounterPage>() {
                bail!(Peer, "its shared memory is damaged");
            }
            page(&map).format_tag.check(MAGIC, FORMAT)?;
            Ok((map, None))
        })
    }

    fn named(name: &str, get: impl FnOnce(&SharedName<'_>) -> Result<(Map, Option<Publication>)>) -> Result<Self> {
        registry::check_name("counter", name)?;
        let address = SharedName { kind: "counter", namespace: &flags::namespace(), name };
        let (map, _publication) = get(&address).map_err(|error| error.on(format_args!("counter {name:?}")))?;
        Ok(Self { storage: CounterStorage::Shared(map), name: Some(name.to_owned()), _publication })
    }

    /// The counter's value.
    pub fn atomic(&self) -> &AtomicU64 {
        match &self.storage {
            CounterStorage::Private(value) => value,
            CounterStorage::Shared(map) => &page(map).value,
        }
    }

    /// Its name and value.
    pub fn describe(&self) -> Value {
        json!({ "name": self.name, "value": self.atomic().load(SeqCst) })
    }
}
