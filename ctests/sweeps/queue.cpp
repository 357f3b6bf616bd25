// Queues, counters and watches.
#include "cache/fixtures.hpp"
#include "sweep.hpp"

using sweep::repeatable;

constexpr size_t BYTES = 100 << 10;
constexpr int BATCHES = 4;

static stoker::Queue create(const string &device, uint32_t flags) {
  return repeatable([&] { return stoker::Queue({device, "q", {BYTES}, 2, flags}); });
}

static void push(stoker::Producer &producer, int number) {
  const string batch = value_for(number, BYTES);
  stoker::require(static_cast<stoker_status>(producer.push({stoker::bytes(batch.data(), batch.size())})));
}

// With a stream, the batch is read through that.
static void consume(stoker::Consumer &consumer, int number, const stoker::Stream &stream = {}) {
  const stoker::Batch batch = consumer.front();
  stoker::require(static_cast<stoker_status>(batch.outcome));
  CHECK(batch.sequence == static_cast<uint64_t>(number) && batch[0].size == BYTES);
  // A copy that is queued may land after a failed wait.
  static char copy[BYTES];
  if (stream) stream.copy(copy, batch[0].data, BYTES, STOKER_COPY_TO_HOST), stoker::require(stream.sync());
  CHECK(string(stream ? copy : static_cast<char *>(batch[0].data), BYTES) == value_for(number, BYTES));
  if (number % 2) consumer.take();
  else consumer.pop();
}

static void pass_batches(const string &device, uint32_t flags, bool bound) {
  const stoker::Queue queue = create(device, flags);
  stoker::Producer producer = repeatable([&] { return queue.producer(); });
  stoker::Consumer consumer = repeatable([&] { return queue.consumer(); });
  const auto stream = bound || device != "cpu0" ? repeatable([&] { return stoker::Stream(device); }) : stoker::Stream();
  if (bound) repeatable([&] { consumer.bind(stream); });
  try {
    for (int number = 0; number < BATCHES; number++) push(producer, number), consume(consumer, number, stream);
    push(producer, 0), stoker::require(queue.reset(9)), push(producer, 9), consume(consumer, 9, stream);
  } catch (const stoker::Error &error) {
    // A failed copy closes the queue to its producers. The consumer is told why.
    if (error.status() == STOKER_CLOSED) static_cast<void>(consumer.front());
    throw;
  }
  CHECK_CONTAINS(queue.describe().c_str(), "\"q\"");
  producer.release(), stoker::require(queue.shutdown());
}

// A process that meets no fault, and is killed when its scope ends.
struct Peer : Child {
  explicit Peer(const std::function<void()> &body)
      : Child([&] {
          try {
            body();
          } catch (const stoker::Error &error) {
            dprintf(STDERR_FILENO, "the peer: %s\n", error.what());
          }
          for (;;) pause();
        }) {}
  ~Peer() { kill(); }
};

TEST(an_unshared_queue) {
  sweep::run({"map"}, [] { pass_batches("cpu0", 0, false), pass_batches("cpu0", 0, true); });
}

TEST(a_queue_on_a_gpu) {
  sweep::run({"driver task"}, [] { pass_batches("gpu0", 0, true); });
}

TEST(a_shared_queue_on_a_gpu_with_no_bound_stream) {
  sweep::run({"driver map socket"}, [] { pass_batches("gpu0", STOKER_QUEUE_SHARED, false); });
}

TEST(the_owner_of_a_shared_queue) {
  sweep::run({"file map task socket"}, [] {
    const stoker::Queue queue = create("cpu0", STOKER_QUEUE_SHARED);
    stoker::Consumer consumer = queue.consumer();
    const Peer worker([] {
      stoker::Producer producer;
      while (!producer) {
        try {
          producer = stoker::Producer("cpu0", "q");
        } catch (const stoker::Error &error) {
          CHECK(error.status() != STOKER_E_INTERNAL);
          check_sleep_ms(20);
        }
      }
      for (int number = 0; number < BATCHES; number++) push(producer, number);
      static_cast<void>(producer.reserve());
      pause();
    });
    stoker_array column;
    auto front = [&](int64_t ms) { return stoker_queue_front(consumer.get(), &column, 1, ms, nullptr); };
    for (int number = 0; number < BATCHES; number++) sweep::await(front), consume(consumer, number);
    kill(worker.pid(), SIGKILL);
    sweep::await([&](int64_t ms) {
      const stoker_status status = front(ms);
      CHECK(status != STOKER_OK);
      return status == STOKER_E_PEER && strstr(stoker_last_error(),
          to_string(worker.pid()).c_str()) ? STOKER_OK : status;
    });
  });
}

TEST(a_worker_of_a_shared_queue_and_counter) {
  sweep::run({"file map socket"}, [] {
    static auto *ready = shared_counters();
    *ready = 0;
    const Peer owner([] {
      const stoker::Queue queue({"cpu0", "q", {BYTES}, 2, STOKER_QUEUE_SHARED});
      const auto consumed = stoker::Counter::create(0, "consumed");
      stoker::Consumer consumer = queue.consumer();
      ++*ready;
      for (int number = 0;; number++) consume(consumer, number), consumed.add(1);
    });
    EVENTUALLY(*ready);
    stoker_handle handle = 0;
    auto open_counter = [&](int64_t ms) { return stoker_counter_open("consumed", ms, &handle); };
    repeatable([&] { sweep::await(open_counter); });
    const stoker::Handle consumed(handle);
    stoker_queue_state state{sizeof state, 0, 0, 0, 0, 0};
    repeatable([&] { sweep::await([&](int64_t ms) { return stoker_queue_find("cpu0", "q", ms, &state); }); });
    CHECK_EQ(state.capacity, 2);
    auto open_queue = [&](int64_t ms) { return stoker_queue_open("cpu0", "q", STOKER_QUEUE_PRODUCER, ms, &handle); };
    repeatable([&] { sweep::await(open_queue); });
    const stoker::Handle producer(handle);
    for (int number = 0; number < BATCHES; number++) {
      const string batch = value_for(number, BYTES);
      const stoker_array column = stoker::bytes(batch.data(), BYTES);
      stoker::require(stoker_queue_push(producer.get(), &column, 1, 0, STOKER_FOREVER));
    }
    uint64_t count = 0;
    EVENTUALLY(stoker_counter_load(consumed.get(), &count) == STOKER_OK && count == BATCHES);
  });
}

TEST(a_counter_and_a_watch) {
  sweep::run({"map task socket"}, [] {
    const auto counter = repeatable([] { return stoker::Counter::create(5, "n"); });
    stoker_counter handle = 0;
    repeatable([&] { sweep::await([&](int64_t ms) { return stoker_counter_open("n", ms, &handle); }); });
    const stoker::Handle opened(handle);
    CHECK_OK(stoker_counter_store(handle, 7));
    CHECK_EQ(counter.load(), 7);
    const stoker::Watch watch;
    const Peer worker([] {});
    repeatable([&] { watch.add(worker.pid()); });
    kill(worker.pid(), SIGKILL);
    const auto failure = repeatable([&] { return watch.wait(); });
    CHECK(failure && failure->pid == worker.pid() && failure->signal == SIGKILL);
  });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
