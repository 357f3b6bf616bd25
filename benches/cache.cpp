// The cache beside LMDB and plain files: 100,000 keys of 32 bytes with values of 256, in random order.
// Everything is in the page cache, in a folder under TMPDIR, and no sync is timed.
#include <fcntl.h>
#include <lmdb.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <random>
#include <stoker.hpp>

#include "harness.hpp"

namespace {

constexpr size_t KEYS = 100000, VALUE_SIZE = 256, PUTS_IN_ROUND = 4000;
using Key = std::array<char, 32>;
const std::array<char, VALUE_SIZE> VALUE{7};

void expect(bool done, const char *what) {
  if (!done) bench::fail(what);
}

std::vector<Key> fresh_keys(size_t count) {
  static std::mt19937_64 random(1);
  std::vector<Key> keys(count);
  for (Key &key : keys)
    for (char &digit : key) digit = "0123456789abcdef"[random() % 16];
  return keys;
}

// Each store's get looks at the value's first byte, so that a pointer alone is not enough.
struct Stoker {
  stoker::Cache cache;
  explicit Stoker(const std::string &spec) : cache(spec) {}

  void put(const Key &key) {
    bench::ok(stoker_cache_put(cache.get(), "bench", key.data(), key.size(), VALUE.data(), VALUE.size()));
  }

  void get(const Key &key) {
    stoker_array value;
    stoker_handle hold;
    bench::ok(stoker_cache_get(cache.get(), "bench", key.data(), key.size(), &value, &hold));
    expect(value.size == VALUE_SIZE && *static_cast<char *>(value.data) == VALUE[0], "a wrong value from Stoker");
    stoker_release(hold);
  }
};

// At its best: no copy, and one read transaction that is renewed for each get so that it sees others' puts.
struct Lmdb {
  MDB_env *env;
  MDB_txn *reader;
  MDB_dbi table;

  explicit Lmdb(const std::string &folder, const std::vector<Key> &to_put = {}) {
    mkdir(folder.c_str(), 0700);
    MDB_txn *writer;
    expect(!mdb_env_create(&env) && !mdb_env_set_mapsize(env, size_t{1} << 30) &&
               !mdb_env_open(env, folder.c_str(), MDB_NOSYNC | MDB_NOTLS, 0600) &&
               !mdb_txn_begin(env, nullptr, 0, &writer) && !mdb_dbi_open(writer, nullptr, 0, &table),
           "cannot open LMDB");
    for (const Key &key : to_put) {
      MDB_val name{key.size(), const_cast<char *>(key.data())}, value{VALUE.size(), const_cast<char *>(VALUE.data())};
      expect(!mdb_put(writer, table, &name, &value, 0), "cannot put in LMDB");
    }
    expect(!mdb_txn_commit(writer) && !mdb_txn_begin(env, nullptr, MDB_RDONLY, &reader), "cannot commit to LMDB");
    mdb_txn_reset(reader);
  }

  ~Lmdb() {
    mdb_txn_abort(reader);
    mdb_env_close(env);
  }

  void get(const Key &key) {
    MDB_val name{key.size(), const_cast<char *>(key.data())}, value;
    expect(!mdb_txn_renew(reader) && !mdb_get(reader, table, &name, &value), "a miss in LMDB");
    expect(value.mv_size == VALUE_SIZE && *static_cast<char *>(value.mv_data) == VALUE[0], "a wrong value from LMDB");
    mdb_txn_reset(reader);
  }
};

// One file for each key, in 256 folders, published by rename: no checksum, no limit and no record of use.
struct PlainFiles {
  std::string folder;

  explicit PlainFiles(std::string at) : folder(std::move(at)) {
    for (int shard = 0; shard < 256; shard++) {
      char name[8];
      std::snprintf(name, sizeof name, "/%02x", shard);
      std::filesystem::create_directories(folder + name);
    }
  }

  std::string path(const Key &key) const {
    return folder + '/' + key[0] + key[1] + '/' + std::string(key.data(), key.size());
  }

  void put(const Key &key) {
    std::string final = path(key), temporary = final + ".tmp";
    int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
    expect(write(file, VALUE.data(), VALUE.size()) == VALUE_SIZE && !close(file), "cannot write a file");
    expect(!rename(temporary.c_str(), final.c_str()), "cannot rename a file");
  }

