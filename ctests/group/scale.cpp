// Many ranks. It prints its times, and holds them to no goal.
#define CHECK_SECONDS 400
#include "fixtures.hpp"

ON_BOTH_KINDS(two_hundred_and_fifty_six_ranks_pass_a_thousand_barriers) {
  constexpr int ranks = 256, barriers = 1000;
  TestServer backend(kind);
  if (backend.redis) backend.redis->ask("config set appendonly no");
  auto *arrivals = shared_counters(barriers), *seated = shared_counters(ranks);
  const int64_t start = check_now_ms();
  auto run_rank = [&] {
    Group group = backend.open(ranks);
    const uint32_t rank = group.join(120s).value().rank;
    const int64_t joined = check_now_ms();
    CHECK_EQ(seated[rank]++, 0);
    for (int barrier = 0; barrier < barriers; barrier++) {
      ++arrivals[barrier];
      CHECK_OK(stoker_group_barrier(group.get(), 120000));
      CHECK_EQ(arrivals[barrier], ranks);
    }
    if (rank == 0) dprintf(STDOUT_FILENO, "met in %ld ms, passed in %ld ms\n", joined - start, check_now_ms() - joined);
  };
  std::list<Child> job;
  for (int i = 0; i < ranks; i++) job.emplace_back(run_rank);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
