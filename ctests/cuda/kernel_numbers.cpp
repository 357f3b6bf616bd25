// Arithmetic on the device against the host's own. These tests validate the stand-in's interpreter.
#include <cfenv>
#include <cmath>
#include <limits>
#include <random>

#include "kernel_rig.hpp"

using gpu::Array, gpu::line, gpu::Program;

template <class T> static bool same(T a, T b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

// The edges, ties, moderate values, and values of every magnitude.
template <class T> static std::vector<T> reals(uint64_t seed) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (T edge : std::initializer_list<T>{0, 0.5, 1, 1.5, 2, 2.5, 3, 127.5, 256, 65520, 0x1p31, 0x1p32, 0x1p63, 0x1p64,
                                         Limits::denorm_min(), Limits::min(), Limits::max(), INFINITY, NAN}) {
    values.insert(values.end(), {edge, -edge});
  }
  std::mt19937_64 random(seed);
  while (values.size() < 2048) {
    T unit = std::uniform_real_distribution<T>(-1, 1)(random);
    int any = static_cast<int>(random() % (2 * Limits::max_exponent)) - Limits::max_exponent;
    values.insert(values.end(), {std::ldexp(unit, static_cast<int>(random() % 8)), std::ldexp(unit, any)});
  }
  return values;
}

// Inputs for two operands, in which each edge also meets each other one.
template <class T> static std::pair<std::vector<T>, std::vector<T>> pairs() {
  auto a = reals<T>(1), b = reals<T>(2);
  for (size_t n = 0; n < 2048; ++n) a.push_back(a[n / 45]), b.push_back(b[n % 45]);
  return {a, b};
}

ON_BOTH(INTEGERS, template <class T> void integers(T a, T b, T *out) {
  typedef unsigned long long U;
  const int by = b & (sizeof(T) * 8 - 1), back = -by & (sizeof(T) * 8 - 1);
  const U bits = U(a) & ~0ull >> (64 - sizeof(T) * 8);
  const bool divides = b != 0 && b != T(-1);
  *out++ = T(U(a) + U(b)), *out++ = T(U(a) - U(b)), *out++ = T(U(a) * U(b)), *out++ = T(U(a) * U(b) + 77);
  *out++ = divides ? a / b : 0, *out++ = divides ? a % b : 0, *out++ = a / 7, *out++ = a % 10;
  *out++ = a < b ? a : b, *out++ = a > b ? a : b, *out++ = a > 0 ? a : T(-U(a)), *out++ = (a > 0) - (b >= a);
  *out++ = a & b, *out++ = a | b, *out++ = a ^ b, *out++ = ~a, *out++ = a >> 3 & 15;
  *out++ = T(U(a) << by), *out++ = a >> by, *out++ = T(bits << by | bits >> back), *out++ = T(U(a) * U(b) >> 32);
  *out++ = (signed char)a, *out++ = (unsigned short)b, *out++ = (a == b) != (a <= 5);
  const T least = a < b ? a : b, most = a > b ? a : b;
  *out++ = least > 0 ? least : 0, *out++ = most > 0 ? most : 0;
})

template <class T> static void check_integers(const std::string &type) {
  constexpr size_t RESULTS = 26, SIDE = 64;
  Program program(INTEGERS + "typedef " + type + R"( T;
    KERNEL f(const T *x, T *out) { integers(x[blockIdx.x], x[threadIdx.x], out + INDEX * 26); })");
  using Limits = std::numeric_limits<T>;
  std::vector<T> x{0, 1, 2, T(-1), T(-2), Limits::min(), Limits::max(), Limits::min() + 1, Limits::max() / 2 + 1};
  for (std::mt19937_64 random(3); x.size() < SIDE;) x.push_back(T(int64_t(random()) >> x.size() % 4 * 19));
  Array<T> out(SIDE * SIDE * RESULTS);
  program.run("f", line(SIDE, SIDE), Array(x), out);
  std::vector<T> got = out.read(), wanted(out.size);
  for (size_t n = 0; n < SIDE * SIDE; ++n) integers(x[n / SIDE], x[n % SIDE], &wanted[n * RESULTS]);
  for (size_t n = 0; n < got.size(); ++n) {
    if (got[n] != wanted[n]) FAIL("%s: result %zu of pair %zu differs", type.c_str(), n % RESULTS, n / RESULTS);
  }
}

TEST(integers_of_every_width_agree_with_the_host) {
  check_integers<int8_t>("signed char"), check_integers<uint8_t>("unsigned char");
  check_integers<int16_t>("short"), check_integers<uint16_t>("unsigned short");
  check_integers<int32_t>("int"), check_integers<uint32_t>("unsigned");
  check_integers<int64_t>("long long"), check_integers<uint64_t>("unsigned long long");
}

struct Function {
  const char *expression;
  long double (*answer)(long double, long double);
  // The error allowed, in units of the last place. For 0, the host computes in the same type.
  int ulps;
};

