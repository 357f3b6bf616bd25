// Queues, counters and workers.
#include <fcntl.h>
#include <sys/socket.h>

#include "objects.hpp"

static const char ANY_END[] = "queue_owner queue_producer queue_consumer";

static stoker_queue_options *full_queue_options(Fixture &f) {
  stoker_queue_options *options = queue_options(f);
  options->column_flags = f.keep<uint32_t>(STOKER_COLUMN_HOST);
  f.optional(".device .name .column_flags");
  return options;
}

RECIPE(stoker_queue_create) {
  stoker_queue_options *options = full_queue_options(f);
  options->flags = STOKER_QUEUE_SHARED, options->stall_timeout_ms = WAIT;
  call(options, f.out);
}
RECIPE(stoker_queue_create) {
  stoker_queue_options *options = full_queue_options(f);
  options->memory_size = 1 << 16, options->memory = f.allocate(options->memory_size);
  options->release = Fixture::count_release, options->user = f.releases;
  // Only as much of the memory as the slots need is touched.
  call(options, f.out).optional(".release").unbounded(".memory_size");
}
RECIPE(stoker_queue_memory_size) {
  call(full_queue_options(f), f.out).unbounded(".column_bytes[0]");
}
RECIPE(stoker_queue_open) {
  f.make(stoker_queue_create, queue_options(f));
  call("cpu", "q", STOKER_QUEUE_CONSUMER, 0, f.out).optional("device");
}

static stoker_queue new_unpublished_queue(Fixture &f) {
  stoker_queue_options *options = queue_options(f);
  options->flags = STOKER_QUEUE_SHARED | STOKER_QUEUE_UNPUBLISHED;
  return f.make(stoker_queue_create, options);
}

RECIPE(stoker_queue_get_descriptor) { call(new_unpublished_queue(f), f.out); }
RECIPE(stoker_queue_open_descriptor) {
  int ends[2];
  int32_t theirs = -1;
  CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const pid_t owner = fork();
  if (owner == 0) {
    close(ends[0]);
    CHECK_OK(stoker_queue_get_descriptor(new_unpublished_queue(f), &theirs));
    _exit(write(ends[1], &theirs, sizeof theirs) < 0 || read(ends[1], &theirs, 1) < 0);
  }
  close(ends[1]);
  CHECK_EQ(read(ends[0], &theirs, sizeof theirs), 4);
  const int ours = open(("/proc/" + std::to_string(owner) + "/fd/" + std::to_string(theirs)).c_str(), O_RDWR);
  f.finally([=] {
    shutdown(ends[0], SHUT_RDWR), close(ends[0]), close(ours);
    CHECK_EQ(waitpid(owner, nullptr, 0), owner);
  });
  call(ours, f.out);
}
RECIPE(stoker_queue_find) { SmallQueue{f}, call("cpu", "q", 0, f.out).optional("device state"); }
RECIPE(stoker_queue_push) {
  call(SmallQueue{f}.filled(f.stalled).producer, new_array(f), 1, STOKER_BATCH_LAST, WAIT).waits_on("producer");
}
RECIPE(stoker_queue_push_borrowed) {
  call(SmallQueue{f}.filled(f.stalled).producer, new_array(f), 1, 0, WAIT, Fixture::count_release, f.releases);
  f.waits_on("producer");
}
RECIPE(stoker_queue_reserve) {
  call(SmallQueue{f}.filled(f.stalled).producer, f.out, 1, WAIT, f.out).optional("sequence").waits_on("producer");
}
RECIPE(stoker_queue_reserve_at) {
  // A huge sequence number is valid: the call waits for it.
  call(SmallQueue{f}.producer, f.out, 1, 0, f.stalled ? 5 : 0).unbounded("sequence").waits_on("producer");
}
RECIPE(stoker_queue_commit) {
  const stoker_queue producer = SmallQueue{f}.producer;
  stoker_array room, *column = new_array(f);
  CHECK_OK(stoker_queue_reserve(producer, &room, 1, 0, nullptr));
  column->data = room.data;
  call(producer, column, 1, 0).optional(".data");
}
RECIPE(stoker_queue_fail) { call(SmallQueue{f}.producer, "why").any_encoding("message").unbounded("message"); }
RECIPE(stoker_queue_front) {
  call(SmallQueue{f}.filled(!f.stalled).consumer, f.out, 1, WAIT, f.out).optional("sequence").waits_on("consumer");
}
RECIPE(stoker_queue_pop) { call(SmallQueue{f}.with_front_batch()); }
RECIPE(stoker_queue_take) { call(SmallQueue{f}.with_front_batch(), f.out); }
RECIPE(stoker_queue_take_mapped) { call(SmallQueue{f}.with_front_batch(), f.out, 1, f.out); }
RECIPE(stoker_queue_pin) {
  stoker_queue_options *options = queue_options(f);
  options->flags = STOKER_QUEUE_SHARED;
  f.make(stoker_queue_create, options);
  call(f.make(stoker_queue_open, "cpu", "q", STOKER_QUEUE_CONSUMER, 0), "cpu").optional("device");
}
RECIPE(stoker_queue_bind) { call(SmallQueue{f}.consumer, new_stream(f)).optional("stream"); }
RECIPE(stoker_queue_reset) { call(SmallQueue{f}.filled().owner, 7).unbounded("sequence").also_takes("queue_consumer"); }
RECIPE(stoker_queue_shutdown) {
  const SmallQueue queue{f};
  if (!f.stalled) CHECK_OK(stoker_release(queue.producer));
  call(queue.owner, WAIT).waits_on("owner");
}
RECIPE(stoker_queue_name) { call(SmallQueue{f}.producer, f.out, f.out).optional("name device").also_takes(ANY_END); }
RECIPE(stoker_queue_get_state) { call(SmallQueue{f}.consumer, f.out).also_takes(ANY_END); }

