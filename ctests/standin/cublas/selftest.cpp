// Products that were worked out on paper, and each of the stand-in's checks firing.
#include <cmath>
#include <vector>

#include "check.h"
#include "cublas.h"
#include "standin.h"

#define OK(call) CHECK_EQ(call, 0)
#define VIOLATES(call, words)                        \
  do {                                               \
    CHECK_EQ(call, CUBLAS_STATUS_INVALID_VALUE);     \
    CHECK_CONTAINS(standin_last_violation(), words); \
  } while (0)

namespace {

using Floats = std::vector<float>;
constexpr auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;
constexpr float ONE = 1, ZERO = 0;

cublasHandle_t handle;

void use_device(int ordinal) {
  CUcontext context;
  OK(cuDevicePrimaryCtxRetain(&context, ordinal));
  OK(cuCtxSetCurrent(context));
}

void set_up() {
  standin_set("STANDIN_ON_VIOLATION", "count");
  OK(cuInit(0));
  use_device(0);
  OK(cublasCreate_v2(&handle));
}

CUdeviceptr address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

template <class Real = float>
Real *upload(const std::vector<Real> &values) {
  CUdeviceptr memory;
  OK(cuMemAlloc(&memory, values.size() * sizeof(Real)));
  OK(cuMemcpyHtoD(memory, values.data(), values.size() * sizeof(Real)));
  OK(cuCtxSynchronize());
  return reinterpret_cast<Real *>(memory);
}

template <class Real>
bool holds(const Real *memory, const std::vector<Real> &wanted) {
  std::vector<Real> values(wanted.size());
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(values.data(), address(memory), values.size() * sizeof(Real)));
  return values == wanted;
}

// | 1 2 3 |   | 7  8 |   |  58  64 |
// | 4 5 6 | x | 9 10 | = | 139 154 |
//             |11 12 |
const Floats A{1, 4, 2, 5, 3, 6}, A_BY_ROWS{1, 2, 3, 4, 5, 6};
const Floats B{7, 9, 11, 8, 10, 12}, B_BY_ROWS{7, 8, 9, 10, 11, 12};
const Floats PRODUCT{58, 139, 64, 154};

}  // namespace

TEST(matrices_are_column_major_and_a_zero_beta_does_not_read_c) {
  set_up();
  for (auto of_a : {N, T}) {
    for (auto of_b : {N, T}) {
      float *a = upload(of_a == N ? A : A_BY_ROWS), *b = upload(of_b == N ? B : B_BY_ROWS), *c = upload(Floats(4, NAN));
      OK(cublasSgemm_v2(handle, of_a, of_b, 2, 2, 3, &ONE, a, of_a == N ? 2 : 3, b, of_b == N ? 3 : 2, &ZERO, c, 2));
      CHECK(holds(c, PRODUCT));
    }
  }
}

TEST(padding_is_left_alone_and_both_scalars_apply) {
  set_up();
  double *a = upload<double>({1, 4, NAN, 2, 5, NAN, 3, 6}), *b = upload<double>({B.begin(), B.end()});
  double *c = upload<double>({1, 2, -1, 3, 4}), alpha = 2, beta = 10;
  OK(cublasDgemm_v2(handle, N, N, 2, 2, 3, &alpha, a, 3, b, 3, &beta, c, 3));
  CHECK(holds(c, {126, 298, -1, 158, 348}));
  OK(cublasDgemmStridedBatched(handle, N, N, 2, 2, 0, &alpha, nullptr, 2, 0, nullptr, 1, 0, &beta, c, 3, 0, 1));
  CHECK(holds(c, {1260, 2980, -1, 1580, 3480}));
}

TEST(a_batch_may_share_an_input_but_not_its_output) {
  set_up();
  float *a = upload(A), *b = upload(B), *c = upload(Floats(4));
  auto by_columns = [&](long long stride_c, int batches) {
    return cublasSgemmStridedBatched(handle, N, N, 2, 1, 3, &ONE, a, 2, 0, b, 3, 3, &ZERO, c, 2, stride_c, batches);
  };
  OK(by_columns(2, 2));
  CHECK(holds(c, PRODUCT));
  VIOLATES(by_columns(1, 2), "the matrices of C overlap");
  VIOLATES(by_columns(2, 3), "C is out of bounds");
}

