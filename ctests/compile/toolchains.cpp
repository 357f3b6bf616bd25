// External commands, a plug-in's own compiler, NVRTC without a GPU, and the `stoker` command.
#include "compile/rig.hpp"

using namespace rig;

// A compiler for imaginary hardware: its output is its target, its environment's FLAVOUR, and the source.
static CompileOptions imaginary(const std::string &target_word = "{target}") {
  CompileOptions options = text("source");
  options.command = {script("popc", "echo >>\"$HERE/runs\"; { printf '%s %s ' \"${1#--target=}\" \"$FLAVOUR\"; cat \"$2\"; } >\"$3\""),
                     "--target=" + target_word, "{source}", "{output}"};
  options.device = "ipu0", options.target = "ipu2";
  return options;
}

TEST(an_external_command_gives_bytes_and_a_path_that_lasts_until_the_release) {
  Module module(imaginary());
  CHECK(module.image() == "ipu2  source");
  std::string path = module.path();
  stoker::Cache().clear();
  finish(start([&] { module.release(); }));
  CHECK(contents(path) == module.image() && module.path("ipu2") == path);
  CHECK_THROWS(module.symbol("f"), STOKER_E_UNAVAILABLE, "absent");
  CHECK_THROWS(module.image("ipu1"), STOKER_E_NOT_FOUND, "built for ipu2");
  module.release();
  CHECK(!fs::exists(path));
}

TEST(an_external_command_gets_only_the_environment_that_it_is_given) {
  CompileOptions options = imaginary();
  setenv("FLAVOUR", "mint", 1);
  CHECK(Module(options).image() == "ipu2  source");
  options.environment = {"FLAVOUR"};
  CHECK(Module(options).image() == "ipu2 mint source");
  setenv("FLAVOUR", "lime", 1);
  CHECK(Module(options).image() == "ipu2 lime source");
  options.environment = {"FLAVOUR=a=b"};
  CHECK(Module(options).image() == "ipu2 a=b source");
}

TEST(without_the_hardware_a_request_fails_or_falls_back) {
  CompileOptions options = imaginary();
  options.target = "";
  CHECK_REFUSED(options, STOKER_E_UNAVAILABLE, "name a target");
  options.fallback_target = "simulator";
  CHECK(Module(options).image() == "simulator  source");
  options.flags = STOKER_COMPILE_HARDWARE_ONLY;
  CHECK_REFUSED(options, STOKER_E_UNAVAILABLE, "hardware only");
  options.device = "cpu";
  CHECK(!has(std::string(Module(options).image()), "simulator"));
}

TEST(several_targets_are_built_one_by_one_or_into_one_artifact) {
  CompileOptions each = imaginary(), together = imaginary("{targets}");
  each.target = together.target = "ipu1,ipu2";
  CHECK(Module(each).image("ipu1") == "ipu1  source" && Module(each).image("ipu2") == "ipu2  source");
  CHECK(!was_built(Module(imaginary())));
  CHECK(Module(together).image("ipu2") == "ipu1,ipu2  source");
  CHECK_EQ(lines("runs"), 3);
}

TEST(the_version_command_never_runs_on_a_hit_and_a_new_version_outdates_old_builds) {
  CompileOptions options = imaginary(), other = options;
  put("version", "1.0");
  options.version_command = other.version_command = {script("tell", "echo >>\"$HERE/asked\"; cat \"$HERE/version\"")};
  other.source = "other";
  CHECK_CONTAINS(Module(options).describe().c_str(), "\"compiler\":\"1.0\"");
  CHECK(!was_built(Module(options)) && lines("asked") == 1);
  put("version", "2.0");
  Module{other};
  CHECK_CONTAINS(Module(options).describe().c_str(), "the compiler's version has changed");

  options.version_command = {"cat", at("version")};
  Module{options};
  put("version", "3.0");
  CHECK(was_built(Module(options)));
  options.version_command = {"false"};
  CHECK_REFUSED(options, STOKER_E_COMPILE, "command: false");
}

