// Groups, with the embedded server and with Redis.
#include "cache/redis_server.hpp"
#include "sweep.hpp"

using stoker::Group;
using sweep::await;

// Takes two members through a call that each can end only once the other has begun it.
static void both(const Group (&members)[2], const std::function<stoker_status(stoker_group, int64_t)> &call) {
  const stoker_status first = call(members[0].get(), 0);
  if (first != STOKER_TIMEOUT) stoker::require(first);
  bool done[2] = {first == STOKER_OK, false};
  await([&](int64_t ms) {
    for (int rank : {1, 0}) {
      const stoker_status status = done[rank] ? STOKER_OK : call(members[rank].get(), ms / 2);
      if (status != STOKER_OK && status != STOKER_TIMEOUT) return status;
      done[rank] = status == STOKER_OK;
    }
    return done[0] && done[1] ? STOKER_OK : STOKER_TIMEOUT;
  });
}

static void meet(const string &server) {
  static int round;
  const string name = "job" + to_string(++round), large = value_for(1, 100 << 10);
  auto open = [&](uint32_t rank) { return sweep::repeatable([&] { return Group({name, server, 2, rank}); }); };
  const Group members[2] = {open(0), open(1)};
  auto expect_large = [&](auto get) {
    stoker_array value;
    stoker_handle hold = 0;
    const stoker_status status = get(&value, &hold);
    const stoker::Handle owner(hold);
    CHECK(status != STOKER_OK || string(static_cast<char *>(value.data), value.size) == large);
    return status;
  };
  both(members,
      [](stoker_group member, int64_t ms) { return stoker_group_join(member, ms, nullptr, nullptr, nullptr); });
  await([&](int64_t ms) { return stoker_group_set(members[0].get(), "key", large.data(), large.size(), ms); });
  await([&](int64_t ms) {
    return expect_large([&](auto... out) { return stoker_group_get(members[1].get(), "key", ms, out...); });
  });
  both(members, stoker_group_barrier);
  both(members, [&](stoker_group member, int64_t ms) {
    return expect_large([&](auto... out) { return stoker_group_broadcast(member, large.data(), large.size(), ms,
        out...); });
  });
  both(members, stoker_group_leave);
}

TEST(the_embedded_server_and_its_members) {
  sweep::run({"task socket allocation", 12, STOKER_E_LIMIT}, [] {
    const auto server = sweep::repeatable([] { return stoker::GroupServer(); });
    meet("127.0.0.1:" + to_string(server.port()));
  });
}

TEST(members_on_redis) {
  const Server server;
  sweep::run({"task socket allocation", 8}, [&] { meet(server.url); });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
