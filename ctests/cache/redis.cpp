// The Redis tier, against real servers that each case starts on loopback.
#include "cache/single_flight.hpp"
#include "cache/redis_server.hpp"

static void check_every_call(const string &spec) {
  Cache cache(spec), other(spec);
  for (int key = 0; key < 60; key++) put(cache, key, key ? 100 : 5 << 20);
  cache.put("other", string(1000, 'k'), "");
  for (int key = 0; key < 60; key++) CHECK(has(other, key));
  CHECK(!has(other, 60) && other.remove("c", "1") && !other.remove("c", "1"));
  CHECK(cache.put_if_absent("c", "1", "first").won && other.put_if_absent("c", "1", "second").value.view() == "first");
  CHECK(cache.get_or_compute("c", "60", [] { return value_for(60); }) && has(other, 60));
  CHECK(other.list().size() == 62 && other.list("other")[0].key == string(1000, 'k'));
  CHECK_CONTAINS(other.verify().c_str(), "\"intact\":62");
  cache.flush();
  CHECK(cache.clear("c") == 61 && cache.clear() == 1 && about(cache, 0, "errors") == "0");
}

TEST(every_call_works_by_address_name_and_unix_socket_with_a_password_or_a_user) {
  Server server("requirepass p;w@d/?\nuser ann on >secret ~* &* +@all");
  check_every_call("redis://:p%3Bw@d/%3F@127.0.0.1:" + server.port + "/3");
  check_every_call(" REDIS://ann:secret@localhost:" + server.port + " ; ");
  check_every_call("redis+unix://" + scratch(server.port + ".sock") + "?user=ann&password=secret&db=2");
  Cache cache("unix://ann:secret@" + scratch(server.port + ".sock") + "?db=5");
  put(cache, 1);
  CHECK(server.ask("-n 5 dbsize") == "1" && cache.describe().find("secret") == string::npos);
}

// Two authorities, and a certificate for "localhost" from the first.
static void make_certificates() {
  CHECK_EQ(chdir(check_folder()), 0);
  const string make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 2>>openssl.log ";
  for (string name : {"ca", "untrusted"})
    CHECK_EQ(system((make + "-subj /CN=" + name + " -keyout " + name + ".key -out " + name + ".pem").c_str()), 0);
  CHECK_EQ(system((make + "-subj /CN=leaf -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost "
                          "-addext basicConstraints=CA:FALSE -keyout leaf.key -out leaf.pem").c_str()), 0);
}

TEST(tls_checks_the_server_and_can_show_a_certificate) {
  make_certificates();
  Server server("port 0\ntls-port PORT\ntls-cert-file leaf.pem\ntls-key-file leaf.key\ntls-ca-cert-file ca.pem");
  const string url = "rediss://localhost:" + server.port, client = "?required&cert_file=leaf.pem&key_file=leaf.key";
  check_every_call(url + client + "&ca_file=ca.pem");
  a_child_forked_by_the_builder_waits_for_it(url + client + "&ca_file=ca.pem");
  CHECK_THROWS(Cache(url + client + "&ca_file=untrusted.pem"), STOKER_E_UNAVAILABLE, "certificate");
  CHECK_THROWS(Cache("rediss://127.0.0.1:" + server.port + client + "&ca_file=ca.pem"), STOKER_E_UNAVAILABLE, "name");
  CHECK_THROWS(Cache(url + client + "&ca_file=leaf.key"), STOKER_E_UNAVAILABLE, "ca_file");
  CHECK_THROWS(Cache(url + "?required&ca_file=ca.pem"), STOKER_E_UNAVAILABLE, "localhost");
  CHECK_THROWS(Cache(server.url + "?required"), STOKER_E_UNAVAILABLE, "rediss://");
  setenv("SSL_CERT_FILE", "ca.pem", 1);
  CHECK(Cache(url + client).put_if_absent("c", "k", "v").won);

  Server self_signed("port 0\ntls-port PORT\ntls-cert-file ca.pem\ntls-key-file ca.key\ntls-auth-clients no"), plain;
  CHECK_THROWS(Cache("rediss://localhost:" + self_signed.port + "?required"), STOKER_E_UNAVAILABLE, "CA:FALSE");
  CHECK_THROWS(Cache("rediss://localhost:" + plain.port + "?required&timeout=500ms"), STOKER_E_UNAVAILABLE, "redis://");
}

