//! The memory that a queue's producers and its owner share, as typed views.
//!
//! Everything outside the slots is an atomic, for which any bytes are valid. Another process can therefore make the
//! contents wrong, but never unsafe to read. Changing any of it needs a new `FORMAT`.

#![allow(unsafe_code)]

use std::fmt;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use super::event_count::{EventCount, Wake};
use super::header::{FormatTag, ProcessSlot, SegmentHeader};
use super::layout::{CPU_ALIGNMENT, DEVICE_ALIGNMENT, SegmentLayout};
use super::ring::{Claim, MAX_PROCESSES, Ring};
use crate::error::{Error, Result, bail};
use crate::sys::futex::FutexScope;
use crate::sys::map::Map;
use crate::sys::shared_file::SharedFile;
use crate::sys::{Deadline, fault, memory, prefetch};

const MAGIC: u64 = u64::from_le_bytes(*b"STOKERq\0");
const FORMAT: u32 = 1;
/// The longest sleep of a thread that cannot count on being woken.
const RECHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A queue's name and device, as messages show them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct QueueLabel {
    pub(super) name: String,
    pub(super) device: String,
}

impl fmt::Display for QueueLabel {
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
// SAFETY: a shared reference only gives out the address, and the ring orders all accesses through it.
unsafe impl Sync for SlotMemory {}

pub(super) struct Segment {
    pub(super) label: QueueLabel,
    pub(super) layout: SegmentLayout,
    pub(super) redo: bool,
    pub(super) scope: FutexScope,
    /// Private to this process. On an accelerator, the consumer and shutdown sleep on this and the copy thread sleeps
    /// on `filled`, so that each can be woken without the other.
    pub(super) upload_progress: Box<EventCount>,
    slots: SlotMemory,
    map: Map,
}

impl Segment {
    /// A segment for one process. `slots` has `layout.slots.total` bytes.
    pub(super) fn private(label: QueueLabel, layout: SegmentLayout, redo: bool, slots: SlotMemory) -> Result<Self> {
        let map = memory::check_available(layout.slots_at).and_then(|()| Map::anonymous(layout.slots_at));
        let map = map.map_err(|cause| allocation_error(layout.slots_at, &cause))?;
        Ok(Self { label, layout, redo, scope: FutexScope::Private, upload_progress: Box::default(), slots, map })
    }

    /// A segment for several processes, with all of its memory reserved, or if `lazy` all but the slots.
    pub(super) fn shared(
        label: QueueLabel,
        layout: SegmentLayout,
        redo: bool,
        lazy: bool,
    ) -> Result<(Self, SharedFile)> {
        let bytes = layout.shared_bytes();
        let reserved = if lazy { layout.slots_at } else { bytes };
        let file = SharedFile::reserve_start(c"stoker-queue", bytes, reserved)
            .map_err(|cause| allocation_error(bytes, &cause))?;
        let segment =
            Self::with_shared_map(label, layout, redo, file.map().map_err(|cause| allocation_error(bytes, &cause))?);
        let (header, layout) = (segment.header(), &segment.layout);
        header.format_tag.write(MAGIC, FORMAT);
        header.capacity.store(layout.capacity as u32, Relaxed);
        header.column_count.store(layout.slots.columns.len() as u32, Relaxed);
        header.alignment.store(layout.alignment as u32, Relaxed);
        header.redo.store(redo.into(), Relaxed);
        // SAFETY: the layout has a word for each column there.
        let sizes =
            unsafe { view::<AtomicU64>(&segment.map, SegmentLayout::COLUMN_BYTES_AT, layout.slots.columns.len()) };
        sizes.iter().zip(&layout.slots.columns).for_each(|(size, column)| size.store(column.bytes as u64, Relaxed));
        Ok((segment, file))
    }

