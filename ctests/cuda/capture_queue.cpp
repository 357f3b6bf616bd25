// A queue while the host captures a graph, on the consumer's stream or on another. Both come out whole.
#include "capture.hpp"
#include "queue.hpp"

using namespace stamped;
using gpu::Graph;

namespace {

struct Scene {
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
    std::thread producer = queue.produce_aside(8);
    reader.consume(queue, next, produced - next + 8, stream, 200);
    producer.join();
    reader.verify();
  }
};

void await_freeing() {
  if (gpu::is_standin()) CHECK(gpu::eventually([] { return STANDIN(live, "device_buffer") == 0; }));
}

void an_unbound_consumers_slots_wait_for_a_capture() {
  Scene scene;
  CUstream wrapped = gpu::new_stream();
  stoker_stream handle;
  CHECK_OK(stoker_stream_wrap("gpu0", wrapped, &handle));
  uint64_t next = 0;
  produce(scene.queue.producer, 2);
  for (CUstream capturing : {wrapped, gpu::new_blocking_stream()}) {
    scene.reader.consume(scene.queue, next, 2, scene.stream), next += 2;
    Graph graph(capturing);
    produce(scene.queue.producer, 2);
    CHECK_ERROR(scene.front_status(50), STOKER_TIMEOUT, "capture");
    std::thread consumer([&] { scene.queue.front(next); });
    gpu::linger();
    graph.end();
    consumer.join();
  }
  scene.go_on(next, next + 2);
}

}  // namespace

TEST(a_graph_can_read_the_front_batch_which_is_popped_after_its_launch) {
  Scene scene;
  scene.queue.bind(scene.stream);
  produce(scene.queue.producer, 2);
  // The upload of batch 2 is still held back when the capture begins.
  scene.reader.consume(scene.queue, 0, 2, scene.stream, 30000);
  produce(scene.queue.producer, 1);
  Graph graph(scene.stream);
  scene.reader.read(scene.queue.front(2), 2, scene.stream);
  CHECK_ERROR(stoker_queue_pop(scene.queue.consumer), STOKER_E_STATE, "captur");
  CHECK_EQ(graph.end(), 1);
  gpu::delay(scene.stream, 30000);
  graph.launch();
  scene.queue.pop();
  scene.go_on(3, 3);
}

TEST(a_hold_that_is_released_during_a_capture_waits_for_the_reads_before_it) {
  Scene scene;
  scene.queue.bind(scene.stream);
  produce(scene.queue.producer, 2);
  stoker_array columns[2];
  stoker_handle holds[2];
  for (uint64_t i : {0, 1}) columns[i] = scene.queue.front(i), holds[i] = scene.take();
  gpu::Gate gate(scene.stream);
  for (uint64_t i : {0, 1}) scene.reader.read(columns[i], i, scene.stream);

  Graph graph(scene.stream);
  CHECK_OK(stoker_release(holds[0]));
  std::thread([&] { CHECK_OK(stoker_release(holds[1])); }).join();
  produce(scene.queue.producer, 2);
  CHECK_ERROR(scene.front_status(STOKER_FOREVER), STOKER_E_STATE, "captur");
  gpu::linger();
  CHECK_EQ(graph.end(), 0);
  gpu::linger();
  gate.open();
  scene.go_on(2, 4);
}

TEST(holds_can_be_released_while_captures_come_and_go) {
  Scene scene;
  scene.queue.bind(scene.stream);
  std::thread producer = scene.queue.produce_aside(50);
  for (uint64_t sequence = 0; sequence < 50; sequence++) {
    scene.reader.read(scene.queue.front(sequence), sequence, scene.stream);
    std::atomic<bool> released{false};
    std::thread releaser([&, hold = scene.take()] {
      CHECK_OK(stoker_release(hold));
      released = true;
    });
    while (!released) {
      Graph graph(scene.stream);
      if (sequence % 2) std::this_thread::yield();
      CHECK_EQ(graph.end(), 0);
    }
    releaser.join();
  }
  producer.join();
  scene.reader.verify();
}

// The driver says this of an event if another thread's whole capture came around its recording.
TEST(an_event_that_a_passing_capture_took_is_replaced) {
  ONLY_ON_STANDIN();
  Scene scene;
  scene.queue.bind(scene.stream);
  produce(scene.queue.producer, 1);
  scene.reader.read(scene.queue.front(0), 0, scene.stream);
  CU(cuStreamSynchronize, scene.stream);
  stoker_handle hold = scene.take();
  Graph graph(scene.stream);
  CHECK_OK(stoker_release(hold));
  STANDIN(set, "STANDIN_FAIL", "cuEventQuery:1:907");
  graph.end();
  CHECK(gpu::eventually([] { return STANDIN(injected, nullptr) == 1; }));
  produce(scene.queue.producer, 2);
  scene.reader.consume(scene.queue, 1, 2, scene.stream, 20000);
  CHECK_EQ(STANDIN(count, "context_wait"), 0);

  STANDIN(set, "STANDIN_FAIL", "cuStreamWaitEvent:1:907");
  produce(scene.queue.producer, 1);
  CHECK_EQ(STANDIN(injected, nullptr), 2);
  scene.go_on(3, 4);
}

