// Real changes rebuild, and nothing else does.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "compile/rig.hpp"

using namespace rig;

static const std::string USES_VALUE = "int answer(void) { return VALUE; }\n";

static std::string define(int value) { return "#define VALUE " + std::to_string(value) + "\n"; }

static CompileOptions tree(const std::string &top, const std::string &compiler = "") {
  CompileOptions options = file(top + "/src/k.c", {"-I", at(top + "/first"), "-I" + at(top + "/second"), "-g"});
  options.compiler = compiler;
  return options;
}

static void plant(const std::string &top) {
  put(top + "/src/k.c", "#include <stdint.h>\n#include \"outer.h\"\nconst char *where = __FILE__;\n" + USES_VALUE);
  put(top + "/second/outer.h", "#include \"deep/inner.h\"\n#if 0\n#include \"unread.h\"\n#endif\n");
  put(top + "/second/deep/inner.h", "#include \"value.h\"\n");
  put(top + "/second/value.h", define(1));
  put(top + "/second/unread.h", "");
}

static void edit_unseen_by_stat(const std::string &name, const std::string &text) {
  struct stat before;
  CHECK_EQ(stat(at(name).c_str(), &before), 0);
  CHECK_EQ(before.st_size, text.size());
  put(name, text);
  const timespec times[] = {before.st_atim, before.st_mtim};
  CHECK_EQ(utimensat(AT_FDCWD, at(name).c_str(), times, 0), 0);
}

static void one_change_at_a_time(const std::string &compiler) {
  plant("a");
  CompileOptions options = tree("a", compiler);
  CHECK_BUILDS(options, 1, "no earlier build");
  CHECK_EQ(utimensat(AT_FDCWD, at("a/second/value.h").c_str(), nullptr, 0), 0);
  put("a/second/unread.h", "changed");
  CHECK_HITS(options, 1);

  edit_unseen_by_stat("a/second/value.h", define(2));
  CHECK_BUILDS(options, 2, "value.h has changed");
  put("a/second/value.h", define(1));
  CHECK_HITS(options, 1);

  put("a/first/value.h", define(3));
  CHECK_BUILDS(options, 3, "first has appeared");
  put("a/second/deep/value.h", define(4));
  CHECK_BUILDS(options, 4, "deep/value.h has appeared");
  put("a/first/outer.h", define(5));
  CHECK_BUILDS(options, 5, "first/outer.h has appeared");
  put("a/src/outer.h", define(6));
  CHECK_BUILDS(options, 6, "src/outer.h has appeared");
  put("a/first/stdint.h", "");
  CHECK_BUILDS(options, 6, "first/stdint.h has appeared");
  options.args.push_back("-DUNUSED");
  CHECK_BUILDS(options, 6, "the arguments changed");
}

TEST(each_real_change_rebuilds_under_gcc) { one_change_at_a_time("gcc"); }
TEST(each_real_change_rebuilds_under_clang) { one_change_at_a_time("clang"); }

TEST(a_copied_tree_hits_and_then_answers_for_its_own_headers) {
  for (std::string compiler : {"gcc", "clang"}) {
    plant("a");
    CHECK_BUILDS(tree("a", compiler), 1, "");
    fs::remove_all(at("far"));
    plant("far/and/deep");
    CHECK_HITS(tree("far/and/deep", compiler), 1);
    Module moved(tree("far/and/deep", compiler));
    CHECK_CONTAINS(*moved.symbol<const char *>("where"), "k.c");
    CHECK(!has(std::string(moved.image()), check_folder()));
    put("far/and/deep/second/value.h", define(2));
    CHECK_BUILDS(tree("far/and/deep", compiler), 2, "deep/second/value.h has changed");
    CHECK_HITS(tree("a", compiler), 1);
  }
}

