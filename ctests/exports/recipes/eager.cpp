// The interpreter: channels, tensors, operators, tapes, scopes and buckets.
#include "objects.hpp"

static stoker_op new_op(Scene &s, const char *type = "Neg") { return s.make(stoker_op_create, type, nullptr); }

static stoker_op_definition *definition(Scene &s) {
  auto *made = s.sized<stoker_op_definition>();
  made->type_name = "Mine", made->user = &s;
  made->kernel = [](void *user, const stoker_op_call *) { return static_cast<Scene *>(user)->block(), STOKER_OK; };
  return made;
}

// A channel with a tensor. In a stalled scene, a registered operator has begun on that and does not end.
struct SmallChannel {
  explicit SmallChannel(Scene &s, size_t max_pending = 0) : s(s) {
    auto *options = s.sized<stoker_channel_options>();
    options->max_pending = max_pending;
    channel = s.make(stoker_channel_create, "cpu", options);
    tensor = s.make(stoker_tensor_put, channel, new_array(s));
    s.make(stoker_op_register, definition(s));
    registered = new_op(s, "Mine");
    if (s.stalled) s.gate(), tensor = apply(registered), s.await_blocked();
  }

  stoker_tensor apply(stoker_op op) const {
    stoker_tensor output;
    CHECK_OK(stoker_op_apply(channel, op, &tensor, 1, &output, 1));
    return s.own(output);
  }

  stoker_tape tape() const { return s.make(stoker_tape_begin, channel, &tensor, 1); }

  // It has the tensor as "x".
  stoker_scope scope() const {
    const stoker_scope scope = s.make(stoker_scope_create, channel);
    CHECK_OK(stoker_scope_set(scope, "x", tensor));
    return scope;
  }

  stoker_buckets buckets() const {
    stoker_buckets buckets;
    size_t count;
    CHECK_OK(stoker_buckets_pack(channel, &tensor, 1, 0, 0, &buckets, &count));
    return s.own(buckets);
  }

  Scene &s;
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
  auto *options = s.sized<stoker_channel_options>();
  options->stream = new_stream(s);
  call("cpu", options, s.out).optional("device options .stream").unbounded(".max_pending .max_pending_bytes .seed");
}
RECIPE(stoker_channel_sync) { call(SmallChannel(s).channel, WAIT).waits_on("channel"); }
RECIPE(stoker_channel_get_random_state) { call(SmallChannel(s).channel, s.out, s.out); }
RECIPE(stoker_channel_set_random_state) {
  const SmallChannel made(s);
  const char *state;
  s.make(stoker_channel_get_random_state, made.channel, &state);
  call(made.channel, s.text(state)).unbounded("state");
}
RECIPE(stoker_channel_stream) { call(SmallChannel(s).channel, s.out); }

RECIPE(stoker_tensor_put) { call(SmallChannel(s).channel, new_array(s), s.out); }
RECIPE(stoker_tensor_put) {
  // No shape contradicts the size of plain bytes.
  call(SmallChannel(s).channel, s.keep(stoker_array{s.allocate(8), 8, nullptr, 0, STOKER_DTYPE_BYTES}), s.out);
}
RECIPE(stoker_tensor_put_as) {
  auto *options = s.sized<stoker_tensor_options>();
  options->device = "cpu", options->dtype = STOKER_DTYPE_FLOAT64;
  options->quantization = s.keep(stoker_quantization{sizeof(stoker_quantization), 0.5f, 1});
  const auto *bytes = s.keep(stoker_array{s.allocate(2), 2, s.keep<int64_t>(2), 1, STOKER_DTYPE_UINT8});
  call(SmallChannel(s).channel, bytes, options, s.out).optional("options .device .quantization");
}
RECIPE(stoker_tensor_borrow) {
  call(SmallChannel(s).channel, "cpu", new_array(s), Scene::count_release, s.releases, s.out);
  s.optional("device release");
}
RECIPE(stoker_tensor_from_batch) {
  call(SmallChannel(s).channel, s.make(stoker_queue_take, SmallQueue{s}.showing()), s.out, 1);
}
RECIPE(stoker_tensor_from_dlpack) {
  const stoker_array *array = new_array(s);
  auto *managed = s.keep(Managed{1, 0, nullptr, nullptr, 0, array->data, 1, 0, 1, 2, 32, 1, array->shape, nullptr, 0});
  call(SmallChannel(s).channel, managed, new_stream(s), s.out).optional("stream");
}
RECIPE(stoker_tensor_to_dlpack) {
  void **managed = s.out, *const unwritten = *managed;
  s.finally([=] {
    if (*managed != unwritten) static_cast<Managed *>(*managed)->deleter(static_cast<Managed *>(*managed));
  });
  call(SmallChannel(s).tensor, new_stream(s), WAIT, managed).optional("stream").waits_on("tensor");
}
RECIPE(stoker_tensor_to_device) { call(SmallChannel(s, 1).tensor, "slow", s.out).optional("device").waits_on("tensor"); }
RECIPE(stoker_tensor_get_properties) { call(SmallChannel(s).tensor, s.out); }
RECIPE(stoker_tensor_value) { call(SmallChannel(s).tensor, WAIT, s.out).waits_on("tensor"); }
RECIPE(stoker_tensor_data) {
  call(SmallChannel(s).tensor, new_stream(s), WAIT, s.out).optional("stream").waits_on("tensor");
}

