// Everything that the driver knows. One mutex guards all of it, and is dropped only to wait, to move bytes and to
// run a host function.
#pragma once

#include <cuda.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "ptx/ptx.h"
#include "settings.h"
#include "standin.h"

namespace standin {

using Lock = std::unique_lock<std::mutex>;
using Clock = std::chrono::steady_clock;

struct Capture;
struct Stream;

// Contexts are never deallocated, so a stale one can be recognised.
struct Context {
  int device = 0;
  bool primary = false;
  unsigned flags = 0;
  uint64_t references = 0;
  // An error such as an illegal address: work stops at once, and calls report it when the last byte has moved.
  bool stopped = false;
  CUresult error = CUDA_SUCCESS;
  uint64_t queued_device_work = 0;
  uint64_t running_device_work = 0;
  std::set<Context *> peers;
  // Includes destroyed streams until their work has ended.
  std::set<std::shared_ptr<Stream>> streams;
  std::shared_ptr<Stream> legacy;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread;
};

// Something that must not be freed while queued work needs it.
struct Resource {
  Context *context = nullptr;
  uint64_t uses = 0;
  // A freed region keeps its addresses for a while, so that a late use is recognised.
  bool freed = false;
};

// The moment at which a stream has finished its first `count` pieces of work.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Work {
  enum Kind { MARKER, DEVICE, HOST } kind = MARKER;
  std::vector<Point> after;
  std::vector<std::shared_ptr<Resource>> uses;
  // Runs without the lock. It is given the context's error, and DEVICE work does not run after one.
  std::function<void(CUresult)> run;
};

struct Stream {
  Context *context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  uint64_t seed = 0;
  bool started = false;
  bool destroyed = false;
  std::deque<Work> pending;
  uint64_t submitted = 0;
  uint64_t finished = 0;
  std::condition_variable has_work;
  std::condition_variable progressed;
  // While it captures: the capture, and every node that its next one would come after.
  std::shared_ptr<Capture> capture;
  std::set<size_t> captured_nodes;
};

struct Event {
  Context *context = nullptr;
  unsigned flags = 0;
  // Without a stream until the first record.
  Point point;
  std::shared_ptr<Clock::time_point> time;
  // If it was last recorded in a capture: what its stream had then.
  std::shared_ptr<Capture> capture;
  std::set<size_t> captured_nodes;
};

struct Region : Resource {
  enum Kind { DEVICE, HOST, REGISTERED } kind = DEVICE;
  uintptr_t address = 0;
  size_t size = 0;
  unsigned flags = 0;
  uint64_t id = 0;
  // Device memory's bytes live here, away from its address, which faults.
  std::unique_ptr<char[]> storage;
};

struct Module : Resource {
  std::map<std::string, CUfunction> entries;
};

struct Function {
  std::shared_ptr<Module> module;
  std::string name;
  // A cubin's kernel has no code.
  ptx::Kernel kernel;
  int max_dynamic_shared_bytes = 0;
};

struct Graph {
  std::vector<Work> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
  uint64_t id;
  std::thread::id thread;
  CUstreamCaptureMode mode;
  CUgraph graph;
  Stream *origin;
  // The origin, and those that have joined by waiting for a captured event.
  std::set<std::shared_ptr<Stream>> streams;
  bool invalidated = false;
};

struct Device {
  Context *primary = nullptr;
  uint64_t used_bytes = 0;
};

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  Settings settings = Settings::from_environment();
  bool initialized = false;
  bool forked = false;
  bool runs_host_function = false;

  std::vector<Device> devices;
  std::map<CUcontext, Context> contexts;
  std::map<CUstream, std::shared_ptr<Stream>> streams;
  std::set<std::shared_ptr<Capture>> captures;
  std::map<CUgraph, Graph> graphs;
  std::map<CUgraphExec, Graph> executables;
  std::map<CUuserObject, std::shared_ptr<void>> user_objects;
  std::map<CUevent, Event> events;
  std::map<CUmodule, std::shared_ptr<Module>> modules;
  std::map<CUfunction, Function> functions;
  std::map<uintptr_t, std::shared_ptr<Region>> regions;
  std::deque<std::shared_ptr<Region>> quarantine;

  uint64_t next_id = 1;
  uint64_t streams_made = 0;
  uint64_t kernels_launched = 0;
  uint64_t pinned_bytes = 0;
  std::map<std::string, uint64_t> calls;
  std::map<std::string, uint64_t> counts{{"device_work", 0}, {"host_function", 0}, {"spinning_wait", 0}, {"context_wait", 0}};
  uint64_t violations = 0;
  uint64_t injected = 0;
  std::string last_injected;
  std::string last_violation;
  standin_launch last_launch{};

  // Handles are never reused, and are not addresses.
  template <class Handle>
  Handle new_handle() {
    return reinterpret_cast<Handle>(uintptr_t{0x5a5a} << 48 | next_id++ << 4);
  }
};

State &state();

}  // namespace standin
