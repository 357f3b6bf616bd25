// Backward graphs and tapes. Each operator's own rule is checked in python/tests.
#include <pthread.h>

#include <cmath>

#include "rig.hpp"

using namespace rig;
using Mask = std::vector<bool>;

namespace {

stoker::Array described(const Shape &shape) { return stoker::array<float>(nullptr, shape); }

std::string checkpoint() { return check_folder() + std::string("/checkpoint"); }

void on_small_stack(void *(*body)(void *)) {
  pthread_attr_t attributes;
  pthread_t thread;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 256 * KiB) == 0);
  CHECK(pthread_create(&thread, &attributes, body, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
}

}  // namespace

TEST(a_backward_graph_says_what_to_save_and_can_be_applied) {
  const Shape rows{2, 3}, row{3};
  auto graph = Op("Mul").backward_graph({described(rows), described(row)}, {false, true});
  CHECK(graph->saved_inputs == Mask{true, false} && graph->saved_outputs == Mask{false});
  CHECK(graph->saved_gradients == Mask{true} && graph->gets_gradient == Mask{false, true});
  CHECK(graph->op.type() == "MulGrad");

  Channel channel("cpu");
  Tensor a = channel.put<float>({1, 2, 3, 4, 5, 6}, rows), gradient = channel.put(Floats(6, 2), rows);
  CHECK(floats(channel.apply(graph->op, {a, gradient})) == Floats{10, 14, 18});
  CHECK_THROWS(channel.apply(graph->op, {a, channel.scalar(1.0f)}), STOKER_E_ARGUMENT, "made for float32[2, 3]");

  auto of_exp = Op("Exp").backward_graph({described(row)}, {true});
  CHECK(of_exp->saved_inputs == Mask{false} && of_exp->saved_outputs == Mask{true});
}

TEST(the_same_question_gives_an_equal_backward_operator) {
  const Shape three{3}, four{4};
  auto backward = [](const Shape &shape) {
    return std::move(Op("Tanh").backward_graph({described(shape)}, {true})->op);
  };
  CHECK(backward(three) == backward(three) && backward(three) != backward(four));
}

TEST(there_is_no_backward_graph_where_no_input_gets_a_gradient) {
  const Shape row{3};
  const std::vector<stoker::Array> two{described(row), described(row)};
  CHECK(!Op("Less").backward_graph(two, {true, true}));
  CHECK(!Op("Add").backward_graph(two, {false, false}));
  CHECK(!Op("Add").backward_graph(two, {true, true}, {false}));
}

TEST(a_backward_graph_needs_the_data_only_of_inputs_that_decide_a_shape) {
  const Shape six{6}, two{2}, target{2, 3};
  const Op reshape("Reshape");
  CHECK_THROWS(reshape.backward_graph({described(six), stoker::array<int64_t>(nullptr, two)}, {true, false}),
               STOKER_E_ARGUMENT, "input 1");
  auto graph = reshape.backward_graph({described(six), stoker::array(target.data(), two)}, {true, true});
  CHECK(graph->gets_gradient == Mask{true, false} && graph->saved_inputs == Mask{false, false});
  CHECK(Op("Clip").backward_graph({described(six), {}, described({})}, {true, false, false}));
}

TEST(gradients_add_up_over_uses_and_are_zero_without_one) {
  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2}), scale = channel.scalar(3.0f), unused = channel.put<double>({1, 2, 3});
  Tape tape(channel, {x, scale, unused, x});
  Tensor y = channel.apply(Op("Add"), {channel.apply(Op("Mul"), {x, scale}), x});
  std::vector<Tensor> gradients = tape.gradients(y, channel.put<float>({1, 10}));
  CHECK(floats(gradients[0]) == Floats{4, 40} && floats(gradients[3]) == Floats{4, 40});
  CHECK(gradients[1].item<float>() == 21 && gradients[2].to_vector<double>() == std::vector<double>(3));
}

