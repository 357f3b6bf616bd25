/* Every export of the interpreter refuses bad arguments with a message, and writes nothing. */
#include <stoker.h>

#include "check.h"

#define UNTOUCHED 0x5a5a
#define BAD(call, message_part) CHECK_ERROR(call, STOKER_E_ARGUMENT, message_part)
#define NO_HANDLE(call) CHECK_STATUS(call, STOKER_E_HANDLE)

static float elements[2] = {1, 2};
static const int64_t shape[1] = {2};
static const stoker_array pair = {elements, sizeof elements, shape, 1, STOKER_DTYPE_FLOAT32};
static const uint8_t yes[2] = {1, 1};

static stoker_channel channel;
static stoker_tensor x;
static stoker_op negate;
static stoker_tape tape;
static stoker_handle made = UNTOUCHED;
static int releases;

static void count_release(void *user) { ++*(int *)user; }

static stoker_status do_nothing(void *user, const stoker_op_call *call) {
  (void)user, (void)call;
  return STOKER_OK;
}

static void set_up(void) {
  CHECK_OK(stoker_channel_create("cpu", NULL, &channel));
  CHECK_OK(stoker_tensor_put(channel, &pair, &x));
  CHECK_OK(stoker_op_create("Neg", NULL, &negate));
  CHECK_OK(stoker_tape_begin(channel, &x, 1, &tape));
}

static void check_nothing_was_lost(void) {
  CHECK(made == UNTOUCHED && releases == 0);
  stoker_tensor y, gradient;
  stoker_array value;
  CHECK_OK(stoker_op_apply(channel, negate, &x, 1, &y, 1));
  CHECK_OK(stoker_tape_gradients(tape, y, 0, &gradient, 1));
  CHECK_OK(stoker_tensor_value(gradient, STOKER_FOREVER, &value));
  CHECK(((float *)value.data)[1] == -1);
  CHECK_OK(stoker_channel_sync(channel, STOKER_FOREVER));
}

TEST(a_made_up_released_or_wrong_kind_of_handle_is_refused) {
  set_up();
  stoker_handle released, counter;
  CHECK_OK(stoker_tensor_put(channel, &pair, &released));
  CHECK_OK(stoker_release(released));
  CHECK_OK(stoker_counter_create(NULL, 0, &counter));
  const stoker_handle handles[] = {0, 12345, UINT64_MAX, released, counter};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) {
    const stoker_handle bad = handles[i];
    stoker_array array;
    stoker_tensor_properties properties = {.struct_size = sizeof properties};
    uint64_t managed[10] = {1}, hash;
    void *exported;
    const char *text;
    uint32_t equal;
    uint8_t marks[3];
    NO_HANDLE(stoker_channel_sync(bad, 0));
    NO_HANDLE(stoker_channel_stream(bad, &made));
    NO_HANDLE(stoker_tensor_put(bad, &pair, &made));
    NO_HANDLE(stoker_tensor_put_as(bad, &pair, NULL, &made));
    NO_HANDLE(stoker_tensor_borrow(bad, NULL, &pair, count_release, &releases, &made));
    NO_HANDLE(stoker_tensor_from_batch(channel, bad, &made, 1));
    NO_HANDLE(stoker_tensor_from_dlpack(bad, managed, 0, &made));
    NO_HANDLE(stoker_tensor_to_dlpack(bad, 0, 0, &exported));
    NO_HANDLE(stoker_tensor_to_device(bad, "cpu", &made));
    NO_HANDLE(stoker_tensor_get_properties(bad, &properties));
    NO_HANDLE(stoker_tensor_value(bad, 0, &array));
    NO_HANDLE(stoker_tensor_data(bad, 0, 0, &array));
    NO_HANDLE(stoker_op_apply(bad, negate, &x, 1, &made, 1));
    NO_HANDLE(stoker_op_apply(channel, bad, &x, 1, &made, 1));
    NO_HANDLE(stoker_op_type(bad, &text));
    NO_HANDLE(stoker_op_equal(bad, negate, &equal));
    NO_HANDLE(stoker_op_equal(negate, bad, &equal));
    NO_HANDLE(stoker_op_hash(bad, &hash));
    NO_HANDLE(stoker_op_backward_graph(bad, &pair, yes, 1, yes, 1, &made, marks, marks));
    NO_HANDLE(stoker_tape_begin(bad, &x, 1, &made));
    NO_HANDLE(stoker_tape_begin(channel, &bad, 1, &made));
    NO_HANDLE(stoker_tape_pause(bad));
    NO_HANDLE(stoker_tape_resume(bad));
    NO_HANDLE(stoker_tape_gradients(bad, x, 0, &made, 1));
    NO_HANDLE(stoker_tape_gradients(tape, bad, 0, &made, 1));
    if (bad == 0) continue;

    const stoker_channel_options options = {.struct_size = sizeof options, .stream = bad};
    const stoker_op_definition definition = {sizeof definition, "Mine", .module = bad, .symbol = "f"};
    NO_HANDLE(stoker_channel_create("cpu", &options, &made));
    NO_HANDLE(stoker_tensor_from_dlpack(channel, managed, bad, &made));
    NO_HANDLE(stoker_tensor_to_dlpack(x, bad, 0, &exported));
    NO_HANDLE(stoker_tensor_data(x, bad, 0, &array));
    NO_HANDLE(stoker_op_apply(channel, negate, &bad, 1, &made, 1));
    NO_HANDLE(stoker_op_register(&definition, &made));
    NO_HANDLE(stoker_tape_gradients(tape, x, bad, &made, 1));
  }
  check_nothing_was_lost();
}

