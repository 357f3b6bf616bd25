// One kind of work that the soak test repeats, with its random choices.
#pragma once

#include <random>

#include "cache/redis_server.hpp"

// Only a hang takes this long.
constexpr auto HANG_TIMEOUT = 120s;

class Activity {
 public:
  explicit Activity(string name) : name(std::move(name)) {}
  virtual ~Activity() = default;

  // Does a little work and checks its results, while every other activity does the same on another thread.
  virtual void step() = 0;

  // Runs between rounds, when no step does.
  virtual void between_rounds() {}

  const string name;
  std::mt19937 random;
  int steps = 0, kills = 0;

 protected:
  int below(int limit) { return static_cast<int>(random() % limit); }
  bool one_in(int count) { return below(count) == 0; }

  // Kills the child at a random moment, unless it has succeeded by then.
  void kill_within(std::chrono::microseconds time, Child &child) {
    std::this_thread::sleep_for(1us * below(static_cast<int>(time.count())));
    CHECK_EQ(kill(child.pid(), SIGKILL), 0);
    const int status = child.wait();
    if (status != 0 && status != SIGKILL) FAIL("%s: a child ended with the status %#x", name.c_str(), status);
    kills += status == SIGKILL;
  }
};
