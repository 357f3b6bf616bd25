// What a CUDA test needs to run both on a real card and on the stand-in. The driver is opened at the first call, so
// a process that makes none has not loaded it.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <string>

#include "check.h"
#include "standin/standin.h"

// The second step lets cuda.h turn a name into its versioned symbol first.
#define GPU_FIND(function) GPU_FIND_EXPANDED(function)
#define GPU_FIND_EXPANDED(function)                                                   \
  [] {                                                                                \
    static auto found = reinterpret_cast<decltype(&function)>(gpu::symbol(#function)); \
    if (!found) FAIL("libcuda.so.1 lacks %s", #function);                             \
    return found;                                                                     \
  }()

// CU(cuMemAlloc, &pointer, size) calls the driver, and fails the test unless that succeeds.
#define CU(function, ...) gpu::check(GPU_FIND(function)(__VA_ARGS__), #function, __FILE__, __LINE__)

// STANDIN(live, "event") calls standin_live.
#define STANDIN(function, ...) GPU_FIND(standin_##function)(__VA_ARGS__)

// Ends a case that needs faults or counts. The kit reports how many cases print this line.
#define ONLY_ON_STANDIN()                                  \
  do {                                                     \
    if (!gpu::is_standin()) {                              \
      printf("not run: %s needs the stand-in\n", __func__); \
      return;                                              \
    }                                                      \
  } while (0)

namespace gpu {

// Only a broken test waits this long.
constexpr int64_t DEADLINE_MS = 60000;

inline void *symbol(const char *name) {
  static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) FAIL("no CUDA driver: %s", dlerror());
  return dlsym(driver, name);
}

inline bool is_standin() { return symbol("standin_set") != nullptr; }

inline bool is_driver_loaded() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr; }

inline void check(CUresult result, const char *function, const char *file, int line) {
  if (result == CUDA_SUCCESS) return;
  const char *name = "unknown";
  GPU_FIND(cuGetErrorName)(result, &name);
  check_fail(file, line, "%s gave %d, %s", function, static_cast<int>(result), name);
}

inline int device_count() {
  int count = 0;
  CU(cuInit, 0);
  CU(cuDeviceGetCount, &count);
  return count;
}

// Makes a device's primary context current, as a host that uses CUDA's runtime has it.
inline CUcontext use_device(int ordinal) {
  CUdevice device;
  CUcontext context;
  CU(cuInit, 0);
  CU(cuDeviceGet, &device, ordinal);
  CU(cuDevicePrimaryCtxRetain, &context, device);
  CU(cuCtxSetCurrent, context);
  return context;
}

inline CUcontext current_context() {
  CUcontext context;
  CU(cuCtxGetCurrent, &context);
  return context;
}

inline CUstream new_stream() {
  CUstream stream;
  CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

inline CUdeviceptr address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// 0 for pageable memory.
inline unsigned memory_type(const void *pointer) {
  unsigned type = 0;
  void *answer = &type;
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  CU(cuPointerGetAttributes, 1, &question, &answer, address(pointer));
  return type;
}

// Makes the stream's later work late.
inline void delay(CUstream stream, uintptr_t microseconds) {
  auto sleep = [](void *length) { usleep(static_cast<useconds_t>(reinterpret_cast<uintptr_t>(length))); };
  CU(cuLaunchHostFunc, stream, sleep, reinterpret_cast<void *>(microseconds));
}

// Holds back a stream's later work until it is opened. A real driver may run one host function at a time, and may
// wait for the whole device when it frees memory: use one gate at a time, and free nothing while it is closed.
class Gate {
 public:
  explicit Gate(CUstream stream) {
    auto wait = [](void *gate) {
      while (!static_cast<Gate *>(gate)->open_) usleep(100);
      static_cast<Gate *>(gate)->passed_ = true;
    };
    CU(cuLaunchHostFunc, stream, wait, this);
  }

  ~Gate() { open(); }

  void open() {
    open_ = true;
    while (!passed_) usleep(100);
  }

 private:
  std::atomic<bool> open_{false}, passed_{false};
};

template <class Condition> bool eventually(Condition holds) {
  for (int64_t end = check_now_ms() + DEADLINE_MS; !holds(); check_sleep_ms(1)) {
    if (check_now_ms() > end) return false;
  }
  return true;
}

// The folder of this program, where its companions are, in the build tree and in the kit alike.
inline std::string program_folder() {
  char path[4096] = {};
  CHECK(readlink("/proc/self/exe", path, sizeof path - 1) > 0);
  return std::string(path, strrchr(path, '/'));
}

}  // namespace gpu
