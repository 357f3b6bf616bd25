//! Tapes: the gradients of one tensor with respect to those that were watched.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::apply::Manner;
use super::channel::{Channel, Core, State};
use super::layout::{Hashing, Layout};
use super::lineage::Lineage;
use super::recording::{Record, Recording, Way};
use super::site::Site;
use super::storage::Storage;
use super::tensor::Tensor;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::ops::{Description, Op, Shape};
use crate::sys::lock::Mutex;

/// Records what any thread applies, on its channel, to the watched tensors and all that comes of them.
///
/// It keeps only the tensors that gradients need, and drops them with itself.
pub struct Tape {
    channel: Channel,
    id: u64,
    /// The number of the first tensor made after the last backward pass that ended before this tape began.
    step_start: u64,
    watched: Vec<Watched>,
    /// A backward pass that a timeout stopped.
    unfinished: Mutex<Option<Pass>>,
}

struct Watched {
    id: u64,
    layout: Arc<Layout>,
    site: Option<Arc<Site>>,
}

struct Pass {
    output: u64,
    recording: Recording,
    gradients: HashMap<u64, Tensor, Hashing>,
    add: Op,
}

impl Channel {
    /// Begins a tape. Each tape records the backward passes of the others, which gives higher derivatives.
    pub fn begin_tape(&self, watched: &[&Tensor]) -> Result<Tape> {
        for (index, tensor) in watched.iter().enumerate() {
            self.0.check_owns(tensor).map_err(|error| error.on(format_args!("watched tensor {index}")))?;
            if !tensor.description().dtype.is_real() {
                bail!(Argument, "watched tensor {index} is {}; only real numbers have gradients", tensor.description());
            }
        }
        let note = |tensor: &&Tensor| Watched {
            id: tensor.id,
            layout: tensor.layout.clone(),
            site: tensor.storage.site.clone(),
        };
        let mut state = self.0.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        state.tapes.push(Recording::new(id, watched.iter().map(|tensor| tensor.id).collect()));
        Ok(Tape {
            channel: self.clone(),
            id,
            step_start: state.lineage.step_start,
            watched: watched.iter().map(note).collect(),
            unfinished: Mutex::default(),
        })
    }
}

impl Tape {
    /// The channel whose operators it records.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// How many tensors it watches.
    pub fn watched_count(&self) -> usize {
        self.watched.len()
    }

    fn with<R>(&self, look: impl FnOnce(&mut Recording, &Lineage, u64) -> R) -> Option<R> {
        let State { tapes, lineage, next_id, .. } = &mut *self.channel.0.state.lock();
        tapes.iter_mut().find(|tape| tape.id == self.id).map(|recording| look(recording, lineage, *next_id))
    }

    fn end(&self) -> Option<Recording> {
        let tapes = &mut self.channel.0.state.lock().tapes;
        tapes.iter().position(|tape| tape.id == self.id).map(|place| tapes.remove(place))
    }

