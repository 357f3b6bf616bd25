// Captured graphs, and the user objects that they keep. A launch queues the nodes in the order of their capture.
#include "stream.h"

using namespace standin;

namespace {

Graph &find_graph(ApiCall &call, CUgraph handle) { return call.find(call.state.graphs, handle, "graph"); }

Graph &find_executable(ApiCall &call, CUgraphExec handle) { return call.find(call.state.executables, handle, "graph"); }

}  // namespace

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(!nodes, "the stand-in's nodes have no handles");
    call.out(count) = find_graph(call, graph).nodes.size();
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return entry(__func__, [&](ApiCall &call) {
    find_graph(call, graph);
    for (auto &capture : call.state.captures) call.require(capture->graph != graph, "the graph is being captured");
    call.state.graphs.erase(graph);
  });
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    Graph copy = find_graph(call, graph);
    call.state.executables[call.out(executable) = call.state.new_handle<CUgraphExec>()] = std::move(copy);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return entry(__func__, [&](ApiCall &call) {
    find_executable(call, executable);
    call.state.executables.erase(executable);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return entry(__func__, [&](ApiCall &call) {
    auto stream = stream_for_work(call, handle);
    const Graph &graph = find_executable(call, executable);
    for (const Work &node : graph.nodes) {
      for (auto &resource : node.uses) call.require(!resource->freed, "the graph uses memory or a module that was freed");
    }
    for (const Work &node : graph.nodes) submit(stream, node);
    submit(stream, {Work::MARKER, {}, {}, [kept = graph.user_objects](CUresult) {}});
  });
}

CUresult cuUserObjectCreate(CUuserObject *object, void *user, CUhostFn destroy, unsigned references, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(11030);
    call.require(destroy && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "the destructor is NULL, or the flags are wrong");
    call.require(references == 1, "the stand-in's user objects start with one reference");
    auto destroy_aside = [destroy](void *user) {
      std::thread([=] { in_host_function = true, destroy(user); }).detach();
    };
    call.out(object) = call.state.new_handle<CUuserObject>();
    call.state.user_objects[*object] = std::shared_ptr<void>(user, destroy_aside);
  });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(count == 1 && call.state.user_objects.erase(object), "the caller lacks these references");
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(count == 1, "the stand-in retains one reference at a time");
    find_graph(call, graph).user_objects.push_back(call.find(call.state.user_objects, object, "user object"));
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) call.state.user_objects.erase(object);
  });
}
