#include <cstdio>
#include <stoker.hpp>

int main() {
  stoker::Channel channel("opencl0");  // or "gpu0"
  stoker::Tensor x = channel.put(std::vector<float>(1000, 21));
  stoker::Tensor doubled = x + x;  // its kernel is generated, compiled and cached
  std::printf("%g on %s\n", doubled.to_vector<float>().back(), doubled.device().c_str());
}
// Output: 42 on opencl0
