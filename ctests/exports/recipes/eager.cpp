// The interpreter: channels, tensors, operators, tapes, scopes and buckets.
#include "objects.hpp"

static stoker_op new_op(Fixture &f, const char *type = "Neg") { return f.make(stoker_op_create, type, nullptr); }

static stoker_op_definition *definition(Fixture &f) {
  auto *made = f.sized<stoker_op_definition>();
  made->type_name = "Mine", made->user = &f;
  made->kernel = [](void *user, const stoker_op_call *) { return static_cast<Fixture *>(user)->block(), STOKER_OK; };
  return made;
}

// A channel with a tensor. In a stalled fixture, a registered operator has begun on that and does not end.
struct SmallChannel {
  explicit SmallChannel(Fixture &f, size_t max_pending = 0) : f(f) {
    auto *options = f.sized<stoker_channel_options>();
    options->max_pending = max_pending;
    channel = f.make(stoker_channel_create, "cpu", options);
    tensor = f.make(stoker_tensor_put, channel, new_array(f));
    f.make(stoker_op_register, definition(f));
    registered = new_op(f, "Mine");
    if (f.stalled) f.blocking_fd(), tensor = apply(registered), f.wait_until_blocked();
  }

  stoker_tensor apply(stoker_op op) const {
    stoker_tensor output;
    CHECK_OK(stoker_op_apply(channel, op, &tensor, 1, &output, 1));
    return f.own(output);
  }

  stoker_tape tape() const { return f.make(stoker_tape_begin, channel, &tensor, 1); }

  // It has the tensor as "x".
  stoker_scope scope() const {
    const stoker_scope scope = f.make(stoker_scope_create, channel);
    CHECK_OK(stoker_scope_set(scope, "x", tensor));
    return scope;
  }

  // The same, which is also in the file "saved".
  stoker_scope saved_scope() const {
    const stoker_scope made = scope();
    if (access("saved", F_OK) != 0) CHECK_OK(stoker_scope_save(made, "saved", 0, WAIT));
    return made;
  }

  stoker_buckets buckets() const {
    stoker_buckets buckets;
    size_t count;
    CHECK_OK(stoker_buckets_pack(channel, &tensor, 1, 0, 0, &buckets, &count));
    return f.own(buckets);
  }

  Fixture &f;
  stoker_channel channel;
  stoker_tensor tensor;
  stoker_op registered;
};

