// How a batch travels between threads.
#include <array>
#include <numeric>

#include "queue/rig.hpp"

using namespace std::chrono_literals;
using stoker::Outcome;

TEST(front_shows_the_filled_slot_until_it_is_popped) {
  stoker_queue owner = create(3), producer = open_producer(), consumer = open_consumer();
  Slot slot = reserve(producer);
  CHECK_EQ(slot.column.size, 64);
  CHECK_ERROR(front(consumer, 0), STOKER_TIMEOUT, "a producer in this process is still writing it");
  CHECK_OK(commit(producer, slot, 10));
  CHECK_OK(push(producer, 11));
  for (int look = 0; look < 2; look++) {
    stoker_array column;
    CHECK_OK(stoker_queue_front(consumer, &column, 1, 0, nullptr));
    CHECK(column.data == slot.column.data);
    CHECK_EQ(state_of(owner).size, 2);
  }
  CHECK_NEXT(consumer, 0, 10);
  CHECK_EQ(state_of(producer).size, 1);
  CHECK_NEXT(consumer, 1, 11);
}

TEST(each_batch_carries_its_own_sizes_dtypes_and_shapes_in_aligned_columns) {
  stoker::Queue queue({"cpu", "", {100, 7, 0}, 1});
  stoker::Producer producer = queue.producer();
  stoker::Consumer consumer = queue.consumer();
  const float pixels[6] = {1, 2, 3, 4, 5, 6};
  for (int64_t rows : {3, 1, 0}) {
    std::array<int64_t, 2> shape{rows, 2};
    std::string text(rows + 2, 'x');
    stoker::require(producer.push(
        {stoker::array(pixels, shape), stoker::bytes(text.data(), text.size()), stoker::bytes(nullptr, 0)}));
    shape = {};
    stoker::Batch batch = consumer.front();
    CHECK(batch[0].dtype == STOKER_DTYPE_FLOAT32 && batch[0].rank == 2 && batch[0].shape[0] == rows);
    CHECK_EQ(batch[0].size, rows * 8);
    CHECK_EQ(memcmp(batch[0].data, pixels, batch[0].size), 0);
    CHECK(std::string(static_cast<char *>(batch[1].data), batch[1].size) == text);
    CHECK(batch[1].dtype == STOKER_DTYPE_BYTES && batch[1].rank == 0 && batch[2].size == 0);
    for (size_t i = 0; i < 3; i++) CHECK_EQ(reinterpret_cast<uintptr_t>(batch[i].data) % 64, 0);
    consumer.pop();
  }
}

TEST(many_producers_give_the_same_run_whether_they_reserve_the_next_number_or_their_own) {
  constexpr uint64_t BATCHES = CHECK_TURNS(60000), PRODUCERS = 40;
  for (bool partitioned : {false, true}) {
    stoker::Handle owner(create(partitioned ? 100 : 5)), consumer(open_consumer());
    std::vector<std::thread> threads;
    for (uint64_t id = 0; id < PRODUCERS; id++)
      threads.emplace_back([=] {
        stoker::Handle producer(open_producer());
        for (uint64_t own = id; own < BATCHES; own += PRODUCERS) {
          Slot slot{{}, own};
          if (partitioned)
            CHECK_OK(stoker_queue_reserve_at(producer.get(), &slot.column, 1, SOON, own));
          else
            slot = reserve(producer.get());
          CHECK_OK(commit(producer.get(), slot, slot.sequence * 3));
        }
      });
    for (uint64_t i = 0; i < BATCHES; i++) CHECK_NEXT(consumer.get(), i, i * 3);
    for (std::thread &thread : threads) thread.join();
  }
}

