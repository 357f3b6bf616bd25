// Branches, calls and returns.
#include <algorithm>
#include <cstring>

#include "decode.h"

namespace ptx {
namespace {

const Instruction *target_of(const Instruction *i) { return i + static_cast<int32_t>(i->at[0]); }

template <bool WANTED>
const Instruction *branch_if(const Instruction *i, uint64_t *r, Thread &) {
  if (from_bits<bool>(r[i->at[1]]) != WANTED) return i + 1;
  // Keeps this a branch, which the host predicts, where a conditional move would stall every later instruction.
  asm volatile("");
  return target_of(i);
}

const Instruction *end_thread(const Instruction *, uint64_t *, Thread &thread) {
  thread.state = Thread::EXITED;
  return nullptr;
}

// A jump to each target follows.
const Instruction *branch_by_index(const Instruction *i, uint64_t *r, Thread &) {
  auto index = from_bits<uint32_t>(r[i->at[0]]);
  if (index >= i->at[1]) stop(Error::EXECUTION, "the index of a branch is out of range");
  return i + 1 + index;
}

}  // namespace

size_t Decoder::new_label() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

void Decoder::jump(size_t label) {
  jumps_.push_back(code_->instructions.size());
  emit([](const Instruction *i, uint64_t *, Thread &) { return target_of(i); }, {static_cast<Register>(label)});
}

void Decoder::jump_if(const Operand &predicate, bool wanted, size_t label) {
  auto tested = static_cast<Register>(find(predicate, Symbol::REGISTER).value);
  jumps_.push_back(code_->instructions.size());
  emit(wanted != predicate.negated ? branch_if<true> : branch_if<false>, {static_cast<Register>(label), tested});
}

Decoder::Callee &Decoder::callee(const std::string &name) {
  if (auto found = callees_.find(name); found != callees_.end()) return found->second;
  auto found = syntax_.routines.find(name);
  if (found == syntax_.routines.end()) refuse("the module has no function \"" + name + '"');
  const Routine &routine = found->second;
  if (routine.is_kernel && !callees_.empty()) refuse("a kernel cannot be called");
  Callee made{new_label(), temporary(), {}, {}, {}};
  auto home = routine.is_kernel ? Variable::ARGUMENTS : Variable::THREAD;
  for (auto &declared : routine.results) made.results.push_back(declare_variable(declared, home));
  for (auto &declared : routine.parameters) made.parameters.push_back(declare_variable(declared, home));
  undecoded_.push_back(name);
  return callees_[name] = std::move(made);
}

void Decoder::copy_variables(const Operand &list, const std::vector<uint64_t> &theirs, bool inward) {
  if (list.items.size() != theirs.size()) refuse("the call does not match the function");
  for (size_t n = 0; n < theirs.size(); ++n) {
    uint64_t window = find(list.items[n], Symbol::VARIABLE).value >> WINDOW_BITS;
    const Variable *to = &code_->variables[theirs[n] >> WINDOW_BITS];
    const Variable *from = &code_->variables[window < code_->variables.size() ? window : 0];
    if (from->home != Variable::THREAD || from->size != to->size) refuse("the call does not match the function");
    if (!inward) std::swap(to, from);
    Handler copy = [](const Instruction *i, uint64_t *, Thread &thread) {
      std::memmove(&thread.own[i->at[0]], &thread.own[i->at[1]], i->at[2]);
      return i + 1;
    };
    emit(copy, {static_cast<Register>(to->offset), static_cast<Register>(from->offset), static_cast<Register>(to->size)});
  }
}

void Decoder::call() {
  const Operand none;
  size_t index = operand(0).kind == Operand::LIST;
  const std::string &name = operand(index).word;
  const Callee &called = callee(name);
  auto &calls = callees_.at(routine_).calls;
  if (std::find(calls.begin(), calls.end(), name) == calls.end()) calls.push_back(name);
  copy_variables(index + 1 < operand_count() ? operand(index + 1) : none, called.parameters, true);
  Handler link = [](const Instruction *i, uint64_t *r, Thread &) {
    r[i->at[0]] = reinterpret_cast<uintptr_t>(i + 2);
    return i + 1;
  };
  emit(link, {called.return_address});
  jump(called.label);
  copy_variables(index ? operand(0) : none, called.results, false);
}

void Decoder::emit_return() {
  if (syntax_.routines.at(routine_).is_kernel) return emit(end_thread);
  emit([](const Instruction *i, uint64_t *r, Thread &) { return reinterpret_cast<const Instruction *>(r[i->at[0]]); },
       {callees_.at(routine_).return_address});
}

bool Decoder::decode_flow() {
  if (opcode == "bra") {
    size_t label = find(operand(0), Symbol::LABEL).value;
    statement_->guard.word.empty() ? jump(label) : jump_if(statement_->guard, true, label);
  } else if (opcode == "brx" && take("idx")) {
    auto &targets = find(operand(1), Symbol::LABEL).label->operands;
    emit(branch_by_index, {source(0, U32), static_cast<Register>(targets.size())});
    for (const Operand &target : targets) jump(find(target, Symbol::LABEL).value);
  } else if (opcode == "call") {
    call();
  } else if (opcode == "ret") {
    emit_return();
  } else if (opcode == "exit") {
    emit(end_thread);
  } else if (opcode == "trap") {
    emit([](const Instruction *, uint64_t *, Thread &) -> const Instruction * { stop(Error::EXECUTION, "it trapped"); });
  } else {
    return false;
  }
  take("uni");
  return true;
}

}  // namespace ptx
