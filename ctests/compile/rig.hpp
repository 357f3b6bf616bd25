// Trees, wrapped compilers and processes for the tests of compiling and tuning.
#pragma once

#include "cache/fixtures.hpp"

namespace rig {

using stoker::CompileOptions;
using stoker::Module;

inline std::string at(const std::string &name) { return fs::path(check_folder()) / name; }

inline std::string put(const std::string &name, const std::string &text) {
  fs::create_directories(fs::path(at(name)).parent_path());
  write_file(at(name), text);
  return at(name);
}

inline std::string contents(const std::string &name) { return read_file(at(name)); }

inline size_t lines(const std::string &name) {
  std::string text = contents(name);
  return static_cast<size_t>(std::count(text.begin(), text.end(), '\n'));
}

// A shell script, in which $HERE is the case's folder.
inline std::string script(const std::string &name, const std::string &body) {
  std::string path = put(name, "#!/bin/sh\nHERE='" + std::string(check_folder()) + "'\n" + body + "\n");
  CHECK_EQ(chmod(path.c_str(), 0755), 0);
  return path;
}

// A wrapper around cc, which adds its process's number to the file `runs` and then does `first`.
inline std::string wrapper(const std::string &first = "") {
  return script("wrapper", "echo $$ >>\"$HERE/runs\"\n" + first + "\nexec cc \"$@\"");
}

// For a wrapper: waits until the file `go` exists.
inline const std::string AWAIT_GO = "while [ ! -e \"$HERE/go\" ]; do sleep 0.02; done";

inline CompileOptions text(const std::string &source) {
  CompileOptions options;
  options.source = source;
  return options;
}

inline CompileOptions file(const std::string &name, std::vector<std::string> args = {}) {
  CompileOptions options;
  options.path = at(name);
  options.args = std::move(args);
  return options;
}

inline bool has(const std::string &text, const std::string &part) { return text.find(part) != std::string::npos; }
inline bool was_built(const Module &module) { return has(module.describe(), "\"built\":true"); }
inline int answer(const Module &module) { return module.symbol<int()>("answer")(); }

// The request must be compiled now, for a reason that has `why`, and must then be a hit.
#define CHECK_BUILDS(options, value, why)                                 \
  do {                                                                    \
    stoker::Module built(options);                                        \
    CHECK_EQ(rig::answer(built), value);                                  \
    std::string said = built.describe();                                  \
    CHECK_CONTAINS(said.c_str(), "\"built\":true");                       \
    CHECK_CONTAINS(said.substr(0, said.find("\"warnings\"")).c_str(), why); \
    CHECK_HITS(options, value);                                           \
  } while (0)

#define CHECK_HITS(options, value)                               \
  do {                                                           \
    stoker::Module found(options);                               \
    CHECK_EQ(rig::answer(found), value);                         \
    CHECK_CONTAINS(found.describe().c_str(), "\"built\":false"); \
  } while (0)

// The message of the error that `work` must throw.
inline std::string failure(stoker_status status, const std::function<void()> &work) {
  try {
    work();
  } catch (const stoker::Error &error) {
    if (error.status() != status) FAIL("got %s: %s", stoker_status_name(error.status()), error.what());
    return error.what();
  }
  FAIL("it did not fail with %s", stoker_status_name(status));
}

#define CHECK_REFUSED(options, status, part) CHECK_THROWS(stoker::Module{options}, status, part)

inline pid_t start(const std::function<void()> &work) {
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) work(), _exit(0);
  return child;
}

inline void finish(pid_t child) {
  int status = -1;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

inline std::vector<pid_t> start_many(int count, const std::function<void(int)> &work) {
  std::vector<pid_t> children;
  for (int rank = 0; rank < count; rank++) children.push_back(start([&] { work(rank); }));
  return children;
}

inline void finish(const std::vector<pid_t> &children) {
  for (pid_t child : children) finish(child);
}

// A zombie counts as gone, since whoever adopts an orphan may be slow to reap it.
inline bool is_gone(pid_t process) {
  std::string status = contents("/proc/" + std::to_string(process) + "/stat");
  return status.empty() || has(status, ") Z ");
}

// Appends this process's messages to the file `log`.
inline void log_to_file() {
  CHECK_OK(stoker_log_set_level(STOKER_LOG_INFO, nullptr));
  auto append = [](void *, const stoker_log_record *record) {
    std::ofstream(at("log"), std::ios::app) << std::string(record->message) + "\n";
  };
  CHECK_OK(stoker_log_set_handler(append, nullptr));
}

inline size_t logged(const std::string &part) {
  std::istringstream log(contents("log"));
  size_t count = 0;
  for (std::string line; std::getline(log, line);) count += has(line, part);
  return count;
}

}  // namespace rig
