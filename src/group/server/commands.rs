//! Parses clients' requests and executes them. It has only the forms of Redis's commands that groups use.

use std::time::Duration;

use super::SERVER_SIGNATURE;
use super::state::ServerState;
use super::store::RequestError;
use crate::group::limits::MAX_SIZE;
use crate::redis::resp::{self, FrameLimits, ParseError};
use crate::sys::fallible;

/// The limits on a request from a client that has not authenticated.
const UNAUTHENTICATED_LIMITS: FrameLimits = FrameLimits { bytes: 2048, words: 3 };
/// Enough for a `PUBSUB NUMSUB` of every member of the largest group.
const MAX_WORDS: usize = MAX_SIZE as usize + 2;
const NO_TOKEN: &str = "NOAUTH the group server needs its token; set STOKER_GROUP_TOKEN";
const NIL: &str = "$-1\r\n";

fn number(word: &[u8]) -> Result<usize, RequestError> {
    str::from_utf8(word).ok().and_then(|word| word.parse().ok()).ok_or(RequestError::Syntax)
}

fn integer(number: impl Into<usize>) -> String {
    format!(":{}\r\n", number.into())
}

/// `before`, each word as a bulk string, then `after`.
fn framed(before: &str, words: &[&[u8]], after: &str) -> Result<Vec<u8>, RequestError> {
    let heads: Vec<_> = words.iter().map(|word| format!("${}\r\n", word.len())).collect();
    let mut parts = vec![before.as_bytes()];
    for (head, word) in heads.iter().zip(words) {
        parts.extend([head.as_bytes(), word, b"\r\n"]);
    }
    parts.push(after.as_bytes());
    Ok(fallible::joined(&parts)?)
}

/// Appends bytes to a client's input, and executes each request that is then complete.
pub(super) fn receive(server: &mut ServerState, id: u64, bytes: &[u8]) {
    let Some(client) = server.clients.get_mut(&id).filter(|client| !client.closing) else { return };
    let mut input = std::mem::take(&mut client.input);
    if input.try_reserve(bytes.len()).is_err() {
        return server.close_with_error(id, "LIMIT the group server is out of memory");
    }
    input.extend_from_slice(bytes);
    let mut done = 0;
    while let Some(client) = server.clients.get_mut(&id).filter(|client| !client.closing) {
        let limits = FrameLimits { bytes: server.limits.message_bytes, words: MAX_WORDS };
        match resp::parse_frame(&input[done..], if client.authenticated { limits } else { UNAUTHENTICATED_LIMITS }) {
            Ok((words, size)) => {
                execute(server, id, &words);
                done += size;
            }
            Err(ParseError::Incomplete) => {
                client.input = if done == 0 { input } else { input[done..].to_vec() };
                client.input_charge.set(client.input.len());
                return server.shed_load();
            }
            Err(ParseError::Malformed) => server.close_with_error(id, "ERR this is not Redis's protocol"),
            Err(ParseError::TooLarge) if !client.authenticated => server.close_with_error(id, NO_TOKEN),
            Err(ParseError::TooLarge) => {
                let max = limits.bytes;
                server.close_with_error(
                    id,
                    &format!("LIMIT the message is above the server's max_message_bytes of {max}"),
                )
            }
        }
        server.shed_load();
    }
}

fn execute(server: &mut ServerState, id: u64, words: &[&[u8]]) {
    let [name, arguments @ ..] = words else { return };
    // No command's name has 16 bytes, so truncating cannot make a match.
    let name = name[..name.len().min(16)].to_ascii_uppercase();
    let error = match dispatch(server, id, &name, arguments) {
        Ok(()) => return,
        Err(RequestError::Syntax) => format!("ERR {SERVER_SIGNATURE}, which has only the commands of groups"),
        Err(RequestError::WrongType) => "WRONGTYPE the key holds another kind of value".into(),
        Err(RequestError::Full) => {
            format!("LIMIT the server is full or out of memory: its max_stored_bytes is {}", server.limits.stored_bytes)
        }
    };
    server.reply(id, format!("-{error}\r\n"));
}

fn dispatch(server: &mut ServerState, id: u64, name: &[u8], arguments: &[&[u8]]) -> Result<(), RequestError> {
    let reply: Vec<u8> = match (name, arguments) {
        (b"AUTH", &[token]) => {
            // The hashes have one length whatever the tokens', and `blake3::Hash` compares in constant time.
            if server.token.is_some_and(|ours| ours != blake3::hash(token)) {
                server.close_with_error(id, "WRONGPASS that is not the group server's token");
                return Ok(());
            }
            server.clients.entry(id).and_modify(|client| client.authenticated = true);
            "+OK\r\n".into()
        }
        _ if !server.is_authenticated(id) => format!("-{NO_TOKEN}\r\n").into(),
        (b"PING", []) => "+PONG\r\n".into(),
        (b"SETBIT", &[key, bit, b"1"]) => integer(server.store.set_bit(key, number(bit)?)?).into(),
        (b"GET", &[key]) => server.store.bits(key)?.map_or(Ok(NIL.into()), |bits| framed("", &[bits], ""))?,
        (b"HSETNX", &[key, field, value]) => integer(server.store.add_field(key, field, value)?).into(),
        (b"HGET", &[key, field]) => match server.store.field(key, field)? {
            None => NIL.into(),
            Some(value) => {
                server.reply(id, format!("${}\r\n", value.bytes.len()));
                server.queue(id, value);
                "\r\n".into()
            }
        },
        (b"PEXPIRE", &[key, after]) => {
            integer(server.store.expire(key, Duration::from_millis(number(after)? as u64))).into()
        }
        (b"DEL", &[key]) => integer(server.store.delete(key)).into(),
        (b"SUBSCRIBE", &[channel]) => {
            framed("*3\r\n", &[b"subscribe", channel], &integer(server.subscribe(id, channel)?))?
        }
        (b"UNSUBSCRIBE", &[channel]) => {
            framed("*3\r\n", &[b"unsubscribe", channel], &integer(server.unsubscribe(id, channel)))?
        }
        (b"PUBLISH", &[channel, message]) => integer(publish(server, channel, message)?).into(),
        (b"PUBSUB", [what, channels @ ..]) if what.eq_ignore_ascii_case(b"NUMSUB") => {
            let mut reply = format!("*{}\r\n", 2 * channels.len()).into_bytes();
            for &channel in channels {
                let count = server.channels.get(channel).map_or(0, |ids| ids.len());
                reply.extend(framed("", &[channel], &integer(count))?);
            }
            reply
        }
        _ => return Err(RequestError::Syntax),
    };
    server.reply(id, reply);
    Ok(())
}

fn publish(server: &mut ServerState, channel: &[u8], message: &[u8]) -> Result<usize, RequestError> {
    let ids: Vec<u64> = server.channels.get(channel).into_iter().flatten().copied().collect();
    let push = framed("*3\r\n", &[b"message", channel, message], "")?;
    let push = server.buffered.chunk(push, ids.len() * size_of::<usize>());
    ids.iter().for_each(|&id| server.queue(id, push.clone()));
    Ok(ids.len())
}
