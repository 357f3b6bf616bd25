// Compiling once for everyone who shares a cache, and launching kernels.
#ifndef STOKER_COMPILE_HPP
#define STOKER_COMPILE_HPP

#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "handle.hpp"
#include "stream.hpp"

namespace stoker {

namespace detail {

inline std::vector<const char *> pointers(const std::vector<std::string> &texts) {
  std::vector<const char *> list;
  for (const std::string &text : texts) list.push_back(text.c_str());
  return list;
}

}  // namespace detail

/// As stoker_compile_options. An empty field selects the default.
struct CompileOptions {
  std::string path{};
  std::string source{};
  std::string compiler{};
  std::vector<std::string> args{};
  std::string device{};
  /// A Cache's handle. The caller still owns it.
  stoker_cache cache = 0;
  std::string name{};
  std::string root{};
  /// In-memory headers: each one's name and text.
  std::map<std::string, std::string> headers{};
  std::vector<std::string> name_expressions{};
  std::string target{};
  std::string fallback_target{};
  std::vector<std::string> command{};
  std::vector<std::string> version_command{};
  std::vector<std::string> environment{};
  std::optional<Timeout> limit{};
  /// STOKER_COMPILE_*.
  uint64_t flags = 0;
};

namespace detail {

/// A stoker_compile_options that points into a CompileOptions, which must outlive it.
class RawCompileOptions {
 public:
  explicit RawCompileOptions(const CompileOptions &given)
      : args_(pointers(given.args)),
        expressions_(pointers(given.name_expressions)),
        command_(pointers(given.command)),
        version_(pointers(given.version_command)),
        environment_(pointers(given.environment)) {
    for (const auto &[name, text] : given.headers) headers_.push_back({name.c_str(), text.c_str()});
    raw.struct_size = sizeof raw;
    raw.path = null_if_empty(given.path);
    raw.source = null_if_empty(given.source);
    raw.compiler = null_if_empty(given.compiler);
    raw.args = args_.data(), raw.arg_count = args_.size();
    raw.device = null_if_empty(given.device);
    raw.cache = given.cache;
    raw.name = null_if_empty(given.name);
    raw.root = null_if_empty(given.root);
    raw.headers = headers_.data(), raw.header_count = headers_.size();
    raw.name_expressions = expressions_.data(), raw.name_expression_count = expressions_.size();
    raw.target = null_if_empty(given.target);
    raw.fallback_target = null_if_empty(given.fallback_target);
    raw.command = command_.data(), raw.command_count = command_.size();
    raw.version_command = version_.data(), raw.version_command_count = version_.size();
    raw.environment = environment_.data(), raw.environment_count = environment_.size();
    raw.limit_ms = limit_ms(given.limit);
    raw.flags = given.flags;
  }
  RawCompileOptions(const RawCompileOptions &) = delete;

  stoker_compile_options raw{};

 private:
  std::vector<const char *> args_, expressions_, command_, version_, environment_;
  std::vector<stoker_compile_header> headers_;
};

}  // namespace detail

struct Grid {
  std::array<uint32_t, 3> blocks{1, 1, 1};
  std::array<uint32_t, 3> threads{1, 1, 1};
  size_t shared_bytes = 0;
};

/// A function of a device's module. It keeps the module's code loaded.
class Kernel : public Handle {
 public:
  using Handle::Handle;

  /// Queues a launch. A pointer argument is an address in device memory, and anything else is passed by value.
  template <class... Arguments>
  void launch(const Stream &stream, const Grid &grid, const Arguments &...arguments) const {
    const auto &[blocks, threads, shared_bytes] = grid;
    stoker_grid raw{sizeof raw, {blocks[0], blocks[1], blocks[2]}, {threads[0], threads[1], threads[2]}, shared_bytes};
    std::array<stoker_kernel_argument, sizeof...(Arguments)> list{argument(arguments)...};
    require(stoker_kernel_launch(handle_, stream.get(), &raw, list.data(), list.size()));
  }

 private:
  template <class T>
  static stoker_kernel_argument argument(const T &value) noexcept {
    static_assert(std::is_trivially_copyable_v<T>, "a kernel's arguments are plain bytes");
    if constexpr (std::is_pointer_v<T>) return {value, 0};
    else return {&value, sizeof value};
  }
};

/// Compiled code. Its symbols, images and paths are valid as long as it lives. A Kernel may outlive it.
class Module : public Handle {
 public:
  Module() noexcept = default;

  /// Compiles, or finds the build in the cache. It waits without a timeout.
  explicit Module(const CompileOptions &options) {
    detail::RawCompileOptions converted(options);
    require(stoker_compile(&converted.raw, STOKER_FOREVER, &handle_));
  }

  /// Returns std::nullopt if `timeout` passes. The build continues, and repeating the call waits for that same build.
  [[nodiscard]] static std::optional<Module> compile(const CompileOptions &options, Timeout timeout) {
    Module module;
    detail::RawCompileOptions converted(options);
    if (detail::timed_out(stoker_compile(&converted.raw, timeout.milliseconds(), &module.handle_))) return std::nullopt;
    return module;
  }

  /// As in `symbol<int(float)>("f")`.
  template <class T = void>
  T *symbol(const std::string &name) const & {
    void *address = nullptr;
    require(stoker_module_symbol(handle_, name.c_str(), &address));
    return reinterpret_cast<T *>(address);
  }

  /// Deleted because a temporary Module would unload the code at once. Keep the module in a variable.
  template <class T = void>
  T *symbol(const std::string &name) const && = delete;

  Kernel kernel(const std::string &name) const {
    stoker_kernel kernel = 0;
    require(stoker_module_kernel(handle_, name.c_str(), &kernel));
    return Kernel(kernel);
  }

  /// The compiler's output. An empty `target` is the one that suits the hardware, else the first.
  std::string_view image(const std::string &target = {}) const & {
    stoker_array image{};
    require(stoker_module_image(handle_, detail::null_if_empty(target), &image));
    return {static_cast<const char *>(image.data), image.size};
  }

  /// On a temporary Module, returns a copy.
  std::string image(const std::string &target = {}) const && { return std::string(image(target)); }

  /// The path of a file that holds `image`.
  std::string path(const std::string &target = {}) const {
    const char *path = nullptr;
    require(stoker_module_path(handle_, detail::null_if_empty(target), &path));
    return path;
  }
};

}  // namespace stoker

#endif
