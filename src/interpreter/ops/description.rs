//! Tensor metadata: all that an operator's shape rule sees.

use std::fmt;

use smallvec::SmallVec;

use crate::dtype::{Dtype, Quantization};

/// Extents, outermost first.
pub type Shape = SmallVec<[i64; 4]>;

/// A tensor without its elements. Its extents are not negative, and its bytes can be counted in an `isize`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Description {
    /// What is stored.
    pub dtype: Dtype,
    /// What the stored integers stand for, if the type is a quantised one.
    pub quantization: Option<Quantization>,
    /// The extents.
    pub shape: Shape,
}

impl Description {
    /// A tensor that is not quantised.
    pub fn new(dtype: Dtype, shape: &[i64]) -> Self {
        Self { dtype, quantization: None, shape: Shape::from_slice(shape) }
    }

    /// How many elements it has.
    #[inline]
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count: usize, &extent| count.wrapping_mul(extent as usize))
    }

    /// The size of its elements when they are dense.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.quantization.is_some() { "quantised " } else { "" };
        write!(f, "{prefix}{}{:?}", self.dtype, self.shape.as_slice())
    }
}

/// An input of an operator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpInput {
    /// Its dtype and shape.
    pub description: Description,
    /// Its dense elements, if the operator needs them to be lowered, as `Reshape` needs its second input's.
    pub value: Option<Vec<u8>>,
}
