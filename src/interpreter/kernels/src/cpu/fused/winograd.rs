//! Winograd's F(4×4, 3×3), for 3×3 convolutions with a stride of 1. It needs 36 multiplications for a tile of 4×4 outputs,
//! where the direct method needs 144.
//!
//! In Lavin and Gray's notation, a tile is `Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A`. Summed over the channels, each of the 36 *planes*
//! of the product is a GEMM. The interpolation points are 0, ±5/8, ±3/2 and infinity, which round several times less
//! than the usual ±1 and ±2. The error is a few millionths of the largest value in a tile.

use super::convolution::Channels;
use super::stencil::{Stencil, StencilAxis};
use crate::cpu::gemm::{Gemm, Matrix, Panels, evenly};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, chunks, parallel_for, share};
use crate::cpu::simd::{self, Simd, Vector, with_simd};
use crate::cpu::strided::{StackBuffer, pack, prefetch};
use crate::cpu::workspace::{Shared, Workspace, bytes_for, odd_pitch};
use crate::cpu::{Pointers, panel_width};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const PLANES: usize = 36;
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
const NEAR_2: f32 = NEAR * NEAR;
const FAR_2: f32 = FAR * FAR;
/// The reciprocals of Lagrange's denominators at 0, `NEAR` and `FAR`.
const SCALES: [f32; 3] = [1.0 / (NEAR_2 * FAR_2), 0.5 / (NEAR_2 * (NEAR_2 - FAR_2)), 0.5 / (FAR_2 * (FAR_2 - NEAR_2))];
/// The most that the transformed weights of one *slab* of target channels take, so that they stay in the L3 cache.
const SLAB_BYTES: usize = 5 << 20;
/// The tiles that are transformed together, and that the weights' gradient sums in registers.
const TILES: usize = 36;
const GRADIENT_TILES: usize = 64;

/// A one-dimensional transform. A tile's is the same along both axes.
trait Transform<const FROM: usize, const TO: usize> {
    fn apply<S: Simd>(values: [Vector<S>; FROM]) -> [Vector<S>; TO];
}

