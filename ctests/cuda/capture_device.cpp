// Streams, events, buffers and modules while the host captures a graph: each call works or is refused.
#include "capture.hpp"
#include "device/rig.hpp"

using namespace rig;
using gpu::Graph;

namespace {

struct Fixture {
  CUcontext context = gpu::use_device(0);
  CUstream raw = gpu::new_stream();
  stoker_stream stream = wrap(raw);

  static stoker_stream wrap(CUstream raw) {
    stoker_stream stream;
    CHECK_OK(stoker_stream_wrap("gpu0", raw, &stream));
    return stream;
  }
};

size_t reserved_after_coalescing() {
  CHECK_OK(stoker_pool_coalesce("gpu0", STOKER_POOL_DEVICE, WAIT, nullptr));
  return statistics("gpu0").reserved;
}

void a_wait_for_the_device_is_refused_and_then_works() {
  Fixture fixture;
  stoker_stream own = new_stream("gpu0");
  void *lent;
  CHECK_OK(stoker_stream_raw(own, &lent));
  for (CUstream raw : {fixture.raw, static_cast<CUstream>(lent), gpu::new_blocking_stream()}) {
    Graph graph(raw);
    for (int64_t timeout : {int64_t{0}, WAIT, int64_t{STOKER_FOREVER}}) {
      CHECK_ERROR(stoker_device_sync("gpu0", timeout), STOKER_E_STATE, "captur");
    }
    graph.end();
    CHECK_OK(stoker_device_sync("gpu0", WAIT));
  }
}

}  // namespace

TEST(fills_and_copies_are_captured_and_run_at_each_launch) {
  Fixture fixture;
  stoker_buffer source = filled(fixture.stream, 1024, 1), target = filled(fixture.stream, 2048, 0);
  Graph graph(fixture.raw);
  CHECK_OK(stoker_buffer_copy(fixture.stream, target, 0, source, 0, 1024, WAIT));
  // The driver has no fill of eight bytes, so this one copies from a pinned buffer of the pool's.
  CHECK_OK(stoker_buffer_fill(fixture.stream, target, 1024, 1024, "abcdefgh", 8, WAIT));
  CHECK_EQ(graph.end(), 2);
  CHECK(download(fixture.stream, target, 2048) == Bytes(2048, 0));
  for (unsigned char value : {2, 3}) {
    CHECK_OK(stoker_buffer_fill(fixture.stream, target, 0, 2048, "zyxwvuts", 8, WAIT));
    CHECK_OK(stoker_buffer_fill(fixture.stream, source, 0, 1024, &value, 1, WAIT));
    graph.launch();
    Bytes found = download(fixture.stream, target, 2048);
    CHECK(found[0] == value && found[1023] == value && found[1024] == 'a' && found[2047] == 'h');
  }
}

TEST(copies_that_need_the_host_are_refused) {
  Fixture fixture;
  Bytes pageable(9 * MiB, 1), other(16);
  stoker_buffer buffer = upload(fixture.stream, pageable);
  Graph graph(fixture.raw);
  for (size_t size : {size_t{16}, pageable.size()}) {
    CHECK_ERROR(stoker_buffer_write(fixture.stream, buffer, 0, pageable.data(), size, WAIT), STOKER_E_STATE, "pinned");
    CHECK_ERROR(stoker_buffer_read(fixture.stream, buffer, 0, pageable.data(), size, WAIT), STOKER_E_STATE, "pinned");
  }
  CHECK_ERROR(stoker_stream_copy(fixture.stream, other.data(), pageable.data(), 16, STOKER_COPY_ON_HOST),
              STOKER_E_STATE, "captur");
  CHECK_EQ(graph.end(), 0);
  graph.launch(), graph.launch();
  CHECK(download(fixture.stream, buffer, pageable.size()) == pageable);
}

