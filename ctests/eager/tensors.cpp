// How tensors are made and read, what waits and what does not, and operators as values.
#include <unordered_set>

#include "rig.hpp"

using namespace rig;

TEST(put_copies_so_the_array_may_change_at_once) {
  Channel channel("cpu");
  for (size_t count : {size_t(1), size_t(100), LARGE}) {
    Gate gate(channel);
    Floats given(count, 3);
    Tensor x = channel.put(given), doubled = channel.apply(Op("Add"), {x, x});
    given.assign(count, -1);
    gate.open();
    CHECK(floats(x) == Floats(count, 3) && floats(doubled) == Floats(count, 6));
  }
}

TEST(put_can_convert_the_dtype_and_name_a_device) {
  Channel channel("cpu");
  const uint8_t bytes[] = {0, 7, 255};
  const Shape shape{3};
  Tensor x = channel.put(stoker::array(bytes, shape), {STOKER_DTYPE_FLOAT32, "CPU:0"});
  CHECK(floats(x) == Floats{0, 7, 255} && x.device() == "cpu0");
  CHECK(floats(x.to("cpu")) == floats(x));
  CHECK_THROWS(channel.put(stoker::array(bytes, shape), {0, "no such"}), STOKER_E_ARGUMENT, "is not a device");

  Tensor plain = channel.put(stoker::bytes(bytes, 3));
  CHECK(plain.shape() == shape && plain.to_vector<uint8_t>() == Bytes(bytes, bytes + 3));
}

TEST(a_quantised_tensor_keeps_its_scale_and_zero_point) {
  Channel channel("cpu");
  const int8_t stored[] = {-2, 2, 6};
  const Shape shape{3};
  Tensor x = channel.put(stoker::array(stored, shape), {0, "", 0.5f, 2});
  CHECK(x.properties().scale == 0.5f && x.properties().zero_point == 2 && x.dtype() == STOKER_DTYPE_INT8);
  CHECK(floats(channel.put(stoker::array(stored, shape), {STOKER_DTYPE_FLOAT32, "", 0.5f, 2})) == Floats{-2, 0, 2});
}

TEST(a_zeroed_quantization_means_that_a_tensor_is_not_quantised) {
  stoker_channel channel;
  CHECK_OK(stoker_channel_create("cpu", nullptr, &channel));
  const stoker_quantization none{sizeof none, 0, 0};
  const stoker_tensor_options options{sizeof options, nullptr, &none, STOKER_DTYPE_FLOAT32, 0};
  const int64_t shape[] = {1};
  int8_t integer = -2;
  float real = -2;
  for (stoker_array given : {stoker_array{&integer, 1, shape, 1, STOKER_DTYPE_INT8},
                             stoker_array{&real, 4, shape, 1, STOKER_DTYPE_FLOAT32}}) {
    stoker_tensor tensor;
    CHECK_OK(stoker_tensor_put_as(channel, &given, &options, &tensor));
    CHECK_OK(stoker_tensor_value(tensor, STOKER_FOREVER, &given));
    CHECK(*static_cast<float *>(given.data) == -2);
    CHECK_OK(stoker_release(tensor));
  }
  CHECK_OK(stoker_release(channel));
}

TEST(scalars_and_empty_tensors_are_tensors) {
  Channel channel("cpu");
  Tensor empty = channel.put<float>({}, {0, 3}), two = channel.scalar(2.0f);
  CHECK(two.shape().empty() && two.item<float>() == 2);
  Tensor product = channel.apply(Op("Mul"), {empty, two});
  CHECK(product.shape() == Shape{0, 3} && floats(product).empty());
  CHECK(channel.apply(Op("ReduceSum"), {product}).item<float>() == 0);
}

TEST(the_typed_readers_refuse_another_type_or_count) {
  Channel channel("cpu");
  Tensor x = channel.put<int32_t>({1, 2});
  CHECK_THROWS(x.to_vector<float>(), STOKER_E_ARGUMENT, "int32, not float32");
  CHECK_THROWS(x.item<int32_t>(), STOKER_E_ARGUMENT, "2 elements");
  CHECK_THROWS(channel.put<float>({1, 2, 3}, {2, 2}), STOKER_E_ARGUMENT, "cannot put");
}

TEST(a_borrowed_array_is_read_in_place_and_returned_once_after_its_last_use) {
  for (size_t count : {size_t(0), size_t(4), LARGE}) {
    Channel channel("cpu");
    BorrowedFloats borrowed(Floats(count, 2));
    Tensor x = borrowed.to(channel);
    if (count != 0) CHECK(x.value().data == borrowed.elements.data() && x.data().data == borrowed.elements.data());
    Gate gate(channel);
    Tensor y = channel.apply(Op("Neg"), {x});
    x.release();
    if (count != 0) CHECK_EQ(borrowed.returns, 0);
    gate.open();
    stoker::require(channel.sync());
    CHECK_EQ(borrowed.returns, 1);
    CHECK(floats(y) == Floats(count, -2));
  }
}

