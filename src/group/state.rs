//! What a member knows of its group. The membership thread writes it, and callers wait on it.
//!
//! Every member receives the group's messages in the same order, so all agree on whether a barrier was passed before a
//! member died or left.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::client::{GroupClient, Route};
use super::location::ServerLocation;
use super::message::{MemberId, MemberInfo, Message};
use crate::error::{Error, Result, bail, error};
use crate::sys::lock::{Condvar, Mutex, MutexGuard};
use crate::sys::{Deadline, Interrupt};

/// A member's rank in a complete group, with the group's size and root. It is the C++ wrapper's `Group::Seat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// From 0 to `size - 1`.
    pub rank: u32,
    /// How many members the group has.
    pub size: u32,
    /// The rank whose bytes a broadcast sends.
    pub root: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Collective {
    Barrier,
    Broadcast,
}

impl Collective {
    pub fn name(self) -> &'static str {
        if self == Self::Barrier { "barrier" } else { "broadcast" }
    }

    pub fn other(self) -> Self {
        if self == Self::Barrier { Self::Broadcast } else { Self::Barrier }
    }
}

/// This member's progress through its barriers and broadcasts.
#[derive(Default)]
pub(super) struct StepProgress {
    /// The number of the current step, which is how many calls have succeeded.
    pub step: u64,
    /// The kind of call whose bit may already be set on the server. After a timeout, the same kind must be repeated.
    pub begun: Option<Collective>,
    pub running: bool,
}

pub(super) struct Shared {
    pub name: String,
    pub namespace: String,
    pub attempt: String,
    /// The parent process, if torchrun started this one as a rank of the group.
    pub launcher: Option<u32>,
    pub location: ServerLocation,
    pub client: GroupClient,
    /// Its id is 0 here, since each connection has its own.
    pub info: MemberInfo,
    pub state: Mutex<State>,
    pub changed: Condvar,
    /// Ends every wait, and stops the membership thread from publishing.
    pub closed: Interrupt,
    /// Lets the membership thread disconnect. Before `Left` is published, that would look like a death.
    pub disconnect: Interrupt,
}

#[derive(Default)]
pub(super) struct State {
    pub route: Option<Route>,
    /// Whether another process runs the server that this one was to start.
    pub port_is_taken: bool,
    /// Why the group is not complete yet.
    pub awaiting: String,
    /// Whether this member may be in a roster with others. If so it must not reconnect, which would leave them waiting.
    pub has_peers: bool,
    pub seat: Option<Seat>,
    /// By rank.
    pub members: Vec<(MemberId, String)>,
    pub failure: Option<Error>,
    pub left: BTreeSet<u32>,
    pub dead: BTreeSet<u32>,
    /// Whether the membership thread has ended, so that no more messages will arrive.
    pub disconnected: bool,
    /// How many barriers and broadcasts the group has passed.
    pub passed: u64,
    pub payloads: BTreeMap<u64, Vec<u8>>,
    pub progress: StepProgress,
    /// The hashes of the keys that have values.
    pub keys: HashSet<u64>,
    pub leaving: bool,
    pub published_left: bool,
}

impl State {
    pub fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
    }

    pub fn rank_of(&self, id: MemberId) -> Option<u32> {
        self.members.iter().position(|(member, _)| *member == id).map(|rank| rank as u32)
    }

    /// `rank 2 (process 7 on host)`.
    pub fn name_of(&self, rank: u32) -> String {
        match self.members[rank as usize].1.as_str() {
            "" => format!("rank {rank}"),
            who => format!("rank {rank} ({who})"),
        }
    }

    /// The other members that have neither left nor died.
    pub fn others(&self) -> Vec<u32> {
        let Some(seat) = self.seat else { return Vec::new() };
        let stays = |rank: &u32| *rank != seat.rank && !self.left.contains(rank) && !self.dead.contains(rank);
        (0..seat.size).filter(stays).collect()
    }

    /// Applies a message that arrived after the group formed.
    pub fn apply(&mut self, message: Message) {
        match message {
            Message::Passed(step) if step == self.passed && self.failure.is_none() && self.left.is_empty() => {
                self.passed += 1
            }
            Message::Payload { step, bytes } if step == self.passed => _ = self.payloads.entry(step).or_insert(bytes),
            Message::Set(key) => _ = self.keys.insert(key),
            Message::Failed(why) => self.fail(error!(Peer, "{why}")),
            Message::Left(id) => self.left.extend(self.rank_of(id).filter(|rank| !self.dead.contains(rank))),
            Message::Gone(ids) => {
                let ranks = ids.iter().filter_map(|&id| self.rank_of(id));
                let dead: Vec<_> = ranks.filter(|rank| !self.left.contains(rank)).collect();
                if let [first, more @ ..] = &dead[..] {
                    let more =
                        if more.is_empty() { String::new() } else { format!(", as did {}", super::ranks::named(more)) };
                    self.fail(error!(Peer, "{} died or was cut off{more}", self.name_of(*first)));
                }
                self.dead.extend(dead);
            }
            _ => {}
        }
    }
}

impl Shared {
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// Waits until `ready`, the deadline, or the handle's release.
    pub fn wait(&self, deadline: Deadline, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while !ready(&state) && !self.closed.raised() && !deadline.passed() {
            state = self.changed.wait(state, deadline);
        }
        state
    }

    /// Fails if torchrun has ended. The job may be started again, and this rank must not be counted in it.
    pub fn check_launcher(&self) -> Result<()> {
        match self.launcher.filter(|&launcher| launcher != std::os::unix::process::parent_id()) {
            Some(launcher) => bail!(Peer, "its launcher, process {launcher}, ended before the group was complete"),
            None => Ok(()),
        }
    }

    /// Fails if this member has left, or the group has failed.
    pub fn check(&self, state: &State) -> Result<()> {
        if self.closed.raised() || state.leaving {
            bail!(Closed, "this member has left");
        }
        state.failure.clone().map_or(Ok(()), Err)
    }

    /// As `check`, for calls that need a complete group.
    pub fn seat(&self, state: &State) -> Result<(Seat, Route)> {
        self.check(state)?;
        state.seat.zip(state.route.clone()).ok_or_else(|| error!(State, "it is not complete yet; join it first"))
    }
}
