//! The pool against a model, on a device whose streams run only when asked about, and then only as far as they must.
//! Memory that is reused or given back too early therefore always shows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::device::backend::{Backend, CopyRange, Direction, Properties, Raw, Streams};
use crate::device::{Address, Buffer, Stream, kind};
use crate::sys::lock::{Mutex, MutexGuard};

/// Each step that fills or reads a buffer has its own number, so memory holds a number for every 256 bytes.
const CELL: usize = ALIGNMENT;
const CAPACITY: usize = 12 << 20;

/// A stream, and how many of its steps have been queued.
type Position = (usize, usize);

enum Step {
    Copy { to: usize, from: usize, size: usize },
    Fill { to: usize, size: usize, value: u32 },
    Expect { at: usize, size: usize, value: u32 },
    Await(Position),
}

#[derive(Default)]
struct Simulation {
    allocations: BTreeMap<usize, Vec<u32>>,
    next_address: usize,
    /// The steps still to run, and how many have.
    streams: Vec<(VecDeque<Step>, usize)>,
    events: Vec<Position>,
    copies_until_failure: Option<usize>,
    /// While set, asking about a stream does not run it.
    stalled: bool,
    calls: usize,
}

impl Simulation {
    fn cells(&mut self, start: usize, size: usize) -> &mut [u32] {
        let (base, cells) = self.allocations.range_mut(..=start).next_back().expect("freed memory is used");
        cells.get_mut((start - base) / CELL..(start - base + size) / CELL).expect("freed memory is used")
    }

    fn tail(&self, stream: Raw) -> Position {
        let (steps, done) = &self.streams[stream.0.addr()];
        (stream.0.addr(), done + steps.len())
    }

    fn push(&mut self, stream: Raw, step: Step) -> Result<()> {
        self.streams[stream.0.addr()].0.push_back(step);
        Ok(())
    }

    fn run_until(&mut self, (stream, count): Position) -> bool {
        while !self.stalled && self.streams[stream].1 < count {
            self.streams[stream].1 += 1;
            match self.streams[stream].0.pop_front().unwrap() {
                Step::Copy { to, from, size } => {
                    let cells = self.cells(from, size).to_vec();
                    self.cells(to, size).copy_from_slice(&cells);
                }
                Step::Fill { to, size, value } => self.cells(to, size).fill(value),
                Step::Expect { at, size, value } => assert!(self.cells(at, size).iter().all(|&cell| cell == value)),
                Step::Await(point) => _ = self.run_until(point),
            }
        }
        self.streams[stream].1 >= count
    }

    fn allocated(&self) -> usize {
        self.allocations.values().map(|cells| cells.len() * CELL).sum()
    }
}

#[derive(Clone, Default)]
struct LazyDevice(Arc<Mutex<Simulation>>);

impl LazyDevice {
    fn call(&self) -> MutexGuard<'_, Simulation> {
        let mut simulation = self.0.lock();
        simulation.calls += 1;
        simulation
    }

    fn device(&self) -> Device {
        Device::new(&kind::GPU, 0, Box::new(self.clone()))
    }
}

fn raw(number: usize) -> Result<Raw> {
    Ok(Raw(std::ptr::without_provenance_mut(number)))
}

