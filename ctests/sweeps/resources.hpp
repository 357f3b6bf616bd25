// Counts everything that the library could leak.
#pragma once

#include <array>
#include <cstdint>
#include <string>

struct Resources {
  enum Item {
    descriptors, threads, children, files, lock_files, libraries, mapped_pages, large_blocks,
    streams, events, modules, device_buffers, pinned_buffers, registrations, staging_buffers, ITEMS
  };
  std::array<int64_t, ITEMS> counts{};

  // Files are counted under the working directory.
  static Resources take(bool with_driver);

  // What there is more of than `allowed` has, in words, or "".
  std::string excess_over(const Resources &allowed) const;
};
