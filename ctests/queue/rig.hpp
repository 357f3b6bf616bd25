// What the queue's tests share: a queue of one column, batches that carry a number, and child processes.
#ifndef STOKER_QUEUE_RIG_HPP
#define STOKER_QUEUE_RIG_HPP

#include <dirent.h>

#include <atomic>
#include <fstream>
#include <mutex>
#include <stoker.hpp>
#include <thread>

#include "check.h"

/// Long enough for anything that should happen, on a loaded machine.
constexpr int64_t SOON = 30000;

inline stoker_queue_options options_for(const char *name, const size_t *bytes, size_t capacity, uint32_t flags = 0) {
  stoker_queue_options options{};
  options.struct_size = sizeof options;
  options.device = "cpu";
  options.name = name;
  options.column_bytes = bytes;
  options.column_count = 1;
  options.capacity = capacity;
  options.flags = flags;
  return options;
}

inline stoker_queue create(size_t capacity, uint32_t flags = 0, size_t bytes = 64, const char *name = "q") {
  stoker_queue_options options = options_for(name, &bytes, capacity, flags);
  stoker_queue owner = 0;
  CHECK_OK(stoker_queue_create(&options, &owner));
  return owner;
}

inline stoker_queue open_as(uint32_t role, const char *name = "q") {
  stoker_queue endpoint = 0;
  CHECK_OK(stoker_queue_open(nullptr, name, role, SOON, &endpoint));
  return endpoint;
}

inline stoker_queue open_producer() { return open_as(STOKER_QUEUE_PRODUCER); }
inline stoker_queue open_consumer() { return open_as(STOKER_QUEUE_CONSUMER); }

inline stoker_status push(stoker_queue producer, uint64_t value, uint32_t flags = 0, int64_t timeout_ms = SOON) {
  stoker_array column = stoker::bytes(&value, sizeof value);
  return stoker_queue_push(producer, &column, 1, flags, timeout_ms);
}

/// A reserved slot.
struct Slot {
  stoker_array column{};
  uint64_t sequence = 0;
};

inline Slot reserve(stoker_queue producer) {
  Slot slot;
  CHECK_OK(stoker_queue_reserve(producer, &slot.column, 1, SOON, &slot.sequence));
  return slot;
}

inline stoker_status commit(stoker_queue producer, Slot slot, uint64_t value, uint32_t flags = 0) {
  memcpy(slot.column.data, &value, slot.column.size = sizeof value);
  return stoker_queue_commit(producer, &slot.column, 1, flags);
}

inline stoker_status front(stoker_queue consumer, int64_t timeout_ms = SOON) {
  stoker_array column;
  return stoker_queue_front(consumer, &column, 1, timeout_ms, nullptr);
}

inline uint64_t value_of(const stoker_array &column) {
  uint64_t value = 0;
  CHECK(column.size >= sizeof value);
  memcpy(&value, column.data, sizeof value);
  return value;
}

/// Checks the next batch's number and contents, and pops it.
#define CHECK_NEXT(consumer, wanted_sequence, wanted_value)                         \
  do {                                                                              \
    stoker_array next_column;                                                       \
    uint64_t next_sequence = 0;                                                     \
    CHECK_OK(stoker_queue_front(consumer, &next_column, 1, SOON, &next_sequence));  \
    CHECK_EQ(next_sequence, wanted_sequence);                                       \
    CHECK_EQ(value_of(next_column), wanted_value);                                  \
    CHECK_OK(stoker_queue_pop(consumer));                                           \
  } while (0)

inline stoker_queue_state state_of(stoker_queue queue) {
  stoker_queue_state state{};
  state.struct_size = sizeof state;
  CHECK_OK(stoker_queue_get_state(queue, &state));
  return state;
}

inline std::string describe(stoker_handle handle) {
  stoker::Handle borrowed(handle);
  std::string json = borrowed.describe();
  borrowed.detach();
  return json;
}

template <class Condition>
void eventually(Condition condition) {
  for (int64_t end = check_now_ms() + SOON; !condition(); check_sleep_ms(2))
    if (check_now_ms() > end) FAIL("a condition never came true");
}

inline bool contains(const std::string &text, const std::string &part) { return text.find(part) != std::string::npos; }

/// Collects the log for as long as it lives.
class Log {
 public:
  bool has(const std::string &part) {
    std::lock_guard<std::mutex> lock(mutex_);
    return contains(text_, part);
  }

 private:
  std::mutex mutex_;
  std::string text_;
  stoker::log::Handler handler_{[this](const stoker::log::Record &record) {
    std::lock_guard<std::mutex> lock(mutex_);
    (text_ += record.message) += '\n';
  }};
};

/// Runs `body` in a forked child, which then exits with code 0.
template <class Body>
pid_t child(Body body) {
  pid_t pid = fork();
  CHECK(pid >= 0);
  if (pid > 0) return pid;
  body();
  _exit(0);
}

inline int reap(pid_t pid, int options = 0) {
  int status = 0;
  CHECK_EQ(waitpid(pid, &status, options), pid);
  return status;
}

/// Lets one process wait for another to get somewhere.
class Signal {
 public:
  Signal() { CHECK_EQ(pipe(fds_), 0); }
  Signal(const Signal &) = delete;
  ~Signal() {
    close(fds_[0]);
    close(fds_[1]);
  }

  void send() { CHECK_EQ(write(fds_[1], "", 1), 1); }

  void await() {
    char byte;
    CHECK_EQ(read(fds_[0], &byte, 1), 1);
  }

 private:
  int fds_[2];
};

inline size_t count_entries(const char *folder) {
  DIR *listing = opendir(folder);
  CHECK(listing);
  size_t count = 0;
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

inline std::string read_file(const std::string &path) {
  std::ifstream file(path);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

#endif
