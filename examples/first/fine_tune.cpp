#include <iostream>
#include <stoker.hpp>
#include <stoker/ops.hpp>

int main() {
  const stoker::Model model("examples/data/line.onnx");
  const stoker::Channel channel("cpu");
  const stoker::Tensor x = channel.put<float>({0, 1, 2}), wanted = channel.put<float>({1, 4, 7});

  stoker::Tensor slope = model.weight(channel, "slope");
  for (int step = 0; step < 100; step++) {
    stoker::Tape tape(channel, {slope});
    const stoker::Tensor error = model.run(channel, {{"x", x}, {"slope", slope}}).at("y") - wanted;
    slope = slope - 0.05 * tape.gradients(stoker::ops::reduce_sum(error * error))[0];
  }
  std::cout << slope << '\n';
}
// Output: 3
