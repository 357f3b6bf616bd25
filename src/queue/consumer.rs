//! The endpoint that receives batches. The [parent module](super) lists the steps that a batch takes to get here.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

use super::batch::{self, Batch};
use super::cursor::Cursor;
use super::held::HeldBatch;
use super::host_queue::{Dequeued, HostQueue, Payload};
use super::mapped::MappedBatch;
use super::observer::{Observer, QueueRef};
use super::pipeline::Pipeline;
use super::registry;
use super::ring::{Claim, Next, TicketState};
use super::statistics::Bottleneck;
use super::uploader::Uploader;
use super::waiter::{Backoff, Pause, WaitRecorder, Waiter};
use crate::abi::stoker_array;
use crate::device::{Device, Stream};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::Timeout;

/// A queue has one consumer at a time. The next one continues where the last was dropped.
pub struct Consumer {
    pipeline: Arc<Pipeline>,
    observer: Observer,
    cursor: Cursor,
    backoff: Backoff,
}

impl Consumer {
    /// Waits for the queue to exist in this process.
    pub fn open(device: Option<&str>, name: &str, timeout: Timeout) -> Result<Self> {
        let queue = registry::open(device, name, timeout, false)?;
        let QueueRef::Local(pipeline) = queue.clone() else { unreachable!("a remote queue was not asked for") };
        let Some(cursor) = pipeline.cursor.lock().take() else {
            bail!(Exists, "{} has a consumer already; release that one first", pipeline.host.segment.label);
        };
        Ok(Self { pipeline, observer: Observer::new(queue), cursor, backoff: Backoff::from_flags() })
    }

    /// Gives the queue's name, state and statistics, and resets it.
    pub(crate) fn observer(&self) -> &Observer {
        &self.observer
    }

    /// Fails unless the queue has this many columns.
    #[inline(always)]
    pub(crate) fn check_column_count(&self, count: usize) -> Result<()> {
        batch::check_count(&self.pipeline.host.segment, count)
    }

    /// Sets the stream that reads the batches, so that the host waits for neither an upload nor a slot's reuse.
    pub(crate) fn bind(&mut self, stream: Option<Stream>) -> Result<()> {
        self.pipeline.bind(stream)
    }

    /// Pins the slots of a shared queue on the CPU, for the caller's own copies to `device`.
    pub(crate) fn pin(&mut self, device: &Device) -> Result<()> {
        self.pipeline.pin(device)
    }

