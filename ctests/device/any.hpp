// What holds on every device, through the C interface. Define DEVICE, such as "gpu0", and include this.
#include <algorithm>

#include "rig.hpp"

using namespace rig;

TEST(the_device_describes_itself) {
  stoker_device_properties properties{};
  properties.struct_size = sizeof properties;
  CHECK_OK(stoker_device_get_properties(DEVICE, &properties));
  CHECK(properties.name[0] != 0);

  const char *json;
  stoker_handle hold;
  CHECK_OK(stoker_device_list(&json, &hold));
  CHECK_CONTAINS(json, "\"device\":\"" DEVICE "\"");
  stoker_stream stream = new_stream(DEVICE);
  for (stoker_handle handle : {stream, new_event(DEVICE), allocate(stream, 1)})
    CHECK(describe(handle).find("\"device\":\"" DEVICE "\"") != std::string::npos);
}

TEST(bytes_go_round_through_pinned_and_device_buffers) {
  const Bytes bytes = noise(5 * MiB + 1, 1);
  stoker_stream stream = new_stream(DEVICE);
  stoker_buffer pinned, first = allocate(stream, bytes.size()), second = allocate(stream, bytes.size());
  CHECK_OK(stoker_buffer_allocate_pinned(DEVICE, bytes.size(), 0, &pinned));
  void *host;
  size_t size;
  CHECK_OK(stoker_buffer_address(pinned, &host, &size, nullptr));
  CHECK_EQ(size, bytes.size());
  memcpy(host, bytes.data(), size);

  CHECK_OK(stoker_buffer_copy(stream, first, 0, pinned, 0, size, 0));
  CHECK_OK(stoker_release(pinned));
  CHECK_OK(stoker_buffer_copy(stream, second, 0, first, 0, size, 0));
  CHECK(download(stream, second, size) == bytes);
}

TEST(empty_buffers_and_ranges_are_valid) {
  stoker_stream stream = new_stream(DEVICE);
  stoker_buffer empty = allocate(stream, 0);
  CHECK_OK(stoker_buffer_write(stream, empty, 0, nullptr, 0, 0));
  CHECK_OK(stoker_buffer_read(stream, empty, 0, nullptr, 0, 0));
  CHECK_OK(stoker_buffer_fill(stream, empty, 0, 0, "x", 1, 0));
  CHECK_OK(stoker_buffer_copy(stream, empty, 0, empty, 0, 0, 0));
  CHECK_OK(stoker_stream_copy(stream, nullptr, nullptr, 0, STOKER_COPY_TO_HOST));
  CHECK(address_of(empty) != nullptr);
}

TEST(bad_ranges_are_refused_and_change_nothing) {
  Bytes bytes = noise(1000, 2);
  stoker_stream stream = new_stream(DEVICE);
  stoker_buffer buffer = upload(stream, bytes), other = allocate(stream, 2000);
  const stoker_status bad = STOKER_E_ARGUMENT;
  CHECK_ERROR(stoker_buffer_write(stream, buffer, 1, bytes.data(), 1000, 0), bad, "a buffer of 1000 bytes");
  CHECK_ERROR(stoker_buffer_read(stream, buffer, SIZE_MAX, bytes.data(), 2, 0), bad, "do not lie within");
  CHECK_ERROR(stoker_buffer_write(stream, buffer, 0, nullptr, 1, 0), bad, "no memory lies there");
  CHECK_ERROR(stoker_buffer_copy(stream, buffer, 0, other, 1500, 501, 0), bad, "a buffer of 2000 bytes");
  CHECK_ERROR(stoker_buffer_copy(stream, buffer, 0, buffer, 99, 100, 0), bad, "overlap");
  CHECK_ERROR(stoker_buffer_fill(stream, buffer, 0, 999, "abc", 3, 0), bad, "1, 2, 4, 8 or 16");
  CHECK_ERROR(stoker_buffer_fill(stream, buffer, 0, 8, nullptr, 0, 0), bad, "1, 2, 4, 8 or 16");
  CHECK_ERROR(stoker_buffer_fill(stream, buffer, 2, 8, "abcd", 4, 0), bad, "multiples of 4");
  CHECK_ERROR(stoker_buffer_fill(stream, buffer, 0, 8, nullptr, 4, 0), bad, "pattern is NULL");
  CHECK_ERROR(stoker_buffer_fill(stream, buffer, 0, 8, "a", 1, -2), bad, "timeout_ms");
  CHECK_ERROR(stoker_stream_copy(stream, bytes.data(), bytes.data(), 1, 4), bad, "STOKER_COPY_");
  CHECK(download(stream, buffer, 1000) == noise(1000, 2));
}

