//! Batches on their way to an accelerator.
//!
//! Host slot *n* is copied to device slot *n*, so a committed batch can always be copied at once. Two waits keep
//! that safe: the consumer's work waits for the slot's `copied` event, and the slot's next copy for its `consumed`
//! event. The host slot goes back to the producers when its copy has ended and the consumer has let go.

mod engine;
mod gate;
mod memory;
mod uploads;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use self::gate::{Gate, Sweeps};
use self::memory::Memory;
use self::uploads::{Flight, Upload};
use super::core::{Arrival, Content, Core, Item};
use super::hub::follow;
use super::options::Options;
use crate::device::{CAPTURE_POLL, Device, Event, Stream};
use crate::error::{Error, Result, bail};
use crate::sys::lock::Mutex;
use crate::sys::thread::Joinable;
use crate::sys::{Timeout, fault};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Copy {
    /// None is due, or it has ended.
    #[default]
    Landed,
    Waiting,
    /// A thread is queueing it.
    Issuing,
    Issued,
}

/// How the consumer's work on a slot is ordered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Readers {
    #[default]
    None,
    OnBoundStream,
    Anywhere,
}

#[derive(Default)]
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
    /// The uploads that are `Waiting`, and those that are `Issued`, in the order of the copy stream.
    to_issue: VecDeque<Upload>,
    flights: VecDeque<Flight>,
    /// Whether one is `Issuing`. One at a time is, which keeps their order.
    is_issuing: bool,
    /// How many flights, from the first, the copy thread must see to their end.
    watched: usize,
    latest_end: Option<Instant>,
    slots: Vec<Slot>,
    /// How many slots have been given back before their copies landed.
    overdue: usize,
    /// Those of this process that wait for a slot.
    sleeping_producers: usize,
    bound: Option<Stream>,
    sweeps: Sweeps,
    /// What the slots must outlive, if their own events are not enough.
    last_sweep: Option<Result<Event>>,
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
    pub(super) fn start(core: &Arc<Core>, device: &Device, options: &Options<'_>) -> Result<(Arc<Self>, Joinable)> {
        let capacity = core.segment.layout.capacity;
        let event = || device.create_event();
        let events = |_| Ok(Events { copied: event()?, consumed: [event()?, event()?] });
        let stream = device.create_stream()?;
        let transfer = Arc::new(Self {
            memory: Memory::new(&core.segment, &stream, options)?,
            state: Mutex::new(State { slots: (0..capacity).map(|_| Slot::default()).collect(), ..State::default() }),
            events: (0..capacity).map(events).collect::<Result<_>>()?,
            stream,
            core: core.clone(),
        });
        let served = transfer.clone();
        let thread = Joinable::start(c"stoker-copy", move || engine::run(&served));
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
                let slot = item.claim.slot;
                let columns = self.core.views.get(slot).iter().zip(&self.core.on_host);
                let bytes = columns.filter(|(_, on_host)| !**on_host).map(|(array, _)| array.size as u64).sum();
                state.slots[slot as usize].copy = Copy::Waiting;
                state.to_issue.push_back(Upload { slot, bytes });
            }
            state.arrivals.push_back(item);
        }
    }

    /// Wakes the consumer. The state's lock orders what has changed against its arming of the bell.
    fn announce(&self) {
        self.core.segment.ring_bell(&self.core.segment.uploaded);
    }

    /// The state is locked, which orders this as it does `announce`.
    fn wake_copy_thread(&self) {
        self.core.segment.ring_bell(&self.core.segment.header().filled);
    }

    /// Closes the queue. The consumer is told why, and the copy thread logs it.
    #[cold]
    fn fail(&self, state: &mut State, error: Error) {
        let label = &self.core.segment.label;
        state.error.get_or_insert_with(|| error.on(format_args!("{label}: the copy to the device failed")));
        self.core.close();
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
        let (label, copied) = (&self.core.segment.label, &self.events[number as usize].copied);
        let is_ordered = match (state.slots[number as usize].copy, &state.error, &state.bound) {
            (Copy::Landed, ..) => true,
            (_, Some(_), _) | (Copy::Issuing, ..) => false,
            (Copy::Waiting, ..) => self.ask_for_upload(state).map(|()| false)?,
            (Copy::Issued, None, Some(_)) if fault::skipped("queue.wait_copied") => true,
            (Copy::Issued, None, Some(stream)) if stream.try_wait(copied).map_err(|error| error.on(label))? => true,
            (Copy::Issued, ..) => {
                state.watched == 0 && self.land(state) && state.slots[number as usize].copy == Copy::Landed
            }
        };
        if !is_ordered {
            return state.error.clone().map_or(Ok(false), Err);
        }
        let slot = &mut state.slots[number as usize];
        // A gate here is that of an earlier consumer, whose stream we no longer have.
        let alone = state.bound.is_some() && slot.readers != Readers::Anywhere && matches!(slot.gate, Gate::Open);
        slot.readers = if alone { Readers::OnBoundStream } else { Readers::Anywhere };
        Ok(true)
    }

    /// For a consumer whose next batch is the first waiting upload. It fails if only that consumer could let it begin.
    fn ask_for_upload(&self, state: &mut State) -> Result<()> {
        match self.sweep_if_needed(state) {
            Ok(true) => self.wake_copy_thread(),
            Ok(false) => {}
            Err(error) => self.fail(state, error),
        }
        if self.awaits_capture(state) && state.bound.as_ref().is_some_and(Stream::is_capturing) {
            bail!(
                State,
                "{}: its stream is capturing a graph, and the next batch cannot be uploaded before that has ended; \
                 end the capture first",
                self.core.segment.label
            );
        }
        Ok(())
    }

    /// For a thread that is about to sleep until an upload has ended. It says for how long that may be.
    pub(super) fn before_sleep(&self) -> Timeout {
        let state = &mut *self.state.lock();
        self.hand_over(state);
        (state.sweeps.is_put_off && state.is_held_up()).then_some(CAPTURE_POLL)
    }

    /// Whether the next upload waits for a graph capture to end.
    pub(super) fn is_put_off(&self) -> bool {
        self.awaits_capture(&self.state.lock())
    }

    /// Fails if the consumer's work has only been captured, since the slot would be reused before that runs.
    pub(super) fn check_pop(&self) -> Result<()> {
        if self.state.lock().bound.as_ref().is_some_and(Stream::is_capturing) {
            bail!(
                State,
                "{}: its stream is capturing a graph, whose work has not run; pop after the graph's launch, or take \
                 the batch and hold it for as long as the graph reads it",
                self.core.segment.label
            );
        }
        Ok(())
    }

    /// Makes another stream than the bound one wait for the copy of a slot that is out.
    pub(super) fn order_after_upload(&self, slot: u32, stream: &Stream) -> Result<()> {
        let has_landed = self.state.lock().slots[slot as usize].copy == Copy::Landed;
        if has_landed { Ok(()) } else { stream.wait(&self.events[slot as usize].copied) }
    }

    pub(super) fn give_back(&self, slot: u32) {
        self.take_back(&mut self.state.lock(), slot);
    }

    fn take_back(&self, state: &mut State, number: u32) {
        self.close_gate(state, number);
        let slot = &mut state.slots[number as usize];
        if slot.copy == Copy::Landed {
            return self.core.offer(number);
        }
        slot.given_back = true;
        state.overdue += 1;
        match slot.copy {
            Copy::Waiting => self.cancel(state, number),
            _ if state.watched == 0 => _ = self.land(state),
            _ => {}
        }
        self.hand_over_if_overdue(state);
    }

    pub(super) fn bind(&self, stream: Option<Stream>) -> Result<()> {
        let mut state = self.state.lock();
        match &stream {
            Some(stream) => follow(state.bound.as_ref(), stream)?,
            None => {
                let State { slots, bound, .. } = &mut *state;
                for slot in slots.iter_mut().filter(|slot| slot.readers != Readers::None) {
                    slot.readers = Readers::Anywhere;
                    bound.iter().for_each(Stream::stay_visible);
                }
            }
        }
        let _previous = std::mem::replace(&mut state.bound, stream);
        drop(state);
        Ok(())
    }

    /// For a consumer that leaves with a batch at its front, on which it can queue no more work.
    pub(super) fn leave_front(&self, slot: u32) {
        let state = &mut *self.state.lock();
        if state.slots[slot as usize].readers == Readers::OnBoundStream {
            self.close_gate(state, slot);
        }
    }

    pub(super) fn reset(&self, sequence: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        let batches = state.arrivals.iter().filter(|item| matches!(item.content, Content::Batch { .. })).count();
        let voided = self.core.reset(sequence, batches as u64)?;
        let arrived = std::mem::take(&mut state.arrivals).into_iter().map(|item| item.claim.slot);
        state.to_issue.clear();
        arrived.chain(voided).for_each(|slot| self.take_back(state, slot));
        Ok(())
    }

    /// Brings the statistics up to date with the uploads that nobody has watched.
    pub(super) fn count_uploads(&self) {
        self.land(&mut self.state.lock());
    }

    /// How many committed batches are on their way to the device. Those that wait for the consumer to ask are not.
    pub(super) fn copies_left(&self) -> usize {
        let state = &mut *self.state.lock();
        self.pull(state);
        self.land(state);
        let awaits_consumer = state.is_held_up() && self.stream.device().has_captures();
        let waiting = if awaits_consumer { 0 } else { state.to_issue.len() };
        if state.error.is_some() { 0 } else { waiting + usize::from(state.is_issuing) + state.flights.len() }
    }

    /// Makes the thread end, and free the slots once the device has let go of them. False if a graph capture must end
    /// before that.
    pub(super) fn stop(self: Arc<Self>) -> bool {
        let (core, mut state) = (self.core.clone(), self.state.lock());
        state.last_sweep = self.needs_last_sweep(&state).then(|| self.stream.device().sweep());
        let fences =
            state.slots.iter().filter_map(|slot| if let Gate::PutOff(fence) = &slot.gate { Some(fence) } else { None });
        let is_put_off = fences.chain(state.last_sweep.iter().flatten()).any(Event::awaits_capture);
        state.stopping = true;
        drop(state);
        drop(self);
        core.segment.wake(&core.segment.header().filled);
        !is_put_off
    }
}
