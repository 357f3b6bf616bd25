//! The same functions of an `f64`.

use super::{at_most, in_quadrant, mul_add, polynomial, select, with_special_logarithms};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

/// The logarithm of 2 in two parts. The first has 40 bits, so its product with an exponent is exact.
const LN_2: [f64; 2] = [0.6931471805601177, -1.7239444525614835e-13];
/// Half of pi in four parts. The first three have 33 bits, so their products with a count of quarter turns are exact.
pub(super) const HALF_PI: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];
/// 1.5 * 2^52. Adding it rounds a small number to an integer, which is then in the low bits of the mantissa.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
const BIAS: u64 = 1023;

/// The rounded sum and its error (Fast2Sum). `large` must be the larger, unless the sum is exact.
#[inline(always)]
fn exact_sum(large: f64, small: f64) -> (f64, f64) {
    let sum = large + small;
    (sum, (large - sum) + small)
}

/// The rounded product and its error.
#[inline(always)]
fn exact_product(a: f64, b: f64) -> (f64, f64) {
    (a * b, a.mul_add(b, -(a * b)))
}

#[inline(always)]
fn power_of_two(exponent: f64) -> f64 {
    f64::from_bits((exponent + (ROUNDER + BIAS as f64)).to_bits() << 52)
}

/// `exp(x + correction)` as a factor near 1 and a power of two, by Cody-Waite range reduction.
#[inline(always)]
fn split_exp<const FMA: bool>(x: f64, correction: f64) -> (f64, f64) {
    let whole = mul_add::<FMA, _>(x, LOG2_E, ROUNDER) - ROUNDER;
    let r = mul_add::<FMA, _>(whole, -LN_2[0], x) + mul_add::<FMA, _>(whole, -LN_2[1], correction);
    // (exp(r) - 1 - r) / r^2, for |r| up to ln(2) / 2.
    #[rustfmt::skip]
    let rest = polynomial::<FMA, _, _>(r, [
        2.511273290549074e-8, 2.763155158797007e-7, 2.75572326822034e-6, 2.4801489113209185e-5, 0.0001984126989880815,
        0.0013888888947909438, 0.008333333333315918, 0.041666666666511476, 0.16666666666666685, 0.5000000000000013,
    ]);
    (mul_add::<FMA, _>(rest, r * r, r) + 1.0, whole)
}

#[inline(always)]
fn corrected_exp<const FMA: bool>(x: f64, correction: f64) -> f64 {
    let vanishes = x < -746.0;
    let (factor, exponent) = split_exp::<FMA>(select(vanishes, 0.0, at_most(x, 710.0)), correction);
    let half = mul_add::<FMA, _>(exponent, 0.5, ROUNDER) - ROUNDER;
    select(vanishes, 0.0, factor * power_of_two(half) * power_of_two(exponent - half))
}

#[inline(always)]
pub fn exp<const FMA: bool>(x: f64) -> f64 {
    corrected_exp::<FMA>(x, -0.0)
}

/// A positive normal number as `(1 + f) * 2^exponent`, with `1 + f` within a factor of sqrt(2) of 1.
#[inline(always)]
fn split_normal(x: f64) -> (f64, f64) {
    let biased = x.to_bits().wrapping_add((BIAS << 52) - FRAC_1_SQRT_2.to_bits()) >> 52;
    let f = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(BIAS) << 52)) - 1.0;
    (f, f64::from_bits(ROUNDER.to_bits() | biased) - (ROUNDER + BIAS as f64))
}

