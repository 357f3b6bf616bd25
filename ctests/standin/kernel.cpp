#include "kernel.h"

#include <algorithm>
#include <cstring>

#include "allocation.h"

namespace standin {
namespace {

constexpr size_t MAX_PARAMETER_BYTES = 32764;
constexpr size_t MAX_STATIC_SHARED_BYTES = 48 << 10;

std::vector<char> copy_arguments(ApiCall &call, const ptx::Kernel &kernel, void **parameters, void **extra) {
  std::vector<char> bytes(kernel.parameter_bytes);
  if (bytes.empty()) return bytes;
  if (parameters) {
    for (auto [offset, size] : kernel.parameters) {
      call.require(*parameters, "the pointer to an argument is NULL");
      std::memcpy(&bytes[offset], *parameters++, size);
    }
    return bytes;
  }
  const void *buffer = nullptr;
  const size_t *size = nullptr;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<const size_t *>(extra[1]);
  }
  call.require(buffer && size && *size >= bytes.size(), "the kernel's arguments are missing");
  std::memcpy(bytes.data(), buffer, bytes.size());
  return bytes;
}

// The regions that a running kernel has touched. Freeing one of them before it ends is a violation.
class RegionsInUse {
 public:
  explicit RegionsInUse(const Context &context) : context_(context) {}

  ~RegionsInUse() {
    Lock lock(state().mutex);
    for (auto &region : regions_) --region->uses;
  }

  ptx::Range find(uint64_t address) {
    auto holds = [&](auto &region) { return address - region->address < region->size; };
    auto found = std::find_if(regions_.begin(), regions_.end(), holds);
    const Region &region = found == regions_.end() ? borrow(address) : **found;
    char *bytes = region.kind == Region::DEVICE ? region.storage.get() : reinterpret_cast<char *>(region.address);
    return {region.address, region.size, bytes};
  }

 private:
  const Region &borrow(uint64_t address) {
    auto refuse = [](const char *why) { throw ptx::Error{ptx::Error::ADDRESS, why}; };
    Lock lock(state().mutex);
    auto region = region_at(address);
    if (!region) refuse("is out of bounds of every allocation");
    if (region->freed) refuse("is in memory that was freed");
    if (region->kind == Region::DEVICE && region->context != &context_ && !context_.peers.count(region->context)) {
      refuse("is in another context's memory, without peer access");
    }
    regions_.push_back(region);
    ++region->uses;
    return *region;
  }

  const Context &context_;
  std::vector<std::shared_ptr<Region>> regions_;
};

CUresult code_of(const ptx::Error &error) {
  if (error.kind == ptx::Error::ADDRESS) return CUDA_ERROR_ILLEGAL_ADDRESS;
  return error.kind == ptx::Error::ALIGNMENT ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_LAUNCH_FAILED;
}

}  // namespace

std::map<std::string, ptx::Kernel> load_kernels(ApiCall &call, const char *text) {
  try {
    auto kernels = ptx::load(text);
    for (auto &[name, kernel] : kernels) {
      if (kernel.parameter_bytes > MAX_PARAMETER_BYTES || kernel.shared_bytes > MAX_STATIC_SHARED_BYTES) {
        call.violate(CUDA_ERROR_INVALID_PTX, name + " has too many bytes of parameters or of shared memory");
      }
    }
    return kernels;
  } catch (const ptx::Error &error) {
    call.violate(CUDA_ERROR_INVALID_PTX, "the PTX cannot be interpreted: " + error.what);
  }
}

std::function<void(CUresult)> prepare_kernel(ApiCall &call, const Function &function, const standin_launch &shape,
                                             void **parameters, void **extra) {
  ptx::Launch launch{{shape.grid[0], shape.grid[1], shape.grid[2]},
                     {shape.block[0], shape.block[1], shape.block[2]},
                     shape.shared_bytes,
                     copy_arguments(call, function.kernel, parameters, extra),
                     call.state.settings.seed << 32 ^ call.state.kernels_launched++};
  return [launch = std::move(launch), kernel = function.kernel, name = function.name,
          &context = *function.module->context](CUresult) {
    try {
      RegionsInUse in_use(context);
      ptx::run(kernel, launch, [&](uint64_t address) { return in_use.find(address); });
    } catch (const ptx::Error &error) {
      Lock lock(state().mutex);
      record_violation("the kernel " + name, error.what);
      --context.running_device_work;
      break_context(lock, context, code_of(error));
      ++context.running_device_work;
    }
  };
}

}  // namespace standin
