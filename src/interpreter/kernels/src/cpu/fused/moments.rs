//! The statistics of batch, group and instance normalisation, in one pass over memory.
//!
//! Each channel of each *chunk* of positions gets sums of `d = x - shift`. The shift is the mean of the chunk's first
//! elements, so little cancels even if the mean dwarfs the deviation. The chunks are then merged in `f64`.

use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for};
use crate::cpu::simd::{Simd, Vector, for_vectors, with_simd};
use crate::cpu::strided::prefetch;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Kernel, Strided};

/// A chunk's record is `[FIELDS, channels]`: the shift, and the sums of `d`, `d * d`, `dy` and `dy * d`.
const FIELDS: usize = 5;
/// The most positions in a chunk, if channels are last and if they are first.
const CHUNK_ROWS: usize = 256;
const CHUNK_LINE: usize = 2048;
/// So many rows are summed in registers.
const TILE_ROWS: usize = 16;

pub(super) fn algorithm(
    set: InstructionSet,
    inputs: &[Strided],
    groups: usize,
    whole_batch: bool,
) -> Box<dyn Algorithm> {
    let (&[batch, channels, positions], has_dy) = (&inputs[0].shape[..], inputs.len() > 1) else { unreachable!() };
    let is_by_lines = positions > 1 && inputs[0].strides[2] == 1;
    let (samples, positions) = if whole_batch && !is_by_lines { (1, batch * positions) } else { (batch, positions) };
    let (scopes, chunk) = (if whole_batch { 1 } else { batch }, if is_by_lines { CHUNK_LINE } else { CHUNK_ROWS });
    Box::new(Moments { set, samples, channels, positions, groups, scopes, chunk, is_by_lines, has_dy })
}

struct Moments {
    set: InstructionSet,
    samples: usize,
    channels: usize,
    positions: usize,
    groups: usize,
    /// The number of sets of statistics: 1, or one for each sample.
    scopes: usize,
    chunk: usize,
    /// Whether each channel's positions are contiguous.
    is_by_lines: bool,
    has_dy: bool,
}

/// The four sums of one vector of elements.
#[derive(Clone, Copy)]
struct Sums<S: Simd>([Vector<S>; FIELDS - 1]);

impl<S: Simd> Sums<S> {
    #[inline(always)]
    unsafe fn add<const DY: bool>(&mut self, simd: S, d: Vector<S>, dy: *const f32, lanes: usize) {
        let [sum, squares, gradients, products] = &mut self.0;
        (*sum, *squares) = (*sum + d, d.mul_add(d, *squares));
        if DY {
            let dy = Vector::load_first(simd, dy, lanes);
            (*gradients, *products) = (*gradients + dy, d.mul_add(dy, *products));
        }
    }
}

impl Moments {
    /// The chunks of one sample.
    fn chunks(&self) -> usize {
        self.positions.div_ceil(self.chunk)
    }

    fn length(&self, chunk: usize) -> usize {
        self.chunk.min(self.positions - chunk % self.chunks() * self.chunk)
    }

    /// Fills the record of `[rows, channels]`.
    #[inline(always)]
    unsafe fn of_rows<S: Simd, const DY: bool>(
        &self,
        simd: S,
        [x, dy]: [*const f32; 2],
        rows: usize,
        record: *mut f32,
    ) {
        let (channels, zero, sampled) = (self.channels, Vector::splat(simd, 0.0), rows.min(TILE_ROWS));
        record.write_bytes(0, FIELDS * channels);
        for row in 0..sampled {
            (0..channels)
                .for_each(|channel| *record.add(channel) += *x.add(row * channels + channel) / TILE_ROWS as f32);
        }
        (0..channels).for_each(|channel| *record.add(channel) *= TILE_ROWS as f32 / sampled as f32);
        for (top, height) in chunks(0..rows, TILE_ROWS) {
            for_vectors!(S, channels, 2, |first, N, lanes| {
                let mut sums = [Sums([zero; FIELDS - 1]); N];
                for start in (top..top + height).map(|row| row * channels + first) {
                    prefetch(x.wrapping_add(start + TILE_ROWS * channels).cast(), 4 * N * lanes);
                    prefetch(dy.wrapping_add(start + TILE_ROWS * channels).cast(), usize::from(DY) * 4 * N * lanes);
                    for (vector, sums) in sums.iter_mut().enumerate() {
                        let shift = Vector::load_first(simd, record.add(first + vector * lanes), lanes);
                        let d = Vector::load_first(simd, x.add(start + vector * lanes), lanes) - shift;
                        sums.add::<DY>(simd, d, dy.add(start + vector * lanes), lanes);
                    }
                }
                for (vector, sums) in sums.into_iter().enumerate() {
                    for field in 1..if DY { FIELDS } else { 3 } {
                        sums.0[field - 1].add_to(record.add(field * channels + first + vector * lanes), lanes);
                    }
                }
            });
        }
    }

