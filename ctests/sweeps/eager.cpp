// The interpreter: operators, tapes, DLPack, checkpoints and buckets.
#include <dlfcn.h>

#include "cache/fixtures.hpp"
#include "sweep.hpp"

using stoker::Channel;
using stoker::Op;
using stoker::Tensor;
using sweep::repeatable;
using Floats = std::vector<float>;

static void expect(const Tensor &tensor, size_t count, float value) {
  CHECK(tensor.to_vector<float>() == Floats(count, value));
}

// The start of DLPack's DLManagedTensorVersioned.
struct Managed {
  uint32_t version[2];
  void *context;
  void (*deleter)(Managed *);
};

static Channel open(const string &device) {
  return repeatable([&] { return Channel(device); });
}

static void differentiate(const string &device, int64_t side) {
  const Channel channel = open(device);
  const size_t count = side * side;
  const Tensor x = repeatable([&] { return channel.put(Floats(count, 2), {side, side}); });
  const Tensor w = repeatable([&] { return channel.put(Floats(count, 3), {side, side}); });
  const stoker::Tape tape(channel, {w});
  const Tensor product = channel.apply(Op("MatMul"), {x, channel.apply(Op("Transpose"), {w})});
  const Tensor loss =
      channel.apply(Op("ReduceSum"), {channel.apply(Op("Relu"), {channel.apply(Op("Add"), {product, x})})});
  const auto gradients = tape.gradients(loss);
  expect(product, count, 6.0f * side), expect(gradients[0], count, 2.0f * side);
  stoker::require(channel.sync());
}

static void hand_round(const string &device, int64_t side) {
  const Channel channel = open(device);
  const Floats ones(side * side, 1);
  const Tensor x = repeatable([&] { return channel.put(ones, {side, side}); });
  const std::vector<int64_t> shape{side, side};
  const Tensor wide =
      repeatable([&] { return channel.put(stoker::array(ones.data(), shape), {STOKER_DTYPE_FLOAT64}); });

  std::unique_ptr<Managed, void (*)(Managed *)> managed(static_cast<Managed *>(x.to_dlpack()),
                                                        [](Managed *unused) { unused->deleter(unused); });
  const Tensor imported = repeatable([&] { return channel.from_dlpack(managed.get()); });
  static_cast<void>(managed.release());

  const stoker::Scope saved(channel), loaded(channel);
  saved.set("imported", imported), saved.set("wide", wide), saved.set("view", channel.apply(Op("Transpose"), {x}));
  saved.save("model.safetensors");
  repeatable([&] { loaded.load("model.safetensors"); });
  CHECK(loaded.at("wide").to_vector<double>() == std::vector<double>(ones.size(), 1));

  const stoker::Buckets buckets(channel, {loaded.at("view"), loaded.at("imported")});
  CHECK_EQ(buckets.data(0).size, 2 * ones.size() * sizeof(float));
  for (const Tensor &tensor : buckets.unpack()) expect(tensor.to("cpu0"), ones.size(), 1);
  stoker::require(channel.sync());
}

// The kernels come from the case's cache, which the first run fills.
static void use_gpu() {
  setenv("STOKER_EAGER_STRICT", "true", 1), setenv("STOKER_EAGER_FUSE", "false", 1);
  for (const auto &library : files_in(getenv("STOKER_LIBRARY_PATH"))) {
    if (library.filename().string().rfind("libnvrtc", 0) == 0) dlopen(library.c_str(), RTLD_NOW);
  }
}

TEST(operators_and_a_tape_on_the_cpu) {
  setenv("STOKER_EAGER_THREADS", "2", 1);
  sweep::run({"map task"}, [] { differentiate("cpu0", 384); });
}

TEST(layers_on_the_cpu) {
  sweep::run({"map"}, [] {
    const Channel channel = open("cpu0");
    const Tensor image = channel.put(Floats(4 * 96 * 96, 1), {1, 4, 96, 96});
    const Tensor filters = channel.put(Floats(4 * 4 * 3 * 3, 1), {4, 4, 3, 3});
    const Tensor places = channel.put(std::vector<int64_t>(20000, 1));
    const stoker::Tape tape(channel, {filters});
    Tensor x = channel.apply(Op("Conv"), {image, filters});
    x = channel.apply(Op("MaxPool", R"({"kernel_shape": [2, 2]})"), {x});
    expect(x, 4 * 93 * 93, 36);
    x = channel.apply(Op("Gather"), {channel.apply(Op("Reshape", R"({"shape": [-1]})"), {x}), places});
    expect(channel.apply(Op("Softmax"), {x}), 20000, 1.0f / 20000);
    CHECK_EQ(channel.apply(Op("CumSum"), {places, channel.scalar<int64_t>(0)}).to_vector<int64_t>().back(), 20000);
    CHECK_EQ(tape.gradients(channel.apply(Op("ReduceSum"), {x}))[0].to_vector<float>()[0], 20000);
  });
}

TEST(operators_and_a_tape_on_a_gpu) {
  use_gpu();
  sweep::run({"driver task file", 12}, [] { differentiate("gpu0", 4); });
}

TEST(dlpack_checkpoints_and_buckets_on_the_cpu) {
  sweep::run({"file map"}, [] { hand_round("cpu0", 160); });
}

TEST(dlpack_checkpoints_and_buckets_on_a_gpu) {
  use_gpu();
  sweep::run({"driver file", 12}, [] { hand_round("gpu0", 4); });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
