#include "decode.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace ptx {
namespace {

size_t round_up(size_t size, size_t alignment) { return (size + alignment - 1) / alignment * alignment; }

std::shared_ptr<Tables> make_tables(const Syntax &syntax) {
  auto tables = std::make_shared<Tables>();
  for (const Declaration &declared : syntax.variables) {
    if (declared.space == Space::SHARED) continue;
    if (declared.space != Space::GLOBAL && declared.space != Space::CONSTANT) refuse(declared.name + " needs a function");
    if (declared.initial.size() * declared.type.size > declared.size) refuse(declared.name + " has too many values");
    Table &table = (*tables)[declared.name];
    table.space = declared.space;
    table.storage.resize(declared.size + declared.alignment);
    uint64_t address = round_up(reinterpret_cast<uintptr_t>(table.storage.data()), declared.alignment);
    table.range = {address, declared.size, reinterpret_cast<char *>(address)};
    char *next = table.range.bytes;
    for (const Operand &item : declared.initial) {
      auto named = tables->find(item.word);
      uint64_t bits = named == tables->end() ? item.bits(declared.type) : named->second.range.address + item.offset;
      std::memcpy(next, &bits, declared.type.size);
      next += declared.type.size;
    }
  }
  return tables;
}

uint64_t nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

Decoder::Decoder(const Syntax &syntax, std::shared_ptr<Tables> tables) : syntax_(syntax), scopes_(1) {
  code_->tables = std::move(tables);
  auto &names = scopes_[0];
  for (auto [name, first] : {std::pair{"%tid.", TID}, {"%ntid.", NTID}, {"%ctaid.", CTAID}, {"%nctaid.", NCTAID}}) {
    for (Register axis = 0; axis < 3; ++axis) names[std::string(name) + "xyz"[axis]] = {Symbol::REGISTER, first + axis};
  }
  names["%laneid"] = {Symbol::REGISTER, LANE};
  names["%warpid"] = {Symbol::REGISTER, WARP};
  names["_"] = {Symbol::REGISTER, SINK};
  names["WARP_SZ"] = {Symbol::REGISTER, constant(32)};
  for (auto &[name, table] : *code_->tables) names[name] = {Symbol::VARIABLE, table.range.address};
}

Kernel Decoder::kernel(const std::string &name) {
  kernel_.max_threads = syntax_.routines.at(name).max_threads;
  callee(name);
  while (!undecoded_.empty()) {
    routine_ = std::move(undecoded_.back());
    undecoded_.pop_back();
    routine(routine_);
  }
  refuse_recursion(name, 0);
  for (size_t index : jumps_) {
    Register &target = code_->instructions[index].at[0];
    target = static_cast<Register>(labels_[target] - index);
  }
  kernel_.code = code_;
  return kernel_;
}

void Decoder::refuse_recursion(const std::string &name, size_t depth) {
  if (depth > callees_.size()) refuse(name + " is reached by recursion, which is not interpreted");
  for (const std::string &called : callees_.at(name).calls) refuse_recursion(called, depth + 1);
}

uint64_t Decoder::declare_variable(const Declaration &declared, Variable::Home home) {
  if (declared.size >> (WINDOW_BITS - 1)) refuse(declared.name + " is too large");
  if (code_->variables.size() == MAX_VARIABLES) refuse("the kernel has too many variables");
  size_t &used = home == Variable::ARGUMENTS ? kernel_.parameter_bytes
                 : home == Variable::BLOCK   ? kernel_.shared_bytes
                                             : code_->thread_bytes;
  size_t offset = round_up(used, declared.alignment);
  bool dynamic = home == Variable::BLOCK && declared.size == 0;
  if (!dynamic) used = offset + declared.size;
  if (home == Variable::ARGUMENTS) kernel_.parameters.push_back({offset, declared.size});
  code_->variables.push_back({declared.space, home, dynamic, offset, declared.size, declared.name});
  return (code_->variables.size() - 1) << WINDOW_BITS;
}

void Decoder::declare(const Declaration &declared) {
  auto &names = scopes_.back();
  if (declared.space == Space::GLOBAL || declared.space == Space::CONSTANT) refuse("a table must be outside functions");
  if (declared.space != Space::REGISTER) {
    auto home = declared.space == Space::SHARED ? Variable::BLOCK : Variable::THREAD;
    names[declared.name] = {Symbol::VARIABLE, declare_variable(declared, home)};
    return;
  }
  if (!declared.numbered) names[declared.name] = {Symbol::REGISTER, temporary()};
  for (size_t n = 0; n < declared.numbered; ++n) names[declared.name + std::to_string(n)] = {Symbol::REGISTER, temporary()};
}

const Decoder::Symbol &Decoder::find(const std::string &name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (auto found = scope->find(name); found != scope->end()) return found->second;
  }
  // A module's shared variable takes room only in the kernels that use it.
  for (const Declaration &declared : syntax_.variables) {
    if (declared.name == name) return scopes_[0][name] = {Symbol::VARIABLE, declare_variable(declared, Variable::BLOCK)};
  }
  refuse("unknown name \"" + name + '"');
}

