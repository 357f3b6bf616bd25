"""Element types. Each is one of the library's names, such as `"float32"` or `"bf16"`, or NumPy's or PyTorch's type."""

from __future__ import annotations

import ctypes
from typing import Any

from . import _abi as abi
from ._calls import call, sized
from ._dtypes import BY_NUMBER, c_quantization, parse

__all__ = ["deserialize", "promote", "serialize"]


def promote(a: Any, b: Any) -> str:
    """The type that an operator computes in when its inputs have these two."""
    found = ctypes.c_uint32()
    call(abi.dtype_promote, parse(a).number, parse(b).number, found)
    return BY_NUMBER[found.value].name


def serialize(dtype: Any, quantization: tuple[float, int] | None = None) -> bytes:
    """A type, with its scale and zero point if it has them, as bytes that mean the same on every machine."""
    buffer = ctypes.create_string_buffer(abi.SERIALIZED_DTYPE_SIZE)
    call(abi.dtype_serialize, parse(dtype).number, quantization and c_quantization(*quantization), buffer, len(buffer))
    return buffer.raw


def deserialize(data: bytes) -> tuple[str, tuple[float, int] | None]:
    """The type and the quantisation that `serialize` was given."""
    number, found = ctypes.c_uint32(), sized(abi.quantization_t)
    call(abi.dtype_deserialize, bytes(data), len(data), number, found)
    return BY_NUMBER[number.value].name, (found.scale, found.zero_point) if found.scale else None
