#include "context.h"

#include <utility>

#include "allocation.h"
#include "capture.h"
#include "stream.h"

namespace standin {
namespace {

// Never destroyed: a host may call the driver from the destructors of its own thread-local objects.
thread_local std::vector<CUcontext> &stack = *new std::vector<CUcontext>;

template <class Table, class Owner>
void erase_owned(Table &table, const Context &context, Owner owner) {
  for (auto item = table.begin(); item != table.end();) {
    item = owner(item->second) == &context ? table.erase(item) : std::next(item);
  }
}

// Destroys all that the context owns, as its last release does.
void tear_down(ApiCall &call, Context &context) {
  if (context.queued_device_work > 0 && !context.stopped) {
    call.violate(CUDA_ERROR_ILLEGAL_STATE, "the context still has work in flight");
  }
  synchronize(call, context);
  State &state = call.state;
  erase_owned(state.streams, context, [](auto &stream) { return stream->context; });
  erase_owned(state.events, context, [](auto &event) { return event.context; });
  erase_owned(state.functions, context, [](auto &function) { return function.module->context; });
  erase_owned(state.modules, context, [](auto &module) { return module->context; });
  for (auto &stream : std::exchange(context.streams, {})) retire(stream);
  free_all_memory(context);
  context.legacy.reset();
  context.per_thread.clear();
  context.peers.clear();
  context.stopped = false;
  context.error = CUDA_SUCCESS;
}

void create(ApiCall &call, CUcontext &handle, unsigned flags, CUdevice device) {
  call.device(device);
  handle = call.state.new_handle<CUcontext>();
  Context &context = call.state.contexts[handle];
  context.device = device;
  context.flags = flags;
  context.references = 1;
  stack.push_back(handle);
}

Context &probe_current(ApiCall &call) {
  if (stack.empty()) call.fail(CUDA_ERROR_INVALID_CONTEXT);
  return live_context(call, stack.back());
}

void wait_for(ApiCall &call, Context &context) {
  check_not_capturing(call, context);
  count_spin(context);
  ++call.state.counts["context_wait"];
  synchronize(call, context);
  report_error(call, context);
}

}  // namespace

Context &current_context(ApiCall &call) {
  if (stack.empty()) call.violate(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  Context &context = live_context(call, stack.back());
  report_error(call, context);
  return context;
}

bool has_current_context() { return !stack.empty(); }

Context &live_context(ApiCall &call, CUcontext handle) {
  Context &context = call.find(call.state.contexts, handle, "context");
  if (context.references == 0) call.violate(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released");
  return context;
}

CUcontext handle_of(const Context &context) {
  for (auto &[handle, candidate] : state().contexts) {
    if (&candidate == &context) return handle;
  }
  return nullptr;
}

void report_error(ApiCall &call, const Context &context) {
  if (context.error != CUDA_SUCCESS) call.fail(context.error);
}

void break_context(Lock &lock, Context &context, CUresult error) {
  context.stopped = true;
  state().changed.wait(lock, [&] { return context.running_device_work == 0; });
  context.error = error;
  state().changed.notify_all();
}

void break_current_context(ApiCall &call, CUresult error) {
  if (!stack.empty()) break_context(call.lock, live_context(call, stack.back()), error);
}

}  // namespace standin

using namespace standin;

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = *call.device(device).primary;
    call.out(handle) = handle_of(context);
    ++context.references;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = *call.device(device).primary;
    if (context.references == 0) call.violate(CUDA_ERROR_INVALID_CONTEXT, "released more often than retained");
    if (context.references == 1) tear_down(call, context);
    --context.references;
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return entry(__func__, [&](ApiCall &call) { tear_down(call, *call.device(device).primary); });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) { call.device(device).primary->flags = flags; });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = *call.device(device).primary;
    call.out(flags) = context.flags;
    call.out(active) = context.references > 0;
  });
}

extern "C" CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) { create(call, call.out(handle), flags, device); });
}

CUresult cuCtxCreate(CUcontext *handle, CUctxCreateParams *, unsigned flags, CUdevice device) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(12050);
    create(call, call.out(handle), flags, device);
  });
}

CUresult cuCtxDestroy(CUcontext handle) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = live_context(call, handle);
    if (context.primary) call.violate(CUDA_ERROR_INVALID_CONTEXT, "a primary context is released, not destroyed");
    tear_down(call, context);
    context.references = 0;
    if (!stack.empty() && stack.back() == handle) stack.pop_back();
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return entry(__func__, [&](ApiCall &call) {
    live_context(call, handle);
    stack.push_back(handle);
  });
}

CUresult cuCtxPopCurrent(CUcontext *handle) {
  return entry(__func__, [&](ApiCall &call) {
    if (stack.empty()) call.violate(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (handle) *handle = stack.back();
    stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return entry(__func__, [&](ApiCall &call) {
    if (handle) live_context(call, handle);
    if (!stack.empty()) stack.pop_back();
    if (handle) stack.push_back(handle);
  });
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
  return entry(__func__, [&](ApiCall &call) { call.out(handle) = stack.empty() ? nullptr : stack.back(); });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return entry(__func__, [&](ApiCall &call) { call.out(device) = probe_current(call).device; });
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext handle) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(13000);
    call.out(device) = (handle ? live_context(call, handle) : probe_current(call)).device;
  });
}

CUresult cuCtxGetFlags(unsigned *flags) {
  return entry(__func__, [&](ApiCall &call) { call.out(flags) = probe_current(call).flags; });
}

CUresult cuCtxSynchronize() {
  return entry(__func__, [&](ApiCall &call) { wait_for(call, current_context(call)); });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(13000);
    wait_for(call, handle ? live_context(call, handle) : current_context(call));
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = current_context(call);
    Context &peer = live_context(call, handle);
    call.require(flags == 0, "flags must be 0");
    if (&peer == &context) call.violate(CUDA_ERROR_INVALID_CONTEXT, "the peer is the current context");
    if (!context.peers.insert(&peer).second) call.fail(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext handle) {
  return entry(__func__, [&](ApiCall &call) {
    if (!current_context(call).peers.erase(&live_context(call, handle))) call.fail(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
}
