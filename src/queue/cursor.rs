//! The consumer's position in the queue. It outlives the consumer, so that the next one continues from there.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::host_queue::{Dequeued, Payload};
use super::ring::{Claim, TicketState};
use super::segment::Segment;
use super::waiter::Pause;
use crate::sys::Timeout;

/// How long a consumer waits for a ticket that probably no producer will claim, unless its own deadline decides.
const UNCLAIMED_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Cursor {
    /// The batch that `front` returns.
    pub(super) front: Option<Dequeued>,
    /// The ticket that ended an epoch, until `front` has reported that end.
    pub(super) epoch_end: Option<u64>,
    /// The ticket after the last one that was popped, taken or skipped.
    pub(super) next_ticket: u64,
    /// The ticket of the failure that `front` has already reported.
    pub(super) reported_failure: Option<u64>,
    /// A ticket that probably no producer will claim, and when the consumer noticed that.
    unclaimed: Option<(u64, Instant)>,
}

impl Cursor {
    /// Moves past a ticket, and counts it in the statistics.
    #[inline(always)]
    pub(super) fn advance(&mut self, segment: &Segment, item: Dequeued) {
        self.epoch_end = item.ends_epoch.then_some(item.claim.ticket);
        self.next_ticket = item.claim.ticket + 1;
        let delivery = &segment.header().statistics.delivery.0;
        delivery.oldest.store(self.next_ticket, Relaxed);
        match item.payload {
            Payload::Batch { bytes } => {
                delivery.batches.add(1);
                delivery.bytes.add(bytes);
            }
            Payload::Skipped => delivery.skipped.add(1),
            Payload::Lost => delivery.lost.add(1),
        }
    }

    /// Whether to stop waiting for an unclaimed ticket. There are two cases: the queue has redo and no producer could
    /// take the ticket, or a producer has failed, after which the others leave.
    pub(super) fn should_give_up(
        &mut self,
        segment: &Segment,
        awaited: Claim,
        state: TicketState,
        pause: Pause,
        timeout: Timeout,
    ) -> bool {
        let failed = segment.ring().failure().is_some();
        let is_unclaimed = matches!(state, TicketState::Free | TicketState::Redo) && (segment.redo || failed);
        if !(is_unclaimed && (segment.producers_for_any_sequence() == 0 || failed)) {
            self.unclaimed = None;
            return false;
        }
        self.unclaimed.take_if(|(ticket, _)| *ticket != awaited.ticket);
        let (_, since) = self.unclaimed.get_or_insert_with(|| (awaited.ticket, Instant::now()));
        let timed_out = since.elapsed() >= UNCLAIMED_TIMEOUT;
        match failed {
            true => timed_out || segment.producers() == 0,
            false => pause == Pause::Expired || (timed_out && timeout.is_none()),
        }
    }
}
