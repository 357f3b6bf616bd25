// A file that the assembler reads is an input of the build, however its directive is spelt.
#include "compile/rig.hpp"

using namespace rig;

static const std::string START = ".section .note.GNU-stack,\"\",@progbits\n.section .rodata\n.globl data\ndata:\n";

// C whose `answer` is the digit that the pieces of an asm statement put at `data`.
static std::string in_c(const std::string &pieces, const std::string &macros = "") {
  return macros + "\nextern const char data[];\n__asm__(\".pushsection .rodata\\ndata:\\n\" " + pieces +
         " \"\\n.popsection\");\nint answer(void) { return data[0] - '0'; }\n";
}

// The request for a file under gcc, clang and an external command.
static std::vector<CompileOptions> each_compiler(const std::string &name, const std::vector<std::string> &args = {}) {
  std::vector<CompileOptions> ways(3, file(name, args));
  ways[0].compiler = "gcc", ways[1].compiler = "clang";
  ways[2].command = {"cc", "-shared", "-fPIC", "{source}", "-o", "{output}"};
  for (CompileOptions &options : ways) options.root = check_folder();
  return ways;
}

static void check_follows_the_blob(const CompileOptions &options) {
  for (const char *value : {"1", "2"}) {
    put("blob", value);
    Module module(options);
    CHECK_EQ(*module.symbol<const char>("data"), *value);
  }
}

TEST(the_file_counts_however_c_spells_the_directive) {
  const std::pair<std::string, std::string> spellings[] = {
      {R"(".INCBIN \"blob\"")", ""},
      {R"(".inc" "bin\t\"blob\"")", ""},
      {R"("\056\x69ncbin \"blob\"")", ""},
      {R"(DIRECTIVE(inc, bin) NAME)", "#define DIRECTIVE(a, b) \".\" #a #b\n#define NAME \" \\\"blob\\\"\""},
      {R"(".Include \"outer.inc\"")", ""},
  };
  put("outer.inc", ".incbin \"blob\"\n");
  for (auto &[pieces, macros] : spellings) {
    put("k.c", in_c(pieces, macros));
    for (const CompileOptions &options : each_compiler("k.c")) {
      put("blob", "1");
      CHECK_BUILDS(options, 1, "");
      put("blob", "2");
      CHECK_BUILDS(options, 2, "blob has changed");
    }
  }
}

TEST(the_whole_statement_may_come_from_an_argument) {
  put("k.c", "EMBED;\n");
  for (const CompileOptions &options : each_compiler("k.c", {R"(-DEMBED=asm(".globl data\ndata: .inc" "bin \"blob\""))"})) {
    check_follows_the_blob(options);
  }
}

TEST(neither_the_keyword_nor_the_directive_need_be_spelt_out) {
  put("pasted.c", "#define JOIN(a, b) a##b\n#define TEXT(x) #x\n#define OF(x) TEXT(x)\n"
                  R"(JOIN(__as, m__)(".globl data\ndata: ." OF(JOIN(inc, bin)) " \"blob\"");)");
  put("escaped.cpp", R"(asm(".globl data\ndata: .inc\u0062in \"blob\"");)");
  for (const char *name : {"pasted.c", "escaped.cpp"}) {
    for (const CompileOptions &options : each_compiler(name)) check_follows_the_blob(options);
  }
}

TEST(the_file_counts_in_a_source_that_is_assembly) {
  put("upper.S", START + ".INCBIN \"blob\"\n"), put("lower.s", START + ".IncBin \"blob\"\n");
  put("pasted.S", START + "#define JOIN(a, b) a##b\n.JOIN(inc, bin) \"blob\"\n");
  put("looped.S", START + ".irp end, bin\n.inc\\end \"blob\"\n.endr\n");
  put("passed.S", START + ".macro embed name\n.incbin \"\\name\"\n.endm\nembed blob\n");
  for (const char *name : {"upper.S", "lower.s", "pasted.S", "looped.S", "passed.S"}) {
    for (const CompileOptions &options : each_compiler(name)) check_follows_the_blob(options);
  }
  for (const CompileOptions &options : each_compiler("upper.S")) CHECK(!was_built(Module(options)));
}

TEST(a_file_that_the_assembler_would_find_first_is_watched) {
  put("k.c", in_c(R"(".incbin \"blob\"")")), put("early/nothing", "");
  for (const CompileOptions &options : each_compiler("k.c", {"-Iearly", "-Wa,-Ilate"})) {
    fs::remove(at("blob")), fs::remove(at("early/blob")), put("late/blob", "1");
    CHECK_BUILDS(options, 1, "");
    put("early/blob", "2");
    // Whether -I or -Wa,-I comes first is the compiler's choice.
    CHECK(was_built(Module(options)));
    put("blob", "3");
    CHECK_BUILDS(options, 3, "blob has appeared");
  }
}

TEST(plain_assembly_is_cached_after_one_run_of_the_compiler) {
  CompileOptions options = text("#include <stdio.h>\nint answer(void) { __asm__ volatile(\"\" ::: \"memory\"); return 1; }");
  options.compiler = wrapper();
  CHECK_BUILDS(options, 1, "");
  CHECK_EQ(lines("runs"), 1);
  options.source = "#define NOTHING \"\"\nint answer(void) { __asm__ volatile(NOTHING); return 2; }";
  CHECK_BUILDS(options, 2, "");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
