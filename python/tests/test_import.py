"""Importing the package, and the declarations that it derives from the header."""

from __future__ import annotations

import ast
import ctypes
import graphlib
import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import stoker
from programs import CHECKOUT, finish, run, start
from stoker import _abi as abi

PACKAGE = Path(stoker.__file__).parent
HEADER = CHECKOUT / "include/stoker.h"
EXTENSION = CHECKOUT / "python/extension/src"

NOT_WRAPPED = {
    "tensor_share": "Python's references share a tensor",
    "tensor_channel": "a tensor refers to its Channel",
    "scope_load": "stoker_scope_load_with does the same when it has no options",
    "scope_names": "Python reads the JSON of scope_list",
    "scope_metadata_keys": "Python reads the JSON of scope_list_metadata",
    "log_write": "Python has `logging`",
    "op_revoke": "the package revokes every type at once, at exit",
    "queue_push_borrowed": "nothing could stop Python from changing the array that it lent",
    "queue_memory_size": "a ring in the caller's memory needs a release callback, on the library's threads",
    "queue_take": "the package takes batches mapped, so that a forked child can read them",
    "stream_add_callback": "Python must not run on the library's threads; wait for an Event instead",
    "tensor_put": "stoker_tensor_put_as does the same when it has no options",
}


def compile_c(source: str, output: Path, *options: str | Path) -> None:
    subprocess.run(["cc", "-xc", "-", "-xnone", "-o", output, *options], input=source, text=True, check=True)


def test_every_function_of_the_header_is_used_or_has_its_reason() -> None:
    declared = set(re.findall(r"^\w.*?\bstoker_(\w+)\((?!\*)", HEADER.read_text(), re.MULTILINE))
    sources = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    sources += "".join(path.read_text() for path in EXTENSION.rglob("*.rs"))
    assert declared - set(re.findall(r"(?:abi\.|\bstoker_(?=\w+\())(\w+)", sources)) == set(NOT_WRAPPED)


def test_structs_and_constants_are_as_the_c_compiler_sees_them(tmp_path: Path) -> None:
    values = {f"STOKER_{name}": value for name, value in vars(abi).items() if name.isupper()}
    for name, kind in vars(abi).items():
        if isinstance(kind, type) and issubclass(kind, ctypes.Structure):
            c_name = f"stoker_{name.removesuffix('_t')}"
            values[f"sizeof({c_name})"] = ctypes.sizeof(kind)
            values |= {f"offsetof({c_name}, {field})": getattr(kind, field).offset for field, *_ in kind._fields_}
    assert values["offsetof(stoker_array, dtype)"] == 28
    checks = "".join(f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in values.items())
    compile_c(f'#include "{HEADER}"\n{checks}', tmp_path / "checked.o", "-c")


def test_every_status_has_its_exception_and_every_public_name_exists() -> None:
    public = [getattr(stoker, name) for name in stoker.__all__]
    statuses = {kind.status for kind in public if isinstance(kind, type) and issubclass(kind, stoker.Error)}
    assert statuses == {value for name, value in vars(abi).items() if name.startswith("E_")} | {abi.TIMEOUT, abi.CLOSED}


@pytest.mark.parametrize("path", [PACKAGE / "__init__.py", *PACKAGE.glob("[!_]*.py")], ids=lambda path: path.stem)
def test_a_module_shows_and_defines_no_public_name_beyond_its_list(path: Path) -> None:
    module = stoker if path.stem == "__init__" else importlib.import_module(f"stoker.{path.stem}")
    assert module is stoker or path.stem in stoker.__all__
    assert dir(module) == sorted(module.__all__)
    assert all(hasattr(module, name) for name in module.__all__)
    body = ast.parse(path.read_text()).body
    targets = [target for node in body for target in getattr(node, "targets", [getattr(node, "target", node)])]
    defined = {getattr(target, "name", getattr(target, "id", "_")) for target in targets}
    assert {name for name in defined if not name.startswith("_")} <= set(module.__all__)


