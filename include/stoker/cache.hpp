// A persistent cache from a category and a key to bytes.
#ifndef STOKER_CACHE_HPP
#define STOKER_CACHE_HPP

#include <exception>
#include <iterator>
#include <optional>
#include <string_view>
#include <vector>

#include "array.hpp"

namespace stoker {

class Cache : public Handle {
 public:
  /// Read-only bytes, which are valid as long as this object, even after the cache is closed.
  class Value : public Handle {
   public:
    const char *data() const noexcept { return handle_ ? static_cast<const char *>(array_.data) : nullptr; }
    size_t size() const noexcept { return handle_ ? array_.size : 0; }
    std::string_view view() const noexcept { return {data(), size()}; }

   private:
    friend class Cache;
    stoker_array array_{};
  };

  struct Winner {
    Value value;
    /// Whether this call's value was the one stored.
    bool won = false;
    /// Whether the farthest writable tier could not be used, so that others may have got a different value.
    bool only_local = false;
  };

  struct Item {
    std::string category;
    std::string key;
    size_t value_size;
  };

  /// Opens the tiers of a spec. An empty one takes STOKER_CACHE, else memory and the user's cache directory.
  explicit Cache(const std::string &spec = {}) { require(stoker_cache_open(detail::null_if_empty(spec), &handle_)); }
  explicit Cache(const char *spec) { require(stoker_cache_open(spec, &handle_)); }

  using Handle::get;

  static Cache get_default() {
    stoker_cache handle = 0;
    require(stoker_cache_get_default(&handle));
    return Cache(Handle(handle));
  }

  void set_default() const { require(stoker_cache_set_default(handle_)); }
  static void forget_default() { require(stoker_cache_set_default(0)); }

  void put(const std::string &category, ByteView key, ByteView value) const {
    require(stoker_cache_put(handle_, category.c_str(), key.data, key.size, value.data, value.size));
  }

  /// Returns std::nullopt on a miss.
  std::optional<Value> get(const std::string &category, ByteView key) const {
    Value value;
    stoker_status status =
        stoker_cache_get(handle_, category.c_str(), key.data, key.size, &value.array_, &value.handle_);
    if (status == STOKER_MISS) return std::nullopt;
    require(status);
    return value;
  }

  Winner put_if_absent(const std::string &category, ByteView key, ByteView value) const {
    Value stored;
    uint32_t flags = 0;
    require(stoker_cache_put_if_absent(handle_, category.c_str(), key.data, key.size, value.data, value.size,
                                       &stored.array_, &flags, &stored.handle_));
    return {std::move(stored), (flags & STOKER_CACHE_WON) != 0, (flags & STOKER_CACHE_ONLY_LOCAL) != 0};
  }

  /// As `get`, but on a miss one of the callers that share the cache runs its `compute`, which returns text or a
  /// contiguous container.
  ///
  /// An exception from `compute` is rethrown here. The waiting callers get an Error with its text, and with the status
  /// STOKER_E_PEER unless it was itself an Error. Returns std::nullopt if `timeout` passes while another caller
  /// computes.
  template <class Compute>
  [[nodiscard]] std::optional<Value> get_or_compute(const std::string &category, ByteView key, Compute compute,
                                                    Timeout timeout = forever) const {
    Computation<Compute> computation{compute, nullptr};
    Value value;
    stoker_status status =
        stoker_cache_get_or_compute(handle_, category.c_str(), key.data, key.size, Computation<Compute>::run,
                                    &computation, timeout.milliseconds(), &value.array_, &value.handle_);
    if (computation.thrown) std::rethrow_exception(computation.thrown);
    if (detail::timed_out(status)) return std::nullopt;
    return value;
  }

  /// Returns whether there was an entry.
  bool remove(const std::string &category, ByteView key) const {
    stoker_status status = stoker_cache_remove(handle_, category.c_str(), key.data, key.size);
    if (status != STOKER_MISS) require(status);
    return status == STOKER_OK;
  }

  std::vector<Item> list(const std::optional<std::string> &category = {}) const {
    const stoker_cache_item *items = nullptr;
    size_t count = 0;
    stoker_handle hold = 0;
    require(stoker_cache_list(handle_, or_all(category), &items, &count, &hold));
    Handle owner(hold);
    std::vector<Item> listed;
    for (const stoker_cache_item *item = items; item != items + count; item++)
      listed.push_back({item->category, {static_cast<const char *>(item->key), item->key_size}, item->value_size});
    return listed;
  }

  /// Returns how many entries were removed.
  size_t clear(const std::optional<std::string> &category = {}) const {
    size_t count = 0;
    require(stoker_cache_clear(handle_, or_all(category), &count));
    return count;
  }

  void flush() const { require(stoker_cache_flush(handle_)); }

  /// A spec that opens the same tiers from any working directory. It has their passwords.
  std::string get_spec() const {
    return detail::text_of(
        [&](const char **spec, stoker_handle *hold) { return stoker_cache_get_spec(handle_, spec, hold); });
  }

  /// Checks every stored entry, and returns a report as JSON. `flags` is 0 or STOKER_CACHE_REPAIR.
  std::string verify(uint32_t flags = 0) const {
    return detail::text_of(
        [&](const char **json, stoker_handle *hold) { return stoker_cache_verify(handle_, flags, json, hold); });
  }

  /// Returns how many entries were written.
  size_t export_bundle(const std::string &path, const std::optional<std::string> &category = {}) const {
    size_t count = 0;
    require(stoker_cache_export(handle_, path.c_str(), or_all(category), &count));
    return count;
  }

  /// Returns how many entries were put.
  size_t import_bundle(const std::string &path) const {
    size_t count = 0;
    require(stoker_cache_import(handle_, path.c_str(), &count));
    return count;
  }

 private:
  explicit Cache(Handle handle) noexcept : Handle(std::move(handle)) {}

  static const char *or_all(const std::optional<std::string> &category) noexcept {
    return category ? category->c_str() : nullptr;
  }

  template <class Compute>
  struct Computation {
    Compute &compute;
    std::exception_ptr thrown;

    static stoker_status run(void *user, stoker_handle result) noexcept {
      Computation &self = *static_cast<Computation *>(user);
      auto set = [&](ByteView bytes) { return stoker_cache_set_result(result, bytes.data, bytes.size); };
      return detail::catching([&] { require(set(self.compute())); },
                              [&](const char *message) { self.thrown = std::current_exception(), set(message); });
    }
  };
};

}  // namespace stoker

#endif
