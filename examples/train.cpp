// Trains a network with the interpreter, on batches that a thread sends through a queue.
//
//     train DATA [DEVICE [CHECKPOINT]]
//
// DATA is a folder in MNIST's format. DEVICE is `xpux`, the best one present, unless it is named. CHECKPOINT is a file
// that is saved with each progress line, and resumed from if it is there. Each batch depends only on its step, and
// the checkpoint has the channel's random state, which decides the dropout. So on one device a run gives identical
// results, however often it is interrupted.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include <stoker.hpp>

#include "idx.h"

namespace {

using stoker::Op;
using stoker::Tensor;

constexpr size_t batch_size = 64;
constexpr size_t step_count = 2000;
constexpr int64_t hidden_size = 128;
constexpr float first_rate = 0.1f;
constexpr float dropout_ratio = 0.05f;

// A queue, and a thread that fills it with the training batches and then the test set.
// STOKER_BATCH_LAST marks the end of each part.
class Loader {
 public:
  Loader(const std::string &device, const idx_data &data, size_t first_step)
      : queue_({device, "", {batch_size * data.pixels, batch_size * sizeof(int64_t)}, 16}),
        thread_(run, queue_.producer(), std::cref(data), first_step) {}

  // Releasing the owner wakes the producer, so the consumer may stop at any batch.
  ~Loader() {
    queue_.release();
    thread_.join();
  }

  stoker::Consumer consumer() const { return queue_.consumer(); }

