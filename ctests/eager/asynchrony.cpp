// Who runs operators and when, and how far the caller may run ahead.
#include <sys/resource.h>

#include "rig.hpp"

using namespace rig;

TEST(the_worker_runs_operators_in_the_order_of_their_application) {
  Channel channel("cpu");
  Floats order, expected;
  const auto caller = std::this_thread::get_id();
  const Op note = copy_op([&](const OpCall &call) {
    CHECK(std::this_thread::get_id() != caller);
    order.push_back(*call.input<float>(0));
  });
  Gate gate(channel);
  for (float i = 0; i < 600; i++) channel.apply(note, {channel.scalar(i)}), expected.push_back(i);
  CHECK(order.empty());
  gate.open();
  stoker::require(channel.sync());
  CHECK(order == expected);
}

TEST(a_small_operator_runs_on_the_callers_thread_only_when_nothing_is_pending) {
  Channel channel("cpu");
  const Op add("Add");
  Tensor x = channel.put(Floats(16, 1));
  CHECK(!is_pending(channel.apply(add, {x, x})));
  CHECK(number_in(channel, "ran_on_caller") == 1 && number_in(channel, "queued") == 0);

  Gate gate(channel);
  Tensor later = channel.apply(add, {x, x});
  CHECK(is_pending(later) && number_in(channel, "ran_on_caller") == 1);
  gate.open();
  stoker::require(channel.sync());
  CHECK(floats(channel.apply(add, {later, x})) == Floats(16, 3) && number_in(channel, "ran_on_caller") == 2);
}

TEST(a_large_operator_is_run_without_anybody_waiting_for_it) {
  Channel channel("cpu");
  Tensor x = large(channel, 1), y = channel.apply(Op("Add"), {x, x});
  CHECK(number_in(channel, "ran_on_caller") == 0 && number_in(channel, "queued") == 1);
  await([&] { return !is_pending(y); });
  CHECK(floats(y) == Floats(LARGE, 2));
}

TEST(a_released_channel_still_runs_what_was_applied) {
  Channel channel("cpu");
  Gate gate(channel, channel.scalar(4.0f));
  Tensor y = channel.apply(Op("Sqrt"), {gate.output});
  channel.release();
  gate.open();
  CHECK(y.item<float>() == 2);
}

TEST(running_ahead_is_bounded_in_count) {
  Channel channel("cpu", {4, 0, 5ms});
  const Op add("Add");
  Gate gate(channel);
  Tensor one = channel.scalar(1.0f), sum = channel.apply(add, {gate.output, one});
  for (int i = 0; i < 2; i++) sum = channel.apply(add, {sum, one});
  CHECK_THROWS(channel.apply(add, {sum, one}), STOKER_TIMEOUT, "room among the pending operators");
  CHECK_EQ(number_in(channel, "pending"), 4);
  // A view takes no room.
  CHECK(channel.apply(Op("Flatten", R"({"axis": 0})"), {sum}).shape() == Shape{1, 1});
  gate.open();
  stoker::require(channel.sync());
  CHECK(channel.apply(add, {sum, one}).item<float>() == 4);
}

TEST(running_ahead_is_bounded_in_the_bytes_that_are_written) {
  Channel channel("cpu", {0, 3 * MiB, 5ms});
  const Op negate("Neg");
  Tensor x = large(channel, 1);
  Gate gate(channel);
  for (int i = 0; i < 3; i++) x = channel.apply(negate, {x});
  CHECK_THROWS(channel.apply(negate, {x}), STOKER_TIMEOUT, "room");
  gate.open();
  CHECK(floats(x) == Floats(LARGE, -1));
}

TEST(running_ahead_is_bounded_in_the_bytes_that_are_put) {
  Channel channel("cpu", {0, 3 * MiB, 5ms});
  const Op sum("ReduceSum");
  Gate gate(channel);
  for (int i = 0; i < 3; i++) channel.apply(sum, {large(channel, 1)});
  CHECK_THROWS(channel.apply(sum, {large(channel, 1)}), STOKER_TIMEOUT, "room");
  CHECK_EQ(pool_bytes(), 3 * MiB);
}

TEST(one_operator_may_be_larger_than_the_bound) {
  Channel channel("cpu", {1, 1});
  const Op negate("Neg");
  CHECK(floats(channel.apply(negate, {channel.apply(negate, {large(channel, 1)})})) == Floats(LARGE, 1));
}

TEST(a_caller_that_waits_for_room_goes_on_when_there_is_some) {
  Channel channel("cpu", {2});
  const Op add("Add");
  Gate gate(channel);
  float total = 0;
  std::thread caller([&] {
    Tensor one = channel.scalar(1.0f), sum = channel.apply(add, {gate.output, one});
    for (int i = 1; i < 100; i++) sum = channel.apply(add, {sum, one});
    total = sum.item<float>();
  });
  await([&] { return number_in(channel, "pending") == 2; });
  gate.open();
  caller.join();
  CHECK(total == 100);
}

TEST(memory_stays_flat_over_a_million_operators_that_nobody_reads) {
  auto peak_kib = [] {
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  Channel channel("cpu");
  // Only the worker runs a host's operator, so the others queue behind it.
  const Op add("Add"), copy = copy_op([](const OpCall &) {});
  Tensor one = channel.scalar(1.0f), sum = channel.put(Floats(64));
  long early = 0;
  for (int i = 0; i < MILLION; i++) {
    if (i == MILLION / 20) early = peak_kib();
    sum = i % 10 == 0 ? channel.apply(copy, {sum}) : channel.apply(add, {sum, one});
  }
  CHECK(floats(sum) == Floats(64, MILLION / 10 * 9));
  NOT_UNDER(CHECK_ASAN, "freed memory is kept from reuse");
  CHECK(peak_kib() - early < 8 * 1024);
}

TEST(under_the_sync_flag_each_operator_has_run_and_its_failure_is_the_calls) {
  Channel channel("cpu");
  stoker::flags::set("STOKER_EAGER_SYNC", "1");
  std::atomic<int> runs{0};
  const Op slow = copy_op([&](const OpCall &) { check_sleep_ms(5), runs++; });
  Tensor x = large(channel, 1);
  for (int i = 1; i <= 3; i++) {
    CHECK(!is_pending(channel.apply(slow, {x})) && runs == i);
    CHECK(!is_pending(channel.apply(Op("Exp"), {x})));
  }
  CHECK_THROWS(channel.apply(Op("Gather"), {x, channel.scalar<int64_t>(LARGE)}), STOKER_E_ARGUMENT, "Gather");
  CHECK(channel.sync() == Outcome::ok);

  stoker::flags::unset("STOKER_EAGER_SYNC");
  Gate gate(channel);
  CHECK(is_pending(gate.output));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
