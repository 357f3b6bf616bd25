// DLPack 1.x, against structs declared as its specification has them.
#include <cstddef>

#include "rig.hpp"

using namespace rig;

namespace {

struct DLTensor {
  void *data;
  struct {
    int32_t device_type, device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code, bits;
    uint16_t lanes;
  } dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void *manager_ctx;
  void (*deleter)(DLManagedTensorVersioned *);
  uint64_t flags;
  DLTensor dl_tensor;
};

static_assert(offsetof(DLManagedTensorVersioned, dl_tensor) == 32 && sizeof(DLManagedTensorVersioned) == 80);

enum { kDLCPU = 1, kDLMetal = 8, kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLComplex = 5, kDLBool = 6 };
constexpr uint64_t READ_ONLY = 1;

// Another library's tensor, over the numbers from 0.
struct Theirs {
  Theirs(Shape extents, Shape steps = {}, size_t first = 0, size_t count = 12) : shape(extents), strides(steps) {
    for (size_t i = 0; i < count; i++) elements.push_back(float(i));
    auto deleter = [](DLManagedTensorVersioned *self) { static_cast<Theirs *>(self->manager_ctx)->deletions++; };
    const DLTensor tensor{elements.data(), {kDLCPU, 0}, int32_t(shape.size()), {kDLFloat, 32, 1}, shape.data(),
                          strides.empty() ? nullptr : strides.data(), first * sizeof(float)};
    managed = {{1, 0}, this, deleter, 0, tensor};
  }

  Shape shape, strides;
  Floats elements;
  DLManagedTensorVersioned managed;
  std::atomic<int> deletions{0};
};

struct Delete {
  void operator()(DLManagedTensorVersioned *managed) const { managed->deleter(managed); }
};
using Exported = std::unique_ptr<DLManagedTensorVersioned, Delete>;

Exported exported(const Tensor &tensor) {
  return Exported(static_cast<DLManagedTensorVersioned *>(tensor.to_dlpack()));
}

Floats rows_of(const DLTensor &matrix) {
  const auto *first = reinterpret_cast<const float *>(static_cast<const char *>(matrix.data) + matrix.byte_offset);
  Floats elements;
  for (int64_t row = 0; row < matrix.shape[0]; row++)
    for (int64_t column = 0; column < matrix.shape[1]; column++)
      elements.push_back(first[row * matrix.strides[0] + column * matrix.strides[1]]);
  return elements;
}

}  // namespace

TEST(an_import_follows_its_strides_and_offset) {
  Channel channel("cpu");
  auto negated = [&](Theirs &&theirs) {
    Floats result = floats(channel.apply(Op("Neg"), {channel.from_dlpack(&theirs.managed)}));
    stoker::require(channel.sync());
    CHECK_EQ(theirs.deletions, 1);
    return result;
  };
  CHECK(negated({{2, 2}}) == Floats{0, -1, -2, -3});
  CHECK(negated({{2, 3}, {1, 4}, 1}) == Floats{-1, -5, -9, -2, -6, -10});
  CHECK(negated({{2, 2}, {-4, -1}, 11}) == Floats{-11, -10, -7, -6});
  CHECK(negated({{2, 2}, {0, 3}, 2}) == Floats{-2, -5, -2, -5});
  CHECK(negated({{}, {}, 7}) == Floats{-7});
  CHECK(negated({{0, 3}, {}, 0, 0}).empty());
}

TEST(an_import_is_not_copied_or_overwritten_and_is_deleted_after_its_last_use) {
  Channel channel("cpu");
  Theirs theirs({LARGE}, {}, 0, LARGE);
  Tensor x = channel.from_dlpack(&theirs.managed);
  CHECK(x.data().data == theirs.elements.data());
  x.release();
  CHECK_EQ(theirs.deletions, 1);

  Gate gate(channel);
  Tensor y = channel.apply(Op("Neg"), {channel.from_dlpack(&theirs.managed)});
  CHECK_EQ(theirs.deletions, 1);
  gate.open();
  stoker::require(channel.sync());
  CHECK_EQ(theirs.deletions, 2);
  CHECK(theirs.elements[5] == 5 && floats(y)[5] == -5);
}

TEST(an_import_that_is_refused_stays_its_producers) {
  Channel channel("cpu");
  auto refused = [&](stoker_status status, const char *message, auto spoil) {
    Theirs theirs({2, 2}, {2, 1});
    spoil(theirs, theirs.managed.dl_tensor);
    CHECK_THROWS(channel.from_dlpack(&theirs.managed), status, message);
    CHECK_EQ(theirs.deletions, 0);
  };
  refused(STOKER_E_UNSUPPORTED, "version is 2.0", [](Theirs &it, DLTensor &) { it.managed.version.major = 2; });
  refused(STOKER_E_UNSUPPORTED, "4 lanes", [](Theirs &, DLTensor &it) { it.dtype.lanes = 4; });
  refused(STOKER_E_UNSUPPORTED, "24 bits", [](Theirs &, DLTensor &it) { it.dtype.bits = 24; });
  refused(STOKER_E_UNSUPPORTED, "device type 8", [](Theirs &, DLTensor &it) { it.device.device_type = kDLMetal; });
  refused(STOKER_E_LIMIT, "rank is -1", [](Theirs &, DLTensor &it) { it.ndim = -1; });
  refused(STOKER_E_LIMIT, "rank is 17", [](Theirs &, DLTensor &it) { it.ndim = 17; });
  refused(STOKER_E_ARGUMENT, "shape is NULL", [](Theirs &, DLTensor &it) { it.shape = nullptr; });
  refused(STOKER_E_ARGUMENT, "data is NULL", [](Theirs &, DLTensor &it) { it.data = nullptr; });
  refused(STOKER_E_ARGUMENT, "not aligned", [](Theirs &, DLTensor &it) { it.byte_offset = 1; });
  refused(STOKER_E_ARGUMENT, "DLPack", [](Theirs &, DLTensor &it) { it.shape[0] = -2; });
  refused(STOKER_E_ARGUMENT, "DLPack", [](Theirs &, DLTensor &it) { it.shape[0] = INT64_MAX; });
  refused(STOKER_E_ARGUMENT, "strides", [](Theirs &, DLTensor &it) { it.strides[0] = INT64_MIN; });
}

