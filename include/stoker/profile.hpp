// The profiler.
#ifndef STOKER_PROFILE_HPP
#define STOKER_PROFILE_HPP

#include "handle.hpp"

namespace stoker::profile {

/// A finished recording.
class Profile : public Handle {
 public:
  using Handle::Handle;

  /// Writes Chrome trace JSON, which Perfetto opens.
  void save(const std::string &path) const { require(stoker_profile_save(handle_, path.c_str())); }

  /// The time spent under each name, for people to read.
  std::string table() const {
    return detail::text_of(
        [&](const char **text, stoker_handle *hold) { return stoker_profile_table(handle_, text, hold); });
  }
};

/// Starts recording. A `max_bytes` of 0 uses the flag STOKER_PROFILE_BYTES.
inline void start(size_t max_bytes = 0) {
  stoker_profile_options options{};
  options.struct_size = sizeof options;
  options.max_bytes = max_bytes;
  require(stoker_profile_start(&options));
}

inline Profile stop() {
  stoker_profile profile = 0;
  require(stoker_profile_stop(&profile));
  return Profile(profile);
}

inline bool is_on() noexcept { return stoker_profile_is_on() != 0; }

inline void counter(const char *name, double value) { require(stoker_profile_counter(name, value)); }

/// Records a span from its construction to its destruction. It copies both strings.
class Span {
 public:
  [[nodiscard]] explicit Span(const char *name, const char *detail = nullptr) {
    require(stoker_profile_begin(name, detail, &span_));
  }
  [[nodiscard]] explicit Span(const std::string &name, const std::string &detail = {})
      : Span(name.c_str(), stoker::detail::null_if_empty(detail)) {}
  Span(Span &&other) noexcept : span_(std::exchange(other.span_, 0)) {}
  Span &operator=(Span &&other) noexcept {
    const uint64_t taken = std::exchange(other.span_, 0);
    end();
    span_ = taken;
    return *this;
  }
  ~Span() { end(); }

  /// Ends the span now.
  void end() noexcept {
    if (span_ != 0) stoker_profile_end(std::exchange(span_, 0));
  }

 private:
  uint64_t span_ = 0;
};

}  // namespace stoker::profile

#endif
