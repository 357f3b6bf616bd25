// How tiers work together, the memory tier, bundles, and trust.
#include "cache/fixtures.hpp"

TEST(a_put_goes_to_every_writable_tier_and_a_hit_fills_the_nearer_ones) {
  put(Cache(scratch("near") + ";" + scratch("far")), 1);
  CHECK(has(Cache(scratch("near")), 1) && has(Cache(scratch("far")), 1));

  put(Cache(scratch("far")), 2);
  Cache cache("memory;" + scratch("near") + ";" + scratch("far") + "?read_only");
  CHECK(has(cache, 2) && has(cache, 2) && has(Cache(scratch("near")), 2));
  CHECK(about(cache, 0, "hits") == "1" && about(cache, 1, "misses") == "1" && about(cache, 2, "hits") == "1");
  put(cache, 3);
  CHECK_EQ(cache.clear(), 3);
  CHECK_EQ(Cache(scratch("far")).list().size(), 2);
}

TEST(a_tier_that_cannot_open_is_skipped_with_one_warning_and_tried_again) {
  Log log;
  write_file(scratch("blocked"), "a file where a folder should be");
  Cache cache("memory;" + scratch("blocked/cache") +
              "?on_failure=No team cache%3B ask Ops&on_success=Team cache ready");
  for (int key = 0; key < 20; key++) {
    CHECK(!has(cache, key));
    put(cache, key);
    CHECK(has(cache, key));
  }
  log.expect_one_warning("No team cache; ask Ops");
  CHECK(about(cache, 1, "live") == "false");
  CHECK_THROWS(cache.flush(), STOKER_E_IO, "20 of the puts");

  fs::remove(scratch("blocked"));
  put(cache, 99);
  cache.flush();
  CHECK(about(cache, 1, "live") == "true" && has(Cache(scratch("blocked/cache")), 99));
  CHECK_EQ(log.count(STOKER_LOG_INFO, "Team cache ready"), 1);
}

TEST(a_required_tier_fails_the_call) {
  write_file(scratch("blocked"), "");
  CHECK_THROWS(Cache("memory;" + scratch("blocked") + "?required"), STOKER_E_UNAVAILABLE, "blocked");
  CHECK_THROWS(put(Cache(scratch("small") + "?required&max_bytes=10K"), 1, 20000), STOKER_E_LIMIT, "max_bytes=10240");
}

TEST(memory_keeps_to_its_limit_and_keeps_what_is_in_use) {
  Cache cache("memory?max_bytes=100K");
  put(cache, 0, 1000);
  auto held = cache.get("c", "0");
  put(cache, 1, 1000);
  for (int key = 2; key < 2000; key++) {
    put(cache, key, 1000);
    CHECK(has(cache, 1) && std::stoi(about(cache, 0, "bytes")) <= 100 << 10);
  }
  CHECK(!has(cache, 0) && held->view() == value_for(0, 1000));
  Log log;
  put(cache, 1, 200000);
  log.expect_one_warning("max_bytes");
  CHECK(!has(cache, 1) && cache.list().size() > 50);
}

TEST(a_get_that_races_with_a_put_or_a_removal_does_not_bring_the_old_value_back) {
  Cache cache("memory;" + scratch("cache")), behind(scratch("cache"));
  std::atomic<bool> done = false;
  std::thread reader([&] {
    while (!done) cache.get("c", "k");
  });
  for (int round = 0; round < 1500; round++) {
    behind.put("c", "k", "old");
    if (round % 2) cache.put("c", "k", "new");
    if (round % 2) CHECK(cache.get("c", "k")->view() == "new");
    cache.remove("c", "k");
    CHECK(!cache.get("c", "k"));
  }
  done = true;
  reader.join();
}

TEST(a_forked_child_uses_caches_and_values_that_other_threads_were_inside) {
  Cache cache("memory?max_bytes=50K;" + scratch("cache") + "?max_entries=50");
  put(cache, 0);
  auto held = cache.get("c", "0");
  std::atomic<bool> done = false;
  auto churn = [&](bool writing) {
    for (int key = 0; !done; key++) writing ? put(cache, key % 200) : (void)cache.get("c", "0");
  };
  std::thread writer(churn, true), reader(churn, false);
  for (int round = 0; round < 100; round++)
    Child([&] {
      CHECK(held->view() == value_for(0));
      CHECK_OK(stoker_release(held->detach()));
      put(cache, 1000 + round);
      has(cache, 1000 + round);
      CHECK(cache.get_or_compute("c", to_string(2000 + round), [] { return "v"; })->view() == "v");
      CHECK(about(cache, 1, "errors") == "0");
    });
  done = true;
  writer.join();
  reader.join();
  CHECK(about(cache, 1, "errors") == "0");
}

TEST(the_default_cache_outlives_its_handle_and_is_opened_if_nobody_registers_one) {
  put(Cache::get_default(), 1);
  CHECK(has(Cache(), 1));
  Cache("memory").set_default();
  put(Cache::get_default(), 2);
  CHECK(has(Cache::get_default(), 2) && !has(Cache::get_default(), 1));
}

static string bundle_of(int count) {
  Cache warm(scratch("warm"));
  for (int key = 0; key < count; key++) put(warm, key, key % 50 ? 300 : 90000);
  CHECK_EQ(warm.export_bundle(scratch("bundle")), count);
  return scratch("bundle");
}