TEST(arguments_are_checked) {
  set_up();
  float *a = upload(A), *b = upload(B), *c = upload(Floats(4));
  auto product = [&](cublasOperation_t of_a, int m, const float *left, int lda, int ldb, float *out, int ldc) {
    return cublasSgemm_v2(handle, of_a, N, m, 2, 3, &ONE, left, lda, b, ldb, &ZERO, out, ldc);
  };
  VIOLATES(product(N, 2, a, 1, 3, c, 2), "of A is 1, and must be at least 2");
  VIOLATES(product(T, 2, a, 2, 3, c, 2), "of A is 2, and must be at least 3");
  VIOLATES(product(N, 2, a, 2, 2, c, 2), "of B is 2, and must be at least 3");
  VIOLATES(product(N, 2, a, 2, 3, c, 1), "of C is 1, and must be at least 2");
  VIOLATES(product(N, 0, a, 0, 3, c, 1), "of A is 0, and must be at least 1");
  VIOLATES(product(N, -1, a, 2, 3, c, 2), "negative");
  VIOLATES(product(N, 2, a, 3, 3, c, 2), "A is out of bounds");
  VIOLATES(product(N, 2, A.data(), 2, 3, c, 2), "A is not device memory");
  VIOLATES(product(N, 2, a, 2, 3, a, 2), "C is also A");
  use_device(1);
  VIOLATES(product(N, 2, a, 2, 3, c, 2), "another context");
  use_device(0);
  OK(cublasDestroy_v2(handle));
  CHECK_EQ(product(N, 2, a, 2, 3, c, 2), CUBLAS_STATUS_NOT_INITIALIZED);
}

TEST(a_product_takes_its_turn_on_the_handles_stream) {
  set_up();
  float *a = upload(Floats(6)), *later = upload(A), *b = upload(B), *c = upload(Floats(4)), alpha = 1;
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cublasSetStream_v2(handle, stream));
  standin_set("STANDIN_PAUSED", "1");
  OK(cuMemcpyDtoDAsync(address(a), address(later), 6 * sizeof(float), stream));
  OK(cublasSgemm_v2(handle, N, N, 2, 2, 3, &alpha, a, 2, b, 3, &ZERO, c, 2));
  OK(cuMemsetD32Async(address(a), 0, 6, stream));
  alpha = 5;
  OK(cuStreamQuery(nullptr));
  CHECK(cuMemFree(address(b)) != CUDA_SUCCESS);
  CHECK_CONTAINS(standin_last_violation(), "in flight");
  standin_set("STANDIN_PAUSED", nullptr);
  CHECK(holds(c, PRODUCT));
}

TEST(tf32_loses_digits_only_where_it_is_allowed) {
  set_up();
  float *a = upload({1 + 0x1p-12f}), *b = upload({1.f}), *c = upload({0.f});
  OK(cublasSetPointerMode_v2(handle, CUBLAS_POINTER_MODE_DEVICE));
  VIOLATES(cublasSgemm_v2(handle, N, N, 1, 1, 1, &ONE, a, 1, b, 1, &ONE, c, 1), "is not device memory");
  OK(cublasSgemm_v2(handle, N, N, 1, 1, 1, b, a, 1, b, 1, b, c, 1));
  OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  OK(cublasSgemm_v2(handle, N, N, 1, 1, 1, b, a, 1, b, 1, b, c, 1));
  CHECK(holds(c, {2 + 0x1p-12f}));
}

TEST(calls_are_counted_and_can_be_made_to_fail) {
  set_up();
  standin_set("STANDIN_FAIL", "cublasCreate");
  CHECK_EQ(cublasCreate_v2(&handle), CUBLAS_STATUS_ALLOC_FAILED);
  CHECK_EQ(standin_calls("cublasCreate"), 2);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