static stoker_counter new_counter(Fixture &f) { return f.make(stoker_counter_create, nullptr, 0); }

RECIPE(stoker_counter_create) { call("c", 1, f.out).optional("name").unbounded("value"); }
RECIPE(stoker_counter_open) { f.make(stoker_counter_create, "c", 0), call("c", 0, f.out); }
RECIPE(stoker_counter_load) { call(new_counter(f), f.out); }
RECIPE(stoker_counter_store) { call(new_counter(f), 1).unbounded("value"); }
RECIPE(stoker_counter_add) { call(new_counter(f), 1, f.out).optional("previous").unbounded("amount"); }
RECIPE(stoker_counter_subtract) { call(new_counter(f), 1, f.out).optional("previous").unbounded("amount"); }

// It watches this process.
static stoker_watch used_watch(Fixture &f) {
  const stoker_watch watch = f.make(stoker_watch_create);
  CHECK_OK(stoker_watch_add(watch, getpid()));
  return watch;
}

RECIPE(stoker_watch_create) { call(f.out); }
RECIPE(stoker_watch_add) { call(f.make(stoker_watch_create), getpid()); }
RECIPE(stoker_watch_remove) { call(used_watch(f), getpid()); }
RECIPE(stoker_watch_wait) {
  const stoker_watch watch = used_watch(f);
  if (!f.stalled) {
    const pid_t child = fork();
    if (child == 0) _exit(3);
    CHECK_OK(stoker_watch_add(watch, child));
    f.finally([=] { CHECK_EQ(waitpid(child, nullptr, 0), child); });
  }
  call(watch, WAIT, f.out, f.out, f.out).optional("pid signal exit_code").waits_on("watch");
}
RECIPE(stoker_copy_on_fork) { call("w", 1, f.out); }
// With STOKER_WORKER_END_WITH_PARENT, a parent that does not exist would rightly end this process.
RECIPE(stoker_worker_prepare) { call(STOKER_WORKER_NAME_SIGNAL, getppid()).unbounded("parent"); }