TEST(a_null_pointer_is_named) {
  set_up();
  const stoker_op_definition definition = {sizeof definition, "Mine", .kernel = do_nothing, .release = count_release,
                                           .user = &releases};
  const char *text;
  uint8_t marks[3];
  BAD(stoker_channel_create("cpu", NULL, NULL), "channel is NULL");
  BAD(stoker_channel_stream(channel, NULL), "stream is NULL");
  BAD(stoker_tensor_put(channel, NULL, &made), "host is NULL");
  BAD(stoker_tensor_put(channel, &pair, NULL), "tensor is NULL");
  BAD(stoker_tensor_borrow(channel, NULL, NULL, count_release, &releases, &made), "data is NULL");
  BAD(stoker_tensor_borrow(channel, NULL, &pair, count_release, &releases, NULL), "tensor is NULL");
  BAD(stoker_tensor_from_dlpack(channel, NULL, 0, &made), "managed is NULL");
  BAD(stoker_tensor_to_dlpack(x, 0, 0, NULL), "managed is NULL");
  BAD(stoker_tensor_to_device(x, "cpu", NULL), "moved is NULL");
  BAD(stoker_tensor_get_properties(x, NULL), "properties is NULL");
  BAD(stoker_tensor_value(x, 0, NULL), "host is NULL");
  BAD(stoker_tensor_data(x, 0, 0, NULL), "data is NULL");
  BAD(stoker_op_create(NULL, NULL, &made), "type is NULL");
  BAD(stoker_op_create("Neg", NULL, NULL), "op is NULL");
  BAD(stoker_op_apply(channel, negate, NULL, 1, &made, 1), "inputs is NULL");
  BAD(stoker_op_apply(channel, negate, &x, 1, NULL, 1), "outputs is NULL");
  BAD(stoker_op_type(negate, NULL), "type_name is NULL");
  BAD(stoker_op_equal(negate, negate, NULL), "equal is NULL");
  BAD(stoker_op_hash(negate, NULL), "hash is NULL");
  BAD(stoker_op_list(NULL, &made), "json is NULL");
  BAD(stoker_op_list(&text, NULL), "hold is NULL");
  BAD(stoker_op_list_decomposed(NULL, &made), "json is NULL");
  BAD(stoker_op_backward_graph(negate, NULL, yes, 1, yes, 1, &made, marks, marks), "inputs is NULL");
  BAD(stoker_op_backward_graph(negate, &pair, NULL, 1, yes, 1, &made, marks, marks), "needs_gradient is NULL");
  BAD(stoker_op_backward_graph(negate, &pair, yes, 1, NULL, 1, &made, marks, marks), "has_gradient is NULL");
  BAD(stoker_op_backward_graph(negate, &pair, yes, 1, yes, 1, NULL, marks, marks), "backward is NULL");
  BAD(stoker_op_backward_graph(negate, &pair, yes, 1, yes, 1, &made, NULL, marks), "saved is NULL");
  BAD(stoker_op_backward_graph(negate, &pair, yes, 1, yes, 1, &made, marks, NULL), "gets_gradient is NULL");
  BAD(stoker_op_register(NULL, &made), "definition is NULL");
  BAD(stoker_op_register(&definition, NULL), "registration is NULL");
  BAD(stoker_tape_begin(channel, NULL, 1, &made), "watched is NULL");
  BAD(stoker_tape_begin(channel, &x, 1, NULL), "tape is NULL");
  BAD(stoker_tape_gradients(tape, x, 0, NULL, 1), "gradients is NULL");
  check_nothing_was_lost();
}

