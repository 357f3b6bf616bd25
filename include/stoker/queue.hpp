// The queue: its owner and its two kinds of endpoint.
#ifndef STOKER_QUEUE_HPP
#define STOKER_QUEUE_HPP

#include <exception>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "array.hpp"
#include "stream.hpp"

namespace stoker {

namespace detail {

/// Owns a release callback until `transfer` is called, after which the library owns it.
class Release {
 public:
  explicit Release(std::function<void()> release) : owned_(std::make_unique<Function>(std::move(release))) {}
  void *user() const noexcept { return owned_.get(); }
  void transfer() noexcept { static_cast<void>(owned_.release()); }

  static void call(void *user) noexcept {
    const std::unique_ptr<Function> release(static_cast<Function *>(user));
    if (*release) catching([&] { (*release)(); });
  }

 private:
  using Function = std::function<void()>;
  std::unique_ptr<Function> owned_;
};

}  // namespace detail

/// See stoker_queue_options. An empty device is `xpux`, and an empty name is generated.
struct QueueOptions {
  std::string device{};
  std::string name{};
  std::vector<size_t> column_bytes{};
  size_t capacity = 0;
  uint32_t flags = 0;
  Timeout stall_timeout{};
  /// STOKER_COLUMN_* for the first columns, or for all.
  std::vector<uint32_t> column_flags{};
};

/// The result of `reserve` or `front`. It is true if it has columns, which are valid until the endpoint's next call.
struct [[nodiscard]] Batch {
  Outcome outcome = Outcome::closed;
  uint64_t sequence = 0;
  Array *columns = nullptr;
  size_t count = 0;

  explicit operator bool() const noexcept { return outcome == Outcome::ok; }
  Array &operator[](size_t column) const noexcept { return columns[column]; }
};

/// A batch that was taken from the queue. Its slot is not reused until this object is destroyed.
class HeldBatch : public Handle {
 public:
  HeldBatch() noexcept = default;

  uint64_t sequence() const noexcept { return sequence_; }
  const std::vector<Array> &columns() const noexcept { return columns_; }
  const Array &operator[](size_t column) const noexcept { return columns_[column]; }

 private:
  friend class Consumer;
  uint64_t sequence_ = 0;
  std::vector<Array> columns_;
};

/// The columns of one call: a braced list, a vector, or a pointer and a count. It borrows them.
class Columns {
 public:
  Columns() noexcept = default;
  Columns(const Array *data, size_t count) noexcept : data_(data), count_(count) {}
  Columns(const std::initializer_list<Array> &list) noexcept : Columns(list.begin(), list.size()) {}
  Columns(const std::vector<Array> &list) noexcept : Columns(list.data(), list.size()) {}
  Columns(const Batch &batch) noexcept : Columns(batch.columns, batch.count) {}

  const Array *data() const noexcept { return data_; }
  size_t size() const noexcept { return count_; }

 private:
  const Array *data_ = nullptr;
  size_t count_ = 0;
};

namespace detail {

/// The calls that the owner and both kinds of endpoint have.
class QueueHandle : public Handle {
 public:
  std::string name() const {
    const char *name = nullptr;
    require(stoker_queue_name(handle_, &name, nullptr));
    return name;
  }

  std::string device() const {
    const char *device = nullptr;
    require(stoker_queue_name(handle_, nullptr, &device));
    return device;
  }

  stoker_queue_state state() const {
    stoker_queue_state state{};
    state.struct_size = sizeof state;
    require(stoker_queue_get_state(handle_, &state));
    return state;
  }
};

/// The base of Producer and Consumer. One thread at a time may use an endpoint.
class Endpoint : public QueueHandle {
 protected:
  Endpoint() noexcept = default;

  Endpoint(const std::string &device, const std::string &name, uint32_t role, Timeout timeout) {
    require(stoker_queue_open(detail::null_if_empty(device), name.c_str(), role, timeout.milliseconds(), &handle_));
    columns_.resize(state().column_count);
  }

  Batch batch(stoker_status status) {
    Outcome outcome = check(status);
    return outcome == Outcome::ok ? Batch{outcome, sequence_, columns_.data(), columns_.size()} : Batch{outcome};
  }

