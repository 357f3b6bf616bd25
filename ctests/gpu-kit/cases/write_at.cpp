// `write_at inside` runs a kernel that writes an allocation's last word, and `write_at outside` the word after it.
// The kit trusts compute-sanitizer only if it passes the first and reports the second.
#include "cuda/gpu.hpp"

static const char PTX[] = R"(
.version 7.0
.target sm_75
.address_size 64

.visible .entry write_word(.param .u64 address)
{
  .reg .u32 %word;
  .reg .u64 %address;

  ld.param.u64 %address, [address];
  mov.u32 %word, 1;
  st.global.u32 [%address], %word;
  ret;
}
)";

int main(int argc, char **argv) {
  constexpr size_t BYTES = 1000;
  CHECK(argc == 2);
  CUmodule module;
  CUfunction function;
  CUdeviceptr address;
  gpu::use_device(0);
  CU(cuModuleLoadData, &module, PTX);
  CU(cuModuleGetFunction, &function, module, "write_word");
  CU(cuMemAlloc, &address, BYTES);
  address += strcmp(argv[1], "outside") == 0 ? BYTES : BYTES - 4;
  void *parameters[] = {&address};
  CU(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr);
  CU(cuStreamSynchronize, nullptr);
}
