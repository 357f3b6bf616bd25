//! Tapes: reverse-mode differentiation of one tensor with respect to those that were watched.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::apply::{apply, apply_one};
use super::channel::Channel;
use super::context::DeviceContext;
use super::dependencies::DependencyLog;
use super::dispatch::ApplyMode;
use super::gradient_rule::Backprop;
use super::raw_tensor::RawTensor;
use super::state::{Core, State};
use super::storage::Storage;
use super::tape_log::{TapeEntry, TapeLog};
use super::tensor::Tensor;
use super::{eviction, scheduler, transfer};
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::ops::{Description, Op, Shape};
use crate::interpreter::planning::{FastHash, Layout};
use crate::sys::lock::Mutex;

/// Records what any thread applies, on its channel, to the watched tensors and to those computed from them.
///
/// It keeps only the tensors that gradients need, and drops them with itself.
pub struct Tape {
    channel: Channel,
    id: u64,
    /// The id of the first tensor made after the last backward pass that ended before this tape began.
    step_start: u64,
    watched: Vec<Watched>,
    /// A backward pass that a timeout stopped.
    unfinished: Mutex<Option<BackwardPass>>,
}

struct Watched {
    id: u64,
    layout: Arc<Layout>,
    context: Option<Arc<DeviceContext>>,
}

struct BackwardPass {
    output: u64,
    log: TapeLog,
    gradients: HashMap<u64, RawTensor, FastHash>,
    add: Op,
}

impl Tape {
    /// Begins a tape. Each tape records the backward passes of the others, which gives higher derivatives.
    pub fn begin(channel: &Channel, watched: &[&Tensor]) -> Result<Self> {
        for (index, tensor) in watched.iter().enumerate() {
            channel.check_owns(tensor).map_err(|error| error.on(format_args!("watched tensor {index}")))?;
            if !tensor.description().dtype.is_real() {
                bail!(Argument, "watched tensor {index} is {}; only real numbers have gradients", tensor.description());
            }
        }
        let to_watched = |tensor: &&Tensor| Watched {
            id: tensor.raw.id,
            layout: tensor.raw.layout.clone(),
            context: tensor.raw.context().cloned(),
        };
        let mut state = channel.0.state.lock();
        let id = state.take_id();
        state.tapes.push(TapeLog::new(id, watched.iter().map(|tensor| tensor.raw.id).collect()));
        Ok(Self {
            channel: channel.clone(),
            id,
            step_start: state.dependencies.step_start,
            watched: watched.iter().map(to_watched).collect(),
            unfinished: Mutex::default(),
        })
    }

    /// The channel whose operators it records.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// How many tensors it watches.
    pub fn watched_count(&self) -> usize {
        self.watched.len()
    }

    fn with_log<R>(&self, look: impl FnOnce(&mut TapeLog, &DependencyLog, u64) -> R) -> Option<R> {
        let State { tapes, dependencies, next_id, .. } = &mut *self.channel.0.state.lock();
        tapes.iter_mut().find(|tape| tape.id == self.id).map(|log| look(log, dependencies, *next_id))
    }

    fn end(&self) -> Option<TapeLog> {
        let tapes = &mut self.channel.0.state.lock().tapes;
        tapes.iter().position(|tape| tape.id == self.id).map(|index| tapes.remove(index))
    }

