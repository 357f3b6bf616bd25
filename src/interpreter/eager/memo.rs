//! The plans that a channel has made, found again by operator and input layouts.

use std::sync::Arc;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::mix;
use super::plan::{Plan, Subject};
use super::recording::{Rule, Wanted};
use super::site::Site;
use super::tensor::Tensor;
use crate::interpreter::ops::{Argument, Op};

/// A memo that grows past this starts again.
const MAX_PLANS: usize = 4096;

/// An application of an operator.
pub(super) struct Request<'a> {
    pub(super) op: &'a Op,
    pub(super) inputs: &'a [Option<&'a Tensor>],
    /// The elements of the inputs that the operator reads to decide what to do, each with its index.
    pub(super) values: &'a [(usize, Vec<u8>)],
    pub(super) output_count: usize,
    pub(super) site: Option<&'a Arc<Site>>,
    pub(super) dense: bool,
}

impl Request<'_> {
    #[inline(always)]
    pub(super) fn hash(&self) -> u64 {
        // These are hashes already.
        let stir = |hash: u64, input: &&Tensor| hash.rotate_left(7) ^ input.layout.hash;
        let hash = self.inputs.iter().flatten().fold(self.op.fingerprint() ^ self.output_count as u64, stir);
        self.values.iter().fold(hash, |hash, (_, value)| mix(hash, xxh3_64(value)))
    }

    #[inline(always)]
    fn is_for(&self, subject: &Subject) -> bool {
        let has_value = |(index, value): &(usize, Vec<u8>)| {
            subject.arguments[*index].as_ref().is_some_and(|argument| argument.value.as_ref() == Some(value))
        };
        (self.output_count, self.dense, self.inputs.len())
            == (subject.output_count, subject.dense, subject.layouts.len())
            && self.site.map(Arc::as_ptr) == subject.site.as_ref().map(Arc::as_ptr)
            && self
                .inputs
                .iter()
                .zip(&subject.layouts)
                .all(|(input, known)| input.map(|input| &input.layout) == known.as_ref())
            && *self.op == subject.op
            && self.values.iter().all(has_value)
    }

    pub(super) fn subject(&self) -> Subject {
        let argument = |input: &Tensor| Argument { description: input.description().clone(), value: None };
        let mut arguments: Vec<_> = self.inputs.iter().map(|input| input.map(argument)).collect();
        for (index, value) in self.values {
            arguments[*index].as_mut().expect("a value is an input's").value = Some(value.clone());
        }
        Subject {
            op: self.op.clone(),
            arguments,
            layouts: self.inputs.iter().map(|input| input.map(|input| input.layout.clone())).collect(),
            output_count: self.output_count,
            site: self.site.cloned(),
            dense: self.dense,
        }
    }
}

pub(super) struct Entry {
    hash: u64,
    subject: Subject,
    pub(super) plan: Plan,
    /// How it has been recorded on tapes.
    pub(super) rules: Vec<(Wanted, Option<Arc<Rule>>)>,
}

/// Dropping one may call the host, whose operators its plans keep alive.
#[derive(Default)]
pub(super) struct Memo(HashTable<Entry>);

impl Memo {
    #[inline(always)]
    #[expect(clippy::manual_find, reason = "a closure here is not inlined, and costs a tenth of a small operator")]
    pub(super) fn find(&mut self, request: &Request<'_>) -> Option<&mut Entry> {
        let hash = request.hash();
        for entry in self.0.iter_hash_mut(hash) {
            if entry.hash == hash && request.is_for(&entry.subject) {
                return Some(entry);
            }
        }
        None
    }

    /// Gives the plans that had to go.
    pub(super) fn insert(&mut self, request: &Request<'_>, subject: Subject, plan: Plan) -> Self {
        let evicted = if self.0.len() < MAX_PLANS { Self::default() } else { std::mem::take(self) };
        let hash = request.hash();
        self.0.insert_unique(hash, Entry { hash, subject, plan, rules: Vec::new() }, |entry| entry.hash);
        evicted
    }

    /// Gives the plans whose operators' types are not all registered any more.
    pub(super) fn remove_unregistered(&mut self) -> Vec<Entry> {
        self.0.extract_if(|entry| entry.subject.op.has_unregistered_type()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}
