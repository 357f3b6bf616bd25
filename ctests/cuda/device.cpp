// Streams, events and buffers on CUDA, beside a host that uses CUDA itself.
#include <thread>

#include "device/rig.hpp"
#include "gpu.hpp"

using namespace rig;

namespace {

CUstream raw_of(stoker_stream stream) {
  void *raw;
  CHECK_OK(stoker_stream_raw(stream, &raw));
  return static_cast<CUstream>(raw);
}

}  // namespace

TEST(properties_are_the_drivers_and_cost_no_context) {
  size_t count;
  CHECK_OK(stoker_device_count("cuda", &count));
  CHECK_EQ(count, gpu::device_count());
  stoker_device_properties properties{};
  properties.struct_size = sizeof properties;
  CHECK_OK(stoker_device_get_properties("gpu0", &properties));

  char name[256];
  size_t memory;
  int major, minor, version, active;
  unsigned flags;
  CU(cuDeviceGetName, name, sizeof name, 0);
  CU(cuDeviceTotalMem, &memory, 0);
  CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  CU(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  CU(cuDriverGetVersion, &version);
  CU(cuDevicePrimaryCtxGetState, 0, &flags, &active);
  CHECK_TEXT(properties.name, name);
  CHECK_EQ(properties.memory, memory);
  CHECK(properties.architecture == "sm_" + std::to_string(major * 10 + minor));
  CHECK_EQ(atoi(properties.driver_version), version / 1000);
  CHECK(!active);
}

TEST(a_bare_gpu_is_the_hosts_and_its_context_is_left_alone) {
  const int last = gpu::device_count() - 1;
  stoker_stream stream = new_stream("gpu0");
  CHECK(download(stream, filled(stream, 100, 1), 100) == Bytes(100, 1));
  CHECK(gpu::current_context() == nullptr);

  CUcontext context = gpu::use_device(last);
  CHECK(resolve("gpu") == "gpu" + std::to_string(last));
  CHECK_OK(stoker_device_set_current("gpu0"));
  CHECK(resolve("xpux") == "gpu0");
  CHECK(download(stream, filled(stream, 100, 2), 100) == Bytes(100, 2));
  CHECK_OK(stoker_device_sync("gpu0", STOKER_FOREVER));
  CHECK(gpu::current_context() == context);
}

TEST(a_stream_is_non_blocking_and_a_greater_priority_is_more_urgent) {
  gpu::use_device(0);
  int least, greatest, priority;
  unsigned flags;
  CU(cuCtxGetStreamPriorityRange, &least, &greatest);
  for (auto [asked, wanted] : {std::pair(INT32_MAX, greatest), {INT32_MIN, least}, {0, 0}}) {
    stoker_stream stream;
    CHECK_OK(stoker_stream_create("gpu0", asked, &stream));
    CU(cuStreamGetPriority, raw_of(stream), &priority);
    CU(cuStreamGetFlags, raw_of(stream), &flags);
    CHECK(priority == wanted && flags == CU_STREAM_NON_BLOCKING);
  }
}

TEST(the_hosts_own_work_on_a_wrapped_stream_is_in_order_with_ours) {
  gpu::use_device(0);
  for (CUstream raw : {gpu::new_stream(), CUstream{}}) {
    stoker_stream stream;
    CHECK_OK(stoker_stream_wrap("gpu", raw, &stream));
    CHECK(raw_of(stream) == raw);
    stoker_buffer buffer = filled(stream, 1000, 1);
    gpu::delay(raw, 20000);
    CU(cuMemsetD8Async, gpu::address(address_of(buffer)), 2, 1000, raw);
    CHECK(download(stream, buffer, 1000) == Bytes(1000, 2));
    CHECK_OK(stoker_release(stream));
    CHECK_OK(stoker_release(buffer));
    CU(cuStreamSynchronize, raw);
  }
  stoker_stream refused;
  CHECK_ERROR(stoker_stream_wrap("gpu0", CU_STREAM_PER_THREAD, &refused), STOKER_E_ARGUMENT, "each thread");
  if (gpu::device_count() > 1)
    CHECK_ERROR(stoker_stream_wrap("gpu1", gpu::new_stream(), &refused), STOKER_E_ARGUMENT, "primary context");
}

TEST(a_copy_of_pageable_memory_neither_blocks_nor_reads_early) {
  gpu::use_device(0);
  stoker_stream stream = new_stream("gpu0");
  Bytes source(9 * MiB), destination(9 * MiB);
  stoker_buffer buffer = upload(stream, source);
  stoker_event event = new_event("gpu0");

  gpu::Gate gate(raw_of(stream));
  CHECK_OK(stoker_buffer_write(stream, buffer, 0, source.data(), source.size(), 0));
  CHECK_OK(stoker_buffer_read(stream, buffer, 0, destination.data(), destination.size(), 0));
  CHECK_OK(stoker_stream_record(stream, event));
  CHECK_STATUS(stoker_stream_sync(stream, 20), STOKER_TIMEOUT);
  CHECK_STATUS(stoker_event_sync(event, 0), STOKER_TIMEOUT);
  CHECK_STATUS(stoker_stream_wait(new_stream("cpu"), event, 20), STOKER_TIMEOUT);
  CHECK_STATUS(stoker_device_sync("gpu0", 20), STOKER_TIMEOUT);
  std::fill(source.begin(), source.end(), 7);
  gate.open();
  CHECK_OK(stoker_device_sync("gpu0", WAIT));
  CHECK(destination == source);
}

TEST(allocating_and_waiting_leave_another_threads_graph_capture_alone) {
  gpu::use_device(0);
  CUstream capturing = gpu::new_stream();
  CU(cuStreamBeginCapture, capturing, CU_STREAM_CAPTURE_MODE_GLOBAL);
  std::thread([] {
    stoker_stream stream = new_stream("gpu0");
    CHECK(download(stream, filled(stream, MiB, 3), MiB) == Bytes(MiB, 3));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CU(cuThreadExchangeStreamCaptureMode, &mode);
    CHECK_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }).join();
  CUgraph graph;
  CU(cuStreamEndCapture, capturing, &graph);
}

TEST(a_wrong_direction_is_refused) {
  stoker_stream stream = new_stream("gpu0");
  void *device = address_of(allocate(stream, 16));
  char host[16];
  CHECK_ERROR(stoker_stream_copy(stream, host, device, 16, STOKER_COPY_TO_DEVICE), STOKER_E_ARGUMENT, "direction");
  CHECK_ERROR(stoker_stream_copy(stream, host, device, 16, STOKER_COPY_ON_HOST), STOKER_E_ARGUMENT, "direction");
  CHECK_ERROR(stoker_stream_copy(stream, host, device, 64 * MiB, STOKER_COPY_TO_HOST), STOKER_E_ARGUMENT, "past the end");
}

TEST(two_gpus_copy_and_wait_for_each_other_without_the_host) {
  if (gpu::device_count() < 2) {
    printf("not run: %s needs two GPUs\n", __func__);
    return;
  }
  stoker_stream first = new_stream("gpu0"), second = new_stream("gpu1");
  stoker_buffer source = allocate(first, MiB), destination = allocate(second, MiB);
  stoker_event event = new_event("gpu0");
  CHECK_OK(stoker_buffer_use(second, source, 0));
  gpu::use_device(0);
  gpu::delay(raw_of(first), 200000);
  CHECK_OK(stoker_buffer_fill(first, source, 0, MiB, "\5", 1, 0));
  CHECK_OK(stoker_stream_record(first, event));
  CHECK_OK(stoker_stream_wait(second, event, 0));
  CHECK_OK(stoker_buffer_copy(second, destination, 0, source, 0, MiB, 0));
  CHECK_OK(stoker_release(source));
  filled(first, MiB, 0);
  CHECK(download(second, destination, MiB) == Bytes(MiB, 5));
}

TEST(in_a_steady_state_the_pool_makes_no_driver_call) {
  ONLY_ON_STANDIN();
  stoker_stream stream = new_stream("gpu0");
  auto round = [&] {
    stoker_buffer buffers[] = {allocate(stream, 100), allocate(stream, 5 * MiB), allocate(stream, 70000), 0};
    CHECK_OK(stoker_buffer_allocate_pinned("gpu0", MiB, 0, &buffers[3]));
    for (stoker_buffer buffer : buffers) CHECK_OK(stoker_release(buffer));
  };
  round();
  const uint64_t before = STANDIN(calls, nullptr);
  for (int i = 0; i < 1000; i++) round();
  CHECK_EQ(STANDIN(calls, nullptr), before);
}

TEST(a_full_device_is_defragmented_before_the_pool_gives_up) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_MEMORY", "5242880");
  stoker_stream stream = new_stream("gpu0");
  std::vector<stoker_buffer> kept = fragment(stream);
  stoker_buffer large = allocate(stream, 3 * MiB);
  CHECK_ERROR(stoker_buffer_allocate(stream, 1, WAIT, &large), STOKER_E_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY");
  CHECK_CONTAINS(stoker_last_error(), "5242880 are reserved");
  check_fragments(stream, kept);
}

TEST(whichever_driver_call_fails_nothing_is_lost_or_leaked) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_MAX_DELAY_US", "50");
  stoker_stream stream = new_stream("gpu0");
  download(stream, filled(stream, 1, 1), 0);
  for (std::string function : {"cuMemcpyDtoDAsync", "cuEventCreate", "cuEventRecord", "cuStreamCreateWithPriority"}) {
    for (std::string when : {":1", ":2", ":3", ":4", ":1+", ":3+"}) {
      const uint64_t before = STANDIN(live, "stream") + STANDIN(live, "event");
      std::vector<stoker_buffer> kept;
      for (unsigned char value = 0; value < 8; value++) kept.push_back(filled(stream, 400 * KiB, value));
      for (size_t i = 0; i < 8; i += 2) CHECK_OK(stoker_release(kept[i]));
      STANDIN(set, "STANDIN_FAIL", (function + when).c_str());
      CHECK(stoker_pool_defragment("gpu0", STOKER_POOL_DEVICE, WAIT, nullptr) <= STOKER_OK);
      STANDIN(set, "STANDIN_FAIL", nullptr);
      for (unsigned char i = 1; i < 8; i += 2) {
        CHECK(download(stream, kept[i], 400 * KiB) == Bytes(400 * KiB, i));
        CHECK_OK(stoker_release(kept[i]));
      }
      CHECK_OK(stoker_pool_coalesce("gpu0", STOKER_POOL_DEVICE, WAIT, nullptr));
      CHECK_EQ(statistics("gpu0").in_use, 256);
      CHECK_EQ(STANDIN(device_bytes, 0), statistics("gpu0").reserved);
      // The first copy to pageable memory makes one event, for good.
      CHECK(STANDIN(live, "stream") + STANDIN(live, "event") <= std::max<uint64_t>(before, 2));
    }
  }
}

TEST(a_callback_is_told_of_a_broken_context) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  stoker_stream stream = new_stream("gpu0");
  stoker_buffer buffer = allocate(stream, 1);
  static std::atomic<stoker_status> told;
  STANDIN(set, "STANDIN_PAUSED", "1");
  CHECK_OK(stoker_buffer_fill(stream, buffer, 0, 1, "x", 1, 0));
  CHECK_OK(stoker_stream_add_callback(stream, [](void *, stoker_status status) { told = status; }, nullptr));
  STANDIN(set, "STANDIN_FAIL", "cuMemsetD8Async:1:700");
  CHECK_ERROR(stoker_buffer_fill(stream, buffer, 0, 1, "x", 1, 0), STOKER_E_DEVICE, "gpu0: cuMemsetD8Async failed");
  STANDIN(set, "STANDIN_PAUSED", "0");
  await([] { return told == STOKER_E_DEVICE; });
  CHECK_OK(stoker_release(buffer));
  CHECK_OK(stoker_release(stream));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
