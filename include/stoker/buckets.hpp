// Gradients packed into a few buffers, for a collective library.
#ifndef STOKER_BUCKETS_HPP
#define STOKER_BUCKETS_HPP

#include "channel.hpp"

namespace stoker {

/// Copies of some tensors, packed into flat buffers of one dtype each.
class Buckets : public Handle {
 public:
  Buckets() noexcept = default;

  /// Queues the packing: see stoker_buckets_pack. A limit of 0 selects the default.
  Buckets(const Channel &channel, Tensors tensors, size_t max_bytes = 0, size_t max_count = 0)
      : tensor_count_(tensors.size()) {
    require(stoker_buckets_pack(channel.get(), tensors.data(), tensors.size(), max_bytes, max_count, &handle_, &size_));
  }

  /// How many buckets there are.
  size_t size() const noexcept { return size_; }

  /// One bucket in its device's memory, which the caller may overwrite until `unpack`. It waits as Tensor::data does.
  Array data(size_t index, const Stream &stream = {}) const { return *data(index, stream, forever); }

  [[nodiscard]] std::optional<Array> data(size_t index, const Stream &stream, Timeout timeout) const {
    Array data{};
    if (detail::timed_out(stoker_buckets_data(handle_, index, stream.get(), timeout.milliseconds(), &data)))
      return std::nullopt;
    return data;
  }

  /// Returns tensors with the buckets' contents. Operators on them wait for the work queued so far on `stream`.
  std::vector<Tensor> unpack(const Stream &stream = {}) const {
    std::vector<Tensor> tensors(tensor_count_);
    require(stoker_buckets_unpack(handle_, stream.get(), detail::handle_array(tensors), tensors.size()));
    return tensors;
  }

 private:
  size_t size_ = 0, tensor_count_ = 0;
};

}  // namespace stoker

#endif