TEST(waits_and_callbacks_on_a_capturing_stream_are_refused) {
  Fixture fixture;
  stoker_event event = new_event("gpu0", STOKER_EVENT_TIMED);
  stoker_buffer buffer = allocate(fixture.stream, 16);
  Graph graph(fixture.raw);
  CHECK_ERROR(stoker_stream_sync(fixture.stream, 0), STOKER_E_STATE, "captur");
  CHECK_ERROR(stoker_stream_add_callback(fixture.stream, [](void *, stoker_status) { FAIL("it ran"); }, nullptr),
              STOKER_E_STATE, "captur");
  CHECK_ERROR(stoker_buffer_use(new_stream("gpu0"), buffer, WAIT), STOKER_E_STATE, "captur");
  CHECK_OK(stoker_stream_record(fixture.stream, event));
  CHECK_ERROR(stoker_event_sync(event, WAIT), STOKER_E_STATE, "captur");
  CHECK_ERROR(stoker_stream_wait(new_stream("cpu"), event, WAIT), STOKER_E_STATE, "captur");
  CHECK_ERROR(stoker_stream_wait(Fixture::wrap(nullptr), event, WAIT), STOKER_E_STATE, "captur");
  describe(event), describe(fixture.stream);
  CHECK_EQ(graph.end(), 0);

  CHECK_ERROR(stoker_stream_wait(fixture.stream, event, WAIT), STOKER_E_STATE, "record it again");
  CHECK_OK(stoker_stream_record(fixture.stream, event));
  CHECK_OK(stoker_event_sync(event, WAIT));
}

TEST(events_fork_and_join_within_a_capture_and_never_merge_two) {
  Fixture fixture, apart;
  stoker_stream side = new_stream("gpu0");
  stoker_event event = new_event("gpu0");
  stoker_buffer buffer = filled(fixture.stream, 16, 0);
  Graph graph(fixture.raw), other(apart.raw);
  CHECK_OK(stoker_stream_record(fixture.stream, event));
  CHECK_ERROR(stoker_stream_wait(apart.stream, event, WAIT), STOKER_E_STATE, "captur");
  CHECK_OK(stoker_stream_wait(side, event, WAIT));
  CHECK_OK(stoker_buffer_fill(side, buffer, 0, 16, "\7", 1, WAIT));
  CHECK_ERROR(stoker_stream_sync(side, 0), STOKER_E_STATE, "captur");
  CHECK_OK(stoker_stream_record(side, event));
  CHECK_OK(stoker_stream_wait(fixture.stream, event, WAIT));
  CHECK(other.end() == 0 && graph.end() == 1);
  graph.launch();
  CHECK(download(fixture.stream, buffer, 16) == Bytes(16, 7));
}

TEST(the_caller_waits_for_an_event_from_outside_the_capture) {
  Fixture fixture, outside;
  stoker_event event = new_event("gpu0");
  gpu::Gate gate(outside.raw);
  CHECK_OK(stoker_stream_record(outside.stream, event));
  Graph graph(fixture.raw);
  CHECK_STATUS(stoker_stream_wait(fixture.stream, event, 10), STOKER_TIMEOUT);
  gate.open();
  CHECK_OK(stoker_stream_wait(fixture.stream, event, WAIT));
  CHECK_EQ(graph.end(), 0);
}

TEST(the_default_stream_is_refused_while_a_blocking_one_captures) {
  gpu::use_device(0);
  stoker_stream legacy = Fixture::wrap(nullptr);
  stoker_buffer buffer = filled(legacy, 16, 1), spare = filled(legacy, 16, 2);
  Graph graph(gpu::new_blocking_stream());
  CHECK_ERROR(stoker_buffer_fill(legacy, buffer, 0, 16, "x", 1, WAIT), STOKER_E_STATE, "default stream");
  CHECK_ERROR(stoker_stream_record(legacy, new_event("gpu0")), STOKER_E_STATE, "default stream");
  CHECK_ERROR(stoker_stream_sync(legacy, WAIT), STOKER_E_STATE, "default stream");
  CHECK_OK(stoker_release(spare));
  reserved_after_coalescing();
  CHECK_EQ(graph.end(), 0);
  CHECK(download(legacy, buffer, 16) == Bytes(16, 1));
}

