// A shared queue under STOKER_QUEUE_REDO, whose workers are killed. Every batch must still come, whole and in order.
#pragma once

#include "activity.hpp"

class Feeding : public Activity {
 public:
  explicit Feeding(const string &device) : Activity("queue on " + device), device_(device) {}
  ~Feeding() override { close(); }

  void step() override {
    if (!queue_ || one_in(30)) close(), open();
    // More batches than there are slots pass between two kills, so that no number is lost three times.
    for (int count = CAPACITY + 1 + below(30); count > 0; count--) consume();
    auto victim = std::next(workers_.begin(), below(WORKERS));
    kill_within(1ms, *victim);
    workers_.erase(victim);
    workers_.emplace_back([this] { work(); });
  }

 private:
  static constexpr int WORKERS = 3, CAPACITY = 6;
  static constexpr size_t MAX_BYTES = 64 << 10;

  static size_t words_in(uint64_t sequence) { return MAX_BYTES / sizeof(uint64_t) - sequence * 61 % 4096; }
  static uint64_t word(uint64_t sequence, size_t index) { return (sequence + 1) << 32 | index; }

  void open() {
    queue_name_ = "soak-" + device_ + "-" + to_string(steps);
    queue_ = stoker::Queue({device_, queue_name_, {MAX_BYTES}, CAPACITY, STOKER_QUEUE_SHARED | STOKER_QUEUE_REDO});
    spare_ = queue_.producer();
    consumer_ = queue_.consumer();
    consumer_.bind(stream_);
    next_ = 0;
    for (int i = 0; i < WORKERS; i++) workers_.emplace_back([this] { work(); });
  }

  // The workers must end by themselves.
  void close() {
    if (!queue_) return;
    spare_.release();
    CHECK(queue_.shutdown(HANG_TIMEOUT) == stoker::Outcome::ok);
    workers_.clear();
    consumer_.release(), queue_.release();
  }

  void work() const {
    stoker::Producer producer;
    try {
      producer = stoker::Producer(device_, queue_name_, HANG_TIMEOUT);
    } catch (const stoker::Error &error) {
      CHECK_EQ(error.status(), STOKER_CLOSED);
      return;
    }
    while (stoker::Batch batch = producer.reserve()) {
      const size_t count = words_in(batch.sequence);
      for (size_t i = 0; i < count; i++) {
        static_cast<uint64_t *>(batch[0].data)[i] = word(batch.sequence, i);
        // So that most kills find a batch half written.
        if (i == count / 2) std::this_thread::sleep_for(300us);
      }
      batch[0].size = count * sizeof(uint64_t);
      if (producer.commit(batch) != stoker::Outcome::ok) return;
    }
  }

  void consume() {
    const stoker::Batch batch = consumer_.front(HANG_TIMEOUT);
    if (!batch) FAIL("%s: no batch %llu: %s", name.c_str(), (unsigned long long)next_, stoker_last_error());
    CHECK_EQ(batch.sequence, next_);
    CHECK_EQ(batch[0].size, words_in(next_) * sizeof(uint64_t));
    auto *seen = static_cast<uint64_t *>(landing_.fix());
    stream_.copy(seen, batch[0].data, batch[0].size, STOKER_COPY_TO_HOST);
    consumer_.pop();
    CHECK(stream_.sync(HANG_TIMEOUT) == stoker::Outcome::ok);
    for (size_t i = 0; i < words_in(next_); i++) CHECK_EQ(seen[i], word(next_, i));
    next_++;
  }

  const string device_;
  const stoker::Stream stream_{device_};
  const stoker::Buffer landing_ = stoker::Buffer::pinned(device_, MAX_BYTES);
  string queue_name_;
  stoker::Queue queue_;
  // While it is open, a number waits for a new worker.
  stoker::Producer spare_;
  stoker::Consumer consumer_;
  std::list<Child> workers_;
  uint64_t next_ = 0;
};
