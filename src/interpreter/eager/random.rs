//! A channel's random state: its own sequence, and one for each `seed` that its operators have named.
//!
//! The generator is counter-based. Each application of a random operator gets a key, which is a hash of the seed and
//! of how many keys that sequence has given, and its kernel hashes the key with each element's position.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState as Entropy};

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Result, bail, error};

const FORMAT: u64 = 1;

#[derive(Clone)]
pub(super) struct RandomState {
    seed: u64,
    draws: u64,
    /// How many keys each operator's seed has given.
    seeded: BTreeMap<i64, u64>,
}

impl RandomState {
    pub(super) fn new(seed: Option<u64>) -> Self {
        // A forked child inherits the keys of its parent's hashers.
        let seed = seed.unwrap_or_else(|| Entropy::new().hash_one(std::process::id()));
        Self { seed, draws: 0, seeded: BTreeMap::new() }
    }

    /// The next key of the sequence that an operator's seed starts, or of the channel's.
    pub(super) fn next_key(&mut self, operator_seed: Option<i64>) -> u64 {
        let (seed, draws) = match operator_seed {
            Some(seed) => (seed.cast_unsigned(), self.seeded.entry(seed).or_default()),
            None => (self.seed, &mut self.draws),
        };
        // The ninth byte keeps the channel's sequence apart from an operator's with the same seed.
        let mut counter = [u8::from(operator_seed.is_some()); 9];
        counter[..8].copy_from_slice(&draws.to_le_bytes());
        *draws = draws.wrapping_add(1);
        xxh3_64_with_seed(&counter, seed)
    }

    pub(super) fn to_json(&self) -> Json {
        let seeded = Json::from_iter(self.seeded.iter().map(|(seed, &draws)| (seed.to_string(), draws)));
        // As text, the seed survives readers of JSON that have only doubles.
        json!({ "format": FORMAT, "seed": self.seed.to_string(), "draws": self.draws, "seeded": seeded })
    }

    fn from_json(json: &Json) -> Option<Self> {
        let sequence = |(seed, draws): (&String, &Json)| seed.parse().ok().zip(draws.as_u64());
        Some(Self {
            seed: json["seed"].as_str()?.parse().ok()?,
            draws: json["draws"].as_u64()?,
            seeded: json["seeded"].as_object()?.iter().map(sequence).collect::<Option<_>>()?,
        })
    }

    /// Reads the text of [`Self::to_json`].
    pub(super) fn parse(text: &str) -> Result<Self> {
        let invalid = || error!(Argument, "the text is not a channel's random state, or is damaged");
        let json: Json = serde_json::from_str(text).map_err(|_| invalid())?;
        let format = json["format"].as_u64().ok_or_else(invalid)?;
        if format != FORMAT {
            bail!(Unsupported, "the random state has format {format}, and this version of Stoker reads {FORMAT}");
        }
        Self::from_json(&json).ok_or_else(invalid)
    }
}
