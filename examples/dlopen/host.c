/* Uses Stoker through dlopen, as a plug-in host or another language's runtime does.
 *
 *     cc host.c -I PREFIX/include -pthread -ldl -o host && ./host PREFIX/lib/libstoker.so.1
 *
 * Each round loads the library on a new thread, sends a number through a queue, and unloads it.
 */

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stoker.h> /* Only for its types: nothing is linked. */

enum { rounds = 2000, at_once = 4 };

#define FUNCTIONS(X) \
  X(version) X(last_error) X(release) X(queue_create) X(queue_name) X(queue_open) X(queue_push) X(queue_front)

struct api {
#define MEMBER(name) __typeof__(stoker_##name) *name;
  FUNCTIONS(MEMBER)
};

static const char *path = "libstoker.so.1";

static void fail(const char *why) {
  fprintf(stderr, "host: %s\n", why);
  exit(1);
}

static void *load(struct api *api) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(dlerror());
#define FIND(name) \
  if (!(*(void **)&api->name = dlsym(library, "stoker_" #name))) fail(dlerror());
  FUNCTIONS(FIND)
  if (api->version() / 10000 != STOKER_VERSION_MAJOR) fail("the library has another major version than the header");
  return library;
}

static void check(const struct api *api, stoker_status status) {
  if (status != STOKER_OK) fail(api->last_error());
}

/* Replaces the number with the one that came out of the queue, doubled. */
static void *one_round(void *argument) {
  long *number = argument;
  struct api api;
  void *library = load(&api);

  const size_t column_bytes = sizeof *number;
  const stoker_queue_options options = {
      .struct_size = sizeof options, .device = "cpu", .column_bytes = &column_bytes, .column_count = 1};
  stoker_queue queue, producer, consumer;
  const char *name;
  check(&api, api.queue_create(&options, &queue));
  check(&api, api.queue_name(queue, &name, NULL));
  check(&api, api.queue_open("cpu", name, STOKER_QUEUE_PRODUCER, 0, &producer));
  check(&api, api.queue_open("cpu", name, STOKER_QUEUE_CONSUMER, 0, &consumer));

  /* The timeout sets this thread's error message, which is freed when the thread ends, after dlclose. */
  stoker_array column = {0};
  if (api.queue_front(consumer, &column, 1, 0, NULL) != STOKER_TIMEOUT) fail("an empty queue gave a batch");
  if (!strstr(api.last_error(), name)) fail("the message is not this thread's");

  column = (stoker_array){.data = number, .size = sizeof *number};
  check(&api, api.queue_push(producer, &column, 1, 0, STOKER_FOREVER));
  check(&api, api.queue_front(consumer, &column, 1, STOKER_FOREVER, NULL));
  *number = 2 * *(const long *)column.data;

  check(&api, api.release(consumer));
  check(&api, api.release(producer));
  check(&api, api.release(queue));
  if (dlclose(library) != 0) fail(dlerror());
  return NULL;
}

int main(int argc, char **argv) {
  if (argc > 1) path = argv[1];
  long sum = 0;
  for (int first = 0; first < rounds; first += at_once) {
    pthread_t threads[at_once];
    long numbers[at_once];
    for (int i = 0; i < at_once; i++) {
      numbers[i] = first + i;
      if (pthread_create(&threads[i], NULL, one_round, &numbers[i]) != 0) fail("cannot start a thread");
    }
    for (int i = 0; i < at_once; i++) {
      pthread_join(threads[i], NULL);
      sum += numbers[i];
    }
  }
  printf("%d rounds, sum %ld\n", rounds, sum);
  return 0;
}
