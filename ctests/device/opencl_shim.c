/* An OpenCL loader that checks the plug-in's SVM calls, and passes every call on to the real one. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

enum { MAX_ALLOCATIONS = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  uintptr_t start;
  size_t size;
} allocations[MAX_ALLOCATIONS];

/* The start of the SVM allocation that holds an address, or 0. */
uintptr_t shim_allocation_of(const void *address) {
  uintptr_t start = 0;
  pthread_mutex_lock(&lock);
  for (int i = 0; i < MAX_ALLOCATIONS; i++) {
    if ((uintptr_t)address - allocations[i].start < allocations[i].size) start = allocations[i].start;
  }
  pthread_mutex_unlock(&lock);
  return start;
}

static void replace(const void *old, const void *start, size_t size) {
  pthread_mutex_lock(&lock);
  int i = 0;
  while (allocations[i].start != (uintptr_t)old) {
    if (++i == MAX_ALLOCATIONS) abort();
  }
  allocations[i].start = (uintptr_t)start;
  allocations[i].size = size;
  pthread_mutex_unlock(&lock);
}

void *clSVMAlloc(void *context, uint64_t flags, size_t size, uint32_t alignment) {
  void *start = REAL(clSVMAlloc)(context, flags, size, alignment);
  if (start) replace(NULL, start, size);
  return start;
}

void clSVMFree(void *context, void *start) {
  replace(start, NULL, 0);
  REAL(clSVMFree)(context, start);
}

int32_t clEnqueueSVMMemcpy(void *queue, uint32_t blocking, void *to, const void *from, size_t size, uint32_t count,
                           const void *events, void *event) {
  if (!shim_allocation_of(to) || !shim_allocation_of(from)) {
    fputs("clEnqueueSVMMemcpy was given host memory\n", stderr);
    abort();
  }
  return REAL(clEnqueueSVMMemcpy)(queue, blocking, to, from, size, count, events, event);
}
