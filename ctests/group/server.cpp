// The embedded server's own rules.
#include <sys/resource.h>

#include "fixtures.hpp"

static string address_of(const GroupServer &server) { return "127.0.0.1:" + to_string(server.port()); }

static long statistic(const GroupServer &server, const string &name) {
  const string json = server.describe();
  return stol(json.substr(json.find('"' + name + "\":") + name.size() + 3));
}

// A client that sends what it is told to.
class Raw {
 public:
  explicit Raw(const GroupServer &server) {
    const sockaddr_in address{AF_INET, htons(server.port()), {htonl(INADDR_LOOPBACK)}, {}};
    CHECK_EQ(connect(socket_, reinterpret_cast<const sockaddr *>(&address), sizeof address), 0);
  }
  Raw(const Raw &) = delete;
  ~Raw() { close(socket_); }

  // The first line of the reply, which is empty if the server hangs up.
  string ask(const string &bytes) {
    send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    string line;
    for (char byte; read(socket_, &byte, 1) == 1 && byte != '\n';) line += byte;
    return line.substr(0, line.find('\r'));
  }

  string run(const std::vector<string> &words) {
    string bytes = "*" + to_string(words.size()) + "\r\n";
    for (const string &word : words) bytes += "$" + to_string(word.size()) + "\r\n" + word + "\r\n";
    return ask(bytes);
  }