TEST(a_cluster_is_found_from_one_node_and_followed_as_keys_move) {
  auto settings = [] {
    return "cluster-enabled yes\ncluster-config-file PORT.nodes\ncluster-port " + Listener().port;
  };
  Server nodes[3]{Server(settings()), Server(settings()), Server(settings())};
  for (int i = 0; i < 3; i++) {
    nodes[i].ask("cluster addslotsrange " + to_string(i * 5462) + " " + to_string(std::min(i * 5462 + 5461, 16383)));
    nodes[i].ask("cluster set-config-epoch " + to_string(i + 1));
    for (int j = 0; j < i; j++)
      nodes[j].ask("cluster meet 127.0.0.1 " + nodes[i].port + " " + nodes[i].ask("config get cluster-port | tail -1"));
  }
  for (Server &node : nodes) EVENTUALLY(node.ask("cluster info").find("cluster_state:ok") != string::npos);
  check_every_call(nodes[0].url);
  const Listener dead_node(false);
  check_single_flight("redis://127.0.0.1:" + dead_node.port + ",127.0.0.1:" + nodes[1].port + "?prefix=single-flight");

  Cache cache(nodes[2].url + "?required");
  for (int key = 0; key < 30; key++) put(cache, key);
  for (Server &node : nodes) CHECK(!node.ask("keys 'stoker:*'").empty());
  const string name = nodes[0].ask("keys 'stoker:*' | head -1"), slot = nodes[0].ask("cluster keyslot " + name);
  const string from = nodes[0].ask("cluster myid"), to = nodes[1].ask("cluster myid");
  nodes[1].ask("cluster setslot " + slot + " importing " + from);
  nodes[0].ask("cluster setslot " + slot + " migrating " + to);
  CHECK(nodes[0].ask("migrate 127.0.0.1 " + nodes[1].port + " " + name + " 0 9000") == "OK");
  for (int key = 0; key < 30; key++) CHECK(has(cache, key));
  for (int i : {1, 0}) CHECK(nodes[i].ask("cluster setslot " + slot + " node " + to) == "OK");
  for (int key = 0; key < 30; key++) CHECK(has(cache, key));
  CHECK_EQ(cache.clear(), 30);
}

TEST(a_node_that_a_cluster_names_by_address_may_have_the_certificate_of_the_name_given) {
  make_certificates();
  const string bus = Listener().port;
  Server node("port 0\ntls-port PORT\ntls-cert-file leaf.pem\ntls-key-file leaf.key\ntls-ca-cert-file ca.pem\n"
              "tls-auth-clients no\ntls-cluster yes\ncluster-enabled yes\ncluster-announce-ip 127.0.0.1\n"
              "cluster-port " + bus);
  node.ask("cluster addslotsrange 0 16383");
  EVENTUALLY(node.ask("cluster info").find("cluster_state:ok") != string::npos);
  const string rest = ":" + node.port + "?required&ca_file=ca.pem";
  CHECK(Cache("rediss://localhost" + rest).put_if_absent("c", "k", "v").won);
  CHECK_THROWS(Cache("rediss://127.0.0.1" + rest), STOKER_E_UNAVAILABLE, "name");
}

TEST(a_name_is_followed_to_the_new_primary_after_a_failover) {
  Server first, second;
  auto name = [](const Server &primary) {
    fs::remove("primary.sock");
    fs::create_symlink(primary.port + ".sock", "primary.sock");
  };
  name(first);
  Cache cache("unix://" + scratch("primary.sock") + "?required");
  put(cache, 1);
  name(second);
  CHECK(first.ask("replicaof 127.0.0.1 " + second.port) == "OK");
  put(cache, 2);
  CHECK(has(Cache(second.url), 2));
}

TEST(a_server_with_too_many_clients_says_so_and_is_not_blamed_on_the_password) {
  Server server("requirepass hunter2\nmaxclients 1");
  const string url = "redis://:hunter2@127.0.0.1:" + server.port + "?required";
  Cache first(url);
  CHECK_THROWS(Cache{url}, STOKER_E_UNAVAILABLE, "max number of clients");
  CHECK_THROWS(Cache(server.url + "?required"), STOKER_E_UNAVAILABLE, "max number of clients");
}

TEST(machines_compute_once_through_redis_and_leave_no_lease) {
  Server server;
  check_single_flight(server.url);
  CHECK(server.ask("keys '*:lease'").empty());
  check_single_flight(scratch("local") + ";" + server.url + "/1");

  Builder builder(scratch("one machine") + ";" + server.url, "far");
  CHECK(!Cache(scratch("another") + ";" + server.url).get_or_compute("c", "far", never, 100ms));
  builder.process.kill();
}

