/* Four processes need the same slow result. One computes it, and the next run finds it in the cache. */
#include <stdio.h>
#include <stdlib.h>
#include <stoker.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(stoker_status status) {
  if (status == STOKER_OK) return;
  fprintf(stderr, "%s: %s\n", stoker_status_name(status), stoker_last_error());
  exit(1);
}

static stoker_status count_primes(void *user, stoker_handle result) {
  const int limit = *(const int *)user;
  int count = 0;
  for (int number = 2; number < limit; number++) {
    int divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) divisor++;
    count += divisor * divisor > number;
  }
  printf("computed\n");
  return stoker_cache_set_result(result, &count, sizeof count);
}

int main(int argc, char **argv) {
  stoker_cache cache;
  check(stoker_cache_open(argc > 1 ? argv[1] : NULL, &cache));

  for (int rank = 0; rank < 4; rank++) {
    if (fork() != 0) continue;
    int limit = 1000000;
    stoker_array count;
    stoker_handle hold;
    check(stoker_cache_get_or_compute(cache, "primes", &limit, sizeof limit, count_primes, &limit, 60000,
                                      &count, &hold));
    printf("rank %d: %d primes\n", rank, *(const int *)count.data);
    check(stoker_release(hold));
    return 0;
  }

  int failed = 0;
  for (int status; wait(&status) > 0;) failed |= status != 0;
  check(stoker_release(cache));
  return failed;
}
