//! The endpoint that receives batches.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use super::batch::{self, Batch};
use super::core::{Arrival, Content, Item};
use super::hub::Hub;
use super::mapped::MappedBatch;
use super::observer::{Link, Observer};
use super::ring::{Claim, Stage};
use super::segment::Segment;
use super::statistics::Blame;
use super::transfer::Transfer;
use super::waiter::{Account, Habit, Pause, Waiter};
use super::{failure, names};
use crate::abi::stoker_array;
use crate::device::{Device, Stream};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::Timeout;

/// How long a consumer waits for a number that probably nobody will come for, if no deadline of its own decides.
const DESERTED_TIME: Duration = Duration::from_secs(5);

/// Where the consumer is in the queue's order.
#[derive(Default)]
pub(super) struct Cursor {
    /// The batch that `front` shows.
    front: Option<Item>,
    /// The ticket of a last batch that has gone, until the end of its epoch is told.
    ended: Option<u64>,
    /// The ticket after the latest that has gone.
    passed: u64,
    /// The ticket of the failure that has been told.
    failure_told: Option<u64>,
    /// A ticket that probably nobody will come for, and since when.
    deserted: Option<(u64, Instant)>,
}

/// A queue has one at a time. The next continues where the last was dropped.
pub struct Consumer {
    hub: Arc<Hub>,
    observer: Observer,
    cursor: Cursor,
    habit: Habit,
}

/// A batch that keeps its slot until it is dropped, on any thread.
pub struct HeldBatch {
    hub: Arc<Hub>,
    claim: Claim,
}

impl HeldBatch {
    /// The batch.
    pub fn batch(&self) -> Batch<'_> {
        show(&self.hub, self.claim)
    }

    /// The queue's device.
    pub fn device(&self) -> &Device {
        &self.hub.device
    }

    /// Makes a stream's later work wait for the batch's copy, as the consumer's own stream does.
    ///
    /// The slot's reuse does not wait for that stream, so keep the batch until its work has ended.
    pub fn order_after_upload(&self, stream: &Stream) -> Result<()> {
        self.hub.transfer().map_or(Ok(()), |transfer| transfer.order_after_upload(self.claim.slot, stream))
    }
}

/// A batch that has been taken in either way. The methods are those of [`HeldBatch`].
pub trait TakenBatch {
    /// The batch.
    fn batch(&self) -> Batch<'_>;
    /// The queue's device.
    fn device(&self) -> &Device;
    /// Makes a stream's later work wait for the batch's copy.
    fn order_after_upload(&self, stream: &Stream) -> Result<()>;
}

impl TakenBatch for HeldBatch {
    fn batch(&self) -> Batch<'_> {
        HeldBatch::batch(self)
    }

    fn device(&self) -> &Device {
        HeldBatch::device(self)
    }

    fn order_after_upload(&self, stream: &Stream) -> Result<()> {
        HeldBatch::order_after_upload(self, stream)
    }
}

impl Drop for HeldBatch {
    fn drop(&mut self) {
        self.hub.give_back(self.claim.slot);
    }
}

#[inline(always)]
fn show(hub: &Hub, claim: Claim) -> Batch<'_> {
    Batch { sequence: claim.sequence, columns: hub.core.views.get(claim.slot), on_host: &hub.core.on_host }
}

/// What one look found.
enum Look {
    Batch(Claim),
    /// The ticket that is awaited, with its stage; none while it is being copied.
    Waiting(Claim, Option<Stage>),
}

impl Consumer {
    /// Waits for the queue to exist in this process.
    pub fn open(device: Option<&str>, name: &str, timeout: Timeout) -> Result<Self> {
        let link = names::open(device, name, timeout, false)?;
        let Link::Home(hub) = link.clone() else { unreachable!("another process's queue was not asked for") };
        let Some(cursor) = hub.cursor.lock().take() else {
            bail!(Exists, "{} has a consumer already; release that one first", hub.core.segment.label);
        };
        Ok(Self { hub, observer: Observer::new(link), cursor, habit: Habit::from_flags() })
    }

    /// Gives the queue's name, state and statistics, and resets it.
    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// Fails unless the queue has this many columns.
    #[inline(always)]
    pub(crate) fn check_column_count(&self, count: usize) -> Result<()> {
        batch::check_count(&self.hub.core.segment, count)
    }

    /// Says on which stream the batches are read, so that neither the copy nor a slot's reuse makes the host wait.
    pub fn bind(&mut self, stream: Option<Stream>) -> Result<()> {
        self.hub.bind(stream)
    }

