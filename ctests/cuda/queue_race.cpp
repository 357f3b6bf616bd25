// No slot is read before its upload has ended, or overwritten before its reads have. CMakeLists.txt and the kit also
// run this with each of the two waits removed, and require the word "mismatch".
#include <random>

#include "queue.hpp"

using namespace stamped;

namespace {

size_t batch_count() {
  const char *given = getenv("STOKER_TEST_BATCHES");
  return given ? strtoul(given, nullptr, 10) : CHECK_TURNS(10000);
}

// The stand-in delays every stream by itself. On a card, the queue's uploads are delayed by rival ones.
class RivalUploads {
 public:
  RivalUploads() {
    if (gpu::is_standin()) return;
    stream_ = gpu::new_stream();
    CU(cuMemHostAlloc, &host_, BYTES, 0);
    CU(cuMemAlloc, &device_, BYTES);
  }

  void start_one() const {
    if (stream_) CU(cuMemcpyHtoDAsync, device_, host_, BYTES, stream_);
  }

 private:
  static constexpr size_t BYTES = 4 << 20;
  CUstream stream_ = nullptr;
  void *host_ = nullptr;
  CUdeviceptr device_ = 0;
};

}  // namespace

TEST(stamped_batches_pass_two_slots_with_both_streams_delayed) {
  gpu::use_device(0);
  const size_t count = batch_count();
  Reader reader(count, 64);
  RivalUploads rival;
  CUstream stream = gpu::new_stream();
  Queue queue(options(2));
  queue.bind(stream);

  std::thread producer = queue.produce_on_thread(count);
  std::mt19937 random(1);
  for (uint64_t sequence = 0; sequence < count; sequence++) {
    if (random() % 16 == 0) rival.start_one();
    reader.consume(queue, sequence, 1, stream, random() % 8 == 0 ? random() % 500 : 0);
  }
  producer.join();
  reader.verify();
}

int main(int argc, char **argv) { return check_main(argc, argv); }
