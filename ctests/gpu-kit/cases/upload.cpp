// Times the queue's uploads beside the loops that a host would write by hand. The last two rows also have PyTorch.
//
// upload/   batches are already in pinned slots, and the consumer does nothing
// overlap/  the consumer also runs a kernel for each batch, as long as the batch's upload
// pageable/ each batch is first copied from ordinary memory
#include <fstream>
#include <iterator>
#include <thread>

#include "cuda/gpu.hpp"
#include "kit.hpp"

namespace {

constexpr size_t SLOTS = 4;
constexpr double GOAL = 0.95;

// What is done for each batch, besides its upload.
struct Task {
  size_t bytes;
  uint64_t kernel_ns = 0;
  const void *pageable = nullptr;
};

void launch(const Task &task, CUstream stream) {
  if (!task.kernel_ns) return;
  static CUfunction spin = [] {
    std::ifstream file(gpu::program_folder() + "/spin.ptx");
    std::string ptx(std::istreambuf_iterator<char>(file), {});
    CUmodule module;
    CUfunction function;
    CU(cuModuleLoadData, &module, ptx.c_str());
    CU(cuModuleGetFunction, &function, module, "spin");
    return function;
  }();
  uint64_t nanoseconds = task.kernel_ns;
  void *parameters[] = {&nanoseconds};
  CU(cuLaunchKernel, spin, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr);
}

class ByHand {
 public:
  explicit ByHand(size_t bytes) {
    for (Slot &slot : slots_) {
      CU(cuMemHostAlloc, &slot.host, bytes, 0);
      CU(cuMemAlloc, &slot.device, bytes);
      CU(cuEventCreate, &slot.copied, CU_EVENT_DISABLE_TIMING);
      CU(cuEventCreate, &slot.consumed, CU_EVENT_DISABLE_TIMING);
    }
  }

  ByHand(const ByHand &) = delete;

  ~ByHand() {
    for (Slot &slot : slots_) {
      CU(cuMemFreeHost, slot.host);
      CU(cuMemFree, slot.device);
      CU(cuEventDestroy, slot.copied);
      CU(cuEventDestroy, slot.consumed);
    }
    CU(cuStreamDestroy, copies_);
    CU(cuStreamDestroy, kernels_);
  }

  // Without a kernel, this is nothing but cuMemcpyHtoDAsync in a loop.
  double one_stream(const Task &task, size_t count) {
    return each_batch(count, [&](Slot &slot) {
      CU(cuMemcpyHtoDAsync, slot.device, slot.host, task.bytes, copies_);
      launch(task, copies_);
    });
  }

  double two_streams(const Task &task, size_t count) {
    return each_batch(count, [&](Slot &slot) {
      if (task.pageable) {
        CU(cuEventSynchronize, slot.copied);
        memcpy(slot.host, task.pageable, task.bytes);
      }
      CU(cuStreamWaitEvent, copies_, slot.consumed, 0);
      CU(cuMemcpyHtoDAsync, slot.device, slot.host, task.bytes, copies_);
      CU(cuEventRecord, slot.copied, copies_);
      CU(cuStreamWaitEvent, kernels_, slot.copied, 0);
      launch(task, kernels_);
      CU(cuEventRecord, slot.consumed, kernels_);
    });
  }

 private:
  struct Slot {
    void *host;
    CUdeviceptr device;
    CUevent copied, consumed;
  };

  template <class Step> double each_batch(size_t count, Step step) {
    return bench::seconds([&] {
      for (size_t i = 0; i < count; i++) step(slots_[i % SLOTS]);
      CU(cuStreamSynchronize, copies_);
      CU(cuStreamSynchronize, kernels_);
    });
  }

  Slot slots_[SLOTS];
  CUstream copies_ = gpu::new_stream(), kernels_ = gpu::new_stream();
};

class Ours {
 public:
  Ours(size_t bytes, uint32_t flags) {
    stoker_queue_options options{};
    options.struct_size = sizeof options;
    options.device = "gpu0";
    options.column_bytes = &bytes;
    options.column_count = 1;
    options.capacity = SLOTS;
    options.flags = flags;
    const char *name;
    bench::ok(stoker_queue_create(&options, &owner_));
    bench::ok(stoker_queue_name(owner_, &name, nullptr));
    bench::ok(stoker_queue_open("gpu0", name, STOKER_QUEUE_PRODUCER, 0, &producer_));
    bench::ok(stoker_queue_open("gpu0", name, STOKER_QUEUE_CONSUMER, 0, &consumer_));
    bench::ok(stoker_stream_wrap("gpu0", kernels_, &stream_));
    bench::ok(stoker_queue_bind(consumer_, stream_));
  }