    /// Stops or resumes recording. What is made during a pause is a constant to this tape.
    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        self.with(|recording, _, next_id| recording.set_paused(is_paused, next_id)).ok_or_else(ended)
    }

    /// Ends the tape, and gives each watched tensor's gradient: zeroes if `output` does not depend on it.
    ///
    /// It fails where zeroes would hide that the tape missed the forward pass: `output` was made before the tape or
    /// during a pause, or depends on a watched tensor only through operators applied before the tape.
    ///
    /// `seed` is the gradient of `output`, and ones if it is omitted. After a timeout, the same call carries on.
    pub fn gradients(&self, output: &Tensor, seed: Option<&Tensor>, wait: &Wait<'_>) -> Result<Vec<Tensor>> {
        let core = &self.channel.0;
        let unfinished = self.unfinished.lock().take_if(|pass| pass.output == output.id);
        let mut pass = unfinished.map_or_else(|| self.begin_pass(output, seed, wait), Ok)?;
        while pass.recording.size().0 != 0 {
            if let Err(error) = core.make_room(wait) {
                *self.unfinished.lock() = Some(pass);
                return Err(error);
            }
            pass.recording.pop().map_or(Ok(()), |record| pass.go_back(core, record, &wait.untimed()))?;
        }
        self.check_reached(&pass)?;
        let gradient = |Watched { id, layout, site }: &Watched| match pass.gradients.get(id) {
            Some(gradient) => Ok(gradient.clone()),
            None => core.uniform(&layout.description, site.as_ref(), 0.0),
        };
        self.watched.iter().map(gradient).collect()
    }

    /// Fails if the tape did not record how `output` was made.
    fn check_recorded(&self, recording: &Recording, lineage: &Lineage, output: u64) -> Result<()> {
        if recording.follows(output) {
            Ok(())
        } else if output < self.id {
            bail!(State, "the output was made before the tape began; begin the tape before the forward pass")
        } else if recording.was_paused_at(output) {
            bail!(State, "the output was made while the tape was paused; resume the tape before the forward pass")
        } else {
            lineage.used_before(recording, output, recording.watched(), 0).map_or(Ok(()), |id| Err(self.too_late(id)))
        }
    }

    /// Fails if a watched tensor got no gradient because the tape missed its part of the forward pass.
    ///
    /// State that is carried over from an earlier step, such as a recurrent network's, is a constant and no mistake.
    fn check_reached(&self, Pass { output, recording, gradients, .. }: &Pass) -> Result<()> {
        let unreached = Vec::from_iter(recording.watched().iter().copied().filter(|id| !gradients.contains_key(id)));
        let State { lineage, next_id, .. } = &mut *self.channel.0.state.lock();
        lineage.step_start = *next_id;
        lineage.used_before(recording, *output, &unreached, self.step_start).map_or(Ok(()), |id| Err(self.too_late(id)))
    }

    fn too_late(&self, id: u64) -> crate::Error {
        let index =
            self.watched.iter().position(|watched| watched.id == id).expect("only watched tensors are suspects");
        error!(
            State,
            "the output depends on watched tensor {index} only through operators applied before the tape began; begin \
             the tape before the forward pass, or apply them during a pause if their results are meant as constants"
        )
    }

    fn begin_pass(&self, output: &Tensor, seed: Option<&Tensor>, wait: &Wait<'_>) -> Result<Pass> {
        let (core, description, site) = (&self.channel.0, output.description(), output.storage.site.as_ref());
        core.check_owns(output).map_err(|error| error.on("the output"))?;
        if !description.dtype.is_real() {
            bail!(Argument, "the output is {description}; only real numbers have gradients");
        }
        self.with(|recording, lineage, _| self.check_recorded(recording, lineage, output.id)).ok_or_else(ended)??;
        let seed = match seed {
            None => core.uniform(description, site, 1.0)?,
            Some(seed) if seed.description() != description => {
                bail!(Argument, "the seed is {}, but the output is {description}", seed.description())
            }
            Some(seed) => {
                core.check_owns(seed).map_err(|error| error.on("the seed"))?;
                core.moved(seed, site, Manner::Usual, wait)?
            }
        };
        let (gradients, add) = (HashMap::from_iter([(output.id, seed)]), Op::new("Add", None)?);
        Ok(Pass { output: output.id, recording: self.end().ok_or_else(ended)?, gradients, add })
    }

    /// Its state, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let (state, (operators, saved)) = self
            .with(|recording, _, _| (if recording.is_paused() { "paused" } else { "recording" }, recording.size()))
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

impl Pass {
    /// Passes the gradients of one operator's outputs on to its inputs.
    fn go_back(&mut self, core: &Arc<Core>, record: Record, wait: &Wait<'_>) -> Result<()> {
        let Record { rule, first_output, targets, mut saved } = record;
        let ids = (first_output..).take(rule.outputs.len());
        let arrived: SmallVec<[_; 2]> = ids.map(|id| self.gradients.remove(&id)).collect();
        let Some(any) = arrived.iter().flatten().next() else { return Ok(()) };
        let passed = match &rule.way {
            Way::Blocked(error) => return Err(error.clone()),
            Way::Transfer(site) => [core.moved(any, site.as_ref(), Manner::Admitted, wait)?].into(),
            Way::Graph(backward) => {
                let site = any.storage.site.clone();
                for (index, gradient) in
                    arrived.into_iter().enumerate().filter(|(index, _)| backward.saved_gradients[*index])
                {
                    let zeroes = || core.uniform(&rule.outputs[index].description, site.as_ref(), 0.0);
                    saved.push(gradient.map_or_else(zeroes, Ok)?);
                }
                let inputs: SmallVec<[_; 4]> = saved.iter().map(Some).collect();
                let gradients = core.apply(&backward.op, &inputs, targets.len(), Manner::Admitted, wait);
                if backward.op.has_unregistered_type() {
                    core.drop_unregistered_plans();
                }
                gradients?
            }
        };
        drop(saved);
        for (target, mut gradient) in targets.into_iter().zip(passed) {
            if let Some(earlier) = self.gradients.remove(&target) {
                gradient = core.apply_one(&self.add, &[&earlier, &gradient], Manner::Admitted, wait)?;
            }
            self.gradients.insert(target, gradient);
        }
        Ok(())
    }
}

impl Core {
    /// A view that shows 0 or 1 at every position.
    fn uniform(self: &Arc<Self>, description: &Description, site: Option<&Arc<Site>>, value: f32) -> Result<Tensor> {
        let bits = match description.dtype {
            Dtype::Float16 => u64::from(value != 0.0) * 0x3c00,
            Dtype::Bfloat16 => u64::from(value.to_bits() >> 16),
            Dtype::Float32 => value.to_bits().into(),
            _ => f64::from(value).to_bits(),
        };
        let storage = Storage::holding(self, site, &bits.to_le_bytes()[..description.dtype.size()])?;
        let layout = Layout::new(description.clone(), &Shape::from_elem(0, description.shape.len()));
        Ok(self.adopt(storage, 0, layout))
    }
}