  void get(const Key &key) {
    struct stat metadata;
    int file = open(path(key).c_str(), O_RDONLY);
    expect(!fstat(file, &metadata), "a missing file");
    std::vector<char> value(metadata.st_size);
    expect(read(file, value.data(), value.size()) == VALUE_SIZE && value[0] == VALUE[0], "a wrong value in a file");
    close(file);
  }
};

template <class Store> double time_gets(Store &&store, const std::vector<Key> &keys, size_t count) {
  return bench::seconds([&] {
    for (size_t i = 0; i < count; i++) store.get(keys[i % keys.size()]);
  });
}

template <class Store> double time_puts(Store &&store, const std::vector<Key> &keys) {
  return bench::seconds([&] {
    for (const Key &key : keys) store.put(key);
  });
}

std::vector<Key> shuffled(std::vector<Key> keys) {
  static std::mt19937_64 random(2);
  std::shuffle(keys.begin(), keys.end(), random);
  return keys;
}

// Writes everything to the disk, and brings back what the kernel has dropped from its cache meanwhile.
void warm_page_cache(const std::string &folder) {
  sync();
  for (auto &item : std::filesystem::recursive_directory_iterator(folder)) {
    char start[VALUE_SIZE];
    int file = open(item.path().c_str(), O_RDONLY | O_NOATIME);
    bench::keep(read(file, start, sizeof start));
    close(file);
  }
}

void compare_with_lmdb(const bench::Suite &suite, const std::string &scratch) {
  if (!suite.wants("repeated get") && !suite.wants("first get, bundle")) return;
  const std::vector<Key> stored = fresh_keys(KEYS), keys = shuffled(stored);
  const std::string bundle = scratch + "/bundle", lmdb = scratch + "/lmdb";
  Stoker warm("memory");
  time_puts(warm, stored);
  warm.cache.export_bundle(bundle);
  {
    Lmdb peer(lmdb, stored);
    bench::Row row{"repeated get", 2.0};
    row.count = 3 * KEYS;
    row.ours("stoker", [&](size_t count) { return time_gets(warm, keys, count); });
    row.peer("LMDB", [&](size_t count) { return time_gets(peer, keys, count); });
    suite.compare(row);
  }
  // Each round opens afresh and gets every key once. The opening is timed too.
  bench::Row row{"first get, bundle", 1 / 1.5};
  row.count = KEYS;
  auto from_opening = [&](auto open) {
    return [&, open](size_t count) {
      decltype(open()) store;
      double opening = bench::seconds([&] { store = open(); });
      return opening + time_gets(*store, keys, count);
    };
  };
  row.ours("stoker", from_opening([&] { return std::make_unique<Stoker>("bundle:" + bundle); }));
  row.aside("stoker, filling memory too",
            from_opening([&] { return std::make_unique<Stoker>("memory;bundle:" + bundle); }));
  row.peer("LMDB", from_opening([&] { return std::make_unique<Lmdb>(lmdb); }));
  suite.compare(row);
}

void compare_with_files(const bench::Suite &suite, const std::string &scratch) {
  if (!suite.wants("first get, directory") && !suite.wants("put, directory") && !suite.wants("put, full")) return;
  const std::string folder = scratch + "/large";
  const std::vector<Key> stored = fresh_keys(KEYS);
  Stoker ours(folder);
  PlainFiles peer(scratch + "/plain");
  for (const Key &key : stored) ours.put(key), peer.put(key);
  warm_page_cache(scratch);

  // Each round gets keys that no earlier round has.
  const std::vector<Key> keys = shuffled(stored);
  bench::Row get{"first get, directory", 1 / 1.3};
  get.count = KEYS / 30;
  auto next_keys = [&](size_t &taken, size_t count) {
    taken += count;
    return std::vector<Key>(keys.begin() + taken - count, keys.begin() + taken);
  };
  size_t taken = 0, peer_taken = 0;
  get.ours("stoker", [&](size_t count) { return time_gets(Stoker(folder), next_keys(taken, count), count); });
  get.aside("stoker, filling memory too",
            [&](size_t count) { return time_gets(Stoker("memory;" + folder), next_keys(taken, count), count); });
  get.aside("stoker, read-only: no record of use",
            [&](size_t count) { return time_gets(Stoker(folder + "?read_only"), next_keys(taken, count), count); });
  get.peer("plain files", [&](size_t count) { return time_gets(peer, next_keys(peer_taken, count), count); });
  suite.compare(get);

  bench::Row put{"put, directory", 1 / 1.3};
  put.count = PUTS_IN_ROUND;
  put.ours("stoker", [&](size_t count) { return time_puts(ours, fresh_keys(count)); });
  put.peer("plain files", [&](size_t count) { return time_puts(peer, fresh_keys(count)); });
  suite.compare(put);

  if (!suite.wants("put, full")) return;
  Stoker large(folder + "?max_entries=100000"), small(scratch + "/small?max_entries=1000");
  time_puts(large, fresh_keys(1));
  time_puts(small, fresh_keys(1000));
  bench::Row full{"put, full", 1 / 1.5};
  // A file is far cheaper to remove before it reaches the disk, so neither side evicts one of its present round.
  full.count = 800;
  auto evicting = [](Stoker &store) {
    return [&](size_t count) { return sync(), time_puts(store, fresh_keys(count)); };
  };
  warm_page_cache(scratch);
  full.ours("stoker at 100,000 entries", evicting(large));
  full.peer("stoker at 1,000 entries", evicting(small));
  suite.compare(full);
}

}  // namespace

int main(int argc, char **argv) {
  bench::Suite suite("cache", argc, argv);
  std::string scratch = std::filesystem::temp_directory_path() / "stoker-bench-XXXXXX";
  expect(mkdtemp(scratch.data()), "cannot make a folder");
  compare_with_lmdb(suite, scratch);
  compare_with_files(suite, scratch);
  std::filesystem::remove_all(scratch);
}
