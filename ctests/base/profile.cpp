// The profiler, through the C interface and its wrapper. What a trace holds is python/tests/test_profile.py's subject.
#include <sys/stat.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <stoker.hpp>

#include "device/rig.hpp"

namespace {

namespace profile = stoker::profile;

uint64_t begin(const char *name) {
  uint64_t span = ~uint64_t{0};
  CHECK_OK(stoker_profile_begin(name, nullptr, &span));
  return span;
}

void spans(size_t count, const char *name) {
  while (count--) CHECK_OK(stoker_profile_end(begin(name)));
}

uint64_t number(const std::string &json, const std::string &key) {
  const size_t at = json.find('"' + key + "\":");
  if (at == std::string::npos) FAIL("%s has no %s", json.c_str(), key.c_str());
  return std::stoull(json.substr(at + key.size() + 3));
}

// One figure of a name's totals.
uint64_t total(const profile::Profile &recorded, const std::string &name, const std::string &key = "count") {
  const std::string json = recorded.describe();
  const size_t at = json.find("\"name\":\"" + name + '"');
  return at == std::string::npos ? 0 : number(json.substr(json.rfind('{', at)), key);
}

std::string in_folder(const char *name) { return std::string(check_folder()) + "/" + name; }

std::string read(const std::string &path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string trace_of(const profile::Profile &recorded) {
  recorded.save(in_folder("trace.json"));
  return read(in_folder("trace.json"));
}

}  // namespace

TEST(nothing_is_recorded_outside_a_recording) {
  CHECK(!profile::is_on() && begin("before") == 0);
  CHECK_OK(stoker_profile_end(0));
  profile::counter("before", 1);
  CHECK_ERROR(stoker_profile_stop(nullptr), STOKER_E_STATE, "start it first");

  CHECK_OK(stoker_profile_start(nullptr));
  CHECK(profile::is_on());
  spans(1, "during");
  CHECK_ERROR(stoker_profile_start(nullptr), STOKER_E_STATE, "already recording");
  profile::Profile recorded = profile::stop();
  CHECK(!profile::is_on() && begin("after") == 0);
  CHECK(number(recorded.describe(), "events") == 1 && total(recorded, "during") == 1);
}

TEST(bad_arguments_are_refused) {
  for (size_t bytes : {size_t{STOKER_PROFILE_MIN_BYTES} - 1, size_t{STOKER_PROFILE_MAX_BYTES} + 1}) {
    stoker_profile_options options{sizeof options, bytes};
    CHECK_ERROR(stoker_profile_start(&options), STOKER_E_ARGUMENT, "use 65536 to 2147483648");
  }
  uint64_t span;
  CHECK_ERROR(stoker_profile_begin(nullptr, nullptr, &span), STOKER_E_ARGUMENT, "name is NULL");
  CHECK_ERROR(stoker_profile_begin("step", nullptr, nullptr), STOKER_E_ARGUMENT, "span is NULL");
  CHECK_ERROR(stoker_profile_counter(nullptr, 1), STOKER_E_ARGUMENT, "name is NULL");
  CHECK_STATUS(stoker_profile_save(0, "trace.json"), STOKER_E_HANDLE);
  profile::start();
  profile::Profile recorded = profile::stop();
  CHECK_ERROR(stoker_profile_save(recorded.get(), nullptr), STOKER_E_ARGUMENT, "path is NULL");
  CHECK_STATUS(stoker_profile_table(recorded.get(), nullptr, nullptr), STOKER_E_ARGUMENT);
}

TEST(a_spans_own_time_leaves_out_the_spans_within_it) {
  profile::start();
  {
    profile::Span step("step");
    for (int i = 0; i < 3; i++) {
      profile::Span layer(std::string("layer"), std::to_string(i)), kernel("kernel");
      check_sleep_ms(2);
    }
  }
  profile::Profile recorded = profile::stop();
  auto time = [&](const char *name) { return total(recorded, name, "nanoseconds"); };
  CHECK(total(recorded, "step") == 1 && total(recorded, "layer") == 3 && time("kernel") >= 5'900'000);
  CHECK_EQ(total(recorded, "step", "self_nanoseconds"), time("step") - time("layer"));
  CHECK_EQ(total(recorded, "layer", "self_nanoseconds"), time("layer") - time("kernel"));

  const std::string table = recorded.table();
  CHECK(table.find("step\n") < table.find("layer\n") && table.find("layer\n") < table.find("kernel\n"));
  CHECK_CONTAINS(table.c_str(), "\n7 events in ");
}

TEST(a_span_ends_once_on_any_thread_and_only_in_its_own_recording) {
  profile::start();
  const uint64_t stale = begin("stale");
  CHECK_OK(stoker_profile_stop(nullptr));

  profile::start();
  begin("open");
  for (uint64_t wrong : {stale, uint64_t{1}, ~uint64_t{0}}) CHECK_OK(stoker_profile_end(wrong));
  const uint64_t handed = begin("handed");
  std::thread([&] { CHECK_OK(stoker_profile_end(handed)); }).join();
  check_sleep_ms(5);
  CHECK_OK(stoker_profile_end(handed));
  profile::Profile recorded = profile::stop();
  CHECK(total(recorded, "open", "self_nanoseconds") >= 4'900'000);
  const std::string trace = trace_of(recorded);
  CHECK(trace.find("\"unfinished\":1") < trace.find("\"handed\"") && trace.find("stale") == std::string::npos);
  CHECK_EQ(trace.find("unfinished"), trace.rfind("unfinished"));
}

TEST(texts_that_change_in_place_are_read_again) {
  char name[] = "name 0", detail[] = "detail 0";
  profile::start();
  for (char *changed : {&name[5], &detail[7], &name[5]}) {
    profile::Span span(name, detail);
    ++*changed;
  }
  spans(1, name);
  profile::Profile recorded = profile::stop();
  CHECK(total(recorded, "name 0") == 1 && total(recorded, "name 1") == 2 && total(recorded, "name 2") == 1);
  const std::string trace = trace_of(recorded);
  CHECK(trace.find("detail 1") != std::string::npos && trace.find("detail 1") == trace.rfind("detail 1"));
}

TEST(a_moved_span_is_ended_by_its_last_owner) {
  profile::start();
  profile::Span kept("replaced");
  {
    profile::Span moved("moved");
    kept = std::move(moved);
  }
  CHECK_CONTAINS(trace_of(profile::stop()).c_str(), "unfinished\":1}}\n]}");
}

TEST(more_threads_than_shards_lose_nothing) {
  profile::start();
  std::vector<std::thread> threads;
  for (int i = 0; i < 200; i++) threads.emplace_back(spans, 300, "work");
  for (std::thread &thread : threads) thread.join();
  profile::Profile recorded = profile::stop();
  CHECK(total(recorded, "work") == 200 * 300 && number(recorded.describe(), "dropped") == 0);
}

TEST(a_full_buffer_keeps_the_earliest_spans_and_counts_the_rest) {
  constexpr size_t MANY = 20000;
  profile::start(STOKER_PROFILE_MIN_BYTES);
  profile::Span epoch("epoch");
  spans(MANY, "step");
  CHECK_EQ(begin("late"), 0);
  epoch.end();
  profile::Profile recorded = profile::stop();
  const uint64_t kept = total(recorded, "step"), dropped = number(recorded.describe(), "dropped");
  CHECK(kept > 2000 && kept * 24 < STOKER_PROFILE_MIN_BYTES);
  CHECK_EQ(kept + dropped, MANY + 1);
  CHECK_CONTAINS(recorded.table().c_str(), (std::to_string(dropped) + " dropped by a full buffer").c_str());
  CHECK(total(recorded, "epoch") == 1 && trace_of(recorded).find("unfinished") == std::string::npos);

  profile::start(STOKER_PROFILE_MIN_BYTES);
  for (int i = 0; i < 1000; i++) profile::Span span("wordy", std::to_string(i) + std::string(1000, '.'));
  recorded = profile::stop();
  CHECK(total(recorded, "wordy") > 40 && total(recorded, "wordy") * 1000 < STOKER_PROFILE_MIN_BYTES);
}

TEST(a_span_that_races_a_stop_never_reaches_the_next_recording) {
  // The threads end their own spans and the last recording's witness late, which must end nothing in the next one.
  std::atomic<uint64_t> stale{0};
  std::atomic<int> stops{0}, recorded_after{-1};
  std::atomic<bool> done{false};
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; i++) {
    threads.emplace_back([&] {
      while (!done) {
        const int before = stops;
        if (const uint64_t span = begin("racing")) {
          CHECK_OK(stoker_profile_end(stale));
          recorded_after = before;
          usleep(50);
          CHECK_OK(stoker_profile_end(span));
        } else {
          std::this_thread::yield();
        }
      }
    });
  }
  while (stops < 100) {
    profile::start();
    const uint64_t witness = begin("witness");
    while (recorded_after != stops) usleep(50);
    profile::Profile recorded = profile::stop();
    stale = witness;
    stops++;
    CHECK(total(recorded, "racing") > 0);
    std::istringstream trace(trace_of(recorded));
    int unfinished = 0;
    for (std::string line; std::getline(trace, line);)
      unfinished += line.find("witness") != std::string::npos && line.find("unfinished") != std::string::npos;
    CHECK_EQ(unfinished, 1);
  }
  done = true;
  for (std::thread &thread : threads) thread.join();
}

