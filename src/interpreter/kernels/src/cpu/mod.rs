//! Runs every [`Kernel`] on the CPU, with no compiler.
//!
//! The unit of work is a *block* of some hundreds of elements. A *block function* applies one function to a block, and
//! is compiled ahead of time for each instruction set. A fused expression chains block functions through the L1 cache.
//! Each element goes through the same operations in the same order however the work is split, so on one machine only a
//! NaN's sign and payload can differ between runs.

// Every `unsafe fn` here works on the caller's raw memory, under the safety contract of `CpuKernel::run`.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod arg_reduce;
mod block;
mod cast;
mod division;
mod epilogue;
mod evaluate;
mod few_rows;
mod fold;
mod functions;
mod fused;
mod gemm;
mod half_float;
mod idioms;
mod implicit_gemm;
mod indexed;
mod instruction_set;
mod map;
mod matmul;
mod narrowing;
mod number;
mod parallel;
mod power;
mod reduce;
mod scan;
mod simd;
mod strided;
#[cfg(test)]
mod tests;
mod transcendental;
mod workspace;

pub use fused::fused_layouts;
pub use matmul::{multiplies_directly, pack_panels, panel_width};
pub use parallel::{SingleThread, ThreadPool};
pub use workspace::WORKSPACE_ALIGNMENT;

use crate::{Element, Kernel, Work};
use block::BlockFn;
use epilogue::Epilogue;
use instruction_set::InstructionSet;
use workspace::{Shared, Workspace};

/// Why a [`CpuKernel`] did not finish. Its output is then unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelError {
    /// The first index that is out of range for an axis of this length.
    #[allow(missing_docs)]
    Index { index: i64, length: usize },
    /// Working memory could not be allocated.
    #[allow(missing_docs)]
    Memory { bytes: usize },
}

/// The name of the vector instructions that kernels use on this CPU.
pub fn instruction_set() -> &'static str {
    InstructionSet::best().name()
}

/// A kernel's weights in the order in which its inner loop reads them. Packed or not, the result has the same bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The input that has the weights.
    pub input: usize,
    /// The size of the packed form.
    pub bytes: usize,
    /// Kernels with equal formats can share the packed form of one tensor.
    pub format: Vec<isize>,
}

/// The memory that a run may be given besides its operands. Both pointers have [`WORKSPACE_ALIGNMENT`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Scratch {
    /// [`CpuKernel::workspace_bytes`] of any content. If it is null, the run takes them from the heap.
    pub workspace: *mut u8,
    /// What [`CpuKernel::pack`] wrote, or null.
    pub packed: *const u8,
}

/// A [`Kernel`], prepared for this CPU: its algorithm, block functions and block sizes are chosen.
pub struct CpuKernel {
    /// The fast path, if one call of a block function does all the work.
    single: Option<map::SingleBlock>,
    algorithm: Box<dyn Algorithm>,
    /// Turns each true byte into 1, after a kernel that only copies `Bool`s.
    make_canonical: Option<BlockFn>,
    packing: Option<Packing>,
    kernel: Kernel,
}

/// How one kind of [`Work`] is done.
trait Algorithm: Send + Sync {
    /// As [`CpuKernel::run`], for the kernel that this was made for.
    unsafe fn run(&self, kernel: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError>;

    fn workspace_bytes(&self, _threads: usize, _is_packed: bool) -> usize {
        0
    }

    fn packing(&self) -> Option<Packing> {
        None
    }

    unsafe fn pack(&self, _weights: *const u8, _packed: *mut u8, _threads: &dyn ThreadPool) {}
}

/// The addresses of one run.
#[derive(Clone, Copy)]
struct Pointers<'a> {
    inputs: &'a [*const u8],
    /// The first output.
    output: *mut u8,
    outputs: &'a [*mut u8],
    workspace: Workspace,
    packed: *const u8,
    epilogue: Option<&'a Epilogue>,
}

// SAFETY: the threads of a run write disjoint elements, and read none that another thread writes.
unsafe impl Sync for Pointers<'_> {}

impl Pointers<'_> {
    // A closure that calls these methods captures the whole struct, which is `Sync`, instead of a bare pointer.
    fn input(&self, number: usize) -> *const u8 {
        self.inputs[number]
    }

    fn output_at(&self, byte: usize) -> *mut u8 {
        self.output.wrapping_add(byte)
    }

    fn packed(&self) -> *const u8 {
        self.packed
    }

    /// The packed weights, and the workspace. If none were given, `count` floats of the workspace get them now.
    unsafe fn packed_or(
        &self,
        algorithm: &dyn Algorithm,
        count: usize,
        threads: &dyn ThreadPool,
    ) -> (Shared<f32>, Workspace) {
        let (mut packed, mut workspace) = (self.packed.cast_mut(), self.workspace);
        if packed.is_null() {
            packed = workspace.take::<f32>(count).cast();
            algorithm.pack(self.input(1), packed, threads);
        }
        (Shared(packed.cast()), workspace)
    }
}

