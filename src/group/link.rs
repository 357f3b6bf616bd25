//! A group's names on the server, and every command that a member sends.
//!
//! Any command may be sent twice with the same effect, so one whose reply was lost is simply sent again. Each write
//! travels with its key's expiry.

use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::message::{Message, Token};
use super::place::Place;
use super::server::INTRODUCTION;
use crate::error::{Result, bail, error};
use crate::redis::{Client, Node, Subscription, Value};
use crate::sys::Interrupt;
use crate::sys::fallible;
use crate::sys::lock::Mutex;

/// A value's magic number and format. Its checksum follows, and then its bytes.
const VALUE_MAGIC: &[u8; 8] = b"STOKERg1";

pub(super) struct Link {
    client: Client,
    /// The user's name appears only as a digest, between the braces that put all of a group in one cluster slot.
    stem: String,
    ttl_ms: String,
    /// Commands take turns, so that a member needs only one connection for them.
    turn: Mutex<()>,
}

/// Where a member publishes to its group.
#[derive(Clone)]
pub(super) struct Route {
    pub node: Node,
    pub group: Token,
    pub member: Token,
}

impl Link {
    pub fn new(place: &Place, namespace: &str, attempt: &str, name: &str) -> Self {
        // Members who heard each other across databases would not see each other's keys.
        let database = place.settings.url.database;
        let database = if database == 0 { String::new() } else { format!("{database}/") };
        let whole_name = format!("{database}{}:{namespace}{}:{attempt}{name}", namespace.len(), attempt.len());
        let digest = blake3::hash(whole_name.as_bytes()).to_hex();
        Self {
            client: Client::new(place.settings.clone()),
            stem: format!("{}group:v1:{{{}}}:", place.prefix, &digest[..32]),
            ttl_ms: place.ttl.as_millis().to_string(),
            turn: Mutex::new(()),
        }
    }

    /// The longest that a command may take.
    pub fn patience(&self) -> Duration {
        self.client.settings().timeout
    }

    /// The channel of whoever is gathering a group of this name.
    pub fn door(&self) -> Vec<u8> {
        format!("{}door", self.stem).into()
    }

    /// A member's own channel. It is alive for as long as the server counts a subscriber there.
    pub fn member_channel(&self, member: Token) -> Vec<u8> {
        format!("{}member:{member:016x}", self.stem).into()
    }

    pub fn group_channel(&self, group: Token) -> Vec<u8> {
        format!("{}{group:016x}", self.stem).into()
    }

    fn key(&self, group: Token, what: impl std::fmt::Display) -> Vec<u8> {
        format!("{}{group:016x}:{what}", self.stem).into()
    }

    pub fn subscription(&self, interrupt: &Interrupt) -> Result<Subscription> {
        self.client.subscription(&self.door(), interrupt)
    }

    /// Whether what answers is an embedded server, which names itself when it refuses a command.
    pub fn is_embedded(&self, node: &Node, interrupt: &Interrupt) -> bool {
        let answer = self.client.run_despite_outage(node, &[b"TIME"], interrupt);
        answer.is_err_and(|refusal| refusal.message().contains(INTRODUCTION))
    }

    /// Gives the number of subscribers that it reached.
    pub fn publish(&self, node: &Node, channel: &[u8], message: &[u8], interrupt: &Interrupt) -> Result<usize> {
        let _turn = self.turn.lock();
        count(&self.client.run_on(node, &[b"PUBLISH", channel, message], interrupt)?)
    }

    /// Publishes to the whole group, the sender included.
    pub fn tell(&self, route: &Route, message: &Message, interrupt: &Interrupt) -> Result<()> {
        self.publish(&route.node, &self.group_channel(route.group), &message.try_encode(route.group)?, interrupt)
            .map(drop)
    }

    /// As `tell`, for a message that will have no second chance. Without one, a member's end is taken for a death.
    pub fn tell_last(&self, route: &Route, message: &Message, interrupt: &Interrupt) -> Result<()> {
        let (channel, message) = (self.group_channel(route.group), message.encode(route.group));
        let _turn = self.turn.lock();
        self.client.run_despite_outage(&route.node, &[b"PUBLISH", &channel, &message], interrupt).map(drop)
    }

