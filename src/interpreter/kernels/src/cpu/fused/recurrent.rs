//! Consecutive steps of an LSTM or a GRU. Each is one matrix product, and then a few passes over each sample's gates.

use super::row_math::{apply, row_map};
use crate::cpu::block::BlockFn;
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, parallel_for};
use crate::cpu::simd::{Simd, with_simd};
use crate::cpu::strided::copy_row;
use crate::cpu::workspace::{Shared, bytes_for};
use crate::cpu::{Algorithm, CpuKernel, KernelError, Packing, Pointers, Scratch, functions};
use crate::{Cell, Element, Function, Kernel, MatMul, Operand, Strided, View, Work};

pub(super) fn algorithm(set: InstructionSet, cell: Cell, reverse: bool, inputs: &[Strided]) -> Box<dyn Algorithm> {
    let ([steps, m, n], k) = ([0, 1, 2].map(|axis| inputs[0].shape[axis]), inputs[1].shape[1]);
    let product = Kernel {
        work: Work::MatMul(MatMul {
            batch: 1,
            m,
            n,
            k,
            has_panels: false,
            strides: [[k as isize, 1], [1, k as isize]],
        }),
        inputs: vec![Operand { element: Element::F32, view: View::dense(1) }; 2],
        element: Element::F32,
        count: m * n,
    };
    let tanh = functions::block(set, Function::Tanh, Element::F32, Element::F32);
    Box::new(Recurrent { set, cell, reverse, steps, batch: m, size: k, product: CpuKernel::using(set, product), tanh })
}

struct Recurrent {
    set: InstructionSet,
    cell: Cell,
    reverse: bool,
    steps: usize,
    batch: usize,
    size: usize,
    /// Multiplies the hidden state by the weights.
    product: CpuKernel,
    tanh: BlockFn,
}

impl Recurrent {
    /// Replaces the first `count` gates by the sigmoid of their sum with `x`.
    #[inline(always)]
    unsafe fn open<S: Simd>(&self, simd: S, gates: *mut f32, x: *const f32, count: usize) {
        row_map!(simd, gates, count * self.size, [gate = gates, x = x] => (gate + x) * 0.5);
        apply(self.tanh, gates, gates, count * self.size);
        row_map!(simd, gates, count * self.size, [gate = gates] => gate * 0.5 + 0.5);
    }

    #[inline(always)]
    unsafe fn lstm<S: Simd>(&self, simd: S, gates: *mut f32, x: *const f32, [h, c]: [*mut f32; 2]) {
        let size = self.size;
        let [input, output, forget, new] = [0, 1, 2, 3].map(|gate| gates.add(gate * size));
        self.open(simd, gates, x, 3);
        row_map!(simd, new, size, [new = new, x = x.add(3 * size)] => new + x);
        apply(self.tanh, new, new, size);
        row_map!(simd, c, size, [c = c, forget = forget, input = input, new = new] => forget * c + input * new);
        apply(self.tanh, h, c, size);
        row_map!(simd, h, size, [h = h, output = output] => output * h);
    }

    #[inline(always)]
    unsafe fn gru<S: Simd>(&self, simd: S, gates: *mut f32, [x, bias]: [*const f32; 2], h: *mut f32) {
        let size = self.size;
        let [update, reset, new] = [0, 1, 2].map(|gate| gates.add(gate * size));
        self.open(simd, gates, x, 2);
        row_map!(simd, new, size, [new = new, b = bias, reset = reset, x = x.add(2 * size)] => x + reset * (new + b));
        apply(self.tanh, new, new, size);
        row_map!(simd, h, size, [h = h, update = update, new = new] => new + update * (h - new));
    }
}

impl Algorithm for Recurrent {
    fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        bytes_for::<f32>(self.product.kernel().count) + self.product.workspace_bytes(threads, is_packed)
    }

    fn packing(&self) -> Option<Packing> {
        self.product.packing().cloned()
    }

    unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        self.product.pack(weights, packed, threads);
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let (&Self { batch, size, .. }, mut workspace) = (self, pointers.workspace);
        let (width, input) = (self.product.kernel().count / batch, |index| pointers.input(index).cast::<f32>());
        let gates = Shared(workspace.take::<f32>(batch * width));
        let scratch = Scratch { workspace: workspace.0, packed: pointers.packed() };
        for (index, state) in pointers.outputs[1..].iter().enumerate() {
            state.cast::<f32>().copy_from_nonoverlapping(input(3 + index), batch * size);
        }
        let [y, h, c] = [0, 1, pointers.outputs.len() - 1].map(|output| Shared(pointers.outputs[output].cast::<f32>()));
        for step in (0..self.steps).map(|step| if self.reverse { self.steps - 1 - step } else { step }) {
            self.product.run(&[h.0.cast(), pointers.input(1)], &[gates.0.cast()], scratch, threads)?;
            parallel_for(threads, batch, width * 1000, &|samples| {
                with_simd!(self.set, simd => for sample in samples {
                    let (row, gates, h) = (step * batch + sample, gates.at(sample * width), h.at(sample * size));
                    let (x, other) = (pointers.input(0).cast::<f32>().add(row * width), pointers.input(4).cast());
                    match self.cell {
                        _ if pointers.input(2).add(row).read() == 0 => {}
                        Cell::Lstm => self.lstm(simd, gates, x, [h, c.at(sample * size)]),
                        Cell::Gru => self.gru(simd, gates, [x, other], h),
                    }
                    copy_row(h, y.at(row * size), size);
                });
            });
        }
        Ok(())
    }
}
