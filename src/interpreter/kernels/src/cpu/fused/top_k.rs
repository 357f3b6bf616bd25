//! The greatest keys of each row, by buffered quickselect.
//!
//! Keys above a threshold are appended to a buffer. When that is full it is cut down to its best `k`, of which the last
//! is the new threshold. Most keys of a long row are then rejected a vector at a time.

use crate::cpu::parallel::{ThreadPool, part_count, share};
use crate::cpu::workspace::bytes_for;
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Element, Kernel, Strided};
use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// How many keys are compared with the threshold at once.
const CHUNK: usize = 16;

/// A key in the high half and its index in the low half, such that the better candidate is the lesser.
type Candidate = i128;

pub(super) fn algorithm(keys: &Strided, indices: &Strided) -> Box<dyn Algorithm> {
    Box::new(TopK { element: keys.element, rows: keys.shape[0], length: keys.shape[1], k: indices.shape[1] })
}

struct TopK {
    element: Element,
    rows: usize,
    length: usize,
    k: usize,
}

impl TopK {
    fn capacity(&self) -> usize {
        (2 * self.k + CHUNK).min(self.length) + CHUNK
    }
}

fn select<T>(keys: &[T], buffer: &mut [MaybeUninit<Candidate>], indices: &mut [MaybeUninit<i64>])
where
    T: Copy + Ord + Into<i64>,
{
    let (k, mut count, mut threshold) = (indices.len(), 0, None);
    for (chunk, start) in keys.chunks(CHUNK).zip((0_usize..).step_by(CHUNK)) {
        if threshold.is_some_and(|threshold| !chunk.iter().fold(false, |any, &key| any | (key > threshold))) {
            continue;
        }
        if count + CHUNK > buffer.len() {
            // SAFETY: the first `count` candidates have been written.
            let last = *unsafe { buffer[..count].assume_init_mut() }.select_nth_unstable(k - 1).1;
            (count, threshold) = (k, Some(keys[last as usize]));
        }
        for (&key, index) in chunk.iter().zip(start..) {
            buffer[count].write(Candidate::from(!key.into()) << 64 | index as Candidate);
            count += usize::from(Some(key) > threshold);
        }
    }
    // SAFETY: the first `count` candidates have been written.
    let candidates = unsafe { buffer[..count].assume_init_mut() };
    candidates.select_nth_unstable(k - 1);
    candidates[..k].sort_unstable();
    indices.iter_mut().zip(candidates).for_each(|(index, candidate)| _ = index.write(*candidate as i64));
}

impl Algorithm for TopK {
    fn workspace_bytes(&self, threads: usize, _is_packed: bool) -> usize {
        threads.clamp(1, self.rows) * bytes_for::<Candidate>(self.capacity())
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let Self { rows, length, k, .. } = *self;
        let time = (length * 500 + k * 50_000).saturating_mul(rows);
        let parts = part_count(threads, time).min(rows);
        let bytes = bytes_for::<Candidate>(self.capacity());
        pointers.workspace.for_each_part(threads, [parts, bytes], time, &|part, mut workspace| {
            let buffer = from_raw_parts_mut(workspace.take(self.capacity()), self.capacity());
            for row in share(part, parts, rows, 1) {
                let indices = from_raw_parts_mut(pointers.output_at(row * k * size_of::<i64>()).cast(), k);
                let keys = pointers.input(0).add(row * length * self.element.size());
                match self.element {
                    Element::I32 => select::<i32>(from_raw_parts(keys.cast(), length), buffer, indices),
                    _ => select::<i64>(from_raw_parts(keys.cast(), length), buffer, indices),
                }
            }
        });
        Ok(())
    }
}
