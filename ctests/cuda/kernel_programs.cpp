// Kernels with known answers that use each kind of memory, call functions and work together.
#include <algorithm>
#include <numeric>

#include "kernel_rig.hpp"

using gpu::Array, gpu::line, gpu::Program;

// Small whole numbers, whose sums are exact in any order.
template <class T> static std::vector<T> numbers(size_t count) {
  std::vector<T> values(count);
  for (size_t n = 0; n < count; ++n) values[n] = T(int(n * 7919 % 23) - 9);
  return values;
}

ON_BOTH(LAYOUT, struct Layout {
  unsigned char rank;
  long long sizes[4], strides[4];
  short add;
  double scale;
}; long long place(const Layout &layout, long long index) {
  long long at = 0;
  for (int axis = layout.rank; axis-- > 0; index /= layout.sizes[axis]) at += index % layout.sizes[axis] * layout.strides[axis];
  return at;
})

TEST(a_struct_parameter_indexes_past_32_bits) {
  Program program(LAYOUT + R"(KERNEL f(signed char sign, Layout layout, long long first, double *out) {
    out[INDEX] = sign * (place(layout, first + INDEX) + layout.add) * layout.scale;
  })");
  Layout layout{3, {100003, 70001, 5}, {1, -100003, 1ll << 40}, -7, 0.25};
  long long first = 30000000000;
  Array<double> out(96);
  program.run("f", line(3, 32), int8_t{-1}, layout, first, out);
  auto got = out.read();
  for (int n = 0; n < 96; ++n) CHECK(got[n] == -(place(layout, first + n) - 7) * 0.25);
}

ON_BOTH(CALLS, struct Triple { int a; double b; char c; };
__attribute__((noinline)) void sort(int *values, int count) {
  for (int n = 1; n < count; ++n) {
    for (int at = n; at > 0 && values[at - 1] > values[at]; --at) {
      int moved = values[at];
      values[at] = values[at - 1], values[at - 1] = moved;
    }
  }
}
__attribute__((noinline)) Triple step(Triple from, int by) {
  int values[9];
  for (int n = 0; n < 9; ++n) values[n] = (from.a + n * by) % 17;
  sort(values, 9);
  switch (by % 6) {
    case 0: return {values[by % 9], from.b * 2, 'a'};
    case 1: return {values[0], from.b + from.c, 'b'};
    case 2: return {values[8] * 3, from.b, 'c'};
    case 3: return {from.a ^ values[4], from.b / 4, 'd'};
    case 4: return {from.a / 3, -from.b, 'e'};
    default: return from;
  }
})

TEST(functions_pass_structs_and_pointers_to_local_memory) {
  Program program(CALLS + "KERNEL f(Triple *out) { out[INDEX] = step(step({int(INDEX), 1.5, 2}, INDEX), INDEX / 6); }");
  CHECK(program.uses("call") && program.uses("st.local"));
  Array<Triple> out(64);
  program.run("f", line(1, 64), out);
  auto got = out.read();
  for (int n = 0; n < 64; ++n) {
    Triple wanted = step(step({n, 1.5, 2}, n), n / 6);
    CHECK(got[n].a == wanted.a && got[n].b == wanted.b && got[n].c == wanted.c);
  }
}

TEST(vectors_and_tables_are_loaded) {
  Program program(R"(__constant__ float SCALES[3] = {1, -2, 0.5};
    __device__ short ADDS[2] = {-300, 4};
    KERNEL f(const float4 *__restrict__ x, float4 *out) {
      float4 v = x[INDEX];
      out[INDEX] = {v.w * SCALES[INDEX % 3], v.z + ADDS[INDEX % 2], v.y, v.x};
    })");
  auto x = numbers<float>(24);
  Array<float> out(24);
  program.run("f", line(2, 3), Array(x), out);
  auto got = out.read();
  for (int n = 0; n < 6; ++n) {
    CHECK(got[n * 4] == x[n * 4 + 3] * std::array{1.f, -2.f, .5f}[n % 3] && got[n * 4 + 2] == x[n * 4 + 1]);
    CHECK(got[n * 4 + 1] == x[n * 4 + 2] + (n % 2 ? 4 : -300) && got[n * 4 + 3] == x[n * 4]);
  }
}

TEST(packed_bytes_are_summed_and_multiplied) {
  Program program(R"(KERNEL f(const int *x, int *out) {
    out[0] = __dp4a(x[0], x[1], 5), out[1] = __dp4a(unsigned(x[0]), unsigned(x[1]), 5u);
    out[2] = __dp2a_lo(x[0], x[1], 5), out[3] = __dp2a_hi(unsigned(x[0]), unsigned(x[1]), 5u);
  })");
  Array<int> out(4);
  program.run("f", line(1, 1), Array(std::vector<unsigned>{0xff020304, 0x0afe0701}), out);
  CHECK(out.read() == std::vector{5 + 4 + 21 - 4 - 10, 5 + 4 + 21 + 508 + 2550, 5 + 0x304 - 254 * 7, 5 + 0x304 * 254 + 0xff02 * 10});
}

