// One builder among many, and what happens when it or its compiler misbehaves.
#include <sys/resource.h>

#include <thread>

#include "compile/rig.hpp"

using namespace rig;

static CompileOptions by(const std::string &compiler, int value = 42) {
  CompileOptions options = text("int answer(void) { return " + std::to_string(value) + "; }");
  options.compiler = compiler;
  return options;
}

static pid_t first_compiler() { return std::stoi(contents("runs")); }

TEST(eight_cold_processes_run_one_compiler_and_say_whom_they_wait_for) {
  log_to_file();
  CompileOptions options = by(wrapper(AWAIT_GO));
  pid_t builder = start([&] { CHECK(was_built(Module(options))); });
  EVENTUALLY(lines("runs") == 1);
  std::vector<pid_t> waiters = start_many(7, [&](int) { CHECK_HITS(options, 42); });
  EVENTUALLY(logged("waiting for process " + std::to_string(builder)) == 7);
  // A slow builder keeps its lock.
  check_sleep_ms(1500);
  put("go", "");
  finish(builder), finish(waiters);
  CHECK_EQ(lines("runs"), 1);
}

TEST(threads_share_one_build) {
  CompileOptions options = by(wrapper("sleep 0.1"));
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; i++) threads.emplace_back([&] { CHECK_EQ(answer(Module(options)), 42); });
  for (std::thread &thread : threads) thread.join();
  CHECK_EQ(lines("runs"), 1);
}

TEST(a_timeout_ends_only_the_wait_and_a_retry_rejoins) {
  CompileOptions options = by(wrapper(AWAIT_GO));
  CHECK(!Module::compile(options, 0ms));
  CHECK_CONTAINS(stoker_last_error(), "still being compiled");
  EVENTUALLY(lines("runs") == 1);
  CHECK(!Module::compile(options, 30ms));
  put("go", "");
  EVENTUALLY(Module::compile(options, 0ms));
  CHECK_EQ(lines("runs"), 1);
}

TEST(a_caller_that_only_polls_still_gets_the_failure) {
  CompileOptions options = by(wrapper("sleep 0.1; echo no luck; exit 3"));
  std::string said = failure(STOKER_E_COMPILE, [&] { EVENTUALLY(Module::compile(options, 0ms)); });
  CHECK_CONTAINS(said.c_str(), "no luck");
  CHECK_EQ(lines("runs"), 1);
}

TEST(a_retry_does_not_take_a_build_whose_header_has_changed_since) {
  stoker::Cache nowhere(at("empty") + "?read_only");
  put("k.c", "#include \"v.h\"\nint answer(void) { return V; }"), put("v.h", "#define V 1\n");
  CompileOptions options = file("k.c");
  options.cache = nowhere.get();
  log_to_file();
  CHECK(!Module::compile(options, 0ms));
  EVENTUALLY(logged("compiled ") == 1);
  put("v.h", "#define V 2\n");
  CHECK_EQ(answer(Module(options)), 2);
}

TEST(releasing_the_cache_ends_the_wait) {
  stoker::Cache cache;
  CompileOptions options = by(wrapper(AWAIT_GO));
  options.cache = cache.get();
  std::thread waiter([&] { CHECK_REFUSED(options, STOKER_CLOSED, ""); });
  EVENTUALLY(lines("runs") == 1);
  cache.release();
  waiter.join();
  put("go", "");
}

TEST(a_killed_builder_is_replaced_and_its_compiler_goes_with_it) {
  log_to_file();
  CompileOptions options = by(wrapper("[ -e \"$HERE/go\" ] || { sleep 600 & echo $! >\"$HERE/helper\"; wait; }"));
  pid_t builder = start([&] { Module{options}; });
  EVENTUALLY(lines("helper") == 1);
  std::vector<pid_t> waiters = start_many(7, [&](int) { CHECK_EQ(answer(Module(options)), 42); });
  EVENTUALLY(logged("waiting for process") == 7);
  put("go", "");
  kill(builder, SIGKILL);
  finish(waiters);
  CHECK_EQ(lines("runs"), 2);
  EVENTUALLY(is_gone(first_compiler()) && is_gone(std::stoi(contents("helper"))));
}

