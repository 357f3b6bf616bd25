// The queue under injected faults. This runs on the library with fault hooks.
#include "queue/rig.hpp"

/// The plan is read at a process's first hook, so each is tried in a child of a process that has met none.
template <class Body>
static pid_t with_fault(const std::string &plan, Body body) {
  return child([&] {
    setenv("STOKER_FAULT", plan.c_str(), 1);
    stoker::log::set_level(STOKER_LOG_ERROR);
    body();
  });
}

/// Builds batch n for number n, up to `end`, and releases its endpoint.
static void work(uint64_t end) {
  stoker::Handle producer(open_producer());
  for (Slot slot; slot.sequence + 1 < end;) {
    slot = reserve(producer.get());
    CHECK_OK(commit(producer.get(), slot, slot.sequence + 100));
  }
}

/// Kills a worker at the nth step of its life, for every n, and lets another take over.
static void kill_at_every_step(uint32_t flags) {
  for (int step = 1, killed = 1; killed; step++) {
    Signal victim_gone;
    pid_t owner = with_fault("", [&] {
      create(4, flags);
      stoker_queue consumer = open_consumer();
      open_producer();
      std::thread([&] {
        victim_gone.await();
        work(UINT64_MAX);
      }).detach();
      int reported = 0;
      for (uint64_t next = 0; next < 12 || !contains(describe(consumer), R"("producers":2,)");) {
        Slot batch;
        stoker_status status = stoker_queue_front(consumer, &batch.column, 1, SOON, &batch.sequence);
        if (status == STOKER_E_PEER) {
          CHECK(!(flags & STOKER_QUEUE_REDO) && ++reported == 1);
          next += contains(stoker_last_error(), "while writing sequence " + std::to_string(next));
          continue;
        }
        CHECK_OK(status);
        CHECK(batch.sequence == next++ && value_of(batch.column) == batch.sequence + 100);
        CHECK_OK(stoker_queue_pop(consumer));
      }
      // No slot has leaked.
      eventually([&] { return state_of(consumer).size == 4; });
    });
    int status = reap(with_fault("queue.step.*:kill:" + std::to_string(step), [] {
      // The consumer is then asleep, so that the steps include its waking.
      stoker::Handle attached(open_producer());
      check_sleep_ms(20);
      work(2);
    }));
    victim_gone.send();
    killed = WIFSIGNALED(status);
    CHECK(killed || (status == 0 && step > 12));
    CHECK_EQ(reap(owner), 0);
  }
}

TEST(a_kill_at_any_step_costs_at_most_that_workers_batch) { kill_at_every_step(STOKER_QUEUE_SHARED); }

TEST(under_redo_a_kill_at_any_step_costs_nothing) { kill_at_every_step(STOKER_QUEUE_SHARED | STOKER_QUEUE_REDO); }

TEST(a_worker_that_dies_holding_a_slot_from_before_a_reset_does_not_leak_it) {
  Signal reserved, was_reset;
  with_fault("queue.step.before_slot_return:kill", [&] {
    stoker_queue producer = open_producer();
    Slot slot = reserve(producer);
    reserved.send();
    was_reset.await();
    commit(producer, slot, 1);
    FAIL("it was not killed");
  });
  stoker_queue owner = create(1, STOKER_QUEUE_SHARED);
  reserved.await();
  CHECK_OK(stoker_queue_reset(owner, 9));
  was_reset.send();
  CHECK_EQ(reserve(open_producer()).sequence, 9);
}

TEST(a_worker_that_is_stopped_before_it_wakes_the_consumer_hangs_nobody) {
  with_fault("queue.step.before_wake:stop", [] {
    stoker_queue producer = open_producer();
    check_sleep_ms(100);
    CHECK_OK(push(producer, 4));
  });
  create(1, STOKER_QUEUE_SHARED);
  CHECK_OK(front(open_consumer(), STOKER_FOREVER));
}

TEST(a_segment_of_another_format_version_is_a_clear_error) {
  with_fault("segment.format:skip", [] {
    create(1, STOKER_QUEUE_SHARED);
    stoker::Counter counter = stoker::Counter::create(0, "n");
    pause();
  });
  stoker_handle handle = 0;
  CHECK_ERROR(stoker_queue_open(nullptr, "q", STOKER_QUEUE_PRODUCER, SOON, &handle), STOKER_E_UNSUPPORTED,
              "has format version 2, but this library reads version 1");
  CHECK_ERROR(stoker_counter_open("n", SOON, &handle), STOKER_E_UNSUPPORTED, "format version 2");
}

TEST(without_process_descriptors_a_death_and_its_signal_are_still_reported) {
  setenv("STOKER_FAULT", "process.pidfd:38", 1);
  create(1, STOKER_QUEUE_SHARED);
  stoker_queue consumer = open_consumer();
  auto die = [] {
    reserve(open_producer());
    raise(SIGTERM);
  };
  child(die);
  CHECK_ERROR(front(consumer), STOKER_E_PEER, "SIGTERM");
  signal(SIGCHLD, SIG_IGN);
  child(die);
  CHECK_ERROR(front(consumer), STOKER_E_PEER, "ended (the system did not say how) while writing sequence 1");
}

TEST(creation_fails_cleanly_whichever_system_call_fails) {
  for (int call = 1, failed = 1; failed; call++) {
    int status = reap(with_fault("sys.*:12:" + std::to_string(call), [] {
      size_t descriptors = count_entries("/proc/self/fd"), bytes = 64;
      stoker_queue_options options = options_for("q", &bytes, 2, STOKER_QUEUE_SHARED);
      stoker_queue owner = 0;
      stoker_status created = stoker_queue_create(&options, &owner);
      if (created == STOKER_OK) _exit(7);
      CHECK_STATUS(created, STOKER_E_MEMORY);
      CHECK(count_entries("/proc/self/fd") == descriptors && !contains(read_file("/proc/self/maps"), "stoker-queue"));
      CHECK_OK(stoker_queue_create(&options, &owner));
    }));
    failed = status == 0;
    CHECK(failed || (WEXITSTATUS(status) == 7 && call > 7));
  }
}

TEST(a_panic_becomes_a_status_and_the_handle_still_works) {
  setenv("STOKER_FAULT", "queue.step.before_claim:panic:1", 1);
  create(1);
  stoker_queue producer = open_producer();
  CHECK_ERROR(push(producer, 1), STOKER_E_INTERNAL, "a bug in Stoker");
  CHECK_OK(push(producer, 1));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
