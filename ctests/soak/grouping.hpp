// Three processes form a group and exchange values. Then they leave, or one is killed and the others must get an error.
#pragma once

#include "activity.hpp"

class Grouping : public Activity {
 public:
  Grouping(const string &name, const string &server) : Activity(name), server_(server) {}

  void step() override {
    const bool ends_badly = one_in(3);
    auto follow = [&](uint32_t rank) {
      const stoker::Group group = meet(rank);
      if (ends_badly) await_death(group);
      else CHECK(group.leave(HANG_TIMEOUT) == stoker::Outcome::ok);
    };
    *met_ = 0;
    Child survivor([&] { follow(1); }), victim([&] { follow(2); });
    const stoker::Group group = meet(0);
    if (!ends_badly) {
      CHECK(group.leave(HANG_TIMEOUT) == stoker::Outcome::ok);
      return;
    }
    EVENTUALLY(*met_ == int{SIZE});
    std::thread own([&] { await_death(group); });
    kill_within(5ms, victim);
    own.join();
  }

 private:
  static constexpr uint32_t SIZE = 3;

  stoker::Group meet(uint32_t rank) const {
    stoker::Group group({"soak-" + to_string(steps), server_, SIZE, rank});
    if (!group.join(HANG_TIMEOUT)) FAIL("%s", stoker_last_error());
    CHECK(group.broadcast(value_for(steps + rank), HANG_TIMEOUT) == value_for(steps));
    CHECK(group.set(to_string(rank), value_for(steps + rank, 5000), HANG_TIMEOUT) == stoker::Outcome::ok);
    for (uint32_t other = 0; other < SIZE; other++)
      CHECK(group.get(to_string(other), HANG_TIMEOUT) == value_for(steps + other, 5000));
    ++*met_;
    return group;
  }

  static void await_death(const stoker::Group &group) {
    stoker_status status;
    while ((status = stoker_group_barrier(group.get(), std::chrono::milliseconds(HANG_TIMEOUT).count())) == STOKER_OK) {
    }
    CHECK_STATUS(status, STOKER_E_PEER);
  }

  const string server_;
  std::atomic<int> *const met_ = shared_counters();
};
