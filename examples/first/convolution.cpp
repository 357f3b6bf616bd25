#include <iostream>
#include <stoker/ops.hpp>

int main() {
  stoker::Channel channel("cpu");
  stoker::Tensor image = channel.ones({1, 3, 8, 8}), weights = channel.ones({4, 3, 3, 3});
  stoker::Tensor features = stoker::ops::conv(image, weights, {}, {.pads = {1, 1, 1, 1}, .strides = {2, 2}});
  std::cout << features(0, 0, 0) << '\n';
}
// Output: [12, 18, 18, 18]