TEST(a_view_keeps_a_borrowed_array) {
  Channel channel("cpu");
  BorrowedFloats borrowed({1, 2, 3, 4});
  Tensor view = channel.apply(Op("Reshape"), {borrowed.to(channel), channel.put<int64_t>({2, 2})});
  stoker::require(channel.sync());
  CHECK_EQ(borrowed.returns, 0);
  view.release();
  CHECK_EQ(borrowed.returns, 1);
}

TEST(a_batch_becomes_tensors_without_a_copy) {
  Channel channel("cpu");
  stoker::Queue queue({"cpu0", "", {64, 64}});
  stoker::Consumer consumer = queue.consumer();
  const float images[] = {1, 2, 3, 4, 5, 6};
  const int64_t labels[] = {7, 8};
  stoker::require(queue.producer().push({stoker::array(images, Shape{2, 3}), stoker::array(labels, Shape{2})}));
  CHECK(consumer.front());
  stoker::HeldBatch batch = consumer.take();
  std::vector<Tensor> columns = channel.from_batch(batch);
  CHECK(columns[0].data().data == batch[0].data && columns[1].data().data == batch[1].data);

  stoker_tensor one;
  CHECK_ERROR(stoker_tensor_from_batch(channel.get(), batch.get(), &one, 1), STOKER_E_ARGUMENT, "has 2 columns");
  batch.release(), consumer.release(), queue.release();
  CHECK(columns[0].shape() == Shape{2, 3} && floats(columns[0]) == Floats(images, images + 6));
  CHECK(columns[1].to_vector<int64_t>() == Shape{7, 8});
}

TEST(a_slot_is_free_once_its_tensors_and_their_operators_have_gone) {
  Channel channel("cpu");
  FloatQueue slots(4);
  CHECK(slots.push(1) && slots.push(2));
  Tensor first = slots.take(channel), second = slots.take(channel);
  CHECK(!slots.push(3));
  second.release();
  CHECK(slots.push(3));

  Gate gate(channel);
  Tensor negated = channel.apply(Op("Neg"), {first});
  first.release();
  CHECK(!slots.push(4));
  gate.open();
  stoker::require(channel.sync());
  CHECK(slots.push(4));
  CHECK(floats(negated) == Floats(4, -1));
}

