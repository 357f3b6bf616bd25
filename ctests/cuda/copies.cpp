// Who queues an upload, what overlaps in a copy of pageable memory, and how the waits for both are made.
#include <dirent.h>

#include <fstream>

#include "capture.hpp"
#include "device/rig.hpp"
#include "queue.hpp"

using namespace stamped;
using rig::Bytes;
using rig::MiB;

namespace {

// Larger than any batch that a producer uploads itself.
constexpr size_t LARGE = 3 * MiB;

// How often the copy thread has gone to sleep, once it is asleep.
uint64_t sleeps_of_the_copy_thread() {
  uint64_t sleeps = 0;
  CHECK(gpu::eventually([&] {
    bool asleep = false;
    DIR *tasks = opendir("/proc/self/task");
    while (dirent *task = readdir(tasks)) {
      std::ifstream file(std::string("/proc/self/task/") + task->d_name + "/status");
      std::string status(std::istreambuf_iterator<char>(file), {});
      if (status.find("stoker-copy") == std::string::npos) continue;
      asleep = status.find("(sleeping)") != std::string::npos;
      sleeps = std::stoull(status.substr(status.find("\nvoluntary_ctxt_switches:") + 25));
    }
    closedir(tasks);
    return asleep;
  }));
  return sleeps;
}

// Commits a stamped batch that is padded to `size`.
void produce_padded(stoker_queue producer, size_t (*size)(uint64_t)) {
  stoker_array columns[2];
  uint64_t sequence;
  CHECK_OK(stoker_queue_reserve(producer, columns, 2, DEADLINE_MS, &sequence));
  columns[0].size = size(sequence);
  fill(columns[1], sequence);
  CHECK_OK(stoker_queue_commit(producer, columns, 2, 0));
}

}  // namespace

TEST(a_producer_queues_a_small_upload_itself_and_its_context_is_left_alone) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  Reader reader(100);
  CUstream stream = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);
  check_sleep_ms(30);
  const uint64_t sleeps = sleeps_of_the_copy_thread();
  for (uint64_t sequence = 0; sequence < 100; sequence++) {
    std::thread([&] {
      CUcontext context = sequence % 3 == 2 ? nullptr : gpu::use_device(sequence % 3);
      produce(queue.producer, 1);
      CHECK_EQ(STANDIN(calls, "cuMemcpyHtoDAsync"), sequence + 1);
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
      CU(cuThreadExchangeStreamCaptureMode, &mode);
      CHECK(gpu::current_context() == context && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    }).join();
    reader.consume(queue, sequence, 1, stream);
    CU(cuCtxSynchronize);
  }
  CHECK_EQ(sleeps_of_the_copy_thread(), sleeps);
  CHECK(queue.describes("\"count\":100"));
  reader.verify();
}

TEST(small_and_large_batches_of_several_producers_keep_their_order) {
  gpu::use_device(0);
  const size_t limits[] = {LARGE, COLUMN_BYTES};
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    for (bool bound : {true, false}) {
      stoker_queue_options mixed = options(3, flags);
      mixed.column_bytes = limits;
      mixed.column_count = 2;
      Reader reader(400, 64);
      CUstream stream = gpu::new_stream();
      Queue queue(mixed);
      if (bound) queue.bind(stream);
      std::vector<std::thread> producers;
      for (int i = 0; i < 4; i++) {
        producers.emplace_back([] {
          stoker_queue producer;
          CHECK_OK(stoker_queue_open("gpu0", "batches", STOKER_QUEUE_PRODUCER, 0, &producer));
          for (int j = 0; j < 100; j++) produce_padded(producer, [](uint64_t n) { return n % 11 < 2 ? LARGE : 0; });
          CHECK_OK(stoker_release(producer));
        });
      }
      for (uint64_t sequence = 0, shown; sequence < 400; sequence++) {
        stoker_array columns[2];
        CHECK_OK(stoker_queue_front(queue.consumer, columns, 2, DEADLINE_MS, &shown));
        CHECK_EQ(shown, sequence);
        if (sequence % 5 == 0) gpu::delay(stream, 300);
        reader.read(columns[1], sequence, stream);
        queue.pop();
      }
      for (std::thread &producer : producers) producer.join();
      reader.verify();
    }
  }
}

TEST(a_sleeping_producer_gets_a_slot_that_was_popped_before_its_upload_ended) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  Reader reader(4);
  CUstream stream = gpu::new_stream();
  Queue queue(options(1));
  queue.bind(stream);
  for (uint64_t sequence : {0, 2}) {
    STANDIN(set, "STANDIN_PAUSED", "1");
    produce(queue.producer, 1);
    // The pop comes once before the producer sleeps, and once after.
    if (sequence == 0) reader.consume(queue, sequence, 1, stream);
    std::thread producer = queue.produce_on_thread(1);
    check_sleep_ms(30);
    if (sequence == 2) reader.consume(queue, sequence, 1, stream);
    STANDIN(set, "STANDIN_PAUSED", "0");
    producer.join();
    reader.consume(queue, sequence + 1, 1, stream);
    CU(cuCtxSynchronize);
  }
  reader.verify();
}

