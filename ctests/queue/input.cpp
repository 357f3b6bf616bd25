// Bad input to the queue gets a status and a message, and loses nothing.
#include "queue/rig.hpp"

static const size_t BYTES[2] = {64, SIZE_MAX - 10};

template <class Change>
static stoker_status create_with(Change change) {
  struct {
    stoker_queue_options options;
    uint64_t later_field;
  } longer{options_for("q", BYTES, 2), 0};
  change(longer.options, longer.later_field);
  stoker_queue owner = 99;
  stoker_status status = stoker_queue_create(&longer.options, &owner);
  status == STOKER_OK ? void(stoker_release(owner)) : [&] { CHECK_EQ(owner, 99); }();
  return status;
}

#define WITH(...) create_with([&]([[maybe_unused]] stoker_queue_options &o, [[maybe_unused]] uint64_t &later) { __VA_ARGS__; })

TEST(impossible_options_are_refused) {
  size_t huge = size_t{1} << 50;
  std::string long_name(256, 'n');
  uint32_t odd_flag = 2;
  char memory[1024];
  CHECK_ERROR(WITH(o.column_count = 0), STOKER_E_ARGUMENT, "at least one column");
  CHECK_ERROR(WITH(o.column_count = SIZE_MAX), STOKER_E_LIMIT, "the most is 4096");
  CHECK_ERROR(WITH(o.column_bytes = nullptr), STOKER_E_ARGUMENT, "column_bytes is NULL");
  CHECK_ERROR(WITH(o.column_count = 2), STOKER_E_LIMIT, "more bytes than an address can count");
  CHECK_ERROR(WITH(o.capacity = SIZE_MAX), STOKER_E_LIMIT, "capacity");
  CHECK_ERROR(WITH(o.column_bytes = &huge, o.capacity = 1 << 20), STOKER_E_LIMIT, "more bytes than");
  CHECK_ERROR(WITH(o.column_bytes = &huge), STOKER_E_MEMORY, "needs 2251799813685248 bytes");
  CHECK_ERROR(WITH(o.flags = 1u << 31), STOKER_E_ARGUMENT, "0x80000000");
  CHECK_ERROR(WITH(o.column_flags = &odd_flag), STOKER_E_ARGUMENT, "column_flags");
  CHECK_ERROR(WITH(o.device = "cpu-1"), STOKER_E_ARGUMENT, "is not a device");
  CHECK_ERROR(WITH(o.name = ""), STOKER_E_ARGUMENT, "empty");
  CHECK_ERROR(WITH(o.name = "\xff"), STOKER_E_ARGUMENT, "UTF-8");
  CHECK_ERROR(WITH(o.name = long_name.c_str()), STOKER_E_LIMIT, "255");
  CHECK_ERROR(WITH(o.memory_size = 5), STOKER_E_ARGUMENT, "memory is NULL");
  CHECK_ERROR(WITH(o.memory = memory, o.memory_size = 1024, o.flags = STOKER_QUEUE_SHARED), STOKER_E_ARGUMENT, "shared");
  CHECK_ERROR(WITH(o.stall_timeout_ms = 5), STOKER_E_ARGUMENT, "STOKER_QUEUE_SHARED");
  CHECK_ERROR(WITH(o.flags = STOKER_QUEUE_SHARED | STOKER_QUEUE_KILL_STALLED), STOKER_E_ARGUMENT, "stall_timeout_ms");
  stoker_queue_options options = options_for("q", BYTES, 2);
  stoker_queue owner = 0;
  CHECK_ERROR(stoker_queue_create(nullptr, &owner), STOKER_E_ARGUMENT, "options is NULL");
  CHECK_ERROR(stoker_queue_create(&options, nullptr), STOKER_E_ARGUMENT, "owner is NULL");
  CHECK_OK(stoker_queue_create(&options, &owner));
}

