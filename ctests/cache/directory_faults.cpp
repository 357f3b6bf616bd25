// The directory tier: limits, damage, crashes and unusable folders. STOKER_FAULT is read once in a process, so the
// cases that set it call the library only in children.
#include <sys/resource.h>

#include <random>

#include "cache/fixtures.hpp"

static string folder() { return scratch("cache"); }

TEST(the_folder_is_private_unless_the_spec_shares_it) {
  umask(0);
  put(Cache(scratch("new/private")), 1);
  for (auto &item : fs::recursive_directory_iterator(check_folder()))
    CHECK((item.status().permissions() & fs::perms(077)) == fs::perms::none);
  umask(077);
  put(Cache(folder() + "?umask=000"), 1);
  Child([] {
    become_ordinary_user(false);
    Cache cache(folder() + "?umask=000&required");
    CHECK(has(cache, 1) && cache.get_or_compute("c", "2", [] { return value_for(2); }));
    put(cache, 1, 200);
  });
  CHECK(has(Cache(folder()), 2) && Cache(folder()).get("c", "1")->size() == 200);
}

TEST(categories_and_keys_never_become_paths) {
  Cache cache(folder());
  const std::vector<string> names{"", ".", "..", "../../escape", "/", "a/b", "*", "a\nb", "核", string(70000, 'x')};
  for (auto &category : names)
    for (auto &key : names) cache.put(category, key + string(1, '\0'), category + "|" + key);
  for (auto &category : names) {
    for (auto &key : names) CHECK(cache.get(category, key + string(1, '\0'))->view() == category + "|" + key);
    CHECK_EQ(cache.list(category).size(), names.size());
  }
  CHECK_EQ(entries_in(folder()).size() + 1, files_in(check_folder()).size());
  CHECK_EQ(cache.clear("*"), names.size());
  cache.put("ab", "c", "one");
  CHECK(!cache.get("a", "bc"));
}

TEST(eviction_and_clear_touch_only_our_own_files) {
  Cache cache(folder() + "?max_entries=5&max_bytes=20K");
  const string digest(32, 'a');
  const std::vector<string> foreign{"thesis.tex", "aa/" + digest, "stoker-v1/notes", "stoker-v1/aa/" + digest + ".bak",
                                    "stoker-v1/bb/" + digest, "stoker-v1/work/draft.tmp"};
  for (auto &name : foreign) {
    fs::path path = folder() + "/" + name;
    fs::create_directories(path.parent_path());
    write_file(path, string(30000, 'x'));
    fs::last_write_time(path, fs::last_write_time(path) - 1000h);
  }
  for (int key = 0; key < 100; key++) put(cache, key);
  CHECK_EQ(cache.clear(), 5);
  for (auto &name : foreign) CHECK_EQ(fs::file_size(folder() + "/" + name), 30000);
}

TEST(the_entry_that_was_used_longest_ago_goes_first) {
  for (string tiers : {"", "memory;"}) {
    fs::remove_all(folder());
    Cache cache(tiers + folder() + "?max_entries=4"), disk(folder());
    for (int key : {1, 2, 3, 4}) put(cache, key);
    CHECK(has(cache, 2) && has(cache, 1));
    disk.verify();
    for (int key : {4, 5, 6}) put(cache, key);
    CHECK(!has(disk, 3) && !has(disk, 2) && has(disk, 1) && has(disk, 4));
    CHECK_EQ(entries_in(folder()).size(), 4);
  }
}

TEST(a_large_folder_is_sampled_and_keeps_what_is_in_use) {
  Cache cache(folder() + "?max_entries=2000");
  for (int key = 0; key < 6000; key++) {
    put(cache, key);
    if (key >= 200) CHECK(has(cache, key % 200));
  }
  CHECK_EQ(entries_in(folder()).size(), 2000);
  for (int key = 5000; key < 6000; key++) CHECK(has(cache, key));
}

