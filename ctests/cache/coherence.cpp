// A cache never serves what has been replaced: at once on one machine, and within `max_stale` across machines.
#include <fcntl.h>

#include <random>

#include "cache/outage.hpp"

static int calls_of(const Server &server, const string &command) {
  const string stats = server.ask("info commandstats"), label = "cmdstat_" + command + ":calls=";
  const size_t at = stats.find(label);
  return at == string::npos ? 0 : std::stoi(stats.substr(at + label.size()));
}

static bool flushes(const Cache &cache) { return stoker_cache_flush(cache.get()) == STOKER_OK; }

static void check_seen_at_once(const Cache &reader, const Cache &writer) {
  writer.put("c", "k", "old");
  CHECK(got(reader) == "old" && got(reader) == "old");
  writer.put("c", "k", "newer");
  CHECK(reader.list().size() == 1 && reader.list()[0].value_size == 5);
  Child([&] { writer.put("c", "k", "child's"); });
  CHECK(reader.get_or_compute("c", "k", [] { return "computed"; })->view() == "child's");
  writer.remove("c", "k");
  CHECK(reader.list().empty() && got(reader) == "miss");
  for (bool everything : {true, false}) {
    writer.put("c", "k", "again");
    CHECK(got(reader) == "again");
    everything ? writer.clear() : writer.clear("c");
    CHECK(got(reader) == "miss");
  }
}

TEST(a_change_to_a_folder_is_seen_at_once_however_it_is_spelt_or_stacked) {
  const string folder = scratch("cache");
  fs::create_directories(folder);
  fs::create_symlink(folder, scratch("link"));
  for (string writer : {folder, "memory;" + scratch("link"), "memory;" + scratch("b") + ";" + folder + "/../cache"})
    for (string reader : {"memory;" + folder, "memory;" + folder + "?read_only", folder + ";memory",
                          "memory;memory;" + folder, scratch("a") + ";" + folder, "memory;" + scratch("a") + ";" + folder})
      check_seen_at_once(Cache(reader), Cache(writer));
}

TEST(a_change_to_redis_is_seen_at_once_through_another_folder_and_address) {
  Server server;
  const string socket = "unix://" + scratch(server.port + ".sock");
  for (string writer : {server.url, "memory;" + scratch("b") + ";" + socket})
    for (string nearer : {string("memory"), scratch("a"), "memory;" + scratch("a")})
      for (string options : {"", "?read_only"}) check_seen_at_once(Cache(nearer + ";" + server.url + options), Cache(writer));
}

TEST(another_user_who_can_only_read_sees_changes_and_a_folder_that_was_made_again) {
  const string spec = "memory;" + scratch("cache") + "?umask=022";
  Cache(spec).put("c", "k", "old");
  auto *step = shared_counters();
  Child reader([&] {
    become_ordinary_user(false);
    const Cache cache(spec + "&read_only");
    for (string expected : {"old", "new", "remade"}) {
      CHECK(got(cache) == expected);
      const int done = ++*step;
      if (expected != "remade") EVENTUALLY(*step > done);
    }
  });
  EVENTUALLY(*step == 1);
  Cache(spec).put("c", "k", "new");
  ++*step;
  EVENTUALLY(*step == 3);
  fs::remove_all(scratch("cache"));
  Cache(spec).put("c", "k", "remade");
  ++*step;
}

TEST(a_copy_that_races_with_a_put_or_a_removal_never_brings_the_old_value_back) {
  const string both = scratch("near") + ";" + scratch("far");
  const Cache cache("memory;" + both), writer(both), far(scratch("far")), near(scratch("near"));
  std::atomic<bool> done = false;
  std::thread reader([&] {
    while (!done) cache.get("c", "k");
  });
  for (int round = 0; round < 600; round++) {
    far.put("c", "k", "old " + to_string(round));
    usleep(round % 20 * 20);
    if (round % 2) writer.put("c", "k", "new");
    if (round % 2) CHECK(got(near) == "new" && got(cache) == "new");
    round % 50 ? (void)writer.remove("c", "k") : (void)writer.clear();
    CHECK(got(near) == "miss" && got(cache) == "miss");
  }
  done = true;
  reader.join();
}