TEST(a_watched_tensor_is_its_own_output_and_integers_pass_nothing) {
  Channel channel("cpu");
  Tensor x = channel.put<float>({1.5, 2.5});
  CHECK(floats(Tape(channel, {x}).gradients(x)[0]) == Floats{1, 1});
  Tape tape(channel, {x});
  Tensor whole = channel.apply(Op("Cast", R"({"to": "int32"})"), {x});
  CHECK(floats(tape.gradients(channel.apply(Op("Mul"), {whole, x}))[0]) == Floats{1, 2});
}

TEST(an_output_that_is_not_used_counts_as_zero) {
  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2, 3, 4});
  Tape tape(channel, {x});
  auto [left, right] = channel.apply<2>(Op("Split", R"({"num_outputs": 2})"), {x});
  CHECK(floats(tape.gradients(right)[0]) == Floats{0, 0, 1, 1});
}

TEST(gradients_return_before_they_are_computed_and_end_the_tape) {
  Channel channel("cpu");
  Gate gate(channel, channel.scalar(3.0f));
  Tape tape(channel, {gate.output});
  Tensor y = channel.apply(Op("Mul"), {gate.output, gate.output});
  std::vector<Tensor> gradients = tape.gradients(y);
  CHECK(is_pending(gradients[0]) && number_in(channel, "tapes") == 0);
  CHECK_THROWS(tape.gradients(y), STOKER_E_STATE, "has ended");
  CHECK_THROWS(tape.pause(), STOKER_E_STATE, "has ended");
  gate.open();
  CHECK(gradients[0].item<float>() == 6);
}

TEST(wrong_arguments_leave_the_tape_recording) {
  Channel channel("cpu"), other("cpu");
  Tensor x = channel.put<float>({1, 2}), whole = channel.put<int32_t>({1, 2});
  CHECK_THROWS(Tape(channel, {x, whole}), STOKER_E_ARGUMENT, "watched tensor 1 is int32");
  Tape tape(channel, {x});
  Tensor y = channel.apply(Op("Neg"), {x});
  CHECK_THROWS(tape.gradients(y, channel.scalar(1.0f)), STOKER_E_ARGUMENT, "the seed is float32[]");
  CHECK_THROWS(tape.gradients(whole), STOKER_E_ARGUMENT, "the output is int32");
  CHECK_THROWS(tape.gradients(other.scalar(1.0f)), STOKER_E_ARGUMENT, "another channel");
  CHECK_THROWS(tape.gradients(y, other.put<float>({1, 1})), STOKER_E_ARGUMENT, "another channel");
  CHECK(floats(tape.gradients(channel.apply(Op("Add"), {y, y}))[0]) == Floats{-2, -2});
}

TEST(a_tape_that_missed_the_forward_pass_is_an_error) {
  Channel channel("cpu");
  const Op multiply("Mul"), negate("Neg");
  Tensor x = channel.scalar(3.0f), early = channel.apply(multiply, {x, x});
  Tape tape(channel, {x});
  CHECK_THROWS(tape.gradients(early), STOKER_E_STATE, "made before the tape began");
  CHECK_THROWS(tape.gradients(channel.apply(negate, {early})), STOKER_E_STATE, "watched tensor 0 only through");
  tape.pause();
  CHECK_THROWS(tape.gradients(channel.apply(negate, {x})), STOKER_E_STATE, "while the tape was paused");
  tape.resume();
  CHECK(tape.gradients(channel.apply(negate, {channel.scalar(1.0f)}))[0].item<float>() == 0);
}

