//! The membership thread. It holds the connection that shows this member to be alive, takes part in the rendezvous, and
//! then applies the group's messages to the member's state.
//!
//! The rendezvous uses only publish and subscribe, and stores no key, so it involves only processes that are running
//! now.
//!
//! **Election.** A candidate publishes a join request on the rendezvous channel of the group's name. If nobody receives
//! it, the candidate subscribes to that channel. If it is then the only subscriber, it is the leader.
//!
//! **Admission.** The leader answers a first request with `Invited`. The candidate subscribes to the group's own
//! channel and repeats its request, and only then enters the roster, so no member misses a message.
//!
//! **Outcome.** The leader publishes `Formed` or `Failed` and leaves the rendezvous channel, which frees the name.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::client::Route;
use super::message::{GroupId, MemberId, MemberInfo, Message};
use super::roster::Roster;
use super::state::{Seat, Shared};
use crate::error::{Error, Result, Status, error};
use crate::redis::{Push, Subscription};
use crate::sys::{Deadline, identity};

/// The shortest interval between a member's checks for dead members.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The interval grows by this much for each member. One member that detects a death tells all the others.
const CHECK_INTERVAL_PER_MEMBER: Duration = Duration::from_millis(20);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
const PROGRESS_DELAY: Duration = Duration::from_millis(25);
/// How long the last job's server may hold the port while its process dies.
const PORT_TIMEOUT: Duration = Duration::from_secs(5);
const NO_GROUP: GroupId = 0;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Waiting for the subscription to this member's own channel.
    Subscribing,
    /// Sending join requests, with backoff.
    Requesting,
    /// Nobody received the join request. Waiting for the subscription to the rendezvous channel.
    Electing,
    /// This member is the leader. Waiting for the subscription to the new group's channel.
    Elected,
    /// In the leader's roster, waiting for the other members.
    Admitted,
    Formed,
    Failed,
}

struct Membership<'a> {
    shared: &'a Shared,
    subscription: Subscription,
    id: MemberId,
    phase: Phase,
    /// The group whose channel was last subscribed to, and whether the server has confirmed that subscription.
    group: GroupId,
    on_group_channel: bool,
    /// Whether a join request was sent after that confirmation. The leader may then have admitted this member.
    may_be_admitted: bool,
    on_rendezvous_channel: bool,
    /// Set on the leader, until the group has formed or failed.
    roster: Option<Roster>,
    /// When the leader is next to publish who is still missing.
    progress_due: Option<Deadline>,
    /// The members that left before the group was complete.
    departed: HashSet<MemberId>,
    /// Messages to publish, each with its channel. They wait here while the server does not answer.
    outbox: VecDeque<(Vec<u8>, Vec<u8>)>,
    pause: Duration,
    next_tick: Deadline,
    next_renewal: Deadline,
}

/// Adds jitter: from 0.5 to 1.5 times `pause`, so that members do not all act at once.
fn jittered(pause: Duration) -> Deadline {
    Deadline::after(pause.mul_f64(0.5 + (identity::fresh_token() % 1000) as f64 / 1000.0))
}

fn back_off(pause: &mut Duration) -> Deadline {
    jittered(std::mem::replace(pause, (*pause * 2).min(MAX_BACKOFF)))
}

/// Turns a command's timeout into `None`. While the subscription is open, the server is slow and has not been lost.
fn unless_slow<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.status() == Status::Unavailable => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn run(shared: &Shared) {
    let (mut pause, port_deadline) = (MIN_BACKOFF, Deadline::after(PORT_TIMEOUT));
    let failure = loop {
        let Err(error) = run_connection(shared) else { return };
        let status = error.status();
        let is_transient = status == Status::Unavailable || (status == Status::Exists && !port_deadline.passed());
        if !is_transient || shared.state.lock().has_peers {
            break explain(shared, error);
        }
        let is_hosted_elsewhere = shared.location.from_launcher && shared.location.hosted.is_none();
        let whose = if is_hosted_elsewhere { ", which rank 0 starts when it opens its first group" } else { "" };
        let awaiting = format!("cannot reach the server{whose}: {error}");
        shared.update(|state| (state.route, state.awaiting) = (None, awaiting));
        if !shared.closed.sleep(back_off(&mut pause)) {
            return;
        }
    };
    shared.update(|state| {
        state.fail(failure);
        state.disconnected = true;
    });
}