TEST(a_removal_between_the_read_of_a_value_and_its_copy_refuses_the_copy) {
  // The reader's warning about the damaged middle tier comes before it reads the far one, its copy after.
  const string near = scratch("near"), far = scratch("far");
  Cache(far).put("c", "k", "old");
  static const Cache *remover;
  const Cache removes_nearby(near + ";" + scratch("elsewhere"));
  remover = &removes_nearby;
  Cache(scratch("middle")).put("c", "k", "old");
  write_file(entries_in(scratch("middle"))[0], "damaged");
  CHECK_OK(stoker_log_set_handler([](void *, const stoker_log_record *) { remover->remove("c", "k"); }, nullptr));
  CHECK(got(Cache(near + ";" + scratch("middle") + ";" + far)) == "old");
  CHECK_OK(stoker_log_set_handler(nullptr, nullptr));
  CHECK(got(Cache(near)) == "miss");
}

TEST(whichever_spec_wrote_last_a_cache_with_all_the_tiers_gives_that_value) {
  Server server;
  const string near = scratch("near");
  const Cache all("memory;" + near + ";" + server.url);
  const Cache writers[]{Cache(near), Cache(server.url), Cache(near + ";" + server.url),
                        Cache("memory;" + scratch("other") + ";" + server.url), Cache(near + ";" + server.url + "?read_only")};
  std::mt19937 random(1);
  string expected = "miss";
  for (int step = 0; step < 400; step++) {
    const size_t writer = random() % std::size(writers);
    // A removal that leaves Redis alone rightly uncovers its value.
    if (writer % 4 != 0 && random() % 4 == 0) writers[writer].remove("c", "k"), expected = "miss";
    else writers[writer].put("c", "k", expected = to_string(step));
    if (random() % 2) CHECK_TEXT(got(all).c_str(), expected.c_str());
  }
}

TEST(repeated_gets_and_the_puts_of_other_keys_ask_the_server_nothing) {
  Server server;
  const Cache cache("memory;" + server.url + "?max_stale=1h"), writer(server.url);
  const string mark = to_string(getpid()) + " ";
  for (int key = 0; key < 200; key++) cache.put("c", mark + to_string(key), "v");
  for (int key = 200; key < 400; key++) writer.put("c", mark + to_string(key), "v");
  for (int round = 0; round < 20; round++)
    for (int key = 0; key < 200; key++) CHECK(got(cache, mark + to_string(key)) == "v");
  // Each clear by any process of the machine, other tests included, costs one check of each key.
  CHECK(calls_of(server, "getrange") < 2000 && calls_of(server, "get") == 0);
}

TEST(another_machines_change_to_redis_is_seen_in_time_and_at_once_by_a_new_cache) {
  Server server;
  const fs::path second = entry_file("second"), third = entry_file("third");
  const string spec = "memory;" + scratch("near") + ";" + server.url;
  const Cache cache(spec + "?max_stale=200ms");
  cache.put("c", "k", "first");
  plant(server, second);
  check_sleep_ms(200);
  CHECK(got(cache) == "second");
  plant(server, third);
  CHECK(got(Cache(spec)) == "third" && got(Cache(scratch("near"))) == "third");
  server.ask("flushall");
  check_sleep_ms(200);
  CHECK(got(cache) == "miss" && entries_in(scratch("near")).empty());
}

