// Runs some work once for each call that it makes, with that call failing. docs/contributing/faults.md has the method.
#pragma once

#include <functional>
#include <stoker.hpp>
#include <string>

#include "check.h"

namespace sweep {

struct Options {
  // The kinds of call that the work must be seen to make, of: file map task socket allocation driver. SOAK=1 also
  // sweeps any other kind of which it makes a few.
  std::string kinds;
  // Without SOAK=1, about this many calls of each kind are visited.
  uint64_t samples = 12;
  // A status that a failed call may give here, beside those that it may give anywhere.
  stoker_status also_allowed = STOKER_OK;
  // How long the library may take to give everything back.
  std::chrono::milliseconds settling = std::chrono::seconds(10);
};

// The work runs in new processes, each in an empty working directory, and more than once in each. It checks its
// results, and lets a stoker::Error escape. The calling process must not have used the library.
void run_in(const char *folder, const Options &options, const std::function<void()> &work);
static inline void run(const Options &options, const std::function<void()> &work) {
  run_in(check_folder(), options, work);
}

// A path in the run's own folder.
std::string here(const std::string &name);

// Whether a failure has been injected during this run of the work. Only then may the work miss or lose something.
bool fault_injected();

// Checks an error that the work can recover from, and rethrows it if the fault is persistent.
void tolerate(const stoker::Error &error);

// A step that can be repeated on the same objects, and must then succeed.
template <class Step> auto repeatable(Step step) {
  try {
    return step();
  } catch (const stoker::Error &error) {
    tolerate(error);
  }
  try {
    return step();
  } catch (const stoker::Error &error) {
    tolerate(stoker::Error(STOKER_E_INTERNAL, std::string("a step failed again: ") + error.what()));
    throw;
  }
}

// Repeats a call with a short timeout until it has another outcome. Only a persistent fault may keep it timing out.
void await(const std::function<stoker_status(int64_t timeout_ms)> &call);

}  // namespace sweep
