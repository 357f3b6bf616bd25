//! The lock-free protocol that passes slots from the producers to the consumer, between threads or processes. It is a
//! bounded multi-producer, single-consumer ring with a sequence number in each entry, as in Vyukov's bounded queue.
//!
//! Each batch has a *ticket*, which only ever grows. Its sequence number is the ticket plus an `origin`, which a reset
//! moves. Ticket `t` uses entry `t % entries`, whose word is `ticket | process | state`:
//!
//! ```text
//!  offer        claim           commit          take
//! ------> FREE ------> WRITING -------> READY -------> the owner's, until it offers the slot again
//!                       ^   |
//!                 claim |   | its writer died ---> LOST
//!                        REDO
//! ```
//!
//! An entry holds the index of a slot, not the batch itself. The owner offers whichever slot has come back to the next
//! ticket, so a held batch blocks no other. Each step of a producer is one compare-and-swap that records the index of
//! its process, so a kill between any two steps leaves a state that the owner can read and repair. [`RingOwner`] is the
//! owner's private half: no index that the owner uses comes from memory that another process can write.

use std::sync::atomic::Ordering::*;

use super::atomic::{AtomicU32, AtomicU64, fence_after_update, yield_now};

/// The ticket is cancelled, as by a reset, so it can be neither claimed nor committed.
const VOID: u64 = 0;
const FREE: u64 = 1;
const WRITING: u64 = 2;
const REDO: u64 = 3;
const LOST: u64 = 4;
/// The batch's flags are added to this.
const READY: u64 = 8;
const STATE: u64 = 0xf;
const PROCESS_SHIFT: u32 = 4;
const TICKET_SHIFT: u32 = 16;

/// How many processes an entry's word can tell apart. Process 0 is the owner's.
pub(super) const MAX_PROCESSES: usize = 1 << (TICKET_SHIFT - PROCESS_SHIFT);

fn word(ticket: u64, process: u32, state: u64) -> u64 {
    ticket << TICKET_SHIFT | u64::from(process) << PROCESS_SHIFT | state
}

fn process_of(word: u64) -> u32 {
    (word >> PROCESS_SHIFT) as u32 % MAX_PROCESSES as u32
}

/// How far a word's ticket is past `ticket`. Words keep only the low bits, so this wraps.
fn ticket_distance(word: u64, ticket: u64) -> i64 {
    word.wrapping_sub(ticket << TICKET_SHIFT) as i64 >> TICKET_SHIFT
}

/// Keeps a value that one side writes off the cache lines that the other reads.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct CachePadded<T>(pub(super) T);

#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct RingEntry {
    word: AtomicU64,
    slot: AtomicU32,
}

/// The ring's shared words, other than its entries.
#[derive(Default)]
#[repr(C)]
pub(super) struct RingControl {
    /// A hint for producers: no ticket below it is free.
    tail: CachePadded<AtomicU64>,
    origin: AtomicU64,
    /// `ticket << 4 | message` of the earliest failure, or all ones.
    failure: AtomicU64,
    closed: AtomicU32,
    /// Changes whenever an entry becomes `REDO`.
    redos: AtomicU32,
    /// Odd while a reset is under way.
    resets: AtomicU32,
}

/// A ticket and its slot, held by one producer or by the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) ticket: u64,
    pub(super) sequence: u64,
    pub(super) slot: u32,
}

/// Why a producer got no claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClaimError {
    Full,
    Closed,
    /// The requested sequence number is already claimed, or has passed.
    Taken,
}

/// What an entry says about a ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TicketState {
    /// No slot has come back for it yet.
    Unoffered,
    /// It has a slot, and no producer has claimed it.
    Free,
    Writing {
        process: u32,
    },
    /// Its writer has gone, and another producer may claim it.
    Redo,
    Ready {
        flags: u32,
    },
    /// It will carry no batch.
    Lost,
    /// It was voided, or its entry has moved on to a later ticket.
    Gone,
    /// It has left the ring, and its batch is being copied to the device. Only the uploader reports this.
    Uploading,
}

fn state_of(word: u64, ticket: u64) -> TicketState {
    match (ticket_distance(word, ticket), word & STATE) {
        (..0, _) => TicketState::Unoffered,
        (0, READY..) => TicketState::Ready { flags: (word & (READY - 1)) as u32 },
        (0, FREE) => TicketState::Free,
        (0, WRITING) => TicketState::Writing { process: process_of(word) },
        (0, REDO) => TicketState::Redo,
        (0, LOST) => TicketState::Lost,
        _ => TicketState::Gone,
    }
}

