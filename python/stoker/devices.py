"""Devices by name: `cpu0`, `gpu1`, `cuda:1` (the same one), a plug-in's `opencl0`, or `xpux` for the best present.

A bare type is the thread's current device of that type, and None is `xpux`.
"""

from __future__ import annotations

import ctypes
import json
from typing import Any

from . import _abi as abi
from ._calls import Text, call, decode, encode, fields, sized, wait
from ._handle import read_text

__all__ = [
    "count",
    "describe",
    "free_memory",
    "load_plugin",
    "parse",
    "properties",
    "resolve",
    "set_current",
    "sync",
]


def parse(device: str | None) -> tuple[str, int | None]:
    """A name's type in its usual spelling, and its number if it has one. No driver is touched."""
    found = abi.device_id_t()
    call(abi.device_parse, encode(device), found)
    return decode(found.type_name), None if found.index < 0 else found.index


def resolve(device: str | None = None) -> str:
    """The usual name of the one device that this name means on this thread."""
    found = abi.device_id_t()
    call(abi.device_resolve, encode(device), found)
    return decode(found.name)


def count(device_type: str) -> int:
    """How many devices of a type work here."""
    found = ctypes.c_size_t()
    call(abi.device_count, encode(device_type), found)
    return found.value


def describe() -> dict[str, Any]:
    """The `best` type, and all `types` with their devices or why they have none. It starts every driver."""
    return dict(json.loads(read_text(lambda text, hold: call(abi.device_list, text, hold))))


def properties(device: str | None = None) -> dict[str, Any]:
    """A device's `name`, `architecture`, `driver_version`, `language`, `memory` and `compute_units`.

    Also whether it is `emulated`, and whether it `lacks_f64`.
    """
    found = sized(abi.device_properties_t)
    call(abi.device_get_properties, encode(device), found)
    members = fields(found)
    flags = members.pop("flags")
    members["emulated"] = bool(flags & abi.DEVICE_EMULATED)
    members["lacks_f64"] = bool(flags & abi.DEVICE_LACKS_F64)
    return members


def free_memory(device: str | None = None) -> int:
    """The bytes that the device's driver could still allocate."""
    found = ctypes.c_uint64()
    call(abi.device_get_free_memory, encode(device), found)
    return found.value


def set_current(device: str) -> None:
    """Makes a device what its bare type means on this thread. Passing the bare type undoes that."""
    call(abi.device_set_current, encode(device))


def sync(device: str | None = None, *, timeout: float | None = None) -> None:
    """Waits for the work queued so far on all of a device's streams."""
    wait(lambda ms: abi.device_sync(encode(device), ms), timeout)


def load_plugin(path: Text) -> str:
    """Loads a device plug-in for good, and gives its type."""
    found = abi.device_id_t()
    call(abi.plugin_load, encode(path), found)
    return decode(found.type_name)
