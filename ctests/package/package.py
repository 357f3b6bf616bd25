"""Tests of the installed package. `Install` makes the moved PREFIX that the other groups use."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
HOST = Path(__file__).resolve().parent / "host"
PREFIX = Path(os.environ["PREFIX"])
SHARED = PREFIX / "lib/libstoker.so.1"
STATIC = PREFIX / "lib/libstoker.a"
CC, CXX = os.environ["TEST_CC"], os.environ["TEST_CXX"]
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only")


def run(*command: str | Path, given: str = "", **environment: str) -> str:
    # The make that started the tests would pass its own variables and jobs on.
    variables = {**os.environ, "MAKEFLAGS": "", "LC_ALL": "C", **environment}
    done = subprocess.run(command, input=given, env=variables, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(
            f"{shlex.join(map(str, command))} ended with {done.returncode}\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def symbols(*arguments: str | Path) -> set[str]:
    lines = run("nm", "--defined-only", "--extern-only", *arguments).splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def dynamic(binary: Path, tag: str) -> list[str]:
    return re.findall(rf"\({tag}\) +(?:[^\[\n]*\[)?([^\]\n]*)", run("readelf", "--dynamic", binary))


def version() -> str:
    return SHARED.resolve().name.removeprefix("libstoker.so.")


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="stoker package "))
        self.addCleanup(shutil.rmtree, self.folder)

    def assert_host_works(self, program: Path, *, shared: bool) -> None:
        self.assertEqual(run(program), "linked\n")
        self.assertEqual("libstoker.so.1" in dynamic(program, "NEEDED"), shared)

    def configure_host(self, *options: str) -> None:
        run("cmake", "-S", HOST, "-B", self.folder, *options)

    def assert_hosts_build_and_work(self) -> None:
        run("cmake", "--build", self.folder)
        self.assert_host_works(self.folder / "with_shared", shared=True)
        self.assert_host_works(self.folder / "with_static", shared=False)
        self.assertIn("NODELETE", str(dynamic(self.folder / "libmodule.so", "FLAGS_1")))


class Install(Case):
    def test_destdir_and_prefix_may_hold_any_text_and_the_package_remembers_neither(self) -> None:
        destination, prefix = self.folder / "dest dir", "/opt/it's a $PREFIX"
        if os.environ["PROFILE"] == "release":
            built = (CHECKOUT / "target/release/libstoker.so").stat().st_mtime_ns
            run("make", "-C", CHECKOUT, "install", f"DESTDIR={destination}", f"PREFIX={prefix}")
            again = (CHECKOUT / "target/release/libstoker.so").stat().st_mtime_ns
            self.assertEqual(again, built, "a variable in the tests' environment made Cargo build the library again")
        else:
            run(CHECKOUT / "scripts/install", CHECKOUT / "target/debug", f"{destination}{prefix}")
        shutil.rmtree(PREFIX, ignore_errors=True)
        shutil.move(f"{destination}{prefix}", PREFIX)
        self.assertEqual([path for path in destination.rglob("*") if not path.is_dir()], [])
        for path in PREFIX.rglob("*"):
            self.assertEqual(path.stat().st_mode & 0o006, 0o004, f"others must read, and not write, {path}")
            if path.suffix in (".cmake", ".pc"):
                for place in (str(CHECKOUT), str(destination), prefix):
                    self.assertNotIn(place, path.read_text())


class Library(Case):
    def test_the_soname_and_the_link_name_lead_to_the_versioned_file(self) -> None:
        self.assertEqual(dynamic(SHARED, "SONAME"), ["libstoker.so.1"])
        self.assertEqual((PREFIX / "lib/libstoker.so").readlink(), Path("libstoker.so.1"))
        self.assertRegex(str(SHARED.readlink()), r"^libstoker\.so\.1\.\d+\.\d+$")

    def test_both_libraries_export_exactly_the_functions_of_the_header(self) -> None:
        header = run(CC, "-E", "-P", PREFIX / "include/stoker.h")
        declared = set(re.findall(r"\b(stoker_\w+)\((?!\*)", header))
        self.assertIn("stoker_version", declared)
        self.assertEqual(symbols("--dynamic", SHARED), declared)
        self.assertEqual(symbols(STATIC), declared)

    def test_it_needs_only_the_c_runtime_and_names_no_folder(self) -> None:
        for needed in dynamic(SHARED, "NEEDED"):
            self.assertRegex(needed, r"^(lib(c|m|dl|rt|pthread|util|gcc_s)\.so|ld-linux)")
        self.assertEqual(dynamic(SHARED, "RUNPATH") + dynamic(SHARED, "RPATH"), [])

    def test_it_is_never_unloaded(self) -> None:
        self.assertIn("NODELETE", str(dynamic(SHARED, "FLAGS_1")))

    def test_it_needs_no_static_tls_which_a_late_dlopen_may_not_get(self) -> None:
        self.assertNotIn("STATIC_TLS", str(dynamic(SHARED, "FLAGS")))
        self.assertNotRegex(run("readelf", "--relocs", "--wide", SHARED), "TPOFF(?<!DTPOFF)|TLS_TPREL")

    def test_the_archive_links_beside_another_rust_archive_in_either_order(self) -> None:
        other, program = self.folder / "libother.a", self.folder / "host"
        # With link-time optimisation the standard library is in one object, so no linker can leave it out.
        run("rustc", "--edition=2024", "--crate-type=staticlib", "-Clto", HOST / "other.rs", "-o", other)
        for archives in ((STATIC, other), (other, STATIC)):
            options = ("-DWITH_OTHER_RUST", f"-I{PREFIX}/include", "-o", program)
            run(CC, *options, HOST / "host.c", *archives, "-lpthread", "-ldl", "-lm", "-lrt", "-lutil")
            self.assert_host_works(program, shared=False)


class Headers(Case):
    def compile(self, header: Path, compiler: str, language: str, standard: str) -> None:
        twice = f"#include <{header.relative_to(PREFIX / 'include')}>\n" * 2
        with self.subTest(header=header.name, standard=standard):
            run(compiler, *STRICT, f"-I{PREFIX}/include", f"-std={standard}", "-x", language, "-", given=twice)

    def test_each_c_header_is_clean_as_c99_and_as_cpp17(self) -> None:
        for header in {PREFIX / "include/stoker.h", *PREFIX.glob("include/**/*.h")}:
            self.compile(header, CC, "c", "c99")
            self.compile(header, CXX, "c++", "c++17")

    def test_each_cpp_header_is_clean_on_its_own(self) -> None:
        for header in PREFIX.glob("include/**/*.hpp"):
            self.compile(header, CXX, "c++", "c++17")
        self.compile(PREFIX / "include/stoker.hpp", CXX, "c++", "c++20")

    def test_the_wrapper_refuses_what_would_dangle_or_cut_a_key_short(self) -> None:
        program = """
            #include <stoker.hpp>
            using namespace stoker;
            template <class Right, class Wrong, class Use>
            constexpr bool only(Use) { return std::is_invocable_v<Use, Right> && !std::is_invocable_v<Use, Wrong>; }
            #define CALL(...) [](auto &&it) -> decltype(void(std::forward<decltype(it)>(it).__VA_ARGS__)) {}
            void check() {
              static_assert(only<Module &, Module>(CALL(template symbol<int()>("f"))));
              static_assert(only<Tensor &, Tensor>(CALL(value())) && only<Tensor &, Tensor>(CALL(value(forever))));
              static_assert(only<Tensor &, Tensor>(CALL(data())) && only<Tensor &, Tensor>(CALL(data({}, forever))));
              static_assert(std::is_same_v<decltype(Module().image()), std::string>);
              static_assert(std::is_convertible_v<const char (&)[4], ByteView>);
              static_assert(!std::is_convertible_v<char (&)[4], ByteView>);
            }
        """
        run(CXX, *STRICT, f"-I{PREFIX}/include", "-std=c++17", "-x", "c++", "-", given=program)

    def test_the_compiler_warns_of_an_ignored_result_that_tells_of_a_loss(self) -> None:
        ignored = [
            "Producer().push({}, 0, forever)",
            "Producer().reserve()",
            "Consumer().front()",
            "check(STOKER_TIMEOUT)",
            "Channel().sync()",
            "Stream().done()",
            "Group().join()",
            'Group().get("key")',
            'Group().broadcast("data")',
            'Cache().get_or_compute("category", "key", [] { return std::string(); })',
            "Watch().wait()",
            "Runner().call({})",
            "tune({})",
            "Module::compile({}, forever)",
            "tensor.value(forever)",
            "tensor.data({}, forever)",
            "tensor.to_dlpack()",
            "Buckets().data(0, {}, forever)",
        ]
        opening = ["#include <stoker.hpp>", "using namespace stoker;", "void ignore(Tensor &tensor) {"]
        program = "\n".join([*opening, *(f"{call};" for call in ignored), "}"])
        with self.assertRaises(AssertionError) as refusal:
            run(CXX, *STRICT, f"-I{PREFIX}/include", "-std=c++17", "-x", "c++", "-", given=program)
        warned = re.findall(r"<stdin>:(\d+):\d+: error: ignoring", str(refusal.exception))
        self.assertEqual([program.splitlines()[int(line) - 1][:-1] for line in warned], ignored)


class FindPackage(Case):
    def test_both_targets_work(self) -> None:
        self.configure_host(f"-DCMAKE_PREFIX_PATH={PREFIX}", "-DVERSION=1")
        self.assert_hosts_build_and_work()
        self.assertIn(str(SHARED), run("ldd", self.folder / "with_shared"))

    def test_only_a_version_that_this_one_serves_is_accepted(self) -> None:
        for served in ("1.0", f"{version()};EXACT", "1...<2"):
            self.configure_host(f"-DCMAKE_PREFIX_PATH={PREFIX}", f"-DVERSION={served}")
        for refused in ("0.9", "1.999", "2"):
            with self.assertRaisesRegex(AssertionError, r"compatible\s+with\s+requested\s+version"):
                self.configure_host(f"-DCMAKE_PREFIX_PATH={PREFIX}", f"-DVERSION={refused}")


class PkgConfig(Case):
    def ask(self, *arguments: str) -> list[str]:
        return shlex.split(run("pkg-config", *arguments, PKG_CONFIG_PATH=str(PREFIX / "lib/pkgconfig")))

    def build(self, *arguments: str) -> Path:
        flags = self.ask("--cflags", "--libs", *arguments)
        run(CC, HOST / "host.c", *flags, f"-Wl,-rpath,{PREFIX}/lib", "-o", self.folder / "host")
        return self.folder / "host"

    def test_it_gives_the_version(self) -> None:
        self.assertEqual(self.ask("--modversion", "stoker"), [version()])

    def test_stoker_links_the_shared_library(self) -> None:
        self.assert_host_works(self.build("stoker"), shared=True)

    def test_stoker_static_links_the_archive(self) -> None:
        self.assert_host_works(self.build("stoker-static"), shared=False)

    def test_the_static_option_adds_what_the_archive_needs(self) -> None:
        flags = [str(STATIC) if flag == "-lstoker" else flag for flag in self.ask("--static", "--libs", "stoker")]
        run(CC, HOST / "host.c", *self.ask("--cflags", "stoker"), *flags, "-o", self.folder / "host")
        self.assert_host_works(self.folder / "host", shared=False)


class Release(Case):
    def test_no_fault_hook_is_installed(self) -> None:
        mark = b"fault injected at"
        self.assertTrue(mark in (CHECKOUT / "target/faults/libstoker.so.1").read_bytes(), "the mark has changed")
        self.assertEqual([path for path in PREFIX.rglob("*") if path.is_file() and mark in path.read_bytes()], [])

    def test_the_stand_in_driver_is_not_installed(self) -> None:
        self.assertEqual(list(PREFIX.rglob("libcuda*")), [])

    def test_add_subdirectory_gives_both_targets_and_installs_on_request(self) -> None:
        # Sharing Cargo's folder spares a second build of the library.
        self.configure_host(
            f"-DSOURCE={CHECKOUT}", f"-DSTOKER_CARGO_TARGET_DIR={CHECKOUT}/target", "-DSTOKER_INSTALL=ON"
        )
        self.assert_hosts_build_and_work()
        installed = self.folder / "installed"
        run("cmake", "--install", self.folder, "--prefix", installed)
        listing = [{path.relative_to(root) for path in root.rglob("*")} for root in (installed, PREFIX)]
        self.assertEqual(*listing)


if __name__ == "__main__":
    unittest.main()
