//! Barriers and broadcasts. A broadcast is a barrier that also carries the root's bytes.
//!
//! Each call is one numbered step with its own bitmap on the server, so a member that goes on to the next step does not
//! disturb this one. A member sets its bit and reads the bitmap. The member that finds every bit set publishes `Passed`
//! to the group.

use super::client::Route;
use super::message::Message;
use super::state::{Collective, Seat, Shared, State, StepProgress};
use super::timeout::CallTimeout;
use super::{limits, ranks};
use crate::error::{Result, Status, bail};
use crate::sys::Deadline;
use crate::sys::fallible;

/// A step's bitmap. It has one half for barriers and one for broadcasts, to detect members that make different calls.
struct Arrivals {
    bits: Vec<u8>,
    size: u32,
}

impl Arrivals {
    fn start(size: u32, kind: Collective) -> usize {
        kind as usize * size.div_ceil(8) as usize
    }

    fn half(&self, kind: Collective) -> &[u8] {
        let bits = self.bits.get(Self::start(self.size, kind)..).unwrap_or_default();
        &bits[..bits.len().min(self.size.div_ceil(8) as usize)]
    }

    fn ranks(&self, kind: Collective, arrived: bool) -> Vec<u32> {
        let bits = self.half(kind);
        let is_set = |rank: u32| bits.get(rank as usize / 8).is_some_and(|byte| byte & 0x80 >> (rank % 8) != 0);
        (0..self.size).filter(|&rank| is_set(rank) == arrived).collect()
    }
}

pub(super) fn count_bits(bits: &[u8]) -> u32 {
    bits.iter().map(|byte| byte.count_ones()).sum()
}

struct CollectiveCall<'a> {
    shared: &'a Shared,
    kind: Collective,
    number: u64,
    seat: Seat,
    route: Route,
}

/// Runs this member's next barrier or broadcast. Returns the root's bytes, which are empty for a barrier.
pub(super) fn run(shared: &Shared, kind: Collective, bytes: &[u8], timeout: CallTimeout) -> Result<Vec<u8>> {
    let mut state = shared.state.lock();
    let number = state.progress.step;
    // A step that the group passed before it failed still counts.
    let (seat, route) = match state.seat.zip(state.route.clone()) {
        Some(joined) if state.passed > number && !state.leaving => joined,
        _ => shared.seat(&state)?,
    };
    if state.progress.running {
        bail!(State, "another thread is in a barrier or broadcast; a member makes one at a time");
    }
    if state.progress.begun == Some(kind.other()) {
        bail!(State, "this member's {} has not ended; repeat it before a {}", kind.other().name(), kind.name());
    }
    let payload =
        (kind == Collective::Broadcast && seat.rank == seat.root && state.progress.begun.is_none()).then_some(bytes);
    payload.map_or(Ok(()), limits::check_size)?;
    state.progress.running = true;
    drop(state);

    let passed = CollectiveCall { shared, kind, number, seat, route }.pass(payload, timeout);
    let mut state = shared.state.lock();
    state.progress.running = false;
    passed?;
    state.progress = StepProgress { step: number + 1, ..StepProgress::default() };
    Ok(state.payloads.remove(&number).unwrap_or_default())
}

impl CollectiveCall<'_> {
    fn has_ended(&self, state: &State) -> bool {
        state.passed > self.number || state.failure.is_some() || !state.left.is_empty() || state.leaving
    }

    fn outcome(&self, state: &State) -> Result<bool> {
        if state.passed > self.number {
            return Ok(true);
        }
        self.shared.check(state)?;
        match state.left.first() {
            Some(&rank) => bail!(Peer, "{} has left, so no {} can end", state.name_of(rank), self.kind.name()),
            None => Ok(false),
        }
    }

    fn pass(&self, mut payload: Option<&[u8]>, timeout: CallTimeout) -> Result<()> {
        while !self.outcome(&self.shared.state.lock())? {
            // Arriving is idempotent. Repeating it shows who is still missing, and restores a bit that the server lost.
            let last_try = timeout.deadline.passed();
            let (until, arrivals) = match self.arrive(&mut payload) {
                Ok(None) => (Deadline::after(self.shared.client.command_timeout()), Ok(None)),
                Ok(arrivals) => (timeout.deadline.at_most(self.shared.location.renewal_period()), Ok(arrivals)),
                Err(error) if error.status() == Status::Unavailable => (timeout.next_try(), Err(error)),
                Err(error) => return Err(error),
            };
            if self.outcome(&self.shared.wait(until, |state| self.has_ended(state)))? {
                break;
            }
            if last_try {
                let why = match arrivals {
                    Ok(Some(arrivals)) => ranks::missing(&arrivals.ranks(self.kind, false)),
                    Ok(None) => "the server is slow to answer".to_owned(),
                    Err(error) => format!("the server does not answer: {error}"),
                };
                bail!(Timeout, "the {} did not end within {timeout}: {why}", self.kind.name());
            }
        }
        Ok(())
    }

    /// Sets this member's bit. Returns the arrivals so far, or `None` if this call has published the step's outcome.
    fn arrive(&self, payload: &mut Option<&[u8]>) -> Result<Option<Arrivals>> {
        let Self { shared: Shared { client, closed, state, .. }, kind, number, seat, ref route } = *self;
        if let Some(bytes) = payload {
            client.publish_to_group(
                route,
                &Message::Payload { step: number, bytes: fallible::copy_of(bytes)? },
                closed,
            )?;
            *payload = None;
        }
        state.lock().progress.begun = Some(kind);
        let bit = 8 * Arrivals::start(seat.size, kind) as u32 + seat.rank;
        let arrivals = Arrivals { bits: client.set_bit(route.group, number, bit, closed)?, size: seat.size };
        if count_bits(arrivals.half(kind.other())) > 0 {
            let (these, those) =
                (ranks::named(&arrivals.ranks(kind, true)), ranks::named(&arrivals.ranks(kind.other(), true)));
            let why = format!("{these} made a {} where {those} made a {}", kind.name(), kind.other().name());
            return client.publish_to_group(route, &Message::Failed(why), closed).map(|()| None);
        }
        if count_bits(arrivals.half(kind)) < seat.size {
            return Ok(Some(arrivals));
        }
        client.publish_to_group(route, &Message::Passed(number), closed)?;
        // Members may still read this step's bitmap, but not the previous one. If deleting fails, the key expires.
        if let Some(last) = number.checked_sub(1) {
            let _ = client.delete(route.group, last, closed);
        }
        Ok(None)
    }
}
