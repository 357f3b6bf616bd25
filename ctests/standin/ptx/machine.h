// Decoded code, and the state on which it runs.
//
// Every operand is an index into a thread's registers, which also hold the code's constants. A register's bits above
// its declared width are arbitrary, so a handler reads no more than its type has; a predicate is the lowest bit.
#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "parse.h"

namespace ptx {

struct Instruction;
struct Thread;

using Register = uint32_t;
// Gives the next instruction, or null once the thread has exited or waits.
using Handler = const Instruction *(*)(const Instruction *, uint64_t *registers, Thread &);

struct Instruction {
  Handler run;
  // The result first, where there is one. A jump has its distance first.
  std::array<Register, 5> at;
  unsigned line;
};

// The first registers of every thread. An index and a size have three each.
enum Fixed : Register { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANE = 12, WARP, CARRY, SINK, FIXED_COUNT };

// A float made of these bytes is a NaN, which spreads to every result that it touches.
constexpr int POISON_BYTE = 0xff;
constexpr uint64_t POISON = ~uint64_t{0};

// A shared, local or parameter variable. The Nth has the addresses from N << WINDOW_BITS, in its own space and as
// generic ones, so that running off its end never reaches a neighbour.
struct Variable {
  enum Home { ARGUMENTS, BLOCK, THREAD };

  Space space = Space::GENERIC;
  Home home = THREAD;
  bool dynamic = false;
  size_t offset = 0, size = 0;
  std::string name;
};
constexpr unsigned WINDOW_BITS = 20;
constexpr size_t MAX_VARIABLES = 4096;

// A module's `.global` or `.const` variable. Its address is that of its bytes.
struct Table {
  Space space;
  std::vector<char> storage;
  Range range;
};
using Tables = std::map<std::string, Table>;

// A kernel with the functions that it calls. None is recursive, so each has registers and variables to itself.
struct Code {
  std::vector<Instruction> instructions;
  std::vector<uint64_t> registers = std::vector<uint64_t>(FIXED_COUNT);
  // The first is empty, for null pointers.
  std::vector<Variable> variables = std::vector<Variable>(1);
  size_t thread_bytes = 0;
  size_t access_count = 0;
  std::shared_ptr<Tables> tables;
};

// What the threads of a running kernel share.
struct Memory {
  const Code &code;
  const FindMemory &find;
  std::vector<Variable> variables;
  // The allocation that each load or store used last.
  std::vector<Range> recent;
};

// The result of a warp's shuffle or vote: the lanes that took part, and each one's value.
struct WarpExchange {
  uint32_t lanes = 0;
  std::array<uint64_t, 32> values;
};

struct Thread {
  enum State { EXITED, READY, AT_BARRIER, AT_WARP } state = EXITED;
  const Instruction *next = nullptr;
  std::vector<uint64_t> registers;
  std::vector<char> own;
  // Indexed by Variable::Home.
  std::array<char *, 3> homes;
  Memory *memory = nullptr;

  // The value that it gives to the barrier or to its warp, and the lanes that it waits for.
  uint64_t offered = 0;
  uint32_t mask = 0;
  // What it receives from them.
  uint32_t barrier_count = 0;
  WarpExchange exchange;
};

[[noreturn]] void stop(Error::Kind kind, const std::string &why);

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, bool>) return bits & 1;
  else if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  else if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
  else return static_cast<T>(bits);
}

// Extends an integer as its sign says, which is what PTX does for a register that is wider than the type.
template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>) return std::bit_cast<uint64_t>(value);
  else return static_cast<uint64_t>(value);
}

template <class Function, class... Inputs, size_t... N>
Handler pure_handler(std::index_sequence<N...>) {
  return [](const Instruction *i, uint64_t *r, Thread &) {
    r[i->at[0]] = to_bits(Function{}(from_bits<Inputs>(r[i->at[N + 1]])...));
    return i + 1;
  };
}

// An instruction that only computes, and how many inputs it has.
struct Pure {
  Pure() = default;

  // From a lambda without captures, whose parameters' types say how to read the registers.
  template <class Function>
  Pure(Function) : Pure(&Function::operator()) {}

  Handler run = nullptr;
  size_t inputs = 0;

 private:
  template <class Function, class Result, class... Inputs>
  Pure(Result (Function::*)(Inputs...) const)
      : run(pure_handler<Function, Inputs...>(std::index_sequence_for<Inputs...>{})), inputs(sizeof...(Inputs)) {}
};

// Calls `choose` with a value of the C++ type that matches an integer type's size and sign.
template <class Choose>
auto with_integer(Type type, Choose choose) {
  bool is_signed = type.kind == Type::SIGNED;
  if (type.size == 1) return is_signed ? choose(int8_t{}) : choose(uint8_t{});
  if (type.size == 2) return is_signed ? choose(int16_t{}) : choose(uint16_t{});
  if (type.size == 4) return is_signed ? choose(int32_t{}) : choose(uint32_t{});
  return is_signed ? choose(int64_t{}) : choose(uint64_t{});
}

}  // namespace ptx
