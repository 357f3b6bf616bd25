// Joining, values, barriers and broadcasts.
#include <set>

#include "fixtures.hpp"

ON_BOTH(ranks_are_given_as_asked_and_the_rest_are_assigned) {
  Group members[]{backend.open(4), backend.open(4, 0), Group({"job", backend.address(), 4, 2, true}), backend.open(4)};
  std::set<uint32_t> ranks;
  for (Group &member : members) {
    Group::Seat seat = member.join(30s).value();
    CHECK(seat.size == 4 && seat.root == 2 && ranks.insert(seat.rank).second && seat.rank < 4);
  }
  CHECK(members[1].join()->rank == 0 && members[2].join()->rank == 2);
  CHECK_CONTAINS(members[2].describe().c_str(), R"("state":"joined","awaiting":null,"failure":null,"size":4,"rank":2)");
}

ON_BOTH(a_group_of_one_never_waits) {
  Group alone = backend.join(1, 0);
  CHECK(alone.barrier(0ms) == Outcome::ok && alone.broadcast("x", 0ms) == "x" && !alone.get("k", 0ms));
  CHECK(alone.set("k", "v", 0ms) == Outcome::ok && alone.get("k", 0ms) == "v" && alone.leave(0ms) == Outcome::ok);
  CHECK(alone.barrier() == Outcome::closed && alone.set("k", "v") == Outcome::closed);
}

ON_BOTH(a_join_that_times_out_names_the_missing_and_keeps_its_place) {
  Group first = backend.open(6, 1), second = backend.open(6, 2);
  EVENTUALLY(awaits(first, "ranks 0, 3-5 are missing") && awaits(second, "within 10 ms: ranks 0, 3-5 are missing"));
  CHECK_THROWS(first.barrier(), STOKER_E_STATE, "join it first");
  Group third = backend.open(6);
  EVENTUALLY(awaits(first, "3 of its 6 members are missing, and nobody has asked for ranks 0, 3-5"));
  Group rest[]{backend.open(6, 0), backend.open(6, 3), backend.open(6, 5)};
  CHECK(first.join(30s)->rank == 1 && third.join(30s)->rank == 4);
}

ON_BOTH(a_repeated_rank_or_root_or_a_disagreement_on_size_fails_everyone) {
  auto check_all_fail = [&](std::vector<stoker::GroupOptions> all, const char *words) {
    std::vector<Group> members;
    for (auto &options : all) options.server = backend.address(), members.emplace_back(options);
    for (Group &member : members) CHECK_THROWS(member.join(30s), STOKER_E_PEER, words);
  };
  check_all_fail({{"a", "", 4, 0}, {"a", "", 4, 1}, {"a", "", 4, 1}, {"a", "", 4, 3}}, "asked for rank 1");
  check_all_fail({{"a", "", 2, 0, true}, {"a", "", 2, 1, true}}, "asked to be the root");
  check_all_fail({{"a", "", 2}, {"a", "", 3}}, "its size is ");
  backend.fill(2);
}

ON_BOTH(a_conflict_waits_for_a_straggler_to_hear_of_it) {
  Group one = backend.open(3, 1), other = backend.open(3, 1);
  EVENTUALLY(awaits(one, "asked for rank 1"));
  CHECK_THROWS(backend.open(3, 2).join(30s), STOKER_E_PEER, "asked for rank 1");
}

ON_BOTH(a_value_is_set_once_and_wakes_those_who_wait) {
  auto members = backend.fill(3);
  CHECK(!members[0].get("id", 20ms));
  CHECK_CONTAINS(stoker_last_error(), "nobody set \"id\" within 20 ms; it is awaited from ranks 1-2");
  const string id("\0\r\n$-1\r\n", 8), large = value_for(1, 4 << 20);
  std::thread waiter([&] { CHECK(members[0].get("id") == id); });
  CHECK(members[1].set("id", id) == Outcome::ok && members[2].set("id", id) == Outcome::ok);
  waiter.join();
  CHECK_THROWS(members[2].set("id", "other"), STOKER_E_EXISTS, "set only once");
  stoker::require(members[0].set("", "")), stoker::require(members[0].set("large", large));
  CHECK(members[1].get("") == "" && members[2].get("large") == large && members[2].get("id") == id);
  CHECK_THROWS(members[0].set("larger", large + "x"), STOKER_E_LIMIT, "the most is 4194304");
  CHECK_THROWS(members[0].get(string(1025, 'k')), STOKER_E_LIMIT, "the most is 1024");
}

