//! Batched matrix multiplication: `[batch, m, k]` by `[batch, k, n]` gives a dense `[batch, m, n]`.

mod blocked;
mod integers;
mod panels;

use super::epilogue::{self, Epilogue};
use super::few_rows::{FewRows, MAX_ROWS};
use super::gemm::{Gemm, Matrix};
use super::instruction_set::InstructionSet;
use super::number::{Number, with_type};
use super::parallel::{ThreadPool, parallel_for, part_count, share};
use super::{Algorithm, KernelError, Pointers};
use crate::{Element, Expression, Kernel, MatMul};
use blocked::Blocked;
pub use panels::{pack_panels, panel_width};
use std::marker::PhantomData;
use std::ops::Range;

/// Whether a product of these two types, in `output`, reads them as they are. Otherwise both must be `output`.
pub fn multiplies_directly(inputs: [Element; 2], output: Element) -> bool {
    match output {
        Element::F32 => inputs.iter().all(|input| input.widened() == output),
        Element::I32 => inputs.iter().all(|&input| integers::fits(input)),
        _ => false,
    }
}

pub(super) fn algorithm(
    set: InstructionSet,
    kernel: &Kernel,
    shapes: MatMul,
    epilogue: Option<&Expression>,
) -> Box<dyn Algorithm> {
    if shapes.has_panels {
        let product = Box::new(panels::PanelProduct::new(set, shapes));
        let Some(expression) = epilogue else { return product };
        return epilogue::added_to(product, set, kernel, (expression, shapes.n));
    }
    let epilogue = epilogue.map(|expression| Epilogue::new(set, kernel, expression));
    let product = Product { shapes, elements: [0, 1].map(|input| kernel.inputs[input].element), epilogue };
    let MatMul { m, n, strides: [[down, across], b], .. } = shapes;
    match kernel.element {
        Element::F32 if m <= MAX_ROWS && FewRows::suits(b, n) => Box::new(Gemv::new(set, product, false)),
        Element::F32 if n == 1 && FewRows::suits([across, down], m) => Box::new(Gemv::new(set, product, true)),
        Element::F32 => Box::new(Blocked::new(set, product, (Gemm::<f32>::new(set), 1))),
        Element::F64 => Box::new(Blocked::new(set, product, (Gemm::<f64>::new(set), 1))),
        _ if integers::fits(product.elements[0]) => {
            Box::new(Blocked::new(set, product, (integers::gemm(set), integers::PARTS)))
        }
        element => with_type!(number element, T => Box::new(Naive::<T>(product, PhantomData))),
    }
}

/// What every algorithm knows of the work.
struct Product {
    shapes: MatMul,
    elements: [Element; 2],
    epilogue: Option<Epilogue>,
}

impl Product {
    /// A and B for one index of the batch. Their strides are in elements.
    fn matrices(&self, kernel: &Kernel, pointers: &Pointers, number: usize) -> [Matrix<u8>; 2] {
        [0, 1].map(|input| {
            let offset = kernel.inputs[input].view.offset(number) * self.elements[input].size() as isize;
            Matrix { start: pointers.input(input).wrapping_offset(offset), strides: self.shapes.strides[input] }
        })
    }

    /// Applies the epilogue to a finished block of one matrix, which is still in the cache.
    #[inline(never)]
    unsafe fn finish(&self, pointers: &Pointers, number: usize, [rows, columns]: [Range<usize>; 2]) {
        let Some(epilogue) = &self.epilogue else { return };
        let MatMul { m, n, .. } = self.shapes;
        let together = if columns.len() == n { rows.len() } else { 1 };
        let starts = rows.step_by(together).map(|row| (number * m + row) * n + columns.start);
        epilogue.apply(pointers, &mut starts.map(|start| start..start + together * columns.len()));
    }
}

/// A few rows times a matrix or, if `is_transposed`, a matrix times one column.
struct Gemv {
    product: Product,
    few_rows: FewRows,
    is_transposed: bool,
}

impl Gemv {
    fn new(set: InstructionSet, product: Product, is_transposed: bool) -> Self {
        let [a, b] = product.elements;
        Self { few_rows: FewRows::new(set, if is_transposed { [b, a] } else { [a, b] }), product, is_transposed }
    }
}

impl Algorithm for Gemv {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let MatMul { batch, m, n, k, .. } = self.product.shapes;
        let (few, many) = if self.is_transposed { (1, m) } else { (m, n) };
        let time = many.saturating_mul(k).saturating_mul(100 + 50 * few);
        // Few parts keep the contiguous runs long.
        let across = part_count(threads, time.saturating_mul(batch)).min(threads.size()).div_ceil(batch);
        let across = across.min(many.div_ceil(16));
        parallel_for(threads, batch * across, time / across, &|parts| {
            for part in parts {
                let (number, columns) = (part / across, share(part % across, across, many, 16));
                let [mut a, mut b] = self.product.matrices(kernel, &pointers, number);
                let (mut block, mut size) = ([0..m, columns.clone()], self.product.elements[1].size());
                if self.is_transposed {
                    (a, b, size) = (b.transposed(), a.transposed(), self.product.elements[0].size());
                    block = [columns.clone(), 0..1];
                }
                b.start = b.start.wrapping_offset((columns.start * size) as isize * b.strides[1]);
                let output = pointers.output_at(0).cast::<f32>().add(number * m * n + columns.start);
                self.few_rows.multiply([a, b], (output, many), [few, columns.len(), k]);
                self.product.finish(&pointers, number, block);
            }
        });
        Ok(())
    }
}

/// The plain triple loop, in i-k-j order, for wide integers and complex numbers.
struct Naive<T>(Product, PhantomData<T>);

impl<T: Number> Algorithm for Naive<T> {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let MatMul { batch, m, n, k, .. } = self.0.shapes;
        parallel_for(threads, batch * m, n.saturating_mul(k).saturating_mul(500), &|rows| {
            for row in rows {
                let matrices = self.0.matrices(kernel, &pointers, row / m);
                let [a, b] = matrices.map(|Matrix { start, strides }| Matrix { start: start.cast::<T>(), strides });
                let output = pointers.output_at(0).cast::<T>().add(row * n);
                (0..n).for_each(|column| output.add(column).write(T::ZERO));
                let sums = std::slice::from_raw_parts_mut(output, n);
                for depth in 0..k {
                    let (factor, line) = (a.at(row % m, depth).read(), b.at(depth, 0));
                    // With a constant stride, the compiler vectorises the loop.
                    let mut add_line = |stride: isize| {
                        for (column, sum) in sums.iter_mut().enumerate() {
                            *sum = sum.plus(factor.times(line.offset(column as isize * stride).read()));
                        }
                    };
                    if b.strides[1] == 1 { add_line(1) } else { add_line(b.strides[1]) }
                }
                self.0.finish(&pointers, row / m, [row % m..row % m + 1, 0..n]);
            }
        });
        Ok(())
    }
}