impl Backend for LazyDevice {
    fn properties(&self) -> Result<Properties> {
        Ok(Properties::default())
    }
    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(None)
    }
    fn allocate(&self, _: MemoryKind, size: usize) -> Result<Option<*mut u8>> {
        let mut simulation = self.call();
        if simulation.allocated() + size > CAPACITY {
            bail!(Memory, "the device is full");
        }
        simulation.next_address += 2 * CAPACITY;
        let start = simulation.next_address;
        simulation.allocations.insert(start, vec![0; size / CELL]);
        Ok(Some(std::ptr::without_provenance_mut(start)))
    }
    unsafe fn free(&self, _: MemoryKind, start: *mut u8) {
        self.call().allocations.remove(&start.addr()).unwrap();
    }
    unsafe fn copy(&self, stream: Raw, range: CopyRange, _: Direction) -> Result<()> {
        let mut simulation = self.call();
        if simulation.copies_until_failure.take_if(|left| std::mem::replace(left, left.wrapping_sub(1)) == 0).is_some()
        {
            bail!(Device, "the copy failed");
        }
        simulation.push(stream, Step::Copy { to: range.to.addr(), from: range.from.addr(), size: range.size })
    }
    fn fills(&self, _: usize) -> bool {
        true
    }
    unsafe fn fill(&self, stream: Raw, start: *mut u8, size: usize, pattern: &[u8]) -> Result<()> {
        let value = u32::from_ne_bytes(std::array::from_fn(|index| pattern[index % pattern.len()]));
        self.call().push(stream, Step::Fill { to: start.addr(), size, value })
    }
    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }
}