/// The half of the ring that every process sees. The length of `entries` is a power of two, and at least the number of
/// slots.
#[derive(Clone, Copy)]
pub(super) struct Ring<'a> {
    pub(super) control: &'a RingControl,
    pub(super) entries: &'a [RingEntry],
}

impl<'a> Ring<'a> {
    #[inline(always)]
    fn index(self, ticket: u64) -> usize {
        ticket as usize & (self.entries.len() - 1)
    }

    #[inline(always)]
    pub(super) fn entry(self, ticket: u64) -> &'a RingEntry {
        &self.entries[self.index(ticket)]
    }

    pub(super) fn state(self, ticket: u64) -> TicketState {
        state_of(self.entry(ticket).word.load(Acquire), ticket)
    }

    /// The ticket and state of every entry, in no particular order.
    pub(super) fn scan(self) -> impl Iterator<Item = (u64, TicketState)> + 'a {
        let near = self.control.tail.0.load(Relaxed);
        self.entries.iter().enumerate().filter_map(move |(index, entry)| {
            let word = entry.word.load(Acquire);
            let ticket = near.wrapping_add_signed(ticket_distance(word, near));
            // Only a damaged entry holds a ticket that belongs to another entry.
            (self.index(ticket) == index).then(|| (ticket, state_of(word, ticket)))
        })
    }

    #[inline(always)]
    pub(super) fn is_closed(self) -> bool {
        self.control.closed.load(SeqCst) != 0
    }

    /// Refuses producers from now on. The consumer skips every ticket that was not committed.
    pub(super) fn close(self) {
        self.control.closed.swap(1, SeqCst);
        fence_after_update();
    }

    /// The ticket of the earliest failure, and the index of its message.
    #[inline(always)]
    pub(super) fn failure(self) -> Option<(u64, usize)> {
        let failure = self.control.failure.load(Acquire);
        (failure != u64::MAX).then_some((failure >> 4, failure as usize & 0xf))
    }

    /// Ends the queue just before `ticket`, unless it ends earlier. `message` is below 16.
    pub(super) fn fail(self, ticket: u64, message: usize) {
        let failure = ticket << 4 | message as u64;
        let _ = self.control.failure.fetch_update(SeqCst, Relaxed, |earliest| (failure < earliest).then_some(failure));
    }

    #[inline(always)]
    fn fails_by(self, ticket: u64) -> bool {
        ticket >= self.control.failure.load(Acquire) >> 4
    }

    /// Whether a batch with this ticket can no longer be delivered.
    #[inline(always)]
    pub(super) fn refuses(self, ticket: u64) -> bool {
        self.is_closed() || self.fails_by(ticket)
    }

    /// The first ticket that nobody has claimed, with its entry's word.
    #[inline(always)]
    pub(super) fn first_unclaimed(self) -> (u64, u64) {
        let mut ticket = self.control.tail.0.load(Relaxed);
        loop {
            let seen = self.entry(ticket).word.load(Acquire);
            let step = match ticket_distance(seen, ticket) {
                0 if seen & STATE == FREE => return (ticket, seen),
                ..0 => return (ticket, seen),
                // The consumer passed this entry's previous lap before the present one was offered.
                distance => (distance as u64).saturating_sub(self.entries.len() as u64) + 1,
            };
            ticket = ticket.wrapping_add(step);
        }
    }

    /// Whether a ticket is on offer that nobody has claimed.
    pub(super) fn has_free(self) -> bool {
        let (ticket, seen) = self.first_unclaimed();
        seen == word(ticket, 0, FREE)
    }

    #[inline(always)]
    fn try_claim(self, ticket: u64, seen: u64, process: u32, origin: u64) -> Option<Claim> {
        let entry = self.entry(ticket);
        let claim = Claim { ticket, sequence: ticket.wrapping_add(origin), slot: entry.slot.load(Relaxed) };
        entry.word.compare_exchange(seen, word(ticket, process, WRITING), SeqCst, Relaxed).ok()?;
        fence_after_update();
        Some(claim)
    }

    /// Call this between reading an entry and claiming it. A reset voids the entry before it moves the origin, and
    /// offers new entries afterwards, so a claim that succeeds has the origin that belongs to its ticket.
    #[inline(always)]
    fn origin(self) -> u64 {
        self.control.origin.load(Acquire)
    }

    /// The fast path of `claim`: the ticket at the tail is free, and there is nothing to redo.
    #[inline(always)]
    pub(super) fn claim_at_tail(self, process: u32, redos_seen: u32) -> Option<Claim> {
        let ticket = self.control.tail.0.load(Relaxed);
        let free = word(ticket, 0, FREE);
        if self.entry(ticket).word.load(Acquire) != free
            || self.control.redos.load(Acquire) != redos_seen
            || self.refuses(ticket)
        {
            return None;
        }
        self.claim_first(ticket, process)
    }

    /// Claims a ticket that has been seen to be free, with none free before it.
    #[inline(always)]
    fn claim_first(self, ticket: u64, process: u32) -> Option<Claim> {
        let claim = self.try_claim(ticket, word(ticket, 0, FREE), process, self.origin())?;
        self.control.tail.0.store(ticket + 1, Relaxed);
        Some(claim)
    }

    /// Claims the lowest ticket that awaits a redo, or else the next free one. Each producer keeps its own
    /// `redos_seen`, which starts at 0.
    pub(super) fn claim(self, process: u32, redos_seen: &mut u32) -> Result<Claim, ClaimError> {
        if self.control.redos.load(Acquire) != *redos_seen
            && let Some(claim) = self.claim_redo(process, redos_seen)
        {
            return Ok(claim);
        }
        loop {
            let (ticket, seen) = self.first_unclaimed();
            if self.refuses(ticket) {
                return Err(ClaimError::Closed);
            }
            if seen != word(ticket, 0, FREE) {
                return Err(ClaimError::Full);
            }
            if let Some(claim) = self.claim_first(ticket, process) {
                return Ok(claim);
            }
        }
    }

    #[cold]
    fn claim_redo(self, process: u32, redos_seen: &mut u32) -> Option<Claim> {
        let redos = self.control.redos.load(Acquire);
        let waiting = |(ticket, state)| (state == TicketState::Redo && !self.refuses(ticket)).then_some(ticket);
        while let Some(ticket) = self.scan().filter_map(waiting).min() {
            let seen = self.entry(ticket).word.load(Acquire);
            if state_of(seen, ticket) == TicketState::Redo
                && let Some(claim) = self.try_claim(ticket, seen, process, self.origin())
            {
                return Some(claim);
            }
        }
        *redos_seen = redos;
        None
    }

    /// Claims the ticket that has this sequence number.
    pub(super) fn claim_at(self, process: u32, sequence: u64) -> Result<Claim, ClaimError> {
        /// Further than this from the tail, a word's bits cannot tell tickets apart.
        const HORIZON: i128 = 1 << 40;
        loop {
            let resets = self.control.resets.load(Acquire);
            let origin = self.origin();
            let near = self.control.tail.0.load(Relaxed);
            let distance =
                (i128::from(sequence) - i128::from(near) - i128::from(origin as i64)).clamp(-HORIZON, HORIZON);
            let ticket = near.wrapping_add_signed(distance as i64);
            let seen = self.entry(ticket).word.load(Acquire);
            let state = state_of(seen, ticket);
            if resets % 2 == 1 {
                return Err(ClaimError::Full);
            }
            if self.control.resets.load(Acquire) != resets {
                continue;
            }
            match state {
                _ if self.is_closed() => return Err(ClaimError::Closed),
                TicketState::Unoffered | TicketState::Free | TicketState::Redo if self.fails_by(ticket) => {
                    return Err(ClaimError::Closed);
                }
                TicketState::Unoffered => return Err(ClaimError::Full),
                TicketState::Free | TicketState::Redo => {
                    if let Some(claim) = self.try_claim(ticket, seen, process, origin) {
                        return Ok(claim);
                    }
                }
                _ => return Err(ClaimError::Taken),
            }
        }
    }

    #[inline(always)]
    fn replace(self, ticket: u64, from: u64, state: u64) -> bool {
        self.entry(ticket).word.compare_exchange(from, word(ticket, 0, state), SeqCst, Relaxed).is_ok()
    }

    /// Publishes a batch. Returns false if its ticket was voided meanwhile, and the producer must then return the slot.
    #[inline(always)]
    pub(super) fn commit(self, ticket: u64, process: u32, flags: u32) -> bool {
        self.replace(ticket, word(ticket, process, WRITING), READY | u64::from(flags))
    }

    /// Gives a claimed ticket, with its slot, to the next producer that asks. False as in `commit`.
    pub(super) fn redo(self, ticket: u64, process: u32) -> bool {
        let replaced = self.replace(ticket, word(ticket, process, WRITING), REDO);
        self.announce_redo();
        replaced
    }

    /// Makes every producer look for tickets to redo.
    pub(super) fn announce_redo(self) {
        self.control.redos.fetch_add(1, SeqCst);
    }

    /// Marks the ticket of a dead writer as lost.
    pub(super) fn lose(self, ticket: u64, process: u32) -> bool {
        self.replace(ticket, word(ticket, process, WRITING), LOST)
    }

    /// Marks a ticket that no producer has claimed as lost.
    pub(super) fn lose_unclaimed(self, ticket: u64) -> bool {
        [REDO, FREE].into_iter().any(|state| self.replace(ticket, word(ticket, 0, state), LOST))
    }
}