TEST(impossible_sizes_fail_with_the_statistics) {
  stoker_stream stream = new_stream(DEVICE);
  stoker_buffer kept = filled(stream, 1000, 7), refused = 0;
  for (size_t size : {size_t{1} << 50, SIZE_MAX / 2, SIZE_MAX}) {
    CHECK_ERROR(stoker_buffer_allocate(stream, size, WAIT, &refused), STOKER_E_MEMORY, "1024 are in use by 1 buffers");
    CHECK_ERROR(stoker_buffer_allocate_pinned(DEVICE, size, WAIT, &refused), STOKER_E_MEMORY, "pinned pool of " DEVICE);
  }
  CHECK_EQ(refused, 0);
  CHECK(download(stream, kept, 1000) == Bytes(1000, 7));
}

TEST(the_statistics_follow_the_buffers_and_coalescing_gives_chunks_back) {
  stoker_stream stream = new_stream(DEVICE);
  stoker_buffer small = filled(stream, 1000, 1), large = filled(stream, 6 * MiB, 2);
  CHECK_EQ(reinterpret_cast<uintptr_t>(address_of(small)) % 256, 0);
  CHECK_OK(stoker_release(large));
  stoker_pool_statistics figures = statistics(DEVICE);
  CHECK_EQ(figures.in_use, 1024);
  CHECK_EQ(figures.peak, 6 * MiB + 1024);
  CHECK_EQ(figures.reserved, 8 * MiB);
  CHECK_EQ(figures.largest_free_block, 6 * MiB);
  CHECK(figures.buffers == 1 && figures.chunks == 2 && figures.limit == 0);

  size_t released;
  CHECK_OK(stoker_pool_coalesce(DEVICE, STOKER_POOL_DEVICE, WAIT, &released));
  CHECK_EQ(released, 6 * MiB);
  CHECK_EQ(statistics(DEVICE).reserved, 2 * MiB);
  CHECK(download(stream, small, 1000) == Bytes(1000, 1));
}

TEST(defragmenting_moves_only_buffers_whose_address_nobody_holds) {
  stoker_stream stream = new_stream(DEVICE);
  std::vector<stoker_buffer> kept = fragment(stream);
  void *fixed, *held;
  stoker_handle hold;
  CHECK_OK(stoker_buffer_address(kept[0], &fixed, nullptr, nullptr));
  CHECK_OK(stoker_buffer_address(kept[3], &held, nullptr, &hold));
  CHECK_OK(stoker_pool_defragment(DEVICE, STOKER_POOL_DEVICE, WAIT, nullptr));
  CHECK(address_of(kept[0]) == fixed && address_of(kept[3]) == held);
  CHECK_EQ(statistics(DEVICE).reserved, 4 * MiB);

  size_t moved;
  CHECK_OK(stoker_release(hold));
  CHECK_OK(stoker_pool_defragment(DEVICE, STOKER_POOL_DEVICE, WAIT, &moved));
  CHECK(moved >= 512 * KiB && address_of(kept[0]) == fixed && address_of(kept[3]) != held);
  CHECK_EQ(statistics(DEVICE).reserved, 2 * MiB);
  check_fragments(stream, kept);
}

