// Channels, which make tensors and apply operators to them.
#ifndef STOKER_CHANNEL_HPP
#define STOKER_CHANNEL_HPP

#include "compile.hpp"
#include "index.hpp"
#include "op.hpp"
#include "operand.hpp"
#include "queue.hpp"
#include "tensor.hpp"

namespace stoker {

/// As stoker_channel_options. A field that is 0 selects the default.
struct ChannelOptions {
  size_t max_pending = 0;
  size_t max_pending_bytes = 0;
  /// The timeout of calls that take none. They throw an Error when it passes.
  Timeout timeout{};
  /// A Stream's handle. The caller still owns it.
  stoker_stream stream = 0;
  uint64_t seed = 0;
};

/// As stoker_tensor_options. A field that is empty or 0 has no effect.
struct TensorOptions {
  uint32_t dtype = 0;
  std::string device{};
  float scale = 0;
  int32_t zero_point = 0;
};

/// Runs operators asynchronously, in order. Any thread may use it. An empty device name is `xpux`.
class Channel : public Handle {
 public:
  Channel() noexcept = default;

  explicit Channel(const std::string &device, const ChannelOptions &options = {}) {
    const auto &[max_pending, max_pending_bytes, timeout, stream, seed] = options;
    const int64_t timeout_ms = detail::limit_ms(timeout);
    const stoker_channel_options raw{sizeof raw, max_pending, max_pending_bytes, timeout_ms, stream, seed};
    require(stoker_channel_create(detail::null_if_empty(device), &raw, &handle_));
  }

  /// Creates a tensor from a copy of an array in host memory.
  Tensor put(const Array &host) const {
    stoker_tensor tensor = 0;
    require(stoker_tensor_put(handle_, &host, &tensor));
    return Tensor(tensor);
  }

  Tensor put(const Array &host, const TensorOptions &options) const {
    const stoker_quantization quantization{sizeof quantization, options.scale, options.zero_point};
    const bool is_quantized = options.scale != 0 || options.zero_point != 0;
    const stoker_tensor_options raw{sizeof raw, detail::null_if_empty(options.device),
                                    is_quantized ? &quantization : nullptr, options.dtype, 0};
    stoker_tensor tensor = 0;
    require(stoker_tensor_put_as(handle_, &host, &raw, &tensor));
    return Tensor(tensor);
  }

  /// As in `put<float>({1, 2, 3, 4}, {2, 2})`.
  template <class T>
  Tensor put(const std::vector<T> &elements, const std::vector<int64_t> &shape) const {
    Array host = array(elements.data(), shape);
    host.size = elements.size() * sizeof(T);
    return put(host);
  }

  /// Creates a 1-D tensor.
  template <class T>
  Tensor put(const std::vector<T> &elements) const {
    const int64_t shape[] = {static_cast<int64_t>(elements.size())};
    return put(array(elements.data(), shape));
  }

  /// A tensor of type T with no dimensions. With float16 or bfloat16 tensors the result has their type, but arithmetic
  /// does not round the number to that first: see STOKER_TENSOR_SCALAR.
  template <class T>
  Tensor scalar(T value) const {
    const Array host{&value, sizeof value, nullptr, 0, dtype_of<T>()};
    const stoker_tensor_options options{sizeof options, nullptr, nullptr, 0, STOKER_TENSOR_SCALAR};
    stoker_tensor tensor = 0;
    require(stoker_tensor_put_as(handle_, &host, &options, &tensor));
    return Tensor(tensor);
  }

  Tensor zeros(const Ints &shape, uint32_t dtype = STOKER_DTYPE_FLOAT32) const { return full(shape, 0, dtype); }
  Tensor ones(const Ints &shape, uint32_t dtype = STOKER_DTYPE_FLOAT32) const { return full(shape, 1, dtype); }

  /// A tensor whose elements are all `value`. Without a dtype it is bool, int64 or float32, as `value` is.
  Tensor full(const Ints &shape, Number value, uint32_t dtype = 0) const {
    return detail::invoke(handle_, "ConstantOfShape", {detail::attribute("value", Number(value, dtype))}, {shape});
  }