TEST(an_array_that_contradicts_itself_is_refused) {
  set_up();
  const int64_t negative[] = {-2}, vast[] = {INT64_MAX, INT64_MAX}, ones[17] = {1};
  const stoker_array arrays[] = {
      {elements, 4, shape, 1, STOKER_DTYPE_FLOAT32},    {NULL, 8, shape, 1, STOKER_DTYPE_FLOAT32},
      {elements, 8, NULL, 1, STOKER_DTYPE_FLOAT32},     {elements, 8, shape, 1, 99},
      {elements, 8, negative, 1, STOKER_DTYPE_FLOAT32}, {elements, 8, vast, 2, STOKER_DTYPE_FLOAT32},
      {elements, 0, ones, 17, STOKER_DTYPE_FLOAT32},    {elements, SIZE_MAX, NULL, 0, STOKER_DTYPE_BYTES}};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
    const stoker_status status = arrays[i].rank > 16 ? STOKER_E_LIMIT : STOKER_E_ARGUMENT;
    CHECK_ERROR(stoker_tensor_put(channel, &arrays[i], &made), status, "cannot put the array");
    CHECK_ERROR(stoker_tensor_borrow(channel, NULL, &arrays[i], count_release, &releases, &made), status,
                "cannot borrow");
    uint8_t marks[3];
    if (i >= 2) CHECK(stoker_op_backward_graph(negate, &arrays[i], yes, 1, yes, 1, &made, marks, marks) < 0);
  }
  const stoker_array crooked = {(char *)elements + 1, 4, NULL, 0, STOKER_DTYPE_FLOAT32};
  BAD(stoker_tensor_borrow(channel, NULL, &crooked, count_release, &releases, &made), "not aligned");
  check_nothing_was_lost();
}

TEST(impossible_counts_and_timeouts_are_refused) {
  set_up();
  stoker_array array;
  void *exported;
  uint8_t marks[3];
  CHECK_STATUS(stoker_op_apply(channel, negate, &x, SIZE_MAX, &made, 1), STOKER_E_LIMIT);
  CHECK_STATUS(stoker_op_apply(channel, negate, &x, 1, &made, SIZE_MAX), STOKER_E_LIMIT);
  BAD(stoker_op_apply(channel, negate, &x, 1, &made, 0), "0 outputs");
  BAD(stoker_op_apply(channel, negate, NULL, 0, &made, 1), "Neg");
  CHECK_STATUS(stoker_op_backward_graph(negate, &pair, yes, SIZE_MAX, yes, 1, &made, marks, marks), STOKER_E_LIMIT);
  CHECK_STATUS(stoker_op_backward_graph(negate, &pair, yes, 1, yes, SIZE_MAX, &made, marks, marks), STOKER_E_LIMIT);
  CHECK_STATUS(stoker_tape_begin(channel, &x, SIZE_MAX, &made), STOKER_E_LIMIT);
  BAD(stoker_tape_gradients(tape, x, 0, &made, 2), "watches 1");
  BAD(stoker_channel_sync(channel, -2), "timeout_ms");
  BAD(stoker_tensor_value(x, -2, &array), "timeout_ms");
  BAD(stoker_tensor_data(x, 0, -2, &array), "timeout_ms");
  BAD(stoker_tensor_to_dlpack(x, 0, -2, &exported), "timeout_ms");
  check_nothing_was_lost();
}

