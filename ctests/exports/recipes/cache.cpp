// The cache, and what is kept in it: compiled code and the results of tuning.
#include "objects.hpp"

// It has the key "k" in the category "c".
static stoker_cache used_cache(Fixture &f, const char *spec = "memory") {
  const stoker_cache cache = new_cache(f, spec);
  CHECK_OK(stoker_cache_put(cache, "c", "k", 1, "v", 1));
  return cache;
}

static stoker_status compute(void *, stoker_handle result) { return stoker_cache_set_result(result, "v", 1); }

// Another thread begins to compute the key "new", and its result is returned.
static stoker_handle begin_computing(Fixture &f, stoker_cache cache) {
  struct Computing {
    Fixture *fixture;
    stoker_handle result;
  } *computing = f.keep(Computing{&f, 0});
  auto slowly = [](void *user, stoker_handle result) {
    static_cast<Computing *>(user)->result = result;
    static_cast<Computing *>(user)->fixture->block();
    return STOKER_CLOSED;
  };
  f.begin([=] {
    stoker_array value;
    stoker_handle hold;
    CHECK_STATUS(stoker_cache_get_or_compute(cache, "c", "new", 3, slowly, computing, 0, &value, &hold), STOKER_CLOSED);
  });
  return computing->result;
}

RECIPE(stoker_cache_open) { call("memory", f.out).optional("spec"); }
RECIPE(stoker_cache_put) { call(used_cache(f, "memory;./folder"), "c", "k", 1, "w", 1); }
RECIPE(stoker_cache_get) { call(used_cache(f, "memory;./folder"), "c", "k", 1, f.out, f.out); }
RECIPE(stoker_cache_put_if_absent) { call(used_cache(f), "c", "j", 1, "w", 1, f.out, f.out, f.out).optional("flags"); }
RECIPE(stoker_cache_get_or_compute) {
  const stoker_cache cache = new_cache(f);
  if (f.stalled) begin_computing(f, cache);
  call(cache, "c", "new", 3, compute, nullptr, WAIT, f.out, f.out).waits_on("cache");
}
RECIPE(stoker_cache_set_result) { call(begin_computing(f, new_cache(f)), "v", 1); }
RECIPE(stoker_cache_remove) { call(used_cache(f), "c", "k", 1); }
RECIPE(stoker_cache_list) { call(used_cache(f), "c", f.out, f.out, f.out).optional("category"); }
RECIPE(stoker_cache_clear) { call(used_cache(f), "c", f.out).optional("category count"); }
RECIPE(stoker_cache_get_spec) { call(used_cache(f), f.out, f.out); }
RECIPE(stoker_cache_flush) { call(used_cache(f, "./folder")); }
RECIPE(stoker_cache_verify) { call(used_cache(f, "./folder"), STOKER_CACHE_REPAIR, f.out, f.out); }
RECIPE(stoker_cache_export) {
  call(used_cache(f), "bundle", "c", f.out).optional("category count").any_encoding("path");
}
RECIPE(stoker_cache_import) {
  if (access("bundle", F_OK) != 0) CHECK_OK(stoker_cache_export(used_cache(f), "bundle", nullptr, nullptr));
  call(new_cache(f), "bundle", f.out).optional("count").any_encoding("path");
}
RECIPE(stoker_cache_set_default) { call(new_cache(f)).optional("cache"); }
RECIPE(stoker_cache_get_default) { call(f.out); }

static void note_compile_options(Fixture &f) {
  f.optional(".device .cache").any_encoding(".path .source .compiler .root").unbounded(".source");
}

