// Devices and their plug-ins.
#ifndef STOKER_DEVICE_HPP
#define STOKER_DEVICE_HPP

#include "handle.hpp"

namespace stoker {

/// Refers to one device by its type and number. It owns nothing.
class Device {
 public:
  /// The device that a name means on this thread. An empty name is `xpux`.
  explicit Device(const std::string &name = "") { require(stoker_device_resolve(detail::null_if_empty(name), &id_)); }

  /// Parses a name without loading any driver.
  static stoker_device_id parse(const std::string &name) {
    stoker_device_id id{};
    require(stoker_device_parse(detail::null_if_empty(name), &id));
    return id;
  }

  static size_t count(const std::string &type) {
    size_t count = 0;
    require(stoker_device_count(detail::null_if_empty(type), &count));
    return count;
  }

  /// Sets this thread's current device of a type, as in "gpu1". Passing the type alone resets it.
  static void set_current(const std::string &name) { require(stoker_device_set_current(detail::null_if_empty(name))); }

  /// Every type with its devices, as JSON.
  static std::string list() { return detail::text_of(stoker_device_list); }

  std::string name() const { return id_.name; }
  std::string type() const { return id_.type_name; }
  size_t index() const noexcept { return static_cast<size_t>(id_.index); }

  stoker_device_properties properties() const {
    stoker_device_properties properties{};
    properties.struct_size = sizeof properties;
    require(stoker_device_get_properties(id_.name, &properties));
    return properties;
  }

  uint64_t free_memory() const {
    uint64_t bytes = 0;
    require(stoker_device_get_free_memory(id_.name, &bytes));
    return bytes;
  }

  Outcome sync(Timeout timeout = forever) const {
    return check(stoker_device_sync(id_.name, timeout.milliseconds()));
  }

 private:
  stoker_device_id id_{};
};

/// Loads and starts a plug-in, and returns its type of device.
inline std::string load_plugin(const std::string &path) {
  stoker_device_id id{};
  require(stoker_plugin_load(path.c_str(), &id));
  return id.type_name;
}

}  // namespace stoker

#endif
