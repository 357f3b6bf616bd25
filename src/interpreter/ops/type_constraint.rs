//! Sets of dtypes that an input may have, like ONNX's type constraints.

use crate::dtype::Dtype;
use crate::error::{Result, bail};

/// A set of dtypes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TypeConstraint {
    Bool,
    Integers,
    /// The floating-point types, without the complex ones.
    Reals,
    /// Integers and reals.
    Numbers,
    /// Numbers and `bool`.
    Ordered,
    /// Numbers and complex ones.
    Arithmetic,
    All,
}

impl TypeConstraint {
    pub fn contains(self, dtype: Dtype) -> bool {
        match self {
            Self::Bool => dtype == Dtype::Bool,
            Self::Integers => dtype.is_integer(),
            Self::Reals => dtype.is_real(),
            Self::Numbers => dtype.is_integer() || dtype.is_real(),
            Self::Ordered => Self::Numbers.contains(dtype) || dtype == Dtype::Bool,
            Self::Arithmetic => Self::Numbers.contains(dtype) || dtype.is_complex(),
            Self::All => Self::Ordered.contains(dtype) || dtype.is_complex(),
        }
    }

    pub fn check(self, input: &str, dtype: Dtype) -> Result<()> {
        let expected = match self {
            _ if self.contains(dtype) => return Ok(()),
            _ if !Self::All.contains(dtype) => bail!(Argument, "{input} is {dtype}, which operators do not compute in"),
            Self::Bool => "bool",
            Self::Integers => "of an integer type",
            Self::Reals => "of a floating-point type",
            Self::Numbers => "of an integer or floating-point type",
            Self::Ordered => "of a type that is not complex",
            Self::Arithmetic | Self::All => "of a numeric type",
        };
        bail!(Argument, "{input} is {dtype}, but must be {expected}; apply Cast first")
    }
}
