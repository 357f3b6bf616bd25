// Fine-tunes a classifier with Adam, saves the tuned weights, and serves with them.
//
//     fine_tune MODEL DATA TUNED
//
// MODEL takes `images` and gives `logits`. DATA is a safetensors file with `images` and `labels`.

#include <iostream>
#include <stoker.hpp>
#include <stoker/ops.hpp>

namespace ops = stoker::ops;
using stoker::Tensor;

static void tune(const stoker::Model &model, const stoker::Channel &channel, const stoker::Scope &data,
                 const std::string &path) {
  const std::vector<std::string> names = model.parameters();
  const stoker::Scope tuned(channel);
  std::vector<Tensor> weights, first, second;
  for (const std::string &name : names) {
    weights.push_back(model.weight(channel, name));
    first.push_back(channel.zeros(weights.back().shape()));
  }
  second = first;

  for (int step = 1; step <= 100; step++) {
    const stoker::Tape tape(channel, weights);
    const Tensor logits = model.run(channel, tuned.tensors().with({{"images", data.at("images")}})).at("logits");
    const std::vector<Tensor> gradients = tape.gradients(ops::softmax_cross_entropy_loss(logits, data.at("labels")));
    for (size_t i = 0; i < names.size(); i++) {
      const std::vector<Tensor> next = ops::adam(0.01, step, {weights[i], gradients[i], first[i], second[i]}, 3);
      weights[i] = next[0], first[i] = next[1], second[i] = next[2];
      tuned.set(names[i], weights[i]);
    }
  }
  tuned.save(path);
}

int main(int argc, char **argv) try {
  if (argc != 4) throw std::runtime_error("usage: fine_tune MODEL DATA TUNED");
  const stoker::Model model(argv[1]);
  const stoker::Channel channel("cpu");
  const stoker::Scope data(channel), saved(channel);
  data.load(argv[2]);
  tune(model, channel, data, argv[3]);

  saved.load(argv[3]);
  const stoker::NamedTensors tuned = saved.tensors();
  const Tensor logits = model.run(channel, tuned.with({{"images", data.at("images")}})).at("logits");
  std::cout << "loss: " << ops::softmax_cross_entropy_loss(logits, data.at("labels")) << '\n';
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
