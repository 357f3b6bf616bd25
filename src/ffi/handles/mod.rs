//! The handle table: a generational slot map. A look-up takes no lock: one compare-and-swap validates the handle and
//! pins its object, which is to say that it increments the slot's reference count.
//!
//! A handle is `kind | generation | index`, and a slot's state is `kind | generation | LIVE | pins`. Release clears
//! `LIVE` and never waits; whoever drops the last pin destroys the object. Slots are never freed, so looking up any
//! 64-bit value is safe, and a slot whose generation would wrap is retired.
//!
//! An object that one thread at a time may use has a try-lock, its lease: a second word, `generation | IDLE or BUSY`,
//! which owns one pin for as long as it is in either state. A call takes the lease with a compare-and-swap and returns
//! it with a plain store.

mod contents;
mod table;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{Ordering::*, compiler_fence};

use self::table::{INDEX_BITS, INDEX_MASK, LEASE_BITS, Slot, slot_of};
use crate::abi::stoker_handle;
use crate::error::{Error, Result, error};
use crate::sys::{barrier, fork};

macro_rules! kinds {
    ($($kind:ident: $name:literal,)*) => {
        /// What a handle names. Each belongs to exactly one Rust type.
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[cfg_attr(not(all(feature = "eager", feature = "redis")), allow(dead_code))]
        pub(super) enum Kind { $($kind,)* }

        const KIND_NAMES: &[&str] = &[$($name,)*];
    };
}

kinds! {
    Hold: "hold",
    Cache: "cache",
    CacheValue: "cache value",
    CacheResult: "cache result",
    Queue: "queue owner",
    Producer: "queue producer",
    Consumer: "queue consumer",
    Batch: "held batch",
    Counter: "counter",
    Watch: "watch",
    Group: "group",
    GroupServer: "group server",
    Stream: "stream",
    Event: "event",
    Buffer: "buffer",
    Module: "module",
    Kernel: "kernel",
    Profile: "profile",
    Channel: "channel",
    Tensor: "tensor",
    Op: "operator",
    Tape: "tape",
    Registration: "registration",
    Scope: "scope",
    Buckets: "buckets",
    Runner: "runner",
    TuningReport: "tuning report",
    Model: "model",
    Sequence: "sequence",
}

/// What every object behind a handle can do.
pub(super) trait Object: Send + Sync + 'static {
    /// The object's state and statistics. `stoker_describe` adds its kind.
    fn describe(&self) -> serde_json::Value;

    /// Called once, when the handle is released, to end the waits of calls that are still using the object.
    fn released(&self) {}
}

/// An [`Object`] with a kind of its own.
///
/// # Safety
/// No other type may have the same `KIND`: look-up trusts it.
pub(super) unsafe trait Typed: Object {
    const KIND: Kind;
    /// Whether a forked child may use and release an inherited handle.
    const SURVIVES_FORK: bool = false;
    /// Whether it is [`Leased`].
    const LEASED: bool = false;
}

/// An object with a part that one thread at a time may use.
pub(super) trait Leased: Typed {
    type Part: Send;
    fn part(&self) -> &Exclusive<Self::Part>;
}

/// A value that only [`lease`] can reach. It is aligned to avoid false sharing, since every call writes it.
#[repr(align(128))]
pub(super) struct Exclusive<T>(UnsafeCell<T>);

// SAFETY: the value is reached only by the one holder of its slot's lease.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    pub(super) fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }
}

const KIND_SHIFT: u32 = 56;
/// Kinds are numbered from here, so that small numbers, pointers and -1 are never handles.
const FIRST_KIND: u64 = 0x40;
const GENERATION_ONE: u64 = 1 << INDEX_BITS;
const GENERATION_MASK: u64 = (1 << KIND_SHIFT) - GENERATION_ONE;
const LIVE: u64 = 1 << (INDEX_BITS - 1);
const PINS_MASK: u64 = LIVE - 1;
const IDLE: u32 = 1;
const BUSY: u32 = 2;
const EVERY_EPOCH: u32 = u32::MAX;

#[inline(always)]
fn tag_of(handle: stoker_handle) -> u64 {
    handle & !INDEX_MASK
}

/// A handle's lease word, in the state `IDLE` or `BUSY`.
#[inline(always)]
fn lease_word(handle: stoker_handle, state: u32) -> u32 {
    const { assert!(KIND_SHIFT - INDEX_BITS + LEASE_BITS == u32::BITS) };
    ((handle >> INDEX_BITS) as u32) << LEASE_BITS | state
}