TEST(a_bundle_is_moved_and_read_by_another_user_as_a_tier_or_an_import) {
  umask(077);
  fs::rename(bundle_of(400), scratch("moved"));
  Cache(scratch("warm")).export_bundle(scratch("again"));
  CHECK(read_file(scratch("moved")) == read_file(scratch("again")));
  CHECK(fs::status(scratch("moved")).permissions() == fs::perms(0644));
  Child([] {
    become_ordinary_user(false);
    Cache mounted("bundle:" + scratch("moved")), by_path(scratch("moved")), imported("memory");
    CHECK_EQ(imported.import_bundle(scratch("moved")), 400);
    for (int key = 0; key < 400; key++) CHECK(has(mounted, key) && has(by_path, key) && has(imported, key));
    CHECK(!has(mounted, 400) && !mounted.remove("c", "1") && mounted.clear() == 0 && mounted.list().size() == 400);
    CHECK_THROWS(mounted.import_bundle(scratch("moved")), STOKER_E_STATE, "no writable tier");
  });
}

TEST(a_damaged_bundle_gives_right_bytes_or_misses) {
  const string whole = read_file(bundle_of(3)), spec = "bundle:" + scratch("damaged");
  Log log;
  for (size_t place = 0; place < whole.size(); place += place < 200 || place > 90000 ? 1 : 9973) {
    string flipped = whole;
    flipped[place] ^= 0x40;
    for (const string &bytes : {flipped, whole.substr(0, place)}) {
      write_file(scratch("damaged"), bytes);
      Cache cache(spec);
      int hits = has(cache, 0) + has(cache, 1) + has(cache, 2);
      CHECK(hits == 0 || (hits >= 2 && bytes == flipped));
    }
  }
  write_file(scratch("damaged"), whole.substr(0, 500) + "?" + whole.substr(501));
  Cache target("memory");
  CHECK_THROWS(target.import_bundle(scratch("damaged")), STOKER_E_IO, "1 of the 3 entries");
  CHECK(!has(target, 0) && has(target, 1) && has(target, 2));
  CHECK_THROWS(target.import_bundle(scratch("warm")), STOKER_E_IO, "not a bundle");
}

TEST(a_bundle_may_appear_late_or_be_cut_short_while_it_is_mounted) {
  Log log;
  Cache cache("bundle:" + scratch("bundle"));
  CHECK(!has(cache, 1));
  bundle_of(400);
  EVENTUALLY(has(cache, 1));
  log.expect_one_warning("No such file");
  auto held = cache.get("c", "1");
  fs::resize_file(scratch("bundle"), 0);
  CHECK(!has(cache, 399) && held->view() == value_for(1, 300));
}

TEST(a_failed_export_leaves_nothing_behind) {
  Cache cache("memory");
  CHECK_THROWS(cache.export_bundle(scratch("missing/bundle")), STOKER_E_IO, "No such file");
  CHECK_THROWS(cache.export_bundle(check_folder()), STOKER_E_IO, "not an ordinary file");
  CHECK(files_in(check_folder()).empty());
}

TEST(fail_on_miss_names_the_key_and_never_computes) {
  Cache cache("memory;bundle:" + bundle_of(2) + "?fail_on_miss");
  CHECK(has(cache, 1));
  CHECK_THROWS(cache.get("kernels", "gemm"), STOKER_E_NOT_FOUND, "\"gemm\" in category \"kernels\"");
  CHECK_THROWS(cache.get_or_compute("c", "2", []() -> string { FAIL("it computed"); }), STOKER_E_NOT_FOUND,
               "fail_on_miss");
}

TEST(put_if_absent_defers_to_a_bundle_and_says_when_it_is_only_local) {
  auto winner = Cache("memory;" + scratch("cache") + ";bundle:" + bundle_of(2)).put_if_absent("c", "1", "other");
  CHECK(!winner.won && !winner.only_local && winner.value.view() == value_for(1, 300));
  winner = Cache("memory;" + scratch("bundle") + "/blocked").put_if_absent("c", "1", "mine");
  CHECK(winner.won && winner.only_local && winner.value.view() == "mine");
}

TEST(code_comes_only_from_a_tier_that_others_cannot_write_unless_the_spec_trusts_it) {
  Cache(scratch("team")).put("code:kernels", "k", "binary");
  put(Cache(scratch("team")), 1);
  Cache(scratch("team")).export_bundle(scratch("bundle"));
  for (string place : {scratch("team"), scratch("bundle")}) {
    CHECK(Cache(place).get("code:kernels", "k") && !Cache(place + "?trusted=no").get("code:kernels", "k"));
    std::vector<std::function<void()>> ways{[&] { chmod(place.c_str(), 0775); }, [&] { chmod(place.c_str(), 01777); }};
    if (geteuid() == 0)
      ways.push_back([&] { CHECK(!chmod(place.c_str(), 0755) && !chown(place.c_str(), 65534, 65534)); });
    for (auto &open_to_others : ways) {
      open_to_others();
      Log log;
      Cache cache("memory;" + scratch("own") + ";" + place);
      CHECK(has(cache, 1) && !cache.get("code:kernels", "k") && !cache.get("code:kernels", "k"));
      CHECK_EQ(cache.export_bundle(scratch("passed-on")), 1);
      log.expect_one_warning("?trusted");
      CHECK(Cache(place + "?trusted").get("code:kernels", "k"));
    }
  }
}

TEST(a_file_of_code_that_others_can_write_is_not_used_even_in_a_private_folder) {
  Cache cache(scratch("cache"));
  cache.put("code:kernels", "k", "binary");
  fs::permissions(entries_in(scratch("cache"))[0], fs::perms(0666));
  CHECK(!cache.get("code:kernels", "k"));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