TEST(a_user_without_channels_or_transactions_still_takes_turns) {
  Server server("user few on >pw ~stoker:* resetchannels +@read +@write");
  const string spec = "redis://few:pw@127.0.0.1:" + server.port;
  check_every_call(spec);
  Builder builder(spec, "k");
  CHECK(!Cache(spec).get_or_compute("c", "k", never, 1200ms));
  builder.process.kill();
  CHECK(Cache(spec).get_or_compute("c", "k", [] { return "second"; }, 8s)->view() == "second");
}

TEST(eight_machines_agree_on_one_winner_in_every_tier) {
  Server server;
  auto *agreed = shared_counters();
  in_processes(8, [&](int rank) {
    const string local = scratch(to_string(rank));
    Cache(local).put("c", "k", "0");
    Cache cache("memory;" + local + ";" + server.url);
    const string winner(cache.put_if_absent("c", "k", to_string(rank + 1)).value.view());
    int before = agreed->exchange(std::stoi(winner));
    CHECK(winner != "0" && (before == 0 || to_string(before) == winner));
    CHECK(cache.get("c", "k")->view() == winner && Cache(local).get("c", "k")->view() == winner);
  });
}

TEST(entries_expire_and_clear_takes_the_prefix_literally) {
  Server server;
  Cache brief(server.url + "?ttl=1h&prefix=brief");
  put(brief, 1);
  CHECK(std::stoi(server.ask("ttl " + server.ask("randomkey"))) > 3000);
  put(Cache(server.url + "?ttl=50ms&prefix=brief"), 1);
  EVENTUALLY(!has(brief, 1));

  const std::vector<string> prefixes{"*", "a%3F", "[ab]", "a\\", "a", "ab", "", "{a}"};
  server.ask("mset a-foreign 1 av1:foreign 2");
  for (auto &prefix : prefixes) put(Cache(server.url + "?prefix=" + prefix), 1);
  for (auto &prefix : prefixes) CHECK_EQ(Cache(server.url + "?prefix=" + prefix).clear(), 1);
  CHECK(server.ask("dbsize") == "2");
}

TEST(damage_in_redis_is_a_miss_is_removed_and_is_never_copied) {
  Server server;
  Log log;
  put(Cache(scratch("other")), 2);
  put(Cache(scratch("whole") + ";" + server.url), 1);
  const string name = server.ask("randomkey");
  Cache cache("memory;" + scratch("near") + ";" + server.url);
  auto stored = [](const char *folder) { return read_file(entries_in(scratch(folder))[0]); };
  CHECK(name == "stoker:v1:" + entries_in(scratch("whole"))[0].filename().string());
  CHECK(server.ask("get " + name) == stored("whole"));
  for (auto &bytes : damaged_forms(stored("whole"), stored("other"))) {
    write_file("damaged", bytes);
    server.ask("-x set " + name + " <damaged");
    CHECK_CONTAINS(cache.verify().c_str(), "\"damaged\":1");
    CHECK(!has(cache, 1) && server.ask("dbsize") == "0" && entries_in(scratch("near")).empty());
  }
  server.ask("lpush " + name + " x");
  CHECK(cache.put_if_absent("c", "1", value_for(1)).won && has(Cache(server.url), 1));
  log.expect_one_warning("damaged");
}

// Local tiers serve, the log has one warning without the password, and use resumes after `mend`.
static void check_outage(Server &server, const char *warning, std::function<void()> spoil, std::function<void()> mend) {
  for (bool before_opening : {true, false}) {
    const string remote = "redis://:hunter2@127.0.0.1:" + server.port;
    Log log;
    if (before_opening) spoil();
    Cache cache("memory;" + remote + "?timeout=1s");
    if (!before_opening) spoil();
    // At one timeout for each key, this would outlast the case.
    for (int key = 0; key < 300; key++) {
      CHECK(cache.get_or_compute("c", to_string(key), [&] { return value_for(key); }) && has(cache, key));
    }
    CHECK(cache.put_if_absent("c", "k", "v").only_local);
    log.expect_one_warning(warning);
    CHECK(log.count(STOKER_LOG_WARN, "hunter2") == 0 && cache.describe().find("hunter2") == string::npos);
    mend();
    EVENTUALLY(put(cache, 1000), has(Cache(remote), 1000));
    CHECK(about(cache, 1, "live") == "true");
    server.ask("flushall");
  }
}

TEST(a_server_that_refuses_connections_is_passed_over) {
  Server server("requirepass hunter2");
  check_outage(server, "refused", [&] { server.stop(); }, [&] { server.start(); });
}