TEST(dtype_device_and_shape_never_wait_and_the_elements_do) {
  Channel channel("cpu");
  Gate gate(channel, channel.put<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  Tensor y = channel.apply(Op("Cast", R"({"to": "float64"})"), {gate.output});
  CHECK(is_pending(y) && y.dtype() == STOKER_DTYPE_FLOAT64 && y.shape() == Shape{2, 3} && y.device() == "cpu0");
  CHECK_EQ(y.properties().size, 48);

  for (auto timeout : {0ms, 5ms}) {
    CHECK(!y.value(timeout));
    CHECK_CONTAINS(stoker_last_error(), "float64[2, 3]");
    CHECK(!y.data({}, timeout) && !y.to_dlpack({}, timeout) && channel.sync(timeout) == Outcome::timeout);
  }
  gate.open();
  CHECK(y.to_vector<double>() == std::vector<double>{1, 2, 3, 4, 5, 6});
  CHECK(y.value(0ms) && y.data({}, 0ms) && channel.sync() == Outcome::ok);
}

TEST(a_shape_that_is_computed_from_shapes_costs_no_wait) {
  Channel channel("cpu", {0, 0, 0ms});
  Gate gate(channel, channel.put(Floats(24), {2, 3, 4}));
  Tensor rows = channel.apply(Op("Gather"), {channel.apply(Op("Shape"), {gate.output}), channel.put<int64_t>({0})});
  Tensor doubled = channel.apply(Op("Add"), {rows, rows});
  Tensor shape = channel.apply(Op("Concat", R"({"axis": 0})"), {doubled, channel.put<int64_t>({-1})});
  Tensor reshaped = channel.apply(Op("Reshape"), {gate.output, shape});
  CHECK(reshaped.shape() == Shape{4, 6} && is_pending(reshaped));
}

TEST(a_shape_that_depends_on_a_pending_value_waits_for_the_channels_timeout) {
  Channel channel("cpu", {0, 0, 5ms});
  Tensor x = channel.put(Floats(6));
  Gate gate(channel, channel.put<int64_t>({3, 2}));
  CHECK_THROWS(channel.apply(Op("Reshape"), {x, gate.output}), STOKER_TIMEOUT, "int64[2]");
  gate.open();
  stoker::require(channel.sync());
  CHECK(channel.apply(Op("Reshape"), {x, gate.output}).shape() == Shape{3, 2});
}

TEST(views_copy_nothing_and_run_no_kernel) {
  Channel channel("cpu");
  Floats elements(LARGE);
  for (size_t i = 0; i < LARGE; i++) elements[i] = float(i);
  Tensor x = channel.put(elements);
  auto list = [&](Shape numbers) { return channel.put(numbers); };
  Tensor square = channel.apply(Op("Reshape"), {x, list({512, 512})});
  Tensor turned = channel.apply(Op("Transpose"), {square});
  Tensor corner = channel.apply(Op("Slice"), {turned, list({1, 4}), list({3, 0}), {}, list({1, -2})});
  Tensor spread = channel.apply(Op("Expand"), {corner, list({100000, 2, 2})});
  stoker::require(channel.sync());
  CHECK_EQ(pool_bytes(), MiB);
  CHECK_EQ(number_in(channel, "queued"), 0);
  CHECK(square.value().data == x.value().data);
  const int64_t *strides = spread.properties().strides;
  CHECK(Shape(strides, strides + 3) == Shape{0, 1, -1024});
  CHECK(floats(corner) == Floats{2049, 1025, 2050, 1026});
}

TEST(the_value_of_a_view_stays_in_one_place_until_its_release) {
  Channel channel("cpu");
  Tensor turned = channel.apply(Op("Transpose"), {channel.put<float>({1, 2, 3, 4}, {2, 2})});
  const stoker::Array first = turned.value();
  channel.release();
  CHECK(turned.value().data == first.data && floats(turned) == Floats{1, 3, 2, 4});
  CHECK(Shape(first.shape, first.shape + first.rank) == Shape{2, 2});
}

TEST(a_tensor_belongs_to_one_channel_and_an_operator_serves_any) {
  Channel one("cpu"), other("cpu");
  const Op negate("Neg");
  Tensor x = one.scalar(1.0f);
  CHECK_THROWS(other.apply(negate, {x}), STOKER_E_ARGUMENT, "another channel");
  CHECK_THROWS(Tape(other, {x}), STOKER_E_ARGUMENT, "another channel");
  CHECK(one.apply(negate, {x}).item<float>() == other.apply(negate, {other.scalar(1.0f)}).item<float>());
}

TEST(an_operator_gives_as_many_outputs_as_are_asked_for) {
  Channel channel("cpu");
  const Op split("Split", R"({"num_outputs": 2})");
  Tensor x = channel.put<float>({1, 2, 3, 4});
  auto [left, right] = channel.apply<2>(split, {x});
  CHECK(floats(left) == Floats{1, 2} && floats(right) == Floats{3, 4});
  CHECK(floats(channel.apply(Op("Concat", R"({"axis": 0})"), channel.apply(split, {x}, 2))) == floats(x));

  stoker_tensor in_place = x.get();
  CHECK_OK(stoker_op_apply(channel.get(), Op("Neg").get(), &in_place, 1, &in_place, 1));
  CHECK(floats(Tensor(in_place)) == Floats{-1, -2, -3, -4});
}

TEST(a_seed_repeats_a_channels_random_numbers) {
  auto masks = [](uint64_t seed) {
    Channel channel("cpu", {0, 0, stoker::forever, 0, seed});
    Tensor x = channel.put(Floats(256, 1)), ratio = channel.scalar(0.5f), training = channel.scalar(true);
    auto draw = [&] { return floats(channel.apply(Op("Dropout"), {x, ratio, training})); };
    return std::vector<Floats>{draw(), draw()};
  };
  CHECK(masks(7) == masks(7) && masks(7) != masks(8) && masks(0) != masks(0));
  CHECK(masks(7)[0] != masks(7)[1]);
}

TEST(operators_are_equal_however_they_were_spelt) {
  const Op plain("Gemm"), spelt("Gemm", R"({"transA": 0, "alpha": 1})"), other("Gemm", R"({"transA": true})");
  CHECK(plain == spelt && plain.hash() == spelt.hash() && plain != other && other.type() == "Gemm");
  std::unordered_set<Op> distinct;
  for (const char *type : {"Add", "Mul", "Add"}) distinct.emplace(type);
  CHECK_EQ(distinct.size(), 2);
  CHECK_CONTAINS(Op::list().c_str(), "\"SoftmaxCrossEntropyLoss\"");
}

TEST(what_ran_as_its_decomposition_is_listed_until_the_list_is_cleared) {
  Channel channel("cpu");
  const Op softmax("Softmax");
  Tensor x = channel.put<float>({5, 5});
  CHECK(floats(channel.apply(softmax, {x})) == Floats{0.5, 0.5} && Op::list_decomposed() == "[]");
  stoker::flags::set("STOKER_DECOMPOSE_FORWARD", "1");
  CHECK(floats(channel.apply(softmax, {x})) == Floats{0.5, 0.5} && Op::list_decomposed() == "[\"Softmax\"]");
  Op::clear_decomposed();
  CHECK(Op::list_decomposed() == "[]");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
