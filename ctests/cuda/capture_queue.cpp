// A queue while the host captures a graph, on the consumer's stream or on another. Neither may be damaged.
#include "capture.hpp"
#include "queue.hpp"

using namespace stamped;
using gpu::Graph;

namespace {

struct Fixture {
  CUcontext context = gpu::use_device(0);
  Reader reader{64};
  CUstream stream = gpu::new_stream();
  Queue queue{options(2)};

  stoker_status front_status(int64_t timeout_ms) const {
    stoker_array column;
    return stoker_queue_front(queue.consumer, &column, 1, timeout_ms, nullptr);
  }

  stoker_handle take() const {
    stoker_handle hold;
    CHECK_OK(stoker_queue_take(queue.consumer, &hold));
    return hold;
  }

  // Shows that the queue still works. Batches before `produced` are committed already.
  void go_on(uint64_t next, uint64_t produced) {
    std::thread producer = queue.produce_on_thread(8);
    reader.consume(queue, next, produced - next + 8, stream, 200);
    producer.join();
    reader.verify();
  }
};

void await_freeing() {
  if (gpu::is_standin()) CHECK(gpu::eventually([] { return STANDIN(live, "device_buffer") == 0; }));
}

void an_unbound_consumers_slots_wait_for_a_capture() {
  Fixture fixture;
  CUstream wrapped = gpu::new_stream();
  stoker_stream handle;
  CHECK_OK(stoker_stream_wrap("gpu0", wrapped, &handle));
  uint64_t next = 0;
  produce(fixture.queue.producer, 2);
  for (CUstream capturing : {wrapped, gpu::new_blocking_stream()}) {
    fixture.reader.consume(fixture.queue, next, 2, fixture.stream), next += 2;
    Graph graph(capturing);
    produce(fixture.queue.producer, 2);
    CHECK_ERROR(fixture.front_status(50), STOKER_TIMEOUT, "capture");
    std::thread consumer([&] { fixture.queue.front(next); });
    gpu::allow_background_calls();
    graph.end();
    consumer.join();
  }
  fixture.go_on(next, next + 2);
}

}  // namespace

TEST(a_graph_can_read_the_front_batch_which_is_popped_after_its_launch) {
  Fixture fixture;
  fixture.queue.bind(fixture.stream);
  produce(fixture.queue.producer, 2);
  // The upload of batch 2 is still held back when the capture begins.
  fixture.reader.consume(fixture.queue, 0, 2, fixture.stream, 30000);
  produce(fixture.queue.producer, 1);
  Graph graph(fixture.stream);
  fixture.reader.read(fixture.queue.front(2), 2, fixture.stream);
  CHECK_ERROR(stoker_queue_pop(fixture.queue.consumer), STOKER_E_STATE, "captur");
  CHECK_EQ(graph.end(), 1);
  gpu::delay(fixture.stream, 30000);
  graph.launch();
  fixture.queue.pop();
  fixture.go_on(3, 3);
}

TEST(a_hold_that_is_released_during_a_capture_waits_for_the_reads_before_it) {
  Fixture fixture;
  fixture.queue.bind(fixture.stream);
  produce(fixture.queue.producer, 2);
  stoker_array columns[2];
  stoker_handle holds[2];
  for (uint64_t i : {0, 1}) columns[i] = fixture.queue.front(i), holds[i] = fixture.take();
  gpu::Gate gate(fixture.stream);
  for (uint64_t i : {0, 1}) fixture.reader.read(columns[i], i, fixture.stream);

  Graph graph(fixture.stream);
  CHECK_OK(stoker_release(holds[0]));
  std::thread([&] { CHECK_OK(stoker_release(holds[1])); }).join();
  produce(fixture.queue.producer, 2);
  CHECK_ERROR(fixture.front_status(STOKER_FOREVER), STOKER_E_STATE, "captur");
  gpu::allow_background_calls();
  CHECK_EQ(graph.end(), 0);
  gpu::allow_background_calls();
  gate.open();
  fixture.go_on(2, 4);
}

TEST(holds_can_be_released_while_captures_come_and_go) {
  Fixture fixture;
  fixture.queue.bind(fixture.stream);
  std::thread producer = fixture.queue.produce_on_thread(50);
  for (uint64_t sequence = 0; sequence < 50; sequence++) {
    fixture.reader.read(fixture.queue.front(sequence), sequence, fixture.stream);
    std::atomic<bool> released{false};
    std::thread releaser([&, hold = fixture.take()] {
      CHECK_OK(stoker_release(hold));
      released = true;
    });
    while (!released) {
      Graph graph(fixture.stream);
      if (sequence % 2) std::this_thread::yield();
      CHECK_EQ(graph.end(), 0);
    }
    releaser.join();
  }
  producer.join();
  fixture.reader.verify();
}

// The driver says this of an event if another thread's whole capture came around its recording.
TEST(an_event_that_a_passing_capture_took_is_replaced) {
  ONLY_ON_STANDIN();
  Fixture fixture;
  fixture.queue.bind(fixture.stream);
  produce(fixture.queue.producer, 1);
  fixture.reader.read(fixture.queue.front(0), 0, fixture.stream);
  CU(cuStreamSynchronize, fixture.stream);
  stoker_handle hold = fixture.take();
  Graph graph(fixture.stream);
  CHECK_OK(stoker_release(hold));
  STANDIN(set, "STANDIN_FAIL", "cuEventQuery:1:907");
  graph.end();
  CHECK(gpu::eventually([] { return STANDIN(injected, nullptr) == 1; }));
  produce(fixture.queue.producer, 2);
  fixture.reader.consume(fixture.queue, 1, 2, fixture.stream, 20000);
  CHECK_EQ(STANDIN(count, "context_wait"), 0);

  STANDIN(set, "STANDIN_FAIL", "cuStreamWaitEvent:1:907");
  produce(fixture.queue.producer, 1);
  CHECK_EQ(STANDIN(injected, nullptr), 2);
  fixture.go_on(3, 4);
}

