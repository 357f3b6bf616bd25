// Integer arithmetic, logic and bit fields.
#include <algorithm>

#include "decode.h"

namespace ptx {
namespace {

using u32 = uint32_t;
using u64 = uint64_t;

template <class T>
constexpr u32 WIDTH = sizeof(T) * 8;

template <class T>
u64 high_product(T a, T b) {
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  return static_cast<u64>(static_cast<Wide>(a) * static_cast<Wide>(b) >> WIDTH<T>);
}

u64 low_bits(u64 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

// Whether `a / b` is `-a`, which overflows for the least `a` and would trap on the host.
template <class T>
bool negates(T b) {
  if (b == 0) stop(Error::EXECUTION, "an integer is divided by zero, which has no defined result");
  return std::is_signed_v<T> && b == static_cast<T>(-1);
}

template <class T>
u64 extract_field(T a, u32 start, u32 length) {
  if (length == 0) return 0;
  u32 kept = start >= WIDTH<T> ? 0 : std::min(length, WIDTH<T> - start);
  u64 field = kept ? to_bits(a) >> start & low_bits(kept) : 0;
  bool negative = std::is_signed_v<T> && (to_bits(a) >> std::min(start + length - 1, WIDTH<T> - 1) & 1);
  return negative ? field | ~low_bits(kept) : field;
}

u32 permute(u32 a, u32 b, u32 selectors) {
  u32 made = 0;
  for (int n = 0; n < 4; ++n, selectors >>= 4) {
    u32 byte = (u64{b} << 32 | a) >> (selectors & 7) * 8 & 0xff;
    made |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << n * 8;
  }
  return made;
}

// Operations whose low bits depend only on their inputs' low bits, so that one handler serves every type.
Pure any_width(Decoder &d) {
  auto op = d.opcode;
  if (op == "add") return [](u64 a, u64 b) { return a + b; };
  if (op == "sub") return [](u64 a, u64 b) { return a - b; };
  if (op == "neg") return [](u64 a) { return -a; };
  if (op == "and") return [](u64 a, u64 b) { return a & b; };
  if (op == "or") return [](u64 a, u64 b) { return a | b; };
  if (op == "xor") return [](u64 a, u64 b) { return a ^ b; };
  if (op == "not") return [](u64 a) { return ~a; };
  if (op == "shl") return [](u64 a, u32 by) { return by < 64 ? a << by : 0; };
  if (op == "mul" && d.take("lo")) return [](u64 a, u64 b) { return a * b; };
  if (op == "mad" && d.take("lo")) return [](u64 a, u64 b, u64 c) { return a * b + c; };
  if (op == "bfi") {
    return [](u64 field, u64 into, uint8_t start, uint8_t length) {
      return start >= 64 ? into : (into & ~(low_bits(length) << start)) | (field & low_bits(length)) << start;
    };
  }
  return {};
}

template <class T>
Pure of_type(Decoder &d) {
  using Bits = std::make_unsigned_t<T>;
  auto op = d.opcode;
  if (op == "mul" && d.take("hi")) return [](T a, T b) { return high_product(a, b); };
  if (op == "mad" && d.take("hi")) return [](T a, T b, u64 c) { return high_product(a, b) + c; };
  if (op == "mul" && d.take("wide")) return [](T a, T b) { return to_bits(a) * to_bits(b); };
  if (op == "mad" && d.take("wide")) return [](T a, T b, u64 c) { return to_bits(a) * to_bits(b) + c; };
  if (op == "div") return [](T a, T b) { return negates(b) ? -to_bits(a) : to_bits(a / b); };
  if (op == "rem") return [](T a, T b) { return negates(b) ? 0 : a % b; };
  if (op == "min" && d.take("relu")) return [](T a, T b) { return std::max<T>(std::min(a, b), 0); };
  if (op == "max" && d.take("relu")) return [](T a, T b) { return std::max<T>({a, b, 0}); };
  if (op == "min") return [](T a, T b) { return std::min(a, b); };
  if (op == "max") return [](T a, T b) { return std::max(a, b); };
  if (op == "abs") return [](T a) { return a > 0 ? to_bits(a) : -to_bits(a); };
  if (op == "cnot") return [](T a) { return a == 0; };
  if (op == "shr") return [](T a, u32 by) { return by < WIDTH<T> ? a >> by : a >> (WIDTH<T> - 1) >> 1; };
  if (op == "popc") return [](Bits a) { return std::popcount(a); };
  if (op == "clz") return [](Bits a) { return std::countl_zero(a); };
  if (op == "bfe") return [](T a, uint8_t start, uint8_t length) { return extract_field(a, start, length); };
  if (op == "brev") {
    return [](u64 a) {
      u64 made = 0;
      for (u32 n = 0; n < WIDTH<T>; ++n) made = made << 1 | (a >> n & 1);
      return made;
    };
  }
  if (op == "bfind" && std::is_unsigned_v<T>) {
    if (d.take("shiftamt")) return [](Bits a) { return a ? std::countl_zero(a) : -1; };
    return [](Bits a) { return static_cast<int>(std::bit_width(a)) - 1; };
  }
  return {};
}

Pure of_32_bits(Decoder &d) {
  if (d.opcode == "prmt") return [](u32 a, u32 b, u32 selectors) { return permute(a, b, selectors); };
  if (d.opcode == "bmsk" && d.take("clamp")) {
    return [](u32 start, u32 length) { return start < 32 ? low_bits(length) << start : 0; };
  }
  if (d.opcode != "shf") return {};
  auto direction = d.take_any({"l", "r"}), mode = d.take_any({"wrap", "clamp"});
  if (direction.empty() || mode.empty()) return {};
  if (direction == "l") {
    if (mode == "wrap") return [](u32 a, u64 b, u32 by) { return (b << 32 | a) << by % 32 >> 32; };
    return [](u32 a, u64 b, u32 by) { return (b << 32 | a) << std::min(by, 32u) >> 32; };
  }
  if (mode == "wrap") return [](u32 a, u64 b, u32 by) { return (b << 32 | a) >> by % 32; };
  return [](u32 a, u64 b, u32 by) { return (b << 32 | a) >> std::min(by, 32u); };
}

// `dp4a` and `dp2a`: the four bytes or two halves of `a`, times bytes of `b`, added to `c`.
template <class A, class B>
u64 dot(u32 a, u32 b, u64 c) {
  for (u32 n = 0; n * sizeof(A) < 4; ++n) c += to_bits(A(a >> n * WIDTH<A>)) * to_bits(B(b >> n * 8));
  return c;
}

void decode_dot(Decoder &d, Type first) {
  Type second = d.take_type();
  bool halves = d.opcode == "dp2a";
  Register b = d.source(2, second);
  if (halves && d.take_any({"lo", "hi"}) == "hi") b = d.compute([](u32 bytes) { return bytes >> 16; }, b);
  Pure step = with_integer({first.kind, halves ? 2u : 1u}, [&]<class A>(A) -> Pure {
    if (second.kind == Type::SIGNED) return [](u32 x, u32 y, u64 c) { return dot<A, int8_t>(x, y, c); };
    return [](u32 x, u32 y, u64 c) { return dot<A, uint8_t>(x, y, c); };
  });
  d.emit(step.run, {d.result(), d.source(1, first), b, d.source(3, first)});
}

// Its operands are the result, two inputs, and where the carry comes from and goes to.
template <class T, bool SUBTRACTS>
const Instruction *add_with_carry(const Instruction *i, uint64_t *r, Thread &) {
  unsigned __int128 a = from_bits<T>(r[i->at[1]]), b = from_bits<T>(r[i->at[2]]), carry = r[i->at[3]] & 1;
  unsigned __int128 sum = SUBTRACTS ? a - b - carry : a + b + carry;
  r[i->at[0]] = static_cast<u64>(sum);
  r[i->at[4]] = static_cast<u64>(sum >> WIDTH<T>);
  return i + 1;
}

bool decode_carry(Decoder &d, Type type) {
  bool reads = d.opcode == "addc" || d.opcode == "subc" || d.opcode == "madc";
  if (type.size < 4 || (!reads && d.opcode != "add" && d.opcode != "sub" && d.opcode != "mad")) return false;
  bool writes = d.take("cc");
  if (!reads && !writes) return false;
  Register a = d.source(1, type), b = d.source(2, type);
  if (d.opcode.starts_with("mad")) {
    auto half = d.take_any({"lo", "hi"});
    if (half.empty()) refuse("expected .lo or .hi");
    Pure high = with_integer(type, []<class T>(T) -> Pure { return [](T x, T y) { return high_product(x, y); }; });
    a = d.compute(half == "hi" ? high : Pure([](u64 x, u64 y) { return x * y; }), a, b);
    b = d.source(3, type);
  }
  Handler run = type.size == 4 ? add_with_carry<u32, false> : add_with_carry<u64, false>;
  if (d.opcode.starts_with("sub")) run = type.size == 4 ? add_with_carry<u32, true> : add_with_carry<u64, true>;
  d.emit(run, {d.result(), a, b, reads ? Register{CARRY} : d.constant(0), writes ? CARRY : SINK});
  return true;
}

}  // namespace

bool decode_integer(Decoder &d) {
  Type type = d.peek_type();
  if (!type.size || (!type.is_integer() && type.kind != Type::PREDICATE)) return false;
  d.take_type();
  if (d.opcode == "dp4a" || d.opcode == "dp2a") return decode_dot(d, type), true;
  if (decode_carry(d, type)) return true;
  Pure step = any_width(d);
  if (!step.run && type.size == 4) step = of_32_bits(d);
  if (!step.run && type.size > 1) {
    step = with_integer(type, [&]<class T>(T) {
      if constexpr (sizeof(T) > 1) return of_type<T>(d);
      else return Pure();
    });
  }
  if (step.run) d.emit_plain(step, type);
  return step.run;
}

}  // namespace ptx