#[inline(always)]
fn is_live(handle: stoker_handle, state: u64) -> bool {
    state & !PINS_MASK == tag_of(handle) | LIVE
}

impl Slot {
    #[inline(always)]
    fn accepts(&self, handle: stoker_handle, state: u64) -> bool {
        let epoch = self.epoch.load(Relaxed);
        is_live(handle, state) && (epoch == fork::epoch() || epoch == EVERY_EPOCH)
    }

    /// Ends a released handle's lease and drops its pin. Returns false if a call has the lease: that call will end it.
    #[cold]
    fn end_lease(&'static self, handle: stoker_handle) -> bool {
        let ended = self.lease.compare_exchange(lease_word(handle, IDLE), 0, AcqRel, Relaxed).is_ok();
        if ended {
            drop(Pin { slot: self, handle });
        }
        ended
    }

    /// Drops the object, after calling its `released` if `notify` is set, and frees the slot.
    ///
    /// # Safety
    /// The caller's own atomic update left the handle released and without pins.
    #[inline(always)]
    unsafe fn destroy_and_free(&self, handle: stoker_handle, notify: bool) {
        // SAFETY: nothing else can reach the object.
        unsafe { self.contents.destroy(notify) };
        if handle & GENERATION_MASK != GENERATION_MASK {
            table::free(handle & INDEX_MASK, self);
        }
    }
}

/// A free slot, reserved so that making the handle cannot fail. Take one before work that cannot be undone.
pub(super) struct ReservedHandle(u64, &'static Slot);

impl ReservedHandle {
    #[inline(always)]
    pub(super) fn new() -> Result<Self> {
        table::allocate().map(|(index, slot)| Self(index, slot))
    }

    #[inline(always)]
    pub(super) fn fill<T: Typed>(self, object: T) -> stoker_handle {
        let Self(index, slot) = self;
        std::mem::forget(self);
        let generation = (slot.state.load(Relaxed) & GENERATION_MASK) + GENERATION_ONE;
        let tag = (FIRST_KIND + T::KIND as u64) << KIND_SHIFT | generation;
        // SAFETY: the slot is free and ours, so nothing reads its object.
        unsafe { slot.contents.fill(object) };
        slot.epoch.store(if T::SURVIVES_FORK { EVERY_EPOCH } else { fork::epoch() }, Relaxed);
        slot.state.store(tag | LIVE | u64::from(T::LEASED), Release);
        if T::LEASED {
            slot.lease.store(lease_word(tag, IDLE), Release);
        }
        tag | index
    }
}

impl Drop for ReservedHandle {
    fn drop(&mut self) {
        table::free(self.0, self.1);
    }
}

/// Gives an object a handle.
#[inline(always)]
pub(super) fn insert<T: Typed>(object: T) -> Result<stoker_handle> {
    Ok(ReservedHandle::new()?.fill(object))
}

/// Keeps a slot's object alive.
pub(super) struct Pin {
    slot: &'static Slot,
    handle: stoker_handle,
}

impl Pin {
    /// Pins the object. If `clear` is `LIVE`, the same compare-and-swap releases the handle.
    #[inline(always)]
    fn new(handle: stoker_handle, clear: u64) -> Result<Self> {
        let Some(slot) = slot_of(handle) else { return Err(lookup_error(handle, 0)) };
        let mut state = slot.state.load(Acquire);
        loop {
            if !slot.accepts(handle, state) {
                return Err(lookup_error(handle, state));
            }
            match slot.state.compare_exchange_weak(state, (state + 1) & !clear, Acquire, Acquire) {
                Ok(_) => return Ok(Self { slot, handle }),
                Err(now) => state = now,
            }
        }
    }

    #[inline(always)]
    pub(super) fn object(&self) -> &dyn Object {
        // SAFETY: the slot was live when pinned, and its object stays until the last pin goes.
        unsafe { self.slot.contents.object() }
    }

    /// # Safety
    /// The handle's kind is `T::KIND`.
    #[inline(always)]
    unsafe fn typed<T: Typed>(&self) -> &T {
        // SAFETY: only a `T` is stored under that kind.
        unsafe { self.slot.contents.get() }
    }

    /// Does not take `&self`, so that a `Pin` can stay in registers.
    #[cold]
    unsafe fn drop_last(slot: &Slot, handle: stoker_handle) {
        // SAFETY: the caller dropped the last pin of a released handle.
        unsafe { slot.destroy_and_free(handle, false) }
    }
}

impl Drop for Pin {
    #[inline(always)]
    fn drop(&mut self) {
        if self.slot.state.fetch_sub(1, AcqRel) & INDEX_MASK == 1 {
            // SAFETY: `LIVE` is clear, and this was the last pin.
            unsafe { Self::drop_last(self.slot, self.handle) };
        }
    }
}

/// The name of the kind that a handle's bits encode, if they encode one.
pub(super) fn kind_name(handle: stoker_handle) -> Option<&'static str> {
    KIND_NAMES.get((handle >> KIND_SHIFT).wrapping_sub(FIRST_KIND) as usize).copied()
}

