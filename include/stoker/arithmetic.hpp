// C++'s operators for tensors. They apply ONNX's, so `/` truncates integers. Either side may be a number, which takes
// the tensor's dtype: see stoker_dtype_of_number.
#ifndef STOKER_ARITHMETIC_HPP
#define STOKER_ARITHMETIC_HPP

#include "operand.hpp"

namespace stoker {

/// The boolean tensor that a comparison gives. As a condition, as in `if (loss < 0.1)`, it waits for its only element,
/// and throws if it has several. Any other Tensor is true unless it is empty.
class Mask : public Tensor {
 public:
  explicit Mask(Tensor tensor) noexcept : Tensor(std::move(tensor)) {}
  explicit operator bool() const { return item<bool>(); }
};

// A program's own operators for tensors win over these, which need a conversion or are templates.
#define STOKER_OPERATOR(Result, symbol, type)                        \
  inline Result operator symbol(const Tensor &a, const Operand &b) { \
    return Result(detail::invoke(0, type, {}, {a, b}));              \
  }                                                                  \
  inline Result operator symbol(const Number &a, const Tensor &b) {  \
    return Result(detail::invoke(0, type, {}, {a, b}));              \
  }

STOKER_OPERATOR(Tensor, +, "Add")
STOKER_OPERATOR(Tensor, -, "Sub")
STOKER_OPERATOR(Tensor, *, "Mul")
STOKER_OPERATOR(Tensor, /, "Div")
STOKER_OPERATOR(Mask, ==, "Equal")
STOKER_OPERATOR(Mask, <, "Less")
STOKER_OPERATOR(Mask, <=, "LessOrEqual")
STOKER_OPERATOR(Mask, >, "Greater")
STOKER_OPERATOR(Mask, >=, "GreaterOrEqual")
STOKER_OPERATOR(Mask, &, "And")
STOKER_OPERATOR(Mask, |, "Or")
STOKER_OPERATOR(Mask, ^, "Xor")

#undef STOKER_OPERATOR

template <class = void>
Tensor operator-(const Tensor &x) {
  return detail::invoke(0, "Neg", {}, {x});
}

/// Negates each boolean. `!x` does not: it converts `x` to one condition first.
template <class = void>
Mask operator~(const Tensor &x) {
  return Mask(detail::invoke(0, "Not", {}, {x}));
}

// In C++20, two tensors would otherwise match equally well with their sides swapped.
template <class = void>
Mask operator==(const Tensor &a, const Tensor &b) {
  return a == Operand(b);
}

template <class = void>
Mask operator!=(const Tensor &a, const Tensor &b) {
  return ~(a == b);
}

inline Mask operator!=(const Tensor &a, const Operand &b) { return ~(a == b); }
inline Mask operator!=(const Number &a, const Tensor &b) { return ~(a == b); }

/// These give the variable a new tensor. Copies of the old one do not change.
inline Tensor &operator+=(Tensor &a, const Operand &b) { return a = a + b; }
inline Tensor &operator-=(Tensor &a, const Operand &b) { return a = a - b; }
inline Tensor &operator*=(Tensor &a, const Operand &b) { return a = a * b; }
inline Tensor &operator/=(Tensor &a, const Operand &b) { return a = a / b; }

}  // namespace stoker

#endif
