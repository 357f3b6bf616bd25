// Each tier of the cache, and bundles.
#include "cache/redis_server.hpp"
#include "sweep.hpp"

using sweep::fault_injected;
using sweep::here;
using sweep::repeatable;

constexpr size_t LARGE = 100 << 10;

// Keys are large too, since their size is the caller's as well.
static void use(const Cache &cache) {
  const string long_key(LARGE, 'k'), computed = value_for(4, LARGE);
  cache.clear();
  repeatable([&] { put(cache, 1); }), repeatable([&] { put(cache, 2, LARGE); });
  for (int key : {1, 2}) CHECK(repeatable([&] { return has(cache, key); }) || fault_injected());
  repeatable([&] { cache.put("long", long_key, "value"); });
  const auto found = repeatable([&] { return cache.get("long", long_key); });
  CHECK(found ? found->view() == "value" : fault_injected());
  const auto winner = repeatable([&] { return cache.put_if_absent("c", "2", value_for(2, 2 * LARGE)); });
  CHECK(winner.value.view() == value_for(2, LARGE) ||
      (fault_injected() && winner.value.view() == value_for(2, 2 * LARGE)));
  CHECK(repeatable([&] { return cache.get_or_compute("c", "4", [&] { return computed; }); })->view() == computed);
  CHECK(cache.list().size() == 4 || fault_injected());
  const string verdicts = cache.verify();
  CHECK(verdicts == "[]" || verdicts.find("\"damaged\":0") != string::npos);
  cache.remove("c", "1");
  CHECK(!has(cache, 1));
  cache.flush();
}

TEST(memory) {
  sweep::run({"allocation", 6}, [] {
    const Cache cache("memory");
    use(cache);
    // Enough for its tables to be large.
    for (int key = 10; key < 5000; key++) put(cache, key, 8);
    CHECK(cache.list().size() > 4990 || fault_injected());
    cache.clear();
    CHECK(!has(cache, 10));
  });
}

TEST(a_directory_behind_memory) {
  sweep::run({"file allocation", 8}, [] {
    use(Cache(here("cache")));
    const Cache small("memory;" + here("cache") + "?max_entries=3");
    for (int key : {2, 4}) CHECK(repeatable([&] { return has(small, key); }) || fault_injected());
    put(small, 5);
    CHECK(has(small, 5));
  });
}

TEST(bundles) {
  sweep::run({"file allocation"}, [] {
    const Cache source("memory?required");
    repeatable([&] { put(source, 1); }), repeatable([&] { put(source, 2, LARGE); });
    const bool is_whole = !fault_injected();
    const size_t count = repeatable([&] { return source.export_bundle("all.stoker"); });
    CHECK(count == 2 || !is_whole);
    const Cache mounted = repeatable([] { return Cache("bundle:" + here("all.stoker?required")); }), copy("memory");
    repeatable([&] { copy.import_bundle("all.stoker"); });
    for (int key : {1, 2}) CHECK((has(mounted, key) && has(copy, key)) || fault_injected());
    CHECK(mounted.list().size() == count);
    CHECK_CONTAINS(mounted.verify().c_str(), "\"damaged\":0");
  });
}

TEST(a_bundle_of_many_entries) {
  sweep::run({"allocation", 4}, [] {
    const Cache source("memory");
    for (int key = 0; key < 4200; key++) put(source, key, 8);
    const size_t count = source.export_bundle("all.stoker");
    CHECK(count == 4200 || fault_injected());
    CHECK(has(Cache("bundle:" + here("all.stoker")), 4199) || fault_injected());
    CHECK_EQ(Cache("memory").import_bundle("all.stoker"), count);
  });
}

TEST(redis) {
  const Server server;
  sweep::run({"socket allocation", 8}, [&] {
    // A lease that could not be given back would hold up the next run for 10 s.
    static int round;
    const Cache cache(server.url + "?timeout=60s&prefix=" + to_string(getpid()) + "-" + to_string(++round));
    use(cache);
  });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
