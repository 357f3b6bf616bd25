//! Functions of an `f32` with no branch and no table, so that loops over them vectorise. Each is within 2 ulp.
//!
//! The polynomials are minimax fits over the ranges that their comments give, with the highest power first.

pub(super) mod double;

use super::number::Real;
use std::hint::select_unpredictable as select;

/// The range reduction of a sine or cosine is accurate for smaller angles than this.
pub(super) const MAX_ANGLE: f32 = 262_144.0;
/// The logarithm of 2 in two parts. The first is short, so its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// 1.5 * 2^23. Adding it rounds a small number to an integer, which is then in the low bits of the mantissa.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn mul_add<const FMA: bool, T: Real>(a: T, b: T, c: T) -> T {
    if FMA { a.fused_mul_add(b, c) } else { a.times(b).plus(c) }
}

/// Horner's method. The higher terms of a long polynomial form two chains in `x^2`, which halves their latency.
#[inline(always)]
fn polynomial<const FMA: bool, T: Real, const N: usize>(x: T, coefficients: [T; N]) -> T {
    let (mut sum, mut done) = (coefficients[0], 1);
    if N >= 10 {
        let mut second = coefficients[1];
        for pair in 1..N / 2 - 1 {
            sum = mul_add::<FMA, _>(sum, x.times(x), coefficients[2 * pair]);
            second = mul_add::<FMA, _>(second, x.times(x), coefficients[2 * pair + 1]);
        }
        (sum, done) = (mul_add::<FMA, _>(sum, x, second), N / 2 * 2 - 2);
    }
    for &coefficient in &coefficients[done..] {
        sum = mul_add::<FMA, _>(sum, x, coefficient);
    }
    sum
}

/// `min(x, limit)`, but a NaN stays a NaN.
#[inline(always)]
fn at_most<T: Real>(x: T, limit: T) -> T {
    if x > limit { limit } else { x }
}

/// `logarithm` if `x` is positive and finite, and otherwise the logarithm of `x`.
#[inline(always)]
fn with_special_logarithms<T: Real>(x: T, logarithm: T) -> T {
    let special = select(x == T::ZERO, T::LOWEST, select(x < T::ZERO, f32::NAN.into(), x));
    select((x > T::ZERO) & (x < T::HIGHEST), logarithm, special)
}

