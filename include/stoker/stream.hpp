// Streams.
#ifndef STOKER_STREAM_HPP
#define STOKER_STREAM_HPP

#include <functional>
#include <memory>

#include "handle.hpp"

namespace stoker {

/// Work that runs in order on one device, while the caller carries on. An empty device name is `xpux`.
class Stream : public Handle {
 public:
  Stream() noexcept = default;

  explicit Stream(const std::string &device, int32_t priority = 0) {
    require(stoker_stream_create(detail::null_if_empty(device), priority, &handle_));
  }

  /// The host's own CUstream or the like, which must outlive everything that is used on it.
  static Stream wrap(const std::string &device, void *raw) {
    Stream stream;
    require(stoker_stream_wrap(detail::null_if_empty(device), raw, &stream.handle_));
    return stream;
  }

  void *raw() const {
    void *raw = nullptr;
    require(stoker_stream_raw(handle_, &raw));
    return raw;
  }

  /// Queues a copy. Both ranges must stay valid until it has ended. `direction` is one of STOKER_COPY_*.
  void copy(void *destination, const void *source, size_t size, uint32_t direction) const {
    require(stoker_stream_copy(handle_, destination, source, size, direction));
  }

  /// Calls back on a thread of the library's, with the status of the work queued so far, once that has ended.
  void add_callback(std::function<void(stoker_status)> callback) const {
    auto owned = std::make_unique<Callback>(std::move(callback));
    require(stoker_stream_add_callback(handle_, call, owned.get()));
    static_cast<void>(owned.release());
  }

  Outcome synchronize(Timeout timeout = forever) const {
    return check(stoker_stream_synchronize(handle_, timeout.milliseconds()));
  }

 private:
  using Callback = std::function<void(stoker_status)>;

  static void call(void *user, stoker_status status) noexcept {
    try {
      (*std::unique_ptr<Callback>(static_cast<Callback *>(user)))(status);
    } catch (...) {
      // An exception must not unwind through the library, and a callback has no caller to report it to.
    }
  }
};

}  // namespace stoker

#endif