TEST(of_threads_that_start_and_stop_at_once_each_recording_goes_to_one) {
  std::atomic<int> starts{0}, stops{0};
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) {
    threads.emplace_back([&] {
      for (int round = 0; round < 500; round++) {
        const stoker_status started = stoker_profile_start(nullptr);
        spans(3, "between");
        const stoker_status stopped = stoker_profile_stop(nullptr);
        for (stoker_status status : {started, stopped}) CHECK(status == STOKER_OK || status == STOKER_E_STATE);
        starts += started == STOKER_OK, stops += stopped == STOKER_OK;
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  CHECK(starts > 0 && starts == stops && !profile::is_on());
}

TEST(a_child_forked_amid_spans_starts_afresh_and_can_use_an_ended_profile) {
  profile::start();
  spans(2, "earlier");
  profile::Profile earlier = profile::stop();
  profile::start(STOKER_PROFILE_MIN_BYTES);
  const uint64_t parents = begin("parent");
  std::atomic<bool> done{false};
  std::thread busy([&] {
    while (!done) spans(1, "busy");
  });
  for (int i = 0; i < 20; i++) {
    rig::in_child([&] {
      CHECK(!profile::is_on() && total(earlier, "earlier") == 2);
      profile::start();
      begin("child");
      CHECK_OK(stoker_profile_end(parents));
      profile::Profile own = profile::stop();
      CHECK_EQ(number(own.describe(), "events"), 1);
      CHECK_CONTAINS(trace_of(own).c_str(), "unfinished");
    });
  }
  done = true;
  busy.join();
  profile::Profile recorded = profile::stop();
  CHECK(total(recorded, "parent") == 1 && total(recorded, "child") == 0);
}

TEST(a_trace_respects_the_umask_and_a_failed_save_leaves_nothing) {
  namespace fs = std::filesystem;
  profile::start();
  profile::counter("loss", NAN);
  profile::Profile recorded = profile::stop();
  CHECK_EQ(number(recorded.describe(), "events"), 0);
  CHECK(stoker_profile_save(recorded.get(), in_folder("absent/trace.json").c_str()) < 0);
  CHECK_CONTAINS(stoker_last_error(), "absent/trace.json");
  CHECK_EQ(mkfifo(in_folder("pipe").c_str(), 0600), 0);
  CHECK_ERROR(stoker_profile_save(recorded.get(), in_folder("pipe").c_str()), STOKER_E_IO, "not an ordinary file");
  CHECK(stoker_profile_save(recorded.get(), in_folder("trace.json/").c_str()) < 0);
  CHECK_EQ(std::distance(fs::directory_iterator(check_folder()), {}), 1);

  umask(077);
  CHECK_CONTAINS(trace_of(recorded).c_str(), "traceEvents");
  CHECK_EQ(fs::status(in_folder("trace.json")).permissions(), 0600);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
