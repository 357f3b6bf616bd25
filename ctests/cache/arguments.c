/* The cache's C calls, given what they should refuse and what is merely odd. */
#define CHECK_SECONDS 600 /* A debug build is slow to check 2 GiB. */
#include <stoker.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "check.h"

static stoker_array value;
static stoker_handle hold;

static stoker_cache opened(const char *spec) {
  stoker_cache cache = 0;
  CHECK_OK(stoker_cache_open(spec, &cache));
  return cache;
}

TEST(bad_arguments_are_refused_and_lose_nothing) {
  stoker_cache cache = opened(NULL);
  const stoker_cache_item *items;
  const char *json;
  size_t count;
  CHECK_OK(stoker_cache_put(cache, "c", "k", 1, "v", 1));
  CHECK_ERROR(stoker_cache_open("memory", NULL), STOKER_E_ARGUMENT, "cache is NULL");
  CHECK_ERROR(stoker_cache_put(cache, NULL, "k", 1, "w", 1), STOKER_E_ARGUMENT, "category is NULL");
  CHECK_ERROR(stoker_cache_put(cache, "\xff", "k", 1, "w", 1), STOKER_E_ARGUMENT, "UTF-8");
  CHECK_ERROR(stoker_cache_put(cache, "c", NULL, 1, "w", 1), STOKER_E_ARGUMENT, "key is NULL");
  CHECK_ERROR(stoker_cache_put(cache, "c", "k", 1, NULL, 1), STOKER_E_ARGUMENT, "value is NULL");
  CHECK_ERROR(stoker_cache_put(cache, "c", "k", 1, "w", SIZE_MAX), STOKER_E_ARGUMENT, "no memory is that large");
  CHECK_ERROR(stoker_cache_put(cache, "c", "k", 1, "w", (size_t)1 << 60), STOKER_E_MEMORY, "no memory");
  CHECK_ERROR(stoker_cache_get(cache, "c", "k", 1, NULL, &hold), STOKER_E_ARGUMENT, "value is NULL");
  CHECK_ERROR(stoker_cache_get(cache, "c", "k", 1, &value, NULL), STOKER_E_ARGUMENT, "hold is NULL");
  CHECK_ERROR(stoker_cache_put_if_absent(cache, "c", "j", 1, "w", 1, NULL, NULL, &hold), STOKER_E_ARGUMENT, "winner");
  CHECK_ERROR(stoker_cache_get_or_compute(cache, "c", "j", 1, NULL, NULL, 0, &value, &hold), STOKER_E_ARGUMENT,
              "compute");
  CHECK_ERROR(stoker_cache_remove(cache, NULL, "k", 1), STOKER_E_ARGUMENT, "category is NULL");
  CHECK_ERROR(stoker_cache_list(cache, NULL, &items, NULL, &hold), STOKER_E_ARGUMENT, "count is NULL");
  CHECK_ERROR(stoker_cache_verify(cache, 2, &json, &hold), STOKER_E_ARGUMENT, "0x2");
  CHECK_ERROR(stoker_cache_export(cache, "", NULL, NULL), STOKER_E_ARGUMENT, "path");
  CHECK_ERROR(stoker_cache_import(cache, NULL, NULL), STOKER_E_ARGUMENT, "path");
  CHECK_STATUS(stoker_cache_clear(0, NULL, NULL), STOKER_E_HANDLE);

  CHECK_OK(stoker_cache_list(cache, NULL, &items, &count, &hold));
  CHECK(count == 1 && items[0].key_size == 1 && items[0].value_size == 1);
  CHECK_OK(stoker_cache_get(cache, "c", "k", 1, &value, &hold));
  CHECK(*(char *)value.data == 'v' && (uintptr_t)value.data % 16 == 0 && value.dtype == 0 && value.rank == 0);
  CHECK_ERROR(stoker_cache_flush(hold), STOKER_E_HANDLE, "needs a cache");
  CHECK_ERROR(stoker_cache_set_default(hold), STOKER_E_HANDLE, "needs a cache");
  CHECK_OK(stoker_release(cache));
  CHECK_ERROR(stoker_cache_flush(cache), STOKER_E_HANDLE, "released");
}

