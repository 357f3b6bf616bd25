#include "sweep.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "resources.hpp"
#include "cuda/gpu.hpp"
#include "injector.hpp"

namespace sweep {
namespace {

namespace fs = std::filesystem;
using Work = std::function<void()>;

constexpr int DRIVER = injector::KINDS, KINDS = DRIVER + 1;
constexpr const char *KIND_NAMES[KINDS] = {"file", "map", "task", "socket", "allocation", "driver"};
constexpr stoker_status ALLOWED[] = {STOKER_E_MEMORY,  STOKER_E_IO,   STOKER_E_DEVICE, STOKER_E_UNAVAILABLE,
                                    STOKER_E_COMPILE, STOKER_E_PEER, STOKER_TIMEOUT};
// Runs mostly sleep, until the library's idle threads have ended.
constexpr size_t RUNS_AT_ONCE = 8;
constexpr int HUNG_SECONDS = 60, MAX_FAILURES_SHOWN = 6;
// A job that makes more calls of a kind that it does not name is repeating some that another job sweeps.
constexpr uint64_t MAX_INCIDENTAL_CALLS = 50;
// A run's exit code when the work ended before its nth call.
constexpr int NOTHING_INJECTED = 7;

struct Fault {
  int kind;
  uint64_t nth;
  bool persistent;

  std::string ordinal() const { return std::to_string(nth) + (persistent ? "+" : ""); }
  std::string name() const { return nth == 0 ? "none" : KIND_NAMES[kind] + (":" + ordinal()); }
};

// The call counts and remaining resources of a run without a fault.
struct Reference {
  uint64_t calls[KINDS];
  Resources resources;
  int64_t blocks;
};

bool with_driver, is_persistent;
uint64_t injected_before;
int64_t settling_ms;
stoker_status also_allowed;

uint64_t injected_failures() { return injector::injected_failures() + (with_driver ? STANDIN(injected, nullptr) : 0); }

void check_error(const stoker::Error &error) {
  const char *function = "";
  if (with_driver) STANDIN(injected, &function);
  dprintf(STDERR_FILENO, "%s %s: %s\n", function, stoker_status_name(error.status()), error.what());
  if (!fault_injected()) FAIL("the work failed although no fault was injected");
  const bool is_allowed = std::count(std::begin(ALLOWED), std::end(ALLOWED), error.status()) ||
      error.status() == also_allowed;
  if (!is_allowed) FAIL("that status is not allowed for a failed call");
  CHECK(strlen(error.what()) > 10);
}

void run_without_fault(const Work &work) {
  injected_before = injected_failures(), is_persistent = false;
  try {
    work();
  } catch (const stoker::Error &error) {
    check_error(error);
  }
}

// False if the work ended before the fault.
bool run_with_fault(const Fault &fault, const Work &work) {
  injected_before = injected_failures(), is_persistent = fault.persistent;
  if (fault.kind == DRIVER) STANDIN(set, "STANDIN_FAIL", ("cu*:" + fault.ordinal()).c_str());
  else injector::arm(static_cast<injector::Kind>(fault.kind), fault.nth, fault.persistent);
  try {
    work();
  } catch (const stoker::Error &error) {
    check_error(error);
  }
  if (fault.kind == DRIVER) STANDIN(set, "STANDIN_FAIL", nullptr);
  injector::disarm();
  return fault_injected();
}

// Pools cache free memory, so they are coalesced first.
Resources count_resources() {
  for (const char *device : {"cpu0", "gpu0", "example0"}) {
    if (*device == 'g' ? !with_driver : *device == 'e' && !getenv("STOKER_DEVICE_PATH")) continue;
    for (uint32_t pool : {STOKER_POOL_DEVICE, STOKER_POOL_PINNED}) {
      CHECK_OK(stoker_pool_coalesce(device, pool, STOKER_FOREVER, nullptr));
    }
  }
  return Resources::take(with_driver);
}

void await_no_excess(Resources allowed, const Fault &fault) {
  // A file that cannot be removed is left to a later process.
  if (injector::a_removal_failed())
    allowed.counts[Resources::files] = allowed.counts[Resources::lock_files] = INT32_MAX;
  // So is a lock's file, unless it is seen to be still the holder's own.
  allowed.counts[Resources::lock_files] += fault.kind == injector::file;
  // Unloading a module takes a thread: see docs/limits.md.
  if (fault.kind == injector::task) allowed.counts[Resources::modules] = INT64_MAX;
  // These are never freed, and timing decides whether two streams share one.
  allowed.counts[Resources::staging_buffers] += 2;
  const int64_t end = check_now_ms() + settling_ms;
  int64_t pause = 1;
  for (std::string excess; !(excess = count_resources().excess_over(allowed)).empty(); pause =
      std::min<int64_t>(3 * pause, 270)) {
    if (check_now_ms() > end) FAIL("%s leaked%s", fault.name().c_str(), excess.c_str());
    check_sleep_ms(pause);
  }
}

void measure(const Work &work, Reference &reference) {
  run_without_fault(work);
  for (int kind = 0; kind < DRIVER; kind++) reference.calls[kind] = injector::calls(static_cast<injector::Kind>(kind));
  reference.calls[DRIVER] = with_driver ? STANDIN(calls, "cu*") : 0;
  run_without_fault(work);
  count_resources();
  check_sleep_ms(600);
  reference.resources = count_resources();
  reference.blocks = injector::blocks();
}

void try_fault(const Fault &fault, const Work &work, const Reference &reference) {
  if (!run_with_fault(fault, work)) _exit(NOTHING_INJECTED);
  dprintf(STDERR_FILENO, "the fault is disarmed\n");
  run_without_fault(work);
  await_no_excess(reference.resources, fault);
  // Tables and spare buffers grow once, by a few small blocks. Only a leak grows each time.
  for (int64_t most = reference.blocks, rounds = 0; injector::blocks() > most; rounds++) {
    if (rounds == 8)
      FAIL("each run leaks small blocks; the last, %lld", static_cast<long long>(injector::blocks() - most));
    most = injector::blocks();
    run_with_fault(fault, work), run_without_fault(work);
    await_no_excess(reference.resources, fault);
  }
}

class Runs {
 public:
  explicit Runs(const char *folder) : folder_(folder) {}

