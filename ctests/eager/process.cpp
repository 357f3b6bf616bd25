// The interpreter among the host's threads, callbacks, forks and exit.
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "rig.hpp"

using namespace rig;

namespace {

// Releases a handle once another thread sleeps in `call`, and returns that call's status.
template <class Call> stoker_status released_during(stoker_handle handle, Call call) {
  std::atomic<pid_t> id{0};
  stoker_status status = STOKER_OK;
  std::thread waiter([&] { id = gettid(), status = call(); });
  await([&] {
    long number = -1;
    std::ifstream("/proc/self/task/" + std::to_string(id) + "/syscall") >> number;
    return number == SYS_futex;
  });
  CHECK_OK(stoker_release(handle));
  waiter.join();
  return status;
}

long thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

// Large enough for the worker and for the threads that share a kernel.
void check_a_product(const Channel &channel, const Op &product) {
  Tensor x = channel.put(Floats(256 * 256, 1), {256, 256});
  CHECK(floats(channel.apply(product, {x, x})) == Floats(256 * 256, 256));
}

}  // namespace

TEST(a_release_ends_the_waits_on_its_handle) {
  Channel channel("cpu", {2}), other("cpu", {1});
  Gate gate(channel), full(other);
  const Op negate("Neg");
  stoker_array array;
  void *managed;
  stoker_tensor x = gate.output.to("cpu").detach();
  CHECK_STATUS(released_during(x, [&] { return stoker_tensor_value(x, STOKER_FOREVER, &array); }), STOKER_CLOSED);
  x = gate.output.to("cpu").detach();
  CHECK_STATUS(released_during(x, [&] { return stoker_tensor_data(x, 0, WAIT, &array); }), STOKER_CLOSED);
  x = gate.output.to("cpu").detach();
  CHECK_STATUS(released_during(x, [&] { return stoker_tensor_to_dlpack(x, 0, WAIT, &managed); }), STOKER_CLOSED);

  stoker_tape tape = Tape(channel, {gate.output}).detach();
  Tensor y = channel.apply(Op("Exp"), {gate.output});
  CHECK_STATUS(released_during(tape, [&] { return stoker_tape_gradients(tape, y.get(), 0, &x, 1); }), STOKER_CLOSED);

  stoker_channel raw = channel.detach();
  CHECK_STATUS(released_during(raw, [&] { return stoker_channel_sync(raw, STOKER_FOREVER); }), STOKER_CLOSED);
  raw = other.detach(), x = full.output.get();
  CHECK_STATUS(released_during(raw, [&] { return stoker_op_apply(raw, negate.get(), &x, 1, &x, 1); }), STOKER_CLOSED);

  gate.open();
  CHECK(y.item<float>() == 1);
}

TEST(many_threads_share_one_channel) {
  Channel channel("cpu", {8});
  const Op add("Add"), multiply("Mul"), sum("ReduceSum"), copy = copy_op([](const OpCall &) {});
  const Tensor one = channel.scalar(1.0f);
  std::vector<std::thread> threads;
  for (size_t i = 0; i < 8; i++)
    threads.emplace_back([&, i] {
      const size_t count = i % 2 ? 4 : 32768;
      Tensor x = channel.put(Floats(count, float(i)));
      for (int round = 1; round <= 100; round++) {
        Tape tape(channel, {x});
        Tensor gradient = std::move(tape.gradients(channel.apply(sum, {channel.apply(multiply, {x, x})}))[0]);
        if (round % 7 == 0) CHECK(floats(gradient) == Floats(count, 2.0f * (i + round - 1)));
        x = channel.apply(add, {round % 3 ? std::move(x) : channel.apply(copy, {x}), one});
        if (round % 31 == 0) static_cast<void>(channel.sync(std::chrono::milliseconds(i)));
      }
      CHECK(floats(x) == Floats(count, i + 100.0f));
    });
  for (std::thread &thread : threads) thread.join();
  CHECK(channel.sync() == Outcome::ok && pool_bytes() == 0);
}

TEST(a_kernel_may_use_another_channel_and_apply_on_its_own) {
  Channel channel("cpu"), other("cpu");
  const Op negate("Neg");
  Tensor ready = channel.scalar(3.0f), applied;
  const Op busy = copy_op([&](const OpCall &) {
    check_a_product(other, Op("MatMul"));
    CHECK(ready.item<float>() == 3 && number_in(channel, "pending") == 1);
    applied = channel.apply(negate, {ready});
  });
  briefly(channel.apply(busy, {ready})).value();
  CHECK(applied.item<float>() == -3);
}

TEST(a_kernel_that_would_wait_for_its_own_channel_gets_an_error) {
  Channel channel("cpu", {2});
  const Op negate("Neg");
  Tensor x = channel.scalar(3.0f);
  const Op impatient = copy_op([&](const OpCall &) {
    CHECK_THROWS(channel.sync(), STOKER_E_STATE, "cannot wait");
    CHECK_THROWS(briefly(channel.apply(negate, {x})).value(), STOKER_E_STATE, "cannot wait");
    CHECK_THROWS(channel.apply(negate, {x}), STOKER_E_STATE, "room");
  });
  CHECK(channel.apply(impatient, {x}).item<float>() == 3);
}

