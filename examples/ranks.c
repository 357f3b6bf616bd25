/* Four processes join a group, compile one kernel once between them, and agree on its fastest variant.
 *
 *     ranks ./cache            the first process runs the group's server, and the cache is a directory
 *     ranks redis://localhost  they use Redis for both */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <stoker.h>

enum { RANKS = 4, CANDIDATES = 3, TIMEOUT_MS = 120000 };

static const char *const variants[CANDIDATES] = {"sum_by_1", "sum_by_4", "sum_by_16"};

static const char source[] =
    "#include <stddef.h>\n"
    "#define SUM(LANES) \\\n"
    "  int sum_by_##LANES(void *user, const float *x, size_t bytes, const void **output, size_t *size) { \\\n"
    "    static float total; \\\n"
    "    float lanes[LANES] = {0}; \\\n"
    "    for (size_t i = 0; i < bytes / sizeof *x; i += LANES) \\\n"
    "      for (int lane = 0; lane < LANES; lane++) lanes[lane] += x[i + lane]; \\\n"
    "    total = 0; \\\n"
    "    for (int lane = 0; lane < LANES; lane++) total += lanes[lane]; \\\n"
    "    *output = &total, *size = sizeof total; \\\n"
    "    return 0; \\\n"
    "  }\n"
    "SUM(1) SUM(4) SUM(16)\n";

static float input[1 << 16];

static void check(stoker_status status) {
  if (status == STOKER_OK) return;
  fprintf(stderr, "ranks: %s\n", stoker_last_error());
  exit(1);
}

static int description_has(stoker_handle object, const char *member) {
  const char *json;
  stoker_handle hold;
  check(stoker_describe(object, &json, &hold));
  int found = strstr(json, member) != NULL;
  stoker_release(hold);
  return found;
}

typedef struct {
  size_t winner;
  int compiled, tuned;
} Outcome;

/* Every rank asks to compile and to tune. The shared cache lets one rank do each job for all. */
static Outcome prepare(const char *cache_spec) {
  stoker_cache cache;
  check(stoker_cache_open(cache_spec, &cache));
  stoker_compile_options build = {.struct_size = sizeof build, .source = source, .cache = cache};
  stoker_module module;
  check(stoker_compile(&build, TIMEOUT_MS, &module));

  stoker_timed_call calls[CANDIDATES];
  stoker_tune_candidate candidates[CANDIDATES];
  for (int i = 0; i < CANDIDATES; i++) {
    calls[i] = (stoker_timed_call){
        .struct_size = sizeof *calls, .module = module, .function = variants[i], .input = input, .input_size = sizeof input};
    candidates[i] = (stoker_tune_candidate){.struct_size = sizeof *candidates, .name = variants[i], .call = &calls[i]};
  }
  const char key[] = "sum of 65536 floats";
  stoker_tune_options tuning = {.struct_size = sizeof tuning,
                                .key = key,
                                .key_size = strlen(key),
                                .candidates = candidates,
                                .candidate_count = CANDIDATES,
                                .cache = cache};
  Outcome outcome;
  stoker_handle report;
  check(stoker_tune(&tuning, TIMEOUT_MS, &outcome.winner, &report));
  outcome.compiled = description_has(module, "\"built\":true");
  outcome.tuned = description_has(report, "\"tuned\":true");
  stoker_release(report);
  stoker_release(module);
  stoker_release(cache);
  return outcome;
}

static int run_rank(const char *server, const char *cache_spec) {
  stoker_group_options options = {.struct_size = sizeof options, .name = "ranks", .server = server, .size = RANKS};
  stoker_group group;
  uint32_t rank, root;
  check(stoker_group_open(&options, &group));
  check(stoker_group_join(group, TIMEOUT_MS, &rank, NULL, &root));

  Outcome mine = prepare(cache_spec);
  char key[32];
  snprintf(key, sizeof key, "outcome of %u", rank);
  check(stoker_group_set(group, key, &mine, sizeof mine, TIMEOUT_MS));

  stoker_array value;
  stoker_handle hold;
  check(stoker_group_broadcast(group, &mine.winner, sizeof mine.winner, TIMEOUT_MS, &value, &hold));
  int agrees = *(const size_t *)value.data == mine.winner;
  stoker_release(hold);

  for (int other = 0; rank == root && other < RANKS; other++) {
    snprintf(key, sizeof key, "outcome of %d", other);
    check(stoker_group_get(group, key, TIMEOUT_MS, &value, &hold));
    const Outcome *theirs = value.data;
    printf("rank %d: %s%s%s\n", other, variants[theirs->winner], theirs->compiled ? ", compiled" : "",
           theirs->tuned ? ", tuned" : "");
    stoker_release(hold);
  }
  check(stoker_group_leave(group, TIMEOUT_MS));
  stoker_release(group);
  return !agrees;
}

static int is_redis(const char *spec) {
  return !strncmp(spec, "redis://", 8) || !strncmp(spec, "rediss://", 9) || !strncmp(spec, "redis+unix://", 13);
}

int main(int argc, char **argv) {
  /* Tuning starts copies of this program as its workers. In those, this call runs timed calls and never returns. */
  check(stoker_runner_main());
  const char *cache_spec = argc > 1 ? argv[1] : "default", *address = cache_spec;

  char own_address[32];
  stoker_group_server server = 0;
  if (!is_redis(cache_spec)) {
    uint32_t port;
    check(stoker_group_serve(NULL, &server, &port));
    snprintf(own_address, sizeof own_address, "127.0.0.1:%u", port);
    address = own_address;
  }

  for (int i = 1; i < RANKS; i++)
    if (fork() == 0) return run_rank(address, cache_spec);
  int failed = run_rank(address, cache_spec);
  for (int status; wait(&status) > 0;) failed |= status != 0;
  if (server) stoker_release(server);
  return failed;
}
