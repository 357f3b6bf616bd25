// What a span costs through the C ABI, beside the least that a host could write for itself.
#include <malloc.h>

#include <atomic>
#include <deque>
#include <thread>

#include "harness.hpp"

namespace {

constexpr size_t SPANS = 500000;
constexpr double GOAL_NS = 100;

// The spans take the details in turn, and their number is a power of two.
using Details = std::vector<const char *>;

void spans(size_t count, const Details &details = {nullptr}) {
  const size_t mask = details.size() - 1;
  for (size_t i = 0; i < count; i++) {
    uint64_t span;
    bench::ok(stoker_profile_begin("forward", details[i & mask], &span));
    bench::ok(stoker_profile_end(span));
  }
}

// It copies no text, has no bound, and cannot be stopped from another thread.
struct ByHand {
  using Clock = std::chrono::steady_clock;
  struct Record {
    const char *name;
    Clock::time_point start, end;
  };
  static inline std::atomic<bool> on{false};
  std::deque<Record> records;

  void spans(size_t count) {
    for (size_t i = 0; i < count; i++) {
      if (!on.load(std::memory_order_relaxed)) continue;
      Record &record = records.emplace_back(Record{"forward", Clock::now(), {}});
      record.end = Clock::now();
    }
  }
};

// The slowest thread's seconds. Every round touches fresh pages, as a real recording does.
template <class Work> double on_threads(size_t threads, Work work) {
  malloc_trim(0);
  std::vector<double> taken(threads);
  std::vector<std::thread> running;
  for (double &seconds : taken) running.emplace_back([&] { seconds = work(); });
  for (std::thread &thread : running) thread.join();
  return *std::max_element(taken.begin(), taken.end());
}

// Dropping a span is cheaper than recording it, so a round that dropped any would look too fast.
void stop_and_check_none_dropped() {
  stoker_profile profile;
  stoker_handle hold;
  const char *json;
  bench::ok(stoker_profile_stop(&profile));
  bench::ok(stoker_describe(profile, &json, &hold));
  if (std::string(json).find("\"dropped\":0,") == std::string::npos) bench::fail(json);
  stoker_release(hold);
  stoker_release(profile);
}

void recording(const bench::Suite &suite, const std::string &name, size_t threads, const Details &details) {
  if (!suite.wants(name)) return;
  std::vector<double> rounds;
  bench::Row row{name, 0};
  row.count = SPANS;
  row.ours("stoker", [&](size_t count) {
    bench::ok(stoker_profile_start(nullptr));
    rounds.push_back(on_threads(threads, [&] { return bench::seconds([&] { spans(count, details); }); }));
    stop_and_check_none_dropped();
    return rounds.back();
  });
  row.peer("steady_clock and a deque", [&](size_t count) {
    ByHand::on = true;
    return on_threads(threads, [&] {
      ByHand own;
      return bench::seconds([&] { own.spans(count); });
    });
  });
  suite.compare(row);
  std::sort(rounds.begin(), rounds.end());
  suite.bound(name, rounds[rounds.size() / 2] / SPANS * 1e9, GOAL_NS, "ns a span");
}

}  // namespace

int main(int argc, char **argv) {
  bench::Suite suite("profile", argc, argv);

  bench::Row off{"off", 0};
  off.ours("stoker", [](size_t count) { return bench::seconds([&] { spans(count); }); });
  off.peer("an inline test of a flag", [](size_t count) { return bench::seconds([&] { ByHand().spans(count); }); });
  off.aside("two calls that do nothing", [](size_t count) {
    return bench::seconds([&] {
      for (size_t i = 0; i < 2 * count; i++) bench::keep(stoker_version());
    });
  });
  suite.compare(off);

  recording(suite, "on", 1, {nullptr});
  recording(suite, "on, with a detail", 1, {"float32[64, 784] x float32[784, 256]"});
  recording(suite, "on, two threads", 2, {nullptr});

  std::vector<std::string> batches(1 << 16);
  Details varying;
  for (std::string &text : batches) varying.push_back((text = "batch " + std::to_string(varying.size())).c_str());
  recording(suite, "on, with a new detail each time", 1, varying);

  bench::Row stop{"stop", 0};
  stop.count = SPANS;
  stop.ours("stoker, for each span", [](size_t count) {
    bench::ok(stoker_profile_start(nullptr));
    spans(count);
    return bench::seconds([] { bench::ok(stoker_profile_stop(nullptr)); });
  });
  suite.compare(stop);
}
