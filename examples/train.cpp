// Trains a network with the interpreter, on batches that a thread sends through a queue.
//
//     train [--cnn] DATA [DEVICE [CHECKPOINT]]
//
// The network is a perceptron, or with --cnn a convolutional one.
//
// DATA is a folder in MNIST's format. DEVICE is `xpux`, the best one present, unless it is named. CHECKPOINT is a file
// that is saved with each progress line, and resumed from if it is there. Each batch depends only on its step, and
// the checkpoint has the channel's random state, which decides the dropout. So on one device a run gives identical
// results, however often it is interrupted.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include <stoker.hpp>
#include <stoker/ops.hpp>

#include "idx.h"

namespace {

namespace ops = stoker::ops;
using stoker::Tensor;

constexpr size_t batch_size = 64;

// A queue, and a thread that fills it with the training batches and then the test set.
// STOKER_BATCH_LAST marks the end of each part.
class Loader {
 public:
  Loader(const std::string &device, const idx_data &data, size_t first_step, size_t step_count)
      : queue_({device, "", {batch_size * data.pixels, batch_size * sizeof(int64_t)}, 16}),
        thread_(run, queue_.producer(), std::cref(data), first_step, step_count) {}

  // Releasing the owner wakes the producer, so the consumer may stop at any batch.
  ~Loader() {
    queue_.release();
    thread_.join();
  }

  stoker::Consumer consumer() const { return queue_.consumer(); }

 private:
  static void run(stoker::Producer producer, const idx_data &data, size_t first_step, size_t step_count) {
    try {
      std::vector<size_t> order(data.train.count);
      const size_t count = std::min(batch_size, order.size()), steps_per_epoch = order.size() / count;
      for (size_t step = first_step; step < step_count; step++) {
        if (step == first_step || step % steps_per_epoch == 0) {
          std::iota(order.begin(), order.end(), 0);
          std::shuffle(order.begin(), order.end(), std::mt19937(step / steps_per_epoch));
        }
        const stoker::Batch slot = fill(producer, data.train, &order[step % steps_per_epoch * count], count);
        augment(static_cast<uint8_t *>(slot[0].data), count, data.train, std::mt19937(step));
        commit(producer, slot, count, data.pixels, step + 1 == step_count);
      }

      order.resize(data.test.count);
      std::iota(order.begin(), order.end(), 0);
      for (size_t first = 0; first < order.size(); first += batch_size) {
        const size_t size = std::min(batch_size, order.size() - first);
        const stoker::Batch slot = fill(producer, data.test, &order[first], size);
        commit(producer, slot, size, data.pixels, first + size == order.size());
      }
    } catch (const std::exception &error) {
      stoker_queue_fail(producer.get(), error.what());
    }
  }

  static stoker::Batch fill(stoker::Producer &producer, const idx_set &set, const size_t *chosen, size_t count) {
    const stoker::Batch slot = producer.reserve();
    if (!slot) throw std::runtime_error("the queue has closed");
    const size_t pixels = set.rows * set.columns;
    for (size_t i = 0; i < count; i++) {
      std::copy_n(set.images + chosen[i] * pixels, pixels, static_cast<uint8_t *>(slot[0].data) + i * pixels);
      static_cast<int64_t *>(slot[1].data)[i] = set.labels[chosen[i]];
    }
    return slot;
  }

  // Shifts half of the images by one pixel, which helps the network to generalise from a small data set.
  static void augment(uint8_t *images, size_t count, const idx_set &set, std::mt19937 rng) {
    const size_t pixels = set.rows * set.columns;
    const size_t shifts[] = {0, 0, 0, 0, 1, pixels - 1, set.columns, pixels - set.columns};
    for (uint8_t *image = images; image < images + count * pixels; image += pixels)
      std::rotate(image, image + shifts[rng() % 8], image + pixels);
  }

  static void commit(stoker::Producer &producer, stoker::Batch slot, int64_t count, int64_t pixels, bool is_last) {
    const int64_t images_shape[] = {count, pixels}, labels_shape[] = {count};
    stoker::require(producer.commit({stoker::array(static_cast<uint8_t *>(slot[0].data), images_shape),
                                     stoker::array(static_cast<int64_t *>(slot[1].data), labels_shape)},
                                    is_last ? STOKER_BATCH_LAST : 0));
  }

  stoker::Queue queue_;
  std::thread thread_;
};

// A model and its optimiser. Applying operators never waits for their results.
class Network {
 public:
  virtual ~Network() = default;

