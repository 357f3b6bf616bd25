// A pooled allocate and free through the C ABI, beside glibc's malloc and free. Neither touches the memory. The pool
// calls no driver in a steady state, so its speed on the CPU is its speed on any device.
#include <malloc.h>

#include <cmath>
#include <random>

#include "harness.hpp"

namespace {

struct Pool {
  using Item = stoker_buffer;
  stoker_stream stream = 0;

  Pool() { bench::ok(stoker_stream_create("cpu", 0, &stream)); }
  ~Pool() { stoker_release(stream); }

  Item allocate(size_t size) const {
    stoker_buffer buffer;
    bench::ok(stoker_buffer_allocate(stream, size, STOKER_FOREVER, &buffer));
    return buffer;
  }
  void free(Item buffer) const { bench::ok(stoker_release(buffer)); }
};

struct Malloc {
  using Item = void *;

  Item allocate(size_t size) const {
    void *memory = std::malloc(size);
    bench::keep(memory);
    return memory;
  }
  void free(Item memory) const { std::free(memory); }
};

// Sizes with a log-uniform distribution.
std::vector<size_t> sizes_between(double smallest, double largest) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> exponent(std::log(smallest), std::log(largest));
  std::vector<size_t> sizes(4099);
  for (size_t &size : sizes) size = static_cast<size_t>(std::lround(std::exp(exponent(random))));
  return sizes;
}

// Keeps `live` allocations, and replaces `changing` of them, spread among the rest, one at a time in random order.
template <class Allocator> bench::Round churn(std::vector<size_t> sizes, size_t live, size_t changing) {
  return [=](size_t count) {
    Allocator allocator;
    std::vector<typename Allocator::Item> items(live);
    for (size_t i = 0; i < live; i++) items[i] = allocator.allocate(sizes[i % sizes.size()]);
    std::mt19937 random(2);
    std::vector<uint32_t> victims(1 << 17);
    for (uint32_t &victim : victims) victim = static_cast<uint32_t>(random() % changing * (live / changing));

    auto replace = [&](size_t times) {
      for (size_t i = 0, next = 0; i < times; i++, next = next + 1 == sizes.size() ? 0 : next + 1) {
        auto &item = items[victims[i % victims.size()]];
        allocator.free(item);
        item = allocator.allocate(sizes[next]);
      }
    };
    replace(victims.size());
    double taken = bench::seconds([&] { replace(count); });
    for (auto item : items) allocator.free(item);
    return taken;
  };
}

}  // namespace

int main(int argc, char **argv) {
  // At its best, glibc neither maps large blocks one by one nor gives memory back.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);

  bench::Suite suite("device", argc, argv);
  auto beside_malloc = [&](const char *name, const std::vector<size_t> &sizes, size_t live) {
    bench::Row row{name, 1.0 / 3};
    row.count = suite.quick() ? 500000 : 2000000;
    row.ours("stoker", churn<Pool>(sizes, live, live));
    row.peer("glibc", churn<Malloc>(sizes, live, live));
    suite.compare(row);
  };
  const std::vector<size_t> small = sizes_between(256, 64 << 10);
  beside_malloc("256B", {256}, 100);
  beside_malloc("64KiB", {64 << 10}, 100);
  beside_malloc("256B-to-16MiB", sizes_between(256, 16 << 20), 100);
  beside_malloc("100000-all-changing", small, 100000);

  // The goal allows for the noise of two equal runs.
  bench::Row many_live{"100000-live", 0.9};
  many_live.count = suite.quick() ? 500000 : 2000000;
  many_live.ours("stoker, 100,000 live", churn<Pool>(small, 100000, 100));
  many_live.peer("stoker, 100 live", churn<Pool>(small, 100, 100));
  suite.compare(many_live);
}