TEST(a_scalar_scales_a_16_bit_tensor_and_its_gradient_without_being_rounded) {
  for (uint32_t dtype : {STOKER_DTYPE_FLOAT16, STOKER_DTYPE_BFLOAT16}) {
    Channel channel("cpu");
    const Floats values{1024, 32768};
    const Tensor x = channel.put(stoker::array(values.data(), Shape{2}), {dtype});
    const Op divide("Div"), widen("Cast", R"({"to": "float32"})");
    const stoker::Scope saved(channel), loaded(channel);
    saved.set("scale", channel.scalar(65536.0f));
    saved.save(checkpoint());
    loaded.load(checkpoint());
    const Tensor scales[]{channel.scalar(65536.0f), channel.scalar(65536.0), channel.scalar(65536), loaded.at("scale")};
    for (const Tensor &scale : scales) {
      Tape tape(channel, {x});
      const Tensor y = channel.apply(divide, {x, scale}), gradient = std::move(tape.gradients(y, x)[0]);
      CHECK(y.dtype() == dtype && floats(channel.apply(widen, {y})) == Floats{0.015625, 0.5});
      CHECK(gradient.dtype() == dtype && floats(channel.apply(widen, {gradient})) == Floats{0.015625, 0.5});
    }
    CHECK(channel.apply(divide, {x, channel.put<float>({65536}, {})}).dtype() == STOKER_DTYPE_FLOAT32);
    CHECK(channel.apply(divide, {channel.put<uint8_t>({1}), channel.scalar(2)}).dtype() == STOKER_DTYPE_INT32);
  }
}

TEST(a_checkpoints_metadata_can_carry_the_random_state) {
  const Channel first("cpu"), second("cpu");
  auto draw = [](const Channel &channel, const char *attributes) {
    const Tensor x = channel.put(Floats(256, 1));
    return floats(channel.apply(Op("Dropout", attributes), {x, channel.scalar(0.5f), channel.scalar(true)}));
  };
  const char *const seeded = R"({"seed": 5})";
  CHECK(draw(first, seeded) != draw(first, seeded));
  const stoker::Scope saved(first), loaded(second);
  saved.set_metadata("random", first.get_random_state());
  CHECK_THROWS(saved.set_metadata("random", std::string("x\0y", 3)), STOKER_E_ARGUMENT, "has a NUL");
  saved.save(checkpoint());
  loaded.load(checkpoint());
  second.set_random_state(loaded.child().get_metadata("random").value());
  CHECK(draw(first, seeded) == draw(second, seeded) && draw(first, "") == draw(second, ""));
  loaded.set_metadata("random", std::nullopt);
  CHECK(!loaded.get_metadata("random") && !loaded.child().get_metadata("format", STOKER_SCOPE_LOCAL));
  CHECK(loaded.list_metadata() == R"({"format":"pt"})");
  CHECK_THROWS(second.set_random_state("{}"), STOKER_E_ARGUMENT, "not a channel's random state");
}

TEST(a_backward_pass_that_timed_out_carries_on) {
  Channel channel("cpu", {4, 0, 1ms});
  Tensor x = channel.scalar(1.0f), two = channel.scalar(2.0f), y = x.to("cpu");
  Tape tape(channel, {x});
  for (int i = 0; i < 10; i++) y = channel.apply(Op("Mul"), {y, two});
  Gate gate(channel);
  CHECK_THROWS(tape.gradients(y), STOKER_TIMEOUT, "room");
  gate.open();
  stoker::require(channel.sync());
  CHECK(tape.gradients(y)[0].item<float>() == 1024);
}

TEST(a_failure_on_the_way_reaches_the_gradient) {
  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2});
  Tape tape(channel, {x});
  Tensor y = channel.apply(Op("Exp"), {channel.apply(Op("Gather"), {x, channel.put<int64_t>({2})})});
  CHECK_THROWS(tape.gradients(y)[0].value(), STOKER_E_ARGUMENT, "Gather");
}

TEST(what_is_made_during_a_pause_is_a_constant) {
  Channel channel("cpu");
  const Op multiply("Mul");
  Tensor x = channel.scalar(3.0f);
  Tape tape(channel, {x});
  tape.pause(), tape.pause();
  Tensor square = channel.apply(multiply, {x, x}), same = channel.apply(Op("Identity"), {x});
  CHECK_EQ(number_in(tape, "operators"), 0);
  tape.resume();
  CHECK(tape.gradients(channel.apply(multiply, {channel.apply(multiply, {square, same}), x}))[0].item<float>() == 27);
}

