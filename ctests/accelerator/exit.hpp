// A process may exit at any moment, from any thread, whatever its channels are doing. Define DEVICE first.
#pragma once

#include <cmath>

#include "rig.hpp"

// Each run exits a little later than the last. EXIT_RUNS asks for more than `make test` has time for.
inline void for_each_run(const std::function<void(int run_number)> &program) {
  const char *asked = getenv("EXIT_RUNS");
  for (int run_number = 0; run_number < (asked ? atoi(asked) : 2); run_number++) {
    auto with_slow_handler = [&] {
      // The delay gives a compiler that is still running time to crash.
      atexit([] { check_sleep_ms(200); });
      program(run_number);
    };
    CHECK_EQ(status_of(with_slow_handler), 0);
  }
}

inline void use_empty_caches(int run_number) {
  const std::string folder = check_folder() + ("/cache" + std::to_string(run_number));
  setenv("XDG_CACHE_HOME", folder.c_str(), 1), setenv("POCL_CACHE_DIR", folder.c_str(), 1);
}

inline Value pending_work(const Interpreter &run) {
  Value x = run.put(ramp(4096));
  for (const char *type : {"Exp", "Tanh", "Softmax", "Erf"}) x = run(type, {x});
  return x;
}

// The thread that exits has never called the library.
[[noreturn]] inline void exit_from_a_new_thread(int after_ms) {
  std::thread([=] { check_sleep_ms(after_ms), exit(0); }).join();
  abort();
}

TEST(main_returns_after_another_thread_released_a_channel_with_work_pending) {
  for_each_run([](int run_number) {
    use_empty_caches(run_number);
    std::thread([] { pending_work(Interpreter(DEVICE)); }).join();
    check_sleep_ms(20 + run_number * 37 % 400);
  });
}

TEST(a_new_thread_exits_during_the_first_compile) {
  for_each_run([](int run_number) {
    use_empty_caches(run_number);
    const Interpreter run(DEVICE);
    const Value result = pending_work(run);
    exit_from_a_new_thread(run_number % 2 ? 15 + run_number % 30 : 30 + run_number * 37 % 400);
  });
}

// PoCL compiles at a kernel's first launch, on its own threads, even if Stoker's cache has the kernel.
TEST(a_new_thread_exits_during_a_first_launch_from_a_warm_cache) {
  CHECK_EQ(status_of([] { pending_work(Interpreter(DEVICE)).read(); }), 0);
  for_each_run([](int run_number) {
    setenv("POCL_CACHE_DIR", (check_folder() + ("/pocl" + std::to_string(run_number))).c_str(), 1);
    const Interpreter run(DEVICE);
    const Value result = pending_work(run);
    exit_from_a_new_thread(30 + run_number * 37 % 400);
  });
}

TEST(other_threads_go_on_applying_operators) {
  for_each_run([](int run_number) {
    auto *run = new Interpreter(DEVICE);
    for (const char *type : {"Sin", "Abs"})
      std::thread([=] {
        for (Value x = run->put(ramp(1000));;) (*run)("ReduceMax", {x = (*run)(type, {x})}).wait();
      }).detach();
    check_sleep_ms(30 + run_number * 137 % 900);
    if (run_number % 2) exit_from_a_new_thread(0);
  });
}

TEST(a_build_goes_on_after_its_timeout) {
  for_each_run([](int run_number) {
    use_empty_caches(run_number);
    stoker::CompileOptions options;
    options.device = DEVICE;
    options.source = std::string(DEVICE) == "gpu0" ? "__global__ void f(float *x) { *x = sinf(*x); }"
                                                   : "kernel void f(global float *x) { *x = sin(*x); }";
    static_cast<void>(stoker::Module::compile(options, std::chrono::milliseconds(0)));
    // NVRTC takes about this long to load.
    if (run_number % 2) exit_from_a_new_thread(15 + run_number % 30);
    check_sleep_ms(run_number * 23 % 300);
  });
}

// The handler is registered first, so it runs after the compiler's statics have been destroyed.
TEST(an_exit_handler_reads_pending_tensors_and_applies_more_operators) {
  for_each_run([](int run_number) {
    use_empty_caches(run_number);
    static Interpreter *run;
    static Value *negated;
    atexit([] {
      CHECK(negated->read() == ramp(5000, 0, -2));
      CHECK((*run)("Abs", {*negated}).read() == ramp(5000, 0, 2));
      std::thread([] { CHECK((*run)("Sub", {*negated, *negated}).read() == Floats(5000)); }).join();
    });
    run = new Interpreter(DEVICE);
    const Value x = run->put(ramp(5000));
    negated = new Value((*run)("Neg", {(*run)("Add", {x, x})}));
    check_sleep_ms(run_number * 137 % 900);
    if (run_number % 2) exit_from_a_new_thread(0);
  });
}

// Running them all would take minutes.
TEST(exit_does_not_wait_for_matmuls_that_the_driver_has_queued) {
  const std::string began = check_folder() + std::string("/began");
  auto program = [&] {
    const Interpreter run(DEVICE);
    Value x = run.put(Floats(1 << 20), {1024, 1024});
    for (int i = 0; i < 200; i++) x = run("MatMul", {x, x});
    while (run.count("pending") != 0) check_sleep_ms(5);
    // Its kernel is new, so it may need the compiler again after all of those.
    const Value last = run("Neg", {x});
    check_sleep_ms(1000);
    std::ofstream(began) << check_now_ms();
  };
  CHECK_EQ(status_of(program), 0);
  int64_t start = 0;
  std::ifstream(began) >> start;
  CHECK(check_now_ms() - start < 25000);
}