fn explain(shared: &Shared, error: Error) -> Error {
    match error.status() {
        Status::Unavailable if shared.location.embedded => {
            error!(Unavailable, "lost the server: {error}; its rank has died, or has ended without leaving last")
        }
        Status::Unavailable => error.on("lost the server"),
        _ => error,
    }
}

/// Starts the embedded server if this member hosts it, and connects.
fn connect(shared: &Shared) -> Result<Subscription> {
    let Shared { client, closed, location, state, .. } = shared;
    let served = location.hosted.as_ref().map_or(Ok(()), |hosted| hosted.ensure_running());
    state.lock().port_is_taken = served.is_err();
    match served {
        // The port may belong to a second rank 0. Joining its server lets every member see that conflict.
        Err(taken) if taken.status() == Status::Exists => {
            client.subscription(closed).ok().filter(|it| client.is_embedded(it.node(), closed)).ok_or(taken)
        }
        served => served.and_then(|()| client.subscription(closed)),
    }
}

/// Connects, and runs the protocol until the connection is lost or the group is closed.
fn run_connection(shared: &Shared) -> Result<()> {
    shared.check_launcher()?;
    let mut membership = Membership {
        shared,
        subscription: connect(shared)?,
        id: identity::fresh_token().max(1),
        phase: Phase::Subscribing,
        group: NO_GROUP,
        on_group_channel: false,
        may_be_admitted: false,
        on_rendezvous_channel: false,
        roster: None,
        progress_due: None,
        departed: HashSet::new(),
        outbox: VecDeque::new(),
        pause: MIN_BACKOFF,
        next_tick: Deadline::after(MIN_CHECK_INTERVAL),
        next_renewal: Deadline::after(Duration::ZERO),
    };
    let listened = membership.listen();
    if !shared.closed.raised() {
        // The leader may have admitted this member, and its answer been lost. That group cannot be joined again.
        shared.state.lock().has_peers |= membership.may_be_admitted;
        return listened;
    }
    shared.disconnect.sleep(Deadline::NEVER);
    Ok(())
}

