// What the tests of groups share: a server of either kind, in a process of its own, and ways to fill a group.
#pragma once

#include "cache/redis_server.hpp"

using stoker::Group;
using stoker::GroupServer;
using stoker::Outcome;

enum class Kind { embedded, redis };

// With a token it listens on every address, so only a test in a network namespace of its own gives one.
class TestServer {
 public:
  explicit TestServer(Kind kind, const string &token = "") : kind(kind), token_(token) {
    if (kind == Kind::redis) redis.emplace("appendonly yes\n" + (token.empty() ? "" : "bind 0.0.0.0\nrequirepass " + token));
    port = redis ? redis->port : Listener().port;
    if (!redis) start();
  }
  ~TestServer() { stop(); }

  string address(const string &host = "127.0.0.1") const { return (redis ? "redis://" : "") + host + ":" + port; }

  void start() {
    if (redis) return redis->start();
    auto *ready = shared_counters();
    process_.emplace([&] {
      GroupServer server({token_.empty() ? "" : "0.0.0.0", static_cast<uint32_t>(stoi(port)), token_});
      for (++*ready;;) pause();
    });
    EVENTUALLY(*ready == 1);
  }

  void stop() {
    if (redis) redis->stop();
    if (process_) process_->kill();
    process_.reset();
  }

  void signal(int number) {
    redis ? redis->signal(number) : void(kill(process_->pid(), number));
    // The embedded server's thread runs on until the stop reaches it.
    if (process_ && number == SIGSTOP) process_->await_stop();
  }

  Group open(size_t size, std::optional<uint32_t> rank = {}, const string &name = "job") const {
    return Group({name, address(), size, rank});
  }

  Group join(size_t size, uint32_t rank) const {
    Group group = open(size, rank);
    CHECK_OK(stoker_group_join(group.get(), 60000, nullptr, nullptr, nullptr));
    return group;
  }

  // A whole group in this process, by rank.
  std::vector<Group> fill(uint32_t size, const string &options = "") const {
    std::vector<Group> members;
    for (uint32_t rank = 0; rank < size; rank++) members.push_back(Group({"job", address() + options, size, rank}));
    for (Group &member : members) CHECK_OK(stoker_group_join(member.get(), 60000, nullptr, nullptr, nullptr));
    return members;
  }

  const Kind kind;
  std::optional<Server> redis;
  string port;

 private:
  string token_;
  std::optional<Child> process_;
};

#define ON_BOTH_KINDS(name)                          \
  static void name(Kind kind);                       \
  TEST(name##_on_embedded) { name(Kind::embedded); } \
  TEST(name##_on_redis) { name(Kind::redis); }       \
  static void name(Kind kind)

#define ON_BOTH(name)               \
  static void in_##name(TestServer &);   \
  ON_BOTH_KINDS(name) {             \
    TestServer backend(kind);              \
    in_##name(backend);               \
  }                                 \
  static void in_##name(TestServer &backend)

inline bool mentions(const string &text, const string &part) { return text.find(part) != string::npos; }

// Whether a short wait for the group times out with these words.
inline bool awaits(const Group &group, const string &words) {
  return !group.join(10ms) && mentions(stoker_last_error(), words);
}

// Takes members that are all in this thread through one barrier.
inline void pass_barrier(const std::vector<Group> &members) {
  std::vector<const Group *> waiting;
  for (const Group &member : members)
    if (member.barrier(0ms) != Outcome::ok) waiting.push_back(&member);
  for (const Group *member : waiting) CHECK_OK(stoker_group_barrier(member->get(), 30000));
}

[[noreturn]] inline void sleep_forever() {
  for (;;) pause();
}
