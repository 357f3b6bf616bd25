// Tests that get-or-compute is single-flight among processes that share a tier. Each takes that tier's spec.
#pragma once

#include "cache/fixtures.hpp"

inline string never() { FAIL("a second computation ran"); }

// A process that is inside its callback until `finish` rises.
struct Builder {
  std::atomic<int> *started = shared_counters(), *finish = shared_counters();
  Child process;

  Builder(const string &spec, const string &key, std::function<void()> first = [] {})
      : process([&] {
          Cache cache(spec);
          static_cast<void>(cache.get_or_compute("c", key, [&] {
            first();
            ++*started;
            EVENTUALLY(*finish);
            return "the builder's";
          }));
        }) {
    EVENTUALLY(*started);
  }
};

inline void one_of_many_threads_and_processes_computes(const string &spec) {
  auto *runs = shared_counters(10);
  in_processes(6, [&](int) {
    Cache cache("memory;" + spec);
    auto ask = [&] {
      for (int key = 0; key < 10; key++) {
        auto value = cache.get_or_compute("c", to_string(key), [&] {
          runs[key]++;
          check_sleep_ms(key * 3);
          return value_for(key);
        });
        CHECK(value->view() == value_for(key));
      }
    };
    std::thread second(ask), third(ask);
    ask();
    second.join();
    third.join();
  });
  for (int key = 0; key < 10; key++) CHECK_EQ(runs[key], 1);
}

// The builder forks a child that outlives it, and one that exits at once.
inline void one_waiter_replaces_a_killed_builder_whatever_its_children_do(const string &spec) {
  Builder builder(spec, "killed", [] {
    if (fork() == 0) pause();
    Child([] { exit(0); });
  });
  auto *waiting = shared_counters(), *runs = shared_counters();
  std::list<Child> waiters;
  for (int i = 0; i < 4; i++)
    waiters.emplace_back([&] {
      Cache cache(spec);
      CHECK(!cache.get_or_compute("c", "killed", never, 50ms));
      ++*waiting;
      CHECK(cache.get_or_compute("c", "killed", [&] { return to_string(++*runs); }, 8s)->view() == "1");
    });
  EVENTUALLY(*waiting == 4);
  builder.process.kill();
}

inline void a_slow_builder_keeps_its_lock_and_waiters_keep_their_deadlines(const string &spec) {
  Builder builder(spec, "slow");
  Log log;
  Cache cache(spec);
  const string holder = "process " + to_string(builder.process.pid());
  CHECK(!cache.get_or_compute("c", "slow", never, 0ms));
  CHECK_CONTAINS(stoker_last_error(), holder.c_str());
  CHECK(!cache.get_or_compute("c", "slow", never, 2s));
  CHECK_EQ(log.count(STOKER_LOG_INFO, "waiting for " + holder), 1);

  Cache released(spec);
  std::thread closer([&, handle = released.get()] {
    EVENTUALLY(log.count(STOKER_LOG_INFO, "waiting for") == 2);
    CHECK_OK(stoker_release(handle));
  });
  CHECK_THROWS(released.get_or_compute("c", "slow", never), STOKER_CLOSED, "");
  closer.join();
  ++*builder.finish;
  CHECK(cache.get_or_compute("c", "slow", never)->view() == "the builder's");
}

inline void a_failure_reaches_every_waiter_and_is_not_stored(const string &spec) {
  const string diagnostics = value_for(7, 1 << 20);
  auto *started = shared_counters(), *waiting = shared_counters();
  auto expect_failure = [&](const Cache &cache, std::function<string()> compute) {
    try {
      static_cast<void>(cache.get_or_compute("c", "failing", compute));
      FAIL("nothing was thrown");
    } catch (const stoker::Error &error) {
      CHECK(error.status() == STOKER_E_COMPILE && error.what() == diagnostics);
    }
  };
  in_processes(4, [&](int rank) {
    Log log;
    Cache cache(spec);
    if (rank == 0)
      return expect_failure(cache, [&]() -> string {
        ++*started;
        EVENTUALLY(*waiting == 3);
        throw stoker::Error(STOKER_E_COMPILE, diagnostics);
      });
    EVENTUALLY(*started);
    std::thread one([&] { expect_failure(cache, never); }), two([&] { expect_failure(cache, never); });
    EVENTUALLY(log.count(STOKER_LOG_INFO, "waiting for") >= 2);
    ++*waiting;
    one.join();
    two.join();
  });
  CHECK(Cache(spec).get_or_compute("c", "failing", [] { return "fixed"; })->view() == "fixed");
}

inline void a_child_forked_by_the_builder_waits_for_it(const string &spec) {
  Cache cache(spec);
  std::optional<Child> child;
  auto *waited = shared_counters();
  static_cast<void>(cache.get_or_compute("c", "forked", [&] {
    child.emplace([&] {
      CHECK(!cache.get_or_compute("c", "forked", never, 50ms));
      ++*waited;
      CHECK(cache.get_or_compute("c", "forked", never)->view() == "the parent's");
    });
    EVENTUALLY(*waited);
    return "the parent's";
  }));
}

inline void check_single_flight(const string &spec) {
  one_of_many_threads_and_processes_computes(spec);
  one_waiter_replaces_a_killed_builder_whatever_its_children_do(spec);
  a_slow_builder_keeps_its_lock_and_waiters_keep_their_deadlines(spec);
  a_failure_reaches_every_waiter_and_is_not_stored(spec);
  a_child_forked_by_the_builder_waits_for_it(spec);
}
