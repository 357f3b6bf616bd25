// Tests of the interpreter that every accelerator must pass. Define DEVICE first.
#pragma once

#include "rig.hpp"

TEST(operators_are_launched_on_the_device_whatever_their_size) {
  Interpreter run(DEVICE);
  std::string trace = trace_of([&] {
    for (size_t count : {1, 64, 65, 20000}) {
      Value x = run.put(ramp(count)), doubled = run("Add", {x, x});
      CHECK(doubled.device() == DEVICE && doubled.read() == ramp(count, 0, 2));
    }
    CHECK(run("Add", {run.put(Floats{}), run.put(Floats{})}).read().empty());
    run.sync();
  });
  CHECK(occurrences(trace, "\"map\"") >= 4);
  CHECK_EQ(run.count("fallbacks"), 0);
}

TEST(tensors_move_between_devices_and_gradients_come_back) {
  Interpreter run("cpu0");
  for (int64_t rows : {2, 300}) {
    Value x = run.put(ramp(rows * 2), {rows, 2});
    stoker_tensor watched = x.get();
    stoker_tape tape;
    CHECK_OK(stoker_tape_begin(run.get(), &watched, 1, &tape));
    stoker::Handle owner(tape);
    Value there = run("Transpose", {x}).to(DEVICE);
    Value back = run("Transpose", {run("Add", {there, there})}).to("cpu0");
    CHECK(there.device() == DEVICE && back.device() == "cpu0" && back.read() == ramp(rows * 2, 0, 2));
    Value gradient =
        Value::made([&](stoker_tensor *made) { return stoker_tape_gradients(tape, back.get(), x.get(), made, 1); });
    CHECK(gradient.device() == "cpu0" && gradient.read() == ramp(rows * 2, 0, 2));
  }
}

TEST(only_a_small_tensor_follows_the_others_to_their_device) {
  Interpreter run("cpu0");
  Value here = run.put(ramp(100)), there = here.to(DEVICE), sum = run("Add", {run.put(Floats{5}), there});
  CHECK(sum.device() == DEVICE && sum.read() == ramp(100, 5));
  stoker_tensor output;
  CHECK_ERROR(run.attempt("Add", {here, there}, nullptr, &output), STOKER_E_ARGUMENT,
              "input 0 is on cpu0, but input 1 is on " DEVICE);
}

TEST(a_shape_that_the_device_computes_is_waited_for) {
  Interpreter run(DEVICE);
  Value shape = run("Cast", {run.put(Floats{3, 2})}, R"({"to": "int64"})");
  CHECK(run("Reshape", {run.put(ramp(6)), shape}).shape() == Shape{3, 2});
}

TEST(a_bad_index_fails_its_dependants_and_nothing_else) {
  Interpreter run(DEVICE);
  Value x = run.put(ramp(100)), bad = run("Gather", {x, run.put(Shape{3, 100})}), later = run("Add", {bad, bad});
  CHECK(run("Gather", {x, run.put(Shape{3, -1})}).read() == Floats{3, 99});
  CHECK_ERROR(later.wait(), STOKER_E_ARGUMENT, "index 100 is out of range");
  CHECK_CONTAINS(stoker_last_error(), "Gather");
  run.sync();
}

TEST(a_full_device_fails_one_operator_and_the_channel_carries_on) {
  Interpreter run(DEVICE);
  stoker::Pool(DEVICE).set_limit(8 << 20);
  Value row = run.put(ramp(4096)), column = run.put(ramp(4096), {4096, 1});
  CHECK_ERROR(run("Add", {row, column}).wait(), STOKER_E_MEMORY, "Add");
  CHECK(run("Add", {row, row}).read() == ramp(4096, 0, 2));
  row = column = {};
  run.sync();
  CHECK_EQ(stoker::Pool(DEVICE).statistics().in_use, 0);
}

TEST(tensors_keep_their_values_while_the_pool_is_defragmented) {
  Interpreter run(DEVICE);
  std::atomic<bool> done{false};
  std::thread mover([&] {
    while (!done) stoker::Pool(DEVICE).defragment();
  });
  Value one = run.put(Floats(5000, 1)), total = run.put(ramp(5000));
  for (int step = 0; step < 100; step++) {
    Value gap = run.put(Floats(1000 * (1 + step % 7))), before = total;
    total = run("Add", {total, one});
    if (step % 10 == 0) CHECK(before.read() == ramp(5000, step));
  }
  CHECK(total.read() == ramp(5000, 100));
  done = true;
  mover.join();
}

