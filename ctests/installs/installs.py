"""The ways to take Stoker, each outside the checkout and each running the main job."""

from __future__ import annotations

import json
import shlex
import shutil
import unittest
import venv
import zipfile
from pathlib import Path

from package import CC, CHECKOUT, CXX, HOST, PREFIX, SHARED, Case, dynamic, run

EXAMPLES = CHECKOUT / "examples"
LICENCES = {"LICENSE-APACHE", "LICENSE-MIT", "THIRD-PARTY-NOTICES"}
# A clone's library has to be built again. These builds share their dependencies, and leave optimising out.
CARGO_FOLDER = CHECKOUT / "target/installs"
QUICK_CARGO = {"CARGO_TARGET_DIR": str(CARGO_FOLDER), "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}


class Job(Case):
    def assert_main_job_works(self, *command: str | Path) -> None:
        """From elsewhere, with a cache of its own, and with nothing of the checkout's on any search path."""
        elsewhere = ("env", "-u", "PYTHONPATH", "-C", self.folder, f"STOKER_CACHE={self.folder}/cache")
        first, second = (run(*elsewhere, *command, CHECKOUT / "examples/data/digits") for _ in range(2))
        self.assertRegex(first, "(?s)model: built.*accuracy: 306/360")
        self.assertNotIn("model: built", second)
        self.assertIn("accuracy: 306/360", second)
        shutil.rmtree(self.folder / "cache")

    def git_url(self) -> str:
        """A repository with the checkout's present files, less those that git ignores."""
        repository = self.folder / "repository"
        # The copies get new times, so that Cargo cannot take an earlier snapshot's build for theirs.
        shutil.copytree(CHECKOUT, repository, True, shutil.ignore_patterns("target", ".git", "shared"), shutil.copy)
        git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
        run(*git, "init", "--initial-branch=main")
        run(*git, "add", "--all")
        run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=snapshot")
        return repository.as_uri()


class Dlopen(Case):
    def test_c_loads_and_unloads_it_2000_times_from_short_lived_threads(self) -> None:
        options = ("-Wall", "-Wextra", "-Werror", f"-I{PREFIX}/include", "-pthread", "-ldl")
        run(CC, EXAMPLES / "dlopen/host.c", *options, "-o", self.folder / "host")
        self.assertEqual(run(self.folder / "host", SHARED), f"2000 rounds, sum {2 * sum(range(2000))}\n")

    def test_each_goroutine_reads_its_own_last_error(self) -> None:
        source = EXAMPLES / "dlopen/go/main.go"
        variables = {"C_INCLUDE_PATH": f"{PREFIX}/include", "CGO_ENABLED": "1", "GOCACHE": f"{CHECKOUT}/target/go"}
        self.assertEqual(run("gofmt", "-l", source), "")
        run("go", "build", "-o", self.folder / "host", source, **variables)
        output = run(self.folder / "host", SHARED, GOMAXPROCS="4")
        self.assertEqual(output, "64 goroutines each read their own 100 values and errors\n")


class Dist(Job):
    def test_the_archive_works_wherever_it_is_unpacked(self) -> None:
        archive = CHECKOUT / run("make", "--silent", "-C", CHECKOUT, "dist").strip()
        run("tar", "-xf", archive, "-C", self.folder)
        prefix = (self.folder / archive.name.removesuffix(".tar.gz")).rename(self.folder / "moved")
        self.assertIn('"opencl"', run(prefix / "bin/stoker", "doctor", "--json"))
        self.assertEqual({path.name for path in (prefix / "share/doc/stoker").iterdir()}, LICENCES)

        with self.subTest("find_package"):
            run("cmake", "-S", EXAMPLES, "-B", self.folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
            run("cmake", "--build", self.folder / "build", "--target", "feed")
            self.assertIn(str(prefix), run("ldd", self.folder / "build/feed"))
            self.assert_main_job_works(self.folder / "build/feed")

        def flags(*arguments: str) -> list[str]:
            return shlex.split(run("pkg-config", *arguments, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"))

        compiled, feed, other = (self.folder / name for name in ("feed.o", "feed", "libother.a"))
        run(CXX, "-std=c++17", "-c", EXAMPLES / "feed.cpp", *flags("--cflags", "stoker"), "-o", compiled)
        with self.subTest("pkg-config"):
            run(CXX, compiled, *flags("--libs", "stoker"), f"-Wl,-rpath,{prefix}/lib", "-pthread", "-o", feed)
            self.assert_main_job_works(feed)
        with self.subTest("static, beside another Rust archive"):
            run("rustc", "--edition=2024", "--crate-type=staticlib", HOST / "other.rs", "-o", other)
            run(CXX, compiled, "-Wl,-u,other_catches_a_panic", other, *flags("--libs", "stoker-static"), "-o", feed)
            self.assert_main_job_works(feed)


class Pip(Job):
    PIP = (CHECKOUT / "target/tools/python/bin/python", "-m", "pip")

    def assert_installs_and_works(self, what: str | Path, **variables: str) -> None:
        venv.create(self.folder / "venv", symlinks=True)
        python = self.folder / "venv/bin/python"
        run(*self.PIP, "--python", python, "install", "--no-cache-dir", what, **variables)
        installed = json.loads(run(*self.PIP, "--python", python, "list", "--format=json"))
        self.assertEqual({package["name"] for package in installed}, {"numpy", "stoker"})
        self.assert_main_job_works(python, EXAMPLES / "feed_loader.py")
        facts = "import stoker, importlib.resources as r; "
        facts += "print(stoker.devices.count('opencl') > 0, r.files(stoker).joinpath('py.typed').is_file())"
        self.assertEqual(run(python, "-I", "-c", facts), "True True\n")

    def test_the_wheel(self) -> None:
        run(*self.PIP, "wheel", "--no-deps", "--wheel-dir", self.folder, CHECKOUT)
        (wheel,) = self.folder.glob("stoker-*-cp310-abi3-linux_*.whl")
        names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
        self.assertLessEqual({*LICENCES, "_native.abi3.so", "_native.pyi"}, names)
        self.assert_installs_and_works(wheel)

    def test_the_source_archive_has_every_crate_and_nothing_built(self) -> None:
        tools = self.folder / "tools"
        run(*self.PIP, "install", "--target", tools, "hatchling")
        build = (self.PIP[0], "-m", "hatchling", "build", "--target=sdist", "--directory", self.folder)
        run("env", "-C", CHECKOUT, *build, PYTHONPATH=str(tools))
        (archive,) = self.folder.glob("stoker-*.tar.gz")
        run("tar", "-xf", archive, "-C", self.folder)
        source = archive.with_name(archive.name.removesuffix(".tar.gz"))
        run("cargo", "metadata", "--locked", "--format-version=1", "--manifest-path", source / "Cargo.toml")
        for folder in ("src", "python/extension"):
            self.assertEqual(run("diff", "--recursive", CHECKOUT / folder, source / folder), "")
        self.assertTrue((source / "python/hatch_build.py").is_file())
        self.assertEqual(list(source.rglob("*.so")), [])

    def test_a_git_url(self) -> None:
        self.assert_installs_and_works(f"git+{self.git_url()}", **QUICK_CARGO)


class FetchContent(Job):
    def test_a_git_url(self) -> None:
        options = (
            f"-DURL={self.git_url()}",
            f"-DFEED={EXAMPLES}/feed.cpp",
            f"-DSTOKER_CARGO_TARGET_DIR={CARGO_FOLDER}",
        )
        run("cmake", "-S", Path(__file__).parent / "fetch", "-B", self.folder / "build", *options)
        run("cmake", "--build", self.folder / "build", **QUICK_CARGO)
        self.assert_main_job_works(self.folder / "build/feed")


class Cargo(Job):
    def test_the_crate_is_a_dependency_and_the_installed_command_reads_its_cache(self) -> None:
        self.git_url()
        source, host = self.folder / "repository", self.folder / "host"
        (host / "src").mkdir(parents=True)
        shutil.copy(EXAMPLES / "feed_crate.rs", host / "src/main.rs")
        shutil.copy(source / "Cargo.lock", host)
        (host / "src/lib.rs").write_text("pub use stoker::Error;")
        (host / "Cargo.toml").write_text(
            '[package]\nname = "host"\nedition = "2024"\n[lib]\ncrate-type = ["cdylib"]\n'
            '[dependencies]\nblake3 = "1"\nstoker-rt = { path = "../repository", default-features = false }\n'
        )
        run("cargo", "build", "--release", "--manifest-path", host / "Cargo.toml", **QUICK_CARGO)
        self.assert_main_job_works(CARGO_FOLDER / "release/host")
        self.assertEqual(dynamic(CARGO_FOLDER / "release/libhost.so", "SONAME"), [], "it would pass for libstoker")

        run("cargo", "install", "--locked", "--path", source, "--root", self.folder, **QUICK_CARGO)
        run(CARGO_FOLDER / "release/host", CHECKOUT / "examples/data/digits", STOKER_CACHE=f"{self.folder}/cache")
        listing = run(self.folder / "bin/stoker", "cache", "list", STOKER_CACHE=f"{self.folder}/cache")
        self.assertIn("feed_crate/class-means-1", listing)


if __name__ == "__main__":
    unittest.main()
