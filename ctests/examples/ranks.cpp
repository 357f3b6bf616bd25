// Runs examples/ranks.c, whose path is in RANKS, both ways.
#include <regex>

#include "cache/redis_server.hpp"

static void check_example(const string &argument) {
  // A run that only preprocesses, to look for the assembler's inputs, is not counted.
  write_file(scratch("counting"), "#!/bin/sh\ncase \" $* \" in *' -E '*) ;; *) echo >>\"$RUNS\" ;; esac\nexec cc \"$@\"\n");
  CHECK_EQ(chmod(scratch("counting").c_str(), 0755), 0);
  setenv("CC", scratch("counting").c_str(), 1), setenv("RUNS", scratch("runs").c_str(), 1);
  setenv("PLACE", argument.c_str(), 1);
  const string first = output_of(R"("$RANKS" "$PLACE" && echo done)"), second = output_of(R"("$RANKS" "$PLACE" && echo done)");
  const std::regex agreed(R"(rank 0: (sum_by_\d+)\nrank 1: \1\nrank 2: \1\nrank 3: \1\ndone)");
  if (!std::regex_match(second, agreed)) FAIL("the second run printed: %s", second.c_str());

  string rest = first;
  for (string work : {", compiled", ", tuned"}) {
    CHECK_CONTAINS(rest.c_str(), work.c_str());
    rest.erase(rest.find(work), work.size());
  }
  CHECK_TEXT(rest.c_str(), second.c_str());
  CHECK_EQ(read_file(scratch("runs")).size(), 1);
}

TEST(four_ranks_compile_and_tune_once_with_the_embedded_server_and_a_directory) {
  check_example(scratch("cache"));
  CHECK(!entries_in(scratch("cache")).empty());
}

TEST(four_ranks_compile_and_tune_once_with_redis_alone) {
  Server server;
  check_example(server.url);
  CHECK(server.ask("keys '*group*'").empty() && !fs::exists(getenv("XDG_CACHE_HOME")));
}

TEST(a_folder_whose_name_starts_with_redis_is_not_taken_for_a_server) {
  CHECK_EQ(chdir(check_folder()), 0);
  const string said = output_of(R"("$RANKS" redis-cache 2>&1)");
  CHECK_CONTAINS(said.c_str(), R"(start it with "./")");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
