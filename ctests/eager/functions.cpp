// Tensors as C++ values: copies, operators, subscripts and the typed functions.
#include <sstream>
#include <stoker/ops.hpp>
#include <thread>

#include "rig.hpp"

using namespace rig;
using stoker::ellipsis, stoker::new_axis, stoker::Slice;
namespace ops = stoker::ops;

static bool has(const Tensor &tensor, const Shape &shape, const Floats &elements) {
  return tensor.shape() == shape && floats(ops::cast(tensor, {.to = STOKER_DTYPE_FLOAT32})) == elements;
}

TEST(a_copy_outlives_the_original_and_is_the_same_tensor_to_a_tape) {
  static_assert(sizeof(Tensor) == sizeof(stoker_tensor) && std::is_nothrow_move_constructible_v<Tensor>);
  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2}), copy = x;
  const Tape tape(channel, {x});
  x.release();
  CHECK(has(tape.gradients(copy * copy)[0], {2}, {2, 4}));

  const Tensor before = copy, &alias = copy;
  copy = alias;
  copy += 1;
  CHECK(has(before, {2}, {1, 2}) && has(copy, {2}, {2, 3}) && !Tensor(x));
}

TEST(an_operator_does_not_overwrite_a_tensor_that_has_a_copy) {
  Channel channel("cpu");
  Tensor x = large(channel, 1), kept = x;
  Gate gate(channel);
  x += 1;
  gate.open();
  CHECK(floats(x)[0] == 2 && floats(kept)[0] == 1);
}

TEST(a_tensor_knows_its_channel_after_that_has_been_released) {
  const Tensor x = Channel("cpu").put<float>({1, 2});
  CHECK(has(x + x.channel().ones({2}), {2}, {2, 3}));
  CHECK_THROWS(x + Channel("cpu").ones({2}), STOKER_E_ARGUMENT, "another channel");
  CHECK_THROWS(ops::add(1, 2), STOKER_E_ARGUMENT, "neither a tensor nor a channel");
  CHECK_THROWS(x + Tensor(), STOKER_E_ARGUMENT, "input 1 (B) is missing");
}

TEST(operators_take_a_number_on_either_side) {
  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2, 4});
  CHECK(has(1 - x / 2 + 8 / x * x - -x, {3}, {9.5, 10, 11}));
  CHECK(has(x < 2, {3}, {1, 0, 0}) && has(2 <= x, {3}, {0, 1, 1}) && has(x != 2, {3}, {1, 0, 1}));
  CHECK(has((x > 1) & ~(x >= 4), {3}, {0, 1, 0}) && has(((x == 1) | (x == 2)) ^ true, {3}, {0, 0, 1}));
  x *= 4, x -= 2, x /= 2;
  CHECK(has(x, {3}, {1, 3, 7}));
}

TEST(a_comparison_that_is_a_condition_reads_its_element) {
  Channel channel("cpu");
  const Tensor one = channel.ones({});
  CHECK(one < 2 && !(one > 2) && !(one != one) && one == one && 1 == one && 2 != one);
  CHECK_THROWS(bool(channel.ones({2}) < 2), STOKER_E_ARGUMENT, "2 elements, not one");
}

TEST(a_number_keeps_the_dtype_of_the_tensor_unless_it_is_of_a_higher_kind) {
  Channel channel("cpu");
  for (uint32_t dtype : {STOKER_DTYPE_FLOAT16, STOKER_DTYPE_BFLOAT16, STOKER_DTYPE_FLOAT32, STOKER_DTYPE_FLOAT64})
    CHECK_EQ((0.5 * channel.ones({2}, dtype) + 1.0f - size_t(1)).dtype(), dtype);
  const Tensor bytes = channel.full({1}, 200, STOKER_DTYPE_UINT8);
  CHECK((bytes + 1).dtype() == STOKER_DTYPE_UINT8 && (bytes / 400.0).item<float>() == 0.5f);
  CHECK((channel.full({}, true) + 1).item<int64_t>() == 2);
  CHECK((channel.ones({}, STOKER_DTYPE_FLOAT64) * 0.1).item<double>() == 0.1);
  CHECK((channel.zeros({}, STOKER_DTYPE_UINT64) + UINT64_MAX).item<uint64_t>() == UINT64_MAX);
  CHECK(has(channel.full({}, 32768, STOKER_DTYPE_FLOAT16) / 65536, {}, {0.5}));
  CHECK(bytes < 300 && bytes > -1 && -1 < bytes && bytes != 456);
  CHECK_THROWS(bytes + 256, STOKER_E_ARGUMENT, "input 1: uint8 cannot hold 256");
}

