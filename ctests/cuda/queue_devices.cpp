// Several GPUs, and the host's own context.
#include "queue.hpp"

using namespace stamped;

namespace {

bool has_two_gpus(const char *test) {
  if (gpu::device_count() < 2) printf("not run: %s needs two GPUs\n", test);
  return gpu::device_count() >= 2;
}

int device_of(const void *pointer) {
  int ordinal = -1;
  CU(cuPointerGetAttribute, &ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, gpu::address(pointer));
  return ordinal;
}

void use_every_call_under(CUcontext host) {
#define KEEPS_CONTEXT(call) \
  CHECK_OK(call);           \
  CHECK(gpu::current_context() == host)

  stoker_queue_options small = options(1);
  stoker_queue owner, producer, consumer;
  stoker_stream stream, other;
  stoker_handle hold;
  stoker_array column;
  size_t size;
  uint64_t first_word = 0;
  KEEPS_CONTEXT(stoker_queue_memory_size(&small, &size));
  KEEPS_CONTEXT(stoker_queue_create(&small, &owner));
  KEEPS_CONTEXT(stoker_queue_open("gpu0", "batches", STOKER_QUEUE_PRODUCER, 0, &producer));
  KEEPS_CONTEXT(stoker_queue_open("gpu0", "batches", STOKER_QUEUE_CONSUMER, 0, &consumer));
  KEEPS_CONTEXT(stoker_stream_create("gpu0", 0, &stream));
  KEEPS_CONTEXT(stoker_stream_wrap("gpu0", nullptr, &other));
  KEEPS_CONTEXT(stoker_queue_bind(consumer, other));
  KEEPS_CONTEXT(stoker_queue_bind(consumer, stream));
  KEEPS_CONTEXT(produce_one(producer));
  KEEPS_CONTEXT(stoker_queue_front(consumer, &column, 1, DEADLINE_MS, nullptr));
  KEEPS_CONTEXT(stoker_queue_pop(consumer));
  KEEPS_CONTEXT(produce_one(producer));
  KEEPS_CONTEXT(stoker_queue_front(consumer, &column, 1, DEADLINE_MS, nullptr));
  KEEPS_CONTEXT(stoker_queue_take(consumer, &hold));
  KEEPS_CONTEXT(stoker_stream_copy(stream, &first_word, column.data, sizeof first_word, STOKER_COPY_TO_HOST));
  KEEPS_CONTEXT(stoker_release(hold));
  KEEPS_CONTEXT(stoker_stream_sync(stream, DEADLINE_MS));
  CHECK_EQ(first_word, word(1, 0));
  KEEPS_CONTEXT(stoker_queue_reset(owner, 0));
  KEEPS_CONTEXT(stoker_release(producer));
  KEEPS_CONTEXT(stoker_queue_shutdown(owner, DEADLINE_MS));
  for (stoker_handle handle : {consumer, owner, stream, other}) {
    KEEPS_CONTEXT(stoker_release(handle));
  }
}

}  // namespace

TEST(a_thread_without_a_context_is_left_without_one) {
  CU(cuInit, 0);
  use_every_call_under(nullptr);
}

TEST(the_hosts_own_context_and_its_stack_are_left_as_they_were) {
  CUcontext below = gpu::use_device(gpu::device_count() - 1), own, popped;
  // Drivers before 12.5 lack the entry point that cuda.h now names.
  auto create = reinterpret_cast<CUresult (*)(CUcontext *, unsigned, CUdevice)>(gpu::symbol("cuCtxCreate_v2"));
  CHECK(create && create(&own, 0, 0) == CUDA_SUCCESS);
  use_every_call_under(own);
  CU(cuCtxPopCurrent, &popped);
  CHECK(popped == own && gpu::current_context() == below);
  use_every_call_under(below);
}

TEST(each_gpu_has_its_own_queue_of_one_name) {
  if (!has_two_gpus(__func__)) return;
  const int count = gpu::device_count();
  std::atomic<int> ready{0}, done{0};
  std::vector<std::thread> ranks;
  for (int ordinal = 0; ordinal < count; ordinal++) {
    ranks.emplace_back([&, ordinal] {
      gpu::use_device(ordinal);
      // A bare type is the thread's current device.
      stoker_queue_options here = options(2);
      here.device = "gpu";
      stoker_queue owner;
      CHECK_OK(stoker_queue_create(&here, &owner));
      const std::string device = "gpu" + std::to_string(ordinal);
      here.device = device.c_str();
      stoker_queue duplicate;
      CHECK_STATUS(stoker_queue_create(&here, &duplicate), STOKER_E_EXISTS);
      CHECK_OK(stoker_release(owner));

      Reader reader(100);
      CUstream stream = gpu::new_stream();
      Queue queue(here);
      queue.bind(stream, here.device);
      const uint64_t first = 1000 * ordinal;
      CHECK_OK(stoker_queue_reset(queue.owner, first));
      ++ready;
      CHECK(gpu::eventually([&] { return ready == count; }));
      CHECK_ERROR(stoker_queue_open(nullptr, "batches", STOKER_QUEUE_PRODUCER, 0, &duplicate), STOKER_E_ARGUMENT,
                  "\"batches\"");

      std::thread producer = queue.produce_on_thread(100);
      CHECK_EQ(device_of(queue.front(first).data), ordinal);
      reader.consume(queue, first, 100, stream, 100);
      producer.join();
      reader.verify();
      ++done;
      CHECK(gpu::eventually([&] { return done == count; }));
    });
  }
  for (std::thread &rank : ranks) rank.join();
}

TEST(a_stream_of_another_gpu_is_refused) {
  if (!has_two_gpus(__func__)) return;
  gpu::use_device(1);
  CUstream far = gpu::new_stream();
  Queue queue(options(2));
  stoker_stream stream;
  CHECK_STATUS(stoker_stream_wrap("gpu0", far, &stream), STOKER_E_ARGUMENT);
  CHECK_OK(stoker_stream_wrap("gpu1", far, &stream));
  CHECK_ERROR(stoker_queue_bind(queue.consumer, stream), STOKER_E_ARGUMENT, "gpu1");
}

TEST(a_queue_starts_no_other_gpus_context) {
  if (!has_two_gpus(__func__)) return;
  stoker_queue_options second = options(2);
  second.device = "cuda:1";
  Queue queue(second);
  produce(queue.producer, 1);
  queue.front(0);
  unsigned flags;
  int active = 1;
  CU(cuDevicePrimaryCtxGetState, 0, &flags, &active);
  CHECK_EQ(active, 0);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
