// Where a GPU queue's columns lie, how much it pins, and that it gives everything back.
#include "queue.hpp"

using namespace stamped;

namespace {

constexpr size_t LARGE_SLOT = 33 << 20;

stoker_queue_options large_options(uint32_t flags) {
  stoker_queue_options large = options(4, flags);
  large.column_bytes = &LARGE_SLOT;
  return large;
}

std::string download(const stoker_array &column) {
  std::string bytes(column.size, 0);
  if (column.size) CU(cuMemcpyDtoH, bytes.data(), gpu::address(column.data), column.size);
  return bytes;
}

stoker_array bytes_of(std::string &text) { return {text.data(), text.size(), nullptr, 0, 0}; }

void count_release(void *count) { ++*static_cast<std::atomic<int> *>(count); }

}  // namespace

TEST(ragged_columns_are_aligned_to_256_bytes_and_keep_their_sizes) {
  gpu::use_device(0);
  const size_t limits[] = {1, 257, 1000, 3};
  stoker_queue_options ragged = options(3);
  ragged.column_bytes = limits;
  ragged.column_count = 4;
  Queue queue(ragged);
  for (size_t batch = 0; batch < 8; batch++) {
    std::string sent[4];
    stoker_array columns[4];
    for (size_t i = 0; i < 4; i++) {
      sent[i].assign(limits[i] - batch % (limits[i] + 1), static_cast<char>('a' + 4 * batch + i));
      columns[i] = bytes_of(sent[i]);
    }
    CHECK_OK(stoker_queue_push(queue.producer, columns, 4, 0, DEADLINE_MS));
    CHECK_OK(stoker_queue_front(queue.consumer, columns, 4, DEADLINE_MS, nullptr));
    for (size_t i = 0; i < 4; i++) {
      CHECK_EQ(gpu::address(columns[i].data) % 256, 0);
      CHECK(download(columns[i]) == sent[i]);
    }
    queue.pop();
  }
}

TEST(a_host_column_is_readable_on_the_host_until_its_pop) {
  gpu::use_device(0);
  const size_t limits[] = {COLUMN_BYTES, COLUMN_BYTES};
  const uint32_t flags[] = {STOKER_COLUMN_HOST, 0};
  stoker_queue_options mixed = options(2);
  mixed.column_bytes = limits;
  mixed.column_flags = flags;
  mixed.column_count = 2;
  Reader reader(50);
  CUstream stream = gpu::new_stream();
  Queue queue(mixed);
  queue.bind(stream);
  if (gpu::is_standin()) CHECK_EQ(STANDIN(device_bytes, 0), 2 * COLUMN_BYTES);

  std::thread producer([&] {
    for (uint64_t sequence = 0; sequence < 50; sequence++) {
      stoker_array columns[2];
      CHECK_OK(stoker_queue_reserve(queue.producer, columns, 2, DEADLINE_MS, nullptr));
      for (stoker_array &column : columns) fill(column, sequence);
      CHECK_OK(stoker_queue_commit(queue.producer, columns, 2, 0));
    }
  });
  for (uint64_t sequence = 0; sequence < 50; sequence++) {
    stoker_array columns[2];
    CHECK_OK(stoker_queue_front(queue.consumer, columns, 2, DEADLINE_MS, nullptr));
    CHECK_EQ(gpu::memory_type(columns[1].data), CU_MEMORYTYPE_DEVICE);
    reader.read(columns[1], sequence, stream);
    CU(cuStreamSynchronize, stream);
    check_sleep_ms(1);
    CHECK_EQ(static_cast<uint64_t *>(columns[0].data)[5], word(sequence, 5));
    queue.pop();
  }
  producer.join();
  reader.verify();
}

TEST(a_queue_of_host_columns_alone_works) {
  const uint32_t on_host = STOKER_COLUMN_HOST;
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    stoker_queue_options all_on_host = options(1, flags);
    all_on_host.column_flags = &on_host;
    Queue queue(all_on_host);
    for (uint64_t sequence = 0; sequence < 3; sequence++) {
      produce(queue.producer, 1);
      CHECK_EQ(*static_cast<uint64_t *>(queue.front(sequence).data), word(sequence, 0));
      queue.pop();
    }
  }
}

TEST(four_slots_of_33_mib_pin_132_mib) {
  gpu::use_device(0);
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    Queue queue(large_options(flags));
    if (gpu::is_standin()) {
      CHECK_EQ(STANDIN(pinned_bytes), 4 * LARGE_SLOT);
      CHECK_EQ(STANDIN(device_bytes, 0), 4 * LARGE_SLOT);
    }
    stoker_array slot;
    CHECK_OK(stoker_queue_reserve(queue.producer, &slot, 1, 0, nullptr));
    CHECK_EQ(slot.size, LARGE_SLOT);
    if (queue.describes("\"staged\":false")) CHECK_EQ(gpu::memory_type(slot.data), CU_MEMORYTYPE_HOST);
    else CHECK(flags == STOKER_QUEUE_SHARED && !gpu::is_standin());
    CHECK_OK(stoker_queue_commit(queue.producer, nullptr, 0, STOKER_BATCH_SKIP));
  }
}