    /// Stops or resumes recording. What is made during a pause is a constant to this tape.
    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        self.with_log(|log, _, next_id| log.set_paused(is_paused, next_id)).ok_or_else(ended)
    }

    /// Ends the tape, and gives each watched tensor's gradient: zeroes if `output` does not depend on it.
    ///
    /// It fails where zeroes would hide that the tape missed the forward pass: `output` was made before the tape or
    /// during a pause, or depends on a watched tensor only through operators applied before the tape.
    ///
    /// `seed` is the gradient of `output`, and ones if it is omitted. After a timeout, the same call carries on.
    pub fn gradients(&self, output: &Tensor, seed: Option<&Tensor>, wait: &Wait<'_>) -> Result<Vec<Tensor>> {
        let core = &self.channel.0;
        let unfinished = self.unfinished.lock().take_if(|pass| pass.output == output.raw.id);
        let mut pass = unfinished.map_or_else(|| self.begin_pass(output, seed, wait), Ok)?;
        while pass.log.size().0 != 0 {
            if let Err(error) = scheduler::wait_for_capacity(core, wait) {
                *self.unfinished.lock() = Some(pass);
                return Err(error);
            }
            pass.log.pop().map_or(Ok(()), |entry| pass.backpropagate(core, entry, &wait.untimed()))?;
        }
        self.check_reached(&pass)?;
        let gradient = |Watched { id, layout, context }: &Watched| match pass.gradients.get(id) {
            Some(gradient) => Ok(gradient.clone()),
            None => filled(core, &layout.description, context.as_ref(), 0.0),
        };
        self.watched.iter().map(|watched| gradient(watched).map(|raw| Tensor::new(core, raw))).collect()
    }

    /// Fails if the tape did not record how `output` was made.
    fn check_recorded(&self, log: &TapeLog, dependencies: &DependencyLog, output: u64) -> Result<()> {
        if log.tracks(output) {
            Ok(())
        } else if output < self.id {
            bail!(State, "the output was made before the tape began; begin the tape before the forward pass")
        } else if log.was_paused_at(output) {
            bail!(State, "the output was made while the tape was paused; resume the tape before the forward pass")
        } else {
            dependencies.used_before(log, output, log.watched(), 0).map_or(Ok(()), |id| Err(self.began_too_late(id)))
        }
    }

    /// Fails if a watched tensor got no gradient because the tape missed its part of the forward pass.
    ///
    /// State that is carried over from an earlier step, such as a recurrent network's, is a constant and no mistake.
    fn check_reached(&self, BackwardPass { output, log, gradients, .. }: &BackwardPass) -> Result<()> {
        let unreached = Vec::from_iter(log.watched().iter().copied().filter(|id| !gradients.contains_key(id)));
        let State { dependencies, next_id, .. } = &mut *self.channel.0.state.lock();
        dependencies.step_start = *next_id;
        dependencies
            .used_before(log, *output, &unreached, self.step_start)
            .map_or(Ok(()), |id| Err(self.began_too_late(id)))
    }

    fn began_too_late(&self, id: u64) -> crate::Error {
        let index =
            self.watched.iter().position(|watched| watched.id == id).expect("only watched tensors are candidates");
        error!(
            State,
            "the output depends on watched tensor {index} only through operators applied before the tape began; begin \
             the tape before the forward pass, or apply them during a pause if their results are meant as constants"
        )
    }

    fn begin_pass(&self, output: &Tensor, seed: Option<&Tensor>, wait: &Wait<'_>) -> Result<BackwardPass> {
        let (core, description, context) = (&self.channel.0, output.description(), output.raw.context());
        self.channel.check_owns(output).map_err(|error| error.on("the output"))?;
        if !description.dtype.is_real() {
            bail!(Argument, "the output is {description}; only real numbers have gradients");
        }
        self.with_log(|log, dependencies, _| self.check_recorded(log, dependencies, output.raw.id))
            .ok_or_else(ended)??;
        let seed = match seed {
            None => filled(core, description, context, 1.0)?,
            Some(seed) if seed.description() != description => {
                bail!(Argument, "the seed is {}, but the output is {description}", seed.description())
            }
            Some(seed) => {
                self.channel.check_owns(seed).map_err(|error| error.on("the seed"))?;
                transfer::move_to(core, &seed.raw, context, ApplyMode::Normal, wait)?
            }
        };
        let (gradients, add) = (HashMap::from_iter([(output.raw.id, seed)]), Op::new("Add", None)?);
        Ok(BackwardPass { output: output.raw.id, log: self.end().ok_or_else(ended)?, gradients, add })
    }

    /// Its state, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let (state, (operators, saved)) = self
            .with_log(|log, _, _| (if log.is_paused() { "paused" } else { "recording" }, log.size()))
            .unwrap_or(("ended", (0, 0)));
        serde_json::json!({ "state": state, "watched": self.watched.len(), "operators": operators, "saved": saved })
    }
}

