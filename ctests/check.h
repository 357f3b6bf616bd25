/* Assertions and a runner of named cases, for C and C++ tests.
 *
 *     TEST(a_zero_handle_is_refused) { CHECK_STATUS(stoker_release(0), STOKER_E_HANDLE); }
 *     int main(int argc, char **argv) { return check_main(argc, argv); }
 *
 * Each case runs in a process of its own, with an empty folder, a cache folder and a queue namespace that nothing
 * else uses. It fails if it takes longer than CHECK_SECONDS, and the processes that it leaves are killed.
 * Arguments choose the cases whose names contain one of them, and --list prints the names. Compile with _GNU_SOURCE
 * defined. */
#ifndef STOKER_CHECK_H
#define STOKER_CHECK_H

#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef CHECK_SECONDS
#define CHECK_SECONDS 120
#endif

/* Ends the process at once, so it serves on any thread and in a forked child. */
__attribute__((noreturn, format(printf, 3, 4))) static inline void check_fail(const char *file, int line,
                                                                              const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(STDERR_FILENO, "%s:%d: ", file, line);
  vdprintf(STDERR_FILENO, format, arguments);
  dprintf(STDERR_FILENO, "\n");
  va_end(arguments);
  _exit(1);
}

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(...)                                          \
  do {                                                      \
    if (!(__VA_ARGS__)) FAIL("not true: %s", #__VA_ARGS__); \
  } while (0)

/* For integers. */
#define CHECK_EQ(actual, expected)                                                                           \
  do {                                                                                                       \
    long long check_actual = (long long)(actual), check_expected = (long long)(expected);                    \
    if (check_actual != check_expected) FAIL("%s is %lld, not %lld", #actual, check_actual, check_expected); \
  } while (0)

static inline void check_text(const char *file, int line, const char *text, const char *wanted, int whole) {
  if (!text) check_fail(file, line, "got NULL in place of \"%s\"", wanted);
  if (whole ? strcmp(text, wanted) != 0 : !strstr(text, wanted))
    check_fail(file, line, "\"%s\" %s \"%s\"", text, whole ? "is not" : "does not contain", wanted);
}

#define CHECK_TEXT(actual, expected) check_text(__FILE__, __LINE__, (actual), (expected), 1)
#define CHECK_CONTAINS(text, part) check_text(__FILE__, __LINE__, (text), (part), 0)

/* These three need stoker.h. */
#define CHECK_STATUS(call, expected)                                                       \
  do {                                                                                     \
    stoker_status check_status = (call);                                                   \
    if (check_status != (expected))                                                        \
      FAIL("%s gave %s, not %s (last error: %s)", #call, stoker_status_name(check_status), \
           stoker_status_name(expected), stoker_last_error());                             \
  } while (0)
#define CHECK_OK(call) CHECK_STATUS(call, STOKER_OK)
#define CHECK_ERROR(call, expected, message_part)      \
  do {                                                 \
    CHECK_STATUS(call, expected);                      \
    CHECK_CONTAINS(stoker_last_error(), message_part); \
  } while (0)

/* `make asan` and `make tsan` each define one of these as 1. */
#ifndef CHECK_ASAN
#define CHECK_ASAN 0
#endif
#ifndef CHECK_TSAN
#define CHECK_TSAN 0
#endif

#if CHECK_ASAN
/* For sanitizers/roots.c. */
__attribute__((weak)) char check_forks_each_case;
#endif

static inline void *check_do_nothing(void *argument) { return argument; }

/* Ends a case that cannot run under a sanitizer, as in `NOT_UNDER(CHECK_ASAN || CHECK_TSAN, "it limits memory")`. */
#define NOT_UNDER(sanitizer, reason) \
  do {                               \
    if (sanitizer) {                 \
      puts("not run here: " reason); \
      return;                        \
    }                                \
  } while (0)

/* The length of a long loop. A sanitizer makes each turn far slower, and needs fewer to see a fault. */
#define CHECK_TURNS(count) (CHECK_ASAN || CHECK_TSAN ? (count) / 20 : (count))

static inline int64_t check_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline void check_sleep_ms(int64_t ms) {
  struct timespec left = {(time_t)(ms / 1000), (long)(ms % 1000) * 1000000};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

typedef struct check_case {
  const char *name;
  void (*run)(void);
  struct check_case *next;
} check_case;

static struct {
  check_case *first;
  char folder[4096];
} check_state;

/* The running case's folder, which is removed after it. */
static inline const char *check_folder(void) { return check_state.folder; }

static inline void check_register(check_case *added) {
  check_case **end = &check_state.first;
  while (*end) end = &(*end)->next;
  *end = added;
}

#define TEST(name)                                                 \
  static void name(void);                                          \
  __attribute__((constructor)) static void register_##name(void) { \
    static check_case entry = {#name, name, NULL};                 \
    check_register(&entry);                                        \
  }                                                                \
  static void name(void)

static inline int check_remove(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  remove(path);
  return 0;
}

__attribute__((noreturn)) static inline void check_run_here(const check_case *chosen) {
  char text[sizeof check_state.folder + 16];
  setpgid(0, 0);
  /* Outside the terminal's foreground group, a write could stop the process. */
  signal(SIGTTOU, SIG_IGN);
  snprintf(text, sizeof text, "%s.cache", check_state.folder);
  setenv("XDG_CACHE_HOME", text, 1);
  unsetenv("STOKER_CACHE");
  setenv("STOKER_NAMESPACE", strrchr(check_state.folder, '/') + 1, 1);
#if CHECK_TSAN
  /* The sanitizer starts a thread of its own along with the first, which would upset a case that counts them. */
  pthread_t first;
  CHECK(pthread_create(&first, NULL, check_do_nothing, NULL) == 0 && pthread_join(first, NULL) == 0);
  check_sleep_ms(5);
#endif
  alarm(CHECK_SECONDS);
  chosen->run();
  exit(0);
}

static inline int check_passes(const check_case *chosen) {
  char cache[sizeof check_state.folder + 16];
  const char *parent = getenv("TMPDIR");
  snprintf(check_state.folder, sizeof check_state.folder, "%s/stoker-XXXXXX", parent && *parent ? parent : "/tmp");
  if (!mkdtemp(check_state.folder)) FAIL("cannot make %s: %s", check_state.folder, strerror(errno));

  int64_t start = check_now_ms();
  fflush(NULL);
  pid_t child = fork();
  if (child < 0) FAIL("cannot fork: %s", strerror(errno));
  if (child == 0) check_run_here(chosen);

  /* The child stays a zombie until its group is killed, so that the group's number cannot be reused. */
  siginfo_t end;
  while (waitid(P_PID, (id_t)child, &end, WEXITED | WNOWAIT) != 0) CHECK_EQ(errno, EINTR);
  kill(-child, SIGKILL);
  waitpid(child, NULL, 0);
  snprintf(cache, sizeof cache, "%s.cache", check_state.folder);
  nftw(cache, check_remove, 16, FTW_DEPTH | FTW_PHYS);
  nftw(check_state.folder, check_remove, 16, FTW_DEPTH | FTW_PHYS);

  int exited = end.si_code == CLD_EXITED, passed = exited && end.si_status == 0;
  printf("%s %s (%lld ms)", passed ? "ok    " : "FAILED", chosen->name, (long long)(check_now_ms() - start));
  if (!exited) printf(": %s", end.si_status == SIGALRM ? "out of time" : strsignal(end.si_status));
  printf("\n");
  return passed;
}

static inline int check_main(int argc, char **argv) {
  int ran = 0, failed = 0;
  if (argc == 2 && strcmp(argv[1], "--list") == 0) {
    for (const check_case *next = check_state.first; next; next = next->next) puts(next->name);
    return 0;
  }
  for (const check_case *next = check_state.first; next; next = next->next) {
    int wanted = argc < 2;
    for (int i = 1; i < argc; i++) wanted |= strstr(next->name, argv[i]) != NULL;
    if (!wanted) continue;
    ran++;
    failed += !check_passes(next);
  }
  printf("%d cases, %d failed\n", ran, failed);
  return ran == 0 || failed != 0;
}

#ifdef __cplusplus
/* Needs stoker.hpp. */
#define CHECK_THROWS(call, expected, message_part)                                        \
  do {                                                                                    \
    try {                                                                                 \
      static_cast<void>(call);                                                            \
      FAIL("%s did not throw", #call);                                                    \
    } catch (const stoker::Error &error) {                                                \
      if (error.status() != (expected))                                                   \
        FAIL("%s threw %s: %s", #call, stoker_status_name(error.status()), error.what()); \
      CHECK_CONTAINS(error.what(), message_part);                                         \
    }                                                                                     \
  } while (0)

/* Lets a temporary lend what is used before the statement ends. */
template <class T> T &briefly(T &&temporary) { return static_cast<T &>(temporary); }
#endif

#endif
