//! Type promotion.

use super::Dtype::{self, *};
use crate::error::{Result, bail};

impl Dtype {
    /// The type that an operator computes in when it is given this one and `other`.
    pub fn promote(self, other: Self) -> Result<Self> {
        let kind = |dtype: Self| {
            [dtype == Bool, dtype.is_integer(), dtype.is_real(), dtype.is_complex()].iter().position(|&is| is)
        };
        let (low, high) =
            if (kind(self), self.size()) <= (kind(other), other.size()) { (self, other) } else { (other, self) };
        Ok(match (low, high) {
            _ if low == high => high,
            _ if kind(low).is_none() => bail!(Argument, "{low} is only stored, and has no type in common with {high}"),
            (Float16, Bfloat16) | (Bfloat16, Float16) => Float32,
            (Float64, Complex64) => Complex128,
            _ if low.is_integer() && high.is_integer() => {
                let holds = |wide: &Self, narrow: Self| {
                    let ranges = wide.integers().zip(narrow.integers());
                    ranges.is_some_and(|(wide, narrow)| wide.contains(narrow.start()) && wide.contains(narrow.end()))
                };
                match [high, Int16, Int32, Int64].into_iter().find(|wide| holds(wide, low) && holds(wide, high)) {
                    Some(wide) => wide,
                    None => bail!(Argument, "no integer type holds both {self} and {other}; cast one of them"),
                }
            }
            _ => high,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixed_types_promote_as_documented() {
        let cases = [
            (Bool, Uint8, Uint8),
            (Bool, Complex64, Complex64),
            (Uint8, Int8, Int16),
            (Uint8, Int16, Int16),
            (Uint32, Int8, Int64),
            (Uint16, Uint64, Uint64),
            (Int32, Int64, Int64),
            (Int64, Float16, Float16),
            (Float16, Bfloat16, Float32),
            (Bfloat16, Float64, Float64),
            (Int64, Complex64, Complex64),
            (Float32, Complex64, Complex64),
            (Float64, Complex64, Complex128),
        ];
        for (a, b, common) in cases {
            assert_eq!((a.promote(b).unwrap(), b.promote(a).unwrap()), (common, common), "{a} with {b}");
        }
    }

    #[test]
    fn types_without_a_common_type_are_refused() {
        for (a, b) in [(Uint64, Int8), (Int64, Uint64), (Bytes, Uint8), (Float32, Float8E5m2)] {
            assert!(a.promote(b).is_err() && b.promote(a).is_err(), "{a} with {b}");
        }
    }
}
