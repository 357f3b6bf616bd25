//! Copying a column into its slot.

#![allow(unsafe_code)]

use std::ptr;
use std::time::Instant;

use super::layout::{CPU_ALIGNMENT, Layout};
use crate::flags;

/// From this size up, a column that the CPU will read is not worth keeping in its caches.
const STREAM_FOR_CPU: usize = 4 << 20;
/// From this size up to that, it depends on the processor's caches which copy is faster, so both are timed.
const TRY_FOR_CPU: usize = 1 << 20;
/// A DMA engine reads memory, so on the way to a device only small columns gain from the caches.
const STREAM_FOR_DEVICE: usize = 256 << 10;
/// Of each `TRIAL_PERIOD` copies, this many are timed each way.
const TRIAL_COPIES: u32 = 16;
const TRIAL_PERIOD: u32 = 4096;
/// Streaming makes the consumer fetch the batch from memory, so it must win clearly.
const STREAMING_MARGIN: f64 = 1.2;

pub(super) struct Copier {
    try_from: usize,
    stream_from: usize,
    copies: u32,
    /// The best bytes a second in the latest trial: through the caches, and streaming.
    speeds: [f64; 2],
}

impl Copier {
    pub(super) fn new(layout: &Layout) -> Self {
        let (try_from, stream_from) = match (flags::QUEUE_STREAMING_STORES.get(), layout.alignment) {
            (false, _) => (usize::MAX, usize::MAX),
            (true, CPU_ALIGNMENT) => (TRY_FOR_CPU, STREAM_FOR_CPU),
            (true, _) => (STREAM_FOR_DEVICE, STREAM_FOR_DEVICE),
        };
        Self { try_from, stream_from, copies: 0, speeds: [0.0; 2] }
    }

    /// # Safety
    /// `to` is 64-byte aligned, has room for `from`, and does not overlap it.
    #[inline(always)]
    pub(super) unsafe fn copy(&mut self, from: &[u8], to: *mut u8) {
        // SAFETY: the caller says so.
        unsafe { if from.len() < self.try_from { cached(from, to) } else { self.copy_large(from, to) } }
    }

    unsafe fn copy_large(&mut self, from: &[u8], to: *mut u8) {
        if from.len() >= self.stream_from {
            // SAFETY: the caller of `copy` says so.
            return unsafe { stream(from, to) };
        }
        if self.copies == 0 {
            self.speeds = [0.0; 2];
        }
        let trial = (self.copies / TRIAL_COPIES) as usize;
        self.copies = (self.copies + 1) % TRIAL_PERIOD;
        let streams = trial == 1 || (trial > 1 && self.speeds[1] > self.speeds[0] * STREAMING_MARGIN);
        let start = Instant::now();
        // SAFETY: as above.
        unsafe { if streams { stream(from, to) } else { cached(from, to) } }
        if let Some(best) = self.speeds.get_mut(trial) {
            *best = best.max(from.len() as f64 / start.elapsed().as_secs_f64());
        }
    }
}

#[inline(always)]
unsafe fn cached(from: &[u8], to: *mut u8) {
    // SAFETY: the caller of `copy` says so.
    unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) }
}

/// Copies with stores that bypass the caches, and so never read the lines that they replace.
#[cfg(target_arch = "x86_64")]
unsafe fn stream(from: &[u8], to: *mut u8) {
    use std::arch::x86_64::*;

    macro_rules! streamer {
        ($name:ident, $feature:literal, $vector:ty, $load:ident, $store:ident) => {
            #[target_feature(enable = $feature)]
            unsafe fn $name(from: *const u8, to: *mut u8, bytes: usize) {
                for index in 0..bytes / size_of::<$vector>() {
                    // SAFETY: both ranges have `bytes` bytes, and `to` is aligned for any vector.
                    unsafe { $store(to.cast::<$vector>().add(index), $load(from.cast::<$vector>().add(index))) };
                }
            }
        };
    }
    streamer!(avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512);
    streamer!(avx, "avx", __m256i, _mm256_loadu_si256, _mm256_stream_si256);
    streamer!(sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128);

    let (lines, rest) = from.split_at(from.len() & !63);
    // SAFETY: each function runs only where its feature is present, within the caller's ranges.
    unsafe {
        if is_x86_feature_detected!("avx512f") {
            avx512(lines.as_ptr(), to, lines.len());
        } else if is_x86_feature_detected!("avx") {
            avx(lines.as_ptr(), to, lines.len());
        } else {
            sse2(lines.as_ptr(), to, lines.len());
        }
        // Streaming stores are weakly ordered: without this, the commit could be seen before them.
        _mm_sfence();
        cached(rest, to.add(lines.len()));
    }
}

// Arm cores notice a long run of stores and stream it by themselves.
#[cfg(not(target_arch = "x86_64"))]
use cached as stream;
