// Models and sequences.
#include <fstream>

#include "objects.hpp"

// A protobuf field whose content has under 128 bytes.
static std::string field(int number, const std::string &content) {
  return std::string{char(number << 3 | 2), char(content.size())} + content;
}

static std::string add_node() { return field(1, "x") + field(1, "w") + field(2, "y") + field(4, "Add"); }

// y = x + w, in opset 21, where the weight w is one float.
static std::string model_bytes() {
  const std::string weight = "\x10\x01" + field(8, "w") + field(9, "1111");
  const std::string graph = field(1, add_node()) + field(5, weight) + field(11, field(1, "x")) + field(12, field(1, "y"));
  return field(7, graph) + field(8, "\x10\x15");
}

static stoker_model new_model(Fixture &f) {
  return f.make(stoker_model_load_bytes, model_bytes().data(), model_bytes().size(), nullptr);
}

static stoker_model_options *model_options(Fixture &f) {
  auto *options = f.sized<stoker_model_options>();
  options->folder = ".";
  return options;
}

static stoker_channel cpu_channel(Fixture &f) { return f.make(stoker_channel_create, "cpu", nullptr); }
static stoker_tensor *one_tensor(Fixture &f, stoker_channel on) { return f.keep(f.make(stoker_tensor_put, on, new_array(f))); }

RECIPE(stoker_model_load) {
  std::ofstream("model.onnx", std::ios::binary) << model_bytes();
  call("model.onnx", model_options(f), f.out).optional("options .folder").any_encoding("path .folder");
}
RECIPE(stoker_model_load_bytes) {
  call(f.text(model_bytes()), model_bytes().size(), model_options(f), f.out).optional("options .folder").any_encoding(".folder");
}
RECIPE(stoker_model_count) { call(new_model(f), STOKER_MODEL_INPUTS, f.out); }
RECIPE(stoker_model_get_info) { call(new_model(f), STOKER_MODEL_INPUTS, 0, f.out); }
RECIPE(stoker_model_get_weight) { call(new_model(f), cpu_channel(f), "w", f.out); }
RECIPE(stoker_model_run) {
  const stoker_channel channel = cpu_channel(f);
  call(new_model(f), channel, f.keep<const char *>("x"), one_tensor(f, channel), 1, WAIT, f.out, 1)
      .optional("names values[0]")
      .cannot_be_stalled("it waits as stoker_op_apply does");
}
RECIPE(stoker_op_create_from_node) { call(f.text(add_node()), add_node().size(), 21, f.out).unbounded("opset"); }
RECIPE(stoker_sequence_create) { call(one_tensor(f, cpu_channel(f)), 1, f.out); }
RECIPE(stoker_sequence_get) {
  call(f.make(stoker_sequence_create, one_tensor(f, cpu_channel(f)), 1), 0, f.out).unbounded("index");
}
