// The machine, this build, and finding and loading libraries.
#include <dlfcn.h>
#include <elf.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <stoker.hpp>

#include "check.h"

namespace fs = std::filesystem;

namespace {

// Copies one of the test's libraries into a folder whose name has shell metacharacters.
std::string place(const std::string &name, const std::string &folder = "", const std::string &as = "") {
  fs::path path = fs::path(check_folder()) / "it's a `folder` $(x)" / folder / (as.empty() ? "lib" + name + ".so.1" : as);
  fs::create_directories(path.parent_path());
  fs::copy_file(LIBRARIES "/lib" + name + ".so.1", path);
  return path;
}

std::string folder_of(const std::string &file) { return fs::path(file).parent_path(); }

stoker_status find(const char *name, const char *needed_by) {
  const char *path;
  stoker_handle hold;
  return stoker_library_find(name, needed_by, &path, &hold);
}

int call(const char *name) {
  auto function = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, name));
  return function ? function() : 0;
}

template <class T> void overwrite(const std::string &file, size_t offset, T value) {
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(static_cast<std::streamoff>(offset))
      .write(reinterpret_cast<char *>(&value), sizeof value);
}

}  // namespace

TEST(the_cpus_features_are_those_that_the_compilers_runtime_finds) {
  const stoker_platform platform = stoker::platform();
#ifdef __x86_64__
  CHECK_EQ(platform.cpu_features, (__builtin_cpu_supports("avx") ? STOKER_CPU_AVX : 0) |
                                      (__builtin_cpu_supports("avx2") ? STOKER_CPU_AVX2 : 0) |
                                      (__builtin_cpu_supports("fma") ? STOKER_CPU_FMA : 0) |
                                      (__builtin_cpu_supports("avx512f") ? STOKER_CPU_AVX512F : 0));
#else
  CHECK_EQ(platform.cpu_features, STOKER_CPU_NEON);
#endif
  CHECK_EQ(platform.build_cpu_features & ~platform.cpu_features, 0);
}

TEST(the_c_library_and_the_build_are_named) {
  const stoker_platform platform = stoker::platform();
  CHECK_TEXT(platform.libc, "glibc");
  CHECK_TEXT(platform.libc_version, gnu_get_libc_version());
  CHECK_CONTAINS(platform.build_target, "-linux-");
  CHECK_CONTAINS(platform.build_compiler, "rustc 1.");
  CHECK_CONTAINS("release debug", platform.build_profile);
  CHECK_CONTAINS(platform.build_features, "cli");
}

TEST(odd_versions_have_an_order) {
  const std::vector<std::vector<const char *>> ascending = {
      {"0.0.dev3"}, {"", "unknown", "0", "...", "\xff"}, {"0.9"}, {"1.0a1"}, {"1.0-beta.2"}, {"1.0rc1", "1.0.0-RC.1"},
      {"1.0rc10"}, {"1", "1.0.0", "v1.0", "01.00", "1."}, {"1.0+cu121"}, {"1.0.1"}, {"2.9"}, {"glibc 2.10", "2.10\n"},
      {"2.10-0ubuntu9"}, {"2.10-0ubuntu10"}, {"535.104.05"}, {"99999999999999999999999"}, {"100000000000000000000000"},
  };
  for (size_t i = 0; i < ascending.size(); i++)
    for (size_t j = 0; j < ascending.size(); j++)
      for (const char *a : ascending[i])
        for (const char *b : ascending[j])
          if (stoker::compare_versions(a, b) != (i > j) - (i < j)) FAIL("\"%s\" and \"%s\" are out of order", a, b);
}

TEST(a_system_library_is_found_where_the_loader_finds_it) {
  const std::string found = stoker::find_library("libresolv.so.2");
  CHECK(dlopen("libresolv.so.2", RTLD_NOW | RTLD_NOLOAD) == nullptr);
  link_map *map;
  CHECK_EQ(dlinfo(dlopen("libresolv.so.2", RTLD_NOW), RTLD_DI_LINKMAP, &map), 0);
  CHECK_TEXT(found.c_str(), map->l_name);
}

