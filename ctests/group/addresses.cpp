// Where groups meet: under launchers, across a network, and on Redis in its several forms.
#include <poll.h>

#include "network.hpp"

static void launch(int rank, int size, const string &master, const string &port) {
  unsetenv("LOCAL_WORLD_SIZE");
  setenv("RANK", to_string(rank).c_str(), 1), setenv("WORLD_SIZE", to_string(size).c_str(), 1);
  setenv("MASTER_ADDR", master.c_str(), 1), setenv("MASTER_PORT", port.c_str(), 1);
}

// A MASTER_PORT whose group port is free.
static string free_master_port() { return to_string(stoi(Listener().port) - 314); }

TEST(a_launched_job_needs_no_options_and_stays_off_the_port_of_the_launcher) {
  std::optional<Listener> store;
  for (stoker_group_server_options probe{sizeof probe, nullptr, nullptr, 0, 0, 0, 0};;) {
    probe.port = stoi(store.emplace().port) + 314;
    stoker_group_server server;
    if (stoker_group_serve(&probe, &server, nullptr) == STOKER_OK && stoker_release(server) == STOKER_OK) break;
  }
  in_processes(3, [&](int rank) {
    launch(rank, 3, "a-name-that-is-never-looked-up.invalid", store->port);
    setenv("LOCAL_WORLD_SIZE", "3", 1);
    if (rank == 0) check_sleep_ms(200);
    stoker_group handle;
    CHECK_OK(stoker_group_open(nullptr, &handle));
    CHECK_OK(stoker_group_join(handle, 30000, nullptr, nullptr, nullptr));
    CHECK_OK(stoker_release(handle));
    Group group({"second"});
    CHECK(group.join(30s)->rank == static_cast<uint32_t>(rank) && group.broadcast(to_string(rank)) == "0");
    CHECK_CONTAINS(group.describe().c_str(), rank == 0 ? "\"serves\":true" : "\"serves\":false");
  });
  pollfd visited{store->socket, POLLIN, 0};
  CHECK_EQ(poll(&visited, 1, 0), 0);
}

TEST(the_serving_rank_can_end_right_after_a_barrier_or_wait_for_the_others) {
  const string port = free_master_port();
  for (int job = 0; job < 8; job++)
    in_processes(6, [&](int rank) {
      launch(rank, 6, "localhost", port);
      Group group;
      CHECK(group.join(30s) && group.barrier(30s) == Outcome::ok);
    });
  in_processes(3, [&](int rank) {
    launch(rank, 3, "127.0.0.1", port);
    Group group;
    CHECK(group.join(30s));
    if (rank != 0) check_sleep_ms(300);
    CHECK(rank == 0 ? group.set("id", "0") == Outcome::ok && group.leave(30s) == Outcome::ok : group.get("id") == "0");
  });
}

TEST(a_launchers_slips_are_named) {
  launch(0, 2, FAR, "29500");
  CHECK_THROWS(Group(), STOKER_E_ARGUMENT, "STOKER_GROUP_TOKEN");
  launch(0, 2, "localhost", "65536");
  CHECK_THROWS(Group(), STOKER_E_ARGUMENT, "MASTER_PORT must be a port");
  launch(-1, 2, "localhost", free_master_port());
  CHECK_THROWS(Group(), STOKER_E_ARGUMENT, "RANK is \"-1\"");
  for (string master : {"127.0.0.1:1", "tcp://127.0.0.1", "[::1]:1"}) {
    launch(0, 2, master, free_master_port());
    CHECK_THROWS(Group(), STOKER_E_ARGUMENT, "with no scheme or port");
  }
  const Listener absent(false);
  launch(1, 2, "localhost", to_string(stoi(absent.port) - 314));
  Group early;
  EVENTUALLY(awaits(early, "cannot reach the server, which rank 0 starts"));
  early.release();
  unsetenv("RANK");
  CHECK_THROWS(Group(), STOKER_E_ARGUMENT, "RANK is not set");

  std::optional<Listener> squatter(std::in_place);
  launch(0, 1, "localhost", "1");
  setenv("STOKER_GROUP_PORT", squatter->port.c_str(), 1);
  Group group;
  EVENTUALLY(awaits(group, "is in use; choose another with STOKER_GROUP_PORT"));
  squatter.reset();
  CHECK(group.join(30s));
}