TEST(a_timeout_uses_no_number_and_names_the_slow_stage) {
  stoker_queue owner = create(1), producer = open_producer(), consumer = open_consumer();
  CHECK_CONTAINS(describe(owner).c_str(), R"("slow_stage":null)");
  CHECK_ERROR(front(consumer, 30), STOKER_TIMEOUT,
              "queue \"q\" on cpu0: sequence 0 did not come within 30 ms; the slow stage is the producers");
  CHECK_CONTAINS(describe(owner).c_str(), R"("slow_stage":"producers")");
  CHECK_OK(push(producer, 1));
  while (!contains(describe(owner), R"("slow_stage":"consumer")"))
    CHECK_ERROR(push(producer, 2, 0, 50), STOKER_TIMEOUT, "the slow stage is the consumer");
  CHECK_NEXT(consumer, 0, 1);
  CHECK_OK(push(producer, 3, 0, 0));
  CHECK_NEXT(consumer, 1, 3);
  CHECK_CONTAINS(describe(producer).c_str(), R"("batches":2,"bytes":16,)");
  CHECK_CONTAINS(describe(consumer).c_str(), R"("consumer_waits":{"count":1,)");
}

TEST(an_epoch_ends_once_without_a_number_while_the_next_prefetches) {
  create(4);
  stoker_queue producer = open_producer(), consumer = open_consumer();
  CHECK_OK(push(producer, 0, STOKER_BATCH_LAST));
  CHECK_OK(push(producer, 1));
  CHECK_OK(stoker_queue_push(producer, nullptr, 0, STOKER_BATCH_SKIP, 0));
  CHECK_OK(stoker_queue_push(producer, nullptr, 0, STOKER_BATCH_SKIP | STOKER_BATCH_LAST, 0));
  CHECK_EQ(state_of(consumer).size, 2);
  CHECK_NEXT(consumer, 0, 0);
  CHECK_STATUS(front(consumer), STOKER_END);
  CHECK_NEXT(consumer, 1, 1);
  CHECK_STATUS(front(consumer), STOKER_END);
  CHECK_STATUS(front(consumer, 0), STOKER_TIMEOUT);
  CHECK_OK(push(producer, 4));
  CHECK_NEXT(consumer, 4, 4);
}

TEST(taken_batches_keep_their_slots_while_the_others_go_round) {
  stoker::Queue queue({"cpu", "q", {8}, 3});
  stoker::Producer producer = queue.producer();
  stoker::Consumer consumer = queue.consumer();
  std::vector<stoker::HeldBatch> held;
  for (uint64_t i = 0; i < 100; i++) {
    CHECK_OK(push(producer.get(), i, 0, 0));
    CHECK(consumer.front());
    i == 5 || i == 6 || i == 99 ? held.push_back(consumer.take()) : consumer.pop();
  }
  CHECK_STATUS(push(producer.get(), 0, 0, 0), STOKER_TIMEOUT);
  CHECK_ERROR(front(consumer.get(), 0), STOKER_TIMEOUT, "the consumer: it holds every slot");
  std::thread releaser([&] { held[1].release(); });
  CHECK_OK(push(producer.get(), 100));
  releaser.join();
  producer.release();
  consumer.release();
  queue.release();
  CHECK(held[0].sequence() == 5 && value_of(held[0][0]) == 5 && value_of(held[2][0]) == 99);
}

TEST(the_next_consumer_continues_where_the_last_one_stopped) {
  create(2);
  stoker_queue producer = open_producer(), consumer = open_consumer();
  CHECK_OK(push(producer, 7));
  CHECK_OK(stoker_release(producer));
  CHECK_OK(front(consumer));
  CHECK_OK(stoker_release(consumer));
  consumer = open_consumer();
  CHECK_NEXT(consumer, 0, 7);
  CHECK_ERROR(front(consumer, 0), STOKER_TIMEOUT, "(open producers: 0)");
}

TEST(a_reservation_that_is_released_is_skipped_or_redone) {
  Log log;
  for (uint32_t flags : {0, STOKER_QUEUE_REDO}) {
    stoker::Handle owner(create(2, flags));
    stoker_queue leaver = open_producer(), stayer = open_producer(), consumer = open_consumer();
    reserve(leaver);
    CHECK_OK(commit(stayer, reserve(stayer), 1));
    CHECK_OK(stoker_release(leaver));
    if (flags) {
      CHECK_ERROR(push(stayer, 0), STOKER_E_STATE, "STOKER_QUEUE_REDO");
      CHECK_OK(commit(stayer, reserve(stayer), 0));
      CHECK_NEXT(consumer, 0, 0);
    }
    CHECK_NEXT(consumer, 1, 1);
  }
  CHECK(log.has("released without committing sequence 0"));
}

