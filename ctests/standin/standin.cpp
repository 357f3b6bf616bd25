// The exports of standin.h.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "call.h"
#include "state.h"

using namespace standin;

namespace {

using Counts = std::map<std::string, uint64_t>;

uint64_t total(const Counts &counts) {
  uint64_t sum = 0;
  for (auto &[name, count] : counts) sum += count;
  return sum;
}

uint64_t count_of(const Counts &counts, const char *kind) {
  if (!counts.count(kind)) {
    dprintf(STDERR_FILENO, "stand-in CUDA driver: no kind is called \"%s\"\n", kind);
    std::abort();
  }
  return counts.at(kind);
}

Counts live_objects(const State &state) {
  const char *const REGION_KINDS[] = {"device_buffer", "host_buffer", "registration"};
  Counts counts{{"stream", state.streams.size()}, {"event", state.events.size()}, {"module", state.modules.size()}};
  for (auto kind : REGION_KINDS) counts[kind] = 0;
  for (auto &[address, region] : state.regions) counts[REGION_KINDS[region->kind]] += !region->freed;
  uint64_t &references = counts["context"];
  for (auto &[handle, context] : state.contexts) references += context.references;
  return counts;
}

}  // namespace

void standin_set(const char *name, const char *value) {
  Lock lock(state().mutex);
  state().settings.set(name, value);
  // The waiters that a forked child sees belong to its parent.
  if (!state().forked) state().changed.notify_all();
}

uint64_t standin_violations() {
  Lock lock(state().mutex);
  return state().violations;
}

const char *standin_last_violation() {
  thread_local std::string message;
  Lock lock(state().mutex);
  message = state().last_violation;
  return message.c_str();
}

uint64_t standin_injected(const char **latest) {
  thread_local std::string name;
  Lock lock(state().mutex);
  name = state().last_injected;
  if (latest) *latest = name.c_str();
  return state().injected;
}

uint64_t standin_calls(const char *function) {
  Lock lock(state().mutex);
  if (function && std::string(function) == "cu*") {
    uint64_t count = 0;
    for (const auto &[name, calls] : state().calls) count += serves_to_free(name) ? 0 : calls;
    return count;
  }
  return function ? state().calls[unversioned(function)] : total(state().calls);
}

uint64_t standin_pinned_bytes() {
  Lock lock(state().mutex);
  return state().pinned_bytes;
}

uint64_t standin_device_bytes(int ordinal) {
  Lock lock(state().mutex);
  return static_cast<size_t>(ordinal) < state().devices.size() ? state().devices[ordinal].used_bytes : 0;
}

uint64_t standin_live(const char *kind) {
  Lock lock(state().mutex);
  Counts counts = live_objects(state());
  return kind ? count_of(counts, kind) : total(counts);
}

uint64_t standin_count(const char *kind) {
  Lock lock(state().mutex);
  return count_of(state().counts, kind);
}

void standin_last_launch(standin_launch *launch) {
  Lock lock(state().mutex);
  *launch = state().last_launch;
}
