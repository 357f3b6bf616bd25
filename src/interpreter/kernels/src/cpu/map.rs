//! Elementwise kernels.

use super::block::BlockFn;
use super::evaluate::{BlockProgram, StepSource};
use super::instruction_set::InstructionSet;
use super::number::with_type;
use super::parallel::{MIN_PARALLEL_TIME, Picoseconds, ThreadPool, chunks, parallel_for};
use super::strided::{Plane, StackBuffer, pack};
use super::{Algorithm, KernelError, Pointers};
use crate::{Axis, Expression, Kernel, Scalar, View};
use std::borrow::Cow;
use std::ops::Range;

/// How many rows of a transposed input are packed into one tile: enough to use whole cache lines of the source.
const TILE_ROWS: usize = 16;
const TILE_ROW_BYTES: usize = 1 << 10;

pub(super) struct Map {
    program: BlockProgram,
    time: Picoseconds,
    /// A column-major input whose rows are too long for a block to hold several. It is transposed one tile at a time
    /// (loop tiling), and the program reads each tile as a dense input.
    transposed: Option<(usize, Plane)>,
}

impl Map {
    pub fn new(set: InstructionSet, kernel: &Kernel, expression: &Expression) -> Self {
        let transposed = kernel.inputs.iter().enumerate().find_map(|(number, input)| match *input.view.axes() {
            [.., rows @ Axis { extent: 4.., stride: 1 }, columns @ Axis { extent: 64.., stride: ..-1 | 2.. }] => {
                (expression.0.len() > 1).then_some((number, Plane { rows, columns }))
            }
            _ => None,
        });
        let mut inputs = Cow::from(&kernel.inputs);
        if let Some((number, _)) = transposed {
            inputs.to_mut()[number].view = View::dense(kernel.count);
        }
        let program = BlockProgram::new(set, expression, &inputs);
        let time = program.time + 20 * kernel.element.size() + transposed.map_or(0, |_| 400);
        Self { program, time, transposed }
    }

    unsafe fn write(&self, kernel: &Kernel, pointers: &Pointers, start: usize, count: usize) {
        self.program.write(pointers.inputs, start, count, pointers.output_at(start * kernel.element.size()));
    }

    /// Writes some *bands*: up to `TILE_ROWS` rows of one plane of the transposed input.
    #[inline(never)]
    unsafe fn write_bands(
        &self,
        kernel: &Kernel,
        pointers: &Pointers,
        input: usize,
        plane: Plane,
        bands: Range<usize>,
    ) {
        let (Plane { rows, columns }, operand) = (plane, &kernel.inputs[input]);
        let (size, bands_in_plane) = (operand.element.size(), rows.extent.div_ceil(TILE_ROWS));
        let mut tile = StackBuffer::<{ TILE_ROWS * TILE_ROW_BYTES }>::new();
        let (tile, pitch) = (tile.start(), TILE_ROW_BYTES / size);
        let mut inputs = [std::ptr::null(); Expression::MAX_INPUTS];
        inputs[..kernel.inputs.len()].copy_from_slice(&pointers.inputs[..kernel.inputs.len()]);
        for band in bands {
            let top = band % bands_in_plane * TILE_ROWS;
            let height = TILE_ROWS.min(rows.extent - top);
            let first = (band / bands_in_plane * rows.extent + top) * columns.extent;
            for (corner, width) in chunks(first..first + columns.extent, pitch) {
                let piece = Plane { rows: Axis { extent: height, ..rows }, columns: Axis { extent: width, ..columns } };
                let source = pointers.input(input).offset(operand.view.offset(corner) * size as isize);
                with_type!(bits size, T => pack::<T>(piece, source.cast(), tile.cast(), pitch));
                for row in 0..height {
                    let start = corner + row * columns.extent;
                    inputs[input] = tile.add(row * TILE_ROW_BYTES).wrapping_sub(start * size);
                    self.write(kernel, &Pointers { inputs: &inputs, ..*pointers }, start, width);
                }
            }
        }
    }

    /// The same kernel as one call of a block function, if it is too small for threads and needs no register.
    pub fn single(&self, count: usize) -> Option<SingleBlock> {
        if self.transposed.is_some() || count.saturating_mul(self.time) >= MIN_PARALLEL_TIME {
            return None;
        }
        let steps = &self.program.steps;
        let &StepSource::Apply(block, arguments) = &steps.last()?.source else { return None };
        let [a, b, c] = arguments.map(|argument| match steps[usize::from(argument)].source {
            StepSource::Input(input) => Some(SingleBlockArgument::Input(input)),
            StepSource::Constant(value) => Some(SingleBlockArgument::Constant(value)),
            _ => None,
        });
        Some(SingleBlock { block, arguments: [a?, b?, c?] })
    }
}

impl Algorithm for Map {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        if let Some((input, plane @ Plane { rows, columns })) = self.transposed {
            let bands = kernel.count / (rows.extent * columns.extent) * rows.extent.div_ceil(TILE_ROWS);
            let each = (kernel.count / bands).saturating_mul(self.time);
            parallel_for(threads, bands, each, &|bands| self.write_bands(kernel, &pointers, input, plane, bands));
        } else {
            parallel_for(threads, kernel.count, self.time, &|part| {
                self.write(kernel, &pointers, part.start, part.len())
            });
        }
        Ok(())
    }
}

/// The fast path for a small kernel: one block function, applied directly to the inputs.
pub(super) struct SingleBlock {
    block: BlockFn,
    arguments: [SingleBlockArgument; 3],
}

enum SingleBlockArgument {
    Input(usize),
    Constant(Scalar),
}

impl SingleBlock {
    #[inline]
    pub unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, count: usize) {
        let address = |number: usize| match &self.arguments[number] {
            SingleBlockArgument::Input(input) => inputs[*input],
            SingleBlockArgument::Constant(value) => value.0.as_ptr(),
        };
        (self.block)(output, address(0), address(1), address(2), count);
    }
}