TEST(an_orphan_that_escapes_and_writes_late_spoils_nothing) {
  put("wrong.c", "int answer(void) { return 0; }");
  script("orphan", "touch \"$HERE/escaped\"\n" + AWAIT_GO + "\ncc -shared \"$HERE/wrong.c\" -o \"$1\"; touch \"$HERE/done\"");
  CompileOptions options = by(wrapper("for output; do :; done\n[ -e \"$HERE/escaped\" ] || { setsid \"$HERE/orphan\" \"$output\" & wait; }"));
  pid_t builder = start([&] { Module{options}; });
  EVENTUALLY(fs::exists(at("escaped")));
  kill(builder, SIGKILL);
  CHECK_BUILDS(options, 42, "");
  put("go", "");
  EVENTUALLY(fs::exists(at("done")));
  finish(start([&] { CHECK_HITS(options, 42); }));
}

TEST(a_forked_child_neither_frees_nor_prolongs_the_build_and_can_compile) {
  CompileOptions options = by(wrapper(AWAIT_GO));
  Module inherited(by("", 1));
  CHECK_OK(stoker_flag_set("COMPILE_JOBS", "2"));
  pid_t builder = start([&] {
    CHECK(!Module::compile(options, 0ms));
    EVENTUALLY(lines("runs") == 1);
    finish(start([&] {
      failure(STOKER_E_FORKED, [&] { answer(inherited); });
      CHECK_BUILDS(by("", 2), 2, "");
    }));
    start([] { pause(); });
    put("forked", "");
    pause();
  });
  EVENTUALLY(fs::exists(at("forked")));
  CHECK(!Module::compile(options, 200ms));
  CHECK(lines("runs") == 1 && !is_gone(first_compiler()));
  kill(builder, SIGKILL);
  EVENTUALLY(lines("runs") == 2 && is_gone(first_compiler()));
  put("go", "");
  CHECK_EQ(answer(Module(options)), 42);
}

TEST(the_job_limit_holds_across_processes) {
  setenv("STOKER_COMPILE_JOBS", "2", 1);
  std::string tool = script("tool", "echo + >>\"$HERE/events\"; sleep 0.03; cp \"$1\" \"$2\"; echo - >>\"$HERE/events\"");
  finish(start_many(8, [&](int rank) {
    std::vector<CompileOptions> requests;
    for (int i = 0; i < 4; i++) {
      requests.push_back(text(std::to_string(rank * 4 + i)));
      requests.back().command = {tool, "{source}", "{output}"};
      static_cast<void>(Module::compile(requests.back(), 0ms));
    }
    for (const CompileOptions &request : requests) CHECK(Module(request).image() == request.source);
  }));
  int running = 0, most = 0;
  for (char event : contents("events")) most = std::max(most, running += (event == '+') - (event == '-'));
  CHECK_EQ(lines("events"), 64);
  CHECK_EQ(most, 2);
}

TEST(every_waiter_gets_the_diagnostics_and_a_retry_succeeds) {
  log_to_file();
  CompileOptions options = by(wrapper(AWAIT_GO + "\nif [ ! -e \"$HERE/mended\" ]; then\n"
                                      "{ echo first words; yes noise | head -c 1048576; echo last words; } >&2; exit 1; fi"));
  std::vector<pid_t> ranks = start_many(8, [&](int) {
    std::string said = failure(STOKER_E_COMPILE, [&] { Module{options}; });
    for (const char *part : {"exited with code 1", "/wrapper -O2", "first words", "last words"}) CHECK(has(said, part));
  });
  EVENTUALLY(logged("waiting for process") == 7);
  put("go", "");
  finish(ranks);
  CHECK_EQ(lines("runs"), 1);
  put("mended", "");
  CHECK_BUILDS(options, 42, "");
}

