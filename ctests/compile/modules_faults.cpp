// Modules for the CPU: odd sources, loading, targets, bad arguments, and a machine that misbehaves.
#include <sched.h>
#include <sys/mount.h>

#include "compile/rig.hpp"

using namespace rig;

static const std::string ANSWER = "int answer(void) { return 42; }\n";

TEST(odd_paths_and_line_ends_are_only_text) {
  const std::string folder = "a b'c\"d$(touch x);#e=f";
  fs::create_directory(at("t m'p"));
  setenv("TMPDIR", at("t m'p").c_str(), 1);
  for (const char *compiler : {"gcc", "clang"}) {
    put(folder + "/-k 1.c", "\xef\xbb\xbf#include \"my $v#.h\"\r\nint answer(void) { \\\r\n return V; }\r\n");
    put(folder + "/-inc/my $v#.h", "\xef\xbb\xbf#define V 1\r\n");
    CompileOptions options;
    options.root = at(folder), options.path = "-k 1.c", options.args = {"-I", "-inc"};
    options.compiler = script("my tools/c c", std::string("exec ") + compiler + " \"$@\"");
    CHECK_BUILDS(options, 1, "");
    put(folder + "/-inc/my $v#.h", "#define V 2\r\n");
    CHECK_BUILDS(options, 2, "has changed");
  }
}

TEST(cpp_is_known_by_name_compiler_or_argument_and_modules_share_no_statics) {
  const std::string source = "#include <string>\ninline int &count() { static int n; return n; }\n"
                             "extern \"C\" int answer() { return std::stoi(std::to_string(++count())); }\n";
  CompileOptions named = text(source), by_compiler = named, by_argument = named;
  named.name = "k.cpp", by_compiler.compiler = "g++", by_argument.compiler = "gcc", by_argument.args = {"-x", "c++"};
  std::vector<Module> modules;
  for (const CompileOptions &options : {named, by_compiler, by_argument}) {
    CHECK_EQ(answer(modules.emplace_back(options)), 1);
    CHECK_HITS(options, 1);
  }
  CHECK_EQ(answer(modules[0]), 2);
}

TEST(each_module_is_its_own_and_leaves_nothing_open) {
  auto count = [](const char *folder) { return std::distance(fs::directory_iterator(folder), {}); };
  Module first(text("int answer(void) { return 1; }")), second(text("int answer(void) { return 2; }"));
  auto descriptors = count("/proc/self/fd");
  for (int i = 0; i < 100; i++) CHECK_HITS(text("int answer(void) { return " + std::to_string(i % 2 + 1) + "; }"), i % 2 + 1);
  CHECK(answer(first) == 1 && answer(second) == 2 && count("/proc/self/fd") == descriptors);
  first.release(), second.release();
  CHECK(!has(contents("/proc/self/maps"), "stoker-module"));
}

TEST(only_its_own_symbols_are_found_and_its_own_functions_are_called) {
  Module module(text("#include <stdio.h>\nint getpid(void) { return -5; } int answer(void) { puts(\"\"); return getpid(); }"));
  CHECK_EQ(answer(module), -5);
  CHECK_THROWS(module.symbol("puts"), STOKER_E_NOT_FOUND, "no symbol \"puts\"");
  CHECK_THROWS(module.kernel("answer"), STOKER_E_UNSUPPORTED, "call its symbol");
}

TEST(loading_can_wait_for_the_first_symbol) {
  CompileOptions options = text("#include <stdlib.h>\n__attribute__((constructor)) void f(void) { setenv(\"LOADED\", \"\", 1); }" + ANSWER);
  options.flags = STOKER_COMPILE_LOAD_LATER;
  Module module(options);
  CHECK(!getenv("LOADED") && answer(module) == 42 && getenv("LOADED"));
}