TEST(relative_paths_start_from_the_root) {
  plant("a");
  CompileOptions options;
  options.path = "src/k.c", options.args = {"-Isecond"};
  CHECK_REFUSED(options, STOKER_E_NOT_FOUND, "src/k.c");
  CHECK_OK(stoker_flag_set("COMPILE_ROOT", at("a").c_str()));
  CHECK_BUILDS(options, 1, "");
  fs::rename(at("a"), at("b"));
  options.root = at("b");
  CHECK_HITS(options, 1);

  CompileOptions inline_text = text("#include \"second/value.h\"\n" + USES_VALUE);
  inline_text.root = at("b");
  CHECK_BUILDS(inline_text, 1, "");
  plant("c"), put("c/second/value.h", define(2));
  inline_text.root = at("c");
  CHECK_BUILDS(inline_text, 2, "value.h has changed");
}

TEST(only_the_environment_that_matters_counts) {
  put("one/value.h", define(1)), put("two/value.h", define(2));
  CompileOptions options = text("#include <value.h>\n" + USES_VALUE);
  setenv("CPATH", at("one").c_str(), 1);
  CHECK_BUILDS(options, 1, "");
  setenv("RANK", "7", 1);
  CHECK_HITS(options, 1);
  setenv("CPATH", at("two").c_str(), 1);
  CHECK_BUILDS(options, 2, "CPATH has changed");

  options = text(USES_VALUE);
  options.compiler = script("wrapper", "exec cc $MY_CFLAGS -DVALUE=$BASE+MORE \"$@\"");
  setenv("BASE", "10", 1), setenv("MY_CFLAGS", "-DMORE=1", 1);
  CHECK_BUILDS(options, 11, "");
  setenv("BASE", "20", 1);
  CHECK_BUILDS(options, 21, "BASE has changed");
  setenv("MY_CFLAGS", "-DMORE=2", 1);
  CHECK_BUILDS(options, 22, "MY_CFLAGS has changed");
}

TEST(a_wrappers_files_of_settings_count) {
  put("tools/settings", "BASE=10\n"), put("more", "-DMORE=1");
  CompileOptions options = text(USES_VALUE);
  options.compiler = script("tools/cc", ". \"$(dirname \"$0\")/settings\"\nexec gcc -DVALUE=$BASE+MORE $(cat \"$HERE/more\") \"$@\"");
  CHECK_BUILDS(options, 11, "");
  put("tools/settings", "BASE=20\n");
  CHECK_BUILDS(options, 21, "settings has changed");
  put("more", "-DMORE=2");
  CHECK_BUILDS(options, 22, "more has changed");
}

TEST(a_system_header_is_read_again_after_an_edit_that_keeps_size_and_time) {
  put("system/value.h", define(1));
  setenv("C_INCLUDE_PATH", at("system").c_str(), 1);
  // Only a file that has stood for two seconds is known by its stamp.
  check_sleep_ms(2100);
  CompileOptions options = text("#include <value.h>\n" + USES_VALUE);
  CHECK_BUILDS(options, 1, "");
  edit_unseen_by_stat("system/value.h", define(2));
  check_sleep_ms(2100);
  CHECK_BUILDS(options, 2, "value.h has changed");
}

TEST(the_compiler_behind_one_path_counts_however_it_is_hidden) {
  CompileOptions options = text("#ifdef __clang__\n" + define(100) + "#endif\n" + USES_VALUE);
  script("bin/inner", "exec gcc -DVALUE=1 \"$@\"");
  setenv("PATH", (at("bin") + ":" + getenv("PATH")).c_str(), 1);
  setenv("CC", script("outer", "exec inner \"$@\"").c_str(), 1);
  CHECK_BUILDS(options, 1, "");
  script("bin/inner", "exec gcc -DVALUE=2 \"$@\"");
  CHECK_BUILDS(options, 2, "inner has changed");
  script("outer", "exec clang \"$@\"");
  CHECK_BUILDS(options, 100, "the compiler outer has changed");
  setenv("CC", "gcc -DVALUE=3", 1);
  CHECK_BUILDS(options, 3, "compiler");
  script("bin/as", "PATH=${PATH#*:} exec as \"$@\"");
  CHECK_BUILDS(options, 3, "program as has changed");
  script("bin/ld", "PATH=${PATH#*:} exec ld \"$@\"");
  CHECK_BUILDS(options, 3, "program ld has changed");
}

