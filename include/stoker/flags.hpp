// The library's settings.
#ifndef STOKER_FLAGS_HPP
#define STOKER_FLAGS_HPP

#include "handle.hpp"

namespace stoker::flags {

struct Reading {
  std::string value;
  uint32_t source = STOKER_FLAG_FROM_DEFAULT;
};

inline void set(const std::string &name, const std::string &value) {
  require(stoker_flag_set(name.c_str(), value.c_str()));
}

/// Removes the override, so that the flag has its environment variable's value or its default.
inline void unset(const std::string &name) { require(stoker_flag_set(name.c_str(), nullptr)); }

inline Reading get(const std::string &name) {
  Reading reading;
  reading.value = detail::text_of([&](const char **value, stoker_handle *hold) {
    return stoker_flag_get(name.c_str(), value, &reading.source, hold);
  });
  return reading;
}

/// Every flag, as JSON.
inline std::string list() { return detail::text_of(stoker_flag_list); }

}  // namespace stoker::flags

#endif
