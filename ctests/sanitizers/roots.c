/* What the leak checker must be told about the library. */
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>

void *__interceptor_mmap64(void *start, size_t size, int protection, int flags, int descriptor, off_t offset);
void __lsan_register_root_region(const void *start, size_t size);

/* The table of handles is an anonymous mapping. Unless the checker looks into those, every object that a test leaves
 * to its process's end counts as lost. */
void *mmap64(void *start, size_t size, int protection, int flags, int descriptor, off_t offset) {
  void *map = __interceptor_mmap64(start, size, protection, flags, descriptor, offset);
  if (map != MAP_FAILED && flags & MAP_ANONYMOUS && protection & PROT_WRITE) __lsan_register_root_region(map, size);
  return map;
}

static int forks;
static void count_fork(void) { forks++; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

/* A child cannot help losing what its parent's other threads held. A case of check.h has a parent with none. */
extern char check_forks_each_case __attribute__((weak));
int __lsan_is_turned_off(void) { return forks > (&check_forks_each_case != NULL); }