TEST(a_changed_pass_of_the_compiler_rebuilds) {
  const std::string real = "exec \"$(gcc -print-prog-name=cc1)\" \"$@\" -DVALUE=";
  script("passes/cc1", "unset COMPILER_PATH GCC_EXEC_PREFIX\n" + real + "1");
  CompileOptions options = text(USES_VALUE);
  options.compiler = "gcc", options.args = {"-B" + at("passes")};
  CHECK_BUILDS(options, 1, "");
  script("passes/cc1", "unset COMPILER_PATH GCC_EXEC_PREFIX\n" + real + "2");
  CHECK_BUILDS(options, 2, "cc1 has changed");
}

TEST(headers_that_are_probed_computed_forced_or_next_are_followed) {
  put("k.c", "#if __has_include(<extra.h>)\n#define EXTRA 100\n#else\n#define EXTRA 0\n#endif\n"
             "#define NAME \"named.h\"\n#include NAME\n#include <layer.h>\n"
             "int answer(void) { return EXTRA + NAMED + LAYER + FORCED; }\n");
  put("1/layer.h", "#include_next <layer.h>\n"), put("2/other.h", ""), put("3/layer.h", "#define LAYER 0\n");
  put("3/named.h", "#define NAMED 0\n"), put("3/forced.h", "#define FORCED 0\n");
  CompileOptions options = file("k.c", {"-I" + at("1"), "-I" + at("2"), "-I" + at("3"), "-include", "forced.h"});
  CHECK_BUILDS(options, 0, "");
  put("3/extra.h", "");
  CHECK_BUILDS(options, 100, "extra.h has appeared");
  put("named.h", "#define NAMED 1\n");
  CHECK_BUILDS(options, 101, "named.h has appeared");
  put("2/layer.h", "#define LAYER 2\n");
  CHECK_BUILDS(options, 103, "layer.h has appeared");
  put("1/forced.h", "#define FORCED 4\n");
  CHECK_BUILDS(options, 107, "forced.h has appeared");
  fs::remove(at("3/extra.h"));
  CHECK_EQ(answer(Module(options)), 7);
}

TEST(a_link_that_leads_elsewhere_now_rebuilds) {
  put("1/value.h", define(1)), put("2/value.h", define(2));
  fs::create_symlink("1", at("current"));
  CompileOptions options = text("#include <value.h>\n" + USES_VALUE);
  options.args = {"-isystem", at("current")};
  CHECK_BUILDS(options, 1, "");
  fs::remove(at("current")), fs::create_symlink("2", at("current"));
  CHECK_BUILDS(options, 2, "value.h has changed");
}

static void run(const std::string &commands) { CHECK_EQ(system(script("commands", "cd \"$HERE\"\n" + commands).c_str()), 0); }

TEST(archives_and_response_files_count) {
  auto archive = [](const std::string &folder, int value) {
    put(folder + "/v.c", "int value(void) { return " + std::to_string(value) + "; }");
    run("cd " + folder + " && cc -fPIC -c v.c && ar rcs libv.a v.o");
  };
  archive("late", 1), put("early/nothing", ""), put("options", "-DMORE=0");
  CompileOptions options = text("int value(void); int answer(void) { return value() + MORE; }");
  options.args = {"-L" + at("early"), "-L" + at("late"), "-lv", "@" + at("options")};
  CHECK_BUILDS(options, 1, "");
  archive("late", 2);
  CHECK_BUILDS(options, 2, "libv.a has changed");
  archive("early", 3);
  CHECK_BUILDS(options, 3, "early/libv.a has appeared");
  put("options", "-DMORE=10");
  CHECK_BUILDS(options, 13, "options has changed");
}