fn ended() -> crate::Error {
    error!(State, "the tape has ended, since its gradients were taken; begin another")
}

impl Drop for Tape {
    fn drop(&mut self) {
        drop(self.end());
    }
}

impl BackwardPass {
    /// Passes the gradients of one operator's outputs on to its inputs.
    fn backpropagate(&mut self, core: &Arc<Core>, entry: TapeEntry, wait: &Wait<'_>) -> Result<()> {
        let TapeEntry { rule, first_output, mut targets, mut saved } = entry;
        let ids = (first_output..).take(rule.outputs.len());
        let arrived: SmallVec<[_; 2]> = ids.map(|id| self.gradients.remove(&id)).collect();
        let Some(any) = arrived.iter().flatten().next() else { return Ok(()) };
        let passed = match &rule.backprop {
            Backprop::Blocked(error) => return Err(error.clone()),
            Backprop::MoveTo(context) => {
                [transfer::move_to(core, any, context.as_ref(), ApplyMode::Admitted, wait)?].into()
            }
            Backprop::Graph(backward, narrow) => {
                let narrow = narrow.as_ref().filter(|_| arrived[1..].iter().all(Option::is_none));
                if let Some(narrow) = narrow {
                    let inputs = rule.saved_inputs.iter().map(|&input| narrow.saved_inputs[input]);
                    let mut is_read =
                        inputs.chain(rule.saved_outputs.iter().map(|&output| narrow.saved_outputs[output]));
                    saved.retain(|_| is_read.next() == Some(true));
                    let mut gets_gradient = rule.targets.iter().map(|&input| narrow.input_gradients[input]);
                    targets.retain(|_| gets_gradient.next() == Some(true));
                }
                let backward = narrow.unwrap_or(backward);
                let context = any.storage.context.clone();
                for (index, gradient) in
                    arrived.into_iter().enumerate().filter(|(index, _)| backward.saved_gradients[*index])
                {
                    let zeroes = || filled(core, &rule.outputs[index].description, context.as_ref(), 0.0);
                    saved.push(gradient.map_or_else(zeroes, Ok)?);
                }
                let inputs: SmallVec<[_; 4]> = saved.iter().map(Some).collect();
                let gradients = apply(core, &backward.op, &inputs, targets.len(), ApplyMode::Admitted, wait);
                if backward.op.has_unregistered_type() {
                    eviction::evict_unregistered(core);
                }
                gradients?
            }
        };
        drop(saved);
        for (target, mut gradient) in targets.into_iter().zip(passed) {
            if let Some(earlier) = self.gradients.remove(&target) {
                gradient = apply_one(core, &self.add, &[&earlier, &gradient], ApplyMode::Admitted, wait)?;
            }
            self.gradients.insert(target, gradient);
        }
        Ok(())
    }
}

/// A tensor of zeroes or of ones, as a broadcast view of one element.
fn filled(
    core: &Core,
    description: &Description,
    context: Option<&Arc<DeviceContext>>,
    value: f32,
) -> Result<RawTensor> {
    let bits = match description.dtype {
        Dtype::Float16 => u64::from(value != 0.0) * 0x3c00,
        Dtype::Bfloat16 => u64::from(value.to_bits() >> 16),
        Dtype::Float32 => value.to_bits().into(),
        _ => f64::from(value).to_bits(),
    };
    let storage = Storage::from_bytes(&core.host, context, &bits.to_le_bytes()[..description.dtype.size()])?;
    let layout = Layout::new(description.clone(), &Shape::from_elem(0, description.shape.len()));
    Ok(core.new_tensor(storage, 0, layout))
}
