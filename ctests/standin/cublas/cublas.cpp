// A stand-in libcublas.so.13: handles, and column-major matrix products on the stand-in driver's streams.
#include "cublas.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>

#include "library.h"

using standin::LibraryCall;

namespace {

constexpr int VERSION = 130000;

struct Handle {
  CUcontext context;
  CUstream stream = nullptr;
  bool scalars_on_device = false;
  bool tf32 = false;
};

// The driver's lock guards both. Handles are never reused, and the table outlives the host's exit handlers.
auto &handles = *new std::map<cublasHandle_t, Handle>;
uintptr_t handles_made = 0;

cublasStatus_t status_of(CUresult code) {
  if (code == CUDA_SUCCESS) return CUBLAS_STATUS_SUCCESS;
  if (code == CUDA_ERROR_OUT_OF_MEMORY) return CUBLAS_STATUS_ALLOC_FAILED;
  if (code == CUDA_ERROR_INVALID_VALUE) return CUBLAS_STATUS_INVALID_VALUE;
  if (code == CUDA_ERROR_NOT_INITIALIZED || code == CUDA_ERROR_INVALID_CONTEXT) return CUBLAS_STATUS_NOT_INITIALIZED;
  return CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t with_handle(const char *function, cublasHandle_t handle,
                           const std::function<void(LibraryCall &, Handle &)> &body) {
  bool known = true;
  CUresult code = standin_library_call(function, [&](LibraryCall &call) {
    call.require(known = handles.count(handle), "unknown or destroyed cuBLAS handle");
    call.require(handles.at(handle).context == call.current_context(), "the handle belongs to another context");
    body(call, handles.at(handle));
  });
  return known ? status_of(code) : CUBLAS_STATUS_NOT_INITIALIZED;
}

// A batch of matrices. Its rows and columns are those that the product sees, after any transposition.
template <class T>
struct Matrices {
  const char *name;
  cublasOperation_t operation;
  int rows, columns;
  T *data;
  int leading;
  long long stride;

  int stored_rows() const { return operation == CUBLAS_OP_N ? rows : columns; }
  int stored_columns() const { return operation == CUBLAS_OP_N ? columns : rows; }

  T &at(int64_t batch, int64_t row, int64_t column) const {
    return data[batch * stride + (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading)];
  }

  void check(LibraryCall &call) const {
    call.require(operation <= CUBLAS_OP_C, std::string("unknown operation on ") + name);
    int least = std::max(1, stored_rows());
    call.require(leading >= least, std::string("the leading dimension of ") + name + " is " + std::to_string(leading) +
                                       ", and must be at least " + std::to_string(least));
  }

  // Swaps the device's address for the host's, and gives the bytes that the batch spans.
  std::pair<const char *, const char *> borrow(LibraryCall &call, int batches) {
    call.require(reinterpret_cast<uintptr_t>(data) % sizeof(T) == 0, std::string(name) + " is misaligned");
    __int128 last = static_cast<__int128>(stride) * (batches - 1), before = last < 0 ? -last : 0;
    __int128 span = (last < 0 ? -last : last) + int64_t{leading} * (stored_columns() - 1) + stored_rows();
    call.require(span < INT64_MAX / 16, std::string(name) + " is out of bounds");
    auto size = static_cast<size_t>(span) * sizeof(T), skipped = static_cast<size_t>(before) * sizeof(T);
    char *bytes = call.borrow(name, reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(data) - skipped), size);
    data = reinterpret_cast<T *>(bytes + skipped);
    return {bytes, bytes + size};
  }

  // Whether two of the batch share an element. They may interleave, as blocks of rows of one larger matrix do.
  bool overlap(int batches) const {
    for (int64_t apart = 1; apart < batches; ++apart) {
      int64_t distance = std::abs(apart * stride), column = distance / leading, row = distance % leading;
      if ((row < rows && column < columns) || (leading - row < rows && column + 1 < columns)) return true;
    }
    return false;
  }
};

// Tensor cores keep ten bits of an input's fraction, so a program that allows them must not expect more.
float as_tf32(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  if (std::isfinite(value)) bits &= ~uint32_t{0x1fff};
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

double as_tf32(double value) { return value; }

template <class T>
void multiply(T alpha, const Matrices<const T> &a, const Matrices<const T> &b, T beta, const Matrices<T> &c, int batches,
              bool tf32) {
  for (int batch = 0; batch < batches; ++batch) {
    for (int column = 0; column < c.columns; ++column) {
      for (int row = 0; row < c.rows; ++row) {
        T sum = 0;
        for (int inner = 0; alpha != 0 && inner < a.columns; ++inner) {
          T x = a.at(batch, row, inner), y = b.at(batch, inner, column);
          sum += tf32 ? as_tf32(x) * as_tf32(y) : x * y;
        }
        T &element = c.at(batch, row, column);
        element = beta == 0 ? alpha * sum : alpha * sum + beta * element;
      }
    }
  }
}

// A scalar on the host is read during the call, and one on the device when the work runs.
template <class T>
std::function<T()> scalar(LibraryCall &call, const Handle &handle, const char *name, const T *pointer) {
  if (!handle.scalars_on_device) return [value = *pointer] { return value; };
  return [bytes = call.borrow(name, pointer, sizeof(T))] { return *reinterpret_cast<const T *>(bytes); };
}

template <class T>
cublasStatus_t gemm(const char *function, cublasHandle_t of, const T *alpha, Matrices<const T> a, Matrices<const T> b,
                    const T *beta, Matrices<T> c, int batches) {
  return with_handle(function, of, [&](LibraryCall &call, Handle &handle) {
    call.require(c.rows >= 0 && c.columns >= 0 && a.columns >= 0 && batches >= 0, "a size is negative");
    a.check(call), b.check(call), c.check(call);
    call.require(alpha && beta, "alpha or beta is NULL");
    if (c.rows == 0 || c.columns == 0 || batches == 0) return;
    auto read_alpha = scalar(call, handle, "alpha", alpha), read_beta = scalar(call, handle, "beta", beta);
    bool has_product = a.columns > 0 && (handle.scalars_on_device || *alpha != 0);
    if (!has_product && !handle.scalars_on_device && *beta == 1) return;

    auto written = c.borrow(call, batches);
    call.require(!c.overlap(batches), "the matrices of C overlap");
    for (Matrices<const T> *input : {&a, &b}) {
      if (!has_product) break;
      auto read = input->borrow(call, batches);
      call.require(read.first != written.first, std::string("C is also ") + input->name);
    }
    call.submit(handle.stream, [=, tf32 = handle.tf32] { multiply(read_alpha(), a, b, read_beta(), c, batches, tf32); });
  });
}

}  // namespace

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
  return status_of(standin_library_call(__func__, [&](LibraryCall &call) {
    call.require(handle, "an output pointer is NULL");
    CUcontext context = call.current_context();
    *handle = reinterpret_cast<cublasHandle_t>(uintptr_t{0xb1a5} << 48 | ++handles_made << 4);
    handles[*handle] = {context};
  }));
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return with_handle(__func__, handle, [&](LibraryCall &call, Handle &) {
    handles.erase(handle);
    call.synchronize();
  });
}

