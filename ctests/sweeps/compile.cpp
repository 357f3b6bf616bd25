// Compiling, timed calls and tuning. This program is its own worker.
#include <dlfcn.h>

#include "compile/rig.hpp"
#include "sweep.hpp"

using namespace rig;
using sweep::fault_injected;
using sweep::repeatable;

// Its source and its library are both large.
static const string PADDING = "/*" + string(100 << 10, ' ') + "*/\n";

TEST(a_build_for_the_cpu_and_a_hit) {
  sweep::run({"file map task allocation", 5}, [] {
    const Cache cache(sweep::here("cache"));
    write_file("value.h", PADDING + "#define VALUE 41\n");
    write_file("answer.c",
        PADDING + "#include \"value.h\"\nchar table[99999] = {1};\nint answer(void) { return VALUE + *table; }");
    CompileOptions options;
    options.root = sweep::here(""), options.path = "answer.c", options.args = {"-nostdlib", "-nostdinc", "-O0"},
        options.cache = cache.get();
    for (int round = 0; round < 2; round++) {
      const Module module = repeatable([&] { return Module(options); });
      CHECK(answer(module) == 42 && (round == 0 || !was_built(module) || fault_injected()));
    }
  });
}

TEST(an_external_command) {
  sweep::run({"file task allocation", 5}, [] {
    const Cache cache("memory");
    CompileOptions options = text(PADDING);
    options.command = {"cp", "{source}", "{output}"}, options.cache = cache.get();
    const Module module = repeatable([&] { return Module(options); });
    CHECK(module.image() == PADDING && read_file(repeatable([&] { return module.path(); })) == PADDING);
  });
}

TEST(a_build_by_nvrtc_and_a_launch) {
  // Loaded here, it is loaded once for all runs.
  for (const auto &library : files_in(getenv("STOKER_LIBRARY_PATH"))) {
    if (library.filename().string().rfind("libnvrtc", 0) == 0) dlopen(library.c_str(), RTLD_NOW);
  }
  sweep::run({"task allocation driver", 3}, [] {
    const Cache cache(sweep::here("cache"));
    CompileOptions options = text(PADDING + "extern \"C\" __global__ void answer(int *out) { *out = 42; }");
    options.device = "gpu0", options.cache = cache.get();
    const Module module = repeatable([&] { return Module(options); });
    const stoker::Stream stream("gpu0");
    const stoker::Buffer buffer(stream, sizeof(int));
    static int out;
    out = 0;
    repeatable([&] { return module.kernel("answer"); }).launch(stream, {}, buffer.address().data());
    buffer.read(stream, 0, &out, sizeof out), stoker::require(stream.sync());
    CHECK_EQ(out, 42);
  });
}

static stoker::TimedCall call(const string &function, const string &input) { return {0, "", function, "", input, {}}; }

TEST(a_runner) {
  sweep::run({"file task socket allocation", 8}, [] {
    const auto runner = repeatable([] { return stoker::Runner(); });
    for (int round = 0; round < 2; round++) {
      const bool was_disturbed = fault_injected();
      const auto result = repeatable([&] { return runner.call(call("echo", PADDING)); });
      if (result.outcome == STOKER_TIMED_SUCCEEDED) CHECK(result.output == PADDING);
      else sweep::tolerate({STOKER_E_PEER, result.message});
      CHECK(result.outcome == STOKER_TIMED_SUCCEEDED || !was_disturbed);
    }
  });
}

TEST(tuning) {
  sweep::run({"file task socket allocation", 5}, [] {
    const Cache cache(sweep::here("cache"));
    const stoker::Runner runner;
    stoker::TuneOptions options;
    options.key = "problem", options.cache = cache.get(), options.runner = runner.get(), options.repeats = 1;
    options.candidates =
        {{"wrong", call("echo", "wrong")}, {"first", call("echo", PADDING)}, {"second", call("echo", PADDING)}};
    options.check = [](size_t, std::string_view output) { return output == PADDING; };
    // A failure on our side must not be held against a candidate, least of all in the cache.
    const auto tuned = stoker::tune(options);
    CHECK(tuned->winner != 0);
    const string report = tuned->describe();
    if (has(report, "not started") || has(report, "crashed")) FAIL("%s", report.c_str());
  });
}

int main(int argc, char **argv) {
  stoker::Runner::register_function("echo", [](std::string_view input) { return string(input); });
  stoker::Runner::main();
  return check_main(argc, argv);
}