const Decoder::Symbol &Decoder::find(const Operand &operand, Symbol::Kind kind) {
  if (operand.kind != Operand::WORD || find(operand.word).kind != kind) refuse("an operand is of the wrong kind");
  return find(operand.word);
}

// A label can be used before its place, anywhere within its braces.
void Decoder::open_scope(const Statement *open) {
  auto &names = scopes_.emplace_back();
  for (int depth = 1; depth > 0;) {
    ++open;
    depth += (open->kind == Statement::OPEN) - (open->kind == Statement::CLOSE);
    if (depth == 1 && open->kind == Statement::LABEL) names[open->word] = {Symbol::LABEL, new_label(), open};
  }
}

void Decoder::routine(const std::string &name) {
  const Routine &routine = syntax_.routines.at(name);
  const Callee &self = callees_.at(name);
  auto &names = scopes_.emplace_back();
  for (size_t n = 0; n < self.results.size(); ++n) names[routine.results[n].name] = {Symbol::VARIABLE, self.results[n]};
  for (size_t n = 0; n < self.parameters.size(); ++n) {
    names[routine.parameters[n].name] = {Symbol::VARIABLE, self.parameters[n]};
  }
  place(self.label);
  for (const Statement &statement : routine.body) {
    statement_ = &statement;
    try {
      if (statement.kind == Statement::OPEN) open_scope(&statement);
      if (statement.kind == Statement::CLOSE) scopes_.pop_back();
      if (statement.kind == Statement::LABEL) place(find(statement.word).value);
      if (statement.kind == Statement::DECLARATION) declare(statement.declaration);
      if (statement.kind == Statement::INSTRUCTION) instruction(statement);
    } catch (const Error &error) {
      refuse("line " + std::to_string(statement.line) + ", " + statement.word + ": " + error.what);
    }
  }
  emit_return();
  scopes_.pop_back();
}

void Decoder::instruction(const Statement &statement) {
  const std::string &word = statement.word;
  opcode = std::string_view(word).substr(0, word.find('.'));
  modifiers_.clear();
  for (size_t start = opcode.size() + 1; start <= word.size(); start += modifiers_.back().size() + 1) {
    modifiers_.push_back(word.substr(start, word.find('.', start) - start));
  }
  operands_used_ = 0;

  // A branch tests its own guard.
  bool guarded = !statement.guard.word.empty() && opcode != "bra";
  size_t after = guarded ? new_label() : 0;
  if (guarded) jump_if(statement.guard, false, after);
  bool known = decode_flow() || decode_move(*this) || decode_memory(*this) || decode_convert(*this) ||
               decode_meeting(*this) || decode_float(*this) || decode_integer(*this);
  if (!known) refuse("unknown opcode, or one that is unknown for this type");
  if (!modifiers_.empty()) refuse("unknown modifier ." + modifiers_[0]);
  if (operands_used_ < operand_count()) refuse("too many operands");
  if (guarded) place(after);
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  return found != modifiers_.end() && (modifiers_.erase(found), true);
}

