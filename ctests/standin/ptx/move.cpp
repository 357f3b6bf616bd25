// Moves, selections and comparisons, for every type.
#include "decode.h"

namespace ptx {
namespace {

// `mov.b64 a, {low, high}` and its reverse.
void move_parts(Decoder &d, Type type, bool packs) {
  auto &parts = d.operand(packs).items;
  if ((parts.size() != 2 && parts.size() != 4) || parts.size() > type.size) refuse("the vector does not suit the type");
  Type part{Type::BITS, type.size / static_cast<unsigned>(parts.size())};
  Register whole = packs ? d.source(parts[0], part) : d.source(1, type);
  for (size_t n = packs; n < parts.size(); ++n) {
    Register shift = d.constant(n * part.size * 8);
    if (packs) {
      Pure join = [](uint64_t low, uint64_t high, uint64_t at) { return (low & ~(~uint64_t{0} << at)) | high << at; };
      Register joined = n + 1 == parts.size() ? d.result() : d.temporary();
      d.emit(join.run, {joined, whole, d.source(parts[n], part), shift});
      whole = joined;
    } else if (parts[n].word != "_") {
      d.emit(Pure([](uint64_t a, uint64_t at) { return a >> at; }).run, {d.result(parts[n]), whole, shift});
    }
  }
}

enum Relation : uint64_t { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// The relations under which the comparison holds.
uint64_t take_comparison(Decoder &d, Type type) {
  static constexpr const char *NAMES[] = {"",    "lt",  "eq",  "le",  "gt",  "ne",  "ge", "num",
                                          "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"};
  for (uint64_t relations = LESS; relations < (type.kind == Type::FLOAT ? 15 : 7); ++relations) {
    if (d.take(NAMES[relations])) return relations;
  }
  if (type.kind == Type::UNSIGNED) {
    if (d.take("lo")) return LESS;
    if (d.take("ls")) return LESS | EQUAL;
    if (d.take("hi")) return GREATER;
    if (d.take("hs")) return GREATER | EQUAL;
  }
  refuse("unknown comparison");
}

template <class T>
Pure comparison(T) {
  return [](T a, T b, uint64_t relations) {
    unsigned found = (a < b) * LESS | (a == b) * EQUAL | (a > b) * GREATER;
    if constexpr (std::is_floating_point_v<T>) found |= !found * UNORDERED;
    return (relations & found) != 0;
  };
}

// Emits `setp`'s two results, of which the second may be SINK.
void compare(Decoder &d, Type type, Register holds, Register fails) {
  if (!type.is_integer() && type.kind != Type::FLOAT) refuse("this type cannot be compared");
  Pure test = type.is_integer() ? with_integer(type, [](auto zero) { return comparison(zero); })
              : type.size == 4  ? comparison(0.f)
                                : comparison(0.);
  Register relations = d.constant(take_comparison(d, type)), a = d.source(1, type), b = d.source(2, type);
  if (type.kind == Type::FLOAT && d.take("ftz")) a = flushed(d, a, type), b = flushed(d, b, type);
  auto logic = d.take_any({"and", "or", "xor"});
  if (logic.empty() && fails == SINK) return d.emit(test.run, {holds, a, b, relations});

  Pure combine = [](bool p, bool q) { return p && q; };
  if (logic == "or") combine = [](bool p, bool q) { return p || q; };
  if (logic == "xor") combine = [](bool p, bool q) { return p != q; };
  Register other = logic.empty() ? d.constant(1) : d.compute([](bool p) { return p; }, d.source(3, PRED));
  Register plain = d.compute(test, a, b, relations);
  d.emit(combine.run, {holds, plain, other});
  d.emit(combine.run, {fails, d.compute([](bool p) { return !p; }, plain), other});
}

}  // namespace

bool decode_move(Decoder &d) {
  Pure select = [](uint64_t a, uint64_t b, bool first) { return first ? a : b; };
  if (d.opcode == "mov") {
    Type type = d.take_type();
    bool packs = d.operand(1).kind == Operand::LIST;
    if (packs || d.operand(0).kind == Operand::LIST) return move_parts(d, type, packs), true;
    d.emit_move(d.result(), d.source(1, type));
  } else if (d.opcode == "selp") {
    Type type = d.take_type();
    d.emit(select.run, {d.result(), d.source(1, type), d.source(2, type), d.source(3, PRED)});
  } else if (d.opcode == "setp") {
    auto [holds, fails] = d.result_pair();
    compare(d, d.take_type(), holds, fails);
  } else if (d.opcode == "set") {
    Type type = d.take_type();
    if (type.size != 4) refuse("the result must have 32 bits");
    Register holds = d.temporary(), truth = d.constant(type.is_integer() ? ~uint64_t{0} : to_bits(1.f));
    compare(d, d.take_type(), holds, SINK);
    d.emit(select.run, {d.result(), truth, d.constant(0), holds});
  } else {
    return false;
  }
  return true;
}

}  // namespace ptx
