//! What must hold whatever a worker leaves in a shared queue's memory. The queue is never published, so no other
//! process can reach it.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::hub::Hub;
use super::layout::{COLUMN_WORDS, Layout};
use super::ledger::Death;
use super::names::Registration;
use super::ring::Stage;
use super::segment::{Label, Segment};
use super::sharing::rendezvous::unique_number;
use super::statistics::describe;
use super::{Batch, Consumer, HeldBatch, Options, Producer, QueueState};
use crate::array::Array;
use crate::dtype::Dtype;
use crate::error::{Result, Status};
use crate::sys::Timeout;
use crate::sys::map::Map;

const POLL: Timeout = Some(Duration::ZERO);
const COLUMN_BYTES: [usize; 2] = [8, 100];

/// An owner's greeting.
pub fn handshake(bytes: &[u8]) {
    if let Some(state) = serde_json::from_slice(bytes).ok().as_ref().and_then(QueueState::from_json) {
        assert_eq!(QueueState::from_json(&state.to_json()), Some(state));
    }
}

/// The first byte shapes a queue. Each later letter is a step, with its operands after it: see `Scene::step`.
pub fn segment(mut script: &[u8]) {
    let shape = byte(&mut script);
    let mut options = Options::new(Some("cpu"), &COLUMN_BYTES);
    (options.shared, options.capacity, options.redo) = (true, usize::from(shape % 8).max(1), shape & 8 != 0);
    let device = options.open_device().unwrap();
    let label = Label { name: format!("exercise-{:x}", unique_number()), device: device.to_string() };
    let hub = Arc::new(Hub::new(&options, device, label.clone()).unwrap());
    let registration = Registration::new(&label, None).unwrap();
    registration.reveal(&hub);
    let mut scene = Scene {
        consumer: Consumer::open(None, &label.name, POLL).unwrap(),
        producers: [None, None],
        held: Vec::new(),
        memory: hub.core.file.as_ref().unwrap().map().unwrap(),
        hub,
        damaged: false,
    };
    while !script.is_empty() {
        if let Err(error) = scene.step(&mut script) {
            assert_ne!(error.status(), Status::Internal, "{error}");
        }
        scene.check_slots();
    }
}

fn byte(script: &mut &[u8]) -> u8 {
    script.split_off_first().copied().unwrap_or(0)
}

struct Scene {
    hub: Arc<Hub>,
    consumer: Consumer,
    producers: [Option<Producer>; 2],
    held: Vec<HeldBatch>,
    /// The worker's own mapping.
    memory: Map,
    damaged: bool,
}

impl Scene {
    fn step(&mut self, script: &mut &[u8]) -> Result<()> {
        let core = self.hub.core.clone();
        let (segment, ring) = (&core.segment, core.segment.ring());
        match byte(script) {
            step @ (b'p' | b'r' | b'a' | b'c' | b'f' | b'q') => self.produce(step, byte(script))?,
            step @ (b'g' | b'h') => {
                let batch = self.consumer.front(POLL)?;
                check_batch(segment, batch, self.damaged);
                let address = |batch: Batch<'_>| batch.raw_columns()[0].data;
                assert!(self.held.iter().all(|held| address(held.batch()) != address(batch)), "a held slot came again");
                if step == b'g' { self.consumer.pop()? } else { self.held.push(self.consumer.take()?) }
            }
            b'l' => _ = self.held.pop(),
            b'w' => self.scribble(script),
            // A worker claims a slot, and later dies.
            b'k' => _ = ring.claim(u32::from(byte(script) % 3 + 1), &mut 0),
            b'd' => core.bury(&Death { seat: u32::from(byte(script) % 3 + 1), pid: 0, exit: None, stalled: false }),
            // A reset waits for seconds on an entry that looks as if its offer were under way.
            b'z' if self.on_offer().all(|ticket| ring.stage(ticket) != Stage::Unoffered) => {
                self.hub.reset(byte(script).into())?
            }
            b't' => core.tidy(),
            b'x' => core.close(),
            b's' => {
                let state = QueueState::of(segment);
                assert!(state.size <= state.capacity && describe(segment, state).is_object());
            }
            b'j' => {
                let joined = Segment::attach(segment.label.clone(), core.file.as_ref().unwrap())?;
                assert!(joined.layout.shared_bytes() <= self.memory.size());
                let (_, last_record) = joined.record(joined.layout.capacity as u32 - 1);
                last_record.last().unwrap().load(Relaxed);
                joined.ring().first_unclaimed();
            }
            _ => {}
        }
        Ok(())
    }