  uint64_t sequence_ = 0;
  std::vector<Array> columns_;
};

}  // namespace detail

class Producer : public detail::Endpoint {
 public:
  Producer() noexcept = default;

  /// Throws if the queue does not appear in time, or is closed.
  Producer(const std::string &device, const std::string &name, Timeout timeout = forever)
      : Endpoint(device, name, STOKER_QUEUE_PRODUCER, timeout) {}

  /// Opens an unpublished queue from the descriptor that its owner sent. The caller still owns the descriptor.
  static Producer from_descriptor(int descriptor) {
    Producer producer;
    require(stoker_queue_open_descriptor(descriptor, &producer.handle_));
    producer.columns_.resize(producer.state().column_count);
    return producer;
  }

  Producer(Producer &&) noexcept = default;
  Producer &operator=(Producer &&) noexcept = default;

  /// If an exception unwinds past a producer that has a slot reserved, this fails the queue instead of skipping the
  /// batch.
  ~Producer() {
    if (handle_ != 0 && std::uncaught_exceptions() > exceptions_at_reserve_)
      stoker_queue_fail(handle_, "an exception ended the producer before it had committed its batch");
  }

  Outcome push(Columns columns, uint32_t flags = 0, Timeout timeout = forever) {
    return check(stoker_queue_push(handle_, columns.data(), columns.size(), flags, timeout.milliseconds()));
  }

  /// On Outcome::ok, the data must stay valid and unchanged until `release` runs.
  Outcome push_borrowed(Columns columns, std::function<void()> release, uint32_t flags = 0, Timeout timeout = forever) {
    detail::Release callback(std::move(release));
    Outcome outcome = check(stoker_queue_push_borrowed(handle_, columns.data(), columns.size(), flags,
                                                       timeout.milliseconds(), callback.call, callback.user()));
    if (outcome == Outcome::ok) callback.transfer();
    return outcome;
  }

  /// Fill each column in place, set its size (and its dtype and shape, if it has them), and pass it to `commit`.
  Batch reserve(Timeout timeout = forever) {
    return reserved(
        stoker_queue_reserve(handle_, columns_.data(), columns_.size(), timeout.milliseconds(), &sequence_));
  }

  Batch reserve_at(uint64_t sequence, Timeout timeout = forever) {
    sequence_ = sequence;
    return reserved(
        stoker_queue_reserve_at(handle_, columns_.data(), columns_.size(), timeout.milliseconds(), sequence));
  }

  Outcome commit(Columns columns, uint32_t flags = 0) {
    return end_reservation(stoker_queue_commit(handle_, columns.data(), columns.size(), flags));
  }

  /// Commits the reserved sequence number with no batch, so that the consumer skips it.
  Outcome skip(uint32_t flags = 0) { return commit(Columns(), flags | STOKER_BATCH_SKIP); }

  Outcome fail(const std::string &message) { return end_reservation(stoker_queue_fail(handle_, message.c_str())); }

 private:
  static constexpr int no_reservation = std::numeric_limits<int>::max();

  Batch reserved(stoker_status status) {
    if (status == STOKER_OK) exceptions_at_reserve_ = std::uncaught_exceptions();
    return batch(status);
  }

  /// Notes that the reservation has ended, unless the commit failed.
  Outcome end_reservation(stoker_status status) {
    if (status >= 0) exceptions_at_reserve_ = no_reservation;
    return check(status);
  }

  int exceptions_at_reserve_ = no_reservation;
};

class Consumer : public detail::Endpoint {
 public:
  Consumer() noexcept = default;

  /// Throws if the queue does not appear in time.
  Consumer(const std::string &device, const std::string &name, Timeout timeout = forever)
      : Endpoint(device, name, STOKER_QUEUE_CONSUMER, timeout) {}

  /// Sets the stream on which batches are used: see stoker_queue_bind. An empty Stream unbinds.
  void bind(const Stream &stream) { require(stoker_queue_bind(handle_, stream.get())); }