macro_rules! transform {
    ($(#[$doc:meta])* $name:ident<$from:literal, $to:literal>, |$values:pat_param| $body:expr) => {
        $(#[$doc])*
        struct $name;

        impl Transform<$from, $to> for $name {
            #[inline(always)]
            fn apply<S: Simd>($values: [Vector<S>; $from]) -> [Vector<S>; $to] {
                $body
            }
        }
    };
}

transform!(
    /// `Bᵀ`.
    FromInput<6, 6>,
    |[a, b, c, d, e, f]| {
        let (near, near_odd) = (c.mul_add(-FAR_2, e), b.mul_add(-FAR_2, d));
        let (far, far_odd) = (c.mul_add(-NEAR_2, e), b.mul_add(-NEAR_2, d));
        [
            a.mul_add(NEAR_2 * FAR_2, c.mul_add(-NEAR_2 - FAR_2, e)),
            near_odd.mul_add(NEAR, near),
            near_odd.mul_add(-NEAR, near),
            far_odd.mul_add(FAR, far),
            far_odd.mul_add(-FAR, far),
            b.mul_add(NEAR_2 * FAR_2, d.mul_add(-NEAR_2 - FAR_2, f)),
        ]
    }
);

transform!(
    /// `G`.
    FromWeights<3, 6>,
    |[a, b, c]| {
        let (near, near_odd) = (c.mul_add(NEAR_2, a) * SCALES[1], b * (NEAR * SCALES[1]));
        let (far, far_odd) = (c.mul_add(FAR_2, a) * SCALES[2], b * (FAR * SCALES[2]));
        [a * SCALES[0], near + near_odd, near - near_odd, far + far_odd, far - far_odd, c]
    }
);

transform!(
    /// `Aᵀ`.
    ToOutput<6, 4>,
    |[a, b, c, d, e, f]| {
        let (near, near_odd, far, far_odd) = (b + c, b - c, d + e, d - e);
        [
            a + near + far,
            near_odd.mul_add(NEAR, far_odd * FAR),
            near.mul_add(NEAR_2, far * FAR_2),
            near_odd.mul_add(NEAR_2 * NEAR, far_odd.mul_add(FAR_2 * FAR, f)),
        ]
    }
);

transform!(
    /// `A`, for the output's gradient.
    FromOutput<4, 6>,
    |[a, b, c, d]| {
        let (near, near_odd) = (c.mul_add(NEAR_2, a), d.mul_add(NEAR_2, b));
        let (far, far_odd) = (c.mul_add(FAR_2, a), d.mul_add(FAR_2, b));
        let (near_plus, far_plus) = (near_odd.mul_add(NEAR, near), far_odd.mul_add(FAR, far));
        [a, near_plus, near_odd.mul_add(-NEAR, near), far_plus, far_odd.mul_add(-FAR, far), d]
    }
);

transform!(
    /// `Gᵀ`, for the weights' gradient.
    ToWeights<6, 3>,
    |[a, b, c, d, e, f]| {
        let (near, far) = ((b + c) * SCALES[1], (d + e) * SCALES[2]);
        let odd = (b - c).mul_add(NEAR * SCALES[1], (d - e) * (FAR * SCALES[2]));
        [a.mul_add(SCALES[0], near + far), odd, near.mul_add(NEAR_2, far.mul_add(FAR_2, f))]
    }
);

/// Transforms one vector of each element of a tile. `source` and `target` give an element's address from its row-major
/// position. Returns a vector that is finite if all the results are.
#[inline(always)]
unsafe fn transform_tile<S: Simd, T: Transform<FROM, TO>, const FROM: usize, const TO: usize>(
    simd: S,
    _: T,
    source: impl Fn(usize) -> *const f32,
    target: impl Fn(usize) -> *mut f32,
) -> Vector<S> {
    let zero = Vector::splat(simd, 0.0);
    let (mut rows, mut line, mut check) =
        ([std::mem::MaybeUninit::<[Vector<S>; TO]>::uninit(); FROM], [zero; FROM], zero);
    for (row, results) in rows.iter_mut().enumerate() {
        for (column, value) in line.iter_mut().enumerate() {
            *value = Vector::load(simd, source(row * FROM + column));
        }
        results.write(T::apply(line));
    }
    for column in 0..TO {
        for (value, row) in line.iter_mut().zip(&rows) {
            *value = row.assume_init_ref()[column];
        }
        for (row, value) in T::apply(line).into_iter().enumerate() {
            value.store(target(row * TO + column));
            check = check + value;
        }
    }
    check
}

pub(super) struct Winograd {
    set: InstructionSet,
    gemm: Gemm<f32>,
    batch: usize,
    axes: [StencilAxis; 2],
    channels: Channels,
    /// The position in the weights of each tap.
    weights: Vec<usize>,
    /// The target channels in a slab.
    slab: usize,
}

impl Winograd {
    pub fn if_faster(set: InstructionSet, stencil: &Stencil, channels: Channels) -> Option<Self> {
        let ([outer, rows, columns], Channels { groups, from, to, strides, .. }) = (&stencil.axes, channels);
        let is_plain = |axis: &StencilAxis| {
            matches!(axis.taps[..], [(first, _), _, (last, _)] if last == first + 2)
                && [axis.stride, axis.step] == [1; 2]
        };
        let (lanes, gemm) = (simd::lanes(set), Gemm::<f32>::new(set));
        let is_3_by_3 = outer.is_identity() && is_plain(rows) && is_plain(columns) && strides[1..].contains(&9);
        // The transforms write whole vectors into panels, and x86's baseline has panels that are narrower than that.
        if !is_3_by_3 || groups > 1 || (from | to) % lanes != 0 || gemm.width < lanes {
            return None;
        }
        let slab = evenly(to, (SLAB_BYTES / (4 * PLANES * from)).max(64)).next_multiple_of(gemm.width);
        let (batch, axes) = (stencil.batch * outer.count, [rows.clone(), columns.clone()]);
        let winograd = Self { set, gemm, batch, axes, channels, weights: stencil.weights().collect(), slab };
        // In multiply-adds. Transforming a channel of a tile costs about 250, and a pair of channels' weights 500.
        let [from, to] = [from, to].map(|count| count as f64);
        let cost = winograd.tiles() as f64 * (40.0 * from * to + 250.0 * (from + to)) + 500.0 * from * to;
        (cost < 0.9 * 9.0 * stencil.pixels() as f64 * from * to).then_some(winograd)
    }

    pub fn tiles(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.count.div_ceil(4)).product::<usize>()
    }

    /// The addresses of the `SIDE` by `SIDE` pixels of a tile, in the source if `SIDE` is 6, and else in the target.
    /// Those outside the image get `outside`.
    fn pixels<const SIDE: usize>(&self, tile: usize, image: *const f32, outside: *const f32) -> [*mut f32; PLANES] {
        let [down, across] = self.axes.each_ref().map(|axis| axis.count.div_ceil(4));
        let (number, corner) = (tile / across / down, [tile / across % down, tile % across]);
        let [(top, height), (left, width)] = [0, 1].map(|axis| match &self.axes[axis] {
            it if SIDE == 6 => ((4 * corner[axis]).wrapping_add_signed(it.taps[0].0), it.source),
            it => (4 * corner[axis], it.target),
        });
        let channels = if SIDE == 6 { self.channels.from } else { self.channels.to };
        let mut addresses = [outside.cast_mut(); PLANES];
        for row in (0..SIDE).filter(|&row| top.wrapping_add(row) < height) {
            for column in (0..SIDE).filter(|&column| left.wrapping_add(column) < width) {
                let pixel = (number * height + top.wrapping_add(row)) * width + left.wrapping_add(column);
                addresses[row * SIDE + column] = image.wrapping_add(pixel * channels).cast_mut();
            }
        }
        addresses
    }

    /// Transforms some tiles of the source, to planes of `[tiles, from]`. Returns the first plane, and their pitch.
    unsafe fn transform_source(
        &self,
        tiles: Range<usize>,
        source: *const f32,
        workspace: &mut Workspace,
    ) -> (Matrix<f32>, usize) {
        let (from, lanes) = (self.channels.from, simd::lanes(self.set));
        let (row, plane) = (odd_pitch(from), odd_pitch(tiles.len() * odd_pitch(from)));
        let (zeros, planes) = (workspace.take::<f32>(from), workspace.take::<f32>(PLANES * plane));
        zeros.write_bytes(0, from);
        with_simd!(self.set, simd => for (number, tile) in tiles.enumerate() {
            let pixels = self.pixels::<6>(tile, source, zeros);
            for channel in (0..from).step_by(lanes) {
                let target = planes.add(number * row + channel);
                transform_tile(simd, FromInput, |at| pixels[at].add(channel), |at| target.add(at * plane));
            }
        });
        (Matrix::row_major(planes, row), plane)
    }

    fn source_bytes(&self, tiles: usize) -> usize {
        let from = self.channels.from;
        bytes_for::<f32>(from) + bytes_for::<f32>(PLANES * odd_pitch(tiles * odd_pitch(from)))
    }

    /// The layout of one plane of a slab's weights, and the pitch of the planes.
    fn panels(&self) -> (Panels, usize) {
        let panels = self.gemm.panels(self.channels.from, self.slab);
        (panels, odd_pitch(panels.count()))
    }

    fn slab_count(&self) -> usize {
        PLANES * self.panels().1
    }

    pub fn packed_bytes(&self) -> usize {
        bytes_for::<f32>(self.slab_count() * self.channels.to.div_ceil(self.slab))
    }

    fn bytes_for_each_thread(&self) -> usize {
        let products = bytes_for::<f32>(PLANES * odd_pitch(TILES * self.slab));
        self.source_bytes(TILES) + products + bytes_for::<f32>(self.channels.to)
    }

    pub fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        bytes_for::<f32>(if is_packed { 0 } else { self.slab_count() }) + threads * self.bytes_for_each_thread()
    }

    pub unsafe fn pack(&self, weights: *const f32, packed: *mut f32, threads: &dyn ThreadPool) {
        for (number, (first, count)) in chunks(0..self.channels.to, self.slab).enumerate() {
            self.pack_slab(weights, [first, count], packed.add(number * self.slab_count()), threads);
        }
    }

    unsafe fn pack_slab(
        &self,
        weights: *const f32,
        [first, count]: [usize; 2],
        to: *mut f32,
        threads: &dyn ThreadPool,
    ) {
        let (Channels { from, strides, .. }, (panels, plane)) = (self.channels, self.panels());
        let (all, weights) = (Shared(weights.cast_mut()), Shared(weights.wrapping_add(first * strides[2]).cast_mut()));
        let (packed, given_width) = (Shared(to), self.channels.has_panels.then(panel_width));
        let (lanes, width) = (simd::lanes(self.set), self.gemm.width.max(16));
        let taps: [usize; 9] = std::array::from_fn(|tap| self.weights[tap]);
        parallel_for(threads, count.div_ceil(width), from * width * 12_000, &|numbers| {
            // The windows of a few channels, as `[channel and tap, column]`.
            const CHANNELS: usize = 8;
            let mut windows = StackBuffer::<{ CHANNELS * 9 * 64 * 4 }>::new();
            let windows = windows.start().cast::<f32>();
            for (left, width) in chunks(numbers.start * width..count.min(numbers.end * width), width) {
                for (front, depth) in chunks(0..from, CHANNELS) {
                    let gathered = if given_width.is_some() { 0 } else { depth };
                    for (channel, together) in chunks(0..gathered, if strides[1] == 9 { depth } else { 1 }) {
                        let start = weights.at((front + channel) * strides[1] + left * strides[2]).cast_const();
                        let plane = Matrix { start, strides: [1, strides[2] as isize] }.plane(9 * together, width);
                        pack(plane, start, windows.add(channel * 9 * 64), 64);
                    }
                    with_simd!(self.set, simd => for channel in 0..depth {
                        for column in (0..width).step_by(lanes) {
                            let filter = first + left + column;
                            let (source, pitch) = match given_width {
                                Some(width) => (all.at((filter / width * 9 * from + front + channel) * width + filter % width), from * width),
                                None => (windows.add(channel * 9 * 64 + column), 64),
                            };
                            let target = packed.at(panels.offset(front + channel, left + column));
                            // The planes are more streams than the hardware prefetcher follows.
                            (0..PLANES).for_each(|at| prefetch(target.wrapping_add(at * plane + 2 * self.gemm.width).cast(), 1));
                            transform_tile(simd, FromWeights, |at| source.add(taps[at] * pitch), |at| target.add(at * plane));
                        }
                    });
                }
            }
        });
    }

    /// Returns whether the result is finite.
    pub unsafe fn convolve(&self, pointers: &Pointers, threads: &dyn ThreadPool) -> bool {
        let (Channels { from, to, .. }, tiles, is_finite) = (self.channels, self.tiles(), AtomicBool::new(true));
        let parts = tiles.div_ceil(TILES).next_multiple_of(threads.size()).min(tiles.div_ceil(self.gemm.height));
        for (number, (first, count)) in chunks(0..to, self.slab).enumerate() {
            let mut workspace = pointers.workspace;
            let packed = Shared(if pointers.packed.is_null() {
                let packed = workspace.take(self.slab_count());
                self.pack_slab(pointers.input(1).cast(), [first, count], packed, threads);
                packed
            } else {
                pointers.packed.cast::<f32>().add(number * self.slab_count()).cast_mut()
            });
            let time = self.gemm.time((tiles * PLANES).saturating_mul(from * count));
            workspace.for_each_part(threads, [parts, self.bytes_for_each_thread()], time, &|part, workspace| {
                for (tile, tiles) in chunks(share(part, parts, tiles, self.gemm.height), TILES) {
                    if !self.convolve_tiles(tile..tile + tiles, [first, count], pointers, packed.at(0), workspace) {
                        is_finite.store(false, Relaxed);
                    }
                    if first + count == to {
                        self.finish(pointers, tile..tile + tiles);
                    }
                }
            });
        }
        is_finite.into_inner()
    }

    /// Applies the epilogue to some tiles. Neighbours in a row of tiles share four contiguous lines of pixels.
    unsafe fn finish(&self, pointers: &Pointers, tiles: Range<usize>) {
        let ([height, width], to) = (self.axes.each_ref().map(|axis| axis.count), self.channels.to);
        let (down, across) = (height.div_ceil(4), width.div_ceil(4));
        for row in tiles.start / across..tiles.end.div_ceil(across) {
            let [left, right] = [tiles.start, tiles.end].map(|tile| width.min(4 * tile.saturating_sub(row * across)));
            let (top, lines) = (row / down * height + row % down * 4, (height - row % down * 4).min(4));
            let together = if right - left == width { lines } else { 1 };
            for line in (top..top + lines).step_by(together) {
                pointers.finish((line * width + left) * to..((line + together - 1) * width + right) * to);
            }
        }
    }

    unsafe fn convolve_tiles(
        &self,
        tiles: Range<usize>,
        [first, count]: [usize; 2],
        pointers: &Pointers,
        packed: *const f32,
        mut workspace: Workspace,
    ) -> bool {
        let (mut source, source_pitch) = self.transform_source(tiles.clone(), pointers.input(0).cast(), &mut workspace);
        let ((panels, weight_pitch), plane) = (self.panels(), odd_pitch(tiles.len() * count));
        let (products, spare) = (workspace.take::<f32>(PLANES * plane), workspace.take::<f32>(self.channels.to));
        for number in 0..PLANES {
            let (weights, results) =
                ((packed.add(number * weight_pitch), &panels), (products.add(number * plane), count));
            self.gemm.multiply(source, weights, results, [tiles.len(), count, self.channels.from], false);
            source.start = source.start.wrapping_add(source_pitch);
        }
        let lanes = simd::lanes(self.set);
        with_simd!(self.set, simd => {
            let mut check = Vector::splat(simd, 0.0);
            for (number, tile) in tiles.enumerate() {
                let pixels = self.pixels::<4>(tile, pointers.output_at(0).cast(), spare);
                for column in (0..count).step_by(lanes) {
                    let source = products.add(number * count + column);
                    let sum = transform_tile(simd, ToOutput, |at| source.add(at * plane), |at| pixels[at].add(first + column));
                    check = sum.mul_add(0.0, check);
                }
            }
            check.sum() == 0.0
        })
    }

    pub fn gradient_bytes(&self, count: usize) -> usize {
        let gradients = PLANES * odd_pitch(self.gemm.panels(GRADIENT_TILES, count).count());
        bytes_for::<f32>(PLANES * odd_pitch(self.channels.from * count))
            + bytes_for::<f32>(self.channels.to)
            + bytes_for::<f32>(gradients)
            + self.source_bytes(GRADIENT_TILES)
    }

    /// Writes the weights' gradient from some tiles, for `count` filters from `first`, to `sums`, which is `[channel and
    /// tap, filter]`. Returns whether it is finite.
    pub unsafe fn weight_gradient(
        &self,
        tiles: Range<usize>,
        [first, count]: [usize; 2],
        [x, dy]: [*const f32; 2],
        sums: *mut f32,
        mut workspace: Workspace,
    ) -> bool {
        let (Channels { from, to, .. }, lanes) = (self.channels, simd::lanes(self.set));
        let (panels, plane) = (self.gemm.panels(GRADIENT_TILES, count), odd_pitch(from * count));
        let (products, zeros) = (workspace.take::<f32>(PLANES * plane), workspace.take::<f32>(to));
        let pitch = odd_pitch(panels.count());
        let gradients = workspace.take::<f32>(PLANES * pitch);
        zeros.write_bytes(0, to);
        for (start, depth) in chunks(tiles.clone(), evenly(tiles.len(), GRADIENT_TILES)) {
            let (mut source, source_pitch) = self.transform_source(start..start + depth, x, &mut { workspace });
            with_simd!(self.set, simd => for number in 0..depth {
                let pixels = self.pixels::<4>(start + number, dy, zeros);
                for column in (0..count).step_by(lanes) {
                    let target = gradients.add(panels.offset(number, column));
                    transform_tile(simd, FromOutput, |at| pixels[at].add(first + column), |at| target.add(at * pitch));
                }
            });
            for number in 0..PLANES {
                let (factor, results) = (gradients.add(number * pitch), (products.add(number * plane), count));
                self.gemm.multiply(
                    source.transposed(),
                    (factor, &panels),
                    results,
                    [from, count, depth],
                    start > tiles.start,
                );
                source.start = source.start.wrapping_add(source_pitch);
            }
        }
        with_simd!(self.set, simd => {
            let mut check = Vector::splat(simd, 0.0);
            for channel in 0..from {
                for column in (0..count).step_by(lanes) {
                    let (source, target) = (products.add(channel * count + column), sums.add(channel * 9 * to + first + column));
                    let sum = transform_tile(simd, ToWeights, |at| source.add(at * plane), |at| target.add(at * to));
                    check = sum.mul_add(0.0, check);
                }
            }
            check.sum() == 0.0
        })
    }
}
