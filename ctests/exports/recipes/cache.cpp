// The cache, and what is kept in it: compiled code and the results of tuning.
#include "objects.hpp"

// It has the key "k" in the category "c".
static stoker_cache used_cache(Scene &s, const char *spec = "memory") {
  const stoker_cache cache = new_cache(s, spec);
  CHECK_OK(stoker_cache_put(cache, "c", "k", 1, "v", 1));
  return cache;
}

static stoker_status compute(void *, stoker_handle result) { return stoker_cache_set_result(result, "v", 1); }

// Another thread begins to compute the key "new", and its result is returned.
static stoker_handle begin_computing(Scene &s, stoker_cache cache) {
  struct Computing {
    Scene *scene;
    stoker_handle result;
  } *computing = s.keep(Computing{&s, 0});
  auto slowly = [](void *user, stoker_handle result) {
    static_cast<Computing *>(user)->result = result;
    static_cast<Computing *>(user)->scene->block();
    return STOKER_CLOSED;
  };
  s.begin([=] {
    stoker_array value;
    stoker_handle hold;
    CHECK_STATUS(stoker_cache_get_or_compute(cache, "c", "new", 3, slowly, computing, 0, &value, &hold), STOKER_CLOSED);
  });
  return computing->result;
}

RECIPE(stoker_cache_open) { call("memory", s.out).optional("spec"); }
RECIPE(stoker_cache_put) { call(used_cache(s, "memory;./folder"), "c", "k", 1, "w", 1); }
RECIPE(stoker_cache_get) { call(used_cache(s, "memory;./folder"), "c", "k", 1, s.out, s.out); }
RECIPE(stoker_cache_put_if_absent) { call(used_cache(s), "c", "j", 1, "w", 1, s.out, s.out, s.out).optional("flags"); }
RECIPE(stoker_cache_get_or_compute) {
  const stoker_cache cache = new_cache(s);
  if (s.stalled) begin_computing(s, cache);
  call(cache, "c", "new", 3, compute, nullptr, WAIT, s.out, s.out).waits_on("cache");
}
RECIPE(stoker_cache_set_result) { call(begin_computing(s, new_cache(s)), "v", 1); }
RECIPE(stoker_cache_remove) { call(used_cache(s), "c", "k", 1); }
RECIPE(stoker_cache_list) { call(used_cache(s), "c", s.out, s.out, s.out).optional("category"); }
RECIPE(stoker_cache_clear) { call(used_cache(s), "c", s.out).optional("category count"); }
RECIPE(stoker_cache_get_spec) { call(used_cache(s), s.out, s.out); }
RECIPE(stoker_cache_flush) { call(used_cache(s, "./folder")); }
RECIPE(stoker_cache_verify) { call(used_cache(s, "./folder"), STOKER_CACHE_REPAIR, s.out, s.out); }
RECIPE(stoker_cache_export) { call(used_cache(s), "bundle", "c", s.out).optional("category count").any_encoding("path"); }
RECIPE(stoker_cache_import) {
  if (access("bundle", F_OK) != 0) CHECK_OK(stoker_cache_export(used_cache(s), "bundle", nullptr, nullptr));
  call(new_cache(s), "bundle", s.out).optional("count").any_encoding("path");
}
RECIPE(stoker_cache_set_default) { call(new_cache(s)).optional("cache"); }
RECIPE(stoker_cache_get_default) { call(s.out); }

static void note_compile_options(Scene &s) {
  s.optional(".device .cache").any_encoding(".path .source .compiler .root").unbounded(".source");
}