RECIPE(stoker_op_create) { call("Softmax", "{\"axis\": 0}", s.out).optional("attributes").unbounded("attributes"); }
RECIPE(stoker_op_apply) {
  const SmallChannel made(s, 1);
  call(made.channel, new_op(s), s.keep(made.tensor), 1, s.out, 1).optional("inputs[0]").waits_on("channel");
}
RECIPE(stoker_op_type) { call(new_op(s), s.out); }
RECIPE(stoker_op_equal) { call(new_op(s), new_op(s), s.out); }
RECIPE(stoker_op_hash) { call(new_op(s), s.out); }
RECIPE(stoker_op_revoke) { call(SmallChannel(s).registered, WAIT).waits_on("op"); }
RECIPE(stoker_op_revoke_all) {
  call([](void *) {}, WAIT).cannot_be_stalled("it takes no handle, and waits as stoker_op_revoke does");
}
RECIPE(stoker_op_list) { call(s.out, s.out); }
RECIPE(stoker_op_list_decomposed) { call(s.out, s.out); }
RECIPE(stoker_op_clear_decomposed) { call(); }
RECIPE(stoker_op_backward_graph) {
  call(new_op(s), new_array(s), s.keep<uint8_t>(1), 1, s.keep<uint8_t>(1), 1, s.out, s.out, s.out);
  // Only the array's dtype and shape are read, and any mark but 0 is yes.
  s.optional(".data").unbounded(".size needs_gradient[0] has_gradient[0]");
}
RECIPE(stoker_op_register) {
  stoker_op_definition *made = definition(s);
  made->module = slow_module(s), made->symbol = "f", made->input_count = made->output_count = 1;
  made->release = Scene::count_release, made->user = s.releases;
  call(made, s.out).optional(".kernel .module .symbol .release");
  s.unbounded(".value_inputs .saved_inputs .saved_outputs");
}

RECIPE(stoker_tape_begin) {
  const SmallChannel made(s);
  call(made.channel, s.keep(made.tensor), 1, s.out);
}
RECIPE(stoker_tape_pause) { call(SmallChannel(s).tape()); }
RECIPE(stoker_tape_resume) { call(SmallChannel(s).tape()); }
RECIPE(stoker_tape_gradients) {
  const SmallChannel made(s, 2);
  const stoker_tape tape = made.tape();
  call(tape, made.apply(new_op(s)), made.tensor, s.out, 1).optional("seed").waits_on("tape");
}

RECIPE(stoker_scope_create) { call(SmallChannel(s).channel, s.out); }
RECIPE(stoker_scope_create_child) { call(SmallChannel(s).scope(), s.out); }
RECIPE(stoker_scope_set) {
  const SmallChannel made(s);
  call(made.scope(), "y", made.tensor);
}
RECIPE(stoker_scope_get) { call(SmallChannel(s).scope(), "x", STOKER_SCOPE_LOCAL, s.out); }
RECIPE(stoker_scope_remove) { call(SmallChannel(s).scope(), "x"); }
RECIPE(stoker_scope_rename) { call(SmallChannel(s).scope(), "x", "y"); }
RECIPE(stoker_scope_list) { call(SmallChannel(s).scope(), STOKER_SCOPE_LOCAL, s.out, s.out); }
RECIPE(stoker_scope_set_metadata) {
  call(SmallChannel(s).scope(), "key", "value").optional("value").unbounded("value");
}
RECIPE(stoker_scope_get_metadata) {
  const stoker_scope scope = SmallChannel(s).scope();
  CHECK_OK(stoker_scope_set_metadata(scope, "key", "value"));
  call(scope, "key", STOKER_SCOPE_LOCAL, s.out, s.out);
}
RECIPE(stoker_scope_list_metadata) { call(SmallChannel(s).scope(), STOKER_SCOPE_LOCAL, s.out, s.out); }
RECIPE(stoker_scope_save) {
  call(SmallChannel(s).scope(), "saved", STOKER_SCOPE_LOCAL, WAIT).any_encoding("path").waits_on("scope");
}
RECIPE(stoker_scope_load) {
  const stoker_scope scope = SmallChannel(s).scope();
  if (access("saved", F_OK) != 0) CHECK_OK(stoker_scope_save(scope, "saved", 0, WAIT));
  call(scope, "saved").any_encoding("path");
}

RECIPE(stoker_buckets_pack) {
  const SmallChannel made(s, 1);
  call(made.channel, s.keep(made.tensor), 1, 64, 4, s.out, s.out).unbounded("max_bytes max_count").waits_on("channel");
}
RECIPE(stoker_buckets_data) {
  call(SmallChannel(s).buckets(), 0, new_stream(s), WAIT, s.out).optional("stream").waits_on("buckets");
}
RECIPE(stoker_buckets_unpack) { call(SmallChannel(s).buckets(), new_stream(s), s.out, 1).optional("stream"); }