 private:
  const int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

TEST(it_listens_on_loopback_until_it_is_stopped_and_its_port_can_be_used_again_at_once) {
  GroupServer server;
  const uint32_t port = server.port();
  CHECK_CONTAINS(server.describe().c_str(), ("\"address\":\"127.0.0.1\",\"port\":" + to_string(port)).c_str());
  CHECK_THROWS(GroupServer({"localhost", port}), STOKER_E_EXISTS, "is in use");
  Group group({"job", address_of(server), 1});
  CHECK(group.join(30s));
  Child heir([&] {
    CHECK_STATUS(stoker_group_barrier(group.get(), 0), STOKER_E_FORKED);
    raise(SIGSTOP);
  });
  heir.await_stop();
  server.release();
  CHECK_EQ(GroupServer({"", port}).port(), port);
  CHECK_THROWS(group.barrier(30s), STOKER_E_UNAVAILABLE, "lost the server");
  heir.kill();
}

TEST(any_address_but_loopback_needs_a_token) {
  for (const char *address : {"0.0.0.0", "::", "[::]", "192.0.2.1", "::ffff:0.0.0.0", "0"})
    CHECK_THROWS(GroupServer({address}), STOKER_E_ARGUMENT, "needs a token");
  const stoker_group_server_options empty{sizeof empty, "0.0.0.0", "", 0, 0, 0, 0};
  stoker_group_server server;
  CHECK_ERROR(stoker_group_serve(&empty, &server, nullptr), STOKER_E_ARGUMENT, "needs a token");
  CHECK_THROWS(GroupServer({"", 65536}), STOKER_E_ARGUMENT, "the last is 65535");
  CHECK_THROWS(GroupServer({"", 0, string(256, 't')}), STOKER_E_LIMIT, "the most is 255");
  CHECK_THROWS(GroupServer({"", 0, "", 1}), STOKER_E_ARGUMENT, "at least 4096");
}

TEST(without_the_token_a_client_gets_nothing_and_loses_its_place) {
  setenv("STOKER_GROUP_TOKEN", "sesame", 1);
  GroupServer server;
  Raw silent(server), greedy(server), member(server);
  CHECK(member.run({"AUTH", "sesame"}) == "+OK");
  CHECK_CONTAINS(greedy.run({"SUBSCRIBE", "c"}).c_str(), "-NOAUTH");
  CHECK_CONTAINS(greedy.ask("*2\r\n$4\r\nAUTH\r\n$100000\r\n").c_str(), "-NOAUTH");
  for (const char *guess : {"", "sesam", "sesame "}) {
    Raw guesser(server);
    CHECK_CONTAINS(guesser.run({"AUTH", guess}).c_str(), "-WRONGPASS");
    CHECK(guesser.run({"AUTH", "sesame"}).empty());
  }
  CHECK(Group({"job", address_of(server), 1}).join(30s) && !mentions(server.describe(), "sesame"));
  CHECK(silent.ask("").empty() && member.run({"PING"}) == "+PONG");
}

TEST(it_speaks_only_the_commands_of_groups_and_its_keys_expire) {
  GroupServer server;
  Raw client(server);
  for (const char *command : {"FLUSHALL", "KEYS", "EVAL", "CONFIG", "SHUTDOWN", "GET"})
    CHECK_CONTAINS(client.run({command}).c_str(), "only the commands of groups");
  CHECK(client.run({"hsetnx", "h", "f", "v"}) == ":1" && mentions(client.run({"GET", "h"}), "-WRONGTYPE"));
  EVENTUALLY(statistic(server, "keys") == 1 && statistic(server, "stored_bytes") > 0);
  CHECK(client.run({"PEXPIRE", "h", "1"}) == ":1");
  EVENTUALLY(statistic(server, "keys") == 0 && statistic(server, "stored_bytes") == 0);
  CHECK(mentions(client.ask("POST / HTTP/1.1\r\n"), "not Redis's protocol") && client.run({"PING"}).empty());
}

TEST(a_message_or_a_value_above_the_limits_is_refused_and_the_group_goes_on) {
  GroupServer server({"", 0, "", 20000, 50000});
  Group group({"job", address_of(server), 1});
  CHECK(group.join(30s));
  CHECK_THROWS(group.set("k", string(4 << 20, 'x')), STOKER_E_LIMIT, "max_message_bytes of 20000");
  CHECK_THROWS(group.broadcast(string(20000, 'x')), STOKER_E_LIMIT, "max_message_bytes of 20000");
  int count = 0;
  const auto fill = [&] {
    for (; count < 1000; count++) CHECK(group.set(to_string(count), "") == Outcome::ok);
  };
  CHECK_THROWS(fill(), STOKER_E_LIMIT, "max_stored_bytes");
  CHECK(count > 100 && statistic(server, "stored_bytes") <= 50000);
  CHECK(group.barrier(30s) == Outcome::ok && group.broadcast("y", 30s) == "y" && group.get("0") == "");
  CHECK_CONTAINS(Raw(server).run({"SETBIT", "b", "4000000000", "1"}).c_str(), "-LIMIT");
  group.release();
  EVENTUALLY(statistic(server, "stored_bytes") == 0);
}

TEST(a_subscriber_that_never_reads_is_cut_off) {
  GroupServer server({"", 0, "", 200000, 200000});
  Raw deaf(server), talker(server);
  CHECK(deaf.run({"SUBSCRIBE", "c"}) == "*3");
  int messages = 0;
  while (talker.run({"PUBLISH", "c", string(100000, 'x')}) == ":1") CHECK(++messages < 2000);
  CHECK(messages >= 9 && talker.run({"PING"}) == "+PONG");
}

TEST(connections_above_the_limit_are_told_so_and_can_come_back) {
  GroupServer server({"", 0, "sesame", 0, 0, 2});
  std::list<Raw> crowd;
  for (int i = 0; i < 2; i++) CHECK(crowd.emplace_back(server).run({"AUTH", "sesame"}) == "+OK");
  Group group({"job", address_of(server), 1, {}, false, "sesame"});
  EVENTUALLY(awaits(group, "max_connections of 2"));
  CHECK(statistic(server, "refused_connections") > 0);
  crowd.clear();
  CHECK(group.join(30s) && group.barrier(30s) == Outcome::ok);
}

TEST(running_out_of_descriptors_is_reported_once_and_passes) {
  Log log;
  GroupServer server;
  rlimit usual, tight;
  CHECK_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const int last = dup(0);
  close(last);
  tight = {static_cast<rlim_t>(last + 1), usual.rlim_max};
  CHECK_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
  Raw client(server);
  EVENTUALLY(log.count(STOKER_LOG_WARN) > 0);
  check_sleep_ms(600);
  CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0 && client.run({"PING"}) == "+PONG");
  log.expect_one_warning("two descriptors for each member");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
