// Stoker's queue as the benchmarks use it: through the C ABI, with one column on the CPU.
#pragma once

#include <cstring>
#include <string>

#include "../harness.hpp"

namespace bench {

class Handle {
 public:
  Handle() = default;
  Handle(const Handle &) = delete;
  Handle &operator=(const Handle &) = delete;
  ~Handle() { stoker_release(value); }

  stoker_handle value = 0;
};

// With a finite timeout, a worker that fails ends the benchmark instead of hanging it.
constexpr int64_t timeout_ms = 60'000;

class StokerConsumer {
 public:
  StokerConsumer(const std::string &name, size_t bytes, size_t capacity, uint32_t flags = 0) {
    stoker_queue_options options = {};
    options.struct_size = sizeof options;
    options.device = "cpu0";
    options.name = name.c_str();
    options.column_bytes = &bytes;
    options.column_count = 1;
    options.capacity = capacity;
    options.flags = flags;
    ok(stoker_queue_create(&options, &owner_.value));
    ok(stoker_queue_open("cpu0", name.c_str(), STOKER_QUEUE_CONSUMER, timeout_ms, &consumer_.value));
  }

  template <class Check> void receive(Check &check) {
    stoker_array column;
    ok(stoker_queue_front(consumer_.value, &column, 1, timeout_ms, nullptr));
    check(column.data);
    ok(stoker_queue_pop(consumer_.value));
  }

 private:
  Handle owner_, consumer_;
};

class StokerProducer {
 public:
  StokerProducer(const std::string &name, size_t bytes) : bytes_(bytes) {
    ok(stoker_queue_open("cpu0", name.c_str(), STOKER_QUEUE_PRODUCER, timeout_ms, &producer_.value));
  }

  void send(const char *payload) {
    stoker_array column = {const_cast<char *>(payload), bytes_, nullptr, 0, 0};
    ok(stoker_queue_push(producer_.value, &column, 1, 0, timeout_ms));
  }

  void send_in_place(const char *payload) {
    stoker_array column;
    ok(stoker_queue_reserve(producer_.value, &column, 1, timeout_ms, nullptr));
    std::memcpy(column.data, payload, bytes_);
    column.size = bytes_;
    ok(stoker_queue_commit(producer_.value, &column, 1, 0));
  }

 private:
  Handle producer_;
  size_t bytes_;
};

}  // namespace bench
