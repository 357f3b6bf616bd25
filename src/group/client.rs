//! A group's key and channel names on the server, and every command that a member sends.
//!
//! Every command is idempotent, so one whose reply was lost is sent again. Each write is pipelined with a command that
//! sets its key's expiry.

use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::location::ServerLocation;
use super::message::{GroupId, MemberId, Message};
use super::server::SERVER_SIGNATURE;
use crate::error::{Result, bail, error};
use crate::redis::{Client, Node, Subscription, Value};
use crate::sys::Interrupt;
use crate::sys::fallible;
use crate::sys::lock::Mutex;

/// A value's magic number and format. Its checksum follows, and then its bytes.
const VALUE_MAGIC: &[u8; 8] = b"STOKERg1";

pub(super) struct GroupClient {
    redis: Client,
    /// The start of every key and channel. It has a digest of the group's name as its hash tag, which keeps a whole
    /// group in one cluster slot.
    key_prefix: String,
    ttl_ms: String,
    /// Serialises commands, so that a member needs only one connection for them.
    command_lock: Mutex<()>,
}

/// Where a member publishes to its group.
#[derive(Clone)]
pub(super) struct Route {
    pub node: Node,
    pub group: GroupId,
    pub member: MemberId,
}

impl GroupClient {
    pub fn new(location: &ServerLocation, namespace: &str, attempt: &str, name: &str) -> Self {
        // Channels are shared between databases and keys are not, so the database is part of the name.
        let database = location.settings.url.database;
        let database = if database == 0 { String::new() } else { format!("{database}/") };
        let whole_name = format!("{database}{}:{namespace}{}:{attempt}{name}", namespace.len(), attempt.len());
        let digest = blake3::hash(whole_name.as_bytes()).to_hex();
        Self {
            redis: Client::new(location.settings.clone()),
            key_prefix: format!("{}group:v1:{{{}}}:", location.prefix, &digest[..32]),
            ttl_ms: location.ttl.as_millis().to_string(),
            command_lock: Mutex::new(()),
        }
    }

    /// The longest that a command may take.
    pub fn command_timeout(&self) -> Duration {
        self.redis.settings().timeout
    }

    /// The channel on which the leader receives join requests for this name. Its own name is part of the wire format.
    pub fn rendezvous_channel(&self) -> Vec<u8> {
        format!("{}door", self.key_prefix).into()
    }

    /// A member's own channel. The member is alive for as long as the server counts a subscriber there.
    pub fn member_channel(&self, member: MemberId) -> Vec<u8> {
        format!("{}member:{member:016x}", self.key_prefix).into()
    }

    pub fn group_channel(&self, group: GroupId) -> Vec<u8> {
        format!("{}{group:016x}", self.key_prefix).into()
    }

    fn key(&self, group: GroupId, what: impl std::fmt::Display) -> Vec<u8> {
        format!("{}{group:016x}:{what}", self.key_prefix).into()
    }

    pub fn subscription(&self, interrupt: &Interrupt) -> Result<Subscription> {
        self.redis.subscription(&self.rendezvous_channel(), interrupt)
    }

    /// Whether the server is an embedded one, which identifies itself in its error for an unknown command.
    pub fn is_embedded(&self, node: &Node, interrupt: &Interrupt) -> bool {
        let answer = self.redis.run_despite_outage(node, &[b"TIME"], interrupt);
        answer.is_err_and(|error| error.message().contains(SERVER_SIGNATURE))
    }

    /// Gives the number of subscribers that it reached.
    pub fn publish(&self, node: &Node, channel: &[u8], message: &[u8], interrupt: &Interrupt) -> Result<usize> {
        let _serialised = self.command_lock.lock();
        count(&self.redis.run_on(node, &[b"PUBLISH", channel, message], interrupt)?)
    }

    /// Publishes to the whole group, the sender included.
    pub fn publish_to_group(&self, route: &Route, message: &Message, interrupt: &Interrupt) -> Result<()> {
        self.publish(&route.node, &self.group_channel(route.group), &message.try_encode(route.group)?, interrupt)
            .map(drop)
    }

    /// As `publish_to_group`, but tried even during an outage. It is for a member's last message, without which the
    /// others take the member for dead.
    pub fn publish_last(&self, route: &Route, message: &Message, interrupt: &Interrupt) -> Result<()> {
        let (channel, message) = (self.group_channel(route.group), message.encode(route.group));
        let _serialised = self.command_lock.lock();
        self.redis.run_despite_outage(&route.node, &[b"PUBLISH", &channel, &message], interrupt).map(drop)
    }