TEST(an_external_commands_headers_come_from_its_depfile_or_from_the_source) {
  for (bool with_depfile : {true, false}) {
    fs::remove_all(at("first"));
    put("inc/last.h", "");
    put("k.c", "#include <last.h>\n#include <v.h>\n#include <more.h>\nint answer(void) { return V + MORE; }"), put("inc/v.h", "#define V 1\n");
    CompileOptions options = file("k.c", {"-I" + at("first"), "-I" + at("inc")});
    options.command = {"cc", "-shared", "-fPIC", "{source}", "-o", "{output}"}, options.headers = {{"more.h", "#define MORE 0\n"}};
    if (with_depfile) options.args.insert(options.args.end(), {"-MD", "-MF", "{depfile}"});
    CHECK_BUILDS(options, 1, "");
    put("inc/v.h", "#define V 2\n");
    CHECK_BUILDS(options, 2, "v.h has changed");
    put("first/v.h", "#define V 3\n");
    CHECK_BUILDS(options, 3, "v.h has appeared");
    put("first/last.h", "");
    CHECK_BUILDS(options, 3, "last.h has appeared");
  }
}

static CompileOptions external_cc(const std::vector<std::string> &args, bool with_depfile) {
  CompileOptions options = file("k.c", args);
  options.root = check_folder(), options.command = {"cc", "-shared", "-fPIC", "{source}", "-o", "{output}"};
  if (with_depfile) options.args.insert(options.args.end(), {"-MD", "-MF", "{depfile}"});
  return options;
}

TEST(an_external_commands_folders_are_learnt_however_they_are_named) {
  put("k.c", "#include <v.h>\nint answer(void) { return V; }"), put("outer", "-Ia @inner"), put("inner", "-I 'inc'");
  for (bool with_depfile : {true, false}) {
    std::vector<CompileOptions> ways(3, external_cc({}, with_depfile));
    ways[0].environment = {"CPATH=a:" + at("inc")};
    ways[1].command[0] = script("wrapper", "FLAGS='-Ia -Iinc'\nexec cc $FLAGS \"$@\"");
    // Stands for nvcc, by passing on the folders of its first option.
    ways[2].command[0] = script("nvcc", "export \"C\"PA\"$(echo TH)=$(echo $2 | tr , :)\"; shift 2; exec cc \"$@\"");
    ways[2].command.insert(ways[2].command.begin() + 1, {"--include-path", "a,inc"});
    ways.push_back(external_cc({"--include-directory=a", "--include-directory", "inc"}, with_depfile));
    ways.push_back(external_cc({"-Wp,-Ia,-I,inc"}, with_depfile));
    ways.push_back(external_cc({"@outer"}, with_depfile));
    for (const CompileOptions &options : ways) {
      fs::remove_all(at("a")), put("inc/v.h", "#define V 1\n");
      CHECK_BUILDS(options, 1, "");
      put("inc/v.h", "#define V 2\n");
      CHECK_BUILDS(options, 2, "inc/v.h has changed");
      put("a/v.h", "#define V 3\n");
      CHECK_BUILDS(options, 3, "has appeared");
    }
  }
}

TEST(a_header_that_only_an_external_compiler_can_find_needs_a_depfile) {
  put("inc/v.h", "#define V 1\n"), put("hidden/v.h", "#define V 2\n");
  for (bool wrapped : {false, true}) {
    put("k.c", std::string(wrapped ? "" : "#include <stddef.h>\n") + "#include <v.h>\nint answer(void) { return V; }");
    CompileOptions without = external_cc({"-Iinc"}, false), with = external_cc({"-Iinc"}, true);
    if (wrapped) without.command[0] = with.command[0] = script("wrapper", "exec cc -I\"$HERE/hidden\" \"$@\"");
    for (int time = 0; time < 2; time++) CHECK_CONTAINS(Module(without).describe().c_str(), "add {depfile}");
    CHECK_BUILDS(with, 1 + wrapped, "");
  }
}