TEST(a_small_buffer_does_not_keep_a_large_chunk) {
  stoker_stream stream = new_stream(DEVICE);
  CHECK_OK(stoker_release(allocate(stream, 32 * MiB)));
  stoker_buffer small = filled(stream, 4096, 9);
  CHECK_OK(stoker_pool_defragment(DEVICE, STOKER_POOL_DEVICE, WAIT, nullptr));
  CHECK_EQ(statistics(DEVICE).reserved, 4096);
  CHECK(download(stream, small, 4096) == Bytes(4096, 9));
}

TEST(at_the_limit_the_pool_coalesces_then_defragments_then_fails_with_the_statistics) {
  CHECK_OK(stoker_pool_set_limit(DEVICE, STOKER_POOL_DEVICE, 4 * MiB));
  stoker_stream stream = new_stream(DEVICE), other = new_stream(DEVICE);
  CHECK_OK(stoker_release(filled(other, MiB, 1)));
  CHECK_OK(stoker_release(filled(stream, 4 * MiB, 2)));
  CHECK_OK(stoker_pool_coalesce(DEVICE, STOKER_POOL_DEVICE, WAIT, nullptr));

  std::vector<stoker_buffer> kept = fragment(stream);
  CHECK_EQ(statistics(DEVICE).largest_free_block, 512 * KiB);
  stoker_buffer large = filled(other, 2 * MiB, 99), refused;
  CHECK_ERROR(stoker_buffer_allocate(stream, 1, WAIT, &refused), STOKER_E_MEMORY, "4194304 are in use by 5 buffers");
  CHECK_CONTAINS(stoker_last_error(), "its limit is 4194304 bytes");
  CHECK_ERROR(stoker_pool_set_limit(DEVICE, STOKER_POOL_DEVICE, MiB), STOKER_E_STATE, "coalesce first");
  check_fragments(stream, kept);
  CHECK(download(other, large, 2 * MiB) == Bytes(2 * MiB, 99));

  CHECK_OK(stoker_pool_set_limit(DEVICE, STOKER_POOL_DEVICE, 0));
  allocate(stream, 1);
}

TEST(handles_are_released_in_any_order_with_work_in_flight) {
  int order[] = {0, 1, 2, 3, 4};
  do {
    stoker_stream own = new_stream(DEVICE), other = new_stream(DEVICE);
    stoker_handle handles[] = {own, other, filled(own, 4096, 5), new_event(DEVICE), 0};
    void *address;
    Bytes found(4096);
    CHECK_OK(stoker_buffer_address(handles[2], &address, nullptr, &handles[4]));
    CHECK_OK(stoker_buffer_read(other, handles[2], 0, found.data(), found.size(), 0));
    CHECK_OK(stoker_stream_record(other, handles[3]));
    for (int next : order) CHECK_OK(stoker_release(handles[next]));
    CHECK_OK(stoker_pool_coalesce(DEVICE, STOKER_POOL_DEVICE, WAIT, nullptr));
    CHECK_EQ(statistics(DEVICE).reserved, 0);
    CHECK_OK(stoker_device_sync(DEVICE, WAIT));
    CHECK(found == Bytes(4096, 5));
  } while (std::next_permutation(order, order + 5));
}