TEST(a_channel_makes_constant_tensors) {
  Channel channel("cpu");
  CHECK(has(channel.zeros({1, 2}), {1, 2}, {0, 0}) && channel.full({}, 7).item<int64_t>() == 7);
  CHECK(channel.full(Shape(9, 1), 1.5).shape() == Shape(9, 1) && channel.full({1}, 1.5).item<float>() == 1.5f);
  CHECK_THROWS(channel.full({1}, 300, STOKER_DTYPE_INT8), STOKER_E_ARGUMENT, "int8 cannot hold 300");
  CHECK_THROWS(channel.zeros({-1}), STOKER_E_ARGUMENT, "-1");
}

TEST(a_channel_draws_random_tensors_from_its_seed) {
  stoker::ChannelOptions options;
  options.seed = 7;
  const Channel channel("cpu", options), same("cpu", options);
  const Tensor normal = channel.random_normal({100, 100}), uniform = channel.random_uniform({10000});
  CHECK(floats(normal) == floats(same.random_normal({10000})) && channel.random_normal({}).shape().empty());
  CHECK(ops::abs(ops::reduce_mean(normal * normal) - 1) < 0.05 && ops::abs(ops::reduce_mean(uniform) - 0.5) < 0.02);
  CHECK_EQ(channel.random_uniform({1}, STOKER_DTYPE_FLOAT16).dtype(), STOKER_DTYPE_FLOAT16);
}

TEST(subscripts_are_numpys) {
  Channel channel("cpu");
  const Tensor x = ops::reshape(ops::range(channel, 0.0, 6.0, 1.0), {2, 3});
  CHECK(has(x[-1], {3}, {3, 4, 5}) && has(x(0, size_t(1)), {}, {1}) && has(x[Slice(0, 1)], {1, 3}, {0, 1, 2}));
  CHECK(has(x(ellipsis, Slice({}, {}, -2), new_axis), {2, 2, 1}, {2, 0, 5, 3}));
  CHECK(has(x(Slice(), channel.put<int64_t>({-1, 0})), {2, 2}, {2, 0, 5, 3}) && x.shape(-1) == 3);
  CHECK_THROWS(x[2], STOKER_E_ARGUMENT, "cannot index float32[2, 3]: index 2 is out of range for axis 0");
  CHECK_THROWS(x.shape(2), STOKER_E_ARGUMENT, "has no axis 2");
}

TEST(functions_take_attributes_lists_and_any_number_of_tensors) {
  Channel channel("cpu");
  const Tensor image = channel.ones({1, 1, 4, 4}), x = channel.put<float>({1, 2, 3, 4}, {2, 2});
  CHECK(has(ops::conv(image, channel.ones({1, 1, 3, 3}), {}, {.pads = {1, 1, 1, 1}, .strides = {2, 2}}), {1, 1, 2, 2},
            {4, 6, 6, 9}));
  CHECK(has(ops::reduce_sum(x, {1}, {.keepdims = false}), {2}, {3, 7}) && has(ops::reduce_sum(x), {1, 1}, {10}));
  CHECK(has(ops::reshape(x, channel.put<int64_t>({4})), {4}, {1, 2, 3, 4}));
  CHECK(has(ops::pad(x[0], {1, 0}, {}, {}, {.mode = "edge"}), {3}, {1, 1, 2}));
  CHECK(has(ops::mul(x, {0.5, 2.0}), {2, 2}, {0.5, 4, 1.5, 8}) && has(ops::max({x[0], 1.5}), {2}, {1.5, 2}));
  CHECK(has(ops::concat(ops::split(x, 2), {.axis = 1}), {1, 4}, {1, 2, 3, 4}));
  const auto [pooled, positions] = ops::max_pool<2>(x(new_axis, new_axis), {.kernel_shape = {2, 2}});
  CHECK(pooled.item<float>() == 4 && positions.item<int64_t>() == 3);
  CHECK_THROWS(ops::pad(x, {0, 0, 0, 0}, {}, {}, {.mode = "egde"}), STOKER_E_ARGUMENT, "edge");
  CHECK_THROWS(ops::concat({x, x}, {}), STOKER_E_ARGUMENT, "needs the attribute \"axis\"");
}

