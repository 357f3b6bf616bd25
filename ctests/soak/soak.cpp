// Every part at once in one long-lived process, whose children are killed at random: see docs/contributing/testing.md.
// SOAK_SEED decides each activity's choices, though not how they interleave.
#include <cstdlib>

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static const int SECONDS = setting("SOAK_SECONDS", 3), SEED = setting("SOAK_SEED", 1);

#define CHECK_SECONDS (SECONDS + 600)

#include "caching.hpp"
#include "compiling.hpp"
#include "feeding.hpp"
#include "footprint.hpp"
#include "grouping.hpp"
#include "observing.hpp"
#include "timing.hpp"
#include "training.hpp"

using Activities = std::vector<std::unique_ptr<Activity>>;

constexpr int ROUND_MS = 1000;
// A shorter run is all warm-up.
constexpr int MIN_SECONDS_TO_CHECK_GROWTH = 60;

// The threads are new each time, so that whatever the library keeps for a thread must go with it.
static void run_round(const Activities &activities) {
  const int64_t end = check_now_ms() + ROUND_MS;
  std::vector<std::thread> threads;
  for (const auto &activity : activities)
    threads.emplace_back([&] {
      do activity->step(), activity->steps++;
      while (check_now_ms() < end);
    });
  for (std::thread &thread : threads) thread.join();
  for (const auto &activity : activities) activity->between_rounds();
}

TEST(everything_runs_together_through_kills_and_nothing_grows) {
  setenv("TMPDIR", check_folder(), 1);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  Server steady, unreliable;
  const stoker::GroupServer embedded;
  const string memory = "memory?max_entries=32;", small = "?max_entries=128", brief = "?ttl=2min&timeout=60s";

  Activities activities;
  auto add = [&](Activity *activity) {
    activity->random.seed(SEED * 1000 + activities.size());
    activities.emplace_back(activity);
  };
  add(new Feeding("cpu0"));
  add(new Feeding("gpu0"));
  add(new Caching("cache in a directory", memory + scratch("alone") + small));
  add(new Caching("cache on Redis", memory + steady.url + brief));
  add(new Caching("cache with outages", memory + scratch("near") + small + ";" + unreliable.url + brief, &unreliable));
  add(new Compiling);
  add(new Timing);
  add(new Grouping("group on Redis", steady.url + "?timeout=60s"));
  add(new Grouping("group on the embedded server", "127.0.0.1:" + to_string(embedded.port()) + "?timeout=60s"));
  add(new Training);
  add(new Observing);

  Footprint footprint(SECONDS * 1000 / ROUND_MS + 1);
  const int64_t start = check_now_ms();
  int rounds = 0;
  for (int seconds = 0, next_line = 0; seconds < SECONDS; rounds++) {
    run_round(activities);
    footprint.sample();
    seconds = static_cast<int>((check_now_ms() - start) / 1000);
    if (seconds < next_line) continue;
    printf("%4d s: %s\n", seconds, footprint.latest().c_str());
    next_line = seconds + SECONDS / 20;
  }
  for (const auto &activity : activities)
    printf("%-30s %7d steps %7d kills\n", activity->name.c_str(), activity->steps, activity->kills);

  if (SECONDS < MIN_SECONDS_TO_CHECK_GROWTH) return void(puts("too short a run to judge growth"));
  if (rounds < 8) FAIL("%d rounds are too few to judge growth", rounds);
  if (const string growth = footprint.growth(); !growth.empty()) FAIL("%s", growth.c_str());
}

TEST(each_kind_of_leak_shows_as_growth) {
  NOT_UNDER(CHECK_ASAN || CHECK_TSAN, "the sanitizer's heap is not the C library's");
  Footprint steady(8), leaking(8);
  for (int i = 0; i < 8; i++) steady.sample();
  CHECK_TEXT(steady.growth().c_str(), "");

  std::list<string> kept;
  for (int i = 0; i < 8; i++) {
    kept.emplace_back(4 << 20, 'x');
    CHECK(dup(STDERR_FILENO) >= 0);
    for (int map = 0; map < 8; map++) shared_counters();
    std::thread(pause).detach();
    leaking.sample();
  }
  for (const char *name : {"resident grew", "heap grew", "descriptors grew", "mappings grew", "threads grew"})
    CHECK_CONTAINS(leaking.growth().c_str(), name);
}

int main(int argc, char **argv) {
  Timing::register_functions();
  stoker::Runner::main();
  return check_main(argc, argv);
}
