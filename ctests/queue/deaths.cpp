// Workers and owners that die, stall or stop.
#include <sys/resource.h>
#include <sys/utsname.h>

#include "queue/rig.hpp"

constexpr uint32_t SHARED = STOKER_QUEUE_SHARED, REDO = STOKER_QUEUE_SHARED | STOKER_QUEUE_REDO;

/// Starts a worker that writes half of a batch and then runs `ending`, and returns once it holds the slot.
template <class Ending>
static pid_t start_failing_worker(Ending ending) {
  Signal reserved;
  pid_t pid = child([&] {
    rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    memset(reserve(open_producer()).column.data, 0xee, 4);
    reserved.send();
    ending();
  });
  reserved.await();
  return pid;
}

static void die() { raise(SIGKILL); }

static std::string process(pid_t pid) { return "producer process " + std::to_string(pid) + " "; }

static bool kernel_remembers_reaped_processes() {
  utsname system;
  int major = 0, minor = 0;
  CHECK(uname(&system) == 0 && sscanf(system.release, "%d.%d", &major, &minor) == 2);
  return major * 100 + minor >= 615;
}

TEST(a_death_in_mid_write_is_reported_once_with_pid_number_and_cause_and_the_queue_carries_on) {
  const std::pair<void (*)(), const char *> endings[] = {
      {die, "was killed by signal 9 (SIGKILL)"},
      {[] { raise(SIGSEGV); }, "was killed by signal 11 (SIGSEGV)"},
      {abort, "was killed by signal 6 (SIGABRT)"},
      {[] { exit(0); }, "exited with code 0"},
      {[] { execlp("sleep", "sleep", "100", static_cast<char *>(nullptr)); }, "ran another program or closed the queue's descriptor"},
  };
  create(2, SHARED);
  stoker_queue producer = open_producer(), consumer = open_consumer();
  uint64_t sequence = 0;
  for (auto [ending, cause] : endings) {
    pid_t pid = start_failing_worker(ending);
    CHECK_OK(push(producer, 7));
    std::string message = process(pid) + cause + " while writing sequence " + std::to_string(sequence);
    CHECK_ERROR(front(consumer, STOKER_FOREVER), STOKER_E_PEER, message.c_str());
    CHECK_NEXT(consumer, sequence + 1, 7);
    sequence += 2;
    // The host can still reap it.
    kill(pid, SIGKILL);
    reap(pid);
  }
  CHECK_CONTAINS(describe(consumer).c_str(), R"("lost":5,"deaths":5)");
  struct sigaction action;
  CHECK(sigaction(SIGCHLD, nullptr, &action) == 0 && action.sa_handler == SIG_DFL);
}

TEST(a_death_is_noticed_with_sigchld_ignored_and_a_grandchild_alive) {
  signal(SIGCHLD, SIG_IGN);
  create(2, SHARED);
  stoker_queue consumer = open_consumer();
  pid_t pid = start_failing_worker([] {
    child([] { pause(); });
    abort();
  });
  CHECK_ERROR(front(consumer), STOKER_E_PEER, process(pid).c_str());
  if (kernel_remembers_reaped_processes()) CHECK_CONTAINS(stoker_last_error(), "SIGABRT");
}

TEST(the_signal_of_a_worker_that_is_not_our_child_is_named_too) {
  create(2, SHARED);
  stoker_queue consumer = open_consumer();
  child([] {
    start_failing_worker([] { raise(SIGTERM); });
    pause();
  });
  CHECK_ERROR(front(consumer), STOKER_E_PEER, "SIGTERM");
}

TEST(a_worker_lives_on_when_a_thread_or_one_of_its_endpoints_ends) {
  create(2, SHARED);
  stoker_queue consumer = open_consumer();
  child([] {
    stoker_queue kept = 0;
    std::thread([&] { kept = open_producer(); }).join();
    Slot slot = reserve(kept);
    CHECK_OK(stoker_release(open_producer()));
    CHECK(stoker::Queue::find("", "q"));
    check_sleep_ms(800);
    CHECK_OK(commit(kept, slot, 3));
  });
  CHECK_NEXT(consumer, 0, 3);
}