impl Membership<'_> {
    fn listen(&mut self) -> Result<()> {
        let Shared { client, closed, .. } = self.shared;
        self.subscription.subscribe(&client.member_channel(self.id), closed)?;
        while !closed.raised() {
            let wait = self.progress_due.iter().chain([&self.next_tick]).filter_map(|due| due.remaining()).min();
            self.subscription.fill(wait.unwrap_or_default().min(MAX_BACKOFF), closed)?;
            if !matches!(self.phase, Phase::Formed | Phase::Failed) {
                self.shared.check_launcher()?;
            }
            while let Some(push) = self.subscription.take()?.filter(|_| !closed.raised()) {
                match push {
                    Push::Subscribed(channel) => {
                        let channel = channel.to_vec();
                        self.on_subscribed(&channel)?
                    }
                    Push::Message(bytes) => {
                        Message::decode(bytes)?.map_or(Ok(()), |(group, it)| self.on_message(group, it))?
                    }
                    Push::Other => {}
                }
            }
            if self.next_tick.passed() && !closed.raised() {
                self.next_tick = jittered(
                    (CHECK_INTERVAL_PER_MEMBER * self.shared.info.size).clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL),
                );
                unless_slow(self.tick())?;
            }
            self.publish_progress();
            unless_slow(self.flush_outbox())?;
        }
        Ok(())
    }

    fn queue_for_group(&mut self, message: &Message) {
        self.outbox.push_back((self.shared.client.group_channel(self.group), message.encode(self.group)));
    }

    fn flush_outbox(&mut self) -> Result<()> {
        let Shared { client, closed, .. } = self.shared;
        while let Some((channel, message)) = self.outbox.front().filter(|_| !closed.raised()) {
            client.publish(self.subscription.node(), channel, message, closed)?;
            self.outbox.pop_front();
        }
        // The leader stays on the rendezvous channel until the outcome is published. Otherwise a second leader could
        // admit members of this group to another.
        if self.on_rendezvous_channel
            && self.roster.is_none()
            && !matches!(self.phase, Phase::Electing | Phase::Elected)
        {
            self.on_rendezvous_channel = false;
            self.subscription.unsubscribe(&client.rendezvous_channel(), closed)?;
        }
        Ok(())
    }

    fn member_info(&self) -> MemberInfo {
        MemberInfo { id: self.id, ..self.shared.info.clone() }
    }

    /// Unsubscribes from the previous group's channel, and subscribes to this one's.
    fn switch_group(&mut self, group: GroupId) -> Result<()> {
        let Shared { client, closed, .. } = self.shared;
        let route = Route { node: self.subscription.node().clone(), group, member: self.id };
        self.shared.state.lock().route = Some(route).filter(|_| group != NO_GROUP);
        if self.group != NO_GROUP {
            self.subscription.unsubscribe(&client.group_channel(self.group), closed)?;
        }
        (self.group, self.on_group_channel, self.may_be_admitted) = (group, false, false);
        if group == NO_GROUP { Ok(()) } else { self.subscription.subscribe(&client.group_channel(group), closed) }
    }

    fn on_subscribed(&mut self, channel: &[u8]) -> Result<()> {
        let Shared { client, closed, .. } = self.shared;
        let is_group = channel == client.group_channel(self.group);
        self.on_group_channel |= is_group;
        match self.phase {
            Phase::Subscribing | Phase::Requesting if channel != client.rendezvous_channel() => {
                (self.phase, self.next_tick) = (Phase::Requesting, Deadline::after(Duration::ZERO));
                self.shared.state.lock().awaiting = "the member that came first does not answer".into();
            }
            Phase::Electing if channel == client.rendezvous_channel() => {
                let subscribers =
                    unless_slow(client.subscribers(self.subscription.node(), &[client.rendezvous_channel()], closed))?;
                if subscribers.is_some_and(|counts| counts == [1]) {
                    self.phase = Phase::Elected;
                    self.switch_group(self.id)?;
                } else {
                    // A tick during the election may have scheduled the next one seconds away, so schedule it anew.
                    (self.phase, self.next_tick) = (Phase::Requesting, jittered(self.pause));
                }
            }
            Phase::Elected if is_group => {
                (self.phase, self.roster) = (Phase::Admitted, Some(Roster::new(self.member_info())));
                self.progress_due = Some(Deadline::after(Duration::ZERO));
            }
            _ => {}
        }
        Ok(())
    }

    fn on_message(&mut self, group: GroupId, message: Message) -> Result<()> {
        match (self.phase, message) {
            (_, Message::Join(candidate)) => self.on_join_request(candidate, group),
            (Phase::Requesting, Message::Invited) if group != self.group => self.switch_group(group)?,
            _ if group != self.group => {}
            (Phase::Formed, message) => self.shared.update(|state| state.apply(message)),
            (Phase::Failed, _) => {}
            (_, Message::Admitted) => {
                self.phase = Phase::Admitted;
                self.shared.state.lock().has_peers = true;
            }
            (_, Message::Formed { root, members }) => self.on_formed(root, members)?,
            (_, Message::Left(id)) => {
                self.departed.insert(id);
                self.on_member_lost(id, "left");
            }
            (Phase::Admitted, Message::Gone(ids)) => {
                let dead: Vec<_> = ids.into_iter().filter(|id| !self.departed.contains(id)).collect();
                dead.into_iter().for_each(|id| self.on_member_lost(id, "died"));
            }
            (Phase::Admitted, Message::Awaiting(missing)) => self.shared.state.lock().awaiting = missing,
            (Phase::Admitted, Message::Failed(why)) => self.fail(&why),
            _ => {}
        }
        Ok(())
    }

    fn fail(&mut self, why: &str) {
        self.phase = Phase::Failed;
        self.shared.update(|state| state.fail(error!(Peer, "{why}")));
    }

    /// On the leader, answers a join request. `their_group` is the group whose channel the candidate has subscribed to.
    fn on_join_request(&mut self, candidate: MemberInfo, their_group: GroupId) {
        let Some(roster) = self.roster.as_mut().filter(|_| !self.departed.contains(&candidate.id)) else { return };
        let channel = self.shared.client.member_channel(candidate.id);
        if their_group != self.group {
            return self.outbox.push_back((channel, Message::Invited.encode(self.group)));
        }
        roster.admit(candidate);
        self.shared.state.lock().has_peers = true;
        self.outbox.push_back((channel, Message::Admitted.encode(self.group)));
        self.progress_due.get_or_insert(Deadline::after(PROGRESS_DELAY));
        self.publish_outcome();
    }

    fn publish_outcome(&mut self) {
        if let Some(outcome) = self.roster.as_ref().and_then(Roster::outcome) {
            self.roster = None;
            self.queue_for_group(&outcome);
        }
    }

    fn publish_progress(&mut self) {
        self.publish_outcome();
        if self.progress_due.take_if(|due| due.passed()).is_some()
            && let Some(awaiting) = self.roster.as_ref().map(Roster::awaiting)
        {
            self.queue_for_group(&Message::Awaiting(awaiting));
        }
    }

    /// A member has `left` or `died` before the group was complete.
    fn on_member_lost(&mut self, id: MemberId, how: &str) {
        if let Some((name, roster)) = self.roster.as_ref().and_then(|roster| Some((roster.name_of(id)?, roster))) {
            let why = format!("{name} {how} before the group was complete: {}", roster.awaiting());
            self.roster = None;
            self.queue_for_group(&Message::Failed(why));
        } else if id == self.group && self.phase == Phase::Admitted {
            let awaiting = self.shared.state.lock().awaiting.clone();
            self.fail(&format!("the member that came first {how} before the group was complete: {awaiting}"));
        }
    }

    fn on_formed(&mut self, root: u32, members: Vec<(MemberId, String)>) -> Result<()> {
        let Some(rank) = members.iter().position(|(id, _)| *id == self.id) else {
            // The group was complete without this candidate, which waits for another group of the same name.
            return self.switch_group(NO_GROUP);
        };
        self.phase = Phase::Formed;
        self.shared.update(|state| {
            state.seat = Some(Seat { rank: rank as u32, size: members.len() as u32, root });
            (state.members, state.has_peers) = (members, true);
            self.departed.drain().for_each(|id| state.apply(Message::Left(id)));
        });
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        match self.phase {
            Phase::Requesting => self.request_join(),
            Phase::Admitted => self.report_dead(self.roster.as_ref().map_or_else(|| vec![self.group], Roster::ids)),
            Phase::Formed => self.check_members(),
            _ => Ok(()),
        }
    }

    fn request_join(&mut self) -> Result<()> {
        let Shared { client, closed, .. } = self.shared;
        self.next_tick = back_off(&mut self.pause);
        self.may_be_admitted |= self.on_group_channel;
        let request =
            Message::Join(self.member_info()).encode(if self.on_group_channel { self.group } else { NO_GROUP });
        if !self.on_rendezvous_channel
            && client.publish(self.subscription.node(), &client.rendezvous_channel(), &request, closed)? == 0
        {
            (self.phase, self.on_rendezvous_channel) = (Phase::Electing, true);
            self.subscription.subscribe(&client.rendezvous_channel(), closed)?;
        }
        Ok(())
    }

    fn check_members(&mut self) -> Result<()> {
        let Shared { client, closed, location, .. } = self.shared;
        if self.next_renewal.passed() {
            client.renew_values(self.group, closed)?;
            self.next_renewal = Deadline::after(location.renewal_period());
        }
        let count = client.subscribers(self.subscription.node(), &[client.group_channel(self.group)], closed)?[0];
        let state = self.shared.state.lock();
        // One count of the group's subscribers suffices until a member leaves, as it may stay subscribed for a while.
        if state.left.is_empty() && count == state.members.len() - state.dead.len() {
            return Ok(());
        }
        let others: Vec<_> = state.others().into_iter().map(|rank| state.members[rank as usize].0).collect();
        drop(state);
        self.report_dead(others)
    }

    /// Publishes `Gone` for those of `members` whose connections have ended.
    fn report_dead(&mut self, members: Vec<MemberId>) -> Result<()> {
        let Shared { client, closed, .. } = self.shared;
        let channels: Vec<_> = members.iter().map(|&member| client.member_channel(member)).collect();
        let counts = client.subscribers(self.subscription.node(), &channels, closed)?;
        let gone: Vec<_> = members.into_iter().zip(counts).filter(|(_, count)| *count == 0).map(|(it, _)| it).collect();
        if !gone.is_empty() {
            self.queue_for_group(&Message::Gone(gone));
        }
        Ok(())
    }
}
