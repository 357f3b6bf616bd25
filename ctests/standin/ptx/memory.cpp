// Loads, stores and atomics. Each is checked against the one variable or allocation that its address lies in.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "decode.h"

namespace ptx {
namespace {

// The operands of an access. KIND holds the space, whether it writes, and for a vector its size.
enum Slot { VALUE, BASE, OFFSET, ACCESS, KIND };
constexpr Register WRITES = 1 << 8, SIZE_SHIFT = 9;

Space space_of(const Instruction *i) { return static_cast<Space>(i->at[KIND] & (WRITES - 1)); }

[[noreturn, gnu::cold]] void refuse_access(const Instruction *i, uint64_t address, size_t size, Error::Kind kind,
                                           const std::string &why) {
  char text[80];
  std::snprintf(text, sizeof text, "a %s of %zu bytes at %#llx ", i->at[KIND] & WRITES ? "store" : "load", size,
                static_cast<unsigned long long>(address));
  stop(kind, text + why);
}

[[noreturn, gnu::cold]] void out_of_bounds(const Instruction *i, uint64_t address, size_t size, uint64_t offset,
                                           uint64_t limit, const std::string &name) {
  refuse_access(i, address, size, Error::ADDRESS,
                "is out of bounds: offset " + std::to_string(offset) + " of " + std::to_string(limit) + " in " + name);
}

Range allocation_at(const Instruction *i, const Memory &memory, uint64_t address) {
  Space space = space_of(i);
  for (auto &[name, table] : *memory.code.tables) {
    if (address - table.range.address >= table.range.size) continue;
    if (space != Space::GENERIC && space != table.space) stop(Error::ADDRESS, "is in the wrong space for " + name);
    if (table.space == Space::CONSTANT && i->at[KIND] & WRITES) stop(Error::ADDRESS, "is to the constant " + name);
    return table.range;
  }
  if (space != Space::GENERIC && space != Space::GLOBAL) stop(Error::ADDRESS, "is out of bounds of every variable");
  return memory.find(address);
}

// Everything that the quick paths do not accept, whether it is wrong or only new.
[[gnu::noinline]] char *locate_slowly(const Instruction *i, Thread &thread, uint64_t address, size_t size) {
  Memory &memory = *thread.memory;
  Space space = space_of(i);
  if (address % size) refuse_access(i, address, size, Error::ALIGNMENT, "is misaligned");
  if (uint64_t window = address >> WINDOW_BITS; window > 0 && window < memory.variables.size()) {
    const Variable &variable = memory.variables[window];
    uint64_t offset = address - (window << WINDOW_BITS);
    if (offset + size > variable.size) out_of_bounds(i, address, size, offset, variable.size, variable.name);
    // A function's parameter is in local memory once its address is taken.
    bool spilled = space == Space::LOCAL && variable.home == Variable::THREAD;
    if (space != Space::GENERIC && space != variable.space && !spilled) {
      refuse_access(i, address, size, Error::ADDRESS, "is in the wrong space for " + variable.name);
    }
    if (variable.home == Variable::ARGUMENTS && i->at[KIND] & WRITES) {
      refuse_access(i, address, size, Error::ADDRESS, "is to the kernel's parameter " + variable.name);
    }
    return thread.homes[variable.home] + variable.offset + offset;
  }
  Range &range = memory.recent[i->at[ACCESS]];
  try {
    range = allocation_at(i, memory, address);
  } catch (const Error &error) {
    refuse_access(i, address, size, error.kind, error.what);
  }
  uint64_t offset = address - range.address;
  if (offset + size > range.size) out_of_bounds(i, address, size, offset, range.size, "its allocation");
  return range.bytes + offset;
}

template <bool WINDOWED>
[[gnu::always_inline]] inline char *locate(const Instruction *i, const uint64_t *r, Thread &thread, size_t size) {
  uint64_t address = r[i->at[BASE]] + static_cast<int32_t>(i->at[OFFSET]);
  Memory &memory = *thread.memory;
  if constexpr (WINDOWED) {
    // A shared address may be in a 32-bit register.
    if (space_of(i) == Space::SHARED) address = static_cast<uint32_t>(address);
    uint64_t window = address >> WINDOW_BITS, offset = address - (window << WINDOW_BITS);
    const Variable &variable = memory.variables[window < memory.variables.size() ? window : 0];
    bool allowed = variable.space == space_of(i) && (variable.home != Variable::ARGUMENTS || !(i->at[KIND] & WRITES));
    if (allowed && offset + size <= variable.size && !(address & (size - 1))) [[likely]] {
      return thread.homes[variable.home] + variable.offset + offset;
    }
  } else {
    const Range &range = memory.recent[i->at[ACCESS]];
    uint64_t offset = address - range.address;
    if (offset < range.size && offset + size <= range.size && !(address & (size - 1))) [[likely]] {
      return range.bytes + offset;
    }
  }
  return locate_slowly(i, thread, address, size);
}

template <class T>
T read(const char *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T, bool WINDOWED>
const Instruction *load_one(const Instruction *i, uint64_t *r, Thread &thread) {
  r[i->at[VALUE]] = to_bits(read<T>(locate<WINDOWED>(i, r, thread, sizeof(T))));
  return i + 1;
}

template <size_t SIZE, bool WINDOWED>
const Instruction *store_one(const Instruction *i, uint64_t *r, Thread &thread) {
  std::memcpy(locate<WINDOWED>(i, r, thread, SIZE), &r[i->at[VALUE]], SIZE);
  return i + 1;
}

// Checks a whole vector or an atomic's target, and leaves the host's pointer for the steps that follow.
template <bool WINDOWED>
const Instruction *find_bytes(const Instruction *i, uint64_t *r, Thread &thread) {
  r[i->at[VALUE]] = reinterpret_cast<uintptr_t>(locate<WINDOWED>(i, r, thread, i->at[KIND] >> SIZE_SHIFT));
  return i + 1;
}

template <class T, bool STORES>
const Instruction *move_element(const Instruction *i, uint64_t *r, Thread &) {
  char *bytes = reinterpret_cast<char *>(r[i->at[BASE]]) + i->at[OFFSET];
  if (STORES) std::memcpy(bytes, &r[i->at[VALUE]], sizeof(T));
  else r[i->at[VALUE]] = to_bits(read<T>(bytes));
  return i + 1;
}

// Kernels of other streams run on other threads, so this must be atomic on the host too.
template <class T, class Update>
Handler atomic(Update) {
  return [](const Instruction *i, uint64_t *r, Thread &) {
    std::atomic_ref<T> target(*reinterpret_cast<T *>(r[i->at[1]]));
    T old = target.load(), b = from_bits<T>(r[i->at[2]]), c = from_bits<T>(r[i->at[3]]);
    while (!target.compare_exchange_weak(old, static_cast<T>(Update{}(old, b, c)))) {
    }
    r[i->at[0]] = to_bits(old);
    return i + 1;
  };
}

template <class T>
Handler integer_atomic(std::string_view op) {
  if (op == "add") return atomic<T>([](T a, T b, T) { return to_bits(a) + to_bits(b); });
  if (op == "min") return atomic<T>([](T a, T b, T) { return std::min(a, b); });
  if (op == "max") return atomic<T>([](T a, T b, T) { return std::max(a, b); });
  if (op == "and") return atomic<T>([](T a, T b, T) { return a & b; });
  if (op == "or") return atomic<T>([](T a, T b, T) { return a | b; });
  if (op == "xor") return atomic<T>([](T a, T b, T) { return a ^ b; });
  if (op == "inc") return atomic<T>([](T a, T b, T) { return a >= b ? 0 : a + 1; });
  if (op == "dec") return atomic<T>([](T a, T b, T) { return a == 0 || a > b ? b : a - 1; });
  if (op == "exch") return atomic<T>([](T, T b, T) { return b; });
  return atomic<T>([](T a, T b, T c) { return a == b ? c : a; });
}

float without_subnormal(float a) { return std::fpclassify(a) == FP_SUBNORMAL ? std::copysign(0.f, a) : a; }

Handler atomic_handler(std::string_view op, Type type, Space space) {
  if (type.kind == Type::FLOAT && op == "add") {
    if (type.size == 8) return atomic<double>([](double a, double b, double) { return a + b; });
    if (space == Space::SHARED) return atomic<float>([](float a, float b, float) { return a + b; });
    return atomic<float>(
        [](float a, float b, float) { return without_subnormal(without_subnormal(a) + without_subnormal(b)); });
  }
  if (op.empty() || !type.is_integer() || type.size < (op == "cas" ? 2 : 4)) refuse("unknown atomic operation");
  if (type.size == 2) return atomic<uint16_t>([](uint16_t a, uint16_t b, uint16_t c) { return a == b ? c : a; });
  if (type.kind == Type::SIGNED) return type.size == 4 ? integer_atomic<int32_t>(op) : integer_atomic<int64_t>(op);
  return type.size == 4 ? integer_atomic<uint32_t>(op) : integer_atomic<uint64_t>(op);
}

bool is_windowed(Space space) { return space == Space::SHARED || space == Space::LOCAL || space == Space::PARAMETER; }

std::array<Register, 5> access(Decoder &d, Register value, const Operand &address, Space space, bool writes, size_t size) {
  Register base = d.base(address);
  auto offset = static_cast<int32_t>(address.offset);
  if (offset != address.offset) refuse("the offset does not fit 32 bits");
  auto kind = static_cast<Register>(static_cast<Register>(space) | (writes ? WRITES : 0) | size << SIZE_SHIFT);
  return {value, base, static_cast<Register>(offset), d.new_access(), kind};
}

Register checked_pointer(Decoder &d, const Operand &address, Space space, bool writes, size_t size) {
  Register pointer = d.temporary();
  d.emit(is_windowed(space) ? find_bytes<true> : find_bytes<false>, access(d, pointer, address, space, writes, size));
  return pointer;
}

// A block's threads take turns, so every order that these ask for already holds.
void take_ordering(Decoder &d) {
  d.take_any({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  d.take_any({"cta", "gpu", "gl", "sys"});
}

void load_or_store(Decoder &d, bool stores) {
  take_ordering(d);
  if (!stores) d.take("nc");
  d.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  Space space = d.take_space();
  Type type = d.take_type();
  auto vector = d.take_any({"v2", "v4", "v8"});
  const Operand &address = d.operand(!stores), &values = d.operand(stores);
  auto value = [&](const Operand &operand) { return stores ? d.source(operand, type) : d.result(operand); };
  if (vector.empty()) {
    Handler run = with_integer(type, [&]<class T>(T) -> Handler {
      if (stores) return is_windowed(space) ? store_one<sizeof(T), true> : store_one<sizeof(T), false>;
      return is_windowed(space) ? load_one<T, true> : load_one<T, false>;
    });
    Register only = value(values.items.size() == 1 ? values.items[0] : values);
    return d.emit(run, access(d, only, address, space, stores, type.size));
  }
  Register count = vector[1] - '0';
  if (values.items.size() != count) refuse("the vector has the wrong length");
  Register pointer = checked_pointer(d, address, space, stores, count * type.size);
  Handler run = with_integer(type, [&]<class T>(T) -> Handler { return stores ? move_element<T, true> : move_element<T, false>; });
  for (Register n = 0; n < count; ++n) d.emit(run, {value(values.items[n]), pointer, n * type.size});
}

void update(Decoder &d, bool has_result) {
  take_ordering(d);
  Space space = d.take_space();
  Type type = d.take_type();
  auto op = d.take_any({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  Handler run = atomic_handler(op, type, space);
  Register pointer = checked_pointer(d, d.operand(has_result), space, true, type.size);
  d.emit(run, {has_result ? d.result() : SINK, pointer, d.source(has_result + 1, type), op == "cas" ? d.source(3, type) : 0});
}

}  // namespace

bool decode_memory(Decoder &d) {
  if (d.opcode == "ld" || d.opcode == "ldu" || d.opcode == "st") {
    load_or_store(d, d.opcode == "st");
  } else if (d.opcode == "atom" || d.opcode == "red") {
    update(d, d.opcode == "atom");
  } else if (d.opcode == "cvta") {
    // An address is the same in every space. One that is in the wrong space is caught when it is used.
    d.take("to"), d.take_space();
    d.emit_move(d.result(), d.source(1, d.take_type()));
  } else if (d.opcode == "membar" || d.opcode == "fence") {
    take_ordering(d);
    d.emit([](const Instruction *i, uint64_t *, Thread &) {
      std::atomic_thread_fence(std::memory_order_seq_cst);
      return i + 1;
    });
  } else {
    return false;
  }
  return true;
}

}  // namespace ptx
