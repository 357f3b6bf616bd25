//! Epilogues: an elementwise expression of a product's result, applied to each part while that is still in the cache.

use super::evaluate::BlockProgram;
use super::instruction_set::InstructionSet;
use super::parallel::{ThreadPool, parallel_for};
use super::simd::{Simd, Vector, for_each_vector};
use super::workspace::Shared;
use super::{Algorithm, KernelError, Packing, Pointers};
use crate::{Axis, Element, Expression, Function, Kernel, Operation, Scalar, View};
use std::ops::Range;

/// The expression's input 0 is the result, which it overwrites. Its other inputs are the kernel's.
pub(super) struct Epilogue {
    program: BlockProgram,
    element_size: usize,
    /// The same in two parts, for a micro-kernel that does the first in its registers.
    head: HeadInputs,
    tail: Option<Box<Epilogue>>,
}

/// The inputs of a [`Head`].
#[derive(Clone, Copy, Default)]
struct HeadInputs {
    bias: Option<usize>,
    residual: Option<usize>,
    is_rectified: bool,
}

/// How most epilogues begin: adding a bias for each column, then a tensor of the result's shape, and then `Relu`.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    bias: Option<Shared<f32>>,
    residual: Option<Shared<f32>>,
    is_rectified: bool,
}

impl Head {
    /// For the part of the output that starts at this column.
    pub fn shifted(self, column: usize) -> Self {
        let shift = |start: Option<Shared<f32>>| start.map(|start| Shared(start.at(column)));
        Self { bias: shift(self.bias), residual: shift(self.residual), ..self }
    }

    /// For the part of the output whose first row starts at this offset.
    pub fn below(self, offset: usize) -> Self {
        Self { residual: self.residual.map(|start| Shared(start.at(offset))), ..self }
    }

    /// Applies it to a tile, whose rows start at these offsets in the output. Their last vectors have `last_lanes`.
    #[inline(always)]
    pub unsafe fn apply<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut tile: Tile<S, ROWS, VECTORS>,
        rows: [usize; ROWS],
        last_lanes: usize,
    ) -> Tile<S, ROWS, VECTORS> {
        if let Some(bias) = self.bias {
            tile = add_rows(simd, tile, (bias.at(0), [0; ROWS]), last_lanes);
        }
        if let Some(residual) = self.residual {
            tile = add_rows(simd, tile, (residual.at(0), rows), last_lanes);
        }
        if self.is_rectified {
            for_each_vector!(ROWS, VECTORS, |row, vector| tile[row][vector] = tile[row][vector].rectified());
        }
        tile
    }
}

/// Sums that a kernel has in its registers.
pub(super) type Tile<S, const ROWS: usize, const VECTORS: usize> = [[Vector<S>; VECTORS]; ROWS];

/// Adds the rows of a matrix that are at these offsets.
#[inline(always)]
pub(super) unsafe fn add_rows<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    mut tile: Tile<S, ROWS, VECTORS>,
    (start, rows): (*const f32, [usize; ROWS]),
    last_lanes: usize,
) -> Tile<S, ROWS, VECTORS> {
    for_each_vector!(ROWS, VECTORS, |row, vector| {
        let lanes = if vector + 1 == VECTORS { last_lanes } else { S::F32_LANES };
        tile[row][vector] =
            tile[row][vector] + Vector::load_first(simd, start.add(rows[row] + vector * S::F32_LANES), lanes);
    });
    tile
}

/// Finds the head of an expression over rows of this length, and the instruction that has its result.
fn find_head(kernel: &Kernel, expression: &Expression, columns: usize) -> Option<(HeadInputs, usize)> {
    let mut current = expression.0.iter().position(|it| it.operation == Operation::Input(0))?;
    // The only instruction that reads `current`, if it applies this function, and its other argument.
    let next = |current: usize, wanted: Function| {
        let reads = |number: &usize| expression.0[*number].arguments().contains(&(current as u16));
        let mut readers = (0..expression.0.len()).filter(reads);
        let (reader, None) = (readers.next()?, readers.next()) else { return None };
        let Operation::Apply(function, [a, b, _]) = expression.0[reader].operation else { return None };
        let other = if usize::from(a) == current { b } else { Some(a).filter(|_| function == Function::Add)? };
        (function == wanted && usize::from(other) != current)
            .then(|| (reader, expression.0[usize::from(other)].operation))
    };
    let mut added = |is_wanted: &dyn Fn(&View) -> bool| {
        let (reader, Operation::Input(input)) = next(current, Function::Add)? else { return None };
        is_wanted(&kernel.inputs[usize::from(input)].view).then(|| current = reader).map(|()| input.into())
    };
    let row = Axis { extent: columns, stride: 1 };
    let bias = added(&|view| view.axes() == [row] || matches!(view.axes(), [Axis { stride: 0, .. }, it] if *it == row));
    let residual = added(&View::is_dense);
    let zero = Operation::Constant(Scalar::new(&0_f32.to_ne_bytes()));
    let rectified = next(current, Function::Max).filter(|(_, other)| *other == zero).map(|(reader, _)| reader);
    Some((HeadInputs { bias, residual, is_rectified: rectified.is_some() }, rectified.unwrap_or(current)))
}

