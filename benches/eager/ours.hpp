// The same work through Stoker's C interface. Each operation ends with the wait for its result.
#pragma once

#include <initializer_list>

#include "work.hpp"

namespace ours {

using bench::ok;

// Releases what it made when it goes.
class Scene {
 public:
  Scene() { ok(stoker_channel_create("cpu", nullptr, &channel)); }
  ~Scene() {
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
  stoker_tensor then(stoker_op op, std::initializer_list<stoker_tensor> inputs) {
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
  Scene scene;
  stoker_tensor a = scene.own(scene.put(work::uniform(16, 1, 1), {16}));
  stoker_tensor b = scene.own(scene.put(work::uniform(16, 1, 2), {16}));
  stoker_op add = scene.op("Add");
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t done = 0; done < count;) {
      stoker_tape tape = 0;
      if (recorded) ok(stoker_tape_begin(scene.channel, &a, 1, &tape));
      for (size_t end = std::min(count, done + work::additions_recorded); done < end; done++)
        bench::keep(result = take_last(scene.apply(add, {a, b})));
      if (recorded) stoker_release(tape);
    }
  });
  return {seconds, result};
}

inline work::Outcome train(const work::Network &network, size_t count) {
  Scene scene;
  std::vector<stoker_tensor> p;
  for (const auto &shape : network.shapes()) p.push_back(scene.put(network.parameter(p.size()), shape));
  stoker_tensor x = scene.own(scene.put(network.samples(), {network.batch, network.inputs}));
  stoker_tensor labels = scene.own(scene.put(network.labels(), {network.batch}));
  stoker_tensor rate = scene.scalar(work::learning_rate);
  stoker_op linear = scene.op("Gemm", R"({"transB": 1})"), relu = scene.op("Relu");
  stoker_op entropy = scene.op("SoftmaxCrossEntropyLoss"), mul = scene.op("Mul"), sub = scene.op("Sub");
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) {
      stoker_tape tape;
      stoker_tensor gradients[4];
      ok(stoker_tape_begin(scene.channel, p.data(), p.size(), &tape));
      stoker_tensor hidden = scene.then(relu, {scene.apply(linear, {x, p[0], p[1]})});
      stoker_tensor loss = scene.then(entropy, {scene.then(linear, {hidden, p[2], p[3]}), labels});
      ok(stoker_tape_gradients(tape, loss, 0, gradients, p.size()));
      stoker_release(tape);
      for (size_t k = 0; k < p.size(); k++) {
        stoker_tensor step = scene.then(mul, {gradients[k], rate});
        p[k] = scene.then(sub, {p[k], step});
        stoker_release(step);
      }
      ok(stoker_channel_sync(scene.channel, STOKER_FOREVER));
      result = take_last(loss);
    }
  });
  for (stoker_tensor parameter : p) scene.own(parameter);
  return {seconds, result};
}

inline work::Outcome chain(size_t count) {
  Scene scene;
  stoker_tensor x = scene.own(scene.put(work::uniform(work::chain_floats, 1, 3), {work::chain_floats}));
  stoker_tensor quarter = scene.scalar(0.25f), half = scene.scalar(0.5f);
  stoker_op mul = scene.op("Mul"), add = scene.op("Add"), sub = scene.op("Sub");
  stoker_op relu = scene.op("Relu"), abs = scene.op("Abs");
  float result = 0;
  double seconds = bench::seconds([&] {
    for (size_t i = 0; i < count; i++) {
      stoker_tensor y = scene.then(mul, {scene.then(add, {scene.apply(mul, {x, x}), quarter}), half});
      y = scene.then(add, {scene.then(relu, {scene.then(sub, {y, x})}), x});
      result = take_last(scene.then(mul, {scene.then(abs, {y}), half}));
    }
  });
  return {seconds, result};
}

}  // namespace ours
