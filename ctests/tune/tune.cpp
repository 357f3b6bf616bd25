// Timed calls and tuning. This program is its own worker.
#include "compile/rig.hpp"

using namespace rig;
using stoker::TimedCall;
using stoker::TimedResult;
using stoker::Runner;
using stoker::TuneOptions;

static TimedCall call(const std::string &function, const std::string &input = "",
                      std::optional<stoker::Timeout> limit = {}) {
  return {0, "", function, "", input, limit};
}

#define CHECK_ENDS(result, expected, expected_code, part) \
  do {                                                    \
    TimedResult ended = (result);                          \
    CHECK_CONTAINS(ended.message.c_str(), part);          \
    CHECK_EQ(ended.outcome, expected);                    \
    CHECK_EQ(ended.code, expected_code);                  \
  } while (0)

// Starts a daemon in a session of its own, and writes its number to a file.
static void daemonize(const std::string &path) {
  finish(start([&] {
    setsid();
    pid_t daemon = start([] { closefrom(0), sleep(600); });
    std::ofstream(path) << daemon << "\n";
  }));
}

static void register_functions() {
  auto add = [](const char *name, std::function<std::string(const std::string &)> function) {
    Runner::register_function(name, [function](std::string_view input) { return function(std::string(input)); });
  };
  add("echo", [](auto &input) { return input; });
  add("pid", [](auto &) { return std::to_string(getpid()); });
  add("throw", [](auto &input) -> std::string { throw std::runtime_error(input); });
  add("raise", [](auto &input) { return raise(std::stoi(input)), ""; });
  add("exit", [](auto &) { return exit(0), ""; });
  add("hang", [](auto &) { return sleep(600), ""; });
  add("nap", [](auto &input) { return check_sleep_ms(std::stoi(input)), input; });
  add("daemon", [](auto &input) { return daemonize(input), ""; });
}

static const std::string TIMED = "#include <stddef.h>\n#include <unistd.h>\nstatic int ready, calls;\n"
                                 "#define TIMED(name) int name(void *u, const void *in, size_t n, const void **out, size_t *size)\n"
                                 "TIMED(prepare) { ready = VALUE; return 0; }\n"
                                 "TIMED(run) { static char said[2]; said[0] = '0' + ready, said[1] = '0' + ++calls;"
                                 " *out = said, *size = 2; return 0; }\n"
                                 "TIMED(refuse) { *out = \"no\", *size = 2; return -7; }\n";

static Module timed_module(int value) { return Module(text("#define VALUE " + std::to_string(value) + "\n" + TIMED)); }

TEST(the_five_results_differ_and_the_runner_goes_on) {
  Runner runner;
  std::string worker = runner.call(call("pid")).output, big(8 << 20, 'x');
  CHECK(worker != std::to_string(getpid()) && runner.call(call("echo", big)).output == big);
  CHECK_ENDS(runner.call(call("echo")), STOKER_TIMED_SUCCEEDED, 0, "");
  CHECK_ENDS(runner.call(call("throw", "my own words")), STOKER_TIMED_FAILED, 1, "my own words");
  CHECK_ENDS(runner.call(call("nonesuch")), STOKER_TIMED_NOT_STARTED, 0, "no function \"nonesuch\"");
  CHECK(runner.call(call("pid")).output == worker);
  CHECK_ENDS(runner.call(call("hang", "", 50ms)), STOKER_TIMED_TIMED_OUT, 0, "time limit");
  CHECK(is_gone(std::stoi(worker)));
  CHECK_ENDS(runner.call(call("raise", std::to_string(SIGSEGV))), STOKER_TIMED_CRASHED, SIGSEGV, "SIGSEGV");
  CHECK_ENDS(runner.call(call("raise", std::to_string(SIGKILL))), STOKER_TIMED_CRASHED, SIGKILL, "SIGKILL");
  CHECK_ENDS(runner.call(call("exit")), STOKER_TIMED_CRASHED, 0, "exited with code 0");
  CHECK(runner.call(call("nap", "20")).time >= 20ms);
  runner.release();
  CHECK(waitpid(-1, nullptr, WNOHANG) == -1 && errno == ECHILD);
}