TEST(a_new_library_is_seen_however_its_folder_was_named) {
  run("for n in 1 2; do echo \"int value(void) { return $n; }\" >v.c; cc -fPIC -c v.c; ar rcs $n.a v.o; done");
  put("options", "-La -Lb"), put("b/libv.a", contents("1.a"));
  std::vector<CompileOptions> ways(5, text("int value(void); int answer(void) { return value(); }"));
  ways[0].args = {"-Wl,-La", "-Wl,-L,b", "-lv"};
  ways[1].args = {"-lv"}, ways[1].environment = {"LIBRARY_PATH=" + at("a") + ":" + at("b")};
  ways[2].args = {"@options", "-lv"};
  ways[3].args = {"-Xlinker", "--library-path=a", "-Wl,-Lb", "-l:libv.a"};
  ways[4].args = {"-lv"}, ways[4].compiler = script("wrapper", "exec cc -L\"$HERE/a\" -L\"$HERE/b\" \"$@\"");
  for (CompileOptions &options : ways) {
    options.root = check_folder();
    fs::remove_all(at("a"));
    CHECK_BUILDS(options, 1, "");
    put("a/libv.a", contents("2.a"));
    CHECK_BUILDS(options, 2, "a/libv.a has appeared");
  }
}

TEST(a_copy_that_pragma_once_skipped_counts) {
  put("a/h.h", "#pragma once\n#undef VALUE\n" + define(1));
  run("mkdir b; cp -p a/h.h b/h.h");
  put("k.c", "#include \"a/h.h\"\n#include \"b/h.h\"\n" + USES_VALUE);
  CompileOptions options = file("k.c");
  options.compiler = "gcc";
  CHECK_BUILDS(options, 1, "");
  put("b/h.h", "#pragma once\n#undef VALUE\n" + define(2));
  CHECK_BUILDS(options, 2, "b/h.h has changed");
}

TEST(a_precompiled_header_that_appears_is_seen) {
  put("inc/h.h", define(1)), put("first/nothing", ""), put("other.h", define(2));
  put("k.c", "#if 0\n#include <stddef.h>\n#endif\n#include \"h.h\"\n" + USES_VALUE);
  put("named.c", "#define NAME <h.h>\n#include NAME\n" + USES_VALUE), put("forced.c", USES_VALUE);
  run("gcc -O2 -fPIC other.h -o made");
  for (CompileOptions options : {file("k.c"), file("named.c"), file("forced.c", {"-include", "h.h"})}) {
    options.compiler = "gcc";
    options.args.insert(options.args.end(), {"-I" + at("first"), "-I" + at("inc")});
    CHECK_BUILDS(options, 1, "");
    for (const char *place : {"inc/h.h.gch", "first/h.h.gch"}) {
      fs::rename(at("made"), at(place));
      CHECK_EQ(answer(Module(options)), 2);
      fs::rename(at(place), at("made"));
    }
  }
}

TEST(what_cannot_be_known_is_built_every_time) {
  put("pre/value.h", define(1)), put("other.c", "int other;");
  run("gcc -O2 -fPIC pre/value.h");
  CompileOptions dated = text("const char *when = __TIME__;" "\n" + define(1) + USES_VALUE);
  CompileOptions precompiled = text("#include <value.h>\n" + USES_VALUE), two_sources = text(define(1) + USES_VALUE);
  precompiled.args = {"-I" + at("pre")}, two_sources.args = {at("other.c")};
  for (const CompileOptions &options : {dated, precompiled, two_sources}) {
    CHECK_EQ(answer(Module(options)), 1);
    CHECK_CONTAINS(Module(options).describe().c_str(), "it cannot be cached");
  }
}

TEST(an_input_that_changes_during_the_build_gives_no_stale_result) {
  // Each change comes just after the compiler has read the old text.
  for (std::string changed : {"inc/value.h", "k.c", "value.h"}) {
    put("k.c", "#include \"value.h\"\n" + USES_VALUE), put("inc/value.h", define(1)), fs::remove(at("value.h"));
    put("new", changed == "k.c" ? define(2) + USES_VALUE : define(2));
    CompileOptions options = file("k.c", {"-I" + at("inc")});
    options.compiler = script("wrapper", "cc \"$@\"\n[ ! -e \"$HERE/new\" ] || mv \"$HERE/new\" \"$HERE/" + changed + "\"");
    CHECK_BUILDS(options, 2, "");
  }
  CompileOptions restless = file("k.c");
  restless.compiler = script("wrapper", "cc \"$@\"\necho >>\"$HERE/value.h\"");
  CHECK_REFUSED(restless, STOKER_E_COMPILE, "changed during each");
}

