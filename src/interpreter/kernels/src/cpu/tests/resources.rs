use super::*;
use crate::cpu::{SingleThread, WORKSPACE_ALIGNMENT};
use crate::{Fused, MatMul, Reduction, RowFunction};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static EXHAUSTED: Cell<bool> = const { Cell::new(false) });

/// Fails on a thread that asks it to.
struct Exhaustible;

// SAFETY: it returns null or forwards to `System`, which keeps the allocator's contract.
unsafe impl GlobalAlloc for Exhaustible {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if EXHAUSTED.get() { std::ptr::null_mut() } else { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        System.dealloc(memory, layout);
    }
}

#[global_allocator]
static ALLOCATOR: Exhaustible = Exhaustible;

fn run_without_memory(kernel: Kernel, inputs: &[&Array], threads: &dyn ThreadPool) -> Result<(), KernelError> {
    run_with_workspace(kernel, inputs, std::ptr::null_mut(), threads)
}

/// The heap is exhausted during the run.
fn run_with_workspace(
    kernel: Kernel,
    inputs: &[&Array],
    workspace: *mut u8,
    threads: &dyn ThreadPool,
) -> Result<(), KernelError> {
    let scratch = Scratch { workspace, ..Scratch::default() };
    let mut output = Array::new(kernel.element, View::dense(kernel.count), Scalar::default);
    let (cpu_kernel, inputs) = (CpuKernel::new(kernel), addresses(inputs));
    EXHAUSTED.set(true);
    // SAFETY: each array was allocated for its view in the kernel, the output for its count, and any workspace
    // for what the kernel asks.
    let outcome = unsafe { cpu_kernel.run(&inputs, &[output.start()], scratch, threads) };
    EXHAUSTED.set(false);
    outcome
}

#[test]
fn one_thread_needs_no_heap_and_under_64_kib_of_stack() {
    let input = Array::new(F32, View::dense(1 << 16), Scalar::default);
    let (inputs, exp) = ([&input], applying(Some(Function::Exp), &[&input], F32));
    let (rows, columns) = (Lines { outer: 256, length: 256, inner: 1 }, Lines { outer: 1, length: 256, inner: 256 });
    let transposed = Operand { element: F32, view: View::new([1, 256].map(|stride| Axis { extent: 256, stride })) };
    on_small_stacks(1, &|| {
        for kernel in [
            kernel(Work::Map(exp.clone()), &inputs, F32, 1 << 16),
            Kernel { inputs: vec![transposed.clone()], ..kernel(Work::Map(exp.clone()), &inputs, F32, 1 << 16) },
            kernel(Work::Reduce(exp.clone(), Reduction::Sum, rows), &inputs, F32, 256),
            kernel(Work::Reduce(exp.clone(), Reduction::Sum, columns), &inputs, F32, 256),
            kernel(Work::Reduce(exp.clone(), Reduction::ArgMax { last: true }, columns), &inputs, I64, 256),
            fused::kernel(Fused::Rows(RowFunction::Softmax, 1), F32, &[vec![256; 2]], &[vec![256; 2]]),
        ] {
            assert_eq!(run_without_memory(kernel, &[&input, &input], &SingleThread), Ok(()));
        }
    });
}

#[test]
fn a_matmul_needs_no_heap_but_its_workspace_and_under_64_kib_of_stack() {
    let input = Array::new(F32, View::dense(1 << 16), Scalar::default);
    let work = Work::MatMul(MatMul { batch: 1, m: 256, n: 256, k: 256, has_panels: false, strides: [[1, 256]; 2] });
    let inputs = vec![Operand { element: F32, view: View::dense(1) }; 2];
    let kernel = Kernel { work, inputs, element: F32, count: 1 << 16 };
    on_small_stacks(1, &|| {
        let run = |workspace| run_with_workspace(kernel.clone(), &[&input, &input], workspace, &SingleThread);
        let Err(KernelError::Memory { bytes }) = run(std::ptr::null_mut()) else { panic!("it needs no workspace") };
        let mut memory = vec![0; bytes + WORKSPACE_ALIGNMENT];
        assert_eq!(run(memory.as_mut_ptr().map_addr(|start| start.next_multiple_of(WORKSPACE_ALIGNMENT))), Ok(()));
    });
}

#[test]
fn a_shared_reduction_reports_that_memory_ran_out() {
    let input = Array::new(F32, View::dense(1 << 20), Scalar::default);
    let lines = Lines { outer: 1, length: 1 << 20, inner: 1 };
    let kernel = kernel(Work::Reduce(applying(None, &[&input], F32), Reduction::Sum, lines), &[&input], F32, 1);
    assert!(matches!(run_without_memory(kernel, &[&input], &Threads(2)), Err(KernelError::Memory { .. })));
}