/// Whether a handle's bits encode the kind of `T`, for calls that take several kinds.
#[inline]
pub(super) fn is<T: Typed>(handle: stoker_handle) -> bool {
    handle >> KIND_SHIFT == FIRST_KIND + T::KIND as u64
}

/// Why a slot in `state` cannot be pinned for `handle`.
#[cold]
fn lookup_error(handle: stoker_handle, state: u64) -> Error {
    let inherited = |slot: &Slot| ![fork::epoch(), EVERY_EPOCH].contains(&slot.epoch.load(Relaxed));
    match kind_name(handle) {
        None => error!(Handle, "{handle:#x} is not a handle"),
        Some(kind) if !is_live(handle, state) => {
            error!(Handle, "the {kind} handle {handle:#x} has been released, or never existed")
        }
        Some(kind) if slot_of(handle).is_some_and(inherited) => {
            error!(Forked, "the {kind} handle {handle:#x} belongs to the parent process; make a new one after fork")
        }
        Some(kind) => error!(State, "the {kind} {handle:#x} is in use by another call; give each thread its own"),
    }
}

/// The error for a handle that is not the `wanted` kind of object.
#[cold]
pub(super) fn wrong_kind(handle: stoker_handle, wanted: &str) -> Error {
    let one = |noun: &str| format!("{} {noun}", if noun.starts_with(['a', 'e', 'i', 'o']) { "an" } else { "a" });
    let wanted = one(wanted);
    match kind_name(handle) {
        Some(kind) => error!(Handle, "{handle:#x} is {} handle, but this call needs {wanted}", one(kind)),
        None => error!(Handle, "{handle:#x} is not a handle; this call needs {wanted}"),
    }
}

#[inline(always)]
fn check_kind<T: Typed>(handle: stoker_handle) -> Result<()> {
    if is::<T>(handle) { Ok(()) } else { Err(wrong_kind(handle, KIND_NAMES[T::KIND as usize])) }
}

/// Shared use of an object for the length of a call.
pub(super) struct Borrowed<T>(Pin, PhantomData<T>);

/// Looks up an object that several threads may use at once.
#[inline(always)]
pub(super) fn borrow<T: Typed>(handle: stoker_handle) -> Result<Borrowed<T>> {
    check_kind::<T>(handle)?;
    Ok(Borrowed(Pin::new(handle, 0)?, PhantomData))
}

impl<T: Typed> Deref for Borrowed<T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `borrow` checked the kind.
        unsafe { self.0.typed() }
    }
}

/// Sole use of an object's exclusive part for the length of a call.
pub(super) struct Lease<T>(ManuallyDrop<Pin>, PhantomData<T>);

/// Looks up an object and takes its lease. While another call has that, it fails at once with `STOKER_E_STATE`.
#[inline(always)]
pub(super) fn lease<T: Leased>(handle: stoker_handle) -> Result<Lease<T>> {
    const { assert!(T::LEASED) };
    check_kind::<T>(handle)?;
    let Some(slot) = slot_of(handle) else { return Err(lookup_error(handle, 0)) };
    let (idle, busy, state) = (lease_word(handle, IDLE), lease_word(handle, BUSY), slot.state.load(Acquire));
    if !slot.accepts(handle, state) || slot.lease.compare_exchange(idle, busy, Acquire, Relaxed).is_err() {
        return Err(lookup_error(handle, slot.state.load(Acquire)));
    }
    Ok(Lease(ManuallyDrop::new(Pin { slot, handle }), PhantomData))
}

impl<T> Drop for Lease<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let (slot, handle) = (self.0.slot, self.0.handle);
        slot.lease.store(lease_word(handle, IDLE), Release);
        // An asymmetric fence: either `release_in_use` sees the store above, or the load below sees the release.
        compiler_fence(SeqCst);
        if !is_live(handle, slot.state.load(Relaxed)) {
            slot.end_lease(handle);
        }
    }
}

