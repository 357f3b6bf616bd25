// Statuses, handles, descriptions and dtypes.
#include <set>

#include "queue/rig.hpp"

static stoker_counter new_counter() {
  stoker_counter counter = 0;
  CHECK_OK(stoker_counter_create(nullptr, 0, &counter));
  return counter;
}

TEST(the_library_has_the_headers_version) {
  CHECK_EQ(stoker_version(), STOKER_VERSION);
  CHECK_EQ(stoker::version(), STOKER_VERSION);
}

TEST(every_status_has_its_own_name) {
  std::set<std::string> names;
  for (stoker_status status = STOKER_E_INTERNAL; status <= STOKER_CLOSED; status++) {
    CHECK_CONTAINS(stoker_status_name(status), status < 0 ? "STOKER_E_" : "STOKER_");
    CHECK(names.insert(stoker_status_name(status)).second);
  }
  CHECK_TEXT(stoker_status_name(STOKER_E_NOT_FOUND), "STOKER_E_NOT_FOUND");
  CHECK_TEXT(stoker_status_name(INT32_MIN), "unknown status");
}

TEST(a_message_is_its_threads_and_outlasts_successes_and_outcomes) {
  CHECK_TEXT(stoker_last_error(), "");
  CHECK_STATUS(stoker_release(7), STOKER_E_HANDLE);
  const char *message = stoker_last_error();
  std::thread([] {
    CHECK_TEXT(stoker_last_error(), "");
    CHECK_STATUS(stoker_release(8), STOKER_E_HANDLE);
  }).join();
  CHECK_OK(stoker_release(new_counter()));
  CHECK_STATUS(stoker_queue_find(nullptr, "none", 0, nullptr), STOKER_MISS);
  CHECK_TEXT(message, "0x7 is not a handle");
}

TEST(zero_garbage_stale_and_wrong_kind_handles_are_refused) {
  stoker_counter stale = new_counter();
  CHECK_OK(stoker_release(stale));
  stoker_counter live = new_counter();
  for (stoker_handle bad : {stoker_handle{0}, stoker_handle{1}, ~stoker_handle{0}, stale}) {
    CHECK_STATUS(stoker_release(bad), STOKER_E_HANDLE);
    CHECK_STATUS(stoker_counter_store(bad, 1), STOKER_E_HANDLE);
  }
  for (int bit = 0; bit < 64; bit++) CHECK_STATUS(stoker_release(live ^ stoker_handle{1} << bit), STOKER_E_HANDLE);
  CHECK_ERROR(stoker_queue_pop(live), STOKER_E_HANDLE, "is a counter handle, but this call needs a queue consumer");
  CHECK_OK(stoker_release(live));
}

TEST(a_million_handles_can_be_live) {
  std::vector<stoker_counter> counters(CHECK_TURNS(1100000));
  for (size_t i = 0; i < counters.size(); i++) CHECK_OK(stoker_counter_create(nullptr, i, &counters[i]));
  for (size_t i = 0; i < counters.size(); i++) {
    uint64_t value = 0;
    CHECK_OK(stoker_counter_load(counters[i], &value));
    CHECK_EQ(value, i);
    CHECK_OK(stoker_release(counters[i]));
  }
}

TEST(racing_releases_succeed_once_and_never_reach_a_later_object) {
  constexpr uint64_t ROUNDS = CHECK_TURNS(100000);
  std::atomic<stoker_counter> current{0};
  std::atomic<uint64_t> released{0};
  std::atomic<bool> done{false};
  auto racer = [&] {
    while (!done) {
      stoker_counter counter = current;
      uint64_t value = 0;
      if (stoker_counter_load(counter, &value) == STOKER_OK) CHECK_EQ(value, counter);
      released += stoker_release(counter) == STOKER_OK;
    }
  };
  std::thread first(racer), second(racer);
  for (uint64_t i = 0; i < ROUNDS; i++) {
    stoker_counter counter = new_counter();
    CHECK_OK(stoker_counter_store(counter, counter));
    released += stoker_release(current.exchange(counter)) == STOKER_OK;
  }
  done = true;
  first.join();
  second.join();
  released += stoker_release(current) == STOKER_OK;
  CHECK_EQ(released, ROUNDS);
}

