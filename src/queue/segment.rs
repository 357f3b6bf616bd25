//! The memory that all sides of a queue see, as typed views.
//!
//! Everything outside the slots is an atomic, for which any bytes are valid, so another process can make its
//! contents wrong but never unsafe to read. A change to any of it needs a new `FORMAT`.

#![allow(unsafe_code)]

use std::fmt;
use std::slice;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::time::Duration;

use super::bell::{Bell, Wake};
use super::failure::Notes;
use super::layout::{CPU_ALIGNMENT, DEVICE_ALIGNMENT, Layout};
use super::ring::{Claim, Control, Ring, SEATS};
use super::statistics::Statistics;
use crate::error::{Error, Result, bail};
use crate::sys::futex::Scope;
use crate::sys::map::Map;
use crate::sys::shared_file::SharedFile;
use crate::sys::{Deadline, fault, memory, prefetch};

const MAGIC: u64 = u64::from_le_bytes(*b"STOKERq\0");
const FORMAT: u32 = 1;
const LOOK_AROUND: Duration = Duration::from_millis(200);

/// The start of every shared segment, in every version.
#[repr(C)]
pub(super) struct Stamp {
    magic: AtomicU64,
    format: AtomicU32,
}

impl Stamp {
    pub(super) fn write(&self, magic: u64, format: u32) {
        self.magic.store(magic, Relaxed);
        self.format.store(format + u32::from(fault::skipped("segment.format")), Relaxed);
    }

    pub(super) fn check(&self, magic: u64, format: u32) -> Result<()> {
        match (self.magic.load(Relaxed) == magic, self.format.load(Relaxed)) {
            (false, _) => bail!(Peer, "its shared memory is damaged, or is not Stoker's"),
            (true, theirs) if theirs == format => Ok(()),
            (true, theirs) => bail!(
                Unsupported,
                "its shared memory has format version {theirs}, but this library reads version {format}; \
                 use one version of Stoker in all of a job's processes"
            ),
        }
    }
}

#[repr(C)]
pub(super) struct Header {
    stamp: Stamp,
    capacity: AtomicU32,
    column_count: AtomicU32,
    alignment: AtomicU32,
    redo: AtomicU32,
    /// No seat from this one up has been used.
    seats_used: AtomicU32,
    control: Control,
    /// Wakes producers.
    pub(super) freed: Bell,
    /// Wakes the owner's side: the consumer, the copy thread and shutdown.
    pub(super) filled: Bell,
    pub(super) statistics: Statistics,
    pub(super) notes: Notes,
}

/// A process with producers. It holds the lock on the file's byte of the same number for as long as it lives.
#[repr(C)]
pub(super) struct Seat {
    /// `pid << 32 | count of changes`, the count being odd while the seat is occupied.
    pub(super) occupant: AtomicU64,
    pub(super) producers: AtomicU32,
    /// How many of them are waiting in `reserve_at`.
    pub(super) choosy: AtomicU32,
}

/// What messages call a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) name: String,
    pub(super) device: String,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {:?} on {}", self.name, self.device)
    }
}

/// The slots that producers fill, with whatever keeps them valid.
pub(super) struct SlotMemory {
    pub(super) start: *mut u8,
    pub(super) _owner: Box<dyn Send + Sync>,
}

// SAFETY: the ring gives each slot to one side at a time.
unsafe impl Send for SlotMemory {}
// SAFETY: as above.
unsafe impl Sync for SlotMemory {}

pub(super) struct Segment {
    pub(super) label: Label,
    pub(super) layout: Layout,
    pub(super) redo: bool,
    pub(super) scope: Scope,
    /// This process's own. On an accelerator the consumer and shutdown sleep on it, and leave `filled` to the copy
    /// thread, so that either can be woken without the other.
    pub(super) uploaded: Box<Bell>,
    slots: SlotMemory,
    map: Map,
}

impl Segment {
    /// A segment for one process. `slots` has `layout.slots.total` bytes.
    pub(super) fn private(label: Label, layout: Layout, redo: bool, slots: SlotMemory) -> Result<Self> {
        let map = memory::check_available(layout.slots_at).and_then(|()| Map::anonymous(layout.slots_at));
        let map = map.map_err(|cause| no_room(layout.slots_at, &cause))?;
        Ok(Self { label, layout, redo, scope: Scope::Private, uploaded: Box::default(), slots, map })
    }

