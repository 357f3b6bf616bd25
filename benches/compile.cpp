// A compile hit in a new process, beside ccache's direct hit; and how many compilers eight cold processes run.
//
// Every operation is a new process, which times itself from a cold start to the result: Stoker opens its cache,
// checks the inputs, loads the module and finds a symbol, while ccache is started and yields only an object file.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "harness.hpp"

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

static pid_t start(const Command &command, int output = STDOUT_FILENO) {
  std::vector<char *> pointers;
  for (const std::string &word : command) pointers.push_back(const_cast<char *>(word.c_str()));
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  pid_t child;
  if (posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ) != 0)
    bench::fail("cannot run " + command[0]);
  posix_spawn_file_actions_destroy(&actions);
  return child;
}

static void finish(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  if (status != 0) bench::fail("a process failed");
}

static std::string output_of(const Command &command) {
  int ends[2];
  if (pipe(ends) != 0) bench::fail("cannot make a pipe");
  pid_t child = start(command, ends[1]);
  close(ends[1]);
  std::string output;
  char part[4096];
  for (ssize_t count; (count = read(ends[0], part, sizeof part)) > 0;) output.append(part, count);
  close(ends[0]);
  finish(child);
  return output;
}

// What one new process does. It prints the seconds that it took.
static int operation(const std::string &tool, const char *compiler, const char *source) {
  void *address = nullptr;
  double taken = bench::seconds([&] {
    if (tool == "stoker") {
      stoker_compile_options options{};
      options.struct_size = sizeof options, options.path = source, options.compiler = compiler;
      stoker_module module;
      bench::ok(stoker_compile(&options, STOKER_FOREVER, &module));
      bench::ok(stoker_module_symbol(module, "answer", &address));
      return;
    }
    finish(start({"ccache", compiler, "-O2", "-fPIC", "-c", source, "-o", "k.o"}));
    if (tool == "ccache") return;
    finish(start({compiler, "-shared", "k.o", "-o", "k.so"}));
    address = dlsym(dlopen("./k.so", RTLD_NOW), "answer");
  });
  std::printf("%.9f\n", taken);
  return tool != "ccache" && (!address || reinterpret_cast<int (*)()>(address)() != 42);
}

static void hits(const bench::Suite &suite, const std::string &name, double goal, const char *compiler, const char *source) {
  if (!suite.wants(name)) return;
  auto command = [=](const char *tool) { return Command{"/proc/self/exe", "--operation", tool, compiler, source}; };
  auto round = [=](const char *tool) {
    return [=](size_t count) {
      double total = 0;
      while (count--) total += std::stod(output_of(command(tool)));
      return total;
    };
  };
  round("stoker")(2), round("ccache")(2), output_of({"ccache", "--zero-stats"});
  bench::Row row{name, goal};
  row.count = suite.quick() ? 10 : 30;
  row.ours("stoker, to a symbol", round("stoker"));
  row.peer("ccache, to an object file", round("ccache"));
  row.aside("ccache, link and dlopen", [=](size_t count) { return round("linked")(1) * count; });
  row.aside("stoker, with the process's start and exit", [=](size_t count) { return bench::seconds([&] { round("stoker")(count); }); });
  suite.compare(row);
  std::string counts = output_of({"ccache", "--print-stats"});
  if (counts.find("direct_cache_miss\t0\n") == std::string::npos) bench::fail("ccache did not hit directly:\n" + counts);
}

static void cold(const bench::Suite &suite) {
  if (!suite.wants("eight_cold")) return;
  std::vector<pid_t> ranks;
  FILE *null_file = std::fopen("/dev/null", "w");
  for (int rank = 0; rank < 8; rank++)
    ranks.push_back(start({"/proc/self/exe", "--operation", "stoker", "./counting", "cold.c"}, fileno(null_file)));
  for (pid_t rank : ranks) finish(rank);
  std::fclose(null_file);
  suite.bound("eight_cold", static_cast<double>(fs::file_size("runs")), 1, "compilers");
}

int main(int argc, char **argv) {
  if (argc == 5 && argv[1] == std::string("--operation")) return operation(argv[2], argv[3], argv[4]);
  bench::Suite suite("compile", argc, argv);
  std::string folder = fs::temp_directory_path() / "stoker-bench-XXXXXX";
  if (!mkdtemp(folder.data())) bench::fail("cannot make a folder");
  fs::current_path(folder);
  setenv("STOKER_CACHE", ("memory;" + folder + "/stoker").c_str(), 1);
  setenv("CCACHE_DIR", (folder + "/ccache").c_str(), 1), setenv("CCACHE_INODECACHE", "1", 1);

  const std::string small = "#include <stddef.h>\nint answer(void) { return 42; }\n"
                            "void axpy(size_t n, float a, const float *x, float *y) { while (n--) y[n] += a * x[n]; }\n";
  std::ofstream("small.c") << small;
  std::ofstream("cold.c") << small;
  std::ofstream("standard.cpp") << "#include <algorithm>\n#include <map>\n#include <string>\n#include <vector>\n"
                                   "#include <cmath>\nextern \"C\" int answer() { return 42; }\n";
  {
    // A project's own headers are read and hashed on every hit.
    std::ofstream source("own.cpp");
    for (int i = 0; i < 200; i++) {
      std::ofstream header("h" + std::to_string(i) + ".h");
      for (int j = 0; j < 100; j++) header << "inline int f" << i << "_" << j << "(int x) { return x * " << j << " + " << i << "; }\n";
      source << "#include \"h" << i << ".h\"\n";
    }
    source << "extern \"C\" int answer() { return f42_0(0); }\n";
  }
  std::ofstream("counting") << "#!/bin/sh\necho >>runs\nexec cc \"$@\"\n";
  fs::permissions("counting", fs::perms::owner_all);
  // ccache trusts only files that are a moment old.
  std::this_thread::sleep_for(std::chrono::milliseconds(2100));

  hits(suite, "small_hit", 5, "cc", "small.c");
  hits(suite, "standard_headers_hit", 1, "c++", "standard.cpp");
  hits(suite, "200_own_headers_hit", 1, "c++", "own.cpp");
  cold(suite);
  fs::remove_all(folder);
}