TEST(an_external_commands_system_headers_count_under_mmd) {
  put("k.c", "#include <v.h>\nint answer(void) { return V; }");
  for (const char *option : {"-MMD", "-Wp,-MMD,{depfile}"}) {
    CompileOptions options = external_cc({"-isystem", "inc", option}, false);
    if (!has(option, "{depfile}")) options.args.insert(options.args.end(), {"-MF", "{depfile}"});
    put("inc/v.h", "#define V 1\n");
    CHECK_BUILDS(options, 1, "");
    put("inc/v.h", "#define V 2\n");
    CHECK_BUILDS(options, 2, "v.h has changed");
  }
}

TEST(an_external_commands_libraries_count) {
  auto archive = [](const std::string &folder, int value) {
    put(folder + "/v.c", "int value(void) { return " + std::to_string(value) + "; }");
    CHECK_EQ(system(script("commands", "cd \"$HERE/" + folder + "\" && cc -fPIC -c v.c && ar rcs libv.a v.o").c_str()), 0);
  };
  put("k.c", "int value(void); int answer(void) { return value(); }");
  CompileOptions options = external_cc({"-Learly", "-Wl,-Llate", "-lv"}, true);
  archive("late", 1);
  CHECK_BUILDS(options, 1, "");
  archive("late", 2);
  CHECK_BUILDS(options, 2, "libv.a has changed");
  archive("early", 3);
  CHECK_BUILDS(options, 3, "early/libv.a has appeared");
}

TEST(a_folder_of_headers_may_depend_on_the_target) {
  CompileOptions options = imaginary();
  options.source = "#include <v.h>\n", options.args = {"-I" + at("sdk/{target}")};
  for (const char *header : {"one", "two"}) put("sdk/ipu2/v.h", header), Module{options}, Module{options};
  CHECK_EQ(lines("runs"), 2);
}

TEST(a_file_that_a_command_only_writes_is_no_input) {
  CompileOptions options = text("source");
  options.command = {script("tool", "cp \"$1\" \"$2\"; echo >>\"$3\""), "{source}", "{output}", at("journal")};
  CHECK(was_built(Module(options)) && !was_built(Module(options)));
}

TEST(a_plug_ins_compiler_builds_kernels_that_run) {
  put("my src/k.cl", "\xef\xbb\xbf#include \"v.h\"\r\n#include <memory.h>\r\n"
                     "kernel void fill(global int *out, int add) { out[get_global_id(0)] = V + M + add + get_global_id(0); }");
  CompileOptions options = file("my src/k.cl", {"-I" + at("my inc")});
  options.device = "opencl0", options.headers = {{"memory.h", "#define M 1000\n"}};
  stoker::Stream stream("opencl0");
  stoker::Buffer buffer(stream, 8 * sizeof(int));
  for (auto [value, builds] : {std::pair{100, true}, {100, false}, {200, true}}) {
    put("my inc/v.h", "#define V " + std::to_string(value) + "\n");
    Module module(options);
    CHECK_EQ(was_built(module), builds);
    stoker::Kernel kernel = module.kernel("fill");
    module.release();
    int out[8] = {};
    kernel.launch(stream, {{2, 0, 0}, {4, 0, 0}}, buffer.fix(), 10);
    buffer.read(stream, 0, out, sizeof out), stoker::require(stream.sync());
    CHECK_EQ(out[7], 1000 + value + 10 + 7);
    CHECK_THROWS(kernel.launch(stoker::Stream("cpu"), {}), STOKER_E_ARGUMENT, "cannot run on a stream of cpu0");
    CHECK_ERROR(stoker_kernel_launch(kernel.get(), stream.get(), nullptr, nullptr, 0), STOKER_E_ARGUMENT, "grid is NULL");
  }
  put("my src/k.cl", "kernel void f() { nonesuch; }");
  CHECK_REFUSED(options, STOKER_E_COMPILE, "nonesuch");
  options.target = "another";
  CHECK_REFUSED(options, STOKER_E_UNSUPPORTED, "only for itself");
}

// Runs the command in the case's folder, and returns all that it printed.
static std::string command(const std::string &arguments, bool succeeds = true) {
  setenv("PROGRAM", PACKAGE_DIR "/bin/stoker", 1);
  CHECK_EQ(system(script("commands", "cd \"$HERE\"; \"$PROGRAM\" " + arguments + " >said 2>&1").c_str()) == 0, succeeds);
  return contents("said");
}

