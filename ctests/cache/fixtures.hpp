// Fixtures for the cache's tests: child processes, a captured log, and a look at the files.
#pragma once

#include <grp.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <mutex>
#include <sstream>
#include <stoker.hpp>
#include <thread>

#include "check.h"

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using std::string;
using std::to_string;
using stoker::Cache;

#define EVENTUALLY(...)                                                         \
  for (int64_t end = check_now_ms() + 30000; !(__VA_ARGS__); check_sleep_ms(2)) \
    if (check_now_ms() > end) FAIL("never true: %s", #__VA_ARGS__)

inline string scratch(const string &name) { return string(check_folder()) + "/" + name; }

inline string read_file(const fs::path &path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline void write_file(const fs::path &path, const string &bytes) { std::ofstream(path, std::ios::binary) << bytes; }

inline std::vector<fs::path> files_in(const string &folder) {
  std::vector<fs::path> files;
  for (auto &item : fs::recursive_directory_iterator(folder))
    if (item.is_regular_file()) files.push_back(item);
  std::sort(files.begin(), files.end());
  return files;
}

inline std::vector<fs::path> entries_in(const string &folder) {
  auto files = files_in(folder);
  auto other = [](const fs::path &file) { return file.filename().string().size() != 32; };
  files.erase(std::remove_if(files.begin(), files.end(), other), files.end());
  return files;
}

inline size_t bytes_in(const string &folder) {
  size_t bytes = 0;
  for (auto &file : files_in(folder)) bytes += fs::file_size(file);
  return bytes;
}

// A value that no other key has.
inline string value_for(int key, size_t size = 100) {
  string value, stamp = "<" + to_string(key) + ">";
  while (value.size() < size) value += stamp;
  return value.substr(0, size);
}

inline void put(const Cache &cache, int key, size_t size = 100) {
  cache.put("c", to_string(key), value_for(key, size));
}

// Fails on wrong bytes.
inline bool has(const Cache &cache, int key) {
  auto value = cache.get("c", to_string(key));
  CHECK(!value || (value->size() > 0 && value->view() == value_for(key, value->size())));
  return value.has_value();
}

// A member of the description of one tier, as JSON.
inline string about(const Cache &cache, int tier, const string &member) {
  string json = cache.describe();
  size_t at = 0;
  for (int i = 0; i <= tier; i++) at = json.find("\"type\":", at + 1);
  at = json.find("\"" + member + "\":", at) + member.size() + 3;
  return json.substr(at, json.find_first_of(",}", at) - at);
}

// Five ways to damage stored bytes. `other` is what is stored for another key.
inline std::vector<string> damaged_forms(const string &whole, const string &other) {
  string flipped = whole;
  flipped.back() ^= 1;
  return {"", whole.substr(0, whole.size() - 1), whole + "x", flipped, other};
}

class Log {
 public:
  Log() {
    CHECK_OK(stoker_log_set_level(STOKER_LOG_INFO, nullptr));
    CHECK_OK(stoker_log_set_handler(keep, this));
  }
  ~Log() { stoker_log_set_handler(nullptr, nullptr); }

  int count(int32_t level, const string &part = "") {
    std::lock_guard lock(mutex_);
    auto matches = [&](auto &line) { return line.first == level && line.second.find(part) != string::npos; };
    return std::count_if(lines_.begin(), lines_.end(), matches);
  }

  // Fails unless there has been exactly one warning, with these words in it.
  void expect_one_warning(const string &part) {
    if (count(STOKER_LOG_WARN) == 1 && count(STOKER_LOG_WARN, part) == 1) return;
    for (auto &line : lines_) fprintf(stderr, "logged at %d: %s\n", line.first, line.second.c_str());
    FAIL("expected one warning, with \"%s\"", part.c_str());
  }

 private:
  static void keep(void *user, const stoker_log_record *record) {
    Log &log = *static_cast<Log *>(user);
    std::lock_guard lock(log.mutex_);
    log.lines_.emplace_back(record->level, record->message);
  }

  std::mutex mutex_;
  std::vector<std::pair<int32_t, string>> lines_;
};

// Zeroed counters that forked children share.
inline std::atomic<int> *shared_counters(size_t count = 1) {
  void *memory = mmap(nullptr, count * sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return static_cast<std::atomic<int> *>(memory);
}

// A forked process, which must succeed by the end of its scope unless it was killed.
class Child {
 public:
  explicit Child(const std::function<void()> &body) : pid_(fork()) {
    CHECK(pid_ >= 0);
    if (pid_ != 0) return;
    body();
    _exit(0);
  }
  Child(const Child &) = delete;
  ~Child() { CHECK(pid_ == 0 || wait() == 0); }

  pid_t pid() const { return pid_; }

  int wait() {
    int status = 0;
    CHECK(waitpid(std::exchange(pid_, 0), &status, 0) > 0);
    return status;
  }

  void await_stop() const {
    int status = 0;
    CHECK(waitpid(pid_, &status, WUNTRACED) == pid_ && WIFSTOPPED(status));
  }

  void kill() {
    ::kill(pid_, SIGKILL);
    CHECK_EQ(wait(), SIGKILL);
  }

 private:
  pid_t pid_;
};

// Starts `count` processes at one moment, and waits for them.
inline void in_processes(int count, const std::function<void(int)> &body) {
  auto *ready = shared_counters();
  std::list<Child> children;
  for (int rank = 0; rank < count; rank++)
    children.emplace_back([&] {
      ++*ready;
      EVENTUALLY(*ready == count);
      body(rank);
    });
}

// Root ignores permissions, so under root this becomes `nobody`, who is given the test's folder unless told not.
inline void become_ordinary_user(bool owning_the_folder = true) {
  constexpr uid_t nobody = 65534;
  if (geteuid() != 0) return;
  CHECK_EQ(owning_the_folder ? chown(check_folder(), nobody, nobody) : chmod(check_folder(), 0755), 0);
  CHECK(setgroups(0, nullptr) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0);
}
