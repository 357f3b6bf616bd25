//! Optimisers' updates, each in one pass over the weights, their gradient and their state.

use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{ThreadPool, parallel_for};
use crate::cpu::simd::{Simd, Vector, for_vectors, with_simd};
use crate::cpu::{Algorithm, KernelError, Pointers};
use crate::{Kernel, Optimizer};
use std::ops::Range;

pub(super) fn output_count(formula: Optimizer) -> usize {
    if matches!(formula, Optimizer::Adam { .. }) { 3 } else { 2 }
}

pub(super) fn algorithm(set: InstructionSet, formula: Optimizer) -> Box<dyn Algorithm> {
    Box::new(Update(set, formula))
}

struct Update(InstructionSet, Optimizer);

/// Applies `step` to the weights and state, with the gradient. Each element is read before it is written, so that this
/// can run in place.
#[inline(always)]
unsafe fn update<S: Simd, const COUNT: usize>(
    simd: S,
    (pointers, range): (&Pointers, Range<usize>),
    decay: f32,
    step: impl Fn([Vector<S>; COUNT], Vector<S>) -> [Vector<S>; COUNT],
) {
    let input = |number: usize| pointers.input(number).cast::<f32>().add(range.start);
    let sources: [_; COUNT] = std::array::from_fn(|number| input(number + usize::from(number > 0)));
    let targets: [_; COUNT] = std::array::from_fn(|number| pointers.outputs[number].cast::<f32>().add(range.start));
    let gradient = input(1);
    for_vectors!(S, range.len(), 1, |first, _N, lanes| {
        let mut values = [Vector::load_first(simd, gradient.add(first), lanes); COUNT];
        let gradient = values[0];
        for (value, source) in values.iter_mut().zip(sources) {
            *value = Vector::load_first(simd, source.add(first), lanes);
        }
        // An infinite weight times 0 would be NaN.
        let gradient = if decay == 0.0 { gradient } else { values[0] * decay + gradient };
        for (value, target) in step(values, gradient).into_iter().zip(targets) {
            value.store_first(target.add(first), lanes);
        }
    });
}

impl Algorithm for Update {
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        let number = |index: usize| pointers.input(output_count(self.1) + 1 + index).cast::<f32>().read();
        let (rate, second) = (number(0), number(1));
        parallel_for(threads, kernel.count, 800, &|range| {
            with_simd!(self.0, simd => match self.1 {
                Optimizer::Momentum { decay, alpha, nesterov } => {
                    update(simd, (&pointers, range), decay.get(), #[inline(always)] |[x, v], g| {
                        let v = v * alpha.get() + g * second;
                        [x - if nesterov { g + v * alpha.get() } else { v } * rate, v]
                    });
                }
                Optimizer::Adagrad { decay } => update(simd, (&pointers, range), decay.get(), #[inline(always)] |[x, h], g| {
                    let h = h + g * g;
                    [x - g * rate / (h.sqrt() + second), h]
                }),
                Optimizer::Adam { decay, alpha, beta } => {
                    let (alpha, beta, keep) = (alpha.get(), beta.get(), number(2));
                    update(simd, (&pointers, range), decay.get(), #[inline(always)] |[x, v, h], g| {
                        let (v, h) = (v * alpha + g * (1.0 - alpha), h * beta + g * g * (1.0 - beta));
                        [x * keep - v * rate / (h.sqrt() + second), v, h]
                    });
                }
            });
        });
        Ok(())
    }
}
