//! An entry, in the one form that it has in memory, in a file, in a bundle and in Redis.
//! See `docs/reference/formats.md`.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::error::{Result, bail, error};
use crate::sys::fallible;

/// Entries in a category that starts with this are code: they come only from trusted tiers, and go only to them.
const CODE_PREFIX: &str = "code:";

const MAGIC: &[u8; 8] = b"STOKERen";
const CHECKSUM: Range<usize> = 8..24;
/// The header's flag for an entry that was put with a `ttl`, which no reader may extend.
const FIXED_LIFETIME: u32 = 1;
const FLAGS: usize = 36;
pub(super) const FORMAT: u32 = 1;
pub(super) const HEADER_SIZE: usize = 48;
/// A value starts at a multiple of this from the start of its entry.
pub(super) const ALIGNMENT: usize = 16;
/// Up to this size an entry shares one allocation with its count of references, which saves a get a cache miss.
const SMALL: usize = 16 << 10;

/// What an entry is stored under.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub category: &'a str,
    pub bytes: &'a [u8],
}

impl Key<'_> {
    /// For hash tables, the one in a bundle included.
    #[inline]
    pub fn hash(self) -> u64 {
        xxh3_64_with_seed(self.bytes, xxh3_64(self.category.as_bytes()))
    }

    pub fn digest(self) -> KeyDigest {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&(self.category.len() as u64).to_le_bytes()).update(self.category.as_bytes()).update(self.bytes);
        KeyDigest(u128::from_be_bytes(field(hasher.finalize().as_bytes(), 0)))
    }

    #[inline]
    pub fn is_code(self) -> bool {
        self.category.starts_with(CODE_PREFIX)
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        let more = if self.bytes.len() > SHOWN { "..." } else { "" };
        let category: String = self.category.chars().take(SHOWN).collect();
        let start = self.bytes[..self.bytes.len().min(SHOWN)].escape_ascii();
        write!(f, "key \"{start}{more}\" in category {category:?}")
    }
}

/// Names an entry's file and its key in Redis, so that the user's text becomes neither a path nor a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct KeyDigest(u128);

impl KeyDigest {
    /// The exact inverse of `Display`. Any other name is refused, since this library cannot have written it.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let ours = name.len() == 32 && name.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(str::from_utf8(name).ok().filter(|_| ours)?, 16).ok().map(Self)
    }

    pub fn first_byte(self) -> u8 {
        self.0.to_be_bytes()[0]
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Distinguishes the values of a key: half of the entry's checksum.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Version(pub u64);

impl Version {
    /// Of a key that has no value.
    pub const ABSENT: Self = Self(0);
}

/// What the start of a stored entry says. Nothing after it has been checked.
#[derive(Clone, Copy)]
pub(super) struct EntryHeader {
    pub version: Version,
    pub value_size: usize,
    pub fixed_lifetime: bool,
}

impl EntryHeader {
    pub fn read(start: &[u8]) -> Option<Self> {
        let known = start.len() >= HEADER_SIZE && start.starts_with(MAGIC) && field(start, 24) == FORMAT.to_le_bytes();
        known.then(|| Self::of_valid(start))
    }

    fn of_valid(start: &[u8]) -> Self {
        Self {
            // No entry has the numbers that stand for "absent" and, in the memory tier, "unknown".
            version: Version(u64::from_le_bytes(field(start, CHECKSUM.start)).clamp(1, u64::MAX - 1)),
            value_size: EntryOffsets::of_valid(start).value_size,
            fixed_lifetime: u32::from_le_bytes(field(start, FLAGS)) & FIXED_LIFETIME != 0,
        }
    }
}

/// The `N` bytes at `offset`, which the caller has checked are there.
#[inline]
pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes[offset..offset + N].try_into().expect("the range has N bytes")
}

/// Where an entry's parts end, as its header says.
#[derive(Clone, Copy)]
pub(super) struct EntryOffsets {
    category_end: usize,
    pub key_end: usize,
    value_size: usize,
}

impl EntryOffsets {
    #[inline]
    fn of_valid(header: &[u8]) -> Self {
        let category_end = HEADER_SIZE + u32::from_le_bytes(field(header, 28)) as usize;
        let key_end = category_end + u32::from_le_bytes(field(header, 32)) as usize;
        Self { category_end, key_end, value_size: u64::from_le_bytes(field(header, 40)) as usize }
    }