    /// Maps another process's segment, trusting nothing in it.
    pub(super) fn attach(label: QueueLabel, file: &SharedFile) -> Result<Self> {
        let map = file.map().map_err(|cause| Error::io("cannot map its shared memory", &cause))?;
        let fits = |end: usize| match end <= map.size() {
            true => Ok(()),
            false => bail!(Peer, "its shared memory is damaged: it has {} bytes and should have {end}", map.size()),
        };
        // SAFETY: each view is checked against the size of the map first.
        let (header, sizes) = unsafe {
            fits(size_of::<FormatTag>())?;
            view::<FormatTag>(&map, 0, 1)[0].check(MAGIC, FORMAT)?;
            fits(size_of::<SegmentHeader>())?;
            let header = &view::<SegmentHeader>(&map, 0, 1)[0];
            let count = header.column_count.load(Relaxed) as usize;
            fits(SegmentLayout::COLUMN_BYTES_AT + 8 * count)?;
            (header, view::<AtomicU64>(&map, SegmentLayout::COLUMN_BYTES_AT, count))
        };
        let sizes: Vec<usize> = sizes.iter().map(|size| size.load(Relaxed) as usize).collect();
        let alignment =
            if header.alignment.load(Relaxed) == CPU_ALIGNMENT as u32 { CPU_ALIGNMENT } else { DEVICE_ALIGNMENT };
        let layout = match SegmentLayout::new(&sizes, header.capacity.load(Relaxed) as usize, alignment) {
            Ok(layout) => layout,
            Err(why) => bail!(Peer, "its shared memory is damaged: {why}"),
        };
        fits(layout.shared_bytes())?;
        let redo = header.redo.load(Relaxed) != 0;
        Ok(Self::with_shared_map(label, layout, redo, map))
    }

    fn with_shared_map(label: QueueLabel, layout: SegmentLayout, redo: bool, map: Map) -> Self {
        let slots = SlotMemory { start: map.start().wrapping_add(layout.slots_at), _owner: Box::new(()) };
        Self { label, layout, redo, scope: FutexScope::Shared, upload_progress: Box::default(), slots, map }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &SegmentHeader {
        // SAFETY: every constructor checked that the map holds the whole layout, which starts with the header.
        unsafe { &*self.map.start().cast() }
    }

    #[inline(always)]
    pub(super) fn ring(&self) -> Ring<'_> {
        // SAFETY: every constructor checked that the map holds the whole layout, and this part of it is all atomics.
        let entries = unsafe { view(&self.map, self.layout.entries_at, self.layout.entry_count) };
        Ring { control: &self.header().control, entries }
    }

    /// The text of the earliest failure.
    pub(super) fn failure_message(&self) -> String {
        self.header().failures.earliest(self.ring())
    }

    pub(super) fn process_slots(&self) -> &[ProcessSlot] {
        // SAFETY: every constructor checked that the map holds the whole layout, and this part of it is all atomics.
        unsafe { view(&self.map, self.layout.process_slots_at, MAX_PROCESSES) }
    }

    /// The index and the `occupant` of each process slot that another process occupies.
    pub(super) fn attached_processes(&self) -> impl Iterator<Item = (u32, u64)> {
        let used = self.process_slots().iter().zip(0..self.header().process_slots_used.load(SeqCst)).skip(1);
        used.map(|(slot, process)| (process, slot.occupant.load(Acquire))).filter(|(_, occupant)| occupant % 2 == 1)
    }

    pub(super) fn mark_process_slot_used(&self, process: u32) {
        self.header().process_slots_used.fetch_max(process + 1, SeqCst);
    }

    /// The pid in a process slot, in the owner's pid namespace.
    pub(super) fn pid_of(&self, process: u32) -> u32 {
        (self.process_slots()[process as usize].occupant.load(Relaxed) >> 32) as u32
    }

    /// Open producer endpoints, in all processes.
    pub(super) fn producers(&self) -> u32 {
        self.total(|slot| slot.producers.load(SeqCst))
    }

    /// The producers that are not waiting in `reserve_at`, and so could take any unclaimed sequence number.
    pub(super) fn producers_for_any_sequence(&self) -> u32 {
        self.total(|slot| slot.producers.load(SeqCst).saturating_sub(slot.waiting_for_sequence.load(SeqCst)))
    }

