// Each handle that an export takes is released during the call. A call that is waiting on it then ends.
#include <future>

#include "fixture.hpp"

namespace {

constexpr int ROUNDS = 12;

bool takes_a_handle(const Part &part) {
  if (part.kind == Kind::Output) return false;
  for (const Part &inner : part.parts)
    if (takes_a_handle(inner)) return true;
  return part.kind == Kind::Handle;
}

void spin(int turns) {
  for (std::atomic<int> turn{0}; turn++ < turns;) {
  }
}

void race(Fixture &fixture, const Location &location, int round, bool is_release) {
  const stoker_handle handle = location.get();
  std::atomic<int> ready{0};
  auto start = [&] {
    for (ready++; ready < 2;) std::this_thread::yield();
  };
  stoker_status released;
  // The release comes later in each round, from before the call to well within it.
  std::thread releaser([&] { start(), spin(4 << round), released = stoker_release(handle); });
  start(), spin(16);
  const stoker_status status = fixture.checked_call();
  releaser.join();
  if (status != STOKER_OK && status != STOKER_E_HANDLE && status != STOKER_CLOSED)
    FAIL("releasing %s gave %s: %s", location.path.c_str(), stoker_status_name(status), stoker_last_error());
  CHECK_EQ(released, is_release && status == STOKER_OK ? STOKER_E_HANDLE : STOKER_OK);
}

const Location *find(const std::vector<Location> &locations, const std::string &label) {
  for (const Location &location : locations)
    if (location.is_in({label})) return &location;
  return nullptr;
}

// False if the call had not begun when its handle was released.
bool release_during_wait(const Export &exported, const Recipe &recipe, int64_t timeout, int pause_ms) {
  Fixture fixture(exported, recipe, true);
  const std::vector<Location> locations = fixture.locations();
  if (const Location *timeout_ms = find(locations, "timeout_ms")) {
    timeout_ms->set(1);
    CHECK_STATUS(fixture.checked_call(), STOKER_TIMEOUT);
    timeout_ms->set(timeout);
  }
  auto call = std::async(std::launch::async, [&] { return fixture.checked_call(); });
  if (call.wait_for(std::chrono::milliseconds(pause_ms)) == std::future_status::ready)
    FAIL("it did not wait, but gave %s", stoker_status_name(call.get()));
  CHECK_OK(stoker_release(find(locations, fixture.awaited)->get()));
  if (call.wait_for(std::chrono::milliseconds(WAIT)) != std::future_status::ready)
    FAIL("releasing %s did not end the wait", fixture.awaited.c_str());
  const stoker_status status = call.get();
  if (status != STOKER_E_HANDLE) CHECK_STATUS(status, STOKER_CLOSED);
  return status == STOKER_CLOSED;
}

void release_each_handle(const Export &exported, const Recipe &recipe) {
  confine_to(check_folder()), load_plugins();
  std::vector<size_t> handles;
  bool waits;
  {
    Fixture fixture(exported, recipe);
    const std::vector<Location> locations = fixture.locations();
    for (size_t i = 0; i < locations.size(); i++)
      if (locations[i].part->kind == Kind::Handle && locations[i].get() != 0) handles.push_back(i);
    waits = !fixture.awaited.empty();
    if (find(locations, "timeout_ms") && !waits && fixture.why_not_stalled.empty())
      FAIL("the recipe does not say how it waits");
    CHECK(!waits || find(locations, fixture.awaited));
    CHECK_OK(fixture.call());
  }
  for (size_t index : handles) {
    for (int round = 0; round < ROUNDS; round++) {
      Fixture fixture(exported, recipe);
      race(fixture, fixture.locations()[index], round, std::strcmp(exported.name, "stoker_release") == 0);
    }
  }
  if (!waits) return;
  for (int64_t timeout : {int64_t{STOKER_FOREVER}, INT64_MAX})
    for (int pause_ms = 20; !release_during_wait(exported, recipe, timeout, pause_ms);) pause_ms *= 2;
}

}  // namespace

int main(int argc, char **argv) {
  return test_each_export<release_each_handle>(argc, argv, [](const Export &exported) {
    return takes_a_handle({exported.name, Kind::Struct, 0, 0, exported.parameters});
  });
}