TEST(a_failure_of_another_tree_with_the_same_key_is_not_shared) {
  log_to_file();
  std::string compiler = wrapper(AWAIT_GO);
  auto tree = [&](const std::string &top, const char *header) {
    put(top + "/k.c", "#include \"v.h\"\nint answer(void) { return V; }"), put(top + "/v.h", header);
    CompileOptions options = file(top + "/k.c");
    options.compiler = compiler;
    return options;
  };
  pid_t broken = start([&] { CHECK_REFUSED(tree("a", "#error broken\n"), STOKER_E_COMPILE, "#error broken"); });
  EVENTUALLY(lines("runs") == 1);
  pid_t sound = start([&] { CHECK_BUILDS(tree("b", "#define V 1\n"), 1, ""); });
  EVENTUALLY(logged("waiting for process") == 1);
  put("go", "");
  finish(broken), finish(sound);
}

TEST(a_compiler_that_is_missing_crashes_or_makes_nothing_usable_is_a_clear_error) {
  CHECK_REFUSED(by("no-such-compiler"), STOKER_E_COMPILE, "\"no-such-compiler\" was not found");
  CHECK_REFUSED(by(put("plain", "text")), STOKER_E_COMPILE, "cannot be run");
  CHECK_REFUSED(by(wrapper("sleep 0.05; kill -SEGV $$")), STOKER_E_COMPILE, "signal 11 (SIGSEGV)");
  CHECK_REFUSED(by(wrapper("exit 0")), STOKER_E_COMPILE, "exited with code 0 and wrote no output");
  const std::string find_output = "for output; do :; done\n";
  CHECK_REFUSED(by(wrapper(find_output + "echo junk >\"$output\"; exit 0")), STOKER_E_COMPILE, "not a whole shared library");
  CHECK_REFUSED(by(wrapper(find_output + "cc \"$@\"; truncate -s 5000 \"$output\"; exit 0")), STOKER_E_COMPILE, "not a whole");
  CHECK_REFUSED(text("int missing(void); int answer(void) { return missing(); }"), STOKER_E_COMPILE, "undefined symbol: missing");
}

TEST(diagnostics_and_warnings_are_the_compilers_own_words_alone) {
  log_to_file();
  for (const char *compiler : {"gcc", "clang"}) {
    CompileOptions options = by(compiler);
    CHECK_CONTAINS(Module(options).describe().c_str(), "\"warnings\":\"\"");
    options.source += "\n#warning mind the gap\n";
    Module{options};
    options.source = "int answer(void) { return nonesuch; }";
    std::string said = failure(STOKER_E_COMPILE, [&] { Module{options}; });
    CHECK(has(said, "source.c:1:") && has(said, "nonesuch") && !has(said, "search starts") && !has(said, "Target:"));
  }
  CHECK(logged("mind the gap") >= 2);
}

TEST(a_compiler_that_prints_100_mib_neither_blocks_nor_fills_memory) {
  const std::string flood = "head -c 104857600 /dev/zero | tr '\\0' x >&2; echo >&2\n";
  CHECK(failure(STOKER_E_COMPILE, [&] { Module{by(wrapper(flood + "exit 1"))}; }).size() < 100000);
  CHECK_BUILDS(by(wrapper(flood)), 42, "");
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  NOT_UNDER(CHECK_ASAN || CHECK_TSAN, "the sanitizer needs more memory than this bound");
  CHECK(usage.ru_maxrss < 60 << 10);
}

