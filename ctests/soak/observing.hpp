// Records what all the other activities do, and takes their messages.
#pragma once

#include "activity.hpp"

class Observing : public Activity {
 public:
  Observing() : Activity("profiles and the log") { stoker::log::set_level(STOKER_LOG_DEBUG); }

  void step() override {
    const string mark = "soak step " + to_string(steps);
    stoker::profile::start(1 << 20);
    {
      const stoker::profile::Span span(mark);
      stoker::log::write(STOKER_LOG_INFO, mark, "soak");
      check_sleep_ms(below(50));
    }
    const stoker::profile::Profile profile = stoker::profile::stop();
    profile.save(scratch("trace.json"));
    CHECK_CONTAINS(profile.table().c_str(), mark.c_str());
    CHECK(read_file(scratch("trace.json")).find('"' + mark + '"') != string::npos);
    EVENTUALLY(marks_ == steps + 1);
  }

 private:
  // It takes no lock, since forked children run it too.
  void receive(const stoker::log::Record &record) {
    CHECK(*record.message);
    if (record.target == std::string_view("soak")) CHECK(record.message == "soak step " + to_string(marks_++));
  }

  std::atomic<int> marks_{0};
  const stoker::log::Handler handler_{[this](const stoker::log::Record &record) { receive(record); }};
};