TEST(limits_hold_among_processes_counting_every_file) {
  const string spec = folder() + "?max_bytes=1M&max_entries=40";
  in_processes(8, [&](int rank) {
    Cache cache(spec);
    for (int i = 0; i < 150; i++) put(cache, rank * 100 + i, i % 7 ? 20000 : 100000);
    CHECK(about(cache, 0, "errors") == "0");
  });
  CHECK(bytes_in(folder()) <= 1 << 20 && bytes_in(folder()) > 600 << 10 && entries_in(folder()).size() <= 40);
  CHECK(about(Cache(spec), 0, "bytes") == to_string(bytes_in(folder())));
}

TEST(an_entry_above_the_limit_does_not_empty_the_cache_or_leave_the_old_value) {
  Log log;
  Cache cache(folder() + "?max_bytes=100K");
  for (int key = 0; key < 10; key++) put(cache, key);
  for (int key : {0, 20, 21}) put(cache, key, 200000);
  CHECK(!has(cache, 0) && cache.list().size() == 9);
  log.expect_one_warning("max_bytes");
}

TEST(the_count_recovers_from_a_damaged_ledger_and_from_files_deleted_by_hand) {
  Cache cache(folder() + "?max_entries=1500");
  int key = 0;
  while (key < 1500) put(cache, key++);
  const string path = folder() + "/stoker-v1/ledger";
  for (size_t form = 0; form < damaged_forms("a", "b").size(); form++) {
    // The intact rows of an earlier usage file would be believed until their shards are next counted.
    const string usage = read_file(path);
    write_file(path, damaged_forms(usage, string(usage.size(), '\0'))[form]);
    put(cache, key++);
    CHECK_EQ(entries_in(folder()).size(), 1500);
  }
  auto files = entries_in(folder());
  for (size_t i = 0; i < files.size(); i += 2) fs::remove(files[i]);
  Cache next(folder() + "?max_entries=1500");
  for (int i = 0; i < 100; i++) put(next, key++);
  CHECK_EQ(entries_in(folder()).size(), 850);
}

TEST(damage_is_a_miss_is_repaired_and_is_never_copied) {
  Log log;
  for (size_t size : {100, 50000}) {
    put(Cache(scratch("other")), 2, size);
    put(Cache(folder()), 1, size);
    put(Cache(scratch("far")), 1, size);
    const fs::path file = entries_in(folder())[0];
    const string whole = read_file(file);
    for (auto &bytes : damaged_forms(whole, read_file(entries_in(scratch("other"))[0]))) {
      write_file(file, bytes);
      CHECK(!has(Cache("memory;" + scratch("near") + ";" + folder()), 1));
      CHECK(!fs::exists(file) && entries_in(scratch("near")).empty());
      write_file(file, bytes);
      CHECK(has(Cache(folder() + ";" + scratch("far")), 1) && read_file(file) == whole);
      write_file(file, bytes);
      CHECK(Cache(folder()).put_if_absent("c", "1", value_for(1, size)).won && read_file(file) == whole);
    }
    fs::remove(file);
    CHECK_EQ(mkfifo(file.c_str(), 0600), 0);
    CHECK(!has(Cache(folder()), 1));
    fs::create_symlink(entries_in(scratch("far"))[0], file);
    CHECK(!has(Cache(folder()), 1) && has(Cache(scratch("far")), 1));
  }
}

TEST(every_acknowledged_put_survives_sixteen_writers_killed_at_random) {
  auto *acknowledged = shared_counters(16);
  std::mt19937 random(1);
  for (int round = 0; round < 3; round++) {
    std::list<Child> writers;
    for (int rank = 0; rank < 16; rank++)
      writers.emplace_back([&] {
        for (Cache cache(folder());; acknowledged[rank]++) {
          put(cache, acknowledged[rank] * 16 + rank, acknowledged[rank] % 5 ? 300 : 70000);
          put(cache, -1, 100 + rank);
          has(cache, -1);
        }
      });
    EVENTUALLY(acknowledged[15] > round * 2);
    for (Child &writer : writers) {
      usleep(random() % 5000);
      writer.kill();
    }
  }
  Cache cache(folder());
  for (int rank = 0; rank < 16; rank++)
    for (int i = 0; i < acknowledged[rank]; i++) CHECK(has(cache, i * 16 + rank));
  CHECK_CONTAINS(cache.verify().c_str(), "\"damaged\":0");
  CHECK(files_in(folder() + "/stoker-v1/work").empty());
}