TEST(a_compiler_that_hangs_is_killed_with_its_group_and_leaves_no_files) {
  fs::create_directory(at("tmp"));
  setenv("TMPDIR", at("tmp").c_str(), 1);
  CompileOptions options = by(wrapper("trap '' TERM; echo so far; mktemp; sleep 600 & echo $! >\"$HERE/helper\"; wait"));
  options.limit = 1500ms;
  std::string said = failure(STOKER_E_COMPILE, [&] { Module{options}; });
  CHECK(has(said, "limit of 1500 ms") && has(said, "so far"));
  EVENTUALLY(is_gone(first_compiler()) && is_gone(std::stoi(contents("helper"))));
  CHECK(fs::is_empty(fs::directory_iterator(at("tmp"))->path()));
  CHECK(waitpid(-1, nullptr, WNOHANG) == -1 && errno == ECHILD);
}

TEST(the_folder_of_a_killed_build_is_swept_by_a_later_one) {
  fs::create_directory(at("tmp"));
  setenv("TMPDIR", at("tmp").c_str(), 1);
  pid_t builder = start([] { Module{by(wrapper("sleep 600"))}; });
  EVENTUALLY(lines("runs") == 1);
  fs::path left = fs::directory_iterator(fs::directory_iterator(at("tmp"))->path())->path();
  fs::last_write_time(left, fs::file_time_type::clock::now() - 1h);
  Module{by("", 1)};
  CHECK(fs::exists(left));
  kill(builder, SIGKILL), waitpid(builder, nullptr, 0);
  Module{by("", 2)};
  CHECK(!fs::exists(left));
}

TEST(the_hosts_signals_and_descriptors_neither_reach_the_compiler_nor_change) {
  signal(SIGCHLD, SIG_IGN), signal(SIGINT, SIG_IGN);
  CHECK_EQ(dup2(STDERR_FILENO, 7), 7);
  CHECK_BUILDS(by(wrapper("sed -n 's/^Sig\\(Blk\\|Ign\\):.*\\(.......\\)$/\\2/p' /proc/self/status >\"$HERE/masks\"\n"
                          "[ ! -e /proc/$$/fd/7 ] || exit 1")), 42, "");
  CHECK_TEXT(contents("masks").c_str(), "0000000\n0000000\n");
  CHECK_REFUSED(text("nonsense"), STOKER_E_COMPILE, "nonsense");
  CHECK(signal(SIGCHLD, SIG_DFL) == SIG_IGN && signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}

TEST(a_host_without_standard_streams_can_compile) {
  finish(start([] {
    close(0), close(1), close(2);
    CHECK_BUILDS(by(""), 42, "");
  }));
}

TEST(a_log_handler_may_compile) {
  static int depth = 0;
  CHECK_OK(stoker_log_set_handler([](void *, const stoker_log_record *) { if (depth++ == 0) CHECK_EQ(answer(Module(by("", 1))), 1); }, nullptr));
  CHECK_OK(stoker_flag_set("COMPILE_JOBS", "1"));
  Module{text("#warning speak\n")};
  CHECK(depth > 0);
}

TEST(a_folder_that_others_can_write_holds_code_only_if_it_is_trusted) {
  fs::create_directory(at("open"));
  CHECK_EQ(chmod(at("open").c_str(), 0777), 0);
  CompileOptions options = by("");
  for (auto [option, builds] : {std::pair{"?trusted", true}, {"?trusted", false}, {"", true}, {"", true}}) {
    stoker::Cache cache(at("open") + option);
    options.cache = cache.get();
    CHECK_EQ(was_built(Module(options)), builds);
  }
}

TEST(a_damaged_artifact_is_never_loaded) {
  stoker::Cache cache(at("cache"));
  CompileOptions options = by("");
  options.cache = cache.get();
  CHECK_BUILDS(options, 42, "");
  for (const auto &entry : fs::recursive_directory_iterator(at("cache"))) {
    std::string bytes = entry.is_regular_file() ? contents(entry.path()) : "";
    if (has(bytes, "\177ELF")) bytes[bytes.find("\177ELF") + 4200] ^= 1, put(entry.path(), bytes);
  }
  CHECK_BUILDS(options, 42, "no longer in the cache");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