TEST(the_clock_and_the_limit_start_after_the_set_up) {
  TimedCall slow_start = call("echo", "1500", 1000ms);
  slow_start.setup = "nap";
  TimedResult result = Runner().call(slow_start);
  CHECK(result.outcome == STOKER_TIMED_SUCCEEDED && result.time < 1000ms);
  slow_start.setup = "throw";
  CHECK_ENDS(Runner().call(slow_start), STOKER_TIMED_FAILED, 1, "1500");
  slow_start.setup = "hang";
  CHECK_ENDS(Runner({}, 1000ms).call(slow_start), STOKER_TIMED_NOT_STARTED, 0, "start_limit_ms");
}

TEST(a_worker_that_cannot_start_says_why_and_raises_no_signal) {
  TimedCall big = call("echo", std::string(8 << 20, 'x'));
  CHECK_ENDS(Runner({"no-such-program"}).call(big), STOKER_TIMED_NOT_STARTED, 0, "was not found");
  CHECK_ENDS(Runner({script("quits", "sleep 0.05; exit 3")}).call(big), STOKER_TIMED_NOT_STARTED, 0, "exited with code 3 before");
  CHECK_ENDS(Runner({"sleep", "600"}, 100ms).call(big), STOKER_TIMED_NOT_STARTED, 0, "start_limit_ms before");
}

TEST(symbols_of_modules_and_libraries_run_in_the_stoker_command) {
  Runner runner({PACKAGE_DIR "/bin/stoker", "worker"});
  Module one = timed_module(1), two = timed_module(2);
  auto run = [&](const Module &module, const char *function = "run") { return runner.call({module.get(), "", function, "prepare", "", {}}); };
  CHECK(run(one).output == "11" && run(one).output == "12" && run(two).output == "21");
  CHECK_ENDS(run(two, "refuse"), STOKER_TIMED_FAILED, -7, "no");
  CHECK_ENDS(run(one, "nonesuch"), STOKER_TIMED_NOT_STARTED, 0, "no symbol");
  CHECK(run(two).output == "21");
  CHECK(runner.call({0, one.path(), "run", "prepare", "", {}}).output == "11");
  CHECK_ENDS(runner.call({0, at("absent.so"), "run", "", "", {}}), STOKER_TIMED_NOT_STARTED, 0, "absent.so");
  CHECK_CONTAINS(runner.describe().c_str(), "\"workers_started\":1,");
}

TEST(no_descendant_survives_a_timeout_a_crash_a_release_or_the_hosts_death) {
  auto with_daemon = [](const std::function<void(Runner &)> &ending) {
    Runner runner;
    static_cast<void>(runner.call(call("daemon", at("daemon"))));
    CHECK(!is_gone(std::stoi(contents("daemon"))));
    ending(runner);
    CHECK(is_gone(std::stoi(contents("daemon"))));
  };
  with_daemon([](Runner &runner) { static_cast<void>(runner.call(call("hang", "", 20ms))); });
  with_daemon([](Runner &runner) { static_cast<void>(runner.call(call("raise", std::to_string(SIGABRT)))); });
  with_daemon([](Runner &runner) { runner.release(); });
  pid_t host = start([&] {
    with_daemon([](Runner &runner) {
      start([] { pause(); });
      put("worker", runner.call(call("pid")).output + "\n");
      static_cast<void>(runner.call(call("hang")));
    });
  });
  EVENTUALLY(lines("worker") == 1);
  kill(host, SIGKILL);
  EVENTUALLY(is_gone(std::stoi(contents("daemon"))) && is_gone(std::stoi(contents("worker"))));
}

