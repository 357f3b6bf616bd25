// A channel on a stream on which the host captures a graph.
#include "accelerator.hpp"
#include "capture.hpp"

namespace {

// A channel on the host's stream, with the kernel for a sum loaded and nothing pending.
struct Scene {
  explicit Scene(CUstream stream = (gpu::use_device(0), gpu::new_stream())) : raw(stream) {
    CHECK(run("Add", {x, x}).read() == ramp(1000, 14, 2));
    run.sync();
  }

  CUstream raw;
  stoker::Stream wrapped = stoker::Stream::wrap(DEVICE, raw);
  Interpreter run{DEVICE, wrapped.get()};
  Value x = run.put(ramp(1000, 7));
};

}  // namespace

TEST(operators_and_uploads_stay_out_of_the_graph_and_run_after_the_capture) {
  Scene scene;
  gpu::Graph graph(scene.raw);
  Value sum = scene.run("Add", {scene.x, scene.x}), total = scene.run("Add", {sum, scene.run.put(ramp(1000))});
  gpu::allow_background_calls();
  CHECK_EQ(graph.end(), 0);
  CHECK(sum.read() == ramp(1000, 14, 2) && total.read() == ramp(1000, 14, 3));
  scene.run.sync();
}

TEST(a_wait_for_a_deferred_operator_is_refused_and_the_capture_stays_valid) {
  Scene scene;
  gpu::Graph graph(scene.raw);
  Value sum = scene.run("Add", {scene.x, scene.x});
  stoker_array array;
  CHECK_ERROR(stoker_tensor_value(sum.get(), STOKER_FOREVER, &array), STOKER_E_STATE, "end the capture first");
  CHECK_ERROR(stoker_tensor_data(sum.get(), scene.wrapped.get(), WAIT, &array), STOKER_E_STATE, "capturing a graph");
  CHECK_ERROR(stoker_channel_sync(scene.run.get(), WAIT), STOKER_E_STATE, "capturing a graph");
  CHECK_EQ(graph.end(), 0);
  scene.run.sync();
  CHECK(sum.read() == ramp(1000, 14, 2));
}

TEST(a_full_channel_refuses_an_operator_during_a_capture) {
  Scene scene;
  gpu::Graph graph(scene.raw);
  for (auto i = scene.run.count("max_pending"); i > 0; i--) scene.run("Add", {scene.x, scene.x});
  stoker_tensor output;
  CHECK_ERROR(scene.run.attempt("Add", {scene.x, scene.x}, nullptr, &output), STOKER_E_STATE, "capturing a graph");
  CHECK_EQ(graph.end(), 0);
  scene.run.sync();
}

TEST(a_value_that_was_refused_during_a_capture_can_be_read_afterwards) {
  Scene scene;
  gpu::Graph graph(scene.raw);
  CHECK_ERROR(scene.x.wait(), STOKER_E_STATE, "capturing a graph");
  CHECK_EQ(graph.end(), 0);
  CHECK(scene.x.read() == ramp(1000, 7));
}

TEST(a_channel_on_the_default_stream_waits_for_a_blocking_streams_capture) {
  gpu::use_device(0);
  Scene scene(nullptr);
  gpu::Graph graph(gpu::new_blocking_stream());
  Value sum = scene.run("Add", {scene.x, scene.x});
  CHECK_ERROR(sum.wait(), STOKER_E_STATE, "end the capture first");
  CHECK_EQ(graph.end(), 0);
  CHECK(sum.read() == ramp(1000, 14, 2));
}

TEST(borrowed_memory_released_during_a_capture_outlives_the_kernels_that_read_it) {
  Scene scene;
  const Floats values = ramp(1000, 7);
  const Shape shape{1000};
  stoker_array lent = array_of(values, shape), data;
  CUdeviceptr memory;
  CU(cuMemAlloc, &memory, lent.size);
  CU(cuMemcpyHtoD, memory, values.data(), lent.size);
  CU(cuCtxSynchronize);
  lent.data = reinterpret_cast<void *>(memory);
  static std::atomic<int> releases{0};
  Value x = Value::made([&](stoker_tensor *tensor) {
    return stoker_tensor_borrow(scene.run.get(), DEVICE, &lent, [](void *) { releases++; }, nullptr, tensor);
  });
  gpu::Gate gate(scene.raw);
  Value sum = scene.run("Add", {x, x});
  CHECK_OK(stoker_tensor_data(sum.get(), scene.wrapped.get(), WAIT, &data));
  gpu::Graph graph(scene.raw);
  x = {};
  gpu::allow_background_calls();
  const int early_releases = releases;
  const size_t nodes = graph.end();
  gate.open();
  CHECK(early_releases == 0 && nodes == 0);
  CHECK(gpu::eventually([] { return releases == 1; }) && sum.read() == ramp(1000, 14, 2));
}

int main(int argc, char **argv) { return accelerator_main(argc, argv); }