TEST(each_call_gets_its_own_attributes_however_many_a_thread_has_used) {
  Channel channel("cpu");
  const Tensor x = channel.full({}, -1.0);
  auto run = [&] {
    for (int i = 0; i < 2500; i++) CHECK_EQ(ops::leaky_relu(x, {.alpha = i % 1100}).item<float>(), -(i % 1100));
  };
  std::thread other(run);
  run();
  other.join();
}

TEST(a_function_means_the_built_in_operator_even_if_its_name_is_registered) {
  Channel channel("cpu");
  const Registration own({"InstanceNormalization", copy_input});
  const Tensor x = channel.full({1, 1, 1}, 5.0), one = channel.ones({1});
  CHECK_EQ(channel.apply(Op("InstanceNormalization"), {x}).item<float>(), 5);
  CHECK_EQ(ops::instance_normalization(x, one, one).item<float>(), 1);
}

TEST(a_tensor_prints_its_elements) {
  Channel channel("cpu");
  std::ostringstream text;
  text << channel.put<float>({1, -2.5, 1e-7f, 0.1f}, {2, 2}) << ' ' << (channel.ones({}) > 0) << ' ' << Tensor();
  CHECK_TEXT(text.str().c_str(), "[[   1, -2.5],\n [1e-7,  0.1]] true <empty>");
  CHECK_TEXT(ops::range(channel, 0, 2000, 1).to_string().c_str(), "[   0,    1,    2, ..., 1997, 1998, 1999]");
  CHECK_THROWS(text << channel.ones({1})[channel.put<int64_t>({5})], STOKER_E_ARGUMENT, "out of range");
}

TEST(a_scope_lists_its_names_and_keys) {
  using Names = std::vector<std::string>;
  Channel channel("cpu");
  const stoker::Scope parent(channel), child = parent.child();
  CHECK(child.names().empty());
  parent.set("b \"1\"", channel.ones({})), child.set("a", channel.ones({})), parent.set_metadata("step", "1");
  CHECK(child.names() == Names{"a", "b \"1\""} && child.names(STOKER_SCOPE_LOCAL) == Names{"a"});
  CHECK(child.metadata_keys() == Names{"step"} && child.metadata_keys(STOKER_SCOPE_LOCAL).empty());
}

TEST(a_scope_loads_chosen_names_and_can_map_the_file) {
  using Names = std::vector<std::string>;
  Channel channel("cpu");
  const stoker::Scope saved(channel), loaded(channel);
  const std::string path = std::string(check_folder()) + "/model.safetensors";
  saved.set("a", large(channel, 1)), saved.set("b", large(channel, 2)), saved.save(path);
  CHECK(stoker::checkpoint_names(path) == Names{"a", "b"});
  loaded.load(path, {Names{}});
  CHECK(loaded.names().empty());
  const size_t before = pool_bytes();
  loaded.load(path, {Names{"b"}, true});
  CHECK(loaded.names() == Names{"b"} && pool_bytes() == before);
  // An operator must not write to the mapping, although nothing else refers to it.
  Tensor b = loaded.at("b");
  loaded.remove("b");
  Gate gate(channel);
  b += 1;
  gate.open();
  CHECK(floats(b) == Floats(LARGE, 3));
}

// As a program for 1.0 may have defined them.
static int own_calls = 0;
static Tensor operator^(const Tensor &, const Tensor &) { return own_calls++, Tensor(); }
namespace own {
static Tensor operator*(const Tensor &, float) { return own_calls++, Tensor(); }
static Tensor operator*(float, const Tensor &) { return own_calls++, Tensor(); }
static Tensor operator-(const Tensor &) { return own_calls++, Tensor(); }
static void use(const Tensor &x) { x * 2.0, 2 * x, -x, x ^ x; }
}  // namespace own

TEST(a_programs_own_operators_are_still_chosen) {
  own::use(Channel("cpu").ones({}));
  CHECK_EQ(own_calls, 4);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
