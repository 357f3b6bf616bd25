//! The commands that groups use, in the forms that they use, answered as Redis answers them.

use std::time::Duration;

use super::INTRODUCTION;
use super::hub::Hub;
use super::store::Refusal;
use crate::sys::fallible;

pub(super) const NO_TOKEN: &str = "NOAUTH the group server needs its token; set STOKER_GROUP_TOKEN";
const MAX_CHANNELS: usize = 8;
const LONGEST_CHANNEL: usize = 1024;
const NIL: &str = "$-1\r\n";

fn number(word: &[u8]) -> Result<usize, Refusal> {
    str::from_utf8(word).ok().and_then(|word| word.parse().ok()).ok_or(Refusal::Syntax)
}

fn integer(number: impl Into<usize>) -> String {
    format!(":{}\r\n", number.into())
}

/// `before`, each word as a bulk string, then `after`.
fn framed(before: &str, words: &[&[u8]], after: &str) -> Result<Vec<u8>, Refusal> {
    let heads: Vec<_> = words.iter().map(|word| format!("${}\r\n", word.len())).collect();
    let mut parts = vec![before.as_bytes()];
    for (head, word) in heads.iter().zip(words) {
        parts.extend([head.as_bytes(), word, b"\r\n"]);
    }
    parts.push(after.as_bytes());
    Ok(fallible::joined(&parts)?)
}

impl Hub {
    pub(super) fn execute(&mut self, id: u64, words: &[&[u8]]) {
        let [name, arguments @ ..] = words else { return };
        // No name is as long as this.
        let name = name[..name.len().min(16)].to_ascii_uppercase();
        let error = match self.dispatch(id, &name, arguments) {
            Ok(()) => return,
            Err(Refusal::Syntax) => format!("ERR {INTRODUCTION}, which has only the commands of groups"),
            Err(Refusal::WrongType) => "WRONGTYPE the key holds another kind of value".into(),
            Err(Refusal::Full) => {
                format!(
                    "LIMIT the server is full or out of memory: its max_stored_bytes is {}",
                    self.limits.stored_bytes
                )
            }
        };
        self.reply(id, format!("-{error}\r\n"));
    }

    fn dispatch(&mut self, id: u64, name: &[u8], arguments: &[&[u8]]) -> Result<(), Refusal> {
        let reply: Vec<u8> = match (name, arguments) {
            (b"AUTH", &[token]) => {
                // The hashes have one length whatever the tokens', and `blake3::Hash` compares in constant time.
                if self.token.is_some_and(|ours| ours != blake3::hash(token)) {
                    self.dismiss(id, "WRONGPASS that is not the group server's token");
                    return Ok(());
                }
                self.clients.entry(id).and_modify(|client| client.trusted = true);
                "+OK\r\n".into()
            }
            _ if !self.is_welcome(id) => format!("-{NO_TOKEN}\r\n").into(),
            (b"PING", []) => "+PONG\r\n".into(),
            (b"SETBIT", &[key, bit, b"1"]) => integer(self.store.set_bit(key, number(bit)?)?).into(),
            (b"GET", &[key]) => self.store.bits(key)?.map_or(Ok(NIL.into()), |bits| framed("", &[bits], ""))?,
            (b"HSETNX", &[key, field, value]) => integer(self.store.add_field(key, field, value)?).into(),
            (b"HGET", &[key, field]) => match self.store.field(key, field)? {
                None => NIL.into(),
                Some(value) => {
                    self.reply(id, format!("${}\r\n", value.bytes.len()));
                    self.queue(id, value);
                    "\r\n".into()
                }
            },
            (b"PEXPIRE", &[key, after]) => {
                integer(self.store.expire(key, Duration::from_millis(number(after)? as u64))).into()
            }
            (b"DEL", &[key]) => integer(self.store.delete(key)).into(),
            (b"SUBSCRIBE", &[channel]) => {
                framed("*3\r\n", &[b"subscribe", channel], &integer(self.subscribe(id, channel)?))?
            }
            (b"UNSUBSCRIBE", &[channel]) => {
                framed("*3\r\n", &[b"unsubscribe", channel], &integer(self.unsubscribe(id, channel)))?
            }
            (b"PUBLISH", &[channel, message]) => integer(self.publish(channel, message)?).into(),
            (b"PUBSUB", [what, channels @ ..]) if what.eq_ignore_ascii_case(b"NUMSUB") => {
                let mut reply = format!("*{}\r\n", 2 * channels.len()).into_bytes();
                for &channel in channels {
                    let count = self.channels.get(channel).map_or(0, |ids| ids.len());
                    reply.extend(framed("", &[channel], &integer(count))?);
                }
                reply
            }
            _ => return Err(Refusal::Syntax),
        };
        self.reply(id, reply);
        Ok(())
    }

    /// Gives the number of channels that the client then hears, as does `unsubscribe`.
    fn subscribe(&mut self, id: u64, channel: &[u8]) -> Result<usize, Refusal> {
        let client = self.clients.get_mut(&id).ok_or(Refusal::Syntax)?;
        if channel.len() > LONGEST_CHANNEL || client.channels.len() >= MAX_CHANNELS {
            return Err(Refusal::Syntax);
        }
        if self.channels.entry(channel.to_vec()).or_default().insert(id) {
            client.channels.push(channel.to_vec());
        }
        Ok(client.channels.len())
    }

    fn unsubscribe(&mut self, id: u64, channel: &[u8]) -> usize {
        self.remove_subscriber(channel, id);
        self.clients.get_mut(&id).map_or(0, |client| {
            client.channels.retain(|heard| heard != channel);
            client.channels.len()
        })
    }

    fn publish(&mut self, channel: &[u8], message: &[u8]) -> Result<usize, Refusal> {
        let ids: Vec<u64> = self.channels.get(channel).into_iter().flatten().copied().collect();
        let push = framed("*3\r\n", &[b"message", channel, message], "")?;
        let push = self.in_transit.chunk(push, ids.len() * size_of::<usize>());
        ids.iter().for_each(|&id| self.queue(id, push.clone()));
        Ok(ids.len())
    }
}