TEST(an_import_needs_no_deleter) {
  Theirs theirs({2});
  theirs.managed.deleter = nullptr;
  CHECK(floats(Channel("cpu").from_dlpack(&theirs.managed)) == Floats{0, 1});
}

TEST(an_import_comes_after_the_work_on_its_stream) {
  Channel channel("cpu");
  stoker::Stream stream("cpu");
  Theirs theirs({LARGE}, {}, 0, LARGE);
  const Floats written(LARGE, 9), earlier(16 * LARGE);
  Floats elsewhere(16 * LARGE);
  stream.copy(elsewhere.data(), earlier.data(), 16 * MiB, STOKER_COPY_ON_DEVICE);
  stream.copy(theirs.elements.data(), written.data(), MiB, STOKER_COPY_ON_DEVICE);
  CHECK(floats(channel.from_dlpack(&theirs.managed, stream)) == written);
}

TEST(an_export_shares_a_views_memory_and_outlives_its_tensor_and_channel) {
  Channel channel("cpu");
  BorrowedFloats borrowed({1, 2, 3, 4, 5, 6});
  Tensor matrix = channel.apply(Op("Reshape"), {borrowed.to(channel), channel.put<int64_t>({2, 3})});
  Exported turned = exported(channel.apply(Op("Transpose"), {matrix}));
  matrix.release(), channel.release();

  const DLTensor &seen = turned->dl_tensor;
  CHECK(turned->version.major == 1 && turned->flags == READ_ONLY);
  CHECK(seen.device.device_type == kDLCPU && seen.device.device_id == 0 && seen.ndim == 2);
  CHECK(seen.data == borrowed.elements.data() && seen.strides[0] == 1 && seen.strides[1] == 3);
  CHECK(rows_of(seen) == Floats{1, 4, 2, 5, 3, 6});
  CHECK_EQ(borrowed.returns, 0);
  std::thread([&] { turned.reset(); }).join();
  CHECK_EQ(borrowed.returns, 1);
}

TEST(an_export_with_no_elements_has_no_address) {
  Theirs theirs({0, 3});
  Channel channel("cpu");
  CHECK(exported(channel.from_dlpack(&theirs.managed))->dl_tensor.data == nullptr);
}

TEST(an_export_never_has_a_negative_stride) {
  Channel channel("cpu");
  Theirs theirs({2, 2}, {-2, 1}, 2);
  Exported copy = exported(channel.from_dlpack(&theirs.managed));
  CHECK(copy->dl_tensor.strides[0] == 2 && rows_of(copy->dl_tensor) == Floats{2, 3, 0, 1});
  stoker::require(channel.sync());
}

TEST(exported_memory_is_not_overwritten) {
  Channel channel("cpu");
  Tensor x = channel.put(Floats(LARGE, 1), {512, 512});
  Exported shared = exported(x);
  Gate gate(channel);
  Tensor y = channel.apply(Op("Neg"), {x});
  x.release();
  gate.open();
  CHECK(floats(y) == Floats(LARGE, -1) && rows_of(shared->dl_tensor) == Floats(LARGE, 1));
  shared.reset();
  stoker::require(channel.sync());
  CHECK_EQ(pool_bytes(), MiB);
}

TEST(each_dtype_has_its_code_and_goes_from_one_channel_to_another) {
  const std::pair<const char *, int> codes[] = {
      {"bool", kDLBool},   {"int8", kDLInt},      {"int64", kDLInt},       {"uint8", kDLUInt},
      {"uint32", kDLUInt}, {"float16", kDLFloat}, {"bfloat16", kDLBfloat}, {"float64", kDLFloat},
      {"int16", kDLInt},   {"uint64", kDLUInt},   {"complex64", kDLComplex}, {"complex128", kDLComplex}};
  Channel one("cpu"), other("cpu");
  const float elements[] = {0, 1};
  for (auto [name, code] : codes) {
    const uint32_t dtype = stoker::dtype_parse(name);
    Tensor x = one.put(stoker::array(elements, Shape{2}), {dtype});
    Exported shared = exported(x);
    const auto seen = shared->dl_tensor.dtype;
    CHECK(seen.code == code && seen.bits == 8 * stoker::dtype_size(dtype) && seen.lanes == 1);
    Tensor back = other.from_dlpack(shared.release());
    CHECK(back.dtype() == dtype && back.value().data == x.value().data);
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
