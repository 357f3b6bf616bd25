//! Seeded random kernels against naive references, on each instruction set and with one to four threads.

mod elementwise;
mod fused;
mod lines;
mod matmul;
mod movement;
mod reference;
mod resources;

use super::{CpuKernel, InstructionSet, KernelError, Scratch, ThreadPool, WORKSPACE_ALIGNMENT};
use crate::{Axis, Element, Expression, Function, Kernel, Lines, Operand, Operation, Scalar, Strided, View, Work};
use Element::*;
use reference::Value;
use std::sync::atomic::{AtomicUsize, Ordering};

const ALL: [Element; 15] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, Bf16, F32, F64, C64, C128];
const NUMBERS: [Element; 8] = [I32, U32, I64, U64, F32, F64, C64, C128];
const ORDERED: [Element; 6] = [I32, U32, I64, U64, F32, F64];
const REALS: [Element; 2] = [F32, F64];

/// SplitMix64.
struct Rng(u64);

impl Rng {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From 1 to `limit`, with each order of magnitude about as likely.
    fn size(&mut self, limit: usize) -> usize {
        let end = limit >> self.below(limit.ilog2() as usize + 1);
        1 + self.below(end)
    }

    /// Sizes whose product is at most `limit`.
    fn sizes<const N: usize>(&mut self, mut limit: usize) -> [usize; N] {
        let (mut sizes, first) = ([1; N], self.below(N));
        for step in 0..N {
            sizes[(first + step) % N] = self.size(limit);
            limit /= sizes[(first + step) % N];
        }
        sizes
    }

    /// Axes that are permuted, padded, reversed or broadcast.
    fn axes(&mut self, extents: &[usize], broadcast: bool) -> Vec<Axis> {
        let mut axes: Vec<Axis> = extents.iter().map(|&extent| Axis { extent, stride: 0 }).collect();
        let mut order: Vec<usize> = (0..axes.len()).rev().collect();
        order.swap(self.below(axes.len()), self.below(axes.len()));
        let mut stride = self.pick(&[1, 1, 1, 1, 2]);
        for number in order {
            if !broadcast || self.below(5) > 0 {
                axes[number].stride = stride * self.pick(&[1, 1, 1, 1, -1]);
                stride = stride * extents[number] as isize + self.pick(&[0, 0, 3]);
            }
        }
        axes
    }

    fn view(&mut self, extents: &[usize]) -> View {
        if self.below(4) == 0 { View::dense(extents.iter().product()) } else { View::new(self.axes(extents, true)) }
    }

    /// A value of modest size.
    fn moderate(&mut self, element: Element) -> Scalar {
        let mut real = || self.bits() as i64 as f64 / 2_f64.powi(61);
        match element {
            Bool => Scalar::new(&[self.pick(&[0, 0, 1, 2, 128])]),
            _ => Value::Complex(real(), real()).encode(element),
        }
    }

    /// Any value, and often one at an edge.
    fn extreme(&mut self, element: Element) -> Scalar {
        let bits = (u128::from(self.bits()) << 64 | u128::from(self.bits())).to_ne_bytes();
        let edges = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 2.5, 3.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        // Just beside a tie of a narrow real, where rounding twice goes wrong.
        let tie = (1 << 60) + (1 << self.pick(&[52, 49, 36])) + self.pick(&[-256, 0, 1, 256]);
        match self.below(6) {
            0 | 1 => Scalar::new(&bits[..element.size()]),
            2 => Value::Real(self.pick(&edges)).encode(element),
            3 => self.pick(&[Value::Integer(tie), Value::Real(tie as f64 / 2_f64.powi(58))]).encode(element),
            _ => self.moderate(element),
        }
    }
}

/// Elements in memory that is aligned no better than it must be.
struct Array {
    operand: Operand,
    storage: Vec<u128>,
    origin: usize,
}

