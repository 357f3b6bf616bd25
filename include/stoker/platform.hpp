// The machine, this build, and shared libraries.
#ifndef STOKER_PLATFORM_HPP
#define STOKER_PLATFORM_HPP

#include "handle.hpp"

namespace stoker {

/// The library's version, in the form of STOKER_VERSION.
inline uint32_t version() noexcept { return stoker_version(); }

inline stoker_platform platform() {
  stoker_platform platform{};
  platform.struct_size = sizeof platform;
  require(stoker_platform_get(&platform));
  return platform;
}

/// -1, 0 or 1 as `a` is older than, the same as or newer than `b`.
inline int compare_versions(const std::string &a, const std::string &b) {
  int32_t order = 0;
  require(stoker_version_compare(a.c_str(), b.c_str(), &order));
  return order;
}

/// The path of a shared library, or of the dependency `name` of the library `needed_by`.
inline std::string find_library(const std::string &name, const std::string &needed_by = "") {
  return detail::text_of([&](const char **path, stoker_handle *hold) {
    return stoker_library_find(name.c_str(), detail::null_if_empty(needed_by), path, hold);
  });
}

inline void preload_library(const std::string &name) { require(stoker_library_preload(name.c_str())); }

}  // namespace stoker

#endif
