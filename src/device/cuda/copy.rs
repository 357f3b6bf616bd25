//! Copies that never block and keep to the stream's order, whatever kind of host memory they touch.
//!
//! Given pageable memory, the driver reads it early or blocks the caller until the stream is empty. So such a copy
//! goes in pieces through a pinned buffer, which host functions fill or empty. They run on a second stream, and the
//! pieces alternate between the buffer's halves, so that the host copies one while the device transfers another.

use std::ffi::c_void;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CUdeviceptr, CUmemorytype};

use super::Gpu;
use super::driver::call;
use crate::device::backend::{Backend, CopyRange, Direction, MemoryKind, Raw, Streams};
use crate::error::{Result, bail};

const STAGING_BYTES: usize = 4 << 20;
/// A copy of up to this goes in one piece: overlapping less would not pay for the further host functions.
const MAX_UNSPLIT_BYTES: usize = 512 << 10;
/// A longer one is cut into this many pieces, if they are no smaller than this and fit half of the buffer.
const PIECES: usize = 4;
const MIN_PIECE_BYTES: usize = 256 << 10;

/// A pinned staging buffer, which is never freed, and an event at the end of its latest use.
pub(super) struct Staging {
    start: Raw,
    used_until: Raw,
    used_on: Raw,
}

/// The stream of one copy's host functions, and the events that order it with the caller's. Work that is queued
/// still runs after the drop.
struct HostStream<'a> {
    gpu: &'a Gpu,
    host_stream: Option<Raw>,
    events: Vec<Raw>,
}

impl HostStream<'_> {
    fn open(&mut self) -> Result<(Raw, [Raw; 3])> {
        let host_stream = *self.host_stream.insert(self.gpu.create_stream(0)?);
        let mut event = || self.gpu.create_event(false).inspect(|&event| self.events.push(event));
        Ok((host_stream, [event()?, event()?, event()?]))
    }
}

