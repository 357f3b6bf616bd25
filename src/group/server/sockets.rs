//! The server's thread, an event loop that moves bytes between the sockets and the [`ServerState`].

use std::collections::HashMap;
use std::io::{ErrorKind, IoSlice};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::state::ServerState;
use super::{Shared, commands};
use crate::log;
use crate::sys::Deadline;
use crate::sys::listener::{Accepted, Poller};

pub(super) const LISTENER: u64 = 0;
pub(super) const WAKER: u64 = u64::MAX;
const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// How long a connection may stay open without authenticating.
const AUTH_TIMEOUT: Duration = Duration::from_secs(5);

struct ClientSocket {
    socket: Accepted,
    auth_deadline: Deadline,
    awaits_writable: bool,
}

struct Sockets<'a> {
    shared: &'a Shared,
    poller: Poller,
    server: ServerState,
    connections: HashMap<u64, ClientSocket>,
    last_id: u64,
    warned: bool,
}

pub(super) fn serve(shared: &Shared, poller: Poller, server: ServerState) {
    let mut sockets = Sockets { shared, poller, server, connections: HashMap::new(), last_id: LISTENER, warned: false };
    let (mut buffer, mut sweep) = (vec![0; 64 << 10], Deadline::after(SWEEP_EVERY));
    while !shared.stop.raised() {
        for id in sockets.poller.wait(SWEEP_EVERY) {
            match id {
                LISTENER => sockets.accept(),
                WAKER => {}
                _ => sockets.service(id, &mut buffer),
            }
        }
        // Every client is flushed before more is read. So once the hosting rank's `Left` is acknowledged, the others
        // have been sent every message that it received, and its process may exit.
        for id in sockets.server.take_dirty() {
            sockets.flush(id);
        }
        if sweep.passed() {
            sockets.sweep();
            sweep = Deadline::after(SWEEP_EVERY);
        }
        shared.connections.store(sockets.connections.len(), Relaxed);
        shared.keys.store(sockets.server.store.keys(), Relaxed);
        shared.stored_bytes.store(sockets.server.store.bytes(), Relaxed);
    }
}

impl Sockets<'_> {
    fn accept(&mut self) {
        loop {
            match self.shared.listener.accept() {
                Ok(socket) => self.admit(socket),
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock || self.shared.stop.raised() => return,
                Err(cause) => {
                    if !std::mem::replace(&mut self.warned, true) {
                        let address = self.shared.address;
                        log::emit!(
                            Warn,
                            "group server at {address}: {cause}; it needs two descriptors for each member"
                        );
                    }
                    return;
                }
            }
        }
    }

    fn admit(&mut self, socket: Accepted) {
        let max = self.server.limits.connections;
        self.last_id += 1;
        if self.connections.len() >= max {
            self.shared.refused.fetch_add(1, Relaxed);
            let reply = format!("-BUSY the server has its max_connections of {max}\r\n");
            let _ = socket.send(&[IoSlice::new(reply.as_bytes())]);
        } else if self.poller.add(&socket, self.last_id).is_ok() {
            self.server.connect(self.last_id);
            self.connections.insert(
                self.last_id,
                ClientSocket { socket, auth_deadline: Deadline::after(AUTH_TIMEOUT), awaits_writable: false },
            );
        }
    }

    fn service(&mut self, id: u64, buffer: &mut [u8]) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let awaits_writable = connection.awaits_writable;
        match connection.socket.receive(buffer) {
            Ok(size @ 1..) => {
                // A client that is about to get a final error needs time to finish sending and to read it.
                if self.server.is_authenticated(id) {
                    connection.auth_deadline = Deadline::after(AUTH_TIMEOUT);
                }
                commands::receive(&mut self.server, id, &buffer[..size]);
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            _ => return self.close(id),
        }
        if awaits_writable {
            self.flush(id);
        }
    }

    fn flush(&mut self, id: u64) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let blocked = loop {
            let Some(parts) = self.server.output(id) else { return self.close(id) };
            if parts.is_empty() {
                break false;
            }
            match connection.socket.send(&parts) {
                Ok(bytes) => self.server.mark_sent(id, bytes),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break true,
                Err(_) => return self.close(id),
            }
        };
        if !blocked && self.server.is_closing(id) {
            connection.socket.finish();
        }
        let changed = std::mem::replace(&mut connection.awaits_writable, blocked) != blocked;
        if changed && self.poller.watch_writable(&connection.socket, id, blocked).is_err() {
            self.close(id);
        }
    }

    fn close(&mut self, id: u64) {
        self.connections.remove(&id);
        self.server.disconnect(id);
    }

    fn sweep(&mut self) {
        self.server.store.drop_expired();
        let timed_out = |(&id, connection): (&u64, &ClientSocket)| {
            (connection.auth_deadline.passed() && !self.server.is_authenticated(id)).then_some(id)
        };
        for id in Vec::from_iter(self.connections.iter().filter_map(timed_out)) {
            self.close(id);
        }
        // Connections may have been left in the listen queue when descriptors ran out.
        self.accept();
    }
}
