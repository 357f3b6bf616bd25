//! Copies between strided memory and dense.

use super::block::iteration_barrier;
use super::number::with_type;
use crate::{Axis, View};

/// A 2-D strided layout.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub rows: Axis,
    pub columns: Axis,
}

/// Splits `count` positions of a view into 2-D pieces. Calls `visit` with each piece, its offset, and the number of
/// positions before it.
#[inline(always)]
fn planes(view: &View, start: usize, count: usize, mut visit: impl FnMut(Plane, isize, usize)) {
    const ONE: Axis = Axis { extent: 1, stride: 1 };
    let (columns, rest) = view.axes().split_last().unwrap_or((&ONE, &[]));
    let (rows, outer) = rest.split_last().unwrap_or((&ONE, &[]));
    let (row, mut column) = divide(start, columns.extent);
    let (mut plane, mut row) = divide(row, rows.extent);
    let (mut done, mut origin, mut planes_in_step) = (0, 0, 0);
    let step = outer.last().unwrap_or(&ONE);
    while done < count {
        // Planes may be as small as a convolution's window, so most are found without dividing.
        if planes_in_step == 0 {
            let mut rest = plane;
            (origin, planes_in_step) = (0, step.extent - divide(plane, step.extent).1);
            for axis in outer.iter().rev() {
                let index;
                (rest, index) = divide(rest, axis.extent);
                origin += index as isize * axis.stride;
            }
        }
        let (left, rows_left) = (count - done, rows.extent - row);
        let width = (columns.extent - column).min(left);
        let height = match width < columns.extent {
            true => 1,
            false if left >= rows_left * width => rows_left,
            false => left / width,
        };
        let piece = Plane { rows: Axis { extent: height, ..*rows }, columns: Axis { extent: width, ..*columns } };
        visit(piece, origin + row as isize * rows.stride + column as isize * columns.stride, done);
        done += width * height;
        (column, row) = (0, row + height);
        if row == rows.extent {
            (row, plane, origin, planes_in_step) = (0, plane + 1, origin + step.stride, planes_in_step - 1);
        }
    }
}

#[inline(always)]
fn divide(number: usize, by: usize) -> (usize, usize) {
    if number < by { (0, number) } else { (number / by, number % by) }
}

/// Returns a pointer to `count` positions of a view as contiguous elements. It points into the source if they are
/// contiguous there, and otherwise at `buffer`, to which they are copied.
pub(super) unsafe fn load(
    view: &View,
    size: usize,
    origin: *const u8,
    start: usize,
    count: usize,
    buffer: *mut u8,
) -> *const u8 {
    let mut found = buffer.cast_const();
    planes(view, start, count, |plane, offset, done| {
        let source = origin.offset(offset * size as isize);
        if plane.columns == (Axis { extent: count, stride: 1 }) {
            found = source;
        } else {
            with_type!(bits size, T => pack::<T>(plane, source.cast(), buffer.add(done * size).cast(), plane.columns.extent));
        }
    });
    found
}

/// As [`load`], but always to `target`, which overlaps the source exactly or not at all.
pub(super) unsafe fn copy(view: &View, size: usize, origin: *const u8, start: usize, count: usize, target: *mut u8) {
    let found = load(view, size, origin, start, count, target);
    if found != target {
        target.copy_from_nonoverlapping(found, count * size);
    }
}

/// Copies dense elements to `count` positions of a view.
pub(super) unsafe fn store(view: &View, size: usize, origin: *mut u8, start: usize, count: usize, source: *const u8) {
    planes(view, start, count, |Plane { rows, columns }, offset, done| {
        with_type!(bits size, T => {
            let (source, target) = (source.cast::<T>().add(done), origin.cast::<T>().offset(offset));
            let starts = |row: usize| (source.add(row * columns.extent), target.offset(row as isize * rows.stride));
            let each_row = (0..rows.extent).map(starts);
            if is_thin(rows, columns) {
                for column in 0..columns.extent {
                    let target = target.offset(column as isize * columns.stride);
                    copy_line(source.add(column), columns.extent as isize, target, rows.stride, rows.extent);
                }
            } else if columns.stride == 1 {
                each_row.for_each(|(source, target)| copy_row(source, target, columns.extent));
            } else {
                each_row.for_each(|(source, target)| copy_line(source, 1, target, columns.stride, columns.extent));
            }
        });
    });
}

/// Whether a plane's rows are so short that it is faster to copy it a column at a time.
#[inline(always)]
fn is_thin(rows: Axis, columns: Axis) -> bool {
    columns.extent < TILE && rows.extent > 2 * TILE
}

#[inline(always)]
unsafe fn copy_line<T: Copy>(source: *const T, from_stride: isize, target: *mut T, to_stride: isize, count: usize) {
    for step in 0..count as isize {
        target.offset(step * to_stride).write_unaligned(source.offset(step * from_stride).read_unaligned());
        iteration_barrier();
    }
}