TEST(failed_pinning_states_the_bytes_and_leaves_the_name_free) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_PINNED_LIMIT", "100000000");
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    stoker_queue_options large = large_options(flags);
    stoker_queue owner = 0;
    CHECK_ERROR(stoker_queue_create(&large, &owner), STOKER_E_MEMORY, std::to_string(4 * LARGE_SLOT).c_str());
    CHECK_CONTAINS(stoker_last_error(), "pin");
    CHECK_CONTAINS(stoker_last_error(), "\"batches\" on gpu0");
    CHECK_EQ(STANDIN(live, nullptr), STANDIN(live, "context"));
    Queue smaller(options(4, flags));
  }
}

TEST(a_full_device_states_the_bytes) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_MEMORY", "100000000");
  stoker_queue_options large = large_options(0);
  stoker_queue owner = 0;
  CHECK_ERROR(stoker_queue_create(&large, &owner), STOKER_E_MEMORY, std::to_string(4 * LARGE_SLOT).c_str());
  CHECK_EQ(STANDIN(live, nullptr), STANDIN(live, "context"));
}

TEST(each_failing_driver_call_of_creation_leaks_nothing) {
  ONLY_ON_STANDIN();
  for (std::string function :
       {"cuDevicePrimaryCtxRetain", "cuMemHostAlloc", "cuMemAlloc", "cuEventCreate", "cuStreamCreateWithPriority"}) {
    for (int nth = 1;; nth++) {
      STANDIN(set, "STANDIN_FAIL", (function + ":" + std::to_string(nth) + "+:999").c_str());
      stoker_queue_options small = options(2);
      stoker_queue owner = 0;
      stoker_status status = stoker_queue_create(&small, &owner);
      if (status == STOKER_OK) CHECK_OK(stoker_release(owner));
      else CHECK_ERROR(status, STOKER_E_DEVICE, function.c_str());
      CHECK_EQ(STANDIN(live, nullptr), STANDIN(live, "context"));
      if (status != STOKER_OK) continue;
      CHECK(nth > 1);
      break;
    }
  }
}

TEST(the_callers_device_memory_holds_the_slots_and_is_released_after_its_last_read) {
  gpu::use_device(0);
  stoker_queue_options own = options(2);
  CHECK_OK(stoker_queue_memory_size(&own, &own.memory_size));
  CUdeviceptr allocation;
  CU(cuMemAlloc, &allocation, own.memory_size + 1);
  std::atomic<int> released{0};
  own.memory = reinterpret_cast<void *>(allocation + 1);
  own.release = count_release;
  own.user = &released;

  Reader reader(6);
  CUstream stream = gpu::new_stream();
  Queue queue(own);
  queue.bind(stream);
  if (gpu::is_standin()) CHECK_EQ(STANDIN(live, "device_buffer"), 1);
  std::thread producer = queue.produce_on_thread(6);
  for (uint64_t sequence = 0; sequence < 5; sequence++) {
    stoker_array column = queue.front(sequence);
    CUdeviceptr start = gpu::address(column.data);
    CHECK(start % 256 == 0 && start > allocation && start + COLUMN_BYTES <= allocation + 1 + own.memory_size);
    reader.consume(queue, sequence, 1, stream);
  }
  producer.join();

  gpu::Gate gate(stream);
  reader.consume(queue, 5, 1, stream);
  std::thread releaser([&] { queue.release_all(); });
  check_sleep_ms(30);
  CHECK_EQ(released, 0);
  gate.open();
  releaser.join();
  CHECK(gpu::eventually([&] { return released == 1; }));
  CU(cuMemFree, allocation);
  reader.verify();
}

TEST(host_memory_given_as_the_devices_is_refused) {
  stoker_queue_options own = options(2);
  CHECK_OK(stoker_queue_memory_size(&own, &own.memory_size));
  std::vector<char> pageable(own.memory_size);
  own.memory = pageable.data();
  stoker_queue owner = 0;
  CHECK_ERROR(stoker_queue_create(&own, &owner), STOKER_E_ARGUMENT, "not all on the device");
}

TEST(borrowed_bytes_may_change_once_they_are_released) {
  gpu::use_device(0);
  Reader reader(20);
  CUstream stream = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);
  std::vector<uint64_t> words(COLUMN_BYTES / sizeof(uint64_t));
  for (uint64_t sequence = 0; sequence < 20; sequence++) {
    std::atomic<int> released{0};
    stoker_array column{words.data(), 0, nullptr, 0, 0};
    fill(column, sequence);
    CHECK_OK(stoker_queue_push_borrowed(queue.producer, &column, 1, 0, DEADLINE_MS, count_release, &released));
    CHECK(gpu::eventually([&] { return released == 1; }));
    std::fill(words.begin(), words.end(), 0);
    reader.consume(queue, sequence, 1, stream);
  }
  reader.verify();
}

TEST(batches_allocate_nothing_and_release_frees_everything) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  Reader reader(400);
  CUstream stream = gpu::new_stream();
  auto objects = [] { return STANDIN(live, nullptr) - STANDIN(live, "context"); };
  auto creations = [] {
    return STANDIN(calls, "cuEventCreate") + STANDIN(calls, "cuMemAlloc") + STANDIN(calls, "cuMemHostAlloc");
  };
  const uint64_t before = objects();
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    Queue queue(options(3, flags));
    queue.bind(stream);
    const uint64_t created = creations();
    std::thread producer = queue.produce_on_thread(202);
    reader.consume(queue, 0, 200, stream);
    producer.join();
    CHECK_EQ(creations(), created);
    queue.release_all();
    CHECK(gpu::eventually([&] { return objects() == before; }));
  }
  reader.verify();
}

int main(int argc, char **argv) { return check_main(argc, argv); }
