#include <cstdio>
#include <stoker.hpp>
#include <thread>

int main() {
  stoker::Queue queue({"cpu", "numbers", {sizeof(int)}});  // device, name, and the size of each column
  std::thread loader([producer = queue.producer()]() mutable {
    for (int i = 0; i < 3; i++)
      stoker::require(producer.push({stoker::bytes(&i, sizeof i)}, i == 2 ? STOKER_BATCH_LAST : 0));
  });
  stoker::Consumer consumer = queue.consumer();
  while (stoker::Batch batch = consumer.front()) {
    std::printf("%d ", *static_cast<int *>(batch[0].data));
    consumer.pop();
  }
  loader.join();
}
// Output: 0 1 2
