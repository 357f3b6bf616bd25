// Small kernels, compiled by the real NVRTC. The stand-in gets their PTX and interprets it; a card runs its cubin.
#pragma once

#include <array>
#include <stoker.hpp>
#include <vector>

#include "gpu.hpp"

// Compiles the code for the host, and keeps its text for the device.
#define ON_BOTH(name, ...) \
  __VA_ARGS__              \
  static const std::string name = #__VA_ARGS__;

namespace gpu {

// An allocation to itself, so that its bounds are exact. It lasts as long as the case's process.
template <class T> struct Array {
  explicit Array(const std::vector<T> &values) : size(values.size()) {
    CU(cuMemAlloc, &address, size * sizeof(T));
    CU(cuMemcpyHtoD, address, values.data(), size * sizeof(T));
  }

  explicit Array(size_t count) : Array(std::vector<T>(count)) {}

  std::vector<T> read() const {
    std::vector<T> values(size);
    CU(cuMemcpyDtoH, values.data(), address, size * sizeof(T));
    return values;
  }

  // First, so that an Array serves as a kernel's pointer argument.
  CUdeviceptr address = 0;
  size_t size;
};

struct Shape {
  std::array<unsigned, 2> blocks, threads;
  unsigned shared_bytes = 0;
};

inline Shape line(size_t blocks, size_t threads, unsigned shared_bytes = 0) {
  return {{static_cast<unsigned>(blocks), 1}, {static_cast<unsigned>(threads), 1}, shared_bytes};
}

template <class... Arguments> CUresult launch(CUfunction function, Shape shape, const Arguments &...arguments) {
  void *list[] = {const_cast<Arguments *>(&arguments)..., nullptr};
  auto [blocks, threads, shared_bytes] = shape;
  CU(cuLaunchKernel, function, blocks[0], blocks[1], 1, threads[0], threads[1], 1, shared_bytes, nullptr, list, nullptr);
  return GPU_FIND(cuCtxSynchronize)();
}

// In the source, KERNEL opens a kernel, and INDEX is a thread's place in a line of blocks.
class Program {
 public:
  explicit Program(const std::string &source) {
    // On a card's machine this folder is absent, and the toolkit's own NVRTC is found.
    setenv("STOKER_LIBRARY_PATH", CHECKOUT "/target/tools/cuda-nvrtc", 0);
    if (is_standin()) STANDIN(set, "STANDIN_ARCH", "250");
    use_device(0);
    stoker::CompileOptions options;
    options.device = "gpu0", options.args = {"-default-device"};
    options.source = "#define KERNEL extern \"C\" __global__ void\n"
                     "#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)\n" + source;
    module_ = stoker::Module(options);
  }

  CUfunction operator[](const std::string &name) const { return module_.symbol<CUfunc_st>(name.c_str()); }

  template <class... Arguments> void run(const std::string &name, Shape shape, const Arguments &...arguments) const {
    check(launch((*this)[name], shape, arguments...), name.c_str(), __FILE__, __LINE__);
  }

  stoker::Kernel kernel(const std::string &name) const { return module_.kernel(name.c_str()); }

  // Whether a case reaches the instruction that it is meant for. A card's cubin cannot tell.
  bool uses(const char *opcode) const { return !is_standin() || module_.image().find(opcode) != std::string::npos; }

 private:
  stoker::Module module_;
};

}  // namespace gpu