    /// Shows the oldest batch, the same one until `pop` or `take`. The end of an epoch is an `Err` with `End`.
    #[inline(always)]
    pub fn front(&mut self, timeout: Timeout) -> Result<Batch<'_>> {
        let claim = match self.cursor.glance(&self.hub)? {
            Some(claim) => claim,
            None => self.await_batch(timeout)?,
        };
        Ok(show(&self.hub, claim))
    }

    #[inline(never)]
    fn await_batch(&mut self, timeout: Timeout) -> Result<Claim> {
        let (mut awaited, mut stage) = match self.cursor.look(&self.hub)? {
            Look::Batch(claim) => return Ok(claim),
            Look::Waiting(claim, stage) => (claim, stage),
        };
        let core = &*self.hub.core;
        let (segment, header) = (&core.segment, core.segment.header());
        let account = Account {
            waits: &header.statistics.delivery.0.waits,
            span: "queue.wait_for_batch",
            among_producers: false,
        };
        let mut waiter = Waiter::new(segment, self.hub.bell(), &mut self.habit, Some(account), timeout);
        loop {
            self.observer.check_interrupt()?;
            if core.has_strays.load(Relaxed) {
                core.tidy();
            }
            if stage.is_some() && core.has_notices.load(SeqCst) {
                core.take_notice(u64::MAX).map_or(Ok(()), Err)?;
            }
            if stage.is_none() {
                self.hub.watch_uploads_for(&mut waiter);
            }
            let pause = waiter.pause(|| blame(&self.hub, stage));
            let gives_up = pause != Pause::Brief && self.cursor.gives_up(segment, awaited, stage, pause, timeout);
            if gives_up {
                core.give_up(awaited);
            }
            (awaited, stage) = match self.cursor.look(&self.hub)? {
                Look::Batch(claim) => return Ok(claim),
                Look::Waiting(claim, stage) => (claim, stage),
            };
            if gives_up {
                core.take_desertion().map_or(Ok(()), Err)?;
            }
            if pause == Pause::Expired {
                return Err(timed_out(&self.hub, awaited.sequence, stage, timeout));
            }
        }
    }

    #[inline(always)]
    fn advance(&mut self, call: &str) -> Result<Claim> {
        let Some(item) = self.cursor.front.take() else {
            bail!(State, "{}: there is no batch to {call}; call front first", self.hub.core.segment.label);
        };
        self.cursor.pass(&self.hub, item);
        Ok(item.claim)
    }

    /// Gives the front batch's slot back to the producers. It is refused while the bound stream captures a graph.
    #[inline(always)]
    pub fn pop(&mut self) -> Result<()> {
        if self.hub.transfer().is_some() {
            return self.pop_on_device();
        }
        let claim = self.advance("pop")?;
        self.hub.give_back_on_cpu(claim.slot);
        Ok(())
    }

    #[inline(never)]
    fn pop_on_device(&mut self) -> Result<()> {
        self.hub.transfer().map_or(Ok(()), Transfer::check_pop)?;
        self.advance("pop").map(|claim| self.hub.give_back(claim.slot))
    }

    /// Moves on as `pop` does, but keeps the batch.
    pub fn take(&mut self) -> Result<HeldBatch> {
        Ok(HeldBatch { claim: self.advance("take")?, hub: self.hub.clone() })
    }

    /// As `take`, but a shared slot gets a mapping of its own. `show` is told where each column is from now on.
    pub fn take_mapped(&mut self, show: impl FnMut(usize, stoker_array)) -> Result<MappedBatch> {
        let mapped = self.cursor.front.map(|item| MappedBatch::new(&self.hub, item.claim, show)).transpose()?;
        self.advance("take")?;
        Ok(mapped.expect("a batch was at the front"))
    }

    /// Pins the slots of a shared queue on the CPU, for the caller's own copies to `device`.
    pub fn pin(&mut self, device: &Device) -> Result<()> {
        self.hub.pin(device)
    }
}

impl Cursor {
    /// The usual case of `look`, in a straight line: on the CPU, with nothing to tell, the next batch is ready.
    #[inline(always)]
    fn glance(&mut self, hub: &Hub) -> Result<Option<Claim>> {
        let usual = self.front.is_none() && self.ended.is_none() && hub.transfer().is_none();
        if !usual || hub.core.has_notices.load(Relaxed) {
            return Ok(None);
        }
        hub.core.take_ready().map_or(Ok(None), |item| self.accept(hub, item))
    }

    /// Whether to stop waiting for a number that nobody has: under redo when no producer could take it, or when a
    /// producer has failed, since the others then leave.
    fn gives_up(
        &mut self,
        segment: &Segment,
        awaited: Claim,
        stage: Option<Stage>,
        pause: Pause,
        timeout: Timeout,
    ) -> bool {
        let failed = segment.ring().failure().is_some();
        let unclaimed = matches!(stage, Some(Stage::Free | Stage::Redo)) && (segment.redo || failed);
        let nobody = unclaimed && segment.willing_producers() == 0;
        if !(nobody || (unclaimed && failed)) {
            self.deserted = None;
            return false;
        }
        self.deserted.take_if(|(ticket, _)| *ticket != awaited.ticket);
        let for_long =
            self.deserted.get_or_insert_with(|| (awaited.ticket, Instant::now())).1.elapsed() >= DESERTED_TIME;
        match failed {
            true => for_long || segment.producers() == 0,
            false => pause == Pause::Expired || (for_long && timeout.is_none()),
        }
    }

