// What GPUs' OpenCL drivers need and PoCL forgives, checked by opencl_shim.c in front of it.
#include <dlfcn.h>

#include <set>

#include "rig.hpp"

using namespace rig;

static uintptr_t allocation_of(const void *address) {
  void *shim = dlopen(getenv("OPENCL_DYLIB_PATH"), RTLD_NOW | RTLD_NOLOAD);
  CHECK(shim);
  return reinterpret_cast<uintptr_t (*)(const void *)>(dlsym(shim, "shim_allocation_of"))(address);
}

TEST(each_slot_of_a_queue_has_its_own_allocation) {
  stoker_stream stream = new_stream("opencl0");
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    const size_t limits[] = {1000, 70000};
    stoker_queue_options options{};
    options.struct_size = sizeof options;
    options.device = "opencl0", options.name = "slots";
    options.column_bytes = limits, options.column_count = 2;
    options.capacity = 3, options.flags = flags;
    stoker_queue owner, producer, consumer;
    CHECK_OK(stoker_queue_create(&options, &owner));
    CHECK_OK(stoker_queue_open("opencl0", "slots", STOKER_QUEUE_PRODUCER, 0, &producer));
    CHECK_OK(stoker_queue_open("opencl0", "slots", STOKER_QUEUE_CONSUMER, 0, &consumer));
    if (flags) CHECK_OK(stoker_queue_bind(consumer, stream));

    std::set<uintptr_t> allocations;
    for (unsigned batch = 0; batch < 9; batch++) {
      Bytes sent[] = {noise(limits[0], batch), noise(limits[1], batch + 100)};
      stoker_array columns[2];
      for (int i : {0, 1}) columns[i] = {sent[i].data(), sent[i].size(), nullptr, 0, 0};
      CHECK_OK(stoker_queue_push(producer, columns, 2, 0, WAIT));
      CHECK_OK(stoker_queue_front(consumer, columns, 2, WAIT, nullptr));
      for (int i : {0, 1}) {
        Bytes found(limits[i]);
        CHECK_OK(stoker_stream_copy(stream, found.data(), columns[i].data, found.size(), STOKER_COPY_TO_HOST));
        CHECK_OK(stoker_stream_sync(stream, WAIT));
        CHECK(found == sent[i]);
        allocations.insert(allocation_of(columns[i].data));
      }
      CHECK_OK(stoker_queue_pop(consumer));
    }
    CHECK(allocations.size() == 3 && !allocations.count(0));
    for (stoker_queue handle : {producer, consumer, owner}) CHECK_OK(stoker_release(handle));
  }
}

TEST(no_svm_copy_is_given_host_memory_and_copies_keep_their_order) {
  stoker_stream stream = new_stream("opencl0");
  for (size_t size : {size_t{1}, 17 * MiB + 1}) {
    const Bytes source = noise(size, 1);
    Bytes between(size), copied(size);
    stoker_buffer first = allocate(stream, size + 3), second = allocate(stream, size), pinned;
    CHECK_OK(stoker_buffer_allocate_pinned("opencl0", size, WAIT, &pinned));
    CHECK_OK(stoker_buffer_write(stream, first, 3, source.data(), size, WAIT));
    CHECK_OK(stoker_buffer_copy(stream, second, 0, first, 3, size, WAIT));
    CHECK_OK(stoker_buffer_read(stream, second, 0, between.data(), size, WAIT));
    CHECK_OK(stoker_stream_copy(stream, copied.data(), between.data(), size, STOKER_COPY_ON_HOST));
    CHECK_OK(stoker_buffer_write(stream, pinned, 0, copied.data(), size, WAIT));
    CHECK_OK(stoker_buffer_copy(stream, first, 0, pinned, 0, size, WAIT));
    CHECK(download(stream, first, size) == source);
    CHECK(allocation_of(address_of(first)) != 0);
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