std::string_view Decoder::take_any(std::initializer_list<std::string_view> modifiers) {
  for (std::string_view modifier : modifiers) {
    if (take(modifier)) return modifier;
  }
  return {};
}

Type Decoder::peek_type() const {
  for (const std::string &modifier : modifiers_) {
    if (auto type = type_named(modifier)) return *type;
  }
  return {};
}

Type Decoder::take_type() {
  for (const std::string &modifier : modifiers_) {
    if (auto type = type_named(modifier)) return take(modifier), *type;
  }
  refuse("the type is missing or unknown");
}

Space Decoder::take_space() {
  for (const std::string &modifier : modifiers_) {
    if (auto space = space_named(modifier)) return take(modifier), *space;
  }
  return Space::GENERIC;
}

const Operand &Decoder::operand(size_t index) {
  if (index >= operand_count()) refuse("too few operands");
  operands_used_ = std::max(operands_used_, index + 1);
  return statement_->operands[index];
}

Register Decoder::source(const Operand &operand, Type type) {
  if (operand.kind != Operand::WORD) refuse("an operand is of the wrong kind");
  if (operand.is_number()) return constant(operand.bits(type));
  if (operand.word == "%globaltimer" || operand.word == "%clock64" || operand.word == "%clock") {
    return compute([] { return nanoseconds(); }, 0);
  }
  if (find(operand.word).kind == Symbol::VARIABLE) return constant(find(operand.word).value + operand.offset);
  auto value = static_cast<Register>(find(operand, Symbol::REGISTER).value);
  if (operand.offset || (operand.negated && type.kind != Type::PREDICATE)) refuse("an operand is an expression");
  return operand.negated ? compute([](bool a) { return !a; }, value) : value;
}

Register Decoder::result(const Operand &operand) {
  auto index = static_cast<Register>(find(operand, Symbol::REGISTER).value);
  if (index < SINK) refuse(operand.word + " cannot be written");
  return index;
}

std::pair<Register, Register> Decoder::result_pair() {
  auto &items = operand(0).items;
  if (items.size() == 2) return {result(items[0]), result(items[1])};
  return {result(), SINK};
}

Register Decoder::base(const Operand &address) {
  if (address.kind != Operand::ADDRESS) refuse("expected an address in brackets");
  Operand word;
  word.word = address.word;
  return source(word, U64);
}

Register Decoder::constant(uint64_t bits) {
  auto [found, added] = constants_.emplace(bits, code_->registers.size());
  if (added) code_->registers.push_back(bits);
  return found->second;
}

Register Decoder::temporary() {
  code_->registers.push_back(POISON);
  return static_cast<Register>(code_->registers.size() - 1);
}

void Decoder::emit(Handler run, std::array<Register, 5> at) { code_->instructions.push_back({run, at, statement_->line}); }

Register Decoder::compute(Pure step, Register a, Register b, Register c) {
  Register made = temporary();
  emit(step.run, {made, a, b, c});
  return made;
}

void Decoder::emit_plain(Pure step, Type type) {
  std::array<Register, 5> at{result()};
  for (size_t n = 1; n <= step.inputs; ++n) at[n] = source(n, type);
  emit(step.run, at);
}

void Decoder::emit_move(Register to, Register from) {
  emit(Pure([](uint64_t a) { return a; }).run, {to, from});
}

std::map<std::string, Kernel> load(const char *text) {
  Syntax syntax = parse(text);
  auto tables = make_tables(syntax);
  std::map<std::string, Kernel> kernels;
  for (auto &[name, routine] : syntax.routines) {
    if (routine.is_kernel) kernels[name] = Decoder(syntax, tables).kernel(name);
  }
  return kernels;
}

}  // namespace ptx
