/* The example plug-in with a difference, which the name of its file chooses. That name is also its type. */
#include <dlfcn.h>
#include <libgen.h>
#include <stddef.h>

#define stoker_plugin_entry example_entry
#include "../../examples/plugin/example.c"
#undef stoker_plugin_entry

/* For the tests, which find them with dlsym. */
int odd_starts, odd_optional_calls, odd_copies_until_failure = -1;

static stoker_status fail(stoker_status status, const char *why) {
  snprintf(message, sizeof message, "%s", why);
  return status;
}

static stoker_status counted_start(uint32_t *count) { return odd_starts++, start(count); }
static stoker_status failing_start(uint32_t *count) { return *count = 1, fail(STOKER_E_DEVICE, "the card is on fire"); }
static int32_t detect_nothing(void) { return 0; }

/* It fails on the stream's thread, when the call that queued it has long returned. */
static stoker_status failing_copy(uint32_t device, void *stream, void *to, const void *from, size_t size, uint32_t way) {
  if (__atomic_fetch_sub(&odd_copies_until_failure, 1, __ATOMIC_RELAXED) == 0) return fail(STOKER_MISS, "a bus fault");
  return copy(device, stream, to, from, size, way);
}

static stoker_status fill(uint32_t device, void *stream, void *address, size_t size, const void *pattern, size_t length) {
  for (size_t done = 0; done < size; done += length)
    copy(device, stream, (char *)address + done, pattern, length, STOKER_COPY_TO_DEVICE);
  return STOKER_OK;
}

static stoker_status short_fill(uint32_t device, void *stream, void *address, size_t size, const void *pattern,
                                size_t length) {
  return fill(device, stream, address, size - length, pattern, length);
}

/* Streams of its own, whose work is done as it is queued. */
static stoker_status stream_create(uint32_t device, int32_t priority, void **stream) {
  (void)device, (void)priority;
  return *stream = malloc(1), STOKER_OK;
}
static stoker_status event_create(uint32_t device, uint32_t flags, void **event) {
  return stream_create(device, (int32_t)flags, event);
}
static void destroy(uint32_t device, void *object) { (void)device, free(object); }
static stoker_status relate(uint32_t device, void *a, void *b) { return (void)device, a && b ? STOKER_OK : STOKER_E_ARGUMENT; }
static stoker_status query(uint32_t device, void *object) { return relate(device, object, object); }

/* Each optional entry sets its bit. */
static stoker_status note(int bit) { return __atomic_fetch_or(&odd_optional_calls, bit, __ATOMIC_RELAXED), STOKER_OK; }
static stoker_status free_memory(uint32_t device, uint64_t *bytes) { return *bytes = 1000 + device, note(1); }
static stoker_status stream_query(uint32_t device, void *stream) { return note(2) | query(device, stream); }
static stoker_status synchronize(uint32_t device) { return (void)device, note(4); }
static stoker_status copy_from_peer(uint32_t device, void *stream, void *to, const void *from, size_t size, uint32_t peer) {
  return peer == device ? STOKER_E_ARGUMENT : note(8) | copy(device, stream, to, from, size, STOKER_COPY_ON_DEVICE);
}
static stoker_status pin(uint32_t device, void *address, size_t size) { return (void)size, query(device, address); }
static void unpin(uint32_t device, void *address) { (void)device, (void)address; }

const stoker_plugin *stoker_plugin_entry(void) {
  static struct {
    stoker_plugin known;
    void (*later[3])(void);
  } grown = {.later = {abort, abort, abort}};
  static char path[4096];
  stoker_plugin *table = &grown.known;
  Dl_info self;
  dladdr(&grown, &self);
  snprintf(path, sizeof path, "%s", self.dli_fname);
  *strrchr(path, '.') = 0;

  *table = *example_entry();
  table->type_name = basename(path);
  table->start = counted_start;
#define IS(name) (strcmp(basename(path), name) == 0)
  if (IS("null")) return NULL;
  if (IS("unsized")) table->struct_size = 0;
  if (IS("shorter")) table->struct_size = offsetof(stoker_plugin, last_error), table->fill = short_fill;
  if (IS("longer")) table->struct_size = sizeof grown, table->minor = 99;
  if (IS("future")) table->major = 2;
  if (IS("nameless")) table->type_name = NULL;
  if (IS("copyless")) table->copy = NULL;
  if (IS("halfway")) table->stream_create = stream_create;
  if (IS("burning")) table->start = failing_start;
  if (IS("accelerator") || IS("unplugged")) table->properties = NULL;
  if (IS("unplugged")) table->detect = detect_nothing;
  if (IS("flaky")) table->copy = failing_copy, table->fill = fill;
  if (IS("wrong")) table->fill = short_fill;
  if (IS("streaming") || IS("complete")) {
    table->stream_create = stream_create, table->event_create = event_create;
    table->stream_destroy = table->event_destroy = destroy;
    table->stream_wait = table->event_record = relate;
    table->event_query = query;
  }
  if (IS("complete")) {
    table->free_memory = free_memory, table->stream_query = stream_query, table->sync = synchronize;
    table->copy_from_peer = copy_from_peer, table->pin = pin, table->unpin = unpin;
  }
  return table;
}