/// `log(x) + correction`, by the series of `2 atanh(s)` for `s = f / (2 + f)`.
#[inline(always)]
fn corrected_log<const FMA: bool>(x: f64, correction: f64) -> f64 {
    let subnormal = x < f64::MIN_POSITIVE;
    let (f, exponent) = split_normal(x * select(subnormal, (1_u64 << 52) as f64, 1.0));
    let exponent = exponent - select(subnormal, 52.0, 0.0);
    let (s, half_square) = (f / (2.0 + f), 0.5 * f * f);
    // (2 atanh(s) / s - 2) / s^2, for |s| up to 0.172.
    #[rustfmt::skip]
    let rest = polynomial::<FMA, _, _>(s * s, [
        0.14797464976237118, 0.15313886674600352, 0.18183571364371845, 0.22222198421269437, 0.28571428744097693,
        0.3999999999940539, 0.6666666666666736,
    ]);
    let small = mul_add::<FMA, _>(exponent, LN_2[1], correction);
    let small = mul_add::<FMA, _>(s, mul_add::<FMA, _>(rest, s * s, half_square), small);
    with_special_logarithms(x, mul_add::<FMA, _>(exponent, LN_2[0], f - (half_square - small)))
}

#[inline(always)]
pub fn log<const FMA: bool>(x: f64) -> f64 {
    corrected_log::<FMA>(x, -0.0)
}

#[inline(always)]
pub fn log1p<const FMA: bool>(x: f64) -> f64 {
    let sum = 1.0 + x;
    corrected_log::<FMA>(sum, (x - (sum - 1.0)) / sum).copysign(x)
}

#[inline(always)]
pub fn tanh<const FMA: bool>(x: f64) -> f64 {
    let size = at_most(x.abs(), 20.0);
    let square = size * size;
    // (tanh(x) / x - 1) / x^2, for x up to 0.625.
    #[rustfmt::skip]
    let rest = polynomial::<FMA, _, _>(square, [
        -1.607718886955858e-5, 7.715357797165345e-5, -0.00022857197319919704, 0.0005863201155940234,
        -0.0014549598449492634, 0.0035919893245631583, -0.008863221014021185, 0.02186948757606985,
        -0.05396825393120126, 0.13333333333261696, -0.3333333333333285,
    ]);
    let near = mul_add::<FMA, _>(rest * square, size, size);
    let (factor, exponent) = split_exp::<FMA>(size + size, -0.0);
    let far = 1.0 - 2.0 / mul_add::<FMA, _>(factor, power_of_two(exponent), 1.0);
    select(size < 0.625, near, far).copysign(x)
}

#[inline(always)]
pub fn erf<const FMA: bool>(x: f64) -> f64 {
    let size = at_most(x.abs(), 6.0);
    // erf(x) / x - 1, for x up to 1.
    #[rustfmt::skip]
    let rest = polynomial::<FMA, _, _>(size * size, [
        -7.783070422855495e-10, 1.3712627928136303e-8, -1.6206608148777194e-7, 1.6447154840687233e-6,
        -1.4924712507297618e-5, 0.00012055293465100817, -0.0008548325919647471, 0.005223977605728959,
        -0.026866170643026568, 0.11283791670943219, -0.3761263890318347, 0.12837916709551256,
    ]);
    let near = mul_add::<FMA, _>(rest, size, size);
    // The fourth root of 1 - erf(x), for x from 1 to 6.
    #[rustfmt::skip]
    let root = polynomial::<FMA, _, _>(size - 1.0, [
        -2.4099913094591793e-14, 1.0059553686070012e-12, -1.810601347102607e-11, 1.7880694159881725e-10,
        -9.878922835665249e-10, 2.419205311320594e-9, 1.8275019876313806e-9, -6.0983217046604996e-9,
        -1.4188334027808493e-7, 2.68245218368333e-7, 3.6216164793660215e-6, -9.49941377384596e-6, -7.340396879408701e-5,
        0.0002961154651479141, 0.0007767951208374482, -0.004930829811616579, -0.004030979482705948,
        0.05089054942455313, 0.004315721726863709, -0.41548532216163436, 0.6297695139034098,
    ]);
    let far = mul_add::<FMA, _>(-(root * root), root * root, 1.0);
    select(size < 1.0, near, far).copysign(x)
}

