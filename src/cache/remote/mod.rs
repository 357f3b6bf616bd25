//! The Redis tier: each entry is one string, under the prefix and its digest.

mod lease;

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::compute_lock::ComputeLock;
use super::entry::{Entry, EntryHeader, HEADER_SIZE, Key, KeyDigest, ListedEntry, Version};
use super::spec::{Lifetime, TierOptions};
use super::store::{
    BaseVersion, Purpose, ReadResult, StoredEntry, TierStore, Visitor, WriteContext, WriteMode, too_large,
};
use crate::error::{Result, error};
use crate::redis::{self, Client, CommandError, Session, Value};
use crate::sys::Interrupt;

/// Servers commonly evict only keys that expire, so by default every entry does, after this long without use.
const IDLE_LIFETIME_MS: u64 = 30 * 86_400_000;
/// An entry that was renewed this recently is not renewed again, which saves a round trip.
const RENEW_AFTER_MS: u64 = 1000;

pub(super) struct RedisStore {
    client: Client,
    prefix: String,
    ttl_ms: Option<u64>,
    /// Whether use starts an entry's lifetime again.
    renews: bool,
    identity: u64,
    max_entry_bytes: u64,
}

/// Runs a command that reads a string. A key of another type reads as empty, which is damage like any other.
fn read_string(session: &mut Session<'_>, command: &[&[u8]]) -> Result<Option<Vec<u8>>, CommandError> {
    as_string(session.run(command))
}

fn as_string(reply: Result<Value, CommandError>) -> Result<Option<Vec<u8>>, CommandError> {
    match reply {
        Ok(Value::BulkString(bytes)) => Ok(Some(bytes)),
        Err(CommandError::Refused(refusal)) if refusal.code() == "WRONGTYPE" => Ok(Some(Vec::new())),
        other => other.map(|_| None),
    }
}

fn get(client: &Client, name: &[u8], interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
    client.with_session(name, interrupt, |session| read_string(session, &[b"GET", name]))
}

/// Deletes a key if `should_remove` accepts its value, unless another client changes it meanwhile.
fn delete_if(
    client: &Client,
    name: &[u8],
    interrupt: &Interrupt,
    should_remove: impl Fn(Vec<u8>) -> bool,
) -> Result<()> {
    client.with_session(name, interrupt, |session| {
        // A user who is denied transactions does without, and risks only deleting a newer value.
        let watching = match session.run(&[b"WATCH", name]) {
            Err(CommandError::Refused(refusal)) if matches!(refusal.code(), "NOPERM" | "ERR") => false,
            reply => reply.map(|_| true)?,
        };
        let commands: &[&[&[u8]]] = match (read_string(session, &[b"GET", name])?.is_some_and(&should_remove), watching)
        {
            (true, true) => &[&[b"MULTI"], &[b"DEL", name], &[b"EXEC"]],
            (true, false) => &[&[b"DEL", name]],
            (false, true) => &[&[b"UNWATCH"]],
            (false, false) => &[],
        };
        commands.iter().try_for_each(|command| session.run(command).map(drop))
    })
}

