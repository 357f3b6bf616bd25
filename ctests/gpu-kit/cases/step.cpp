// Times a step of gradient descent on a network with one hidden layer, beside PyTorch. The batch is on the GPU already.
#include <cmath>
#include <random>
#include <stoker.hpp>

#include "kit.hpp"

namespace {

using stoker::Op;
using stoker::Tensor;

constexpr int64_t CLASSES = 10;
constexpr float RATE = 0.01f;

class Network {
 public:
  Network(int64_t batch, int64_t inputs, int64_t hidden) : images_(noise({batch, inputs}, 1)) {
    std::vector<int64_t> labels(batch);
    for (int64_t &label : labels) label = chance_() % CLASSES;
    labels_ = channel_.put(labels);
    for (auto [from, to] : {std::pair(inputs, hidden), std::pair(hidden, CLASSES)}) {
      weights_.push_back(noise({from, to}, 1 / std::sqrt(from)));
      weights_.push_back(channel_.put(std::vector<float>(to)));
    }
    first_loss_ = step().item<float>();
  }

  double train(size_t count) {
    Tensor loss;
    const double taken = bench::seconds([&] {
      for (size_t i = 0; i < count; i++) loss = step();
      stoker::require(channel_.sync());
    });
    if (!(loss.item<float>() < first_loss_)) bench::fail("the loss has not fallen");
    return taken;
  }

 private:
  Tensor noise(const std::vector<int64_t> &shape, float size) {
    std::vector<float> values(shape[0] * shape[1]);
    for (float &value : values) value = std::uniform_real_distribution(-size, size)(chance_);
    return channel_.put(values, shape);
  }

  Tensor apply(const Op &op, stoker::Tensors inputs) const { return channel_.apply(op, inputs); }

  Tensor scores() const {
    const Tensor hidden = apply(relu_, {apply(gemm_, {images_, weights_[0], weights_[1]})});
    return apply(gemm_, {hidden, weights_[2], weights_[3]});
  }

  Tensor step() {
    const stoker::Tape tape(channel_, weights_);
    Tensor loss = apply(cross_entropy_, {scores(), labels_});
    const std::vector<Tensor> gradients = tape.gradients(loss);
    for (size_t i = 0; i < weights_.size(); i++) {
      weights_[i] = apply(sub_, {weights_[i], apply(mul_, {gradients[i], rate_})});
    }
    return loss;
  }

  const stoker::Channel channel_{"gpu0"};
  const Op gemm_{"Gemm"}, relu_{"Relu"}, cross_entropy_{"SoftmaxCrossEntropyLoss"}, mul_{"Mul"}, sub_{"Sub"};
  std::mt19937 chance_{1};
  Tensor images_, labels_, rate_ = channel_.scalar(RATE);
  std::vector<Tensor> weights_;
  float first_loss_;
};

void compare(const bench::Suite &suite, int64_t batch, int64_t inputs, int64_t hidden) {
  const std::string b = std::to_string(batch), i = std::to_string(inputs), h = std::to_string(hidden);
  report_row(suite, "step/" + i + "-" + h + "-10, batch " + b, [&] {
    Network network(batch, inputs, hidden);
    // Fused kernels arrive from the background meanwhile, as they do in the first seconds of a real run.
    for (double taken = 0; taken < (suite.quick() ? 0.1 : 4);) taken += network.train(8);
    bench::Row row("", 0);
    row.count = suite.quick() ? 2 : 0;
    row.ours("stoker", [&](size_t count) { return network.train(count); });
    add_pytorch(row, "PyTorch, eager", "step " + b + " " + i + " " + h + " 0");
    add_pytorch(row, "PyTorch, as a CUDA graph", "step " + b + " " + i + " " + h + " 1");
    return figure_of(suite, row);
  });
}

}  // namespace

int main(int argc, char **argv) try {
  const bench::Suite suite("", argc, argv);
  compare(suite, 32, 64, 32);
  if (suite.quick()) return 0;
  compare(suite, 64, 784, 256);
  compare(suite, 2048, 4096, 4096);
} catch (const stoker::Error &error) {
  bench::fail(error.what());
}
