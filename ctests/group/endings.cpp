// Members that die, stall or leave, servers that do, and jobs that start again.
#include "fixtures.hpp"

ON_BOTH(a_killed_rank_fails_every_call_of_every_other) {
  Child victim([&] {
    Group group = backend.join(4, 2);
    // Its child must not keep it alive.
    if (fork() == 0) sleep_forever();
    stoker::require(group.set("ready", ""));
    sleep_forever();
  });
  Group members[]{backend.open(4, 0), backend.open(4, 1), backend.open(4, 3)};
  for (Group &member : members) CHECK(member.join(30s) && member.get("ready", 30s));
  const string words = "rank 2 (process " + to_string(victim.pid()) + " on ";
  std::thread in_barrier([&] { CHECK_THROWS(members[0].barrier(30s), STOKER_E_PEER, words.c_str()); });
  std::thread in_get([&] { CHECK_THROWS(members[1].get("never", 30s), STOKER_E_PEER, "died"); });
  victim.kill();
  in_barrier.join(), in_get.join();
  EVENTUALLY(mentions(members[2].describe(), "\"dead\":[2]"));
  CHECK_THROWS(members[2].set("k", "v"), STOKER_E_PEER, "died");
  CHECK_THROWS(members[2].broadcast(""), STOKER_E_PEER, "died");
  members[1].release(), members[2].release();
  CHECK(members[0].leave(30s) == Outcome::ok);
}

ON_BOTH(a_rank_that_fails_tells_the_others_why) {
  auto members = backend.fill(3);
  CHECK_ERROR(stoker_group_fail(members[1].get(), nullptr), STOKER_E_ARGUMENT, "message is NULL");
  members[1].fail("no data" + string(9 << 20, '.'));
  CHECK_THROWS(members[1].barrier(0ms), STOKER_E_PEER, "failed: no data");
  members[1].release();
  CHECK_THROWS(members[0].get("never", 30s), STOKER_E_PEER, "rank 1 (process");
  CHECK_THROWS(members[2].get("never", 30s), STOKER_E_PEER, "failed: no data");

  Group early[]{backend.open(3, 0), backend.open(3, 1)};
  EVENTUALLY(awaits(early[0], "rank 2 is missing") && awaits(early[1], "rank 2 is missing"));
  early[1].fail("no data");
  CHECK_THROWS(early[0].join(30s), STOKER_E_PEER, "died before the group was complete");
}

ON_BOTH(a_death_is_seen_even_while_one_who_left_still_listens) {
  Child victim([&] { Group group = backend.join(3, 2); sleep_forever(); });
  Group leaver = backend.open(3, 0), watcher = backend.join(3, 1);
  CHECK(leaver.join(30s) && leaver.leave(0ms) == Outcome::timeout);
  CHECK_CONTAINS(stoker_last_error(), "ranks 1-2 did not leave");
  victim.kill();
  CHECK_THROWS(watcher.get("never", 30s), STOKER_E_PEER, "rank 2 (process");
}

ON_BOTH(a_death_or_a_leave_before_the_group_is_complete_fails_those_who_came) {
  for (bool comes_first : {true, false}) {
    std::optional<Group> early;
    auto *ready = shared_counters();
    if (!comes_first) early = backend.open(4, 0);
    EVENTUALLY(!early || awaits(*early, "ranks 1-3"));
    Child victim([&] {
      Group group = backend.open(4, 1);
      EVENTUALLY(awaits(group, "2-3 are missing"));
      ++*ready;
      sleep_forever();
    });
    EVENTUALLY(*ready == 1);
    Group late = backend.open(4, 2);
    EVENTUALLY(awaits(late, comes_first ? "ranks 0, 3 are missing" : "rank 3 is missing"));
    victim.kill();
    CHECK_THROWS(late.join(30s), STOKER_E_PEER, "died before the group was complete");
    if (early) CHECK_THROWS(early->join(30s), STOKER_E_PEER, "rank 1 (process");
  }
  for (int leaver : {0, 1}) {
    Group members[]{backend.open(3, 0), backend.open(3, 1)};
    EVENTUALLY(awaits(members[0], "rank 2 is missing") && awaits(members[1], "rank 2 is missing"));
    members[leaver].release();
    CHECK_THROWS(members[1 - leaver].join(30s), STOKER_E_PEER, "left before the group was complete: rank 2 is missing");
  }
}