/// `sin(x + QUARTERS * pi / 2)`, for `|x|` below [`super::MAX_ANGLE`].
#[inline(always)]
pub fn sine<const FMA: bool, const QUARTERS: u32>(x: f64) -> f64 {
    let shifted = mul_add::<FMA, _>(x, FRAC_2_PI, ROUNDER);
    let turns = shifted - ROUNDER;
    let (r, first_error) = exact_sum(mul_add::<FMA, _>(turns, -HALF_PI[0], x), turns * -HALF_PI[1]);
    let (r, second_error) = exact_sum(r, turns * -HALF_PI[2]);
    let r = r + mul_add::<FMA, _>(turns, -HALF_PI[3], first_error + second_error);
    // (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2, for |r| up to pi / 4.
    #[rustfmt::skip]
    let sine = polynomial::<FMA, _, _>(r * r, [
        1.589620197328211e-10, -2.505074664055189e-8, 2.7557313608084133e-6, -0.00019841269829522971,
        0.008333333333321974, -0.1666666666666663,
    ]);
    #[rustfmt::skip]
    let cosine = polynomial::<FMA, _, _>(r * r, [
        -1.135909210028504e-11, 2.087571161869591e-9, -2.7557314258137275e-7, 2.4801587289118384e-5,
        -0.001388888888887346, 0.041666666666666595, -0.5,
    ]);
    let quadrant = shifted.to_bits().wrapping_add(QUARTERS.into());
    let result = in_quadrant::<FMA, _>(r, sine, cosine, quadrant & 1 != 0, quadrant & 2 != 0);
    select((QUARTERS == 0) & (x == 0.0), x, result)
}

/// `x^y` for a positive normal `x` and a finite `y`, accurate enough to be rounded to an `f32`.
#[inline(always)]
pub(super) fn rough_power<const FMA: bool>(x: f64, y: f64) -> f64 {
    let (f, exponent) = split_normal(x);
    let s = f / (2.0 + f);
    let series = polynomial::<FMA, _, _>(s * s, [2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    let product = y * mul_add::<FMA, _>(exponent, std::f64::consts::LN_2, s * series);
    let (factor, exponent) = split_exp::<FMA>(-at_most(-at_most(product, 200.0), 200.0), -0.0);
    factor * power_of_two(exponent)
}

/// `x^y` for a positive normal `x` and a finite `y`. The logarithm is a double-double, since `y` magnifies its error.
/// It is slow without FMA.
#[inline(always)]
pub fn power<const FMA: bool>(x: f64, y: f64) -> f64 {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];
    let (f, exponent) = split_normal(x);
    let (divisor, divisor_error) = exact_sum(2.0, f);
    let reciprocal = 1.0 / divisor;
    let s = f * reciprocal;
    let s_error = s.mul_add(-divisor_error, s.mul_add(-divisor, f)) * reciprocal;
    let (square, square_error) = exact_product(s, s);
    let (cube, cube_error) = exact_product(square, s);
    // (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, for |s| up to 0.172.
    #[rustfmt::skip]
    let rest = polynomial::<FMA, _, _>(square, [
        0.11998569101708285, 0.1167355850175313, 0.13336386263372443, 0.153845548618155, 0.18181818903897307,
        0.22222222217218018, 0.2857142857144668, 0.39999999999999974,
    ]);
    let (factor, factor_error) = exact_sum(TWO_THIRDS[0], square * rest);
    let (tail, error) = exact_product(cube, factor);
    let error = cube.mul_add(factor_error + TWO_THIRDS[1], square_error.mul_add(s, cube_error).mul_add(factor, error));
    // The derivative of 2 atanh(s) is 2 + 2 s^2 + 2 s^4 and so on.
    let error = (s_error + s_error).mul_add(square.mul_add(square, square) + 1.0, error);
    let (head, head_error) = exact_sum(exponent * LN_2[0], s + s);
    let (logarithm, tail_error) = exact_sum(head, tail);
    let error = exponent.mul_add(LN_2[1], head_error + tail_error + error);
    let (product, product_error) = exact_product(y, logarithm);
    corrected_exp::<FMA>(product, select(product.abs() < 750.0, y.mul_add(error, product_error), 0.0))
}
