// Fixtures for tests of which value is current: another machine's changes, and an outage.
#pragma once

#include "cache/redis_server.hpp"

inline string got(const Cache &cache, const string &key = "k") {
  auto value = cache.get("c", key);
  return value ? string(value->view()) : "miss";
}

// The file of an entry. Its name is the digest, and its bytes are what Redis holds too.
inline fs::path entry_file(const string &value) {
  const string folder = scratch("made-" + value);
  Cache(folder).put("c", "k", value);
  return entries_in(folder)[0];
}

// As another machine would, these change a tier without updating this machine's counters.
inline void plant(const Server &server, const fs::path &file) {
  CHECK(server.ask("-x set stoker:v1:" + file.filename().string() + " <" + file.string()) == "OK");
}

inline void plant(const string &folder, const fs::path &file) { fs::rename(file, entries_in(folder)[0]); }

// A server that keeps its data, and refuses this user for a while.
struct Outage {
  Server server{"user app on >pw ~* &* +@all"};
  const string url = "redis://app:pw@127.0.0.1:" + server.port;
  const Cache direct{server.url};

  void begin() { server.ask("acl setuser app off"), server.ask("client kill user app"); }
  void end() { server.ask("acl setuser app on"); }
};
