// The subscripts of a tensor.
#ifndef STOKER_INDEX_HPP
#define STOKER_INDEX_HPP

#include "tensor.hpp"

namespace stoker {

/// Python's `start:stop:step`, in which `{}` omits a bound. `Slice()` is `:`, and `Slice({}, {}, -1)` is `::-1`.
struct Slice {
  constexpr Slice() noexcept = default;
  constexpr Slice(std::optional<int64_t> from, std::optional<int64_t> to, int64_t by = 1) noexcept
      : start(from), stop(to), step(by) {}

  std::optional<int64_t> start, stop;
  int64_t step = 1;
};

/// One item of a subscript: a position, a Slice, `new_axis`, `ellipsis`, or a tensor of positions or of booleans.
class Index {
 public:
  constexpr explicit Index(const stoker_index &raw) noexcept : raw_(raw) {}
  Index(const Tensor &tensor) noexcept : raw_{STOKER_INDEX_TENSOR, 0, 0, 0, 0, tensor.get()} {}

  template <class T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int> = 0>
  constexpr Index(T position) noexcept : raw_{STOKER_INDEX_POSITION, 0, static_cast<int64_t>(position), 0, 0, 0} {}

  constexpr Index(const Slice &slice) noexcept
      : raw_{STOKER_INDEX_SLICE, 0, slice.start.value_or(0), slice.stop.value_or(0), slice.step, 0} {
    if (!slice.start) raw_.flags |= STOKER_INDEX_NO_START;
    if (!slice.stop) raw_.flags |= STOKER_INDEX_NO_STOP;
  }

  constexpr const stoker_index &raw() const noexcept { return raw_; }

 private:
  stoker_index raw_;
};

/// Python's `None` and `...` in a subscript.
inline constexpr Index new_axis{stoker_index{STOKER_INDEX_NEW_AXIS, 0, 0, 0, 0, 0}};
inline constexpr Index ellipsis{stoker_index{STOKER_INDEX_ELLIPSIS, 0, 0, 0, 0, 0}};

template <class... Indices>
Tensor Tensor::operator()(const Indices &...indices) const {
  const std::array<stoker_index, sizeof...(Indices)> raw{Index(indices).raw()...};
  Tensor result;
  require(stoker_tensor_index(handle_, raw.data(), raw.size(), &result.handle_));
  return result;
}

inline Tensor Tensor::operator[](const Index &index) const { return (*this)(index); }

}  // namespace stoker

#endif