TEST(by_default_another_machines_change_to_a_folder_or_a_new_bundle_is_seen_within_five_seconds) {
  const fs::path second = entry_file("second");
  const Cache cache("memory;" + scratch("shared"));
  cache.put("c", "k", "first");
  cache.export_bundle(scratch("bundle"));
  const Cache mounted("memory;" + scratch("near") + ";bundle:" + scratch("bundle"));
  CHECK(got(cache) == "first" && got(mounted) == "first");
  plant(scratch("shared"), second);
  Cache(scratch("shared")).export_bundle(scratch("bundle"));
  check_sleep_ms(5000);
  CHECK(got(cache) == "second" && got(mounted) == "second");
}

TEST(copies_of_a_folder_that_nobody_changes_are_renewed_without_opening_their_files) {
  const fs::path second = entry_file("second");
  const string key = to_string(getpid());
  const Cache cache("memory;" + scratch("shared") + "?max_stale=100ms"), plain(scratch("quiet"));
  const Cache quiet("memory;" + scratch("quiet") + "?max_stale=100ms");
  cache.put("c", "k", "first"), plain.put("c", key, "v");
  check_sleep_ms(1200);
  CHECK(got(cache) == "first" && got(quiet, key) == "v");
  // A look at the file would stamp it as used. Another test's clear may cause one.
  const fs::path file = entries_in(scratch("quiet"))[0];
  auto is_left_alone = [&] {
    const auto used = fs::last_write_time(file);
    check_sleep_ms(110);
    return got(quiet, key) == "v" && fs::last_write_time(file) == used;
  };
  EVENTUALLY(is_left_alone());
  plant(scratch("shared"), second);
  check_sleep_ms(100);
  CHECK(got(cache) == "second");
}

TEST(a_value_that_never_reached_the_far_tier_is_kept_until_that_has_another) {
  Server server;
  const fs::path theirs = entry_file("theirs");
  const string near = scratch("near"), spec = "memory;" + near + ";" + server.url + "?max_stale=0s";
  Cache(near).put("c", "k", "only here");
  Cache(spec + "&max_entry_bytes=100").put("c", "large", string(500, 'x'));
  Cache(spec + "&read_only").put("c", "overlay", "mine");
  const Cache cache(spec), in_memory("memory;" + server.url + "?max_stale=0s&max_entry_bytes=100");
  in_memory.put("c", "unsent", string(500, 'y'));
  for (int round = 0; round < 2; round++) {
    CHECK(got(cache) == "only here" && got(cache, "large").size() == 500 && got(cache, "overlay") == "mine");
    CHECK(got(in_memory, "unsent").size() == 500);
  }
  plant(server, theirs);
  Cache(server.url).remove("c", "unsent");
  CHECK(got(cache) == "theirs" && got(in_memory, "unsent") == "miss");
}

TEST(a_put_overrides_a_bundle_that_comes_first) {
  Cache(scratch("warm")).put("c", "k", "bundled");
  Cache(scratch("warm")).export_bundle(scratch("bundle"));
  const Cache cache("bundle:" + scratch("bundle") + ";" + scratch("cache"));
  CHECK(got(cache) == "bundled");
  cache.put("c", "k", "new");
  CHECK(got(cache) == "new");
}

TEST(copies_are_served_during_an_outage_unless_this_machine_has_replaced_them) {
  Server server;
  const string spec = "memory;" + scratch("near") + ";" + server.url + "?max_stale=0s";
  const Cache cache(spec), other(server.url);
  other.clear();
  plant(server, entry_file("theirs"));
  cache.put("c", "kept", "v"), cache.put("c", "replaced", "old");
  CHECK(got(cache) == "theirs");
  other.put("c", "replaced", "new");
  server.stop();
  CHECK(got(cache, "kept") == "v" && got(cache) == "theirs" && got(Cache(spec), "kept") == "v");
  CHECK(got(cache, "replaced") == "miss");
}