    /// Returns the oldest batch, the same one until `pop` or `take`. The end of an epoch is an `Err` with `End`.
    #[inline(always)]
    pub fn front(&mut self, timeout: Timeout) -> Result<Batch<'_>> {
        let claim = match self.take_ready()? {
            Some(claim) => claim,
            None => self.wait_for_batch(timeout)?,
        };
        Ok(self.pipeline.host.batch(claim))
    }

    /// The fast path of `front`: the queue is on the CPU, there is nothing to report, and the next batch is committed.
    #[inline(always)]
    fn take_ready(&mut self) -> Result<Option<Claim>> {
        let (cursor, pipeline) = (&mut self.cursor, &*self.pipeline);
        let applies = cursor.front.is_none() && cursor.epoch_end.is_none() && pipeline.uploader().is_none();
        if !applies || pipeline.host.has_death_notices.load(Relaxed) {
            return Ok(None);
        }
        pipeline.host.take_ready().map_or(Ok(None), |item| move_to_front(cursor, pipeline, item))
    }

    /// The general path of `front`: it polls, and pauses until a poll gives a batch or an error.
    #[inline(never)]
    fn wait_for_batch(&mut self, timeout: Timeout) -> Result<Claim> {
        let (cursor, pipeline) = (&mut self.cursor, &*self.pipeline);
        let (host, segment) = (&*pipeline.host, &pipeline.host.segment);
        let waits = &segment.header().statistics.delivery.0.waits;
        let recorder = WaitRecorder { waits, span: "queue.wait_for_batch", among_producers: false };
        let mut waiter =
            Waiter::new(segment, pipeline.consumer_event_count(), &mut self.backoff, Some(recorder), timeout);
        let (mut pause, mut gave_up) = (Pause::Brief, false);
        loop {
            let (awaited, state) = match poll(cursor, pipeline)? {
                Next::Ready(claim) => return Ok(claim),
                Next::Pending(claim, state) => (claim, state),
                Next::Failed => return Err(failed(cursor, host)),
                Next::Closed => return Err(closed(host)),
            };
            if gave_up {
                host.take_last_producer_death().map_or(Ok(()), Err)?;
            }
            if pause == Pause::Expired {
                return Err(timed_out(pipeline, awaited.sequence, state, timeout));
            }
            self.observer.check_interrupt()?;
            if host.has_voided_writers.load(Relaxed) {
                host.reclaim_slots();
            }
            if state == TicketState::Uploading {
                pipeline.poll_uploads_during_sleep(&mut waiter);
            } else if host.has_death_notices.load(SeqCst) {
                host.take_death_notice(u64::MAX).map_or(Ok(()), Err)?;
            }
            pause = waiter.pause(|| bottleneck(host, state));
            gave_up = pause != Pause::Brief && cursor.should_give_up(segment, awaited, state, pause, timeout);
            if gave_up {
                host.give_up(awaited);
            }
        }
    }

    /// Gives the front batch's slot back to the producers. It is refused while the bound stream captures a graph.
    #[inline(always)]
    pub fn pop(&mut self) -> Result<()> {
        if self.pipeline.uploader().is_some() {
            return self.pop_on_device();
        }
        let claim = self.remove_front("pop")?;
        self.pipeline.cpu_stream.release_slot(&self.pipeline.host, claim.slot);
        Ok(())
    }

    #[inline(never)]
    fn pop_on_device(&mut self) -> Result<()> {
        self.pipeline.uploader().map_or(Ok(()), Uploader::check_pop)?;
        self.remove_front("pop").map(|claim| self.pipeline.release_slot(claim.slot))
    }

    /// Moves on as `pop` does, but keeps the batch.
    pub(crate) fn take(&mut self) -> Result<HeldBatch> {
        Ok(HeldBatch { claim: self.remove_front("take")?, pipeline: self.pipeline.clone() })
    }

    /// As `take`, but a shared slot gets a mapping of its own. `on_column` receives each column at its new address.
    pub(crate) fn take_mapped(&mut self, on_column: impl FnMut(usize, stoker_array)) -> Result<MappedBatch> {
        let mapped =
            self.cursor.front.map(|item| MappedBatch::new(&self.pipeline, item.claim, on_column)).transpose()?;
        self.remove_front("take")?;
        Ok(mapped.expect("a batch was at the front"))
    }

    #[inline(always)]
    fn remove_front(&mut self, call: &str) -> Result<Claim> {
        let segment = &self.pipeline.host.segment;
        let Some(item) = self.cursor.front.take() else {
            bail!(State, "{}: there is no batch to {call}; call front first", segment.label);
        };
        self.cursor.advance(segment, item);
        Ok(item.claim)
    }
}

/// Tries once, without waiting, to have a readable batch at the front. An epoch's end, a producer's death and a lost
/// batch are each returned once, as an error, at their place in the order.
fn poll(cursor: &mut Cursor, pipeline: &Pipeline) -> Result<Next<Claim>> {
    let (host, uploader) = (&*pipeline.host, pipeline.uploader());
    if let Some(Dequeued { claim, .. }) = cursor.front {
        let is_readable = uploader.map_or(Ok(true), |uploader| uploader.is_still_readable(claim.slot))?;
        return Ok(if is_readable { Next::Ready(claim) } else { Next::Pending(claim, TicketState::Uploading) });
    }
    loop {
        // A reset discards the end of an epoch along with the batches behind it.
        if cursor.epoch_end.take().is_some_and(|ticket| ticket >= host.reset_ticket.load(Acquire)) {
            return Err(Error::new(Status::End, "the epoch has ended"));
        }
        if host.has_death_notices.load(Relaxed) {
            host.take_death_notice(cursor.next_ticket.max(host.reset_ticket.load(Acquire))).map_or(Ok(()), Err)?;
        }
        let next = match uploader {
            Some(uploader) => uploader.take()?,
            None => host.take(|slot, column| host.host_address(slot, column)),
        };
        if let Next::Ready(item) = next
            && move_to_front(cursor, pipeline, item)?.is_none()
        {
            continue;
        }
        return Ok(next.map(|item| item.claim));
    }
}

