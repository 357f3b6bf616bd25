//! Searches: host code that decides the shape of an operator's output from its inputs' elements.
//!
//! An operator such as `NonZero` is applied in three steps:
//!
//! 1. Its first [`Stage`] checks the inputs, and computes what the search reads, such as a mask, on their device.
//! 2. The caller waits for those tensors, and the search turns them into tensors of indices on the host.
//! 3. Its second stage takes those after the operator's own inputs, and makes the outputs, usually by a gather.
//!
//! Both stages are ordinary decompositions. So gradients flow through the second, and a plan depends only on how many
//! indices were found.

use super::attributes::Attributes;
use super::context::OpContext;
use super::graph::Var;
use super::{Description, Shape};
use crate::dtype::Dtype;
use crate::error::{Result, error};

pub(super) struct Search {
    /// The first stage, and the number of its outputs.
    pub prepare: for<'g> fn(&OpContext<'g, '_>) -> Result<Vec<Var<'g>>>,
    pub operand_count: usize,
    /// The host code, and the number of its results.
    pub find: fn(&Attributes, &[SearchOperand<'_>]) -> Result<Vec<Found>>,
    pub found_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The operator as the user made it. If it has a search, it cannot be lowered.
    Whole,
    BeforeSearch,
    AfterSearch,
}

/// A dense tensor in host memory.
#[derive(Clone, Copy)]
pub struct SearchOperand<'a> {
    /// Its extents.
    pub shape: &'a [i64],
    /// Its elements.
    pub bytes: &'a [u8],
}

impl SearchOperand<'_> {
    pub(super) fn float(self, position: usize) -> f32 {
        f32::from_ne_bytes(self.bytes.as_chunks().0[position])
    }

    pub(super) fn integer(self, position: usize) -> i64 {
        i64::from_ne_bytes(self.bytes.as_chunks().0[position])
    }
}

/// A result of a search: a tensor of `int64`.
pub struct Found {
    shape: Shape,
    elements: Vec<[u8; 8]>,
}

impl Found {
    /// `elements` are in row-major order.
    pub(super) fn new(shape: &[usize], elements: impl Iterator<Item = usize>) -> Result<Self> {
        let count = shape.iter().product();
        let elements = collect(count, elements.map(|element| (element as i64).to_ne_bytes()))?;
        assert_eq!(elements.len(), count);
        Ok(Self { shape: shape.iter().map(|&extent| extent as i64).collect(), elements })
    }

    /// Its dtype and shape.
    pub fn description(&self) -> Description {
        Description::new(Dtype::Int64, &self.shape)
    }

    /// Its elements.
    pub fn bytes(&self) -> &[u8] {
        self.elements.as_flattened()
    }
}

/// Collects at most `count` items, or fails if there is no memory for so many.
pub(super) fn collect<T>(count: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(count).map_err(|_| error!(Memory, "cannot allocate room for {count} indices"))?;
    items.for_each(|item| all.push(item));
    Ok(all)
}
