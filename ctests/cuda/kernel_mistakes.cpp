// The stand-in catches a kernel's mistakes, and PTX that it cannot interpret.
#include <sys/prctl.h>

#include "kernel_rig.hpp"

using gpu::Array, gpu::launch, gpu::line, gpu::Program;

// The kernel must pass with one value of `n`, and be stopped with the other.
static void check_stopped(const std::string &body, int right, int wrong, CUresult code, const char *words) {
  Program program("KERNEL f(int *x, int n) {" + body + "}");
  Array<int> x(32), neighbour(32);
  program.run("f", line(1, 32, 16), x, right);
  STANDIN(set, "STANDIN_ON_VIOLATION", "count");
  CHECK_EQ(launch(program["f"], line(1, 32, 16), x, wrong), code);
  CHECK_EQ(STANDIN(violations), 1);
  CHECK_CONTAINS(STANDIN(last_violation), "the kernel f: line ");
  CHECK_CONTAINS(STANDIN(last_violation), words);
}

#define STOPPED(name, body, right, wrong, code, words)                 \
  TEST(name) {                                                         \
    ONLY_ON_STANDIN();                                                 \
    check_stopped(body, right, wrong, CUDA_ERROR_##code, words);       \
  }

STOPPED(a_store_past_an_allocation_is_caught, "x[INDEX + n] = 1;", 0, 1, ILLEGAL_ADDRESS,
        "thread (31, 0, 0): a store of 4 bytes")
STOPPED(a_load_before_an_allocation_is_caught, "x[INDEX] = x[n];", 0, -1, ILLEGAL_ADDRESS, "a load of 4 bytes")
STOPPED(a_loop_that_runs_off_an_allocation_is_caught, "_Pragma(\"unroll 1\") for (int i = 0; i < n; ++i) x[i] = i;", 32, 33,
        ILLEGAL_ADDRESS, "out of bounds")
STOPPED(a_vector_past_an_allocation_is_caught, "((int4 *)x)[n] = {1, 2, 3, 4};", 7, 8, ILLEGAL_ADDRESS, "of 16 bytes")
STOPPED(an_atomic_past_an_allocation_is_caught, "atomicAdd(x + n, 1);", 31, 32, ILLEGAL_ADDRESS, "out of bounds")
STOPPED(a_null_pointer_is_caught, "*(n ? x : (int *)(size_t)x[1]) = 0;", 1, 0, ILLEGAL_ADDRESS, "out of bounds")
STOPPED(a_misaligned_access_is_caught, "*(int *)((char *)x + n) = 1;", 4, 2, MISALIGNED_ADDRESS, "is misaligned")
STOPPED(a_shared_array_does_not_reach_its_neighbour,
        "__shared__ int a[32], b[32]; a[INDEX + n] = b[INDEX] = n; __syncthreads(); x[INDEX] = a[3] + b[5];", 0, 1,
        ILLEGAL_ADDRESS, "offset 128 of 128")
STOPPED(dynamic_shared_memory_ends_where_the_launch_says, "extern __shared__ int a[]; a[n] = 1;", 3, 4, ILLEGAL_ADDRESS,
        "offset 16 of 16")
STOPPED(a_load_past_local_memory_is_caught, "int a[8]; for (int i = 0; i < 8; ++i) a[i] = x[i]; x[8] = a[n];", 7, 8,
        ILLEGAL_ADDRESS, "offset 32 of 32")
STOPPED(a_barrier_that_a_thread_misses_is_caught, "if (INDEX < n) __syncthreads();", 32, 31, LAUNCH_FAILED,
        "a divergent barrier")
STOPPED(a_division_by_zero_is_caught, "x[INDEX] /= n;", 1, 0, LAUNCH_FAILED, "divided by zero")
STOPPED(a_trap_is_caught, "if (n) __trap();", 0, 1, LAUNCH_FAILED, "it trapped")

TEST(freed_memory_is_caught) {
  ONLY_ON_STANDIN();
  Program program("KERNEL f(int *x) { *x = 1; }");
  Array<int> x(1);
  program.run("f", line(1, 1), x);
  CU(cuMemFree, x.address);
  STANDIN(set, "STANDIN_ON_VIOLATION", "count");
  CHECK_EQ(launch(program["f"], line(1, 1), x), CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_CONTAINS(STANDIN(last_violation), "was freed");
}

TEST(a_missing_barrier_gives_wrong_answers) {
  ONLY_ON_STANDIN();
  Program program(R"(KERNEL f(int *x, bool waits) {
    __shared__ int a[32];
    a[threadIdx.x] = 7;
    if (waits) __syncthreads();
    x[INDEX] = a[threadIdx.x ^ 1];
  })");
  for (bool waits : {true, false}) {
    Array<int> x(64);
    program.run("f", line(2, 32), x, waits);
    CHECK_EQ(x.read() == std::vector(64, 7), waits);
  }
}

static CUresult load(const std::string &instruction) {
  std::string text = ".version 8.0\n.target sm_80\n.entry f() {\n.reg .b32 a;\nret;\n" + instruction + ";\n}";
  CUmodule module;
  return GPU_FIND(cuModuleLoadData)(&module, text.c_str());
}

TEST(an_unknown_instruction_is_refused_even_where_it_never_runs) {
  ONLY_ON_STANDIN();
  STANDIN(set, "STANDIN_ON_VIOLATION", "count");
  gpu::use_device(0);
  CHECK_EQ(load("add.s32 a, a, 1"), CUDA_SUCCESS);
  for (auto [instruction, words] : {std::pair{"fns.b32 a, a, a, a", "line 6, fns.b32: unknown opcode"},
                                    {"add.f16x2 a, a, a", "unknown opcode"},
                                    {"add.sat.s32 a, a, 1", "unknown modifier .sat"},
                                    {"add.s32 a, a, 1, 2", "too many operands"},
                                    {"mov.b32 a, %smid", "unknown name"}}) {
    CHECK_EQ(load(instruction), CUDA_ERROR_INVALID_PTX);
    CHECK_CONTAINS(STANDIN(last_violation), words);
  }
}

TEST(an_unknown_opcode_or_a_bad_access_ends_the_test_by_default) {
  ONLY_ON_STANDIN();
  void (*const mistakes[])() = {[] { gpu::use_device(0), load("fns.b32 a, a, a, a"); },
                                [] {
                                  Program program("KERNEL f(int *x) { x[1] = 1; }");
                                  launch(program["f"], line(1, 1), Array<int>(1));
                                }};
  for (auto mistake : mistakes) {
    pid_t child = fork();
    if (child == 0) prctl(PR_SET_DUMPABLE, 0), mistake(), _exit(0);
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
