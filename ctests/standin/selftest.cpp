// Shows each of the stand-in's checks firing, and each of its delays and reorderings happening.
#include <cuda.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <thread>
#include <utility>

#include "standin.h"

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == CUDA_SUCCESS)
#define VIOLATES(call, words) EXPECT((call) != CUDA_SUCCESS && reported(words))

namespace {

constexpr size_t SIZE = 4096;
constexpr char PTX[] = "// .entry hidden\n.version 8.0\n.target sm_80\n.visible .entry scale(.param .u64 p) { ret; }\n";

CUcontext context;
CUstream stream;
CUevent event;
CUdeviceptr device;
char *pinned;
uint64_t violations_expected;

void expect(bool holds, const char *condition, int line) {
  if (holds) return;
  std::fprintf(stderr, "selftest.cpp:%d: failed: %s\n", line, condition);
  _exit(1);
}

bool reported(const char *words) {
  return standin_violations() == ++violations_expected && std::strstr(standin_last_violation(), words);
}

template <class Body>
int status_of_child(Body body) {
  pid_t child = fork();
  EXPECT(child >= 0);
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child);
  return status;
}

bool died_of(int status, int signal) { return WIFSIGNALED(status) && WTERMSIG(status) == signal; }

void pause_device() { standin_set("STANDIN_PAUSED", "1"); }

void resume_device() { standin_set("STANDIN_PAUSED", nullptr); }

char first_byte() {
  char byte = 0;
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(&byte, device, 1));
  return byte;
}

// Holds a stream until it is opened.
struct Gate {
  std::atomic<bool> open{false};

  explicit Gate(CUstream held) {
    auto wait = [](void *gate) {
      while (!static_cast<Gate *>(gate)->open) usleep(100);
    };
    OK(cuLaunchHostFunc(held, wait, this));
  }

  ~Gate() {
    open = true;
    OK(cuCtxSynchronize());
  }
};

void set_up() {
  standin_set("STANDIN_ON_VIOLATION", "count");
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
  OK(cuMemAlloc(&device, SIZE));
  OK(cuMemHostAlloc(reinterpret_cast<void **>(&pinned), SIZE, 0));
}

void a_violation_aborts_by_default() {
  auto misuse = [] {
    set_up();
    standin_set("STANDIN_ON_VIOLATION", nullptr);
    cuMemFree(device + 1);
  };
  EXPECT(died_of(status_of_child(misuse), SIGABRT));
}

void the_host_cannot_touch_device_memory() {
  EXPECT(died_of(status_of_child([] { *reinterpret_cast<volatile char *>(device) = 1; }), SIGSEGV));
}

void a_forked_child_gets_errors() {
  auto child = [] { EXPECT(cuInit(0) == CUDA_ERROR_NOT_INITIALIZED && cuCtxSynchronize() == cuInit(0)); };
  EXPECT(status_of_child(child) == 0);
}

void a_copy_reads_its_source_late() {
  Gate gate(stream);
  pinned[0] = 1;
  OK(cuMemcpyHtoDAsync(device, pinned, SIZE, stream));
  pinned[0] = 2;
  gate.open = true;
  EXPECT(first_byte() == 2);
}

void a_pageable_copy_is_refused_or_staged() {
  char byte = 3;
  VIOLATES(cuMemcpyHtoDAsync(device, &byte, 1, stream), "not pinned");
  standin_set("STANDIN_PAGEABLE", "allow");
  pause_device();
  OK(cuMemcpyHtoDAsync(device, &byte, 1, stream));
  byte = 4;
  resume_device();
  EXPECT(first_byte() == 3);
  standin_set("STANDIN_PAGEABLE", nullptr);
}

void ranges_are_checked() {
  VIOLATES(cuMemcpyHtoDAsync(device + 1, pinned, SIZE, stream), "destination is out of bounds");
  VIOLATES(cuMemcpyHtoDAsync(device, pinned + 1, SIZE, stream), "source is out of bounds");
  VIOLATES(cuMemcpyDtoH(reinterpret_cast<void *>(device), device + 8, 1), "not host memory");
  VIOLATES(cuMemcpyDtoD(device, device + 1, 2), "overlap");
  VIOLATES(cuMemsetD32(device + 2, 0, 1), "not aligned");
}

void freed_objects_are_recognised() {
  CUdeviceptr freed;
  OK(cuMemAlloc(&freed, SIZE));
  OK(cuMemFree(freed));
  VIOLATES(cuMemsetD8(freed, 0, 1), "after it was freed");
  VIOLATES(cuMemFree(freed), "freed twice");
  CUstream destroyed;
  OK(cuStreamCreate(&destroyed, 0));
  OK(cuStreamDestroy(destroyed));
  VIOLATES(cuEventRecord(event, destroyed), "destroyed stream");
}

