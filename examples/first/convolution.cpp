#include <cstdio>
#include <stoker.hpp>

int main() {
  stoker::Channel channel("cpu");
  stoker::Tensor image = channel.put(std::vector<float>(3 * 8 * 8, 1), {1, 3, 8, 8});
  stoker::Tensor weights = channel.put(std::vector<float>(4 * 3 * 3 * 3, 1), {4, 3, 3, 3});
  const stoker::Op convolve("Conv", R"({"pads": [1, 1, 1, 1], "strides": [2, 2]})");
  std::vector<float> features = channel.apply(convolve, {image, weights}).to_vector<float>();
  std::printf("%zu values: %g %g ...\n", features.size(), features[0], features[1]);
}
// Output: 64 values: 12 18 ...