/// A pattern for `SCAN` that matches this text and nothing else.
fn literal_pattern(text: &str) -> String {
    text.chars().flat_map(|c| "\\*?[]".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

impl RedisStore {
    pub fn new(server: redis::RedisSettings, options: &TierOptions) -> Self {
        let prefix = options.prefix.as_deref().unwrap_or("stoker:").to_owned();
        let address = format!("{:?} {} {prefix}", server.url.seeds, server.url.database);
        Self {
            identity: xxhash_rust::xxh3::xxh3_64(address.as_bytes()),
            client: Client::new(server),
            prefix,
            ttl_ms: match options.lifetime {
                Lifetime::Renewed => Some(IDLE_LIFETIME_MS),
                Lifetime::Fixed(ttl) => Some(ttl.as_millis() as u64),
                Lifetime::Unlimited => None,
            },
            renews: options.lifetime == Lifetime::Renewed && !options.read_only,
            max_entry_bytes: options.max_entry_bytes,
        }
    }

    /// Runs a command that reads an entry, or its start, and renews the entry if that is a use.
    fn fetch(&self, command: &[&[u8]], purpose: Purpose, interrupt: &Interrupt) -> Result<Option<Vec<u8>>> {
        let name = command[1];
        self.client.with_session(name, interrupt, |session| {
            if purpose == Purpose::Inspect || !self.renews {
                return read_string(session, command);
            }
            let mut left = Value::Nil;
            let stored = as_string(session.run_after(&[b"PTTL", name], &mut left, command))?;
            // An entry that never expires has -1 left, and is given a lifetime like the rest.
            let is_due = matches!(left, Value::Int(left) if left < (IDLE_LIFETIME_MS - RENEW_AFTER_MS) as i64);
            if is_due && stored.as_deref().and_then(EntryHeader::read).is_some_and(|header| !header.fixed_lifetime) {
                // A replica, or a user who may only read, is refused and still has the value.
                let renewed = session.run(&[b"PEXPIRE", name, IDLE_LIFETIME_MS.to_string().as_bytes()]);
                if let Err(broken @ CommandError::Broken(_)) = renewed {
                    return Err(broken);
                }
            }
            Ok(stored)
        })
    }

    fn stem(&self) -> String {
        format!("{}v1:", self.prefix)
    }

    fn name(&self, digest: KeyDigest) -> Vec<u8> {
        format!("{}{digest}", self.stem()).into_bytes()
    }

    fn delete(&self, name: &[u8], interrupt: &Interrupt) -> Result<bool> {
        Ok(self.client.run(name, &[b"DEL", name], interrupt)? == Value::Int(1))
    }

    /// Our keys on every node. `SCAN` may give one twice.
    fn digests(&self, interrupt: &Interrupt) -> Result<HashSet<KeyDigest>> {
        let (stem, mut digests) = (self.stem(), HashSet::new());
        let pattern = literal_pattern(&stem) + "*";
        for node in self.client.primaries(interrupt)? {
            let mut cursor = b"0".to_vec();
            loop {
                let scan: &[&[u8]] = &[b"SCAN", &cursor, b"MATCH", pattern.as_bytes(), b"COUNT", b"1000"];
                let page = ::redis::from_redis_value(self.client.run_on(&node, scan, interrupt)?);
                let (next, names): (Vec<u8>, Vec<Vec<u8>>) =
                    page.map_err(|_| error!(Io, "{node}: a bad reply to SCAN"))?;
                digests.try_reserve(names.len()).map_err(|_| error!(Memory, "{node}: no memory to list its keys"))?;
                digests.extend(names.iter().filter_map(|name| KeyDigest::parse(name.strip_prefix(stem.as_bytes())?)));
                if next == b"0" {
                    break;
                }
                cursor = next;
            }
        }
        Ok(digests)
    }

    /// `None` if the key has gone, and `Some(None)` if it is unreadable.
    fn item(&self, name: &[u8], interrupt: &Interrupt) -> Result<Option<Option<ListedEntry>>> {
        self.client.with_session(name, interrupt, |session| {
            let size = match session.run(&[b"STRLEN", name]) {
                Ok(Value::Int(size)) => size.unsigned_abs(),
                Err(CommandError::Refused(refusal)) if refusal.code() == "WRONGTYPE" => 0,
                other => other.map(|_| 0)?,
            };
            let item = ListedEntry::read(size, |count| {
                let last = (count - 1).to_string();
                read_string(session, &[b"GETRANGE", name, b"0", last.as_bytes()]).map(Option::unwrap_or_default)
            })?;
            Ok((item.is_some() || session.run(&[b"EXISTS", name])? == Value::Int(1)).then_some(item))
        })
    }
}

impl TierStore for RedisStore {
    fn open(&self, interrupt: &Interrupt) -> Result<()> {
        self.client.primaries(interrupt).map(drop)
    }

    fn read(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<ReadResult> {
        let stored = self.fetch(&[b"GET", &self.name(key.digest())], purpose, interrupt)?;
        Ok(stored.map_or(ReadResult::Miss, |bytes| ReadResult::checked(Entry::decode(bytes), key)))
    }

    fn probe(&self, key: Key<'_>, purpose: Purpose, interrupt: &Interrupt) -> Result<Option<StoredEntry>> {
        let (name, last) = (self.name(key.digest()), (HEADER_SIZE - 1).to_string());
        let start = self.fetch(&[b"GETRANGE", &name, b"0", last.as_bytes()], purpose, interrupt)?;
        Ok(start.and_then(|start| StoredEntry::from_header(&start, BaseVersion::Unknown)))
    }

    fn remove_version(&self, key: Key<'_>, version: Version, interrupt: &Interrupt) -> Result<()> {
        let has_it = |bytes: Vec<u8>| EntryHeader::read(&bytes).is_some_and(|header| header.version == version);
        delete_if(&self.client, &self.name(key.digest()), interrupt, has_it)
    }

    fn reconnect(&self, interrupt: &Interrupt) {
        self.client.end_outage_if_over(interrupt);
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    /// Hosted servers refuse `CONFIG`, and answer `INFO`.
    fn eviction_policies(&self, interrupt: &Interrupt) -> Vec<String> {
        let policy = |node| {
            let info = self.client.run_on(&node, &[b"INFO", b"memory"], interrupt).ok()?;
            let info: String = ::redis::from_redis_value(info).ok()?;
            info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:")).map(|policy| policy.trim().to_owned())
        };
        self.client.primaries(interrupt).unwrap_or_default().into_iter().filter_map(policy).collect()
    }

    fn write(&self, entry: &Entry, write: WriteMode, context: WriteContext<'_>, interrupt: &Interrupt) -> Result<bool> {
        if context.is_outdated() {
            return Ok(false);
        }
        if entry.encoded().len() as u64 > self.max_entry_bytes {
            return Err(too_large(entry, "max_entry_bytes", self.max_entry_bytes));
        }
        let (name, ttl) = (self.name(entry.key().digest()), self.ttl_ms.map(|ttl| ttl.to_string()));
        let mut set: Vec<&[u8]> = vec![b"SET", &name, entry.encoded()];
        set.extend(ttl.iter().flat_map(|ttl| [b"PX", ttl.as_bytes()]));
        set.extend((write == WriteMode::IfAbsent).then_some(&b"NX"[..]));
        Ok(self.client.run(&name, &set, interrupt)? != Value::Nil)
    }

    fn remove(&self, key: Key<'_>, interrupt: &Interrupt) -> Result<bool> {
        self.delete(&self.name(key.digest()), interrupt)
    }

    fn discard(&self, key: Key<'_>, interrupt: &Interrupt) -> Result<()> {
        let damaged = |bytes| ReadResult::checked(Entry::decode(bytes), key).entry().is_none();
        delete_if(&self.client, &self.name(key.digest()), interrupt, damaged)
    }

    fn retain(&self, visitor: Visitor<'_>, interrupt: &Interrupt) -> Result<()> {
        for digest in self.digests(interrupt)? {
            let name = self.name(digest);
            let Some(item) = self.item(&name, interrupt)? else { continue };
            if !visitor(item.filter(|item| item.as_key().digest() == digest))? {
                self.delete(&name, interrupt)?;
            }
        }
        Ok(())
    }

    fn compute_lock(&self, digest: KeyDigest) -> Option<Box<dyn ComputeLock + '_>> {
        Some(Box::new(lease::Lease::new(&self.client, &self.name(digest))))
    }

    fn describe(&self) -> Json {
        json!({
            "prefix": self.prefix,
            "ttl_ms": self.ttl_ms,
            "use_renews_ttl": self.renews,
            "timeout_ms": self.client.settings().timeout.as_millis() as u64,
            "max_entry_bytes": self.max_entry_bytes,
        })
    }
}
