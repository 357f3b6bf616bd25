// Device time in a profile, from CUDA's events.
#include <stoker.hpp>

#include "device/rig.hpp"
#include "gpu.hpp"

namespace {

namespace profile = stoker::profile;

struct Fixture {
  CUstream raw = (gpu::use_device(0), gpu::new_stream());
  stoker_stream stream = wrap(raw);
  stoker_buffer buffer = rig::allocate(stream, rig::MiB);

  static stoker_stream wrap(CUstream raw) {
    stoker_stream stream;
    CHECK_OK(stoker_stream_wrap("gpu0", raw, &stream));
    return stream;
  }
  void fill() const { CHECK_OK(stoker_buffer_fill(stream, buffer, 0, rig::MiB, "x", 1, rig::WAIT)); }
  void sync() const { CHECK_OK(stoker_stream_sync(stream, rig::WAIT)); }
};

// One figure of the totals of the fills, as the device or the host saw them.
uint64_t fills(const profile::Profile &recorded, bool on_device, const std::string &key = "count") {
  const std::string json = recorded.describe();
  for (size_t at = 0; (at = json.find("\"name\":\"device.fill\"", at + 1)) != std::string::npos;) {
    const size_t start = json.rfind('{', at);
    const std::string total = json.substr(start, json.find('}', at) - start);
    if ((total.find("\"on_device\":true") != std::string::npos) == on_device)
      return std::stoull(total.substr(total.find('"' + key + "\":") + key.size() + 3));
  }
  return 0;
}

}  // namespace

TEST(a_span_lasts_for_as_long_as_the_device_takes) {
  ONLY_ON_STANDIN();
  Fixture fixture;
  profile::start();
  STANDIN(set, "STANDIN_PAUSED", "1");
  fixture.fill();
  check_sleep_ms(300);
  STANDIN(set, "STANDIN_PAUSED", "0");
  fixture.sync();
  profile::Profile recorded = profile::stop();
  CHECK(fills(recorded, true) == 1 && fills(recorded, false) == 1);
  CHECK(fills(recorded, true, "nanoseconds") > 10'000'000);
}

TEST(stopping_takes_what_has_ended_and_waits_for_nothing) {
  Fixture fixture;
  profile::start();
  fixture.fill();
  CU(cuStreamSynchronize, fixture.raw);
  profile::Profile ended = profile::stop();
  CHECK_EQ(fills(ended, true), 1);

  profile::start();
  gpu::Gate gate(fixture.raw);
  for (int i = 0; i < 3; i++) fixture.fill();
  profile::Profile unfinished = profile::stop();
  CHECK(fills(unfinished, true) == 0 && fills(unfinished, false) == 3);
  CHECK_CONTAINS(unfinished.table().c_str(), "3 dropped as a device's unfinished work");
}

TEST(events_are_made_only_while_recording_and_are_reused_and_freed) {
  ONLY_ON_STANDIN();
  Fixture fixture;
  fixture.fill();
  CHECK_EQ(STANDIN(calls, "cuEventRecord"), 0);
  const uint64_t before = STANDIN(live, "event");
  profile::start();
  for (int i = 0; i < 100; i++) {
    fixture.fill();
    CU(cuStreamSynchronize, fixture.raw);
  }
  CHECK(STANDIN(calls, "cuEventCreate") <= before + 3);
  CHECK_EQ(fills(profile::stop(), true), 100);
  CHECK_EQ(STANDIN(live, "event"), before);
}

TEST(a_graph_capture_gets_no_events_and_stays_valid) {
  ONLY_ON_STANDIN();
  Fixture captured, other;
  profile::start();
  other.fill();
  CU(cuStreamBeginCapture, captured.raw, CU_STREAM_CAPTURE_MODE_GLOBAL);
  other.fill();
  CHECK_OK(stoker_buffer_fill(captured.stream, captured.buffer, 0, 1, "x", 1, rig::WAIT));
  CHECK_EQ(STANDIN(calls, "cuEventRecord"), 4);
  CUgraph graph;
  CU(cuStreamEndCapture, captured.raw, &graph);
  other.sync();
  captured.sync();
  profile::Profile recorded = profile::stop();
  CHECK(graph != nullptr && fills(recorded, true) == 2 && fills(recorded, false) == 3);
}

TEST(work_goes_on_when_its_events_cannot_be_created) {
  ONLY_ON_STANDIN();
  Fixture fixture;
  profile::start();
  STANDIN(set, "STANDIN_FAIL", "cuEventCreate");
  fixture.fill();
  STANDIN(set, "STANDIN_FAIL", nullptr);
  CHECK(rig::download(fixture.stream, fixture.buffer, 16) == rig::Bytes(16, 'x'));
  CHECK_CONTAINS(profile::stop().describe().c_str(), "\"dropped\":1,");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