// Passes bytes on, but breaks the connection in place of telling a member that it has been admitted.
static void pass_on_until_admitted(int from, int to) {
  const string admitted("A\0\0\0\0\0\0\0\r\n", 10);
  for (string bytes; !(bytes = receive(from)).empty() && !mentions(bytes, admitted);)
    send(to, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  shutdown(from, SHUT_RDWR), shutdown(to, SHUT_RDWR);
}

ON_BOTH(a_member_that_is_cut_off_as_the_group_forms_does_not_wait_for_another) {
  const Listener listener;
  Child proxy([&] {
    for (;;) {
      const int client = accept(listener.socket, nullptr, nullptr), upstream = connect_to(backend.port);
      std::thread(pass_on_until_admitted, client, upstream).detach();
      std::thread(pass_on_until_admitted, upstream, client).detach();
    }
  });
  Group first = backend.open(2, 0);
  EVENTUALLY(awaits(first, "rank 1 is missing"));
  Group cut_off({"job", (backend.redis ? "redis://127.0.0.1:" : "127.0.0.1:") + listener.port, 2, 1});
  CHECK_THROWS(cut_off.join(30s), STOKER_E_UNAVAILABLE, "lost the server");
  CHECK(first.join(30s));
  CHECK_THROWS(first.barrier(30s), STOKER_E_PEER, "died or was cut off");
  proxy.kill();
}

ON_BOTH(a_stopped_rank_is_missing_and_not_dead_even_past_the_ttl) {
  const string address = backend.address() + "?ttl=2s&timeout=300ms";
  Child sleeper([&] {
    Group group({"job", address, 2, 1});
    CHECK(group.join(30s) && group.set("k", "v") == Outcome::ok);
    raise(SIGSTOP);
    CHECK(group.barrier(30s) == Outcome::ok && group.get("k", 30s) == "v");
  });
  Group group({"job", address, 2, 0});
  CHECK(group.join(30s));
  sleeper.await_stop();
  CHECK(group.barrier(2500ms) == Outcome::timeout);
  CHECK_CONTAINS(stoker_last_error(), "rank 1 is missing");
  kill(sleeper.pid(), SIGCONT);
  CHECK(group.barrier(30s) == Outcome::ok);
}

ON_BOTH(a_stopped_server_is_slow_and_a_killed_one_is_lost) {
  auto members = backend.fill(2, "?timeout=200ms");
  backend.signal(SIGSTOP);
  CHECK(members[0].barrier(300ms) == Outcome::timeout);
  CHECK_CONTAINS(stoker_last_error(), "the server does not answer");
  CHECK(members[1].set("k", "v", 300ms) == Outcome::timeout);
  backend.signal(SIGCONT);
  std::thread other([&] { CHECK(members[1].set("k", "v") == Outcome::ok && members[1].barrier() == Outcome::ok); });
  CHECK(members[0].barrier(30s) == Outcome::ok && members[0].get("k") == "v");
  other.join();
  backend.stop();
  CHECK_THROWS(members[0].barrier(30s), STOKER_E_UNAVAILABLE, "lost the server");
  CHECK_THROWS(members[1].get("other", 30s), STOKER_E_UNAVAILABLE, "lost the server");
  CHECK(members[0].leave(30s) == Outcome::ok);
}

ON_BOTH(a_leave_gets_through_right_after_the_server_was_slow) {
  auto members = backend.fill(2, "?timeout=200ms");
  backend.signal(SIGSTOP);
  CHECK(members[0].set("k", "v", 0ms) == Outcome::timeout);
  backend.signal(SIGCONT);
  members[0].release();
  CHECK_THROWS(members[1].barrier(30s), STOKER_E_PEER, "has left");
}

ON_BOTH(one_who_leaves_is_not_dead_and_its_values_stay) {
  auto members = backend.fill(3);
  stoker::require(members[0].set("k", "v"));
  CHECK(members[1].barrier(0ms) == Outcome::timeout && members[2].barrier(0ms) == Outcome::timeout);
  CHECK(members[0].barrier() == Outcome::ok);
  members[0].release();
  CHECK(!members[1].get("later", 700ms) && members[1].get("k") == "v");
  CHECK_CONTAINS(members[1].describe().c_str(), R"("left":[0],"dead":[])");
  // It left after the first barrier, and before the second.
  CHECK(members[1].barrier() == Outcome::ok);
  CHECK_THROWS(members[1].barrier(), STOKER_E_PEER, ") has left, so no barrier can end");
  members[2].release();
  CHECK_THROWS(members[1].get("later"), STOKER_E_PEER, "every other member has left");
}

ON_BOTH(a_job_that_is_killed_and_started_again_at_once_sees_nothing_of_the_last) {
  for (int attempt = 0; attempt < 12; attempt++) {
    // One attempt in three is killed while it waits for a member, and the others within a barrier.
    const int present = attempt % 3 == 1 ? 3 : 4;
    auto *ready = shared_counters();
    std::list<Child> job;
    for (int rank = 0; rank < present; rank++)
      job.emplace_back([&] {
        Group group = backend.open(4, rank);
        if (present == 3) {
          EVENTUALLY(awaits(group, "rank 3 is missing"));
        } else {
          CHECK(group.join(30s) && !group.get("of " + to_string(rank), 0ms));
          stoker::require(group.set("of " + to_string(rank), to_string(attempt)));
          CHECK(group.get("of " + to_string(3 - rank), 30s) == to_string(attempt));
          CHECK(rank == attempt % 4 || group.barrier(20ms) == Outcome::timeout);
        }
        ++*ready;
        sleep_forever();
      });
    EVENTUALLY(*ready == present);
    for (Child &rank : job) rank.kill();
    if (attempt == 6) backend.stop(), backend.start();
  }
  if (backend.redis) CHECK(mentions(backend.redis->ask("keys '*'"), ":values"));
}

ON_BOTH(a_new_job_can_start_while_the_last_still_holds_on) {
  auto last = backend.fill(2);
  stoker::require(last[0].set("k", "old"));
  auto next = backend.fill(2);
  last.clear();
  CHECK(!next[0].get("k", 0ms));
  pass_barrier(next);
}

ON_BOTH(ranks_can_start_before_the_server) {
  backend.stop();
  Group members[]{backend.open(2), backend.open(2)};
  EVENTUALLY(awaits(members[0], "cannot reach the server: 127.0.0.1:" + backend.port));
  backend.start();
  CHECK(members[0].join(30s) && members[1].join(30s));
}

ON_BOTH(a_forked_child_cannot_use_a_member_and_does_not_disturb_it) {
  auto members = backend.fill(2);
  Child([&] {
    CHECK_STATUS(stoker_group_barrier(members[0].get(), 0), STOKER_E_FORKED);
    members.clear();
    pass_barrier(backend.fill(2));
  });
  pass_barrier(members);
}

ON_BOTH(a_member_that_has_ended_holds_no_thread_or_descriptor) {
  auto count = [](const char *folder) { return std::distance(fs::directory_iterator(folder), {}); };
  const auto descriptors = count("/proc/self/fd"), threads = count("/proc/self/task");
  pass_barrier(backend.fill(3));
  backend.open(2);
  EVENTUALLY(count("/proc/self/fd") == descriptors && count("/proc/self/task") == threads);
}

TEST(nothing_is_left_on_redis_after_a_clean_end_or_a_kill) {
  TestServer backend(Kind::redis);
  auto members = backend.fill(3);
  stoker::require(members[0].set("k", "v"));
  for (int i = 0; i < 20; i++) pass_barrier(members);
  CHECK(backend.redis->ask("dbsize") == "2");
  members.clear();
  CHECK(backend.redis->ask("dbsize") == "0");

  Child job([&] {
    auto doomed = backend.fill(3, "?ttl=1s");
    stoker::require(doomed[0].set("k", "v")), static_cast<void>(doomed[1].barrier(0ms)), doomed[2].release();
    raise(SIGSTOP);
  });
  job.await_stop();
  job.kill();
  EVENTUALLY(backend.redis->ask("dbsize") == "0" && backend.redis->ask("pubsub channels").empty());
}

TEST(a_barrier_outlives_a_flush_and_a_lost_or_damaged_value_is_an_error) {
  TestServer backend(Kind::redis);
  auto members = backend.fill(2);
  stoker::require(members[0].set("k", "v"));
  pass_barrier(members);
  backend.redis->ask("hset '" + backend.redis->ask("keys '*:values'") + "' k STOKERg1-not-the-checksum");
  CHECK_THROWS(members[1].get("k"), STOKER_E_IO, "damaged");
  CHECK(members[0].barrier(0ms) == Outcome::timeout && backend.redis->ask("flushall") == "OK");
  CHECK(members[1].barrier(0ms) == Outcome::timeout);
  pass_barrier(members);
  CHECK_THROWS(members[1].get("k"), STOKER_E_IO, "evicted");
  CHECK_THROWS(members[1].set("k", "another"), STOKER_E_IO, "evicted");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