void nothing_is_freed_with_work_in_flight() {
  void *pages = mmap(nullptr, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(cuMemHostRegister(pages, SIZE, 0));
  EXPECT(standin_pinned_bytes() == 2 * SIZE);
  EXPECT(cuMemHostRegister(pages, 1, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  pause_device();
  OK(cuMemcpyHtoDAsync(device, pages, SIZE, stream));
  OK(cuMemcpyDtoHAsync(pinned, device, SIZE, stream));
  VIOLATES(cuMemFree(device), "in flight");
  VIOLATES(cuMemFreeHost(pinned), "in flight");
  VIOLATES(cuMemHostUnregister(pages), "in flight");
  VIOLATES(cuDevicePrimaryCtxRelease(0), "in flight");
  resume_device();
  OK(cuStreamSynchronize(stream));
  munmap(pages, SIZE);
  VIOLATES(cuMemHostUnregister(pages), "unmapped");
}

void contexts_are_checked() {
  std::thread([] { VIOLATES(cuMemsetD8Async(device, 0, 1, stream), "no current context"); }).join();
  CUcontext other;
  CUdeviceptr far;
  OK(cuDevicePrimaryCtxRetain(&other, 1));
  OK(cuCtxPushCurrent(other));
  VIOLATES(cuEventRecord(event, stream), "another context");
  VIOLATES(cuEventRecord(event, nullptr), "different contexts");
  VIOLATES(cuMemsetD8(device, 0, 1), "another device");
  OK(cuMemAlloc(&far, 1));
  OK(cuMemsetD8(far, 5, 1));
  OK(cuMemcpyPeerAsync(device, context, far, other, 1, nullptr));
  OK(cuCtxSynchronize());
  OK(cuDevicePrimaryCtxRelease(1));
  EXPECT(standin_device_bytes(1) == 0);
  VIOLATES(cuMemAlloc(&far, 1), "has been released");
  VIOLATES(cuDevicePrimaryCtxRelease(1), "more often");
  OK(cuCtxPopCurrent(nullptr));
  EXPECT(first_byte() == 5);
}

void a_wait_sees_only_an_earlier_record() {
  CUevent fresh;
  OK(cuEventCreate(&fresh, CU_EVENT_DISABLE_TIMING));
  Gate gate(stream);
  OK(cuStreamWaitEvent(nullptr, fresh, 0));
  OK(cuEventRecord(fresh, stream));
  OK(cuStreamSynchronize(nullptr));
  OK(cuStreamWaitEvent(nullptr, fresh, 0));
  usleep(5000);
  EXPECT(cuStreamQuery(nullptr) == CUDA_ERROR_NOT_READY && cuEventQuery(fresh) == CUDA_ERROR_NOT_READY);
  OK(cuEventDestroy(fresh));
}

void the_legacy_stream_orders_only_blocking_streams() {
  CUstream blocking;
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  for (auto [held, follower] : {std::pair(blocking, CUstream{}), std::pair(CUstream{}, blocking)}) {
    Gate gate(held);
    OK(cuEventRecord(event, follower));
    OK(cuMemsetD8Async(device, 0, SIZE, stream));
    OK(cuStreamSynchronize(stream));
    usleep(5000);
    EXPECT(cuEventQuery(event) == CUDA_ERROR_NOT_READY);
  }
  OK(cuStreamDestroy(blocking));
}

void a_host_function_may_not_call_the_driver() {
  OK(cuLaunchHostFunc(stream, [](void *) { VIOLATES(cuEventQuery(event), "from a host function"); }, nullptr));
  OK(cuStreamSynchronize(stream));
}

// Makes the calls during a capture of `stream`, and gives what ending it says.
template <class Calls>
CUresult captured(Calls calls, CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED, CUgraph *result = nullptr) {
  CUgraph graph;
  OK(cuStreamBeginCapture(stream, mode));
  calls();
  CUresult ended = cuStreamEndCapture(stream, &graph);
  EXPECT((graph != nullptr) == (ended == CUDA_SUCCESS));
  if (result) *result = graph;
  return ended;
}

#define SPOILS(call, code) \
  EXPECT(captured([&] { EXPECT((call) == code && reported("capture")); }) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)

void a_capture_restricts_threads_by_its_mode_and_theirs() {
  const auto GLOBAL = CU_STREAM_CAPTURE_MODE_GLOBAL, LOCAL = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  for (auto mode : {GLOBAL, LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    for (auto own_mode : {GLOBAL, LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
      for (bool same_thread : {true, false}) {
        const bool forbidden = same_thread ? mode <= LOCAL && own_mode <= LOCAL : mode == GLOBAL && own_mode == GLOBAL;
        auto query = [&] {
          auto other = own_mode;
          OK(cuThreadExchangeStreamCaptureMode(&other));
          if (forbidden) VIOLATES(cuEventQuery(event), "mode forbids");
          else OK(cuEventQuery(event));
          OK(cuThreadExchangeStreamCaptureMode(&other));
        };
        CUresult ended = captured([&] { same_thread ? query() : std::thread(query).join(); }, mode);
        EXPECT(ended == (forbidden ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS));
      }
    }
  }
}

void each_forbidden_call_has_its_code_and_invalidates_the_capture() {
  CUstream other, blocking;
  CUevent inner;
  CUgraph graph;
  CUstreamCaptureStatus status;
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  OK(cuEventCreate(&inner, 0));
  OK(cuEventRecord(event, other));
  auto record = [&] { OK(cuEventRecord(inner, stream)); };
  auto fork_to = [&](CUstream joiner) { return record(), cuStreamWaitEvent(joiner, inner, 0); };
  SPOILS(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  SPOILS(cuCtxRecordEvent(context, inner), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  SPOILS(cuStreamQuery(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  SPOILS(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  SPOILS(cuStreamWaitEvent(stream, event, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  SPOILS((record(), cuEventQuery(inner)), CUDA_ERROR_CAPTURED_EVENT);
  EXPECT(cuStreamWaitEvent(other, inner, 0) == CUDA_ERROR_CAPTURED_EVENT);
  SPOILS((fork_to(other), cuStreamEndCapture(other, &graph)), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  SPOILS((fork_to(blocking), cuMemsetD8(device, 0, 1)), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);

  OK(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_RELAXED));
  SPOILS(fork_to(other), CUDA_ERROR_STREAM_CAPTURE_MERGE);
  EXPECT(cuMemsetD8Async(device, 0, 1, other) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT(cuStreamEndCapture(other, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  auto leave_unjoined = [&] { OK(fork_to(other)), OK(cuMemsetD8Async(device, 0, 1, other)); };
  EXPECT(captured(leave_unjoined) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED && reported("not joined"));
  auto end_elsewhere = [&] {
    OK(cuCtxSetCurrent(context));
    EXPECT(cuStreamEndCapture(stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD && reported("another thread"));
  };
  EXPECT(captured([&] { std::thread(end_elsewhere).join(); }, CU_STREAM_CAPTURE_MODE_GLOBAL) != CUDA_SUCCESS);

  // Asking is harmless, and only a blocking stream's capture shows on the legacy stream.
  OK(captured([&] {
    EXPECT(cuStreamIsCapturing(nullptr, &status) == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE);
    OK(fork_to(blocking));
    EXPECT(cuStreamIsCapturing(nullptr, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }));
  OK(cuEventDestroy(inner));
  OK(cuStreamDestroy(other));
  OK(cuStreamDestroy(blocking));
}

void captured_work_runs_at_each_launch_and_keeps_its_user_objects() {
  static std::atomic<int> runs, destroyed;
  CUgraph graph;
  CUgraphExec executable;
  CUdeviceptr memory;
  CUuserObject object;
  OK(cuMemAlloc(&memory, 1));
  auto work = [&] {
    OK(cuLaunchHostFunc(stream, [](void *) { ++runs; }, nullptr));
    OK(cuMemsetD8Async(memory, 0, 1, stream));
  };
  OK(captured(work, CU_STREAM_CAPTURE_MODE_GLOBAL, &graph));
  OK(cuUserObjectCreate(&object, &destroyed, [](void *) { ++destroyed; }, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  OK(cuGraphInstantiate(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  for (int launches = 0; launches < 3; ++launches) {
    OK(cuStreamSynchronize(stream));
    EXPECT(runs == launches && destroyed == 0);
    OK(cuGraphLaunch(executable, stream));
  }
  OK(cuStreamSynchronize(stream));
  OK(cuMemFree(memory));
  VIOLATES(cuGraphLaunch(executable, stream), "was freed");
  OK(cuGraphExecDestroy(executable));
  while (destroyed == 0) usleep(100);
}

void a_contexts_event_stands_for_every_stream() {
  pause_device();
  OK(cuMemsetD8Async(device, 0, 1, stream));
  OK(cuCtxRecordEvent(context, event));
  usleep(2000);
  EXPECT(cuEventQuery(event) == CUDA_ERROR_NOT_READY);
  resume_device();
  OK(cuEventSynchronize(event));
  OK(cuStreamQuery(stream));
}

void events_measure_time_on_the_drivers_that_can() {
  CUevent end;
  float ms = 0;
  OK(cuEventCreate(&end, CU_EVENT_DEFAULT));
  OK(cuEventRecord(event, stream));
  EXPECT(cuEventElapsedTime(&ms, event, end) == CUDA_ERROR_INVALID_HANDLE);
  OK(cuLaunchHostFunc(stream, [](void *) { usleep(2000); }, nullptr));
  OK(cuEventRecord(end, stream));
  OK(cuEventSynchronize(end));
  OK(cuEventElapsedTime(&ms, event, end));
  EXPECT(ms >= 2);
  standin_set("STANDIN_DRIVER_VERSION", "12000");
  VIOLATES(cuEventElapsedTime(&ms, event, end), "lack this entry point");
  standin_set("STANDIN_DRIVER_VERSION", nullptr);
}

void launches_are_checked_and_recorded() {
  CUmodule module;
  CUfunction function;
  EXPECT(cuModuleLoadData(&module, "garbage") == CUDA_ERROR_INVALID_IMAGE);
  EXPECT(cuModuleLoadData(&module, ".version 99.0 .target sm_80") == CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  OK(cuModuleLoadData(&module, PTX));
  EXPECT(cuModuleGetFunction(&function, module, "hidden") == CUDA_ERROR_NOT_FOUND);
  OK(cuModuleGetFunction(&function, module, "scale"));
  void *parameters[] = {&device};
  EXPECT(cuLaunchKernel(function, 1, 1, 1, 64, 32, 1, 0, stream, parameters, nullptr) == CUDA_ERROR_INVALID_VALUE);
  pause_device();
  OK(cuLaunchKernel(function, 7, 1, 1, 32, 1, 1, 0, stream, parameters, nullptr));
  VIOLATES(cuModuleUnload(module), "in flight");
  resume_device();
  OK(cuStreamSynchronize(stream));
  OK(cuModuleUnload(module));
  standin_launch launch;
  standin_last_launch(&launch);
  EXPECT(std::strcmp(launch.name, "scale") == 0 && launch.grid[0] == 7);
}

void limits_and_faults_are_errors() {
  CUdeviceptr more;
  standin_set("STANDIN_MEMORY", "5000");
  EXPECT(cuMemAlloc(&more, 5000 - SIZE + 1) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemAlloc(&more, 5000 - SIZE));
  uint64_t before = standin_calls("cuCtxSynchronize");
  standin_set("STANDIN_FAIL", "cuCtxSynchronize:2:801");
  OK(cuCtxSynchronize());
  const char *name = nullptr;
  OK(cuGetErrorName(cuCtxSynchronize(), &name));
  EXPECT(std::strcmp(name, "CUDA_ERROR_NOT_SUPPORTED") == 0);
  OK(cuCtxSynchronize());
  EXPECT(standin_calls("cuCtxSynchronize") == before + 3);
}

void a_sticky_error_stops_the_context_until_its_last_release() {
  pinned[0] = 0;
  pause_device();
  OK(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(pinned), 9, 1, stream));
  OK(cuLaunchHostFunc(stream, [](void *) { EXPECT(!"a host function ran after an error"); }, nullptr));
  standin_set("STANDIN_FAIL", "cuEventRecord:1:700");
  EXPECT(cuEventRecord(event, stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
  resume_device();
  EXPECT(cuStreamSynchronize(stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
  usleep(5000);
  EXPECT(pinned[0] == 0);
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT(standin_live(nullptr) == 0 && standin_pinned_bytes() == 0);
  set_up();
}

}  // namespace

int main() {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  a_violation_aborts_by_default();
  set_up();
  the_host_cannot_touch_device_memory();
  a_forked_child_gets_errors();
  a_copy_reads_its_source_late();
  a_pageable_copy_is_refused_or_staged();
  ranges_are_checked();
  freed_objects_are_recognised();
  contexts_are_checked();
  a_wait_sees_only_an_earlier_record();
  the_legacy_stream_orders_only_blocking_streams();
  a_host_function_may_not_call_the_driver();
  a_capture_restricts_threads_by_its_mode_and_theirs();
  each_forbidden_call_has_its_code_and_invalidates_the_capture();
  captured_work_runs_at_each_launch_and_keeps_its_user_objects();
  a_contexts_event_stands_for_every_stream();
  events_measure_time_on_the_drivers_that_can();
  launches_are_checked_and_recorded();
  limits_and_faults_are_errors();
  nothing_is_freed_with_work_in_flight();
  a_sticky_error_stops_the_context_until_its_last_release();
  EXPECT(standin_violations() == violations_expected);
  std::puts("every violation above was provoked, and each was caught");
}