ON_BOTH(a_barrier_that_times_out_names_the_missing_and_is_resumed) {
  auto members = backend.fill(10);
  for (int rank : {0, 1, 2, 4, 5, 6, 7, 0, 0, 0}) CHECK(members[rank].barrier(1ms) == Outcome::timeout);
  CHECK_CONTAINS(stoker_last_error(), "group \"job\": the barrier did not end within 1 ms: ranks 3, 8-9 are missing");
  CHECK_THROWS(members[0].broadcast("x"), STOKER_E_STATE, "repeat it before a broadcast");
  pass_barrier(members);
  CHECK(members[9].barrier(0ms) == Outcome::timeout);
  CHECK_CONTAINS(stoker_last_error(), "ranks 0-8 are missing");
}

ON_BOTH(barriers_and_broadcasts_in_quick_succession_never_run_together) {
  auto *arrivals = shared_counters();
  in_processes(5, [&](int rank) {
    Group group({"job", backend.address(), 5, rank, rank == 3});
    CHECK(group.join(30s));
    for (int round = 1; round <= 200; round++) {
      ++*arrivals;
      // Some poll, and so repeat their arrival.
      while (group.barrier(rank % 2 && round % 10 == 0 ? 0ms : 30s) == Outcome::timeout) CHECK(rank % 2);
      CHECK_EQ(*arrivals, 5 * round);
      const size_t size = round == 100 ? 4 << 20 : round % 7;
      CHECK(group.broadcast(value_for(round * 10 + rank, size), 30s) == value_for(round * 10 + 3, size));
    }
  });
}

ON_BOTH(a_broadcast_names_the_missing_and_refuses_what_is_too_large) {
  auto members = backend.fill(2);
  CHECK_THROWS(members[0].broadcast(string((4 << 20) + 1, 'x')), STOKER_E_LIMIT, "the most is");
  CHECK(!members[0].broadcast("shape", 5ms));
  CHECK_CONTAINS(stoker_last_error(), "rank 1 is missing");
  CHECK(members[1].broadcast("") == "shape" && members[0].broadcast("shape") == "shape");
}

ON_BOTH(a_barrier_against_a_broadcast_fails_everyone) {
  auto members = backend.fill(3);
  CHECK(members[0].barrier(0ms) == Outcome::timeout);
  CHECK_THROWS(members[1].broadcast(""), STOKER_E_PEER, "rank 1 made a broadcast where rank 0 made a barrier");
  for (int rank : {0, 2}) CHECK_THROWS(members[rank].barrier(), STOKER_E_PEER, "made a broadcast where");
}

ON_BOTH(names_are_only_text_and_namespaces_keep_jobs_apart) {
  std::vector<Group> strangers;
  const std::vector<string> names{"", "*", "a", "A", "{a}", "a}:door", "a\r\nFLUSHALL\r\n", "\"é", string(1024, 'n')};
  for (const string &name : names) strangers.push_back(backend.open(2, 0, name));
  for (size_t i = 0; i < names.size(); i++) {
    Group partner = backend.open(2, 1, names[i]);
    CHECK(partner.join(30s) && strangers[i].join(30s) && partner.set(names[i], names[i]) == Outcome::ok);
    CHECK(strangers[i].get(names[i], 0ms) == names[i]);
  }
  Group ours = backend.open(2, 0);
  setenv("STOKER_NAMESPACE", "theirs", 1);
  Group theirs = backend.open(2, 0);
  EVENTUALLY(awaits(ours, "rank 1 is missing") && awaits(theirs, "rank 1 is missing (in the namespace \"theirs\")"));
}

