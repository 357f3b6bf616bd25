//! A member's thread. It holds the connection that shows the member to be alive, meets the others, and then listens.
//!
//! Meeting stores nothing, so it involves only processes that are running now. An applicant knocks on the name's
//! door, which is a channel. If nobody hears, it subscribes, and if it is then the only subscriber it is the gatherer.
//! The gatherer has each applicant subscribe to the group's own channel before counting it, so none misses a message.
//! Once it has given its verdict it leaves the door, and the name is free.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::link::Route;
use super::message::{Applicant, Message, Token};
use super::roll::Roll;
use super::state::{Seat, Shared};
use crate::error::{Error, Result, Status, error};
use crate::redis::{Push, Subscription};
use crate::sys::{Deadline, identity};

/// How often a member looks for deaths.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Whoever sees a death tells all, so the members of a large group each look less often, by this much for each.
const LOOK_SHARE: Duration = Duration::from_millis(20);
const SLOWEST_LOOK: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const NEWS_EVERY: Duration = Duration::from_millis(25);
/// How long the last job's server may hold the port while its process dies.
const PORT_PATIENCE: Duration = Duration::from_secs(5);
const NO_GROUP: Token = 0;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Until the member's own channel is heard.
    Arriving,
    Knocking,
    /// Until the door is heard.
    Contending,
    /// Until the new group's channel is heard.
    Elected,
    Admitted,
    Formed,
    Failed,
}

struct Courier<'a> {
    shared: &'a Shared,
    subscription: Subscription,
    token: Token,
    phase: Phase,
    /// The group whose channel was asked for last, and whether the server has confirmed it.
    group: Token,
    hears_group: bool,
    /// Whether it has knocked while hearing that channel, which is all that the gatherer needs to count it.
    may_be_counted: bool,
    at_door: bool,
    /// The gatherer's, until its verdict.
    roll: Option<Roll>,
    /// When to tell the members that the roll has changed.
    news: Option<Deadline>,
    /// Those who said goodbye before the group was complete.
    departed: HashSet<Token>,
    /// Channels and messages, which wait here while the server does not answer.
    outbox: VecDeque<(Vec<u8>, Vec<u8>)>,
    pause: Duration,
    next_look: Deadline,
    next_renewal: Deadline,
}

/// From half to one and a half times `pause`, so that members fall out of step.
fn about(pause: Duration) -> Deadline {
    Deadline::after(pause.mul_f64(0.5 + (identity::fresh_token() % 1000) as f64 / 1000.0))
}

fn back_off(pause: &mut Duration) -> Deadline {
    about(std::mem::replace(pause, (*pause * 2).min(LONGEST_PAUSE)))
}

/// A server that does not answer is only slow for as long as the subscription lasts.
fn unless_slow<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.status() == Status::Unavailable => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn run(shared: &Shared) {
    let (mut pause, port_patience) = (FIRST_PAUSE, Deadline::after(PORT_PATIENCE));
    let failure = loop {
        let Err(error) = attend(shared) else { return };
        let status = error.status();
        let may_pass = status == Status::Unavailable || (status == Status::Exists && !port_patience.passed());
        if !may_pass || shared.state.lock().has_company {
            break explain(shared, error);
        }
        let is_anothers = shared.place.launched && shared.place.duty.is_none();
        let whose = if is_anothers { ", which rank 0 starts when it opens its first group" } else { "" };
        let awaiting = format!("cannot reach the server{whose}: {error}");
        shared.update(|state| (state.route, state.awaiting) = (None, awaiting));
        if !shared.closed.sleep(back_off(&mut pause)) {
            return;
        }
    };
    shared.update(|state| {
        state.fail(failure);
        state.cut_off = true;
    });
}

fn explain(shared: &Shared, error: Error) -> Error {
    match error.status() {
        Status::Unavailable if shared.place.embedded => {
            error!(Unavailable, "lost the server: {error}; its rank has died, or has ended without leaving last")
        }
        Status::Unavailable => error.on("lost the server"),
        _ => error,
    }
}

/// Starts the server if that is this member's duty, and connects.
fn connect(shared: &Shared) -> Result<Subscription> {
    let Shared { link, closed, place, state, .. } = shared;
    let served = place.duty.as_ref().map_or(Ok(()), |duty| duty.serve());
    state.lock().is_guest = served.is_err();
    match served {
        // The port's holder may be a second rank 0, which the others can learn only if this one comes to the meeting.
        Err(taken) if taken.status() == Status::Exists => {
            link.subscription(closed).ok().filter(|it| link.is_embedded(it.node(), closed)).ok_or(taken)
        }
        served => served.and_then(|()| link.subscription(closed)),
    }
}

