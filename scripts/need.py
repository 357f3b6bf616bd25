#!/usr/bin/env python3
"""Provides the tools that the Makefile names: `scripts/need.py cmake redis-server`.

What the machine lacks goes under target/tools, where `scripts/with-tools` finds it. Only root installs anything
outside that folder. To add a tool, add a line to TOOLS.
"""

from __future__ import annotations

import fcntl
import re
import shlex
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import debian
from paths import CHECKOUT, FOLDER, MODELS, WITH_TOOLS, MissingToolError, link

Probe = Callable[[], bool]


class Tool(Protocol):
    def provide(self) -> None: ...


def output(*command: str, given: str = "") -> str | None:
    """What the command prints with the fetched tools on the path, or None if it fails."""
    done = subprocess.run([WITH_TOOLS, *command], input=given, capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else None


def runs(*command: str) -> Probe:
    return lambda: output(*command) is not None


def header(name: str) -> Probe:
    preprocess = '${CXX:-c++} -isystem "$0" -std=c++17 -x c++ -E -'
    test = f"#if !__has_include(<{name}>)\n#error\n#endif\n"
    return lambda: output("sh", "-c", preprocess, str(debian.ROOT / "usr/include"), given=test) is not None


def file(pattern: str) -> Probe:
    return lambda: any(any(root.glob(pattern)) for root in (Path("/"), debian.ROOT))


def recent_cmake() -> bool:
    version = re.search(r"(\d+)\.(\d+)", output("cmake", "--version") or "")
    return version is not None and (int(version[1]), int(version[2])) >= (3, 22)


def pip() -> list[str]:
    """The command that runs pip, which distributions often leave out of Python. Its wheel runs as it is."""
    if output(sys.executable, "-m", "pip", "--version"):
        return [sys.executable, "-m", "pip"]
    bundled = Path(shutil.__file__).parent / "ensurepip/_bundled"
    unpacked = debian.ROOT / "usr/share/python-wheels"
    folder = bundled if any(bundled.glob("pip-*.whl")) else unpacked
    if not any(folder.glob("pip-*.whl")):
        debian.unpack(["python3-pip-whl"])
    return [sys.executable, str(next(folder.glob("pip-*.whl")) / "pip")]


def pip_install(folder: Path, *requirements: str) -> None:
    options = ["--quiet", "--no-compile", "--only-binary=:all:", "--target", str(folder)]
    subprocess.run([WITH_TOOLS, "PIP_ROOT_USER_ACTION=ignore", *pip(), "install", *options, *requirements], check=True)


def conda_create(folder: Path, *arguments: str) -> bool:
    """Makes an environment from conda-forge, or returns False if the machine has no client for that."""
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda:
        print(f"fetching {' '.join(arguments)} from conda-forge", flush=True)
        options = ["--yes", "--quiet", "--prefix", str(folder), "--override-channels", "--channel", "conda-forge"]
        subprocess.run([conda, "create", *options, *arguments], check=True)
    return conda is not None


@dataclass
class Wheel:
    """A pinned package from PyPI. It is used in preference to the machine's own unless `present` says otherwise."""

    requirement: str
    links: dict[str, str] = field(default_factory=dict)
    module: str | None = None
    present: Probe = lambda: False

    def provide(self) -> None:
        folder = FOLDER / "pypi" / self.requirement.partition("==")[0]
        # A module's compiled parts suit one Python only.
        wanted = f"{self.requirement} {sys.executable if self.module else ''}"
        stamp = folder / "installed"
        if stamp.read_text() == wanted if stamp.exists() else self.present():
            return
        print(f"fetching {self.requirement} from PyPI", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        pip_install(folder, self.requirement)
        for name, inside in self.links.items():
            link(FOLDER / name, folder / inside)
        if self.module:
            launcher = FOLDER / "bin" / self.module
            python = shlex.quote(sys.executable)
            launcher.write_text(
                f'#!/bin/sh\nPYTHONPATH="$(dirname "$0")/../pypi/{folder.name}" exec {python} -m {self.module} "$@"\n'
            )
            launcher.chmod(0o755)
        stamp.write_text(wanted)


@dataclass
class Package:
    """Something that the machine may have, else Debian's package of it."""

    name: str
    present: Probe
    # False where installing would start a service, or where only the files are wanted.
    may_install: bool = True

    def provide(self) -> None:
        if self.present():
            return
        if self.may_install and debian.can_install():
            debian.install([self.name])
        else:
            debian.unpack([self.name])
        if not self.present():
            raise MissingToolError(f"Debian's {self.name} was fetched, but does not work from {debian.ROOT}")


@dataclass
class Interpreter:
    """A Python with these packages, in the folder of that name in target/tools.

    conda-forge has a PyTorch for the CPU alone. With no client for that, PyPI's serves, at several times the size.
    """

    name: str
    from_conda: list[str]
    from_pypi: list[str]

    def provide(self) -> None:
        folder, wanted = FOLDER / self.name, " ".join(self.from_conda)
        stamp = folder / "installed"
        if stamp.exists() and stamp.read_text() == wanted:
            return
        shutil.rmtree(folder, ignore_errors=True)
        if not conda_create(folder, *self.from_conda):
            print(f"fetching {' '.join(self.from_pypi)} from PyPI", flush=True)
            venv.create(folder, symlinks=True)
            pip_install(next(folder.glob("lib/python*/site-packages")), *self.from_pypi)
        stamp.write_text(wanted)


@dataclass
class Additions:
    """Packages from PyPI in one of those Pythons."""

    interpreter: Interpreter
    requirements: list[str]

    def provide(self) -> None:
        self.interpreter.provide()
        folder = FOLDER / self.interpreter.name
        stamp, wanted = folder / "added", " ".join(self.requirements)
        if stamp.exists() and stamp.read_text() == wanted:
            return
        print(f"fetching {wanted} from PyPI", flush=True)
        install = ["-m", "pip", "install", "--quiet", "--root-user-action=ignore", "--only-binary=:all:"]
        subprocess.run([folder / "bin/python", *install, *self.requirements], check=True)
        stamp.write_text(wanted)


@dataclass
class Model:
    """A file of a model on Hugging Face, in target/tools/models."""

    name: str
    file: str

    def provide(self) -> None:
        folder = MODELS / self.name
        if (folder / self.file).exists():
            return
        TOOLS["python-peers"].provide()
        print(f"fetching {self.name} from Hugging Face", flush=True)
        fetch = "import sys, huggingface_hub as hub; hub.hf_hub_download(*sys.argv[1:3], local_dir=sys.argv[3])"
        subprocess.run([FOLDER / "python/bin/python", "-c", fetch, self.name, self.file, folder], check=True)


@dataclass
class ZooModel:
    """A model that scripts/zoo.py downloads or exports, with inputs for it, in target/tools/models."""

    name: str

    def provide(self) -> None:
        if (MODELS / self.name / "inputs.safetensors").exists():
            return
        TOOLS["frameworks"].provide()
        print(f"preparing {self.name} from Hugging Face", flush=True)
        subprocess.run([FOLDER / "frameworks/bin/python", "-B", CHECKOUT / "scripts/zoo.py", self.name], check=True)


class OnnxRuntimeHeaders:
    """onnxruntime's wheel has the C library but no headers. An earlier release's suit it, as its API is versioned."""

    def provide(self) -> None:
        folder, package = FOLDER / "onnxruntime", "onnxruntime-cpp=1.24.2=*cpu"
        if not (folder / "include").exists() and not conda_create(folder, "--no-deps", package):
            raise MissingToolError(f"install micromamba, or put onnxruntime's headers in {folder}/include")


class RustSource:
    """The source of this rustc's standard library, as target/tools/rust-library."""

    def provide(self) -> None:
        inside = "lib/rustlib/src/rust/library"
        root = Path((output("rustc", "--print", "sysroot") or "").strip())
        if not (root / inside).exists():
            version = (output("rustc", "--version") or "rustc is-missing").split()[1]
            root = FOLDER / f"rust-src-{version}"
            if not (root / inside).exists() and not conda_create(root, "--no-deps", f"rust-src={version}"):
                raise MissingToolError("run `rustup component add rust-src`")
        link(FOLDER / "rust-library", root / inside)


CMAKE_LINKS = {f"bin/{name}": f"cmake/data/bin/{name}" for name in ("cmake", "ctest")}
LOAD_OPENCL = "import ctypes; ctypes.CDLL('libOpenCL.so.1')"

FOR_TESTS = Interpreter(
    "python",
    ["python=3.12", "pytorch-cpu=2.10", "numpy=2.5", "pytest=9", "pip"],
    ["torch==2.10.*", "numpy==2.*", "pytest==9.*", "pip"],
)
# The frameworks have a Python of their own, so that `make test` shows that Stoker works without them.
FOR_FRAMEWORKS = Interpreter(
    "frameworks",
    [*FOR_TESTS.from_conda, "torchvision=0.25", "pillow=12"],
    [*FOR_TESTS.from_pypi, "torchvision==0.25.*", "pillow==12.*"],
)
# 1.22 is the last onnx that ships its operators' test cases.
ONNX = ["onnx==1.22.0", "onnxruntime==1.32.*"]
FRAMEWORKS = ["lightning==2.6.6", "accelerate==1.16.0", "transformers==5.27.1", "torchdata==0.11.0", "timm==1.0.32"]
ZOO = ["resnet18", "resnet50", "mobilenetv3", "vit", "minilm", "minilm-int8", "whisper-encoder", "distilgpt2", "piper"]

TOOLS: dict[str, Tool] = {
    "cmake": Wheel("cmake==4.5.1", CMAKE_LINKS, present=recent_cmake),
    "ruff": Wheel("ruff==0.17.8", {"bin/ruff": "bin/ruff"}),
    "mypy": Wheel("mypy==2.5.0", module="mypy"),
    "cuda-headers": Wheel("nvidia-cuda-runtime==13.5.76", {"cuda-include": "nvidia/cu13/include"}),
    "nvrtc": Wheel("nvidia-cuda-nvrtc==13.5.79", {"cuda-nvrtc": "nvidia/cu13/lib"}),
    "pytorch": FOR_TESTS,
    "python-peers": Additions(FOR_TESTS, [*ONNX, "safetensors==0.8.*", "huggingface_hub==2.*"]),
    # The benchmarks run in this Python too, so it has their peers.
    "frameworks": Additions(FOR_FRAMEWORKS, [*FRAMEWORKS, "lmdb==3.1.0", *ONNX, "onnxscript==0.7.2"]),
    "minilm": Model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    **{f"zoo/{name}": ZooModel(name) for name in ZOO},
    "onnxruntime-headers": OnnxRuntimeHeaders(),
    "go": Package("golang-go", runs("go", "version")),
    "git": Package("git", runs("git", "--version")),
    "c++": Package("g++", header("vector")),
    "clang": Package("clang", runs("clang", "--version")),
    "llvm-symbolizer": Package("llvm", runs("llvm-symbolizer", "--version")),
    "rust-src": RustSource(),
    "ccache": Package("ccache", runs("ccache", "--version"), may_install=False),
    "pkg-config": Package("pkgconf", runs("pkg-config", "--version")),
    "openssl": Package("openssl", runs("openssl", "version")),
    "redis-server": Package("redis-server", runs("redis-server", "--version"), may_install=False),
    "pocl": Package("pocl-opencl-icd", file("etc/OpenCL/vendors/pocl*.icd")),
    "opencl-loader": Package("ocl-icd-libopencl1", runs(sys.executable, "-c", LOAD_OPENCL)),
    "fashion-mnist": Package("dataset-fashion-mnist", file("usr/share/datasets/fashion-mnist/t10k-images*")),
    "tbb": Package("libtbb-dev", header("tbb/concurrent_queue.h")),
    "concurrentqueue": Package("libconcurrentqueue-dev", header("concurrentqueue/blockingconcurrentqueue.h")),
    "readerwriterqueue": Package("libreaderwriterqueue-dev", header("readerwriterqueue/readerwritercircularbuffer.h")),
    "boost": Package("libboost-dev", header("boost/lockfree/spsc_queue.hpp")),
    "lmdb": Package("liblmdb-dev", header("lmdb.h")),
    # Debian's package of the headers brings openmpi-bin, which has mpirun.
    "openmpi": Package("libopenmpi-dev", runs("sh", "-c", "mpicxx --showme:version && mpirun --version")),
}


def main(names: list[str]) -> None:
    for name in names:
        if name not in TOOLS:
            sys.exit(f"there is no tool called {name}; there are: {', '.join(TOOLS)}")
    (FOLDER / "bin").mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in names:
            try:
                TOOLS[name].provide()
            except (MissingToolError, subprocess.CalledProcessError) as error:
                sys.exit(f"cannot provide {name}: {error}\nInstall it in your system's own way, then run make again.")


if __name__ == "__main__":
    main(sys.argv[1:])