    /// Fills one channel of a record, from a contiguous line.
    #[inline(always)]
    unsafe fn of_line<S: Simd, const DY: bool>(
        &self,
        simd: S,
        [x, dy]: [*const f32; 2],
        length: usize,
        record: *mut f32,
    ) {
        let (zero, sampled) = (Vector::splat(simd, 0.0), length.min(S::F32_LANES));
        let shift = (Vector::load_first(simd, x, sampled) / sampled as f32).sum();
        let (mut sums, ones) = ([Sums([zero; FIELDS - 1]); 2], [1.0; 16]);
        for_vectors!(S, length, 2, |first, N, lanes| for (vector, sums) in sums[..N].iter_mut().enumerate() {
            // The lanes beyond the end get no shift.
            let shift = Vector::load_first(simd, ones.as_ptr(), lanes) * shift;
            let d = Vector::load_first(simd, x.add(first + vector * lanes), lanes) - shift;
            sums.add::<DY>(simd, d, dy.add(first + vector * lanes), lanes);
        });
        record.write(shift);
        for field in 1..FIELDS {
            record.add(field * self.channels).write((sums[0].0[field - 1] + sums[1].0[field - 1]).sum());
        }
    }

    #[inline(always)]
    unsafe fn fill_record<S: Simd, const DY: bool>(
        &self,
        simd: S,
        pointers: &Pointers,
        chunk: usize,
        record: *mut f32,
    ) {
        let (sample, first) = (chunk / self.chunks(), chunk % self.chunks() * self.chunk);
        let at = |offset: usize| {
            let offset = sample * self.channels * self.positions + offset;
            [pointers.input(0).cast::<f32>().add(offset), pointers.input(DY.into()).cast::<f32>().add(offset)]
        };
        let length = self.length(chunk);
        if !self.is_by_lines {
            return self.of_rows::<S, DY>(simd, at(first * self.channels), length, record);
        }
        for channel in 0..self.channels {
            self.of_line::<S, DY>(simd, at(channel * self.positions + first), length, record.add(channel));
        }
    }

    /// Merges the records of one group of one scope.
    unsafe fn merge(&self, pointers: &Pointers, records: *const f32, scope: usize, group: usize) {
        let (each, width) = (self.samples / self.scopes * self.chunks(), self.channels / self.groups);
        let channels = group * width..(group + 1) * width;
        let of_channel = |channel: usize| {
            (scope * each..(scope + 1) * each).map(move |chunk| {
                let field = |field| f64::from(records.add((chunk * FIELDS + field) * self.channels + channel).read());
                (self.length(chunk) as f64, std::array::from_fn::<_, FIELDS, _>(field))
            })
        };
        let count = (self.samples / self.scopes * self.positions * width) as f64;
        let all = || channels.clone().flat_map(of_channel);
        let mean = all().map(|(length, [shift, sum, ..])| length * shift + sum).sum::<f64>() / count;
        let squares = all().map(|(length, [shift, sum, squares, ..])| {
            squares + (shift - mean) * (2.0 * sum + length * (shift - mean))
        });
        let variance = squares.sum::<f64>() / count;
        let (mean, variance) = (mean as f32, if variance < 0.0 { 0.0 } else { variance as f32 });
        for channel in channels.clone() {
            let write = |output: usize, value: f32| {
                pointers.outputs[output].cast::<f32>().add(scope * self.channels + channel).write(value);
            };
            write(0, mean);
            write(1, variance);
            if self.has_dy {
                let (sum, dot) = of_channel(channel).fold((0.0, 0.0), |(sum, dot), (_, [shift, _, _, dy, product])| {
                    (sum + dy, dot + product + (shift - f64::from(mean)) * dy)
                });
                write(2, sum as f32);
                write(3, dot as f32);
            }
        }
    }
}

impl Algorithm for Moments {
    fn workspace_bytes(&self, _: usize, _: bool) -> usize {
        bytes_for::<f32>(self.samples * self.chunks() * FIELDS * self.channels)
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (records, chunks) = (Shared(pointers.workspace.0.cast::<f32>()), self.samples * self.chunks());
        parallel_for(threads, chunks, self.length(0) * self.channels * 200, &|chunks| {
            with_simd!(self.set, simd => for chunk in chunks {
                let record = records.at(chunk * FIELDS * self.channels);
                match self.has_dy {
                    true => self.fill_record::<_, true>(simd, &pointers, chunk, record),
                    false => self.fill_record::<_, false>(simd, &pointers, chunk, record),
                }
            });
        });
        let count = self.scopes * self.groups;
        parallel_for(threads, count, chunks * self.channels / count * 10_000, &|numbers| {
            numbers.for_each(|number| self.merge(&pointers, records.at(0), number / self.groups, number % self.groups));
        });
        Ok(())
    }
}
