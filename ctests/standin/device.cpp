// Starting the driver, and what it says about its devices.
#include <cstdio>
#include <cstring>

#include "context.h"

using namespace standin;

namespace {

int attribute_value(const Settings &settings, CUdevice_attribute attribute, CUdevice ordinal) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return static_cast<int>(settings.arch / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return static_cast<int>(settings.arch % 10);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return 96 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 4;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return 2;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return ordinal + 1;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
      return 1;
    default:
      return 0;
  }
}

}  // namespace

CUresult cuInit(unsigned flags) {
  auto start = [&](ApiCall &call) {
    State &state = call.state;
    call.require(flags == 0, "flags must be 0");
    if (state.forked) call.fail(CUDA_ERROR_NOT_INITIALIZED);
    if (state.initialized) return;
    if (state.settings.devices == 0) call.fail(CUDA_ERROR_NO_DEVICE);
    for (int ordinal = 0; static_cast<uint64_t>(ordinal) < state.settings.devices; ++ordinal) {
      Context &context = state.contexts[state.new_handle<CUcontext>()];
      context.device = ordinal;
      context.primary = true;
      state.devices.push_back({&context, 0});
    }
    state.initialized = true;
  };
  return entry(__func__, start, false);
}

CUresult cuDriverGetVersion(int *version) {
  auto read = [&](ApiCall &call) { call.out(version) = static_cast<int>(call.state.settings.driver_version); };
  return entry(__func__, read, false);
}

// NVRTC calls this without checking that the driver has it.
CUresult cuGetExportTable(const void **table, const CUuuid *) {
  if (table) *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetCount(int *count) {
  return entry(__func__, [&](ApiCall &call) { call.out(count) = static_cast<int>(call.state.devices.size()); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(ordinal);
    call.out(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(device);
    call.require(size > 0, "the buffer is empty");
    std::snprintf(&call.out(name), size, "Stand-in GPU %d", device);
  });
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(device);
    call.require(size > 0, "the buffer is empty");
    std::snprintf(&call.out(id), size, "0000:%02X:00.0", device + 1);
  });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(device);
    std::memset(call.out(uuid).bytes, device + 1, sizeof uuid->bytes);
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(device);
    call.out(bytes) = call.state.settings.memory;
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(device);
    if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX) call.fail(CUDA_ERROR_INVALID_VALUE);
    call.out(value) = attribute_value(call.state.settings, attribute, device);
  });
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  return entry(__func__, [&](ApiCall &call) {
    call.device(device);
    call.device(peer);
    call.out(can) = device != peer;
  });
}