impl<T: Leased> Deref for Lease<T> {
    type Target = T::Part;
    #[inline(always)]
    fn deref(&self) -> &T::Part {
        // SAFETY: `lease` checked the kind, and holds the lease.
        unsafe { &*self.0.typed::<T>().part().0.get() }
    }
}

impl<T: Leased> DerefMut for Lease<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T::Part {
        // SAFETY: `lease` checked the kind, and holds the lease, which `&mut self` borrows exclusively.
        unsafe { &mut *self.0.typed::<T>().part().0.get() }
    }
}

/// Looks up an object of any kind.
pub(super) fn pin(handle: stoker_handle) -> Result<Pin> {
    Pin::new(handle, 0)
}

/// Releases a handle. In a forked child, an inherited object that does not survive the fork is left alone.
#[inline(always)]
pub(super) fn release(handle: stoker_handle) -> Result<()> {
    let unpinned = tag_of(handle) | LIVE;
    if let Some(slot) = slot_of(handle)
        && slot.state.load(Acquire) == unpinned
        && slot.accepts(handle, unpinned)
        && slot.state.compare_exchange(unpinned, tag_of(handle), AcqRel, Relaxed).is_ok()
    {
        // SAFETY: the compare-and-swap released a handle that had no pins, so nothing else can reach the object.
        unsafe { slot.destroy_and_free(handle, true) };
        return Ok(());
    }
    release_in_use(handle)
}

#[inline(never)]
fn release_in_use(handle: stoker_handle) -> Result<()> {
    match Pin::new(handle, LIVE) {
        Ok(pin) => {
            pin.object().released();
            if pin.slot.lease.load(Relaxed) & (IDLE | BUSY) != 0 && !pin.slot.end_lease(handle) {
                barrier::fence_all_threads();
                pin.slot.end_lease(handle);
            }
            Ok(())
        }
        Err(error) if error.status() == crate::error::Status::Forked => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::super::hold::Hold;
    use super::*;

    #[test]
    fn a_slot_whose_generation_would_wrap_is_retired() {
        let reserved = ReservedHandle::new().unwrap();
        reserved.1.state.store(GENERATION_MASK - GENERATION_ONE, Relaxed);
        let last = reserved.fill(Hold::new(()));
        release(last).unwrap();
        let next = insert(Hold::new(())).unwrap();
        assert_ne!(next & INDEX_MASK, last & INDEX_MASK);
    }

    #[test]
    fn an_object_of_any_size_is_notified_of_its_release_once_and_is_dropped_once() {
        use std::sync::Arc;
        use std::sync::atomic::AtomicU32;

        struct Padded<const WORDS: usize>(Arc<AtomicU32>, [usize; WORDS]);
        impl<const WORDS: usize> Object for Padded<WORDS> {
            fn describe(&self) -> serde_json::Value {
                self.1.iter().sum::<usize>().into()
            }
            fn released(&self) {
                self.0.fetch_add(1, Relaxed);
            }
        }
        // SAFETY: nothing looks these handles up by their type.
        unsafe impl<const WORDS: usize> Typed for Padded<WORDS> {
            const KIND: Kind = Kind::Hold;
        }
        fn check<const WORDS: usize>(in_use: bool) {
            let releases = Arc::new(AtomicU32::new(0));
            let handle = insert(Padded(releases.clone(), [1; WORDS])).unwrap();
            assert_eq!(pin(handle).unwrap().object().describe(), WORDS);
            let call = in_use.then(|| pin(handle).unwrap());
            release(handle).unwrap();
            assert!(release(handle).is_err());
            drop(call);
            assert_eq!((releases.load(Relaxed), Arc::strong_count(&releases)), (1, 1));
        }
        for in_use in [false, true] {
            check::<4>(in_use);
            check::<5>(in_use);
        }
    }

    #[test]
    fn an_object_outlives_its_release_until_the_last_call_ends() {
        let witness = std::sync::Arc::new(());
        let handle = insert(Hold::new(witness.clone())).unwrap();
        let call = borrow::<Hold>(handle).unwrap();
        release(handle).unwrap();
        assert!(borrow::<Hold>(handle).is_err());
        assert_eq!(std::sync::Arc::strong_count(&witness), 2);
        drop(call);
        assert_eq!(std::sync::Arc::strong_count(&witness), 1);
    }
}
