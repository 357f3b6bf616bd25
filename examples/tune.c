/* Compiles a matrix product with several tile sizes, times each in a worker process, and uses the fastest. One of
 * them hangs, and is skipped. Run it twice: the second time, the winner and its code come from the cache. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <stoker.h>

enum { N = 256, CANDIDATES = 5 };

/* With a tile of 0 the loop never advances, so that candidate hangs. */
static const char *const tiles[CANDIDATES] = {"-DTILE=4", "-DTILE=16", "-DTILE=0", "-DTILE=64", "-DTILE=256"};

static const char source[] =
    "#include <stddef.h>\n"
    "#include <string.h>\n"
    "enum { N = 256 };\n"
    "void product(const float *restrict a, const float *restrict b, float *restrict c) {\n"
    "  memset(c, 0, N * N * sizeof *c);\n"
    "  for (volatile int top = 0; top < N; top += TILE)\n"
    "    for (int left = 0; left < N; left += TILE ? TILE : N)\n"
    "      for (int i = 0; i < N; i++)\n"
    "        for (int k = top, end = top + TILE; k < end; k++)\n"
    "          for (int j = left; j < left + TILE; j++) c[i * N + j] += a[i * N + k] * b[k * N + j];\n"
    "}\n"
    "int timed(void *user, const float *input, size_t input_size, const void **output, size_t *output_size) {\n"
    "  static float c[N * N];\n"
    "  product(input, input + N * N, c);\n"
    "  *output = c, *output_size = sizeof c;\n"
    "  return 0;\n"
    "}\n";

static float inputs[2][N * N], expected[N * N], result[N * N];

static void check(stoker_status status) {
  if (status == STOKER_OK) return;
  fprintf(stderr, "tune: %s\n", stoker_last_error());
  exit(1);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The inputs are small whole numbers, so every order of addition gives the same bits. */
static stoker_status check_output(void *user, size_t candidate, const void *output, size_t size) {
  (void)user, (void)candidate;
  return size == sizeof expected && memcmp(output, expected, size) == 0 ? STOKER_OK : STOKER_E_STATE;
}

int main(void) {
  /* Tuning starts copies of this program as its workers. In those, this call runs timed calls and never returns. */
  check(stoker_runner_main());

  for (int i = 0; i < N * N; i++) inputs[0][i] = (float)(i % 7), inputs[1][i] = (float)(i % 5);
  for (int i = 0; i < N; i++)
    for (int k = 0; k < N; k++)
      for (int j = 0; j < N; j++) expected[i * N + j] += inputs[0][i * N + k] * inputs[1][k * N + j];

  stoker_timed_call call = {
      .struct_size = sizeof call, .function = "timed", .input = inputs, .input_size = sizeof inputs, .limit_ms = 1000};
  stoker_compile_options builds[CANDIDATES];
  stoker_tune_candidate candidates[CANDIDATES];
  for (int i = 0; i < CANDIDATES; i++) {
    builds[i] = (stoker_compile_options){.struct_size = sizeof *builds, .source = source, .args = &tiles[i], .arg_count = 1};
    candidates[i] = (stoker_tune_candidate){sizeof *candidates, tiles[i], &call, &builds[i]};
  }
  const char key[] = "product of 256 x 256 floats";
  stoker_tune_options options = {.struct_size = sizeof options,
                                 .key = key,
                                 .key_size = strlen(key),
                                 .candidates = candidates,
                                 .candidate_count = CANDIDATES,
                                 .check = check_output};

  double start = seconds();
  size_t winner;
  stoker_handle report, hold;
  stoker_module module;
  void *address;
  check(stoker_tune(&options, STOKER_FOREVER, &winner, &report));
  check(stoker_compile(&builds[winner], STOKER_FOREVER, &module));
  check(stoker_module_symbol(module, "product", &address));
  printf("%s is the fastest; ready in %.1f ms\n", tiles[winner], (seconds() - start) * 1e3);

  const char *json;
  check(stoker_describe(report, &json, &hold));
  puts(json);

  void (*product)(const float *, const float *, float *);
  memcpy(&product, &address, sizeof product);
  product(inputs[0], inputs[1], result);

  stoker_release(hold);
  stoker_release(report);
  stoker_release(module);
  return check_output(NULL, winner, result, sizeof result) != STOKER_OK;
}
