// What the kernels need of OpenCL C.

#pragma OPENCL FP_CONTRACT OFF
#ifdef USES_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef unsigned long u64;
typedef long i64;

// Without the size, a GPU's compiler may spend so many registers that a block of THREADS cannot be launched.
#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL global
#define SHARED local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define BLOCK get_group_id(0)
#define LANE get_local_id(0)

#define bits_of_f32 as_uint
#define f32_of_bits as_float
