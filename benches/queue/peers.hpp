// Other libraries' bounded queues of values, each behind the same two calls and used as its authors advise.
#pragma once

#include <concurrentqueue/blockingconcurrentqueue.h>
#include <readerwriterqueue/readerwritercircularbuffer.h>
#include <tbb/concurrent_queue.h>

#include <boost/lockfree/spsc_queue.hpp>
#include <condition_variable>
#include <mutex>
#include <vector>

namespace bench {

template <class T> class Tbb {
 public:
  Tbb(size_t capacity, size_t) { queue_.set_capacity(static_cast<std::ptrdiff_t>(capacity)); }
  void push(size_t, const T &value) { queue_.push(value); }
  void pop(T &value) { queue_.pop(value); }

 private:
  tbb::concurrent_bounded_queue<T> queue_;
};

// It has no bound of its own, so its author's semaphore counts the free places.
template <class T, bool Bounded = true> class Moodycamel {
 public:
  Moodycamel(size_t capacity, size_t producers)
      : queue_(capacity, producers, 0), consumer_(queue_), free_(static_cast<ssize_t>(capacity)) {
    for (size_t i = 0; i < producers; i++) producers_.emplace_back(queue_);
  }
  void push(size_t producer, const T &value) {
    if (Bounded) free_.wait();
    queue_.enqueue(producers_[producer], value);
  }
  void pop(T &value) {
    queue_.wait_dequeue(consumer_, value);
    if (Bounded) free_.signal();
  }

 private:
  moodycamel::BlockingConcurrentQueue<T> queue_;
  std::vector<moodycamel::ProducerToken> producers_;
  alignas(128) moodycamel::ConsumerToken consumer_;
  alignas(128) moodycamel::LightweightSemaphore free_;
};

// For indices, whose number is bound enough.
template <class T> using UnboundedMoodycamel = Moodycamel<T, false>;
template <class T> using BoundedMoodycamel = Moodycamel<T, true>;

// For one producer only.
template <class T> class CircularBuffer {
 public:
  CircularBuffer(size_t capacity, size_t) : queue_(capacity) {}
  void push(size_t, const T &value) { queue_.wait_enqueue(value); }
  void pop(T &value) { queue_.wait_dequeue(value); }

 private:
  moodycamel::BlockingReaderWriterCircularBuffer<T> queue_;
};

template <class T> class MutexAndCondvar {
 public:
  MutexAndCondvar(size_t capacity, size_t) : ring_(capacity) {}
  void push(size_t, const T &value) {
    std::unique_lock lock(mutex_);
    not_full_.wait(lock, [&] { return pushed_ - popped_ < ring_.size(); });
    ring_[pushed_++ % ring_.size()] = value;
    lock.unlock();
    not_empty_.notify_one();
  }
  void pop(T &value) {
    std::unique_lock lock(mutex_);
    not_empty_.wait(lock, [&] { return pushed_ != popped_; });
    value = ring_[popped_++ % ring_.size()];
    lock.unlock();
    not_full_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable not_full_, not_empty_;
  std::vector<T> ring_;
  size_t pushed_ = 0, popped_ = 0;
};

// For one producer only. It never sleeps, so it is a limit and not a peer.
template <class T> class SpinningBoost {
 public:
  SpinningBoost(size_t capacity, size_t) : queue_(capacity) {}
  void push(size_t, const T &value) {
    while (!queue_.push(value)) {
    }
  }
  void pop(T &value) {
    while (!queue_.pop(value)) {
    }
  }

 private:
  boost::lockfree::spsc_queue<T> queue_;
};

}  // namespace bench
