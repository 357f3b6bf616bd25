// The element types, and what C lacks for them. The narrow reals are integers here, so that every device has them.

typedef unsigned char b8, u8;
typedef unsigned short u16, f16, bf16;
typedef unsigned int u32;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef float f32;

FUNCTION f32 f32_of_bf16(bf16 x) { return f32_of_bits((u32)x << 16); }

FUNCTION bf16 bf16_of_f32(f32 x) {
  u32 bits = bits_of_f32(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

FUNCTION f32 f32_of_f16(f16 x) {
  u32 size = x & 0x7fff, sign = (u32)(x & 0x8000) << 16;
  if (size < 0x400) return f32_of_bits(sign | bits_of_f32((f32)size * 5.9604644775390625e-8f));
  return f32_of_bits(sign | ((size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000)));
}

FUNCTION f16 f16_of_f32(f32 x) {
  u32 size = bits_of_f32(x) & 0x7fffffff, sign = bits_of_f32(x) >> 16 & 0x8000;
  if (size >= 0x47800000) return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);
  // The last place of one half is the step between subnormals, so this sum does their rounding.
  if (size < 0x38800000) return sign | (bits_of_f32(f32_of_bits(size) + 0.5f) - 0x3f000000);
  return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

// A number that is rounded to the odd neighbour here, and then to a narrow real, is as if rounded once.
FUNCTION f32 odd(f32 nearest, bool too_large, bool too_small) {
  return too_large || too_small ? f32_of_bits((bits_of_f32(nearest) - too_large) | 1) : nearest;
}

FUNCTION f32 odd_of_u64(u64 x) {
  f32 nearest = (f32)x;
  if (nearest >= 18446744073709551616.0f) return odd(nearest, true, false);
  return odd(nearest, (u64)nearest > x, (u64)nearest < x);
}

FUNCTION f32 odd_of_i64(i64 x) { return x < 0 ? -odd_of_u64(0 - (u64)x) : odd_of_u64(x); }

FUNCTION u64 power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

FUNCTION f32 uniform_of(u64 seed, i64 position) {
  u64 z = seed + ((u64)position + 1) * 0x9e3779b97f4a7c15ul;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ul;
  z = (z ^ z >> 27) * 0x94d049bb133111ebul;
  return (f32)(u32)((z ^ z >> 31) >> 40) * 5.9604644775390625e-8f;
}

// Division is Smith's, whose intermediate values do not overflow.
#define COMPLEX(C, R)                                                                      \
  typedef struct {                                                                         \
    R re, im;                                                                              \
  } C;                                                                                     \
  FUNCTION C C##_of(R re, R im) {                                                          \
    C made = {re, im};                                                                     \
    return made;                                                                           \
  }                                                                                        \
  FUNCTION C C##_mul(C a, C b) {                                                           \
    return C##_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);                   \
  }                                                                                        \
  FUNCTION C C##_div(C a, C b) {                                                           \
    if (b.re == 0 && b.im == 0) return C##_of(a.re / fabs(b.re), a.im / fabs(b.re));       \
    if (fabs(b.re) >= fabs(b.im)) {                                                        \
      R ratio = b.im / b.re, scale = b.re + b.im * ratio;                                  \
      return C##_of((a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale);         \
    }                                                                                      \
    R ratio = b.re / b.im, scale = b.re * ratio + b.im;                                    \
    return C##_of((a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale);           \
  }

COMPLEX(c64, f32)

#ifdef USES_F64
typedef double f64;

FUNCTION f32 odd_of_f64(f64 x) {
  f32 nearest = (f32)x;
  return odd(nearest, fabs((f64)nearest) > fabs(x), fabs((f64)nearest) < fabs(x));
}

COMPLEX(c128, f64)
#endif
