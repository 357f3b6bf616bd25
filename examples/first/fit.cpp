#include <cstdio>
#include <stoker.hpp>
#include <stoker/ops.hpp>
#include <thread>

// Sends 100 batches of samples of y = 3x.
void load(stoker::Producer producer) {
  const float x[] = {-1, 0, 1, 2}, y[] = {-3, 0, 3, 6};
  const int64_t shape[] = {4};
  for (int step = 0; step < 100; step++) {
    const uint32_t flags = step == 99 ? STOKER_BATCH_LAST : 0;
    stoker::require(producer.push({stoker::array(x, shape), stoker::array(y, shape)}, flags));
  }
}

int main() {
  const std::string device = "cpu";  // or "xpux", for a GPU if there is one
  stoker::Channel channel(device);
  stoker::Queue queue({device, "train", {4 * sizeof(float), 4 * sizeof(float)}});
  stoker::Consumer consumer = queue.consumer();
  consumer.bind(channel.stream());
  std::thread loader(load, queue.producer());

  stoker::Tensor weight = channel.zeros({});
  while (consumer.front()) {
    std::vector<stoker::Tensor> batch = channel.from_batch(consumer.take());
    stoker::Tape tape(channel, {weight});
    stoker::Tensor error = batch[0] * weight - batch[1];
    weight -= 0.1 * tape.gradients(stoker::ops::reduce_mean(error * error))[0];
  }
  loader.join();

  stoker::Scope model(channel);
  model.set("weight", weight);
  model.save("model.safetensors");
  std::printf("%.2f\n", weight.item<float>());
}
// Output: 3.00
