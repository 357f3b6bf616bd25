//! Cases about memory, copies and fills.

use super::{Fixture, require};
use crate::device::{ALIGNMENT, Buffer, Device, DeviceName, MemoryKind, registry};
use crate::error::{Result, Status};
use crate::sys::map::Map;

/// Bytes on each side of a range, which must not change.
const MARGIN: usize = 48;

pub(super) fn the_device_has_a_name(fixture: &mut Fixture) -> Result<()> {
    let (properties, free) = (fixture.device.properties()?, fixture.device.free_memory()?);
    require!(!properties.name.is_empty(), "the name is empty");
    require!(properties.memory == 0 || free <= Some(properties.memory), "more memory is free than there is");
    Ok(())
}

pub(super) fn allocations_are_aligned_and_apart(fixture: &mut Fixture) -> Result<()> {
    for allocate in [Device::allocate_raw, Device::allocate_pinned] {
        let sizes = [1, 255, 257, 4096, 100_001, 3 << 20].into_iter();
        let mut all = sizes.map(|size| Ok((allocate(&fixture.device, size)?, size))).collect::<Result<Vec<_>>>()?;
        all.sort_by_key(|(memory, _)| memory.start());
        require!(all.iter().all(|(memory, _)| memory.start().addr() % ALIGNMENT == 0), "an allocation is not aligned");
        let apart = all.windows(2).all(|pair| pair[0].0.start().addr() + pair[0].1 <= pair[1].0.start().addr());
        require!(apart, "two allocations overlap");
    }
    Ok(())
}

pub(super) fn an_impossible_allocation_fails_cleanly(fixture: &mut Fixture) -> Result<()> {
    let status = fixture.device.allocate_raw(1 << 60).err().map(|error| error.status());
    require!(status == Some(Status::Memory), "allocating 2^60 bytes gave {status:?}, not STOKER_E_MEMORY");
    fixture.device.allocate_raw(1).map(drop)
}

/// A buffer on the device or pinned, which will hold `bytes`.
fn buffer_of_kind(fixture: &mut Fixture, kind: MemoryKind, bytes: &[u8]) -> Result<Buffer> {
    let stream = fixture.stream.clone();
    if kind == MemoryKind::Device {
        return fixture.upload(&stream, bytes);
    }
    let buffer = fixture.device.allocate_pinned_buffer(bytes.len(), &fixture.wait)?;
    fixture.write(&stream, &buffer, bytes).map(|()| buffer)
}

pub(super) fn copies_keep_to_their_range_in_every_direction(fixture: &mut Fixture) -> Result<()> {
    let (stream, kinds) = (fixture.stream.clone(), [MemoryKind::Device, MemoryKind::Pinned]);
    for size in [1, 255, 4097, (9 << 20) + 3] {
        let (source, before) = (fixture.random_bytes(size + MARGIN), fixture.random_bytes(size + 2 * MARGIN));
        let mut after = before.clone();
        after[MARGIN + 1..][..size].copy_from_slice(&source[7..][..size]);
        for (from_kind, to_kind) in kinds.into_iter().flat_map(|from| kinds.map(|to| (from, to))) {
            let (from, to) = (buffer_of_kind(fixture, from_kind, &source)?, buffer_of_kind(fixture, to_kind, &before)?);
            stream.copy_buffer((&to, MARGIN + 1), (&from, 7), size, &fixture.wait)?;
            fixture.expect_in(&stream, &to, &after, format_args!("after a copy from {from_kind:?} to {to_kind:?}"))?;
            fixture.host.clear();
        }
    }
    Ok(())
}

pub(super) fn fills_keep_to_their_range(fixture: &mut Fixture) -> Result<()> {
    let stream = fixture.stream.clone();
    for kind in [MemoryKind::Device, MemoryKind::Pinned] {
        for (length, repeats) in [1, 2, 4, 8, 16].into_iter().flat_map(|length| [(length, 1), (length, 70_001)]) {
            let (pattern, size) = (fixture.random_bytes(length), length * repeats);
            let mut bytes = fixture.random_bytes(size + 2 * MARGIN);
            let buffer = buffer_of_kind(fixture, kind, &bytes)?;
            stream.fill((&buffer, MARGIN), size, &pattern, &fixture.wait)?;
            bytes[MARGIN..][..size].copy_from_slice(&pattern.repeat(repeats));
            fixture.expect_in(
                &stream,
                &buffer,
                &bytes,
                format_args!("after a fill with {length} bytes in {kind:?}"),
            )?;
        }
    }
    Ok(())
}

pub(super) fn buffers_copy_between_devices(fixture: &mut Fixture) -> Result<()> {
    let (stream, cpu) = (fixture.stream.clone(), Device::open(&DeviceName::parse(Some("cpu"))?)?);
    let peer = registry::find(fixture.device.kind())?.devices()?.iter().find(|&peer| *peer != fixture.device);
    for other in [&cpu].into_iter().chain(peer) {
        let (bytes, there) = (fixture.random_bytes(1 << 20), other.create_stream()?);
        fixture.delay(&stream)?;
        let [first, last] = [fixture.upload(&stream, &bytes)?, stream.allocate(bytes.len(), &fixture.wait)?];
        let between = there.allocate(bytes.len(), &fixture.wait)?;
        there.copy_buffer((&between, 0), (&first, 0), bytes.len(), &fixture.wait)?;
        stream.copy_buffer((&last, 0), (&between, 0), bytes.len(), &fixture.wait)?;
        fixture.expect_in(&stream, &last, &bytes, format_args!("after a copy to {other} and back"))?;
    }
    Ok(())
}

pub(super) fn the_pool_keeps_contents_through_defragmenting(fixture: &mut Fixture) -> Result<()> {
    let (stream, pool) = (fixture.stream.clone(), fixture.device.pool(MemoryKind::Device));
    pool.coalesce(&fixture.wait)?;
    let contents: Vec<_> = (0..64).map(|_| fixture.random_bytes(128 << 10)).collect();
    let buffers =
        contents.iter().map(|bytes| Ok((fixture.upload(&stream, bytes)?, bytes))).collect::<Result<Vec<_>>>()?;
    let kept: Vec<_> = buffers.into_iter().step_by(4).collect();
    let before = pool.statistics().reserved;
    pool.defragment(&fixture.wait)?;
    require!(pool.statistics().reserved < before, "defragmenting gave nothing back");
    kept.iter().try_for_each(|(buffer, bytes)| fixture.expect_in(&stream, buffer, bytes, "after defragmenting"))
}

pub(super) fn the_hosts_own_memory_can_be_pinned(fixture: &mut Fixture) -> Result<()> {
    let (stream, bytes) = (fixture.stream.clone(), fixture.random_bytes(1 << 20));
    let pages = Map::anonymous(bytes.len()).map_err(|cause| crate::Error::io("cannot map pages to pin", &cause))?;
    let buffer = fixture.upload(&stream, &bytes)?;
    // SAFETY: the pages outlive their pinning, and both are leaked unless the copy has ended.
    unsafe {
        let pinned = fixture.device.pin(pages.start(), bytes.len())?;
        let found = super::HostBytes(std::ptr::slice_from_raw_parts_mut(pages.start(), bytes.len()));
        let memory = std::mem::ManuallyDrop::new((pinned, pages));
        stream.read(found.start(), (&buffer, 0), bytes.len(), &fixture.wait)?;
        stream.sync_within(&fixture.wait)?;
        let _memory = std::mem::ManuallyDrop::into_inner(memory);
        found.expect(&bytes, "after a copy to memory that the host pinned")
    }
}
