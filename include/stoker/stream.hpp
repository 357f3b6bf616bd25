// Streams and events.
#ifndef STOKER_STREAM_HPP
#define STOKER_STREAM_HPP

#include <functional>
#include <memory>

#include "handle.hpp"

namespace stoker {

/// A point in a stream's work. An empty device name is `xpux`.
class Event : public Handle {
 public:
  Event() noexcept = default;

  /// `flags` is 0 or STOKER_EVENT_TIMED.
  explicit Event(const std::string &device, uint32_t flags = 0) {
    require(stoker_event_create(detail::null_if_empty(device), flags, &handle_));
  }

  Outcome sync(Timeout timeout = forever) const {
    return check(stoker_event_sync(handle_, timeout.milliseconds()));
  }

  [[nodiscard]] bool done() const { return check(stoker_event_sync(handle_, 0)) == Outcome::ok; }

  std::chrono::nanoseconds elapsed_since(const Event &start) const {
    uint64_t nanoseconds = 0;
    require(stoker_event_elapsed(start.handle_, handle_, &nanoseconds));
    return std::chrono::nanoseconds(nanoseconds);
  }
};

/// A queue of work that runs asynchronously and in order on one device. An empty device name is `xpux`.
class Stream : public Handle {
 public:
  Stream() noexcept = default;
  explicit Stream(stoker_stream stream) noexcept : Handle(stream) {}

  explicit Stream(const std::string &device, int32_t priority = 0) {
    require(stoker_stream_create(detail::null_if_empty(device), priority, &handle_));
  }

  /// Wraps the caller's CUstream or the like, which must outlive this object and the buffers and consumers that use it.
  static Stream wrap(const std::string &device, void *raw) {
    Stream stream;
    require(stoker_stream_wrap(detail::null_if_empty(device), raw, &stream.handle_));
    return stream;
  }

  /// This thread's stream on a device.
  static Stream current(const std::string &device) {
    Stream stream;
    require(stoker_stream_get_current(detail::null_if_empty(device), &stream.handle_));
    return stream;
  }

  void set_current() const { require(stoker_stream_set_current(handle_)); }

  void *raw() const {
    void *raw = nullptr;
    require(stoker_stream_raw(handle_, &raw));
    return raw;
  }

  /// Queues a copy. Both ranges must stay valid until it has ended. `direction` is one of STOKER_COPY_*.
  void copy(void *destination, const void *source, size_t size, uint32_t direction) const {
    require(stoker_stream_copy(handle_, destination, source, size, direction));
  }

  void record(const Event &event) const { require(stoker_stream_record(handle_, event.get())); }

  /// Makes later work wait for the event. The caller waits instead if this stream's driver cannot wait for that event.
  Outcome wait(const Event &event, Timeout timeout = forever) const {
    return check(stoker_stream_wait(handle_, event.get(), timeout.milliseconds()));
  }

  /// Calls `callback` on a thread of the library when the work queued so far has finished, with that work's status.
  void add_callback(std::function<void(stoker_status)> callback) const {
    auto owned = std::make_unique<Callback>(std::move(callback));
    require(stoker_stream_add_callback(handle_, call, owned.get()));
    static_cast<void>(owned.release());
  }

  Outcome sync(Timeout timeout = forever) const {
    return check(stoker_stream_sync(handle_, timeout.milliseconds()));
  }

  [[nodiscard]] bool done() const { return check(stoker_stream_sync(handle_, 0)) == Outcome::ok; }

 private:
  using Callback = std::function<void(stoker_status)>;

  static void call(void *user, stoker_status status) noexcept {
    const std::unique_ptr<Callback> callback(static_cast<Callback *>(user));
    detail::catching([&] { (*callback)(status); });
  }
};

}  // namespace stoker

#endif
