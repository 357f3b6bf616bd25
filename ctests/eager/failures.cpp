// Where an operator's failure goes, and anomaly detection.
#include <cmath>

#include "rig.hpp"

using namespace rig;

namespace {

// Applying this succeeds, since only the kernel sees the index.
Tensor bad_gather(const Channel &channel, int64_t index = 9) {
  return channel.apply(Op("Gather"), {channel.put<float>({1, 2}), channel.put<int64_t>({index})});
}

void detect_anomalies() { stoker::flags::set("STOKER_EAGER_CHECK", "1"); }

}  // namespace

TEST(wrong_arguments_fail_the_call_even_while_the_inputs_are_pending) {
  Channel channel("cpu");
  Gate gate(channel, channel.put(Floats(6), {2, 3}));
  const Tensor &x = gate.output;
  CHECK_THROWS(channel.apply(Op("MatMul"), {x, x}), STOKER_E_ARGUMENT, "MatMul");
  CHECK_THROWS(channel.apply(Op("Add"), {x, channel.put(Floats(4))}), STOKER_E_ARGUMENT, "Add");
  CHECK_THROWS(channel.apply(Op("Add"), {x}), STOKER_E_ARGUMENT, "Add");
  CHECK_THROWS(channel.apply(Op("Add"), {x, {}}), STOKER_E_ARGUMENT, "Add");
  CHECK_THROWS(channel.apply<2>(Op("Neg"), {x}), STOKER_E_ARGUMENT, "Neg");
  CHECK_THROWS(channel.apply(Op("Softmax", R"({"axis": 2})"), {x}), STOKER_E_ARGUMENT, "axis");
  gate.open();
  CHECK(channel.sync() == Outcome::ok);
}

TEST(a_later_failure_reaches_its_dependants_and_nothing_else) {
  for (bool on_worker : {false, true}) {
    Channel channel("cpu");
    int runs = 0;
    const Op add("Add"), counted = copy_op([&](const OpCall &) { runs++; });
    std::optional<Gate> gate;
    if (on_worker) gate.emplace(channel);
    Tensor good = channel.scalar(1.0f), bad = bad_gather(channel), sum = channel.apply(add, {good, bad});
    Tensor view = channel.apply(Op("Flatten"), {sum}), last = channel.apply(counted, {view});
    Tensor apart = channel.apply(add, {good, good});
    gate.reset();
    for (const Tensor *failed : {&last, &view, &sum, &bad, &bad}) {
      CHECK_THROWS(failed->value(), STOKER_E_ARGUMENT, "operator Gather(float32[2], int64[1]): index 9");
      CHECK_THROWS(failed->data(), STOKER_E_ARGUMENT, "Gather");
      CHECK_THROWS(failed->to_dlpack(), STOKER_E_ARGUMENT, "Gather");
    }
    CHECK(last.shape() == Shape{1, 1} && runs == 0 && apart.item<float>() == 2);
    CHECK(channel.sync() == Outcome::ok);
  }
}

TEST(sync_names_operator_50_of_100_whose_output_was_dropped) {
  Channel channel("cpu");
  Gate gate(channel);
  Tensor one = channel.scalar(1.0f), sum = channel.scalar(0.0f);
  for (int i = 1; i <= 100; i++) {
    if (i == 50) bad_gather(channel);
    else sum = channel.apply(Op("Add"), {sum, one});
  }
  gate.open();
  CHECK(sum.item<float>() == 99);
  CHECK_THROWS(channel.sync(), STOKER_E_ARGUMENT, "operator Gather");
  CHECK(channel.sync() == Outcome::ok);
}

TEST(sync_gives_the_first_unread_failure_and_counts_the_rest) {
  Channel channel("cpu");
  CHECK_THROWS(briefly(bad_gather(channel, 2)).value(), STOKER_E_ARGUMENT, "index 2");
  for (int i = 0; i < 200; i++) bad_gather(channel, 3 + i);
  CHECK_THROWS(channel.sync(), STOKER_E_ARGUMENT, "index 3 is out of range for an axis of 2 elements (and 199 later");
  CHECK(channel.sync() == Outcome::ok);
}