TEST(an_exception_that_ends_a_cpp_producer_fails_the_queue_only_in_mid_batch) {
  stoker::Queue queue({"cpu", "", {8}});
  stoker::Consumer consumer = queue.consumer();
  for (bool commits : {true, false}) {
    try {
      stoker::Producer first = queue.producer();
      stoker::Batch slot = first.reserve();
      stoker::Producer producer = std::move(first);
      if (commits) stoker::require(producer.commit(slot));
      else stoker::require(producer.commit(slot, ~0u));  // Refused, which throws and keeps the reservation.
      throw std::runtime_error("the decoder failed");
    } catch (const std::runtime_error &) {
    }
  }
  CHECK(consumer.front(std::chrono::seconds(0)));
  consumer.pop();
  CHECK_ERROR(front(consumer.get()), STOKER_E_PEER, "an exception ended the producer");
}

TEST(queues_are_found_by_name_and_a_name_is_generated_when_none_is_given) {
  stoker::Queue first({"CPU:0", "", {8}}), second({"cpu", "", {8}, 9});
  CHECK(first.name() != second.name() && first.device() == "cpu0");
  CHECK_EQ(first.state().capacity, 4);
  std::string name = second.name();
  CHECK_OK(push(second.producer().get(), 1));
  stoker_queue_state found = stoker::Queue::find("xpux", name).value();
  CHECK(found.size == 1 && found.capacity == 9 && found.column_count == 1 && !found.closed);
  CHECK(!stoker::Queue::find("gpu", name));
  stoker::require(second.shutdown());
  CHECK(stoker::Queue::find("cpu0", name)->closed);
  second.release();
  CHECK(!stoker::Queue::find("", name));
  CHECK_TEXT(stoker::Queue({"cpu", name, {8}}).name().c_str(), name.c_str());
}

TEST(open_waits_for_the_name_and_a_queue_outlives_the_thread_that_made_it) {
  const char *name = "a \"b\"/../\n\xc3\xa9";
  std::thread creator([&] {
    check_sleep_ms(50);
    create(1, 0, 8, name);
  });
  stoker_queue producer = open_as(STOKER_QUEUE_PRODUCER, name);
  creator.join();
  CHECK_OK(push(producer, 1));
  CHECK_CONTAINS(describe(producer).c_str(), "\"name\":\"a \\\"b\\\"/../\\n\xc3\xa9\"");
}

TEST(large_batches_of_any_length_and_alignment_arrive_whole) {
  std::vector<uint32_t> source(3 << 20);
  std::iota(source.begin(), source.end(), 0);
  const char *bytes = reinterpret_cast<const char *>(source.data());
  for (const char *speedups : {"on", "off"}) {
    stoker::flags::set("queue_speedups_all", speedups);
    stoker::Queue queue({"cpu", "", {12 << 20}, 2});
    stoker::Producer producer = queue.producer();
    stoker::Consumer consumer = queue.consumer();
    // The smaller ones are enough for both kinds of copy to be tried.
    for (size_t odd = 0; odd < 70; odd++) {
      const size_t size = (odd % 16 == 1 ? 11 << 20 : 1 << 20) + odd;
      stoker::require(producer.push({stoker::bytes(bytes + odd, size)}));
      stoker::Batch batch = consumer.front();
      CHECK_EQ(batch[0].size, size);
      CHECK_EQ(memcmp(batch[0].data, bytes + odd, batch[0].size), 0);
      consumer.pop();
    }
  }
}

alignas(64) static char lent[1 << 17];

