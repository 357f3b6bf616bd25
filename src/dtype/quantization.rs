//! Affine quantisation.

use super::Dtype;
use crate::error::{Result, bail};

/// The parameters of a quantised type. A stored integer represents `(stored - zero_point) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct Quantization {
    /// Finite, and above zero.
    pub scale: f32,
    /// Within the stored type's range.
    pub zero_point: i32,
}

impl Quantization {
    /// Checks a scale and a zero point for elements that are stored as `dtype`.
    pub fn new(dtype: Dtype, scale: f32, zero_point: i32) -> Result<Self> {
        if !matches!(dtype, Dtype::Uint8 | Dtype::Int8 | Dtype::Uint16 | Dtype::Int16 | Dtype::Int32) {
            bail!(Argument, "{dtype} cannot be quantised; use uint8, int8, uint16, int16 or int32");
        }
        if !(scale.is_finite() && scale > 0.0) {
            bail!(Argument, "a quantised type's scale must be finite and above zero, but it is {scale}");
        }
        if !dtype.integers().is_some_and(|range| range.contains(&zero_point.into())) {
            bail!(Argument, "{dtype} cannot have the zero point {zero_point}");
        }
        Ok(Self { scale, zero_point })
    }
}

impl PartialEq for Quantization {
    fn eq(&self, other: &Self) -> bool {
        (self.scale.to_bits(), self.zero_point) == (other.scale.to_bits(), other.zero_point)
    }
}

impl Eq for Quantization {}

impl std::hash::Hash for Quantization {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.scale.to_bits(), self.zero_point).hash(state);
    }
}