TEST(threads_keep_their_data_while_another_defragments) {
  NOT_UNDER(CHECK_TSAN, "a move may read a buffer that is being written, and then discards its copy");
  std::atomic<int> running{3};
  auto work = [&](unsigned seed) {
    stoker_stream stream = new_stream(DEVICE);
    std::minstd_rand random(seed);
    struct { stoker_buffer buffer; size_t size; unsigned char value; } slots[12] = {};
    for (int turn = 0; turn < 300; turn++) {
      auto &slot = slots[random() % 12];
      if (slot.buffer) CHECK(download(stream, slot.buffer, slot.size) == Bytes(slot.size, slot.value));
      slot.value = static_cast<unsigned char>(random());
      if (slot.buffer && turn % 2) {
        CHECK_OK(stoker_buffer_fill(stream, slot.buffer, 0, slot.size, &slot.value, 1, WAIT));
        continue;
      }
      if (slot.buffer) CHECK_OK(stoker_release(slot.buffer));
      slot.size = 1 + random() % (200 * KiB);
      slot.buffer = filled(stream, slot.size, slot.value);
    }
    running--;
  };
  std::thread threads[] = {std::thread(work, 1), std::thread(work, 2), std::thread(work, 3)};
  size_t total = 0;
  for (size_t moved; running > 0; total += moved)
    CHECK_OK(stoker_pool_defragment(DEVICE, STOKER_POOL_DEVICE, WAIT, &moved));
  for (std::thread &thread : threads) thread.join();
  CHECK(total > 0);
}

TEST(events_are_timed_only_when_asked_and_done) {
  stoker_stream stream = new_stream(DEVICE);
  stoker_event start = new_event(DEVICE, STOKER_EVENT_TIMED), end = new_event(DEVICE, STOKER_EVENT_TIMED);
  uint64_t nanoseconds = 0;
  CHECK_OK(stoker_event_sync(start, 0));
  CHECK_OK(stoker_stream_wait(stream, start, 0));
  CHECK_ERROR(stoker_event_elapsed(start, end, &nanoseconds), STOKER_E_STATE, "record both");
  CHECK_ERROR(stoker_event_elapsed(start, new_event(DEVICE), &nanoseconds), STOKER_E_ARGUMENT, "STOKER_EVENT_TIMED");

  CHECK_OK(stoker_stream_record(stream, start));
  CHECK_OK(stoker_event_sync(start, WAIT));
  check_sleep_ms(20);
  CHECK_OK(stoker_stream_record(stream, end));
  CHECK_OK(stoker_event_sync(end, WAIT));
  CHECK_OK(stoker_event_elapsed(start, end, &nanoseconds));
  CHECK(nanoseconds > 15'000'000 && nanoseconds < uint64_t{WAIT} * 1'000'000);
}

TEST(polling_ends_once_the_work_has) {
  stoker_stream stream = new_stream(DEVICE);
  filled(stream, MiB, 1);
  await([&] { return stoker_stream_sync(stream, 0) == STOKER_OK; });
  await([&] { return stoker_device_sync(DEVICE, 0) == STOKER_OK; });
}

TEST(a_callback_can_use_and_release_its_own_stream) {
  static stoker_stream stream;
  static std::atomic<int> calls;
  stream = new_stream(DEVICE);
  auto callback = [](void *user, stoker_status status) {
    CHECK(status == STOKER_OK && user == &calls);
    CHECK(download(stream, filled(stream, 100, 3), 100) == Bytes(100, 3));
    CHECK_OK(stoker_device_sync(DEVICE, WAIT));
    CHECK_OK(stoker_release(stream));
    calls++;
  };
  CHECK_OK(stoker_stream_add_callback(stream, callback, &calls));
  await([] { return calls == 1; });
}

TEST(each_thread_has_its_own_current_stream) {
  stoker_stream mine, again;
  CHECK_OK(stoker_stream_create(DEVICE, 7, &mine));
  CHECK_OK(stoker_stream_set_current(mine));
  CHECK_OK(stoker_release(mine));
  CHECK_OK(stoker_stream_get_current(DEVICE, &again));
  CHECK(describe(again).find("\"priority\":7") != std::string::npos);

  std::thread([] {
    stoker_stream first, second;
    CHECK_OK(stoker_stream_get_current(DEVICE, &first));
    CHECK_OK(stoker_stream_get_current(DEVICE, &second));
    CHECK(describe(first).find("\"priority\":0") != std::string::npos);
    // Only the same stream gets memory back at once.
    stoker_buffer buffer = allocate(first, 4 * MiB);
    void *place = address_of(buffer);
    CHECK_OK(stoker_release(buffer));
    CHECK(address_of(allocate(second, 4 * MiB)) == place);
  }).join();
}