    /// Reads the header of an entry that is stored in `size` bytes, if the two agree.
    pub fn of(start: &[u8], size: u64) -> Option<Self> {
        let offsets = EntryHeader::read(start).map(|_| Self::of_valid(start))?;
        (offsets.value_start().checked_add(offsets.value_size)? as u64 == size).then_some(offsets)
    }

    #[inline]
    fn value_start(self) -> usize {
        self.key_end.next_multiple_of(ALIGNMENT)
    }

    fn key(self, start: &[u8]) -> Option<Key<'_>> {
        let category = str::from_utf8(start.get(HEADER_SIZE..self.category_end)?).ok()?;
        Some(Key { category, bytes: start.get(self.category_end..self.key_end)? })
    }
}

/// An entry as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListedEntry {
    /// Its category.
    pub category: String,
    /// Its key.
    pub key: Vec<u8>,
    /// The size of its value in bytes.
    pub value_size: usize,
}

impl ListedEntry {
    /// Reads no more of a stored entry than its header and key. `start(n)` gives its first `n` bytes, or all.
    pub(super) fn read<E>(size: u64, mut start: impl FnMut(usize) -> Result<Vec<u8>, E>) -> Result<Option<Self>, E> {
        let first = start(512)?;
        let Some(offsets) = EntryOffsets::of(&first, size) else { return Ok(None) };
        let item = |category, key| Self { category, key, value_size: offsets.value_size };
        if first.len() >= offsets.key_end {
            return Ok(offsets.key(&first).map(|key| item(key.category.to_owned(), key.bytes.to_owned())));
        }
        // A long key stays in the memory that it was read into, since there may be none for a copy.
        let mut bytes = start(offsets.key_end)?;
        let Some(category) = offsets.key(&bytes).map(|key| key.category.to_owned()) else { return Ok(None) };
        bytes.truncate(offsets.key_end);
        bytes.drain(..offsets.category_end);
        Ok(Some(item(category, bytes)))
    }

    pub(super) fn new(key: Key<'_>, value_size: usize) -> Result<Self> {
        Ok(Self { category: key.category.to_owned(), key: fallible::copy_of(key.bytes)?, value_size })
    }

    pub(super) fn as_key(&self) -> Key<'_> {
        Key { category: &self.category, bytes: &self.key }
    }
}

/// A value with its category and key. It never changes, and its clones share their bytes.
#[derive(Clone)]
pub struct Entry(EntryBytes);

#[derive(Clone)]
enum EntryBytes {
    Small(Arc<[u8]>),
    /// A buffer, and where in it the entry starts.
    Within(Arc<Vec<u8>>, usize),
}

impl Entry {
    pub(super) fn new(key: Key<'_>, value: &[u8]) -> Result<Self> {
        Self::with_lifetime(key, value, false)
    }

    pub(super) fn with_lifetime(key: Key<'_>, value: &[u8], fixed: bool) -> Result<Self> {
        let (Ok(category_size), Ok(key_size)) = (u32::try_from(key.category.len()), u32::try_from(key.bytes.len()))
        else {
            bail!(Limit, "{key}: a category and a key must each be under 4 GiB");
        };
        let value_start = (HEADER_SIZE + key.category.len() + key.bytes.len()).next_multiple_of(ALIGNMENT);
        let mut bytes = fallible::with_capacity(value_start + value.len())
            .map_err(|_| error!(Memory, "{key}: no memory for a copy of its {} bytes", value.len()))?;
        bytes.extend(MAGIC);
        bytes.resize(CHECKSUM.end, 0);
        let flags = if fixed { FIXED_LIFETIME } else { 0 };
        bytes.extend([FORMAT, category_size, key_size, flags].map(u32::to_le_bytes).as_flattened());
        bytes.extend((value.len() as u64).to_le_bytes());
        bytes.extend(key.category.as_bytes());
        bytes.extend(key.bytes);
        bytes.resize(value_start, 0);
        bytes.extend(value);
        let checksum = xxh3_128(&bytes[CHECKSUM.end..]);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        Ok(Self::owning(bytes))
    }

