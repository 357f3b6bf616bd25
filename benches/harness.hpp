// Times Stoker beside other libraries, its peers. A row is one comparison, and its entrants are the implementations
// that it times. A machine's speed drifts, so each round times every entrant once, and the result is the median of the
// rounds' ratios.
//
//     int main(int argc, char **argv) {
//       bench::Suite suite("cache", argc, argv);
//       bench::Row row{"get", 2.0};
//       row.ours("stoker", [&](size_t count) { return bench::seconds([&] { /* count gets */ }); });
//       row.peer("LMDB", ...);
//       suite.compare(row);
//     }
//
// A suite's arguments are --quick, and a regular expression that chooses rows by name.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <regex>
#include <string>
#include <utility>
#include <vector>

#include <stoker.h>

namespace bench {

[[noreturn]] inline void fail(const std::string &why) {
  std::fflush(stdout);
  std::fprintf(stderr, "the benchmark failed: %s\n", why.c_str());
  std::_Exit(1);
}

inline void ok(stoker_status status) {
  if (__builtin_expect(status != STOKER_OK, 0))
    fail(std::string(stoker_status_name(status)) + ": " + stoker_last_error());
}

// Stops the compiler from dropping the work that made `value`.
template <class T> void keep(const T &value) { asm volatile("" : : "r,m"(value) : "memory"); }

template <class Work> double seconds(Work &&work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Does `count` operations and returns the seconds that they took, without any setting up.
using Round = std::function<double(size_t count)>;

struct Row {
  enum class Part { ours, peer, aside };
  struct Entrant {
    std::string name;
    Part part;
    Round round;
  };

  // `goal` is the least ratio of our speed to the fastest peer's; "within 1.5 times" is 1 / 1.5, and 0 is none.
  Row(std::string name, double goal) : name(std::move(name)), goal(goal) {}

  void ours(std::string who, Round round) { entrants.push_back({std::move(who), Part::ours, std::move(round)}); }
  void peer(std::string who, Round round) { entrants.push_back({std::move(who), Part::peer, std::move(round)}); }
  // An entrant that is printed but left out of the ratio, such as an upper limit or another way to use Stoker.
  void aside(std::string who, Round round) { entrants.push_back({std::move(who), Part::aside, std::move(round)}); }

  std::string name;
  double goal;
  size_t bytes = 0;  // Of one operation, to show a bandwidth too.
  size_t count = 0;  // Operations in a round; 0 finds for each entrant a number that fills the round's time.
  size_t rounds = 9;
  std::vector<Entrant> entrants;
};

class Suite {
 public:
  Suite(std::string name, int argc, char **argv) : name_(std::move(name)) {
    for (std::string argument : std::vector<char *>(argv + 1, argv + argc)) {
      try {
        if (argument == "--quick") quick_ = true;
        else rows_ = std::regex(argument);
      } catch (const std::regex_error &) {
        fail(argument + " is not a regular expression");
      }
    }
  }

  bool quick() const { return quick_; }

  // Lets a suite skip the setting up of a row that will not run.
  bool wants(const std::string &row) const { return std::regex_search(row, rows_); }

  void compare(const Row &row) const {
    if (!wants(row.name)) return;
    std::vector<Times> times = measure(row);
    std::printf("\n%s/%s\n", name_.c_str(), row.name.c_str());
    const Times *ours = nullptr, *fastest = nullptr;
    std::string fastest_name;
    for (size_t i = 0; i < times.size(); i++) {
      const Row::Entrant &entrant = row.entrants[i];
      print(entrant, times[i], row.bytes);
      if (entrant.part == Row::Part::ours) ours = &times[i];
      if (entrant.part == Row::Part::peer && (!fastest || median(times[i]) < median(*fastest))) {
        fastest = &times[i];
        fastest_name = entrant.name;
      }
    }
    if (ours && fastest) print_ratio(*ours, *fastest, fastest_name, row.goal);
    std::fflush(stdout);
  }

  // Reports a figure that has no peer, and that should not exceed `limit`.
  void bound(const std::string &row, double value, double limit, const char *unit) const {
    std::printf("\n%s/%s\n  => %.2f %s; goal at most %g: %s\n", name_.c_str(), row.c_str(), value, unit, limit,
                verdict(value <= limit));
    std::fflush(stdout);
  }

  // Reports our peak memory, which should not exceed the peer's.
  void compare_memory(const std::string &row, double ours, const std::string &peer_name, double peer) const {
    std::printf("\n%s/%s\n  => %.0f MB, %.2f of the %.0f MB of %s; goal at most 1: %s\n", name_.c_str(), row.c_str(),
                ours / 1e6, ours / peer, peer / 1e6, peer_name.c_str(), verdict(ours <= peer));
    std::fflush(stdout);
  }

  using Times = std::vector<double>;  // Seconds for one operation, round by round.

  // Each entrant's times, for a caller that reports them itself.
  std::vector<Times> measure(const Row &row) const {
    const size_t entrants = row.entrants.size(), rounds = quick_ ? 3 : row.rounds;
    std::vector<size_t> counts;
    for (const Row::Entrant &entrant : row.entrants) counts.push_back(row.count ? row.count : calibrate(entrant.round));
    std::vector<Times> times(entrants);
    for (size_t round = 0; round < rounds; round++) {
      for (size_t turn = 0; turn < entrants; turn++) {
        // Each round starts with a different entrant, so that going first favours nobody.
        size_t i = (round + turn) % entrants;
        times[i].push_back(row.entrants[i].round(counts[i]) / counts[i]);
      }
    }
    return times;
  }

 private:
  static const char *verdict(bool met) { return met ? "met" : "MISSED"; }

  static double median(Times values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
  }

  size_t calibrate(const Round &round) const {
    const double wanted = quick_ ? 0.05 : 0.2;
    for (size_t count = 16;; count *= 4) {
      double taken = round(count);
      if (taken > wanted / 5) return std::max<size_t>(16, static_cast<size_t>(count * wanted / taken));
    }
  }

  static void print(const Row::Entrant &entrant, const Times &times, size_t bytes) {
    auto [lowest, highest] = std::minmax_element(times.begin(), times.end());
    double middle = median(times);
    std::string name = entrant.part == Row::Part::aside ? "(" + entrant.name + ")" : entrant.name;
    std::printf("  %-38s %12.1f ns %12.0f /s", name.c_str(), middle * 1e9, 1 / middle);
    if (bytes) std::printf(" %7.2f GB/s", bytes / middle / 1e9);
    std::printf("   time %+4.0f%% to %+4.0f%%\n", (*lowest / middle - 1) * 100, (*highest / middle - 1) * 100);
  }

  static void print_ratio(const Times &ours, const Times &peer, const std::string &peer_name, double goal) {
    Times ratios;
    for (size_t round = 0; round < ours.size(); round++) ratios.push_back(peer[round] / ours[round]);
    auto [lowest, highest] = std::minmax_element(ratios.begin(), ratios.end());
    std::printf("  => %.2f times the speed of %s (%.2f to %.2f)", median(ratios), peer_name.c_str(), *lowest, *highest);
    if (goal > 0) std::printf("; goal %.2f: %s", goal, verdict(median(ratios) >= goal));
    std::printf("\n");
  }

  std::string name_;
  std::regex rows_{""};
  bool quick_ = false;
};

}  // namespace bench