#define NEAR(expression, ulps) \
  {#expression, [](long double a, [[maybe_unused]] long double b) -> long double { return expression; }, ulps}
#define EXACT(expression)                                  \
  {#expression,                                            \
   [](long double x, long double y) -> long double {       \
     [[maybe_unused]] T a = T(x), b = T(y);                \
     return T(expression);                                 \
   }, 0}

template <class T> static bool within(T got, long double exact, int ulps) {
  using Limits = std::numeric_limits<T>;
  T wanted = static_cast<T>(exact);
  if (ulps == 0 || !std::isfinite(wanted)) return same(got, wanted);
  // An error of one place takes the largest number to infinity.
  if (std::fabs(wanted) == Limits::max() && got == wanted * 2) return true;
  int exponent = std::max(wanted == 0 ? INT32_MIN : std::ilogb(wanted) + 1, Limits::min_exponent);
  return std::fabs(got - wanted) <= ulps * std::ldexp(1.0L, exponent - Limits::digits);
}

template <class T> static void check_functions(const std::string &type) {
  using namespace std;
  const Function functions[] = {
      EXACT(a + b), EXACT(a - b), EXACT(a * b), EXACT(a / b), EXACT(1 / a), EXACT(fma(a, b, a)), EXACT(sqrt(a)),
      EXACT(-a), EXACT(fabs(a)), EXACT(copysign(a, b)), EXACT(fmod(a, b)), EXACT(remainder(a, b)), EXACT(rint(a)),
      EXACT(floor(a)), EXACT(ceil(a)), EXACT(trunc(a)), EXACT(round(a)), EXACT(float(a)), EXACT(a < b), EXACT(!(a >= b)),
      EXACT(a != b), EXACT(a == b), EXACT(isnan(a)), EXACT(isinf(a)), EXACT(a > b || a != a ? a : b),
      NEAR(fmin(a, b), 1), NEAR(fmax(a, b), 1), NEAR(exp(a), 2), NEAR(exp2(a), 2), NEAR(expm1(a), 1), NEAR(log(a), 1),
      NEAR(log2(a), 1), NEAR(log1p(a), 1), NEAR(sin(a), 2), NEAR(cos(a), 2), NEAR(tan(a), 4), NEAR(tanh(a), 2),
      NEAR(sinh(a), 3), NEAR(cosh(a), 2), NEAR(asin(a), 2), NEAR(acos(a), 2), NEAR(atan(a), 2), NEAR(atan2(a, b), 3),
      NEAR(asinh(a), 3), NEAR(acosh(a), 4), NEAR(atanh(a), 3), NEAR(erf(a), 2), NEAR(erfc(a), 5), NEAR(cbrt(a), 1),
      NEAR(hypot(a, b), 3),
      // glibc's powl gives infinity for -infinity to the power of -2^63.
      {"pow(a, b)", [](long double a, long double b) -> long double { return pow(double(a), double(b)); }, 4}};
  string source = "typedef " + type + " T;\nKERNEL f(const T *x, const T *y, T *out) {\nT a = x[INDEX], b = y[INDEX];\n";
  source += "out += INDEX * " + to_string(size(functions)) + ";\n";
  for (const Function &function : functions) source += "*out++ = " + string(function.expression) + ";\n";
  Program program(source + "}");
  // The reduction of a huge angle works in local memory.
  CHECK(program.uses("ld.local"));
  auto [a, b] = pairs<T>();
  Array<T> out(a.size() * size(functions));
  program.run("f", line(a.size() / 64, 64), Array(a), Array(b), out);
  auto got = out.read();
  for (size_t n = 0; n < got.size(); ++n) {
    const Function &function = functions[n % size(functions)];
    T x = a[n / size(functions)], y = b[n / size(functions)];
    long double exact = function.answer(x, y);
    if (!within(got[n], exact, function.ulps)) FAIL("%s of %a, %a is %a, not %La", function.expression, x, y, got[n], exact);
  }
}

TEST(f32_functions_are_exact_or_within_a_few_ulps) { check_functions<float>("float"); }

TEST(f64_functions_are_exact_or_within_a_few_ulps) { check_functions<double>("double"); }

TEST(each_rounding_mode_is_followed) {
  Program program(R"(KERNEL f(const float *x, const float *y, float *out) {
    float a = x[INDEX], b = y[INDEX];
    out += INDEX * 4;
    out[0] = __fmaf_rd(a, b, a), out[1] = __fmaf_ru(a, b, a), out[2] = __fmaf_rz(a, b, a), out[3] = __fmaf_rn(a, b, a);
  })");
  auto [a, b] = pairs<float>();
  Array<float> out(a.size() * 4);
  program.run("f", line(a.size() / 64, 64), Array(a), Array(b), out);
  auto got = out.read();
  for (size_t n = 0; n < got.size(); ++n) {
    std::fesetround(std::array{FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO, FE_TONEAREST}[n % 4]);
    CHECK(same(got[n], std::fma(a[n / 4], b[n / 4], a[n / 4])));
  }
}