TEST(nested_tapes_give_higher_derivatives) {
  Channel channel("cpu");
  const Op multiply("Mul");
  Tensor x = channel.scalar(2.0);
  Tape third(channel, {x}), second(channel, {x}), first(channel, {x});
  Tensor square = channel.apply(multiply, {x, x}), y = channel.apply(multiply, {square, square});
  for (auto [tape, expected] : {std::pair{&first, 32}, {&second, 48}, {&third, 48}}) {
    y = std::move(tape->gradients(y)[0]);
    CHECK(y.item<double>() == expected);
  }
}

TEST(a_pause_of_the_outer_tape_makes_the_inner_gradient_a_constant) {
  Channel channel("cpu");
  const Op multiply("Mul");
  Tensor x = channel.scalar(3.0f);
  Tape outer(channel, {x}), inner(channel, {x});
  Tensor square = channel.apply(multiply, {x, x});
  outer.pause();
  std::vector<Tensor> slope = inner.gradients(square);
  outer.resume();
  CHECK(outer.gradients(channel.apply(multiply, {slope[0], x}))[0].item<float>() == 6);
}

TEST(a_tape_keeps_only_what_is_saved_and_only_until_it_ends) {
  for (bool differentiates : {false, true}) {
    Channel channel("cpu");
    Tensor x = large(channel, 0), two = channel.scalar(2.0f);
    Tape tape(channel, {x});
    Tensor y = channel.apply(Op("Add"), {x, large(channel, 0)});
    for (const char *type : {"Neg", "Exp", "Neg", "Neg"}) y = channel.apply(Op(type), {y});
    y = channel.apply(Op("ReduceSum"), {channel.apply(Op("Mul"), {y, two})});
    x.release();
    stoker::require(channel.sync());
    // The output of Exp, and the factor.
    CHECK(pool_bytes() == MiB && number_in(tape, "saved") == 2);
    if (differentiates) CHECK(floats(tape.gradients(y)[0]) == Floats(LARGE, -2));
    else tape.release();
    stoker::require(channel.sync());
    CHECK_EQ(pool_bytes(), 0);
  }
}

TEST(a_tape_ignores_what_does_not_come_from_a_watched_tensor) {
  Channel channel("cpu");
  Tensor x = channel.scalar(1.0f);
  Tape tape(channel, {x});
  channel.apply(Op("Exp"), {large(channel, 1)});
  stoker::require(channel.sync());
  CHECK(number_in(tape, "operators") == 0 && pool_bytes() == 0);
}

TEST(stacked_diamonds_take_a_number_of_operators_in_proportion) {
  Channel channel("cpu");
  const Op add("Add"), negate("Neg");
  Tensor x = channel.scalar(1.0), y = x.to("cpu");
  Tape tape(channel, {x});
  for (int i = 0; i < 100; i++) y = channel.apply(add, {channel.apply(negate, {y}), channel.apply(negate, {y})});
  CHECK(tape.gradients(y)[0].item<double>() == std::ldexp(1, 100));
  CHECK(number_in(channel, "ran_on_caller") + number_in(channel, "queued") <= 100 * 7);
}

TEST(a_million_operators_differentiate_and_free_on_a_small_stack) {
  on_small_stack([](void *) -> void * {
    Channel channel("cpu");
    const Op multiply("Mul");
    Tensor x = channel.scalar(1.0), y = x.to("cpu");
    Tape kept(channel, {x}), dropped(channel, {x});
    for (int i = 1; i < MILLION; i++) y = channel.apply(multiply, {y, x});
    CHECK_EQ(number_in(dropped, "operators"), MILLION - 1);
    dropped.release();
    CHECK(kept.gradients(y)[0].item<double>() == MILLION);
    return nullptr;
  });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
