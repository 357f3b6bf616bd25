// When memory goes back to the pool, and when it is written over.
#include "rig.hpp"

using namespace rig;

namespace {

// Negates a tensor that, by the time that the operator runs, only the operator holds.
Tensor negate_last_use(const Channel &channel, Tensor x) {
  Gate gate(channel);
  Tensor y = channel.apply(Op("Neg"), {x});
  x.release();
  gate.open();
  stoker::require(channel.sync());
  return y;
}

}  // namespace

TEST(memory_is_freed_at_its_last_use_without_a_sync) {
  Channel channel("cpu");
  std::vector<size_t> seen;
  const Op look = copy_op([&](const OpCall &) { seen.push_back(pool_bytes()); });
  Gate gate(channel);
  Tensor x = large(channel, 1);
  for (int i = 0; i < 8; i++) x = channel.apply(look, {x});
  // An output has no memory until its operator runs.
  CHECK_EQ(pool_bytes(), MiB);
  gate.open();
  x.value();
  CHECK(seen == std::vector<size_t>(8, 2 * MiB));
  CHECK_EQ(pool_bytes(), MiB);
  x.release();
  CHECK_EQ(pool_bytes(), 0);
}

TEST(with_a_threshold_memory_is_freed_when_that_much_has_gathered_or_at_a_sync) {
  stoker::flags::set("STOKER_EAGER_FREE_BYTES", std::to_string(3 * MiB));
  Channel channel("cpu");
  for (size_t kept : {1, 2, 0, 1}) {
    large(channel, 1);
    CHECK_EQ(pool_bytes(), kept * MiB);
  }
  stoker::require(channel.sync());
  CHECK_EQ(pool_bytes(), 0);
  large(channel, 1);
  channel.release();
  CHECK_EQ(pool_bytes(), 0);
}

TEST(an_input_that_nobody_else_holds_is_written_over) {
  stoker::flags::set("STOKER_EAGER_FUSE", "0");
  Channel channel("cpu");
  Gate gate(channel);
  Tensor x = large(channel, 1);
  const void *place = x.value().data;
  for (int i = 0; i < 4; i++) x = channel.apply(Op("Add"), {x, x});
  gate.open();
  CHECK(x.value().data == place && floats(x) == Floats(LARGE, 16));
  CHECK(number_in(channel, "in_place") == 4 && statistics("cpu0").peak == MiB);
}

TEST(an_input_that_a_handle_a_view_a_tape_or_a_later_operator_holds_is_left_alone) {
  Channel channel("cpu");
  const Floats ones(LARGE, 1), negated(LARGE, -1);
  Tensor x = large(channel, 1);
  CHECK(floats(negate_last_use(channel, x.to("cpu"))) == negated && floats(x) == ones);

  Tensor view = channel.apply(Op("Flatten"), {x});
  CHECK(floats(negate_last_use(channel, std::move(x))) == negated && floats(view) == ones);

  Tensor weight = channel.scalar(5.0f);
  Tape tape(channel, {weight});
  Tensor product = channel.apply(Op("Mul"), {view, weight});
  CHECK(floats(negate_last_use(channel, std::move(view))) == negated);
  CHECK_EQ(number_in(channel, "in_place"), 0);
  CHECK(tape.gradients(product)[0].item<float>() == LARGE);

  Gate gate(channel);
  x = large(channel, 1);
  Tensor first = channel.apply(Op("Neg"), {x}), second = channel.apply(Op("Neg"), {x});
  x.release();
  gate.open();
  CHECK(floats(first) == negated && floats(second) == negated);
}

TEST(an_input_that_is_also_read_in_another_order_is_left_alone) {
  Channel channel("cpu");
  Floats elements(LARGE), sums(LARGE);
  for (size_t i = 0; i < LARGE; i++) elements[i] = float(i), sums[i] = float(i + i % 512 * 512 + i / 512);
  Gate gate(channel);
  Tensor x = channel.put(elements, {512, 512});
  x = channel.apply(Op("Add"), {x, channel.apply(Op("Transpose"), {x})});
  gate.open();
  CHECK(floats(x) == sums);
}

TEST(borrowed_memory_is_never_written_over) {
  Channel channel("cpu");
  BorrowedFloats borrowed(Floats(LARGE, 1));
  Tensor y = negate_last_use(channel, borrowed.to(channel));
  CHECK(floats(y) == Floats(LARGE, -1) && borrowed.elements == Floats(LARGE, 1) && borrowed.returns == 1);
}

TEST(a_slot_is_never_written_over) {
  Channel channel("cpu");
  FloatQueue slots(LARGE);
  CHECK(slots.push(1));
  Tensor y = negate_last_use(channel, slots.take(channel));
  CHECK(slots.push(2) && slots.push(3));
  CHECK(floats(y) == Floats(LARGE, -1) && number_in(channel, "in_place") == 0);
}

TEST(a_failed_operator_frees_its_inputs) {
  Channel channel("cpu");
  Tensor bad = channel.apply(Op("Gather"), {large(channel, 1), channel.scalar<int64_t>(LARGE)});
  Tensor dependant = channel.apply(Op("Add"), {large(channel, 1), bad});
  CHECK_THROWS(channel.sync(), STOKER_E_ARGUMENT, "Gather");
  CHECK_EQ(pool_bytes(), 0);
}

TEST(a_pools_limit_fails_the_operator_that_passes_it) {
  Channel channel("cpu");
  stoker::Pool("cpu0").set_limit(2 * MiB);
  Tensor x = large(channel, 1), y = large(channel, 2);
  CHECK_THROWS(briefly(channel.apply(Op("Neg"), {x})).value(), STOKER_E_MEMORY, "operator Neg");
  CHECK_THROWS(large(channel, 3), STOKER_E_MEMORY, "cpu0");
  y.release();
  CHECK(floats(channel.apply(Op("Neg"), {x})) == Floats(LARGE, -1));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
