// Shutdown, reset, release and driver errors, each with uploads in flight.
#include "queue.hpp"

using namespace stamped;

namespace {

// A queue whose batches 2 and 3 are committed, but cannot be uploaded until the gate opens and the reads of batches 0
// and 1 end.
struct Stuck {
  CUcontext context = gpu::use_device(0);
  Reader reader{16};
  CUstream stream = gpu::new_stream();
  Queue queue{options(2)};
  gpu::Gate gate{stream};

  Stuck() {
    queue.bind(stream);
    produce(queue.producer, 2);
    reader.consume(queue, 0, 2, stream);
    produce(queue.producer, 2);
  }
};

stoker_status front_status(const Queue &queue, int64_t timeout_ms = DEADLINE_MS) {
  stoker_array column;
  return stoker_queue_front(queue.consumer, &column, 1, timeout_ms, nullptr);
}

}  // namespace

TEST(shutdown_waits_for_uploads_until_its_deadline_and_loses_none) {
  Stuck stuck;
  Queue &queue = stuck.queue;
  Queue::release(queue.producer);
  CHECK_ERROR(stoker_queue_shutdown(queue.owner, 30), STOKER_TIMEOUT, "copies under way: 2");
  std::thread opener([&] {
    check_sleep_ms(30);
    stuck.gate.open();
  });
  CHECK_OK(stoker_queue_shutdown(queue.owner, DEADLINE_MS));
  opener.join();
  stuck.reader.consume(queue, 2, 2, stuck.stream);
  CHECK_STATUS(front_status(queue), STOKER_CLOSED);
  stuck.reader.verify();
}

TEST(a_timeout_behind_an_upload_names_the_copy) {
  Stuck stuck;
  CHECK_OK(stoker_queue_bind(stuck.queue.consumer, 0));
  CHECK_ERROR(front_status(stuck.queue, 30), STOKER_TIMEOUT, "the slow stage is the copy");
  CHECK(gpu::eventually([&] {
    return front_status(stuck.queue, 30) == STOKER_TIMEOUT && stuck.queue.describes("\"slow_stage\":\"copy\"");
  }));
  stuck.gate.open();
  stuck.reader.consume(stuck.queue, 2, 2, stuck.stream);
  stuck.reader.verify();
}

TEST(reset_discards_uploads_in_flight_and_continues_at_its_number) {
  Stuck stuck;
  CHECK_OK(stoker_queue_reset(stuck.queue.owner, 100));
  std::thread producer = stuck.queue.produce_on_thread(6);
  check_sleep_ms(30);
  stuck.gate.open();
  stuck.reader.consume(stuck.queue, 100, 6, stuck.stream);
  producer.join();
  stuck.reader.verify();
}

TEST(resets_at_any_moment_never_show_an_old_batch) {
  gpu::use_device(0);
  Reader reader(600, 64);
  CUstream stream = gpu::new_stream();
  Queue queue(options(3));
  queue.bind(stream);
  std::thread producer([&] {
    stoker_status status;
    while ((status = produce_one(queue.producer)) == STOKER_OK) continue;
    CHECK_STATUS(status, STOKER_CLOSED);
    Queue::release(queue.producer);
  });
  for (uint64_t epoch = 0; epoch < 200; epoch++) {
    reader.consume(queue, 1000 * epoch, 1 + epoch % 3, stream, epoch % 2 * 300);
    usleep(epoch % 5 * 50);
    CHECK_OK(stoker_queue_reset(queue.consumer, 1000 * (epoch + 1)));
  }
  CHECK_OK(stoker_queue_shutdown(queue.owner, DEADLINE_MS));
  producer.join();
  reader.verify();
}

TEST(release_returns_while_the_device_is_stuck_and_frees_nothing_early) {
  Stuck stuck;
  stuck.queue.release_all();
  if (gpu::is_standin()) CHECK_EQ(STANDIN(live, "device_buffer"), 1);
  stuck.gate.open();
  stuck.reader.verify();
  if (gpu::is_standin()) CHECK(gpu::eventually([] { return STANDIN(live, "device_buffer") == 0; }));
}

TEST(a_held_batch_outlives_its_queue) {
  gpu::use_device(0);
  Reader reader(1);
  Queue queue(options(2));
  produce(queue.producer, 2);
  stoker_array column = queue.front(0);
  stoker_handle hold;
  CHECK_OK(stoker_queue_take(queue.consumer, &hold));
  queue.release_all();
  CUstream stream = gpu::new_stream();
  gpu::delay(stream, 30000);
  reader.read(column, 0, stream);
  CHECK_OK(stoker_release(hold));
  reader.verify();
}

TEST(the_process_can_exit_with_uploads_in_flight) {
  gpu::use_device(0);
  Reader reader(2);
  CUstream stream = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);
  produce(queue.producer, 2);
  reader.consume(queue, 0, 2, stream, 100000);
  produce(queue.producer, 2);
  exit(0);
}

TEST(a_failed_upload_reaches_the_consumer_and_stops_the_producers) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  CHECK_OK(stoker_log_set_level(STOKER_LOG_OFF, nullptr));
  for (std::string function : {"cuMemcpyHtoDAsync", "cuEventRecord", "cuEventQuery", "cuCtxRecordEvent"}) {
    Reader reader(1);
    Queue queue(options(1));
    produce(queue.producer, 1);
    reader.consume(queue, 0, 1, nullptr);
    reader.verify();

    STANDIN(set, "STANDIN_FAIL", (function + ":1:999").c_str());
    produce(queue.producer, 1);
    CHECK_ERROR(front_status(queue), STOKER_E_DEVICE, function.c_str());
    CHECK_CONTAINS(stoker_last_error(), "\"batches\" on gpu0");
    CHECK_STATUS(produce_one(queue.producer), STOKER_CLOSED);
    Queue::release(queue.producer);
    CHECK_OK(stoker_queue_shutdown(queue.owner, DEADLINE_MS));
  }
  CHECK_EQ(STANDIN(pinned_bytes) + STANDIN(device_bytes, 0), 0);
}

TEST(a_context_broken_by_the_hosts_kernel_wakes_every_waiter) {
  ONLY_ON_STANDIN();
  gpu::use_device(0);
  CHECK_OK(stoker_log_set_level(STOKER_LOG_OFF, nullptr));
  Queue queue(options(2));
  STANDIN(set, "STANDIN_PAUSED", "1");
  produce(queue.producer, 2);
  std::thread producer([&] { CHECK_STATUS(produce_one(queue.producer), STOKER_CLOSED); });
  std::thread consumer([&] { CHECK_ERROR(front_status(queue), STOKER_E_DEVICE, "ILLEGAL_ADDRESS"); });
  check_sleep_ms(30);
  STANDIN(set, "STANDIN_FAIL", "cuMemsetD8:1:700");
  CHECK_EQ(GPU_FIND(cuMemsetD8)(0, 0, 0), CUDA_ERROR_ILLEGAL_ADDRESS);
  producer.join();
  consumer.join();
}

int main(int argc, char **argv) { return check_main(argc, argv); }
