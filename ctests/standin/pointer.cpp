// What the driver says about an address. Asking about one that it does not know is no violation.
#include "allocation.h"

using namespace standin;

namespace {

std::shared_ptr<Region> live_region(CUdeviceptr address) {
  auto region = region_at(address);
  return region && !region->freed ? region : nullptr;
}

std::shared_ptr<Region> known_region(ApiCall &call, CUdeviceptr address) {
  auto region = live_region(address);
  if (!region) call.fail(CUDA_ERROR_INVALID_VALUE);
  return region;
}

std::shared_ptr<Region> pinned_region(ApiCall &call, void *pointer) {
  current_context(call);
  auto region = known_region(call, reinterpret_cast<CUdeviceptr>(pointer));
  if (region->kind == Region::DEVICE) call.fail(CUDA_ERROR_INVALID_VALUE);
  return region;
}

template <class T>
void put(ApiCall &call, void *data, T value) {
  call.out(static_cast<T *>(data)) = value;
}

// Without a region, every attribute takes its null value.
void describe(ApiCall &call, const Region *region, CUdeviceptr address, CUpointer_attribute attribute, void *data) {
  bool on_host = region && region->kind != Region::DEVICE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put<CUcontext>(call, data, region ? handle_of(*region->context) : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put<unsigned>(call, data, !region ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put<CUdeviceptr>(call, data, region ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put<CUdeviceptr>(call, data, on_host ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put<unsigned long long>(call, data, region ? region->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put<unsigned>(call, data, 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put<int>(call, data, region ? region->context->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put<CUdeviceptr>(call, data, region ? region->address : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put<size_t>(call, data, region ? region->size : 0);
    default:
      call.violate(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks attribute " + std::to_string(attribute));
  }
}

}  // namespace

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
  return entry(__func__, [&](ApiCall &call) {
    auto region = known_region(call, address);
    if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && region->kind == Region::DEVICE) {
      call.fail(CUDA_ERROR_INVALID_VALUE);
    }
    describe(call, region.get(), address, attribute, data);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(attributes && data, "an array is NULL");
    for (unsigned i = 0; i < count; ++i) describe(call, live_region(address).get(), address, attributes[i], data[i]);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    auto region = live_region(address);
    if (!region) call.fail(CUDA_ERROR_NOT_FOUND);
    if (base) *base = region->address;
    if (size) *size = region->size;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(flags == 0, "flags must be 0");
    pinned_region(call, pointer);
    call.out(address) = reinterpret_cast<CUdeviceptr>(pointer);
  });
}

CUresult cuMemHostGetFlags(unsigned *flags, void *pointer) {
  return entry(__func__, [&](ApiCall &call) { call.out(flags) = pinned_region(call, pointer)->flags; });
}
