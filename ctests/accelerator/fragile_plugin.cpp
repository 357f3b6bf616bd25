// A plug-in that aborts if `exit` destroys its statics during a call, or if it is called afterwards.
#include <stoker_plugin.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

// Counts the slow calls that have begun. The test reads it.
extern "C" __attribute__((visibility("default"))) std::atomic<int> fragile_calls;
std::atomic<int> fragile_calls;

namespace {

// Each kind has a function-local static, as LLVM has many, which the first call makes.
template <int Kind> void slow_call() {
  static std::atomic<bool> is_destroyed;
  static struct Static {
    ~Static() { is_destroyed = true; }
  } made_now;
  fragile_calls++;
  for (int step = 0; step < 30; step++, usleep(5000)) {
    if (is_destroyed) abort();
  }
}

}  // namespace

const stoker_plugin *stoker_plugin_entry(void) {
  static stoker_plugin table;
  table.struct_size = sizeof table;
  table.major = STOKER_PLUGIN_MAJOR, table.minor = STOKER_PLUGIN_MINOR;
  table.type_name = "fragile";
  table.start = [](uint32_t *count) -> stoker_status { return *count = 1, STOKER_OK; };
  table.allocate = [](uint32_t, size_t size, void **address) -> stoker_status {
    return (*address = malloc(size)) ? STOKER_OK : STOKER_E_MEMORY;
  };
  table.free = [](uint32_t, void *address) { free(address); };
  table.copy = [](uint32_t, void *, void *to, const void *from, size_t size, uint32_t) -> stoker_status {
    if (!getenv("FRAGILE_COPIES_ARE_SAFE")) slow_call<0>();
    return memcpy(to, from, size), STOKER_OK;
  };
  table.compile = [](uint32_t, const char *, const char *const *, size_t, stoker_plugin_output_fn output,
                     void *user) -> stoker_status { return slow_call<1>(), output(user, "image", 5, ""), STOKER_OK; };
  table.module_load = [](uint32_t, const void *, size_t, void **module) -> stoker_status {
    return *module = &table, STOKER_OK;
  };
  table.module_unload = [](uint32_t, void *) {};
  table.kernel_find = [](uint32_t, void *, const char *, void **) -> stoker_status { return STOKER_E_NOT_FOUND; };
  table.kernel_launch = [](uint32_t, void *, void *, const stoker_plugin_launch *) -> stoker_status {
    return STOKER_E_UNSUPPORTED;
  };
  return &table;
}
