// Which value is the latest when a change has reached only some tiers, and what becomes of changes that still wait.
#include "cache/outage.hpp"

// As 1.0 does, this stores an entry with no mark on its file and no update to the machine's counters.
static void plant_unmarked(const string &folder, const string &value) {
  const fs::path file = entry_file(value), shard = fs::path(folder) / "stoker-v1" / file.parent_path().filename();
  fs::create_directories(shard);
  write_file(shard / file.filename(), read_file(file));
}

TEST(an_unmarked_entry_is_hidden_by_a_later_removal_behind_it_and_not_by_an_earlier_one) {
  for (int way = 0; way < 4; way++) {
    Server server;
    const string near = scratch("near" + to_string(way)), spec = "memory;" + near + ";" + server.url;
    const Cache far(server.url);
    auto remove = [&] { way == 1 ? (void)far.clear() : way == 2 ? (void)far.clear("c") : (void)far.remove("c", "k"); };
    plant_unmarked(near, "old"), plant(server, entry_file("old"));
    remove();
    if (way == 3) server.stop();
    CHECK(got(Cache(spec)) == "miss");
    check_sleep_ms(30);
    plant_unmarked(near, "only here");
    CHECK(got(Cache(spec)) == "only here" && got(Cache(spec)) == "only here");
  }
}

TEST(a_put_is_seen_by_a_cache_that_shares_only_the_nearer_folder) {
  Server server;
  int round = 0;
  auto fresh = [&] { return scratch("folder" + to_string(round++)); };
  auto check = [&](const string &far, const std::function<void(const Cache &)> &prepare) {
    const string near = fresh();
    const Cache first("memory;" + near + ";" + far), second("memory;" + near + ";" + fresh());
    prepare(first);
    second.put("c", "k", "new");
    for (int again = 0; again < 2; again++) CHECK(got(first) == "new" && got(Cache(near)) == "new" && got(second) == "new");
    first.put("c", "k", "newest");
    CHECK(got(second) == "newest");
  };
  for (string far : {fresh(), server.url}) {
    check(far, [](const Cache &first) { first.put("c", "k", "old"); });
    check(far, [](const Cache &first) { first.remove("c", "k"); });
  }
  check(server.url, [&](const Cache &first) {
    plant(server, entry_file("theirs"));
    CHECK(got(first) == "theirs");
  });
  check(fresh(), [](const Cache &) {});
  entry_file("old");
  Cache(scratch("made-old")).export_bundle(scratch("bundle"));
  check("bundle:" + scratch("bundle"), [](const Cache &first) { CHECK(got(first) == "old"); });
}

TEST(a_get_that_races_with_a_put_through_other_tiers_does_not_drop_it) {
  const string near = scratch("near");
  const Cache first(near + ";" + scratch("far") + "?max_stale=0s"), writers[]{Cache(near), Cache(near + ";" + scratch("other"))};
  std::atomic<bool> done = false;
  std::thread reader([&] {
    while (!done) first.get("c", "k");
  });
  for (int round = 0; round < 1000; round++) {
    first.put("c", "k", "old " + to_string(round));
    writers[round % 2].put("c", "k", "new " + to_string(round));
    CHECK_TEXT(got(first).c_str(), ("new " + to_string(round)).c_str());
  }
  done = true;
  reader.join();
}

TEST(a_put_through_other_tiers_gives_way_to_another_machines_later_put) {
  Server server;
  const Cache first(scratch("near") + ";" + server.url + "?max_stale=0s"), second(scratch("near") + ";" + scratch("far"));
  first.put("c", "k", "old"), second.put("c", "k", "new");
  plant(server, entry_file("theirs"));
  CHECK(got(first) == "theirs");
}

TEST(a_removal_from_the_nearer_folder_alone_lets_it_refill) {
  const Cache both("memory;" + scratch("near") + ";" + scratch("far")), near(scratch("near"));
  both.put("c", "k", "v");
  CHECK(near.clear() == 1 && got(near) == "miss" && got(both) == "v");
  CHECK(got(Cache(scratch("near") + ";" + scratch("far"))) == "v" && got(near) == "v");
}

