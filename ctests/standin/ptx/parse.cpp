#include "parse.h"

#include <bit>
#include <cctype>
#include <cstdlib>
#include <cstring>

namespace ptx {
namespace {

class Parser {
 public:
  explicit Parser(const char *text) : rest_(text) { advance(); }

  Syntax module() {
    try {
      while (!token_.empty()) directive();
    } catch (const Error &error) {
      refuse("line " + std::to_string(line_) + ": " + error.what);
    }
    return std::move(syntax_);
  }

 private:
  static bool in_word(char c) { return c && (std::isalnum(static_cast<unsigned char>(c)) || std::strchr("._$%", c)); }

  void skip_past(const char *closer) {
    while (*rest_ && std::strncmp(rest_, closer, std::strlen(closer)) != 0) line_ += *rest_++ == '\n';
    if (*rest_ && *closer != '\n') rest_ += std::strlen(closer);
  }

  void advance() {
    for (;;) {
      if (std::isspace(static_cast<unsigned char>(*rest_))) {
        line_ += *rest_++ == '\n';
      } else if (rest_[0] == '/' && (rest_[1] == '/' || rest_[1] == '*')) {
        rest_ += 2;
        skip_past(rest_[-1] == '/' ? "\n" : "*/");
      } else {
        break;
      }
    }
    const char *start = rest_;
    while (in_word(*rest_) || (rest_[0] == ':' && rest_[1] == ':')) rest_ += *rest_ == ':' ? 2 : 1;
    if (rest_ == start && *rest_ && *rest_++ == '"') skip_past("\"");
    token_.assign(start, rest_);
  }

  bool take(const char *token) { return token_ == token && (advance(), true); }

  void expect(const char *token) {
    if (!take(token)) refuse(std::string("expected ") + token + " before \"" + token_ + '"');
  }

  std::string word() {
    if (!in_word(token_[0])) refuse("expected a word before \"" + token_ + '"');
    std::string word = std::move(token_);
    advance();
    return word;
  }

  uint64_t number() { return single().bits({Type::UNSIGNED, 8}); }

  // Line information and hints mean nothing to an interpreter.
  bool skip_annotation() {
    if (take(".pragma")) {
      while (!token_.empty() && !take(";")) advance();
    } else if (token_ == ".loc" || token_ == ".file" || token_ == ".section") {
      skip_past(token_ == ".section" ? "}" : "\n");
      advance();
    } else {
      return false;
    }
    return true;
  }

  Operand single() {
    Operand operand;
    operand.negated = take("!") || take("-");
    operand.word = word();
    if (operand.word == "generic" && take("(")) operand.word = word(), expect(")");
    if (take("+") || token_ == "-") operand.offset = static_cast<int64_t>(number());
    return operand;
  }

  std::vector<Operand> operands_until(const char *closer) {
    std::vector<Operand> items;
    while (!take(closer)) {
      if (!items.empty()) expect(",");
      items.push_back(operand());
    }
    return items;
  }

  Operand operand() {
    Operand made;
    if (take("[")) {
      made = single();
      made.kind = Operand::ADDRESS;
      expect("]");
      return made;
    }
    if (take("{")) {
      made.items = operands_until("}");
    } else if (take("(")) {
      made.items = operands_until(")");
    } else {
      Operand first = single();
      if (!take("|")) return first;
      made.items = {first, single()};
    }
    made.kind = Operand::LIST;
    return made;
  }

  // Inline assembly may run the words together, as in `.reg.b32`.
  Declaration attributes() {
    Declaration made;
    bool of_pointee = false;
    while (token_[0] == '.') {
      std::string words = word();
      for (size_t start = 1, end; start < words.size(); start = end + 1) {
        end = std::min(words.find('.', start), words.size());
        std::string name = words.substr(start, end - start);
        if (name == "ptr") {
          of_pointee = true;
        } else if (name == "align") {
          size_t alignment = number();
          if (!of_pointee) made.alignment = alignment;
        } else if (auto space = space_named(name)) {
          if (!of_pointee) made.space = *space;
        } else if (auto type = type_named(name)) {
          made.type = *type;
        } else {
          refuse("unknown directive ." + name);
        }
      }
    }
    if (made.space == Space::GENERIC || !made.type.size) refuse("expected a declaration before \"" + token_ + '"');
    if (!made.alignment) made.alignment = made.type.size;
    return made;
  }

  Declaration declarator(Declaration made) {
    made.name = word();
    made.size = made.type.size;
    if (take("<")) made.numbered = number(), expect(">");
    while (take("[")) made.size *= token_ == "]" ? 0 : number(), expect("]");
    if (take("=")) made.initial = take("{") ? operands_until("}") : std::vector{single()};
    if (!made.size) made.size = made.initial.size() * made.type.size;
    return made;
  }

  std::vector<Declaration> declarations() {
    Declaration common = attributes();
    std::vector<Declaration> made;
    do made.push_back(declarator(common));
    while (take(","));
    expect(";");
    return made;
  }

  std::vector<Declaration> parameters() {
    std::vector<Declaration> made;
    if (!take("(")) return made;
    while (!take(")")) {
      if (!made.empty()) expect(",");
      made.push_back(declarator(attributes()));
      if (made.back().space != Space::PARAMETER) refuse("a parameter must be in .param");
    }
    return made;
  }