TEST(a_kill_between_batches_is_reported_after_them_and_a_plain_exit_is_not) {
  stoker_queue owner = create(4, SHARED), consumer = open_consumer();
  child([] { CHECK_OK(push(open_producer(), 0)); });
  eventually([&] { return state_of(owner).size == 1 && state_of(owner).producers == 0; });
  pid_t pid = child([] {
    CHECK_OK(push(open_producer(), 1));
    die();
  });
  eventually([&] { return state_of(owner).size == 2 && state_of(owner).producers == 0; });
  CHECK_OK(push(open_producer(), 2));
  CHECK_NEXT(consumer, 0, 0);
  CHECK_NEXT(consumer, 1, 1);
  CHECK_ERROR(front(consumer), STOKER_E_PEER, (process(pid) + "was killed by signal 9 (SIGKILL) between batches").c_str());
  CHECK_NEXT(consumer, 2, 2);
  CHECK_STATUS(front(consumer, 0), STOKER_TIMEOUT);
}

TEST(under_redo_a_run_with_killed_workers_equals_a_clean_one) {
  stoker::log::set_level(STOKER_LOG_ERROR);
  stoker_queue owner = create(6, REDO, 4096), consumer = open_consumer();
  open_producer();
  auto worker = [] {
    return child([] {
      for (stoker_queue producer = open_producer();;) {
        Slot slot = reserve(producer);
        memset(slot.column.data, slot.sequence % 251, 2048);
        usleep(200);
        memset(static_cast<char *>(slot.column.data) + 2048, slot.sequence % 251, 2048);
        CHECK_OK(stoker_queue_commit(producer, &slot.column, 1, 0));
      }
    });
  };
  pid_t workers[3] = {worker(), worker(), worker()};
  for (uint64_t i = 0; i < 2000 || contains(describe(owner), R"("redone":0)"); i++) {
    Slot batch;
    CHECK_OK(stoker_queue_front(consumer, &batch.column, 1, SOON, &batch.sequence));
    CHECK_EQ(batch.sequence, i);
    CHECK(std::string(static_cast<char *>(batch.column.data), batch.column.size) == std::string(4096, i % 251));
    CHECK_OK(stoker_queue_pop(consumer));
    if (i % 100 == 50) kill(std::exchange(workers[i % 3], worker()), SIGKILL);
  }
}

TEST(a_redone_number_goes_first_keeps_its_slot_and_wakes_a_blocked_producer) {
  create(2, REDO);
  stoker_queue producer = open_producer(), consumer = open_consumer();
  pid_t pid = start_failing_worker(pause);
  CHECK_OK(commit(producer, reserve(producer), 1));
  CHECK_ERROR(front(consumer, 10), STOKER_TIMEOUT, (process(pid) + "is still writing it").c_str());
  kill(pid, SIGKILL);
  Slot again = reserve(producer);
  CHECK(again.sequence == 0 && *static_cast<uint8_t *>(again.column.data) == 0xee);
  CHECK_OK(commit(producer, again, 0));
  CHECK_NEXT(consumer, 0, 0);
  CHECK_NEXT(consumer, 1, 1);
}

TEST(a_replacement_that_starts_at_once_gets_the_dead_workers_number) {
  create(2, REDO);
  reap(start_failing_worker(die));
  CHECK_EQ(reap(child([] { CHECK_EQ(reserve(open_producer()).sequence, 0); })), 0);
}

TEST(a_producer_that_waits_for_its_own_number_does_not_count_as_able_to_redo) {
  create(1, REDO);
  stoker_queue consumer = open_consumer();
  start_failing_worker(die);
  child([] {
    stoker::Producer producer("", "q");
    CHECK_OK(commit(producer.get(), {producer.reserve_at(1)[0]}, 1));
  });
  CHECK_ERROR(front(consumer, STOKER_FOREVER), STOKER_E_PEER, "no producer is left to redo it");
  CHECK_NEXT(consumer, 1, 1);
}

TEST(deaths_are_noticed_and_workers_admitted_while_the_log_handler_is_stuck) {
  std::mutex held;
  stoker::log::Handler handler([&](const stoker::log::Record &) { std::lock_guard<std::mutex> lock(held); });
  create(2, SHARED);
  stoker_queue consumer = open_consumer();
  std::lock_guard<std::mutex> lock(held);
  for (int death = 0; death < 3; death++) {
    start_failing_worker(die);
    CHECK_ERROR(front(consumer), STOKER_E_PEER, "SIGKILL");
  }
}

TEST(the_third_death_on_one_number_is_reported) {
  stoker_queue owner = create(1, REDO), producer = open_producer(), consumer = open_consumer();
  start_failing_worker(die);
  eventually([&] { return contains(describe(owner), R"("redone":1)"); });
  CHECK_ERROR(front(consumer, 0), STOKER_TIMEOUT, "no other has reserved it yet");
  start_failing_worker(die);
  pid_t last = start_failing_worker(die);
  CHECK_ERROR(front(consumer), STOKER_E_PEER, "sequence 0, the last of 3 producers to die on it");
  CHECK_CONTAINS(stoker_last_error(), process(last).c_str());
  CHECK_EQ(reserve(producer).sequence, 1);
}

