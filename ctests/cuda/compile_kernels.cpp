// The real NVRTC's code, loaded and launched. The stand-in runs PTX; only a card runs a cubin.
#include <sys/resource.h>

#include "capture.hpp"
#include "compile/rig.hpp"

using namespace rig;

static CompileOptions kernels() {
  CompileOptions options = text("#include <base.h>\n"
                                "extern \"C\" __global__ void fill(int *out, int add) { out[threadIdx.x] = BASE + add; }\n"
                                "template <class T> __global__ void scale(T *x) { *x *= 2; }\n");
  options.device = "gpu0", options.headers = {{"base.h", "#define BASE 100\n"}};
  return options;
}

static bool is_cubin(std::string_view image) { return image.substr(0, 4) == "\177ELF"; }

TEST(a_cubin_for_the_card_is_launched_on_a_stream) {
  CUcontext hosts = gpu::use_device(gpu::device_count() - 1);
  Module module(kernels());
  stoker::Stream stream("gpu0");
  stoker::Buffer buffer(stream, 32 * sizeof(int));
  int out[32] = {};
  module.kernel("fill").launch(stream, {{1, 1, 1}, {32, 1, 1}, 64}, buffer.fix(), 5);
  buffer.read(stream, 0, out, sizeof out), stoker::require(stream.sync());
  CHECK(is_cubin(module.image()) && gpu::current_context() == hosts && !was_built(Module(kernels())));
  if (!gpu::is_standin()) {
    CHECK_EQ(out[31], 105);
    return;
  }
  standin_launch launch;
  STANDIN(last_launch, &launch);
  CHECK_TEXT(launch.name, "fill");
  CHECK(launch.grid[0] == 1 && launch.block[0] == 32 && launch.shared_bytes == 64);
}