    /// A segment for several processes, with all of its memory reserved, or if `lazy` all but the slots.
    pub(super) fn shared(label: Label, layout: Layout, redo: bool, lazy: bool) -> Result<(Self, SharedFile)> {
        let bytes = layout.shared_bytes();
        let reserved = if lazy { layout.slots_at } else { bytes };
        let file =
            SharedFile::reserve_start(c"stoker-queue", bytes, reserved).map_err(|cause| no_room(bytes, &cause))?;
        let segment = Self::over(label, layout, redo, file.map().map_err(|cause| no_room(bytes, &cause))?);
        let (header, layout) = (segment.header(), &segment.layout);
        header.stamp.write(MAGIC, FORMAT);
        header.capacity.store(layout.capacity as u32, Relaxed);
        header.column_count.store(layout.slots.columns.len() as u32, Relaxed);
        header.alignment.store(layout.alignment as u32, Relaxed);
        header.redo.store(redo.into(), Relaxed);
        // SAFETY: the layout has a word for each column there.
        let sizes = unsafe { view::<AtomicU64>(&segment.map, Layout::COLUMN_BYTES_AT, layout.slots.columns.len()) };
        sizes.iter().zip(&layout.slots.columns).for_each(|(size, column)| size.store(column.bytes as u64, Relaxed));
        Ok((segment, file))
    }

    /// Maps another process's segment, trusting nothing in it.
    pub(super) fn attach(label: Label, file: &SharedFile) -> Result<Self> {
        let map = file.map().map_err(|cause| Error::io("cannot map its shared memory", &cause))?;
        let fits = |end: usize| match end <= map.size() {
            true => Ok(()),
            false => bail!(Peer, "its shared memory is damaged: it has {} bytes and should have {end}", map.size()),
        };
        // SAFETY: each view is checked against the size of the map first.
        let (header, sizes) = unsafe {
            fits(size_of::<Stamp>())?;
            view::<Stamp>(&map, 0, 1)[0].check(MAGIC, FORMAT)?;
            fits(size_of::<Header>())?;
            let header = &view::<Header>(&map, 0, 1)[0];
            let count = header.column_count.load(Relaxed) as usize;
            fits(Layout::COLUMN_BYTES_AT + 8 * count)?;
            (header, view::<AtomicU64>(&map, Layout::COLUMN_BYTES_AT, count))
        };
        let sizes: Vec<usize> = sizes.iter().map(|size| size.load(Relaxed) as usize).collect();
        let alignment =
            if header.alignment.load(Relaxed) == CPU_ALIGNMENT as u32 { CPU_ALIGNMENT } else { DEVICE_ALIGNMENT };
        let layout = match Layout::new(&sizes, header.capacity.load(Relaxed) as usize, alignment) {
            Ok(layout) => layout,
            Err(why) => bail!(Peer, "its shared memory is damaged: {why}"),
        };
        fits(layout.shared_bytes())?;
        let redo = header.redo.load(Relaxed) != 0;
        Ok(Self::over(label, layout, redo, map))
    }

    fn over(label: Label, layout: Layout, redo: bool, map: Map) -> Self {
        let slots = SlotMemory { start: map.start().wrapping_add(layout.slots_at), _owner: Box::new(()) };
        Self { label, layout, redo, scope: Scope::Shared, uploaded: Box::default(), slots, map }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: every constructor made sure that the map holds the layout. So it is in each view below.
        unsafe { &*self.map.start().cast() }
    }

