// ONNX models.
#ifndef STOKER_MODEL_HPP
#define STOKER_MODEL_HPP

#include "channel.hpp"
#include "named_tensors.hpp"

namespace stoker {

/// As stoker_model_options.
struct ModelOptions {
  std::string folder{};
  uint64_t flags = 0;
};

/// As stoker_value_info. A symbolic extent is -1.
struct ValueInfo {
  std::string name;
  uint32_t dtype;
  std::vector<int64_t> shape;
  std::vector<std::string> axis_names;
  uint32_t flags;
};

/// A list of tensors, which some models take or give.
class Sequence : public Handle {
 public:
  using Handle::Handle;
  explicit Sequence(const std::vector<Tensor> &tensors) {
    require(stoker_sequence_create(Tensors(tensors).data(), tensors.size(), &handle_));
  }

  std::vector<Tensor> tensors() const {
    std::vector<Tensor> tensors;
    for (stoker_tensor next = 0; check(stoker_sequence_get(handle_, tensors.size(), &next)) == Outcome::ok;)
      tensors.emplace_back(next);
    return tensors;
  }
};

/// A graph with its weights. Several threads may run it at once, each on a channel of its own.
class Model : public Handle {
 public:
  Model() noexcept = default;

  /// Loads an ONNX file.
  explicit Model(const std::string &path, const ModelOptions &options = {}) {
    const stoker_model_options raw{sizeof raw, detail::null_if_empty(options.folder), options.flags};
    require(stoker_model_load(path.c_str(), &raw, &handle_));
  }

  /// Loads the bytes of an ONNX file.
  static Model from_bytes(std::string_view bytes, const ModelOptions &options = {}) {
    const stoker_model_options raw{sizeof raw, detail::null_if_empty(options.folder), options.flags};
    Model model;
    require(stoker_model_load_bytes(bytes.data(), bytes.size(), &raw, &model.handle_));
    return model;
  }

  std::vector<ValueInfo> inputs() const { return list(STOKER_MODEL_INPUTS); }
  std::vector<ValueInfo> outputs() const { return list(STOKER_MODEL_OUTPUTS); }
  std::vector<ValueInfo> weights() const { return list(STOKER_MODEL_WEIGHTS); }

  /// The names of the weights that look trainable: see STOKER_VALUE_PARAMETER.
  std::vector<std::string> parameters() const {
    std::vector<std::string> names;
    for (const ValueInfo &weight : weights())
      if (weight.flags & STOKER_VALUE_PARAMETER) names.push_back(weight.name);
    return names;
  }

  /// A weight as the file has it. A tape that watches it sees the runs on that channel use it.
  Tensor weight(const Channel &channel, const std::string &name) const {
    stoker_tensor tensor = 0;
    require(stoker_model_get_weight(handle_, channel.get(), name.c_str(), &tensor));
    return Tensor(tensor);
  }

  /// Returns the outputs before they are computed, as in `run(channel, {{"x", x}}).at("y")`.
  ///
  /// `inputs` may also replace weights for this run. A timeout is thrown as an Error.
  NamedTensors run(const Channel &channel, const NamedTensors &inputs, Timeout timeout = forever) const {
    std::map<std::string, stoker_handle> handles;
    for (const auto &[name, tensor] : inputs) handles.emplace_hint(handles.end(), name, tensor.get());
    NamedTensors outputs;
    for (auto &[name, output] : run_values(channel, handles, timeout)) outputs.emplace(name, Tensor(output.detach()));
    return outputs;
  }

  /// As `run`, for a model with sequences. Each handle is a Tensor's or a Sequence's, or 0 for an absent optional.
  std::map<std::string, Handle> run_values(const Channel &channel, const std::map<std::string, stoker_handle> &inputs,
                                           Timeout timeout = forever) const {
    std::vector<const char *> names;
    std::vector<stoker_handle> values;
    for (const auto &[name, value] : inputs) names.push_back(name.c_str()), values.push_back(value);
    std::vector<Tensor> results(count(STOKER_MODEL_OUTPUTS));
    require(stoker_model_run(handle_, channel.get(), names.data(), values.data(), values.size(), timeout.milliseconds(),
                             detail::handle_array(results), results.size()));
    std::map<std::string, Handle> outputs;
    for (size_t index = 0; index < results.size(); index++)
      outputs.emplace(info(STOKER_MODEL_OUTPUTS, index).name, Handle(results[index].detach()));
    return outputs;
  }

 private:
  size_t count(uint32_t list) const {
    size_t count = 0;
    require(stoker_model_count(handle_, list, &count));
    return count;
  }

  stoker_value_info info(uint32_t list, size_t index) const {
    stoker_value_info info{};
    info.struct_size = sizeof info;
    require(stoker_model_get_info(handle_, list, index, &info));
    return info;
  }

  std::vector<ValueInfo> list(uint32_t list) const {
    std::vector<ValueInfo> values;
    for (size_t index = 0, end = count(list); index < end; index++) {
      const stoker_value_info it = info(list, index);
      values.push_back(
          {it.name, it.dtype, {it.shape, it.shape + it.rank}, {it.axis_names, it.axis_names + it.rank}, it.flags});
    }
    return values;
  }
};

}  // namespace stoker

#endif
