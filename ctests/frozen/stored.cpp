// What 1.0 stored still opens. 1.0/stored is never made again: with STORE_IN set to a folder, each case first writes
// there what it is about to read, which is how a later format gets files of its own.
#include "compile/rig.hpp"
#include "cache/redis_server.hpp"

using namespace rig;

namespace {

const char *const STORE_IN = getenv("STORE_IN");

string stored(const string &name) { return (STORE_IN ? STORE_IN : CHECKOUT "/ctests/frozen/1.0/stored") + ("/" + name); }

// A checkout's files may be writable by a group.
Cache shipped(const string &name) { return Cache("bundle:" + stored(name) + "?fail_on_miss&trusted"); }

void ship(CompileOptions options, const string &name) {
  Cache cache("memory");
  options.cache = cache.get();
  Module{options};
  cache.export_bundle(stored(name));
}

}  // namespace

TEST(a_bundle_serves_an_external_commands_build_without_its_source) {
  CompileOptions options = file("src/kernel.txt", {"--fast"});
  options.root = at(""), options.target = "npu2", options.command = {"./translate", "{source}", "{output}", "{target}"};
  if (STORE_IN) {
    script("translate", "read -r line <\"$1\"; printf '%s for %s' \"$line\" \"$3\" >\"$2\"");
    put("src/kernel.txt", "a kernel\n");
    ship(options, "command.bundle");
    fs::remove_all(at("src")), fs::remove(at("translate"));
  }
  Cache cache = shipped("command.bundle");
  options.cache = cache.get();
  CHECK(Module(options).image() == "a kernel for npu2");
}

TEST(a_bundle_serves_a_cuda_build_without_nvrtc) {
  CompileOptions options = text("template <class T> __global__ void set(T *x) { *x = VALUE; }");
  options.device = "gpu99", options.target = "compute_90", options.args = {"-DVALUE=7"};
  options.name_expressions = {"set<int>"};
  if (STORE_IN) {
    Child writer([&] {
      fs::copy(CHECKOUT "/target/tools/cuda-nvrtc", at("nvrtc"));
      setenv("STOKER_LIBRARY_PATH", at("nvrtc").c_str(), 1);
      ship(options, "cuda.bundle");
    });
  }
  Cache cache = shipped("cuda.bundle");
  options.cache = cache.get();
  Module module(options);
  CHECK_CONTAINS(string(module.image()).c_str(), ".entry _Z3setIiEvPT_");
}

#ifdef __x86_64__
TEST(a_bundle_serves_a_host_build_unless_this_machines_compiler_differs) {
  CompileOptions options = text("#include \"value.h\"\nint answer(void) { return VALUE; }");
  options.compiler = "gcc", options.args = {"-s", "-nostdlib", "-Wl,-z,noseparate-code"};
  options.headers = {{"value.h", "#define VALUE 42\n"}};
  // These are inputs of a build too, and scripts/with-tools puts the checkout's own folder in the first.
  for (const char *name : {"LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LD_RUN_PATH"}) unsetenv(name);
  if (STORE_IN) ship(options, "host.bundle");
  Cache cache = shipped("host.bundle");
  options.cache = cache.get();
  try {
    CHECK_EQ(answer(Module(options)), 42);
  } catch (const stoker::Error &error) {
    // Only a build that was found and read can name one of the compiler's files, which are in these two folders.
    CHECK(has(error.what(), " has changed") || has(error.what(), " has appeared"));
    CHECK_CONTAINS(error.what(), has(error.what(), " /lib") ? " /lib" : " /usr/");
  }
}
#endif

TEST(a_checkpoint_loads_with_its_types_and_quantisation) {
  float weights[] = {1.5f, -2, 0, 4, 5, 6};
  int8_t levels[] = {-128, 3};
  int64_t step = 1234567890123, matrix[] = {2, 3}, pair[] = {2}, none[] = {0};
  const std::pair<const char *, stoker_array> tensors[] = {
      {"layer/weights", {weights, sizeof weights, matrix, 2, STOKER_DTYPE_FLOAT32}},
      {"step", {&step, sizeof step, nullptr, 0, STOKER_DTYPE_INT64}},
      {"空", {nullptr, 0, none, 1, STOKER_DTYPE_BFLOAT16}},
      {"levels", {levels, sizeof levels, pair, 1, STOKER_DTYPE_INT8}},
  };
  stoker_handle channel, scope, tensor;
  CHECK_OK(stoker_channel_create("cpu", nullptr, &channel));
  if (STORE_IN) {
    CHECK_OK(stoker_scope_create(channel, &scope));
    for (auto &[name, array] : tensors) {
      stoker_quantization quantization{sizeof quantization, 0.25f, -1};
      stoker_tensor_options options{sizeof options, nullptr, array.data == levels ? &quantization : nullptr, 0, 0};
      CHECK_OK(stoker_tensor_put_as(channel, &array, &options, &tensor));
      CHECK_OK(stoker_scope_set(scope, name, tensor));
    }
    CHECK_OK(stoker_scope_save(scope, stored("checkpoint.safetensors").c_str(), 0, STOKER_FOREVER));
  }
  CHECK_OK(stoker_scope_create(channel, &scope));
  CHECK_OK(stoker_scope_load(scope, stored("checkpoint.safetensors").c_str()));
  for (auto &[name, array] : tensors) {
    stoker_array got;
    CHECK_OK(stoker_scope_get(scope, name, 0, &tensor));
    CHECK_OK(stoker_tensor_value(tensor, STOKER_FOREVER, &got));
    CHECK(got.dtype == array.dtype && std::equal(got.shape, got.shape + got.rank, array.shape, array.shape + array.rank));
    CHECK(std::string_view((char *)got.data, got.size) == std::string_view((char *)array.data, array.size));
  }
  stoker_tensor_properties properties{};
  properties.struct_size = sizeof properties;
  CHECK_OK(stoker_tensor_get_properties(tensor, &properties));
  CHECK(properties.scale == 0.25f && properties.zero_point == -1);
}

TEST(redis_serves_the_keys_and_values_that_it_was_given) {
  Server server;
  if (STORE_IN) {
    Cache(server.url).put("tuning", "gemm 128x128", "tile=32");
    string key = server.ask("keys '*'");
    server.ask("--raw get " + key + " | head -c -1 >'" + stored("redis.value") + "'");
    write_file(stored("redis.key"), key);
    server.ask("flushall");
  }
  CHECK_TEXT(server.ask("-x set " + read_file(stored("redis.key")) + " <'" + stored("redis.value") + "'").c_str(), "OK");
  auto value = Cache(server.url).get("tuning", "gemm 128x128");
  CHECK(value && value->view() == "tile=32");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
