// Operators, and their backward graphs.
#ifndef STOKER_OP_HPP
#define STOKER_OP_HPP

#include <functional>
#include <optional>
#include <vector>

#include "array.hpp"

namespace stoker {

struct BackwardGraph;

/// A type of operator with its attributes. Make it once, and apply it on any channel.
class Op : public Handle {
 public:
  Op() noexcept = default;

  /// As in `Op("Conv", R"({"strides": [2, 2]})")`.
  explicit Op(const std::string &type, const std::string &attributes = {}) {
    require(stoker_op_create(type.c_str(), detail::null_if_empty(attributes), &handle_));
  }

  /// Every type with its attributes, dtypes and devices, as JSON.
  static std::string list() { return detail::text_of(stoker_op_list); }

  /// The types that have run as their decomposition, as JSON.
  static std::string list_decomposed() { return detail::text_of(stoker_op_list_decomposed); }
  static void clear_decomposed() { require(stoker_op_clear_decomposed()); }

  std::string type() const {
    const char *type = nullptr;
    require(stoker_op_type(handle_, &type));
    return type;
  }

  uint64_t hash() const {
    uint64_t hash = 0;
    require(stoker_op_hash(handle_, &hash));
    return hash;
  }

  bool operator==(const Op &other) const {
    uint32_t equal = 0;
    require(stoker_op_equal(handle_, other.handle_, &equal));
    return equal != 0;
  }

  bool operator!=(const Op &other) const { return !(*this == other); }

  /// Disables the callbacks of its registered type, and waits for those that are running.
  Outcome revoke(Timeout timeout = forever) const { return check(stoker_op_revoke(handle_, timeout.milliseconds())); }

  /// Returns std::nullopt if no input gets a gradient. An input needs data only if its elements determine a shape.
  std::optional<BackwardGraph> backward_graph(const std::vector<Array> &inputs, const std::vector<bool> &needs_gradient,
                                              const std::vector<bool> &has_gradient = {true}) const;
};

/// `op` takes the saved inputs, the saved outputs and the saved gradients of outputs, in that order. It gives an
/// output for each input that gets a gradient.
struct BackwardGraph {
  Op op;
  std::vector<bool> saved_inputs, saved_outputs, saved_gradients, gets_gradient;
};

inline std::optional<BackwardGraph> Op::backward_graph(const std::vector<Array> &inputs,
                                                       const std::vector<bool> &needs_gradient,
                                                       const std::vector<bool> &has_gradient) const {
  if (needs_gradient.size() != inputs.size())
    throw Error(STOKER_E_ARGUMENT, "a backward graph's needs_gradient must have an item for each input");
  const std::vector<uint8_t> needs(needs_gradient.begin(), needs_gradient.end());
  const std::vector<uint8_t> has(has_gradient.begin(), has_gradient.end());
  std::vector<uint8_t> saved(needs.size() + 2 * has.size()), gets(needs.size());
  BackwardGraph graph;
  const stoker_status status = stoker_op_backward_graph(handle_, inputs.data(), needs.data(), needs.size(), has.data(),
                                                        has.size(), &graph.op.handle_, saved.data(), gets.data());
  if (check(status) == Outcome::miss) return std::nullopt;
  uint8_t *outputs = saved.data() + needs.size(), *gradients = outputs + has.size();
  graph.saved_inputs.assign(saved.data(), outputs);
  graph.saved_outputs.assign(outputs, gradients);
  graph.saved_gradients.assign(gradients, gradients + has.size());
  graph.gets_gradient.assign(gets.begin(), gets.end());
  return graph;
}

}  // namespace stoker

template <>
struct std::hash<stoker::Op> {
  size_t operator()(const stoker::Op &op) const { return static_cast<size_t>(op.hash()); }
};

#endif
