#include <iostream>
#include <stoker.hpp>
#include <stoker/ops.hpp>

int main() {
  stoker::Channel channel("cpu");  // or "gpu0", "opencl0", "xpux"
  stoker::Tensor x = channel.put<float>({1, 2, 3});

  stoker::Tape tape(channel, {x});
  stoker::Tensor y = stoker::ops::reduce_sum(x * x + 1);  // returns at once
  std::cout << y << ' ' << tape.gradients(y)[0] << '\n';  // waits
}
// Output: [17] [2, 4, 6]