TEST(an_idle_worker_that_died_is_replaced_even_with_sigchld_ignored) {
  signal(SIGCHLD, SIG_IGN);
  Runner runner;
  pid_t worker = std::stoi(runner.call(call("pid")).output);
  kill(worker, SIGKILL);
  EVENTUALLY(is_gone(worker));
  CHECK(runner.call(call("echo", "again")).output == "again");
  CHECK_EQ(runner.call(call("raise", std::to_string(SIGSEGV))).outcome, STOKER_TIMED_CRASHED);
}

TEST(releasing_a_runner_ends_its_call_and_a_fork_leaves_it_alone) {
  Runner runner;
  std::string worker = runner.call(call("pid")).output;
  finish(start([&] {
    CHECK_THROWS(runner.call(call("pid")), STOKER_E_FORKED, "parent");
    runner.release();
    CHECK(Runner().call(call("echo", "own")).output == "own");
  }));
  CHECK(runner.call(call("pid")).output == worker);
  std::thread caller([&] { CHECK_THROWS(runner.call(call("hang", "", stoker::forever)), STOKER_CLOSED, ""); });
  EVENTUALLY(has(runner.describe(), "\"idle_workers\":[]"));
  CHECK(runner.call(call("pid")).output != worker);
  stoker_release(runner.get());
  caller.join();
  CHECK(is_gone(std::stoi(worker)));
}

TEST(candidates_that_hang_crash_fail_or_are_wrong_are_skipped) {
  TuneOptions options;
  options.key = "problem", options.repeats = 2;
  options.candidates = {{"hangs", call("hang", "", 50ms)}, {"crashes", call("raise", "11")}, {"fails", call("throw", "no")},
                        {"wrong", call("echo", "wrong")}, {"slow", call("nap", "300")}, {"fast", call("nap", "1")},
                        {"broken", call("run"), text("nonsense")}};
  options.check = [](size_t, std::string_view output) { return output != "wrong"; };
  std::optional<stoker::Tuned> tuned = stoker::tune(options);
  CHECK_EQ(tuned->winner, 5);
  for (const char *part : {"\"tuned\":true", "time limit", "SIGSEGV", "error 1: no", "check callback", "nonsense"})
    CHECK_CONTAINS(tuned->describe().c_str(), part);
  CHECK_CONTAINS(stoker::tune(options)->describe().c_str(), "\"winner\":5,\"tuned\":false");

  options.candidates.resize(3);
  CHECK_THROWS(stoker::tune(options), STOKER_E_NOT_FOUND, "crashes: it crashed");
}

TEST(only_the_rank_that_tunes_compiles_and_new_code_is_tuned_again) {
  TuneOptions options;
  for (const char *value : {"1", "2"}) {
    options.candidates.push_back({value, TimedCall{0, "", "run", "prepare"},
                                  text(std::string("#define VALUE ") + value + "\n" + TIMED)});
    options.candidates.back().compile->compiler = wrapper();
  }
  options.check = [](size_t, std::string_view output) { return output == "21"; };
  CHECK_EQ(stoker::tune(options)->winner, 1);
  stoker::Cache::get_default().clear("code:compile");
  CHECK(stoker::tune(options)->winner == 1 && lines("runs") == 2);
  std::swap(options.candidates[0].compile, options.candidates[1].compile);
  CHECK_EQ(stoker::tune(options)->winner, 0);
}

static TuneOptions favouring(size_t favourite) {
  TuneOptions options;
  options.key = "problem";
  for (int i = 0; i < 8; i++) options.candidates.push_back({std::to_string(i)});
  options.measure = [=](size_t candidate) { return candidate == favourite ? 1ns : 2ns; };
  return options;
}

TEST(what_a_cpp_callback_throws_reaches_the_log) {
  log_to_file();
  TuneOptions options = favouring(0);
  options.check = [](size_t candidate, std::string_view) { return candidate ? true : throw std::runtime_error("NaN"); };
  CHECK(stoker::tune(options)->winner != 0);
  CHECK_CONTAINS(contents("log").c_str(), "the candidate \"0\": NaN");
}