/// The result of asking for the oldest ticket. The ring, the host queue, the uploader and the consumer all return it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next<T> {
    /// The ticket has been taken, and its slot is now the caller's.
    Ready(T),
    /// The ticket cannot be taken yet.
    Pending(Claim, TicketState),
    /// A producer failed the queue at this ticket.
    Failed,
    /// The queue is closed and drained.
    Closed,
}

impl<T> Next<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Next<U> {
        match self {
            Self::Ready(taken) => Next::Ready(convert(taken)),
            Self::Pending(claim, state) => Next::Pending(claim, state),
            Self::Failed => Next::Failed,
            Self::Closed => Next::Closed,
        }
    }
}

/// The half of the ring that is private to the owner's process. Whoever moves `head` past a ticket owns that ticket's
/// slot.
pub(super) struct RingOwner {
    cursors: CachePadded<Cursors>,
    origin: AtomicU64,
    /// Each entry's slot. It fills whole cache lines, to avoid false sharing with the producers' data on the heap.
    slots: Box<[CachePadded<[AtomicU32; SLOTS_PER_LINE]>]>,
}

struct Cursors {
    head: AtomicU64,
    /// The next ticket to offer, with `RESETTING` set while offers must wait.
    offered: AtomicU64,
}

const SLOTS_PER_LINE: usize = 32;
const RESETTING: u64 = 1 << 63;