TEST(a_wait_for_the_device_is_refused_during_a_capture) { a_wait_for_the_device_is_refused_and_then_works(); }

TEST(a_wait_for_the_device_is_refused_during_a_capture_on_an_old_driver) {
  gpu::use_old_driver();
  a_wait_for_the_device_is_refused_and_then_works();
}

TEST(a_graph_keeps_the_buffers_that_it_uses_in_their_places) {
  Fixture fixture;
  stoker_buffer hole = allocate(fixture.stream, 4 * KiB), result = filled(fixture.stream, 4 * KiB, 0);
  Graph graph(fixture.raw);
  stoker_buffer temporary = filled(fixture.stream, 4 * KiB, 5);
  CHECK_OK(stoker_buffer_copy(fixture.stream, result, 0, temporary, 0, 4 * KiB, WAIT));
  CHECK_OK(stoker_release(temporary));
  CHECK_EQ(graph.end(), 2);

  CHECK_OK(stoker_release(hole));
  CHECK_OK(stoker_pool_defragment("gpu0", STOKER_POOL_DEVICE, WAIT, nullptr));
  std::vector<stoker_buffer> later;
  for (int i = 0; i < 4; i++) later.push_back(filled(fixture.stream, 4 * KiB, 9));
  graph.launch();
  CHECK(download(fixture.stream, result, 4 * KiB) == Bytes(4 * KiB, 5));
  for (stoker_buffer buffer : later) {
    CHECK(download(fixture.stream, buffer, 4 * KiB) == Bytes(4 * KiB, 9));
    CHECK_OK(stoker_release(buffer));
  }
  CHECK_OK(stoker_release(result));
  CHECK(reserved_after_coalescing() > 0);
  graph.destroy();
  await([] { return reserved_after_coalescing() == 0; });
}

TEST(memory_that_is_freed_during_a_capture_waits_for_the_work_before_it) {
  for (bool host_destroys_its_stream : {false, true}) {
    Fixture fixture;
    stoker_stream other = new_stream("gpu0");
    stoker_buffer buffer = allocate(other, 2 * MiB);
    gpu::Gate gate(fixture.raw);
    CHECK_OK(stoker_buffer_fill(fixture.stream, buffer, 0, 2 * MiB, "\1", 1, WAIT));
    Graph graph(fixture.raw);
    CHECK_OK(stoker_release(buffer));
    CHECK_OK(stoker_release(other));
    CHECK_EQ(reserved_after_coalescing(), 2 * MiB);
    if (host_destroys_its_stream) CHECK_OK(stoker_release(fixture.stream));
    gpu::allow_background_calls();
    CHECK_EQ(graph.end(), 0);
    if (host_destroys_its_stream) CU(cuStreamDestroy, fixture.raw);
    CHECK_STATUS(stoker_pool_coalesce("gpu0", STOKER_POOL_DEVICE, 30, nullptr), STOKER_TIMEOUT);
    gate.open();
    CHECK_EQ(reserved_after_coalescing(), 0);
  }
}

TEST(defragmenting_moves_nothing_of_a_capturing_streams) {
  Fixture fixture;
  std::vector<stoker_buffer> kept = fragment(fixture.stream);
  reserved_after_coalescing();
  Graph graph(fixture.raw);
  CHECK_ERROR(stoker_pool_defragment("gpu0", STOKER_POOL_DEVICE, STOKER_FOREVER, nullptr), STOKER_E_STATE, "captur");
  CHECK_EQ(graph.end(), 0);
  CHECK_OK(stoker_pool_defragment("gpu0", STOKER_POOL_DEVICE, WAIT, nullptr));
  check_fragments(fixture.stream, kept);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
