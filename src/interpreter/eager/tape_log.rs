//! What a tape records, which is a Wengert list: for each operator a gradient rule, tensor ids, and saved tensors.

use std::sync::Arc;

use smallvec::SmallVec;

use super::gradient_rule::GradientRule;
use super::raw_tensor::RawTensor;
use crate::dtype::Dtype;

/// One recorded operator, as the backward pass takes it off the log.
pub(super) struct TapeEntry {
    pub(super) rule: Arc<GradientRule>,
    /// The id of its first output. The others' are consecutive.
    pub(super) first_output: u64,
    /// The ids of the inputs that get gradients.
    pub(super) targets: SmallVec<[u64; 4]>,
    pub(super) saved: SmallVec<[RawTensor; 4]>,
}

/// Flat lists, so that neither walking nor dropping a long one recurses.
pub(super) struct TapeLog {
    /// The tape's id, which is below that of every tensor made after it.
    pub(super) id: u64,
    is_paused: bool,
    /// The ids of the first tensors made after each pause and each resumption, which alternate.
    toggles: Vec<u64>,
    /// Sorted.
    watched: Vec<u64>,
    /// A bit for each later tensor: whether it depends on a watched one.
    tracked: Vec<u64>,
    /// Each rule, with the id of its first output. The rule says how many of `targets` and `saved` go with it.
    entries: Vec<(Arc<GradientRule>, u64)>,
    targets: Vec<u64>,
    saved: Vec<RawTensor>,
}

impl TapeLog {
    pub(super) fn new(id: u64, mut watched: Vec<u64>) -> Self {
        watched.sort_unstable();
        Self {
            id,
            is_paused: false,
            toggles: Vec::new(),
            watched,
            tracked: Vec::new(),
            entries: Vec::new(),
            targets: Vec::new(),
            saved: Vec::new(),
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// `next_id` is the id that the channel's next tensor will get.
    pub(super) fn set_paused(&mut self, is_paused: bool, next_id: u64) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.toggles.push(next_id);
        }
    }

    /// Whether the tensor with this id was made during a pause.
    pub(super) fn was_paused_at(&self, id: u64) -> bool {
        self.toggles.partition_point(|&toggle| toggle <= id) % 2 == 1
    }

    #[inline]
    pub(super) fn watches(&self, id: u64) -> bool {
        self.watched.binary_search(&id).is_ok()
    }

    /// The watched tensors' ids, sorted.
    pub(super) fn watched(&self) -> &[u64] {
        &self.watched
    }

    /// Whether the tensor is watched, or was recorded as coming from one that is.
    #[inline]
    pub(super) fn tracks(&self, id: u64) -> bool {
        match id.checked_sub(self.id) {
            Some(bit) => self.tracked.get(bit as usize / 64).is_some_and(|word| word >> (bit % 64) & 1 != 0),
            None => self.watches(id),
        }
    }

    #[inline]
    pub(super) fn should_record(&self, inputs: &[Option<&RawTensor>]) -> bool {
        !self.is_paused && inputs.iter().flatten().any(|input| self.tracks(input.id))
    }

    #[inline]
    pub(super) fn record(&mut self, rule: &Arc<GradientRule>, inputs: &[Option<&RawTensor>], outputs: &[RawTensor]) {
        let is_inexact = |dtype: Dtype| dtype.is_real() || dtype.is_complex();
        for output in outputs.iter().filter(|output| is_inexact(output.description().dtype)) {
            let bit = (output.id - self.id) as usize;
            if self.tracked.len() <= bit / 64 {
                self.tracked.resize(bit / 64 + 1, 0);
            }
            self.tracked[bit / 64] |= 1 << (bit % 64);
        }
        let input = |&index: &usize| inputs[index].expect("a rule names no omitted input");
        self.targets.extend(rule.targets.iter().map(|index| input(index).id));
        self.saved.extend(rule.saved_inputs.iter().map(input).cloned());
        self.saved.extend(rule.saved_outputs.iter().map(|&index| outputs[index].clone()));
        self.entries.push((rule.clone(), outputs[0].id));
    }

    pub(super) fn pop(&mut self) -> Option<TapeEntry> {
        let (rule, first_output) = self.entries.pop()?;
        let targets = self.targets.drain(self.targets.len() - rule.targets.len()..).collect();
        let saved = self.saved.drain(self.saved.len() - rule.saved_inputs.len() - rule.saved_outputs.len()..).collect();
        Some(TapeEntry { rule, first_output, targets, saved })
    }

    /// How many operators it has, and how many tensors it keeps for them.
    pub(super) fn size(&self) -> (usize, usize) {
        (self.entries.len(), self.saved.len())
    }
}
