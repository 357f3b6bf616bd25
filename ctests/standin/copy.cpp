// Copies and fills. Each returns as early, and touches memory as late, as CUDA allows: even a call without "Async" in
// its name may return before its work on the device has ended.
#include <algorithm>
#include <cstring>
#include <optional>

#include "allocation.h"
#include "stream.h"

using namespace standin;

namespace {

enum Location { HOST, DEVICE, ANYWHERE };

struct Operand {
  Operand(CUdeviceptr address, Location location) : address(address), location(location) {}
  Operand(const void *pointer) : address(reinterpret_cast<uintptr_t>(pointer)), location(HOST) {}

  uintptr_t address;
  Location location;
};

// A checked range. Without a region it is pageable host memory.
struct Span {
  std::shared_ptr<Region> region;
  char *bytes;

  bool on_device() const { return region && region->kind == Region::DEVICE; }
  bool on(const Context &context) const { return on_device() && region->context->device == context.device; }

  bool pageable(const Context &context) const {
    if (!region) return true;
    return region->kind == Region::REGISTERED && region->context != &context &&
           !(region->flags & CU_MEMHOSTREGISTER_PORTABLE);
  }
};

// The stream of an asynchronous call; none for a synchronous one.
using Queue = std::optional<CUstream>;

Span check(ApiCall &call, const std::string &role, Operand operand, size_t size) {
  auto refuse = [&](const std::string &why) { call.violate(CUDA_ERROR_INVALID_VALUE, "the " + role + " " + why); };
  Span span{region_at(operand.address), reinterpret_cast<char *>(operand.address)};
  if (!operand.address) refuse("is NULL");
  if (span.region && span.region->freed) refuse("is used after it was freed");
  if (operand.location == DEVICE && !span.on_device()) refuse("is not device memory");
  if (operand.location == HOST && span.on_device()) refuse("is not host memory");
  if (!span.region) {
    if (overlaps_region(operand.address, size)) refuse("is only partly pinned");
    return span;
  }
  size_t offset = operand.address - span.region->address;
  if (size > span.region->size - offset) {
    refuse("is out of bounds: " + std::to_string(size) + " bytes at offset " + std::to_string(offset) + " of " +
           std::to_string(span.region->size));
  }
  if (span.on_device()) span.bytes = span.region->storage.get() + offset;
  return span;
}

Work device_work(std::initializer_list<Span> spans, std::function<void(CUresult)> run) {
  Work work{Work::DEVICE, {}, {}, std::move(run)};
  for (const Span &span : spans) {
    if (span.region) work.uses.push_back(span.region);
  }
  return work;
}

void copy(ApiCall &call, Operand destination, Operand source, size_t size, Queue queue) {
  auto stream = stream_for_work(call, queue.value_or(nullptr));
  if (size == 0) return;
  const Context &context = *stream->context;
  Span to = check(call, "destination", destination, size);
  Span from = check(call, "source", source, size);
  call.require(to.bytes + size <= from.bytes || from.bytes + size <= to.bytes, "the two ranges overlap");
  call.require(to.on(context) || from.on(context) || (!to.on_device() && !from.on_device()),
               "the device memory is on another device than the stream");
  call.require(!queue || call.state.settings.allow_pageable || (!to.pageable(context) && !from.pageable(context)),
               "an asynchronous copy uses host memory that is not pinned");

  if (to.on_device() && from.pageable(context) && !stream->capture) {
    // The driver stages pageable bytes, and returns before they have reached the device.
    auto staged = std::make_shared<std::vector<char>>(from.bytes, from.bytes + size);
    auto run = [bytes = to.bytes, staged](CUresult) { std::memcpy(bytes, staged->data(), staged->size()); };
    submit(stream, device_work({to}, run));
    return;
  }
  auto run = [to = to.bytes, from = from.bytes, size](CUresult) { std::memcpy(to, from, size); };
  Point end = submit(stream, device_work({to, from}, run));
  bool touches_host = !to.on_device() || !from.on_device();
  if (queue ? to.pageable(context) || from.pageable(context) : touches_host) synchronize(call, end);
}

void copy_peer(ApiCall &call, CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
               size_t size, Queue queue) {
  for (auto [address, handle] : {std::pair(to, to_context), std::pair(from, from_context)}) {
    auto region = region_at(address);
    call.require(!region || region->context == &live_context(call, handle), "memory is not in the context named");
  }
  copy(call, {to, DEVICE}, {from, DEVICE}, size, queue);
}

template <class T>
void fill(ApiCall &call, CUdeviceptr address, T value, size_t count, Queue queue) {
  auto stream = stream_for_work(call, queue.value_or(nullptr));
  if (count == 0) return;
  call.require(address % sizeof(T) == 0, "the destination is not aligned to its elements");
  call.require(count <= SIZE_MAX / sizeof(T), "the size overflows");
  Span to = check(call, "destination", {address, ANYWHERE}, count * sizeof(T));
  call.require(!to.pageable(*stream->context), "the destination is neither device memory nor pinned");
  call.require(!to.on_device() || to.on(*stream->context), "the device memory is on another device than the stream");
  auto run = [first = reinterpret_cast<T *>(to.bytes), count, value](CUresult) { std::fill_n(first, count, value); };
  Point end = submit(stream, device_work({to}, run));
  if (!queue && !to.on_device()) synchronize(call, end);
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return entry(__func__, [&](ApiCall &call) { copy(call, {to, ANYWHERE}, {from, ANYWHERE}, size, {}); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { copy(call, {to, ANYWHERE}, {from, ANYWHERE}, size, stream); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return entry(__func__, [&](ApiCall &call) { copy(call, {to, DEVICE}, from, size, {}); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { copy(call, {to, DEVICE}, from, size, stream); });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return entry(__func__, [&](ApiCall &call) { copy(call, to, {from, DEVICE}, size, {}); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { copy(call, to, {from, DEVICE}, size, stream); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return entry(__func__, [&](ApiCall &call) { copy(call, {to, DEVICE}, {from, DEVICE}, size, {}); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { copy(call, {to, DEVICE}, {from, DEVICE}, size, stream); });
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size) {
  return entry(__func__, [&](ApiCall &call) { copy_peer(call, to, to_context, from, from_context, size, {}); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                           size_t size, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { copy_peer(call, to, to_context, from, from_context, size, stream); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return entry(__func__, [&](ApiCall &call) { fill(call, to, value, count, {}); });
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return entry(__func__, [&](ApiCall &call) { fill(call, to, value, count, {}); });
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return entry(__func__, [&](ApiCall &call) { fill(call, to, value, count, {}); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { fill(call, to, value, count, stream); });
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { fill(call, to, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return entry(__func__, [&](ApiCall &call) { fill(call, to, value, count, stream); });
}
