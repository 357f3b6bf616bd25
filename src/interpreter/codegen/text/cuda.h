// What the kernels need of CUDA C. It includes nothing, since NVRTC comes without headers.

typedef unsigned long long u64;
typedef long long i64;

#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define BLOCK blockIdx.x
#define LANE threadIdx.x

#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
