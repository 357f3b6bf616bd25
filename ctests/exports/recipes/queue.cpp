// Queues, counters and workers.
#include "objects.hpp"

static const char ANY_END[] = "queue_owner queue_producer queue_consumer";

static stoker_queue_options *full_queue_options(Scene &s) {
  stoker_queue_options *options = queue_options(s);
  options->column_flags = s.keep<uint32_t>(STOKER_COLUMN_HOST);
  s.optional(".device .name .column_flags");
  return options;
}

RECIPE(stoker_queue_create) {
  stoker_queue_options *options = full_queue_options(s);
  options->flags = STOKER_QUEUE_SHARED, options->stall_timeout_ms = WAIT;
  call(options, s.out);
}
RECIPE(stoker_queue_create) {
  stoker_queue_options *options = full_queue_options(s);
  options->memory_size = 1 << 16, options->memory = s.allocate(options->memory_size);
  options->release = Scene::count_release, options->user = s.releases;
  // Only as much of the memory as the slots need is touched.
  call(options, s.out).optional(".release").unbounded(".memory_size");
}
RECIPE(stoker_queue_memory_size) {
  call(full_queue_options(s), s.out).unbounded(".column_bytes[0]");
}
RECIPE(stoker_queue_open) {
  s.make(stoker_queue_create, queue_options(s));
  call("cpu", "q", STOKER_QUEUE_CONSUMER, 0, s.out).optional("device");
}
RECIPE(stoker_queue_find) { SmallQueue{s}, call("cpu", "q", 0, s.out).optional("device state"); }
RECIPE(stoker_queue_push) {
  call(SmallQueue{s}.filled(s.stalled).producer, new_array(s), 1, STOKER_BATCH_LAST, WAIT).waits_on("producer");
}
RECIPE(stoker_queue_push_borrowed) {
  call(SmallQueue{s}.filled(s.stalled).producer, new_array(s), 1, 0, WAIT, Scene::count_release, s.releases);
  s.waits_on("producer");
}
RECIPE(stoker_queue_reserve) {
  call(SmallQueue{s}.filled(s.stalled).producer, s.out, 1, WAIT, s.out).optional("sequence").waits_on("producer");
}
RECIPE(stoker_queue_reserve_at) {
  // A far number is awaited.
  call(SmallQueue{s}.producer, s.out, 1, 0, s.stalled ? 5 : 0).unbounded("sequence").waits_on("producer");
}
RECIPE(stoker_queue_commit) {
  const stoker_queue producer = SmallQueue{s}.producer;
  stoker_array room, *column = new_array(s);
  CHECK_OK(stoker_queue_reserve(producer, &room, 1, 0, nullptr));
  column->data = room.data;
  call(producer, column, 1, 0).optional(".data");
}
RECIPE(stoker_queue_fail) { call(SmallQueue{s}.producer, "why").any_encoding("message").unbounded("message"); }
RECIPE(stoker_queue_front) {
  call(SmallQueue{s}.filled(!s.stalled).consumer, s.out, 1, WAIT, s.out).optional("sequence").waits_on("consumer");
}
RECIPE(stoker_queue_pop) { call(SmallQueue{s}.showing()); }
RECIPE(stoker_queue_take) { call(SmallQueue{s}.showing(), s.out); }
RECIPE(stoker_queue_take_mapped) { call(SmallQueue{s}.showing(), s.out, 1, s.out); }
RECIPE(stoker_queue_pin) {
  stoker_queue_options *options = queue_options(s);
  options->flags = STOKER_QUEUE_SHARED;
  s.make(stoker_queue_create, options);
  call(s.make(stoker_queue_open, "cpu", "q", STOKER_QUEUE_CONSUMER, 0), "cpu").optional("device");
}
RECIPE(stoker_queue_bind) { call(SmallQueue{s}.consumer, new_stream(s)).optional("stream"); }
RECIPE(stoker_queue_reset) { call(SmallQueue{s}.filled().owner, 7).unbounded("sequence").also_takes("queue_consumer"); }
RECIPE(stoker_queue_shutdown) {
  const SmallQueue queue{s};
  if (!s.stalled) CHECK_OK(stoker_release(queue.producer));
  call(queue.owner, WAIT).waits_on("owner");
}
RECIPE(stoker_queue_name) { call(SmallQueue{s}.producer, s.out, s.out).optional("name device").also_takes(ANY_END); }
RECIPE(stoker_queue_get_state) { call(SmallQueue{s}.consumer, s.out).also_takes(ANY_END); }

static stoker_counter new_counter(Scene &s) { return s.make(stoker_counter_create, nullptr, 0); }

RECIPE(stoker_counter_create) { call("c", 1, s.out).optional("name").unbounded("value"); }
RECIPE(stoker_counter_open) { s.make(stoker_counter_create, "c", 0), call("c", 0, s.out); }
RECIPE(stoker_counter_load) { call(new_counter(s), s.out); }
RECIPE(stoker_counter_store) { call(new_counter(s), 1).unbounded("value"); }
RECIPE(stoker_counter_add) { call(new_counter(s), 1, s.out).optional("previous").unbounded("amount"); }
RECIPE(stoker_counter_subtract) { call(new_counter(s), 1, s.out).optional("previous").unbounded("amount"); }

// It watches this process.
static stoker_watch used_watch(Scene &s) {
  const stoker_watch watch = s.make(stoker_watch_create);
  CHECK_OK(stoker_watch_add(watch, getpid()));
  return watch;
}

RECIPE(stoker_watch_create) { call(s.out); }
RECIPE(stoker_watch_add) { call(s.make(stoker_watch_create), getpid()); }
RECIPE(stoker_watch_remove) { call(used_watch(s), getpid()); }
RECIPE(stoker_watch_wait) {
  const stoker_watch watch = used_watch(s);
  if (!s.stalled) {
    const pid_t child = fork();
    if (child == 0) _exit(3);
    CHECK_OK(stoker_watch_add(watch, child));
    s.finally([=] { CHECK_EQ(waitpid(child, nullptr, 0), child); });
  }
  call(watch, WAIT, s.out, s.out, s.out).optional("pid signal exit_code").waits_on("watch");
}
RECIPE(stoker_copy_on_fork) { call("w", 1, s.out); }
// With STOKER_WORKER_END_WITH_PARENT, a parent that does not exist would rightly end this process.
RECIPE(stoker_worker_prepare) { call(STOKER_WORKER_NAME_SIGNAL, getppid()).unbounded("parent"); }
