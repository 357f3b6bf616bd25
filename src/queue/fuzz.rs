//! A fuzz harness for the invariants that must hold whatever a worker writes to a shared queue's memory. The queue is
//! never published, so no other process can reach it.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::incidents::Death;
use super::layout::{COLUMN_WORDS, SegmentLayout};
use super::pipeline::Pipeline;
use super::registry::NameLease;
use super::ring::TicketState;
use super::segment::{QueueLabel, Segment};
use super::sharing::rendezvous::unique_number;
use super::state::describe;
use super::{Batch, Consumer, HeldBatch, Options, Producer, QueueState, TakenBatch};
use crate::array::Array;
use crate::dtype::Dtype;
use crate::error::{Result, Status};
use crate::sys::Timeout;
use crate::sys::map::Map;

const POLL: Timeout = Some(Duration::ZERO);
const COLUMN_BYTES: [usize; 2] = [8, 100];

/// Parses an owner's handshake message.
pub fn handshake(bytes: &[u8]) {
    if let Some(state) = serde_json::from_slice(bytes).ok().as_ref().and_then(QueueState::from_json) {
        assert_eq!(QueueState::from_json(&state.to_json()), Some(state));
    }
}

/// The first byte chooses the queue's options. Each later letter is a step, followed by its operands: see
/// `Harness::step`.
pub fn segment(mut script: &[u8]) {
    let shape = byte(&mut script);
    let mut options = Options::new(Some("cpu"), &COLUMN_BYTES);
    (options.shared, options.capacity, options.redo) = (true, usize::from(shape % 8).max(1), shape & 8 != 0);
    let device = options.open_device().unwrap();
    let label = QueueLabel { name: format!("fuzz-{:x}", unique_number()), device: device.to_string() };
    let pipeline = Arc::new(Pipeline::new(&options, device, label.clone()).unwrap());
    let lease = NameLease::new(&label, None).unwrap();
    lease.publish(&pipeline);
    let mut harness = Harness {
        consumer: Consumer::open(None, &label.name, POLL).unwrap(),
        producers: [None, None],
        held: Vec::new(),
        memory: pipeline.host.file.as_ref().unwrap().map().unwrap(),
        pipeline,
        damaged: false,
    };
    while !script.is_empty() {
        if let Err(error) = harness.step(&mut script) {
            assert_ne!(error.status(), Status::Internal, "{error}");
        }
        harness.check_slots();
    }
}

fn byte(script: &mut &[u8]) -> u8 {
    script.split_off_first().copied().unwrap_or(0)
}

struct Harness {
    pipeline: Arc<Pipeline>,
    consumer: Consumer,
    producers: [Option<Producer>; 2],
    held: Vec<HeldBatch>,
    /// The worker's own mapping.
    memory: Map,
    damaged: bool,
}

impl Harness {
    fn step(&mut self, script: &mut &[u8]) -> Result<()> {
        let host = self.pipeline.host.clone();
        let (segment, ring) = (&host.segment, host.segment.ring());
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
            b'w' => self.corrupt_word(script),
            // A worker claims a slot, and later dies.
            b'k' => _ = ring.claim(u32::from(byte(script) % 3 + 1), &mut 0),
            b'd' => host.recover_from_death(&Death {
                process: u32::from(byte(script) % 3 + 1),
                pid: 0,
                exit: None,
                stalled: false,
            }),
            // A reset waits for seconds on an entry that looks as if its offer were under way.
            b'z' if self.on_offer().all(|ticket| ring.state(ticket) != TicketState::Unoffered) => {
                self.pipeline.reset(byte(script).into())?
            }
            b't' => host.reclaim_slots(),
            b'x' => host.close(),
            b's' => {
                let state = QueueState::of(segment);
                assert!(state.size <= state.capacity && describe(segment, state).is_object());
            }
            b'j' => {
                let attached = Segment::attach(segment.label.clone(), host.file.as_ref().unwrap())?;
                assert!(attached.layout.shared_bytes() <= self.memory.size());
                let (_, last_record) = attached.record(attached.layout.capacity as u32 - 1);
                last_record.last().unwrap().load(Relaxed);
                attached.ring().first_unclaimed();
            }
            _ => {}
        }
        Ok(())
    }

    fn produce(&mut self, step: u8, operand: u8) -> Result<()> {
        let (endpoint, number) = (&mut self.producers[usize::from(operand % 2)], operand / 2);
        let producer = match endpoint {
            Some(producer) => producer,
            None => endpoint.insert(Producer::open(None, &self.pipeline.host.segment.label.name, POLL)?),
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
                *endpoint = None;
                Ok(())
            }
        }
    }

    /// Changes one word. The operands are its region, its index there, the kind of change, and the value.
    fn corrupt_word(&mut self, script: &mut &[u8]) {
        let layout = &self.pipeline.host.segment.layout;
        let failures_at = (&raw const self.pipeline.host.segment.header().failures).addr()
            - std::ptr::from_ref(self.pipeline.host.segment.header()).addr();
        let (region, index) = (byte(script), usize::from(byte(script)));
        let offset = match region % 6 {
            // Of the failure messages, only their counts and the first few bytes of text.
            0 => index * 8 % (failures_at + 32),
            1 => SegmentLayout::COLUMN_BYTES_AT + index % COLUMN_BYTES.len() * 8,
            2 => layout.entries_at + index % layout.entry_count * 64,
            3 => layout.entries_at + index % layout.entry_count * 64 + 8,
            4 => layout.process_slots_at + index % 8 * 8,
            _ => {
                let word = usize::from(region / 6) % (1 + COLUMN_WORDS * COLUMN_BYTES.len());
                layout.records_at + (index % layout.capacity * layout.record_words + word) * 8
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
        self.pipeline.host.ring_owner.head()..self.pipeline.host.ring_owner.offered()
    }

    /// Checks the owner's private state: it has taken no ticket that it did not offer, and has no slot on offer twice.
    fn check_slots(&self) {
        let (host, tickets) = (&self.pipeline.host, self.on_offer());
        assert!(tickets.start <= tickets.end, "the consumer has passed a ticket that was never offered");
        let mut seen = 0_u32;
        for slot in tickets.map(|ticket| host.ring_owner.claim_of(host.segment.ring(), ticket).slot) {
            assert!((slot as usize) < host.segment.layout.capacity && seen >> slot & 1 == 0, "slot {slot} is doubled");
            seen |= 1 << slot;
        }
    }
}

fn check_batch(segment: &Segment, batch: Batch<'_>, damaged: bool) {
    let slots = segment.slot(0).addr()..=segment.slot(segment.layout.capacity as u32).addr();
    for (index, max_bytes) in COLUMN_BYTES.into_iter().enumerate() {
        let column = batch.column(index).unwrap();
        column.check().unwrap();
        let data = column.data().as_ptr_range();
        assert!(column.data().len() <= max_bytes);
        assert!(data.is_empty() || slots.contains(&data.start.addr()) && slots.contains(&data.end.addr()));
        assert!(damaged || (column.data().len(), column.shape()) == [(8, &[][..]), (24, &[2, 3])][index]);
    }
}