TEST(a_removal_or_an_export_fails_during_an_outage) {
  Server server;
  Cache cache("memory;" + server.url);
  put(cache, 1);
  CHECK_EQ(cache.export_bundle(scratch("bundle")), 1);
  server.stop();
  CHECK_THROWS(cache.remove("c", "1"), STOKER_E_UNAVAILABLE, "may still be stored");
  CHECK_THROWS(cache.clear(), STOKER_E_UNAVAILABLE, "may remain");
  CHECK_THROWS(cache.export_bundle(scratch("bundle")), STOKER_E_UNAVAILABLE, "was not written");
  CHECK(!has(cache, 1) && has(Cache(scratch("bundle")), 1));
}

TEST(a_silent_server_costs_one_timeout) {
  Server server("requirepass hunter2");
  check_outage(server, "timeout=1s", [&] { server.signal(SIGSTOP); }, [&] { server.signal(SIGCONT); });
}

TEST(a_rejected_password_is_not_shown) {
  Server server("requirepass hunter2");
  auto require = [&](string password) {
    server.ask("config set requirepass " + password);
    server.ask("client kill type normal");
  };
  check_outage(server, "password", [&] { require("other"); }, [&] { require("hunter2"); });
}

TEST(a_full_server_still_serves_what_it_has) {
  Server server("requirepass hunter2");
  auto limit = [&](string bytes) { server.ask("config set maxmemory " + bytes); };
  check_outage(server, "OOM", [&] { limit("1"); }, [&] { limit("0"); });
  Cache cache("redis://:hunter2@127.0.0.1:" + server.port + "?max_entry_bytes=1K");
  put(cache, 1), put(cache, 2, 2000);
  limit("1");
  put(cache, 3);
  CHECK(has(cache, 1) && !has(cache, 2) && !has(cache, 3));
}

// Passes short requests on. The connection that finds `lag` set gets each reply only after its next request.
static void relay(int client, const Server &server, std::atomic<int> *lag) {
  const int upstream = connect_to(server.port);
  bool is_lagging = false;
  for (string request, held; !(request = receive(client)).empty();) {
    is_lagging |= lag->exchange(0) != 0;
    send(upstream, request.data(), request.size(), MSG_NOSIGNAL);
    string reply = receive(upstream);
    if (is_lagging) reply.swap(held);
    send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
  }
}

TEST(a_late_reply_is_never_taken_for_another_keys) {
  const Server server;
  const Listener listener;
  auto *lag = shared_counters();
  Child proxy([&] {
    for (;;) std::thread(relay, accept(listener.socket, nullptr, nullptr), std::cref(server), lag).detach();
  });
  for (int key : {1, 2}) put(Cache(server.url), key);
  Log log;
  Cache cache("redis://127.0.0.1:" + listener.port + "?timeout=500ms");
  EVENTUALLY(has(cache, 1));
  *lag = 1;
  CHECK(!has(cache, 1));
  EVENTUALLY(has(cache, 2));
  CHECK(has(cache, 1) && about(cache, 0, "damaged") == "0");
  proxy.kill();
}

TEST(a_restart_between_calls_goes_unnoticed_and_a_release_ends_a_wait) {
  Server server;
  Cache cache(server.url + "?required&timeout=1h");
  server.stop(), server.start();
  put(cache, 1);
  server.signal(SIGSTOP);
  std::thread closer([handle = cache.get()] {
    check_sleep_ms(300);
    CHECK_OK(stoker_release(handle));
  });
  stoker_status status = stoker_cache_remove(cache.get(), "c", "1", 1);
  CHECK(status == STOKER_CLOSED || status == STOKER_E_HANDLE);
  closer.join();
}

TEST(a_forked_child_reconnects_and_never_reads_its_parents_replies) {
  Server server;
  Cache cache(server.url + "?required&timeout=20s");
  put(cache, 1), put(cache, 2);
  std::atomic<bool> done = false;
  std::thread reader([&] {
    while (!done) CHECK(has(cache, 1));
  });
  for (int round = 0; round < 50; round++)
    Child([&] {
      for (int i = 0; i < 20; i++) CHECK(has(cache, 2));
      cache.release();
    });
  done = true;
  reader.join();
}

TEST(something_that_is_not_redis_or_that_trickles_or_hangs_up_is_an_outage) {
  const char *web_server = "HTTP/1.1 400\r\n";
  for (string answer : {web_server, "$99999999999999\r\n", "$100\r\nshort", "*9999999999\r\n", "", "+"}) {
    Listener listener;
    Child impostor([&] {
      int client = accept(listener.socket, nullptr, nullptr);
      char request[100];
      CHECK(read(client, request, sizeof request) > 0);
      while (send(client, answer.data(), answer.size(), MSG_NOSIGNAL) > 0 && answer == "+") check_sleep_ms(20);
    });
    CHECK_THROWS(Cache("redis://127.0.0.1:" + listener.port + "?required&timeout=500ms"), STOKER_E_UNAVAILABLE, "");
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