impl Epilogue {
    pub fn new(set: InstructionSet, kernel: &Kernel, expression: &Expression) -> Self {
        let mut inputs = kernel.inputs.clone();
        inputs[0].view = View::dense(kernel.count);
        let program = BlockProgram::new(set, expression, &inputs);
        Self { program, element_size: kernel.element.size(), head: HeadInputs::default(), tail: None }
    }

    /// As `new`, for `F32` rows of this length, so that [`Pointers::split_epilogue`] works.
    fn with_head(set: InstructionSet, kernel: &Kernel, expression: &Expression, columns: usize) -> Self {
        assert_eq!(kernel.element, Element::F32);
        let (mut rest, (head, last)) =
            (expression.clone(), find_head(kernel, expression, columns).expect("input 0 is read"));
        rest.0[last].operation = Operation::Input(0);
        let tail = (last + 1 < rest.0.len()).then(|| Box::new(Self::new(set, kernel, &rest)));
        Self { head, tail, ..Self::new(set, kernel, expression) }
    }

    #[inline(never)]
    pub unsafe fn apply(&self, pointers: &Pointers, ranges: &mut dyn Iterator<Item = Range<usize>>) {
        let mut inputs = [pointers.output_at(0).cast_const(); Expression::MAX_INPUTS];
        inputs[1..pointers.inputs.len()].copy_from_slice(&pointers.inputs[1..]);
        for range in ranges.filter(|range| !range.is_empty()) {
            self.program.write(&inputs, range.start, range.len(), pointers.output_at(range.start * self.element_size));
        }
    }
}

impl Pointers<'_> {
    /// The epilogue's head, which the caller must apply, and pointers whose epilogue is the rest.
    pub(super) fn split_epilogue(self) -> (Head, Self) {
        let Some(Epilogue { head, tail, .. }) = self.epilogue else { return (Head::default(), self) };
        let [bias, residual] = [head.bias, head.residual].map(|it| Some(Shared(self.input(it?).cast_mut().cast())));
        (Head { bias, residual, is_rectified: head.is_rectified }, Self { epilogue: tail.as_deref(), ..self })
    }

    /// Applies any epilogue to these elements of the output, which are complete.
    pub(super) unsafe fn finish(&self, range: Range<usize>) {
        self.epilogue.inspect(|epilogue| epilogue.apply(self, &mut std::iter::once(range)));
    }

    /// As [`Self::finish`], for a whole output that was not written in contiguous parts.
    pub(super) unsafe fn finish_all(&self, count: usize, threads: &dyn ThreadPool) {
        self.epilogue.inspect(|it| parallel_for(threads, count, it.program.time, &|range| self.finish(range)));
    }
}

/// An algorithm that calls [`Pointers::finish`], with the epilogue for that.
struct WithEpilogue(Box<dyn Algorithm>, Epilogue);

/// `columns` is the length of the output's rows, which for an image is its number of channels.
pub(super) fn added_to(
    algorithm: Box<dyn Algorithm>,
    set: InstructionSet,
    kernel: &Kernel,
    (expression, columns): (&Expression, usize),
) -> Box<dyn Algorithm> {
    Box::new(WithEpilogue(algorithm, Epilogue::with_head(set, kernel, expression, columns)))
}

impl Algorithm for WithEpilogue {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        self.0.run(kernel, Pointers { epilogue: Some(&self.1), ..pointers }, threads)
    }

    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        self.0.workspace_bytes(threads, is_packed)
    }

    fn packing(&self) -> Option<Packing> {
        self.0.packing()
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        self.0.pack(weights, packed, threads);
    }
}