TEST(a_pageable_copys_two_steps_overlap_in_both_directions) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  stoker_stream stream = rig::new_stream("gpu0");
  for (size_t size : {MiB, 9 * MiB + 3}) {
    Bytes source = rig::noise(size, 1), found(size);
    stoker_buffer buffer = rig::allocate(stream, size);
    // The second piece reaches pinned memory while the first has yet to leave it.
    STANDIN(set, "STANDIN_PAUSED", "1");
    uint64_t before = STANDIN(count, "host_function");
    CHECK_OK(stoker_buffer_write(stream, buffer, 0, source.data(), size, 0));
    rig::await([&] { return STANDIN(count, "host_function") >= before + 2; });
    STANDIN(set, "STANDIN_PAUSED", "0");
    CHECK_OK(stoker_stream_sync(stream, DEADLINE_MS));

    // Host functions take turns now, so the gate holds back all of them.
    STANDIN(set, "STANDIN_BLOCKING", "1");
    gpu::Gate gate(gpu::new_stream());
    check_sleep_ms(30);
    before = STANDIN(count, "device_work");
    CHECK_OK(stoker_buffer_read(stream, buffer, 0, found.data(), size, 0));
    rig::await([&] { return STANDIN(count, "device_work") >= before + 2; });
    gate.open();
    CHECK_OK(stoker_stream_sync(stream, DEADLINE_MS));
    STANDIN(set, "STANDIN_BLOCKING", "0");
    CHECK(found == source);
  }
}

TEST(pageable_copies_in_a_chain_keep_the_streams_order) {
  stoker_stream stream = rig::new_stream("gpu0");
  for (size_t size : {size_t{100}, MiB / 2 + 1, 5 * MiB + 7}) {
    const Bytes source = rig::noise(size, 2);
    Bytes between(size);
    stoker_buffer first = rig::allocate(stream, size), second = rig::allocate(stream, size);
    CHECK_OK(stoker_buffer_write(stream, first, 0, source.data(), size, 0));
    CHECK_OK(stoker_buffer_read(stream, first, 0, between.data(), size, 0));
    CHECK_OK(stoker_buffer_write(stream, second, 0, between.data(), size, 0));
    CHECK(rig::download(stream, second, size) == source);
  }
}

TEST(after_a_pageable_copy_fails_nothing_touches_the_callers_memory) {
  ONLY_ON_STANDIN();
  stoker_stream stream = rig::new_stream("gpu0");
  stoker_buffer buffer = rig::filled(stream, MiB, 1);
  for (std::string function : {"cuStreamCreateWithPriority", "cuEventCreate", "cuEventRecord", "cuStreamWaitEvent",
                               "cuLaunchHostFunc", "cuMemcpyDtoHAsync"}) {
    for (int nth = 1;; nth++) {
      Bytes found(MiB);
      STANDIN(set, "STANDIN_FAIL", (function + ":" + std::to_string(nth) + ":999").c_str());
      stoker_status status = stoker_buffer_read(stream, buffer, 0, found.data(), MiB, 0);
      STANDIN(set, "STANDIN_FAIL", nullptr);
      const Bytes at_return = status == STOKER_OK ? Bytes(MiB, 1) : found;
      CHECK_OK(stoker_device_sync("gpu0", DEADLINE_MS));
      CHECK(found == at_return);
      if (status == STOKER_OK) break;
    }
  }
}

TEST(no_wait_spins_and_the_contexts_flags_stay) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  CUstream stream = gpu::new_stream();
  for (bool bound : {true, false}) {
    Queue queue(options(1));
    if (bound) queue.bind(stream);
    for (uint64_t sequence = 0; sequence < 3; sequence++) {
      produce(queue.producer, 1);
      queue.front(sequence);
      gpu::delay(stream, 5000);
      queue.pop();
    }
  }
  stoker_stream own = rig::new_stream("gpu0");
  rig::download(own, rig::filled(own, 5 * MiB, 1), 5 * MiB);
  gpu::delay(stream, 5000);
  CHECK_OK(stoker_device_sync("gpu0", STOKER_FOREVER));
  CHECK_OK(stoker_device_sync("gpu0", DEADLINE_MS));
  CHECK_EQ(STANDIN(count, "spinning_wait"), 0);
  CHECK_EQ(STANDIN(calls, "cuDevicePrimaryCtxSetFlags"), 0);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
