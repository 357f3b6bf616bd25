// Arithmetic in f32 and f64.
#include <cfenv>
#include <cmath>
#include <limits>

#include "decode.h"

namespace ptx {
namespace {

template <class T>
T flush(T a) {
  return std::fabs(a) < std::numeric_limits<T>::min() ? std::copysign(T{0}, a) : a;
}

// The approximations in f64 read and write only the upper 32 bits, and the math library must cope with that.
double upper_half(double a) { return std::isnan(a) ? a : from_bits<double>(to_bits(a) >> 32 << 32); }

// A NaN loses, and -0 is less than +0.
template <class T>
T least(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
Pure rounded_operation(std::string_view op) {
  if (op == "add") return [](T a, T b) { return a + b; };
  if (op == "sub") return [](T a, T b) { return a - b; };
  if (op == "mul") return [](T a, T b) { return a * b; };
  if (op == "fma" || op == "mad") return [](T a, T b, T c) { return std::fma(a, b, c); };
  if (op == "div") return [](T a, T b) { return a / b; };
  if (op == "rcp") return [](T a) { return 1 / a; };
  if (op == "sqrt") return [](T a) { return std::sqrt(a); };
  return {};
}

template <class T>
Pure exact_operation(Decoder &d) {
  auto op = d.opcode;
  if (op == "abs") return [](T a) { return std::fabs(a); };
  if (op == "neg") return [](T a) { return -a; };
  if (op == "copysign") return [](T sign, T a) { return std::copysign(a, sign); };
  if (op == "min" && d.take("NaN")) return [](T a, T b) { return std::isunordered(a, b) ? a + b : least(a, b); };
  if (op == "max" && d.take("NaN")) return [](T a, T b) { return std::isunordered(a, b) ? a + b : -least(-a, -b); };
  if (op == "min") return [](T a, T b) { return least(a, b); };
  if (op == "max") return [](T a, T b) { return -least(-a, -b); };
  if (op != "testp") return {};
  if (d.take("finite")) return [](T a) { return std::isfinite(a); };
  if (d.take("infinite")) return [](T a) { return std::isinf(a); };
  if (d.take("number")) return [](T a) { return !std::isnan(a); };
  if (d.take("notanumber")) return [](T a) { return std::isnan(a); };
  return {};
}

Pure approximation(std::string_view op, Type type, bool flushes) {
  if (type.size == 8) {
    if (op == "rcp" && flushes) return [](double a) { return upper_half(1 / upper_half(a)); };
    if (op == "rsqrt" && flushes) return [](double a) { return upper_half(1 / std::sqrt(upper_half(a))); };
    if (op == "rsqrt") return [](double a) { return 1 / std::sqrt(a); };
    return {};
  }
  if (op == "rsqrt") return [](float a) { return static_cast<float>(1 / std::sqrt(double{a})); };
  if (op == "ex2") return [](float a) { return std::exp2(a); };
  if (op == "lg2") return [](float a) { return std::log2(a); };
  if (op == "sin") return [](float a) { return std::sin(a); };
  if (op == "cos") return [](float a) { return std::cos(a); };
  if (op == "tanh") return [](float a) { return std::tanh(a); };
  return op == "div" || op == "rcp" || op == "sqrt" ? rounded_operation<float>(op) : Pure();
}

const Instruction *set_rounding(const Instruction *i, uint64_t *, Thread &) {
  std::fesetround(static_cast<int>(i->at[0]));
  return i + 1;
}

}  // namespace

Register flushed(Decoder &d, Register value, Type type) {
  return d.compute(type.size == 4 ? Pure([](float a) { return flush(a); }) : [](double a) { return flush(a); }, value);
}

Register saturated(Decoder &d, Register value, Type type) {
  if (type.size == 4) return d.compute([](float a) { return a > 0 ? std::min(a, 1.f) : 0; }, value);
  return d.compute([](double a) { return a > 0 ? std::min(a, 1.) : 0; }, value);
}

// The host's own rounding mode does the work. Handlers are called through pointers, so no compiler moves the operation.
void emit_rounded(Decoder &d, std::string_view mode, Handler run, std::array<Register, 5> at) {
  if (mode.empty() || mode == "rn") return d.emit(run, at);
  d.emit(set_rounding, {static_cast<Register>(mode == "rz" ? FE_TOWARDZERO : mode == "rm" ? FE_DOWNWARD : FE_UPWARD)});
  d.emit(run, at);
  d.emit(set_rounding, {FE_TONEAREST});
}

bool decode_float(Decoder &d) {
  if (d.peek_type().kind != Type::FLOAT) return false;
  Type type = d.take_type();
  bool single = type.size == 4, approximate = d.take("approx") || (d.opcode == "div" && d.take("full"));
  bool flushes = (single || approximate) && d.take("ftz"), saturates = single && d.take("sat");
  std::string_view mode;
  Pure step = approximate ? approximation(d.opcode, type, flushes)
              : single    ? rounded_operation<float>(d.opcode)
                          : rounded_operation<double>(d.opcode);
  if (step.run && !approximate) mode = d.take_any({"rn", "rz", "rm", "rp"});
  if (!step.run && !approximate) step = single ? exact_operation<float>(d) : exact_operation<double>(d);
  if (!step.run) return false;

  auto input = [&](size_t n) { return flushes ? flushed(d, d.source(n, type), type) : d.source(n, type); };
  Register value = flushes || saturates ? d.temporary() : d.result();
  std::array<Register, 5> at{value};
  for (size_t n = 1; n <= step.inputs; ++n) at[n] = input(n);
  if ((d.opcode == "min" || d.opcode == "max") && d.operand_count() == 4) {
    at = {value, d.compute(step, at[1], at[2]), input(3)};
  }
  emit_rounded(d, mode, step.run, at);
  if (flushes) value = flushed(d, value, type);
  if (saturates) value = saturated(d, value, type);
  if (flushes || saturates) d.emit_move(d.result(), value);
  return true;
}

}  // namespace ptx
