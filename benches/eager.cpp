// The interpreter beside libtorch, which gets whichever of one and two threads suits it.
#include <malloc.h>

#include <cmath>
#include <thread>

#include "eager/ours.hpp"

using Work = std::function<work::Outcome(size_t count)>;

// Lets the other side's threads stop spinning first.
static bench::Round round_of(Work work, int threads) {
  return [=](size_t count) {
    libtorch::use_threads(threads);
    bench::ok(stoker_flag_set("STOKER_EAGER_THREADS", std::to_string(threads).c_str()));
    double seconds = work(count).seconds;
    if (threads > 1) std::this_thread::sleep_for(std::chrono::milliseconds(250));
    return seconds;
  };
}

static bench::Row row_of(const std::string &name, double goal, const Work &stoker, const Work &torch, int threads) {
  float ours = stoker(3).result, theirs = torch(3).result;
  if (!(std::fabs(ours - theirs) <= 1e-4f * std::fabs(theirs)))
    bench::fail(name + ": Stoker gives " + std::to_string(ours) + ", and libtorch " + std::to_string(theirs));
  bench::Row row(name, goal);
  row.ours("stoker", round_of(stoker, threads));
  row.peer("libtorch, 1 thread", round_of(torch, 1));
  if (threads > 1) row.peer("libtorch, 2 threads", round_of(torch, 2));
  return row;
}

static Work unfused(Work work) {
  return [=](size_t count) {
    bench::ok(stoker_flag_set("STOKER_EAGER_FUSE", "false"));
    work::Outcome outcome = work(count);
    bench::ok(stoker_flag_set("STOKER_EAGER_FUSE", nullptr));
    return outcome;
  };
}

int main(int argc, char **argv) {
  // Without these, page faults make libtorch's large operators several times slower.
  mallopt(M_TRIM_THRESHOLD, 2000000000);
  mallopt(M_MMAP_MAX, 0);
  bench::Suite suite("eager", argc, argv);

  // The pool's peak is the process's, so this comes first.
  if (suite.wants("chain, peak memory")) {
    ours::chain(20);
    stoker_pool_statistics pool{};
    pool.struct_size = sizeof pool;
    bench::ok(stoker_pool_get_statistics("cpu", STOKER_POOL_DEVICE, &pool));
    suite.bound("chain, peak memory", pool.peak / (2.0 * sizeof(float) * work::chain_floats), 1.1, "times input and output");
  }
  for (bool recorded : {false, true}) {
    suite.compare(row_of(
        recorded ? "add 16 floats, recorded" : "add 16 floats", 4, [=](size_t n) { return ours::add(n, recorded); },
        [=](size_t n) { return libtorch::add(n, recorded); }, 1));
  }
  for (work::Network network : {work::Network{64, 32, 10, 32}, work::Network{784, 256, 10, 64}}) {
    bool small = network.inputs == 64;
    suite.compare(row_of(
        small ? "SGD step, 64-32-10, batch 32" : "SGD step, 784-256-10, batch 64", small ? 3 : 1.2,
        [=](size_t n) { return ours::train(network, n); }, [=](size_t n) { return libtorch::train(network, n); }, 2));
  }
  bench::Row chain = row_of("chain of 8 on 4 M floats", 2, ours::chain, [](size_t n) { return libtorch::chain(n, true); }, 2);
  chain.aside("libtorch, not in place", round_of([](size_t n) { return libtorch::chain(n, false); }, 2));
  chain.aside("stoker, without fusion", round_of(unfused(ours::chain), 2));
  suite.compare(chain);
}
