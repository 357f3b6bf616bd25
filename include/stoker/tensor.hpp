// Tensors, and lists of them.
#ifndef STOKER_TENSOR_HPP
#define STOKER_TENSOR_HPP

#include <array>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <vector>

#include "array.hpp"
#include "stream.hpp"

namespace stoker {

class Channel;
class Index;

/// An immutable array, whose elements may not have been computed yet. A Channel creates it. A copy shares the elements,
/// and is the same tensor to a tape. arithmetic.hpp has its operators, and ops.hpp a function for each of ONNX's.
///
/// A call that waits for the elements throws if the tensor's operator failed, or one that it depends on. An overload
/// that takes a timeout returns std::nullopt if that passes.
class Tensor : public Handle {
 public:
  using Handle::Handle;

  Tensor() noexcept = default;
  Tensor(Tensor &&) noexcept = default;
  Tensor &operator=(Tensor &&) noexcept = default;
  Tensor &operator=(const Tensor &other) { return *this = Tensor(other); }

  Tensor(const Tensor &other) : Handle() {
    if (other) require(stoker_tensor_share(other.handle_, &handle_));
  }

  /// The channel that it belongs to.
  Channel channel() const;

  /// NumPy's indexing, as in `x[-1]` and `x(ellipsis, Slice(0, 2))`: see stoker_tensor_index.
  Tensor operator[](const Index &index) const;
  template <class... Indices>
  Tensor operator()(const Indices &...indices) const;

  /// Never waits, and neither do `dtype`, `shape` and `device`.
  stoker_tensor_properties properties() const {
    stoker_tensor_properties properties{};
    properties.struct_size = sizeof properties;
    require(stoker_tensor_get_properties(handle_, &properties));
    return properties;
  }

  uint32_t dtype() const { return properties().dtype; }
  std::string device() const { return properties().device.name; }

  std::vector<int64_t> shape() const {
    const stoker_tensor_properties known = properties();
    return std::vector<int64_t>(known.shape, known.shape + known.rank);
  }

  /// The extent of one axis. A negative axis counts from the end.
  int64_t shape(int64_t axis) const {
    const stoker_tensor_properties known = properties();
    const int64_t rank = known.rank;
    if (-rank <= axis && axis < rank) return known.shape[axis < 0 ? axis + rank : axis];
    throw Error(STOKER_E_ARGUMENT, "a tensor of rank " + std::to_string(rank) + " has no axis " + std::to_string(axis));
  }

  /// The elements as text for people, which is what `<<` prints. It waits for them.
  std::string to_string() const {
    return detail::text_of([&](const char **text, stoker_handle *hold) {
      return stoker_tensor_format(handle_, STOKER_FOREVER, text, hold);
    });
  }

  /// The dense elements in host memory, read-only, for as long as this object lives.
  Array value() const & { return *value(forever); }

  [[nodiscard]] std::optional<Array> value(Timeout timeout) const & {
    Array host{};
    if (detail::timed_out(stoker_tensor_value(handle_, timeout.milliseconds(), &host))) return std::nullopt;
    return host;
  }

  /// A copy of the elements, which must be of type T.
  template <class T>
  std::vector<T> to_vector() const {
    const Array host = value_of<T>();
    const T *first = static_cast<const T *>(host.data);
    return std::vector<T>(first, first + host.size / sizeof(T));
  }

  /// The only element, which must be of type T.
  template <class T>
  T item() const {
    const Array host = value_of<T>();
    if (host.size == sizeof(T)) return *static_cast<const T *>(host.data);
    throw Error(STOKER_E_ARGUMENT, "the tensor has " + std::to_string(host.size / sizeof(T)) + " elements, not one");
  }

  /// The dense elements in its device's memory. With a stream, that stream waits for them instead of the caller.
  Array data(const Stream &stream = {}) const & { return *data(stream, forever); }

  [[nodiscard]] std::optional<Array> data(const Stream &stream, Timeout timeout) const & {
    Array data{};
    if (detail::timed_out(stoker_tensor_data(handle_, stream.get(), timeout.milliseconds(), &data)))
      return std::nullopt;
    return data;
  }

  /// Deleted because a temporary Tensor would free its elements at once. Keep it in a variable, or use `to_vector` or
  /// `item`.
  void value(Timeout = forever) const && = delete;
  void data(const Stream & = {}, Timeout = forever) const && = delete;

  /// A DLManagedTensorVersioned, whose deleter the caller must call. It waits as `data` does; a timeout gives nullptr.
  [[nodiscard]] void *to_dlpack(const Stream &stream = {}, Timeout timeout = forever) const {
    void *managed = nullptr;
    detail::timed_out(stoker_tensor_to_dlpack(handle_, stream.get(), timeout.milliseconds(), &managed));
    return managed;
  }

  /// A tensor with the same elements on `device`. They are copied only if they are on another.
  Tensor to(const std::string &device) const {
    Tensor moved;
    require(stoker_tensor_to_device(handle_, detail::null_if_empty(device), &moved.handle_));
    return moved;
  }

 private:
  template <class T>
  Array value_of() const {
    const Array host = value();
    if (host.dtype == dtype_of<T>()) return host;
    const std::string actual = dtype_name(host.dtype), wanted = dtype_name(dtype_of<T>());
    throw Error(STOKER_E_ARGUMENT, "the tensor is " + actual + ", not " + wanted + "; apply Cast to it first");
  }
};

template <class Traits>
std::basic_ostream<char, Traits> &operator<<(std::basic_ostream<char, Traits> &stream, const Tensor &tensor) {
  return stream << (tensor ? tensor.to_string() : "<empty>");
}

/// A view of a call's tensors: a braced list, a vector or an array. `{}`, or any empty Tensor, is an omitted input.
class Tensors {
 public:
  struct Item {
    Item() noexcept = default;
    Item(const Tensor &tensor) noexcept : handle(tensor.get()) {}
    stoker_tensor handle = 0;
  };

  Tensors() noexcept = default;
  Tensors(const std::initializer_list<Item> &list) noexcept : Tensors(list.begin(), list.size()) {}
  Tensors(const std::vector<Item> &list) noexcept : Tensors(list.data(), list.size()) {}
  Tensors(const std::vector<Tensor> &list) noexcept : Tensors(list.data(), list.size()) {}
  template <size_t Count>
  Tensors(const std::array<Tensor, Count> &list) noexcept : Tensors(list.data(), Count) {}

  const stoker_tensor *data() const noexcept { return data_; }
  size_t size() const noexcept { return count_; }

 private:
  template <class T>
  Tensors(const T *first, size_t count) noexcept
      : data_(reinterpret_cast<const stoker_tensor *>(first)), count_(count) {
    static_assert(std::is_standard_layout_v<T> && sizeof(T) == sizeof(stoker_tensor), "each item is only a handle");
  }

  const stoker_tensor *data_ = nullptr;
  size_t count_ = 0;
};

namespace detail {

/// Treats a list of empty Tensors as an array of handles, for a C call to write.
template <class List>
stoker_tensor *handle_array(List &tensors) noexcept {
  return const_cast<stoker_tensor *>(Tensors(tensors).data());
}

}  // namespace detail

}  // namespace stoker

#endif
