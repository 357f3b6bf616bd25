// Views of arrays, and their element types.
#ifndef STOKER_ARRAY_HPP
#define STOKER_ARRAY_HPP

#include <optional>
#include <string_view>
#include <type_traits>

#include "handle.hpp"

namespace stoker {

/// A view of an array. It owns neither its data nor its shape.
using Array = stoker_array;

/// A view of a key or a value, made from text, a pointer and a size, or any contiguous container. It owns nothing.
struct ByteView {
  ByteView(const void *data, size_t size) noexcept : data(data), size(size) {}
  ByteView(const char *text) noexcept : ByteView(std::string_view(text ? text : "")) {}
  /// A char array could be text or raw bytes, so pass `std::string_view(buffer)` or `{buffer, size}` instead.
  template <size_t Size>
  ByteView(char (&buffer)[Size]) = delete;
  template <class Container,
            class Element = std::remove_pointer_t<decltype(std::declval<const Container &>().data())>>
  ByteView(const Container &items) noexcept : data(items.data()), size(items.size() * sizeof(*items.data())) {
    static_assert(std::is_void_v<Element> || std::is_trivially_copyable_v<Element>, "the items are not plain bytes");
  }

  const void *data;
  size_t size;
};

/// The dtype of a C++ arithmetic type.
template <class T>
constexpr uint32_t dtype_of() noexcept {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "this type has no dtype");
  constexpr uint32_t ints[] = {STOKER_DTYPE_INT8, STOKER_DTYPE_INT16, STOKER_DTYPE_INT32, STOKER_DTYPE_INT64};
  constexpr uint32_t uints[] = {STOKER_DTYPE_UINT8, STOKER_DTYPE_UINT16, STOKER_DTYPE_UINT32, STOKER_DTYPE_UINT64};
  constexpr int width = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return STOKER_DTYPE_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? STOKER_DTYPE_FLOAT32 : STOKER_DTYPE_FLOAT64;
  return std::is_signed_v<T> ? ints[width] : uints[width];
}

/// A view of plain bytes.
inline Array bytes(const void *data, size_t size) noexcept {
  return {const_cast<void *>(data), size, nullptr, 0, STOKER_DTYPE_BYTES};
}

/// A view of typed elements. `shape` is any contiguous container of int64_t, and must outlive the view.
template <class T, class Shape>
Array array(const T *data, const Shape &shape) noexcept {
  size_t size = sizeof(T);
  for (int64_t extent : shape) size *= static_cast<size_t>(extent);
  return {const_cast<T *>(data), size, std::data(shape), static_cast<uint32_t>(std::size(shape)), dtype_of<T>()};
}

inline size_t dtype_size(uint32_t dtype) {
  size_t size = 0;
  require(stoker_dtype_size(dtype, &size));
  return size;
}

inline const char *dtype_name(uint32_t dtype) {
  const char *name = nullptr;
  require(stoker_dtype_name(dtype, &name));
  return name;
}

inline uint32_t dtype_parse(const std::string &name) {
  uint32_t dtype = 0;
  require(stoker_dtype_parse(name.c_str(), &dtype));
  return dtype;
}

/// The dtype in which an operator computes when its inputs have these two.
inline uint32_t dtype_promote(uint32_t a, uint32_t b) {
  uint32_t dtype = 0;
  require(stoker_dtype_promote(a, b, &dtype));
  return dtype;
}

/// The scale and zero point of a quantised integer dtype.
inline stoker_quantization quantization(float scale, int32_t zero_point = 0) noexcept {
  return {sizeof(stoker_quantization), scale, zero_point};
}

/// Serialises a type to bytes that mean the same on every machine.
inline std::string dtype_serialize(uint32_t dtype, const std::optional<stoker_quantization> &quantized = {}) {
  std::string serialized(STOKER_SERIALIZED_DTYPE_SIZE, '\0');
  require(stoker_dtype_serialize(dtype, quantized ? &*quantized : nullptr, serialized.data(), serialized.size()));
  return serialized;
}

inline std::pair<uint32_t, std::optional<stoker_quantization>> dtype_deserialize(const std::string &serialized) {
  uint32_t dtype = 0;
  stoker_quantization quantized = quantization(0);
  require(stoker_dtype_deserialize(serialized.data(), serialized.size(), &dtype, &quantized));
  if (quantized.scale > 0) return {dtype, quantized};
  return {dtype, std::nullopt};
}

}  // namespace stoker

#endif
