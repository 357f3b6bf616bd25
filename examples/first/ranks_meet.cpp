#include <cstdio>
#include <stoker.hpp>
#include <thread>

void member(const std::string &server, uint32_t rank) {
  stoker::Group group({"job", server, 2, rank});  // name, server, size and rank; under torchrun, pass nothing
  if (!group.join()) return;
  std::string id = group.broadcast(rank == 0 ? "an NCCL id" : "").value();
  if (rank == 1) std::printf("rank 1 got %s\n", id.c_str());
  stoker::require(group.leave());  // waits for the others
}

int main() {
  stoker::GroupServer server;
  const std::string address = "127.0.0.1:" + std::to_string(server.port());
  std::thread other(member, address, 1);
  member(address, 0);
  other.join();
}
// Output: rank 1 got an NCCL id