/// Lasts for as long as one connection does.
fn attend(shared: &Shared) -> Result<()> {
    shared.check_launcher()?;
    let mut courier = Courier {
        shared,
        subscription: connect(shared)?,
        token: identity::fresh_token().max(1),
        phase: Phase::Arriving,
        group: NO_GROUP,
        hears_group: false,
        may_be_counted: false,
        at_door: false,
        roll: None,
        news: None,
        departed: HashSet::new(),
        outbox: VecDeque::new(),
        pause: FIRST_PAUSE,
        next_look: Deadline::after(LOOK_EVERY),
        next_renewal: Deadline::after(Duration::ZERO),
    };
    let listened = courier.listen();
    if !shared.closed.raised() {
        // The answer to its knock may have gone with the connection, and then no group will come for it again.
        shared.state.lock().has_company |= courier.may_be_counted;
        return listened;
    }
    shared.hang_up.sleep(Deadline::NEVER);
    Ok(())
}

impl Courier<'_> {
    fn listen(&mut self) -> Result<()> {
        let Shared { link, closed, .. } = self.shared;
        self.subscription.subscribe(&link.member_channel(self.token), closed)?;
        while !closed.raised() {
            let wait = self.news.iter().chain([&self.next_look]).filter_map(|due| due.remaining()).min();
            self.subscription.fill(wait.unwrap_or_default().min(LONGEST_PAUSE), closed)?;
            if !matches!(self.phase, Phase::Formed | Phase::Failed) {
                self.shared.check_launcher()?;
            }
            while let Some(push) = self.subscription.take()?.filter(|_| !closed.raised()) {
                match push {
                    Push::Subscribed(channel) => {
                        let channel = channel.to_vec();
                        self.subscribed(&channel)?
                    }
                    Push::Message(bytes) => {
                        Message::decode(bytes)?.map_or(Ok(()), |(group, it)| self.hear(group, it))?
                    }
                    Push::Other => {}
                }
            }
            if self.next_look.passed() && !closed.raised() {
                self.next_look = about((LOOK_SHARE * self.shared.applicant.size).clamp(LOOK_EVERY, SLOWEST_LOOK));
                unless_slow(self.look_around())?;
            }
            self.report();
            unless_slow(self.send())?;
        }
        Ok(())
    }

    fn tell_group(&mut self, message: &Message) {
        self.outbox.push_back((self.shared.link.group_channel(self.group), message.encode(self.group)));
    }

    fn send(&mut self) -> Result<()> {
        let Shared { link, closed, .. } = self.shared;
        while let Some((channel, message)) = self.outbox.front().filter(|_| !closed.raised()) {
            link.publish(self.subscription.node(), channel, message, closed)?;
            self.outbox.pop_front();
        }
        // The door is kept until the verdict is out, so that no member of this group can be admitted to the next.
        if self.at_door && self.roll.is_none() && !matches!(self.phase, Phase::Contending | Phase::Elected) {
            self.at_door = false;
            self.subscription.unsubscribe(&link.door(), closed)?;
        }
        Ok(())
    }

    fn applicant(&self) -> Applicant {
        Applicant { token: self.token, ..self.shared.applicant.clone() }
    }

    /// Listens to this group's channel, and to no other's.
    fn turn_to(&mut self, group: Token) -> Result<()> {
        let Shared { link, closed, .. } = self.shared;
        let route = Route { node: self.subscription.node().clone(), group, member: self.token };
        self.shared.state.lock().route = Some(route).filter(|_| group != NO_GROUP);
        if self.group != NO_GROUP {
            self.subscription.unsubscribe(&link.group_channel(self.group), closed)?;
        }
        (self.group, self.hears_group, self.may_be_counted) = (group, false, false);
        if group == NO_GROUP { Ok(()) } else { self.subscription.subscribe(&link.group_channel(group), closed) }
    }

    fn subscribed(&mut self, channel: &[u8]) -> Result<()> {
        let Shared { link, closed, .. } = self.shared;
        let is_group = channel == link.group_channel(self.group);
        self.hears_group |= is_group;
        match self.phase {
            Phase::Arriving | Phase::Knocking if channel != link.door() => {
                (self.phase, self.next_look) = (Phase::Knocking, Deadline::after(Duration::ZERO));
                self.shared.state.lock().awaiting = "the member that came first does not answer".into();
            }
            Phase::Contending if channel == link.door() => {
                let rivals = unless_slow(link.subscribers(self.subscription.node(), &[link.door()], closed))?;
                if rivals.is_some_and(|counts| counts == [1]) {
                    self.phase = Phase::Elected;
                    self.turn_to(self.token)?;
                } else {
                    // A look that fell due meanwhile has put the next one off, by seconds in a large group.
                    (self.phase, self.next_look) = (Phase::Knocking, about(self.pause));
                }
            }
            Phase::Elected if is_group => {
                (self.phase, self.roll) = (Phase::Admitted, Some(Roll::new(self.applicant())));
                self.news = Some(Deadline::after(Duration::ZERO));
            }
            _ => {}
        }
        Ok(())
    }

    fn hear(&mut self, group: Token, message: Message) -> Result<()> {
        match (self.phase, message) {
            (_, Message::Knock(applicant)) => self.answer(applicant, group),
            (Phase::Knocking, Message::Invited) if group != self.group => self.turn_to(group)?,
            _ if group != self.group => {}
            (Phase::Formed, message) => self.shared.update(|state| state.hear(message)),
            (Phase::Failed, _) => {}
            (_, Message::Admitted) => {
                self.phase = Phase::Admitted;
                self.shared.state.lock().has_company = true;
            }
            (_, Message::Formed { root, members }) => self.take_seat(root, members)?,
            (_, Message::Left(token)) => {
                self.departed.insert(token);
                self.lose(token, "left");
            }
            (Phase::Admitted, Message::Gone(tokens)) => {
                let dead: Vec<_> = tokens.into_iter().filter(|token| !self.departed.contains(token)).collect();
                dead.into_iter().for_each(|token| self.lose(token, "died"));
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

    /// The gatherer's answer to a knock from one who hears the channel of `heard`.
    fn answer(&mut self, applicant: Applicant, heard: Token) {
        let Some(roll) = self.roll.as_mut().filter(|_| !self.departed.contains(&applicant.token)) else { return };
        let channel = self.shared.link.member_channel(applicant.token);
        if heard != self.group {
            return self.outbox.push_back((channel, Message::Invited.encode(self.group)));
        }
        roll.admit(applicant);
        self.shared.state.lock().has_company = true;
        self.outbox.push_back((channel, Message::Admitted.encode(self.group)));
        self.news.get_or_insert(Deadline::after(NEWS_EVERY));
        self.decide();
    }

    fn decide(&mut self) {
        if let Some(verdict) = self.roll.as_ref().and_then(Roll::verdict) {
            self.roll = None;
            self.tell_group(&verdict);
        }
    }

    fn report(&mut self) {
        self.decide();
        if self.news.take_if(|due| due.passed()).is_some()
            && let Some(awaiting) = self.roll.as_ref().map(Roll::awaiting)
        {
            self.tell_group(&Message::Awaiting(awaiting));
        }
    }

    /// A member has `left` or `died` before the group was complete.
    fn lose(&mut self, token: Token, how: &str) {
        if let Some((name, roll)) = self.roll.as_ref().and_then(|roll| Some((roll.name_of(token)?, roll))) {
            let why = format!("{name} {how} before the group was complete: {}", roll.awaiting());
            self.roll = None;
            self.tell_group(&Message::Failed(why));
        } else if token == self.group && self.phase == Phase::Admitted {
            let awaiting = self.shared.state.lock().awaiting.clone();
            self.fail(&format!("the member that came first {how} before the group was complete: {awaiting}"));
        }
    }

    fn take_seat(&mut self, root: u32, members: Vec<(Token, String)>) -> Result<()> {
        let Some(rank) = members.iter().position(|(token, _)| *token == self.token) else {
            // The group filled up first. This applicant waits for another of the same name.
            return self.turn_to(NO_GROUP);
        };
        self.phase = Phase::Formed;
        self.shared.update(|state| {
            state.seat = Some(Seat { rank: rank as u32, size: members.len() as u32, root });
            (state.members, state.has_company) = (members, true);
            self.departed.drain().for_each(|token| state.hear(Message::Left(token)));
        });
        Ok(())
    }

    fn look_around(&mut self) -> Result<()> {
        match self.phase {
            Phase::Knocking => self.knock(),
            Phase::Admitted => self.look_for(self.roll.as_ref().map_or_else(|| vec![self.group], Roll::tokens)),
            Phase::Formed => self.keep_watch(),
            _ => Ok(()),
        }
    }

    fn knock(&mut self) -> Result<()> {
        let Shared { link, closed, .. } = self.shared;
        self.next_look = back_off(&mut self.pause);
        self.may_be_counted |= self.hears_group;
        let knock = Message::Knock(self.applicant()).encode(if self.hears_group { self.group } else { NO_GROUP });
        if !self.at_door && link.publish(self.subscription.node(), &link.door(), &knock, closed)? == 0 {
            (self.phase, self.at_door) = (Phase::Contending, true);
            self.subscription.subscribe(&link.door(), closed)?;
        }
        Ok(())
    }

    fn keep_watch(&mut self) -> Result<()> {
        let Shared { link, closed, place, .. } = self.shared;
        if self.next_renewal.passed() {
            link.renew_values(self.group, closed)?;
            self.next_renewal = Deadline::after(super::renewal_period(place));
        }
        let count = link.subscribers(self.subscription.node(), &[link.group_channel(self.group)], closed)?[0];
        let state = self.shared.state.lock();
        // One count speaks for all until someone leaves, since that one may or may not still be listening.
        if state.left.is_empty() && count == state.members.len() - state.dead.len() {
            return Ok(());
        }
        let others: Vec<_> = state.others().into_iter().map(|rank| state.members[rank as usize].0).collect();
        drop(state);
        self.look_for(others)
    }

    /// Reports those of the members whose connections have ended.
    fn look_for(&mut self, members: Vec<Token>) -> Result<()> {
        let Shared { link, closed, .. } = self.shared;
        let channels: Vec<_> = members.iter().map(|&member| link.member_channel(member)).collect();
        let counts = link.subscribers(self.subscription.node(), &channels, closed)?;
        let gone: Vec<_> = members.into_iter().zip(counts).filter(|(_, count)| *count == 0).map(|(it, _)| it).collect();
        if !gone.is_empty() {
            self.tell_group(&Message::Gone(gone));
        }
        Ok(())
    }
}
