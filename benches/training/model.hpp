// Layers and optimisers over Stoker's C++ interface. stoker_model.py has the same ones.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include <stoker.hpp>

namespace training {

using stoker::Op;
using stoker::Tensor;
using Shape = std::vector<int64_t>;
using Layer = std::function<Tensor(const Tensor &)>;

constexpr float learning_rate = 1e-4f;

inline int64_t elements(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

// An attribute in JSON that is a list of `count` equal numbers.
inline std::string repeated(const std::string &name, int value, int count) {
  std::string text = '"' + name + "\": [" + std::to_string(value);
  while (--count) text += ", " + std::to_string(value);
  return text + "]";
}

// Makes layers, which refer to it, and owns their parameters.
class Model {
 public:
  Model() = default;
  Model(const Model &) = delete;

  Tensor uniform(const Shape &shape, double bound) {
    std::vector<float> values(elements(shape));
    for (float &value : values) value = (float(random_() % (1 << 24)) - (1 << 23)) * float(bound / (1 << 23));
    return channel.put(values, shape);
  }

  Tensor integers(const Shape &shape, int limit) {
    std::vector<int64_t> values(elements(shape));
    for (int64_t &value : values) value = random_() % limit;
    return channel.put(values, shape);
  }

  Tensor full(const Shape &shape, float value) const {
    return channel.put(std::vector<float>(elements(shape), value), shape);
  }

  // Applies an operator to the layer's input and to the parameters with these indices.
  Layer layer(const std::string &type, const std::string &attributes = {}, std::vector<size_t> indices = {}) {
    return [this, indices, op = std::make_shared<Op>(type, attributes)](const Tensor &x) {
      std::vector<stoker::Tensors::Item> inputs{x};
      for (size_t index : indices) inputs.emplace_back(parameters[index]);
      return channel.apply(*op, inputs);
    };
  }

  Layer conv(int inputs, int outputs, int size, int stride, int groups) {
    const std::string attributes = "{" + repeated("strides", stride, 2) + ", " + repeated("pads", size / 2, 4) +
                                   ", \"group\": " + std::to_string(groups) + "}";
    // The first layer's input needs no gradient.
    const int products = parameters.empty() ? 2 : 3;
    return counted(layer("Conv", attributes, {weight({outputs, inputs / groups, size, size})}),
                   inputs / groups * size * size, products);
  }

  Layer batch_norm(int channels) {
    const size_t scale = parameter(full({channels}, 1)), bias = parameter(full({channels}, 0));
    auto op = std::make_shared<Op>("BatchNormalization", R"({"training_mode": 1})");
    auto mean = std::make_shared<Tensor>(full({channels}, 0)), variance = std::make_shared<Tensor>(full({channels}, 1));
    return [this, op, scale, bias, mean, variance](const Tensor &x) {
      auto outputs = channel.apply<3>(*op, {x, parameters[scale], parameters[bias], *mean, *variance});
      *mean = std::move(outputs[1]);
      *variance = std::move(outputs[2]);
      return std::move(outputs[0]);
    };
  }

  Layer layer_norm(int width) {
    return layer("LayerNormalization", {}, {parameter(full({width}, 1)), parameter(full({width}, 0))});
  }

  Layer linear(int inputs, int outputs) {
    const size_t weights = weight({outputs, inputs}), bias = parameter(full({outputs}, 0));
    return counted(layer("Gemm", R"({"transB": 1})", {weights, bias}), inputs);
  }

  // Halves the height and the width.
  Layer max_pool(int size) {
    return layer("MaxPool", "{" + repeated("kernel_shape", size, 2) + ", " + repeated("strides", 2, 2) + ", " +
                                repeated("pads", (size - 1) / 2, 4) + "}");
  }

  Layer relu6() {
    auto low = std::make_shared<Tensor>(channel.scalar(0.0f)), high = std::make_shared<Tensor>(channel.scalar(6.0f));
    return [this, low, high, op = std::make_shared<Op>("Clip")](const Tensor &x) {
      return channel.apply(*op, {x, *low, *high});
    };
  }

  // From tokens [batch, context] to [batch * context, width], with learnt positions added.
  Layer embedding(int vocabulary, int context, int width) {
    const size_t table = weight({vocabulary, width});
    const Layer add_positions = layer("Add", {}, {weight({context, width})}), rows = layer("Flatten", R"({"axis": 2})");
    return [this, table, add_positions, rows, gather = std::make_shared<Op>("Gather")](const Tensor &tokens) {
      return rows(add_positions(channel.apply(*gather, {parameters[table], tokens})));
    };
  }

  // Causal attention, from queries, keys and values [batch * context, 3 * width] to [batch * context, width].
  Layer attention(int context, int width, int heads) {
    const std::string shape = std::to_string(context) + ", " + std::to_string(3 * width), count = std::to_string(heads);
    const Layer sequences = layer("Reshape", R"({"shape": [-1, )" + shape + "]}");
    const Layer rows = layer("Flatten", R"({"axis": 2})");
    auto split = std::make_shared<Op>("Split", R"({"axis": 2})");
    auto attend = std::make_shared<Op>(
        "Attention", R"({"is_causal": 1, "q_num_heads": )" + count + R"(, "kv_num_heads": )" + count + "}");
    // There are two matrix products, and the mask leaves half of each.
    return counted([this, sequences, rows, split, attend](const Tensor &x) {
      return rows(channel.apply(*attend, channel.apply<3>(*split, {sequences(x)})));
    }, context);
  }

  Layer residual(Layer branch, Layer shortcut = {}) {
    return [this, branch, shortcut, add = std::make_shared<Op>("Add")](const Tensor &x) {
      const Tensor y = branch(x);
      return shortcut ? channel.apply(*add, {y, shortcut(x)}) : channel.apply(*add, {y, x});
    };
  }

  const stoker::Channel channel{"cpu"};
  std::vector<Tensor> parameters;
  // Of the layers applied so far and their backward passes, as direct convolutions and matrix products would need.
  double flops = 0;

 private:
  size_t parameter(Tensor value) {
    parameters.push_back(std::move(value));
    return parameters.size() - 1;
  }

  size_t weight(const Shape &shape) { return parameter(uniform(shape, 1 / std::sqrt(elements(shape) / shape[0]))); }

  // Each element of the layer's output is a sum of `depth` terms. The forward pass and each gradient is a product.
  Layer counted(Layer layer, int depth, int products = 3) {
    return [this, layer, depth, products](const Tensor &x) {
      Tensor y = layer(x);
      flops += 2.0 * products * depth * elements(y.shape());
      return y;
    };
  }

  std::mt19937 random_{0};
};

// Adam, or else SGD with momentum.
class Optimizer {
 public:
  Optimizer(Model &model, bool adam)
      : model_(model),
        op_(adam ? Op("Adam", R"({"alpha": 0.9, "beta": 0.999, "epsilon": 1e-8})")
                 : Op("Momentum", R"({"alpha": 0.9, "beta": 1, "mode": "standard", "norm_coefficient": 0})")) {
    for (int order = 0; order < (adam ? 2 : 1); order++)
      for (const Tensor &parameter : model.parameters) moments_.push_back(model.full(parameter.shape(), 0));
  }

  void update(std::vector<Tensor> gradients) {
    const Tensor rate = model_.channel.scalar(learning_rate), step = model_.channel.scalar(++steps_);
    std::vector<stoker::Tensors::Item> inputs{rate, step};
    for (auto *list : {&model_.parameters, &gradients, &moments_})
      inputs.insert(inputs.end(), list->begin(), list->end());
    std::vector<Tensor> outputs = model_.channel.apply(op_, inputs, model_.parameters.size() + moments_.size());
    auto next = outputs.begin();
    for (auto *list : {&model_.parameters, &moments_})
      for (Tensor &tensor : *list) tensor = std::move(*next++);
  }

 private:
  Model &model_;
  Op op_;
  std::vector<Tensor> moments_;
  int64_t steps_ = 0;
};

}  // namespace training