TEST(with_no_producer_left_to_redo_the_consumer_is_told_at_its_deadline_or_in_any_case) {
  stoker_queue owner = create(2, REDO), consumer = open_consumer();
  for (int64_t timeout : {int64_t{20}, int64_t{STOKER_FOREVER}}) {
    pid_t pid = start_failing_worker(die);
    eventually([&] { return state_of(owner).producers == 0; });
    CHECK_ERROR(front(consumer, timeout), STOKER_E_PEER, "no producer is left to redo it");
    CHECK_CONTAINS(stoker_last_error(), process(pid).c_str());
    CHECK_STATUS(front(consumer, 0), STOKER_TIMEOUT);
  }
  child([] {
    open_producer();
    die();
  });
  eventually([&] { return contains(describe(owner), R"("deaths":3)"); });
  CHECK_ERROR(front(consumer, 20), STOKER_E_PEER, "between batches, before sequence 2, and no producer is left");
}

static stoker::Queue with_stall_timeout(uint32_t flags) {
  return stoker::Queue({"cpu", "q", {64}, 2, flags, std::chrono::milliseconds(300)});
}

TEST(a_stalled_worker_is_named_and_left_alone) {
  Log log;
  stoker::Queue queue = with_stall_timeout(SHARED);
  pid_t pid = start_failing_worker(pause);
  eventually([&] { return log.has(process(pid) + "has held the slot of sequence 0 for more than 300 ms\n"); });
  check_sleep_ms(200);
  CHECK_EQ(waitpid(pid, nullptr, WNOHANG), 0);
}

TEST(a_stalled_worker_can_be_killed_and_redone) {
  stoker::Queue queue = with_stall_timeout(REDO | STOKER_QUEUE_KILL_STALLED);
  stoker_queue producer = open_producer();
  pid_t pid = start_failing_worker([] { raise(SIGSTOP); });
  CHECK_OK(commit(producer, reserve(producer), 1));
  CHECK_EQ(reserve(producer).sequence, 0);
  CHECK_EQ(WTERMSIG(reap(pid)), SIGKILL);
}

TEST(a_paused_consumer_trips_nothing) {
  Log log;
  stoker::Queue queue = with_stall_timeout(SHARED | STOKER_QUEUE_KILL_STALLED);
  pid_t pid = child([] {
    stoker::Handle producer(open_producer());
    for (uint64_t i = 0; i < 4; i++) CHECK_OK(push(producer.get(), i, 0, STOKER_FOREVER));
  });
  check_sleep_ms(1200);
  stoker_queue consumer = open_consumer();
  for (uint64_t i = 0; i < 4; i++) CHECK_NEXT(consumer, i, i);
  CHECK(reap(pid) == 0 && !log.has("process"));
}

TEST(a_stopped_worker_cannot_hold_shutdown_past_its_deadline_and_its_later_death_is_no_error) {
  stoker_queue owner = create(2, SHARED), consumer = open_consumer();
  pid_t pid = start_failing_worker([] { raise(SIGSTOP); });
  CHECK_ERROR(stoker_queue_shutdown(owner, 200), STOKER_TIMEOUT, (process(pid) + "has not released").c_str());
  kill(pid, SIGKILL);
  CHECK_OK(stoker_queue_shutdown(owner, STOKER_FOREVER));
  CHECK_STATUS(front(consumer), STOKER_CLOSED);
}

TEST(when_the_owner_dies_blocked_producers_are_closed_and_the_name_is_free) {
  pid_t owner = child([] {
    stoker_queue queue = create(1, SHARED);
    child([] { pause(); });
    eventually([&] { return state_of(queue).size == 1; });
    check_sleep_ms(50);
    die();
  });
  stoker_queue producer = open_producer();
  CHECK_OK(push(producer, 0));
  CHECK_STATUS(push(producer, 1, 0, STOKER_FOREVER), STOKER_CLOSED);
  reap(owner);
  CHECK(state_of(producer).closed && !stoker::Queue::find("", "q"));
  create(1, SHARED);
}

TEST(a_stopped_owner_cannot_hold_open_past_its_deadline) {
  pid_t owner = child([] {
    create(1, SHARED);
    raise(SIGSTOP);
  });
  reap(owner, WUNTRACED);
  stoker_queue producer = 0;
  CHECK_ERROR(stoker_queue_open(nullptr, "q", STOKER_QUEUE_PRODUCER, 100, &producer), STOKER_TIMEOUT, "does not answer");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