TEST(a_consumer_on_the_default_stream_goes_on_while_a_blocking_stream_captures) {
  Fixture fixture;
  fixture.stream = nullptr;
  fixture.queue.bind(nullptr);
  produce(fixture.queue.producer, 2);
  fixture.reader.read(fixture.queue.front(0), 0, nullptr);
  Graph graph(gpu::new_blocking_stream());
  fixture.queue.pop();
  fixture.queue.front(1);
  produce(fixture.queue.producer, 1);
  gpu::allow_background_calls();
  CHECK_EQ(graph.end(), 0);
  fixture.go_on(1, 3);
}

TEST(rebinding_is_refused_during_a_capture_and_unbinding_works) {
  Fixture fixture;
  fixture.queue.bind(fixture.stream);
  produce(fixture.queue.producer, 2);
  fixture.reader.read(fixture.queue.front(0), 0, fixture.stream);
  CUstream other = gpu::new_stream();
  stoker_stream next;
  CHECK_OK(stoker_stream_wrap("gpu0", other, &next));
  {
    Graph graph(other);
    CHECK_ERROR(stoker_queue_bind(fixture.queue.consumer, next), STOKER_E_STATE, "captur");
    CHECK_EQ(graph.end(), 0);
  }
  Graph graph(fixture.stream);
  CHECK_ERROR(stoker_queue_bind(fixture.queue.consumer, next), STOKER_E_STATE, "captur");
  CHECK_OK(stoker_queue_bind(fixture.queue.consumer, 0));
  fixture.queue.pop();
  produce(fixture.queue.producer, 1);
  fixture.queue.front(1);
  fixture.queue.pop();
  CHECK_ERROR(fixture.front_status(50), STOKER_TIMEOUT, "capture");
  CHECK_EQ(graph.end(), 0);
  fixture.go_on(2, 3);
}

TEST(an_unbound_consumer_waits_for_a_capture_that_the_library_can_see) {
  an_unbound_consumers_slots_wait_for_a_capture();
}

TEST(an_unbound_consumer_waits_for_a_capture_on_an_old_driver) {
  gpu::use_old_driver();
  an_unbound_consumers_slots_wait_for_a_capture();
}

TEST(only_a_front_that_needs_a_reused_slot_waits_for_the_device) {
  Fixture fixture;
  produce(fixture.queue.producer, 2);
  // Nothing tells the library of this stream.
  Graph graph(gpu::new_stream());
  fixture.reader.consume(fixture.queue, 0, 2, fixture.stream);
  CHECK_STATUS(fixture.front_status(0), STOKER_TIMEOUT);
  produce(fixture.queue.producer, 2);
  CHECK_OK(stoker_queue_reset(fixture.queue.owner, 10));
  produce(fixture.queue.producer, 2);
  Queue::release(fixture.queue.producer);
  CHECK_OK(stoker_queue_shutdown(fixture.queue.owner, DEADLINE_MS));
  gpu::allow_background_calls();
  graph.end();
  fixture.reader.consume(fixture.queue, 10, 2, fixture.stream);
  fixture.reader.verify();
}

TEST(a_queue_is_not_closed_by_a_capture_that_it_could_not_see) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_ON_VIOLATION", "count");
  Fixture fixture;
  produce(fixture.queue.producer, 2);
  fixture.reader.consume(fixture.queue, 0, 2, fixture.stream);
  produce(fixture.queue.producer, 2);
  CUstream unknown = gpu::new_stream();
  CUgraph graph;
  CU(cuStreamBeginCapture, unknown, CU_STREAM_CAPTURE_MODE_GLOBAL);
  CHECK_ERROR(fixture.front_status(0), STOKER_TIMEOUT, "capture");
  GPU_FIND(cuStreamEndCapture)(unknown, &graph);
  fixture.go_on(2, 4);
}

TEST(a_bound_queue_is_made_used_and_released_during_any_capture) {
  gpu::use_device(0);
  Reader reader(22);
  CUstream stream = gpu::new_stream();
  Graph graph(gpu::new_stream());
  for (uint32_t flags : {0u, uint32_t{STOKER_QUEUE_SHARED}}) {
    Queue queue(options(2, flags));
    queue.bind(stream);
    for (uint64_t sequence = 0; sequence < 10; sequence += 2) {
      produce(queue.producer, 2);
      reader.consume(queue, sequence, 2, stream, 1000);
    }
    produce(queue.producer, 1);
    stoker_array never_popped = queue.front(10);
    gpu::delay(stream, 30000);
    reader.read(never_popped, 10, stream);
  }
  await_freeing();
  CHECK_EQ(graph.end(), 0);
  reader.verify();
}

TEST(a_last_release_during_a_capture_frees_the_slots_after_it) {
  for (bool bound : {true, false}) {
    Fixture fixture;
    stoker_stream handle = 0;
    if (bound) fixture.queue.bind(fixture.stream);
    else CHECK_OK(stoker_stream_wrap("gpu0", fixture.stream, &handle));
    produce(fixture.queue.producer, 2);
    stoker_array column = fixture.queue.front(0);
    gpu::Gate gate(fixture.stream);
    fixture.reader.read(column, 0, fixture.stream);
    Graph graph(fixture.stream);
    fixture.queue.release_all();
    Queue::release(handle);
    gpu::allow_background_calls();
    CHECK_EQ(graph.end(), 0);
    CU(cuStreamDestroy, fixture.stream);
    gpu::allow_background_calls();
    gate.open();
    await_freeing();
    fixture.reader.verify();
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
