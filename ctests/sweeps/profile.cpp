// The profiler.
#include "cache/fixtures.hpp"
#include "sweep.hpp"

namespace profile = stoker::profile;
using sweep::repeatable;

static void record(const std::function<void()> &work, const char *name) {
  repeatable([] { profile::start(); });
  profile::Profile ended;
  try {
    work();
    ended = profile::stop();
  } catch (const stoker::Error &) {
    // A stop that fails may have ended the recording or not.
    stoker_profile_stop(nullptr);
    throw;
  }
  const bool is_whole = !sweep::fault_injected();
  repeatable([&] { ended.save("trace.json"); });
  const string table = repeatable([&] { return ended.table(); }), trace = read_file("trace.json");
  CHECK(trace.front() == '{' && trace[trace.find_last_not_of('\n')] == '}');
  if (is_whole) CHECK(trace.find(name) != string::npos && table.find(name) != string::npos);
}

TEST(many_spans) {
  sweep::run({"file map allocation", 6}, [] {
    auto spans = [] {
      for (int i = 0; i < 4200; i++) profile::Span span("step", "batch " + to_string(i));
    };
    record(spans, "step");
  });
}

TEST(spans_on_a_gpu) {
  sweep::run({"driver", 12}, [] {
    auto upload = [] {
      const stoker::Queue queue({"gpu0", "q", {64}, 2});
      stoker::Consumer consumer = queue.consumer();
      stoker::require(queue.producer().push({stoker::bytes("batch", 5)}));
      stoker::require(static_cast<stoker_status>(consumer.front().outcome));
      stoker::require(stoker::Device("gpu0").sync());
    };
    record(upload, "queue.upload");
  });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
