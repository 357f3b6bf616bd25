// However the consumer's work is ordered, it sees the batch that it was shown.
#include "queue.hpp"

using namespace stamped;

namespace {

// Long enough for a slot that is not protected to be overwritten.
constexpr int64_t WINDOW_MS = 30;

// Reads and pops the only slot's batch behind a closed gate, changes something, and lets the next batch come.
template <class Change> void a_late_read_survives(Change change) {
  gpu::use_device(0);
  Reader reader(2);
  CUstream first = gpu::new_stream();
  Queue queue(options(1));
  queue.bind(first);
  produce(queue.producer, 1);
  stoker_array column = queue.front(0);

  gpu::Gate gate(first);
  reader.read(column, 0, first);
  CUstream next = change(queue);
  queue.pop();
  produce(queue.producer, 1);
  check_sleep_ms(WINDOW_MS);
  gate.open();
  reader.consume(queue, 1, 1, next);
  reader.verify();
}

}  // namespace

TEST(an_unbound_consumer_may_read_on_any_stream) {
  gpu::use_device(0);
  Reader reader(300);
  const CUstream streams[] = {gpu::new_stream(), gpu::new_stream(), nullptr};
  Queue queue(options(2));
  std::thread producer = queue.produce_on_thread(300);
  for (uint64_t sequence = 0; sequence < 300; sequence++) {
    reader.consume(queue, sequence, 1, streams[sequence % 3], sequence % 2 * 300);
  }
  producer.join();
  reader.verify();
}

TEST(a_raw_stream_of_zero_is_the_default_stream) {
  gpu::use_device(0);
  Reader reader(200);
  Queue queue(options(2));
  queue.bind(nullptr);
  std::thread producer = queue.produce_on_thread(200);
  reader.consume(queue, 0, 200, nullptr, 200);
  producer.join();
  if (gpu::is_standin()) CHECK_EQ(STANDIN(calls, "cuCtxSynchronize"), 0);
  reader.verify();
}

TEST(a_bound_consumer_is_shown_a_batch_whose_upload_has_not_begun) {
  gpu::use_device(0);
  Reader reader(4);
  CUstream stream = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);
  gpu::Gate gate(stream);
  // The second lap's uploads wait behind the gate, for the first lap's reads.
  for (uint64_t lap = 0; lap < 2; lap++) {
    produce(queue.producer, 2);
    reader.consume(queue, 2 * lap, 2, stream);
  }
  CHECK_STATUS(produce_one(queue.producer, WINDOW_MS), STOKER_TIMEOUT);
  gate.open();
  reader.verify();
}

TEST(a_consumer_can_bind_rebind_and_unbind_as_it_goes) {
  gpu::use_device(0);
  Reader reader(400);
  const CUstream streams[] = {gpu::new_stream(), gpu::new_stream(), nullptr, gpu::new_stream()};
  Queue queue(options(2));
  std::thread producer = queue.produce_on_thread(400);
  for (uint64_t sequence = 0; sequence < 400; sequence += 2) {
    size_t turn = sequence / 2 % 4;
    // Half of the changes come after a batch has been shown on the previous stream.
    if (sequence / 8 % 2) queue.front(sequence);
    if (turn == 3) CHECK_OK(stoker_queue_bind(queue.consumer, 0));
    else queue.bind(streams[turn]);
    reader.consume(queue, sequence, 2, streams[turn], sequence % 3 * 200);
  }
  producer.join();
  reader.verify();
}

TEST(a_read_on_the_previous_stream_survives_a_rebind) {
  a_late_read_survives([](Queue &queue) {
    CUstream next = gpu::new_stream();
    queue.bind(next);
    return next;
  });
}

TEST(a_read_on_the_previous_stream_survives_an_unbind) {
  a_late_read_survives([](Queue &queue) {
    CHECK_OK(stoker_queue_bind(queue.consumer, 0));
    return gpu::new_stream();
  });
}

TEST(a_read_survives_a_change_of_consumer) {
  a_late_read_survives([](Queue &queue) {
    Queue::release(queue.consumer);
    CHECK_OK(stoker_queue_open("gpu0", "batches", STOKER_QUEUE_CONSUMER, 0, &queue.consumer));
    CUstream next = gpu::new_stream();
    queue.bind(next);
    return next;
  });
}