    fn total(&self, count: impl Fn(&ProcessSlot) -> u32) -> u32 {
        let processes = self.attached_processes().map(|(process, _)| process).chain([0]);
        processes.map(|process| count(&self.process_slots()[process as usize])).fold(0, u32::saturating_add)
    }

    /// A slot's record: the word with which a voided writer returns it, and the words of its columns.
    #[inline(always)]
    pub(super) fn record(&self, slot: u32) -> (&AtomicU64, &[AtomicU64]) {
        let layout = &self.layout;
        assert!((slot as usize) < layout.capacity);
        let at = layout.records_at + slot as usize * layout.record_words * 8;
        // SAFETY: every constructor checked that the map holds the whole layout, and this part of it is all atomics.
        let words = unsafe { view(&self.map, at, layout.record_words) };
        (&words[0], &words[1..])
    }

    /// The first byte of a slot that producers fill.
    #[inline(always)]
    pub(super) fn slot(&self, slot: u32) -> *mut u8 {
        self.slots.start.wrapping_add(slot as usize * self.layout.slots.stride)
    }

    /// Prefetches the entry, and with `fetch` the slot, of a batch that comes soon after this one. The slot is a guess,
    /// which is right unless batches are held.
    #[inline(always)]
    pub(super) fn prefetch(&self, claim: Claim, fetch: impl FnOnce(*const u8)) {
        let (ahead, capacity) = (self.layout.lookahead, self.layout.capacity as u32);
        if ahead > 0 {
            prefetch::to_write(self.ring().entry(claim.ticket.wrapping_add(ahead.into())));
            let slot = claim.slot + ahead;
            fetch(self.slot(slot.checked_sub(capacity).unwrap_or(slot)));
        }
    }

    /// Wakes the sleepers, if there are any. Call it directly after the ring operation that they wait for.
    #[inline(always)]
    pub(super) fn notify(&self, event_count: &EventCount) {
        if let Some(wake) = event_count.notify() {
            fault::point("queue.step.before_wake");
            if wake == Wake::One { self.scope.wake_one(&event_count.0) } else { self.scope.wake_all(&event_count.0) }
        }
    }

    /// Sleeps until `event_count` leaves the value that `prepare_wait` returned. It may return early.
    pub(super) fn sleep(&self, event_count: &EventCount, armed: u32, deadline: Deadline) {
        // Another process can die or be stopped before it wakes us, and a consumer may have to give up on a ticket.
        let must_recheck = self.scope == FutexScope::Shared || self.redo || self.ring().failure().is_some();
        self.scope.wait(
            &event_count.0,
            armed,
            if must_recheck { deadline.at_most(RECHECK_INTERVAL) } else { deadline },
        );
    }

    /// Makes every sleeper on `event_count` check its condition again, after a change of any kind.
    pub(super) fn notify_all(&self, event_count: &EventCount) {
        event_count.advance();
        self.scope.wake_all(&event_count.0);
    }

    pub(super) fn notify_everyone(&self) {
        self.notify_all(&self.header().freed);
        self.notify_all(&self.header().filled);
        if self.upload_progress.advance().is_some() {
            self.scope.wake_all(&self.upload_progress.0);
        }
    }
}

/// # Safety
/// The items lie within the map and are aligned, and `T` is made of atomics alone.
#[inline(always)]
unsafe fn view<T>(map: &Map, offset: usize, count: usize) -> &[T] {
    // SAFETY: the `count` items at `offset` are aligned and within the map, and any bytes are valid for atomics.
    unsafe { slice::from_raw_parts(map.start().add(offset).cast(), count) }
}

/// The error for a failed allocation.
pub(super) fn allocation_error(bytes: usize, cause: &std::io::Error) -> Error {
    if memory::is_shortage(cause) {
        crate::error::error!(Memory, "it needs {bytes} bytes of memory: {cause}; use fewer or smaller slots")
    } else {
        Error::io(format_args!("cannot get the {bytes} bytes of memory that it needs"), cause)
    }
}