TEST(changes_made_during_an_outage_are_sent_in_order_and_the_older_values_never_come_back) {
  for (string nearer : {string(), "memory;" + scratch("near") + ";"}) {
    Outage outage;
    const Cache cache(nearer + outage.url);
    for (string key : {"put", "removed", "back", "overtaken"}) cache.put("c", key, "old");
    cache.put("cleared", "a", "old"), cache.put("cleared", "b", "old");
    outage.begin();
    for (string key : {"put", "removed", "overtaken"}) cache.put("c", key, "new");
    for (string key : {"removed", "back"}) CHECK_THROWS(cache.remove("c", key), STOKER_E_UNAVAILABLE, "when this tier is back");
    CHECK_THROWS(cache.clear("cleared"), STOKER_E_UNAVAILABLE, "when this tier is back");
    cache.put("cleared", "b", "new");
    CHECK(cache.put_if_absent("c", "back", "new").only_local && cache.get_or_compute("c", "built", [] { return "new"; }));
    CHECK_THROWS(cache.flush(), STOKER_E_IO, "7 of the puts and removals still wait");
    outage.direct.put("c", "overtaken", "newest");
    auto check = [](const Cache &cache) {
      CHECK(got(cache, "put") == "new" && got(cache, "removed") == "miss" && got(cache, "back") == "new");
      CHECK(!cache.get("cleared", "a") && cache.get("cleared", "b")->view() == "new");
    };
    check(cache);
    outage.end();
    EVENTUALLY(check(cache), about(cache, nearer.empty() ? 0 : 2, "pending") == "0");
    check(outage.direct), check(cache);
    CHECK(got(outage.direct, "built") == "new" && got(cache, "overtaken") == "newest" && flushes(cache));
    outage.server.ask("flushall");
    CHECK(got(Cache(nearer + outage.url), "built") == "miss");
  }
}

TEST(a_server_that_answers_but_takes_no_change_is_sent_them_later) {
  Server server;
  const Cache cache(server.url);
  cache.put("c", "k", "old"), cache.put("c", "removed", "old");
  server.ask("config set min-replicas-to-write 1");
  cache.put("c", "k", "new");
  CHECK_THROWS(cache.remove("c", "removed"), STOKER_E_IO, "when this tier is back");
  CHECK(got(cache) == "new" && got(cache, "removed") == "miss" && !flushes(cache));
  server.ask("config set min-replicas-to-write 0");
  cache.flush();
  CHECK(got(Cache(server.url)) == "new" && server.ask("dbsize") == "1");
}

TEST(a_flush_sends_at_once_and_reports_what_did_not_fit) {
  Outage outage;
  const Cache cache(outage.url + "?max_pending_bytes=20K");
  for (int key = 0; key < 10; key++) put(cache, key, 10);
  outage.begin();
  for (int key = 0; key < 10; key++) put(cache, key, key == 9 ? 50000 : 5000);
  outage.end();
  CHECK_THROWS(cache.flush(), STOKER_E_IO, "7 of the puts and removals that waited");
  cache.flush();
  for (int key = 0; key < 10; key++) CHECK_EQ(got(outage.direct, to_string(key)).size(), key >= 6 && key < 9 ? 5000 : 4);
}

TEST(a_put_that_was_never_sent_is_warned_of_and_stays_in_the_nearer_folder) {
  Outage outage;
  const string spec = "memory;" + scratch("near") + ";" + outage.url;
  Cache(spec).put("c", "k", "old");
  outage.begin();
  Log log;
  Cache(spec).put("c", "k", "new");
  EVENTUALLY(log.count(STOKER_LOG_WARN, "never reached") == 1);
  outage.end();
  CHECK(got(Cache(spec)) == "new" && got(Cache(spec)) == "new");
}

