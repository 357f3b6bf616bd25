//! Filling and copying buffers, in every direction.
//!
//! These calls queue their work and return. `wait` bounds the exceptions: ordering streams of different types,
//! copying between devices that cannot reach each other, and finding room for pinned memory to stage in.

use std::slice;

use super::backend::CopyRange;
use super::{Address, Buffer, Direction, Stream, Wait, cpu};
use crate::error::{Result, bail};

const MAX_PATTERN_BYTES: usize = 16;
/// A fill that a device cannot do copies this much from the host, and then doubles it.
const SEED_BYTES: usize = 64 << 10;

/// A buffer, and an offset into it in bytes.
pub type BufferOffset<'a> = (&'a Buffer, usize);

fn check_range((buffer, offset): BufferOffset<'_>, size: usize) -> Result<()> {
    if offset.checked_add(size).is_none_or(|end| end > buffer.size()) {
        bail!(Argument, "{size} bytes at offset {offset} do not lie within {buffer}");
    }
    Ok(())
}

impl Stream {
    fn reaches(&self, buffer: &Buffer) -> bool {
        buffer.is_on_host() || buffer.device() == self.device()
    }

    /// Checks a range that this stream is to use, and holds its buffer.
    fn borrow(&self, (buffer, offset): BufferOffset<'_>, size: usize, wait: &Wait<'_>) -> Result<Address> {
        check_range((buffer, offset), size)?;
        if !self.reaches(buffer) {
            bail!(Argument, "a stream of {} cannot reach {buffer}; use one of {}", self.device(), buffer.device());
        }
        buffer.use_on(self, wait).map(|()| buffer.address())
    }

    /// Queues a copy from host memory to a buffer.
    ///
    /// # Safety
    /// The host's range stays valid until the copy has ended.
    pub unsafe fn write(&self, to: BufferOffset<'_>, from: *const u8, size: usize, wait: &Wait<'_>) -> Result<()> {
        let address = self.borrow(to, size, wait)?;
        // SAFETY: the buffer's range is checked and held, and the host's range is valid until the copy has ended.
        unsafe { self.copy(address.at(to.1), from, size, Direction::between(!to.0.is_on_host(), false)) }
    }

    /// Queues a copy from a buffer to host memory.
    ///
    /// # Safety
    /// The host's range stays valid until the copy has ended.
    pub unsafe fn read(&self, to: *mut u8, from: BufferOffset<'_>, size: usize, wait: &Wait<'_>) -> Result<()> {
        let address = self.borrow(from, size, wait)?;
        // SAFETY: the buffer's range is checked and held, and the host's range is valid until the copy has ended.
        unsafe { self.copy(to, address.at(from.1), size, Direction::between(false, !from.0.is_on_host())) }
    }

    /// Queues a copy between buffers. The source may be on any device; the stream must reach the destination.
    pub fn copy_buffer(
        &self,
        to: BufferOffset<'_>,
        from: BufferOffset<'_>,
        size: usize,
        wait: &Wait<'_>,
    ) -> Result<()> {
        check_range(from, size)?;
        let destination = self.borrow(to, size, wait)?;
        if size == 0 {
            return Ok(());
        }
        let (device, other) = (self.device(), from.0.device());
        if self.reaches(from.0) {
            let source = self.borrow(from, size, wait)?;
            let direction = Direction::between(!to.0.is_on_host(), !from.0.is_on_host());
            // SAFETY: both ranges are checked, and neither buffer is reused before this stream has passed the copy.
            return unsafe { self.copy(destination.at(to.1), source.at(from.1), size, direction) };
        }
        if other.kind() == device.kind() && device.backend().reaches_peers() && !to.0.is_on_host() {
            from.0.use_on(self, wait)?;
            let (source, peer) = (from.0.address(), other.index());
            let range = CopyRange { to: destination.at(to.1), from: source.at(from.1), size };
            let _spans = self.spans("device.copy", |label| label.number("bytes", size as u64).text("from", other));
            // SAFETY: both ranges are checked, and neither buffer is reused before this stream has passed the copy.
            return self
                .backend_stream()
                .submit(move |backend, stream| unsafe { backend.copy_from_peer(stream, range, peer) });
        }
        // Nothing touches the destination until the waits are over, so a timeout changes nothing.
        let (helper, staging) = (other.create_stream()?, other.allocate_pinned_buffer(size, wait)?);
        helper.backend_stream().wait_for_stream(self.backend_stream(), wait)?;
        helper.copy_buffer((&staging, 0), from, size, wait)?;
        helper.sync_within(wait)?;
        self.copy_buffer(to, (&staging, 0), size, wait)
    }

    /// Queues the repeating of 1, 2, 4, 8 or 16 bytes over a range whose offset and size are multiples of that.
    pub fn fill(&self, to: BufferOffset<'_>, size: usize, mut pattern: &[u8], wait: &Wait<'_>) -> Result<()> {
        let ((buffer, offset), length) = (to, pattern.len());
        if !length.is_power_of_two() || length > MAX_PATTERN_BYTES {
            bail!(Argument, "cannot fill {buffer} with a pattern of {length} bytes; use 1, 2, 4, 8 or 16");
        }
        if !(offset | size).is_multiple_of(length) {
            bail!(Argument, "cannot fill {buffer}: offset {offset} and size {size} must be multiples of {length}");
        }
        let address = self.borrow(to, size, wait)?;
        if size == 0 {
            return Ok(());
        }
        while let (front, back) = pattern.split_at(pattern.len() / 2)
            && front == back
        {
            pattern = front;
        }
        let device = self.device();
        if (device.is_cpu() || !buffer.is_on_host()) && device.backend().fills(pattern.len()) {
            let (start, length, mut bytes) =
                (address.at(offset).expose_provenance(), pattern.len(), [0; MAX_PATTERN_BYTES]);
            bytes[..length].copy_from_slice(pattern);
            let _spans = self.spans("device.fill", |label| label.number("bytes", size as u64));
            // SAFETY: the range is checked and aligned, and its buffer is not reused before this stream has passed the
            // fill.
            return self.backend_stream().submit(move |backend, stream| unsafe {
                backend.fill(stream, std::ptr::with_exposed_provenance_mut(start), size, &bytes[..length])
            });
        }

        let mut done = size.min(SEED_BYTES);
        let seed = device.allocate_pinned_buffer(done, wait)?;
        // SAFETY: a new pinned buffer is host memory that nothing else uses.
        cpu::repeat(pattern, unsafe { slice::from_raw_parts_mut(seed.fix().cast(), done) });
        self.copy_buffer(to, (&seed, 0), done, wait)?;
        while done < size {
            let more = done.min(size - done);
            self.copy_buffer((buffer, offset + done), to, more, wait)?;
            done += more;
        }
        Ok(())
    }
}
