// Timed calls that succeed, die and hang, and tuning with them.
#pragma once

#include "activity.hpp"

class Timing : public Activity {
 public:
  Timing() : Activity("timed calls") {}

  // For `main`, since the program is its own worker.
  static void register_functions() {
    stoker::Runner::register_function("echo", [](std::string_view input) { return string(input); });
    stoker::Runner::register_function("die", [](std::string_view) { return raise(SIGKILL), string(); });
    stoker::Runner::register_function("hang", [](std::string_view) { return sleep(600), string(); });
  }

  void step() override {
    if (one_in(20)) runner_ = stoker::Runner();
    const string input = value_for(steps, below(200000));
    const auto echoed = runner_.call({0, "", "echo", "", input, HANG_TIMEOUT});
    CHECK_TEXT(echoed.message.c_str(), "");
    CHECK(echoed.outcome == STOKER_TIMED_SUCCEEDED && echoed.output == input);
    if (one_in(2)) tune();
    else CHECK_EQ(runner_.call({0, "", "hang", "", "", 1ms * (1 + below(20))}).outcome, STOKER_TIMED_TIMED_OUT);
    kills++;
  }

 private:
  void tune() {
    stoker::TuneOptions options;
    options.key = to_string(steps), options.cache = cache_.get(), options.runner = runner_.get();
    const size_t fit = below(2);
    for (size_t i = 0; i < 2; i++)
      options.candidates.push_back({to_string(i), {{0, "", i == fit ? "echo" : "die", "", "", HANG_TIMEOUT}}});
    CHECK_EQ(stoker::tune(options, HANG_TIMEOUT).value().winner, fit);
  }

  stoker::Runner runner_;
  const Cache cache_{"memory?max_entries=8"};
};
