// For jobs with worker processes: a shared counter, and a monitor of their failures.
#ifndef STOKER_WORKERS_HPP
#define STOKER_WORKERS_HPP

#include <optional>

#include "handle.hpp"

namespace stoker {

/// A 64-bit atomic counter.
class Counter : public Handle {
 public:
  Counter() noexcept = default;

  /// With a name, other processes can open it for as long as this object lives.
  static Counter create(uint64_t value = 0, const std::string &name = "") {
    Counter counter;
    require(stoker_counter_create(detail::null_if_empty(name), value, &counter.handle_));
    return counter;
  }

  static Counter open(const std::string &name, Timeout timeout = forever) {
    Counter counter;
    require(stoker_counter_open(name.c_str(), timeout.milliseconds(), &counter.handle_));
    return counter;
  }

  uint64_t load() const {
    uint64_t value = 0;
    require(stoker_counter_load(handle_, &value));
    return value;
  }

  void store(uint64_t value) const { require(stoker_counter_store(handle_, value)); }

  /// Returns the previous value.
  uint64_t add(uint64_t amount) const {
    uint64_t previous = 0;
    require(stoker_counter_add(handle_, amount, &previous));
    return previous;
  }

  /// Returns the previous value.
  uint64_t subtract(uint64_t amount) const {
    uint64_t previous = 0;
    require(stoker_counter_subtract(handle_, amount, &previous));
    return previous;
  }
};

/// A set of processes that are monitored for failure. It never reaps them.
class Watch : public Handle {
 public:
  struct Failure {
    int32_t pid = 0;
    int32_t signal = 0;
    int32_t exit_code = 0;
  };

  Watch() { require(stoker_watch_create(&handle_)); }

  void add(int32_t pid) const { require(stoker_watch_add(handle_, pid)); }
  void remove(int32_t pid) const { require(stoker_watch_remove(handle_, pid)); }

  /// Waits for a process to fail. Returns std::nullopt if `timeout` passes.
  [[nodiscard]] std::optional<Failure> wait(Timeout timeout = forever) const {
    Failure failure;
    stoker_status status =
        stoker_watch_wait(handle_, timeout.milliseconds(), &failure.pid, &failure.signal, &failure.exit_code);
    return check(status) == Outcome::ok ? std::optional(failure) : std::nullopt;
  }
};

/// Called once in a worker process. See stoker_worker_prepare.
inline void prepare_worker(uint32_t flags = STOKER_WORKER_NAME_SIGNAL | STOKER_WORKER_END_WITH_PARENT,
                           int32_t parent = 0) {
  require(stoker_worker_prepare(flags, parent));
}

/// While the result lives, forked children get a copy of this memory at its address. See stoker_copy_on_fork.
[[nodiscard]] inline Handle copy_on_fork(const void *data, size_t size) {
  stoker_handle hold = 0;
  require(stoker_copy_on_fork(data, size, &hold));
  return Handle(hold);
}

}  // namespace stoker

#endif
