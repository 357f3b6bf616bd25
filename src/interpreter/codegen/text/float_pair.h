// Double-word addition. A number is the unevaluated sum of two floats: `re` is the nearest float to it, and `im` the
// remainder. Knuth's TwoSum finds the rounding error of adding the leading parts.
FUNCTION c64 combine(c64 a, c64 b) {
  f32 sum = a.re + b.re, of_b = sum - a.re;
  f32 error = ((a.re - (sum - of_b)) + (b.re - of_b)) + (a.im + b.im);
  // An infinite sum has an error of NaN, and adding no error would lose the sign of a zero.
  if (error == 0 || error - error != 0) return c64_of(sum, 0);
  f32 nearest = sum + error;
  return c64_of(nearest, error - (nearest - sum));
}
