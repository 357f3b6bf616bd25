// What happens while a stream is stuck: deadlines, releases, and memory that must not be reused yet.
#include <dirent.h>
#include <sys/mman.h>

#include "rig.hpp"

using namespace rig;

namespace {

// Stops a stream whose work runs on a thread: it copies from a page whose fault is served only once the gate opens.
class Gate {
 public:
  explicit Gate(stoker_stream stream) {
    page_ = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    open_ = false;
    signal(SIGSEGV, [](int) {
      thread_ = gettid();
      while (!open_) check_sleep_ms(1);
      CHECK_EQ(mprotect(page_, 1, PROT_READ), 0);
      signal(SIGSEGV, SIG_DFL);
    });
    CHECK_OK(stoker_stream_copy(stream, &byte_, page_, 1, STOKER_COPY_ON_HOST));
    await([] { return thread_ != 0; });
    CHECK(thread_ != gettid());
  }

  void open() { open_ = true; }

 private:
  static inline void *page_;
  static inline char byte_;
  static inline std::atomic<bool> open_;
  static inline std::atomic<pid_t> thread_;
};

int thread_count() {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  while (dirent *entry = readdir(tasks)) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

}  // namespace

TEST(a_cpu_stream_runs_behind_its_caller_and_every_wait_keeps_its_deadline) {
  stoker_stream stream = new_stream("cpu");
  stoker_event event = new_event("cpu");
  Gate gate(stream);
  char source = 1, destination = 0;
  CHECK_OK(stoker_stream_copy(stream, &destination, &source, 1, STOKER_COPY_ON_HOST));
  CHECK_OK(stoker_stream_record(stream, event));
  CHECK_OK(stoker_release(filled(stream, 1, 1)));
  for (int64_t timeout : {0, 20}) {
    CHECK_ERROR(stoker_stream_sync(stream, timeout), STOKER_TIMEOUT, "cpu0");
    CHECK_ERROR(stoker_event_sync(event, timeout), STOKER_TIMEOUT, "cpu0");
    CHECK_ERROR(stoker_device_sync("cpu", timeout), STOKER_TIMEOUT, "cpu0");
    CHECK_ERROR(stoker_pool_coalesce("cpu", STOKER_POOL_DEVICE, timeout, nullptr), STOKER_TIMEOUT, "the pool of cpu0");
  }
  stoker_stream other = new_stream("cpu");
  CHECK(download(other, filled(other, 10, 2), 10) == Bytes(10, 2));

  CHECK_EQ(destination, 0);
  source = 42;
  gate.open();
  CHECK_OK(stoker_device_sync("cpu", WAIT));
  CHECK_EQ(destination, 42);
  CHECK_OK(stoker_event_sync(event, 0));
}

TEST(releasing_a_handle_ends_the_waits_on_it) {
  CHECK_OK(stoker_pool_set_limit("cpu", STOKER_POOL_DEVICE, MiB));
  stoker_stream stream = new_stream("cpu"), starved = new_stream("cpu");
  stoker_event event = new_event("cpu");
  Gate gate(stream);
  CHECK_OK(stoker_stream_record(stream, event));
  CHECK_OK(stoker_release(allocate(stream, MiB)));

  // A thread that has not begun to wait by the release finds the handle gone.
  auto ended = [](stoker_status status) { CHECK(status == STOKER_CLOSED || status == STOKER_E_HANDLE); };
  stoker_buffer buffer;
  std::thread waiters[] = {
      std::thread([&] { ended(stoker_stream_sync(stream, STOKER_FOREVER)); }),
      std::thread([&] { ended(stoker_event_sync(event, STOKER_FOREVER)); }),
      std::thread([&] { ended(stoker_buffer_allocate(starved, MiB, STOKER_FOREVER, &buffer)); }),
  };
  check_sleep_ms(200);
  for (stoker_handle handle : {stream, event, starved}) CHECK_OK(stoker_release(handle));
  for (std::thread &waiter : waiters) waiter.join();
}

TEST(freed_memory_serves_its_own_stream_at_once_and_others_only_later) {
  CHECK_OK(stoker_pool_set_limit("cpu", STOKER_POOL_DEVICE, MiB));
  stoker_stream own = new_stream("cpu"), other = new_stream("cpu");
  Gate gate(own);
  stoker_buffer buffer = filled(own, MiB, 1);
  void *place = address_of(buffer);
  CHECK_OK(stoker_release(buffer));
  CHECK_OK(stoker_buffer_allocate(own, MiB, 0, &buffer));
  CHECK_OK(stoker_release(buffer));
  CHECK_STATUS(stoker_buffer_allocate(other, MiB, 20, &buffer), STOKER_TIMEOUT);
  gate.open();
  CHECK(address_of(allocate(other, MiB)) == place);
}

TEST(memory_that_another_stream_still_reads_is_not_reused) {
  const Bytes bytes = noise(MiB, 1);
  stoker_stream own = new_stream("cpu"), reader = new_stream("cpu");
  stoker_buffer buffer = upload(own, bytes);
  Gate gate(reader);
  Bytes found(MiB);
  CHECK_OK(stoker_buffer_read(reader, buffer, 0, found.data(), MiB, 0));
  CHECK_OK(stoker_release(buffer));
  for (int i = 0; i < 3; i++) filled(own, MiB, 0);
  CHECK_OK(stoker_stream_sync(own, WAIT));
  gate.open();
  CHECK_OK(stoker_stream_sync(reader, WAIT));
  CHECK(found == bytes);
}

TEST(a_pinned_buffer_is_not_reused_while_a_stream_uses_it) {
  stoker_stream stream = new_stream("example");
  stoker_buffer pinned;
  CHECK_OK(stoker_buffer_allocate_pinned("example", 2 * MiB, 0, &pinned));
  void *place = address_of(pinned);
  Gate gate(stream);
  CHECK_OK(stoker_buffer_use(stream, pinned, 0));
  CHECK_OK(stoker_release(pinned));
  CHECK_OK(stoker_buffer_allocate_pinned("example", 2 * MiB, 0, &pinned));
  CHECK(address_of(pinned) != place);
  gate.open();
  CHECK_OK(stoker_stream_sync(stream, WAIT));
  CHECK_OK(stoker_buffer_allocate_pinned("example", 2 * MiB, 0, &pinned));
  CHECK(address_of(pinned) == place);
}

TEST(defragmenting_that_times_out_loses_nothing_and_blocks_nobody) {
  stoker_stream stream = new_stream("cpu"), stuck = new_stream("cpu");
  std::vector<stoker_buffer> kept = fragment(stream);
  for (stoker_buffer buffer : kept) CHECK_OK(stoker_buffer_use(stuck, buffer, 0));
  Gate gate(stuck);
  CHECK_STATUS(stoker_pool_defragment("cpu", STOKER_POOL_DEVICE, 50, nullptr), STOKER_TIMEOUT);
  check_fragments(stream, kept);

  std::thread mover([] { CHECK_OK(stoker_pool_defragment("cpu", STOKER_POOL_DEVICE, WAIT, nullptr)); });
  check_sleep_ms(100);
  CHECK_OK(stoker_release(allocate(stream, 1)));
  check_fragments(stream, kept);
  gate.open();
  mover.join();
  CHECK_OK(stoker_pool_defragment("cpu", STOKER_POOL_DEVICE, WAIT, nullptr));
  CHECK_EQ(statistics("cpu").reserved, 2 * MiB);
  check_fragments(stream, kept);
}

TEST(a_copy_between_devices_that_times_out_changes_nothing) {
  stoker_stream here = new_stream("example0"), there = new_stream("example1");
  stoker_buffer destination = filled(here, 100, 1), source = filled(there, 100, 2);
  Gate gate(there);
  CHECK_STATUS(stoker_buffer_copy(here, destination, 0, source, 0, 100, 20), STOKER_TIMEOUT);
  gate.open();
  CHECK_OK(stoker_device_sync("example1", WAIT));
  CHECK(download(here, destination, 100) == Bytes(100, 1));
  CHECK_OK(stoker_buffer_copy(here, destination, 0, source, 0, 100, WAIT));
  CHECK(download(here, destination, 100) == Bytes(100, 2));
}

TEST(a_callback_follows_its_work_even_after_its_streams_release) {
  static std::atomic<int> calls;
  stoker_stream stream = new_stream("cpu");
  Gate gate(stream);
  CHECK_OK(stoker_stream_add_callback(stream, [](void *, stoker_status) { calls++; }, nullptr));
  CHECK_OK(stoker_release(stream));
  check_sleep_ms(50);
  CHECK_EQ(calls, 0);
  gate.open();
  await([] { return calls == 1; });
}

TEST(idle_streams_keep_no_threads) {
  const int before = thread_count();
  for (int i = 0; i < 20; i++) filled(new_stream("cpu"), 1, 1);
  await([&] { return thread_count() == before; });
}

TEST(a_child_forked_while_others_use_the_pool_can_use_its_own) {
  std::atomic<bool> stop{false};
  std::thread busy([&] {
    for (stoker_stream stream = new_stream("cpu"); !stop;) {
      CHECK_OK(stoker_release(filled(stream, 100, 1)));
      CHECK_OK(stoker_pool_coalesce("cpu", STOKER_POOL_DEVICE, WAIT, nullptr));
    }
  });
  stoker_stream stream;
  CHECK_OK(stoker_stream_get_current("cpu", &stream));
  allocate(stream, 1);
  for (int i = 0; i < 100; i++) {
    in_child([&] {
      CHECK_OK(stoker_stream_get_current("cpu", &stream));
      CHECK(download(stream, filled(stream, 10, 2), 10) == Bytes(10, 2));
    });
  }
  stop = true;
  busy.join();
}

int main(int argc, char **argv) { return check_main(argc, argv); }
