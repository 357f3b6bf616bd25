/* The least that a device plug-in needs. Copy it, and put your driver's calls in place of the C library's.
 *
 *     cc -shared -fPIC -fvisibility=hidden -I PREFIX/include example.c -o example.so
 *     stoker check example --plugin example.so
 *
 * It has no streams of its own, so Stoker gives each stream a thread, and calls `copy` on that. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stoker_plugin.h>

/* The "device" is the heap. As with real device memory, its addresses are ones that the host cannot use. */
#define DEVICE_BIT ((uintptr_t)1 << 55)

static void *translate(uintptr_t address) { return (void *)(address ^ DEVICE_BIT); }

static _Thread_local char message[128];

static const char *last_error(void) { return message; }

static stoker_status start(uint32_t *count) {
  *count = 2;
  return STOKER_OK;
}

static stoker_status properties(uint32_t device, stoker_device_properties *found) {
  snprintf(found->name, sizeof found->name, "Example device %u", (unsigned)device);
  /* Leave this out for real hardware, and `xpux` will prefer it to the CPU. */
  found->flags = STOKER_DEVICE_EMULATED;
  return STOKER_OK;
}

static stoker_status allocate(uint32_t device, size_t size, void **address) {
  void *memory = malloc(size);
  if (!memory) {
    snprintf(message, sizeof message, "device %u has no room", (unsigned)device);
    return STOKER_E_MEMORY;
  }
  *address = translate((uintptr_t)memory);
  return STOKER_OK;
}

static void release(uint32_t device, void *address) {
  (void)device;
  free(translate((uintptr_t)address));
}

static stoker_status copy(uint32_t device, void *stream, void *to, const void *from, size_t size, uint32_t direction) {
  (void)device, (void)stream;
  if (direction == STOKER_COPY_TO_DEVICE || direction == STOKER_COPY_ON_DEVICE) to = translate((uintptr_t)to);
  if (direction == STOKER_COPY_TO_HOST || direction == STOKER_COPY_ON_DEVICE) from = translate((uintptr_t)from);
  memcpy(to, from, size);
  return STOKER_OK;
}

const stoker_plugin *stoker_plugin_entry(void) {
  static const stoker_plugin table = {
      .struct_size = sizeof table,
      .major = STOKER_PLUGIN_MAJOR,
      .minor = STOKER_PLUGIN_MINOR,
      .type_name = "example",
      .start = start,
      .allocate = allocate,
      .free = release,
      .copy = copy,
      .last_error = last_error,
      .properties = properties,
  };
  return &table;
}
