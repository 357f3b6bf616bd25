/* Four worker processes load a data set through a shared queue, twice. In the second run one of them is killed in the
 * middle of a batch, and the consumer still gets exactly the same batches.
 *
 *     workers examples/data/digits */
#include <inttypes.h>
#include <signal.h>
#include <stoker.h>

#include "idx.h"

enum { WORKERS = 4, BATCH = 32, TIMEOUT_MS = 60000 };
static const uint64_t NEVER = UINT64_MAX;

static stoker_status check(stoker_status status) {
  if (status >= 0 && status != STOKER_TIMEOUT) return status;
  fprintf(stderr, "workers: %s\n", stoker_last_error());
  _exit(1);
}

/* Builds batch n for sequence number n, so any worker can build or redo any batch. */
static void work(const idx_data *data, const char *name, uint64_t die_at) {
  const idx_set *set = &data->train;
  const uint64_t batches = (set->count + BATCH - 1) / BATCH;
  stoker_queue producer;
  stoker_counter deaths;
  check(stoker_worker_prepare(STOKER_WORKER_NAME_SIGNAL | STOKER_WORKER_END_WITH_PARENT, 0));
  check(stoker_counter_open(name, TIMEOUT_MS, &deaths));
  if (check(stoker_queue_open(NULL, name, STOKER_QUEUE_PRODUCER, TIMEOUT_MS, &producer)) == STOKER_CLOSED) return;

  /* A worker stays until the queue closes, in case it is needed to redo a batch. Later numbers start a new epoch. */
  stoker_array columns[2];
  uint64_t sequence;
  while (check(stoker_queue_reserve(producer, columns, 2, STOKER_FOREVER, &sequence)) == STOKER_OK) {
    const size_t first = sequence % batches * BATCH;
    const size_t count = set->count - first < BATCH ? set->count - first : BATCH;
    memcpy(columns[0].data, set->images + first * data->pixels, count * data->pixels);

    uint64_t earlier_deaths = 1;
    if (sequence == die_at) check(stoker_counter_add(deaths, 1, &earlier_deaths));
    if (earlier_deaths == 0) raise(SIGKILL);

    memcpy(columns[1].data, set->labels + first, count);
    const int64_t shape[3] = {(int64_t)count, (int64_t)set->rows, (int64_t)set->columns};
    columns[0] = (stoker_array){columns[0].data, count * data->pixels, shape, 3, STOKER_DTYPE_UINT8};
    columns[1] = (stoker_array){columns[1].data, count, shape, 1, STOKER_DTYPE_UINT8};
    check(stoker_queue_commit(producer, columns, 2, first + count == set->count ? STOKER_BATCH_LAST : 0));
  }
  check(stoker_release(producer));
}

/* Returns a digest of one epoch's batches, in their order. */
static uint64_t run(const idx_data *data, const char *title, uint64_t die_at) {
  const size_t column_bytes[2] = {BATCH * data->pixels, BATCH};
  const stoker_queue_options options = {.struct_size = sizeof options,
                                        .device = "cpu",
                                        .column_bytes = column_bytes,
                                        .column_count = 2,
                                        .capacity = 2 * WORKERS,
                                        .flags = STOKER_QUEUE_SHARED | STOKER_QUEUE_REDO};
  stoker_queue owner, consumer;
  stoker_counter deaths;
  const char *name;
  check(stoker_queue_create(&options, &owner));
  check(stoker_queue_name(owner, &name, NULL));
  check(stoker_counter_create(name, 0, &deaths));
  check(stoker_queue_open(NULL, name, STOKER_QUEUE_CONSUMER, 0, &consumer));

  pid_t workers[WORKERS];
  for (int i = 0; i < WORKERS; i++) {
    if ((workers[i] = fork()) < 0) perror("workers: fork"), exit(1);
    if (workers[i] == 0) work(data, name, die_at), _exit(0);
  }

  uint64_t digest = UINT64_C(14695981039346656037), images = 0;
  stoker_array columns[2];
  while (check(stoker_queue_front(consumer, columns, 2, TIMEOUT_MS, NULL)) == STOKER_OK) {
    for (int column = 0; column < 2; column++)
      for (size_t i = 0; i < columns[column].size; i++)
        digest = (digest ^ ((const uint8_t *)columns[column].data)[i]) * UINT64_C(1099511628211);
    images += (uint64_t)columns[0].shape[0];
    check(stoker_queue_pop(consumer));
  }

  check(stoker_queue_shutdown(owner, TIMEOUT_MS));
  int killed = 0;
  for (int i = 0, status; i < WORKERS; i++) killed += waitpid(workers[i], &status, 0) > 0 && WIFSIGNALED(status);
  check(stoker_release(deaths));
  check(stoker_release(consumer));
  check(stoker_release(owner));
  printf("%s: %" PRIu64 " images, digest %016" PRIx64 ", workers killed: %d\n", title, images, digest, killed);
  fflush(stdout);
  return digest;
}

int main(int argc, char **argv) {
  static idx_data data;
  if (argc != 2) return fprintf(stderr, "usage: workers FOLDER (in MNIST's format, like examples/data/digits)\n"), 2;
  if (idx_load(argv[1], &data) != 0) return fprintf(stderr, "workers: %s\n", data.error), 1;
  const uint64_t clean = run(&data, "clean run", NEVER);
  const uint64_t disturbed = run(&data, "disturbed run", data.train.count / BATCH / 2);
  puts(clean == disturbed ? "the two runs are equal" : "the two runs DIFFER");
  idx_free(&data);
  return clean != disturbed;
}
