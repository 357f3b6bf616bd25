//! An expression at each position.

use super::block::Block;
use super::evaluate::{Program, Source};
use super::instruction_set::InstructionSet;
use super::number::with_type;
use super::strided::{Buffer, Plane, pack};
use super::team::{Picoseconds, Team, WORTH_SHARING, pieces, share};
use super::{Failure, Memory, Plan};
use crate::{Axis, Expression, Kernel, Scalar, View};
use std::borrow::Cow;
use std::ops::Range;

/// The rows of a transposed input that are turned at once: enough to use up its cache lines.
const TILE_ROWS: usize = 16;
const TILE_ROW_BYTES: usize = 1 << 10;

pub(super) struct Map {
    program: Program,
    time: Picoseconds,
    /// An input whose columns are dense, and whose rows are too long for a block to hold several. The program takes
    /// it for dense, and is shown a tile of it at a time.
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
        let program = Program::new(set, expression, &inputs);
        let time = program.time + 20 * kernel.element.size() + transposed.map_or(0, |_| 400);
        Self { program, time, transposed }
    }

    unsafe fn write(&self, kernel: &Kernel, memory: &Memory, start: usize, count: usize) {
        let output = memory.output_at(start * kernel.element.size());
        let values = self.program.values(memory.inputs, start, count, output);
        if values != output {
            output.copy_from_nonoverlapping(values, count * kernel.element.size());
        }
    }

    /// Writes some *bands*: up to `TILE_ROWS` rows of one plane of the transposed input.
    #[inline(never)]
    unsafe fn write_bands(&self, kernel: &Kernel, memory: &Memory, input: usize, plane: Plane, bands: Range<usize>) {
        let (Plane { rows, columns }, operand) = (plane, &kernel.inputs[input]);
        let (size, bands_in_plane) = (operand.element.size(), rows.extent.div_ceil(TILE_ROWS));
        let mut tile = Buffer::<{ TILE_ROWS * TILE_ROW_BYTES }>::new();
        let (tile, pitch) = (tile.start(), TILE_ROW_BYTES / size);
        let mut inputs = [std::ptr::null(); Expression::MAX_INPUTS];
        inputs[..kernel.inputs.len()].copy_from_slice(&memory.inputs[..kernel.inputs.len()]);
        for band in bands {
            let top = band % bands_in_plane * TILE_ROWS;
            let height = TILE_ROWS.min(rows.extent - top);
            let first = (band / bands_in_plane * rows.extent + top) * columns.extent;
            for (corner, width) in pieces(first..first + columns.extent, pitch) {
                let piece = Plane { rows: Axis { extent: height, ..rows }, columns: Axis { extent: width, ..columns } };
                let source = memory.input(input).offset(operand.view.offset(corner) * size as isize);
                with_type!(bits size, T => pack::<T>(piece, source.cast(), tile.cast(), pitch));
                for row in 0..height {
                    let start = corner + row * columns.extent;
                    inputs[input] = tile.add(row * TILE_ROW_BYTES).wrapping_sub(start * size);
                    self.write(kernel, &Memory { inputs: &inputs, ..*memory }, start, width);
                }
            }
        }
    }

    /// The same work as one call, if it is small and needs no register.
    pub fn single(&self, count: usize) -> Option<Single> {
        if self.transposed.is_some() || count.saturating_mul(self.time) >= WORTH_SHARING {
            return None;
        }
        let steps = &self.program.steps;
        let &Source::Block(block, arguments) = &steps.last()?.source else { return None };
        let [a, b, c] = arguments.map(|argument| match steps[usize::from(argument)].source {
            Source::Input(input) => Some(Argument::Input(input)),
            Source::Constant(value) => Some(Argument::Constant(value)),
            _ => None,
        });
        Some(Single { block, arguments: [a?, b?, c?] })
    }
}

impl Plan for Map {
    unsafe fn run(&self, kernel: &Kernel, memory: Memory, team: &dyn Team) -> Result<(), Failure> {
        if let Some((input, plane @ Plane { rows, columns })) = self.transposed {
            let bands = kernel.count / (rows.extent * columns.extent) * rows.extent.div_ceil(TILE_ROWS);
            let each = (kernel.count / bands).saturating_mul(self.time);
            share(team, bands, each, &|bands| self.write_bands(kernel, &memory, input, plane, bands));
        } else {
            share(team, kernel.count, self.time, &|part| self.write(kernel, &memory, part.start, part.len()));
        }
        Ok(())
    }
}

/// One block over the inputs as they lie.
pub(super) struct Single {
    block: Block,
    arguments: [Argument; 3],
}

enum Argument {
    Input(usize),
    Constant(Scalar),
}

impl Single {
    #[inline]
    pub unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, count: usize) {
        let address = |number: usize| match &self.arguments[number] {
            Argument::Input(input) => inputs[*input],
            Argument::Constant(value) => value.0.as_ptr(),
        };
        (self.block)(output, address(0), address(1), address(2), count);
    }
}
