// How the ranks of a job find each other, and exchange a few bytes.
#ifndef STOKER_GROUP_HPP
#define STOKER_GROUP_HPP

#include <optional>

#include "array.hpp"

namespace stoker {

/// See stoker_group_server_options. Empty text and 0 are the defaults.
struct GroupServerOptions {
  std::string address{};
  uint32_t port = 0;
  std::string token{};
  size_t max_message_bytes = 0;
  size_t max_stored_bytes = 0;
  uint32_t max_connections = 0;
};

/// An embedded server, which runs until this object is destroyed.
class GroupServer : public Handle {
 public:
  [[nodiscard]] explicit GroupServer(const GroupServerOptions &options = {}) {
    stoker_group_server_options plain{};
    plain.struct_size = sizeof plain;
    plain.address = detail::null_if_empty(options.address);
    plain.port = options.port;
    plain.token = detail::null_if_empty(options.token);
    plain.max_message_bytes = options.max_message_bytes;
    plain.max_stored_bytes = options.max_stored_bytes;
    plain.max_connections = options.max_connections;
    require(stoker_group_serve(&plain, &handle_, &port_));
  }

  uint32_t port() const noexcept { return port_; }

 private:
  uint32_t port_ = 0;
};

/// See stoker_group_options. Empty fields are taken from the launcher's environment variables.
struct GroupOptions {
  std::string name{};
  std::string server{};
  size_t size = 0;
  std::optional<uint32_t> rank{};
  bool root = false;
  std::string token{};
};

/// A member of a group. Its destructor leaves the group. After a timeout, stoker_last_error() names the missing ranks.
class Group : public Handle {
 public:
  struct Seat {
    uint32_t rank = 0;
    size_t size = 0;
    uint32_t root = 0;
  };

  /// Returns at once. Call `join` next.
  explicit Group(const GroupOptions &options = {}) {
    stoker_group_options plain{};
    plain.struct_size = sizeof plain;
    plain.name = options.name.c_str();
    plain.server = detail::null_if_empty(options.server);
    plain.token = detail::null_if_empty(options.token);
    plain.size = options.size;
    plain.rank = options.rank.value_or(0);
    plain.flags = (options.rank ? STOKER_GROUP_ASK_RANK : 0) | (options.root ? STOKER_GROUP_ROOT : 0);
    require(stoker_group_open(&plain, &handle_));
  }

  using Handle::get;

  /// Waits for every member to join. Returns std::nullopt if `timeout` passes.
  [[nodiscard]] std::optional<Seat> join(Timeout timeout = forever) const {
    Seat seat;
    stoker_status status = stoker_group_join(handle_, timeout.milliseconds(), &seat.rank, &seat.size, &seat.root);
    return check(status) == Outcome::ok ? std::optional(seat) : std::nullopt;
  }

  Outcome set(const std::string &key, ByteView value, Timeout timeout = forever) const {
    return check(stoker_group_set(handle_, key.c_str(), value.data, value.size, timeout.milliseconds()));
  }

  /// Waits for a member to set the key. Returns std::nullopt if `timeout` passes.
  [[nodiscard]] std::optional<std::string> get(const std::string &key, Timeout timeout = forever) const {
    return bytes_of([&](stoker_array *value, stoker_handle *hold) {
      return stoker_group_get(handle_, key.c_str(), timeout.milliseconds(), value, hold);
    });
  }

  Outcome barrier(Timeout timeout = forever) const {
    return check(stoker_group_barrier(handle_, timeout.milliseconds()));
  }

  /// Waits for every member to call this, and returns the root's `data`, or std::nullopt if `timeout` passes.
  [[nodiscard]] std::optional<std::string> broadcast(ByteView data, Timeout timeout = forever) const {
    return bytes_of([&](stoker_array *value, stoker_handle *hold) {
      return stoker_group_broadcast(handle_, data.data, data.size, timeout.milliseconds(), value, hold);
    });
  }

  /// Makes every member's calls fail with this message. Call it when you catch an exception: if the Group is just
  /// destroyed, the others learn only that this member left.
  void fail(const std::string &message) const { require(stoker_group_fail(handle_, message.c_str())); }

  /// Leaves, and waits until the others have. The process that runs the server calls this before it ends.
  Outcome leave(Timeout timeout = forever) const { return check(stoker_group_leave(handle_, timeout.milliseconds())); }

 private:
  template <class Call>
  static std::optional<std::string> bytes_of(Call call) {
    stoker_array value{};
    stoker_handle hold = 0;
    if (check(call(&value, &hold)) != Outcome::ok) return std::nullopt;
    Handle owner(hold);
    return std::string(static_cast<const char *>(value.data), value.size);
  }
};

}  // namespace stoker

#endif
