//! Batches on their way to an accelerator.
//!
//! Host slot *n* is copied to device slot *n*, so a committed batch can always be copied at once. Two waits keep
//! that safe: the consumer's work waits for the slot's `copied` event, and the slot's next copy for its `consumed`
//! event. The host slot goes back to the producers when its copy has ended and the consumer has let go.

mod engine;
mod memory;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::memory::Memory;
use super::core::{Arrival, Content, Core, Item};
use super::hub::follow;
use super::options::Options;
use crate::device::{Device, Event, Stream};
use crate::error::{Error, Result};
use crate::sys::fault;
use crate::sys::lock::Mutex;
use crate::sys::thread::Running;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Copy {
    /// None is due, or it has ended.
    #[default]
    Landed,
    Waiting,
    Issued,
}

/// What the next copy into a device slot must wait for.
#[derive(Clone, Copy, Default)]
enum Gate {
    #[default]
    Open,
    Consumed,
    /// A synchronisation of the whole device that begins after this many have.
    Device(u64),
}

/// How the consumer's work on a slot is ordered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Readers {
    #[default]
    None,
    OnBoundStream,
    Anywhere,
}

#[derive(Clone, Default)]
struct Slot {
    copy: Copy,
    gate: Gate,
    readers: Readers,
    given_back: bool,
    /// Which `consumed` event is recorded next. The other may be what the copy in flight waits for.
    turn: usize,
}

struct Events {
    copied: Event,
    consumed: [Event; 2],
}

#[derive(Default)]
struct State {
    /// Taken from the ring and not yet delivered.
    arrivals: VecDeque<Item>,
    /// The slots whose copies are `Waiting`.
    to_issue: VecDeque<u32>,
    slots: Vec<Slot>,
    /// How many slots' copies have not landed, and how many of those slots have been given back.
    unlanded: usize,
    overdue: usize,
    bound: Option<Stream>,
    device_synchronizations: u64,
    error: Option<Error>,
    stopping: bool,
}

pub(super) struct Transfer {
    state: Mutex<State>,
    events: Box<[Events]>,
    stream: Stream,
    /// Before `core`, since it may have pinned that one's pages.
    memory: Memory,
    core: Arc<Core>,
}

impl Transfer {
    pub(super) fn start(core: &Arc<Core>, device: &Device, options: &Options<'_>) -> Result<(Arc<Self>, Running)> {
        let capacity = core.segment.layout.capacity;
        let event = || device.create_event();
        let events = |_| Ok(Events { copied: event()?, consumed: [event()?, event()?] });
        let stream = device.create_stream()?;
        let transfer = Arc::new(Self {
            memory: Memory::new(&core.segment, &stream, options)?,
            state: Mutex::new(State { slots: vec![Slot::default(); capacity], ..State::default() }),
            events: (0..capacity).map(events).collect::<Result<_>>()?,
            stream,
            core: core.clone(),
        });
        let served = transfer.clone();
        let thread = Running::start(c"stoker-copy", move || engine::run(&served));
        Ok((transfer, thread.map_err(|cause| Error::io("cannot start its copy thread", &cause))?))
    }

    /// Whether batches take an extra copy on the host, because the shared slots could not be pinned.
    pub(super) fn is_staged(&self) -> bool {
        self.memory.is_staged()
    }

    /// Moves every settled ticket from the ring to `arrivals`, and returns what stands after them.
    fn pull(&self, state: &mut State) -> Arrival {
        let place = |slot, column: usize| match self.core.on_host[column] {
            true => self.core.host_address(slot, column),
            false => self.memory.device_address(slot, column),
        };
        loop {
            let item = match self.core.take(place) {
                Arrival::Item(item) => item,
                after => return after,
            };
            if let Content::Batch { .. } = item.content {
                state.slots[item.claim.slot as usize].copy = Copy::Waiting;
                state.to_issue.push_back(item.claim.slot);
                state.unlanded += 1;
            }
            state.arrivals.push_back(item);
        }
    }

    /// What comes next for the consumer.
    pub(super) fn next(&self) -> Result<Arrival> {
        let state = &mut *self.state.lock();
        let after = self.pull(state);
        let Some(&item) = state.arrivals.front() else { return state.error.clone().map_or(Ok(after), Err) };
        if matches!(item.content, Content::Batch { .. }) && !self.order_readers(state, item.claim.slot)? {
            return Ok(Arrival::Copying(item.claim));
        }
        state.arrivals.pop_front();
        Ok(Arrival::Item(item))
    }

