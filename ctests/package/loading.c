/* What dlopen and dlclose of the library do to a host. */

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stoker.h>

#include "check.h"

#define FUNCTION(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void *load(void) {
  void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (!library) FAIL("%s", dlerror());
  return library;
}

static int entries(const char *folder) {
  DIR *listing = opendir(folder);
  CHECK(listing);
  int count = 0;
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

TEST(loading_starts_no_thread_and_opens_no_driver_or_file) {
  int threads = entries("/proc/self/task"), descriptors = entries("/proc/self/fd");
  CHECK_EQ(FUNCTION(load(), stoker_version)(), STOKER_VERSION);
  CHECK_EQ(entries("/proc/self/task"), threads);
  CHECK_EQ(entries("/proc/self/fd"), descriptors);
  CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
  /* There was one to open. */
  CHECK(dlopen("libcuda.so.1", RTLD_LAZY));
}

TEST(loading_leaves_every_signal_as_it_was) {
  struct sigaction before[NSIG], after;
  memset(before, 0, sizeof before);
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
  CHECK_EQ(FUNCTION(load(), stoker_release)(0), STOKER_E_HANDLE);
  for (int number = 1; number < NSIG; number++)
    if (sigaction(number, NULL, &after) == 0) CHECK(after.sa_handler == before[number].sa_handler);
}

TEST(the_library_stays_loaded_after_dlclose) {
  CHECK_EQ(dlclose(load()), 0);
  CHECK(dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD));
}

static pthread_barrier_t step;

/* A failed call leaves a message, which the thread's end must free. */
static void *call_then_outlive_dlclose(void *library) {
  CHECK_EQ(FUNCTION(library, stoker_release)(12345), STOKER_E_HANDLE);
  const char *message = FUNCTION(library, stoker_last_error)();
  pthread_barrier_wait(&step);
  pthread_barrier_wait(&step);
  CHECK_CONTAINS(message, "handle");
  return NULL;
}

TEST(a_calling_thread_can_end_after_dlclose) {
  pthread_barrier_init(&step, NULL, 2);
  for (int round = 0; round < 20; round++) {
    void *library = load();
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, call_then_outlive_dlclose, library), 0);
    pthread_barrier_wait(&step);
    CHECK_EQ(dlclose(library), 0);
    pthread_barrier_wait(&step);
    CHECK_EQ(pthread_join(thread, NULL), 0);
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
