// A call with a wrong argument starts no driver, which can take seconds and rules out the device in a forked child.
#include <dlfcn.h>

#include <stoker.hpp>

#include "check.h"

// Starting the device loads its plug-in from beside the library.
static const char DEVICE[] = "opencl0";

static bool is_plugin_loaded() {
  return dlopen(PACKAGE_DIR "/lib/stoker/devices/libstoker_opencl.so", RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

#define CHECK_REFUSED(call)                                          \
  do {                                                               \
    CHECK((call) < 0);                                               \
    if (is_plugin_loaded()) FAIL("%s has started a driver", #call);  \
  } while (0)

TEST(wrong_arguments_are_refused_before_a_driver_starts) {
  const char *json;
  stoker_handle handle;
  size_t size = 0;
  stoker_device_properties properties{};
  stoker_pool_statistics statistics{};
  CHECK_REFUSED(stoker_device_list(nullptr, &handle));
  CHECK_REFUSED(stoker_device_list(&json, nullptr));
  CHECK_REFUSED(stoker_device_resolve(DEVICE, nullptr));
  CHECK_REFUSED(stoker_device_count("opencl", nullptr));
  CHECK_REFUSED(stoker_device_get_properties(DEVICE, nullptr));
  CHECK_REFUSED(stoker_device_get_properties(DEVICE, &properties));
  CHECK_REFUSED(stoker_device_get_free_memory(DEVICE, nullptr));
  CHECK_REFUSED(stoker_device_sync(DEVICE, -2));
  CHECK_REFUSED(stoker_stream_create(DEVICE, 0, nullptr));
  CHECK_REFUSED(stoker_event_create(DEVICE, ~0u, &handle));
  CHECK_REFUSED(stoker_buffer_allocate_pinned(DEVICE, 1, -2, &handle));
  CHECK_REFUSED(stoker_pool_get_statistics(DEVICE, STOKER_POOL_DEVICE, &statistics));
  CHECK_REFUSED(stoker_pool_coalesce(DEVICE, STOKER_POOL_DEVICE, -2, nullptr));
  CHECK_REFUSED(stoker_pool_defragment(DEVICE, STOKER_POOL_DEVICE, -2, nullptr));
  CHECK_REFUSED(stoker_channel_create(DEVICE, nullptr, nullptr));

  stoker_queue_options queue{};
  queue.struct_size = sizeof queue, queue.device = DEVICE;
  CHECK_REFUSED(stoker_queue_create(&queue, &handle));
  CHECK_REFUSED(stoker_queue_memory_size(&queue, &size));
  queue.column_bytes = &(size = 8), queue.column_count = 1;
  CHECK_REFUSED(stoker_queue_create(&queue, nullptr));
  CHECK_REFUSED(stoker_queue_memory_size(&queue, nullptr));

  stoker_tune_options tuning{};
  tuning.struct_size = sizeof tuning, tuning.device = DEVICE;
  CHECK_REFUSED(stoker_tune(&tuning, 0, &size, nullptr));
  stoker_compile_options source{};
  source.struct_size = sizeof source, source.device = DEVICE, source.source = "";
  CHECK_REFUSED(stoker_compile(&source, -2, &handle));

  const stoker::Channel channel("cpu");
  const float element = 1;
  const stoker_array host{const_cast<float *>(&element), sizeof element, nullptr, 0, STOKER_DTYPE_FLOAT32};
  const stoker_tensor_options no_such_dtype{sizeof no_such_dtype, DEVICE, nullptr, 9999, 0};
  CHECK_REFUSED(stoker_tensor_put_as(channel.get(), &host, &no_such_dtype, &handle));
  CHECK_REFUSED(stoker_tensor_borrow(channel.get(), DEVICE, nullptr, nullptr, nullptr, &handle));
  CHECK_REFUSED(stoker_tensor_borrow(channel.get(), DEVICE, &host, nullptr, nullptr, nullptr));
  CHECK_REFUSED(stoker_tensor_to_device(channel.scalar(1.0f).get(), DEVICE, nullptr));

  CHECK_OK(stoker_device_sync(DEVICE, STOKER_FOREVER));
  CHECK(is_plugin_loaded());
}

int main(int argc, char **argv) { return check_main(argc, argv); }
