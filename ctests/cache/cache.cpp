// The C++ class of the cache.
#include <array>
#include <stoker.hpp>
#include <thread>

#include "check.h"

using namespace std::chrono_literals;

static std::string folder(const char *name) { return std::string(check_folder()) + "/" + name; }

TEST(a_value_outlives_its_cache_and_is_found_by_the_next) {
  const std::vector<float> means{1.5f, 2.5f};
  std::optional<stoker::Cache::Value> value;
  {
    stoker::Cache cache;
    CHECK(!cache.get("model", "digits"));
    cache.put("model", "digits", means);
    cache.flush();
    value = cache.get("model", std::string("digits"));
  }
  CHECK_EQ(value->size(), 8);
  CHECK(reinterpret_cast<const float *>(value->data())[1] == 2.5f);
  CHECK(stoker::Cache().get("model", "digits")->view() == value->view());
}

TEST(entries_are_listed_removed_and_cleared) {
  stoker::Cache cache("memory;" + folder("cache"));
  cache.put("a", std::array<char, 2>{0, 1}, "one");
  cache.put("b", {"key", 3}, "");
  cache.put("b", "other", "three");
  auto items = cache.list();
  CHECK_EQ(items.size(), 3);
  CHECK(items[0].category == "a" && items[0].key == std::string("\0\1", 2) && items[0].value_size == 3);
  CHECK_EQ(cache.list("b").size(), 2);
  CHECK(cache.remove("b", "key") && !cache.remove("b", "key"));
  CHECK_EQ(cache.clear("b"), 1);
  CHECK_EQ(cache.clear(), 1);
}

TEST(the_first_offer_wins) {
  stoker::Cache cache("memory");
  CHECK(cache.put_if_absent("tuning", "gemm", "64x64").won);
  auto second = cache.put_if_absent("tuning", "gemm", "32x32");
  CHECK(!second.won && !second.only_local && second.value.view() == "64x64");
}

TEST(what_a_computation_throws_comes_back_and_is_not_stored) {
  stoker::Cache cache("memory");
  try {
    static_cast<void>(cache.get_or_compute("c", "k", []() -> std::string { throw std::range_error("too far"); }));
    FAIL("nothing was thrown");
  } catch (const std::range_error &error) {
    CHECK_TEXT(error.what(), "too far");
  }
  auto value = cache.get_or_compute("c", "k", [&] {
    std::thread([&] { CHECK(!cache.get_or_compute("c", "k", [] { return "unwanted"; }, 10ms)); }).join();
    return std::string("computed");
  });
  CHECK(value->view() == "computed");
}

TEST(a_bundle_carries_entries_to_the_default_cache) {
  stoker::Cache source(folder("source"));
  source.put("c", "k", "v");
  CHECK_EQ(source.export_bundle(folder("bundle")), 1);
  stoker::Cache(folder("target")).set_default();
  CHECK_EQ(stoker::Cache::get_default().import_bundle(folder("bundle")), 1);
  CHECK_CONTAINS(stoker::Cache(folder("target")).verify().c_str(), "\"intact\":1");
  stoker::Cache::forget_default();
  CHECK(!stoker::Cache::get_default().get("c", "k"));
}

TEST(a_wrong_spec_is_thrown) {
  try {
    stoker::Cache cache("memory?max_bytes=lots");
    FAIL("nothing was thrown");
  } catch (const stoker::Error &error) {
    CHECK_EQ(error.status(), STOKER_E_ARGUMENT);
    CHECK_CONTAINS(error.what(), "lots");
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
