// Operators that the host registers, on the CPU.
#include "rig.hpp"

using namespace rig;

namespace {

template <class Function> auto elementwise(Function function) {
  return [function](const OpCall &call) {
    const float *a = call.input<float>(0), *b = call.input<float>(call.input_count - 1);
    for (size_t i = 0; i < call.outputs[0].size / sizeof(float); i++) call.output<float>(0)[i] = function(a[i], b[i]);
  };
}

stoker::Module module_of(const std::string &source) {
  stoker::CompileOptions options;
  options.source = "#include <stdio.h>\n#include <stoker.h>\n" + source;
  options.name = "kernels.c";
  options.args = {"-I" PACKAGE_DIR "/include"};
  return stoker::Module(options);
}

stoker_op_definition plain_definition(int *releases) {
  stoker_op_definition definition{};
  definition.struct_size = sizeof definition;
  definition.type_name = "Plain";
  definition.kernel = [](void *, const stoker_op_call *) -> stoker_status { return STOKER_OK; };
  definition.release = [](void *user) { __atomic_fetch_add(static_cast<int *>(user), 1, __ATOMIC_RELEASE); };
  definition.user = releases;
  return definition;
}

}  // namespace

TEST(a_kernel_gets_dense_arrays_and_its_attributes) {
  const Registration registration({"Less2", [](const OpCall &call) {
                                     CHECK_TEXT(call.attributes, R"({"a":[1],"b":"it's"})");
                                     CHECK(call.stream == 0 && call.outputs[0].rank == 2);
                                     elementwise([](float a, float b) { return a - b; })(call);
                                   }});
  Channel channel("cpu");
  const Op op("Less2", R"({"b": "it's", "a": [1]})");
  Tensor x = channel.put<float>({1, 2, 4, 8}, {2, 2});
  CHECK(floats(channel.apply(op, {x, channel.apply(Op("Transpose"), {x})})) == Floats{0, -2, 2, 0});
  CHECK(op == Op("Less2", R"({"a":[1], "b":"it's"})") && op != Op("Less2"));
}

TEST(without_a_shape_rule_the_inputs_must_be_alike) {
  const Op op = copy_op([](const OpCall &) {});
  Channel channel("cpu");
  Tensor x = channel.put(Floats(4));
  CHECK_THROWS(channel.apply(op, {x, channel.scalar(1.0f)}), STOKER_E_ARGUMENT,
               "input 1 must be float32[4], not float32[]");
  CHECK_THROWS(channel.apply(op, {x, channel.put<int32_t>({1, 2, 3, 4})}), STOKER_E_ARGUMENT, "not int32[4]");
  CHECK_THROWS(channel.apply(op, {}), STOKER_E_ARGUMENT, "needs an input");
}

TEST(a_shape_rule_reads_the_inputs_that_it_asks_for_and_is_remembered) {
  int rulings = 0;
  stoker::OpDefinition head{"Head"};
  head.input_count = head.output_count = 2;
  head.value_inputs = 1 << 1;
  head.shape = [&](const OpCall &call, stoker_op_output *outputs) {
    CHECK(!call.inputs[0].data && !call.outputs && call.output_count == 2);
    outputs[0].shape[0] = *call.input<int64_t>(1);
    outputs[1] = {{}, 0, STOKER_DTYPE_INT64};
    rulings++;
  };
  head.kernel = [](const OpCall &call) {
    memcpy(call.outputs[0].data, call.inputs[0].data, call.outputs[0].size);
    *call.output<int64_t>(1) = call.inputs[0].shape[0] - call.outputs[0].shape[0];
  };
  const Registration registration(head);
  Channel channel("cpu");
  const Op op("Head");
  Tensor x = channel.put<float>({1, 2, 3, 4, 5});
  for (int64_t count : {2, 2, 0}) {
    auto [kept, left] = channel.apply<2>(op, {x, channel.scalar(count)});
    CHECK(kept.shape() == Shape{count} && left.item<int64_t>() == 5 - count);
  }
  CHECK_EQ(rulings, 2);
  Tensor two = channel.scalar<int64_t>(2);
  CHECK(floats(channel.apply(op, {x, two})) == Floats{1, 2});
  CHECK_THROWS(channel.apply<3>(op, {x, two}), STOKER_E_ARGUMENT, "but it gives 2");
  CHECK_THROWS(channel.apply(op, {x}), STOKER_E_ARGUMENT, "takes 2 inputs, but was given 1");
  CHECK_THROWS(channel.apply(op, {x, {}}), STOKER_E_ARGUMENT, "input 1 cannot be omitted");
  CHECK_THROWS(channel.apply(op, {x, x}), STOKER_E_ARGUMENT, "input 1 must be int64");
}

TEST(an_omitted_input_is_all_zeroes) {
  const Op op = copy_op([](const OpCall &call) {
    CHECK(call.input_count == 3 && !call.inputs[1].data && call.inputs[1].dtype == 0 && *call.input<float>(2) == 2);
  });
  Channel channel("cpu");
  CHECK(channel.apply(op, {channel.scalar(1.0f), {}, channel.scalar(2.0f)}).item<float>() == 1);
}

TEST(an_impossible_answer_from_a_shape_rule_is_an_error) {
  Channel channel("cpu");
  auto apply = [&](stoker_op_output answer) {
    const Registration registration({"Odd", copy_input, [=](const OpCall &, stoker_op_output *out) { *out = answer; }});
    channel.apply(Op("Odd"), {channel.scalar(1.0f)});
  };
  CHECK_THROWS(apply({{}, 17, STOKER_DTYPE_FLOAT32}), STOKER_E_LIMIT, "rank is 17");
  CHECK_THROWS(apply({{}, 0, 0}), STOKER_E_ARGUMENT, "no dtype");
  CHECK_THROWS(apply({{}, 0, 99}), STOKER_E_ARGUMENT, "99");
  CHECK_THROWS(apply({{-1}, 1, STOKER_DTYPE_FLOAT32}), STOKER_E_ARGUMENT, "negative");
  CHECK_THROWS(apply({{INT64_MAX, 2}, 2, STOKER_DTYPE_FLOAT32}), STOKER_E_ARGUMENT, "more bytes");
}

TEST(a_kernels_failure_keeps_its_status_and_message) {
  Channel channel("cpu");
  auto run = [&](auto fail) { briefly(channel.apply(copy_op(fail, "Fussy"), {channel.scalar(1.0f)})).value(); };
  CHECK_THROWS(run([](const OpCall &) { throw stoker::Error(STOKER_E_IO, "100% {full}"); }), STOKER_E_IO,
               "operator Fussy(float32[]): 100% {full}");
  CHECK_THROWS(run([](const OpCall &) { throw std::runtime_error("no luck"); }), STOKER_E_PEER, "no luck");
  CHECK_THROWS(run([](const OpCall &) { throw 1; }), STOKER_E_PEER, "other than");
}

TEST(a_careless_failure_is_still_an_error) {
  Channel channel("cpu");
  auto run = [&](stoker_op_kernel_fn kernel) {
    stoker_op_definition definition = plain_definition(nullptr);
    definition.kernel = kernel, definition.release = nullptr;
    stoker_registration registration;
    CHECK_OK(stoker_op_register(&definition, &registration));
    const stoker::Handle owner(registration);
    briefly(channel.apply(Op("Plain"), {channel.scalar(1.0f)})).value();
  };
  CHECK_THROWS(run([](void *, const stoker_op_call *) { return STOKER_E_STATE; }), STOKER_E_STATE, "set no message");
  CHECK_THROWS(run([](void *, const stoker_op_call *) { return STOKER_TIMEOUT; }), STOKER_E_ARGUMENT, "returned 2,");
  CHECK_THROWS(run([](void *, const stoker_op_call *) { return -999; }), STOKER_E_ARGUMENT, "returned -999");
  CHECK_THROWS(run([](void *, const stoker_op_call *call) {
                 memset(call->message, 0xff, call->message_size);
                 return STOKER_E_IO;
               }),
               STOKER_E_IO, "\xef\xbf\xbd");
}

TEST(a_name_is_taken_until_its_registration_is_released_and_operators_outlive_that) {
  Channel channel("cpu");
  Registration first({"Shift", elementwise([](float a, float) { return a + 1; })});
  const Op old("Shift");
  CHECK_CONTAINS(Op::list().c_str(), "\"Shift\"");
  CHECK_THROWS(Registration({"Shift", copy_input}), STOKER_E_EXISTS, "registered already");
  CHECK_THROWS(Registration({"Add", copy_input}), STOKER_E_EXISTS, "built in");
  first.release();
  CHECK_THROWS(Op("Shift"), STOKER_E_NOT_FOUND, "no operator \"Shift\"");
  const Registration second({"Shift", elementwise([](float a, float) { return a + 2; })});
  Tensor x = channel.scalar(0.0f);
  CHECK(channel.apply(old, {x}).item<float>() == 1 && channel.apply(Op("Shift"), {x}).item<float>() == 2);
}

TEST(the_release_callback_runs_once_after_the_last_use_and_never_after_a_refusal) {
  int releases = 0;
  const stoker_op_definition definition = plain_definition(&releases);
  stoker_registration registration, refused;
  CHECK_OK(stoker_op_register(&definition, &registration));
  CHECK_STATUS(stoker_op_register(&definition, &refused), STOKER_E_EXISTS);
  Channel channel("cpu");
  {
    Gate gate(channel);
    channel.apply(Op("Plain"), {gate.output});
    CHECK_OK(stoker_release(registration));
    channel.release();
    CHECK_EQ(releases, 0);
  }
  await([&] { return __atomic_load_n(&releases, __ATOMIC_ACQUIRE) == 1; });
}

TEST(a_channel_that_lives_on_keeps_no_closure_of_a_released_registration) {
  Channel channel("cpu"), other("cpu");
  const Tensor x = channel.put<float>({1, 2});
  const auto captured = std::make_shared<int>();
  auto is_freed = [&] { return channel.sync() == Outcome::ok && captured.use_count() == 1; };
  auto definition = [&](const char *type, const char *gradient = "") {
    stoker::OpDefinition made{type, [captured](const OpCall &call) { copy_input(call); }};
    made.gradient = gradient;
    return made;
  };

  Registration registration(definition("Copy"));
  CHECK(floats(channel.apply(Op("Copy"), {x})) == Floats{1, 2});
  CHECK(other.apply(Op("Copy"), {other.scalar(3.0f)}).item<float>() == 3 && !is_freed());
  registration.release();
  CHECK(is_freed());

  // An operator that is applied afterwards.
  registration = Registration(definition("Copy"));
  Op op("Copy");
  registration.release();
  CHECK(floats(channel.apply(op, {x})) == Floats{1, 2} && !is_freed());
  op.release();
  CHECK(is_freed());

  for (bool differentiates : {false, true}) {
    Registration forward(definition("Copy", "Back")), backward(definition("Back"));
    Tape tape(channel, {x});
    const Tensor y = channel.apply(Op("Copy"), {x});
    forward.release(), backward.release();
    CHECK(!is_freed());
    if (differentiates) CHECK(floats(tape.gradients(y)[0]) == Floats{1, 1});
    else tape.release();
    CHECK(is_freed());
  }
}

TEST(revoking_by_the_release_callback_reaches_types_without_a_handle_and_no_others) {
  int releases = 0;
  const stoker_op_definition definition = plain_definition(&releases);
  stoker_registration registration;
  CHECK_OK(stoker_op_register(&definition, &registration));
  Channel channel("cpu");
  Gate gate(channel);
  const Tensor revoked = channel.apply(Op("Plain"), {gate.output});
  CHECK_OK(stoker_release(registration));
  CHECK_OK(stoker_op_revoke_all(definition.release, 0));
  gate.open();
  CHECK_THROWS(revoked.value(), STOKER_E_STATE, "revoked");
  CHECK(floats(gate.output) == Floats{0} && releases == 0);

  const Registration wrapped({"Wrapped", copy_input});
  CHECK(Registration::revoke_all() == Outcome::ok);
  CHECK_THROWS(floats(channel.apply(Op("Wrapped"), {gate.output})), STOKER_E_STATE, "revoked");
}

TEST(a_modules_symbol_is_a_kernel_and_the_module_may_go) {
  stoker::Module module = module_of(R"(
    stoker_status halve(void *user, const stoker_op_call *call) {
      (void)user;
      const int32_t *x = call->inputs[0].data;
      for (size_t i = 0; i < call->inputs[0].size / 4; i++) {
        if (x[i] % 2) return snprintf(call->message, call->message_size, "%d is odd", x[i]), STOKER_E_ARGUMENT;
        ((int32_t *)call->outputs[0].data)[i] = x[i] / 2;
      }
      return STOKER_OK;
    })");
  stoker::OpDefinition halve{"Halve"};
  halve.module = module.get();
  CHECK_THROWS(Registration{halve}, STOKER_E_ARGUMENT, "both module and symbol");
  halve.symbol = "double";
  CHECK_THROWS(Registration{halve}, STOKER_E_NOT_FOUND, "no symbol \"double\"");
  halve.symbol = "halve", halve.kernel = copy_input;
  CHECK_THROWS(Registration{halve}, STOKER_E_ARGUMENT, "both a kernel and a module");
  halve.kernel = nullptr;
  const Registration registration(halve);
  module.release();

  Channel channel("cpu");
  Tensor y = channel.apply(Op("Halve"), {channel.put<int32_t>({4, 6})});
  CHECK(y.to_vector<int32_t>() == std::vector<int32_t>{2, 3});
  CHECK_THROWS(briefly(channel.apply(Op("Halve"), {y})).value(), STOKER_E_ARGUMENT, "3 is odd");
}

TEST(a_gradient_is_another_operator_that_gets_what_was_saved) {
  stoker::OpDefinition cube{"Cube", elementwise([](float x, float) { return x * x * x; })};
  cube.gradient = "CubeSlope", cube.saved_inputs = 1;
  Registration forward(cube), backward({"CubeSlope", elementwise([](float x, float dy) { return 3 * x * x * dy; })});
  const Op op("Cube");
  forward.release(), backward.release();

  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2});
  Tape tape(channel, {x});
  CHECK(floats(tape.gradients(channel.apply(Op("Neg"), {channel.apply(op, {x})}))[0]) == Floats{-3, -12});
  const Shape shape{2};
  auto graph = op.backward_graph({stoker::array<float>(nullptr, shape)}, {true});
  CHECK(graph->saved_inputs[0] && !graph->saved_outputs[0]);
}

TEST(a_built_in_gradient_can_be_differentiated_again) {
  stoker::OpDefinition power{"MyExp", elementwise([](float x, float) { return __builtin_expf(x); })};
  power.gradient = "Mul", power.saved_outputs = 1;
  const Registration registration(power);
  Channel channel("cpu");
  Tensor x = channel.scalar(0.0f);
  Tape outer(channel, {x}), inner(channel, {x});
  Tensor y = channel.apply(Op("MyExp"), {channel.apply(Op("Mul"), {x, channel.scalar(3.0f)})});
  CHECK(outer.gradients(inner.gradients(y)[0])[0].item<float>() == 9);
}

TEST(a_missing_or_wrong_gradient_is_an_error_only_if_one_comes_that_way) {
  Channel channel("cpu");
  Tensor x = channel.put<float>({1, 2});
  auto differentiate = [&](const char *gradient, bool comes_that_way = true) {
    stoker::OpDefinition definition{"Opaque", copy_input};
    definition.gradient = gradient;
    const Registration registration(definition);
    Tape tape(channel, {x});
    Tensor y = channel.apply(Op("Opaque"), {x});
    return floats(tape.gradients(comes_that_way ? y : x)[0]);
  };
  CHECK(differentiate("", false) == Floats{1, 1} && differentiate("Neg") == Floats{-1, -1});
  CHECK_THROWS(differentiate(""), STOKER_E_UNSUPPORTED, "Opaque was registered without a gradient");
  CHECK_THROWS(differentiate("Nowhere"), STOKER_E_NOT_FOUND, "its gradient Nowhere");
  CHECK_THROWS(differentiate("ReduceSum"), STOKER_E_ARGUMENT, "gives float32[1] for an input that is float32[2]");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