TEST(blocks_reduce_through_shared_memory_and_through_shuffles) {
  Program program(R"(
    double own(const double *x, int length) {
      double sum = 0;
      for (int n = threadIdx.x; n < length; n += blockDim.x) sum += x[blockIdx.x * length + n];
      return sum;
    }
    KERNEL tree(const double *x, int length, double *out) {
      extern __shared__ double sums[];
      sums[threadIdx.x] = own(x, length);
      for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
      }
      if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
    }
    KERNEL warps(const double *x, int length, double *out) {
      __shared__ double sums[4];
      double sum = own(x, length);
      for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(~0u, sum, by);
      if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
      __syncthreads();
      sum = sums[threadIdx.x % 4];
      for (int by = 2; by > 0; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
      if (threadIdx.x == 77) out[blockIdx.x] = sum;
    })");
  auto x = numbers<double>(5 * 1000);
  for (const char *name : {"tree", "warps"}) {
    Array<double> out(5);
    program.run(name, line(5, 128, 128 * sizeof(double)), Array(x), 1000, out);
    for (int row = 0; row < 5; ++row) CHECK(out.read()[row] == std::accumulate(&x[row * 1000], &x[row * 1000] + 1000, 0.));
  }
}

TEST(declared_and_requested_shared_memory_may_pass_48_kib_together) {
  Program program(R"(KERNEL f(int *out, int last) {
    __shared__ int declared[4096];
    extern __shared__ int requested[];
    declared[last % 4096] = 5, requested[last] = 6;
    __syncthreads();
    *out = declared[last % 4096] + requested[last];
  })");
  stoker::Stream stream("gpu0");
  for (unsigned bytes : {40u << 10, 4u, 44u << 10}) {
    Array<int> out(1);
    CU(cuCtxSynchronize);
    const int last = static_cast<int>(bytes / sizeof(int) - 1);
    program.kernel("f").launch(stream, {{1, 1, 1}, {1, 1, 1}, bytes}, reinterpret_cast<void *>(out.address), last);
    stoker::require(stream.sync());
    CHECK_EQ(out.read()[0], 11);
  }
}

TEST(warps_and_blocks_vote) {
  Program program(R"(KERNEL f(unsigned *out) {
    out += INDEX * 6;
    out[0] = __ballot_sync(~0u, INDEX % 4 == 0), out[1] = __all_sync(~0u, INDEX < 40), out[2] = __syncthreads_count(INDEX < 40);
    out[3] = __syncthreads_and(INDEX < 40), out[4] = __shfl_sync(~0u, INDEX, 3, 8), out[5] = __shfl_up_sync(~0u, INDEX, 2);
  })");
  Array<unsigned> out(64 * 6);
  program.run("f", line(1, 64), out);
  auto got = out.read();
  for (unsigned n = 0; n < 64; ++n) {
    std::array<unsigned, 6> wanted{0x11111111, n < 32, 40, 0, n / 8 * 8 + 3, n % 32 < 2 ? n : n - 2};
    CHECK(std::equal(wanted.begin(), wanted.end(), &got[n * 6]));
  }
}

TEST(a_tiled_product_has_ragged_edges) {
  Program program(R"(KERNEL f(const float *a, const float *b, float *c, int m, int n, int k) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int start = 0; start < k; start += 16) {
      left[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
      right[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
      __syncthreads();
      for (int inner = 0; inner < 16; ++inner) sum += left[y][inner] * right[inner][x];
      __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
  })");
  const int m = 37, n = 50, k = 41;
  auto a = numbers<float>(m * k), b = numbers<float>(k * n);
  Array<float> c(m * n);
  program.run("f", {{4, 3}, {16, 16}}, Array(a), Array(b), c, m, n, k);
  std::vector<float> wanted(m * n);
  for (int at = 0; at < m * n * k; ++at) wanted[at / k] += a[at / k / n * k + at % k] * b[at % k * n + at / k % n];
  CHECK(c.read() == wanted);
}

TEST(atomics_lose_no_update) {
  Program program(R"(KERNEL f(int *whole, unsigned long long *wide, float *single, double *twice) {
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    int n = INDEX;
    atomicAdd(&count, 1), atomicMin(whole + 1, 5 - n), atomicMax(whole + 2, n - 5), atomicOr(whole + 3, 1 << n % 9);
    for (int seen = 0, old; (old = atomicCAS(whole + 4, seen, seen + 3)) != seen;) seen = old;
    atomicAdd(wide, 1ull << 33), atomicAdd(single, 0.5f), atomicAdd(twice, double(n));
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(whole, count);
  })");
  Array<int> whole(5);
  Array<uint64_t> wide(1);
  Array<float> single(1);
  Array<double> twice(1);
  program.run("f", line(10, 100), whole, wide, single, twice);
  CHECK(whole.read() == std::vector{1000, -994, 994, 511, 3000});
  CHECK(wide.read()[0] == 1000ull << 33 && single.read()[0] == 500 && twice.read()[0] == 499500);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
