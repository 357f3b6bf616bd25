//! What a tape writes down while operators are applied: for each, a rule, some numbers, and the tensors it saves.

use std::sync::Arc;

use smallvec::SmallVec;

use super::layout::Layout;
use super::memo::Entry;
use super::plan::Subject;
use super::site::Site;
use super::tensor::Tensor;
use crate::dtype::Dtype;
use crate::error::{Error, error};
use crate::interpreter::ops::{Backward, Policy};

/// What a tape wants of an operator.
#[derive(PartialEq, Eq)]
pub(super) struct Wanted {
    /// Which inputs need gradients.
    inputs: SmallVec<[bool; 16]>,
    /// How many outputs may get one.
    outputs: usize,
}

/// How gradients go back through one plan.
pub(super) struct Rule {
    pub(super) way: Way,
    pub(super) outputs: Vec<Arc<Layout>>,
    /// The inputs that get gradients, and the inputs and outputs that are saved.
    pub(super) targets: Vec<usize>,
    saved_inputs: Vec<usize>,
    saved_outputs: Vec<usize>,
}

pub(super) enum Way {
    Graph(Arc<Backward>),
    /// The gradient moves back to this site.
    Transfer(Option<Arc<Site>>),
    /// It is an error if a gradient comes this way, and none if not.
    Blocked(Error),
}

fn marked(mask: &[bool]) -> Vec<usize> {
    (0..mask.len()).filter(|&index| mask[index]).collect()
}

impl Rule {
    /// Gives `None` if no gradient passes the operator. This may call a host's shape rule.
    pub(super) fn new(
        subject: &Subject,
        outputs: Vec<Arc<Layout>>,
        wanted: &Wanted,
        lacks_gradient: bool,
        policy: &Policy,
    ) -> Option<Self> {
        let may_get =
            |(index, output): (usize, &Arc<Layout>)| index < wanted.outputs && output.description.dtype.is_real();
        let has_gradient: Vec<_> = outputs.iter().enumerate().map(may_get).collect();
        let op = &subject.specialized_op();
        // Complex tensors are followed only so that a gradient which reaches one is an error, and not zero.
        let is_complex = |layout: &Arc<Layout>| layout.description.dtype.is_complex();
        let is_followed_complex = |(layout, &is_followed): (&Option<Arc<Layout>>, &bool)| {
            is_followed && layout.as_ref().is_some_and(is_complex)
        };
        let is_blocked = match has_gradient.contains(&true) {
            true => subject.layouts.iter().zip(&wanted.inputs).any(is_followed_complex),
            false if outputs.iter().any(is_complex) => true,
            false => return None,
        };
        if is_blocked {
            let error = error!(
                Unsupported,
                "operator {} takes a complex tensor, which has no gradient; pause the tape to make it a constant",
                op.type_name()
            );
            return Some(Self::saving_nothing(Way::Blocked(error), outputs, Vec::new()));
        }
        match op.backward(&subject.arguments, &wanted.inputs, &has_gradient, policy.eager, policy) {
            Ok(Some(backward)) => Some(Self {
                outputs,
                targets: marked(&backward.input_gradients),
                saved_inputs: marked(&backward.saved_inputs),
                saved_outputs: marked(&backward.saved_outputs),
                way: Way::Graph(backward),
            }),
            Ok(None) if !lacks_gradient => None,
            Ok(None) => {
                let error = error!(Unsupported, "operator {} was registered without a gradient", op.type_name());
                Some(Self::saving_nothing(Way::Blocked(error), outputs, Vec::new()))
            }
            Err(error) => Some(Self::saving_nothing(Way::Blocked(error), outputs, Vec::new())),
        }
    }

    pub(super) fn saving_nothing(way: Way, outputs: Vec<Arc<Layout>>, targets: Vec<usize>) -> Self {
        Self { way, outputs, targets, saved_inputs: Vec::new(), saved_outputs: Vec::new() }
    }
}

impl Entry {
    /// Finds each interested tape's rule, as the two indices, or says which must be made first.
    #[inline]
    pub(super) fn find_rules(
        &self,
        tapes: &[Recording],
        inputs: &[Option<&Tensor>],
        asked: usize,
        found: &mut SmallVec<[(usize, usize); 2]>,
    ) -> Result<(), Wanted> {
        // An output that only one tape's backward pass sees can get a gradient on another.
        let outputs = if tapes.len() == 1 { asked } else { self.plan.outputs.len() };
        for (place, tape) in tapes.iter().enumerate().filter(|(_, tape)| tapes.len() == 1 || tape.wants_any(inputs)) {
            let needs = || inputs.iter().map(|input| input.is_some_and(|input| tape.follows(input.id)));
            let rule = self
                .rules
                .iter()
                .position(|(known, _)| known.outputs == outputs && known.inputs.iter().copied().eq(needs()));
            found.push((place, rule.ok_or_else(|| Wanted { inputs: needs().collect(), outputs })?));
        }
        Ok(())
    }
}

