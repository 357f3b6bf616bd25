"""A tensor's shape, strides, type and device, which are known before its elements are."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from . import _abi as abi
from ._arrays import Shape
from ._calls import check, decode, sized
from ._dtypes import BY_NUMBER, Dtype

FLOAT32 = BY_NUMBER[abi.DTYPE_FLOAT32]
_HALVES = (abi.DTYPE_FLOAT16, abi.DTYPE_BFLOAT16)


class TensorProperties(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: Dtype
    device: str
    quantization: tuple[float, int] | None
    computed_in: Dtype
    """The type that a Python number has in arithmetic with the tensor."""


def read_properties(tensor: ctypes.c_uint64) -> TensorProperties:
    found = sized(abi.tensor_properties_t)
    if status := abi.tensor_get_properties(tensor, found):
        check(status)
    shape, strides = tuple(found.shape[: found.rank]), tuple(found.strides[: found.rank])
    quantization = (found.scale, found.zero_point) if found.scale else None
    dtype = BY_NUMBER[found.dtype]
    computed_in = FLOAT32 if quantization or dtype.number in _HALVES else dtype
    return TensorProperties(shape, strides, dtype, decode(found.device.name), quantization, computed_in)
