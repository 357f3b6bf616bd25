// libtorch at its best: in place where it can be, and in inference mode where nothing is recorded.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include "work.hpp"

namespace libtorch {

static at::Tensor tensor(std::vector<float> values, at::IntArrayRef shape) {
  return at::from_blob(values.data(), shape, at::kFloat).clone();
}

void use_threads(int count) { at::set_num_threads(count); }

work::Outcome add(size_t count, bool recorded) {
  c10::InferenceMode mode(!recorded);
  at::Tensor a = tensor(work::uniform(16, 1, 1), {16}), b = tensor(work::uniform(16, 1, 2), {16});
  if (recorded) a.requires_grad_();
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) bench::keep(result = at::add(a, b).const_data_ptr<float>()[15]);
  });
  return {seconds, result};
}

work::Outcome train(const work::Network &network, size_t count) {
  std::vector<at::Tensor> p;
  for (const auto &shape : network.shapes()) p.push_back(tensor(network.parameter(p.size()), shape).requires_grad_());
  at::Tensor x = tensor(network.samples(), {network.batch, network.inputs}), labels = at::tensor(network.labels());
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) {
      at::Tensor loss = at::cross_entropy_loss(at::linear(at::linear(x, p[0], p[1]).relu_(), p[2], p[3]), labels);
      std::vector<at::Tensor> gradients = torch::autograd::grad({loss}, p);
      c10::NoGradGuard unrecorded;
      for (size_t k = 0; k < p.size(); k++) p[k].add_(gradients[k], -work::learning_rate);
      result = loss.item<float>();
    }
  });
  return {seconds, result};
}

work::Outcome chain(size_t count, bool in_place) {
  c10::InferenceMode mode;
  at::Tensor x = tensor(work::uniform(work::chain_floats, 1, 3), {work::chain_floats}), y = at::zeros_like(x);
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) {
      if (in_place) at::mul_out(y, x, x).add_(0.25).mul_(0.5).sub_(x).relu_().add_(x).abs_().mul_(0.5);
      else y = x.mul(x).add(0.25).mul(0.5).sub(x).relu().add(x).abs().mul(0.5);
    }
  });
  return {seconds, y.const_data_ptr<float>()[work::chain_floats - 1]};
}

}  // namespace libtorch
