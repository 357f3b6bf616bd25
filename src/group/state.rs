//! What a member knows of its group. The courier writes it, and callers wait on it.
//!
//! Every member hears the group's channel in one order, so all agree on whether a barrier was passed before a member
//! died or left.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::collective::Turn;
use super::link::{Link, Route};
use super::message::{Applicant, Message, Token};
use super::place::Place;
use crate::error::{Error, Result, bail, error};
use crate::sys::lock::{Condvar, Mutex, MutexGuard};
use crate::sys::{Deadline, Interrupt};

/// A member's place in a complete group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// From 0 to `size - 1`.
    pub rank: u32,
    /// How many members the group has.
    pub size: u32,
    /// The rank whose bytes a broadcast sends.
    pub root: u32,
}

pub(super) struct Shared {
    pub name: String,
    pub namespace: String,
    pub attempt: String,
    /// The parent process, if torchrun started this one as a rank of the group.
    pub launcher: Option<u32>,
    pub place: Place,
    pub link: Link,
    /// With no token: each connection has its own.
    pub applicant: Applicant,
    pub state: Mutex<State>,
    pub changed: Condvar,
    /// Ends every wait, and silences the courier.
    pub closed: Interrupt,
    /// Lets the courier hang up, which before the goodbye would look like a death.
    pub hang_up: Interrupt,
}

#[derive(Default)]
pub(super) struct State {
    pub route: Option<Route>,
    /// Whether another process runs the server that this one was to start.
    pub is_guest: bool,
    /// Why the group is not complete yet.
    pub awaiting: String,
    /// Whether another member may have been counted with this one, so that starting afresh would strand it.
    pub has_company: bool,
    pub seat: Option<Seat>,
    /// By rank.
    pub members: Vec<(Token, String)>,
    pub failure: Option<Error>,
    pub left: BTreeSet<u32>,
    pub dead: BTreeSet<u32>,
    /// Whether the courier has ended, so that there will be no more news.
    pub cut_off: bool,
    /// How many barriers and broadcasts the group has passed.
    pub passed: u64,
    pub offers: BTreeMap<u64, Vec<u8>>,
    pub turn: Turn,
    /// The hashes of the keys that have values.
    pub keys: HashSet<u64>,
    pub leaving: bool,
    pub said_goodbye: bool,
}

impl State {
    pub fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
    }

    pub fn rank_of(&self, token: Token) -> Option<u32> {
        self.members.iter().position(|(member, _)| *member == token).map(|rank| rank as u32)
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

    /// Takes in a message to a complete group.
    pub fn hear(&mut self, message: Message) {
        match message {
            Message::Passed(step) if step == self.passed && self.failure.is_none() && self.left.is_empty() => {
                self.passed += 1
            }
            Message::Offer { step, bytes } if step == self.passed => _ = self.offers.entry(step).or_insert(bytes),
            Message::Set(key) => _ = self.keys.insert(key),
            Message::Failed(why) => self.fail(error!(Peer, "{why}")),
            Message::Left(token) => self.left.extend(self.rank_of(token).filter(|rank| !self.dead.contains(rank))),
            Message::Gone(tokens) => {
                let ranks = tokens.iter().filter_map(|&token| self.rank_of(token));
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