  /// Draws from the standard normal distribution, with the channel's random numbers.
  Tensor random_normal(const Ints &shape, uint32_t dtype = STOKER_DTYPE_FLOAT32) const {
    return draw("RandomNormal", shape, dtype);
  }

  /// Draws uniformly from 0 up to 1.
  Tensor random_uniform(const Ints &shape, uint32_t dtype = STOKER_DTYPE_FLOAT32) const {
    return draw("RandomUniform", shape, dtype);
  }

  /// Creates a tensor that reads an array in place. The array must stay valid and unchanged until `release` runs.
  Tensor borrow(const Array &data, std::function<void()> release = {}, const std::string &device = "cpu0") const {
    detail::Release callback(std::move(release));
    stoker_tensor tensor = 0;
    require(stoker_tensor_borrow(handle_, detail::null_if_empty(device), &data, callback.call, callback.user(),
                                 &tensor));
    callback.transfer();
    return Tensor(tensor);
  }

  /// Creates a tensor for each column, without a copy. The slot is reused once they and `batch` are released.
  std::vector<Tensor> from_batch(const HeldBatch &batch) const {
    std::vector<Tensor> tensors(batch.columns().size());
    require(stoker_tensor_from_batch(handle_, batch.get(), detail::handle_array(tensors), tensors.size()));
    return tensors;
  }

  /// Takes ownership of a DLManagedTensorVersioned, unless it throws. `stream` is the one that writes its elements.
  Tensor from_dlpack(void *managed, const Stream &stream = {}) const {
    stoker_tensor tensor = 0;
    require(stoker_tensor_from_dlpack(handle_, managed, stream.get(), &tensor));
    return Tensor(tensor);
  }

  /// Returns the first output before it is computed, as in `apply(add, {a, b})`.
  Tensor apply(const Op &op, Tensors inputs) const {
    stoker_tensor output = 0;
    require(stoker_op_apply(handle_, op.get(), inputs.data(), inputs.size(), &output, 1));
    return Tensor(output);
  }

  /// As in `auto [kept, mask] = apply<2>(dropout, {x})`.
  template <size_t Count>
  std::array<Tensor, Count> apply(const Op &op, Tensors inputs) const {
    std::array<Tensor, Count> outputs;
    require(stoker_op_apply(handle_, op.get(), inputs.data(), inputs.size(), detail::handle_array(outputs), Count));
    return outputs;
  }

  std::vector<Tensor> apply(const Op &op, Tensors inputs, size_t output_count) const {
    std::vector<Tensor> outputs(output_count);
    stoker_tensor *handles = detail::handle_array(outputs);
    require(stoker_op_apply(handle_, op.get(), inputs.data(), inputs.size(), handles, output_count));
    return outputs;
  }

  /// Waits for every operator applied so far. Throws the first failure that reading a tensor has not already thrown.
  Outcome sync(Timeout timeout = forever) const { return check(stoker_channel_sync(handle_, timeout.milliseconds())); }

  /// The state of its random generators after the operators applied so far, as text. It does not wait.
  std::string get_random_state() const {
    return detail::text_of(
        [&](const char **state, stoker_handle *hold) { return stoker_channel_get_random_state(handle_, state, hold); });
  }

  /// Restores a state from any channel's `get_random_state`.
  void set_random_state(const std::string &state) const {
    require(stoker_channel_set_random_state(handle_, state.c_str()));
  }

  /// The stream on which its device's kernels are queued.
  Stream stream() const {
    stoker_stream stream = 0;
    require(stoker_channel_stream(handle_, &stream));
    return Stream(stream);
  }

 private:
  friend Tensor;

  Tensor draw(const char *type, const Ints &shape, uint32_t dtype) const {
    return detail::invoke(handle_, type, {{"shape", Operand(shape).raw()}, detail::attribute("dtype", dtype)}, {});
  }
};

inline Channel Tensor::channel() const {
  Channel channel;
  require(stoker_tensor_channel(handle_, &channel.handle_));
  return channel;
}

}  // namespace stoker

#endif