TEST(an_edit_that_is_undone_before_the_build_ends_is_seen) {
  put("k.c", "#include \"value.h\"\n" + USES_VALUE), put("value.h", define(1)), put("old", define(1)), put("new", define(2));
  CompileOptions options = file("k.c");
  options.compiler = script("wrapper", "cd \"$HERE\"\n[ -e new ] || exec cc \"$@\"\ncat new >value.h; rm new; cc \"$@\"; cat old >value.h");
  CHECK_BUILDS(options, 1, "");
}

TEST(in_memory_headers_are_part_of_the_key_and_come_first) {
  put("inc/my/value.h", define(9));
  put("my/outer.h", "#error the root's file was taken\n");
  CompileOptions options = text("#include \"my/outer.h\"\n" + USES_VALUE);
  options.root = check_folder();
  options.args = {"-I" + at("inc")};
  options.headers = {{"my/outer.h", "#include <my/value.h>\n"}, {"my/value.h", define(1)}};
  CHECK_BUILDS(options, 1, "");
  options.headers["my/value.h"] = define(2);
  CHECK_BUILDS(options, 2, "in-memory headers changed");
  options.headers.erase("my/value.h");
  CHECK_BUILDS(options, 9, "");
  put("inc/my/value.h", define(8));
  CHECK_BUILDS(options, 8, "value.h has changed");
}

TEST(a_hit_starts_no_process_and_no_thread) {
  NOT_UNDER(CHECK_ASAN, "the leak checker starts a thread");
  plant("a");
  finish(start([] { Module{tree("a")}; }));
  sock_filter program[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  };
  sock_fprog filter = {std::size(program), program};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  CHECK_HITS(tree("a"), 1);
}

TEST(the_prebuilt_mode_checks_what_is_present_and_never_builds) {
  plant("a");
  CompileOptions options = tree("a", wrapper());
  options.root = at("a"), options.flags = STOKER_COMPILE_PREBUILT;
  CHECK_REFUSED(options, STOKER_E_NOT_FOUND, "never builds");
  options.flags = 0;
  CHECK_BUILDS(options, 1, "");
  stoker::Cache().export_bundle(at("bundle"));

  stoker::Cache shipped("bundle:" + at("bundle") + "?fail_on_miss");
  fs::rename(at("a"), at("image")), fs::remove(at("wrapper"));
  options = tree("image", "no-such-compiler");
  options.root = at("image"), options.cache = shipped.get();
  CHECK_HITS(options, 1);
  put("image/second/value.h", define(2));
  CHECK_REFUSED(options, STOKER_E_NOT_FOUND, "value.h has changed");
  fs::remove_all(at("image/second"));
  CHECK_HITS(options, 1);
  put("image/src/k.c", "changed");
  CHECK_REFUSED(options, STOKER_E_NOT_FOUND, "the source changed");
  fs::remove_all(at("image/src"));
  CHECK_HITS(options, 1);
  options.path = at("image/other/k.c");
  CHECK_REFUSED(options, STOKER_E_NOT_FOUND, "absent");
  CHECK_EQ(lines("runs"), 1);
}

TEST(the_prebuilt_mode_does_not_guess_between_builds) {
  plant("a");
  CHECK_BUILDS(tree("a"), 1, "");
  put("a/second/value.h", define(2));
  CHECK_BUILDS(tree("a"), 2, "");
  CHECK_OK(stoker_flag_set("COMPILE_PREBUILT", "on"));
  CHECK_HITS(tree("a"), 2);
  fs::remove(at("a/second/value.h"));
  CHECK_REFUSED(tree("a"), STOKER_E_NOT_FOUND, "2 builds fit");
}

TEST(the_log_says_which_part_of_the_key_changed) {
  log_to_file();
  CompileOptions options = text(USES_VALUE);
  for (const char *value : {"-DVALUE=1", "-DVALUE=2"}) options.args = {value}, Module{options};
  CHECK_EQ(logged("the arguments changed from [\"-DVALUE=1\"] to [\"-DVALUE=2\"]"), 1);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
