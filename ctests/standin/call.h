// What every entry point does first, and the two ways in which it fails.
#pragma once

#include <new>

#include "state.h"

namespace standin {

// Set while a stream's thread runs a host function.
extern thread_local bool in_host_function;

// Prints and counts a violation, and aborts unless the settings say otherwise. The caller holds the lock.
void record_violation(const std::string &where, const std::string &what);

// Without these entry points a program can give nothing back, so the name `cu*` leaves them out.
bool serves_to_free(const std::string &name);

class ApiCall {
 public:
  explicit ApiCall(const char *function) : state(standin::state()), lock(state.mutex), function_(function) {}

  // Counts the call, refuses it where no call is allowed, and injects faults.
  void begin(bool needs_init);

  // An error that a correct program may meet.
  [[noreturn]] void fail(CUresult code) const { throw code; }

  // A mistake of the caller's, whether or not a real driver would notice it.
  [[noreturn]] void violate(CUresult code, const std::string &what);

  void require(bool condition, const char *what) {
    if (!condition) violate(CUDA_ERROR_INVALID_VALUE, what);
  }

  // For an entry point that older drivers do not export.
  void require_driver(uint64_t version);

  template <class T>
  T &out(T *pointer) {
    require(pointer, "an output pointer is NULL");
    return *pointer;
  }

  template <class Handle, class Object>
  Object &find(std::map<Handle, Object> &table, Handle handle, const char *kind) {
    auto found = table.find(handle);
    if (found == table.end()) violate(CUDA_ERROR_INVALID_HANDLE, std::string("unknown or destroyed ") + kind);
    return found->second;
  }

  Device &device(CUdevice ordinal);

  State &state;
  Lock lock;

 private:
  void inject_fault(const std::string &name);

  const char *function_;
};

template <class Body>
CUresult entry(const char *function, Body body, bool needs_init = true) {
  try {
    ApiCall call(function);
    call.begin(needs_init);
    body(call);
    return CUDA_SUCCESS;
  } catch (CUresult code) {
    return code;
  } catch (const std::bad_alloc &) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

}  // namespace standin
