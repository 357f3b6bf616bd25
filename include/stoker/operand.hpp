// What the typed functions of ops.hpp take: tensors, numbers and lists.
#ifndef STOKER_OPERAND_HPP
#define STOKER_OPERAND_HPP

#include "tensor.hpp"

namespace stoker {

/// A bool, an integer or a real number. `{}` is none.
class Number {
 public:
  Number() noexcept = default;

  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Number(T value) noexcept {
    if constexpr (std::is_floating_point_v<T>) {
      raw_.kind = STOKER_OPERAND_REAL, raw_.real = static_cast<double>(value);
    } else {
      const uint32_t kind = std::is_signed_v<T> ? STOKER_OPERAND_INT : STOKER_OPERAND_UINT;
      raw_.kind = std::is_same_v<T, bool> ? STOKER_OPERAND_BOOL : kind, raw_.integer = static_cast<int64_t>(value);
    }
  }

  /// With the dtype that it has unless a tensor decides, in place of bool, int64 or float32.
  Number(const Number &value, uint32_t dtype) noexcept : raw_(value.raw_) { raw_.dtype = dtype; }

  const stoker_operand &raw() const noexcept { return raw_; }

 private:
  stoker_operand raw_{};
};

/// A copy of some integers, such as a shape. A short list needs no allocation.
class Ints {
 public:
  Ints() noexcept = default;
  Ints(std::initializer_list<int64_t> list) : Ints(list.begin(), list.size(), 0) {}
  Ints(const std::vector<int64_t> &list) : Ints(list.data(), list.size(), 0) {}

  const int64_t *data() const noexcept { return size_ <= few ? short_ : long_.data(); }
  size_t size() const noexcept { return size_; }

 private:
  static constexpr size_t few = 8;

  Ints(const int64_t *first, size_t size, int) : size_(size) {
    if (size > few) long_.assign(first, first + size);
    for (size_t i = 0; i < size && i < few; i++) short_[i] = first[i];
  }

  int64_t short_[few]{};
  std::vector<int64_t> long_;
  size_t size_ = 0;
};

/// A view of an operator's input: a tensor, a number or a list of numbers. stoker_op_invoke says which dtype a literal
/// takes. `{}`, or an empty Tensor, is an omitted input. It is for parameters, so do not keep one.
class Operand {
 public:
  Operand() noexcept = default;
  Operand(const Number &number) noexcept : raw_(number.raw()) {}

  Operand(const Tensor &tensor) noexcept {
    raw_.kind = tensor ? STOKER_OPERAND_TENSOR : STOKER_OPERAND_NONE, raw_.tensor = tensor.get();
  }

  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(T number) noexcept : Operand(Number(number)) {}

  Operand(const Ints &list) noexcept { view(list.data(), list.size()); }
  Operand(const std::initializer_list<int64_t> &list) noexcept { view(list.begin(), list.size()); }

  template <class T, std::enable_if_t<std::is_floating_point_v<T>, int> = 0>
  Operand(const std::initializer_list<T> &list) noexcept {
    view(list.begin(), list.size());
  }

  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(const std::vector<T> &list) noexcept {
    view(list.data(), list.size());
  }

  const stoker_operand &raw() const noexcept { return raw_; }

 private:
  template <class T>
  void view(const T *first, size_t count) noexcept {
    raw_.kind = STOKER_OPERAND_LIST, raw_.dtype = dtype_of<T>(), raw_.data = first, raw_.count = count;
  }

  stoker_operand raw_{};
};

/// Any number of an operator's inputs: a braced list of operands, or a vector or an array of tensors. It owns none.
class Operands {
 public:
  Operands(std::initializer_list<Operand> list) : items_(list) {}
  Operands(const std::vector<Tensor> &list) : items_(list.begin(), list.end()) {}
  template <size_t Count>
  Operands(const std::array<Tensor, Count> &list) : items_(list.begin(), list.end()) {}

  /// These, after some others.
  std::vector<Operand> after(std::initializer_list<Operand> first) && {
    items_.insert(items_.begin(), first);
    return std::move(items_);
  }

 private:
  std::vector<Operand> items_;
};

/// An operator's first `Count` outputs: a Tensor, or an array of them.
template <size_t Count>
using Outputs = std::conditional_t<Count == 1, Tensor, std::array<Tensor, Count>>;

namespace detail {

/// An attribute that is empty or absent has its default. So has a dtype of 0.
inline stoker_attribute attribute(const char *name, const Number &value) noexcept { return {name, value.raw()}; }

template <class T>
stoker_attribute attribute(const char *name, const std::optional<T> &value) noexcept {
  return {name, value ? Number(*value).raw() : stoker_operand{}};
}

inline stoker_attribute attribute(const char *name, uint32_t dtype) noexcept {
  return {name, dtype != 0 ? Number(dtype).raw() : stoker_operand{}};
}

inline stoker_attribute attribute(const char *name, const Ints &list) noexcept {
  return {name, list.size() != 0 ? Operand(list).raw() : stoker_operand{}};
}

inline stoker_attribute attribute(const char *name, const std::vector<double> &list) noexcept {
  return {name, !list.empty() ? Operand(list).raw() : stoker_operand{}};
}

inline stoker_attribute attribute(const char *name, const std::string &text) noexcept {
  const uint32_t kind = text.empty() ? STOKER_OPERAND_NONE : STOKER_OPERAND_TEXT;
  return {name, {kind, 0, 0, 0, 0, text.data(), text.size()}};
}

inline stoker_attribute attribute(const char *name, const std::vector<const char *> &texts) noexcept {
  const uint32_t kind = texts.empty() ? STOKER_OPERAND_NONE : STOKER_OPERAND_TEXTS;
  return {name, {kind, 0, 0, 0, 0, texts.data(), texts.size()}};
}

using Attributes = std::initializer_list<stoker_attribute>;

/// A view of a braced list or a vector of operands.
struct Inputs {
  Inputs(const std::initializer_list<Operand> &list) noexcept { view(list.begin(), list.size()); }
  Inputs(const std::vector<Operand> &list) noexcept { view(list.data(), list.size()); }

  void view(const Operand *first, size_t size) noexcept {
    static_assert(std::is_standard_layout_v<Operand> && sizeof(Operand) == sizeof(stoker_operand));
    data = reinterpret_cast<const stoker_operand *>(first), count = size;
  }

  const stoker_operand *data;
  size_t count;
};

template <size_t Count = 1>
Outputs<Count> invoke(stoker_channel channel, const char *type, Attributes attributes, Inputs inputs) {
  std::array<Tensor, Count> outputs;
  require(stoker_op_invoke(channel, type, attributes.begin(), attributes.size(), inputs.data, inputs.count,
                           handle_array(outputs), Count));
  if constexpr (Count == 1) {
    return std::move(outputs[0]);
  } else {
    return outputs;
  }
}

inline std::vector<Tensor> invoke(stoker_channel channel, const char *type, Attributes attributes, Inputs inputs,
                                  size_t count) {
  std::vector<Tensor> outputs(count);
  require(stoker_op_invoke(channel, type, attributes.begin(), attributes.size(), inputs.data, inputs.count,
                           handle_array(outputs), count));
  return outputs;
}

}  // namespace detail

}  // namespace stoker

#endif