template <class To> static To saturated(long double value) {
  using Limits = std::numeric_limits<To>;
  return value <= Limits::min() ? Limits::min() : value >= Limits::max() ? Limits::max() : static_cast<To>(value);
}

template <class T> static void check_casts(const std::string &type) {
  Program program("typedef " + type + R"( T;
    KERNEL f(const T *x, long long *whole, T *back) {
      T a = x[INDEX];
      whole += INDEX * 4, back += INDEX * 4;
      whole[0] = int(a), whole[1] = unsigned(a), whole[2] = (long long)a, whole[3] = (unsigned long long)a;
      long long n = whole[2] ^ INDEX;
      back[0] = int(n), back[1] = unsigned(n), back[2] = n, back[3] = (unsigned long long)n;
    })");
  auto x = reals<T>(4);
  Array<int64_t> wholes(x.size() * 4);
  Array<T> backs(x.size() * 4);
  program.run("f", line(x.size() / 64, 64), Array(x), wholes, backs);
  auto whole = wholes.read();
  auto back = backs.read();
  for (size_t n = 0; n < x.size(); ++n) {
    if (std::isnan(x[n])) continue;
    CHECK_EQ(whole[n * 4], saturated<int32_t>(x[n]));
    CHECK_EQ(whole[n * 4 + 1], saturated<uint32_t>(x[n]));
    CHECK_EQ(whole[n * 4 + 2], saturated<int64_t>(x[n]));
    CHECK_EQ(whole[n * 4 + 3], saturated<uint64_t>(x[n]));
    int64_t mixed = whole[n * 4 + 2] ^ int64_t(n);
    CHECK(back[n * 4] == T(int32_t(mixed)) && back[n * 4 + 1] == T(uint32_t(mixed)));
    CHECK(back[n * 4 + 2] == T(mixed) && back[n * 4 + 3] == T(uint64_t(mixed)));
  }
}

TEST(casts_to_integers_saturate_and_casts_back_round) { check_casts<float>("float"), check_casts<double>("double"); }

// A finite 16-bit float's value. For the bits of infinity, it is the power of two that would come next.
static double small_float(unsigned bits, int fraction) {
  int exponent = bits >> fraction, bias = (1 << (14 - fraction)) - 1;
  unsigned digits = (bits & ((1u << fraction) - 1)) | (exponent ? 1u << fraction : 0);
  return std::ldexp(digits, std::max(exponent, 1) - bias - fraction);
}

// Every finite value, and the points just below, at and just above halfway to the next.
static void check_small_floats(int fraction, const std::string &conversions) {
  Program program(conversions + R"(
    KERNEL f(const float *x, unsigned short *narrowed, float *widened) {
      narrowed[INDEX] = narrow(x[INDEX]), widened[INDEX] = widen(INDEX / 4);
    })");
  std::vector<float> x;
  for (unsigned bits = 0; bits < (0x7fffu >> fraction << fraction); ++bits) {
    double value = small_float(bits, fraction);
    auto half = static_cast<float>((value + small_float(bits + 1, fraction)) / 2);
    x.insert(x.end(), {-float(value), std::nextafter(half, 0.f), half, std::nextafter(half, INFINITY)});
  }
  Array<uint16_t> narrowed(x.size());
  Array<float> widened(x.size());
  program.run("f", line(x.size() / 256, 256), Array(x), narrowed, widened);
  auto narrow = narrowed.read();
  auto wide = widened.read();
  for (unsigned n = 0; n < x.size(); ++n) {
    unsigned bits = n / 4;
    CHECK_EQ(narrow[n], (std::array{bits | 0x8000, bits, bits + bits % 2, bits + 1}[n % 4]));
    CHECK(wide[n] == small_float(bits, fraction));
  }
}

TEST(f16_and_bf16_round_to_even_by_instruction) {
  check_small_floats(10, R"(
    unsigned short narrow(float a) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(a)); return h; }
    float widen(unsigned short h) { float a; asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(h)); return a; })");
  // Cards before sm_80 lack the instruction.
  ONLY_ON_STANDIN();
  check_small_floats(7, R"(
    unsigned short narrow(float a) { unsigned short h; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(a)); return h; }
    float widen(unsigned short h) { float a; asm("{mov.b32 %0, {0, %1};}" : "=f"(a) : "h"(h)); return a; })");
}

TEST(f16_and_bf16_round_to_even_by_hand) {
  check_small_floats(10, R"(
    unsigned short narrow(float a) {
      unsigned bits = __float_as_uint(fabsf(a)), sign = __float_as_uint(a) >> 16 & 0x8000;
      if (bits < 113 << 23) return sign | (__float_as_uint(fabsf(a) + 0.5f) - (126 << 23));
      return sign | min((bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13, 0x7c00u);
    }
    float widen(unsigned short h) { return __uint_as_float(h << 13) * 0x1p112f; })");
  check_small_floats(7, R"(
    unsigned short narrow(float a) { unsigned bits = __float_as_uint(a); return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; }
    float widen(unsigned short h) { return __uint_as_float(h << 16); })");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