TEST(eight_ranks_that_would_each_choose_differently_get_one_winner) {
  finish(start_many(8, [](int rank) {
    std::optional<stoker::Tuned> tuned = stoker::tune(favouring(static_cast<size_t>(rank)));
    if (has(tuned->describe(), "\"tuned\":true")) std::ofstream(at("tuners"), std::ios::app) << rank << "\n";
    CHECK_EQ(stoker::tune(favouring(0))->winner, tuned->winner);
    put("winner" + std::to_string(rank), std::to_string(tuned->winner) + "\n");
  }));
  for (int rank = 0; rank < 8; rank++) CHECK(contents("winner" + std::to_string(rank)) == contents("tuners"));
}

TEST(a_wait_for_another_rank_times_out_and_its_death_hands_the_tuning_on) {
  pid_t stuck = start([] {
    TuneOptions options = favouring(1);
    options.measure = [](size_t) { return put("measuring", ""), pause(), 0ns; };
    static_cast<void>(stoker::tune(options));
  });
  EVENTUALLY(fs::exists(at("measuring")));
  CHECK(!stoker::tune(favouring(2), 20ms));
  kill(stuck, SIGKILL);
  CHECK_EQ(stoker::tune(favouring(2))->winner, 2);
}

TEST(a_callback_can_end_the_tuning_and_nothing_is_stored) {
  TuneOptions options = favouring(0);
  options.check = [](size_t candidate, std::string_view) { return candidate < 2 ? true : throw stoker::Error(STOKER_CLOSED, ""); };
  CHECK_THROWS(stoker::tune(options), STOKER_CLOSED, "");
  CHECK_EQ(stoker::tune(favouring(7))->winner, 7);
}

TEST(the_problem_the_candidates_and_the_hardware_are_in_the_key) {
  CHECK_EQ(stoker::tune(favouring(1))->winner, 1);
  TuneOptions problem = favouring(2), names = favouring(3), hardware = favouring(4), whole_callback = favouring(0);
  problem.key = "another", names.candidates[0].name = "new", hardware.device = "opencl0", whole_callback.key = "timed by us";
  whole_callback.repeats = 2, whole_callback.measure = [](size_t candidate) { return check_sleep_ms(candidate == 5 ? 0 : 30), 0ns; };
  size_t expected = 2;
  for (const TuneOptions &options : {problem, names, hardware, whole_callback}) CHECK_EQ(stoker::tune(options)->winner, expected++);
}

TEST(bad_arguments_are_refused) {
  Runner runner;
  Module module = timed_module(1);
  CHECK_THROWS(runner.call(call("")), STOKER_E_ARGUMENT, "empty");
  CHECK_THROWS(runner.call({module.get(), "lib.so", "run", "", "", {}}), STOKER_E_ARGUMENT, "both");
  CHECK_THROWS(runner.call({runner.get(), "", "run", "", "", {}}), STOKER_E_HANDLE, "needs a module");
  CHECK_THROWS(Runner::register_function("echo", {}), STOKER_E_EXISTS, "echo");
  CHECK_ERROR(stoker_runner_register("f", nullptr, nullptr), STOKER_E_ARGUMENT, "function is NULL");
  stoker_timed_result unsized{};
  stoker_handle hold;
  CHECK_ERROR(stoker_runner_call(runner.get(), nullptr, &unsized, &hold), STOKER_E_ARGUMENT, "result->struct_size");

  TuneOptions options;
  CHECK_THROWS(stoker::tune(options), STOKER_E_ARGUMENT, "no candidates");
  options.candidates = {{"a"}};
  CHECK_THROWS(stoker::tune(options), STOKER_E_ARGUMENT, "has no call");
  options.candidates = {{"a", call("echo")}, {"a", call("echo")}};
  CHECK_THROWS(stoker::tune(options), STOKER_E_ARGUMENT, "two candidates");
  options.candidates = {{"a", TimedCall{module.get(), "", "run", "", "", {}}, text(TIMED)}};
  CHECK_THROWS(stoker::tune(options), STOKER_E_ARGUMENT, "has compile");
}

int main(int argc, char **argv) {
  register_functions();
  Runner::main();
  return check_main(argc, argv);
}