    fn produce(&mut self, step: u8, operand: u8) -> Result<()> {
        let (place, number) = (&mut self.producers[usize::from(operand % 2)], operand / 2);
        let producer = match place {
            Some(producer) => producer,
            None => place.insert(Producer::open(None, &self.hub.core.segment.label.name, POLL)?),
        };
        let (data, flags) = ([0; 24], u32::from(number % 4));
        let columns = [Array::bytes(&data[..8]), Array::new(&data, Dtype::Float32, &[2, 3])];
        match step {
            b'p' => producer.push(&columns, flags, POLL),
            b'r' => producer.reserve(POLL).map(|mut slot| slot.columns().for_each(|column| column.fill(0))),
            b'a' => producer.reserve_at((number % 8).into(), POLL).map(drop),
            b'c' => {
                let sizes = [Array::without_data(8, Dtype::Bytes, &[]), Array::without_data(24, Dtype::Int32, &[2, 3])];
                producer.commit(&sizes, flags)
            }
            b'f' => producer.fail("it gave up"),
            _ => {
                *place = None;
                Ok(())
            }
        }
    }

    /// Changes one word. The operands are its region, its place there, the kind of change, and the change.
    fn scribble(&mut self, script: &mut &[u8]) {
        let layout = &self.hub.core.segment.layout;
        let notes_at = (&raw const self.hub.core.segment.header().notes).addr()
            - std::ptr::from_ref(self.hub.core.segment.header()).addr();
        let (region, place) = (byte(script), usize::from(byte(script)));
        let offset = match region % 6 {
            // Of the notes, only their counts and the first few bytes of text.
            0 => place * 8 % (notes_at + 32),
            1 => Layout::COLUMN_BYTES_AT + place % COLUMN_BYTES.len() * 8,
            2 => layout.entries_at + place % layout.entry_count * 64,
            3 => layout.entries_at + place % layout.entry_count * 64 + 8,
            4 => layout.seats_at + place % 8 * 8,
            _ => {
                let word = usize::from(region / 6) % (1 + COLUMN_WORDS * COLUMN_BYTES.len());
                layout.records_at + (place % layout.capacity * layout.record_words + word) * 8
            }
        };
        assert!(offset + 8 <= self.memory.size());
        // SAFETY: the word is within the map, and all sides treat that part as atomics.
        let word = unsafe { AtomicU64::from_ptr(self.memory.start().add(offset & !7).cast()) };
        let (before, kind) = (word.load(Relaxed), byte(script));
        let small = (i64::from(byte(script).cast_signed()) << (kind / 4)).cast_unsigned();
        let after = match kind % 4 {
            0 => small,
            1 => before ^ small,
            2 => before.wrapping_add(small),
            _ => u64::from_le_bytes([(); 8].map(|()| byte(script))),
        };
        word.store(after, Relaxed);
        self.damaged = true;
    }

    fn on_offer(&self) -> std::ops::Range<u64> {
        self.hub.core.keeper.head()..self.hub.core.keeper.offered()
    }

    /// The owner's own books stay right: it has not run ahead of its offers, and has no slot on offer twice.
    fn check_slots(&self) {
        let (core, tickets) = (&self.hub.core, self.on_offer());
        assert!(tickets.start <= tickets.end, "the consumer has passed a ticket that was never offered");
        let mut seen = 0_u32;
        for slot in tickets.map(|ticket| core.keeper.claim_of(core.segment.ring(), ticket).slot) {
            assert!((slot as usize) < core.segment.layout.capacity && seen >> slot & 1 == 0, "slot {slot} is doubled");
            seen |= 1 << slot;
        }
    }
}

fn check_batch(segment: &Segment, batch: Batch<'_>, damaged: bool) {
    let slots = segment.slot(0).addr()..=segment.slot(segment.layout.capacity as u32).addr();
    for (index, room) in COLUMN_BYTES.into_iter().enumerate() {
        let column = batch.column(index).unwrap();
        column.check().unwrap();
        let data = column.data().as_ptr_range();
        assert!(column.data().len() <= room);
        assert!(data.is_empty() || slots.contains(&data.start.addr()) && slots.contains(&data.end.addr()));
        assert!(damaged || (column.data().len(), column.shape()) == [(8, &[][..]), (24, &[2, 3])][index]);
    }
}
