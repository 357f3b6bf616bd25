#include "library.h"

#include "allocation.h"
#include "stream.h"

namespace standin {
namespace {

class DriverCall final : public LibraryCall {
 public:
  explicit DriverCall(ApiCall &call) : call_(call) {}

  CUcontext current_context() override { return handle_of(standin::current_context(call_)); }

  void require(bool condition, const std::string &otherwise) override { call_.require(condition, otherwise.c_str()); }

  char *borrow(const std::string &role, const void *pointer, size_t size) override {
    auto address = reinterpret_cast<uintptr_t>(pointer);
    auto region = region_at(address);
    require(region && region->kind == Region::DEVICE, role + " is not device memory");
    require(!region->freed, role + " is used after it was freed");
    require(region->context == &standin::current_context(call_), role + " belongs to another context");
    size_t offset = address - region->address;
    require(size <= region->size - offset, role + " is out of bounds: " + std::to_string(size) + " bytes at offset " +
                                               std::to_string(offset) + " of " + std::to_string(region->size));
    uses_.push_back(region);
    return region->storage.get() + offset;
  }

  void submit(CUstream stream, std::function<void()> work) override {
    standin::submit(stream_for_work(call_, stream), {Work::DEVICE, {}, std::move(uses_), [work](CUresult) { work(); }});
  }

  void synchronize() override { standin::synchronize(call_, standin::current_context(call_)); }

 private:
  ApiCall &call_;
  std::vector<std::shared_ptr<Resource>> uses_;
};

}  // namespace
}  // namespace standin

CUresult standin_library_call(const char *function, const std::function<void(standin::LibraryCall &)> &body) {
  return standin::entry(function, [&](standin::ApiCall &call) {
    standin::DriverCall lent(call);
    body(lent);
  });
}