impl Array {
    fn new(element: Element, view: View, mut value: impl FnMut() -> Scalar) -> Self {
        let reach = |sign: isize| -> usize {
            view.axes().iter().map(|axis| (axis.stride * sign).max(0) as usize * (axis.extent - 1)).sum()
        };
        let (before, count, size) = (reach(-1), reach(-1) + reach(1) + 1, element.size());
        let skew = if matches!(element, C64 | C128) { size / 2 } else { size };
        let mut storage = vec![GUARD; (count * size).div_ceil(16) + 8];
        for offset in 0..count {
            // SAFETY: `storage` holds `count` elements after the first `skew` bytes.
            unsafe { storage.as_mut_ptr().cast::<u8>().add(skew + offset * size).copy_from(value().0.as_ptr(), size) };
        }
        Self { operand: Operand { element, view }, storage, origin: skew + before * size }
    }

    fn dense(element: Element, values: &[Scalar]) -> Self {
        let mut values = values.iter();
        Self::new(element, View::dense(values.len()), || *values.next().unwrap())
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: all bytes of an integer are initialised.
        unsafe { self.storage.align_to().1 }
    }

    fn start(&mut self) -> *mut u8 {
        self.storage.as_mut_ptr().cast::<u8>().wrapping_add(self.origin)
    }

    fn scalars(&self) -> Vec<Scalar> {
        let (view, size) = (&self.operand.view, self.operand.element.size());
        let at = |position| self.origin.strict_add_signed(view.offset(position) * size as isize);
        (0..view.count()).map(|position| Scalar::new(&self.bytes()[at(position)..][..size])).collect()
    }

    fn values(&self) -> Vec<Value> {
        self.scalars().into_iter().map(|scalar| Value::decode(scalar, self.operand.element)).collect()
    }
}

const GUARD: u128 = u128::from_ne_bytes([0xa5; 16]);

/// Real threads, with no more stack than a kernel may ask for. The last part is claimed first.
struct Threads(usize);

fn on_small_stacks(threads: usize, work: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| {
        for _ in 0..threads {
            std::thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, work).unwrap();
        }
    });
}

impl ThreadPool for Threads {
    fn size(&self) -> usize {
        self.0
    }

    fn run(&self, parts: usize, part: &(dyn Fn(usize) + Sync)) {
        let claimed = AtomicUsize::new(0);
        on_small_stacks(self.0, &|| {
            while let Some(number) = (parts - 1).checked_sub(claimed.fetch_add(1, Ordering::Relaxed)) {
                part(number);
            }
        });
    }
}

fn kernel(work: Work, inputs: &[&Array], element: Element, count: usize) -> Kernel {
    Kernel { work, inputs: inputs.iter().map(|input| input.operand.clone()).collect(), element, count }
}

fn addresses(inputs: &[&Array]) -> Vec<*const u8> {
    inputs.iter().map(|input| input.bytes()[input.origin..].as_ptr()).collect()
}

/// Uninitialised memory as a kernel may be given it: aligned, full of NaN, and followed by a guard.
struct Memory(Vec<u8>, usize);

impl Memory {
    const GUARD_BYTES: usize = 1 << 16;

    fn new(bytes: usize) -> Self {
        Self(vec![0xff; bytes + Self::GUARD_BYTES + WORKSPACE_ALIGNMENT], bytes)
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().map_addr(|start| start.next_multiple_of(WORKSPACE_ALIGNMENT))
    }

    fn is_intact(&self) -> bool {
        self.0[self.1 + self.0.as_ptr().align_offset(WORKSPACE_ALIGNMENT)..].iter().all(|&byte| byte == 0xff)
    }
}

