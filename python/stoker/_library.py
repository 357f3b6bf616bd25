"""Loads the shared library, or says why it cannot.

The library's own platform probes are out of reach until it has loaded, so the few that a failure needs are here.
"""

# Importing pathlib would add a fifth to the time that this package takes to import.
# ruff: noqa: PTH110, PTH118, PTH120, PTH123

from __future__ import annotations

import ctypes
import os
import re
import struct
from typing import Any

_NAME = "libstoker.so.1"
_BUNDLED = os.path.join(os.path.dirname(__file__), "lib", _NAME)
_REINSTALL = "reinstall the package, with `pip install --force-reinstall`"
_REBUILD = "build the package on this machine, with `pip install` of its source or its git URL"
_MACHINES = {62: "x86_64", 183: "aarch64"}


def _failure(file: str, problem: str, remedy: str) -> ImportError:
    return ImportError(f"stoker cannot load {file}: {problem}. Remedy: {remedy}.", name="stoker", path=file)


def _check_file() -> None:
    """The dynamic loader dies of SIGBUS on a truncated file, and reports one for another processor as missing."""
    try:
        with open(_BUNDLED, "rb") as file:
            header, size = file.read(64), file.seek(0, os.SEEK_END)
    except OSError as error:
        raise _failure(_BUNDLED, str(error.strerror), f"make it readable, or {_REINSTALL}") from None
    magic, machine, sections_at, section_size, sections = struct.unpack("<4s14xH20xQ10xHH2x", header.ljust(64, b"\0"))
    if magic != b"\x7fELF" or size < max(64, sections_at + section_size * sections):
        raise _failure(_BUNDLED, "the file is damaged or cut short", _REINSTALL)
    built_for, here = _MACHINES.get(machine, "another processor"), os.uname().machine
    if built_for != here:
        raise _failure(_BUNDLED, f"it was built for {built_for}, and this machine is {here}", _REBUILD)


def _libc() -> str:
    try:
        return str(os.confstr("CS_GNU_LIBC_VERSION"))
    except (ValueError, OSError):
        return "a C library other than glibc"


def _explain(file: str, reason: str) -> ImportError:
    if found := re.search(r"(\S+): version `(\S+)' not found", reason):
        return _failure(file, f"it needs {found[2]} of {found[1]}, and this machine has {_libc()}", _REBUILD)
    if found := re.match(r"(\S+): cannot open shared object|Error loading shared library (\S+):", reason):
        missing = found[1] or found[2]
        if missing == _NAME:
            remedy = f"{_REINSTALL}, or add the folder of an installed {_NAME} to LD_LIBRARY_PATH"
            return _failure(_BUNDLED, "there is no such file, and the system has no other", remedy)
        remedy = f"install the package that has {missing}, or add its folder to LD_LIBRARY_PATH"
        return _failure(file, f"its dependency {missing} is missing", remedy)
    if "failed to map segment" in reason:
        return _failure(file, reason, "install it on a file system that is not mounted noexec, or raise `ulimit -v`")
    return _failure(file, f"{reason} (this machine has {_libc()})", _REBUILD)


def _load() -> tuple[str, ctypes.CDLL]:
    file = _NAME
    if os.path.exists(_BUNDLED):
        _check_file()
        file = _BUNDLED
    try:
        return file, ctypes.CDLL(file)
    except OSError as error:
        raise _explain(file, str(error)) from None


_file, _library = _load()
DLOPEN_HANDLE = _library._handle
"""The extension module finds the library's functions through this."""


def function(name: str, result: Any, *parameters: Any) -> Any:
    """One of the library's functions. Calling it releases the GIL."""
    try:
        found = _library[name]
    except AttributeError:
        raise _failure(_file, f"it has no {name}, so it is older than this package", _REINSTALL) from None
    found.restype, found.argtypes = result, parameters
    return found
