#include "call.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "capture.h"
#include "context.h"

namespace standin {
namespace {

// The errors after which cuda.h says that the context can no longer be used.
bool is_sticky(CUresult code) {
  return code == CUDA_ERROR_ILLEGAL_ADDRESS || code == CUDA_ERROR_LAUNCH_TIMEOUT || code == CUDA_ERROR_ASSERT ||
         (code >= CUDA_ERROR_HARDWARE_STACK_ERROR && code <= CUDA_ERROR_LAUNCH_FAILED);
}

// Made at load time, so that a fork cannot catch another thread half-way through making it. Never destroyed, as
// streams may still run at exit.
State *const STATE = [] {
  pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); },
                 [] {
                   state().forked = state().initialized;
                   state().mutex.unlock();
                 });
  return new State;
}();

}  // namespace

bool serves_to_free(const std::string &name) {
  for (auto part : {"Free", "Destroy", "Unload", "Unregister", "Release", "Current", "CaptureMode", "GetError",
                    "CtxSynchronize", "StreamSynchronize", "CtxRecordEvent", "IsCapturing"}) {
    if (name.find(part) != std::string::npos) return true;
  }
  return false;
}

thread_local bool in_host_function = false;

State &state() { return *STATE; }

void ApiCall::begin(bool needs_init) {
  std::string name = unversioned(function_);
  ++state.calls[name];
  if (in_host_function) violate(CUDA_ERROR_NOT_PERMITTED, "called from a host function");
  if (needs_init && (state.forked || !state.initialized)) fail(CUDA_ERROR_NOT_INITIALIZED);
  check_against_captures(*this, name);
  inject_fault(name);
}

void ApiCall::inject_fault(const std::string &name) {
  auto &faults = state.settings.faults;
  for (auto fault = faults.begin(); fault != faults.end(); ++fault) {
    if (fault->function == "cu*" ? serves_to_free(name) : fault->function != name) continue;
    if (fault->skip > 0) {
      --fault->skip;
      continue;
    }
    ++state.injected;
    state.last_injected = name;
    CUresult code = fault->code;
    if (!fault->lasting) faults.erase(fault);
    if (is_sticky(code)) break_current_context(*this, code);
    fail(code);
  }
}

void record_violation(const std::string &where, const std::string &what) {
  State &state = standin::state();
  ++state.violations;
  state.last_violation = where + ": " + what;
  dprintf(STDERR_FILENO, "stand-in CUDA driver: VIOLATION in %s\n", state.last_violation.c_str());
  if (state.settings.abort_on_violation) std::abort();
}

void ApiCall::violate(CUresult code, const std::string &what) {
  record_violation(function_, what);
  fail(code);
}

void ApiCall::require_driver(uint64_t version) {
  if (state.settings.driver_version < version) {
    violate(CUDA_ERROR_NOT_SUPPORTED, "drivers before " + std::to_string(version) + " lack this entry point");
  }
}

Device &ApiCall::device(CUdevice ordinal) {
  if (ordinal < 0 || static_cast<size_t>(ordinal) >= state.devices.size()) fail(CUDA_ERROR_INVALID_DEVICE);
  return state.devices[ordinal];
}

}  // namespace standin
