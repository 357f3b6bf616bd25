//! Anomaly detection, under `STOKER_EAGER_CHECK`: an operator fails if an input is modified while it runs, or if it
//! makes NaN or infinity from finite numbers.

use stoker_kernels::{Axis, View};
use xxhash_rust::xxh3::Xxh3Default;

use super::raw_tensor::RawTensor;
use super::task::TaskEnv;
use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::planning::OpLabel;

/// The kinds of number, from harmless to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Finite,
    Infinity,
    Nan,
}

/// A checksum of a tensor's elements, and the worst of them.
type Summary = (u64, Severity);

/// The tensors of one queued operator, which are held only until it has run.
pub(super) struct AnomalyCheck {
    inputs: Vec<Option<RawTensor>>,
    /// The outputs that the operator computes, without those that are views of its inputs.
    outputs: Vec<RawTensor>,
}

impl AnomalyCheck {
    /// For the operator that has this ticket.
    pub(super) fn new(inputs: &[Option<&RawTensor>], outputs: &[RawTensor], ticket: u64) -> Self {
        let computed = outputs.iter().filter(|output| output.storage.ticket == ticket);
        Self { inputs: inputs.iter().map(|input| input.cloned()).collect(), outputs: computed.cloned().collect() }
    }

    /// Runs the operator's tasks, and fails its outputs if there is an anomaly.
    ///
    /// # Safety
    /// The caller holds the executor, and every earlier operator has run.
    pub(super) unsafe fn run_checked(self, env: &TaskEnv<'_>, label: &OpLabel, run_tasks: impl FnOnce()) {
        // SAFETY: the inputs are filled, and then the outputs are too, but are not yet ready for anyone else.
        unsafe {
            let before = self.inputs.iter().map(|input| summarize(input.as_ref(), env)).collect::<Result<Vec<_>>>();
            run_tasks();
            if let Err(error) = before.and_then(|before| self.verify(&before, env)) {
                let failure = env.errors.add(error.on(label));
                self.outputs.iter().for_each(|output| output.storage.fail(&failure));
            }
        }
    }

    /// # Safety
    /// The caller holds the executor, and the operator's tasks have run.
    unsafe fn verify(&self, before: &[Option<Summary>], env: &TaskEnv<'_>) -> Result<()> {
        for (index, (input, before)) in self.inputs.iter().zip(before).enumerate() {
            // SAFETY: this thread holds the executor, and the tensor has been computed.
            if unsafe { summarize(input.as_ref(), env) }? != *before {
                bail!(State, "STOKER_EAGER_CHECK found that input {index} was modified while the operator ran");
            }
        }
        let given = before.iter().flatten().map(|(_, worst)| *worst).max().unwrap_or(Severity::Finite);
        for output in &self.outputs {
            // SAFETY: this thread holds the executor, and the tensor has been computed.
            if let Some((_, worst)) = unsafe { summarize(Some(output), env) }?.filter(|(_, worst)| *worst > given) {
                let what = if worst == Severity::Nan { "NaN" } else { "infinity" };
                bail!(
                    State,
                    "STOKER_EAGER_CHECK found {what} in its output {}, and none in its inputs",
                    output.description()
                );
            }
        }
        Ok(())
    }
}

/// Gives `None` for a tensor that is omitted, empty or failed.
///
/// # Safety
/// The caller holds the executor, and the tensor has been computed.
unsafe fn summarize(tensor: Option<&RawTensor>, env: &TaskEnv<'_>) -> Result<Option<Summary>> {
    // SAFETY: this thread holds the executor, so no other writes the storage.
    let is_readable =
        |tensor: &&RawTensor| tensor.description().count() != 0 && unsafe { tensor.storage.error() }.is_none();
    let Some(tensor) = tensor.filter(is_readable) else { return Ok(None) };
    let (dtype, mut copies) = (tensor.description().dtype, Vec::new());
    // SAFETY: this thread holds the executor, and the storage is filled.
    let start = unsafe { tensor.storage.host_address(env.host, &mut copies) }?.wrapping_add(tensor.offset);
    let axes = tensor.description().shape.iter().zip(&tensor.layout.strides).filter(|(_, stride)| **stride != 0);
    let view = View::new(axes.map(|(&extent, &stride)| Axis { extent: extent as usize, stride: stride as isize }));
    let run = view.axes().last().filter(|axis| axis.stride == 1).map_or(1, |axis| axis.extent);
    let (mut checksum, mut worst) = (Xxh3Default::new(), Severity::Finite);
    for position in (0..view.count()).step_by(run) {
        // SAFETY: these are `run` elements of the tensor, in host memory that `copies` or the storage keeps.
        let bytes = unsafe {
            std::slice::from_raw_parts(start.offset(view.offset(position) * dtype.size() as isize), run * dtype.size())
        };
        checksum.update(bytes);
        worst = worst.max(match dtype {
            Dtype::Float16 => worst_of::<2>(bytes, 0x7c00),
            Dtype::Bfloat16 => worst_of::<2>(bytes, 0x7f80),
            Dtype::Float32 | Dtype::Complex64 => worst_of::<4>(bytes, f32::INFINITY.to_bits().into()),
            Dtype::Float64 | Dtype::Complex128 => worst_of::<8>(bytes, f64::INFINITY.to_bits()),
            _ => Severity::Finite,
        });
    }
    Ok(Some((checksum.digest(), worst)))
}

fn worst_of<const SIZE: usize>(bytes: &[u8], infinity: u64) -> Severity {
    let magnitude = |real: &[u8; SIZE]| {
        let mut bits = [0; 8];
        bits[..SIZE].copy_from_slice(real);
        u64::from_le_bytes(bits) & (u64::MAX >> (65 - 8 * SIZE))
    };
    match bytes.as_chunks().0.iter().map(magnitude).max().unwrap_or(0).cmp(&infinity) {
        std::cmp::Ordering::Less => Severity::Finite,
        std::cmp::Ordering::Equal => Severity::Infinity,
        std::cmp::Ordering::Greater => Severity::Nan,
    }
}
