//! Copying a column into its slot, with non-temporal (streaming) stores if it is large.

#![allow(unsafe_code)]

use std::ptr;

use super::layout::{CPU_ALIGNMENT, SegmentLayout};
use crate::flags;

/// From this size up, a column that the CPU will read is not worth keeping in its caches. Below it, streaming can look
/// faster to the producer and still cost a consumer, which must fetch the batch from memory, three times as much.
const MIN_STREAMING_BYTES_CPU: usize = 4 << 20;
/// A DMA engine reads memory, so on the way to a device only small columns gain from the caches.
const MIN_STREAMING_BYTES_DEVICE: usize = 256 << 10;

pub(super) struct Copier {
    min_streaming_bytes: usize,
}

impl Copier {
    pub(super) fn new(layout: &SegmentLayout) -> Self {
        let min_streaming_bytes = match (flags::QUEUE_STREAMING_STORES.get(), layout.alignment) {
            (false, _) => usize::MAX,
            (true, CPU_ALIGNMENT) => MIN_STREAMING_BYTES_CPU,
            (true, _) => MIN_STREAMING_BYTES_DEVICE,
        };
        Self { min_streaming_bytes }
    }

    /// # Safety
    /// `to` is 64-byte aligned, is writable for `from.len()` bytes, and does not overlap `from`.
    #[inline(always)]
    pub(super) unsafe fn copy(&self, from: &[u8], to: *mut u8) {
        // SAFETY: `to` is 64-byte aligned, is writable for `from.len()` bytes, and does not overlap `from`.
        unsafe { if from.len() < self.min_streaming_bytes { copy_cached(from, to) } else { copy_streaming(from, to) } }
    }
}

/// # Safety
/// `to` is writable for `from.len()` bytes, and does not overlap `from`.
#[inline(always)]
unsafe fn copy_cached(from: &[u8], to: *mut u8) {
    // SAFETY: `to` is writable for `from.len()` bytes, and does not overlap `from`.
    unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) }
}

/// Copies with stores that bypass the caches, and so never read the lines that they replace.
#[cfg(target_arch = "x86_64")]
unsafe fn copy_streaming(from: &[u8], to: *mut u8) {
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
        copy_cached(rest, to.add(lines.len()));
    }
}

// Arm cores notice a long run of stores and stream it by themselves.
#[cfg(not(target_arch = "x86_64"))]
use copy_cached as copy_streaming;
