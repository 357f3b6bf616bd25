// With `pool.share` skipped, the stand-in holds a kernel to the bounds of each of Stoker's buffers.
#include "kernel_rig.hpp"

TEST(a_store_past_a_pools_buffer_is_caught) {
  ONLY_ON_STANDIN();
  gpu::Program program("KERNEL f(int *x, int n) { x[n] = 1; }");
  stoker::Stream stream("gpu0");
  stoker::Buffer buffer(stream, 3 * sizeof(int)), neighbour(stream, 4096);
  program.run("f", gpu::line(1, 1), buffer.fix(), 2);
  STANDIN(set, "STANDIN_ON_VIOLATION", "count");
  CHECK_EQ(gpu::launch(program["f"], gpu::line(1, 1), buffer.fix(), 3), CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_CONTAINS(STANDIN(last_violation), "out of bounds");
}

TEST(released_buffers_go_back_to_the_driver) {
  ONLY_ON_STANDIN();
  gpu::Program program("KERNEL f(int *x) { ++*x; }");
  stoker::Stream stream("gpu0");
  for (int round = 0; round < 100; ++round) {
    stoker::Buffer buffer(stream, sizeof round);
    int value = 0;
    buffer.write(stream, 0, &round, sizeof round);
    program.kernel("f").launch(stream, {{1, 1, 1}, {1, 1, 1}, 0}, buffer.address().data());
    buffer.read(stream, 0, &value, sizeof value), stoker::require(stream.sync());
    CHECK_EQ(value, round + 1);
  }
  CHECK(STANDIN(device_bytes, 0) < 10 * sizeof(int));
}

int main(int argc, char **argv) {
  setenv("STOKER_FAULT", "pool.share:skip", 0);
  return check_main(argc, argv);
}
