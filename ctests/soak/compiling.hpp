// A process is killed while it compiles a new source. Another must get the right module, and then a hit.
#pragma once

#include "activity.hpp"

class Compiling : public Activity {
 public:
  Compiling() : Activity("compiles") {}

  void step() override {
    stoker::CompileOptions options;
    options.source = "int answer(void) { return " + to_string(steps) + "; }";
    options.cache = cache_.get();
    auto load = [&] {
      const auto module = stoker::Module::compile(options, HANG_TIMEOUT);
      CHECK(module && module->symbol<int()>("answer")() == steps);
      return module->describe();
    };
    Child victim(load);
    std::thread own([&] { check_sleep_ms(5), load(); });
    kill_within(200ms, victim);
    own.join();
    CHECK_CONTAINS(load().c_str(), "\"built\":false");
  }

 private:
  const Cache cache_{"memory?max_entries=8;" + scratch("code") + "?max_entries=64"};
};
