// PyTorch's turns in a row. run.py starts torch_peer.py, and names the socket on which that takes them.
#pragma once

#include "harness.hpp"

// Adds nothing if there is no such peer. The request is completed by each round's count.
inline void add_pytorch(bench::Row &row, const std::string &name, const std::string &request) {
  const char *socket = getenv("STOKER_TEST_TORCH_FD");
  if (!socket) return;
  static FILE *answers = fdopen(atoi(socket), "r");
  row.peer(name, [request](size_t count) {
    dprintf(fileno(answers), "%s %zu\n", request.c_str(), count);
    char line[64];
    if (!answers || !fgets(line, sizeof line, answers)) bench::fail("PyTorch has stopped; try --no-torch");
    return atof(line);
  });
}
