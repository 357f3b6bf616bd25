// The queue between threads, beside TBB, moodycamel, and a mutex with condition variables.

#include <atomic>
#include <thread>

#include "harness.hpp"
#include "queue/ours.hpp"
#include "queue/payload.hpp"
#include "queue/peers.hpp"

namespace {

using namespace bench;

struct Shape {
  size_t capacity, producers;
  Reads reads = Reads::stamps;
};

// Each transport has `receive(check)`, and `sender(producer)`, which gives that thread's send function.

template <size_t Bytes, bool InPlace> class Stoker : public StokerConsumer {
 public:
  explicit Stoker(Shape shape) : StokerConsumer("bench", Bytes, shape.capacity) {}
  auto sender(size_t) {
    return [producer = StokerProducer("bench", Bytes)](const char *payload) mutable {
      InPlace ? producer.send_in_place(payload) : producer.send(payload);
    };
  }
};

template <size_t Bytes, template <class> class Queue> class ByValue {
  struct Payload {
    uint64_t words[Bytes / 8];
  };

 public:
  explicit ByValue(Shape shape) : queue_(shape.capacity, shape.producers) {}
  auto sender(size_t producer) {
    return [this, producer](const char *payload) {
      queue_.push(producer, *reinterpret_cast<const Payload *>(payload));
    };
  }
  void receive(Checker &check) {
    Payload payload;
    queue_.pop(payload);
    check(&payload);
  }

 private:
  Queue<Payload> queue_;
};

// Spares a peer the copy out: indices of buffers go one way, and come back through a second queue.
template <size_t Bytes, template <class> class Queue> class ByIndex {
 public:
  explicit ByIndex(Shape shape) : buffers_(Bytes * shape.capacity), full_(shape.capacity, 1), free_(shape.capacity, 1) {
    for (size_t index = 0; index < shape.capacity; index++) free_.push(0, index);
  }
  auto sender(size_t) {
    return [this](const char *payload) {
      size_t index = 0, bytes = Bytes;
      // A size that the compiler cannot see gets the C library's copy, which beats the inline one at these sizes.
      asm("" : "+r"(bytes));
      free_.pop(index);
      std::memcpy(buffers_.data() + index * Bytes, payload, bytes);
      full_.push(0, index);
    };
  }
  void receive(Checker &check) {
    size_t index = 0;
    full_.pop(index);
    check(buffers_.data() + index * Bytes);
    free_.push(0, index);
  }

 private:
  Pages buffers_;
  alignas(128) Queue<size_t> full_;
  alignas(128) Queue<size_t> free_;
};

// The clock starts when the ring has been round once and is empty again.
template <class Transport> Round timed(size_t bytes, Shape shape) {
  return [=](size_t count) {
    alignas(128) Transport transport(shape);
    const size_t warm_each = shape.capacity / shape.producers;
    std::atomic<bool> started{false};
    std::vector<std::thread> producers;
    for (size_t producer = 0; producer < shape.producers; producer++) {
      producers.emplace_back([&, producer] {
        Source source(bytes, producer);
        auto send = transport.sender(producer);
        for (size_t i = 0; i < warm_each; i++) send(source.next());
        while (!started) std::this_thread::yield();
        for (size_t i = (count + producer) / shape.producers; i > 0; i--) send(source.next());
      });
    }
    Checker check(bytes, shape.reads);
    for (size_t i = 0; i < warm_each * shape.producers; i++) transport.receive(check);
    double taken = seconds([&] {
      started = true;
      for (size_t i = 0; i < count; i++) transport.receive(check);
    });
    for (std::thread &producer : producers) producer.join();
    return taken;
  };
}

template <size_t Bytes> void compare(const Suite &suite, const char *name, Shape shape, double goal) {
  Row row(name, goal);
  row.bytes = Bytes;
  row.ours("stoker", timed<Stoker<Bytes, false>>(Bytes, shape));
  row.aside("stoker, reserve and memcpy", timed<Stoker<Bytes, true>>(Bytes, shape));
  if constexpr (Bytes <= 4096) {
    row.peer("TBB", timed<ByValue<Bytes, Tbb>>(Bytes, shape));
    row.peer("moodycamel queue", timed<ByValue<Bytes, BoundedMoodycamel>>(Bytes, shape));
    row.peer("mutex and condvar", timed<ByValue<Bytes, MutexAndCondvar>>(Bytes, shape));
    if (shape.producers == 1)
      row.peer("moodycamel circular buffer", timed<ByValue<Bytes, CircularBuffer>>(Bytes, shape));
  }
  if constexpr (Bytes >= 4096) {
    row.peer("TBB, indices", timed<ByIndex<Bytes, Tbb>>(Bytes, shape));
    row.peer("moodycamel queue, indices", timed<ByIndex<Bytes, UnboundedMoodycamel>>(Bytes, shape));
    row.peer("mutex and condvar, indices", timed<ByIndex<Bytes, MutexAndCondvar>>(Bytes, shape));
    row.peer("moodycamel circular buffer, indices", timed<ByIndex<Bytes, CircularBuffer>>(Bytes, shape));
    row.aside("boost, spinning, indices", timed<ByIndex<Bytes, SpinningBoost>>(Bytes, shape));
  } else if (shape.producers == 1) {
    row.aside("boost, spinning", timed<ByValue<Bytes, SpinningBoost>>(Bytes, shape));
  }
  suite.compare(row);
}

}  // namespace

int main(int argc, char **argv) {
  Suite suite("queue", argc, argv);
  compare<64>(suite, "64B-capacity-8", {8, 1}, 3);
  compare<64>(suite, "64B-capacity-1024", {1024, 1}, 2);
  compare<64>(suite, "64B-4-producers", {1024, 4}, 4);
  compare<4096>(suite, "4KiB", {8, 1}, 1.1);
  compare<1 << 20>(suite, "1MiB", {8, 1}, 1);
  compare<image_batch_bytes>(suite, "19MB", {4, 1}, 1.4);

  // A copy that bypasses the cache helps the producer at the cost of a consumer on the CPU: these rows count both.
  compare<4096>(suite, "4KiB-read-whole", {8, 1, Reads::all}, 0);
  compare<1 << 20>(suite, "1MiB-read-whole", {8, 1, Reads::all}, 0);
  compare<image_batch_bytes>(suite, "19MB-read-whole", {4, 1, Reads::all}, 0);
}
