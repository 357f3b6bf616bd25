//! A batch's sizes, dtypes and shapes. The producer checks them and writes them to the slot's record. The owner copies
//! them out and checks them again, since another process could have damaged them.

#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::layout::COLUMN_WORDS;
use super::segment::{Segment, allocation_error};
use crate::abi::stoker_array;
use crate::array::{Array, MAX_RANK};
use crate::error::{Error, Result, bail, error};
use crate::sys::map::Map;

#[inline(always)]
pub(super) fn check_count(segment: &Segment, count: usize) -> Result<()> {
    if count == segment.layout.slots.columns.len() { Ok(()) } else { Err(wrong_count(segment, count)) }
}

#[cold]
fn wrong_count(segment: &Segment, count: usize) -> Error {
    error!(Argument, "{}: {count} columns were given, but it has {}", segment.label, segment.layout.slots.columns.len())
}

#[cold]
fn too_large(segment: &Segment, index: usize, size: usize) -> Error {
    let (label, max_bytes) = (&segment.label, segment.layout.slots.columns[index].bytes);
    error!(Limit, "{label}: column {index} has {size} bytes, but the queue was created for at most {max_bytes}")
}

#[cold]
pub(super) fn column_error(segment: &Segment, index: usize, error: Error) -> Error {
    error.on(format_args!("{}: column {index}", segment.label))
}

/// Checks everything about a producer's columns but their data pointers.
#[inline(always)]
pub(super) fn check(segment: &Segment, columns: &[Array<'_>]) -> Result<()> {
    check_count(segment, columns.len())?;
    for (index, (array, column)) in columns.iter().zip(&segment.layout.slots.columns).enumerate() {
        if array.raw().size > column.bytes {
            return Err(too_large(segment, index, array.raw().size));
        }
        array.check().map_err(|error| column_error(segment, index, error))?;
    }
    Ok(())
}

/// Records checked columns for a slot that the caller has claimed.
#[inline(always)]
pub(super) fn record(segment: &Segment, slot: u32, columns: &[Array<'_>]) {
    // Most batches have the same shape as the slot's previous one. Skipping the store keeps the line in the consumer's
    // cache.
    let set = |word: &AtomicU64, value: u64| {
        if word.load(Relaxed) != value {
            word.store(value, Relaxed);
        }
    };
    for (words, array) in segment.record(slot).1.chunks_exact(COLUMN_WORDS).zip(columns) {
        let raw = array.raw();
        set(&words[0], raw.size as u64);
        set(&words[1], u64::from(raw.dtype) << 32 | u64::from(raw.rank));
        if raw.rank != 0 {
            words[2..].iter().zip(array.shape()).for_each(|(word, &extent)| set(word, extent as u64));
        }
    }
}

/// The owner's private, checked copy of each slot's record. A slot's views belong to whoever holds the slot.
pub(super) struct ColumnViews {
    /// Every slot's arrays, then every array's shape.
    map: Map,
    columns: usize,
    capacity: usize,
}

impl ColumnViews {
    pub(super) fn new(segment: &Segment) -> Result<Self> {
        let (columns, capacity) = (segment.layout.slots.columns.len(), segment.layout.capacity);
        let bytes = columns * capacity * (size_of::<stoker_array>() + size_of::<[i64; MAX_RANK]>());
        Ok(Self { map: Map::anonymous(bytes).map_err(|cause| allocation_error(bytes, &cause))?, columns, capacity })
    }

    #[inline(always)]
    fn first(&self, slot: u32) -> (*mut stoker_array, *mut [i64; MAX_RANK]) {
        assert!((slot as usize) < self.capacity);
        let arrays = self.map.start().cast::<stoker_array>();
        let shapes = arrays.wrapping_add(self.columns * self.capacity).cast::<[i64; MAX_RANK]>();
        (arrays.wrapping_add(slot as usize * self.columns), shapes.wrapping_add(slot as usize * self.columns))
    }

    /// Copies and checks the record of a slot that was just taken, and returns the batch's bytes.
    ///
    /// `address_of` gives the address at which the consumer finds each column.
    #[inline(always)]
    pub(super) fn load(&self, segment: &Segment, slot: u32, address_of: impl Fn(usize) -> *mut u8) -> Result<u64> {
        let (arrays, shapes) = self.first(slot);
        let records = segment.record(slot).1.chunks_exact(COLUMN_WORDS);
        let mut bytes = 0;
        for (index, (words, column)) in records.zip(&segment.layout.slots.columns).enumerate() {
            // SAFETY: the index is within the slot's part of the map, which only the slot's holder touches.
            let (array, shape) = unsafe { (&mut *arrays.add(index), &mut *shapes.add(index)) };
            let (size, kind) = (words[0].load(Relaxed) as usize, words[1].load(Relaxed));
            let (dtype, rank) = ((kind >> 32) as u32, kind as u32);
            *array = stoker_array { data: address_of(index).cast(), size, shape: shape.as_ptr(), rank, dtype };
            if kind != 0 || size > column.bytes {
                Self::load_shape(array, shape, &words[2..], column.bytes, index)?;
            }
            bytes += size as u64;
        }
        Ok(bytes)
    }

    /// The rest of `load`, for a column that has a dtype or a shape, or is too large.
    #[inline(never)]
    fn load_shape(
        array: &mut stoker_array,
        shape: &mut [i64; MAX_RANK],
        words: &[AtomicU64],
        max_bytes: usize,
        index: usize,
    ) -> Result<()> {
        if array.size > max_bytes {
            bail!(Limit, "column {index} claims {} bytes of the {max_bytes} that it has", array.size);
        }
        for (extent, word) in shape.iter_mut().zip(words).take(array.rank as usize) {
            *extent = word.load(Relaxed) as i64;
        }
        array.shape = shape.as_ptr();
        // SAFETY: the shape has `MAX_RANK` extents, `check` refuses a greater rank first, and it does not read the
        // data.
        let checked = unsafe { Array::from_raw(slice::from_ref(array)) }[0].check();
        checked.map_err(|error| error.on(format_args!("column {index}")))
    }

    /// The columns of a slot that the caller holds, as `load` left them.
    #[inline(always)]
    pub(super) fn get(&self, slot: u32) -> &[stoker_array] {
        // SAFETY: the arrays are within the map, and are not written again until the slot has been reused.
        unsafe { slice::from_raw_parts(self.first(slot).0, self.columns) }
    }
}

/// A delivered batch.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub(super) sequence: u64,
    pub(super) columns: &'a [stoker_array],
    pub(super) on_host: &'a [bool],
}

impl<'a> Batch<'a> {
    /// The batch's sequence number.
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Every column, each with an address on the queue's device or, if it stays there, on the host.
    #[inline]
    pub(crate) fn raw_columns(&self) -> &'a [stoker_array] {
        self.columns
    }

    /// A column, if it exists and is in host memory.
    pub fn column(&self, index: usize) -> Option<Array<'a>> {
        // SAFETY: the column was checked against its slot, which is held for `'a`.
        self.on_host.get(index)?.then(|| unsafe { Array::from_raw(self.columns) }[index])
    }
}