TEST(older_and_newer_structs_work_unless_an_unknown_field_is_set) {
  CHECK_ERROR(WITH(o.struct_size = 0), STOKER_E_ARGUMENT, "struct_size");
  CHECK_OK(WITH(o.struct_size = offsetof(stoker_queue_options, flags), o.flags = ~0u));
  CHECK_OK(WITH(o.struct_size += sizeof later));
  CHECK_ERROR(WITH(o.struct_size += sizeof later, later = 1), STOKER_E_UNSUPPORTED, "does not know");

  stoker_queue_state state{offsetof(stoker_queue_state, column_count), 9, 9, 9, 9, 9};
  CHECK_OK(stoker_queue_get_state(create(3), &state));
  CHECK(state.size == 0 && state.capacity == 3 && state.column_count == 9);
}

TEST(duplicate_and_unknown_names_wrong_roles_and_a_second_consumer_are_refused) {
  stoker_queue owner = create(2), producer = open_producer(), consumer = open_consumer(), other = 0;
  CHECK_OK(push(producer, 5));
  CHECK_ERROR(WITH(), STOKER_E_EXISTS, "queue \"q\" on cpu0");
  CHECK_ERROR(stoker_queue_open(nullptr, "Q", STOKER_QUEUE_PRODUCER, 20, &other), STOKER_TIMEOUT, "\"Q\" on xpux: it did not appear");
  CHECK_STATUS(stoker_queue_open("gpu0", "q", STOKER_QUEUE_PRODUCER, 0, &other), STOKER_TIMEOUT);
  CHECK_ERROR(stoker_queue_open(nullptr, nullptr, STOKER_QUEUE_PRODUCER, 0, &other), STOKER_E_ARGUMENT, "name is NULL");
  CHECK_ERROR(stoker_queue_open(nullptr, "q", 3, 0, &other), STOKER_E_ARGUMENT, "role is 3");
  CHECK_ERROR(stoker_queue_open(nullptr, "q", STOKER_QUEUE_CONSUMER, 0, &other), STOKER_E_EXISTS, "has a consumer");
  CHECK_EQ(other, 0);
  CHECK_ERROR(push(consumer, 1), STOKER_E_HANDLE, "needs a queue producer");
  CHECK_ERROR(front(owner), STOKER_E_HANDLE, "needs a queue consumer");
  CHECK_ERROR(stoker_queue_shutdown(consumer, 0), STOKER_E_HANDLE, "needs a queue owner");
  CHECK_ERROR(stoker_queue_reset(producer, 0), STOKER_E_HANDLE, "owner or consumer");
  CHECK_ERROR(stoker_queue_reset(owner, UINT64_MAX), STOKER_E_ARGUMENT, "numbers end");
  CHECK_STATUS(stoker_queue_bind(consumer, owner), STOKER_E_HANDLE);
  CHECK_ERROR(stoker_queue_pop(consumer), STOKER_E_STATE, "call front first");
  CHECK_ERROR(stoker_queue_take(consumer, &other), STOKER_E_STATE, "call front first");
  CHECK_ERROR(front(consumer, -2), STOKER_E_ARGUMENT, "timeout_ms is -2");
  CHECK_OK(front(consumer, INT64_MAX));
  CHECK_ERROR(stoker_queue_take(consumer, nullptr), STOKER_E_ARGUMENT, "hold is NULL");
  CHECK_NEXT(consumer, 0, 5);
  CHECK_OK(stoker_release(producer));
  CHECK_ERROR(push(producer, 1), STOKER_E_HANDLE, "has been released");
}

