// What this process holds, sampled over time, and whether it grows.
#pragma once

#include <malloc.h>

#include "cache/fixtures.hpp"

class Footprint {
 public:
  explicit Footprint(size_t max_samples) {
    for (Measure &measure : measures_) measure.samples.reserve(max_samples);
  }

  void sample() {
    for (Measure &measure : measures_) measure.samples.push_back(measure.read());
  }

  string latest() const {
    string text;
    for (const Measure &measure : measures_) text += ", " + to_string(measure.samples.back()) + " " + measure.name;
    return text.substr(2);
  }

  // Names each measure whose minimum in the last quarter of the samples is above its maximum in the second. The first
  // quarter is the warm-up.
  string growth() const {
    string text;
    for (const auto &[name, slack, read, samples] : measures_) {
      const size_t quarter = samples.size() / 4;
      const long before = *std::max_element(samples.begin() + quarter, samples.begin() + 2 * quarter);
      const long after = *std::min_element(samples.end() - quarter, samples.end());
      if (after > before + slack) text += name + " grew from " + to_string(before) + " to " + to_string(after) + ". ";
    }
    return text;
  }

 private:
  struct Measure {
    string name;
    // Pools and the allocator's arenas still reach a new peak now and then.
    long slack;
    long (*read)();
    std::vector<long> samples{};
  };

  static long entries(const char *folder) { return std::distance(fs::directory_iterator(folder), {}); }

  static long resident_kib() {
    malloc_trim(0);
    const string status = read_file("/proc/self/status");
    return std::stol(status.substr(status.find("VmRSS:") + 6));
  }

  static long heap_kib() {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<long>((heap.uordblks + heap.hblkhd) >> 10);
  }

  static long mappings() {
    const string maps = read_file("/proc/self/maps");
    return std::count(maps.begin(), maps.end(), '\n');
  }

  Measure measures_[5] = {{"KiB resident", 8192, resident_kib},
                          {"KiB of heap", 128, heap_kib},
                          {"descriptors", 2, [] { return entries("/proc/self/fd"); }},
                          {"mappings", 16, mappings},
                          {"threads", 2, [] { return entries("/proc/self/task"); }}};
};
