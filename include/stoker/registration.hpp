// Operators that the host brings.
#ifndef STOKER_REGISTRATION_HPP
#define STOKER_REGISTRATION_HPP

#include <cstdio>
#include <functional>
#include <memory>

#include "array.hpp"
#include "stream.hpp"

namespace stoker {

/// The arguments of a shape rule or a kernel. They are valid until it returns.
class OpCall : public stoker_op_call {
 public:
  explicit OpCall(const stoker_op_call &call) noexcept : stoker_op_call(call), stream_(call.stream) {}
  ~OpCall() { stream_.detach(); }

  /// The elements of an input, which must be of type T.
  template <class T>
  const T *input(size_t index) const {
    return elements<T>(inputs, input_count, index, "input ");
  }

  template <class T>
  T *output(size_t index) const {
    return elements<T>(outputs, outputs ? output_count : 0, index, "output ");
  }

  /// The stream on which the kernel must queue its work. It is empty if the arrays are in host memory.
  const Stream &device_stream() const noexcept { return stream_; }

 private:
  template <class T>
  static T *elements(const Array *arrays, size_t count, size_t index, const char *what) {
    if (index < count && arrays[index].dtype == dtype_of<T>()) return static_cast<T *>(arrays[index].data);
    throw Error(STOKER_E_ARGUMENT, what + std::to_string(index) + " must be " + dtype_name(dtype_of<T>()));
  }

  Stream stream_;
};

/// As stoker_op_definition. A field that is empty or 0 selects the default. A callback fails by throwing.
struct OpDefinition {
  std::string type{};
  std::function<void(const OpCall &)> kernel{};
  std::function<void(const OpCall &, stoker_op_output *outputs)> shape{};
  size_t input_count = 0;
  size_t output_count = 0;
  uint64_t value_inputs = 0;
  std::string device{};
  /// A Module's handle. The caller still owns it.
  stoker_module module = 0;
  std::string symbol{};
  std::string gradient{};
  uint64_t saved_inputs = 0;
  uint64_t saved_outputs = 0;
};

/// Registers an operator type until it is destroyed. The callbacks outlive it for as long as an Op, pending work or a
/// tape needs them.
class Registration : public Handle {
 public:
  Registration() noexcept = default;

  [[nodiscard]] explicit Registration(OpDefinition definition) {
    auto owned = std::make_unique<OpDefinition>(std::move(definition));
    stoker_op_definition raw{};
    raw.struct_size = sizeof raw;
    raw.type_name = owned->type.c_str();
    raw.input_count = owned->input_count, raw.output_count = owned->output_count;
    if (owned->shape) raw.shape = shape;
    raw.value_inputs = owned->value_inputs;
    if (owned->kernel) raw.kernel = kernel;
    raw.device = detail::null_if_empty(owned->device);
    raw.module = owned->module, raw.symbol = detail::null_if_empty(owned->symbol);
    raw.gradient = detail::null_if_empty(owned->gradient);
    raw.saved_inputs = owned->saved_inputs, raw.saved_outputs = owned->saved_outputs;
    raw.release = destroy;
    raw.user = owned.get();
    require(stoker_op_register(&raw, &handle_));
    static_cast<void>(owned.release());
  }

  /// As Op::revoke, for every type that this class has registered. Their callbacks are then never destroyed.
  static Outcome revoke_all(Timeout timeout = forever) {
    return check(stoker_op_revoke_all(destroy, timeout.milliseconds()));
  }

 private:
  static void destroy(void *user) noexcept { delete static_cast<OpDefinition *>(user); }

  static stoker_status shape(void *user, const stoker_op_call *call, stoker_op_output *outputs) noexcept {
    return catching(*call, [&] { static_cast<OpDefinition *>(user)->shape(OpCall(*call), outputs); });
  }

  static stoker_status kernel(void *user, const stoker_op_call *call) noexcept {
    return catching(*call, [&] { static_cast<OpDefinition *>(user)->kernel(OpCall(*call)); });
  }

  template <class Body>
  static stoker_status catching(const stoker_op_call &call, Body body) noexcept {
    auto report = [&](const char *message) { std::snprintf(call.message, call.message_size, "%s", message); };
    const stoker_status status = detail::catching(body, report);
    // An Error may carry a positive status, such as a timeout, but a kernel may return only STOKER_OK or an error.
    return status > 0 ? STOKER_E_PEER : status;
  }
};

}  // namespace stoker

#endif