TEST(bad_options_and_names_are_refused) {
  set_up();
  BAD(stoker_channel_create("cpu", &(stoker_channel_options){0}, &made), "struct_size");
  BAD(stoker_channel_create("cpu", &(stoker_channel_options){sizeof(stoker_channel_options), .timeout_ms = -2}, &made),
      "timeout_ms");
  BAD(stoker_channel_create("c p u", NULL, &made), "is not a device");
  BAD(stoker_tensor_to_device(x, "c p u", &made), "is not a device");
  BAD(stoker_tensor_borrow(channel, "c p u", &pair, count_release, &releases, &made), "is not a device");
  BAD(stoker_tensor_get_properties(x, &(stoker_tensor_properties){0}), "struct_size");

  const size_t size = sizeof(stoker_tensor_options);
  const stoker_quantization halves = {sizeof halves, 0.5f, 0};
  BAD(stoker_tensor_put_as(channel, &pair, &(stoker_tensor_options){0}, &made), "struct_size");
  BAD(stoker_tensor_put_as(channel, &pair, &(stoker_tensor_options){size, .flags = 2}, &made), "flags");
  const stoker_tensor_options scalar = {size, .flags = STOKER_TENSOR_SCALAR};
  BAD(stoker_tensor_put_as(channel, &pair, &scalar, &made), "no axes");
  BAD(stoker_tensor_put_as(channel, &pair, &(stoker_tensor_options){size, .dtype = 99}, &made), "99");
  BAD(stoker_tensor_put_as(channel, &pair, &(stoker_tensor_options){size, .quantization = &halves}, &made), "float32");

  CHECK_ERROR(stoker_op_create("Rellu", NULL, &made), STOKER_E_NOT_FOUND, "did you mean \"Relu\"");
  CHECK_ERROR(stoker_op_create("Quaternion", NULL, &made), STOKER_E_NOT_FOUND, "neither built in nor registered");
  BAD(stoker_op_create("\xff", NULL, &made), "not UTF-8");
  BAD(stoker_op_create("Softmax", "{", &made), "Softmax");
  BAD(stoker_op_create("Softmax", "[1]", &made), "object");
  BAD(stoker_op_create("Softmax", "{\"axes\": 1}", &made), "axes");
  BAD(stoker_op_create("Softmax", "{\"axis\": \"last\"}", &made), "axis");
  check_nothing_was_lost();
}

TEST(an_incomplete_definition_is_refused) {
  const stoker_op_definition good = {sizeof good, "Mine", .kernel = do_nothing, .release = count_release,
                                     .user = &releases};
  stoker_op_definition bad;
#define REFUSED(change, message_part) \
  bad = good, bad.change;             \
  BAD(stoker_op_register(&bad, &made), message_part)
  REFUSED(struct_size = 0, "struct_size");
  REFUSED(type_name = NULL, "type_name is NULL");
  REFUSED(type_name = "", "needs a name");
  REFUSED(kernel = NULL, "needs a kernel");
  REFUSED(symbol = "f", "both module and symbol");
  REFUSED(device = "c p u", "is not a device");
  REFUSED(gradient = "\xff", "not UTF-8");
  CHECK(made == UNTOUCHED && releases == 0);
  CHECK_OK(stoker_op_register(&good, &made));
  CHECK_OK(stoker_release(made));
  CHECK_EQ(releases, 1);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
