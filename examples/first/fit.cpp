#include <cstdio>
#include <stoker.hpp>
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

  const stoker::Op mul("Mul"), sub("Sub"), mean("ReduceMean");
  stoker::Tensor weight = channel.scalar(0.0f), rate = channel.scalar(0.1f);
  while (consumer.front()) {
    std::vector<stoker::Tensor> batch = channel.from_batch(consumer.take());
    stoker::Tape tape(channel, {weight});
    stoker::Tensor error = channel.apply(sub, {channel.apply(mul, {batch[0], weight}), batch[1]});
    stoker::Tensor loss = channel.apply(mean, {channel.apply(mul, {error, error})});
    weight = channel.apply(sub, {weight, channel.apply(mul, {rate, tape.gradients(loss)[0]})});
  }
  loader.join();

  stoker::Scope model(channel);
  model.set("weight", weight);
  model.save("model.safetensors");
  std::printf("%.2f\n", weight.item<float>());
}
// Output: 3.00