 private:
  static void run(stoker::Producer producer, const idx_data &data, size_t first_step) {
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

// One hidden layer with dropout, trained by gradient descent with momentum. Only `save` and `load` wait for a result.
class Network {
 public:
  Network(const stoker::Channel &channel, const idx_data &data) : channel_(channel) {
    const uint8_t brightest = *std::max_element(data.train.images, data.train.images + data.train.count * data.pixels);
    scale_ = channel.scalar(1 / std::max<float>(brightest, 1));
    add_layer(data.pixels, hidden_size);
    add_layer(hidden_size, data.classes);
  }

  // Returns the batch's loss.
  Tensor train_step(const Tensor &images, const Tensor &labels, float rate) {
    const stoker::Tape tape(channel_, weights_);
    const Tensor kept = apply(dropout_, {hidden(images), channel_.scalar(dropout_ratio), channel_.scalar(true)});
    Tensor loss = apply(cross_entropy_, {scores(kept), labels});
    const std::vector<Tensor> gradients = tape.gradients(loss);

    const Tensor step = channel_.scalar(-rate), momentum = channel_.scalar(0.9f);
    for (size_t i = 0; i < weights_.size(); i++) {
      velocities_[i] = apply(add_, {apply(mul_, {velocities_[i], momentum}), gradients[i]});
      weights_[i] = apply(add_, {weights_[i], apply(mul_, {velocities_[i], step})});
    }
    return loss;
  }

  // Returns how many of the images are classified correctly.
  Tensor count_correct(const Tensor &images, const Tensor &labels) const {
    return apply(sum_, {apply(to_int64_, {apply(equal_, {apply(argmax_, {scores(hidden(images))}), labels})})});
  }

  void save(const std::string &path, size_t step) const {
    const stoker::Scope scope(channel_);
    scope.set("step", channel_.scalar(step));
    scope.set_metadata("random_state", channel_.get_random_state());
    for (size_t i = 0; i < weights_.size(); i++) {
      scope.set("weights." + std::to_string(i), weights_[i]);
      scope.set("velocities." + std::to_string(i), velocities_[i]);
    }
    scope.save(path);
  }

  // Returns the step at which it was saved.
  size_t load(const std::string &path) {
    const stoker::Scope scope(channel_);
    scope.load(path);
    for (size_t i = 0; i < weights_.size(); i++) {
      Tensor saved = scope.at("weights." + std::to_string(i));
      if (saved.shape() != weights_[i].shape()) throw std::runtime_error(path + " is of a network for other data");
      weights_[i] = std::move(saved);
      velocities_[i] = scope.at("velocities." + std::to_string(i));
    }
    if (const auto state = scope.get_metadata("random_state")) channel_.set_random_state(*state);
    return scope.at("step").item<size_t>();
  }

 private:
  Tensor apply(const Op &op, stoker::Tensors inputs) const { return channel_.apply(op, inputs); }

  // The images arrive as bytes, and the product with a float makes them floats on the device.
  Tensor hidden(const Tensor &images) const {
    return apply(relu_, {apply(gemm_, {apply(mul_, {images, scale_}), weights_[0], weights_[1]})});
  }

  Tensor scores(const Tensor &features) const { return apply(gemm_, {features, weights_[2], weights_[3]}); }

  void add_layer(int64_t inputs, int64_t outputs) {
    std::normal_distribution<float> normal(0, std::sqrt(2.0f / inputs));
    std::vector<float> matrix(inputs * outputs), bias(outputs);
    for (float &weight : matrix) weight = normal(rng_);
    weights_.push_back(channel_.put(matrix, {inputs, outputs}));
    weights_.push_back(channel_.put(bias));
    velocities_.push_back(channel_.put(std::vector<float>(matrix.size()), {inputs, outputs}));
    velocities_.push_back(channel_.put(bias));
  }

  const stoker::Channel &channel_;
  const Op add_{"Add"}, mul_{"Mul"}, gemm_{"Gemm"}, relu_{"Relu"}, cross_entropy_{"SoftmaxCrossEntropyLoss"};
  const Op argmax_{"ArgMax", R"({"axis": 1, "keepdims": 0})"}, equal_{"Equal"}, sum_{"ReduceSum"};
  const Op to_int64_{"Cast", R"({"to": "int64"})"}, dropout_{"Dropout"};
  std::mt19937 rng_{2};
  Tensor scale_;
  std::vector<Tensor> weights_, velocities_;
};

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
void show_progress(size_t step, float loss, std::chrono::duration<double> elapsed) {
  std::printf("step %4zu/%zu  loss %.4f  %.1f s", step, step_count, loss, elapsed.count());
  std::putchar(isatty(STDOUT_FILENO) && step < step_count ? '\r' : '\n');
  std::fflush(stdout);
}

void run(const char *folder, const std::string &device, const char *checkpoint) {
  idx_data data;
  std::unique_ptr<idx_data, void (*)(idx_data *)> owner(&data, idx_free);
  if (idx_load(folder, &data) != 0) throw std::runtime_error(data.error);

  stoker::ChannelOptions options;
  options.seed = 1;
  const stoker::Channel channel(device, options);
  Network network(channel, data);
  size_t step = checkpoint && access(checkpoint, F_OK) == 0 ? network.load(checkpoint) : 0;
  std::printf("training on %s with %zu images, from step %zu\n", device.c_str(), data.train.count, step);

  const Loader loader(device, data, step);
  stoker::Consumer consumer = loader.consumer();
  consumer.bind(channel.stream());

  const auto start = std::chrono::steady_clock::now();
  auto train_step = [&](const Tensor &images, const Tensor &labels) {
    const Tensor loss = network.train_step(images, labels, first_rate * (step_count - step) / step_count);
    if (++step % (step_count / 10) != 0) return;
    if (checkpoint) network.save(checkpoint, step);
    const float value = loss.item<float>();
    show_progress(step, value, std::chrono::steady_clock::now() - start);
  };
  if (step < step_count) each_batch(consumer, channel, train_step);

  int64_t correct = 0;
  each_batch(consumer, channel, [&](const Tensor &images, const Tensor &labels) {
    correct += network.count_correct(images, labels).item<int64_t>();
  });
  std::printf("test accuracy: %.4f\n", double(correct) / data.test.count);
}

}  // namespace

int main(int argc, char **argv) {
  if (argc < 2 || argc > 4) {
    std::fprintf(stderr, "usage: train DATA [DEVICE [CHECKPOINT]]\n");
    return 2;
  }
  try {
    run(argv[1], stoker::Device(argc > 2 ? argv[2] : "xpux").name(), argc > 3 ? argv[3] : nullptr);
    return 0;
  } catch (const std::exception &error) {
    std::fflush(stdout);
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
