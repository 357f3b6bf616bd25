// Loading a module, a library or a plug-in leaves the floating-point environment of every thread as it was.
#include <cfenv>

#include "compile/rig.hpp"

using namespace rig;

// Changes all that it can of its thread's environment.
static const std::string SPOIL = R"(
#include <fenv.h>
static void spoil(void) {
  fesetround(FE_UPWARD);
#ifdef __x86_64__
  unsigned short single_precision = 0x087f;
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
  __asm__ volatile("fldcw %0" : : "m"(single_precision));
#endif
}
)";
static const std::string SPOIL_ON_LOAD = SPOIL + "__attribute__((constructor, destructor)) static void both(void) { spoil(); }\n";

static void check_unspoilt(int rounding = FE_TONEAREST) {
  volatile double subnormal = 1e-310;
  volatile long double one = 1, small = 0x1p-60L;
  CHECK_EQ(fegetround(), rounding);
  CHECK(subnormal * 2 * 1e300 > 1e-11 && one + small - one == small);
}

static std::string library(const std::string &name, const std::string &source) {
  CompileOptions options = text(source);
  options.args = {"-lm", "-I" PACKAGE_DIR "/include"}, options.flags = STOKER_COMPILE_LOAD_LATER;
  return put(name, std::string(Module(options).image()));
}

TEST(a_fast_math_module_does_not_flush_the_hosts_subnormals) {
  CompileOptions options = text("int answer(void) { return 1; }");
  options.compiler = "gcc", options.args = {"-ffast-math"};
  CHECK_BUILDS(options, 1, "");
  check_unspoilt();
}

TEST(the_host_keeps_its_own_choice_through_a_load_and_an_unload) {
  CompileOptions options = text(SPOIL_ON_LOAD);
  options.args = {"-lm"};
  fesetround(FE_DOWNWARD);
  Module module(options);
  check_unspoilt(FE_DOWNWARD);
  module.release();
  check_unspoilt(FE_DOWNWARD);
}

TEST(an_indirect_functions_resolver_changes_nothing) {
  CompileOptions options = text(SPOIL + "static int one(void) { return 1; }\nstatic void *choose(void) { spoil(); return one; }\n"
                                        "int answer(void) __attribute__((ifunc(\"choose\")));");
  options.args = {"-lm"};
  CHECK_EQ(answer(Module(options)), 1);
  check_unspoilt();
}

TEST(a_preloaded_library_changes_nothing) {
  CHECK_OK(stoker_library_preload(library("spoils.so", SPOIL_ON_LOAD).c_str()));
  check_unspoilt();
}

TEST(a_plugin_changes_nothing_when_it_loads_starts_or_allocates) {
  std::string plugin = library("spoils.so", "#define stoker_plugin_entry example_entry\n"
                                            "#include \"" CHECKOUT "/examples/plugin/example.c\"\n"
                                            "#undef stoker_plugin_entry\n" + SPOIL_ON_LOAD + R"(
static stoker_status spoiling_start(uint32_t *count) { return spoil(), start(count); }
static stoker_status spoiling_allocate(uint32_t device, size_t size, void **at) { return spoil(), allocate(device, size, at); }
const stoker_plugin *stoker_plugin_entry(void) {
  static stoker_plugin table;
  spoil(), table = *example_entry(), table.start = spoiling_start, table.allocate = spoiling_allocate;
  return &table;
})");
  CHECK_OK(stoker_plugin_load(plugin.c_str(), nullptr));
  check_unspoilt();
  stoker::Stream stream("example0");
  stoker::Buffer buffer(stream, 64);
  check_unspoilt();
}

int main(int argc, char **argv) { return check_main(argc, argv); }
