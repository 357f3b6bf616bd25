// A program, usually a Python script of this folder, that does a suite's work and times it. For each line
// `REQUEST COUNT` that it is sent, it prints the seconds. The suite's .cmake file includes script.cmake.
#pragma once

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.hpp"

namespace bench {

// Replaces this process with a Python program of this folder, which uses the installed library.
[[noreturn]] inline void exec_script(const std::string &file, std::vector<char *> arguments = {}) {
  const char *others = std::getenv("LD_LIBRARY_PATH");
  setenv("LD_LIBRARY_PATH", (PACKAGE_DIR "/lib" + (others ? ":" + std::string(others) : "")).c_str(), 1);
  setenv("PYTHONPATH", CHECKOUT "/python", 1);
  std::string python = CHECKOUT "/target/tools/frameworks/bin/python", path = CHECKOUT "/benches/" + file;
  arguments.insert(arguments.begin(), {python.data(), path.data()});
  arguments.push_back(nullptr);
  execv(python.c_str(), arguments.data());
  fail("cannot run " + python);
}

class Program {
 public:
  // `exec` runs in a child process, and replaces it with the program.
  Program(std::string name, const std::function<void()> &exec) : name_(std::move(name)) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (pid_ = fork()) < 0) fail("cannot fork");
    if (pid_ == 0) {
      dup2(ends[1], STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      exec();
      fail("cannot run " + name_);
    }
    close(ends[1]);
    answers_ = fdopen(ends[0], "r");
  }

  Program(const Program &) = delete;

  ~Program() {
    std::fclose(answers_);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }

  Round round(std::string request) {
    return [this, request](size_t count) {
      double seconds;
      dprintf(fileno(answers_), "%s %zu\n", request.c_str(), count);
      if (std::fscanf(answers_, "%lf", &seconds) != 1) fail(name_ + " gave no time for " + request);
      return seconds;
    };
  }

 private:
  std::string name_;
  pid_t pid_ = -1;
  FILE *answers_;
};

struct Script : Program {
  explicit Script(const std::string &file) : Program(file, [&] { exec_script(file); }) {}
};

}  // namespace bench
