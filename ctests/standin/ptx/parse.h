// PTX text as a tree. Nothing here knows what an instruction means.
#pragma once

#include "ptx.h"

namespace ptx {

enum class Space { GENERIC, REGISTER, GLOBAL, CONSTANT, SHARED, LOCAL, PARAMETER };

struct Type {
  enum Kind { BITS, UNSIGNED, SIGNED, FLOAT, HALF, BFLOAT, PREDICATE } kind = BITS;
  unsigned size = 0;

  bool is_integer() const { return kind <= SIGNED; }
};

// Both take a word without its dot, and give null for any other word.
const Type *type_named(const std::string &word);
const Space *space_named(const std::string &word);

struct Operand {
  // A list is `{a, b}`, `(a, b)` or `a|b`.
  enum Kind { WORD, ADDRESS, LIST } kind = WORD;
  std::string word;
  // Written after `!` or `-`.
  bool negated = false;
  int64_t offset = 0;
  std::vector<Operand> items;

  bool is_number() const { return kind == WORD && word[0] >= '0' && word[0] <= '9'; }
  // A number's bits, as an operand of that type.
  uint64_t bits(Type type) const;
};

struct Declaration {
  Space space = Space::GENERIC;
  Type type;
  std::string name;
  size_t alignment = 0;
  // 0 for an array whose size the launch gives.
  size_t size = 0;
  // The N of `%r<N>`.
  size_t numbered = 0;
  std::vector<Operand> initial;
};

struct Statement {
  enum Kind { INSTRUCTION, LABEL, DECLARATION, OPEN, CLOSE } kind = INSTRUCTION;
  unsigned line = 0;
  // The opcode with its modifiers, or the label.
  std::string word;
  // Its word is empty if the instruction always runs.
  Operand guard;
  // A label has those of its `.branchtargets`.
  std::vector<Operand> operands;
  Declaration declaration;
};

struct Routine {
  bool is_kernel = false;
  uint64_t max_threads = 1024;
  std::vector<Declaration> results, parameters;
  // With its outer braces.
  std::vector<Statement> body;
};

struct Syntax {
  std::vector<Declaration> variables;
  std::map<std::string, Routine> routines;
};

Syntax parse(const char *text);

[[noreturn]] void refuse(const std::string &why);

}  // namespace ptx