TEST(a_queue_delivers_to_a_bound_stream_through_two_slots) {
  constexpr size_t BATCHES = 300, SIZE = 40000;
  for (uint32_t flags : {0u, static_cast<uint32_t>(STOKER_QUEUE_SHARED)}) {
    stoker_queue_options options{};
    options.struct_size = sizeof options;
    options.device = DEVICE;
    options.name = flags ? "shared" : "own";
    options.column_bytes = &SIZE;
    options.column_count = 1;
    options.capacity = 2;
    options.flags = flags;
    stoker_queue owner, producer, consumer;
    CHECK_OK(stoker_queue_create(&options, &owner));
    CHECK_OK(stoker_queue_open(DEVICE, options.name, STOKER_QUEUE_PRODUCER, WAIT, &producer));
    CHECK_OK(stoker_queue_open(DEVICE, options.name, STOKER_QUEUE_CONSUMER, WAIT, &consumer));
    stoker_stream stream = new_stream(DEVICE);
    CHECK_OK(stoker_queue_bind(consumer, stream));

    std::thread feeder([&] {
      for (size_t i = 0; i < BATCHES; i++) {
        Bytes bytes(SIZE, static_cast<unsigned char>(i));
        stoker_array column{bytes.data(), SIZE, nullptr, 0, 0};
        CHECK_OK(stoker_queue_push(producer, &column, 1, 0, WAIT));
      }
    });
    std::vector<Bytes> found(BATCHES, Bytes(SIZE));
    for (Bytes &bytes : found) {
      stoker_array column;
      CHECK_OK(stoker_queue_front(consumer, &column, 1, WAIT, nullptr));
      CHECK_OK(stoker_release(filled(stream, MiB, 0)));
      CHECK_OK(stoker_stream_copy(stream, bytes.data(), column.data, SIZE, STOKER_COPY_TO_HOST));
      CHECK_OK(stoker_queue_pop(consumer));
    }
    feeder.join();
    CHECK_OK(stoker_stream_sync(stream, WAIT));
    for (size_t i = 0; i < BATCHES; i++) CHECK(found[i] == Bytes(SIZE, static_cast<unsigned char>(i)));
    for (stoker_handle handle : {producer, consumer, owner}) CHECK_OK(stoker_release(handle));
  }
}

TEST(a_forked_child_is_refused_its_parents_objects_and_has_the_cpu) {
  stoker_stream stream;
  CHECK_OK(stoker_stream_get_current(DEVICE, &stream));
  stoker_buffer buffer = filled(stream, 1000, 4);
  stoker_event event = new_event(DEVICE);
  void *address;
  stoker_handle hold;
  CHECK_OK(stoker_buffer_address(buffer, &address, nullptr, &hold));
  in_child([&] {
    CHECK_STATUS(stoker_stream_sync(stream, WAIT), STOKER_E_FORKED);
    CHECK_STATUS(stoker_event_sync(event, WAIT), STOKER_E_FORKED);
    CHECK_STATUS(stoker_buffer_address(buffer, &address, nullptr, nullptr), STOKER_E_FORKED);
    for (stoker_handle handle : {stream, buffer, event, hold}) CHECK_OK(stoker_release(handle));
    if (strcmp(DEVICE, "cpu0") != 0) {
      CHECK_ERROR(stoker_stream_create(DEVICE, 0, &stream), STOKER_E_UNAVAILABLE, "forked");
      CHECK(resolve(nullptr) == "cpu0");
    }
    CHECK_OK(stoker_stream_get_current("cpu", &stream));
    CHECK_EQ(statistics("cpu").in_use, 0);
    CHECK(download(stream, filled(stream, 1000, 6), 1000) == Bytes(1000, 6));
  });
  CHECK(download(stream, buffer, 1000) == Bytes(1000, 4));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