impl Drop for HostStream<'_> {
    fn drop(&mut self) {
        // SAFETY: `open` made these, and nothing else has them.
        unsafe {
            self.events.iter().for_each(|&event| self.gpu.destroy_event(event));
            self.host_stream.inspect(|&stream| self.gpu.destroy_stream(stream, false));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    Pageable,
    Pinned,
    Device,
    Managed,
}

/// What the driver knows of a range. The context is current.
fn backing(start: *const u8, size: usize) -> Result<Backing> {
    let (mut kind, mut managed, mut base, mut length) = (0_u32, 0_u32, 0_usize, 0_usize);
    let (mut attributes, mut answers): (_, [*mut c_void; 4]) = (
        [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ],
        [(&raw mut kind).cast(), (&raw mut managed).cast(), (&raw mut base).cast(), (&raw mut length).cast()],
    );
    // SAFETY: each answer has its attribute's type. An address that the driver does not know leaves them zero.
    unsafe { call!(cuPointerGetAttributes(4, attributes.as_mut_ptr(), answers.as_mut_ptr(), start as CUdeviceptr)) }?;
    let overruns = (base..base + length).contains(&start.addr()) && start.addr() + size > base + length;
    Ok(match kind {
        _ if managed != 0 => Backing::Managed,
        _ if kind == CUmemorytype::CU_MEMORYTYPE_HOST as u32 && !overruns => Backing::Pinned,
        _ if kind != CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => Backing::Pageable,
        _ if overruns => bail!(Argument, "{size} bytes at {start:p} run past the end of their allocation"),
        _ => Backing::Device,
    })
}

/// Whether an end of a copy is pageable. An end that is not where the caller says is refused.
fn check(role: &str, start: *const u8, size: usize, on_device: bool) -> Result<bool> {
    match (backing(start, size)?, on_device) {
        (Backing::Device, false) => bail!(Argument, "the {role} {start:p} is device memory; check the direction"),
        (Backing::Pageable | Backing::Pinned, true) => {
            bail!(Argument, "the {role} {start:p} is not device memory; check the direction")
        }
        (backing, _) => Ok(backing == Backing::Pageable),
    }
}

/// Queues one copy that needs no staging. The context is current.
pub(super) unsafe fn queue(stream: Raw, range: CopyRange, direction: Direction) -> Result<()> {
    unsafe extern "C" fn on_host(range: *mut c_void) {
        // SAFETY: the box is ours, and its ranges are valid until the stream has passed this function.
        unsafe {
            let CopyRange { to, from, size } = *Box::from_raw(range.cast());
            to.copy_from_nonoverlapping(from, size);
        }
    }
    let (CopyRange { to, from, size }, stream) = (range, stream.0.cast());
    // SAFETY: the ranges lie where `direction` says. The box goes to the host function if that is queued.
    let queued = unsafe {
        match direction {
            Direction::ToDevice => call!(cuMemcpyHtoDAsync_v2(to as CUdeviceptr, from.cast(), size, stream)),
            Direction::ToHost => call!(cuMemcpyDtoHAsync_v2(to.cast(), from as CUdeviceptr, size, stream)),
            Direction::OnDevice => call!(cuMemcpyDtoDAsync_v2(to as CUdeviceptr, from as CUdeviceptr, size, stream)),
            Direction::OnHost => {
                let boxed = Box::into_raw(Box::new(range));
                call!(cuLaunchHostFunc(stream, Some(on_host), boxed.cast())).inspect_err(|_| drop(Box::from_raw(boxed)))
            }
        }
    };
    queued.map(drop)
}

impl Gpu {
    pub(super) unsafe fn queue_copy(&self, stream: Raw, range: CopyRange, direction: Direction) -> Result<()> {
        let _current = self.context().enter()?;
        let CopyRange { to, from, size } = range;
        let to_device = matches!(direction, Direction::ToDevice | Direction::OnDevice);
        let from_device = matches!(direction, Direction::ToHost | Direction::OnDevice);
        let pageable = check("destination", to, size, to_device)? | check("source", from, size, from_device)?;
        // SAFETY: the stream is live, and both ranges are valid until it has passed the copy.
        unsafe {
            if direction == Direction::OnHost {
                self.refuse_in_capture(stream, "a copy within the host", "make it outside the capture")?;
            } else if pageable {
                self.refuse_in_capture(stream, "a copy of pageable memory", "use pinned memory")?;
                return self.queue_staged(stream, range, to_device);
            }
            queue(stream, range, direction)
        }
    }

    /// The stream is live, and the ranges are valid until it has passed the copy. The context is current.
    unsafe fn queue_staged(&self, stream: Raw, range: CopyRange, to_device: bool) -> Result<()> {
        let staging = self.take_staging(stream)?;
        let mut helper = HostStream { gpu: self, host_stream: None, events: Vec::new() };
        // SAFETY: the stream is live, both ranges are valid until it has passed the copy, and no other stream uses the
        // buffer.
        unsafe {
            let queued = self.queue_pieces(&mut helper, staging.start.0.cast(), stream, range, to_device);
            let fenced = self.record(stream, staging.used_until);
            if (queued.is_err() || fenced.is_err())
                && let Ok(_current) = self.context().enter_relaxed()
            {
                // After a failure the caller may free its memory, so no piece may still be waiting to touch it.
                for stream in [stream].into_iter().chain(helper.host_stream) {
                    let _ = call!(cuStreamSynchronize(stream.0.cast()));
                }
            }
            self.staging.lock().push(Staging { used_on: stream, ..staging });
            queued.and(fenced)
        }
    }

    /// As `queue_staged`, with a buffer that the stream may use.
    unsafe fn queue_pieces(
        &self,
        helper: &mut HostStream<'_>,
        buffer: *mut u8,
        stream: Raw,
        whole: CopyRange,
        to_device: bool,
    ) -> Result<()> {
        let CopyRange { to, from, size } = whole;
        let (inward, outward) = (Direction::between(false, !to_device), Direction::between(to_device, false));
        // SAFETY: each piece lies within the caller's ranges and its half of the buffer, which is filled only once the
        // piece before has left it. The streams are live, and each event is recorded before it is waited for.
        unsafe {
            if size <= MAX_UNSPLIT_BYTES {
                queue(stream, CopyRange { to: buffer, from, size }, inward)?;
                return queue(stream, CopyRange { to, from: buffer, size }, outward);
            }
            let (host_stream, [handover, emptied @ ..]) = helper.open()?;
            let follow = |later, earlier| self.record(earlier, handover).and_then(|()| self.wait(later, handover));
            let (filler, emptier) = if to_device { (host_stream, stream) } else { (stream, host_stream) };
            if to_device {
                follow(host_stream, stream)?;
            }
            let piece = size.div_ceil(PIECES).next_multiple_of(MIN_PIECE_BYTES).min(STAGING_BYTES / 2);
            for (index, done) in (0..size).step_by(piece).enumerate() {
                let (size, half) = (piece.min(size - done), buffer.add(index % 2 * STAGING_BYTES / 2));
                if index >= 2 {
                    self.wait(filler, emptied[index % 2])?;
                }
                queue(filler, CopyRange { to: half, from: from.wrapping_add(done), size }, inward)?;
                follow(emptier, filler)?;
                queue(emptier, CopyRange { to: to.wrapping_add(done), from: half, size }, outward)?;
                self.record(emptier, emptied[index % 2])?;
            }
            if to_device { Ok(()) } else { follow(stream, host_stream) }
        }
    }

    /// A buffer that `stream` can use without waiting for any other.
    fn take_staging(&self, stream: Raw) -> Result<Staging> {
        let mut spare = self.staging.lock();
        // SAFETY: the events are never destroyed, and the stream is live.
        unsafe {
            let usable =
                |staging: &Staging| staging.used_on == stream || self.is_done(staging.used_until).is_ok_and(|d| d);
            if let Some(index) = spare.iter().position(usable) {
                // A new stream can have the handle of a destroyed one whose work is still running.
                self.wait(stream, spare[index].used_until)?;
                return Ok(spare.swap_remove(index));
            }
            drop(spare);
            let used_until = self.create_event(false)?;
            let start =
                self.allocate(MemoryKind::Pinned, STAGING_BYTES).inspect_err(|_| self.destroy_event(used_until))?;
            Ok(Staging { start: Raw(start.unwrap_or_default().cast()), used_until, used_on: stream })
        }
    }
}
