/* The example plug-in with a compiler and kernels that do nothing but wait, for as long as a test wants.
 *
 * A source that says "wait N", and the kernel `wait` given an int N, read from descriptor N until it is closed.
 * SLOW_DEVICES may say how many devices it has. */
#include <unistd.h>

#define stoker_plugin_entry example_entry
#include "../../examples/plugin/example.c"
#undef stoker_plugin_entry

static char waiting_kernel, other;

static stoker_status await_end(int descriptor) {
  char byte;
  return read(descriptor, &byte, 1) == 0 ? STOKER_OK : STOKER_E_IO;
}

static stoker_status compile(uint32_t device, const char *source, const char *const *options, size_t option_count,
                             stoker_plugin_output_fn output, void *user) {
  (void)device, (void)options, (void)option_count;
  int descriptor;
  const char *order = strstr(source, "wait ");
  if (order && sscanf(order, "wait %d", &descriptor) == 1) await_end(descriptor);
  output(user, "image", 5, "");
  return STOKER_OK;
}

static stoker_status module_load(uint32_t device, const void *image, size_t size, void **module) {
  (void)device, (void)image, (void)size;
  *module = &other;
  return STOKER_OK;
}

static void module_unload(uint32_t device, void *module) { (void)device, (void)module; }

static stoker_status kernel_find(uint32_t device, void *module, const char *name, void **kernel) {
  (void)device, (void)module;
  *kernel = strcmp(name, "wait") == 0 ? &waiting_kernel : &other;
  return STOKER_OK;
}

static stoker_status kernel_launch(uint32_t device, void *stream, void *kernel, const stoker_plugin_launch *launch) {
  (void)device, (void)stream;
  return kernel == &waiting_kernel ? await_end(*(const int *)launch->arguments[0].value) : STOKER_OK;
}

static stoker_status slow_start(uint32_t *count) {
  const char *given = getenv("SLOW_DEVICES");
  return given ? (*count = (uint32_t)atoi(given), STOKER_OK) : start(count);
}

static stoker_status slow_properties(uint32_t device, stoker_device_properties *found) {
  strcpy(found->architecture, "slow");
  return properties(device, found);
}

const stoker_plugin *stoker_plugin_entry(void) {
  static stoker_plugin table;
  table = *example_entry();
  table.type_name = "slow";
  table.start = slow_start;
  table.properties = slow_properties;
  table.compile = compile;
  table.module_load = module_load;
  table.module_unload = module_unload;
  table.kernel_find = kernel_find;
  table.kernel_launch = kernel_launch;
  return &table;
}