/// The outputs, after checking that they depend neither on the number of threads nor on whether the weights come packed,
/// and that nothing else is written.
fn run_all(set: InstructionSet, kernel: &Kernel, inputs: &[&Array]) -> Result<Vec<Array>, KernelError> {
    let (cpu_kernel, inputs) = (CpuKernel::using(set, kernel.clone()), addresses(inputs));
    let counts = match &kernel.work {
        Work::Fused(work) => work.outputs.iter().map(Strided::count).collect(),
        _ => vec![kernel.count],
    };
    let mut outcomes = (1..=4).map(|size| {
        let new = |&count| Array::new(kernel.element, View::dense(count), || Scalar([0xa5; 16]));
        let (mut outputs, threads) = (Vec::from_iter(counts.iter().map(new)), Threads(size));
        let packing = cpu_kernel.packing().filter(|_| size % 2 == 0);
        let mut packed = Memory::new(packing.map_or(0, |packing| packing.bytes));
        let mut workspace = Memory::new(cpu_kernel.workspace_bytes(size, packing.is_some()));
        let mut scratch = Scratch { workspace: workspace.start(), ..Scratch::default() };
        // SAFETY: each array was allocated for its view in the kernel, and the other memory for its size.
        unsafe {
            if let Some(packing) = packing {
                cpu_kernel.pack(inputs[packing.input], packed.start(), &threads);
                scratch.packed = packed.start();
            }
            cpu_kernel.run(&inputs, &Vec::from_iter(outputs.iter_mut().map(Array::start)), scratch, &threads)?;
        }
        assert!(packed.is_intact() && workspace.is_intact(), "wrote outside the workspace: {kernel:?}");
        for (output, count) in outputs.iter().zip(&counts) {
            let (before, rest) = output.bytes().split_at(output.origin);
            let mut outside = before.iter().chain(&rest[count * kernel.element.size()..]);
            assert!(outside.all(|&byte| byte == 0xa5), "wrote outside the output: {kernel:?}");
        }
        Ok(outputs)
    });
    let first = outcomes.next().unwrap();
    for other in outcomes {
        assert_eq!(first.as_ref().err(), other.as_ref().err());
        for (first, other) in first.iter().flatten().zip(other.iter().flatten()) {
            if first.storage != other.storage {
                assert_same(other, &first.values(), kernel);
            }
        }
    }
    first
}

/// As [`run_all`], for a kernel with one output.
fn run(set: InstructionSet, kernel: &Kernel, inputs: &[&Array]) -> Result<Array, KernelError> {
    run_all(set, kernel, inputs).map(|mut outputs| outputs.swap_remove(0))
}

/// Asserts that an output has exactly the expected bits. All NaNs count as equal.
#[track_caller]
fn assert_same(output: &Array, expected: &[Value], kernel: &Kernel) {
    assert_each(output, expected, kernel, |found, expected| found.is_same(expected));
}

#[track_caller]
fn assert_each(output: &Array, expected: &[Value], kernel: &Kernel, agree: impl Fn(Value, Value) -> bool) {
    let found = output.values();
    assert_eq!(found.len(), expected.len());
    for (position, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        assert!(agree(found, expected), "{found:?} is not {expected:?} at {position} of {kernel:?}");
    }
    assert!(kernel.element != Bool || output.scalars().iter().all(|scalar| scalar.0[0] <= 1), "{kernel:?}");
}

/// Tries `cases` seeds on each instruction set.
fn for_seeds(cases: u64, case: impl Fn(InstructionSet, &mut Rng)) {
    for set in InstructionSet::available() {
        (0..cases).for_each(|seed| case(set, &mut Rng(seed)));
    }
}

/// The expression that applies a function to all of its inputs, or gives its one input.
fn applying(function: Option<Function>, inputs: &[&Array], element: Element) -> Expression {
    let (mut expression, mut arguments) = (Expression::default(), [0; 3]);
    for (number, input) in inputs.iter().enumerate() {
        arguments[number] = expression.push(Operation::Input(number as u16), input.operand.element);
    }
    if let Some(function) = function {
        expression.push(Operation::Apply(function, arguments), element);
    }
    expression
}

/// The positions of each line.
fn each_line(Lines { outer, length, inner }: Lines) -> impl Iterator<Item = Vec<usize>> {
    (0..outer * inner)
        .map(move |line| (0..length).map(|step| (line / inner * length + step) * inner + line % inner).collect())
}
