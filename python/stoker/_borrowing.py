"""Describes other libraries' arrays in DLPack's terms, so that a tensor can read them without a copy."""

from __future__ import annotations

import ctypes
from typing import Any

from . import _dlpack
from ._arrays import HOST, Array, host_storage
from ._errors import ArgumentError
from ._streams import Stream


def is_on_cuda(source: Any) -> bool:
    return hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] in (_dlpack.CUDA, _dlpack.MANAGED)


def is_device_array(source: Any) -> bool:
    return isinstance(source, Array) and source.device != HOST


def describe_cuda_array(source: Any, stream: Stream) -> tuple[_dlpack.Tensor, object]:
    """Returns the description and the owner of the memory. The exporter makes `stream` wait for the elements."""
    capsule = _dlpack.capsule_of(source, stream=stream.raw or 1)
    return _dlpack.tensor_in(capsule), capsule


def describe_host_array(source: Any) -> tuple[_dlpack.Tensor, object]:
    """As `describe_cuda_array`. It avoids NumPy's own DLPack, whose older versions refuse read-only arrays."""
    storage, dtype = host_storage(source)
    size, extents = storage.itemsize, ctypes.c_int64 * storage.ndim
    if any(stride % size for stride in storage.strides):
        raise ArgumentError(f"the array's strides, {storage.strides}, are not whole elements; put a copy of it instead")
    lists = extents(*storage.shape), extents(*(stride // size for stride in storage.strides))
    kind = dtype.dlpack_code, 8 * size, 1
    return _dlpack.Tensor(storage.ctypes.data, _dlpack.CPU, 0, storage.ndim, *kind, *lists), storage
