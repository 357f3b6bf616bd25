//! Hashing for the interpreter's own keys. No attacker chooses them, so it need not resist collisions.

use std::hash::BuildHasherDefault;

use xxhash_rust::xxh3::Xxh3Default;

pub(crate) type FastHash = BuildHasherDefault<Xxh3Default>;

/// Adds a word to a hash with one folded multiplication.
#[inline]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