  /// A producer's death or failure is thrown, with the status STOKER_E_PEER.
  Batch front(Timeout timeout = forever) {
    return batch(stoker_queue_front(handle_, columns_.data(), columns_.size(), timeout.milliseconds(), &sequence_));
  }

  void pop() { require(stoker_queue_pop(handle_)); }

  HeldBatch take() {
    HeldBatch held;
    held.sequence_ = sequence_;
    held.columns_ = columns_;
    require(stoker_queue_take(handle_, &held.handle_));
    return held;
  }

  /// As take(), for a batch that may be kept for long or read in a forked child. Its columns have new addresses.
  HeldBatch take_mapped() {
    HeldBatch held;
    held.sequence_ = sequence_;
    held.columns_ = columns_;
    require(stoker_queue_take_mapped(handle_, held.columns_.data(), held.columns_.size(), &held.handle_));
    return held;
  }

  /// Pins the slots of a shared queue on the CPU, for copies of your own to `device`.
  void pin(const std::string &device) { require(stoker_queue_pin(handle_, detail::null_if_empty(device))); }

  Outcome reset(uint64_t sequence = 0) { return check(stoker_queue_reset(handle_, sequence)); }
};

/// The queue's owner. Its destructor shuts the queue down and frees the name.
class Queue : public detail::QueueHandle {
 public:
  Queue() noexcept = default;

  explicit Queue(QueueOptions options) {
    stoker_queue_options plain = to_c(options);
    require(stoker_queue_create(&plain, &handle_));
  }

  /// Uses the caller's memory, of at least `memory_size(options)` bytes, which must stay valid until `release` runs.
  Queue(QueueOptions options, void *memory, size_t size, std::function<void()> release = {}) {
    detail::Release callback(std::move(release));
    stoker_queue_options plain = to_c(options);
    plain.memory = memory;
    plain.memory_size = size;
    plain.release = callback.call;
    plain.user = callback.user();
    require(stoker_queue_create(&plain, &handle_));
    callback.transfer();
  }

  /// For a queue with `STOKER_QUEUE_UNPUBLISHED`, the descriptor to send to producers. The queue owns it.
  int descriptor() const {
    int32_t descriptor = -1;
    require(stoker_queue_get_descriptor(handle_, &descriptor));
    return descriptor;
  }

  static size_t memory_size(QueueOptions options) {
    stoker_queue_options plain = to_c(options);
    size_t size = 0;
    require(stoker_queue_memory_size(&plain, &size));
    return size;
  }

  /// The state of the queue with this name, if there is one now.
  static std::optional<stoker_queue_state> find(const std::string &device, const std::string &name,
                                                Timeout timeout = forever) {
    stoker_queue_state state{};
    state.struct_size = sizeof state;
    stoker_status status =
        stoker_queue_find(detail::null_if_empty(device), name.c_str(), timeout.milliseconds(), &state);
    if (status == STOKER_MISS) return std::nullopt;
    require(status);
    return state;
  }

  Producer producer() const { return Producer(device(), name(), std::chrono::seconds(0)); }
  Consumer consumer() const { return Consumer(device(), name(), std::chrono::seconds(0)); }

  Outcome reset(uint64_t sequence = 0) const { return check(stoker_queue_reset(handle_, sequence)); }

  Outcome shutdown(Timeout timeout = forever) const {
    return check(stoker_queue_shutdown(handle_, timeout.milliseconds()));
  }

 private:
  static stoker_queue_options to_c(QueueOptions &options) {
    if (options.column_flags.size() > options.column_bytes.size())
      throw Error(STOKER_E_ARGUMENT, "a queue's column_flags has more items than its column_bytes");
    options.column_flags.resize(options.column_bytes.size());
    stoker_queue_options plain{};
    plain.struct_size = sizeof plain;
    plain.device = detail::null_if_empty(options.device);
    plain.name = detail::null_if_empty(options.name);
    plain.column_bytes = options.column_bytes.data();
    plain.column_count = options.column_bytes.size();
    plain.capacity = options.capacity;
    plain.flags = options.flags;
    plain.stall_timeout_ms = detail::limit_ms(options.stall_timeout);
    plain.column_flags = options.column_flags.data();
    return plain;
  }
};

}  // namespace stoker

#endif
