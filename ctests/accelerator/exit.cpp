#define DEVICE "opencl0"
#include "exit.hpp"

#include <dlfcn.h>

TEST(a_new_thread_exits_while_a_driver_that_the_host_loaded_compiles) {
  for_each_run([](int run_number) {
    use_empty_caches(run_number);
    void *count_platforms = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetPlatformIDs");
    uint32_t count = 0;
    CHECK(reinterpret_cast<int (*)(uint32_t, void *, uint32_t *)>(count_platforms)(0, nullptr, &count) == 0);
    const Interpreter run(DEVICE);
    const Value result = pending_work(run);
    exit_from_a_new_thread(30 + run_number * 37 % 400);
  });
}

int main(int argc, char **argv) {
  // Other tests turn this off to save time. By default PoCL compiles each kernel again at its first launch.
  unsetenv("POCL_WORK_GROUP_SPECIALIZATION");
  return check_main(argc, argv);
}
