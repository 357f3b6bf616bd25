#include <iostream>
#include <stoker.hpp>

int main() {
  const stoker::Model model("examples/data/line.onnx");  // y = slope * x + offset
  const stoker::Channel channel("cpu");
  std::cout << model.run(channel, {{"x", channel.put<float>({0, 1, 2})}}).at("y") << '\n';
}
// Output: [1, 3, 5]
