// Steps of gradient descent on batches from a queue, in whole numbers so that every result is exact, and checkpoints.
#pragma once

#include "activity.hpp"

class Training : public Activity {
 public:
  Training() : Activity("training") {}

  void step() override {
    if (!channel_ || one_in(20)) channel_ = stoker::Channel("cpu");
    // One size runs on the caller's thread, and the other on the channel's.
    const int64_t columns = one_in(2) ? 8 : 8192;
    const std::vector<int64_t> shape{ROWS, columns};
    Floats expected(columns), batch(ROWS * columns);
    stoker::Tensor weights = channel_.put(expected, {columns, 1});
    for (int i = 0; i < 3; i++) {
      for (float &element : batch) element = static_cast<float>(below(7) - 3);
      for (size_t at = 0; at < batch.size(); at++) expected[at % columns] -= 2 * batch[at];
      CHECK(producer_.push({stoker::array(batch.data(), shape)}, 0, HANG_TIMEOUT) == stoker::Outcome::ok);
      CHECK(consumer_.front(HANG_TIMEOUT));
      weights = descend(weights, channel_.from_batch(consumer_.take())[0]);
    }
    const stoker::Scope model(channel_);
    model.set("weights", weights);
    model.save(scratch("model.safetensors"));
    CHECK(load("model.safetensors") == expected);
    if (one_in(4)) kill_a_saver();
  }

 private:
  using Floats = std::vector<float>;
  static constexpr int64_t ROWS = 16;

  stoker::Tensor descend(const stoker::Tensor &weights, const stoker::Tensor &batch) const {
    const stoker::Tape tape(channel_, {weights});
    const stoker::Tensor product = channel_.apply(stoker::Op("MatMul"), {batch, weights});
    const stoker::Tensor loss = channel_.apply(stoker::Op("ReduceSum"), {product});
    const stoker::Tensor change = channel_.apply(stoker::Op("Mul"), {tape.gradients(loss)[0], channel_.scalar(2.0f)});
    return channel_.apply(stoker::Op("Sub"), {weights, change});
  }

  Floats load(const string &file) const {
    const stoker::Scope loaded(channel_);
    loaded.load(scratch(file));
    return loaded.at("weights").to_vector<float>();
  }

  // The file that the killed process leaves must be one of its checkpoints, intact.
  void kill_a_saver() {
    constexpr size_t COUNT = 50000;
    fs::create_directory(scratch("saver"));
    Child saver([] {
      const stoker::Channel channel("cpu");
      const stoker::Scope model(channel);
      for (float version = 0;; version++) {
        model.set("weights", channel.put(Floats(COUNT, version)));
        model.save(scratch("saver/model.safetensors"));
      }
    });
    EVENTUALLY(fs::exists(scratch("saver/model.safetensors")));
    kill_within(10ms, saver);
    const Floats left = load("saver/model.safetensors");
    CHECK(left == Floats(COUNT, left.at(0)));
    fs::remove_all(scratch("saver"));
  }

  stoker::Channel channel_;
  const stoker::Queue queue_{{"cpu", "", {ROWS * 8192 * sizeof(float)}, 4}};
  stoker::Producer producer_ = queue_.producer();
  stoker::Consumer consumer_ = queue_.consumer();
};
