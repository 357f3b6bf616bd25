// Names and descriptions of error codes. CMake lists the codes from cuda.h.
#include <cuda.h>

namespace {

struct Error {
  int code;
  const char *name;
  const char *description;
};

constexpr Error ERRORS[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
#include "error_list.inc"
};

CUresult look_up(CUresult code, const char *Error::*field, const char **text) {
  if (!text) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const Error &error : ERRORS) {
    if (error.code == static_cast<int>(code)) *text = error.*field;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuGetErrorName(CUresult code, const char **name) { return look_up(code, &Error::name, name); }

CUresult cuGetErrorString(CUresult code, const char **text) { return look_up(code, &Error::description, text); }
