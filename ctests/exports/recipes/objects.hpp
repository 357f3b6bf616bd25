// Objects that the recipes of several parts need. Each call creates one, which its fixture owns.
#pragma once

#include "fixture.hpp"

inline stoker_cache new_cache(Fixture &f, const char *spec = "memory") { return f.make(stoker_cache_open, spec); }

inline stoker_stream new_stream(Fixture &f, const char *device = "cpu") {
  return f.make(stoker_stream_create, device, 0);
}

// A new handle to a cache that lasts, so that each source is compiled once.
inline stoker_cache cache_of_builds(Fixture &f) {
  static const bool is_set = (stoker_cache_set_default(new_cache(f)), true);
  CHECK(is_set);
  return f.make(stoker_cache_get_default);
}

inline stoker_compile_options *source_for(Fixture &f, const char *device, const char *source) {
  auto *options = f.sized<stoker_compile_options>();
  options->device = device, options->source = source, options->cache = cache_of_builds(f);
  return options;
}

inline stoker_module slow_module(Fixture &f) { return f.make(stoker_compile, source_for(f, "slow", "nothing"), WAIT); }

// In a stalled fixture, the stream is blocked on a kernel.
inline stoker_stream slow_stream(Fixture &f) {
  const stoker_stream stream = new_stream(f, "slow");
  if (f.stalled) {
    const stoker_kernel_argument blocking_fd{f.keep(f.blocking_fd()), sizeof(int)};
    const stoker_kernel kernel = f.make(stoker_module_kernel, slow_module(f), "wait");
    CHECK_OK(stoker_kernel_launch(kernel, stream, f.sized<stoker_grid>(), &blocking_fd, 1));
  }
  return stream;
}

// Two floats.
inline stoker_array *new_array(Fixture &f) {
  alignas(64) static float elements[2] = {1, 2};
  return f.keep(stoker_array{elements, sizeof elements, f.keep<int64_t>(2), 1, STOKER_DTYPE_FLOAT32});
}

inline stoker_queue_options *queue_options(Fixture &f, const char *name = "q") {
  auto *options = f.sized<stoker_queue_options>();
  options->device = "cpu", options->name = name, options->capacity = 1;
  options->column_bytes = f.keep<size_t>(64), options->column_count = 1;
  return options;
}

// A queue of one slot, with both its endpoints.
struct SmallQueue {
  Fixture &f;
  const char *name = "q";
  stoker_queue owner = f.make(stoker_queue_create, queue_options(f, name));
  stoker_queue producer = f.make(stoker_queue_open, "cpu", name, STOKER_QUEUE_PRODUCER, 0);
  stoker_queue consumer = f.make(stoker_queue_open, "cpu", name, STOKER_QUEUE_CONSUMER, 0);

  SmallQueue &filled(bool wanted = true) {
    if (wanted) CHECK_OK(stoker_queue_push(producer, new_array(f), 1, 0, 0));
    return *this;
  }

  // The consumer, with a batch at its front.
  stoker_queue with_front_batch() {
    stoker_array column;
    CHECK_OK(stoker_queue_front(filled().consumer, &column, 1, 0, nullptr));
    return consumer;
  }
};

// Options that name a new server on loopback.
inline stoker_group_options *group_options(Fixture &f, size_t size) {
  stoker_group_server server;
  uint32_t port;
  CHECK_OK(stoker_group_serve(nullptr, &server, &port));
  f.own(server);
  auto *options = f.sized<stoker_group_options>();
  options->name = "g", options->server = f.text("127.0.0.1:" + std::to_string(port)), options->size = size;
  return options;
}

// In a stalled fixture the group has another member, which does nothing.
inline stoker_group joined_group(Fixture &f) {
  const stoker_group_options *options = group_options(f, f.stalled ? 2 : 1);
  const stoker_group group = f.make(stoker_group_open, options);
  if (f.stalled) f.make(stoker_group_open, options);
  CHECK_OK(stoker_group_join(group, WAIT, nullptr, nullptr, nullptr));
  return group;
}
