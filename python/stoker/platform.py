"""The machine, this build, and shared libraries."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from . import _abi as abi
from ._calls import Text, as_path, call, encode, fields, sized
from ._handle import read_text

if TYPE_CHECKING:
    from pathlib import Path

__all__ = ["compare_versions", "describe", "find_library", "preload_library"]

_FEATURES = {name.removeprefix("CPU_").lower(): bit for name, bit in vars(abi).items() if name.startswith("CPU_")}


def describe() -> dict[str, Any]:
    """The members of `stoker_platform`, with the processor's features as lists of names such as `"avx2"`."""
    found = sized(abi.platform_t)
    call(abi.platform_get, found)
    members = fields(found)
    for member in ("cpu_features", "build_cpu_features"):
        members[member] = [name for name, bit in _FEATURES.items() if members[member] & bit]
    return members


def compare_versions(a: str, b: str) -> int:
    """-1, 0 or 1 as `a` is older than, the same as or newer than `b`. Any text is a version."""
    order = ctypes.c_int32()
    call(abi.version_compare, encode(a), encode(b), order)
    return order.value


def find_library(name: Text, *, needed_by: Text | None = None) -> Path:
    """The file that `preload_library` would take, or where a dependency of `needed_by` resolves. Nothing is loaded."""
    return as_path(read_text(lambda text, hold: call(abi.library_find, encode(name), encode(needed_by), text, hold)))


def preload_library(name: Text) -> None:
    """Loads a shared library for good, or says which dependency or symbol it lacks."""
    call(abi.library_preload, encode(name))