impl RingOwner {
    /// Starts a ring at sequence number 0, with slots `0..capacity` on offer.
    pub(super) fn new(ring: Ring<'_>, capacity: u32) -> Self {
        // Tickets start at the second lap, so that every entry can hold a ticket of the lap before.
        let first = ring.entries.len() as u64;
        (0..first).for_each(|ticket| ring.entry(ticket).word.store(word(ticket, 0, VOID), Relaxed));
        ring.control.tail.0.store(first, Relaxed);
        ring.control.origin.store(first.wrapping_neg(), Relaxed);
        ring.control.failure.store(u64::MAX, Relaxed);
        let ring_owner = Self {
            cursors: CachePadded(Cursors { head: AtomicU64::new(first), offered: AtomicU64::new(first) }),
            origin: AtomicU64::new(first.wrapping_neg()),
            slots: ring.entries.chunks(SLOTS_PER_LINE).map(|_| CachePadded::default()).collect(),
        };
        (0..capacity).for_each(|slot| ring_owner.offer(ring, slot));
        ring_owner
    }

    /// The oldest ticket that has not been taken.
    pub(super) fn head(&self) -> u64 {
        self.cursors.0.head.load(Acquire)
    }

    /// The next ticket to offer. During a reset it is above every ticket.
    #[inline(always)]
    pub(super) fn offered(&self) -> u64 {
        self.cursors.0.offered.load(Relaxed)
    }

    #[inline(always)]
    fn slot_of(&self, ring: Ring<'_>, ticket: u64) -> &AtomicU32 {
        let index = ring.index(ticket);
        &self.slots[index / SLOTS_PER_LINE].0[index % SLOTS_PER_LINE]
    }

    /// A ticket's sequence number and slot. They are valid until `head` passes the ticket.
    #[inline(always)]
    pub(super) fn claim_of(&self, ring: Ring<'_>, ticket: u64) -> Claim {
        let sequence = ticket.wrapping_add(self.origin.load(Acquire));
        Claim { ticket, sequence, slot: self.slot_of(ring, ticket).load(Relaxed) }
    }