  void start(const Fault &fault, const Work &body) {
    while (running_.size() >= RUNS_AT_ONCE) reap();
    const fs::path folder = folder_ / std::to_string(++started_);
    fflush(nullptr);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) return void(running_[child] = {fault, folder});
    fs::create_directories(folder / "tmp");
    fs::current_path(folder);
    dup2(open("output", O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    setenv("TMPDIR", (folder / "tmp").c_str(), 1);
    setenv("STOKER_NAMESPACE", (getenv("STOKER_NAMESPACE") + folder.filename().string()).c_str(), 1);
    // Printing a backtrace allocates, and would hide the cause of an abort.
    setenv("RUST_BACKTRACE", "0", 1);
    alarm(HUNG_SECONDS);
    // A thread's first error allocates its message buffer.
    stoker_release(0);
    body();
    _exit(0);
  }

  void finish() {
    while (!running_.empty()) reap();
  }

  uint64_t injecting = 0, past_the_end = 0, failures = 0;

 private:
  void reap() {
    int status = 0;
    const auto run = running_.find(wait(&status));
    CHECK(run != running_.end());
    const auto [fault, folder] = run->second;
    running_.erase(run);
    std::ostringstream output;
    output << std::ifstream(folder / "output").rdbuf();
    fs::remove_all(folder);
    // A panic on one of the library's threads reaches no caller.
    const bool panicked = output.str().find("panicked at") != std::string::npos;
    if (!panicked && status == 0) return void(injecting++);
    if (!panicked && WIFEXITED(status) && WEXITSTATUS(status) == NOTHING_INJECTED) return void(past_the_end++);
    const char *end =
        !WIFSIGNALED(status) ? "failed" : WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status));
    printf("== STOKER_TEST_FAULT=%s: %s\n%s", fault.name().c_str(), end, output.str().c_str());
    failures++;
  }

  fs::path folder_;
  uint64_t started_ = 0;
  std::map<pid_t, std::pair<Fault, fs::path>> running_;
};

}  // namespace

std::string here(const std::string &name) { return fs::current_path() / name; }

bool fault_injected() { return injected_failures() > injected_before; }

void tolerate(const stoker::Error &error) {
  check_error(error);
  if (is_persistent) throw error;
}

void await(const std::function<stoker_status(int64_t timeout_ms)> &call) {
  stoker_status status;
  for (int late = 0; (status = call(50)) == STOKER_TIMEOUT && late < 3;) late += is_persistent && fault_injected();
  stoker::require(status);
}

void run_in(const char *folder, const Options &options, const Work &work) {
  // Each run has a limit of its own.
  alarm(0);
  injector::attach("libstoker.so");
  settling_ms = options.settling.count(), also_allowed = options.also_allowed;
  with_driver = options.kinds.find("driver") != std::string::npos;
  CHECK(!with_driver || gpu::is_standin());
  void *shared = mmap(nullptr, sizeof(Reference), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Reference &reference = *static_cast<Reference *>(shared);
  Runs runs(folder);
  // The first fills whatever cache the runs share.
  runs.start({}, [&] { run_without_fault(work); }), runs.finish();
  runs.start({}, [&] { measure(work, reference); }), runs.finish();
  CHECK_EQ(std::exchange(runs.injecting, 0), 2);

  const char *soak = getenv("SOAK"), *chosen = getenv("STOKER_TEST_FAULT");
  const bool is_thorough = chosen || (soak && strcmp(soak, "1") == 0);
  for (int kind = 0; kind < KINDS; kind++) {
    const uint64_t calls = reference.calls[kind];
    const bool is_named = options.kinds.find(KIND_NAMES[kind]) != std::string::npos;
    if (calls == 0 && is_named) FAIL("no %s call", KIND_NAMES[kind]);
    if (calls == 0 || !(is_named || chosen || (is_thorough && calls <= MAX_INCIDENTAL_CALLS))) continue;
    const uint64_t stride = is_thorough ? 1 : (calls - 1) / options.samples + 1;
    for (bool persistent : {false, true}) {
      const uint64_t enough = runs.failures + MAX_FAILURES_SHOWN;
      runs.past_the_end = 0;
      // The two passes start apart, so that a stride visits twice as many calls.
      for (Fault fault{kind, 1 + persistent * stride / 2, persistent}; runs.failures < enough; fault.nth += stride) {
        if (fault.nth > calls) runs.finish();
        if (chosen ? fault.nth > 2 * calls : runs.past_the_end >= (fault.nth > calls ? 1 : RUNS_AT_ONCE)) break;
        if (!chosen || fault.name() == chosen) runs.start(fault, [&] { try_fault(fault, work, reference); });
      }
      runs.finish();
    }
    if (is_named && !chosen && runs.injecting + runs.failures == 0) FAIL("no %s call was failed", KIND_NAMES[kind]);
    printf("  %s: %llu calls, %llu runs\n", KIND_NAMES[kind], static_cast<unsigned long long>(calls),
           static_cast<unsigned long long>(std::exchange(runs.injecting, 0)));
  }
  fflush(nullptr);
  CHECK_EQ(runs.failures, 0);
}

}  // namespace sweep