/// Puts a batch at the front. A ticket that carries no batch is skipped, and gives `None`.
#[inline(always)]
fn move_to_front(cursor: &mut Cursor, pipeline: &Pipeline, item: Dequeued) -> Result<Option<Claim>> {
    if let Payload::Batch { .. } = item.payload {
        cursor.front = Some(item);
        return Ok(Some(item.claim));
    }
    skip(cursor, pipeline, item).map(|()| None)
}

#[cold]
fn skip(cursor: &mut Cursor, pipeline: &Pipeline, item: Dequeued) -> Result<()> {
    cursor.advance(&pipeline.host.segment, item);
    pipeline.release_slot(item.claim.slot);
    if item.payload == Payload::Lost { pipeline.host.explain_loss(item.claim) } else { Ok(()) }
}

/// The producer's message the first time, and `Closed` after that.
#[cold]
fn failed(cursor: &mut Cursor, host: &HostQueue) -> Error {
    let segment = &host.segment;
    match segment.ring().failure() {
        Some((ticket, _)) if cursor.reported_failure.replace(ticket) != Some(ticket) => {
            let sequence = host.ring_owner.claim_of(segment.ring(), host.ring_owner.head()).sequence;
            error!(Peer, "{}: a producer failed at sequence {sequence}: {}", segment.label, segment.failure_message())
        }
        _ => closed(host),
    }
}

/// Each death that has not been reported yet, and `Closed` after those.
#[cold]
fn closed(host: &HostQueue) -> Error {
    host.take_death_notice(u64::MAX).unwrap_or_else(|| error!(Closed, "{} is closed", host.segment.label))
}

fn bottleneck(host: &HostQueue, state: TicketState) -> Bottleneck {
    match state {
        TicketState::Uploading => Bottleneck::Copy,
        TicketState::Unoffered if !host.has_voided_writers.load(Relaxed) => {
            host.segment.header().statistics.bottleneck_when_full()
        }
        _ => Bottleneck::Producers,
    }
}

#[cold]
fn timed_out(pipeline: &Pipeline, sequence: u64, state: TicketState, timeout: Timeout) -> Error {
    let (host, segment) = (&pipeline.host, &pipeline.host.segment);
    let why = std::fmt::from_fn(|f| match (bottleneck(host, state), state) {
        (Bottleneck::Copy, _) if pipeline.uploader().is_some_and(Uploader::is_deferred) => {
            f.write_str("the copy to the device, which waits for a graph capture to end")
        }
        (Bottleneck::Copy, _) => f.write_str("the copy to the device"),
        (Bottleneck::Consumer, _) => {
            f.write_str("the consumer: it holds every slot, so release a batch that was taken")
        }
        (_, TicketState::Writing { process }) => {
            write!(f, "the producers: {} is still writing it", host.describe_producer(process))
        }
        (_, TicketState::Redo) => {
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
        if let (Some(uploader), Some(front)) = (self.pipeline.uploader(), self.cursor.front) {
            uploader.end_reads_on_bound_stream(front.claim.slot);
        }
        // The host may destroy its stream now. Unbinding cannot fail.
        let _ = self.pipeline.bind(None);
        *self.pipeline.cursor.lock() = Some(std::mem::take(&mut self.cursor));
    }
}
