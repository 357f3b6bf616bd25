"""The library's element types, and NumPy's and DLPack's names for them."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from . import _abi as abi
from ._calls import call, decode, encode, sized
from ._errors import ArgumentError

_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
# The types that NumPy lacks.
_DLPACK_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12, "float8_e5m2fnuz": 13}


class Dtype(NamedTuple):
    number: int
    name: str
    in_numpy: bool
    storage: np.dtype[Any]
    """NumPy's type, or where it has none the unsigned integer of the same size."""
    dlpack_code: int


def _describe(number: int) -> Dtype:
    text, size = ctypes.c_char_p(), ctypes.c_size_t()
    abi.dtype_name(number, text)
    abi.dtype_size(number, size)
    name = decode(text.value)
    if name in _DLPACK_CODES:
        return Dtype(number, name, False, np.dtype(f"u{size.value}"), _DLPACK_CODES[name])
    storage = np.dtype("uint8" if number == abi.DTYPE_BYTES else name)
    return Dtype(number, name, True, storage, _DLPACK_KINDS[storage.kind])


BY_NUMBER = {number: _describe(number) for name, number in vars(abi).items() if name.startswith("DTYPE_")}
_TYPED = [dtype for dtype in BY_NUMBER.values() if dtype.number != abi.DTYPE_BYTES]
BY_NUMPY = {dtype.storage: dtype for dtype in _TYPED if dtype.in_numpy}
BEYOND_NUMPY = {dtype.name: dtype for dtype in _TYPED if not dtype.in_numpy}
"""By name, which the package ml_dtypes gives them in NumPy too."""
BY_DLPACK = {(dtype.dlpack_code, dtype.storage.itemsize * 8): dtype for dtype in _TYPED}


@functools.lru_cache(maxsize=256, typed=True)
def parse(dtype: Any) -> Dtype:
    """Takes one of the library's names, or a type of NumPy's or PyTorch's."""
    name = (dtype if isinstance(dtype, str) else str(dtype)).removeprefix("torch.")
    if not isinstance(dtype, str) and name == str(dtype):
        name = str(np.dtype(dtype))
    number = ctypes.c_uint32()
    call(abi.dtype_parse, encode(name), number)
    return BY_NUMBER[number.value]


def c_quantization(scale: float, zero_point: int) -> abi.quantization_t:
    if not -(1 << 31) <= zero_point < 1 << 31:
        raise ArgumentError(f"a zero point has 32 bits, which cannot hold {zero_point}")
    return sized(abi.quantization_t, scale=scale, zero_point=zero_point)
