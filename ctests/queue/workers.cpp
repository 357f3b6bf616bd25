// The counter, the watch, and what a worker can ask for.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "queue/rig.hpp"

using namespace std::chrono_literals;

TEST(a_counter_loads_stores_adds_subtracts_and_wraps) {
  stoker::Counter counter = stoker::Counter::create(5);
  CHECK(counter.add(2) == 5 && counter.subtract(8) == 7 && counter.load() == UINT64_MAX);
  counter.store(3);
  CHECK_OK(stoker_counter_add(counter.get(), 1, nullptr));
  CHECK_EQ(counter.load(), 4);
  CHECK_STATUS(stoker_counter_load(counter.get(), nullptr), STOKER_E_ARGUMENT);
}

TEST(a_named_counter_is_shared_and_outlives_its_creator) {
  auto count = [] {
    stoker::Counter counter = stoker::Counter::open("n");
    for (int i = 0; i < 100000; i++) counter.add(1);
  };
  pid_t early = child(count);
  stoker::Counter created = stoker::Counter::create(7, "n"), opened = stoker::Counter::open("n");
  pid_t late = child(count);
  count();
  CHECK(reap(early) == 0 && reap(late) == 0);
  stoker_counter other = 0;
  CHECK_ERROR(stoker_counter_create("n", 0, &other), STOKER_E_EXISTS, "counter \"n\"");
  created.release();
  CHECK_ERROR(stoker_counter_open("n", 10, &other), STOKER_TIMEOUT, "did not appear");
  CHECK(stoker::Counter::create(1, "n").load() == 1 && opened.load() == 300007);
}

TEST(a_watch_reports_failures_and_not_clean_exits_without_reaping) {
  stoker::Watch watch;
  pid_t clean = child([] {}), running = child(pause);
  watch.add(clean);
  watch.add(running);
  CHECK(!watch.wait(100ms));
  pid_t failed = child([] { _exit(3); });
  watch.add(failed);
  for (int ask = 0; ask < 2; ask++) {
    stoker::Watch::Failure failure = watch.wait().value();
    CHECK(failure.pid == failed && failure.exit_code == 3 && failure.signal == 0);
  }
  watch.remove(failed);
  kill(running, SIGTERM);
  stoker::Watch::Failure failure = watch.wait().value();
  CHECK(failure.pid == running && failure.exit_code == -1 && failure.signal == SIGTERM);
  CHECK_CONTAINS(watch.describe().c_str(), "SIGTERM");
  CHECK(reap(clean) == 0 && WEXITSTATUS(reap(failed)) == 3 && WTERMSIG(reap(running)) == SIGTERM);
  CHECK_ERROR(stoker_watch_add(watch.get(), clean), STOKER_E_EXISTS, "already");
  CHECK_ERROR(stoker_watch_add(watch.get(), failed), STOKER_E_NOT_FOUND, "no process");
  CHECK_STATUS(stoker_watch_remove(watch.get(), failed), STOKER_E_NOT_FOUND);
  for (int bad : {0, -1}) CHECK_STATUS(stoker_watch_add(watch.get(), bad), STOKER_E_ARGUMENT);
}

TEST(releasing_a_watch_ends_its_wait) {
  stoker_watch watch = stoker::Watch().detach();
  std::thread waiter([&] {
    stoker_status status = stoker_watch_wait(watch, STOKER_FOREVER, nullptr, nullptr, nullptr);
    CHECK(status == STOKER_CLOSED || status == STOKER_E_HANDLE);
  });
  check_sleep_ms(100);
  CHECK_OK(stoker_release(watch));
  waiter.join();
}

static int overflow(volatile int depth) {
  volatile char frame[4096] = {};
  return depth < 0 ? 0 : overflow(depth + 1) + frame[0];
}

TEST(a_prepared_worker_names_its_fatal_signal_and_still_dies_of_it) {
  const std::pair<void (*)(), int> endings[] = {
      {abort, SIGABRT}, {[] { overflow(0); }, SIGSEGV}, {[] { raise(SIGBUS); }, SIGBUS}};
  std::string path = std::string(check_folder()) + "/stderr";
  for (auto ending : endings) {
    pid_t pid = child([&] {
      rlimit no_core{0, 0}, stack{1 << 20, 1 << 20};
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_STACK, &stack);
      dup2(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
      signal(SIGTERM, SIG_IGN);
      stoker::prepare_worker(STOKER_WORKER_NAME_SIGNAL);
      raise(SIGTERM);
      ending.first();
    });
    CHECK_EQ(WTERMSIG(reap(pid)), ending.second);
    std::string line =
        "stoker: worker " + std::to_string(pid) + " is ending on signal " + std::to_string(ending.second);
    CHECK_EQ(read_file(path).find(line), 0);
  }
  CHECK_STATUS(stoker_worker_prepare(4, 0), STOKER_E_ARGUMENT);
}

TEST(a_prepared_worker_ends_with_its_parent_process_and_not_with_the_thread_that_forked_it) {
  CHECK_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  CHECK_EQ(reap(child([] {
             Signal prepared;
             pid_t worker = 0;
             std::thread([&] {
               worker = child([&] {
                 stoker::prepare_worker();
                 prepared.send();
                 pause();
               });
               prepared.await();
             }).join();
             check_sleep_ms(200);
             CHECK_EQ(waitpid(worker, nullptr, WNOHANG), 0);
             // This one is an orphan before it asks.
             child([parent = getpid()] {
               eventually([&] { return getppid() != parent; });
               stoker::prepare_worker();
               pause();
             });
           })),
           0);
  for (int orphan = 0, status = 0; orphan < 2; orphan++) CHECK(wait(&status) > 0 && WTERMSIG(status) == SIGKILL);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