    #[inline(always)]
    pub(super) fn ring(&self) -> Ring<'_> {
        // SAFETY: see `header`.
        let entries = unsafe { view(&self.map, self.layout.entries_at, self.layout.entry_count) };
        Ring { control: &self.header().control, entries }
    }

    pub(super) fn seats(&self) -> &[Seat] {
        // SAFETY: see `header`.
        unsafe { view(&self.map, self.layout.seats_at, SEATS) }
    }

    /// The seats of other processes that are occupied, each with its number and its `occupant`.
    pub(super) fn guests(&self) -> impl Iterator<Item = (u32, u64)> {
        let used = self.seats().iter().zip(0..self.header().seats_used.load(SeqCst)).skip(1);
        used.map(|(seat, number)| (number, seat.occupant.load(Acquire))).filter(|(_, occupant)| occupant % 2 == 1)
    }

    pub(super) fn note_seat_used(&self, seat: u32) {
        self.header().seats_used.fetch_max(seat + 1, SeqCst);
    }

    /// The process in a seat, numbered as the owner sees it.
    pub(super) fn pid_of(&self, seat: u32) -> u32 {
        (self.seats()[seat as usize].occupant.load(Relaxed) >> 32) as u32
    }

    /// Open producer endpoints, in all processes.
    pub(super) fn producers(&self) -> u32 {
        self.total(|seat| seat.producers.load(SeqCst))
    }

    /// Those that are not waiting for a number of their own, and so might take one that nobody has.
    pub(super) fn willing_producers(&self) -> u32 {
        self.total(|seat| seat.producers.load(SeqCst).saturating_sub(seat.choosy.load(SeqCst)))
    }

    fn total(&self, count: impl Fn(&Seat) -> u32) -> u32 {
        let seats = self.guests().map(|(seat, _)| seat).chain([0]);
        seats.map(|seat| count(&self.seats()[seat as usize])).fold(0, u32::saturating_add)
    }

    /// A slot's record: the word that hands it back, and its columns' words.
    #[inline(always)]
    pub(super) fn record(&self, slot: u32) -> (&AtomicU64, &[AtomicU64]) {
        let layout = &self.layout;
        assert!((slot as usize) < layout.capacity);
        let at = layout.records_at + slot as usize * layout.record_words * 8;
        // SAFETY: see `header`.
        let words = unsafe { view(&self.map, at, layout.record_words) };
        (&words[0], &words[1..])
    }

    /// The first byte of a slot that producers fill.
    #[inline(always)]
    pub(super) fn slot(&self, slot: u32) -> *mut u8 {
        self.slots.start.wrapping_add(slot as usize * self.layout.slots.stride)
    }

    /// Starts to fetch the entry, and with `fetch` the slot, of a batch that comes soon after this one. The slot is a
    /// guess, which is right unless batches are held.
    #[inline(always)]
    pub(super) fn look_ahead(&self, claim: Claim, fetch: impl FnOnce(*const u8)) {
        let (ahead, capacity) = (self.layout.lookahead, self.layout.capacity as u32);
        if ahead > 0 {
            prefetch::to_write(self.ring().entry(claim.ticket.wrapping_add(ahead.into())));
            let slot = claim.slot + ahead;
            fetch(self.slot(slot.checked_sub(capacity).unwrap_or(slot)));
        }
    }

    /// Call directly after the ring's step that a sleeper on `bell` waits for.
    #[inline(always)]
    pub(super) fn ring_bell(&self, bell: &Bell) {
        if let Some(wake) = bell.ring() {
            fault::point("queue.step.before_wake");
            if wake == Wake::One { self.scope.wake_one(&bell.0) } else { self.scope.wake_all(&bell.0) }
        }
    }

    /// Sleeps on a bell that has been armed. It may return early.
    pub(super) fn sleep(&self, bell: &Bell, armed: u32, deadline: Deadline) {
        // Another process can die, or be stopped before it wakes us; and a consumer may have to give a number up.
        let looks_around = self.scope == Scope::Shared || self.redo || self.ring().failure().is_some();
        self.scope.wait(&bell.0, armed, if looks_around { deadline.at_most(LOOK_AROUND) } else { deadline });
    }

    /// Makes the sleepers on `bell` look again, after a change of any kind.
    pub(super) fn wake(&self, bell: &Bell) {
        bell.disarm();
        self.scope.wake_all(&bell.0);
    }

    pub(super) fn wake_everyone(&self) {
        self.wake(&self.header().freed);
        self.wake(&self.header().filled);
        if self.uploaded.disarm().is_some() {
            self.scope.wake_all(&self.uploaded.0);
        }
    }
}

/// # Safety
/// The items lie within the map and are aligned, and `T` is made of atomics alone.
#[inline(always)]
unsafe fn view<T>(map: &Map, offset: usize, count: usize) -> &[T] {
    // SAFETY: the caller says so.
    unsafe { slice::from_raw_parts(map.start().add(offset).cast(), count) }
}

/// The error for memory that could not be had.
pub(super) fn no_room(bytes: usize, cause: &std::io::Error) -> Error {
    if memory::is_shortage(cause) {
        crate::error::error!(Memory, "it needs {bytes} bytes of memory: {cause}; use fewer or smaller slots")
    } else {
        Error::io(format_args!("cannot get the {bytes} bytes of memory that it needs"), cause)
    }
}
