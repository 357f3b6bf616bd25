#include "resources.hpp"

#include <link.h>

#include <filesystem>

#include "cuda/gpu.hpp"
#include "injector.hpp"

namespace fs = std::filesystem;

static int64_t entries(const char *folder) { return std::distance(fs::directory_iterator(folder), {}); }

Resources Resources::take(bool with_driver) {
  Resources resources;
  auto &counts = resources.counts;
  counts[descriptors] = entries("/proc/self/fd");
  counts[threads] = entries("/proc/self/task");
  siginfo_t child;
  counts[children] = waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
  std::error_code vanished;
  for (fs::recursive_directory_iterator item(".", vanished), end; item != end; item.increment(vanished)) {
    const bool is_scratch = item.depth() > 1 && item->path().string().rfind("./tmp/", 0) == 0;
    counts[item->path().extension() == ".lock" ? lock_files : files] += is_scratch || !item->is_directory(vanished);
  }
  dl_iterate_phdr([](dl_phdr_info *, size_t, void *count) { return ++*static_cast<int64_t *>(count), 0; },
                  &counts[libraries]);
  counts[mapped_pages] = injector::mapped_pages();
  counts[large_blocks] = injector::large_blocks();
  int item = streams;
  for (auto kind : {"stream", "event", "module", "device_buffer", "host_buffer", "registration"}) {
    counts[item++] = with_driver ? static_cast<int64_t>(STANDIN(live, kind)) : 0;
  }
  // Each has an event of its own. No sweep pins as much for anything else.
  const int64_t staging = counts[staging_buffers] = with_driver ? STANDIN(pinned_bytes) / (4 << 20) : 0;
  counts[events] -= staging, counts[pinned_buffers] -= staging;
  return resources;
}

std::string Resources::excess_over(const Resources &allowed) const {
  const char *const NAMES[ITEMS] = {"descriptors", "threads", "children", "files", "lock files", "libraries",
                                    "mapped pages", "large blocks", "streams", "events", "modules", "device buffers",
                                    "pinned buffers", "registrations", "staging buffers"};
  std::string excess;
  for (int item = 0; item < ITEMS; item++) {
    if (counts[item] <= allowed.counts[item]) continue;
    excess += " " + std::to_string(counts[item] - allowed.counts[item]) + " " + NAMES[item];
  }
  return excess;
}
