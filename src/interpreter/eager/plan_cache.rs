//! A channel's cache of plans, by operator and input layouts, with the gradient rules that go with each.

use std::sync::Arc;

use hashbrown::HashTable;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::context::{DeviceContext, is_same_device};
use super::gradient_rule::{GradientMask, GradientRule};
use super::raw_tensor::RawTensor;
use super::tape_log::TapeLog;
use crate::interpreter::ops::{Op, OpInput};
use crate::interpreter::planning::{Plan, PlanKey, mix};

/// A cache with this many plans evicts the half that was used least recently.
const MAX_PLANS: usize = 4096;
/// So does one whose plans have this many steps in all, since an unrolled sequence has thousands.
const MAX_STEPS: usize = 1 << 17;

/// An application of an operator. It is a borrowed [`PlanKey`], so that a look-up allocates nothing.
pub(super) struct PlanQuery<'a> {
    pub(super) op: &'a Op,
    pub(super) inputs: &'a [Option<&'a RawTensor>],
    /// The elements of the inputs that the operator reads to decide what to do, each with its index.
    pub(super) values: &'a [(usize, Vec<u8>)],
    pub(super) output_count: usize,
    pub(super) context: Option<&'a Arc<DeviceContext>>,
    pub(super) dense: bool,
}

impl PlanQuery<'_> {
    #[inline(always)]
    fn hash(&self) -> u64 {
        // The layouts' hashes are well mixed already.
        let add_input = |hash: u64, input: &&RawTensor| hash.rotate_left(7) ^ input.layout.hash;
        let hash = self.inputs.iter().flatten().fold(self.op.fingerprint() ^ self.output_count as u64, add_input);
        self.values.iter().fold(hash, |hash, (_, value)| mix(hash, xxh3_64(value)))
    }

    #[inline(always)]
    fn matches(&self, CachedPlan { key, context, .. }: &CachedPlan) -> bool {
        let has_value = |(index, value): &(usize, Vec<u8>)| {
            key.arguments[*index].as_ref().is_some_and(|argument| argument.value.as_ref() == Some(value))
        };
        (self.output_count, self.dense, self.inputs.len()) == (key.output_count, key.dense, key.layouts.len())
            && is_same_device(self.context, context.as_ref())
            && self
                .inputs
                .iter()
                .zip(&key.layouts)
                .all(|(input, known)| input.map(|input| &input.layout) == known.as_ref())
            && *self.op == key.op
            && self.values.iter().all(has_value)
    }

    pub(super) fn to_key(&self) -> PlanKey {
        let argument = |input: &RawTensor| OpInput { description: input.description().clone(), value: None };
        let mut arguments: Vec<_> = self.inputs.iter().map(|input| input.map(argument)).collect();
        for (index, value) in self.values {
            arguments[*index].as_mut().expect("a value is an input's").value = Some(value.clone());
        }
        PlanKey {
            op: self.op.clone(),
            arguments,
            layouts: self.inputs.iter().map(|input| input.map(|input| input.layout.clone())).collect(),
            output_count: self.output_count,
            is_on_cpu: self.context.is_none(),
            dense: self.dense,
        }
    }
}

pub(super) struct CachedPlan {
    hash: u64,
    /// The time of its last use, by [`PlanCache::clock`].
    last_used: u64,
    key: PlanKey,
    context: Option<Arc<DeviceContext>>,
    pub(super) plan: Plan,
    /// A rule for each mask that a tape has asked for. It is `None` if no gradient passes the operator.
    rules: Vec<(GradientMask, Option<Arc<GradientRule>>)>,
}

/// The index of each tape that records an operator, with the rule that it records.
pub(super) type TapeRules<'a> = SmallVec<[(usize, &'a Arc<GradientRule>); 2]>;

impl CachedPlan {
    /// Finds the rule for each tape that tracks an input, or fails with the mask whose rule must be added first.
    #[inline]
    pub(super) fn find_rules<'a>(
        &'a self,
        tapes: &[TapeLog],
        inputs: &[Option<&RawTensor>],
        wanted_outputs: usize,
        found: &mut TapeRules<'a>,
    ) -> Result<(), GradientMask> {
        // An output that only one tape's backward pass sees can get a gradient on another tape.
        let outputs = if tapes.len() == 1 { wanted_outputs } else { self.plan.outputs.len() };
        for (index, tape) in tapes.iter().enumerate().filter(|(_, tape)| tapes.len() == 1 || tape.should_record(inputs))
        {
            let tracked = || inputs.iter().map(|input| input.is_some_and(|input| tape.tracks(input.id)));
            let is_match = |mask: &GradientMask| mask.outputs == outputs && mask.inputs.iter().copied().eq(tracked());
            match self.rules.iter().find(|(mask, _)| is_match(mask)) {
                Some((_, Some(rule))) => found.push((index, rule)),
                Some((_, None)) => {}
                None => return Err(GradientMask { inputs: tracked().collect(), outputs }),
            }
        }
        Ok(())
    }

    pub(super) fn add_rule(&mut self, mask: GradientMask, rule: Option<GradientRule>) {
        self.rules.push((mask, rule.map(Arc::new)));
    }
}

/// Dropping it may call the host, whose operators its plans keep alive.
#[derive(Default)]
pub(super) struct PlanCache {
    plans: HashTable<CachedPlan>,
    /// Counts the hits and insertions.
    clock: u64,
    /// At least the number of steps in all the plans.
    steps: usize,
}

impl PlanCache {
    #[inline(always)]
    pub(super) fn find(&mut self, query: &PlanQuery<'_>) -> Option<&mut CachedPlan> {
        let hash = query.hash();
        // A closure here is not inlined, and costs a tenth of a small operator.
        for cached in self.plans.iter_hash_mut(hash) {
            if cached.hash == hash && query.matches(cached) {
                self.clock += 1;
                cached.last_used = self.clock;
                return Some(cached);
            }
        }
        None
    }

    /// Returns the evicted plans, for the caller to drop without the lock.
    pub(super) fn insert(&mut self, query: &PlanQuery<'_>, key: PlanKey, plan: Plan) -> Vec<CachedPlan> {
        let is_full = self.plans.len() >= MAX_PLANS || (self.steps >= MAX_STEPS && !self.plans.is_empty());
        let evicted = if is_full { self.remove_older_half() } else { Vec::new() };
        self.steps += plan.steps.len();
        self.clock += 1;
        let (hash, last_used) = (query.hash(), self.clock);
        self.plans.insert_unique(
            hash,
            CachedPlan { hash, last_used, key, context: query.context.cloned(), plan, rules: Vec::new() },
            |cached| cached.hash,
        );
        evicted
    }

    fn remove_older_half(&mut self) -> Vec<CachedPlan> {
        let mut times = Vec::from_iter(self.plans.iter().map(|cached| cached.last_used));
        let median = *times.select_nth_unstable(self.plans.len() / 2).1;
        let evicted = self.plans.extract_if(|cached| cached.last_used < median).collect();
        self.steps = self.plans.iter().map(|cached| cached.plan.steps.len()).sum();
        evicted
    }

    /// Removes and returns the plans whose operators' types are not all registered any more.
    pub(super) fn remove_unregistered(&mut self) -> Vec<CachedPlan> {
        self.plans.extract_if(|cached| cached.key.op.has_unregistered_type()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.plans.len()
    }
}
