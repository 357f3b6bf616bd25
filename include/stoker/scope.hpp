// Scopes of named tensors, and their checkpoints.
#ifndef STOKER_SCOPE_HPP
#define STOKER_SCOPE_HPP

#include "channel.hpp"
#include "named_tensors.hpp"

namespace stoker {

/// As stoker_load_options.
struct LoadOptions {
  /// The tensors to load, by default all.
  std::optional<std::vector<std::string>> names{};
  /// See STOKER_LOAD_MAP.
  bool map = false;
};

/// A map from names to the tensors of one channel. Every `flags` is 0 or STOKER_SCOPE_LOCAL.
class Scope : public Handle {
 public:
  Scope() noexcept = default;
  explicit Scope(const Channel &channel) { require(stoker_scope_create(channel.get(), &handle_)); }

  using Handle::get;

  /// An empty scope that sees this one's names.
  Scope child() const {
    Scope child;
    require(stoker_scope_create_child(handle_, &child.handle_));
    return child;
  }

  void set(const std::string &name, const Tensor &tensor) const {
    require(stoker_scope_set(handle_, name.c_str(), tensor.get()));
  }

  /// Looks up a name in this scope and then in its ancestors. Returns an empty Tensor if none has it.
  Tensor get(const std::string &name, uint32_t flags = 0) const {
    stoker_tensor tensor = 0;
    return check(stoker_scope_get(handle_, name.c_str(), flags, &tensor)) == Outcome::ok ? Tensor(tensor) : Tensor();
  }

  /// As `get`, but throws if there is none.
  Tensor at(const std::string &name, uint32_t flags = 0) const {
    if (Tensor tensor = get(name, flags)) return tensor;
    throw Error(STOKER_E_NOT_FOUND, "the scope has no tensor \"" + name + "\"");
  }

  /// Removes a name from this scope, and returns whether it was there.
  bool remove(const std::string &name) const {
    return check(stoker_scope_remove(handle_, name.c_str())) == Outcome::ok;
  }

  void rename(const std::string &name, const std::string &new_name) const {
    require(stoker_scope_rename(handle_, name.c_str(), new_name.c_str()));
  }

  /// The names, sorted.
  std::vector<std::string> names(uint32_t flags = 0) const {
    return detail::texts_of(stoker_scope_names, handle_, flags);
  }

  /// Every tensor, as in `model.run(channel, scope.tensors().with({{"x", x}}))`.
  NamedTensors tensors(uint32_t flags = 0) const {
    NamedTensors all;
    for (const std::string &name : names(flags))
      if (Tensor tensor = get(name, flags)) all.emplace_hint(all.end(), name, std::move(tensor));
    return all;
  }

  /// The names, as a sorted JSON array.
  std::string list(uint32_t flags = 0) const {
    return detail::text_of(
        [&](const char **json, stoker_handle *hold) { return stoker_scope_list(handle_, flags, json, hold); });
  }

  /// Sets text that is saved in checkpoints, or with `std::nullopt` removes the key from this scope.
  void set_metadata(const std::string &key, const std::optional<std::string> &value) const {
    if (value && value->find('\0') != std::string::npos)
      throw Error(STOKER_E_ARGUMENT, "the metadata \"" + key + "\" has a NUL, which its text cannot hold");
    require(stoker_scope_set_metadata(handle_, key.c_str(), value ? value->c_str() : nullptr));
  }

  /// Looks up a key in the metadata of this scope and then of its ancestors.
  std::optional<std::string> get_metadata(const std::string &key, uint32_t flags = 0) const {
    const char *value = nullptr;
    stoker_handle hold = 0;
    if (check(stoker_scope_get_metadata(handle_, key.c_str(), flags, &value, &hold)) == Outcome::miss)
      return std::nullopt;
    const Handle owner(hold);
    return value;
  }

  /// The keys of the metadata, sorted.
  std::vector<std::string> metadata_keys(uint32_t flags = 0) const {
    return detail::texts_of(stoker_scope_metadata_keys, handle_, flags);
  }

  /// The metadata, as a JSON object.
  std::string list_metadata(uint32_t flags = 0) const {
    return detail::text_of(
        [&](const char **json, stoker_handle *hold) { return stoker_scope_list_metadata(handle_, flags, json, hold); });
  }

  /// Writes a safetensors file, which replaces any old one atomically. A timeout is thrown as an Error.
  void save(const std::string &path, uint32_t flags = 0, Timeout timeout = forever) const {
    require(stoker_scope_save(handle_, path.c_str(), flags, timeout.milliseconds()));
  }

  /// Sets every tensor and the metadata of a safetensors file, or of the shards that an index or a folder has. If it
  /// throws, it has set nothing.
  void load(const std::string &path) const { require(stoker_scope_load(handle_, path.c_str())); }

  void load(const std::string &path, const LoadOptions &options) const {
    std::vector<const char *> names;
    if (options.names)
      for (const std::string &name : *options.names) names.push_back(name.c_str());
    const size_t count = names.size();
    // An empty vector's data may be NULL, which would mean every name.
    names.push_back(nullptr);
    const uint32_t flags = options.map ? STOKER_LOAD_MAP : 0;
    const stoker_load_options raw{sizeof raw, options.names ? names.data() : nullptr, count, flags, 0};
    require(stoker_scope_load_with(handle_, path.c_str(), &raw));
  }
};

/// The sorted names of a checkpoint's tensors, without loading any.
inline std::vector<std::string> checkpoint_names(const std::string &path) {
  return detail::texts_of(stoker_checkpoint_names, path.c_str());
}

}  // namespace stoker

#endif