TEST(empty_data_is_valid_and_a_miss_writes_no_output) {
  stoker_cache cache = opened(check_folder());
  hold = value.size = 7;
  CHECK_STATUS(stoker_cache_get(cache, "", NULL, 0, &value, &hold), STOKER_MISS);
  CHECK(hold == 7 && value.size == 7);
  CHECK_OK(stoker_cache_put(cache, "", NULL, 0, NULL, 0));
  CHECK_OK(stoker_cache_get(cache, "", NULL, 0, &value, &hold));
  CHECK_EQ(value.size, 0);
  CHECK_OK(stoker_cache_remove(cache, "", NULL, 0));
  CHECK_STATUS(stoker_cache_remove(cache, "", NULL, 0), STOKER_MISS);
}

static stoker_handle last_result;

static stoker_status returns(void *status, stoker_handle result) {
  last_result = result;
  return *(stoker_status *)status;
}

TEST(a_callback_that_breaks_its_contract_stores_nothing) {
  stoker_cache cache = opened(NULL);
  stoker_status status = STOKER_OK;
#define COMPUTE(timeout) stoker_cache_get_or_compute(cache, "c", "k", 1, returns, &status, timeout, &value, &hold)
  CHECK_ERROR(COMPUTE(-2), STOKER_E_ARGUMENT, "timeout_ms");
  CHECK_ERROR(COMPUTE(0), STOKER_E_STATE, "without setting its result");
  status = 12345;
  CHECK_ERROR(COMPUTE(0), STOKER_E_ARGUMENT, "12345");
  status = STOKER_E_DEVICE;
  CHECK_ERROR(COMPUTE(0), STOKER_E_DEVICE, "set no message");
  CHECK_STATUS(stoker_cache_set_result(last_result, "late", 4), STOKER_E_HANDLE);
  CHECK_STATUS(stoker_cache_get(cache, "c", "k", 1, &value, &hold), STOKER_MISS);
}

TEST(the_flag_gives_the_spec_and_is_listed_without_its_password) {
  const char *json;
  stoker_cache cache;
  setenv("STOKER_CACHE", "memory?max_bytes=1M", 1);
  CHECK_OK(stoker_describe(opened(NULL), &json, &hold));
  CHECK_CONTAINS(json, "\"max_bytes\":1048576");
  CHECK_OK(stoker_flag_set("cache", "redis://:hunter2@127.0.0.1:port"));
  CHECK_ERROR(stoker_cache_open(NULL, &cache), STOKER_E_ARGUMENT, "STOKER_CACHE");
  CHECK_OK(stoker_flag_list(&json, &hold));
  CHECK(!strstr(json, "hunter2") && !strstr(stoker_last_error(), "hunter2"));
}

TEST(a_value_above_two_gibibytes_comes_back_or_fails_for_want_of_memory) {
  NOT_UNDER(CHECK_ASAN || CHECK_TSAN, "it limits the address space, of which a sanitizer takes terabytes");
  const size_t size = ((size_t)2 << 30) + 5;
  char *large = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(large != MAP_FAILED);
  large[0] = 1, large[size - 1] = 2;
  stoker_cache cache = opened(NULL);
  CHECK_OK(stoker_cache_put(cache, "c", "k", 1, large, size));
  CHECK_OK(stoker_cache_get(cache, "c", "k", 1, &value, &hold));
  CHECK(value.size == size && memcmp(value.data, large, size) == 0);
  CHECK_OK(stoker_release(hold));
  munmap(large, size);

  CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30}), 0);
  CHECK_ERROR(stoker_cache_get(cache, "c", "k", 1, &value, &hold), STOKER_E_MEMORY, "cannot read");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