RECIPE(stoker_compile) {
  static int builds;
  const char *slowly = s.stalled ? s.text("wait " + std::to_string(s.gate()) + " " + std::to_string(builds++)) : "";
  stoker_compile_options *options = source_for(s, "slow", s.stalled ? slowly : "nothing");
  options->args = s.keep("-DA"), options->arg_count = 1;
  options->headers = s.keep(stoker_compile_header{"a.h", "nothing"}), options->header_count = 1;
  options->environment = s.keep("A=1"), options->environment_count = 1;
  call(options, WAIT, s.out).waits_on(".cache");
  note_compile_options(s);
  s.any_encoding(".args[0] .environment[0] options.headers.name .text").unbounded(".text");
}
RECIPE(stoker_compile) {
  stoker_compile_options *options = source_for(s, nullptr, "nothing");
  options->command = s.keep("cp", "{source}", "{output}"), options->command_count = 3;
  options->version_command = s.keep("true"), options->version_command_count = 1;
  options->flags = STOKER_COMPILE_LOAD_LATER;
  call(options, WAIT, s.out).cannot_be_stalled("the recipe above is");
  note_compile_options(s);
  s.any_encoding(".command[0] .version_command[0]");
}
RECIPE(stoker_module_symbol) { call(slow_module(s), "f", s.out); }
RECIPE(stoker_module_image) { call(slow_module(s), "slow", s.out).optional("target"); }
RECIPE(stoker_module_path) { call(slow_module(s), "slow", s.out).optional("target"); }
RECIPE(stoker_module_kernel) { call(slow_module(s), "f", s.out); }
RECIPE(stoker_kernel_launch) {
  const auto *argument = s.keep(stoker_kernel_argument{s.keep(1), sizeof(int)});
  call(s.make(stoker_module_kernel, slow_module(s), "f"), slow_stream(s), s.sized<stoker_grid>(), argument, 1);
  // The grid's extents are the driver's to judge.
  s.unbounded(".blocks .threads");
}

static int32_t return_nothing(void *, const void *, size_t, const void **, size_t *) { return 0; }

static stoker_timed_call *timed_call(Scene &s, const char *function) {
  const char *source = "int pause(void); int hang(void) { for (;;) pause(); } int end(void) { return 0; }";
  auto *timed = s.sized<stoker_timed_call>();
  timed->module = s.make(stoker_compile, source_for(s, nullptr, source), WAIT);
  timed->function = function, timed->input = "input", timed->input_size = 5, timed->limit_ms = 4 * WAIT;
  s.optional(".module").any_encoding(".library");
  return timed;
}

RECIPE(stoker_runner_register) {
  static int names;
  call(s.text("f" + std::to_string(names++)), return_nothing, nullptr);
}
RECIPE(stoker_runner_main) { call(); }
RECIPE(stoker_runner_create) {
  auto *options = s.keep(stoker_runner_options{sizeof(stoker_runner_options), s.keep("true"), 1, 0});
  call(options, s.out).optional("options").any_encoding(".command[0]");
}
RECIPE(stoker_runner_call) {
  call(s.make(stoker_runner_create, nullptr), timed_call(s, s.stalled ? "hang" : "end"), s.out, s.out);
  s.waits_on("runner");
}
RECIPE(stoker_tune) {
  auto *candidate = s.sized<stoker_tune_candidate>();
  stoker_timed_call *timed = timed_call(s, "end");
  timed->module = 0;
  candidate->name = "only", candidate->call = timed, candidate->compile = source_for(s, "slow", "nothing");
  auto *options = s.sized<stoker_tune_options>();
  options->key = "k", options->key_size = 1, options->candidates = candidate, options->candidate_count = 1;
  options->cache = new_cache(s), options->runner = s.make(stoker_runner_create, nullptr), options->user = &s;
  options->measure = [](void *user, size_t, uint64_t *) {
    if (user && static_cast<Scene *>(user)->stalled) static_cast<Scene *>(user)->block();
    return STOKER_OK;
  };
  if (s.stalled) s.begin([=] { size_t winner; stoker_tune(options, 0, &winner, nullptr); });
  call(options, WAIT, s.out, s.out).optional("report .call .compile .runner .measure").waits_on("options.cache");
  note_compile_options(s);
}
