/* What the stand-in driver exports beside CUDA's entry points. A test that also runs on a real card finds these
 * with dlsym. None of them counts as a driver call, and all of them work before cuInit and in a forked child. */
#ifndef STANDIN_H
#define STANDIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct standin_launch {
  char name[256];
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t shared_bytes;
} standin_launch;

/* Changes a setting, named as its environment variable is. NULL restores the default. */
void standin_set(const char *name, const char *value);

/* Violations so far. Above zero only under STANDIN_ON_VIOLATION=count. */
uint64_t standin_violations(void);

/* The latest violation's message, or "". It lasts until this thread's next call of this function. */
const char *standin_last_violation(void);

/* Calls that STANDIN_FAIL has failed so far. `latest`, unless NULL, gets the last one's name, which lasts until this
 * thread's next call of this function. */
uint64_t standin_injected(const char **latest);

/* Calls of one entry point, named with or without its _vN suffix, of those that "cu*" can fail, or of all for NULL. */
uint64_t standin_calls(const char *function);

/* How many of one kind there have been. The kinds are "device_work" (copies, fills and launches that have ended),
 * "host_function" (those that have returned), "context_wait" (cuCtxSynchronize and cuCtxRecordEvent) and
 * "spinning_wait" (waits in which a real driver would spin, given the event's or the context's flags). */
uint64_t standin_count(const char *kind);

/* Bytes allocated or registered as pinned, as they were asked for. */
uint64_t standin_pinned_bytes(void);

/* Bytes allocated on one device, as they were asked for. */
uint64_t standin_device_bytes(int ordinal);

/* Objects not yet freed, of one kind or of all for NULL. The kinds are "context" (each reference), "stream", "event",
 * "module", "device_buffer", "host_buffer" and "registration". */
uint64_t standin_live(const char *kind);

/* The latest kernel launch that was accepted; all zeros before the first. */
void standin_last_launch(standin_launch *launch);

#ifdef __cplusplus
}
#endif

#endif