TEST(no_cache_gets_the_older_value_while_a_change_waits_or_after_its_writer_has_died) {
  for (bool dies : {false, true}) {
    Outage outage;
    const string url = outage.server.url;
    const Cache writer(outage.url), alone(url), read_only(url + "?read_only"), stacked("memory;" + scratch(outage.server.port) + ";" + url);
    for (string key : {"k", "removed", "same", "computed"}) writer.put("c", key, "old"), got(stacked, key);
    writer.put("cleared", "k", "old");
    outage.begin();
    auto change = [&] {
      writer.put("c", "k", "new"), writer.put("c", "same", "old"), writer.put("c", "computed", "new");
      CHECK_THROWS(writer.remove("c", "removed"), STOKER_E_UNAVAILABLE, "when this tier is back");
      CHECK_THROWS(writer.clear("cleared"), STOKER_E_UNAVAILABLE, "when this tier is back");
    };
    dies ? (void)Child(change) : change();
    for (const Cache *reader : {&alone, &read_only, &stacked}) {
      CHECK(got(*reader) == "miss" && got(*reader, "removed") == "miss" && !reader->get("cleared", "k"));
      CHECK(got(*reader, "same") == "old" && reader->list().size() == 1);
    }
    CHECK(alone.get_or_compute("c", "computed", [] { return "fresh"; })->view() == "fresh" && got(stacked, "computed") == "fresh");
    outage.end();
    dies ? plant(outage.server, entry_file("new")) : writer.flush();
    CHECK(got(alone) == "new" && got(stacked) == "new");
    plant(outage.server, entry_file("theirs"));
    CHECK(got(alone) == "theirs");
  }
}

TEST(a_put_that_a_folder_refuses_hides_the_older_value) {
  become_ordinary_user();
  const string far = scratch("far"), spec = scratch("near") + ";" + far;
  Cache(far).put("c", "k", "old");
  const fs::path shard = entries_in(far)[0].parent_path();
  fs::permissions(shard, fs::perms::owner_write, fs::perm_options::remove);
  Cache(spec).put("c", "k", "new");
  const string seen = got(Cache(far)) + "," + got(Cache(spec)) + "," + got(Cache(spec));
  fs::permissions(shard, fs::perms::owner_write, fs::perm_options::add);
  CHECK_TEXT(seen.c_str(), "miss,new,new");
}

TEST(waiting_changes_are_sent_oldest_first) {
  Outage outage;
  const Cache cache(outage.url);
  outage.server.ask("config set slowlog-log-slower-than 0");
  outage.begin();
  for (string key : {"b", "c", "a"}) cache.put("c", key, "value-" + key);
  outage.end();
  cache.flush();
  // It lists the latest command first.
  const string commands = outage.server.ask("slowlog get 128");
  CHECK(commands.find("value-a") < commands.find("value-c") && commands.find("value-c") < commands.find("value-b"));
  CHECK(commands.find("value-b") != string::npos);
}

TEST(a_release_or_an_exit_sends_what_waits_or_says_how_much_is_lost) {
  for (bool releases : {true, false})
    for (bool is_back : {true, false}) {
      Outage outage;
      Child([&] {
        CHECK(freopen(scratch("stderr").c_str(), "w", stderr));
        auto *cache = new Cache(outage.url);
        outage.begin();
        cache->put("c", "k", "new"), cache->put("c", "other", "new");
        if (is_back) outage.end();
        if (releases) delete cache, fflush(stderr), _exit(0);
        exit(0);
      });
      CHECK(outage.server.ask("dbsize") == (is_back ? "2" : "0"));
      CHECK_EQ(read_file(scratch("stderr")).find("2 puts and removals never reached") == string::npos, is_back);
    }
}

TEST(no_secret_is_shown_from_a_sockets_path_a_url_without_its_scheme_or_a_wrong_flag) {
  auto shown = [](const string &variable, const string &value, const string &command) {
    const string text = output_of("STOKER_LOG=debug " + variable + "='" + value + "' " PACKAGE_DIR "/bin/stoker " + command + " 2>&1");
    if (text.empty() || text.find("hunter2") != string::npos) FAIL("%s=%s gave %s", variable.c_str(), value.c_str(), text.c_str());
  };
  for (string rest : {" hunter2", ",hunter2", "@hunter2", "|hunter2", "/hunter2@s"}) {
    const string url = "redis+unix://" + scratch("s") + rest;
    shown("STOKER_CACHE", url, "cache stats");
    CHECK_OK(stoker_flag_set("group_server", url.c_str()));
    const char *flags;
    stoker_handle hold;
    CHECK_OK(stoker_flag_list(&flags, &hold));
    CHECK(!strstr(flags, "hunter2") && stoker_release(hold) == STOKER_OK);
    try {
      (void)stoker::Group({"g", url, 1, 0}).join(10ms);
    } catch (const std::exception &error) {
      CHECK(!strstr(error.what(), "hunter2"));
    }
  }
  for (string path : {"/" + scratch("hunter2@host"), scratch("u:hunter2@host:6379")}) {
    shown("STOKER_CACHE", path, "cache clear");
    CHECK(!fs::exists(path));
  }
  for (string flag : {"GROUP_PORT", "LOG", "EAGER_SYNC", "DEVICE_PATH", "DECOMPOSE_FORWARD_BLACKLIST"})
    for (string value : {"redis://u:hunter2@[::1]", "redis://host?password=hunter2", "/u:hunter2@host", "hunter2,a@host"})
      shown("STOKER_" + flag, value, "cache stats --cache memory");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
