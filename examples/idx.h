/* Reads a folder in MNIST's format: four IDX files of bytes, gzipped or not. For C and C++, with _GNU_SOURCE. */
#ifndef STOKER_EXAMPLES_IDX_H
#define STOKER_EXAMPLES_IDX_H

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct idx_set {
  uint8_t *images; /* count by rows by columns */
  uint8_t *labels; /* count */
  size_t count, rows, columns;
} idx_set;

typedef struct idx_data {
  idx_set train, test;
  size_t pixels;  /* in each image */
  size_t classes; /* one more than the largest label */
  char error[4608];
} idx_data;

enum { IDX_PATH_BYTES = 4096, IDX_MAX_RANK = 3, IDX_UNSIGNED_BYTE = 8 };

__attribute__((format(printf, 2, 3))) static inline int idx_fail(idx_data *data, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(data->error, sizeof data->error, format, arguments);
  va_end(arguments);
  return -1;
}

/* Finds the file under any of its usual names. */
static inline int idx_find(idx_data *data, const char *folder, const char *stem, int rank, char *path) {
  for (int i = 0; i < 4; i++) {
    struct stat status;
    int length = snprintf(path, IDX_PATH_BYTES, "%s/%s%cidx%d-ubyte%s", folder, stem, "-."[i % 2], rank,
                          i < 2 ? "" : ".gz");
    if (length < IDX_PATH_BYTES && stat(path, &status) == 0 && S_ISREG(status.st_mode)) return 0;
  }
  return idx_fail(data, "%s has no %s-idx%d-ubyte, gzipped or not: it should hold the four files of MNIST's format",
                  folder, stem, rank);
}

/* Replaces the descriptor with a pipe from gzip, which unlike zlib's headers is on every machine. Returns an errno. */
static inline int idx_start_gzip(int *descriptor, pid_t *gzip) {
  char name[] = "gzip", option[] = "-dc";
  char *arguments[] = {name, option, NULL};
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return errno;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, *descriptor, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  int error = posix_spawnp(gzip, name, &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  close(*descriptor);
  *descriptor = ends[0];
  return error;
}

/* Returns how many bytes came before the end, or before an error. */
static inline size_t idx_fill(int descriptor, uint8_t *bytes, size_t size) {
  size_t done = 0;
  while (done < size) {
    ssize_t got = read(descriptor, bytes + done, size - done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += (size_t)got;
  }
  return done;
}

static inline int idx_parse(idx_data *data, const char *path, int descriptor, int rank, size_t *shape,
                            uint8_t **bytes) {
  uint8_t header[4 + 4 * IDX_MAX_RANK];
  const uint8_t magic[4] = {0, 0, IDX_UNSIGNED_BYTE, (uint8_t)rank};
  size_t header_size = 4 + 4 * (size_t)rank, size = 1;
  if (idx_fill(descriptor, header, header_size) != header_size || memcmp(header, magic, 4) != 0)
    return idx_fail(data, "%s is not an IDX file of %s", path, rank == 1 ? "labels" : "images");

  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = 0;
    for (int i = 0; i < 4; i++) shape[axis] = shape[axis] << 8 | header[4 + 4 * axis + i];
    if (shape[axis] == 0) return idx_fail(data, "%s is empty", path);
    if (__builtin_mul_overflow(size, shape[axis], &size)) size = SIZE_MAX;
  }
  if (size > PTRDIFF_MAX || !(*bytes = (uint8_t *)malloc(size)))
    return idx_fail(data, "%s is damaged or too large: its header promises more bytes than fit in memory", path);

  size_t got = idx_fill(descriptor, *bytes, size);
  if (got < size)
    return idx_fail(data, "%s is truncated: it has %zu of the %zu bytes that its header promises", path, got, size);
  if (idx_fill(descriptor, header, 1) != 0)
    return idx_fail(data, "%s is damaged: it goes on after the %zu bytes that its header promises", path, size);
  return 0;
}

static inline int idx_read(idx_data *data, const char *folder, const char *stem, int rank, size_t *shape,
                           uint8_t **bytes) {
  char path[IDX_PATH_BYTES];
  if (idx_find(data, folder, stem, rank, path) != 0) return -1;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return idx_fail(data, "cannot open %s: %s", path, strerror(errno));

  /* Check the content, not the name: a browser may unpack a download and keep its .gz. */
  uint8_t start[2];
  int gzipped = pread(descriptor, start, 2, 0) == 2 && start[0] == 0x1f && start[1] == 0x8b;
  pid_t gzip = 0;
  int error = gzipped ? idx_start_gzip(&descriptor, &gzip) : 0;
  int result = error ? idx_fail(data, "cannot run gzip to read %s: %s", path, strerror(error))
                     : idx_parse(data, path, descriptor, rank, shape, bytes);
  close(descriptor);

  int status;
  if (gzipped && !error && waitpid(gzip, &status, 0) == gzip && WIFEXITED(status) && WEXITSTATUS(status) == 1)
    return idx_fail(data, "%s is damaged: gzip cannot unpack it", path);
  return result;
}

static inline int idx_read_set(idx_data *data, const char *folder, const char *images, const char *labels,
                               idx_set *set) {
  size_t shape[IDX_MAX_RANK] = {0, 0, 0};
  if (idx_read(data, folder, images, 3, shape, &set->images) != 0) return -1;
  if (idx_read(data, folder, labels, 1, &set->count, &set->labels) != 0) return -1;
  if (shape[0] != set->count)
    return idx_fail(data, "%s: %s has %zu images, but %s has %zu labels", folder, images, shape[0], labels, set->count);
  set->rows = shape[1];
  set->columns = shape[2];
  for (size_t i = 0; i < set->count; i++)
    if (set->labels[i] >= data->classes) data->classes = (size_t)set->labels[i] + 1;
  return 0;
}

/* Returns 0, or -1 with the reason in data->error. Call idx_free either way. */
static inline int idx_load(const char *folder, idx_data *data) {
  memset(data, 0, sizeof *data);
  if (access(folder, X_OK) != 0) return idx_fail(data, "cannot open the folder %s: %s", folder, strerror(errno));
  if (idx_read_set(data, folder, "train-images", "train-labels", &data->train) != 0) return -1;
  if (idx_read_set(data, folder, "t10k-images", "t10k-labels", &data->test) != 0) return -1;
  if (data->train.rows != data->test.rows || data->train.columns != data->test.columns)
    return idx_fail(data, "%s: the training images are %zu by %zu, but the test images are %zu by %zu", folder,
                    data->train.rows, data->train.columns, data->test.rows, data->test.columns);
  data->pixels = data->train.rows * data->train.columns;
  return 0;
}

static inline void idx_free(idx_data *data) {
  free(data->train.images);
  free(data->train.labels);
  free(data->test.images);
  free(data->test.labels);
}

#endif
