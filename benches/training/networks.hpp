// The networks of networks.py, with the same initial values. Layers draw those as they are made, so the order matters.
#pragma once

#include "model.hpp"

namespace training {

constexpr int vocabulary = 4096, context = 128;

inline Layer sequential(std::vector<Layer> layers) {
  return [layers](const Tensor &x) {
    Tensor y = layers[0](x);
    for (size_t i = 1; i < layers.size(); i++) y = layers[i](y);
    return y;
  };
}

inline Layer conv_norm(Model &m, int inputs, int outputs, int size, int stride = 1, int groups = 1) {
  return sequential({m.conv(inputs, outputs, size, stride, groups), m.batch_norm(outputs)});
}

inline Layer cnn(Model &m) {
  const Layer relu = m.layer("Relu");
  auto stage = [&](int inputs, int width) {
    return sequential({conv_norm(m, inputs, width, 3), relu, conv_norm(m, width, width, 3), relu, m.max_pool(2)});
  };
  return sequential({stage(3, 32), stage(32, 64), stage(64, 128), m.layer("Flatten"), m.linear(128 * 4 * 4, 10)});
}

inline Layer resnet18(Model &m) {
  const Layer relu = m.layer("Relu");
  std::vector<Layer> layers{conv_norm(m, 3, 64, 7, 2), relu, m.max_pool(3)};
  int inputs = 64;
  for (int width : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const int stride = width / inputs;
    const Layer branch = sequential({conv_norm(m, inputs, width, 3, stride), relu, conv_norm(m, width, width, 3)});
    const Layer shortcut = stride > 1 ? conv_norm(m, inputs, width, 1, stride) : Layer();
    layers.insert(layers.end(), {m.residual(branch, shortcut), relu});
    inputs = width;
  }
  layers.insert(layers.end(), {m.layer("GlobalAveragePool"), m.layer("Flatten"), m.linear(512, 1000)});
  return sequential(layers);
}

// MobileNetV2, without its dropout.
inline Layer mobilenet(Model &m) {
  const Layer relu6 = m.relu6();
  std::vector<Layer> layers{conv_norm(m, 3, 32, 3, 2), relu6, conv_norm(m, 32, 32, 3, 1, 32), relu6,
                            conv_norm(m, 32, 16, 1)};
  const int stages[][3] = {{24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}};
  int inputs = 16;
  for (auto [width, blocks, stride] : stages) {
    for (int index = 0; index < blocks; index++) {
      const int hidden = 6 * inputs;
      const Layer expand = conv_norm(m, inputs, hidden, 1);
      const Layer depthwise = conv_norm(m, hidden, hidden, 3, index ? 1 : stride, hidden);
      const Layer block = sequential({expand, relu6, depthwise, relu6, conv_norm(m, hidden, width, 1)});
      layers.push_back(index ? m.residual(block) : block);
      inputs = width;
    }
  }
  layers.insert(layers.end(), {conv_norm(m, 320, 1280, 1), relu6, m.layer("GlobalAveragePool"), m.layer("Flatten"),
                               m.linear(1280, 1000)});
  return sequential(layers);
}

inline Layer gpt(Model &m) {
  const int width = 256, heads = 4, blocks = 4;
  const Layer attention = m.attention(context, width, heads), gelu = m.layer("Gelu");
  std::vector<Layer> layers{m.embedding(vocabulary, context, width)};
  for (int block = 0; block < blocks; block++) {
    const Layer attend =
        sequential({m.layer_norm(width), m.linear(width, 3 * width), attention, m.linear(width, width)});
    const Layer mlp = sequential({m.layer_norm(width), m.linear(width, 4 * width), gelu, m.linear(4 * width, width)});
    layers.insert(layers.end(), {m.residual(attend), m.residual(mlp)});
  }
  layers.insert(layers.end(), {m.layer_norm(width), m.linear(width, vocabulary)});
  return sequential(layers);
}

struct Network {
  std::string name;
  Layer (*build)(Model &);
  int batch;
  int pixels;  // 0 for a language model, which reads tokens and trains with Adam.
};

// Trains a network on one batch of random samples.
class Trainer {
 public:
  explicit Trainer(const Network &network) : forward_(network.build(model_)), optimizer_(model_, !network.pixels) {
    if (network.pixels) {
      samples_ = model_.uniform({network.batch, 3, network.pixels, network.pixels}, 1);
      std::vector<int64_t> labels;
      for (int i = 0; i < network.batch; i++) labels.push_back(i % 10);
      labels_ = model_.channel.put(labels);
    } else {
      samples_ = model_.integers({network.batch, context}, vocabulary);
      labels_ = model_.integers({network.batch * context}, vocabulary);
    }
  }

  // Gives the loss, once the update has finished. `inspect` sees the gradients.
  float step(const std::function<void(const std::vector<Tensor> &)> &inspect = {}) {
    model_.flops = 0;
    const stoker::Tape tape(model_.channel, model_.parameters);
    const Tensor loss = model_.channel.apply(cross_entropy_, {forward_(samples_), labels_});
    std::vector<Tensor> gradients = tape.gradients(loss);
    if (inspect) inspect(gradients);
    optimizer_.update(std::move(gradients));
    (void)model_.channel.sync();
    return loss.item<float>();
  }

  // Of the last step.
  double flops() const { return model_.flops; }

 private:
  Model model_;
  Layer forward_;
  Optimizer optimizer_;
  Op cross_entropy_{"SoftmaxCrossEntropyLoss"};
  Tensor samples_, labels_;
};

}  // namespace training
