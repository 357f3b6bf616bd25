//! The reference implementation: one element at a time, in types wide enough to hold any.

use super::*;
use half::{bf16, f16};
use num_complex::Complex64;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Integer(i128),
    Real(f64),
    Complex(f64, f64),
}

impl Value {
    pub fn decode(scalar: Scalar, element: Element) -> Self {
        let (bits, spare) = (u128::from_le_bytes(scalar.0), 128 - 8 * element.size());
        match element {
            Bool => Self::Integer((bits != 0).into()),
            U8 | U16 | U32 | U64 => Self::Integer(bits as i128),
            I8 | I16 | I32 | I64 => Self::Integer((bits << spare) as i128 >> spare),
            F16 => Self::Real(f16::from_bits(bits as u16).into()),
            Bf16 => Self::Real(bf16::from_bits(bits as u16).into()),
            F32 => Self::Real(f32::from_bits(bits as u32).into()),
            F64 => Self::Real(f64::from_bits(bits as u64)),
            C64 => Self::Complex(f32::from_bits(bits as u32).into(), f32::from_bits((bits >> 32) as u32).into()),
            C128 => Self::Complex(f64::from_bits(bits as u64), f64::from_bits((bits >> 64) as u64)),
        }
    }

    /// Casts.
    pub fn encode(self, element: Element) -> Scalar {
        let (width, imaginary) = (8 * element.size(), Self::Real(self.complex().im));
        let single = |value: Self| u128::from((value.rounded(24, -149) as f32).to_bits());
        let double = |value: Self| u128::from(value.complex().re.to_bits());
        let bits = match (element, self) {
            (Bool, _) => (self.complex() != Complex64::ZERO).into(),
            (F16, _) => f16::from_f64(self.rounded(11, -24)).to_bits().into(),
            (Bf16, _) => bf16::from_f32(self.rounded(8, -133) as f32).to_bits().into(),
            (F32, _) => single(self),
            (F64, _) => double(self),
            (C64, _) => single(self) | single(imaginary) << 32,
            (C128, _) => double(self) | double(imaginary) << 64,
            (_, Self::Integer(value)) => value as u128,
            (U8 | U16 | U32 | U64, _) => (self.complex().re as u128).min((1 << width) - 1),
            _ => (self.complex().re as i128).clamp(-1 << (width - 1), (1 << (width - 1)) - 1) as u128,
        };
        Scalar::new(&bits.to_le_bytes()[..element.size()])
    }

    pub fn cast(self, element: Element) -> Self {
        Self::decode(self.encode(element), element)
    }

    /// To the nearest even with so many digits, none of them below 2^`least`.
    fn rounded(self, digits: i32, least: i32) -> f64 {
        if let Self::Integer(value) = self {
            let unit = 1 << (value.abs().max(1).ilog2() as i32 + 1 - digits).max(0);
            let (units, rest) = (value.div_euclid(unit), value.rem_euclid(unit));
            return ((units + i128::from(2 * rest + (units & 1) > unit)) * unit) as f64;
        }
        let value = self.complex().re;
        let unit = libm::ldexp(1.0, (libm::frexp(value).1 - digits).max(least));
        (value / unit).round_ties_even() * unit
    }

    pub fn complex(self) -> Complex64 {
        match self {
            Self::Integer(value) => Complex64::new(value as f64, 0.0),
            Self::Real(value) => Complex64::new(value, 0.0),
            Self::Complex(re, im) => Complex64::new(re, im),
        }
    }

    pub fn is_nan(self) -> bool {
        self.complex().is_nan()
    }

    pub fn is_same(self, other: Self) -> bool {
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        let (a, b) = (self.complex(), other.complex());
        if let Self::Integer(_) = self { self == other } else { same(a.re, b.re) && same(a.im, b.im) }
    }

    /// Whether they differ by no more than a number of an element's roundings at the size of `other` plus `scale`.
    pub fn is_near(self, other: Self, element: Element, roundings: f64, scale: f64) -> bool {
        let (epsilon, least) = match element {
            F32 | C64 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            F64 | C128 => (f64::EPSILON, f64::MIN_POSITIVE),
            _ => return self == other,
        };
        let length = |value: Complex64| value.re.hypot(value.im);
        let allowed = roundings * epsilon * (length(other.complex()) + scale).max(least);
        self.is_same(other) || (allowed.is_finite() && length(self.complex() - other.complex()) <= allowed)
    }
}

/// A function's value, before it is cast to its type.
pub fn apply(function: Function, arguments: &[Value]) -> Value {
    use Function::*;
    use Value::{Complex, Integer, Real};
    let truth = |holds: bool| Integer(holds.into());
    match (function, arguments) {
        (Cast, &[a]) => a,
        (Where, &[a, b, c]) => [b, c][usize::from(a == Integer(0))],
        (Equal, [a, b]) => truth(a == b),
        (Less, [a, b]) => truth(a < b),
        (LessOrEqual, [a, b]) => truth(a <= b),
        (Max, &[a, b]) => [b, a][usize::from(a.is_nan() || a > b)],
        (Min, &[a, b]) => [b, a][usize::from(a.is_nan() || a < b)],
        (Random, &[Integer(seed), Integer(position)]) => {
            let state = (seed as u64).wrapping_add((position as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            Real((Rng(state).bits() >> 40) as f64 / f64::from(1 << 24))
        }
        (Neg, &[Integer(a)]) => Integer(-a),
        (Abs, &[Integer(a)]) => Integer(a.abs()),
        (Not, &[Integer(a)]) => Integer(1 - a),
        (_, &[Integer(a), Integer(b)]) => Integer(match function {
            Add => a + b,
            Sub => a - b,
            Mul | And => a.wrapping_mul(b),
            Or | BitOr => a | b,
            BitAnd => a & b,
            BitXor => a ^ b,
            ShiftLeft => a << (b as u128).min(64),
            ShiftRight => a >> (b as u128).min(64),
            Div => a.checked_div(b).unwrap_or(0),
            Rem => a.checked_rem(b).unwrap_or(0),
            _ if b < 0 => i128::from(a.abs() == 1) * a.wrapping_pow(b as u32 & 1),
            _ => a
                .wrapping_pow(1 << 16)
                .wrapping_pow(1 << 16)
                .wrapping_pow((b >> 32) as u32)
                .wrapping_mul(a.wrapping_pow(b as u32)),
        }),
        (_, &[Real(a)]) => Real(match function {
            Neg => -a,
            Abs => a.abs(),
            Floor => libm::floor(a),
            Ceil => libm::ceil(a),
            Round => libm::rint(a),
            Sqrt => libm::sqrt(a),
            Exp => libm::exp(a),
            Log => libm::log(a),
            Log1p => libm::log1p(a),
            Sin => libm::sin(a),
            Cos => libm::cos(a),
            Tanh => libm::tanh(a),
            Atan => libm::atan(a),
            _ => libm::erf(a),
        }),
        (_, &[Real(a), Real(b)]) => Real(match function {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem => libm::fmod(a, b),
            _ => libm::pow(a, b),
        }),
        _ => {
            let (a, b) = (arguments[0].complex(), arguments[arguments.len() - 1].complex());
            let result = match function {
                Neg => -a,
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                _ => a / b,
            };
            Complex(result.re, result.im)
        }
    }
}

/// Joins two values. Integers wrap, and reals keep double precision.
pub fn join(function: Function, element: Element, a: Value, b: Value) -> Value {
    match apply(function, &[a, b]) {
        integer @ Value::Integer(_) => integer.cast(element),
        other => other,
    }
}
