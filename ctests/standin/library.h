// What the driver provides to a stand-in for a library that is built on it, such as cuBLAS.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>
#include <vector>

namespace standin {

// One call of the library. A method that fails does not return.
class LibraryCall {
 public:
  virtual CUcontext current_context() = 0;
  virtual void require(bool condition, const std::string &otherwise) = 0;
  // Checks a range of the current context's device memory, and gives its bytes, which the next work keeps in use.
  virtual char *borrow(const std::string &role, const void *address, size_t size) = 0;
  virtual void submit(CUstream stream, std::function<void()> work) = 0;
  virtual void synchronize() = 0;

 protected:
  ~LibraryCall() = default;
};

}  // namespace standin

// Runs the body as an entry point of the driver: it is counted, and STANDIN_FAIL can name it.
extern "C" CUresult standin_library_call(const char *function, const std::function<void(standin::LibraryCall &)> &body);