// The members of DLPack's DLManagedTensorVersioned. ../../eager/dlpack.cpp makes each of them wrong.
struct Managed {
  uint32_t major, minor;
  void *context;
  void (*deleter)(Managed *);
  uint64_t flags;
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

RECIPE(stoker_channel_create) {
  auto *options = f.sized<stoker_channel_options>();
  options->stream = new_stream(f);
  call("cpu", options, f.out).optional("device options .stream").unbounded(".max_pending .max_pending_bytes .seed");
}
RECIPE(stoker_channel_sync) { call(SmallChannel(f).channel, WAIT).waits_on("channel"); }
RECIPE(stoker_channel_get_random_state) { call(SmallChannel(f).channel, f.out, f.out); }
RECIPE(stoker_channel_set_random_state) {
  const SmallChannel made(f);
  const char *state;
  f.make(stoker_channel_get_random_state, made.channel, &state);
  call(made.channel, f.text(state)).unbounded("state");
}
RECIPE(stoker_channel_stream) { call(SmallChannel(f).channel, f.out); }

RECIPE(stoker_tensor_put) { call(SmallChannel(f).channel, new_array(f), f.out); }
RECIPE(stoker_tensor_put) {
  // No shape contradicts the size of plain bytes.
  call(SmallChannel(f).channel, f.keep(stoker_array{f.allocate(8), 8, nullptr, 0, STOKER_DTYPE_BYTES}), f.out);
}
RECIPE(stoker_tensor_put_as) {
  auto *options = f.sized<stoker_tensor_options>();
  options->device = "cpu", options->dtype = STOKER_DTYPE_FLOAT64;
  options->quantization = f.keep(stoker_quantization{sizeof(stoker_quantization), 0.5f, 1});
  const auto *bytes = f.keep(stoker_array{f.allocate(2), 2, f.keep<int64_t>(2), 1, STOKER_DTYPE_UINT8});
  call(SmallChannel(f).channel, bytes, options, f.out).optional("options .device .quantization");
}
RECIPE(stoker_tensor_borrow) {
  call(SmallChannel(f).channel, "cpu", new_array(f), Fixture::count_release, f.releases, f.out);
  f.optional("device release");
}
RECIPE(stoker_tensor_from_batch) {
  call(SmallChannel(f).channel, f.make(stoker_queue_take, SmallQueue{f}.with_front_batch()), f.out, 1);
}
RECIPE(stoker_tensor_from_dlpack) {
  const stoker_array *array = new_array(f);
  auto *managed = f.keep(Managed{1, 0, nullptr, nullptr, 0, array->data, 1, 0, 1, 2, 32, 1, array->shape, nullptr, 0});
  call(SmallChannel(f).channel, managed, new_stream(f), f.out).optional("stream");
}
RECIPE(stoker_tensor_to_dlpack) {
  void **managed = f.out, *const unwritten = *managed;
  f.finally([=] {
    if (*managed != unwritten) static_cast<Managed *>(*managed)->deleter(static_cast<Managed *>(*managed));
  });
  call(SmallChannel(f).tensor, new_stream(f), WAIT, managed).optional("stream").waits_on("tensor");
}
RECIPE(stoker_tensor_to_device) {
  call(SmallChannel(f, 1).tensor, "slow", f.out).optional("device").waits_on("tensor");
}
RECIPE(stoker_tensor_share) { call(SmallChannel(f).tensor, f.out); }
RECIPE(stoker_tensor_channel) { call(SmallChannel(f).tensor, f.out); }
RECIPE(stoker_tensor_format) { call(SmallChannel(f).tensor, WAIT, f.out, f.out).waits_on("tensor"); }
RECIPE(stoker_tensor_index) {
  const SmallChannel made(f);
  const int64_t first = 0;
  const stoker_array position{const_cast<int64_t *>(&first), sizeof first, nullptr, 0, STOKER_DTYPE_INT64};
  const stoker_index index{STOKER_INDEX_TENSOR, 0, 0, 0, 0, f.make(stoker_tensor_put, made.channel, &position)};
  call(made.tensor, f.keep(index), 1, f.out).unread(".start .stop .step");
}
RECIPE(stoker_tensor_get_properties) { call(SmallChannel(f).tensor, f.out); }
RECIPE(stoker_tensor_value) { call(SmallChannel(f).tensor, WAIT, f.out).waits_on("tensor"); }
RECIPE(stoker_tensor_data) {
  call(SmallChannel(f).tensor, new_stream(f), WAIT, f.out).optional("stream").waits_on("tensor");
}

RECIPE(stoker_op_create) { call("Softmax", "{\"axis\": 0}", f.out).optional("attributes").unbounded("attributes"); }
RECIPE(stoker_op_apply) {
  const SmallChannel made(f, 1);
  call(made.channel, new_op(f), f.keep(made.tensor), 1, f.out, 1).optional("inputs[0]").waits_on("channel");
}
RECIPE(stoker_op_invoke) {
  const SmallChannel made(f);
  const stoker_operand shape{STOKER_OPERAND_LIST, STOKER_DTYPE_INT64, 0, 0, 0, f.keep<int64_t>(-1), 1};
  const stoker_operand input{STOKER_OPERAND_TENSOR, 0, made.tensor, 0, 0, nullptr, 0};
  call(made.channel, "Reshape", f.keep(stoker_attribute{"shape", shape}), 1, f.keep(input), 1, f.out, 1);
  f.optional("channel").unread(".integer .real inputs.dtype inputs.data inputs.count attributes.value.tensor");
}
RECIPE(stoker_dtype_of_number) {
  call(f.keep(stoker_operand{STOKER_OPERAND_INT, 0, 0, 1, 0, nullptr, 0}), STOKER_DTYPE_INT8, f.out);
  f.unbounded(".integer").unread(".tensor .real .data .count");
}
RECIPE(stoker_op_type) { call(new_op(f), f.out); }
RECIPE(stoker_op_equal) { call(new_op(f), new_op(f), f.out); }
RECIPE(stoker_op_hash) { call(new_op(f), f.out); }
RECIPE(stoker_op_revoke) { call(SmallChannel(f).registered, WAIT).waits_on("op"); }
RECIPE(stoker_op_revoke_all) {
  call([](void *) {}, WAIT).cannot_be_stalled("it takes no handle, and waits as stoker_op_revoke does");
}
RECIPE(stoker_op_list) { call(f.out, f.out); }
RECIPE(stoker_op_list_decomposed) { call(f.out, f.out); }
RECIPE(stoker_op_clear_decomposed) { call(); }
RECIPE(stoker_op_backward_graph) {
  call(new_op(f), new_array(f), f.keep<uint8_t>(1), 1, f.keep<uint8_t>(1), 1, f.out, f.out, f.out);
  // Only the array's dtype and shape are read, and any mark but 0 is yes.
  f.optional(".data").unbounded(".size needs_gradient[0] has_gradient[0]");
}
RECIPE(stoker_op_register) {
  stoker_op_definition *made = definition(f);
  made->module = slow_module(f), made->symbol = "f", made->input_count = made->output_count = 1;
  made->release = Fixture::count_release, made->user = f.releases;
  call(made, f.out).optional(".kernel .module .symbol .release");
  f.unbounded(".value_inputs .saved_inputs .saved_outputs");
}

RECIPE(stoker_tape_begin) {
  const SmallChannel made(f);
  call(made.channel, f.keep(made.tensor), 1, f.out);
}
RECIPE(stoker_tape_pause) { call(SmallChannel(f).tape()); }
RECIPE(stoker_tape_resume) { call(SmallChannel(f).tape()); }
RECIPE(stoker_tape_gradients) {
  const SmallChannel made(f, 2);
  const stoker_tape tape = made.tape();
  call(tape, made.apply(new_op(f)), made.tensor, f.out, 1).optional("seed").waits_on("tape");
}

RECIPE(stoker_scope_create) { call(SmallChannel(f).channel, f.out); }
RECIPE(stoker_scope_create_child) { call(SmallChannel(f).scope(), f.out); }
RECIPE(stoker_scope_set) {
  const SmallChannel made(f);
  call(made.scope(), "y", made.tensor);
}
RECIPE(stoker_scope_get) { call(SmallChannel(f).scope(), "x", STOKER_SCOPE_LOCAL, f.out); }
RECIPE(stoker_scope_remove) { call(SmallChannel(f).scope(), "x"); }
RECIPE(stoker_scope_rename) { call(SmallChannel(f).scope(), "x", "y"); }
RECIPE(stoker_scope_list) { call(SmallChannel(f).scope(), STOKER_SCOPE_LOCAL, f.out, f.out); }
RECIPE(stoker_scope_names) { call(SmallChannel(f).scope(), STOKER_SCOPE_LOCAL, f.out, f.out, f.out); }
RECIPE(stoker_scope_metadata_keys) { call(SmallChannel(f).scope(), STOKER_SCOPE_LOCAL, f.out, f.out, f.out); }
RECIPE(stoker_scope_set_metadata) {
  call(SmallChannel(f).scope(), "key", "value").optional("value").unbounded("value");
}
RECIPE(stoker_scope_get_metadata) {
  const stoker_scope scope = SmallChannel(f).scope();
  CHECK_OK(stoker_scope_set_metadata(scope, "key", "value"));
  call(scope, "key", STOKER_SCOPE_LOCAL, f.out, f.out);
}
RECIPE(stoker_scope_list_metadata) { call(SmallChannel(f).scope(), STOKER_SCOPE_LOCAL, f.out, f.out); }
RECIPE(stoker_scope_save) {
  call(SmallChannel(f).scope(), "saved", STOKER_SCOPE_LOCAL, WAIT).any_encoding("path").waits_on("scope");
}
RECIPE(stoker_scope_load) { call(SmallChannel(f).saved_scope(), "saved").any_encoding("path"); }
RECIPE(stoker_scope_load_with) {
  auto *options = f.sized<stoker_load_options>();
  options->names = f.keep<const char *>("x"), options->name_count = 1, options->flags = STOKER_LOAD_MAP;
  call(SmallChannel(f).saved_scope(), "saved", options).any_encoding("path").optional("options");
}
RECIPE(stoker_checkpoint_names) {
  SmallChannel{f}.saved_scope();
  call("saved", f.out, f.out, f.out).any_encoding("path");
}

RECIPE(stoker_buckets_pack) {
  const SmallChannel made(f, 1);
  call(made.channel, f.keep(made.tensor), 1, 64, 4, f.out, f.out).unbounded("max_bytes max_count").waits_on("channel");
}
RECIPE(stoker_buckets_data) {
  call(SmallChannel(f).buckets(), 0, new_stream(f), WAIT, f.out).optional("stream").waits_on("buckets");
}
RECIPE(stoker_buckets_unpack) { call(SmallChannel(f).buckets(), new_stream(f), f.out, 1).optional("stream"); }