TEST(a_description_names_the_kind_and_lasts_as_long_as_its_hold) {
  stoker_counter counter = new_counter();
  const char *json = "unwritten";
  stoker_handle hold = 0;
  CHECK_STATUS(stoker_describe(0, &json, &hold), STOKER_E_HANDLE);
  CHECK_ERROR(stoker_describe(counter, &json, nullptr), STOKER_E_ARGUMENT, "hold is NULL");
  CHECK_TEXT(json, "unwritten");
  CHECK_OK(stoker_describe(counter, &json, &hold));
  CHECK_OK(stoker_release(counter));
  CHECK_TEXT(json, R"({"kind":"counter","name":null,"value":0})");
  CHECK_OK(stoker_release(hold));
}

TEST(dtypes_have_onnxs_numbers_and_go_to_names_and_back) {
  CHECK_EQ(stoker::dtype_parse(" F32"), 1);
  CHECK_EQ(stoker::dtype_parse("bfloat16"), 16);
  CHECK_EQ(stoker::dtype_size(STOKER_DTYPE_COMPLEX128), 16);
  CHECK_TEXT(stoker::dtype_name(stoker::dtype_of<uint16_t>()), "uint16");
  CHECK_TEXT(stoker::dtype_name(stoker::dtype_of<int8_t>()), "int8");
  CHECK_TEXT(stoker::dtype_name(stoker::dtype_of<double>()), "float64");
  for (uint32_t dtype = 0; dtype <= 20; dtype++)
    if (dtype != 8) CHECK_EQ(stoker::dtype_parse(stoker::dtype_name(dtype)), dtype);
  size_t size = 0;
  uint32_t dtype = 0;
  CHECK_ERROR(stoker_dtype_size(8, &size), STOKER_E_ARGUMENT, "8 is not a dtype");
  CHECK_ERROR(stoker_dtype_parse("flaot32", &dtype), STOKER_E_NOT_FOUND, "did you mean \"float32\"");
}

TEST(dtypes_promote_and_survive_serialising) {
  CHECK_EQ(stoker::dtype_promote(STOKER_DTYPE_UINT8, STOKER_DTYPE_INT8), STOKER_DTYPE_INT16);
  uint32_t dtype = 0;
  CHECK_ERROR(stoker_dtype_promote(STOKER_DTYPE_UINT64, STOKER_DTYPE_INT8, &dtype), STOKER_E_ARGUMENT, "cast one");

  CHECK(!stoker::dtype_deserialize(stoker::dtype_serialize(STOKER_DTYPE_FLOAT16)).second);
  std::string bytes = stoker::dtype_serialize(STOKER_DTYPE_UINT8, stoker::quantization(0.25f, 128));
  auto [stored, quantized] = stoker::dtype_deserialize(bytes);
  CHECK(stored == STOKER_DTYPE_UINT8 && quantized && quantized->scale == 0.25f && quantized->zero_point == 128);
  CHECK_ERROR(stoker_dtype_deserialize(bytes.data(), bytes.size(), &dtype, nullptr), STOKER_E_ARGUMENT, "quantization");
  CHECK_ERROR(stoker_dtype_serialize(stored, nullptr, bytes.data(), 15), STOKER_E_ARGUMENT, "takes 16 bytes");
  CHECK_ERROR(stoker_dtype_serialize(STOKER_DTYPE_INT8, &*quantized, bytes.data(), bytes.size()), STOKER_E_ARGUMENT,
              "int8 cannot have the zero point 128");
}

TEST(the_wrapper_owns_its_handle_and_throws_the_librarys_message) {
  stoker_handle raw = 0;
  {
    stoker::Counter first = stoker::Counter::create(5);
    raw = first.get();
    stoker::Counter second = std::move(first);
    CHECK(!first);
    CHECK_EQ(second.load(), 5);
  }
  CHECK_STATUS(stoker_release(raw), STOKER_E_HANDLE);
  try {
    stoker::Counter().load();
    FAIL("nothing was thrown");
  } catch (const stoker::Error &error) {
    CHECK_EQ(error.status(), STOKER_E_HANDLE);
    CHECK_CONTAINS(error.what(), "needs a counter");
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
