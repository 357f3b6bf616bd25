//! Copies that never block and keep to the stream's order, whatever kind of host memory they touch.
//!
//! Given pageable memory, the driver reads it early or blocks the caller until the stream is empty. So such a copy
//! goes in pieces through a pinned buffer, which a host function on the same stream fills or empties.

use std::ffi::c_void;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CUdeviceptr, CUmemorytype, CUstream};

use super::Gpu;
use super::driver::call;
use crate::device::backend::{Backend, Direction, Place, Raw, Streams, Transfer};
use crate::error::{Result, bail};

const STAGING_BYTES: usize = 4 << 20;

/// A pinned buffer, which is kept for good, and the end of its latest use.
pub(super) struct Staging {
    start: Raw,
    used_until: Raw,
    used_on: Raw,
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
unsafe fn queue(stream: CUstream, transfer: Transfer, direction: Direction) -> Result<()> {
    unsafe extern "C" fn on_host(transfer: *mut c_void) {
        // SAFETY: the box is ours, and its ranges are valid until the stream has passed this function.
        unsafe {
            let Transfer { to, from, size } = *Box::from_raw(transfer.cast());
            to.copy_from_nonoverlapping(from, size);
        }
    }
    let Transfer { to, from, size } = transfer;
    // SAFETY: the ranges lie where `direction` says. The box goes to the host function if that is queued.
    let queued = unsafe {
        match direction {
            Direction::ToDevice => call!(cuMemcpyHtoDAsync_v2(to as CUdeviceptr, from.cast(), size, stream)),
            Direction::ToHost => call!(cuMemcpyDtoHAsync_v2(to.cast(), from as CUdeviceptr, size, stream)),
            Direction::OnDevice => call!(cuMemcpyDtoDAsync_v2(to as CUdeviceptr, from as CUdeviceptr, size, stream)),
            Direction::OnHost => {
                let boxed = Box::into_raw(Box::new(transfer));
                call!(cuLaunchHostFunc(stream, Some(on_host), boxed.cast())).inspect_err(|_| drop(Box::from_raw(boxed)))
            }
        }
    };
    queued.map(drop)
}

impl Gpu {
    pub(super) unsafe fn queue_copy(&self, stream: Raw, transfer: Transfer, direction: Direction) -> Result<()> {
        let _current = self.context().enter()?;
        let Transfer { to, from, size } = transfer;
        let to_device = matches!(direction, Direction::ToDevice | Direction::OnDevice);
        let from_device = matches!(direction, Direction::ToHost | Direction::OnDevice);
        let pageable = check("destination", to, size, to_device)? | check("source", from, size, from_device)?;
        if !pageable || direction == Direction::OnHost {
            // SAFETY: the caller keeps the ranges valid.
            return unsafe { queue(stream.0.cast(), transfer, direction) };
        }

        let staging = self.take_staging(stream)?;
        let (between, raw) = (staging.start.0.cast::<u8>(), stream.0.cast());
        let steps = [Direction::between(false, from_device), Direction::between(to_device, false)];
        // SAFETY: each piece lies within the caller's ranges and the buffer, which no other stream is using.
        unsafe {
            let queued = (0..size).step_by(STAGING_BYTES).try_for_each(|done| {
                let size = STAGING_BYTES.min(size - done);
                queue(raw, Transfer { to: between, from: from.wrapping_add(done), size }, steps[0])?;
                queue(raw, Transfer { to: to.wrapping_add(done), from: between, size }, steps[1])
            });
            let fenced = self.record(stream, staging.used_until);
            if queued.is_err() || fenced.is_err() {
                // After a failure the caller may free its memory, so no piece may still be waiting to touch it.
                let _ = call!(cuStreamSynchronize(raw));
            }
            self.staging.lock().push(Staging { used_on: stream, ..staging });
            queued.and(fenced)
        }
    }

    /// A buffer that `stream` can use without waiting for any other.
    fn take_staging(&self, stream: Raw) -> Result<Staging> {
        let mut spare = self.staging.lock();
        // SAFETY: the events are never destroyed, and the stream is live.
        unsafe {
            let usable =
                |staging: &Staging| staging.used_on == stream || self.is_done(staging.used_until).is_ok_and(|d| d);
            if let Some(place) = spare.iter().position(usable) {
                // A new stream can have the handle of a destroyed one whose work is still running.
                self.wait(stream, spare[place].used_until)?;
                return Ok(spare.swap_remove(place));
            }
            drop(spare);
            let used_until = self.create_event(false)?;
            let start = self.allocate(Place::Pinned, STAGING_BYTES).inspect_err(|_| self.destroy_event(used_until))?;
            Ok(Staging { start: Raw(start.unwrap_or_default().cast()), used_until, used_on: stream })
        }
    }
}