TEST(a_folder_that_is_out_of_reach_is_sent_its_changes_too) {
  const string mount = scratch("mount");
  const Cache cache("memory;" + mount + "/cache?max_stale=0s");
  for (string key : {"k", "kept", "removed"}) cache.put("c", key, "old");
  fs::rename(mount, scratch("away"));
  write_file(mount, "");
  cache.put("c", "k", "new");
  CHECK_THROWS(cache.remove("c", "removed"), STOKER_E_UNAVAILABLE, "when this tier is back");
  CHECK(got(cache) == "new" && got(cache, "kept") == "old" && !flushes(cache));
  // In one step, or the cache would make a new folder in between.
  CHECK_EQ(renameat2(AT_FDCWD, scratch("away").c_str(), AT_FDCWD, mount.c_str(), RENAME_EXCHANGE), 0);
  cache.flush();
  CHECK(got(Cache(mount + "/cache")) == "new" && got(Cache(mount + "/cache"), "removed") == "miss");
}

TEST(use_renews_the_default_lifetime_and_never_one_that_was_chosen) {
  Server server;
  const string name = "stoker:v1:" + entry_file("v").filename().string();
  auto left = [&] { return std::stol(server.ask("ttl " + name)); };
  const Cache cache("memory;" + server.url + "?max_stale=50ms");
  cache.put("c", "k", "v");
  CHECK(left() > 29 * 86400);
  for (string aging : {"expire " + name + " 100", "persist " + name}) {
    server.ask(aging);
    CHECK(cache.list().size() == 1 && got(Cache(server.url + "?read_only")) == "v" && left() <= 100);
    EVENTUALLY(got(cache) == "v" && left() > 29 * 86400);
  }
  CHECK(about(cache, 1, "hits") == "0");
  for (auto [ttl, most] : {std::pair{"1h", 3600}, std::pair{"none", -1}}) {
    Cache(server.url + "?ttl=" + ttl).put("c", "k", "v");
    CHECK(got(cache) == "v" && left() <= most && left() > most - 100);
  }
  cache.export_bundle(scratch("from-redis")), Cache(scratch("made-v")).export_bundle(scratch("from-folder"));
  CHECK(read_file(scratch("from-redis")) == read_file(scratch("from-folder")));
}

TEST(a_full_server_that_evicts_only_what_expires_takes_more_puts_and_a_group) {
  Server server("maxmemory 3mb\nmaxmemory-policy volatile-lru");
  const Cache cache(server.url + "?required");
  for (int key = 0; key < 1000; key++) put(cache, key, 8000);
  CHECK(has(cache, 999) && cache.list().size() < 500);
  in_processes(2, [&](int rank) {
    stoker::Group group({"g", server.url, 2, static_cast<uint32_t>(rank)});
    CHECK(group.join(60s) && group.broadcast(rank ? "" : string(100000, 'x'), 60s)->size() == 100000);
    CHECK(group.barrier(60s) == stoker::Outcome::ok);
  });
}

TEST(the_doctor_reports_a_policy_that_cannot_evict_without_asking_for_the_configuration) {
  Server server("user app on >hunter2 ~* &* +@all -config");
  auto report = [&](const string &options) {
    setenv("STOKER_CACHE", ("redis://app:hunter2@127.0.0.1:" + server.port + options).c_str(), 1);
    const string text = output_of(PACKAGE_DIR "/bin/stoker doctor");
    CHECK(text.find("hunter2") == string::npos && text.find(server.port) != string::npos);
    return text;
  };
  CHECK_CONTAINS(report("").c_str(), "cannot evict entries under maxmemory-policy noeviction");
  server.ask("config set maxmemory-policy volatile-lru");
  CHECK(report("").find("cannot evict") == string::npos);
  CHECK_CONTAINS(report("?ttl=none").c_str(), "leave ttl=none out");
}

TEST(a_path_need_not_be_utf8) {
  const string folder = scratch("caf\xe9 100%41");
  Cache("memory;" + folder + "?required").put("c", "k", "v");
  CHECK_EQ(entries_in(folder).size(), 1);
  setenv("STOKER_CACHE", folder.c_str(), 1);
  CHECK(got(Cache()) == "v");
  unsetenv("STOKER_CACHE");
  CHECK_OK(stoker_flag_set("cache", ("dir:" + folder).c_str()));
  CHECK(got(Cache()) == "v");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
