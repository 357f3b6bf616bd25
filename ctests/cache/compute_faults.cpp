// Get-or-compute among threads, and among processes that share a folder.
#include "cache/single_flight.hpp"

TEST(processes_compute_once_through_a_folder_and_leave_no_lock_file) {
  check_single_flight(scratch("cache"));
  CHECK(files_in(scratch("cache/stoker-v1/work")).empty());
}

TEST(a_stopped_builder_keeps_its_lock_even_when_its_lock_file_is_old) {
  Builder builder(scratch("cache"), "k");
  kill(builder.process.pid(), SIGSTOP);
  builder.process.await_stop();
  const fs::path lock = files_in(scratch("cache/stoker-v1/work"))[0];
  fs::last_write_time(lock, fs::last_write_time(lock) - 10h);
  Cache cache(scratch("cache"));
  cache.clear();
  CHECK(!cache.get_or_compute("c", "k", never, 100ms));
  kill(builder.process.pid(), SIGCONT);
  ++*builder.finish;
}

TEST(where_locks_do_not_work_several_compute_and_all_get_one_value) {
  for (string fault : {"sys.file.lock:37", "sys.file.exclusion:skip"}) {
    auto *runs = shared_counters(), *agreed = shared_counters();
    in_processes(4, [&](int rank) {
      setenv("STOKER_FAULT", fault.c_str(), 1);
      auto value = Cache("memory;" + scratch("cache")).get_or_compute("c", fault, [&] {
        ++*runs;
        EVENTUALLY(*runs == 4);
        return to_string(rank + 1);
      });
      int number = std::stoi(string(value->view())), before = agreed->exchange(number);
      CHECK(before == 0 || before == number);
    });
  }
}

TEST(a_callback_may_use_the_cache_but_not_wait_for_itself) {
  Cache cache(scratch("cache") + ";" + scratch("cache"));
  auto outer = cache.get_or_compute("c", "outer", [&] {
    CHECK_THROWS(cache.get_or_compute("c", "outer", never), STOKER_E_STATE, "wait for itself");
    return string(cache.get_or_compute("c", "inner", [] { return "in"; })->view()) + " and out";
  });
  CHECK(outer->view() == "in and out");
}

// Runs `waiter` on a second thread, and ends the computation with `finish` once that thread waits.
static void with_a_waiter(const Cache &cache, std::function<void()> waiter, std::function<string()> finish) {
  Log log;
  std::thread thread;
  try {
    static_cast<void>(cache.get_or_compute("c", "k", [&] {
      thread = std::thread(waiter);
      EVENTUALLY(log.count(STOKER_LOG_INFO, "waiting for") == 1);
      return finish();
    }));
  } catch (const stoker::Error &error) {
    CHECK_EQ(error.status(), STOKER_CLOSED);
  }
  thread.join();
}

TEST(waiting_threads_get_a_value_that_no_tier_can_hold) {
  Cache cache("memory?max_bytes=1K");
  auto waiter = [&] { CHECK_EQ(cache.get_or_compute("c", "k", never)->size(), 5000); };
  with_a_waiter(cache, waiter, [] { return value_for(1, 5000); });
}

TEST(a_builder_that_gives_up_lets_a_waiter_take_over) {
  Cache cache(scratch("cache"));
  auto waiter = [&] { CHECK(cache.get_or_compute("c", "k", [] { return "second"; })->view() == "second"); };
  with_a_waiter(cache, waiter, []() -> string { throw stoker::Error(STOKER_CLOSED, "shutting down"); });
}

TEST(a_value_is_stored_even_if_the_handle_was_released_while_it_was_computed) {
  Cache cache(scratch("cache"));
  auto waiter = [&] { CHECK_THROWS(cache.get_or_compute("c", "k", never), STOKER_CLOSED, ""); };
  with_a_waiter(cache, waiter, [&] {
    CHECK_OK(stoker_release(cache.get()));
    check_sleep_ms(200);
    return "kept";
  });
  CHECK(Cache(scratch("cache")).get("c", "k")->view() == "kept");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
