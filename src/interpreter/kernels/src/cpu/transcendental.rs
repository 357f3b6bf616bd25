//! Functions of an `f32` with no branch and no table, so that loops over them vectorise. Each is within 2 ulp.
//!
//! The polynomials are minimax fits over the ranges that their comments give, with the highest power first.

/// The logarithm of 2 in two parts. The first is short, so its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// 1.5 * 2^23. Adding it rounds a small number to an integer, which is then in the low bits of the mantissa.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn mul_add<const FMA: bool>(a: f32, b: f32, c: f32) -> f32 {
    if FMA { a.mul_add(b, c) } else { a * b + c }
}

/// Horner's method.
#[inline(always)]
fn polynomial<const FMA: bool, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = mul_add::<FMA>(sum, x, coefficient);
    }
    sum
}

/// `min(x, limit)`, but a NaN stays a NaN.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

/// A branchless select, which `if` would not guarantee.
#[inline(always)]
fn select(condition: bool, chosen: f32, otherwise: f32) -> f32 {
    std::hint::select_unpredictable(condition, chosen, otherwise)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

/// `exp(x)` as a factor near 1 and a power of two, by Cody-Waite range reduction.
#[inline(always)]
fn split_exp<const FMA: bool>(x: f32) -> (f32, i32) {
    let shifted = mul_add::<FMA>(x, std::f32::consts::LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let r = mul_add::<FMA>(whole, -LN_2[1], mul_add::<FMA>(whole, -LN_2[0], x));
    // (exp(r) - 1 - r) / r^2, for |r| up to ln(2) / 2.
    let rest = polynomial::<FMA, 5>(r, [0.001_382_074_3, 0.008_368_676, 0.041_668_266, 0.166_665_21, 0.499_999_94]);
    (mul_add::<FMA>(rest, r * r, r) + 1.0, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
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

#[inline(always)]
pub(super) fn log<const FMA: bool>(x: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = (x * select(subnormal, 8_388_608.0, 1.0)).to_bits() as i32;
    let exponent = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = f32::from_bits(bits.wrapping_sub(exponent << 23) as u32) - 1.0;
    let exponent = exponent as f32 - select(subnormal, 23.0, 0.0);
    // (log(1 + f) - f) / f^2, for 1 + f within a factor of sqrt(2) of 1.
    let rest = polynomial::<FMA, 9>(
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
    let result = mul_add::<FMA>(exponent, LN_2[0], mul_add::<FMA>(rest, f * f, exponent * LN_2[1]) + f);
    let special = select(x == 0.0, f32::NEG_INFINITY, select(x < 0.0, f32::NAN, x));
    select((x > 0.0) & (x < f32::INFINITY), result, special)
}

#[inline(always)]
pub(super) fn tanh<const FMA: bool>(x: f32) -> f32 {
    let size = at_most(x.abs(), 10.0);
    let square = size * size;
    // (tanh(x) / x - 1) / x^2, for x up to 0.625.
    let rest =
        polynomial::<FMA, 5>(square, [-0.005_716_203, 0.020_649_709, -0.053_743_172, 0.133_314_86, -0.333_332_84]);
    let near = mul_add::<FMA>(rest * square, size, size);
    let (factor, exponent) = split_exp::<FMA>(size + size);
    let far = 1.0 - 2.0 / mul_add::<FMA>(factor, power_of_two(exponent), 1.0);
    select(size < 0.625, near, far).copysign(x)
}

#[inline(always)]
pub(super) fn erf<const FMA: bool>(x: f32) -> f32 {
    let size = at_most(x.abs(), 4.0);
    // erf(x) / x - 1, for x up to 1.
    let rest = polynomial::<FMA, 7>(
        size * size,
        [7.920_368e-5, -0.000_803_076_14, 0.005_190_734, -0.026_855_126, 0.112_836_18, -0.376_126_3, 0.128_379_17],
    );
    let near = mul_add::<FMA>(rest, size, size);
    // log2(1 - erf(x)), for x from 1 to 4.
    let logarithm = polynomial::<FMA, 7>(
        size - 1.0,
        [0.000_209_599_14, -0.002_413_041_2, 0.013_976_729_5, -0.059_708_573, -1.216_400_7, -3.807_221_4, -2.668_416_7],
    );
    let (factor, exponent) = split_exp::<FMA>(logarithm * std::f32::consts::LN_2);
    let far = mul_add::<FMA>(-factor, power_of_two(exponent), 1.0);
    select(size < 1.0, near, far).copysign(x)
}
