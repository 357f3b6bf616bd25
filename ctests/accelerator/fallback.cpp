// A kernel that a device does not support falls back to the CPU, unless the strict flag forbids that.
#include <cmath>

#include "rig.hpp"

static std::string warnings_of(const std::function<void()> &work) {
  std::string messages;
  stoker::log::Handler handler([&](const stoker::log::Record &record) { messages += record.message + std::string("\n"); });
  work();
  return messages;
}

static void check_fallback(const char *device, const char *reason) {
  Interpreter run(device);
  std::string warnings = warnings_of([&] {
    for (int64_t count : {3, 1000, 1000}) {
      Value x = run.put(std::vector<double>(count, 1.5)), sum = run("Add", {run("Add", {x, x}), x});
      CHECK(sum.device() == device && sum.read<double>() == std::vector<double>(count, 4.5));
    }
  });
  CHECK(occurrences(warnings, "\n") == 1 && run.count("fallbacks") == 6);
  for (const char *part : {device, "Add", reason}) CHECK_CONTAINS(warnings.c_str(), part);

  // A view that starts within its memory, and an error from the CPU's kernel.
  Value x = run.put(std::vector<double>{0, 1, 2, 3, 4, 5}), twice = run("Add", {x, x});
  Value tail = run("Slice", {twice, run.put(Shape{-2}), run.put(Shape{0}), run.put(Shape{0}), run.put(Shape{-2})});
  CHECK(run("Add", {tail, tail}).read<double>() == std::vector<double>{16, 8});
  CHECK_ERROR(run("Gather", {x, run.put(Shape{6})}).wait(), STOKER_E_ARGUMENT, "index 6 is out of range");

  stoker::flags::set("STOKER_EAGER_STRICT", "true");
  stoker_tensor output;
  CHECK_ERROR(run.attempt("Add", {x, x}, nullptr, &output), STOKER_E_UNSUPPORTED, reason);
  CHECK_CONTAINS(stoker_last_error(), "STOKER_EAGER_STRICT");
}

static void load(const char *plugin) { CHECK_OK(stoker_plugin_load(plugin, nullptr)); }

TEST(a_device_without_a_compiler_holds_tensors_and_the_cpu_computes) {
  load(EXAMPLE_PLUGIN);
  check_fallback("example0", "neither CUDA C nor OpenCL C");
}

TEST(a_device_without_double_precision_still_runs_the_rest) {
  setenv("STOKER_FAULT", "accelerator.f64:skip", 1);
  load(OPENCL_PLUGIN);
  check_fallback("opencl0", "no double precision");
  Interpreter run("opencl0");
  Value x = run.put(ramp(100));
  CHECK(run("Add", {x, x}).read() == ramp(100, 0, 2) && run.count("fallbacks") == 0);
}

TEST(prefix_sums_need_no_double_precision_to_be_accurate) {
  setenv("STOKER_FAULT", "accelerator.f64:skip", 1);
  load(OPENCL_PLUGIN);
  Interpreter run("opencl0");
  std::vector<float> cancelling(600, 1), infinite(600, 1);
  cancelling[0] = 1e8f, cancelling[599] = -1e8f, infinite[300] = INFINITY;
  for (const std::vector<float> &values : {std::vector<float>(70000, 0.1f), cancelling, infinite}) {
    const std::vector<float> sums = run("CumSum", {run.put(values), run.put(Shape{0})}).read();
    double sum = 0;
    for (size_t i = 0; i < values.size(); i++) CHECK(sums[i] == float(sum += values[i]));
  }
  const Value mean = run("ReduceMean", {run.put(Shape(100, INT64_MAX))});
  CHECK(mean.read<int64_t>() == Shape{INT64_MAX} && run.count("fallbacks") == 0);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
