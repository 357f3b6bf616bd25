"""DLPack in both directions, for the devices and dtypes that NumPy itself does not take.

A capsule that we give out is NumPy's, relabelled. Its deleter is therefore C code, which is safe on any thread and
during the interpreter's exit, as a ctypes callback would not be.
"""

from __future__ import annotations

import ctypes as c
from typing import Any

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
VERSION = 1
"""1.0, as one little-endian word."""
_DEVICE_TYPES = {"cpu": CPU, "gpu": CUDA}
_OTHER_DEVICE = 12
_IS_COPIED = 2
# A versioned tensor comes after its version, context, deleter and flags.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
_pointer_of = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Managed(c.Structure):
    _fields_ = (
        ("version", c.c_uint64),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


class Export:
    """Owns a `Managed` that the library has given out."""

    _Deleter = c.CFUNCTYPE(None, c.c_void_p)

    def __init__(self) -> None:
        self.managed = c.POINTER(Managed)()
        self.address = c.c_void_p.from_buffer(self.managed)

    def __del__(self) -> None:
        if self.managed:
            self._Deleter(self.managed[0].deleter)(self.address)


def exportable(source: Any) -> Any:
    """PyTorch can negate a tensor by setting a flag, which it leaves out of what it exports."""
    return source.resolve_neg() if hasattr(source, "resolve_neg") else source


def capsule_of(source: Any, **options: Any) -> Any:
    """A versioned capsule if the exporter has them, since only those can hold what is read-only."""
    source = exportable(source)
    try:
        return source.__dlpack__(max_version=(1, 1), **options)
    except TypeError:
        return source.__dlpack__(**options)


def tensor_in(capsule: Any) -> Tensor:
    """The tensor that a capsule holds, which lives as long as the capsule."""
    name = _name_of(capsule)
    start = _pointer_of(capsule, name)
    # An exporter may give a later version than was asked for.
    if _OFFSETS[name] and (major := c.c_uint32.from_address(start).value) != 1:
        raise BufferError(f"the array is exported as DLPack {major}, but Stoker reads only DLPack 1")
    return Tensor.from_address(start + _OFFSETS[name])


def mark_copied(capsule: Any) -> None:
    """Tells the importer that the memory is its own, which only a versioned capsule can."""
    if _OFFSETS[name := _name_of(capsule)]:
        Managed.from_address(_pointer_of(capsule, name)).flags |= _IS_COPIED


def raw_stream(number: int | None) -> int:
    """CUDA's stream for DLPack's number. The default stream also stands for 2, a thread's own, as it orders those."""
    return 0 if number is None or number in (1, 2) else number


def device(name: str) -> tuple[int, int]:
    """DLPack's type and number for a device's usual name."""
    kind = name.rstrip("0123456789")
    return _DEVICE_TYPES.get(kind, _OTHER_DEVICE), int(name[len(kind) :])
