//! Which of a channel's recent tensors were computed from which, whether or not a tape recorded that.
//!
//! A tape that has no gradient for a watched tensor asks here whether it began too late. Only ids are kept, in a ring
//! buffer, so the answer may miss an old dependency but never reports a false one.

use hashbrown::HashSet;

use super::raw_tensor::RawTensor;
use super::tape_log::TapeLog;
use crate::interpreter::planning::FastHash;

/// Several training steps of a large model, in 512 KiB. The ring starts small, and doubles up to this.
const MAX_EDGES: usize = 1 << 15;
const MIN_EDGES: usize = 64;

/// Two tensors' ids. An edge that has not been written yet is all zero, and so older than any other.
#[derive(Clone, Copy, Default)]
struct Edge {
    output: u64,
    input: u64,
}

#[derive(Default)]
pub(super) struct DependencyLog {
    edges: Vec<Edge>,
    /// Where the next edge goes.
    next: usize,
    /// The id of the first tensor that was made after the latest backward pass.
    pub(super) step_start: u64,
}

impl DependencyLog {
    /// Gradients do not pass through integers, so those get no edges. Nor does an operator that would fill the ring.
    #[inline(always)]
    pub(super) fn record<'a>(&mut self, outputs: &[RawTensor], inputs: impl Iterator<Item = &'a RawTensor> + Clone) {
        self.record_ids(outputs, inputs.map(|input| input.id));
    }

    #[inline(always)]
    pub(super) fn record_ids(&mut self, outputs: &[RawTensor], inputs: impl Iterator<Item = u64> + Clone) {
        if outputs.len() > 1 && outputs.len() * inputs.clone().count() > MAX_EDGES {
            return;
        }
        for output in outputs.iter().filter(|output| output.description().dtype.is_real()) {
            for input in inputs.clone() {
                if self.next == self.edges.len() {
                    self.grow_or_wrap();
                }
                self.edges[self.next] = Edge { output: output.id, input };
                self.next += 1;
            }
        }
    }

    #[cold]
    fn grow_or_wrap(&mut self) {
        let length = self.edges.len();
        if length == 0 || (length < MAX_EDGES && self.edges.try_reserve_exact(length).is_ok()) {
            self.edges.resize((2 * length).max(MIN_EDGES), Edge::default());
        } else {
            self.next = 0;
        }
    }

    /// The edges to tensors whose ids are at least `first`, newest first.
    fn since(&self, first: u64) -> impl Iterator<Item = Edge> {
        let (newer, older) = self.edges.split_at(self.next);
        newer.iter().rev().chain(older.iter().rev()).copied().take_while(move |edge| edge.output >= first.max(1))
    }

    /// One of the sorted `candidates` that `output` depends on through an operator applied before the tape began.
    ///
    /// Tensors made before `first` are constants, and so are the watched ones and those made during a pause.
    pub(super) fn used_before(&self, tape: &TapeLog, output: u64, candidates: &[u64], first: u64) -> Option<u64> {
        let first = first.max(*candidates.first()?);
        let is_missed = |edge: &Edge| edge.output < tape.id && candidates.binary_search(&edge.input).is_ok();
        // The usual candidate is a parameter that this step does not use at all, which needs no search.
        self.since(first).find(is_missed)?;
        let mut ancestors = HashSet::<u64, FastHash>::from_iter([output]);
        for edge in self.since(first) {
            if ancestors.contains(&edge.output) && !tape.watches(edge.output) && !tape.was_paused_at(edge.output) {
                if is_missed(&edge) {
                    return Some(edge.input);
                }
                ancestors.insert(edge.input);
            }
        }
        None
    }
}