    /// How many subscribers each channel has.
    pub fn subscribers(&self, node: &Node, channels: &[Vec<u8>], interrupt: &Interrupt) -> Result<Vec<usize>> {
        let mut command: Vec<&[u8]> = vec![b"PUBSUB", b"NUMSUB"];
        command.extend(channels.iter().map(Vec::as_slice));
        let _turn = self.turn.lock();
        match self.client.run_on(node, &command, interrupt)? {
            Value::Array(pairs) if pairs.len() == 2 * channels.len() => {
                pairs.chunks(2).map(|pair| count(&pair[1])).collect()
            }
            _ => bail!(Io, "{node}: its answer to PUBSUB NUMSUB is not Redis's"),
        }
    }

    fn run(&self, key: &[u8], commands: &[&[&[u8]]], interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        let _turn = self.turn.lock();
        match self.client.with_session(key, interrupt, |session| session.run_all(commands))? {
            Value::BulkString(bytes) => Ok(Some(bytes)),
            _ => Ok(None),
        }
    }

    fn write_and_read(&self, write: &[&[u8]], read: &[&[u8]], interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        self.run(write[1], &[write, &[b"PEXPIRE", write[1], self.ttl_ms.as_bytes()], read], interrupt)
    }

    /// Sets a bit of one of the group's bitmaps, and gives them all.
    pub fn mark(&self, group: Token, what: impl std::fmt::Display, bit: u32, interrupt: &Interrupt) -> Result<Vec<u8>> {
        let key = self.key(group, what);
        let set: [&[u8]; 4] = [b"SETBIT", &key, &bit.to_string().into_bytes(), b"1"];
        Ok(self.write_and_read(&set, &[b"GET", &key], interrupt)?.unwrap_or_default())
    }

    pub fn delete(&self, group: Token, what: impl std::fmt::Display, interrupt: &Interrupt) -> Result<()> {
        let key = self.key(group, what);
        self.run(&key, &[&[b"DEL", &key]], interrupt).map(drop)
    }

    pub fn renew_values(&self, group: Token, interrupt: &Interrupt) -> Result<()> {
        let key = self.key(group, VALUES);
        self.run(&key, &[&[b"PEXPIRE", &key, self.ttl_ms.as_bytes()]], interrupt).map(drop)
    }

    /// Stores a value unless the name has one, and tells whether it then has this one.
    pub fn store(&self, group: Token, name: &str, value: &[u8], interrupt: &Interrupt) -> Result<bool> {
        let (key, sealed) = (self.key(group, VALUES), fallible::joined(&[&seal(name, value), value])?);
        let name = name.as_bytes();
        let stored = self.write_and_read(&[b"HSETNX", &key, name, &sealed], &[b"HGET", &key, name], interrupt)?;
        Ok(stored.ok_or_else(|| error!(Io, "the server dropped the value at once; is it short of memory?"))? == sealed)
    }

    pub fn fetch(&self, group: Token, name: &str, interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        let key = self.key(group, VALUES);
        let Some(mut stored) = self.run(&key, &[&[b"HGET", &key, name.as_bytes()]], interrupt)? else {
            return Ok(None);
        };
        if stored.split_first_chunk().is_none_or(|(head, value)| *head != seal(name, value)) {
            bail!(Io, "the value of {name:?} has been damaged on the server");
        }
        stored.drain(..SEAL_BYTES);
        Ok(Some(stored))
    }
}

/// The hash of a group's values.
pub(super) const VALUES: &str = "values";
const SEAL_BYTES: usize = 16;

fn seal(name: &str, value: &[u8]) -> [u8; SEAL_BYTES] {
    let checksum = xxh3_64_with_seed(value, xxh3_64(name.as_bytes()));
    (u128::from(checksum) << 64 | u128::from(u64::from_le_bytes(*VALUE_MAGIC))).to_le_bytes()
}

fn count(reply: &Value) -> Result<usize> {
    match reply {
        Value::Int(count @ 0..) => Ok(*count as usize),
        _ => bail!(Io, "the server's answer is not the number that Redis would give"),
    }
}