TEST(a_borrowed_batch_is_released_once_after_it_has_been_read) {
  stoker::Queue queue({"cpu", "q", {sizeof lent}, 1});
  stoker::Producer producer = queue.producer();
  stoker::Consumer consumer = queue.consumer();
  int releases = 0;
  auto lend = [&](size_t offset) {
    memset(lent, 'a', sizeof lent);
    auto overwrite = [&] { memset(lent, '0' + ++releases, sizeof lent); };
    return producer.push_borrowed({stoker::bytes(lent + offset, sizeof lent - offset)}, overwrite, 0, 0ms);
  };

  CHECK(lend(0) == Outcome::ok);
  CHECK(lend(0) == Outcome::timeout);
  CHECK(consumer.front()[0].data == lent);
  stoker::HeldBatch held = consumer.take();
  CHECK_EQ(releases, 0);
  held.release();
  CHECK_EQ(releases, 1);

  CHECK(lend(1) == Outcome::ok);
  CHECK_EQ(releases, 2);
  CHECK_EQ(*static_cast<char *>(consumer.front()[0].data), 'a');
  consumer.pop();

  CHECK(lend(0) == Outcome::ok);
  stoker::require(queue.reset());
  CHECK_EQ(releases, 3);

  CHECK(lend(0) == Outcome::ok);
  queue.release();
  CHECK(lend(0) == Outcome::closed);
  producer.release();
  consumer.release();
  CHECK_EQ(releases, 4);
}

TEST(a_release_callback_can_push_again) {
  stoker::Queue queue({"cpu", "q", {8}, 2});
  stoker::Producer producer = queue.producer();
  uint64_t value = 1;
  stoker::require(producer.push_borrowed({stoker::bytes(&value, 8)}, [&] { CHECK_OK(push(producer.get(), 2)); }));
  CHECK_EQ(queue.state().size, 2);
}

TEST(the_callers_memory_is_used_and_released_after_its_last_user) {
  stoker::QueueOptions options{"cpu", "q", {100}, 3};
  std::vector<char> memory(stoker::Queue::memory_size(options) + 1);
  int releases = 0;
  auto make = [&](size_t size) { return stoker::Queue(options, memory.data() + 1, size, [&] { releases++; }); };
  stoker::Queue queue = make(memory.size() - 1);
  for (auto [size, status] : {std::pair<size_t, int>{memory.size() - 1, STOKER_E_EXISTS}, {383, STOKER_E_ARGUMENT}}) {
    try {
      make(size);
      FAIL("it was created");
    } catch (const stoker::Error &error) {
      CHECK_EQ(error.status(), status);
    }
    options.name = "other";
  }
  stoker::Producer producer = queue.producer();
  for (int i = 0; i < 3; i++) {
    stoker::Batch slot = producer.reserve();
    char *start = static_cast<char *>(slot[0].data);
    CHECK(start > memory.data() && start + 100 <= memory.data() + memory.size());
    CHECK_EQ(reinterpret_cast<uintptr_t>(start) % 64, 0);
    stoker::require(producer.commit(slot));
  }
  queue.release();
  CHECK_EQ(releases, 0);
  producer.release();
  CHECK_EQ(releases, 1);
}

TEST(a_popped_slot_waits_for_the_work_on_a_bound_cpu_stream) {
  stoker::Queue queue({"cpu", "q", {8}, 2});
  stoker::Consumer consumer = queue.consumer();
  std::vector<uint64_t> read(400);
  std::thread feeder([&] {
    stoker::Producer producer = queue.producer();
    for (uint64_t i = 0; i < read.size(); i++) CHECK_OK(push(producer.get(), i));
  });
  std::vector<char> slow(2 << 20);
  stoker::Stream streams[2] = {stoker::Stream("cpu"), stoker::Stream("cpu")};
  for (size_t i = 0; i < read.size(); i++) {
    const stoker::Stream &stream = streams[i / 50 % 2];
    consumer.bind(stream);
    stream.copy(slow.data(), slow.data() + (1 << 20), 1 << 20, STOKER_COPY_ON_HOST);
    stream.copy(&read[i], consumer.front()[0].data, 8, STOKER_COPY_TO_HOST);
    consumer.pop();
  }
  feeder.join();
  for (const stoker::Stream &stream : streams) stoker::require(stream.sync());
  for (size_t i = 0; i < read.size(); i++) CHECK_EQ(read[i], i);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