impl Streams for LazyDevice {
    fn create_stream(&self, _: i32) -> Result<Raw> {
        let mut simulation = self.call();
        simulation.streams.push(Default::default());
        raw(simulation.streams.len() - 1)
    }
    unsafe fn wrap_stream(&self, host: Raw) -> Result<Raw> {
        Ok(host)
    }
    unsafe fn destroy_stream(&self, _: Raw, _: bool) {}
    unsafe fn is_idle(&self, stream: Raw) -> Result<Option<bool>> {
        Ok(Some(self.call().streams[stream.0.addr()].0.is_empty()))
    }
    fn create_event(&self, _: bool) -> Result<Raw> {
        let mut simulation = self.call();
        simulation.events.push((0, 0));
        raw(simulation.events.len() - 1)
    }
    unsafe fn destroy_event(&self, _: Raw) {}
    unsafe fn record(&self, stream: Raw, event: Raw) -> Result<()> {
        let mut simulation = self.call();
        simulation.events[event.0.addr()] = simulation.tail(stream);
        Ok(())
    }
    fn waits_for_peers(&self) -> bool {
        false
    }
    unsafe fn wait(&self, stream: Raw, event: Raw) -> Result<()> {
        let mut simulation = self.call();
        let point = simulation.events[event.0.addr()];
        simulation.push(stream, Step::Await(point))
    }
    unsafe fn is_done(&self, event: Raw) -> Result<bool> {
        let mut simulation = self.call();
        let point = simulation.events[event.0.addr()];
        Ok(simulation.run_until(point))
    }
    unsafe fn synchronize_event(&self, _: Raw) -> Result<bool> {
        Ok(false)
    }
    unsafe fn elapsed(&self, _: Raw, _: Raw) -> Result<Duration> {
        Ok(Duration::ZERO)
    }
    fn synchronizes_device(&self) -> bool {
        true
    }
    /// Later streams run first, so that only a wait can put one behind an earlier one.
    fn synchronize_device(&self) -> Result<()> {
        let mut simulation = self.call();
        for stream in (0..simulation.streams.len()).rev() {
            let tail = simulation.tail(raw(stream)?);
            simulation.run_until(tail);
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
enum Action {
    Allocate { stream: usize, cells: usize },
    Free(usize),
    Read { buffer: usize, stream: usize },
    Hold(usize),
    ReleaseHold(usize),
    RunStream(usize),
    ReplaceStream(usize),
    Coalesce,
    Defragment { fail_after: Option<usize> },
    Stall(bool),
}

fn action() -> impl Strategy<Value = Action> {
    let (stream, any) = (0..3_usize, 0..1000_usize);
    let cells = prop_oneof![1..40_usize, 500..3000_usize, 8000..20_000_usize];
    prop_oneof![
        12 => (stream.clone(), cells).prop_map(|(stream, cells)| Action::Allocate { stream, cells }),
        8 => any.clone().prop_map(Action::Free),
        4 => (any.clone(), stream.clone()).prop_map(|(buffer, stream)| Action::Read { buffer, stream }),
        1 => any.clone().prop_map(Action::Hold),
        1 => any.prop_map(Action::ReleaseHold),
        2 => stream.clone().prop_map(Action::RunStream),
        1 => stream.prop_map(Action::ReplaceStream),
        1 => Just(Action::Coalesce),
        2 => proptest::option::of(0..3_usize).prop_map(|fail_after| Action::Defragment { fail_after }),
        1 => proptest::bool::weighted(0.3).prop_map(Action::Stall),
    ]
}

struct Live {
    buffer: Buffer,
    value: u32,
    held: Option<Address>,
}

struct Model {
    simulation: LazyDevice,
    pool: Pool,
    streams: Vec<Stream>,
    live: Vec<Live>,
    next_value: u32,
    peak: usize,
}

/// The device runs as soon as it is asked, so a wait that ends at all ends at once.
fn no_wait() -> Wait<'static> {
    Wait::new(Duration::ZERO)
}

impl Model {
    fn new(limit: Option<usize>) -> Self {
        let simulation = LazyDevice::default();
        let pool = simulation.device().pool(MemoryKind::Device);
        pool.set_limit(limit).unwrap();
        let streams = (0..3).map(|_| pool.device.create_stream().unwrap()).collect();
        Self { simulation, pool, streams, live: Vec::new(), next_value: 0, peak: 0 }
    }

    fn read(&self, live: &Live, stream: &Stream) {
        live.buffer.use_on(stream, &no_wait()).unwrap();
        let step =
            Step::Expect { at: live.buffer.address().start().addr(), size: live.buffer.size(), value: live.value };
        self.simulation.call().push(stream.backend_stream().raw(), step).unwrap();
    }

    /// Only a stall excuses a timeout.
    fn assert_expected(&self, error: &Error, allowed: Status) {
        assert!(
            error.status() == allowed || error.status() == Status::Timeout && self.simulation.call().stalled,
            "{error}"
        );
    }

    /// Moves are copied on a stream that the test's device can only be asked to run by an event.
    fn timeout(&self) -> Wait<'static> {
        Wait::new(Duration::from_secs(if self.simulation.call().stalled { 0 } else { 60 }))
    }

    fn apply(&mut self, action: Action) {
        let pick = |index: usize| index.checked_rem(self.live.len());
        match action {
            Action::Allocate { stream, cells } => match self.streams[stream].allocate(cells * CELL, &self.timeout()) {
                Ok(buffer) => {
                    self.next_value += 1;
                    let value = self.next_value;
                    self.streams[stream].fill((&buffer, 0), buffer.size(), &value.to_ne_bytes(), &no_wait()).unwrap();
                    self.live.push(Live { buffer, value, held: None });
                }
                Err(error) => {
                    self.assert_expected(&error, Status::Memory);
                    let PoolStatistics { largest_free_block, reserved, in_use, limit, .. } = self.pool.statistics();
                    let over_limit = limit.is_some_and(|limit| in_use + cells * CELL > limit);
                    let room = largest_free_block.max(limit.unwrap_or(CAPACITY) - reserved);
                    assert!(error.status() == Status::Timeout || over_limit || room < cells * CELL, "{error}");
                }
            },
            Action::Free(index) if let Some(index) = pick(index) => drop(self.live.swap_remove(index)),
            Action::Read { buffer, stream } if let Some(index) = pick(buffer) => {
                self.read(&self.live[index], &self.streams[stream])
            }
            Action::Hold(index) if let Some(index) = pick(index) => {
                self.live[index].held = Some(self.live[index].buffer.address())
            }
            Action::ReleaseHold(index) if let Some(index) = pick(index) => self.live[index].held = None,
            Action::RunStream(stream) => _ = self.streams[stream].backend_stream().fence().has_ended(),
            Action::ReplaceStream(stream) => self.streams[stream] = self.pool.device.create_stream().unwrap(),
            Action::Coalesce => {
                let before = self.pool.statistics().reserved;
                match self.pool.coalesce(&no_wait()) {
                    Ok(bytes) => assert_eq!(bytes, before - self.pool.statistics().reserved),
                    Err(error) => self.assert_expected(&error, Status::Ok),
                }
            }
            Action::Defragment { fail_after } => {
                self.simulation.call().copies_until_failure = fail_after;
                if let Err(error) = self.pool.defragment(&self.timeout()) {
                    self.assert_expected(&error, if fail_after.is_some() { Status::Device } else { Status::Ok });
                }
                self.simulation.call().copies_until_failure = None;
            }
            Action::Stall(stalled) => self.simulation.call().stalled = stalled,
            _ => {}
        }
    }

    fn check(&mut self) {
        let range = |live: &Live| (live.buffer.address().start().addr(), live.buffer.size());
        let mut ranges: Vec<_> = self.live.iter().map(range).collect();
        for (live, (start, _)) in self.live.iter().zip(&ranges) {
            assert!(live.held.as_ref().is_none_or(|held| held.start().addr() == *start), "a held buffer moved");
        }
        ranges.sort_unstable();
        assert!(ranges.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0), "two buffers overlap");

        // `statistics` would ask about streams, and so run them.
        let (state, in_use) = (self.pool.state(), ranges.iter().map(|range| range.1).sum());
        let PoolStatistics { reserved, limit, .. } = state.statistics;
        self.peak = self.peak.max(in_use);
        assert_eq!(
            (state.statistics.in_use, state.statistics.buffers, state.statistics.peak),
            (in_use, ranges.len(), self.peak)
        );
        assert_eq!(reserved, self.simulation.call().allocated());
        assert!(reserved <= limit.unwrap_or(CAPACITY));
        let blocks: Vec<_> = state.heap.chunks().concat().into_iter().map(|id| state.heap[id]).collect();
        assert_eq!(blocks.iter().map(|block| block.size).sum::<usize>(), reserved);
        let largest = blocks.iter().filter(|block| block.free_in.is_some()).map(|block| block.size).max();
        assert_eq!(state.heap.largest_free_block(), largest.unwrap_or(0));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5), cases: 200, failure_persistence: None, max_shrink_iters: 200, ..Default::default()
    })]

    #[test]
    fn the_pool_agrees_with_its_model(
        limit in proptest::option::of(3_000_000..10_000_000_usize),
        actions in proptest::collection::vec(action(), 0..150),
    ) {
        let mut model = Model::new(limit);
        for action in actions {
            model.apply(action);
            model.check();
        }
        model.apply(Action::Stall(false));
        model.live.iter().for_each(|live| model.read(live, &model.streams[0]));
        model.pool.device.sync().unwrap();
        model.live.clear();
        model.pool.coalesce(&no_wait()).unwrap();
        prop_assert_eq!(model.simulation.call().allocated(), 0);
    }

    #[test]
    fn a_larger_size_never_has_an_earlier_class(a: usize, b: usize, shift in 1..56_u32) {
        let [small, large] = [a.min(b), a.max(b)].map(|size| size_classes::class_of(size >> shift));
        prop_assert!(small <= large);
        prop_assert_eq!(size_classes::FreeLists::default().next_after(large), None);
    }
}

#[test]
fn in_a_steady_state_the_driver_is_never_called() {
    let model = Model::new(None);
    let round = || drop([300, 70_000, 256, 3 << 20].map(|size| model.streams[0].allocate(size, &no_wait()).unwrap()));
    round();
    let before = model.simulation.0.lock().calls;
    (0..1000).for_each(|_| round());
    assert_eq!(model.simulation.0.lock().calls, before);
}

#[test]
fn a_buffer_that_keeps_growing_leaves_few_chunks_behind() {
    let device = Device::open(&crate::device::DeviceName::parse(Some("cpu")).unwrap()).unwrap();
    let stream = device.create_stream().unwrap();
    let mut _latest = None;
    for megabytes in 4..96 {
        _latest = Some(stream.allocate(megabytes << 20, &no_wait()).unwrap());
    }
    let reserved = device.pool(MemoryKind::Device).statistics().reserved;
    assert!(reserved < 512 << 20, "{reserved}");
}
