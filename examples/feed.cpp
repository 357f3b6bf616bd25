// Feeds images to a device from several threads, trains a simple model on them, and keeps the model in the cache.
//
//     feed DATA [DEVICE]
//
// DATA is a folder in MNIST's format. The model is the mean image of each class, and an image is given the class of
// the nearest. DEVICE is `xpux`, the best one present, unless it is named.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <stoker.hpp>

#include "idx.h"

namespace {

constexpr size_t batch_size = 128;
constexpr size_t producer_count = 3;
enum Column { images_column, labels_column };

// Whichever thread is given sequence number n builds batch n, so the run depends neither on timing nor on the number
// of threads.
void produce(stoker::Producer &producer, const idx_set &set) {
  const size_t pixels = set.rows * set.columns;
  while (stoker::Batch slot = producer.reserve()) {
    const size_t first = slot.sequence * batch_size;
    if (first >= set.count) {
      static_cast<void>(producer.skip());  // If the queue has closed, nobody waits for this number.
      return;
    }
    const size_t count = std::min(batch_size, set.count - first);

    // A real loader would decode and augment here, straight into the slot.
    auto *images = static_cast<uint8_t *>(slot[images_column].data);
    auto *labels = static_cast<uint8_t *>(slot[labels_column].data);
    std::copy_n(set.images + first * pixels, count * pixels, images);
    std::copy_n(set.labels + first, count, labels);

    const int64_t images_shape[] = {int64_t(count), int64_t(set.rows), int64_t(set.columns)};
    const int64_t labels_shape[] = {int64_t(count)};
    const uint32_t flags = first + count == set.count ? STOKER_BATCH_LAST : 0;
    const auto columns = {stoker::array(images, images_shape), stoker::array(labels, labels_shape)};
    if (producer.commit(columns, flags) != stoker::Outcome::ok) return;
  }
}

// A queue with the threads that fill it.
class Loader {
 public:
  Loader(const std::string &device, const idx_set &set) {
    stoker::QueueOptions options;
    options.device = device;
    options.column_bytes = {std::min(batch_size, set.count) * set.rows * set.columns, batch_size};
    options.column_flags = {0, STOKER_COLUMN_HOST};
    options.capacity = 2 * producer_count;
    queue_ = stoker::Queue(options);
    // Open every producer before any thread starts. A failed upload closes the queue, after which opening would fail
    // without the reason, which only the consumer gets.
    std::vector<stoker::Producer> producers(producer_count);
    for (stoker::Producer &producer : producers) producer = queue_.producer();
    try {
      for (stoker::Producer &producer : producers) threads_.emplace_back(run, std::move(producer), std::cref(set));
    } catch (...) {
      stop();
      throw;
    }
  }

  ~Loader() { stop(); }

  const stoker::Queue &queue() const { return queue_; }

 private:
  static void run(stoker::Producer producer, const idx_set &set) {
    try {
      produce(producer, set);
    } catch (const std::exception &error) {
      // The consumer gets this message after the batches before it.
      stoker_queue_fail(producer.get(), error.what());
    }
  }

  // Releasing the owner wakes every producer, so the consumer may stop at any batch.
  void stop() {
    queue_.release();
    for (std::thread &thread : threads_) thread.join();
  }

  stoker::Queue queue_;
  std::vector<std::thread> threads_;
};

// Streams sets of images through the device, and measures the throughput.
class Feed {
 public:
  explicit Feed(std::string device) : device_(std::move(device)) {}

  // Calls `use(pixels, label)` for each image, in order.
  template <class Use>
  void each_image(const idx_set &set, Use use) {
    const size_t pixels = set.rows * set.columns;
    Loader loader(device_, set);
    stoker::Consumer consumer = loader.queue().consumer();
    device_ = consumer.device();

    // With the consumer's stream bound, the upload of a batch, the work on it and the reuse of its slot are ordered
    // on the device. A framework would pass its own stream, with Stream::wrap.
    const bool on_cpu = device_.rfind("cpu", 0) == 0;
    std::vector<uint8_t> copied(on_cpu ? 0 : batch_size * pixels);
    stoker::Stream stream;
    if (!on_cpu) consumer.bind(stream = stoker::Stream(device_));

    const auto start = std::chrono::steady_clock::now();
    stoker::Batch batch;
    while ((batch = consumer.front())) {
      auto *images = static_cast<const uint8_t *>(batch[images_column].data);
      auto *labels = static_cast<const uint8_t *>(batch[labels_column].data);
      if (!on_cpu) {
        // A framework would launch its kernels here. This model runs on the host, so the images come back.
        stream.copy(copied.data(), images, batch[images_column].size, STOKER_COPY_TO_HOST);
        stoker::require(stream.sync());
        images = copied.data();
      }
      for (int64_t i = 0; i < batch[images_column].shape[0]; i++) use(images + i * pixels, labels[i]);
      consumer.pop();
    }
    if (batch.outcome != stoker::Outcome::end) throw std::runtime_error("the queue closed before the last batch");

    elapsed_ += std::chrono::steady_clock::now() - start;
    images_ += set.count;
    bytes_ += set.count * pixels;
  }