  Ours(const Ours &) = delete;

  ~Ours() {
    for (stoker_handle handle : {producer_, consumer_, stream_, owner_}) bench::ok(stoker_release(handle));
    CU(cuStreamDestroy, kernels_);
  }

  bool is_staged() const {
    const char *json;
    stoker_handle hold;
    bench::ok(stoker_describe(owner_, &json, &hold));
    bool staged = strstr(json, "\"staged\":true") != nullptr;
    bench::ok(stoker_release(hold));
    return staged;
  }

  double run(const Task &task, size_t count) const {
    return bench::seconds([&] {
      std::thread producer([&] {
        for (size_t i = 0; i < count; i++) produce(task);
      });
      for (size_t i = 0; i < count; i++) {
        stoker_array column;
        bench::ok(stoker_queue_front(consumer_, &column, 1, gpu::DEADLINE_MS, nullptr));
        launch(task, kernels_);
        bench::ok(stoker_queue_pop(consumer_));
      }
      producer.join();
      CU(cuStreamSynchronize, kernels_);
    });
  }

 private:
  void produce(const Task &task) const {
    stoker_array column{const_cast<void *>(task.pageable), task.bytes, nullptr, 0, 0};
    if (task.pageable) return bench::ok(stoker_queue_push(producer_, &column, 1, 0, gpu::DEADLINE_MS));
    bench::ok(stoker_queue_reserve(producer_, &column, 1, gpu::DEADLINE_MS, nullptr));
    bench::ok(stoker_queue_commit(producer_, &column, 1, 0));
  }

  CUstream kernels_ = gpu::new_stream();
  stoker_handle owner_, producer_, consumer_, stream_;
};

std::string time_uploads(const bench::Suite &suite, size_t bytes) {
  ByHand by_hand(bytes);
  const Ours ours(bytes, 0), shared(bytes, STOKER_QUEUE_SHARED);
  const Task task{bytes};
  bench::Row row("", GOAL);
  row.bytes = bytes;
  row.ours("stoker", [&](size_t count) { return ours.run(task, count); });
  row.aside(shared.is_staged() ? "stoker, shared slots: STAGED" : "stoker, shared slots",
            [&](size_t count) { return shared.run(task, count); });
  row.peer("a bare cuMemcpyHtoDAsync loop", [&](size_t count) { return by_hand.one_stream(task, count); });
  return figure_of(suite, row);
}

std::string time_pipeline(const bench::Suite &suite, size_t bytes, bool is_pageable) {
  ByHand by_hand(bytes);
  const Ours ours(bytes, 0);
  const std::vector<char> pageable(bytes, 1);
  const Task upload{bytes};
  // The first uploads are slow.
  by_hand.one_stream(upload, 32);
  const auto upload_ns = static_cast<uint64_t>(by_hand.one_stream(upload, 32) / 32 * 1e9);
  const Task task = is_pageable ? Task{bytes, 0, pageable.data()} : Task{bytes, upload_ns};
  bench::Row row("", 0);
  row.bytes = bytes;
  row.ours("stoker", [&](size_t count) { return ours.run(task, count); });
  row.peer("two streams by hand", [&](size_t count) { return by_hand.two_streams(task, count); });
  const std::string lengths = std::to_string(bytes) + " " + std::to_string(task.kernel_ns);
  add_pytorch(row, "PyTorch", "upload " + lengths + (is_pageable ? " 1" : " 0"));
  if (!is_pageable) row.aside("one stream: no overlap", [&](size_t count) { return by_hand.one_stream(task, count); });
  return figure_of(suite, row);
}

}  // namespace

int main(int argc, char **argv) {
  const bench::Suite suite("", argc, argv);
  // The largest is 32 images of 3 x 224 x 224 floats.
  std::vector<std::pair<std::string, size_t>> sizes{
      {"1MiB", 1 << 20}, {"19MB", 32 * 3 * 224 * 224 * sizeof(float)}, {"64KiB", 64 << 10}};
  if (suite.quick()) sizes.resize(1);
  gpu::use_device(0);
  for (const auto &size : sizes) {
    report_row(suite, "upload/" + size.first, [&] { return time_uploads(suite, size.second); });
    report_row(suite, "overlap/" + size.first, [&] { return time_pipeline(suite, size.second, false); });
    report_row(suite, "pageable/" + size.first, [&] { return time_pipeline(suite, size.second, true); });
  }
  if (!suite.quick()) report_row(suite, "upload/4KiB", [&] { return time_uploads(suite, 4 << 10); });
}
