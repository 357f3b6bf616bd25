//! The host's own processor and memory.

use std::mem::MaybeUninit;
use std::slice;

use super::backend::{Backend, CopyRange, Direction, Driver, Properties, Raw};
use crate::error::Result;
use crate::sys::machine;

pub(super) struct Cpu;

impl Driver for Cpu {
    fn start(&self) -> Result<Vec<Box<dyn Backend>>> {
        Ok(vec![Box::new(Self)])
    }
}

impl Backend for Cpu {
    fn properties(&self) -> Result<Properties> {
        Ok(Properties {
            name: machine::processor_name().unwrap_or_else(|| "CPU".to_owned()),
            architecture: std::env::consts::ARCH.to_owned(),
            driver_version: machine::kernel_version().unwrap_or_default(),
            memory: machine::total_memory().unwrap_or(0),
            compute_units: machine::usable_processors(),
            ..Properties::default()
        })
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(machine::available_memory())
    }

    unsafe fn pin(&self, _start: *mut u8, _size: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _stream: Raw, range: CopyRange, _direction: Direction) -> Result<()> {
        // SAFETY: both ranges are valid host memory, and do not overlap.
        unsafe { range.to.copy_from_nonoverlapping(range.from, range.size) };
        Ok(())
    }

    fn fills(&self, _pattern_size: usize) -> bool {
        true
    }

    unsafe fn fill(&self, _stream: Raw, start: *mut u8, size: usize, pattern: &[u8]) -> Result<()> {
        // SAFETY: the range is valid host memory, which nothing else touches while the stream has it.
        repeat(pattern, unsafe { slice::from_raw_parts_mut(start.cast(), size) });
        Ok(())
    }
}

/// Fills `bytes`, whose length is a multiple of the pattern's, which is a power of two up to 256.
pub(super) fn repeat(pattern: &[u8], bytes: &mut [MaybeUninit<u8>]) {
    let tile: [_; 256] = std::array::from_fn(|index| MaybeUninit::new(pattern[index % pattern.len()]));
    let (tiles, rest) = bytes.as_chunks_mut();
    tiles.fill(tile);
    rest.copy_from_slice(&tile[..rest.len()]);
}