TEST(a_writer_killed_at_any_step_leaves_the_old_value_or_the_new_and_the_limit_holds) {
  const string spec = folder() + "?max_entries=2&max_bytes=300K";
  for (size_t size : {200, 100000})
    for (string site : {"open", "write", "resize", "touch", "close", "rename", "remove"})
      for (int step = 1;; step++) {
        Child([&] { put(Cache(spec), 2), put(Cache(spec), 1); });
        Child writer([&] {
          setenv("STOKER_FAULT", ("sys.file." + site + ":kill:" + to_string(step)).c_str(), 1);
          put(Cache(spec), 1, size), put(Cache(spec), 3, size);
        });
        int status = writer.wait();
        Child([&] {
          Cache cache(spec);
          CHECK(has(cache, 1) && files_in(folder() + "/stoker-v1/work").empty());
          for (int key : {4, 5, 6}) put(cache, key, 100000);
          CHECK(entries_in(folder()).size() <= 2 && bytes_in(folder()) <= 300 << 10 && has(cache, 6));
        });
        if (status == 0) break;
        CHECK_EQ(status, SIGKILL);
      }
}

TEST(a_stopped_writer_blocks_nobody_and_finishes_later) {
  for (size_t size : {200, 100000}) {
    Child writer([&] {
      setenv("STOKER_FAULT", "sys.file.close:stop:1", 1);
      put(Cache(folder() + "?required"), 1, size);
    });
    writer.await_stop();
    Child([] {
      Cache cache(folder() + "?required");
      for (int key = 2; key < 300; key++) put(cache, key);
      CHECK_EQ(files_in(folder() + "/stoker-v1/work").size(), 1);
    });
    kill(writer.pid(), SIGCONT);
    CHECK_EQ(writer.wait(), 0);
    Child([&] { CHECK_EQ(Cache(folder()).get("c", "1")->size(), size); });
  }
}

TEST(another_machines_work_files_are_removed_only_when_they_are_old) {
  put(Cache(folder()), 1);
  for (string extension : {".tmp", ".lock"}) {
    const string path = folder() + "/stoker-v1/work/" + string(32, '0') + extension;
    write_file(path, "half");
    CHECK(has(Cache(folder()), 1) && fs::exists(path));
    fs::last_write_time(path, fs::last_write_time(path) - 2min);
    CHECK(has(Cache(folder()), 1) && !fs::exists(path));
  }
}

TEST(eight_processes_agree_on_one_winner_whether_or_not_locks_and_links_work) {
  for (const char *fault : {"", "sys.file.lock:37", "sys.file.exclusion:skip", "sys.file.link:1"}) {
    fs::remove_all(folder());
    auto *winners = shared_counters(100), *wins = shared_counters();
    in_processes(8, [&](int rank) {
      setenv("STOKER_FAULT", fault, 1);
      Cache cache("memory;" + folder());
      for (int key = 0; key < 100; key++) {
        auto winner = cache.put_if_absent("c", to_string(key), to_string(rank + 1));
        int number = std::stoi(string(winner.value.view())), before = winners[key].exchange(number);
        CHECK(!winner.only_local && (before == 0 || before == number));
        CHECK(cache.get("c", to_string(key))->view() == winner.value.view());
        *wins += winner.won;
      }
    });
    CHECK_EQ(*wins, 100);
  }
}