impl CpuKernel {
    /// Prepares a kernel, in microseconds. Panics if the kernel applies a function to a type that its description rules
    /// out.
    pub fn new(kernel: Kernel) -> Self {
        Self::using(InstructionSet::best(), kernel)
    }

    fn using(set: InstructionSet, kernel: Kernel) -> Self {
        let mut single = None;
        let algorithm: Box<dyn Algorithm> = match &kernel.work {
            Work::Map(expression) => {
                let map = map::Map::new(set, &kernel, expression);
                single = map.single(kernel.count);
                Box::new(map)
            }
            Work::Reduce(expression, reduction, lines) => {
                reduce::algorithm(set, &kernel, expression, *reduction, *lines)
            }
            Work::Scan(lines) => scan::algorithm(set, kernel.element, *lines),
            &Work::Gather { lines, index_count, .. } => Box::new(indexed::Gather::new(&kernel, lines, index_count)),
            &Work::Scatter { lines, index_count, combine, .. } => {
                Box::new(indexed::Scatter::new(set, &kernel, lines, index_count, combine))
            }
            Work::Assemble(regions) => Box::new(indexed::Assemble(regions.clone())),
            Work::MatMul(shapes) => matmul::algorithm(set, &kernel, *shapes, None),
            Work::MatMulWithEpilogue(shapes, epilogue) => matmul::algorithm(set, &kernel, *shapes, Some(epilogue)),
            Work::Fused(work) => fused::algorithm(set, work),
            Work::ConvWithEpilogue(work, epilogue) => {
                epilogue::added_to(fused::algorithm(set, work), set, &kernel, (epilogue, work.outputs[0].shape[1]))
            }
        };
        let moves_bools = kernel.element == Element::Bool && !matches!(kernel.work, Work::Map(_));
        let make_canonical = moves_bools.then(|| cast::block(set, Element::Bool, Element::Bool));
        Self { single, packing: algorithm.packing(), algorithm, make_canonical, kernel }
    }

    /// What it runs.
    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// How much working memory a run needs. It is less if the run is given packed weights.
    #[inline]
    pub fn workspace_bytes(&self, threads: usize, is_packed: bool) -> usize {
        self.algorithm.workspace_bytes(threads, is_packed)
    }

    /// The form in which it could be given its weights, if they are worth keeping so between runs.
    #[inline]
    pub fn packing(&self) -> Option<&Packing> {
        self.packing.as_ref()
    }

    /// Writes the weights in the form that [`Self::packing`] describes.
    ///
    /// # Safety
    ///
    /// `weights` is that input as [`Self::run`] takes it, and `packed` has room for that form, aligned as a workspace.
    pub unsafe fn pack(&self, weights: *const u8, packed: *mut u8, threads: &dyn ThreadPool) {
        self.algorithm.pack(weights, packed, threads);
    }

    /// Computes the outputs, on several threads if the work is large. Each thread needs under 64 KiB of stack.
    ///
    /// # Safety
    ///
    /// `inputs` has a pointer to position 0 of each of the kernel's inputs, from which all of that input's view can be
    /// read. Each output is writable for its elements, and overlaps an input only as the [`Work`] allows. All are
    /// aligned as [`Element::size`] says, and nothing else writes to them during the call. `scratch` is as it describes.
    #[inline]
    pub unsafe fn run(
        &self,
        inputs: &[*const u8],
        outputs: &[*mut u8],
        scratch: Scratch,
        threads: &dyn ThreadPool,
    ) -> Result<(), KernelError> {
        match &self.single {
            Some(single) => single.run(inputs, outputs[0], self.kernel.count),
            None => self.run_algorithm(inputs, outputs, scratch, threads)?,
        }
        Ok(())
    }

    unsafe fn run_algorithm(
        &self,
        inputs: &[*const u8],
        outputs: &[*mut u8],
        Scratch { mut workspace, packed }: Scratch,
        threads: &dyn ThreadPool,
    ) -> Result<(), KernelError> {
        let (mut heap, output) = (Vec::<u8>::new(), outputs[0]);
        if workspace.is_null()
            && let bytes @ 1.. = self.workspace_bytes(threads.size(), !packed.is_null())
        {
            heap.try_reserve_exact(bytes + WORKSPACE_ALIGNMENT).map_err(|_| KernelError::Memory { bytes })?;
            workspace = heap.as_mut_ptr().map_addr(|start| start.next_multiple_of(WORKSPACE_ALIGNMENT));
        }
        let pointers = Pointers { inputs, output, outputs, workspace: Workspace(workspace), packed, epilogue: None };
        self.algorithm.run(&self.kernel, pointers, threads)?;
        if let Some(block) = self.make_canonical {
            block::call(block, output, [output.cast_const()], self.kernel.count);
        }
        Ok(())
    }
}

impl std::fmt::Debug for CpuKernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("CpuKernel").field(&self.kernel).finish()
    }
}