/// One operator, taken back off a recording.
pub(super) struct Record {
    pub(super) rule: Arc<Rule>,
    /// The others' numbers follow it.
    pub(super) first_output: u64,
    pub(super) targets: SmallVec<[u64; 4]>,
    pub(super) saved: SmallVec<[Tensor; 4]>,
}

/// Flat lists, so that neither walking nor dropping a long one recurses.
pub(super) struct Recording {
    /// The tape's number, which is below that of every tensor made after it.
    pub(super) id: u64,
    is_paused: bool,
    /// The numbers of the first tensors made after each pause and each resumption, which alternate.
    toggles: Vec<u64>,
    /// Sorted.
    watched: Vec<u64>,
    /// A bit for each later tensor: whether it depends on a watched one.
    followed: Vec<u64>,
    records: Vec<(Arc<Rule>, u64)>,
    targets: Vec<u64>,
    saved: Vec<Tensor>,
}

impl Recording {
    pub(super) fn new(id: u64, mut watched: Vec<u64>) -> Self {
        watched.sort_unstable();
        Self {
            id,
            is_paused: false,
            toggles: Vec::new(),
            watched,
            followed: Vec::new(),
            records: Vec::new(),
            targets: Vec::new(),
            saved: Vec::new(),
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// `next_id` is the number that the channel's next tensor will get.
    pub(super) fn set_paused(&mut self, is_paused: bool, next_id: u64) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.toggles.push(next_id);
        }
    }

    /// Whether the tensor of this number was made during a pause.
    pub(super) fn was_paused_at(&self, id: u64) -> bool {
        self.toggles.partition_point(|&toggle| toggle <= id) % 2 == 1
    }

    #[inline]
    pub(super) fn watches(&self, id: u64) -> bool {
        self.watched.binary_search(&id).is_ok()
    }

    /// The watched tensors' numbers, sorted.
    pub(super) fn watched(&self) -> &[u64] {
        &self.watched
    }

    /// Whether the tensor is watched, or was recorded as coming from one that is.
    #[inline]
    pub(super) fn follows(&self, id: u64) -> bool {
        match id.checked_sub(self.id) {
            Some(bit) => self.followed.get(bit as usize / 64).is_some_and(|word| word >> (bit % 64) & 1 != 0),
            None => self.watches(id),
        }
    }

    #[inline]
    pub(super) fn wants_any(&self, inputs: &[Option<&Tensor>]) -> bool {
        !self.is_paused && inputs.iter().flatten().any(|input| self.follows(input.id))
    }

    #[inline]
    pub(super) fn record(&mut self, rule: Option<&Arc<Rule>>, inputs: &[Option<&Tensor>], outputs: &[Tensor]) {
        let Some(rule) = rule else { return };
        let is_inexact = |dtype: Dtype| dtype.is_real() || dtype.is_complex();
        for output in outputs.iter().filter(|output| is_inexact(output.description().dtype)) {
            let bit = (output.id - self.id) as usize;
            if self.followed.len() <= bit / 64 {
                self.followed.resize(bit / 64 + 1, 0);
            }
            self.followed[bit / 64] |= 1 << (bit % 64);
        }
        let input = |&index: &usize| inputs[index].expect("a rule names no omitted input");
        self.targets.extend(rule.targets.iter().map(|index| input(index).id));
        self.saved.extend(rule.saved_inputs.iter().map(input).cloned());
        self.saved.extend(rule.saved_outputs.iter().map(|&index| outputs[index].clone()));
        self.records.push((rule.clone(), outputs[0].id));
    }

    pub(super) fn pop(&mut self) -> Option<Record> {
        let (rule, first_output) = self.records.pop()?;
        let targets = self.targets.drain(self.targets.len() - rule.targets.len()..).collect();
        let saved = self.saved.drain(self.saved.len() - rule.saved_inputs.len() - rule.saved_outputs.len()..).collect();
        Some(Record { rule, first_output, targets, saved })
    }

    /// How many operators it has, and how many tensors it keeps for them.
    pub(super) fn size(&self) -> (usize, usize) {
        (self.records.len(), self.saved.len())
    }
}
