// `cvt`. The input is widened exactly, to a double or a 64-bit integer, and then rounded once.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "decode.h"

namespace ptx {
namespace {

constexpr Type F64{Type::FLOAT, 8};

// A 16-bit float with this many bits of fraction.
template <int FRACTION>
struct Float16 {
  static constexpr int BIAS = (1 << (14 - FRACTION)) - 1;
  static constexpr unsigned INFINITE = 0x7fff >> FRACTION << FRACTION;

  static double widen(uint16_t bits) {
    unsigned magnitude = bits & 0x7fff;
    int exponent = std::max<int>(magnitude >> FRACTION, 1);
    double value = std::ldexp(magnitude - ((exponent - 1) << FRACTION), exponent - BIAS - FRACTION);
    if (magnitude >= INFINITE) value = magnitude == INFINITE ? INFINITY : NAN;
    return bits >> 15 ? -value : value;
  }

  // Rounds in the host's current mode. A long double holds any 64-bit integer exactly.
  static unsigned narrow(long double value) {
    if (std::isnan(value)) return 0x7fff;
    unsigned sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | INFINITE;
    int exponent = std::max(std::ilogb(value), 1 - BIAS);
    auto steps = static_cast<unsigned>(std::fabs(std::rint(std::ldexp(value, FRACTION - exponent))));
    unsigned magnitude = ((exponent + BIAS - 1) << FRACTION) + steps;
    if (magnitude < INFINITE) return sign | magnitude;
    int mode = std::fegetround();
    return sign | (mode == FE_TONEAREST || mode == (sign ? FE_DOWNWARD : FE_UPWARD) ? INFINITE : INFINITE - 1);
  }
};
using Half = Float16<10>;
using Bfloat = Float16<7>;

Register widened(Decoder &d, Register value, Type from) {
  if (from.size == 8) return value;
  if (from.kind == Type::FLOAT) return d.compute([](float a) { return double{a}; }, value);
  if (from.kind == Type::HALF) return d.compute([](uint16_t a) { return Half::widen(a); }, value);
  return d.compute([](uint16_t a) { return Bfloat::widen(a); }, value);
}

Pure extension(Type type) {
  return with_integer(type, []<class T>(T) -> Pure { return [](T a) { return a; }; });
}

Pure to_whole(std::string_view mode) {
  if (mode == "rni") return [](double a) { return std::rint(a); };
  if (mode == "rzi") return [](double a) { return std::trunc(a); };
  if (mode == "rmi") return [](double a) { return std::floor(a); };
  return [](double a) { return std::ceil(a); };
}

template <class From>
Pure to_float(Type to) {
  if (to.kind == Type::HALF) return [](From a) { return Half::narrow(a); };
  if (to.kind == Type::BFLOAT) return [](From a) { return Bfloat::narrow(a); };
  if (to.size == 4) return [](From a) { return static_cast<float>(a); };
  return [](From a) { return static_cast<double>(a); };
}

// Its second input is the result for a NaN.
template <class From>
Pure clamping(Type to) {
  return with_integer(to, []<class T>(T) -> Pure {
    return [](From a, T for_nan) {
      using Limits = std::numeric_limits<T>;
      auto exact = static_cast<long double>(a);
      if (std::isnan(exact)) return for_nan;
      return exact <= Limits::min() ? Limits::min() : exact >= Limits::max() ? Limits::max() : static_cast<T>(a);
    };
  });
}

void from_integer(Decoder &d, Type to, Type from) {
  Register value = d.source(1, from);
  bool is_signed = from.kind == Type::SIGNED, saturates = to.is_integer() && d.take("sat");
  if (to.is_integer() && !saturates) {
    if (to.size <= from.size) return d.emit(extension(to).run, {d.result(), value});
    if (!is_signed || to.kind == Type::SIGNED) return d.emit(extension(from).run, {d.result(), value});
    return d.emit(extension(to).run, {d.result(), d.compute(extension(from), value)});
  }
  if (from.size < 8) value = d.compute(extension(from), value);
  if (saturates) return d.emit((is_signed ? clamping<int64_t>(to) : clamping<uint64_t>(to)).run, {d.result(), value});
  auto mode = d.take_any({"rn", "rz", "rm", "rp"});
  if (mode.empty()) refuse("the rounding mode is missing or unknown");
  emit_rounded(d, mode, (is_signed ? to_float<int64_t>(to) : to_float<uint64_t>(to)).run, {d.result(), value});
}

void from_float(Decoder &d, Type to, Type from) {
  auto is_single = [](Type type) { return type.kind == Type::FLOAT && type.size == 4; };
  bool flushes = d.take("ftz"), saturates = d.take("sat");
  Register result = d.result(), value = d.source(1, from);
  value = widened(d, flushes && is_single(from) ? flushed(d, value, from) : value, from);
  auto whole = d.take_any({"rni", "rzi", "rmi", "rpi"});
  if (!whole.empty()) value = d.compute(to_whole(whole), value);
  if (to.is_integer()) {
    if (whole.empty()) refuse("the rounding mode is missing or unknown");
    uint64_t for_nan = from.size == 8 || to.size == 8 ? uint64_t{1} << (to.size * 8 - 1) : 0;
    return d.emit(clamping<double>(to).run, {result, value, d.constant(for_nan)});
  }
  if (saturates) value = saturated(d, value, F64);
  auto mode = d.take_any({"rn", "rz", "rm", "rp"});
  if (mode.empty() && to.size < from.size) refuse("the rounding mode is missing or unknown");
  emit_rounded(d, mode, to_float<double>(to).run, {result, value});
  if (flushes && is_single(to)) d.emit_move(result, flushed(d, result, to));
}

}  // namespace

bool decode_convert(Decoder &d) {
  if (d.opcode != "cvt") return false;
  Type to = d.take_type(), from = d.take_type();
  if (to.kind == Type::PREDICATE || from.kind == Type::PREDICATE) refuse("a predicate cannot be converted");
  from.is_integer() ? from_integer(d, to, from) : from_float(d, to, from);
  return true;
}

}  // namespace ptx