// The queue reuses its two slots while the operators that read them are still pending.
static void sum_batches(const Interpreter &run, const stoker::Handle &bound, const char *name) {
  constexpr int BATCHES = 200;
  const Shape shape{1000};
  const size_t bytes = 1000 * sizeof(float);
  stoker_queue_options options{};
  options.struct_size = sizeof options, options.device = DEVICE, options.name = name;
  options.column_bytes = &bytes, options.column_count = 1, options.capacity = 2;
  stoker_handle owner, producer, consumer;
  CHECK_OK(stoker_queue_create(&options, &owner));
  CHECK_OK(stoker_queue_open(DEVICE, options.name, STOKER_QUEUE_PRODUCER, 0, &producer));
  CHECK_OK(stoker_queue_open(DEVICE, options.name, STOKER_QUEUE_CONSUMER, 0, &consumer));
  if (bound) CHECK_OK(stoker_queue_bind(consumer, bound.get()));
  std::thread feeder([&] {
    for (int batch = 0; batch < BATCHES; batch++) {
      const Floats values = ramp(1000, batch);
      const stoker_array column = array_of(values, shape);
      CHECK_OK(stoker_queue_push(producer, &column, 1, 0, WAIT));
    }
  });
  Value total = run.put(Floats(1000));
  for (int batch = 0; batch < BATCHES; batch++) {
    stoker_array column;
    stoker_handle hold;
    CHECK_OK(stoker_queue_front(consumer, &column, 1, WAIT, nullptr));
    CHECK_OK(stoker_queue_take(consumer, &hold));
    Value x = Value::made([&](stoker_tensor *tensor) { return stoker_tensor_from_batch(run.get(), hold, tensor, 1); });
    CHECK_OK(stoker_release(hold));
    if (batch == 0) {
      stoker_array data;
      CHECK_OK(stoker_tensor_data(x.get(), 0, WAIT, &data));
      CHECK(data.data == column.data && x.device() == DEVICE);
    }
    total = run("Add", {total, x});
  }
  feeder.join();
  CHECK(total.read() == ramp(1000, BATCHES * (BATCHES - 1) / 2, BATCHES));
  for (stoker_handle handle : {consumer, producer, owner}) CHECK_OK(stoker_release(handle));
}

TEST(a_queues_batches_become_tensors_without_a_copy) {
  Interpreter run(DEVICE);
  stoker_stream own;
  CHECK_OK(stoker_channel_stream(run.get(), &own));
  sum_batches(run, stoker::Handle(own), "bound to the channel's stream");
  sum_batches(run, stoker::Stream(DEVICE), "bound to another stream");
  sum_batches(run, {}, "unbound");
}

TEST(dlpack_shares_a_view_between_the_streams_of_two_channels) {
  Interpreter from(DEVICE), to(DEVICE);
  stoker_stream stream;
  CHECK_OK(stoker_channel_stream(to.get(), &stream));
  for (int round = 0; round < 30; round++) {
    void *managed;
    {
      Value x = from.put(ramp(600, round), {300, 2});
      CHECK_OK(stoker_tensor_to_dlpack(from("Transpose", {from("Add", {x, x})}).get(), stream, WAIT, &managed));
    }
    Value shared = Value::made([&](stoker_tensor *tensor) {
      return stoker_tensor_from_dlpack(to.get(), managed, stream, tensor);
    });
    CHECK(shared.device() == DEVICE && shared.properties().strides[1] == 2);
    Value upright = to("Transpose", {shared}), sum = to("Add", {upright, upright});
    shared = upright = {};
    // This would take the shared memory if that were freed too soon.
    from.put(Floats(600));
    CHECK(sum.read() == ramp(600, 4.0f * round, 4));
  }
  to.sync(), from.sync();
  CHECK_EQ(stoker::Pool(DEVICE).statistics().in_use, 0);
}

static void sum_rows(const Interpreter &run, int64_t rows, int64_t columns) {
  Value x = run("Add", {run.put(Floats(rows * columns, 1), {rows, columns}), run.put(Floats(columns, 2))});
  CHECK(run("ReduceSum", {x, run.put(Shape{1})}).read() == Floats(rows, 3.0f * columns));
}

TEST(a_new_shape_is_not_compiled_and_a_warm_cache_compiles_nothing) {
  stoker::flags::set("STOKER_EAGER_FUSE", "false");
  for (size_t built : {2, 0}) {
    auto start_up = [&] {
      Interpreter run(DEVICE);
      std::string first = trace_of([&] { sum_rows(run, 5, 7); });
      CHECK(occurrences(first, "\"source\"") >= 2);
      CHECK_EQ(occurrences(first, "\"built\""), built);
      std::string later = trace_of([&] { sum_rows(run, 1, 2000), sum_rows(run, 33, 2), sum_rows(run, 64, 100); });
      CHECK_EQ(occurrences(later, "\"source\""), 0);
    };
    CHECK_EQ(status_of(start_up), 0);
  }
  stoker::flags::set("STOKER_COMPILE_PREBUILT", "true");
  Interpreter run(DEVICE);
  sum_rows(run, 9, 9);
  CHECK_ERROR(run("Sin", {run.put(ramp(3))}).wait(), STOKER_E_NOT_FOUND, "prebuilt");
}

static Floats chain(const Interpreter &run, const Value &x) {
  Value y = x;
  {
    Pause pause(run);
    for (int step = 0; step < 3; step++) y = run("Sin", {y});
  }
  return y.read();
}

TEST(a_chain_runs_unfused_until_its_kernel_is_ready_and_gives_the_same_bits) {
  Interpreter run(DEVICE);
  const Value x = run.put(ramp(1000));
  const Floats first = chain(run, x);
  CHECK_EQ(run.count("fused"), 0);
  for (int64_t end = check_now_ms() + WAIT; run.count("fused") == 0; check_sleep_ms(5)) {
    CHECK(chain(run, x) == first && check_now_ms() < end);
  }
  CHECK_EQ(run.count("fused"), 2);
}

// The slow exit handler is like a host's own. It gives a compiler that is still running time to crash.
TEST(a_process_may_exit_while_a_fused_kernel_is_being_compiled) {
  for (int length = 20; length < 23; length++) {
    auto short_program = [&] {
      atexit([] { check_sleep_ms(300); });
      Interpreter run(DEVICE);
      Value y = run("Sin", {run.put(ramp(10))});
      CHECK_OK(y.wait());
      {
        Pause pause(run);
        for (int step = 0; step < length; step++) y = run("Sin", {y});
      }
      run.sync();
      check_sleep_ms(20 * (length - 19));
    };
    CHECK_EQ(status_of(short_program), 0);
  }
}