cublasStatus_t cublasGetVersion_v2(cublasHandle_t, int *version) {
  if (!version) return CUBLAS_STATUS_INVALID_VALUE;
  *version = VERSION;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t of, CUstream stream) {
  return with_handle(__func__, of, [&](LibraryCall &, Handle &handle) { handle.stream = stream; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t of, cublasMath_t mode) {
  return with_handle(__func__, of, [&](LibraryCall &call, Handle &handle) {
    unsigned plain = mode & ~(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION | CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH);
    call.require(plain <= CUBLAS_FP32_EMULATED_BF16X9_MATH, "unknown math mode");
    handle.tf32 = plain == CUBLAS_TF32_TENSOR_OP_MATH || plain == CUBLAS_TENSOR_OP_MATH;
  });
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t of, cublasPointerMode_t mode) {
  return with_handle(__func__, of, [&](LibraryCall &call, Handle &handle) {
    call.require(mode <= CUBLAS_POINTER_MODE_DEVICE, "unknown pointer mode");
    handle.scalars_on_device = mode == CUBLAS_POINTER_MODE_DEVICE;
  });
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                              int k, const float *alpha, const float *a, int lda, const float *b, int ldb,
                              const float *beta, float *c, int ldc) {
  return gemm<float>(__func__, handle, alpha, {"A", transa, m, k, a, lda, 0}, {"B", transb, k, n, b, ldb, 0}, beta,
                     {"C", CUBLAS_OP_N, m, n, c, ldc, 0}, 1);
}

cublasStatus_t cublasDgemm_v2(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                              int k, const double *alpha, const double *a, int lda, const double *b, int ldb,
                              const double *beta, double *c, int ldc) {
  return gemm<double>(__func__, handle, alpha, {"A", transa, m, k, a, lda, 0}, {"B", transb, k, n, b, ldb, 0}, beta,
                      {"C", CUBLAS_OP_N, m, n, c, ldc, 0}, 1);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                         int m, int n, int k, const float *alpha, const float *a, int lda,
                                         long long stride_a, const float *b, int ldb, long long stride_b,
                                         const float *beta, float *c, int ldc, long long stride_c, int batches) {
  return gemm<float>(__func__, handle, alpha, {"A", transa, m, k, a, lda, stride_a},
                     {"B", transb, k, n, b, ldb, stride_b}, beta, {"C", CUBLAS_OP_N, m, n, c, ldc, stride_c}, batches);
}

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                         int m, int n, int k, const double *alpha, const double *a, int lda,
                                         long long stride_a, const double *b, int ldb, long long stride_b,
                                         const double *beta, double *c, int ldc, long long stride_c, int batches) {
  return gemm<double>(__func__, handle, alpha, {"A", transa, m, k, a, lda, stride_a},
                      {"B", transb, k, n, b, ldb, stride_b}, beta, {"C", CUBLAS_OP_N, m, n, c, ldc, stride_c}, batches);
}