TEST(rank_0_twice_is_an_error_for_all) {
  const string port = free_master_port();
  auto *told = shared_counters();
  in_processes(3, [&](int process) {
    launch(process == 2 ? 2 : 0, 3, "127.0.0.1", port);
    Group group;
    CHECK_THROWS(group.join(30s), STOKER_E_PEER, "asked for rank 0");
    ++*told;
    EVENTUALLY(*told == 3);
  });
}

TEST(rank_0_does_not_take_a_redis_on_its_port_for_a_group_server) {
  Server redis;
  launch(0, 1, "127.0.0.1", to_string(stoi(redis.port) - 314));
  CHECK_THROWS(Group().join(30s), STOKER_E_EXISTS, "is in use");
}

TEST(a_rank_of_the_last_attempt_does_not_meet_those_of_the_next) {
  TestServer backend(Kind::embedded);
  launch(0, 2, "localhost", "1");
  setenv("LOCAL_WORLD_SIZE", "2", 1), unsetenv("STOKER_NAMESPACE");
  for (string name : {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"}) {
    setenv(name.c_str(), "1", 1);
    Group orphan = backend.open(2, 1);
    EVENTUALLY(awaits(orphan, "rank 0 is missing") && awaits(orphan, name + "=1"));
    setenv(name.c_str(), "2", 1);
    pass_barrier(backend.fill(2));
    CHECK(awaits(orphan, "rank 0 is missing"));
  }
}

TEST(a_rank_of_an_earlier_srun_mpirun_or_torchrun_is_not_counted) {
  TestServer backend(Kind::embedded);
  launch(0, 2, "localhost", "1");
  unsetenv("STOKER_NAMESPACE");
  setenv("TORCHELASTIC_RUN_ID", "none", 1);
  setenv("SLURM_STEP_NUM_TASKS", "2", 1), setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
  auto restart = [&](const char *name, const char *earlier, const char *later) {
    setenv(name, earlier, 1);
    Group old = backend.open(2, 1);
    EVENTUALLY(awaits(old, "rank 0 is missing"));
    setenv(name, later, 1);
    pass_barrier(backend.fill(2));
    CHECK(awaits(old, "rank 0 is missing"));
  };
  restart("SLURM_STEP_ID", "0", "1"), restart("PMIX_NAMESPACE", "a", "b"), restart("MASTER_PORT", "1", "2");
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  restart("TORCHELASTIC_ERROR_FILE", "/t/none_a/attempt_0/1/error.json", "/t/none_b/attempt_0/0/error.json");
}

TEST(a_rank_whose_torchrun_has_ended_stops_waiting_for_a_group) {
  TestServer backend(Kind::embedded);
  launch(0, 2, "localhost", "1");
  setenv("TORCHELASTIC_RUN_ID", "none", 1);
  auto *stage = shared_counters();
  Child launcher([&] {
    if (fork() != 0) sleep_forever();
    Group orphan = backend.open(2, 1);
    EVENTUALLY(awaits(orphan, "rank 0 is missing"));
    ++*stage;
    CHECK_THROWS(orphan.join(30s), STOKER_E_PEER, "its launcher");
    ++*stage;
    sleep_forever();
  });
  EVENTUALLY(*stage == 1);
  launcher.kill();
  EVENTUALLY(*stage == 2);
  pass_barrier(backend.fill(2));
}

TEST(what_can_differ_between_members_does_not_keep_them_apart) {
  TestServer backend(Kind::embedded);
  launch(0, 2, "localhost", "1");
  setenv("LOCAL_WORLD_SIZE", "1", 1);
  auto meet = [&](const char *name, uint32_t size) {
    std::vector<Group> members;
    for (uint32_t rank = 0; rank < size; rank++) {
      setenv(name, to_string(rank).c_str(), 1);
      members.push_back(backend.open(size, rank));
    }
    for (Group &member : members) CHECK(member.join(30s));
  };
  meet("TORCHELASTIC_RESTART_COUNT", 2), meet("SLURM_RESTART_COUNT", 2), meet("TORCHELASTIC_RUN_ID", 3);
  // Each rank has an srun of its own.
  unsetenv("STOKER_NAMESPACE"), setenv("SLURM_STEP_NUM_TASKS", "1", 1);
  meet("SLURM_STEP_ID", 2), meet("TORCHELASTIC_ERROR_FILE", 2);
}

ON_BOTH(the_flag_names_the_server_and_rank_counts_only_in_a_group_of_the_worlds_size) {
  launch(1, 2, "localhost", "1");
  setenv("STOKER_GROUP_SERVER", backend.address().c_str(), 1);
  Group launched({"job"}), other = backend.open(2, 0), alone({"alone", "", 1});
  CHECK(launched.join(30s)->rank == 1 && alone.join(30s)->rank == 0);
}

ON_BOTH_KINDS(ranks_meet_across_two_network_namespaces_and_outlast_a_loose_cable) {
  auto *port = shared_counters(), *loose = shared_counters();
  auto meet = [&](uint32_t rank, const string &token) {
    EVENTUALLY(*port != 0);
    const string address = (kind == Kind::redis ? "redis://" : "") + string(NEAR) + ":" + to_string(*port);
    return Group({"job", address + "?timeout=300ms", 2, rank, false, token});
  };
  on_two_machines(
      [&] {
        TestServer backend(kind, "sesame");
        *port = stoi(backend.port);
        Group group = meet(0, "sesame");
        CHECK(group.join(30s) && group.broadcast("id", 30s) == "id" && group.get("far", 30s) == "v");
        EVENTUALLY(*loose == 1);
        CHECK(group.barrier(1s) == Outcome::timeout);
        CHECK_CONTAINS(stoker_last_error(), "rank 1 is missing");
        *loose = 0;
        CHECK(group.barrier(60s) == Outcome::ok && group.leave(60s) == Outcome::ok);
      },
      [&] {
        CHECK_THROWS(meet(1, "").join(30s), STOKER_E_IO, "NOAUTH");
        CHECK_THROWS(meet(1, "sesamE").join(30s), STOKER_E_IO, "refused the password");
        Group group = meet(1, "sesame");
        CHECK(group.join(30s) && group.broadcast("", 30s) == "id" && group.set("far", "v") == Outcome::ok);
        set_link("far", false);
        *loose = 1;
        while (*loose == 1) CHECK(group.barrier(50ms) == Outcome::timeout);
        set_link("far", true);
        CHECK(group.barrier(60s) == Outcome::ok);
      });
}

TEST(a_launched_job_spans_two_machines_with_a_token) {
  setenv("STOKER_GROUP_TOKEN", "sesame", 1);
  auto run = [](int rank) {
    launch(rank, 2, NEAR, "29500");
    Group group;
    CHECK(group.join(30s) && group.broadcast(to_string(rank), 30s) == "0" && group.leave(30s) == Outcome::ok);
    CHECK(!mentions(group.describe(), "sesame"));
  };
  on_two_machines([&] { run(0); }, [&] { run(1); });
}

static void check_every_call(const string &url, const string &name) {
  in_processes(3, [&](int rank) {
    Group group({name, url, 3, rank});
    const string large = value_for(0, 200000);
    CHECK(group.join(30s) && group.set(to_string(rank), "v") == Outcome::ok && group.barrier(30s) == Outcome::ok);
    CHECK(group.get(to_string(2 - rank), 0ms) == "v" && group.broadcast(large, 30s) == large);
  });
}

TEST(redis_serves_by_unix_socket_and_tls_and_says_what_a_user_lacks) {
  CHECK_EQ(chdir(check_folder()), 0);
  const string make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 2>>openssl.log ";
  CHECK_EQ(system((make + "-subj /CN=ca -keyout ca.key -out ca.pem").c_str()), 0);
  CHECK_EQ(system((make + "-subj /CN=leaf -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost "
                          "-addext basicConstraints=CA:FALSE -keyout leaf.key -out leaf.pem").c_str()), 0);
  Server server("port 0\ntls-port PORT\ntls-cert-file leaf.pem\ntls-key-file leaf.key\ntls-auth-clients no\n"
                "user ann on >pw ~ann:* &ann:* +@all\nuser deaf on >pw ~* resetchannels +@all");
  setenv("STOKER_GROUP_TOKEN", "for embedded servers only", 1);
  check_every_call("rediss://localhost:" + server.port + "/2?ca_file=ca.pem", "job");
  const string socket = scratch(server.port + ".sock");
  check_every_call("unix://ann:pw@" + socket + "?prefix=ann:", "job");
  CHECK_THROWS(Group({"job", "unix://deaf:pw@" + socket, 1}).join(30s), STOKER_E_IO, "NOPERM");
}

TEST(groups_in_two_databases_of_one_redis_do_not_meet) {
  Server server;
  Group elsewhere({"job", server.url + "/1", 2});
  EVENTUALLY(awaits(elsewhere, "missing"));
  Group first({"job", server.url + "/2", 2}), second({"job", server.url + "/2", 2});
  CHECK(first.join(30s) && second.join(30s) && awaits(elsewhere, "missing"));
}

TEST(a_cluster_keeps_each_group_in_one_slot_and_a_group_follows_its_keys) {
  auto settings = [] { return "cluster-enabled yes\ncluster-config-file PORT.nodes\ncluster-port " + Listener().port; };
  Server nodes[2]{Server(settings()), Server(settings())};
  for (int i = 0; i < 2; i++) {
    nodes[i].ask("cluster addslotsrange " + to_string(i * 8192) + " " + to_string(i * 8192 + 8191));
    nodes[i].ask("cluster set-config-epoch " + to_string(i + 1));
  }
  nodes[0].ask("cluster meet 127.0.0.1 " + nodes[1].port + " " + nodes[1].ask("config get cluster-port | tail -1"));
  for (Server &node : nodes) EVENTUALLY(mentions(node.ask("cluster info"), "cluster_state:ok"));
  for (string name : {"a", "{}", "}{", "d", "e", "f"}) check_every_call(nodes[0].url, name);

  std::vector<Group> members;
  for (Server &node : nodes) members.push_back(Group({"job", node.url, 2}));
  for (Group &member : members) CHECK(member.join(30s));
  stoker::require(members[0].set("k", "v"));
  pass_barrier(members);
  const bool on_first = nodes[0].ask("dbsize") == "2";
  Server &from = nodes[!on_first], &to = nodes[on_first];
  const string keys = from.ask("keys '*' | xargs"), slot = from.ask("cluster keyslot " + keys.substr(0, keys.find(' ')));
  to.ask("cluster setslot " + slot + " importing " + from.ask("cluster myid"));
  from.ask("cluster setslot " + slot + " migrating " + to.ask("cluster myid"));
  CHECK(from.ask("migrate 127.0.0.1 " + to.port + " '' 0 9000 keys " + keys) == "OK");
  pass_barrier(members);
  for (Server *node : {&to, &from}) CHECK(node->ask("cluster setslot " + slot + " node " + to.ask("cluster myid")) == "OK");
  pass_barrier(members);
  CHECK(members[1].get("k") == "v" && !members[1].get("other", 600ms));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
