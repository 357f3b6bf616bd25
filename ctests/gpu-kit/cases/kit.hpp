// What the timed programs share: reporting rows to the kit's runner, as reporting.py describes, and PyTorch's turns.
#pragma once

#include <sstream>

#include "harness.hpp"

// Runs `make_and_time`, which returns the row's figure, unless an earlier process has had the row.
template <class Work> void report_row(const bench::Suite &suite, const std::string &name, Work make_and_time) {
  static const char *first_case = getenv("STOKER_TEST_FIRST_CASE");
  static int to_pass_over = first_case ? atoi(first_case) : 0;
  if (!suite.wants(name) || to_pass_over-- > 0) return;
  printf("\n@kit {\"begin\": \"%s\"}\n", name.c_str());
  fflush(stdout);
  const std::string figure = make_and_time();
  printf("\n@kit {\"status\": \"passed\", \"figure\": %s}\n", figure.c_str());
  fflush(stdout);
}

// Times a row, and gives its figure as the JSON that results.py reads. No name may hold a quote.
inline std::string figure_of(const bench::Suite &suite, const bench::Row &row) {
  using Part = bench::Row::Part;
  // A first round loads kernels and touches memory, which would make the harness choose rounds that are too short.
  for (const bench::Row::Entrant &entrant : row.entrants) entrant.round(row.count ? row.count : 16);
  const auto times = suite.measure(row);
  std::ostringstream json;
  json << "{\"bytes\": " << row.bytes << ", \"goal\": " << row.goal << ", \"entrants\": [";
  for (size_t i = 0; i < times.size(); i++) {
    const bench::Row::Entrant &entrant = row.entrants[i];
    const char *part = entrant.part == Part::ours ? "ours" : entrant.part == Part::peer ? "peer" : "aside";
    json << (i ? ", " : "") << "{\"name\": \"" << entrant.name << "\", \"part\": \"" << part << "\", \"seconds\": [";
    for (size_t round = 0; round < times[i].size(); round++) json << (round ? ", " : "") << times[i][round];
    json << "]}";
  }
  return json.str() + "]}";
}

// Adds nothing unless torch_peer.py started this program. The request is completed by each round's count.
inline void add_pytorch(bench::Row &row, const std::string &name, const std::string &request) {
  const char *socket = getenv("STOKER_TEST_TORCH_FD");
  if (!socket) return;
  static FILE *answers = fdopen(atoi(socket), "r");
  auto round = [request](size_t count) {
    dprintf(fileno(answers), "%s %zu\n", request.c_str(), count);
    char line[64];
    if (!answers || !fgets(line, sizeof line, answers)) bench::fail("PyTorch has stopped");
    return atof(line);
  };
  // The peer answers 0 if it cannot do this work, which must not cost the row its other figures.
  if (round(1) <= 0) return;
  row.peer(name, [round](size_t count) {
    const double seconds = round(count);
    if (seconds <= 0) bench::fail("PyTorch failed in a later round");
    return seconds;
  });
}