/// Copies a plane to dense rows that start `pitch` elements apart.
#[inline(always)]
pub(super) unsafe fn pack<T: Copy>(plane: Plane, source: *const T, target: *mut T, pitch: usize) {
    let Plane { rows, columns } = plane;
    let each_row = (0..rows.extent).map(|row| (source.offset(row as isize * rows.stride), target.add(row * pitch)));
    match columns.stride {
        stride if is_thin(rows, columns) => (0..columns.extent).for_each(|column| {
            let source = source.offset(column as isize * stride);
            copy_line(source, rows.stride, target.add(column), pitch as isize, rows.extent);
        }),
        1 => each_row.for_each(|(source, target)| copy_row(source, target, columns.extent)),
        0 => each_row.for_each(|(source, target)| {
            let value = source.read_unaligned();
            (0..columns.extent).for_each(|column| target.add(column).write_unaligned(value));
        }),
        _ if rows.stride == 1 && rows.extent >= TILE => transpose(plane, source, target, pitch),
        stride => each_row.for_each(|(source, target)| gather_row(source, stride, target, columns.extent)),
    }
}

/// Copies a dense matrix of `[rows, columns]` to its transpose.
pub(super) unsafe fn transpose_dense(size: usize, source: *const u8, rows: usize, columns: usize, target: *mut u8) {
    let plane =
        Plane { rows: Axis { extent: columns, stride: 1 }, columns: Axis { extent: rows, stride: columns as isize } };
    with_type!(bits size, T => transpose::<T>(plane, source.cast(), target.cast(), rows));
}

#[inline(always)]
unsafe fn gather_row<T: Copy>(source: *const T, stride: isize, target: *mut T, count: usize) {
    for column in 0..count {
        target.add(column).write_unaligned(source.offset(column as isize * stride).read_unaligned());
    }
}

/// Copies `count` elements. A short row takes two overlapping moves of a fixed size, which is cheaper than calling
/// `memcpy`.
#[inline(always)]
pub(super) unsafe fn copy_row<T: Copy>(source: *const T, target: *mut T, count: usize) {
    let (source, target, bytes) = (source.cast::<u8>(), target.cast::<u8>(), count * size_of::<T>());
    let both_ends = |width: usize| {
        target.copy_from_nonoverlapping(source, width);
        target.add(bytes - width).copy_from_nonoverlapping(source.add(bytes - width), width);
    };
    match bytes {
        65.. => target.copy_from_nonoverlapping(source, bytes),
        32.. => both_ends(32),
        16.. => both_ends(16),
        8.. => both_ends(8),
        4.. => both_ends(4),
        2.. => both_ends(2),
        _ => both_ends(1),
    }
}

/// The side of a square that is transposed in registers.
const TILE: usize = 4;

/// A cache-blocked transpose, which packs a column-major plane. It works in bands of rows, so as to use each whole
/// cache line of the source.
#[inline(never)]
unsafe fn transpose<T: Copy>(Plane { rows, columns }: Plane, source: *const T, target: *mut T, pitch: usize) {
    const BAND: usize = 16;
    let (height, width) = (rows.extent / TILE * TILE, columns.extent / TILE * TILE);
    let at = |row: usize, column: usize| source.add(row).offset(column as isize * columns.stride);
    for band in (0..height).step_by(BAND) {
        for column in (0..width).step_by(TILE) {
            for row in (band..height.min(band + BAND)).step_by(TILE) {
                transpose_tile(at(row, column), columns.stride, target.add(row * pitch + column), pitch);
                iteration_barrier();
            }
        }
    }
    for row in if width < columns.extent { 0 } else { height }..rows.extent {
        let first = if row < height { width } else { 0 };
        gather_row(at(row, first), columns.stride, target.add(row * pitch + first), columns.extent - first);
    }
}

#[inline(always)]
unsafe fn transpose_tile<T: Copy>(source: *const T, stride: isize, target: *mut T, pitch: usize) {
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps, _mm_storeu_ps};
        let [mut a, mut b, mut c, mut d] = [0, 1, 2, 3].map(|line| _mm_loadu_ps(source.offset(line * stride).cast()));
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        for (row, values) in [a, b, c, d].into_iter().enumerate() {
            _mm_storeu_ps(target.add(row * pitch).cast(), values);
        }
        return;
    }
    for row in 0..TILE {
        gather_row(source.add(row), stride, target.add(row * pitch), TILE);
    }
}

/// Prefetches a range of bytes into the L2 cache. The addresses need not be valid.
#[inline(always)]
pub(super) fn prefetch(start: *const u8, bytes: usize) {
    for _line in (0..bytes).step_by(64).map(|byte| start.wrapping_add(byte)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, whatever its address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.cast());
        }
    }
}

/// Uninitialised bytes on the stack, aligned to a cache line.
#[repr(C, align(64))]
pub(super) struct StackBuffer<const BYTES: usize>(std::mem::MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> StackBuffer<BYTES> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(std::mem::MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