  // The score of each class, for each row of pixels from 0 to 1.
  virtual Tensor scores(const Tensor &pixels, bool is_training) const = 0;
  virtual void update(const std::vector<Tensor> &gradients, size_t step) = 0;

  size_t step_count = 0;
  std::vector<Tensor> weights, state;

 protected:
  // Adds a layer's weights, with He's initialisation, and its bias. The first axis of `shape` is the outputs.
  void add_layer(const stoker::Channel &channel, const std::vector<int64_t> &shape) {
    const double inputs = std::accumulate(shape.begin() + 1, shape.end(), 1.0, std::multiplies<>());
    weights.push_back(channel.random_normal(shape) * std::sqrt(2 / inputs));
    weights.push_back(channel.zeros({shape[0]}));
  }

  Tensor dense(const Tensor &x, size_t layer) const {
    return ops::gemm(x, weights[2 * layer], weights[2 * layer + 1], {.trans_b = true});
  }
};

// One hidden layer with dropout, trained by gradient descent with momentum.
class Perceptron : public Network {
 public:
  Perceptron(const stoker::Channel &channel, int64_t pixels, int64_t classes) {
    step_count = 2000;
    add_layer(channel, {128, pixels});
    add_layer(channel, {classes, 128});
    for (const Tensor &weight : weights) state.push_back(channel.zeros(weight.shape()));
  }

  Tensor scores(const Tensor &pixels, bool is_training) const override {
    return dense(ops::dropout(ops::relu(dense(pixels, 0)), 0.05, is_training), 1);
  }

  void update(const std::vector<Tensor> &gradients, size_t step) override {
    const double rate = 0.1 * (step_count - step) / step_count;
    for (size_t i = 0; i < weights.size(); i++) {
      state[i] = 0.9 * state[i] + gradients[i];
      weights[i] -= rate * state[i];
    }
  }
};

// Two convolutions, each of which halves the image, and two dense layers. It is trained by Adam.
class ConvNet : public Network {
 public:
  ConvNet(const stoker::Channel &channel, int64_t rows, int64_t columns, int64_t classes)
      : rows_(rows), columns_(columns) {
    step_count = 600;
    add_layer(channel, {16, 1, 3, 3});
    add_layer(channel, {32, 16, 3, 3});
    add_layer(channel, {128, 32 * (rows / 4) * (columns / 4)});
    add_layer(channel, {classes, 128});
    for (const Tensor &weight : weights) state.insert(state.end(), 2, channel.zeros(weight.shape()));
  }

  Tensor scores(const Tensor &pixels, bool is_training) const override {
    Tensor x = ops::reshape(pixels, {-1, 1, rows_, columns_});
    for (size_t layer = 0; layer < 2; layer++) {
      x = ops::relu(ops::conv(x, weights[2 * layer], weights[2 * layer + 1], {.pads = {1, 1, 1, 1}}));
      x = ops::max_pool(x, {.kernel_shape = {2, 2}, .strides = {2, 2}});
    }
    return dense(ops::dropout(ops::relu(dense(ops::flatten(x), 2)), 0.1, is_training), 3);
  }

  void update(const std::vector<Tensor> &gradients, size_t step) override {
    const double rate = 0.003 * (step_count - step) / step_count;
    for (size_t i = 0; i < weights.size(); i++) {
      Tensor &mean = state[2 * i], &square = state[2 * i + 1];
      const std::vector<Tensor> next = ops::adam(rate, step + 1, {weights[i], gradients[i], mean, square}, 3);
      weights[i] = next[0], mean = next[1], square = next[2];
    }
  }