/// The sine of `r` plus some quarter turns, given `(sin(r) / r - 1) / r^2` and `(cos(r) - 1) / r^2`.
#[inline(always)]
fn in_quadrant<const FMA: bool, T: Real>(r: T, sine: T, cosine: T, is_odd: bool, is_negative: bool) -> T {
    let leading = select(is_odd, T::ONE, r);
    let size = mul_add::<FMA, _>(select(is_odd, cosine, sine), r.times(r).times(leading), leading);
    select(is_negative, -size, size)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

/// `exp(x)` as a factor near 1 and a power of two, by Cody-Waite range reduction.
#[inline(always)]
fn split_exp<const FMA: bool>(x: f32) -> (f32, i32) {
    let shifted = mul_add::<FMA, _>(x, std::f32::consts::LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let r = mul_add::<FMA, _>(whole, -LN_2[1], mul_add::<FMA, _>(whole, -LN_2[0], x));
    // (exp(r) - 1 - r) / r^2, for |r| up to ln(2) / 2.
    let rest = polynomial::<FMA, _, _>(r, [0.001_382_074_3, 0.008_368_676, 0.041_668_266, 0.166_665_21, 0.499_999_94]);
    (mul_add::<FMA, _>(rest, r * r, r) + 1.0, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
}

#[inline(always)]
pub(super) fn exp<const FMA: bool>(x: f32) -> f32 {
    // Masked attention scores are this low, and some CPUs are very slow to underflow.
    let vanishes = x < -104.0;
    let (factor, exponent) = split_exp::<FMA>(select(vanishes, 0.0, at_most(x, 89.0)));
    // Scaling in two steps reaches both infinity and the subnormal numbers.
    let half = exponent >> 1;
    select(vanishes, 0.0, factor * power_of_two(half) * power_of_two(exponent - half))
}

/// `log(x) + correction`.
#[inline(always)]
fn corrected_log<const FMA: bool>(x: f32, correction: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = (x * select(subnormal, 8_388_608.0, 1.0)).to_bits() as i32;
    let exponent = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = f32::from_bits(bits.wrapping_sub(exponent << 23) as u32) - 1.0;
    let exponent = exponent as f32 - select(subnormal, 23.0, 0.0);
    // (log(1 + f) - f) / f^2, for 1 + f within a factor of sqrt(2) of 1.
    let rest = polynomial::<FMA, _, _>(
        f,
        [
            -0.076_245_63,
            0.129_109_62,
            -0.132_452_89,
            0.141_809_36,
            -0.166_086_67,
            0.200_020_07,
            -0.250_016_03,
            0.333_333_25,
            -0.499_999_88,
        ],
    );
    let small = mul_add::<FMA, _>(rest, f * f, mul_add::<FMA, _>(exponent, LN_2[1], correction));
    with_special_logarithms(x, mul_add::<FMA, _>(exponent, LN_2[0], small + f))
}

#[inline(always)]
pub(super) fn log<const FMA: bool>(x: f32) -> f32 {
    corrected_log::<FMA>(x, -0.0)
}

/// The logarithm of the rounded sum, corrected to first order for what the rounding lost.
#[inline(always)]
pub(super) fn log1p<const FMA: bool>(x: f32) -> f32 {
    let sum = 1.0 + x;
    corrected_log::<FMA>(sum, (x - (sum - 1.0)) / sum).copysign(x)
}

#[inline(always)]
pub(super) fn tanh<const FMA: bool>(x: f32) -> f32 {
    let size = at_most(x.abs(), 10.0);
    let square = size * size;
    // (tanh(x) / x - 1) / x^2, for x up to 0.625.
    let rest =
        polynomial::<FMA, _, _>(square, [-0.005_716_203, 0.020_649_709, -0.053_743_172, 0.133_314_86, -0.333_332_84]);
    let near = mul_add::<FMA, _>(rest * square, size, size);
    let (factor, exponent) = split_exp::<FMA>(size + size);
    let far = 1.0 - 2.0 / mul_add::<FMA, _>(factor, power_of_two(exponent), 1.0);
    select(size < 0.625, near, far).copysign(x)
}

#[inline(always)]
pub(super) fn erf<const FMA: bool>(x: f32) -> f32 {
    let size = at_most(x.abs(), 4.0);
    // erf(x) / x - 1, for x up to 1.
    let rest = polynomial::<FMA, _, _>(
        size * size,
        [7.920_368e-5, -0.000_803_076_14, 0.005_190_734, -0.026_855_126, 0.112_836_18, -0.376_126_3, 0.128_379_17],
    );
    let near = mul_add::<FMA, _>(rest, size, size);
    // The fourth root of 1 - erf(x), for x from 1 to 4.
    #[rustfmt::skip]
    let root = polynomial::<FMA, _, _>(size - 1.0, [
        -2.276_278_6e-5, 5.047_606e-6, 0.001_377_354, -0.005_564_773_5, -0.003_671_541_8, 0.050_786_443,
        0.004_328_741_7, -0.415_485_7, 0.629_769_5,
    ]);
    let far = mul_add::<FMA, _>(-(root * root), root * root, 1.0);
    select(size < 1.0, near, far).copysign(x)
}

#[inline(always)]
pub(super) fn atan<const FMA: bool>(x: f32) -> f32 {
    let is_far = x.abs() > 1.0;
    let r = select(is_far, x.abs().recip(), x.abs());
    // (atan(r) / r - 1) / r^2, for r up to 1.
    #[rustfmt::skip]
    let rest = polynomial::<FMA, _, _>(r * r, [
        -0.001_793_617_7, 0.010_914_589, -0.031_177_815, 0.057_957_564, -0.084_034_49,
        0.109_521_85, -0.142_642_41, 0.199_985_49, -0.333_333,
    ]);
    let near = mul_add::<FMA, _>(rest * (r * r), r, r);
    // The last term is what rounding took from the right angle.
    select(is_far, std::f32::consts::FRAC_PI_2 - near - 4.371_139e-8, near).copysign(x)
}

/// `sin(x + QUARTERS * pi / 2)`, for `|x|` below [`MAX_ANGLE`]. The range reduction is in `f64`.
#[inline(always)]
pub(super) fn sine<const FMA: bool, const QUARTERS: u32>(x: f32) -> f32 {
    use double::HALF_PI;
    let shifted = mul_add::<FMA, _>(x, std::f32::consts::FRAC_2_PI, ROUNDER);
    let turns = f64::from(shifted - ROUNDER);
    let r = mul_add::<FMA, _>(turns, -HALF_PI[0], x.into());
    let r = mul_add::<FMA, _>(turns, -(HALF_PI[1] + HALF_PI[2]), r) as f32;
    // (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2, for |r| up to 0.82.
    let sine = polynomial::<FMA, _, _>(r * r, [-0.000_194_858_73, 0.008_331_934, -0.166_666_51]);
    let cosine = polynomial::<FMA, _, _>(r * r, [2.440_918_4e-5, -0.001_388_711_5, 0.041_666_64, -0.5]);
    let quadrant = shifted.to_bits().wrapping_add(QUARTERS);
    let result = in_quadrant::<FMA, _>(r, sine, cosine, quadrant & 1 != 0, quadrant & 2 != 0);
    select((QUARTERS == 0) & (x == 0.0), x, result)
}

/// `x^y` for a positive `x`, if both are finite.
#[inline(always)]
pub(super) fn power<const FMA: bool>(x: f32, y: f32) -> f32 {
    double::rough_power::<FMA>(x.into(), y.into()) as f32
}