    fn owning(bytes: Vec<u8>) -> Self {
        Self(if bytes.len() <= SMALL {
            EntryBytes::Small(bytes.into())
        } else {
            EntryBytes::Within(Arc::new(bytes), 0)
        })
    }

    fn is_intact(bytes: &[u8]) -> bool {
        EntryOffsets::of(bytes, bytes.len() as u64).is_some_and(|offsets| {
            bytes[CHECKSUM] == xxh3_128(&bytes[CHECKSUM.end..]).to_le_bytes() && offsets.key(bytes).is_some()
        })
    }

    /// Takes stored bytes, unless they are damaged.
    pub(super) fn decode(bytes: Vec<u8>) -> Option<Self> {
        Self::is_intact(&bytes).then(|| Self::owning(bytes))
    }

    /// As `decode`, for a few bytes that are to be copied.
    pub(super) fn decode_small(bytes: &[u8]) -> Option<Self> {
        Self::is_intact(bytes).then(|| Self::copy_of(bytes))
    }

    /// A copy of the small entry at the start of `bytes`, which was checked before.
    #[inline]
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        Self(EntryBytes::Small(bytes.into()))
    }

    /// As `decode`, for part of a buffer that is to be shared.
    pub(super) fn decode_within(buffer: &Arc<Vec<u8>>, part: Range<usize>) -> Option<Self> {
        Self::is_intact(buffer.get(part.clone())?).then(|| Self(EntryBytes::Within(buffer.clone(), part.start)))
    }

    /// The entry's bytes, with whatever follows them in its buffer.
    #[inline]
    fn parts(&self) -> (&[u8], EntryOffsets) {
        let bytes = match &self.0 {
            EntryBytes::Small(bytes) => bytes,
            EntryBytes::Within(buffer, start) => &buffer[*start..],
        };
        (bytes, EntryOffsets::of_valid(bytes))
    }

    /// The value, which is aligned as `malloc` would have it.
    #[inline(always)]
    pub fn value(&self) -> &[u8] {
        let (bytes, offsets) = self.parts();
        &bytes[offsets.value_start()..][..offsets.value_size]
    }

    pub(super) fn version(&self) -> Version {
        EntryHeader::of_valid(self.parts().0).version
    }

    /// The same value, with its lifetime marked as fixed or not.
    pub(super) fn marked(self, fixed: bool) -> Result<Self> {
        let is_so = EntryHeader::of_valid(self.parts().0).fixed_lifetime == fixed;
        if is_so { Ok(self) } else { Self::with_lifetime(self.key(), self.value(), fixed) }
    }

    pub(super) fn encoded(&self) -> &[u8] {
        let (bytes, offsets) = self.parts();
        &bytes[..offsets.value_start() + offsets.value_size]
    }

    pub(super) fn key(&self) -> Key<'_> {
        let (bytes, offsets) = self.parts();
        offsets.key(bytes).expect("an entry is checked when it is made")
    }

    #[inline]
    pub(super) fn has_key(&self, key: Key<'_>) -> bool {
        has_key(self.parts().0, key)
    }
}

/// Whether the entry at the start of `bytes`, which was checked before, has this key.
#[inline]
pub(super) fn has_key(bytes: &[u8], key: Key<'_>) -> bool {
    let offsets = EntryOffsets::of_valid(bytes);
    bytes[offsets.category_end..offsets.key_end] == *key.bytes
        && bytes[HEADER_SIZE..offsets.category_end] == *key.category.as_bytes()
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes under {}", self.value().len(), self.key())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(32) })]

        #[test]
        fn an_entry_survives_encoding_and_no_damage_goes_unseen(category: String, key: Vec<u8>, value: Vec<u8>) {
            let key = Key { category: &category, bytes: &key };
            let bytes = Entry::new(key, &value).unwrap().encoded().to_vec();
            let entry = Entry::decode(bytes.clone()).unwrap();
            prop_assert!(entry.has_key(key) && entry.value() == value);
            prop_assert!(Entry::decode([&bytes[..], &[0]].concat()).is_none());
            for index in 0..bytes.len() {
                let mut flipped = bytes.clone();
                flipped[index] ^= 1 << (index % 8);
                prop_assert!(Entry::decode(flipped).is_none() && Entry::decode_small(&bytes[..index]).is_none());
            }
        }
    }
}
