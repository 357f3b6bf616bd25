// The same work through Stoker's C interface. Each operation ends with the wait for its result.
#pragma once

#include <initializer_list>

#include "work.hpp"

namespace ours {

using bench::ok;

// A channel, and the handles that are released with it.
class Fixture {
 public:
  Fixture() { ok(stoker_channel_create("cpu", nullptr, &channel)); }
  ~Fixture() {
    for (stoker_handle handle : owned_) stoker_release(handle);
    stoker_release(channel);
  }

  stoker_handle own(stoker_handle handle) { return owned_.emplace_back(handle); }

  stoker_op op(const char *type, const char *attributes = nullptr) {
    stoker_op op;
    ok(stoker_op_create(type, attributes, &op));
    return own(op);
  }

  template <class T> stoker_tensor put(std::vector<T> values, const std::vector<int64_t> &shape) {
    uint32_t dtype = sizeof(T) == 4 ? STOKER_DTYPE_FLOAT32 : STOKER_DTYPE_INT64;
    stoker_array array{values.data(), values.size() * sizeof(T), shape.data(), uint32_t(shape.size()), dtype};
    stoker_tensor tensor;
    ok(stoker_tensor_put(channel, &array, &tensor));
    return tensor;
  }

  stoker_tensor scalar(float value) { return own(put<float>({value}, {})); }

  stoker_tensor apply(stoker_op op, std::initializer_list<stoker_tensor> inputs) {
    stoker_tensor output;
    ok(stoker_op_apply(channel, op, inputs.begin(), inputs.size(), &output, 1));
    return output;
  }

  // As `apply`, and the first input is released.
  stoker_tensor consume(stoker_op op, std::initializer_list<stoker_tensor> inputs) {
    stoker_tensor output = apply(op, inputs);
    stoker_release(*inputs.begin());
    return output;
  }

  stoker_channel channel = 0;

 private:
  std::vector<stoker_handle> owned_;
};

inline float take_last(stoker_tensor tensor) {
  stoker_array value;
  ok(stoker_tensor_value(tensor, STOKER_FOREVER, &value));
  float last = static_cast<const float *>(value.data)[value.size / sizeof(float) - 1];
  stoker_release(tensor);
  return last;
}

inline work::Outcome add(size_t count, bool recorded) {
  Fixture fixture;
  stoker_tensor a = fixture.own(fixture.put(work::uniform(16, 1, 1), {16}));
  stoker_tensor b = fixture.own(fixture.put(work::uniform(16, 1, 2), {16}));
  stoker_op add = fixture.op("Add");
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t done = 0; done < count;) {
      stoker_tape tape = 0;
      if (recorded) ok(stoker_tape_begin(fixture.channel, &a, 1, &tape));
      for (size_t end = std::min(count, done + work::additions_recorded); done < end; done++)
        bench::keep(result = take_last(fixture.apply(add, {a, b})));
      if (recorded) stoker_release(tape);
    }
  });
  return {seconds, result};
}

inline work::Outcome train(const work::Network &network, size_t count) {
  Fixture fixture;
  std::vector<stoker_tensor> p;
  for (const auto &shape : network.shapes()) p.push_back(fixture.put(network.parameter(p.size()), shape));
  stoker_tensor x = fixture.own(fixture.put(network.samples(), {network.batch, network.inputs}));
  stoker_tensor labels = fixture.own(fixture.put(network.labels(), {network.batch}));
  stoker_tensor rate = fixture.scalar(work::learning_rate);
  stoker_op linear = fixture.op("Gemm", R"({"transB": 1})"), relu = fixture.op("Relu");
  stoker_op entropy = fixture.op("SoftmaxCrossEntropyLoss"), mul = fixture.op("Mul"), sub = fixture.op("Sub");
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) {
      stoker_tape tape;
      stoker_tensor gradients[4];
      ok(stoker_tape_begin(fixture.channel, p.data(), p.size(), &tape));
      stoker_tensor hidden = fixture.consume(relu, {fixture.apply(linear, {x, p[0], p[1]})});
      stoker_tensor loss = fixture.consume(entropy, {fixture.consume(linear, {hidden, p[2], p[3]}), labels});
      ok(stoker_tape_gradients(tape, loss, 0, gradients, p.size()));
      stoker_release(tape);
      for (size_t k = 0; k < p.size(); k++) {
        stoker_tensor step = fixture.consume(mul, {gradients[k], rate});
        p[k] = fixture.consume(sub, {p[k], step});
        stoker_release(step);
      }
      ok(stoker_channel_sync(fixture.channel, STOKER_FOREVER));
      result = take_last(loss);
    }
  });
  for (stoker_tensor parameter : p) fixture.own(parameter);
  return {seconds, result};
}

inline work::Outcome chain(size_t count) {
  Fixture fixture;
  stoker_tensor x = fixture.own(fixture.put(work::uniform(work::chain_floats, 1, 3), {work::chain_floats}));
  stoker_tensor quarter = fixture.scalar(0.25f), half = fixture.scalar(0.5f);
  stoker_op mul = fixture.op("Mul"), add = fixture.op("Add"), sub = fixture.op("Sub");
  stoker_op relu = fixture.op("Relu"), abs = fixture.op("Abs");
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) {
      stoker_tensor y = fixture.consume(mul, {fixture.consume(add, {fixture.apply(mul, {x, x}), quarter}), half});
      y = fixture.consume(add, {fixture.consume(relu, {fixture.consume(sub, {y, x})}), x});
      result = take_last(fixture.consume(mul, {fixture.consume(abs, {y}), half}));
    }
  });
  return {seconds, result};
}

}  // namespace ours
