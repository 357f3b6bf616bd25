// The work that both sides do, and libtorch's way of doing it.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "../harness.hpp"

namespace work {

// A tape or a graph records this many additions, and is then dropped.
constexpr size_t additions_recorded = 64;
constexpr int64_t chain_floats = 4 << 20;
constexpr float learning_rate = 0.01f;

inline std::vector<float> uniform(size_t count, float bound, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float &value : values) value = std::uniform_real_distribution<float>(-bound, bound)(random);
  return values;
}

// Two layers with a ReLU between them, under a cross-entropy loss. Weights are [outputs, inputs].
struct Network {
  int64_t inputs, hidden, classes, batch;

  std::vector<std::vector<int64_t>> shapes() const { return {{hidden, inputs}, {hidden}, {classes, hidden}, {classes}}; }
  std::vector<float> parameter(size_t index) const {
    std::vector<int64_t> shape = shapes()[index];
    return uniform(shape[0] * (shape.size() == 2 ? shape[1] : 1), 0.05f, index);
  }
  std::vector<float> samples() const { return uniform(batch * inputs, 1, 9); }
  std::vector<int64_t> labels() const {
    std::vector<int64_t> labels(batch);
    for (int64_t i = 0; i < batch; i++) labels[i] = i % classes;
    return labels;
  }
};

// Does `count` operations from a fresh start, and gives their seconds and a number that both sides must agree on.
struct Outcome {
  double seconds;
  float result;
};

}  // namespace work

namespace libtorch {

void use_threads(int count);
work::Outcome add(size_t count, bool recorded);
work::Outcome train(const work::Network &network, size_t count);
work::Outcome chain(size_t count, bool in_place);

}  // namespace libtorch
