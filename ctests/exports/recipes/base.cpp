// Handles, dtypes, flags, the log, the platform and the profiler.
#include "objects.hpp"

RECIPE(stoker_version) { call(); }
RECIPE(stoker_last_error) { call(); }
RECIPE(stoker_status_name) { call(STOKER_MISS).unbounded("status"); }
RECIPE(stoker_release) { call(new_cache(f)).unbounded("handle"); }
RECIPE(stoker_describe) { call(new_cache(f), f.out, f.out).unbounded("handle"); }

RECIPE(stoker_dtype_size) { call(STOKER_DTYPE_INT8, f.out); }
RECIPE(stoker_dtype_name) { call(STOKER_DTYPE_INT8, f.out); }
RECIPE(stoker_dtype_parse) { call("int8", f.out); }
RECIPE(stoker_dtype_promote) { call(STOKER_DTYPE_INT8, STOKER_DTYPE_UINT8, f.out); }
RECIPE(stoker_dtype_serialize) {
  const auto *halves = f.keep(stoker_quantization{sizeof(stoker_quantization), 0.5f, 1});
  call(STOKER_DTYPE_UINT8, halves, f.out, STOKER_SERIALIZED_DTYPE_SIZE).optional("quantization").unbounded("size");
}
RECIPE(stoker_dtype_deserialize) {
  char *bytes = f.allocate(STOKER_SERIALIZED_DTYPE_SIZE);
  CHECK_OK(stoker_dtype_serialize(STOKER_DTYPE_INT8, nullptr, bytes, STOKER_SERIALIZED_DTYPE_SIZE));
  call(bytes, STOKER_SERIALIZED_DTYPE_SIZE, f.out, f.out).optional("quantization");
}

RECIPE(stoker_flag_set) { call("queue_spin", "off").optional("value"); }
RECIPE(stoker_flag_get) { call("queue_spin", f.out, f.out, f.out).optional("source"); }
RECIPE(stoker_flag_list) { call(f.out, f.out); }

static void drop_message(void *, const stoker_log_record *) {}

RECIPE(stoker_log_set_handler) { call(drop_message, nullptr).optional("handler"); }
RECIPE(stoker_log_set_level) {
  f.finally([] { CHECK_OK(stoker_log_set_level(STOKER_LOG_ERROR, nullptr)); });
  CHECK_OK(stoker_log_set_handler(drop_message, nullptr));
  call(STOKER_LOG_WARN, f.out).optional("previous");
}
RECIPE(stoker_log_set_polling) { call(4).unbounded("capacity"); }
RECIPE(stoker_log_poll) { call(f.out, f.out).optional("delivered dropped"); }
RECIPE(stoker_log_write) {
  CHECK_OK(stoker_log_set_handler(drop_message, nullptr));
  call(STOKER_LOG_ERROR, "test", "base.cpp", 1, "hello").optional("target file");
  f.any_encoding("target file message").unbounded("target file line message");
}

RECIPE(stoker_platform_get) { call(f.out); }
RECIPE(stoker_version_compare) { call("1.2", "1.10", f.out).any_encoding("a b"); }
RECIPE(stoker_library_find) { call("libc", PLUGINS "/slow.so", f.out, f.out).optional("needed_by"); }
RECIPE(stoker_library_preload) { call(PLUGINS "/slow.so"); }

static stoker_profile_options *small_recording(Fixture &f) {
  f.finally([] { stoker_profile_stop(nullptr); });
  return f.keep(stoker_profile_options{sizeof(stoker_profile_options), STOKER_PROFILE_MIN_BYTES});
}

static uint64_t recorded_span(Fixture &f) {
  uint64_t span;
  CHECK_OK(stoker_profile_start(small_recording(f)));
  CHECK_OK(stoker_profile_begin("span", nullptr, &span));
  return span;
}

static stoker_profile new_profile(Fixture &f) { return recorded_span(f), f.make(stoker_profile_stop); }

RECIPE(stoker_profile_start) { call(small_recording(f)).optional("options"); }
RECIPE(stoker_profile_stop) { recorded_span(f), call(f.out).optional("profile"); }
RECIPE(stoker_profile_is_on) { call(); }
RECIPE(stoker_profile_begin) {
  recorded_span(f);
  call("name", "detail", f.out).optional("detail").any_encoding("name detail").unbounded("name detail");
}
RECIPE(stoker_profile_end) { call(recorded_span(f)).unbounded("span"); }
RECIPE(stoker_profile_counter) { recorded_span(f), call("name", 1).any_encoding("name").unbounded("name value"); }
RECIPE(stoker_profile_save) { call(new_profile(f), "trace.json").any_encoding("path"); }
RECIPE(stoker_profile_table) { call(new_profile(f), f.out, f.out); }