TEST(an_ordinary_user_with_no_home_works_on_with_one_warning) {
  become_ordinary_user();
  unsetenv("XDG_CACHE_HOME");
  for (const char *home : {"", "/nonexistent"}) {
    setenv("HOME", home, 1);
    Log log;
    Cache cache;
    for (int key = 0; key < 5; key++) CHECK(cache.get_or_compute("c", to_string(key), [&] { return value_for(key); }));
    CHECK(has(cache, 4));
    log.expect_one_warning("STOKER_CACHE");
  }
}

TEST(a_read_only_folder_still_hits) {
  become_ordinary_user();
  put(Cache(folder()), 1);
  auto set_modes = [](fs::perm_options change) {
    for (auto &item : fs::recursive_directory_iterator(folder())) fs::permissions(item, fs::perms::owner_write, change);
  };
  set_modes(fs::perm_options::remove);
  Log log;
  Cache cache("memory;" + folder());
  CHECK(has(cache, 1) && log.count(STOKER_LOG_WARN) == 0);
  CHECK(!Cache(folder() + "?read_only").put_if_absent("c", "1", "other").won);
  put(cache, 2);
  CHECK(cache.get_or_compute("c", "3", [] { return value_for(3); }) && has(cache, 2) && has(cache, 3));
  log.expect_one_warning("STOKER_CACHE");
  CHECK_THROWS(cache.remove("c", "1"), STOKER_E_IO, "may still be stored");
  CHECK_THROWS(cache.clear(), STOKER_E_IO, "may remain");
  CHECK(has(cache, 1) && !has(cache, 2));
  set_modes(fs::perm_options::add);
}

TEST(a_full_disk_or_quota_costs_one_warning_and_a_builder_uses_the_bytes_it_has) {
  Child([] { put(Cache(folder()), 1); });
  for (int error : {ENOSPC, EDQUOT})
    Child([&] {
      setenv("STOKER_FAULT", ("sys.file.write:" + to_string(error)).c_str(), 1);
      Log log;
      Cache cache(folder());
      for (int key = 2; key < 10; key++) put(cache, key, key * 20000);
      CHECK(cache.get_or_compute("c", "new", [] { return "built"; })->view() == "built");
      CHECK(has(cache, 1) && !has(cache, 2) && files_in(folder()).size() == 2);
      log.expect_one_warning("STOKER_CACHE");
      CHECK_THROWS(cache.flush(), STOKER_E_IO, "no persistent tier");
      if (error == EDQUOT) CHECK_EQ(cache.clear(), 1);
    });
}

TEST(a_limit_on_file_size_raises_no_signal) {
  Log log;
  Cache cache("memory;" + folder());
  const rlimit limit{10000, 10000};
  CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  for (int key : {1, 2}) put(cache, key, key * 50000);
  CHECK_THROWS(cache.export_bundle(scratch("bundle")), STOKER_E_IO, "too large");
  CHECK(has(cache, 1) && files_in(check_folder()).size() == 1);
  log.expect_one_warning("too large");
}

TEST(a_folder_deleted_under_us_is_made_again) {
  Log log;
  Cache cache(folder() + "?max_entries=3");
  for (int key = 0; key < 20; key++) {
    put(cache, key, key % 2 ? 100 : 100000);
    CHECK(has(cache, key));
    fs::remove_all(folder());
    CHECK(!has(cache, key) && cache.list().empty());
  }
  cache.flush();
  CHECK_EQ(log.count(STOKER_LOG_WARN), 0);
}

TEST(without_shared_memory_or_extended_attributes_no_copy_is_stale) {
  for (const char *fault : {"sys.shared_words:1", "sys.file.attribute:95"})
    Child([&] {
      const string spec = "memory;" + scratch("near") + ";" + folder();
      setenv("STOKER_FAULT", fault, 1);
      Cache cache(spec);
      put(cache, 1), put(cache, 2);
      Child([] { put(Cache(folder()), 1, 200), Cache(folder()).remove("c", "2"); });
      CHECK(cache.get("c", "1")->size() == 200 && !has(cache, 2) && about(cache, 1, "errors") == "0");
    });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