RECIPE(stoker_compile) {
  static int builds;
  const char *slowly =
      f.stalled ? f.text("wait " + std::to_string(f.blocking_fd()) + " " + std::to_string(builds++)) : "";
  stoker_compile_options *options = source_for(f, "slow", f.stalled ? slowly : "nothing");
  options->args = f.keep("-DA"), options->arg_count = 1;
  options->headers = f.keep(stoker_compile_header{"a.h", "nothing"}), options->header_count = 1;
  options->environment = f.keep("A=1"), options->environment_count = 1;
  call(options, WAIT, f.out).waits_on(".cache");
  note_compile_options(f);
  f.any_encoding(".args[0] .environment[0] options.headers.name .text").unbounded(".text");
}
RECIPE(stoker_compile) {
  stoker_compile_options *options = source_for(f, nullptr, "nothing");
  options->command = f.keep("cp", "{source}", "{output}"), options->command_count = 3;
  options->version_command = f.keep("true"), options->version_command_count = 1;
  options->flags = STOKER_COMPILE_LOAD_LATER;
  call(options, WAIT, f.out).cannot_be_stalled("the recipe above is");
  note_compile_options(f);
  f.any_encoding(".command[0] .version_command[0]");
}
RECIPE(stoker_module_symbol) { call(slow_module(f), "f", f.out); }
RECIPE(stoker_module_image) { call(slow_module(f), "slow", f.out).optional("target"); }
RECIPE(stoker_module_path) { call(slow_module(f), "slow", f.out).optional("target"); }
RECIPE(stoker_module_kernel) { call(slow_module(f), "f", f.out); }
RECIPE(stoker_kernel_launch) {
  const auto *argument = f.keep(stoker_kernel_argument{f.keep(1), sizeof(int)});
  call(f.make(stoker_module_kernel, slow_module(f), "f"), slow_stream(f), f.sized<stoker_grid>(), argument, 1);
  // The driver validates the grid's extents.
  f.unbounded(".blocks .threads");
}

static int32_t return_nothing(void *, const void *, size_t, const void **, size_t *) { return 0; }

static stoker_timed_call *timed_call(Fixture &f, const char *function) {
  const char *source = "int pause(void); int hang(void) { for (;;) pause(); } int end(void) { return 0; }";
  auto *timed = f.sized<stoker_timed_call>();
  timed->module = f.make(stoker_compile, source_for(f, nullptr, source), WAIT);
  timed->function = function, timed->input = "input", timed->input_size = 5, timed->limit_ms = 4 * WAIT;
  f.optional(".module").any_encoding(".library");
  return timed;
}

RECIPE(stoker_runner_register) {
  static int names;
  call(f.text("f" + std::to_string(names++)), return_nothing, nullptr);
}
RECIPE(stoker_runner_main) { call(); }
RECIPE(stoker_runner_create) {
  auto *options = f.keep(stoker_runner_options{sizeof(stoker_runner_options), f.keep("true"), 1, 0});
  call(options, f.out).optional("options").any_encoding(".command[0]");
}
RECIPE(stoker_runner_call) {
  call(f.make(stoker_runner_create, nullptr), timed_call(f, f.stalled ? "hang" : "end"), f.out, f.out);
  f.waits_on("runner");
}
RECIPE(stoker_tune) {
  auto *candidate = f.sized<stoker_tune_candidate>();
  stoker_timed_call *timed = timed_call(f, "end");
  timed->module = 0;
  candidate->name = "only", candidate->call = timed, candidate->compile = source_for(f, "slow", "nothing");
  auto *options = f.sized<stoker_tune_options>();
  options->key = "k", options->key_size = 1, options->candidates = candidate, options->candidate_count = 1;
  options->cache = new_cache(f), options->runner = f.make(stoker_runner_create, nullptr), options->user = &f;
  options->measure = [](void *user, size_t, uint64_t *) {
    if (user && static_cast<Fixture *>(user)->stalled) static_cast<Fixture *>(user)->block();
    return STOKER_OK;
  };
  if (f.stalled) f.begin([=] { size_t winner; stoker_tune(options, 0, &winner, nullptr); });
  call(options, WAIT, f.out, f.out).optional("report .call .compile .runner .measure").waits_on("options.cache");
  note_compile_options(f);
}