TEST(the_command_warms_a_cache_and_explains_a_miss) {
  put("k.c", "#include \"v.h\"\nint answer(void) { return V + W; }"), put("v.h", "#define V 1\n");
  CHECK_CONTAINS(command("compile k.c -o k.so -- -DW=1").c_str(), "k.c: built");
  CHECK_HITS(file("k.c", {"-DW=1"}), 2);
  CHECK(contents("k.so") == Module(file("k.c", {"-DW=1"})).image());
  CHECK_CONTAINS(command("compile --json k.c -- -DW=1").c_str(), "\"built\": false");
  put("v.h", "#define V 2\n");
  CHECK_CONTAINS(command("compile --prebuilt k.c -- -DW=1", false).c_str(), "v.h has changed");
  std::string said = command("compile --explain k.c -- -DW=1");
  CHECK(has(said, "because the file " + at("v.h") + " has changed") && has(said, "arguments: \"-DW=1\""));
  CHECK_CONTAINS(command("compile k.c", false).c_str(), "exited with code 1");
  command("compile k.c --external -o copy -- cp {source} {output}");
  CHECK(contents("copy") == contents("k.c"));
  CHECK_CONTAINS(command("compile k.c --hardware-only --device absent --target one --external -- cp {source} {output}",
                         false).c_str(), "hardware only");
  CHECK_CONTAINS(command("worker", false).c_str(), "only a runner");
}

TEST(the_command_says_that_it_built_what_it_could_not_store) {
  put("k.c", "int x;"), fs::create_directory(at("open")), fs::permissions(at("open"), fs::perms::all);
  std::string said = command("compile k.c --cache \"$HERE/open\"", false);
  CHECK_CONTAINS(said.c_str(), "k.c: built, but could not be stored: the cache is not trusted");
  command("compile k.c --cache \"$HERE/open?trusted\"");
}

TEST(a_source_in_no_language_of_the_hosts_is_refused_with_a_hint) {
  for (auto [name, hint] : {std::pair{"k.cu", "set the device"}, {"k.h", "it is a header"}, {"k", "no language"}}) {
    put(name, "int answer(void) { return 1; }");
    CHECK_REFUSED(file(name), STOKER_E_ARGUMENT, hint);
    CHECK_BUILDS(file(name, {"-x", "c"}), 1, "");
  }
}

TEST(a_machine_without_a_gpu_builds_for_a_named_one) {
  setenv("STOKER_LIBRARY_PATH", CHECKOUT "/target/tools/cuda-nvrtc", 1);
  put("k.cu", "extern \"C\" __global__ void f(int *x) { *x = 1; }");
  CHECK_CONTAINS(command("compile k.cu --device gpu99 --target sm_80,compute_90").c_str(), "built");
  CompileOptions options = file("k.cu");
  options.device = "gpu99", options.fallback_target = "compute_90";
  Module module(options);
  CHECK(!was_built(module) && has(std::string(module.image()), ".target sm_90"));
  CHECK_THROWS(module.symbol("f"), STOKER_E_UNAVAILABLE, "absent");
  options.target = "gfx90a";
  CHECK_REFUSED(options, STOKER_E_ARGUMENT, "not a CUDA target");
}

TEST(a_host_that_never_called_runner_main_finds_the_command_beside_the_library) {
  Module module(text("int seven(void) { return 7; }"));
  CHECK_EQ(stoker::Runner().call({module.get(), "", "seven", "", "", {}}).code, 7);
}

TEST(doctor_lists_the_compilers) {
  NOT_UNDER(CHECK_ASAN || CHECK_TSAN, "the command does not export its sanitizer to the OpenCL plug-in");
  setenv("STOKER_LIBRARY_PATH", CHECKOUT "/target/tools/cuda-nvrtc", 1);
  setenv("CC", script("my cc", "echo My Compiler 7.1").c_str(), 1);
  std::string said = command("doctor --json");
  for (const char *part : {"My Compiler 7.1", "clang version", "\"name\": \"NVRTC\""}) CHECK_CONTAINS(said.c_str(), part);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