def test_importing_prints_nothing_starts_no_thread_and_loads_nothing_slow() -> None:
    output = run("""
        import os, sys, numpy
        threads, modules = os.listdir("/proc/self/task"), set(sys.modules)
        import stoker
        assert os.listdir("/proc/self/task") == threads
        assert not {"torch", "multiprocessing", "subprocess", "socket", "pathlib"} & (set(sys.modules) - modules)
    """)
    assert output == ""


@pytest.fixture
def library(tmp_path: Path) -> Path:
    """Where the library belongs, in a copy of the package that has none."""
    shutil.copytree(PACKAGE, tmp_path / "stoker", ignore=shutil.ignore_patterns("lib"))
    (tmp_path / "stoker/lib").mkdir()
    return tmp_path / "stoker/lib/libstoker.so.1"


def import_error(library: Path) -> str:
    message = finish(start("import stoker", PYTHONPATH=str(library.parents[2])), 1)[1].splitlines()[-1]
    assert message.startswith(f"ImportError: stoker cannot load {library}: ")
    return message


def test_a_missing_dependency_or_version_is_named_with_its_remedy(library: Path, tmp_path: Path) -> None:
    def dependency(version: str) -> Path:
        (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
        options = ("-shared", "-Wl,-soname,libneeded.so.3", f"-Wl,--version-script={tmp_path}/versions")
        compile_c("void needed(void) {}", tmp_path / "libneeded.so.3", *options)
        return tmp_path / "libneeded.so.3"

    user = "void needed(void); void use(void) { needed(); }"
    compile_c(user, library, "-shared", "-fPIC", dependency("NEEDED_2"), f"-Wl,-rpath,{tmp_path}")
    assert "it has no stoker_version, so it is older than this package. Remedy: reinstall" in import_error(library)
    older = dependency("NEEDED_1")
    assert re.search(r"needs NEEDED_2 of \S+libneeded.so.3, .* glibc \d.* Remedy: build", import_error(library))
    older.unlink()
    assert "its dependency libneeded.so.3 is missing. Remedy: install the package that has" in import_error(library)


def test_a_file_that_is_cut_short_or_for_another_processor_is_named(library: Path) -> None:
    compile_c("int data[9999] = {1};", library, "-shared")
    whole = library.read_bytes()
    for content, problem in (
        (whole[: len(whole) // 2], "cut short. Remedy: reinstall"),
        (b"", "cut short"),
        (whole[:18] + b"\xf3\0" + whole[20:], "built for another processor"),
    ):
        library.write_bytes(content)
        assert problem in import_error(library)


def test_a_missing_library_is_named(library: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("LD_LIBRARY_PATH")
    if "libstoker.so.1" in subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=False).stdout:
        pytest.skip("this machine has the library installed, and the package would use that")
    assert "there is no such file, and the system has no other. Remedy" in import_error(library)


@pytest.mark.parametrize("name", ["Kernel", "Module", "Slot", "Tape", "Tensor"])
def test_an_object_that_another_makes_says_where_it_comes_from(name: str) -> None:
    assert name in dir(stoker)
    with pytest.raises(TypeError, match=f"stoker.{name} comes from"):
        getattr(stoker, name)()


def imports_of(path: Path, modules: dict[str, Path]) -> set[str]:
    """The package's modules that a file imports anywhere, including inside functions and for annotations."""
    package, found = ".".join(path.relative_to(PACKAGE.parent).parts[:-1]), set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{base}.{alias.name}") in modules else base for alias in node.names}
    return found & modules.keys()


def test_the_package_has_no_import_cycle() -> None:
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name: imports_of(path, modules | {"stoker._native": PACKAGE}) for name, path in modules.items()}
    extension = "".join(path.read_text() for path in EXTENSION.rglob("*.rs"))
    graph["stoker._native"] = set(re.findall(r'import\("(stoker[\w.]*)"', extension))
    assert {"stoker._abi", "stoker._handle"} <= graph["stoker._channel"] and "stoker._loader.loader" in graph["stoker"]
    # This raises a CycleError that names the modules.
    graphlib.TopologicalSorter(graph).prepare()