TEST(a_consumer_on_the_default_stream_goes_on_while_a_blocking_stream_captures) {
  Scene scene;
  scene.stream = nullptr;
  scene.queue.bind(nullptr);
  produce(scene.queue.producer, 2);
  scene.reader.read(scene.queue.front(0), 0, nullptr);
  Graph graph(gpu::new_blocking_stream());
  scene.queue.pop();
  scene.queue.front(1);
  produce(scene.queue.producer, 1);
  gpu::linger();
  CHECK_EQ(graph.end(), 0);
  scene.go_on(1, 3);
}

TEST(rebinding_is_refused_during_a_capture_and_unbinding_works) {
  Scene scene;
  scene.queue.bind(scene.stream);
  produce(scene.queue.producer, 2);
  scene.reader.read(scene.queue.front(0), 0, scene.stream);
  CUstream other = gpu::new_stream();
  stoker_stream next;
  CHECK_OK(stoker_stream_wrap("gpu0", other, &next));
  {
    Graph graph(other);
    CHECK_ERROR(stoker_queue_bind(scene.queue.consumer, next), STOKER_E_STATE, "captur");
    CHECK_EQ(graph.end(), 0);
  }
  Graph graph(scene.stream);
  CHECK_ERROR(stoker_queue_bind(scene.queue.consumer, next), STOKER_E_STATE, "captur");
  CHECK_OK(stoker_queue_bind(scene.queue.consumer, 0));
  scene.queue.pop();
  produce(scene.queue.producer, 1);
  scene.queue.front(1);
  scene.queue.pop();
  CHECK_ERROR(scene.front_status(50), STOKER_TIMEOUT, "capture");
  CHECK_EQ(graph.end(), 0);
  scene.go_on(2, 3);
}

TEST(an_unbound_consumer_waits_for_a_capture_that_the_library_can_see) {
  an_unbound_consumers_slots_wait_for_a_capture();
}

TEST(an_unbound_consumer_waits_for_a_capture_on_an_old_driver) {
  gpu::use_old_driver();
  an_unbound_consumers_slots_wait_for_a_capture();
}

TEST(only_a_front_that_needs_a_reused_slot_waits_for_the_device) {
  Scene scene;
  produce(scene.queue.producer, 2);
  // Nothing tells the library of this stream.
  Graph graph(gpu::new_stream());
  scene.reader.consume(scene.queue, 0, 2, scene.stream);
  CHECK_STATUS(scene.front_status(0), STOKER_TIMEOUT);
  produce(scene.queue.producer, 2);
  CHECK_OK(stoker_queue_reset(scene.queue.owner, 10));
  produce(scene.queue.producer, 2);
  Queue::release(scene.queue.producer);
  CHECK_OK(stoker_queue_shutdown(scene.queue.owner, DEADLINE_MS));
  gpu::linger();
  graph.end();
  scene.reader.consume(scene.queue, 10, 2, scene.stream);
  scene.reader.verify();
}

TEST(a_queue_is_not_closed_by_a_capture_that_it_could_not_see) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_ON_VIOLATION", "count");
  Scene scene;
  produce(scene.queue.producer, 2);
  scene.reader.consume(scene.queue, 0, 2, scene.stream);
  produce(scene.queue.producer, 2);
  CUstream unknown = gpu::new_stream();
  CUgraph graph;
  CU(cuStreamBeginCapture, unknown, CU_STREAM_CAPTURE_MODE_GLOBAL);
  CHECK_ERROR(scene.front_status(0), STOKER_TIMEOUT, "capture");
  GPU_FIND(cuStreamEndCapture)(unknown, &graph);
  scene.go_on(2, 4);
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
    Scene scene;
    stoker_stream handle = 0;
    if (bound) scene.queue.bind(scene.stream);
    else CHECK_OK(stoker_stream_wrap("gpu0", scene.stream, &handle));
    produce(scene.queue.producer, 2);
    stoker_array column = scene.queue.front(0);
    gpu::Gate gate(scene.stream);
    scene.reader.read(column, 0, scene.stream);
    Graph graph(scene.stream);
    scene.queue.release_all();
    Queue::release(handle);
    gpu::linger();
    CHECK_EQ(graph.end(), 0);
    CU(cuStreamDestroy, scene.stream);
    gpu::linger();
    gate.open();
    await_freeing();
    scene.reader.verify();
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
