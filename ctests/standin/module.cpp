// Modules and launches. A launch is checked, recorded and takes its turn on the stream, where PTX runs and a cubin
// does nothing.
#include <algorithm>
#include <cstdio>

#include "image.h"
#include "kernel.h"
#include "stream.h"

using namespace standin;

namespace {

constexpr unsigned MAX_THREADS = 1024;
constexpr int DEFAULT_SHARED_BYTES = 48 << 10;
constexpr int MAX_SHARED_BYTES = 96 << 10;

CUmodule load(ApiCall &call, const void *image) {
  auto module = std::make_shared<Module>();
  module->context = &current_context(call);
  call.require(image, "the image is NULL");
  synchronize_implicitly(call);
  for (auto &[name, kernel] : read_entries(call, image)) {
    auto function = call.state.new_handle<CUfunction>();
    module->entries[name] = function;
    int dynamic_shared_bytes = DEFAULT_SHARED_BYTES - static_cast<int>(kernel.shared_bytes);
    call.state.functions[function] = {module, name, kernel, dynamic_shared_bytes};
  }
  auto handle = call.state.new_handle<CUmodule>();
  call.state.modules[handle] = module;
  return handle;
}

Function &find_function(ApiCall &call, CUfunction handle) {
  return call.find(call.state.functions, handle, "function");
}

unsigned max_threads(const Function &function) { return std::min<uint64_t>(MAX_THREADS, function.kernel.max_threads); }

bool fits(const standin_launch &launch, const Function &function) {
  const uint32_t max_grid[] = {INT32_MAX, 65535, 65535};
  const uint32_t max_block[] = {MAX_THREADS, MAX_THREADS, 64};
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] == 0 || launch.grid[axis] > max_grid[axis]) return false;
    if (launch.block[axis] == 0 || launch.block[axis] > max_block[axis]) return false;
  }
  return launch.block[0] * launch.block[1] * launch.block[2] <= max_threads(function) &&
         launch.shared_bytes <= static_cast<uint32_t>(function.max_dynamic_shared_bytes);
}

}  // namespace

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
  return entry(__func__, [&](ApiCall &call) { call.out(handle) = load(call, image); });
}

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned, CUjit_option *, void **) {
  return entry(__func__, [&](ApiCall &call) { call.out(handle) = load(call, image); });
}

CUresult cuModuleUnload(CUmodule handle) {
  return entry(__func__, [&](ApiCall &call) {
    auto module = call.find(call.state.modules, handle, "module");
    call.require(module->context == &current_context(call), "the module belongs to another context");
    call.require(module->uses == 0, "the module is unloaded with a launch in flight");
    for (auto &[name, function] : module->entries) call.state.functions.erase(function);
    module->freed = true;
    call.state.modules.erase(handle);
    synchronize_implicitly(call);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    call.require(name, "the name is NULL");
    auto &entries = call.find(call.state.modules, handle, "module")->entries;
    auto found = entries.find(name);
    if (found == entries.end()) call.fail(CUDA_ERROR_NOT_FOUND);
    call.out(function) = found->second;
  });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    const Function &function = find_function(call, handle);
    call.out(value) = 0;
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = max_threads(function);
    if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) *value = function.kernel.shared_bytes;
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) *value = function.max_dynamic_shared_bytes;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    Function &function = find_function(call, handle);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    if (value < 0 || value + function.kernel.shared_bytes > MAX_SHARED_BYTES) call.fail(CUDA_ERROR_INVALID_VALUE);
    function.max_dynamic_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream_handle,
                        void **parameters, void **extra) {
  return entry(__func__, [&](ApiCall &call) {
    auto stream = stream_for_work(call, stream_handle);
    const Function &function = find_function(call, handle);
    if (function.module->context != stream->context) {
      call.violate(CUDA_ERROR_INVALID_HANDLE, "the function and the stream belong to different contexts");
    }
    call.require(!parameters || !extra, "parameters are given in two ways");
    standin_launch launch{{}, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes};
    if (!fits(launch, function)) call.fail(CUDA_ERROR_INVALID_VALUE);
    auto run = function.kernel.code ? prepare_kernel(call, function, launch, parameters, extra) : nullptr;
    std::snprintf(launch.name, sizeof launch.name, "%s", function.name.c_str());
    call.state.last_launch = launch;
    submit(stream, {Work::DEVICE, {}, {function.module}, std::move(run)});
  });
}