    /// Whether the front batch can be shown again. It cannot if its stream was unbound before its copy ended.
    pub(super) fn can_show(&self, slot: u32) -> Result<bool> {
        self.order_readers(&mut self.state.lock(), slot)
    }

    /// Makes the consumer's coming work safe to read a slot, or returns false if it must wait.
    fn order_readers(&self, state: &mut State, number: u32) -> Result<bool> {
        let slot = &mut state.slots[number as usize];
        match (slot.copy, &state.error, &state.bound) {
            (Copy::Landed, ..) => {}
            (_, Some(error), _) => return Err(error.clone()),
            (Copy::Issued, None, Some(_)) if fault::skipped("queue.wait_copied") => {}
            (Copy::Issued, None, Some(stream)) => {
                stream
                    .wait(&self.events[number as usize].copied)
                    .map_err(|error| error.on(&self.core.segment.label))?;
            }
            _ => return Ok(false),
        }
        let ordered = state.bound.is_some() && slot.readers != Readers::Anywhere;
        slot.readers = if ordered { Readers::OnBoundStream } else { Readers::Anywhere };
        Ok(true)
    }

    /// Makes another stream than the bound one wait for the copy of a slot that is out.
    pub(super) fn precede(&self, slot: u32, stream: &Stream) -> Result<()> {
        let has_landed = self.state.lock().slots[slot as usize].copy == Copy::Landed;
        if has_landed { Ok(()) } else { stream.wait(&self.events[slot as usize].copied) }
    }

    pub(super) fn give_back(&self, slot: u32) {
        self.take_back(&mut self.state.lock(), slot);
    }

    fn take_back(&self, state: &mut State, number: u32) {
        let slot = &mut state.slots[number as usize];
        let consumed = &self.events[number as usize].consumed[slot.turn];
        slot.gate = match (std::mem::take(&mut slot.readers), &state.bound) {
            (Readers::None, _) => slot.gate,
            (Readers::OnBoundStream, Some(stream)) if stream.record(consumed).is_ok() => Gate::Consumed,
            _ => Gate::Device(state.device_synchronizations),
        };
        if slot.copy == Copy::Landed {
            self.core.offer(number);
        } else {
            slot.given_back = true;
            state.overdue += 1;
        }
    }

    fn land(&self, state: &mut State, number: u32) {
        let slot = &mut state.slots[number as usize];
        slot.copy = Copy::Landed;
        state.unlanded -= 1;
        if std::mem::take(&mut slot.given_back) {
            state.overdue -= 1;
            self.core.offer(number);
        }
    }

    /// Tells the statistics whether producers are waiting on the copy itself.
    fn note_lateness(&self, late: bool) {
        self.core.segment.header().statistics.copies.0.late.store(late.into(), Relaxed);
    }

    pub(super) fn bind(&self, stream: Option<Stream>) -> Result<()> {
        let mut state = self.state.lock();
        match &stream {
            Some(stream) => follow(state.bound.as_ref(), stream)?,
            None => {
                let out = state.slots.iter_mut().filter(|slot| slot.readers != Readers::None);
                out.for_each(|slot| slot.readers = Readers::Anywhere);
            }
        }
        let _previous = std::mem::replace(&mut state.bound, stream);
        drop(state);
        Ok(())
    }

    pub(super) fn reset(&self, sequence: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        let batches = state.arrivals.iter().filter(|item| matches!(item.content, Content::Batch { .. })).count();
        let voided = self.core.reset(sequence, batches as u64)?;
        let arrived = std::mem::take(&mut state.arrivals).into_iter().map(|item| item.claim.slot);
        arrived.chain(voided).for_each(|slot| self.take_back(state, slot));
        Ok(())
    }

    /// How many committed batches have not reached the device, and still can.
    pub(super) fn copies_left(&self) -> usize {
        let state = &mut *self.state.lock();
        self.pull(state);
        if state.error.is_some() { 0 } else { state.unlanded }
    }

    /// Makes the thread end, and free the slots once the device has let go of them.
    pub(super) fn stop(self: Arc<Self>) {
        let core = self.core.clone();
        self.state.lock().stopping = true;
        drop(self);
        core.segment.wake(&core.segment.header().filled);
    }
}
