// The work that every queue does in the benchmarks: a producer stamps both ends of a payload and has it copied in,
// and the consumer checks the stamps, or reads all of it too.
#pragma once

#include <sys/mman.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "../harness.hpp"

namespace bench {

// 32 images of 3 by 224 by 224 floats.
constexpr size_t image_batch_bytes = 32 * 3 * 224 * 224 * 4;

// Memory that is touched already, in huge pages where the system allows, as Stoker's own rings are.
class Pages {
 public:
  explicit Pages(size_t size) {
    constexpr size_t huge = 2 << 20;
    size = (size + huge - 1) / huge * huge;
    data_ = static_cast<char *>(std::aligned_alloc(huge, size));
    if (!data_) fail("out of memory");
    madvise(data_, size, MADV_HUGEPAGE);
    std::memset(data_, 1, size);
  }
  Pages(const Pages &) = delete;
  Pages &operator=(const Pages &) = delete;
  ~Pages() { std::free(data_); }

  char *data() const { return data_; }

 private:
  char *data_;
};

constexpr int producer_shift = 56;

// Small payloads are stamped several sends ahead. A wide load of bytes that were only just stored waits
// for every earlier store, and that wait would be timed in place of the queue.
class Source {
 public:
  Source(size_t bytes, uint64_t producer)
      : bytes_(bytes), buffer_count_(std::max<size_t>(1, 16384 / bytes)), pages_(bytes * buffer_count_),
        stamp_(producer << producer_shift) {
    for (size_t i = 1; i < buffer_count_; i++) stamp_one();
  }

  const char *next() {
    stamp_one();
    return pages_.data() + current_ * bytes_;
  }

 private:
  void stamp_one() {
    char *payload = pages_.data() + current_ * bytes_;
    std::memcpy(payload, &stamp_, sizeof stamp_);
    std::memcpy(payload + bytes_ - sizeof stamp_, &stamp_, sizeof stamp_);
    stamp_++;
    if (++current_ == buffer_count_) current_ = 0;
  }

  size_t bytes_, buffer_count_, current_ = 0;
  Pages pages_;
  uint64_t stamp_;
};

enum class Reads { stamps, all };

// Written for every payload, so it shares its cache lines with nothing.
class alignas(128) Checker {
 public:
  Checker(size_t bytes, Reads reads) : bytes_(bytes), reads_(reads) {
    for (uint64_t producer = 0; producer < expected_.size(); producer++)
      expected_[producer] = producer << producer_shift;
  }

  void operator()(const void *payload) {
    const uint64_t *words = static_cast<const uint64_t *>(payload);
    const size_t count = bytes_ / sizeof *words, producer = words[0] >> producer_shift;
    if (producer >= expected_.size() || words[0] != expected_[producer]++ || words[count - 1] != words[0])
      fail("a payload is damaged or out of order");
    if (reads_ == Reads::all) {
      uint64_t sum = 0;
      for (size_t i = 0; i < count; i++) sum += words[i];
      keep(sum);
    }
  }

 private:
  size_t bytes_;
  Reads reads_;
  std::array<uint64_t, 8> expected_;
};

}  // namespace bench
