// Trains one network on several ranks, which average their gradients with MPI.
//
//     mpirun -n RANKS data_parallel DATA [BATCH [CHECKPOINT]]
//
// DATA is a folder in MNIST's format. Each rank takes BATCH images in each step, by default 32, so the result is that
// of one rank with RANKS times the batch, up to rounding. Rank 0 saves the weights as CHECKPOINT.

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

#include <stoker.hpp>
#include <stoker/ops.hpp>

#include "idx.h"

namespace {

namespace ops = stoker::ops;
using stoker::Tensor;

constexpr int step_count = 300;
constexpr int64_t hidden_size = 64;
// Small enough to give this network several buckets. The default of 25 MiB suits a large one.
constexpr size_t bucket_bytes = 16 << 10;

// Sums each tensor over the ranks. Ranks that pack the same shapes get the same buckets.
std::vector<Tensor> all_reduce(const stoker::Channel &channel, const std::vector<Tensor> &tensors) {
  const stoker::Buckets buckets(channel, tensors, bucket_bytes);
  for (size_t i = 0; i < buckets.size(); i++) {
    const stoker::Array bucket = buckets.data(i);
    MPI_Allreduce(MPI_IN_PLACE, bucket.data, int(bucket.size / sizeof(float)), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
  return buckets.unpack();
}

Tensor scores(const std::vector<Tensor> &weights, const Tensor &pixels) {
  return ops::matmul(ops::tanh(ops::matmul(pixels, weights[0]) + weights[1]), weights[2]) + weights[3];
}

// A set's images, as rows of pixels from 0 to 1, and its labels.
std::pair<Tensor, Tensor> to_tensors(const stoker::Channel &channel, const idx_set &set) {
  const int64_t images_shape[] = {int64_t(set.count), int64_t(set.rows * set.columns)};
  const int64_t labels_shape[] = {int64_t(set.count)};
  const Tensor images = channel.put(stoker::array(set.images, images_shape));
  return {images / ops::max({ops::reduce_max(images), 1.0}), channel.put(stoker::array(set.labels, labels_shape))};
}

void run(const char *folder, int64_t batch_size, const char *checkpoint) {
  int rank = 0, rank_count = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  idx_data data;
  std::unique_ptr<idx_data, void (*)(idx_data *)> owner(&data, idx_free);
  if (idx_load(folder, &data) != 0) throw std::runtime_error(data.error);

  // Every rank has the same seed, and so starts with the same weights.
  const stoker::Channel channel("cpu", {.seed = 1});
  const int64_t pixels = data.pixels, classes = data.classes;
  std::vector<Tensor> weights = {
      channel.random_normal({pixels, hidden_size}) / std::sqrt(pixels), channel.zeros({hidden_size}),
      channel.random_normal({hidden_size, classes}) / std::sqrt(hidden_size), channel.zeros({classes})};
  const auto [images, labels] = to_tensors(channel, data.train);

  std::mt19937 rng(1);
  std::vector<int64_t> batch(batch_size * rank_count);
  for (int step = 0; step < step_count; step++) {
    // Every rank draws the whole batch, and takes its own part.
    for (int64_t &image : batch) image = rng() % data.train.count;
    const Tensor own = channel.put(batch)[stoker::Slice(rank * batch_size, (rank + 1) * batch_size)];

    const stoker::Tape tape(channel, weights);
    const Tensor loss = ops::softmax_cross_entropy_loss(scores(weights, images[own]), labels[own]);
    const std::vector<Tensor> gradients = all_reduce(channel, tape.gradients(loss / rank_count));
    for (size_t i = 0; i < weights.size(); i++) weights[i] -= 0.2 * gradients[i];
  }

  const auto [test_images, test_labels] = to_tensors(channel, data.test);
  const Tensor guesses = ops::argmax(scores(weights, test_images), {.axis = 1, .keepdims = false});
  const Tensor accuracy = ops::reduce_mean(ops::where(guesses == test_labels, 1.0, 0.0));
  std::printf("rank %d of %d: test accuracy %.4f\n", rank, rank_count, accuracy.item<float>());

  if (rank != 0 || !checkpoint) return;
  const stoker::Scope scope(channel);
  for (size_t i = 0; i < weights.size(); i++) scope.set("weights." + std::to_string(i), weights[i]);
  scope.save(checkpoint);
}

}  // namespace

int main(int argc, char **argv) {
  const int batch_size = argc > 2 ? std::atoi(argv[2]) : 32;
  if (argc < 2 || argc > 4 || batch_size < 1) {
    std::fprintf(stderr, "usage: mpirun -n RANKS data_parallel DATA [BATCH [CHECKPOINT]]\n");
    return 2;
  }
  // Stoker has threads of its own, which never call MPI.
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  try {
    run(argv[1], batch_size, argc > 3 ? argv[3] : nullptr);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "data_parallel: %s\n", error.what());
    // The other ranks would otherwise wait for this one for ever.
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
