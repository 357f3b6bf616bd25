/* Shows that a build reaches the library: its allocator, its thread-local state and its calls back. */

#include <stdio.h>
#include <string.h>
#include <stoker.h>

#ifdef WITH_OTHER_RUST
int other_catches_a_panic(void);
#endif

static void print(void *user, const stoker_log_record *record) {
  if (strcmp(record->target, "host") == 0) fprintf((FILE *)user, "%s\n", record->message);
}

int main(void) {
#ifdef WITH_OTHER_RUST
  if (!other_catches_a_panic()) return 1;
#endif
  if (stoker_version() != STOKER_VERSION) return 2;
  if (stoker_release(12345) != STOKER_E_HANDLE || !strstr(stoker_last_error(), "handle")) return 3;
  if (stoker_log_set_handler(print, stdout) != STOKER_OK) return 4;
  return stoker_log_write(STOKER_LOG_ERROR, "host", __FILE__, __LINE__, "linked") == STOKER_OK ? 0 : 5;
}