  std::vector<Statement> body() {
    std::vector<Statement> made;
    if (token_ != "{") expect("{");
    for (int depth = 0; made.empty() || depth > 0;) {
      if (skip_annotation()) continue;
      Statement next;
      next.line = line_;
      if (take("{")) {
        next.kind = Statement::OPEN, ++depth;
      } else if (take("}")) {
        next.kind = Statement::CLOSE, --depth;
      } else if (token_[0] == '.') {
        next.kind = Statement::DECLARATION;
        for (Declaration &declared : declarations()) next.declaration = std::move(declared), made.push_back(next);
        continue;
      } else {
        if (take("@")) next.guard = single();
        next.word = word();
        if (take(":")) next.kind = Statement::LABEL;
        if (next.kind == Statement::INSTRUCTION || take(".branchtargets")) next.operands = operands_until(";");
      }
      made.push_back(std::move(next));
    }
    return made;
  }

  void routine(bool is_kernel) {
    Routine made;
    made.is_kernel = is_kernel;
    made.results = parameters();
    std::string name = word();
    made.parameters = parameters();
    for (;;) {
      if (take(".maxntid")) {
        for (made.max_threads = number(); take(",");) made.max_threads *= number();
      } else if (take(".minnctapersm") || take(".maxnreg")) {
        number();
      } else if (!take(".noreturn") && !skip_annotation()) {
        break;
      }
    }
    if (take(";")) return;
    made.body = body();
    syntax_.routines[name] = std::move(made);
  }

  void directive() {
    if (skip_annotation() || take(".visible") || take(".extern") || take(".weak")) return;
    if (take(".version") || take(".target")) {
      do word();
      while (take(","));
    } else if (take(".address_size")) {
      expect("64");
    } else if (token_ == ".entry" || token_ == ".func") {
      routine(word() == ".entry");
    } else {
      for (Declaration &declared : declarations()) syntax_.variables.push_back(std::move(declared));
    }
  }

  const char *rest_;
  unsigned line_ = 1;
  std::string token_;
  Syntax syntax_;
};

template <class T, size_t N>
const T *look_up(const std::pair<const char *, T> (&table)[N], const std::string &word) {
  for (auto &[name, value] : table) {
    if (word == name) return &value;
  }
  return nullptr;
}

}  // namespace

const Type *type_named(const std::string &word) {
  using enum Type::Kind;
  static constexpr std::pair<const char *, Type> TYPES[] = {
      {"b32", {BITS, 4}},    {"b64", {BITS, 8}},     {"b16", {BITS, 2}},     {"b8", {BITS, 1}},
      {"s32", {SIGNED, 4}},  {"s64", {SIGNED, 8}},   {"s16", {SIGNED, 2}},   {"s8", {SIGNED, 1}},
      {"u8", {UNSIGNED, 1}}, {"u16", {UNSIGNED, 2}}, {"u32", {UNSIGNED, 4}}, {"u64", {UNSIGNED, 8}},
      {"f32", {FLOAT, 4}},   {"f64", {FLOAT, 8}},    {"f16", {HALF, 2}},     {"bf16", {BFLOAT, 2}},
      {"pred", {PREDICATE, 1}}};
  return look_up(TYPES, word);
}

const Space *space_named(const std::string &word) {
  using enum Space;
  static constexpr std::pair<const char *, Space> SPACES[] = {
      {"reg", REGISTER}, {"global", GLOBAL},   {"const", CONSTANT},         {"shared", SHARED},
      {"local", LOCAL},  {"param", PARAMETER}, {"param::entry", PARAMETER}, {"param::func", PARAMETER},
      {"shared::cta", SHARED}};
  return look_up(SPACES, word);
}

uint64_t Operand::bits(Type type) const {
  if (!is_number()) refuse("expected a number, not \"" + word + '"');
  char *end = nullptr;
  char prefix = word[0] == '0' ? static_cast<char>(std::tolower(word[1])) : '\0';
  bool exact = prefix == 'f' || prefix == 'd';
  uint64_t whole = exact ? std::strtoull(word.c_str() + 2, &end, 16) : std::strtoull(word.c_str(), &end, 0);
  if (exact && !negated && type.size == (prefix == 'f' ? 4 : 8) && !*end) return whole;
  if (!exact && type.kind != Type::FLOAT && (!*end || !std::strcmp(end, "U"))) return negated ? -whole : whole;
  double real = prefix == 'f' ? std::bit_cast<float>(static_cast<uint32_t>(whole))
                : exact       ? std::bit_cast<double>(whole)
                              : std::strtod(word.c_str(), &end);
  if (*end || type.kind != Type::FLOAT) refuse("the number " + word + " does not suit its type");
  if (negated) real = -real;
  return type.size == 4 ? std::bit_cast<uint32_t>(static_cast<float>(real)) : std::bit_cast<uint64_t>(real);
}

Syntax parse(const char *text) { return Parser(text).module(); }

void refuse(const std::string &why) { throw Error{Error::INVALID, why}; }

}  // namespace ptx
