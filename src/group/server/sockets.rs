//! The server's thread, which moves bytes between the sockets and the hub.

use std::collections::HashMap;
use std::io::{ErrorKind, IoSlice};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Shared;
use super::hub::Hub;
use crate::log;
use crate::sys::Deadline;
use crate::sys::listener::{Accepted, Poller};

pub(super) const LISTENER: u64 = 0;
pub(super) const WAKER: u64 = u64::MAX;
const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// How long a connection may hold a place without showing the token.
const GRACE: Duration = Duration::from_secs(5);

struct Connection {
    socket: Accepted,
    grace: Deadline,
    awaits_room: bool,
}

struct Sockets<'a> {
    shared: &'a Shared,
    poller: Poller,
    hub: Hub,
    connections: HashMap<u64, Connection>,
    last_id: u64,
    warned: bool,
}

pub(super) fn serve(shared: &Shared, poller: Poller, hub: Hub) {
    let mut sockets = Sockets { shared, poller, hub, connections: HashMap::new(), last_id: LISTENER, warned: false };
    let (mut buffer, mut sweep) = (vec![0; 64 << 10], Deadline::after(SWEEP_EVERY));
    while !shared.stop.raised() {
        for id in sockets.poller.wait(SWEEP_EVERY) {
            match id {
                LISTENER => sockets.accept(),
                WAKER => {}
                _ => sockets.attend(id, &mut buffer),
            }
        }
        // Nothing more is read until all have been written to. So when the serving rank's goodbye is answered, the
        // others have been sent whatever it had heard, and its process may end.
        for id in sockets.hub.stirred() {
            sockets.flush(id);
        }
        if sweep.passed() {
            sockets.sweep();
            sweep = Deadline::after(SWEEP_EVERY);
        }
        shared.connections.store(sockets.connections.len(), Relaxed);
        shared.keys.store(sockets.hub.store.keys(), Relaxed);
        shared.stored_bytes.store(sockets.hub.store.bytes(), Relaxed);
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
        let most = self.hub.limits.connections;
        self.last_id += 1;
        if self.connections.len() >= most {
            self.shared.refused.fetch_add(1, Relaxed);
            let refusal = format!("-BUSY the server has its max_connections of {most}\r\n");
            let _ = socket.send(&[IoSlice::new(refusal.as_bytes())]);
        } else if self.poller.add(&socket, self.last_id).is_ok() {
            self.hub.connect(self.last_id);
            self.connections
                .insert(self.last_id, Connection { socket, grace: Deadline::after(GRACE), awaits_room: false });
        }
    }

    fn attend(&mut self, id: u64, buffer: &mut [u8]) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let awaits_room = connection.awaits_room;
        match connection.socket.receive(buffer) {
            Ok(size @ 1..) => {
                // A client that is about to be dismissed must have time to finish sending, and to read why.
                if self.hub.is_welcome(id) {
                    connection.grace = Deadline::after(GRACE);
                }
                self.hub.receive(id, &buffer[..size]);
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            _ => return self.close(id),
        }
        if awaits_room {
            self.flush(id);
        }
    }

    fn flush(&mut self, id: u64) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let blocked = loop {
            let Some(parts) = self.hub.output(id) else { return self.close(id) };
            if parts.is_empty() {
                break false;
            }
            match connection.socket.send(&parts) {
                Ok(bytes) => self.hub.mark_sent(id, bytes),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break true,
                Err(_) => return self.close(id),
            }
        };
        if !blocked && self.hub.is_dismissed(id) {
            connection.socket.finish();
        }
        let changed = std::mem::replace(&mut connection.awaits_room, blocked) != blocked;
        if changed && self.poller.watch_writable(&connection.socket, id, blocked).is_err() {
            self.close(id);
        }
    }

    fn close(&mut self, id: u64) {
        self.connections.remove(&id);
        self.hub.disconnect(id);
    }

    fn sweep(&mut self) {
        self.hub.store.drop_expired();
        let overstays = |(&id, connection): (&u64, &Connection)| {
            (connection.grace.passed() && !self.hub.is_welcome(id)).then_some(id)
        };
        for id in Vec::from_iter(self.connections.iter().filter_map(overstays)) {
            self.close(id);
        }
        // Some may have been left waiting for want of a descriptor.
        self.accept();
    }
}
