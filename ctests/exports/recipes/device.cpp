// Devices, streams, events, buffers and pools.
#include "objects.hpp"

RECIPE(stoker_device_parse) { call("cpu0", f.out).optional("device"); }
RECIPE(stoker_device_resolve) { call("cpu", f.out).optional("device"); }
RECIPE(stoker_device_count) { call("cpu", f.out).optional("type_name"); }
RECIPE(stoker_device_list) { call(f.out, f.out); }
RECIPE(stoker_device_get_properties) { call("cpu", f.out).optional("device"); }
RECIPE(stoker_device_get_free_memory) { call("complete", f.out).optional("device"); }
RECIPE(stoker_device_set_current) { call("slow0").optional("device"); }
RECIPE(stoker_device_sync) { call("slow", WAIT).optional("device"); }
RECIPE(stoker_plugin_load) { call(PLUGINS "/slow.so", f.out).optional("id").any_encoding("path"); }

static stoker_event recorded_event(Fixture &f) {
  const stoker_event event = f.make(stoker_event_create, "slow", STOKER_EVENT_TIMED);
  CHECK_OK(stoker_stream_record(slow_stream(f), event));
  if (!f.stalled) CHECK_OK(stoker_event_sync(event, WAIT));
  return event;
}

RECIPE(stoker_stream_create) { call("cpu", 1, f.out).optional("device").unbounded("priority"); }
RECIPE(stoker_stream_wrap) { call("cpu", nullptr, f.out).optional("device"); }
RECIPE(stoker_stream_get_current) { call("cpu", f.out).optional("device"); }
RECIPE(stoker_stream_set_current) { call(new_stream(f)); }
RECIPE(stoker_stream_raw) { call(new_stream(f, "complete"), f.out); }
RECIPE(stoker_stream_copy) { call(new_stream(f), f.out, "four", 4, STOKER_COPY_ON_HOST); }
RECIPE(stoker_stream_add_callback) { call(new_stream(f), [](void *, stoker_status) {}, nullptr); }
RECIPE(stoker_stream_sync) { call(slow_stream(f), WAIT).waits_on("stream"); }
RECIPE(stoker_stream_record) { call(slow_stream(f), recorded_event(f)); }
// A stream that is a thread would wait by itself, so this uses one of the plug-in's own.
RECIPE(stoker_stream_wait) { call(new_stream(f, "complete"), recorded_event(f), WAIT).waits_on("stream"); }
RECIPE(stoker_event_create) { call("cpu", STOKER_EVENT_TIMED, f.out).optional("device"); }
RECIPE(stoker_event_sync) { call(recorded_event(f), WAIT).waits_on("event"); }
RECIPE(stoker_event_elapsed) { call(recorded_event(f), recorded_event(f), f.out); }

static stoker_buffer new_buffer(Fixture &f) { return f.make(stoker_buffer_allocate, slow_stream(f), 64, WAIT); }

static const char AS_USE[] = "it waits as stoker_buffer_use does";

RECIPE(stoker_buffer_allocate) {
  const size_t size = 2 << 20;
  if (f.stalled) {
    // The pool is at its limit, and its free memory is still in use by blocked work.
    CHECK_OK(stoker_pool_coalesce("slow", STOKER_POOL_DEVICE, WAIT, nullptr));
    CHECK_OK(stoker_pool_set_limit("slow", STOKER_POOL_DEVICE, size));
    CHECK_OK(stoker_release(f.make(stoker_buffer_allocate, slow_stream(f), size, WAIT)));
  }
  call(new_stream(f, "slow"), size, WAIT, f.out).waits_on("stream");
}
RECIPE(stoker_buffer_allocate_pinned) { call("cpu", 64, WAIT, f.out).optional("device"); }
RECIPE(stoker_buffer_address) { call(new_buffer(f), f.out, f.out, f.out).optional("size hold"); }
RECIPE(stoker_buffer_use) { call(new_stream(f, "complete"), new_buffer(f), WAIT).waits_on("stream"); }
RECIPE(stoker_buffer_write) { call(slow_stream(f), new_buffer(f), 4, "four", 4, WAIT).cannot_be_stalled(AS_USE); }
RECIPE(stoker_buffer_read) { call(slow_stream(f), new_buffer(f), 4, f.out, 4, WAIT).cannot_be_stalled(AS_USE); }
RECIPE(stoker_buffer_fill) { call(slow_stream(f), new_buffer(f), 4, 8, "four", 4, WAIT).cannot_be_stalled(AS_USE); }
RECIPE(stoker_buffer_copy) {
  const stoker_stream stream = new_stream(f);
  call(stream, f.make(stoker_buffer_allocate, stream, 64, WAIT), 4, new_buffer(f), 4, 4, WAIT).waits_on("stream");
}

RECIPE(stoker_pool_get_statistics) { call("cpu", STOKER_POOL_PINNED, f.out).optional("device"); }
RECIPE(stoker_pool_set_limit) { call("cpu", STOKER_POOL_PINNED, 1 << 30).optional("device").unbounded("bytes"); }
RECIPE(stoker_pool_coalesce) { call("cpu", STOKER_POOL_PINNED, WAIT, f.out).optional("device released"); }
RECIPE(stoker_pool_defragment) { call("cpu", STOKER_POOL_PINNED, WAIT, f.out).optional("device moved"); }