TEST(a_kernel_may_release_everything_that_it_runs_for) {
  Channel channel("cpu");
  Op op;
  op = copy_op([&](const OpCall &) { op.release(), channel.release(); });
  Gate gate(channel, channel.scalar(3.0f));
  Tensor y = channel.apply(op, {gate.output});
  gate.open();
  CHECK(y.item<float>() == 3 && !channel);
}

TEST(shape_rules_and_release_callbacks_may_use_their_own_channel) {
  Channel channel("cpu");
  std::atomic<int> calls{0};
  auto use = [&] { channel.apply(Op("Neg"), {channel.scalar(1.0f)}), channel.describe(), calls++; };
  const Registration nosy({"Nosy", copy_input, [&](const OpCall &, stoker_op_output *) { use(); }});
  const Op op("Nosy"), square("Mul");
  const Floats elements(4, 2);
  const Shape shape{4};
  auto lent = [&] { return channel.borrow(stoker::array(elements.data(), shape), use); };

  // The last use is in turn the caller's, the worker's, a released tape's and a backward pass's.
  lent();
  {
    Gate gate(channel);
    channel.apply(op, {lent()});
  }
  Tensor x = channel.put(elements);
  for (bool differentiates : {false, true}) {
    stoker::require(channel.sync());
    Tape tape(channel, {x});
    Tensor y = channel.apply(square, {x, lent()});
    if (differentiates) CHECK(floats(tape.gradients(y)[0]) == elements);
  }
  stoker::require(channel.sync());
  CHECK_EQ(calls, 5);
}

TEST(the_worker_starts_when_it_is_needed_and_ends_with_its_channel) {
  stoker::flags::set("STOKER_EAGER_THREADS", "1");
  const long before = thread_count();
  Channel channel("cpu");
  CHECK(channel.apply(Op("Neg"), {channel.scalar(1.0f)}).item<float>() == -1);
  CHECK_EQ(thread_count(), before);
  check_a_product(channel, Op("MatMul"));
  CHECK_EQ(thread_count(), before + 1);
  channel.release();
  await([&] { return thread_count() == before; });
}

TEST(idle_workers_do_not_pile_up_and_start_again_when_needed) {
  stoker::flags::set("STOKER_EAGER_THREADS", "1");
  const long before = thread_count();
  const Registration registration({"Copy", copy_input});
  const Op copy("Copy");
  std::vector<Channel> channels;
  std::vector<stoker::Stream> streams;
  for (int i = 0; i < 100; i++) {
    const Channel &channel = channels.emplace_back("cpu");
    CHECK(channel.apply(copy, {channel.scalar(1.0f)}).item<float>() == 1);
    streams.emplace_back("cpu").add_callback([](stoker_status) {});
    stoker::require(streams.back().sync());
  }
  // Sixteen may wait for long, and the others end within milliseconds.
  check_sleep_ms(50);
  CHECK(thread_count() < before + 60);
  await([&] { return thread_count() == before; });
  for (const Channel &channel : channels) CHECK(channel.apply(copy, {channel.scalar(2.0f)}).item<float>() == 2);
}

TEST(a_forked_child_keeps_operators_and_makes_channels_of_its_own) {
  Channel channel("cpu");
  const Registration registration({"Twin", copy_input});
  const Op product("MatMul");
  check_a_product(channel, product);
  BorrowedFloats borrowed({1, 2});
  Tensor x = borrowed.to(channel);
  Tape tape(channel, {x});
  Gate gate(channel, x);
  in_child([&] {
    CHECK_THROWS(channel.sync(), STOKER_E_FORKED, "fork");
    CHECK_THROWS(gate.output.value(), STOKER_E_FORKED, "fork");
    CHECK_THROWS(tape.pause(), STOKER_E_FORKED, "fork");
    Channel own("cpu");
    CHECK_THROWS(own.apply(product, {x, x}), STOKER_E_FORKED, "fork");
    x.release(), tape.release(), channel.release();
    CHECK_EQ(borrowed.returns, 0);
    check_a_product(own, product);
    CHECK(own.apply(Op("Twin"), {own.scalar(2.0f)}).item<float>() == 2);
  });
  gate.open();
  CHECK(floats(gate.output) == Floats{1, 2});
  stoker::require(channel.sync());
}

TEST(a_child_works_whatever_the_parents_threads_were_doing) {
  stoker::flags::set("STOKER_EAGER_THREADS", "2");
  const Op product("MatMul");
  auto work = [&](int64_t size) {
    const Registration registration({"Of" + std::to_string(gettid()), copy_input});
    Channel channel("cpu");
    Tensor x = channel.put(Floats(size, 1));
    Tape tape(channel, {x});
    CHECK(floats(tape.gradients(channel.apply(product, {x, x}))[0]) == Floats(size, 2));
    check_a_product(channel, product);
  };
  std::atomic<bool> stop{false};
  std::thread busy([&] {
    for (int64_t size = 1; !stop; size++) work(size);
  });
  for (int i = 0; i < 40; i++) in_child([&] { work(i + 1); });
  stop = true;
  busy.join();
}

TEST(a_process_exits_with_its_own_status_while_work_is_pending) {
  for (bool is_blocked : {false, true})
    in_child([&] {
      Channel channel("cpu");
      const Op product("MatMul");
      std::optional<Gate> gate;
      if (is_blocked) gate.emplace(channel);
      Tensor x = channel.put(Floats(LARGE), {512, 512});
      for (int i = 0; i < 500; i++) x = channel.apply(product, {x, x});
      CHECK(is_pending(x));
      exit(0);
    });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
