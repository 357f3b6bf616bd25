// A queue of stamped batches, in which every word encodes its batch and its index, and a reader that checks them.
#pragma once

#include <stoker.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "gpu.hpp"

namespace stamped {

using gpu::DEADLINE_MS;

constexpr size_t COLUMN_BYTES = 16 << 10;

inline uint64_t word(uint64_t sequence, size_t index) { return (sequence + 1) << 32 | index; }

// Sizes differ from batch to batch, so that one which is out of date shows too.
inline size_t size_of(uint64_t sequence) { return COLUMN_BYTES - sequence % 7 * sizeof(uint64_t); }

inline void fill(stoker_array &column, uint64_t sequence) {
  column.size = size_of(sequence);
  auto words = static_cast<uint64_t *>(column.data);
  for (size_t i = 0; i < column.size / sizeof *words; i++) words[i] = word(sequence, i);
}

inline stoker_status produce_one(stoker_queue producer, int64_t timeout_ms = DEADLINE_MS) {
  stoker_array column;
  uint64_t sequence;
  stoker_status status = stoker_queue_reserve(producer, &column, 1, timeout_ms, &sequence);
  if (status != STOKER_OK) return status;
  fill(column, sequence);
  return stoker_queue_commit(producer, &column, 1, 0);
}

inline void produce(stoker_queue producer, size_t count) {
  for (size_t i = 0; i < count; i++) CHECK_OK(produce_one(producer));
}

inline stoker_queue_options options(size_t capacity, uint32_t flags = 0) {
  stoker_queue_options options{};
  options.struct_size = sizeof options;
  options.device = "gpu0";
  options.name = "batches";
  options.column_bytes = &COLUMN_BYTES;
  options.column_count = 1;
  options.capacity = capacity;
  options.flags = flags;
  return options;
}

struct Queue {
  stoker_queue owner = 0, producer = 0, consumer = 0;

  explicit Queue(const stoker_queue_options &options) {
    CHECK_OK(stoker_queue_create(&options, &owner));
    CHECK_OK(stoker_queue_open(options.device, options.name, STOKER_QUEUE_PRODUCER, 0, &producer));
    CHECK_OK(stoker_queue_open(options.device, options.name, STOKER_QUEUE_CONSUMER, 0, &consumer));
  }

  Queue(const Queue &) = delete;

  ~Queue() { release_all(); }

  void release_all() {
    for (stoker_queue *handle : {&producer, &consumer, &owner}) release(*handle);
  }

  static void release(stoker_queue &handle) {
    if (handle) CHECK_OK(stoker_release(handle));
    handle = 0;
  }

  // The consumer keeps the stream after its handle has gone.
  void bind(CUstream raw, const char *device = "gpu0") const {
    stoker_stream stream;
    CHECK_OK(stoker_stream_wrap(device, raw, &stream));
    CHECK_OK(stoker_queue_bind(consumer, stream));
    CHECK_OK(stoker_release(stream));
  }

  std::thread produce_on_thread(size_t count) const { return std::thread(produce, producer, count); }

  stoker_array front(uint64_t expected) const {
    stoker_array column;
    uint64_t sequence;
    CHECK_OK(stoker_queue_front(consumer, &column, 1, DEADLINE_MS, &sequence));
    CHECK_EQ(sequence, expected);
    CHECK_EQ(column.size, size_of(sequence));
    return column;
  }

  void pop() const { CHECK_OK(stoker_queue_pop(consumer)); }

  bool describes(const char *part) const {
    const char *json;
    stoker_handle hold;
    CHECK_OK(stoker_describe(owner, &json, &hold));
    bool found = strstr(json, part) != nullptr;
    CHECK_OK(stoker_release(hold));
    return found;
  }
};

// Stands for a consumer's kernels: it queues reads of device memory, and sees only later what they found.
class Reader {
 public:
  // Of each batch it reads the last `window` bytes, which an upload writes last.
  explicit Reader(size_t max_reads, size_t window = COLUMN_BYTES) : max_reads_(max_reads), window_(window) {
    CU(cuMemHostAlloc, reinterpret_cast<void **>(&seen_), max_reads * window, CU_MEMHOSTALLOC_PORTABLE);
  }

  Reader(const Reader &) = delete;

  ~Reader() { CU(cuMemFreeHost, seen_); }

  void read(const stoker_array &column, uint64_t sequence, CUstream stream) {
    CHECK(sequences_.size() < max_reads_);
    size_t size = std::min(window_, column.size);
    CU(cuMemcpyDtoHAsync, destination(sequences_.size()), gpu::address(column.data) + column.size - size, size, stream);
    sequences_.push_back(sequence);
  }

  // Pops each batch as soon as its read is queued.
  void consume(const Queue &queue, uint64_t first, size_t count, CUstream stream, uintptr_t delay_us = 0) {
    for (uint64_t sequence = first; sequence < first + count; sequence++) {
      stoker_array column = queue.front(sequence);
      if (delay_us) gpu::delay(stream, delay_us);
      read(column, sequence, stream);
      queue.pop();
    }
  }

  void verify() const {
    CU(cuCtxSynchronize);
    CHECK(!sequences_.empty());
    size_t wrong = 0;
    for (size_t i = 0; i < sequences_.size(); i++) wrong += !is_right(i);
    if (wrong) FAIL("mismatch in %zu of %zu batches", wrong, sequences_.size());
  }

 private:
  uint64_t *destination(size_t read) const { return seen_ + read * window_ / sizeof *seen_; }

  bool is_right(size_t read) const {
    size_t words = size_of(sequences_[read]) / sizeof *seen_, count = std::min(window_ / sizeof *seen_, words);
    for (size_t i = 0; i < count; i++) {
      if (destination(read)[i] != word(sequences_[read], words - count + i)) return false;
    }
    return true;
  }

  size_t max_reads_, window_;
  uint64_t *seen_ = nullptr;
  std::vector<uint64_t> sequences_;
};

}  // namespace stamped