TEST(a_bad_batch_uses_no_number_and_a_refused_commit_keeps_its_reservation) {
  create(2);
  stoker_queue producer = open_producer(), consumer = open_consumer();
  char data[80] = {};
  const int64_t square[2] = {2, 2}, negative[2] = {-2, -2}, vast[2] = {INT64_MAX, INT64_MAX};
  struct {
    stoker_array column;
    stoker_status status;
    const char *message;
  } cases[] = {
      {{data, 65, nullptr, 0, 0}, STOKER_E_LIMIT, "column 0 has 65 bytes, but the queue was created for at most 64"},
      {{data, SIZE_MAX, nullptr, 0, 0}, STOKER_E_LIMIT, "at most 64"},
      {{data, 8, square, 2, STOKER_DTYPE_FLOAT32}, STOKER_E_ARGUMENT, "float32 of shape [2, 2] takes 16 bytes"},
      {{data, 8, nullptr, 0, STOKER_DTYPE_FLOAT32}, STOKER_E_ARGUMENT, "takes 4 bytes"},
      {{data, 4, negative, 2, STOKER_DTYPE_UINT8}, STOKER_E_ARGUMENT, "negative"},
      {{data, 1, vast, 2, STOKER_DTYPE_UINT8}, STOKER_E_ARGUMENT, "more bytes than"},
      {{data, 4, nullptr, 2, STOKER_DTYPE_UINT8}, STOKER_E_ARGUMENT, "shape is NULL"},
      {{data, 4, square, UINT32_MAX, STOKER_DTYPE_UINT8}, STOKER_E_LIMIT, "the most is 16"},
      {{data, 4, square, 2, 999}, STOKER_E_ARGUMENT, "999 is not a dtype"},
  };
  stoker_array two[2] = {}, no_data = stoker::bytes(nullptr, 4), elsewhere = stoker::bytes(data, 4);
  for (auto &bad : cases) CHECK_ERROR(stoker_queue_push(producer, &bad.column, 1, 0, 0), bad.status, bad.message);
  CHECK_ERROR(stoker_queue_push(producer, &no_data, 1, 0, 0), STOKER_E_ARGUMENT, "data is NULL");
  CHECK_ERROR(stoker_queue_push(producer, two, 2, 0, 0), STOKER_E_ARGUMENT, "2 columns were given, but it has 1");
  CHECK_STATUS(stoker_queue_push(producer, two, SIZE_MAX, 0, 0), STOKER_E_ARGUMENT);
  CHECK_STATUS(stoker_queue_push(producer, nullptr, 1, 0, 0), STOKER_E_ARGUMENT);
  CHECK_STATUS(stoker_queue_push_borrowed(producer, &elsewhere, 1, 0, 0, nullptr, nullptr), STOKER_E_ARGUMENT);
  CHECK_ERROR(push(producer, 1, 4), STOKER_E_ARGUMENT, "STOKER_BATCH_");
  CHECK_STATUS(stoker_queue_reserve(producer, two, 2, 0, nullptr), STOKER_E_ARGUMENT);
  CHECK_STATUS(stoker_queue_reserve(producer, nullptr, 1, 0, nullptr), STOKER_E_ARGUMENT);
  CHECK_ERROR(stoker_queue_commit(producer, two, 1, 0), STOKER_E_STATE, "reserve first");
  for (uint64_t far : {uint64_t{2}, uint64_t{1} << 48, UINT64_MAX})
    CHECK_ERROR(stoker_queue_reserve_at(producer, two, 1, 0, far), STOKER_TIMEOUT, "an earlier number has not been reserved");

  Slot slot = reserve(producer);
  CHECK_ERROR(stoker_queue_reserve(producer, two, 1, 0, nullptr), STOKER_E_STATE, "has reserved sequence 0");
  CHECK_STATUS(push(producer, 1), STOKER_E_STATE);
  CHECK_ERROR(stoker_queue_reserve_at(open_producer(), two, 1, 0, 0), STOKER_E_STATE, "reserved already");
  for (auto &bad : cases) CHECK_ERROR(stoker_queue_commit(producer, &bad.column, 1, 0), bad.status, bad.message);
  CHECK_ERROR(stoker_queue_commit(producer, &elsewhere, 1, 0), STOKER_E_ARGUMENT, "commit does not copy");
  CHECK_OK(commit(producer, slot, 7));
  CHECK_STATUS(stoker_queue_front(consumer, two, 2, 0, nullptr), STOKER_E_ARGUMENT);
  CHECK_STATUS(stoker_queue_front(consumer, nullptr, 1, 0, nullptr), STOKER_E_ARGUMENT);
  CHECK_NEXT(consumer, 0, 7);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