TEST(a_symbol_is_a_cufunction_and_a_name_expression_is_its_name) {
  CompileOptions options = kernels();
  options.name_expressions = {"scale<float>"};
  Module{options};
  Module module(options);
  gpu::use_device(0);
  CUdeviceptr memory;
  CU(cuMemAlloc, &memory, sizeof(float));
  void *arguments[] = {&memory};
  CU(cuLaunchKernel, module.symbol<CUfunc_st>("scale<float>"), 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
  CU(cuCtxSynchronize);
  CHECK(!was_built(module));
  CHECK_THROWS(module.symbol("scale<int>"), STOKER_E_NOT_FOUND, "scale<int>");
}

TEST(a_module_is_unloaded_after_its_launches_and_invalidates_no_capture) {
  gpu::use_device(0);
  CUstream raw = gpu::new_stream();
  stoker::Stream kept("gpu0");
  stoker::Buffer buffer(kept, 32 * sizeof(int));
  for (bool stream_goes_first : {false, true}) {
    Module module(kernels());
    stoker::Stream stream("gpu0");
    gpu::delay(static_cast<CUstream>(stream.raw()), 50000);
    module.kernel("fill").launch(stream, {{1, 1, 1}, {32, 1, 1}, 0}, buffer.fix(), 5);
    // Nothing tells the library of this stream.
    gpu::Graph graph(raw);
    if (stream_goes_first) stream.release();
    module.release();
    gpu::allow_background_calls();
    if (gpu::is_standin()) EVENTUALLY(STANDIN(live, "module") == 0);
    CHECK_EQ(graph.end(), 0);
  }
}

TEST(a_module_whose_symbol_the_host_has_is_unloaded_after_a_capture) {
  gpu::use_device(0);
  Module module(kernels());
  module.symbol("fill");
  gpu::Graph graph(gpu::new_blocking_stream());
  module.release();
  gpu::allow_background_calls();
  CHECK_EQ(graph.end(), 0);
  if (gpu::is_standin()) EVENTUALLY(STANDIN(live, "module") == 0);
}

TEST(a_graph_keeps_the_module_of_a_captured_launch) {
  gpu::use_device(0);
  Module module(kernels());
  stoker::Stream stream("gpu0");
  stoker::Buffer buffer(stream, 32 * sizeof(int));
  gpu::Graph graph(static_cast<CUstream>(stream.raw()));
  module.kernel("fill").launch(stream, {{1, 1, 1}, {32, 1, 1}, 0}, buffer.fix(), 5);
  module.release();
  CHECK_EQ(graph.end(), 1);
  gpu::allow_background_calls();
  graph.launch();
  graph.destroy();
  stoker::require(stream.sync());
  if (gpu::is_standin()) EVENTUALLY(STANDIN(live, "module") == 0);
}

TEST(headers_on_disk_are_followed_and_diagnostics_name_the_source) {
  put("a/k.cu", "#include \"outer.h\"\nextern \"C\" __global__ void f(int *x) { *x = V; }\n");
  put("a/outer.h", "#include <v.h>\n"), put("a/in c/v.h", "#define V 1\n");
  auto tree = [](const std::string &top) {
    CompileOptions options = file(top + "/k.cu", {"-I" + at(top + "/first"), "-I" + at(top + "/in c")});
    options.device = "gpu";
    return options;
  };
  std::string first(Module(tree("a")).image());
  fs::rename(at("a"), at("b"));
  CHECK(!was_built(Module(tree("b"))));
  put("b/in c/v.h", "#define V 2\n");
  CHECK(Module(tree("b")).image() != first);
  put("b/first/v.h", "#define V nonesuch\n");
  CHECK_REFUSED(tree("b"), STOKER_E_COMPILE, "k.cu(2): error");
}

TEST(a_cache_that_was_warmed_without_a_gpu_serves_the_one_found) {
  ONLY_ON_STANDIN();
  CompileOptions options = kernels();
  options.target = "compute_75,sm_80,sm_90";
  auto on = [&](const char *name, const char *value, const std::function<void()> &work) {
    finish(start([&] { STANDIN(set, name, value), work(); }));
  };
  on("STANDIN_DEVICES", "0", [&] { CHECK(was_built(Module(options))); });
  on("STANDIN_ARCH", "90", [&] { CHECK(!was_built(Module(kernels()))); });
  for (auto [card, target] : {std::pair{"86", "sm_80"}, {"90", "sm_90"}, {"120", "compute_75"}}) {
    on("STANDIN_ARCH", card, [&, target = target] {
      Module module(options);
      CHECK(!was_built(module) && module.image() == module.image(target) && module.symbol("fill"));
    });
  }
  on("STANDIN_ARCH", "70", [&] { CHECK_THROWS(briefly(Module(options)).symbol("fill"), STOKER_E_UNAVAILABLE, "none of its targets"); });
}

TEST(an_old_driver_gets_a_cubin_and_a_card_newer_than_nvrtc_gets_ptx) {
  ONLY_ON_STANDIN();
  finish(start([] {
    STANDIN(set, "STANDIN_DRIVER_VERSION", "13000");
    CHECK(briefly(Module(kernels())).symbol("fill"));
  }));
  STANDIN(set, "STANDIN_ARCH", "250");
  Module module(kernels());
  CHECK(!is_cubin(module.image()) && module.symbol("fill"));
  module.release();
  EVENTUALLY(STANDIN(live, "module") == 0);
}

TEST(an_nvrtc_is_chosen_whose_code_the_driver_and_the_card_can_run) {
  ONLY_ON_STANDIN();
  const std::string thirteen = getenv("STOKER_LIBRARY_PATH");
  // Any library will do: the complaint about it shows that it was chosen.
  fs::create_directory(at("twelve"));
  fs::copy_file(gpu::program_folder() + "/libpartial_driver.so", at("twelve/libnvrtc.so.12"));
  for (auto [name, value] : {std::pair{"STANDIN_DRIVER_VERSION", "12040"}, {"STANDIN_ARCH", "70"}}) {
    finish(start([&, name = name, value = value] {
      STANDIN(set, name, value);
      stoker::flags::set("STOKER_LIBRARY_PATH", at("twelve") + ":" + thirteen);
      CHECK_REFUSED(kernels(), STOKER_E_UNAVAILABLE, "twelve/libnvrtc.so.12 lacks");
    }));
  }
}

TEST(code_that_is_too_new_for_the_driver_is_refused_with_the_remedy) {
  ONLY_ON_STANDIN();
  CompileOptions options = text("unused");
  finish(start([] { put("cubin", std::string(Module(kernels()).image())); }));
  STANDIN(set, "STANDIN_DRIVER_VERSION", "12040");
  options.device = "gpu", options.command = {script("nvcc", "cp \"$HERE/cubin\" \"$2\""), "{source}", "{output}"};
  CHECK_THROWS(briefly(Module(options)).symbol("fill"), STOKER_E_DEVICE, "nvidia-cuda-nvrtc-cu12");
}

TEST(nvrtc_leaves_the_limit_of_the_hosts_stack_alone) {
  rlimit before;
  CHECK_EQ(getrlimit(RLIMIT_STACK, &before), 0);
  before.rlim_cur = std::min<rlim_t>(before.rlim_max, 8 << 20);
  CHECK_EQ(setrlimit(RLIMIT_STACK, &before), 0);
  std::atomic<bool> built{false};
  std::thread builder([&] { built = was_built(Module(kernels())); });
  for (rlimit now; !built; usleep(100)) CHECK(getrlimit(RLIMIT_STACK, &now) == 0 && now.rlim_cur == before.rlim_cur);
  builder.join();
}

TEST(an_external_commands_cubin_is_loaded_for_the_card_found) {
  CompileOptions options = text("unused");
  put("cubin", std::string(Module(kernels()).image()));
  options.device = "gpu";
  options.command = {script("nvcc", "echo $3 >\"$HERE/target\"; cp \"$HERE/cubin\" \"$2\""), "{source}", "{output}", "{target}"};
  CHECK(briefly(Module(options)).symbol("fill") && has(contents("target"), "sm_"));
}

int main(int argc, char **argv) {
  // On a card's machine this folder is absent, and the toolkit's own NVRTC is found.
  setenv("STOKER_LIBRARY_PATH", CHECKOUT "/target/tools/cuda-nvrtc", 0);
  return check_main(argc, argv);
}
