// The processor's highest rate of float32 arithmetic.
#pragma once

#include <thread>

#include "../harness.hpp"

namespace training {

// Enough independent sums to hide an FMA's latency, and few enough to stay in registers.
#if defined(__AVX512F__)
constexpr int fma_lanes = 16, fma_sums = 24;
#elif defined(__AVX__)
constexpr int fma_lanes = 8, fma_sums = 12;
#else
constexpr int fma_lanes = 4, fma_sums = 24;
#endif

// The compiler contracts each multiplication and addition into one instruction.
[[gnu::noinline]] inline void fma_loop(size_t turns) {
  typedef float Vector __attribute__((vector_size(sizeof(float) * fma_lanes)));
  volatile float unknown = 0.5f;
  const Vector half = Vector{} + unknown;
  Vector sums[fma_sums], total{};
  for (Vector &sum : sums) sum = Vector{} + unknown;
  for (size_t turn = 0; turn < turns; turn++) {
#pragma GCC unroll 24
    for (Vector &sum : sums) sum = sum * half + half;
  }
#pragma GCC unroll 24
  for (const Vector &sum : sums) total += sum;
  for (int lane = 0; lane < fma_lanes; lane++) unknown = total[lane];
}

// FLOP/s on this many threads, at the best of several tries.
inline double fma_peak(int threads) {
  const size_t turns = 20'000'000;
  double best = 0;
  for (int attempt = 0; attempt < 7; attempt++) {
    const double seconds = bench::seconds([&] {
      std::vector<std::thread> running;
      for (int i = 0; i < threads; i++) running.emplace_back(fma_loop, turns);
      for (std::thread &thread : running) thread.join();
    });
    best = std::max(best, 2.0 * fma_lanes * fma_sums * turns * threads / seconds);
  }
  return best;
}

}  // namespace training
