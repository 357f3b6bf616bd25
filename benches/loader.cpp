// stoker.Loader beside PyTorch's DataLoader. loader.py does the work and times it, one round for each line it is sent.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.hpp"

namespace {

class Script {
 public:
  Script() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (pid_ = fork()) < 0) bench::fail("cannot fork");
    if (pid_ == 0) {
      dup2(ends[1], STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      const char *others = std::getenv("LD_LIBRARY_PATH");
      setenv("LD_LIBRARY_PATH", (PACKAGE_DIR "/lib" + (others ? ":" + std::string(others) : "")).c_str(), 1);
      setenv("PYTHONPATH", CHECKOUT "/python", 1);
      const char *python = CHECKOUT "/target/tools/python/bin/python";
      execl(python, python, CHECKOUT "/benches/loader.py", nullptr);
      bench::fail(std::string("cannot run ") + python);
    }
    close(ends[1]);
    answers_ = fdopen(ends[0], "r");
  }

  ~Script() {
    std::fclose(answers_);
    waitpid(pid_, nullptr, 0);
  }

  bench::Round round(std::string request) {
    return [this, request](size_t count) {
      double seconds;
      dprintf(fileno(answers_), "%s %zu\n", request.c_str(), count);
      if (std::fscanf(answers_, "%lf", &seconds) != 1) bench::fail("loader.py gave no time for " + request);
      return seconds;
    };
  }

 private:
  pid_t pid_ = -1;
  FILE *answers_;
};

}  // namespace

int main(int argc, char **argv) {
  bench::Suite suite("loader", argc, argv);
  Script script;
  struct Work {
    std::string name;
    double goal;
    size_t bytes, count;
  };
  for (const Work &work : {Work{"4KiB", 20, 4096, 0}, Work{"1MiB", 5, 1 << 20, 500},
                           Work{"19MB", 5, 32 * 3 * 224 * 224 * 4, 48}, Work{"fashion-mnist", 2, 0, 1}}) {
    bench::Row row(work.name, work.goal);
    row.bytes = work.bytes;
    row.count = work.count;
    row.ours("stoker.Loader", script.round(work.name + " stoker"));
    row.peer("DataLoader", script.round(work.name + " pytorch"));
    row.aside("stoker.Loader with a sampler", script.round(work.name + " stoker-sampler"));
    row.aside("DataLoader without workers", script.round(work.name + " pytorch-alone"));
    suite.compare(row);
  }
  if (suite.wants("import")) suite.bound("import", script.round("import stoker")(9) * 1e3, 50, "ms beyond NumPy");
  if (suite.wants("ctrl-c")) suite.bound("ctrl-c", script.round("ctrl-c stoker")(8) * 1e3, 200, "ms at worst");
}