TEST(an_unread_failure_is_reported_though_many_before_it_were_read_late) {
  Channel channel("cpu");
  std::vector<Tensor> read;
  for (int i = 0; i < 200; i++) read.push_back(bad_gather(channel));
  bad_gather(channel, 77);
  for (const Tensor &tensor : read) CHECK_THROWS(tensor.value(), STOKER_E_ARGUMENT, "index 9");
  CHECK_THROWS(channel.sync(), STOKER_E_ARGUMENT, "index 77");
}

TEST(a_shape_that_failed_fails_the_call_that_reads_it) {
  Channel channel("cpu");
  Tensor shape = channel.apply(Op("Gather"), {channel.put<int64_t>({4}), channel.put<int64_t>({3})});
  CHECK_THROWS(channel.apply(Op("Reshape"), {channel.put(Floats(4)), shape}), STOKER_E_ARGUMENT, "Gather");
}

TEST(an_output_that_no_memory_can_hold_fails_alone) {
  Channel channel("cpu");
  Tensor one = channel.scalar(1.0f), wide = channel.apply(Op("Expand"), {one, channel.put<int64_t>({1LL << 50})});
  CHECK_THROWS(briefly(channel.apply(Op("Add"), {wide, one})).value(), STOKER_E_MEMORY, "Add");
  CHECK_THROWS(wide.value(), STOKER_E_MEMORY, "bytes");
  CHECK(floats(channel.apply(Op("Neg"), {large(channel, 1)})) == Floats(LARGE, -1));
}

TEST(the_anomaly_check_names_the_operator_that_first_made_nan_or_infinity) {
  Channel channel("cpu");
  for (size_t count : {size_t(3), LARGE}) {
    auto chain = [&](const char *type, float value) {
      Tensor x = channel.apply(Op("Neg"), {channel.put(Floats(count, -value))});
      return floats(channel.apply(Op("Abs"), {channel.apply(Op(type), {x})}));
    };
    stoker::flags::unset("STOKER_EAGER_CHECK");
    CHECK(std::isnan(chain("Sqrt", -1)[0]));
    detect_anomalies();
    CHECK_THROWS(chain("Sqrt", -1), STOKER_E_STATE, "operator Sqrt");
    CHECK_THROWS(chain("Log", -1), STOKER_E_STATE, "found NaN");
    CHECK_THROWS(chain("Exp", 1000), STOKER_E_STATE, "found infinity");
    CHECK(chain("Sqrt", 4) == Floats(count, 2));
  }
}

TEST(the_anomaly_check_blames_nobody_for_what_was_given) {
  detect_anomalies();
  Channel channel("cpu");
  Tensor masked = channel.put<float>({0, -INFINITY});
  CHECK(floats(channel.apply(Op("Softmax"), {channel.apply(Op("Add"), {masked, masked})})) == Floats{1, 0});
  CHECK(std::isnan(channel.apply(Op("Exp"), {channel.scalar(NAN)}).item<float>()));
  CHECK_THROWS(briefly(channel.apply(Op("Sub"), {masked, masked})).value(), STOKER_E_STATE, "operator Sub");
}

TEST(the_anomaly_check_sees_a_backward_operator) {
  detect_anomalies();
  Channel channel("cpu");
  Tensor x = channel.scalar(0.0f);
  Tape tape(channel, {x});
  CHECK_THROWS(tape.gradients(channel.apply(Op("Sqrt"), {x}))[0].value(), STOKER_E_STATE, "operator SqrtGrad");
}

TEST(the_anomaly_check_names_the_operator_that_modified_an_input) {
  detect_anomalies();
  Channel channel("cpu");
  const Op scribble = copy_op([](const OpCall &call) { static_cast<float *>(call.inputs[1].data)[2]++; }, "Scribble");
  channel.apply(scribble, {channel.put(Floats(3)), channel.put(Floats(3))});
  CHECK_THROWS(channel.sync(), STOKER_E_STATE,
               "Scribble(float32[3], float32[3]): STOKER_EAGER_CHECK found that input 1");
}

TEST(the_anomaly_check_keeps_nothing_alive) {
  detect_anomalies();
  Channel channel("cpu");
  BorrowedFloats borrowed(Floats(LARGE, 1));
  Tensor y = channel.apply(Op("Neg"), {channel.apply(Op("Exp"), {borrowed.to(channel)})});
  stoker::require(channel.sync());
  CHECK(borrowed.returns == 1 && pool_bytes() == MiB);
  y.release();
  CHECK_EQ(pool_bytes(), 0);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
