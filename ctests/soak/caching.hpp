// Processes race to compute one value, and some are killed. Everyone who lives must get the right bytes.
#pragma once

#include "activity.hpp"

class Caching : public Activity {
 public:
  // `unreliable` is a server in the spec, which is killed too.
  Caching(const string &name, const string &spec, Server *unreliable = nullptr)
      : Activity(name), spec_(spec), cache_(spec), unreliable_(unreliable) {}

  void step() override {
    if (one_in(50)) cache_ = Cache(spec_);
    const int key = steps;
    const size_t size = 1 + below(20000);
    *computations_ = 0;
    {
      Child victim([&] { compute(cache_, key, size); }), survivor([&] { compute(Cache(spec_), key, size); });
      std::thread own([&] { check_sleep_ms(2), compute(cache_, key, size); });
      if (unreliable_ && is_up_ && one_in(100)) unreliable_->stop(), is_up_ = false, kills++;
      kill_within(8ms, victim);
      own.join();
    }
    // The second is for whoever takes over. Without their server, each may compute for itself.
    if (!unreliable_) CHECK(*computations_ == 1 || *computations_ == 2);
    CHECK(has(cache_, key));
    for (int i = 0; i < 20; i++) {
      const int old = below(key + 1);
      if (!has(cache_, old) && one_in(4)) put(cache_, old, size);
    }
  }

  void between_rounds() override {
    if (!std::exchange(is_up_, true)) unreliable_->start();
  }

 private:
  void compute(const Cache &cache, int key, size_t size) const {
    auto slowly = [&] { return ++*computations_, check_sleep_ms(3), value_for(key, size); };
    const auto value = cache.get_or_compute("c", to_string(key), slowly, HANG_TIMEOUT);
    CHECK(value && value->view() == value_for(key, size));
  }

  const string spec_;
  Cache cache_;
  Server *const unreliable_;
  bool is_up_ = true;
  std::atomic<int> *const computations_ = shared_counters();
};
