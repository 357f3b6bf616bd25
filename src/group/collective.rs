//! Barriers, and broadcasts, which are barriers that carry the root's bytes.
//!
//! Each is one numbered step with a bitmap of its own, so a member that hurries on to the next disturbs nobody. A
//! member sets its bit and reads the rest. Whoever finds them all set tells the group.

use super::link::Route;
use super::message::Message;
use super::state::{Seat, Shared, State};
use super::{Patience, ranks};
use crate::error::{Result, Status, bail};
use crate::sys::Deadline;
use crate::sys::fallible;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Barrier,
    Broadcast,
}

impl Kind {
    fn name(self) -> &'static str {
        if self == Self::Barrier { "barrier" } else { "broadcast" }
    }

    fn other(self) -> Self {
        if self == Self::Barrier { Self::Broadcast } else { Self::Barrier }
    }
}

/// How far this member's own calls have come.
#[derive(Default)]
pub(super) struct Turn {
    /// How many have returned successfully.
    pub step: u64,
    /// The call that this member may be counted in, and must repeat if it timed out.
    begun: Option<Kind>,
    running: bool,
}

/// A step's bitmap has a half for each kind, so that members who disagree on it find out.
struct Arrivals {
    bits: Vec<u8>,
    size: u32,
}

impl Arrivals {
    fn start(size: u32, kind: Kind) -> usize {
        kind as usize * size.div_ceil(8) as usize
    }

    fn half(&self, kind: Kind) -> &[u8] {
        let bits = self.bits.get(Self::start(self.size, kind)..).unwrap_or_default();
        &bits[..bits.len().min(self.size.div_ceil(8) as usize)]
    }

    fn ranks(&self, kind: Kind, arrived: bool) -> Vec<u32> {
        let bits = self.half(kind);
        let is_set = |rank: u32| bits.get(rank as usize / 8).is_some_and(|byte| byte & 0x80 >> (rank % 8) != 0);
        (0..self.size).filter(|&rank| is_set(rank) == arrived).collect()
    }
}

pub(super) fn count_bits(bits: &[u8]) -> u32 {
    bits.iter().map(|byte| byte.count_ones()).sum()
}

struct Step<'a> {
    shared: &'a Shared,
    kind: Kind,
    number: u64,
    seat: Seat,
    route: Route,
}

/// Gives the root's bytes, which for a barrier are none.
pub(super) fn take_step(shared: &Shared, kind: Kind, bytes: &[u8], patience: Patience) -> Result<Vec<u8>> {
    let mut state = shared.state.lock();
    let number = state.turn.step;
    // A step that the group passed before it failed still counts.
    let (seat, route) = match state.seat.zip(state.route.clone()) {
        Some(place) if state.passed > number && !state.leaving => place,
        _ => shared.seat(&state)?,
    };
    if state.turn.running {
        bail!(State, "another thread is in a barrier or broadcast; a member makes one at a time");
    }
    if state.turn.begun == Some(kind.other()) {
        bail!(State, "this member's {} has not ended; repeat it before a {}", kind.other().name(), kind.name());
    }
    let offer = (kind == Kind::Broadcast && seat.rank == seat.root && state.turn.begun.is_none()).then_some(bytes);
    offer.map_or(Ok(()), super::check_size)?;
    state.turn.running = true;
    drop(state);

    let passed = Step { shared, kind, number, seat, route }.pass(offer, patience);
    let mut state = shared.state.lock();
    state.turn.running = false;
    passed?;
    state.turn = Turn { step: number + 1, ..Turn::default() };
    Ok(state.offers.remove(&number).unwrap_or_default())
}

impl Step<'_> {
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

    fn pass(&self, mut offer: Option<&[u8]>, patience: Patience) -> Result<()> {
        while !self.outcome(&self.shared.state.lock())? {
            // Arriving again costs nothing, tells who is missing now, and mends a bitmap that the server has lost.
            let last_try = patience.deadline.passed();
            let (until, obstacle) = match self.arrive(&mut offer) {
                Ok(None) => (Deadline::after(self.shared.link.patience()), Ok(None)),
                Ok(arrivals) => (patience.deadline.at_most(super::renewal_period(&self.shared.place)), Ok(arrivals)),
                Err(error) if error.status() == Status::Unavailable => (patience.next_try(), Err(error)),
                Err(error) => return Err(error),
            };
            if self.outcome(&self.shared.wait(until, |state| self.has_ended(state)))? {
                break;
            }
            if last_try {
                let why = match obstacle {
                    Ok(Some(arrivals)) => ranks::missing(&arrivals.ranks(self.kind, false)),
                    Ok(None) => "the server is slow to answer".to_owned(),
                    Err(error) => format!("the server does not answer: {error}"),
                };
                bail!(Timeout, "the {} did not end within {patience}: {why}", self.kind.name());
            }
        }
        Ok(())
    }

    /// Gives the arrivals so far, or `None` if the group has now been told how the step ends.
    fn arrive(&self, offer: &mut Option<&[u8]>) -> Result<Option<Arrivals>> {
        let Self { shared: Shared { link, closed, state, .. }, kind, number, seat, ref route } = *self;
        if let Some(bytes) = offer {
            link.tell(route, &Message::Offer { step: number, bytes: fallible::copy_of(bytes)? }, closed)?;
            *offer = None;
        }
        state.lock().turn.begun = Some(kind);
        let bit = 8 * Arrivals::start(seat.size, kind) as u32 + seat.rank;
        let arrivals = Arrivals { bits: link.mark(route.group, number, bit, closed)?, size: seat.size };
        if count_bits(arrivals.half(kind.other())) > 0 {
            let (these, those) =
                (ranks::named(&arrivals.ranks(kind, true)), ranks::named(&arrivals.ranks(kind.other(), true)));
            let why = format!("{these} made a {} where {those} made a {}", kind.name(), kind.other().name());
            return link.tell(route, &Message::Failed(why), closed).map(|()| None);
        }
        if count_bits(arrivals.half(kind)) < seat.size {
            return Ok(Some(arrivals));
        }
        link.tell(route, &Message::Passed(number), closed)?;
        // Some may still look at this step's bitmap, but none at the last one's. If this fails, it expires.
        if let Some(last) = number.checked_sub(1) {
            let _ = link.delete(route.group, last, closed);
        }
        Ok(None)
    }
}