    /// How many subscribers each channel has.
    pub fn subscribers(&self, node: &Node, channels: &[Vec<u8>], interrupt: &Interrupt) -> Result<Vec<usize>> {
        let mut command: Vec<&[u8]> = vec![b"PUBSUB", b"NUMSUB"];
        command.extend(channels.iter().map(Vec::as_slice));
        let _serialised = self.command_lock.lock();
        match self.redis.run_on(node, &command, interrupt)? {
            Value::Array(pairs) if pairs.len() == 2 * channels.len() => {
                pairs.chunks(2).map(|pair| count(&pair[1])).collect()
            }
            _ => bail!(Io, "{node}: its answer to PUBSUB NUMSUB is not Redis's"),
        }
    }

    fn run(&self, key: &[u8], commands: &[&[&[u8]]], interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        let _serialised = self.command_lock.lock();
        match self.redis.with_session(key, interrupt, |session| session.run_all(commands))? {
            Value::BulkString(bytes) => Ok(Some(bytes)),
            _ => Ok(None),
        }
    }

    fn write_and_read(&self, write: &[&[u8]], read: &[&[u8]], interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        self.run(write[1], &[write, &[b"PEXPIRE", write[1], self.ttl_ms.as_bytes()], read], interrupt)
    }

    /// Sets one bit in one of the group's bitmaps, and returns the whole bitmap.
    pub fn set_bit(
        &self,
        group: GroupId,
        what: impl std::fmt::Display,
        bit: u32,
        interrupt: &Interrupt,
    ) -> Result<Vec<u8>> {
        let key = self.key(group, what);
        let set: [&[u8]; 4] = [b"SETBIT", &key, &bit.to_string().into_bytes(), b"1"];
        Ok(self.write_and_read(&set, &[b"GET", &key], interrupt)?.unwrap_or_default())
    }

    pub fn delete(&self, group: GroupId, what: impl std::fmt::Display, interrupt: &Interrupt) -> Result<()> {
        let key = self.key(group, what);
        self.run(&key, &[&[b"DEL", &key]], interrupt).map(drop)
    }

    pub fn renew_values(&self, group: GroupId, interrupt: &Interrupt) -> Result<()> {
        let key = self.key(group, VALUES);
        self.run(&key, &[&[b"PEXPIRE", &key, self.ttl_ms.as_bytes()]], interrupt).map(drop)
    }

    /// Stores a value unless `name` has one. Returns whether the stored value equals `value`.
    pub fn store(&self, group: GroupId, name: &str, value: &[u8], interrupt: &Interrupt) -> Result<bool> {
        let (key, encoded) = (self.key(group, VALUES), fallible::joined(&[&value_header(name, value), value])?);
        let name = name.as_bytes();
        let stored = self.write_and_read(&[b"HSETNX", &key, name, &encoded], &[b"HGET", &key, name], interrupt)?;
        Ok(stored.ok_or_else(|| error!(Io, "the server dropped the value at once; is it short of memory?"))? == encoded)
    }

    pub fn fetch(&self, group: GroupId, name: &str, interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        let key = self.key(group, VALUES);
        let Some(mut stored) = self.run(&key, &[&[b"HGET", &key, name.as_bytes()]], interrupt)? else {
            return Ok(None);
        };
        if stored.split_first_chunk().is_none_or(|(head, value)| *head != value_header(name, value)) {
            bail!(Io, "the value of {name:?} has been damaged on the server");
        }
        stored.drain(..VALUE_HEADER_BYTES);
        Ok(Some(stored))
    }
}

/// The key of the Redis hash that holds a group's values.
pub(super) const VALUES: &str = "values";
const VALUE_HEADER_BYTES: usize = 16;

fn value_header(name: &str, value: &[u8]) -> [u8; VALUE_HEADER_BYTES] {
    let checksum = xxh3_64_with_seed(value, xxh3_64(name.as_bytes()));
    (u128::from(checksum) << 64 | u128::from(u64::from_le_bytes(*VALUE_MAGIC))).to_le_bytes()
}

fn count(reply: &Value) -> Result<usize> {
    match reply {
        Value::Int(count @ 0..) => Ok(*count as usize),
        _ => bail!(Io, "the server's answer is not the number that Redis would give"),
    }
}
