// Seeded random programs, run fused and unfused on the CPU and on a device. Define DEVICE first.
#pragma once

#include <cmath>
#include <random>

#include "rig.hpp"

#ifndef PROGRAMS
#define PROGRAMS 6
#endif

// Builds the same program from the same seed. Every value is [rows, columns], or broadcasts to that.
class RandomProgram {
 public:
  // An exact program has only operators that round alike on every device. Any other has only smooth operators, and
  // keeps its values near 1, so that differences in the last place stay small.
  RandomProgram(const Interpreter &run, unsigned seed, bool exact) : run_(run), random_(seed + 1), exact_(exact) {
    random_.discard(3);
    rows_ = 2 + below(40), columns_ = 2 + below(70);
    values_ = {input({rows_, columns_}), run("Transpose", {input({columns_, rows_})}), input({columns_}),
               input({rows_, 1})};
  }

  // Handles to most of the values in between are released, which lets the worker fuse them or write over them.
  std::vector<Value> outputs() {
    std::vector<Value> kept;
    Value latest = values_[0];
    for (int steps = 5 + below(6); steps > 0; steps--) {
      Value other = values_[below(values_.size())];
      if (below(5) == 0) values_[1 + below(3)] = latest;
      if (below(8) == 0) kept.push_back(latest);
      latest = exact_ ? exact_step(latest, other) : smooth_step(latest, other);
    }
    kept.push_back(below(2) ? latest : reduce(exact_ ? "ReduceMin" : "ReduceMean", latest));
    values_.clear();
    return kept;
  }

 private:
  int below(size_t end) { return static_cast<int>(random_() % end); }

  const char *pick(std::initializer_list<const char *> types) { return types.begin()[below(types.size())]; }

  Value input(const Shape &shape) {
    Floats values(count_of(shape));
    for (float &value : values) value = static_cast<float>(below(2001) - 1000) / 997;
    return run_.put(values, shape);
  }

  Value reduce(const char *type, const Value &x) { return run_(type, {x, run_.put(Shape{below(2)})}); }

  Value backwards(const Value &x) {
    const Value minus_one = run_.put(Shape{-1});
    return run_("Slice", {x, minus_one, run_.put(Shape{-1000}), run_.put(Shape{below(2)}), minus_one});
  }

  Value exact_step(const Value &x, const Value &y) {
    switch (below(10)) {
      case 0: return run_(pick({"Neg", "Abs", "Relu"}), {x});
      case 1: return run_("Where", {run_("Less", {x, y}), y, x});
      case 2: return run_("Cast", {run_("Cast", {x}, R"({"to": "float16"})")}, R"({"to": "float32"})");
      case 3: return run_("Sub", {x, reduce("ReduceMax", x)});
      case 4: return backwards(x);
      default: return run_(pick({"Add", "Sub", "Mul", "Mul", "Div"}), {x, y});
    }
  }

  Value smooth_step(const Value &x, const Value &y) {
    switch (below(8)) {
      case 0: return run_("Sub", {x, reduce("ReduceMean", x)});
      case 1: return run_("Softmax", {x});
      case 2: return run_("Tanh", {run_("MatMul", {x, input({columns_, columns_})})});
      case 3:
      case 4: return run_(pick({"Tanh", "Sigmoid", "Erf"}), {x});
      default: return run_(pick({"Add", "Mul"}), {x, y});
    }
  }

  const Interpreter &run_;
  std::minstd_rand random_;
  const bool exact_;
  int64_t rows_, columns_;
  std::vector<Value> values_;
};

struct Run {
  Floats elements;
  long long fused;
};

static Run run_program(const Interpreter &run, unsigned seed, bool exact, bool fuses) {
  stoker::flags::set("STOKER_EAGER_FUSE", fuses ? "true" : "false");
  const long long before = run.count("fused");
  std::vector<Value> outputs;
  {
    Pause pause(run);
    outputs = RandomProgram(run, seed, exact).outputs();
  }
  Floats elements;
  for (const Value &output : outputs) {
    for (float element : output.read()) elements.push_back(element);
  }
  return {elements, run.count("fused") - before};
}

// A negative tolerance asks for the same bits. One NaN is as good as another.
static void compare(const Run &found, const Run &expected, float tolerance, unsigned seed, const char *what) {
  CHECK_EQ(found.elements.size(), expected.elements.size());
  for (size_t i = 0; i < found.elements.size(); i++) {
    const float a = found.elements[i], b = expected.elements[i];
    const bool same = memcmp(&a, &b, sizeof a) == 0 || (std::isnan(a) && std::isnan(b));
    if (same || std::fabs(a - b) <= tolerance) continue;
    FAIL("seed %u, %s: element %zu is %.9g, not %.9g", seed, what, i, a, b);
  }
}

static void compare_programs(bool exact) {
  stoker::flags::set("STOKER_EAGER_STRICT", "true");
  Interpreter cpu("cpu0"), device(DEVICE);
  long long fused = 0;
  for (unsigned seed = 0; seed < PROGRAMS; seed++) {
    const Run plain = run_program(cpu, seed, exact, false), cpu_fused = run_program(cpu, seed, exact, true);
    compare(cpu_fused, plain, -1, seed, "fused on the CPU");
    const Run device_plain = run_program(device, seed, exact, false);
    compare(device_plain, plain, exact ? 0 : 1e-4f, seed, "unfused on " DEVICE);
    // More of the program is fused as each kernel finishes compiling, until as much is fused as on the CPU.
    for (int64_t end = check_now_ms() + WAIT;; check_sleep_ms(20)) {
      const Run again = run_program(device, seed, exact, true);
      compare(again, device_plain, -1, seed, "fused on " DEVICE);
      if (again.fused >= cpu_fused.fused) break;
      CHECK(check_now_ms() < end);
    }
    fused += cpu_fused.fused;
  }
  CHECK(fused >= 2 * PROGRAMS);
}

TEST(exact_programs_agree_fused_unfused_and_on_each_device) { compare_programs(true); }

TEST(smooth_programs_agree_to_the_bit_on_one_device_and_closely_between_them) { compare_programs(false); }