TEST(a_read_queued_before_the_first_bind_is_waited_for) {
  gpu::use_device(0);
  Reader reader(2);
  CUstream unknown = gpu::new_stream(), bound = gpu::new_stream();
  Queue queue(options(1));
  produce(queue.producer, 1);
  stoker_array column = queue.front(0);
  gpu::Gate gate(unknown);
  reader.read(column, 0, unknown);
  queue.bind(bound);
  queue.front(0);
  queue.pop();
  produce(queue.producer, 1);
  check_sleep_ms(WINDOW_MS);
  gate.open();
  reader.consume(queue, 1, 1, bound);
  reader.verify();
}

TEST(the_host_may_destroy_its_stream_once_it_is_unbound) {
  gpu::use_device(0);
  Reader reader(40);
  Queue queue(options(2));
  std::thread producer = queue.produce_on_thread(40);
  for (uint64_t sequence = 0; sequence < 40; sequence += 2) {
    CUstream stream = gpu::new_stream();
    queue.bind(stream);
    reader.consume(queue, sequence, 2, stream, 500);
    CHECK_OK(stoker_queue_bind(queue.consumer, 0));
    CU(cuStreamDestroy, stream);
  }
  producer.join();
  reader.verify();
}

TEST(a_held_batch_stays_while_other_slots_go_round) {
  gpu::use_device(0);
  Reader reader(101);
  CUstream stream = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);
  std::thread producer = queue.produce_on_thread(101);
  stoker_array held = queue.front(0);
  stoker_handle hold;
  CHECK_OK(stoker_queue_take(queue.consumer, &hold));
  reader.consume(queue, 1, 100, stream);
  reader.read(held, 0, stream);
  CHECK_OK(stoker_release(hold));
  producer.join();
  reader.verify();
}

TEST(holds_released_on_threads_without_a_context_wait_for_queued_reads) {
  gpu::use_device(0);
  for (bool bound : {true, false}) {
    Reader reader(120);
    CUstream stream = gpu::new_stream();
    Queue queue(options(3));
    if (bound) queue.bind(stream);
    std::thread producer = queue.produce_on_thread(120);
    std::vector<std::thread> releasers;
    for (uint64_t sequence = 0; sequence < 120; sequence++) {
      stoker_array column = queue.front(sequence);
      stoker_handle hold;
      CHECK_OK(stoker_queue_take(queue.consumer, &hold));
      gpu::delay(stream, 500);
      reader.read(column, sequence, stream);
      releasers.emplace_back([=] {
        usleep(sequence % 3 * 400);
        CHECK_OK(stoker_release(hold));
        CHECK(gpu::current_context() == nullptr);
      });
    }
    for (std::thread &releaser : releasers) releaser.join();
    producer.join();
    reader.verify();
  }
}

TEST(uploads_go_on_while_the_host_captures_a_graph) {
  gpu::use_device(0);
  Reader reader(4);
  CUstream stream = gpu::new_stream(), capturing = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);
  produce(queue.producer, 2);
  reader.consume(queue, 0, 2, stream);

  CUgraph graph = nullptr;
  CU(cuStreamBeginCapture, capturing, CU_STREAM_CAPTURE_MODE_GLOBAL);
  produce(queue.producer, 2);
  Queue::release(queue.producer);
  CHECK_OK(stoker_queue_shutdown(queue.owner, DEADLINE_MS));
  CU(cuStreamEndCapture, capturing, &graph);
  CHECK(graph != nullptr);
  reader.consume(queue, 2, 2, stream);
  reader.verify();
}

TEST(an_idle_queue_leaves_the_driver_alone) {
  ONLY_ON_STANDIN();
  Queue queue(options(2));
  produce(queue.producer, 1);
  queue.front(0);
  CHECK(gpu::eventually([] {
    uint64_t before = STANDIN(calls, nullptr);
    check_sleep_ms(100);
    return STANDIN(calls, nullptr) == before;
  }));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
