//! The server without its sockets: bytes from clients go in, and bytes for clients come out.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::IoSlice;
use std::rc::Rc;

use super::Limits;
use super::chunk::{Charge, Chunk, Meter};
use super::store::Store;
use crate::redis::frame::{self, Flaw};

/// What a client may send before it has shown the token.
const STRANGERS: frame::Limits = frame::Limits { bytes: 2048, words: 3 };
/// Enough to ask after every member of the largest group.
const MAX_WORDS: usize = crate::group::MAX_SIZE as usize + 2;
const PARTS_PER_SEND: usize = 64;

pub(super) struct Client {
    input: Vec<u8>,
    input_charge: Charge,
    output: VecDeque<Rc<Chunk>>,
    /// How much of the first chunk has gone.
    sent: usize,
    unsent: usize,
    pub trusted: bool,
    /// Its input is ignored from here on.
    dismissed: bool,
    pub channels: Vec<Vec<u8>>,
}

/// All that the server knows. Clients go by numbers, which are never used twice.
pub struct Hub {
    pub(super) limits: Limits,
    pub(super) token: Option<blake3::Hash>,
    pub(super) store: Store,
    pub(super) clients: HashMap<u64, Client>,
    pub(super) channels: HashMap<Vec<u8>, BTreeSet<u64>>,
    /// Requests that have not all arrived, and replies that have not all gone.
    pub(super) in_transit: Meter,
    stirred: Vec<u64>,
}

impl Hub {
    /// A hub with no clients and no keys.
    pub fn new(limits: Limits, token: Option<&str>) -> Self {
        Self {
            limits,
            token: token.map(|token| blake3::hash(token.as_bytes())),
            store: Store::new(limits.stored_bytes),
            clients: HashMap::new(),
            channels: HashMap::new(),
            in_transit: Meter::default(),
            stirred: Vec::new(),
        }
    }

    /// Takes a new client.
    pub fn connect(&mut self, id: u64) {
        let client = Client {
            input: Vec::new(),
            input_charge: self.in_transit.charge(0),
            output: VecDeque::new(),
            sent: 0,
            unsent: 0,
            trusted: self.token.is_none(),
            dismissed: false,
            channels: Vec::new(),
        };
        self.clients.insert(id, client);
    }

    /// Forgets a client and its subscriptions.
    pub fn disconnect(&mut self, id: u64) {
        for channel in self.clients.remove(&id).map(|client| client.channels).unwrap_or_default() {
            self.remove_subscriber(&channel, id);
        }
    }

    pub(super) fn remove_subscriber(&mut self, channel: &[u8], id: u64) {
        if self.channels.get_mut(channel).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.channels.remove(channel);
        }
    }

    /// Carries out each command that these bytes complete.
    pub fn receive(&mut self, id: u64, bytes: &[u8]) {
        let Some(client) = self.clients.get_mut(&id).filter(|client| !client.dismissed) else { return };
        let mut input = std::mem::take(&mut client.input);
        if input.try_reserve(bytes.len()).is_err() {
            return self.dismiss(id, "LIMIT the group server is out of memory");
        }
        input.extend_from_slice(bytes);
        let mut done = 0;
        while let Some(client) = self.clients.get_mut(&id).filter(|client| !client.dismissed) {
            let members = frame::Limits { bytes: self.limits.message_bytes, words: MAX_WORDS };
            match frame::parse(&input[done..], if client.trusted { members } else { STRANGERS }) {
                Ok((words, size)) => {
                    self.execute(id, &words);
                    done += size;
                }
                Err(Flaw::Incomplete) => {
                    client.input = if done == 0 { input } else { input[done..].to_vec() };
                    client.input_charge.set(client.input.len());
                    return self.shed_load();
                }
                Err(Flaw::Malformed) => self.dismiss(id, "ERR this is not Redis's protocol"),
                Err(Flaw::TooLarge) if !client.trusted => self.dismiss(id, super::commands::NO_TOKEN),
                Err(Flaw::TooLarge) => {
                    let most = members.bytes;
                    self.dismiss(id, &format!("LIMIT the message is above the server's max_message_bytes of {most}"))
                }
            }
            self.shed_load();
        }
    }

    /// Cuts off those that are furthest behind, until what is in transit fits.
    fn shed_load(&mut self) {
        while self.in_transit.total() > self.limits.in_transit() {
            let heaviest = self.clients.iter().max_by_key(|(_, client)| client.unsent + client.input.len());
            let Some((&id, _)) = heaviest else { return };
            self.disconnect(id);
            self.stirred.push(id);
        }
    }

    /// Sends a last error.
    pub(super) fn dismiss(&mut self, id: u64, error: &str) {
        self.reply(id, format!("-{error}\r\n"));
        if let Some(client) = self.clients.get_mut(&id) {
            client.dismissed = true;
            client.input_charge.set(0);
        }
    }

    pub(super) fn reply(&mut self, id: u64, bytes: impl Into<Vec<u8>>) {
        let chunk = self.in_transit.chunk(bytes.into(), 0);
        self.queue(id, chunk);
    }

    pub(super) fn queue(&mut self, id: u64, chunk: Rc<Chunk>) {
        let Some(client) = self.clients.get_mut(&id).filter(|client| !client.dismissed) else { return };
        if client.output.is_empty() {
            self.stirred.push(id);
        }
        client.unsent += chunk.bytes.len();
        client.output.push_back(chunk);
    }

    /// The clients that have come to have output, or have been cut off, since the last call.
    pub fn stirred(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.stirred)
    }

    /// The start of what a client is yet to be sent, or `None` if it has been cut off.
    pub fn output(&self, id: u64) -> Option<Vec<IoSlice<'_>>> {
        let client = self.clients.get(&id)?;
        let mut skip = client.sent;
        let parts = client.output.iter().take(PARTS_PER_SEND);
        Some(parts.map(|chunk| IoSlice::new(&chunk.bytes[std::mem::take(&mut skip)..])).collect())
    }

    /// Drops the first bytes of a client's output.
    pub fn mark_sent(&mut self, id: u64, bytes: usize) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.unsent -= bytes;
        client.sent += bytes;
        while let Some(chunk) = client.output.pop_front_if(|chunk| chunk.bytes.len() <= client.sent) {
            client.sent -= chunk.bytes.len();
        }
    }

    pub(super) fn is_dismissed(&self, id: u64) -> bool {
        self.clients.get(&id).is_none_or(|client| client.dismissed)
    }

    /// Whether the client has shown the token, if there is one, and has not been dismissed.
    pub(super) fn is_welcome(&self, id: u64) -> bool {
        self.clients.get(&id).is_some_and(|client| client.trusted && !client.dismissed)
    }

    /// The bytes that are stored, and those that are in transit.
    #[cfg(feature = "faults")]
    pub fn usage(&self) -> (usize, usize) {
        (self.store.bytes(), self.in_transit.total())
    }
}