    /// Puts a batch at the front, and moves past anything else.
    #[inline(always)]
    fn accept(&mut self, hub: &Hub, item: Item) -> Result<Option<Claim>> {
        if let Content::Batch { .. } = item.content {
            self.front = Some(item);
            return Ok(Some(item.claim));
        }
        self.pass_over(hub, item).map(|()| None)
    }

    fn look(&mut self, hub: &Hub) -> Result<Look> {
        let core = &*hub.core;
        if let Some(Item { claim, .. }) = self.front {
            let shown = hub.transfer().map_or(Ok(true), |transfer| transfer.can_show(claim.slot))?;
            return Ok(if shown { Look::Batch(claim) } else { Look::Waiting(claim, None) });
        }
        loop {
            // A reset discards the end of an epoch along with the batches behind it.
            if self.ended.take().is_some_and(|ticket| ticket >= core.floor.load(Acquire)) {
                return Err(Error::new(Status::End, "the epoch has ended"));
            }
            if core.has_notices.load(Relaxed) {
                core.take_notice(self.passed.max(core.floor.load(Acquire))).map_or(Ok(()), Err)?;
            }
            match hub.next()? {
                Arrival::Item(item) => {
                    if let Some(claim) = self.accept(hub, item)? {
                        return Ok(Look::Batch(claim));
                    }
                }
                Arrival::Pending(claim, stage) => return Ok(Look::Waiting(claim, Some(stage))),
                Arrival::Copying(claim) => return Ok(Look::Waiting(claim, None)),
                arrival @ (Arrival::Failed | Arrival::Closed) => return Err(self.ending(hub, arrival)),
            }
        }
    }

    #[inline(always)]
    fn pass(&mut self, hub: &Hub, item: Item) {
        self.ended = item.last.then_some(item.claim.ticket);
        self.passed = item.claim.ticket + 1;
        let delivery = &hub.core.segment.header().statistics.delivery.0;
        delivery.oldest.store(self.passed, Relaxed);
        match item.content {
            Content::Batch { bytes } => {
                delivery.batches.add(1);
                delivery.bytes.add(bytes);
            }
            Content::Skipped => delivery.skipped.add(1),
            Content::Lost => delivery.lost.add(1),
        }
    }

    /// Moves past a ticket that carries no batch.
    #[cold]
    fn pass_over(&mut self, hub: &Hub, item: Item) -> Result<()> {
        self.pass(hub, item);
        hub.give_back(item.claim.slot);
        if item.content == Content::Lost { hub.core.explain_loss(item.claim) } else { Ok(()) }
    }

    #[cold]
    fn ending(&mut self, hub: &Hub, arrival: Arrival) -> Error {
        let (core, segment) = (&hub.core, &hub.core.segment);
        let failure = segment.ring().failure().map(|(ticket, _)| ticket).filter(|_| matches!(arrival, Arrival::Failed));
        match failure {
            Some(ticket) if self.failure_told.replace(ticket) != failure => {
                let sequence = core.keeper.claim_of(segment.ring(), core.keeper.head()).sequence;
                error!(
                    Peer,
                    "{}: a producer failed at sequence {sequence}: {}",
                    segment.label,
                    failure::message(segment)
                )
            }
            _ => core.take_notice(u64::MAX).unwrap_or_else(|| error!(Closed, "{} is closed", segment.label)),
        }
    }
}

fn blame(hub: &Hub, stage: Option<Stage>) -> Blame {
    match stage {
        None => Blame::Copy,
        Some(Stage::Unoffered) if !hub.core.has_strays.load(Relaxed) => {
            hub.core.segment.header().statistics.blame_for_full()
        }
        Some(_) => Blame::Producers,
    }
}

#[cold]
fn timed_out(hub: &Hub, sequence: u64, stage: Option<Stage>, timeout: Timeout) -> Error {
    let segment = &hub.core.segment;
    let why = std::fmt::from_fn(|f| match (blame(hub, stage), stage) {
        (Blame::Copy, _) if hub.transfer().is_some_and(Transfer::is_put_off) => {
            f.write_str("the copy to the device, which waits for a graph capture to end")
        }
        (Blame::Copy, _) => f.write_str("the copy to the device"),
        (Blame::Consumer, _) => f.write_str("the consumer: it holds every slot, so release a batch that was taken"),
        (_, Some(Stage::Writing { seat })) => write!(f, "the producers: {} is still writing it", hub.core.who(seat)),
        (_, Some(Stage::Redo)) => {
            f.write_str("the producers: the one that had it has gone, and no other has reserved it yet")
        }
        _ => write!(f, "the producers: none has reserved it (open producers: {})", segment.producers()),
    });
    let milliseconds = timeout.unwrap_or(Duration::MAX).as_millis();
    error!(
        Timeout,
        "{}: sequence {sequence} did not come within {milliseconds} ms; the slow stage is {why}", segment.label
    )
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let (Some(transfer), Some(front)) = (self.hub.transfer(), self.cursor.front) {
            transfer.leave_front(front.claim.slot);
        }
        // The host may destroy its stream now. Unbinding cannot fail.
        let _ = self.hub.bind(None);
        *self.hub.cursor.lock() = Some(std::mem::take(&mut self.cursor));
    }
}
