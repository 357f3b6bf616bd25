// The log.
#ifndef STOKER_LOG_HPP
#define STOKER_LOG_HPP

#include <functional>

#include "handle.hpp"

namespace stoker::log {

using Record = stoker_log_record;

/// Receives the log's messages until it is destroyed, after which they go to standard error. Create one at a time.
class Handler {
 public:
  [[nodiscard]] explicit Handler(std::function<void(const Record &)> receive) : receive_(std::move(receive)) {
    require(stoker_log_set_handler(call, this));
  }
  Handler(const Handler &) = delete;
  Handler &operator=(const Handler &) = delete;
  ~Handler() { stoker_log_set_handler(nullptr, nullptr); }

 private:
  static void call(void *self, const Record *record) noexcept {
    detail::catching([&] { static_cast<Handler *>(self)->receive_(*record); });
  }

  std::function<void(const Record &)> receive_;
};

/// Returns the previous level.
inline int32_t set_level(int32_t level) {
  int32_t previous = 0;
  require(stoker_log_set_level(level, &previous));
  return previous;
}

inline void write(int32_t level, const std::string &message, const char *target = nullptr, const char *file = nullptr,
                  uint32_t line = 0) {
  require(stoker_log_write(level, target, file, line, message.c_str()));
}

inline void set_polling(size_t capacity) { require(stoker_log_set_polling(capacity)); }

struct Polled {
  uint64_t delivered = 0;
  uint64_t dropped = 0;
};

inline Polled poll() {
  Polled polled;
  require(stoker_log_poll(&polled.delivered, &polled.dropped));
  return polled;
}

}  // namespace stoker::log

#endif