TEST(dependencies_resolve_without_being_loaded) {
  const std::string top = place("top"), middle = place("middle", "private"), bottom = place("bottom", "private");
  CHECK(stoker::find_library("libmiddle", top) == middle);
  CHECK_ERROR(find("libmid", top.c_str()), STOKER_E_NOT_FOUND, "does not depend on libmid");
  // A RUNPATH does not reach a dependency's own dependencies.
  CHECK_ERROR(find("libbottom", top.c_str()), STOKER_E_UNAVAILABLE, "libmiddle.so.1 needs libbottom.so.1");
  stoker::flags::set("LIBRARY_PATH", folder_of(bottom));
  CHECK(stoker::find_library("libbottom.so.1", top) == bottom);
  CHECK(dlopen(top.c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr);
}

TEST(a_missing_dependency_is_named_and_the_library_path_fixes_it) {
  const std::string top = place("top"), bottom = place("bottom", "elsewhere");
  place("middle", "private");
  CHECK_ERROR(stoker_library_preload(top.c_str()), STOKER_E_UNAVAILABLE, "libmiddle.so.1 needs libbottom.so.1");
  CHECK_CONTAINS(stoker_last_error(), "add its folder to STOKER_LIBRARY_PATH");
  stoker::flags::set("LIBRARY_PATH", "/absent:" + folder_of(bottom) + ":" + folder_of(top));
  stoker::preload_library("libtop.so.1");
  CHECK_EQ(call("top"), 3);
  CHECK(getenv("STOKER_LIBRARY_PATH") == nullptr);
}

TEST(a_missing_symbol_is_named_and_preloading_fixes_it) {
  const std::string orphan = place("orphan");
  CHECK_ERROR(stoker_library_preload(orphan.c_str()), STOKER_E_UNAVAILABLE, "undefined symbol: bottom; preload");
  stoker::preload_library(place("bottom"));
  stoker::preload_library(orphan);
  CHECK_EQ(call("orphan"), 2);
}

TEST(files_that_the_loader_would_crash_on_are_refused) {
  const std::string foreign = place("bottom", "foreign"), cut = place("bottom", "cut"), good = place("bottom", "good");
  overwrite(foreign, offsetof(Elf64_Ehdr, e_machine), Elf64_Half{EM_S390});
  CHECK_ERROR(stoker_library_preload(foreign.c_str()), STOKER_E_UNAVAILABLE, "another processor");
  // Without its sections, only its segments show that it is short.
  overwrite(cut, offsetof(Elf64_Ehdr, e_shoff), Elf64_Off{0});
  fs::resize_file(cut, 5000);
  CHECK_ERROR(stoker_library_preload(cut.c_str()), STOKER_E_UNAVAILABLE, "cut short");
  const std::string pipe = cut + ".pipe";
  CHECK_EQ(mkfifo(pipe.c_str(), 0600), 0);
  CHECK_ERROR(stoker_library_preload(pipe.c_str()), STOKER_E_UNAVAILABLE, "not a file");

  stoker::flags::set("LIBRARY_PATH", folder_of(foreign) + ":" + folder_of(good));
  CHECK(stoker::find_library("libbottom.so.1") == good);
}

TEST(a_damaged_dependency_is_refused_too) {
  const std::string middle = place("middle"), cut = place("bottom");
  fs::resize_file(cut, 5000);
  stoker::flags::set("LIBRARY_PATH", folder_of(cut));
  CHECK_ERROR(stoker_library_preload(middle.c_str()), STOKER_E_UNAVAILABLE, cut.c_str());
}

TEST(cudas_libraries_are_found_in_toolkits_and_wheels) {
  const std::string wheel = place("bottom", "venv/lib/python3.12/site-packages/nvidia/cu13/lib", "libnvrtc.so.99");
  const std::string toolkit = place("bottom", "toolkit/lib64", "libcublas.so.99");
  const std::string root = fs::path(toolkit).parent_path().parent_path().parent_path();
  place("bottom", "toolkit/lib64", "libcuda.so.99");
  CHECK_ERROR(find("libnvrtc.so.99", nullptr), STOKER_E_NOT_FOUND, "STOKER_LIBRARY_PATH");
  setenv("VIRTUAL_ENV", (root + "/venv").c_str(), 1);
  setenv("CUDA_HOME", (root + "/toolkit").c_str(), 1);
  CHECK(stoker::find_library("libnvrtc.so.99") == wheel && stoker::find_library("libcublas.so.99") == toolkit);
  CHECK_STATUS(find("libcuda.so.99", nullptr), STOKER_E_NOT_FOUND);

  const std::string chosen = place("bottom", "chosen", "libnvrtc.so.99");
  stoker::flags::set("LIBRARY_PATH", folder_of(chosen));
  CHECK(stoker::find_library("libnvrtc.so.99") == chosen);
}

TEST(bad_arguments_are_refused) {
  int32_t order;
  for (stoker_status status : {stoker_platform_get(nullptr), stoker_version_compare(nullptr, "1", &order),
                               stoker_version_compare("1", "1", nullptr), find(nullptr, nullptr), find("", nullptr),
                               stoker_library_preload(nullptr), stoker_library_preload(""), find("libc", __FILE__)})
    CHECK_EQ(status, STOKER_E_ARGUMENT);
  CHECK_ERROR(stoker_library_preload("libabsent.so.1"), STOKER_E_NOT_FOUND, "/usr/lib");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
