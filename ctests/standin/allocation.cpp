#include "allocation.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "stream.h"

namespace standin {
namespace {

// CUDA promises this alignment and no more, so device addresses have exactly this much.
constexpr size_t ALIGNMENT = 256;
constexpr size_t QUARANTINED_REGIONS = 1024;
// Fresh memory is not zero. Marking only its start keeps large allocations cheap.
constexpr size_t MARKED_BYTES = 1 << 20;

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void *page_of(uintptr_t address) { return reinterpret_cast<void *>(address & ~(page_size() - 1)); }

// Leaves room for the alignment offset, and a gap before the next region.
size_t mapped_size(size_t size) { return size + 2 * ALIGNMENT; }

void *map(void *at, size_t size, int protection) {
  return mmap(at, mapped_size(size), protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1,
              0);
}

uintptr_t map_or_fail(ApiCall &call, size_t size, int protection) {
  void *pages = size > SIZE_MAX / 2 ? MAP_FAILED : map(nullptr, size, protection);
  if (pages == MAP_FAILED) call.fail(CUDA_ERROR_OUT_OF_MEMORY);
  return reinterpret_cast<uintptr_t>(pages);
}

bool is_mapped(uintptr_t address, size_t size) {
  return msync(page_of(address), size + address % page_size(), MS_ASYNC) == 0;
}

uint64_t &counter(const Region &region) {
  return region.kind == Region::DEVICE ? state().devices[region.context->device].used_bytes : state().pinned_bytes;
}

void check_room(ApiCall &call, size_t size, uint64_t used, uint64_t limit) {
  call.require(size > 0, "the size is 0");
  if (used > limit || size > limit - used) call.fail(CUDA_ERROR_OUT_OF_MEMORY);
}

Region &add(Context &context, Region::Kind kind, uintptr_t address, size_t size, unsigned flags) {
  Region &region = *(state().regions[address] = std::make_shared<Region>());
  region.context = &context;
  region.kind = kind;
  region.address = address;
  region.size = size;
  region.flags = flags;
  region.id = state().next_id++;
  counter(region) += size;
  return region;
}

void release(const std::shared_ptr<Region> &region) {
  State &state = standin::state();
  counter(*region) -= region->size;
  if (region->kind == Region::REGISTERED) {
    state.regions.erase(region->address);
    return;
  }
  region->freed = true;
  region->storage.reset();
  if (region->kind == Region::HOST) map(page_of(region->address), region->size, PROT_NONE);
  state.quarantine.push_back(region);
  if (state.quarantine.size() <= QUARANTINED_REGIONS) return;
  const Region &oldest = *state.quarantine.front();
  munmap(page_of(oldest.address), mapped_size(oldest.size));
  state.regions.erase(oldest.address);
  state.quarantine.pop_front();
}

void free_region(ApiCall &call, uintptr_t address, Region::Kind kind) {
  current_context(call);
  auto region = region_at(address);
  if (!region || region->address != address || region->kind != kind) {
    call.violate(kind == Region::REGISTERED ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE,
                 "the pointer is not the start of memory that this call frees");
  }
  call.require(!region->freed, "the memory is freed twice");
  call.require(region->uses == 0, "the memory is freed with work on it in flight");
  call.require(kind != Region::REGISTERED || is_mapped(address, region->size),
               "the memory was unmapped while it was registered");
  release(region);
  synchronize_implicitly(call);
}

void *allocate_host(ApiCall &call, size_t size, unsigned flags) {
  Context &context = current_context(call);
  check_room(call, size, call.state.pinned_bytes, call.state.settings.pinned_limit);
  uintptr_t address = map_or_fail(call, size, PROT_READ | PROT_WRITE);
  void *data = reinterpret_cast<void *>(address);
  // A forked child must not count on the driver's memory.
  madvise(data, mapped_size(size), MADV_DONTFORK);
  std::memset(data, 0xa5, std::min(size, MARKED_BYTES));
  add(context, Region::HOST, address, size, flags);
  return data;
}

}  // namespace

std::shared_ptr<Region> region_at(uintptr_t address) {
  auto after = state().regions.upper_bound(address);
  if (after == state().regions.begin()) return nullptr;
  auto &region = std::prev(after)->second;
  return address - region->address < region->size ? region : nullptr;
}

bool overlaps_region(uintptr_t address, size_t size) {
  auto after = state().regions.upper_bound(address);
  return region_at(address) || (after != state().regions.end() && after->first - address < size);
}

void free_all_memory(const Context &context) {
  std::vector<std::shared_ptr<Region>> owned;
  for (auto &[address, region] : state().regions) {
    if (region->context == &context && !region->freed) owned.push_back(region);
  }
  for (auto &region : owned) release(region);
}

}  // namespace standin

using namespace standin;

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return entry(__func__, [&](ApiCall &call) {
    uint64_t used = call.device(current_context(call).device).used_bytes;
    uint64_t memory = call.state.settings.memory;
    call.out(free) = memory - std::min(used, memory);
    call.out(total) = memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = current_context(call);
    CUdeviceptr &address = call.out(pointer);
    check_room(call, size, call.device(context.device).used_bytes, call.state.settings.memory);
    std::unique_ptr<char[]> storage(new char[size]);
    std::memset(storage.get(), 0xa5, std::min(size, MARKED_BYTES));
    address = map_or_fail(call, size, PROT_NONE) + ALIGNMENT;
    add(context, Region::DEVICE, address, size, 0).storage = std::move(storage);
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return entry(__func__, [&](ApiCall &call) { free_region(call, pointer, Region::DEVICE); });
}

CUresult cuMemAllocHost(void **pointer, size_t size) {
  return entry(__func__, [&](ApiCall &call) { call.out(pointer) = allocate_host(call, size, 0); });
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    constexpr unsigned KNOWN = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    call.require((flags & ~KNOWN) == 0, "unknown flags");
    call.out(pointer) = allocate_host(call, size, flags);
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return entry(__func__, [&](ApiCall &call) { free_region(call, reinterpret_cast<uintptr_t>(pointer), Region::HOST); });
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = current_context(call);
    auto address = reinterpret_cast<uintptr_t>(pointer);
    if (flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP)) call.fail(CUDA_ERROR_NOT_SUPPORTED);
    if (auto region = region_at(address); region && region->kind != Region::REGISTERED) {
      call.fail(CUDA_ERROR_INVALID_VALUE);
    }
    if (overlaps_region(address, size)) call.fail(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    check_room(call, size, call.state.pinned_bytes, call.state.settings.pinned_limit);
    if (!is_mapped(address, size)) call.fail(CUDA_ERROR_INVALID_VALUE);
    add(context, Region::REGISTERED, address, size, flags);
  });
}

CUresult cuMemHostUnregister(void *pointer) {
  return entry(__func__,
               [&](ApiCall &call) { free_region(call, reinterpret_cast<uintptr_t>(pointer), Region::REGISTERED); });
}