    /// Gives a slot to the next ticket, from any thread. Its entry is vacant, as there are no more slots than entries.
    #[inline(always)]
    pub(super) fn offer(&self, ring: Ring<'_>, slot: u32) {
        let offered = &self.cursors.0.offered;
        let mut ticket = offered.fetch_add(1, SeqCst);
        while ticket & RESETTING != 0 {
            while offered.load(Relaxed) & RESETTING != 0 {
                yield_now();
            }
            ticket = offered.fetch_add(1, SeqCst);
        }
        self.slot_of(ring, ticket).store(slot, Relaxed);
        ring.entry(ticket).slot.store(slot, Relaxed);
        ring.entry(ticket).word.swap(word(ticket, 0, FREE), SeqCst);
    }

    /// The fast path of `take`: the oldest ticket is committed. Returns it with the batch's flags.
    #[inline(always)]
    pub(super) fn take_ready(&self, ring: Ring<'_>) -> Option<(Claim, u32)> {
        let ticket = self.head();
        let flags = ring.entry(ticket).word.load(Acquire) ^ word(ticket, 0, READY);
        if flags >= READY || ring.fails_by(ticket) || ticket >= self.offered() {
            return None;
        }
        let claim = self.claim_of(ring, ticket);
        self.pass(ticket).then_some((claim, flags as u32))
    }

    /// Moves `head` past the ticket. Returns false if a reset did so first.
    #[inline(always)]
    fn pass(&self, ticket: u64) -> bool {
        self.cursors.0.head.compare_exchange(ticket, ticket + 1, AcqRel, Relaxed).is_ok()
    }

    /// Takes the oldest ticket if it is committed or lost. It comes with the batch's flags, or with `None` if it is
    /// lost. One thread at a time may call this or `take_ready`.
    pub(super) fn take(&self, ring: Ring<'_>) -> Next<(Claim, Option<u32>)> {
        loop {
            let ticket = self.head();
            let seen = ring.entry(ticket).word.load(Acquire);
            if ring.fails_by(ticket) {
                return Next::Failed;
            }
            let claim = self.claim_of(ring, ticket);
            // Ignore the entry of a ticket that was never offered: if it is damaged, its stale slot may be a held one.
            let state = if ticket < self.offered() { state_of(seen, ticket) } else { TicketState::Unoffered };
            let next = match state {
                TicketState::Ready { flags } => Some(Next::Ready((claim, Some(flags)))),
                TicketState::Lost => Some(Next::Ready((claim, None))),
                state if !ring.is_closed() => return Next::Pending(claim, state),
                _ => {
                    // A producer that has not seen the close claimed its ticket earlier, so that ticket is below
                    // `offered`.
                    if ticket >= self.cursors.0.offered.fetch_add(0, SeqCst) {
                        return Next::Closed;
                    }
                    // Voiding makes a late commit fail, so one that succeeded is always delivered.
                    if !ring.replace(ticket, seen, VOID) {
                        continue;
                    }
                    None
                }
            };
            if self.pass(ticket)
                && let Some(next) = next
            {
                return next;
            }
        }
    }

    /// Voids every ticket on offer and continues at `sequence`. One thread at a time may call this, and never at the
    /// same time as `close`. Returns each voided claim with its state. The caller offers those slots again, but a slot
    /// that is being written only once its writer has returned it.
    ///
    /// `keep_waiting` is called while another thread finishes an offer. It returns false to stop waiting for an
    /// entry that must have been damaged.
    pub(super) fn reset(
        &self,
        ring: Ring<'_>,
        sequence: u64,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Vec<(Claim, TicketState)> {
        ring.control.resets.fetch_add(1, SeqCst);
        let end = self.cursors.0.offered.fetch_or(RESETTING, SeqCst);
        let start = self.cursors.0.head.swap(end, AcqRel);
        let void = |ticket| {
            while ring.state(ticket) == TicketState::Unoffered && keep_waiting() {}
            let seen = ring.entry(ticket).word.swap(word(ticket, 0, VOID), SeqCst);
            (self.claim_of(ring, ticket), state_of(seen, ticket))
        };
        let voided = (start..end).map(void).collect();
        self.origin.store(sequence.wrapping_sub(end), Release);
        ring.control.origin.store(sequence.wrapping_sub(end), Release);
        ring.control.tail.0.store(end, Relaxed);
        ring.control.failure.swap(u64::MAX, SeqCst);
        ring.control.resets.fetch_add(1, SeqCst);
        self.cursors.0.offered.swap(end, SeqCst);
        voided
    }
}
