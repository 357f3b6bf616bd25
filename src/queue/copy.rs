//! Copying a column into its slot.

#![allow(unsafe_code)]

use std::ptr;

use super::layout::{CPU_ALIGNMENT, Layout};
use crate::flags;

/// From this size up, a column that the CPU will read is not worth keeping in its caches. Below it, streaming can look
/// faster to the producer and still cost a consumer, which must fetch the batch from memory, three times as much.
const STREAM_FOR_CPU: usize = 4 << 20;
/// A DMA engine reads memory, so on the way to a device only small columns gain from the caches.
const STREAM_FOR_DEVICE: usize = 256 << 10;

pub(super) struct Copier {
    stream_from: usize,
}

impl Copier {
    pub(super) fn new(layout: &Layout) -> Self {
        let stream_from = match (flags::QUEUE_STREAMING_STORES.get(), layout.alignment) {
            (false, _) => usize::MAX,
            (true, CPU_ALIGNMENT) => STREAM_FOR_CPU,
            (true, _) => STREAM_FOR_DEVICE,
        };
        Self { stream_from }
    }

    /// # Safety
    /// `to` is 64-byte aligned, has room for `from`, and does not overlap it.
    #[inline(always)]
    pub(super) unsafe fn copy(&self, from: &[u8], to: *mut u8) {
        // SAFETY: the caller says so.
        unsafe { if from.len() < self.stream_from { cached(from, to) } else { stream(from, to) } }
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