 private:
  int64_t rows_, columns_;
};

// Calls `use(name, tensor)` for each tensor that a checkpoint has.
template <class Use>
void each_tensor(Network &network, Use use) {
  for (size_t i = 0; i < network.weights.size(); i++) use("weights." + std::to_string(i), network.weights[i]);
  for (size_t i = 0; i < network.state.size(); i++) use("state." + std::to_string(i), network.state[i]);
}

void save(const stoker::Channel &channel, Network &network, size_t step, const std::string &path) {
  const stoker::Scope scope(channel);
  each_tensor(network, [&](const std::string &name, const Tensor &tensor) { scope.set(name, tensor); });
  scope.set("step", channel.scalar(step));
  scope.set_metadata("random_state", channel.get_random_state());
  scope.save(path);
}

// Returns the step at which it was saved.
size_t load(const stoker::Channel &channel, Network &network, const std::string &path) {
  const stoker::Scope scope(channel);
  scope.load(path);
  each_tensor(network, [&](const std::string &name, Tensor &tensor) {
    const Tensor saved = scope.at(name);
    if (saved.shape() != tensor.shape()) throw std::runtime_error(path + " is of another network, or for other data");
    tensor = saved;
  });
  if (const auto state = scope.get_metadata("random_state")) channel.set_random_state(*state);
  return scope.at("step").item<size_t>();
}

// Calls `use(images, labels)` for each batch, up to one marked STOKER_BATCH_LAST. The tensors view the queue's slot
// without a copy, and the slot is reused once the operators that read them have run.
template <class Use>
void each_batch(stoker::Consumer &consumer, const stoker::Channel &channel, Use use) {
  while (consumer.front()) {
    const std::vector<Tensor> columns = channel.from_batch(consumer.take());
    use(columns[0], columns[1]);
  }
}

// On a terminal each progress line overwrites the last.
void show_progress(size_t step, size_t step_count, float loss, std::chrono::duration<double> elapsed) {
  std::printf("step %4zu/%zu  loss %.4f  %.1f s", step, step_count, loss, elapsed.count());
  std::putchar(isatty(STDOUT_FILENO) && step < step_count ? '\r' : '\n');
  std::fflush(stdout);
}

void run(bool is_convolutional, const char *folder, const std::string &device, const char *checkpoint) {
  idx_data data;
  std::unique_ptr<idx_data, void (*)(idx_data *)> owner(&data, idx_free);
  if (idx_load(folder, &data) != 0) throw std::runtime_error(data.error);
  // The images arrive as bytes, and dividing by this makes them floats on the device.
  const float brightest =
      std::max<float>(1, *std::max_element(data.train.images, data.train.images + data.train.count * data.pixels));

  const stoker::Channel channel(device, {.seed = 1});
  std::unique_ptr<Network> network;
  if (is_convolutional) {
    network = std::make_unique<ConvNet>(channel, data.train.rows, data.train.columns, data.classes);
  } else {
    network = std::make_unique<Perceptron>(channel, data.pixels, data.classes);
  }
  const size_t step_count = network->step_count;
  size_t step = checkpoint && access(checkpoint, F_OK) == 0 ? load(channel, *network, checkpoint) : 0;
  std::printf("training on %s with %zu images, from step %zu\n", device.c_str(), data.train.count, step);

  const Loader loader(device, data, step, step_count);
  stoker::Consumer consumer = loader.consumer();
  consumer.bind(channel.stream());

  const auto start = std::chrono::steady_clock::now();
  auto train_step = [&](const Tensor &images, const Tensor &labels) {
    const stoker::Tape tape(channel, network->weights);
    const Tensor loss = ops::softmax_cross_entropy_loss(network->scores(images / brightest, true), labels);
    network->update(tape.gradients(loss), step);
    if (++step % (step_count / 10) != 0) return;
    if (checkpoint) save(channel, *network, step, checkpoint);
    const float value = loss.item<float>();
    show_progress(step, step_count, value, std::chrono::steady_clock::now() - start);
  };
  if (step < step_count) each_batch(consumer, channel, train_step);

  Tensor correct = channel.full({}, 0);
  each_batch(consumer, channel, [&](const Tensor &images, const Tensor &labels) {
    const Tensor guesses = ops::argmax(network->scores(images / brightest, false), {.axis = 1, .keepdims = false});
    correct += ops::reduce_sum(ops::where(guesses == labels, 1, 0));
  });
  std::printf("test accuracy: %.4f\n", double(correct.item<int64_t>()) / data.test.count);
}

}  // namespace

int main(int argc, char **argv) {
  const bool is_convolutional = argc > 1 && std::strcmp(argv[1], "--cnn") == 0;
  if (is_convolutional) argc--, argv++;
  if (argc < 2 || argc > 4) {
    std::fprintf(stderr, "usage: train [--cnn] DATA [DEVICE [CHECKPOINT]]\n");
    return 2;
  }
  try {
    run(is_convolutional, argv[1], stoker::Device(argc > 2 ? argv[2] : "xpux").name(), argc > 3 ? argv[3] : nullptr);
    return 0;
  } catch (const std::exception &error) {
    std::fflush(stdout);
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
