"""What the machine has: its driver, CUDA's libraries and compute-sanitizer."""

from __future__ import annotations

import ctypes
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Version = tuple[int, int]
PROBE_SECONDS = 60


@dataclass(frozen=True)
class Driver:
    cuda: Version
    gpus: list[str]
    is_stand_in: bool


def open_driver() -> Driver:
    """The driver stays open for the whole run, because a GPU with no client is slow to initialise for each case."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"the kit needs NVIDIA's driver: {error}")
    if code := driver.cuInit(0):
        sys.exit(f"the driver does not start: cuInit gave {code}; see what nvidia-smi says")
    version, count, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGetCount(ctypes.byref(count))
    gpus = []
    for ordinal in range(count.value):
        driver.cuDeviceGetName(name, len(name), ordinal)
        gpus.append(name.value.decode())
    return Driver((version.value // 1000, version.value % 1000 // 10), gpus, hasattr(driver, "standin_set"))


def toolkits() -> list[Path]:
    named = [Path(value) for name in ("CUDA_HOME", "CUDA_PATH") if (value := os.environ.get(name))]
    compiler = [Path(found).resolve().parents[1]] if (found := shutil.which("nvcc")) else []
    return [*named, *compiler, *sorted(Path("/usr/local").glob("cuda*"))]


def nvrtc_version(folder: Path) -> Version | None:
    """NVRTC's own file has only the major version in its name. Its library of built-in functions has both."""
    found = (re.search(r"\.so\.(\d+)\.(\d+)", file.name) for file in folder.glob("libnvrtc-builtins.so.*"))
    return max(((int(each[1]), int(each[2])) for each in found if each), default=None)


def library_folders(driver: Version) -> list[Path]:
    """The user's folders, this Python's wheels and then the toolkits, without any whose NVRTC is too new.

    A driver refuses PTX from a later version of CUDA than its own, even a later minor one.
    """
    given = [Path(folder) for folder in os.environ.get("STOKER_LIBRARY_PATH", "").split(os.pathsep) if folder]
    wheels = [folder for site in sys.path for folder in sorted(Path(site).glob("nvidia/*/lib"))]
    folders = dict.fromkeys(each.absolute() for each in [*given, *wheels, *(each / "lib64" for each in toolkits())])
    useful = (each for each in folders if any(each.glob("libnvrtc.so.*")) or any(each.glob("libcublas.so.*")))
    return [folder for folder in useful if (nvrtc_version(folder) or driver) <= driver]


def find_libraries(command: Path, environment: Mapping[str, str], driver: Version) -> dict[str, str | None]:
    """The files of NVRTC and cuBLAS that Stoker will use. An NVRTC that is too new counts as none."""
    try:
        doctor = subprocess.run(
            [command, "doctor", "--json"], env=environment, capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"the kit does not run here: {error}")
    if not doctor.stdout:
        sys.exit(
            f"the kit does not run here; if it needs a newer C library, build it on an older system: {doctor.stderr}"
        )
    libraries = dict(json.loads(doctor.stdout)["libraries"])
    if libraries["nvrtc"] and (nvrtc_version(Path(libraries["nvrtc"]).parent) or driver) > driver:
        libraries["nvrtc"] = None
    return libraries


def nvrtc_remedy(driver: Version) -> str:
    major, minor = driver
    wheel = "nvidia-cuda-nvrtc" if major >= 13 else "nvidia-cuda-nvrtc-cu12"
    return (
        f"no NVRTC of CUDA {major}.{minor} or earlier was found; name its folder in STOKER_LIBRARY_PATH, use a Python"
        f" that has PyTorch for CUDA, or `pip install --target KIT '{wheel}<{major}.{minor + 1}'`"
    )


def find_sanitizer() -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(toolkit / "bin") for toolkit in toolkits())]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def lacks_bytecode(package: str) -> bool:
    """Whether a package has no compiled bytecode, as after an install by uv or with `pip --no-compile`."""
    spec = importlib.util.find_spec(package)
    return bool(spec and spec.cached and not Path(spec.cached).exists())


def describe(driver: Driver) -> dict[str, Any]:
    return {
        "stand_in": driver.is_stand_in,
        "gpus": driver.gpus,
        "cuda": "{}.{}".format(*driver.cuda),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "python": platform.python_version(),
        **{name: package_version(name) for name in ("torch", "onnx")},
    }
