// Errors, timeouts and the owner of one handle.
#ifndef STOKER_HANDLE_HPP
#define STOKER_HANDLE_HPP

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../stoker.h"

namespace stoker {

/// A negative status, with the library's message.
class Error : public std::runtime_error {
 public:
  Error(stoker_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
  stoker_status status() const noexcept { return status_; }

 private:
  stoker_status status_;
};

/// The status of a call that did not fail. Unless it is `ok`, the call has not done its work, and `require` throws.
enum class [[nodiscard]] Outcome : stoker_status {
  ok = STOKER_OK,
  miss = STOKER_MISS,
  timeout = STOKER_TIMEOUT,
  end = STOKER_END,
  closed = STOKER_CLOSED,
};

/// Throws if `status` is an error.
inline Outcome check(stoker_status status) {
  if (status < 0) throw Error(status, stoker_last_error());
  return static_cast<Outcome>(status);
}

/// Throws unless `status` is STOKER_OK: for calls that must return a value.
inline void require(stoker_status status) {
  Outcome outcome = check(status);
  if (outcome == Outcome::ok) return;
  throw Error(status, outcome == Outcome::timeout ? stoker_last_error() : stoker_status_name(status));
}

/// Throws unless `outcome` is ok, as in `require(producer.push(columns))`.
inline void require(Outcome outcome) { require(static_cast<stoker_status>(outcome)); }

/// How long a call may wait: any std::chrono duration, or `forever`. A duration that is not positive polls.
class Timeout {
 public:
  constexpr Timeout() noexcept = default;

  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> duration) noexcept {
    const double exact = std::chrono::duration<double, std::milli>(duration).count();
    if (exact < 1e18) milliseconds_ = exact > 0 ? std::chrono::ceil<std::chrono::milliseconds>(duration).count() : 0;
  }

  constexpr int64_t milliseconds() const noexcept { return milliseconds_; }

 private:
  int64_t milliseconds_ = STOKER_FOREVER;
};

inline constexpr Timeout forever{};

/// Owns one handle and releases it.
class Handle {
 public:
  Handle() noexcept = default;
  explicit Handle(stoker_handle handle) noexcept : handle_(handle) {}
  Handle(Handle &&other) noexcept : handle_(other.detach()) {}
  Handle &operator=(Handle &&other) noexcept {
    Handle old(std::exchange(handle_, other.detach()));
    return *this;
  }
  ~Handle() { release(); }

  stoker_handle get() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_ != 0; }

  /// Releases the handle now.
  void release() noexcept {
    if (handle_ != 0) stoker_release(detach());
  }

  /// Gives the handle to the caller, who must release it.
  stoker_handle detach() noexcept { return std::exchange(handle_, 0); }

  /// The object's state and statistics, as JSON.
  std::string describe() const;

 protected:
  stoker_handle handle_ = 0;
};

namespace detail {

/// Copies out the text of a call that ends in `(const char **text, stoker_handle *hold)`.
template <class Call>
std::string text_of(Call call) {
  const char *text = nullptr;
  stoker_handle hold = 0;
  require(call(&text, &hold));
  Handle owner(hold);
  return text;
}

/// Copies out the strings of a call that ends in `(const char *const **texts, size_t *count, stoker_handle *hold)`.
template <class Call, class... Arguments>
std::vector<std::string> texts_of(Call call, Arguments... arguments) {
  const char *const *first = nullptr;
  size_t count = 0;
  stoker_handle hold = 0;
  require(call(arguments..., &first, &count, &hold));
  Handle owner(hold);
  return std::vector<std::string>(first, first + count);
}

/// Runs a callback's body and catches its exceptions, which must not unwind through the library. On one, it passes the
/// text to `report` from within the catch block, and returns the Error's status, or STOKER_E_PEER for any other type.
template <class Body, class Report>
stoker_status catching(Body body, Report report) noexcept {
  try {
    body();
    return STOKER_OK;
  } catch (const Error &error) {
    report(error.what());
    if (error.status() != STOKER_OK) return error.status();
  } catch (const std::exception &error) {
    report(error.what());
  } catch (...) {
    report("the callback threw something other than a std::exception");
  }
  return STOKER_E_PEER;
}

/// As above, for a callback that cannot report a message.
template <class Body>
stoker_status catching(Body body) noexcept {
  return catching(body, [](const char *) {});
}

/// Whether `status` is STOKER_TIMEOUT. Throws if it is neither that nor STOKER_OK.
inline bool timed_out(stoker_status status) {
  if (status != STOKER_TIMEOUT) require(status);
  return status == STOKER_TIMEOUT;
}

/// Converts to a C `limit_ms`, in which 0 selects the default.
inline int64_t limit_ms(const std::optional<Timeout> &limit) noexcept {
  return !limit ? 0 : limit->milliseconds() == 0 ? 1 : limit->milliseconds();
}

inline const char *null_if_empty(const std::string &text) noexcept { return text.empty() ? nullptr : text.c_str(); }

}  // namespace detail

inline std::string Handle::describe() const {
  return detail::text_of([&](const char **json, stoker_handle *hold) { return stoker_describe(handle_, json, hold); });
}

}  // namespace stoker

#endif
