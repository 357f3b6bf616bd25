// Tests of the sweeps themselves: they intercept each call that can fail, and detect each kind of defect.
#include <regex>

#include "cache/fixtures.hpp"
#include "injector.hpp"
#include "sweep.hpp"

TEST(every_import_is_swept_or_known_to_need_no_sweep) {
  const std::regex known(
      // These compute, or only ask or set something about the process.
      "_.*|environ|abort|(mem|str)[a-z]+|bcmp|"
      "(cos|sin|sincos|atan|exp|log|log10|log1p|pow|tanh|erf|fma|floor|ceil|trunc|round|rint|fmod)f?|"
      "clock_.*|nanosleep|get(env|e?uid|hostname|p?pid|tid|random|rlimit64|auxval)|gnu_get_libc_version|sysconf|sched_.*|prctl|"
      "pthread_.*|sig.*|raise|kill|wait(id|pid)|ioctl|madvise|dirfd|fflush|gai_strerror|posix_spawn(attr|_file_actions)_.*|"
      // These give something back, or are repeated until they succeed.
      "close|closedir|freeaddrinfo|shutdown|poll|epoll_wait|"
      // These have fallbacks, which cache/directory_faults.cpp tests through their fault sites.
      "shm(get|at|dt)|f[gs]etxattr|"
      // No caller sees these fail: the file counts as remote, the range as unmapped, or the step is left out.
      "fstatfs64|msync|mremap|mprotect|"
      // The loader's failures are tested with bad libraries, and only a runner's worker forks.
      "dl.*|fork");
  string unknown;
  for (const string &import : injector::attach("libstoker.so")) {
    if (!std::regex_match(import, known)) unknown += " " + import;
  }
  CHECK_TEXT(unknown.c_str(), "");
}

// The work opens a counter, and does `wrong` if that fails.
static void expect_caught(const char *words, const std::function<void()> &wrong) {
  const string output = scratch("output");
  Child sweeping([&] {
    CHECK(freopen(output.c_str(), "w", stdout) && dup2(STDOUT_FILENO, STDERR_FILENO) > 0);
    setenv("STOKER_TEST_FAULT", "map:1", 1);
    sweep::run({"map", 1, STOKER_OK, 200ms}, [&] {
      stoker_counter counter = 0;
      if (stoker_counter_create("n", 0, &counter) == STOKER_OK) stoker_release(counter);
      else wrong();
    });
  });
  CHECK(sweeping.wait() != 0);
  CHECK_CONTAINS(read_file(output).c_str(), words);
}

TEST(leaks_are_caught) {
  expect_caught("descriptors 1 threads 1 children 1 files 1 mapped pages 1 large blocks", [] {
    stoker::Counter::create(0, "leaked").detach();
    Cache cache("memory");
    put(cache, 1, 100 << 10), cache.detach();
    write_file("left.tmp", "");
    if (fork() == 0) _exit(0);
  });
}

TEST(a_small_leak_is_caught) {
  expect_caught("leaks small blocks", [] { stoker::Watch().detach(); });
}

TEST(an_internal_error_is_caught) {
  expect_caught("not allowed for a failed call", [] { throw stoker::Error(STOKER_E_INTERNAL, "a bug in Stoker"); });
}

int main(int argc, char **argv) { return check_main(argc, argv); }