TEST(a_noexec_cache_folder_works) {
  fs::create_directory(at("noexec"));
  if ((unshare(CLONE_NEWNS) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount(at("noexec").c_str(), at("noexec").c_str(), nullptr, MS_BIND, nullptr) != 0 ||
      mount(nullptr, at("noexec").c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_NOEXEC, nullptr) != 0) {
    puts("not run: this user cannot have a mount namespace");
    return;
  }
  setenv("STOKER_CACHE", at("noexec/cache").c_str(), 1), setenv("TMPDIR", at("noexec").c_str(), 1);
  finish(start([] { CHECK_BUILDS(text(ANSWER), 42, ""); }));
  setenv("STOKER_FAULT", "sys.memory_library.memfd:1", 1);
  CHECK_REFUSED(text(ANSWER), STOKER_E_COMPILE, "TMPDIR is noexec");
}

TEST(without_files_in_memory_a_module_is_loaded_from_a_temporary_one) {
  setenv("STOKER_FAULT", "sys.memory_library.memfd:38", 1);
  CHECK_BUILDS(text(ANSWER), 42, "");
}

TEST(native_is_keyed_by_the_processor_even_behind_a_wrapper) {
  CompileOptions generic = text(ANSWER), by_argument = generic, by_target = generic, by_wrapper = generic;
  by_argument.args = {"-march=native"}, by_target.target = "native";
  by_wrapper.compiler = script("wrapper", "exec cc -march=native \"$@\"");
  finish(start([&] { for (const auto &options : {generic, by_argument, by_target, by_wrapper}) CHECK_BUILDS(options, 42, ""); }));
  setenv("STOKER_FAULT", "compile.processor:skip", 1);
  CHECK_HITS(generic, 42);
  CHECK_BUILDS(by_argument, 42, "the target changed");
  CHECK_BUILDS(by_wrapper, 42, "processor");
  CHECK(was_built(Module(by_target)));
}

#ifdef __x86_64__
TEST(of_several_targets_the_best_that_the_processor_runs_is_loaded) {
  CompileOptions options = text("int answer(void) {\n#ifdef __SSE4_2__\nreturn 2;\n#endif\nreturn 1; }");
  options.target = "x86-64, x86-64-v2";
  finish(start([&] {
    CHECK_BUILDS(options, 2, "");
    CHECK(Module(options).image("x86-64") != Module(options).image());
  }));
  // This processor has no features at all.
  setenv("STOKER_FAULT", "compile.processor:skip", 1);
  CHECK_HITS(options, 1);
  options.target = "x86-64-v2";
  CHECK_THROWS(answer(Module(options)), STOKER_E_UNAVAILABLE, "runs none of its targets");
}
#endif

TEST(where_locks_do_not_work_every_result_is_still_whole) {
  for (const char *fault : {"sys.file.exclusion:skip", "sys.file.lock:37"}) {
    setenv("STOKER_FAULT", fault, 1);
    CompileOptions options = text(ANSWER + "/* " + fault + " */");
    options.compiler = wrapper("sleep 0.2");
    finish(start_many(4, [&](int) { CHECK_EQ(answer(Module(options)), 42); }));
    finish(start([&] { CHECK_HITS(options, 42); }));
  }
  CHECK(lines("runs") > 2);
}

TEST(a_lost_exit_code_is_judged_by_the_output) {
  setenv("STOKER_FAULT", "process.pidfd:38", 1);
  signal(SIGCHLD, SIG_IGN);
  CHECK_BUILDS(text(ANSWER), 42, "");
  CHECK_REFUSED(text("nonsense"), STOKER_E_COMPILE, "nonsense");
  CompileOptions copy = text("bytes");
  copy.command = {"cp", "{source}", "{output}"};
  CHECK_CONTAINS(Module(copy).describe().c_str(), "exit code was lost");
}

TEST(a_thread_or_process_that_cannot_start_is_an_error_that_a_retry_mends) {
  setenv("STOKER_FAULT", "sys.thread:11:1,sys.spawn:11:1", 1);
  CHECK_REFUSED(text(ANSWER), STOKER_E_IO, "cannot start a thread");
  CHECK_REFUSED(text(ANSWER), STOKER_E_COMPILE, "cannot run");
  CHECK_BUILDS(text(ANSWER), 42, "");
}

TEST(a_failed_read_during_a_build_or_a_hit_never_hides_a_change) {
  CompileOptions options = file("k.c", {"-I" + at("1"), "-I" + at("2")});
  put("k.c", "#include <v.h>\n"), put("1/nothing", ""), put("2/v.h", "old");
  options.command = {script("tool", "cd \"$HERE\"; cat 1/v.h 2/v.h >\"$2\" 2>/dev/null; exit 0"), "{source}", "{output}"};
  int round = 0;
  setenv("STOKER_LOG", "off", 1);
  for (const char *site : {"sys.file.stat", "sys.file.open", "sys.file.read"}) {
    for (int call = 1; call <= 40; call++) {
      setenv("STOKER_CACHE", at("cache" + std::to_string(round++)).c_str(), 1);
      put("2/v.h", "old"), fs::remove(at("1/v.h"));
      finish(start([&] {
        setenv("STOKER_FAULT", (site + (":5:" + std::to_string(call))).c_str(), 1);
        try { Module{options}; } catch (const stoker::Error &) {}
      }));
      put("2/v.h", "new");
      finish(start([&] { CHECK(Module(options).image() == "new"); }));
    }
  }
}

TEST(the_fixed_fields_alone_make_a_request) {
  struct { size_t struct_size; const char *path, *source, *compiler, *const *args; size_t arg_count; const char *device; stoker_cache cache; }
      first = {sizeof first, nullptr, ANSWER.c_str(), nullptr, nullptr, 0, "cpu0", 0};
  static_assert(sizeof first == offsetof(stoker_compile_options, name));
  stoker_module module = 0;
  void *address = nullptr;
  CHECK_OK(stoker_compile(reinterpret_cast<stoker_compile_options *>(&first), STOKER_FOREVER, &module));
  CHECK_ERROR(stoker_module_symbol(module, nullptr, &address), STOKER_E_ARGUMENT, "name is NULL");
  CHECK_ERROR(stoker_module_symbol(module, "answer", nullptr), STOKER_E_ARGUMENT, "address is NULL");
  CHECK_OK(stoker_module_symbol(module, "answer", &address));
  CHECK_EQ(reinterpret_cast<int (*)()>(address)(), 42);
  CHECK_OK(stoker_release(module));
  CHECK_STATUS(stoker_module_symbol(module, "answer", &address), STOKER_E_HANDLE);
}

TEST(bad_options_are_refused_and_nothing_is_written) {
  static const char *null_word[] = {nullptr}, *word[] = {"=x"}, *half[] = {"cp", "{source}"};
  static const stoker_compile_header escaping[] = {{"../v.h", ""}}, twice[] = {{"v.h", ""}, {"v.h", ""}}, no_text[] = {{"v.h", nullptr}};
  auto refused = [](stoker_status status, const char *part, void (*spoil)(stoker_compile_options &)) {
    stoker_compile_options options{};
    options.struct_size = sizeof options, options.source = ANSWER.c_str();
    spoil(options);
    stoker_module module = 7;
    CHECK_ERROR(stoker_compile(&options, STOKER_FOREVER, &module), status, part);
    CHECK_EQ(module, 7);
  };
  refused(STOKER_E_ARGUMENT, "struct_size", [](auto &o) { o.struct_size = 0; });
  refused(STOKER_E_ARGUMENT, "path or source", [](auto &o) { o.source = nullptr; });
  refused(STOKER_E_ARGUMENT, "path or source", [](auto &o) { o.path = "k.c"; });
  refused(STOKER_E_ARGUMENT, "does not name a file", [](auto &o) { o.source = nullptr, o.path = ""; });
  refused(STOKER_E_IO, "not a file", [](auto &o) { o.source = nullptr, o.path = check_folder(); });
  refused(STOKER_E_ARGUMENT, "args is NULL", [](auto &o) { o.arg_count = 1; });
  refused(STOKER_E_ARGUMENT, "args[0] is NULL", [](auto &o) { o.args = null_word, o.arg_count = 1; });
  refused(STOKER_E_LIMIT, "the most is", [](auto &o) { o.args = word, o.arg_count = SIZE_MAX; });
  refused(STOKER_E_ARGUMENT, "not a device", [](auto &o) { o.device = "7"; });
  refused(STOKER_E_HANDLE, "cache", [](auto &o) { o.cache = 12345; });
  refused(STOKER_E_ARGUMENT, "without folders", [](auto &o) { o.name = "../k.c"; });
  refused(STOKER_E_ARGUMENT, "relative name", [](auto &o) { o.headers = escaping, o.header_count = 1; });
  refused(STOKER_E_ARGUMENT, "two headers", [](auto &o) { o.headers = twice, o.header_count = 2; });
  refused(STOKER_E_ARGUMENT, "is NULL", [](auto &o) { o.headers = no_text, o.header_count = 1; });
  refused(STOKER_E_ARGUMENT, "NVRTC alone", [](auto &o) { o.name_expressions = word, o.name_expression_count = 1; });
  refused(STOKER_E_ARGUMENT, "list of targets", [](auto &o) { o.target = "a,,b"; });
  refused(STOKER_E_ARGUMENT, "no {output}", [](auto &o) { o.command = half, o.command_count = 2; });
  refused(STOKER_E_ARGUMENT, "no command", [](auto &o) { o.version_command = word, o.version_command_count = 1; });
  refused(STOKER_E_ARGUMENT, "NAME=VALUE", [](auto &o) { o.environment = word, o.environment_count = 1; });
  refused(STOKER_E_ARGUMENT, "limit_ms", [](auto &o) { o.limit_ms = -2; });
  refused(STOKER_E_ARGUMENT, "flags", [](auto &o) { o.flags = 1ULL << 40; });
  refused(STOKER_E_COMPILE, "/no/such", [](auto &o) { o.root = "/no/such"; });
  CHECK_ERROR(stoker_compile(nullptr, 0, nullptr), STOKER_E_ARGUMENT, "options is NULL");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
