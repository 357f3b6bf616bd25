//! Cases about memory, copies and fills.

use super::{Rig, require};
use crate::device::{ALIGNMENT, Buffer, Device, DeviceName, MemoryKind, registry};
use crate::error::{Result, Status};
use crate::sys::map::Map;

/// Bytes on each side of a range, which must not change.
const MARGIN: usize = 48;

pub(super) fn the_device_has_a_name(rig: &mut Rig) -> Result<()> {
    let (properties, free) = (rig.device.properties()?, rig.device.free_memory()?);
    require!(!properties.name.is_empty(), "the name is empty");
    require!(properties.memory == 0 || free <= Some(properties.memory), "more memory is free than there is");
    Ok(())
}

pub(super) fn allocations_are_aligned_and_apart(rig: &mut Rig) -> Result<()> {
    for allocate in [Device::allocate_raw, Device::allocate_pinned] {
        let sizes = [1, 255, 257, 4096, 100_001, 3 << 20].into_iter();
        let mut all = sizes.map(|size| Ok((allocate(&rig.device, size)?, size))).collect::<Result<Vec<_>>>()?;
        all.sort_by_key(|(memory, _)| memory.start());
        require!(all.iter().all(|(memory, _)| memory.start().addr() % ALIGNMENT == 0), "an allocation is not aligned");
        let apart = all.windows(2).all(|pair| pair[0].0.start().addr() + pair[0].1 <= pair[1].0.start().addr());
        require!(apart, "two allocations overlap");
    }
    Ok(())
}

pub(super) fn an_impossible_allocation_fails_cleanly(rig: &mut Rig) -> Result<()> {
    let status = rig.device.allocate_raw(1 << 60).err().map(|error| error.status());
    require!(status == Some(Status::Memory), "allocating 2^60 bytes gave {status:?}, not STOKER_E_MEMORY");
    rig.device.allocate_raw(1).map(drop)
}

/// A buffer on the device or pinned, which will hold `bytes`.
fn placed(rig: &mut Rig, place: MemoryKind, bytes: &[u8]) -> Result<Buffer> {
    let stream = rig.stream.clone();
    if place == MemoryKind::Device {
        return rig.upload(&stream, bytes);
    }
    let buffer = rig.device.allocate_pinned_buffer(bytes.len(), &rig.wait)?;
    rig.write(&stream, &buffer, bytes).map(|()| buffer)
}

pub(super) fn copies_keep_to_their_range_in_every_direction(rig: &mut Rig) -> Result<()> {
    let (stream, places) = (rig.stream.clone(), [MemoryKind::Device, MemoryKind::Pinned]);
    for size in [1, 255, 4097, (9 << 20) + 3] {
        let (source, before) = (rig.noise(size + MARGIN), rig.noise(size + 2 * MARGIN));
        let mut after = before.clone();
        after[MARGIN + 1..][..size].copy_from_slice(&source[7..][..size]);
        for (from_place, to_place) in places.into_iter().flat_map(|from| places.map(|to| (from, to))) {
            let (from, to) = (placed(rig, from_place, &source)?, placed(rig, to_place, &before)?);
            stream.copy_buffer((&to, MARGIN + 1), (&from, 7), size, &rig.wait)?;
            rig.expect_in(&stream, &to, &after, format_args!("after a copy from {from_place:?} to {to_place:?}"))?;
            rig.host.clear();
        }
    }
    Ok(())
}

pub(super) fn fills_keep_to_their_range(rig: &mut Rig) -> Result<()> {
    let stream = rig.stream.clone();
    for place in [MemoryKind::Device, MemoryKind::Pinned] {
        for (length, repeats) in [1, 2, 4, 8, 16].into_iter().flat_map(|length| [(length, 1), (length, 70_001)]) {
            let (pattern, size) = (rig.noise(length), length * repeats);
            let mut bytes = rig.noise(size + 2 * MARGIN);
            let buffer = placed(rig, place, &bytes)?;
            stream.fill((&buffer, MARGIN), size, &pattern, &rig.wait)?;
            bytes[MARGIN..][..size].copy_from_slice(&pattern.repeat(repeats));
            rig.expect_in(&stream, &buffer, &bytes, format_args!("after a fill with {length} bytes in {place:?}"))?;
        }
    }
    Ok(())
}

pub(super) fn buffers_copy_between_devices(rig: &mut Rig) -> Result<()> {
    let (stream, cpu) = (rig.stream.clone(), Device::open(&DeviceName::parse(Some("cpu"))?)?);
    let peer = registry::find(rig.device.kind())?.devices()?.iter().find(|&peer| *peer != rig.device);
    for other in [&cpu].into_iter().chain(peer) {
        let (bytes, there) = (rig.noise(1 << 20), other.create_stream()?);
        rig.delay(&stream)?;
        let [first, last] = [rig.upload(&stream, &bytes)?, stream.allocate(bytes.len(), &rig.wait)?];
        let between = there.allocate(bytes.len(), &rig.wait)?;
        there.copy_buffer((&between, 0), (&first, 0), bytes.len(), &rig.wait)?;
        stream.copy_buffer((&last, 0), (&between, 0), bytes.len(), &rig.wait)?;
        rig.expect_in(&stream, &last, &bytes, format_args!("after a copy to {other} and back"))?;
    }
    Ok(())
}

pub(super) fn the_pool_keeps_contents_through_defragmenting(rig: &mut Rig) -> Result<()> {
    let (stream, pool) = (rig.stream.clone(), rig.device.pool(MemoryKind::Device));
    pool.coalesce(&rig.wait)?;
    let contents: Vec<_> = (0..64).map(|_| rig.noise(128 << 10)).collect();
    let buffers = contents.iter().map(|bytes| Ok((rig.upload(&stream, bytes)?, bytes))).collect::<Result<Vec<_>>>()?;
    let kept: Vec<_> = buffers.into_iter().step_by(4).collect();
    let before = pool.statistics().reserved;
    pool.defragment(&rig.wait)?;
    require!(pool.statistics().reserved < before, "defragmenting gave nothing back");
    kept.iter().try_for_each(|(buffer, bytes)| rig.expect_in(&stream, buffer, bytes, "after defragmenting"))
}

pub(super) fn the_hosts_own_memory_can_be_pinned(rig: &mut Rig) -> Result<()> {
    let (stream, bytes) = (rig.stream.clone(), rig.noise(1 << 20));
    let pages = Map::anonymous(bytes.len()).map_err(|cause| crate::Error::io("cannot map pages to pin", &cause))?;
    let buffer = rig.upload(&stream, &bytes)?;
    // SAFETY: the pages outlive their pinning, and both are leaked unless the copy has ended.
    unsafe {
        let pinned = rig.device.pin(pages.start(), bytes.len())?;
        let found = super::Host(std::ptr::slice_from_raw_parts_mut(pages.start(), bytes.len()));
        let memory = std::mem::ManuallyDrop::new((pinned, pages));
        stream.read(found.start(), (&buffer, 0), bytes.len(), &rig.wait)?;
        stream.sync_within(&rig.wait)?;
        let _memory = std::mem::ManuallyDrop::into_inner(memory);
        found.expect(&bytes, "after a copy to memory that the host pinned")
    }
}