ON_BOTH(a_release_ends_every_wait) {
  const std::function<stoker_status(stoker_group)> waits[]{
      [](stoker_group group) { return stoker_group_barrier(group, STOKER_FOREVER); },
      [](stoker_group group) { return stoker_group_leave(group, STOKER_FOREVER); },
      [](stoker_group group) {
        stoker_array value;
        stoker_handle hold;
        return stoker_group_get(group, "k", STOKER_FOREVER, &value, &hold);
      },
      [](stoker_group group) { return stoker_group_join(group, STOKER_FOREVER, nullptr, nullptr, nullptr); }};
  for (auto &wait : waits) {
    auto members = backend.fill(2);
    if (&wait == &waits[3]) members[0] = backend.open(2);
    std::thread waiter([&, group = members[0].get()] {
      stoker_status status = wait(group);
      CHECK(status == STOKER_CLOSED || status == STOKER_E_HANDLE);
    });
    check_sleep_ms(50);
    members[0].release();
    waiter.join();
  }
}

ON_BOTH(a_second_thread_cannot_join_in_on_a_barrier) {
  auto members = backend.fill(2);
  std::thread waiter([&] { EVENTUALLY(stoker_group_barrier(members[0].get(), STOKER_FOREVER) == STOKER_OK); });
  EVENTUALLY(stoker_group_barrier(members[0].get(), 0) == STOKER_E_STATE);
  CHECK(members[1].barrier() == Outcome::ok);
  waiter.join();
}

TEST(bad_options_are_refused_without_repeating_a_password) {
  for (const char *name : {"WORLD_SIZE", "RANK", "MASTER_ADDR"}) unsetenv(name);
  const string nowhere = "127.0.0.1:" + Listener().port;
  CHECK_THROWS(Group({"g", nowhere}), STOKER_E_ARGUMENT, "set WORLD_SIZE");
  CHECK_THROWS(Group({"g", "", 2}), STOKER_E_ARGUMENT, "no server is given");
  CHECK_THROWS(Group({"g", nowhere, 2, 2}), STOKER_E_ARGUMENT, "a group of 2 has no rank 2");
  CHECK_THROWS(Group({"g", nowhere, 4097}), STOKER_E_LIMIT, "the most is 4096");
  CHECK_THROWS(Group({"g", nowhere, SIZE_MAX}), STOKER_E_LIMIT, "no group can have");
  CHECK_THROWS(Group({string(1025, 'g'), nowhere, 2}), STOKER_E_LIMIT, "the most is 1024");
  for (string server : {"127.0.0.1", "127.0.0.1:0", "http://hunter2@127.0.0.1:1", "redis://:hunter2@127.0.0.1:x",
                        "redis://127.0.0.1:1?password=a&hunter2", "127.0.0.1:1?ttl=0s", "redis://hunter2\xff@"}) {
    CHECK_THROWS(Group({"g", server, 2}), STOKER_E_ARGUMENT, "server");
    CHECK(!mentions(stoker_last_error(), "hunter2"));
  }
  stoker_group_options options{sizeof options, nullptr, nowhere.c_str(), nullptr, 2, 1, 0};
  stoker_group group = 0;
  CHECK_ERROR(stoker_group_open(&options, &group), STOKER_E_ARGUMENT, "lacks STOKER_GROUP_ASK_RANK");
  options.flags = 4;
  CHECK_ERROR(stoker_group_open(&options, &group), STOKER_E_ARGUMENT, "0x4");
  CHECK_ERROR(stoker_group_open(nullptr, nullptr), STOKER_E_ARGUMENT, "group is NULL");
  CHECK_STATUS(stoker_group_barrier(GroupServer().get(), 0), STOKER_E_HANDLE);
  CHECK(group == 0 && !mentions(Group({"g", "redis://hunter2@" + nowhere, 2}).describe(), "hunter2"));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
