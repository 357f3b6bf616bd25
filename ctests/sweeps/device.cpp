// Streams, events and pools.
#include <dlfcn.h>

#include "cache/fixtures.hpp"
#include "injector.hpp"
#include "sweep.hpp"

using stoker::Buffer;
using sweep::repeatable;

constexpr size_t BYTES = 600 << 10;

static void use(const string &device) {
  // Copies that are queued may land after a failed wait.
  static const string sent = value_for(1, BYTES);
  static char received[BYTES];
  static std::atomic<int> callbacks;
  EVENTUALLY(callbacks == 0);

  const auto first = repeatable([&] { return stoker::Stream(device); });
  const auto second = repeatable([&] { return stoker::Stream(device, 1); });
  const auto start = repeatable([&] { return stoker::Event(device, STOKER_EVENT_TIMED); });
  const auto end = repeatable([&] { return stoker::Event(device, STOKER_EVENT_TIMED); });
  repeatable([&] { first.record(start); });
  std::vector<Buffer> buffers;
  for (int i = 0; i < 4; i++) buffers.push_back(repeatable([&] { return Buffer(first, BYTES); }));
  repeatable([&] { buffers[0].write(first, 0, sent.data(), BYTES); });
  repeatable([&] { buffers[3].fill(first, 0, BYTES, 'x'); });
  repeatable([&] { first.record(end); }), repeatable([&] { stoker::require(second.wait(end)); });
  repeatable([&] { buffers[3].copy_from(second, 0, buffers[0], 0, BYTES - 1); });
  repeatable([&] { second.add_callback([](stoker_status) { callbacks--; }), callbacks++; });
  stoker::require(second.sync()), stoker::require(end.sync());
  CHECK(repeatable([&] { return end.elapsed_since(start); }).count() >= 0);

  // The last buffer is alone in its chunk, and moves into the first.
  buffers[1].release(), buffers[2].release();
  CHECK(repeatable([&] { return stoker::Pool(device).defragment(); }) > 0 || sweep::fault_injected());
  const Buffer pinned = repeatable([&] { return Buffer::pinned(device, BYTES); });
  repeatable([&] { pinned.copy_from(first, 0, buffers[3], 0, BYTES); });
  repeatable([&] { buffers[0].read(first, 0, received, BYTES); });
  stoker::require(first.sync());
  CHECK(string(received, BYTES) == sent);
  CHECK(string(static_cast<char *>(pinned.address().data()), BYTES) == sent.substr(0, BYTES - 1) + "x");
  memset(received, 0, BYTES);
  stoker::require(stoker::Device(device).sync());
}

TEST(the_cpu) {
  sweep::run({"map task"}, [] { use("cpu0"); });
}

TEST(a_gpu) {
  sweep::run({"driver task"}, [] { use("gpu0"); });
}

TEST(a_plug_in) {
  CHECK(dlopen(EXAMPLE_PLUGIN, RTLD_NOW));
  injector::attach(EXAMPLE_PLUGIN);
  setenv("STOKER_DEVICE_PATH", fs::path(EXAMPLE_PLUGIN).parent_path().c_str(), 1);
  // A plug-in whose file cannot be read is passed over.
  sweep::run({"file task allocation", 12, STOKER_E_NOT_FOUND}, [] { use("example0"); });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
