// Turns a kernel's statements into instructions. One statement may give several: `.ftz`, `.sat`, a rounding mode and
// a guard each become steps around a plain operation.
#pragma once

#include <initializer_list>
#include <string_view>
#include <unordered_map>

#include "machine.h"

namespace ptx {

constexpr Type PRED{Type::PREDICATE, 1}, U32{Type::UNSIGNED, 4}, U64{Type::UNSIGNED, 8};

class Decoder {
 public:
  Decoder(const Syntax &syntax, std::shared_ptr<Tables> tables);

  Kernel kernel(const std::string &name);

  // The statement in hand. Each modifier must be taken, or the statement is refused.
  std::string_view opcode;
  bool take(std::string_view modifier);
  // The modifier that was there, or an empty one.
  std::string_view take_any(std::initializer_list<std::string_view> modifiers);
  Type take_type();
  Space take_space();
  // The type that take_type would give, or one of size 0.
  Type peek_type() const;
  size_t operand_count() const { return statement_->operands.size(); }
  // Each operand must be asked for, too.
  const Operand &operand(size_t index);

  Register source(const Operand &operand, Type type);
  Register source(size_t index, Type type) { return source(operand(index), type); }
  Register result(const Operand &operand);
  Register result(size_t index = 0) { return result(operand(index)); }
  // The two results of `a|b`. Without a second, it is SINK.
  std::pair<Register, Register> result_pair();
  // The register or variable's address inside brackets, without the offset.
  Register base(const Operand &address);
  Register constant(uint64_t bits);
  Register temporary();
  Register new_access() { return static_cast<Register>(code_->access_count++); }

  void emit(Handler run, std::array<Register, 5> at = {});
  // Emits into a new register.
  Register compute(Pure step, Register a, Register b = 0, Register c = 0);
  // Emits with the statement's own result and inputs.
  void emit_plain(Pure step, Type type);
  void emit_move(Register to, Register from);

 private:
  struct Symbol {
    enum Kind { REGISTER, VARIABLE, LABEL } kind;
    // A register's index, a variable's address or a label's number.
    uint64_t value;
    const Statement *label = nullptr;
  };

  struct Callee {
    size_t label;
    Register return_address;
    std::vector<uint64_t> results, parameters;
    std::vector<std::string> calls;
  };

  uint64_t declare_variable(const Declaration &declared, Variable::Home home);
  void declare(const Declaration &declared);
  const Symbol &find(const std::string &name);
  const Symbol &find(const Operand &operand, Symbol::Kind kind);
  void open_scope(const Statement *open);
  void routine(const std::string &name);
  void instruction(const Statement &statement);
  void refuse_recursion(const std::string &name, size_t depth);

  // In flow.cpp.
  bool decode_flow();
  size_t new_label();
  void place(size_t label) { labels_[label] = code_->instructions.size(); }
  void jump(size_t label);
  void jump_if(const Operand &predicate, bool wanted, size_t label);
  Callee &callee(const std::string &name);
  void call();
  void copy_variables(const Operand &list, const std::vector<uint64_t> &theirs, bool inward);
  void emit_return();

  const Syntax &syntax_;
  std::shared_ptr<Code> code_ = std::make_shared<Code>();
  Kernel kernel_;
  std::vector<std::unordered_map<std::string, Symbol>> scopes_;
  std::unordered_map<uint64_t, Register> constants_;
  std::vector<size_t> labels_, jumps_;
  // The kernel is among them.
  std::map<std::string, Callee> callees_;
  std::vector<std::string> undecoded_;
  std::string routine_;

  const Statement *statement_ = nullptr;
  std::vector<std::string> modifiers_;
  size_t operands_used_ = 0;
};

// Each decodes the statement if its opcode is one of theirs.
bool decode_move(Decoder &d);
bool decode_integer(Decoder &d);
bool decode_float(Decoder &d);
bool decode_convert(Decoder &d);
bool decode_memory(Decoder &d);
bool decode_meeting(Decoder &d);

// Steps that arithmetic and conversions share. They are in float.cpp.
Register flushed(Decoder &d, Register value, Type type);
Register saturated(Decoder &d, Register value, Type type);
// Emits the instruction under "rn", "rz", "rm" or "rp". No mode is "rn".
void emit_rounded(Decoder &d, std::string_view mode, Handler run, std::array<Register, 5> at);

}  // namespace ptx