  void report() const {
    const double seconds = elapsed_.count();
    std::printf("throughput: %.0f images/s, %.1f MB/s\n", images_ / seconds, bytes_ / seconds / 1e6);
    std::printf("device: %s\n", device_.c_str());
  }

 private:
  std::string device_;
  std::chrono::duration<double> elapsed_{};
  size_t images_ = 0, bytes_ = 0;
};

// One mean image for each class. A class with no images is infinitely far from everything.
using Model = std::vector<double>;

Model train(Feed &feed, const idx_data &data) {
  Model means(data.classes * data.pixels);
  std::vector<size_t> counts(data.classes);
  feed.each_image(data.train, [&](const uint8_t *image, size_t label) {
    counts[label]++;
    for (size_t i = 0; i < data.pixels; i++) means[label * data.pixels + i] += image[i];
  });
  for (size_t i = 0; i < means.size(); i++) {
    const size_t count = counts[i / data.pixels];
    means[i] = count ? means[i] / count : HUGE_VAL;
  }
  return means;
}

size_t classify(const Model &means, const uint8_t *image, size_t pixels) {
  size_t nearest = 0;
  double least = HUGE_VAL;
  for (size_t label = 0; label < means.size() / pixels; label++) {
    const double *mean = &means[label * pixels];
    double distance = 0;
    for (size_t i = 0; i < pixels; i++) distance += (image[i] - mean[i]) * (image[i] - mean[i]);
    if (distance < least) least = distance, nearest = label;
  }
  return nearest;
}

// A cache key must cover everything that the value depends on. So this key has a 128-bit FNV-1a hash of the data, and
// not its path: changed files need a new model, and moved files do not.
std::vector<uint64_t> model_key(const idx_data &data) {
  __uint128_t hash = __uint128_t(0x6c62272e07bb0142) << 64 | 0x62b821756295c58d;
  auto add = [&](const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ bytes[i]) * (__uint128_t(1) << 88 | 0x13b);
  };
  add(data.train.images, data.train.count * data.pixels);
  add(data.train.labels, data.train.count);
  return {data.train.count, data.pixels, data.classes, uint64_t(hash >> 64), uint64_t(hash)};
}

// If many processes share the cache, one of them trains and the others wait for its model.
Model find_or_train(Feed &feed, const idx_data &data) {
  bool trained = false;
  auto stored = stoker::Cache().get_or_compute("feed/class-means-1", model_key(data), [&] {
    trained = true;
    return train(feed, data);
  });
  if (trained) std::printf("model: built from %zu images and stored in the cache\n", data.train.count);
  else std::printf("model: found in the cache\n");

  Model model(stored.value().size() / sizeof(double));
  std::memcpy(model.data(), stored->data(), model.size() * sizeof(double));
  return model;
}

void run(const char *folder, const char *device) {
  // The handler may be called on any thread, the library's included.
  stoker::log::Handler handler([](const stoker::log::Record &record) {
    const char *levels[] = {"debug", "info", "warning", "error"};
    std::printf("[%s %s] %s\n", levels[record.level], record.target, record.message);
  });
  if (stoker::flags::get("STOKER_LOG").source == STOKER_FLAG_FROM_DEFAULT) stoker::log::set_level(STOKER_LOG_INFO);

  idx_data data;
  std::unique_ptr<idx_data, void (*)(idx_data *)> owner(&data, idx_free);
  if (idx_load(folder, &data) != 0) throw std::runtime_error(data.error);
  std::printf("data: %zu training and %zu test images of %zu by %zu\n", data.train.count, data.test.count,
              data.train.rows, data.train.columns);

  Feed feed(device);
  const Model model = find_or_train(feed, data);
  size_t correct = 0;
  feed.each_image(data.test, [&](const uint8_t *image, size_t label) {
    correct += classify(model, image, data.pixels) == label;
  });
  std::printf("accuracy: %zu/%zu\n", correct, data.test.count);
  feed.report();
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 2 && argc != 3) {
    std::fprintf(stderr, "usage: feed DATA [DEVICE]\n");
    return 2;
  }
  try {
    run(argv[1], argc == 3 ? argv[2] : "xpux");
    return 0;
  } catch (const std::exception &error) {
    std::fflush(stdout);
    std::fprintf(stderr, "feed: %s\n", error.what());
    return 1;
  }
}
