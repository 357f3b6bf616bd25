//! The server's state: each client's buffers and subscriptions, and the keys. It does no I/O, so it can be fuzzed.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::IoSlice;
use std::rc::Rc;

use super::Limits;
use super::chunk::{Charge, Chunk, Meter};
use super::store::{RequestError, Store};

const MAX_CHANNELS: usize = 8;
const MAX_CHANNEL_BYTES: usize = 1024;
const PARTS_PER_SEND: usize = 64;

pub(super) struct ClientState {
    pub input: Vec<u8>,
    pub input_charge: Charge,
    output: VecDeque<Rc<Chunk>>,
    /// How many bytes of the first chunk have been sent.
    sent: usize,
    unsent: usize,
    pub authenticated: bool,
    /// Whether it has been sent a final error. Its input is then ignored.
    pub closing: bool,
    channels: Vec<Vec<u8>>,
}

/// Clients are identified by numbers that are never reused.
pub(super) struct ServerState {
    pub limits: Limits,
    pub token: Option<blake3::Hash>,
    pub store: Store,
    pub clients: HashMap<u64, ClientState>,
    pub channels: HashMap<Vec<u8>, BTreeSet<u64>>,
    /// The bytes of partly received requests and of unsent replies.
    pub buffered: Meter,
    dirty: Vec<u64>,
}

impl ServerState {
    /// A server with no clients and no keys.
    pub fn new(limits: Limits, token: Option<&str>) -> Self {
        Self {
            limits,
            token: token.map(|token| blake3::hash(token.as_bytes())),
            store: Store::new(limits.stored_bytes),
            clients: HashMap::new(),
            channels: HashMap::new(),
            buffered: Meter::default(),
            dirty: Vec::new(),
        }
    }

    /// Adds a client.
    pub fn connect(&mut self, id: u64) {
        let client = ClientState {
            input: Vec::new(),
            input_charge: self.buffered.charge(0),
            output: VecDeque::new(),
            sent: 0,
            unsent: 0,
            authenticated: self.token.is_none(),
            closing: false,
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

    /// Returns how many channels the client is then subscribed to, as does `unsubscribe`.
    pub fn subscribe(&mut self, id: u64, channel: &[u8]) -> Result<usize, RequestError> {
        let client = self.clients.get_mut(&id).ok_or(RequestError::Syntax)?;
        if channel.len() > MAX_CHANNEL_BYTES || client.channels.len() >= MAX_CHANNELS {
            return Err(RequestError::Syntax);
        }
        if self.channels.entry(channel.to_vec()).or_default().insert(id) {
            client.channels.push(channel.to_vec());
        }
        Ok(client.channels.len())
    }

    pub fn unsubscribe(&mut self, id: u64, channel: &[u8]) -> usize {
        self.remove_subscriber(channel, id);
        self.clients.get_mut(&id).map_or(0, |client| {
            client.channels.retain(|other| other != channel);
            client.channels.len()
        })
    }

    fn remove_subscriber(&mut self, channel: &[u8], id: u64) {
        if self.channels.get_mut(channel).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.channels.remove(channel);
        }
    }

    /// Disconnects the clients with the most buffered bytes, until the total is within the limit.
    pub fn shed_load(&mut self) {
        while self.buffered.total() > self.limits.buffered() {
            let heaviest = self.clients.iter().max_by_key(|(_, client)| client.unsent + client.input.len());
            let Some((&id, _)) = heaviest else { return };
            self.disconnect(id);
            self.dirty.push(id);
        }
    }

    /// Queues a final error, after which the connection is closed.
    pub fn close_with_error(&mut self, id: u64, error: &str) {
        self.reply(id, format!("-{error}\r\n"));
        if let Some(client) = self.clients.get_mut(&id) {
            client.closing = true;
            client.input_charge.set(0);
        }
    }

    pub fn reply(&mut self, id: u64, bytes: impl Into<Vec<u8>>) {
        let chunk = self.buffered.chunk(bytes.into(), 0);
        self.queue(id, chunk);
    }

    pub fn queue(&mut self, id: u64, chunk: Rc<Chunk>) {
        let Some(client) = self.clients.get_mut(&id).filter(|client| !client.closing) else { return };
        if client.output.is_empty() {
            self.dirty.push(id);
        }
        client.unsent += chunk.bytes.len();
        client.output.push_back(chunk);
    }

    /// The clients that have new output, or were disconnected, since the last call.
    pub fn take_dirty(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.dirty)
    }

    /// The start of a client's unsent output, or `None` if it has been disconnected.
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

    pub fn is_closing(&self, id: u64) -> bool {
        self.clients.get(&id).is_none_or(|client| client.closing)
    }

    /// Whether the client has authenticated, if the server has a token, and is not being closed.
    pub fn is_authenticated(&self, id: u64) -> bool {
        self.clients.get(&id).is_some_and(|client| client.authenticated && !client.closing)
    }

    /// The bytes that are stored, and those that are in transit.
    #[cfg(feature = "faults")]
    pub fn usage(&self) -> (usize, usize) {
        (self.store.bytes(), self.buffered.total())
    }
}
