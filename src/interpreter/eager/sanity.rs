//! The sanity check: an operator leaves its inputs as they were, and makes no NaN or infinity from finite numbers.

use stoker_kernels::{Axis, View};
use xxhash_rust::xxh3::Xxh3Default;

use super::channel::Core;
use super::plan::Origin;
use super::task::host_address;
use super::tensor::Tensor;
use crate::dtype::Dtype;
use crate::error::{Result, bail};

/// The worst number in a tensor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worst {
    Finite,
    Infinity,
    Nan,
}

/// A checksum of a tensor's elements, and the worst of them.
type Survey = (u64, Worst);

/// The tensors of one call, which are held only until that has run.
pub(super) struct Check {
    pub(super) inputs: Vec<Option<Tensor>>,
    /// Those that the call computes.
    pub(super) outputs: Vec<Tensor>,
}

impl Check {
    /// Runs the call's tasks, and fails its outputs if it did wrong.
    ///
    /// # Safety
    /// The caller has the turn, and every earlier call has run.
    pub(super) unsafe fn around(self, core: &Core, origin: &Origin, run_tasks: impl FnOnce()) {
        // SAFETY: the inputs are filled, and then the outputs are too, but are not yet ready for anyone else.
        unsafe {
            let before = self.inputs.iter().map(|input| survey(input.as_ref())).collect::<Result<Vec<_>>>();
            run_tasks();
            if let Err(error) = before.and_then(|before| self.judge(&before)) {
                let failure = core.unread.add(error.on(origin));
                self.outputs.iter().for_each(|output| output.storage.fail(&failure));
            }
        }
    }

    unsafe fn judge(&self, before: &[Option<Survey>]) -> Result<()> {
        for (index, (input, before)) in self.inputs.iter().zip(before).enumerate() {
            // SAFETY: as for `around`.
            if unsafe { survey(input.as_ref()) }? != *before {
                bail!(State, "the sanity check found that input {index} was modified while the operator ran");
            }
        }
        let given = before.iter().flatten().map(|(_, worst)| *worst).max().unwrap_or(Worst::Finite);
        for output in &self.outputs {
            // SAFETY: as for `around`.
            if let Some((_, worst)) = unsafe { survey(Some(output)) }?.filter(|(_, worst)| *worst > given) {
                let what = if worst == Worst::Nan { "NaN" } else { "infinity" };
                bail!(
                    State,
                    "the sanity check found {what} in its output {}, and none in its inputs",
                    output.description()
                );
            }
        }
        Ok(())
    }
}

/// Gives `None` for a tensor that is omitted, empty or failed.
unsafe fn survey(tensor: Option<&Tensor>) -> Result<Option<Survey>> {
    // SAFETY: the caller has the turn.
    let is_sound =
        |tensor: &&Tensor| tensor.description().count() != 0 && unsafe { tensor.storage.failure() }.is_none();
    let Some(tensor) = tensor.filter(is_sound) else { return Ok(None) };
    let (dtype, mut copies) = (tensor.description().dtype, Vec::new());
    // SAFETY: the storage is filled.
    let start = unsafe { host_address(&tensor.storage, &mut copies) }?.wrapping_add(tensor.offset);
    let axes = tensor.description().shape.iter().zip(tensor.strides()).filter(|(_, stride)| **stride != 0);
    let view = View::new(axes.map(|(&extent, &stride)| Axis { extent: extent as usize, stride: stride as isize }));
    let run = view.axes().last().filter(|axis| axis.stride == 1).map_or(1, |axis| axis.extent);
    let (mut checksum, mut worst) = (Xxh3Default::new(), Worst::Finite);
    for position in (0..view.count()).step_by(run) {
        // SAFETY: these are elements of the tensor.
        let bytes = unsafe {
            std::slice::from_raw_parts(start.offset(view.offset(position) * dtype.size() as isize), run * dtype.size())
        };
        checksum.update(bytes);
        worst = worst.max(match dtype {
            Dtype::Float16 => worst_of::<2>(bytes, 0x7c00),
            Dtype::Bfloat16 => worst_of::<2>(bytes, 0x7f80),
            Dtype::Float32 | Dtype::Complex64 => worst_of::<4>(bytes, f32::INFINITY.to_bits().into()),
            Dtype::Float64 | Dtype::Complex128 => worst_of::<8>(bytes, f64::INFINITY.to_bits()),
            _ => Worst::Finite,
        });
    }
    Ok(Some((checksum.digest(), worst)))
}

fn worst_of<const SIZE: usize>(bytes: &[u8], infinity: u64) -> Worst {
    let magnitude = |real: &[u8; SIZE]| {
        let mut bits = [0; 8];
        bits[..SIZE].copy_from_slice(real);
        u64::from_le_bytes(bits) & (u64::MAX >> (65 - 8 * SIZE))
    };
    match bytes.as_chunks().0.iter().map(magnitude).max().unwrap_or(0).cmp(&infinity) {
        std::cmp::Ordering::Less => Worst::Finite,
        std::cmp::Ordering::Equal => Worst::Infinity,
        std::cmp::Ordering::Greater => Worst::Nan,
    }
}
