// A host's graph capture, which the library must not invalidate.
#pragma once

#include "gpu.hpp"

namespace gpu {

class Graph {
 public:
  // Begins to capture, in the mode that forbids the most.
  explicit Graph(CUstream stream) : stream_(stream) { CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL); }

  Graph(const Graph &) = delete;

  ~Graph() { destroy(); }

  // Ends the capture, and gives the number of nodes.
  size_t end() {
    size_t nodes = 0;
    CU(cuStreamEndCapture, stream_, &graph_);
    CU(cuGraphGetNodes, graph_, nullptr, &nodes);
    return nodes;
  }

  void launch() {
    if (!executable_) CU(cuGraphInstantiate, &executable_, graph_, 0);
    CU(cuGraphLaunch, executable_, stream_);
  }

  void destroy() {
    if (executable_) CU(cuGraphExecDestroy, executable_);
    if (graph_) CU(cuGraphDestroy, graph_);
    executable_ = nullptr, graph_ = nullptr;
  }

 private:
  CUstream stream_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

// A stream that the legacy one orders, as cudaStreamCreate makes it.
inline CUstream new_blocking_stream() {
  CUstream stream;
  CU(cuStreamCreate, &stream, CU_STREAM_DEFAULT);
  return stream;
}

// Long enough for a thread of the library's to make a call that it should defer.
inline void allow_background_calls() { check_sleep_ms(150); }

// Makes the stand-in a driver that is too old for cuCtxRecordEvent. It must come before the library's first call.
inline void use_old_driver() {
  if (is_standin()) STANDIN(set, "STANDIN_DRIVER_VERSION", "12040");
}

}  // namespace gpu
