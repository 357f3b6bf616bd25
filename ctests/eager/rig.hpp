// What the interpreter's tests share.
#pragma once

#include <stoker.hpp>

#include "device/rig.hpp"

namespace rig {

using namespace std::chrono_literals;
using stoker::Channel, stoker::Op, stoker::OpCall, stoker::Outcome, stoker::Registration, stoker::Tape, stoker::Tensor;
using Floats = std::vector<float>;
using Shape = std::vector<int64_t>;

// This many floats are a MiB: they come from the pool, and operators on them go to the worker.
constexpr size_t LARGE = MiB / sizeof(float);

inline Tensor large(const Channel &channel, float value) { return channel.put(Floats(LARGE, value)); }
inline Floats floats(const Tensor &tensor) { return tensor.to_vector<float>(); }
inline size_t pool_bytes() { return statistics("cpu0").in_use; }

// A number in an object's description.
inline long long number_in(const stoker::Handle &object, const std::string &name) {
  const std::string json = object.describe(), key = '"' + name + "\":";
  CHECK_CONTAINS(json.c_str(), key.c_str());
  return std::stoll(json.substr(json.find(key) + key.size()));
}

inline bool is_pending(const Tensor &tensor) { return tensor.describe().find("\"pending\"") != std::string::npos; }

inline void copy_input(const OpCall &call) { memcpy(call.outputs[0].data, call.inputs[0].data, call.inputs[0].size); }

// An operator with a type of its own, which copies its input after calling `first`.
template <class First> Op copy_op(First first, const std::string &type = "Copy") {
  const Registration registration({type, [first](const OpCall &call) {
                                     first(call);
                                     copy_input(call);
                                   }});
  return Op(type);
}

// Holds a channel's worker until it is opened or goes, so that what is applied meanwhile is pending.
class Gate {
 public:
  explicit Gate(const Channel &channel) : Gate(channel, channel.scalar(0.0f)) {}

  Gate(const Channel &channel, const Tensor &input) {
    const Op op = copy_op([state = state_](const OpCall &) {
      state->is_reached = true;
      await([&] { return state->is_open.load(); });
    }, "Gate");
    output = channel.apply(op, {input});
    await([&] { return state_->is_reached.load(); });
  }

  ~Gate() { open(); }
  void open() { state_->is_open = true; }

  // A copy of the input, once the gate has opened.
  Tensor output;

 private:
  struct State {
    std::atomic<bool> is_reached{false}, is_open{false};
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Floats that are lent to a channel, with a count of the times that they were given back.
struct BorrowedFloats {
  explicit BorrowedFloats(Floats given) : elements(std::move(given)), shape{int64_t(elements.size())} {}
  Tensor to(const Channel &channel) {
    return channel.borrow(stoker::array(elements.data(), shape), [this] { returns++; });
  }

  Floats elements;
  Shape shape;
  std::atomic<int> returns{0};
};

// A queue with one column of floats and two slots.
struct FloatQueue {
  explicit FloatQueue(size_t count) : queue({"cpu0", "", {count * sizeof(float)}, 2}), shape{int64_t(count)} {}

  bool push(float value) {
    return producer.push({stoker::array(Floats(shape[0], value).data(), shape)}, 0, 0ms) == Outcome::ok;
  }

  Tensor take(const Channel &channel) {
    CHECK(consumer.front());
    return std::move(channel.from_batch(consumer.take())[0]);
  }

  stoker::Queue queue;
  Shape shape;
  stoker::Producer producer = queue.producer();
  stoker::Consumer consumer = queue.consumer();
};

}  // namespace rig
