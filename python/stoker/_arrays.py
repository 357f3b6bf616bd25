"""Arrays over the library's memory, and the user's arrays as the library takes them."""

from __future__ import annotations

import ctypes
import importlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _abi as abi
from . import _dlpack, _dtypes
from ._calls import bounded
from ._dtypes import Dtype
from ._errors import ArgumentError, UnsupportedError
from ._native import connect_arrays
from ._native import view as view

NumpyArray = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
UsedOn = Callable[[int | None], None]
"""A callback that gets the raw stream on which an array will be used, or None if that may be any stream."""
HOST = "cpu0"
BYTE = np.dtype(np.uint8)


class Array:
    """An array that NumPy cannot represent: on a device, or of a type such as bfloat16. It keeps its memory alive.

    `torch.from_dlpack` and its like take it without a copy, and `stoker.to_host` copies it. Only the package makes one.
    """

    def __init__(self, storage: NumpyArray, dtype: Dtype, device: str, used_on: UsedOn | None = None) -> None:
        # On a device, `storage` only records an address and a shape. The closure keeps debuggers from reading it.
        self.__storage: Callable[[], Any] = lambda: storage
        self._dtype, self._used_on = dtype, used_on
        self.dtype = dtype.name
        self.device = device
        self.shape: Shape = storage.shape
        self.nbytes = storage.nbytes
        self._address: int = storage.__array_interface__["data"][0]

    @property
    def address(self) -> int:
        """The first element's address. Prefer `__dlpack__`, which tells Stoker the stream that reads the array."""
        if self._used_on:
            self._used_on(None)
        return self._address

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory, which is not reused before the work that is queued on `stream` at its release has ended.

        So, as with PyTorch's `record_stream`, `stream` must outlive this array and everything made from it. PyTorch's
        streams are never destroyed, and a `stoker.Stream` is kept for as long as it is needed.
        """
        if (copy and self.device != HOST) or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"a stoker.Array is exported where it is, on {self.device}; stoker.to_host copies it")
        if self._used_on:
            is_named = stream != -1 and self.__dlpack_device__()[0] == _dlpack.CUDA
            self._used_on(_dlpack.raw_stream(stream) if is_named else None)
        storage = self.__storage().copy() if copy else self.__storage()
        capsule = storage.__dlpack__(**({"max_version": max_version} if max_version else {}))
        tensor = _dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = self._dtype.dlpack_code
        if not self.nbytes:
            tensor.data = None
        if copy:
            _dlpack.mark_copied(capsule)
        return capsule

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device != HOST:
            raise TypeError(f"an array on {self.device} cannot be pickled or copied; stoker.to_host gives one that can")
        return Array, (self.__storage(), self._dtype, HOST)

    def __repr__(self) -> str:
        return f"stoker.Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"


def to_user_array(storage: NumpyArray, dtype: Dtype, device: str = HOST, used_on: UsedOn | None = None) -> Any:
    """A NumPy array where NumPy can represent it, and otherwise an `Array`."""
    return storage if dtype.in_numpy and device == HOST else Array(storage, dtype, device, used_on)


def to_numpy(storage: NumpyArray, dtype: Dtype) -> NumpyArray:
    """Always a NumPy array. The types that NumPy lacks come from the package ml_dtypes."""
    if dtype.in_numpy:
        return storage
    try:
        kind: np.dtype[Any] = getattr(importlib.import_module("ml_dtypes"), dtype.name)
    except ImportError:
        raise UnsupportedError(f"NumPy has no {dtype.name}; install ml_dtypes, or apply Cast first") from None
    return storage.view(kind)


def to_shape(extents: Sequence[int]) -> Shape:
    return tuple(bounded("an extent", operator.index(extent)) for extent in extents)


def byte_count(shape: Shape, dtype: Dtype) -> int:
    return math.prod(shape) * dtype.storage.itemsize


def _from_dlpack(source: Any) -> tuple[NumpyArray, Dtype]:
    # NumPy imports one of PyTorch's host tensors several times faster, if it has the type.
    if getattr(source, "is_cpu", None) is True:
        try:
            imported = np.from_dlpack(_dlpack.exportable(source))
            return imported, _dtypes.BY_NUMPY[imported.dtype]
        except (BufferError, KeyError, RuntimeError, TypeError):
            pass
    if source.__dlpack_device__()[0] not in (_dlpack.CPU, _dlpack.PINNED):
        raise ArgumentError(f"the {type(source).__name__} is on a device, and must be in host memory")
    capsule = _dlpack.capsule_of(source)
    tensor = _dlpack.tensor_in(capsule)
    dtype = _dtypes.BY_DLPACK.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise ArgumentError(f"Stoker has no dtype for DLPack's type {tensor.code} of {tensor.bits} bits")
    rank, size = tensor.ndim, dtype.storage.itemsize
    strides = tuple(stride * size for stride in tensor.strides[:rank]) if tensor.strides else None
    address = tensor.data and tensor.data + tensor.byte_offset
    return view(address, tuple(tensor.shape[:rank]), dtype.storage, capsule, strides=strides), dtype


def host_storage(source: Any) -> tuple[NumpyArray, Dtype]:
    """The memory of an array in host memory or of bytes, without a copy."""
    if isinstance(source, (np.ndarray, np.generic)) and not isinstance(source, (str, bytes)):
        if dtype := _dtypes.BY_NUMPY.get(source.dtype):
            return np.asarray(source), dtype
        if dtype := _dtypes.BEYOND_NUMPY.get(source.dtype.name):
            return np.asarray(source).view(dtype.storage), dtype
        raise ArgumentError(f"Stoker has no dtype for NumPy's {source.dtype}")
    if hasattr(source, "__dlpack__"):
        return _from_dlpack(source)
    try:
        data = memoryview(str.encode(source) if isinstance(source, str) else source)
    except TypeError:
        raise TypeError(f"an array, bytes or text was expected, not {type(source).__name__}") from None
    return np.frombuffer(data if data.c_contiguous else data.tobytes(), BYTE), _dtypes.BY_NUMBER[abi.DTYPE_BYTES]


def _contiguous(source: Any) -> tuple[NumpyArray, Dtype]:
    storage, dtype = host_storage(source)
    return np.asarray(storage, order="C"), dtype


class HostArray:
    """The user's array or bytes as contiguous host memory, valid while this lives. Only a strided array is copied."""

    __slots__ = ("_storage", "address", "dtype", "shape", "size")

    def __init__(self, source: Any) -> None:
        self._storage, self.dtype = _contiguous(source)
        self.address: int = self._storage.ctypes.data
        self.shape: Shape = self._storage.shape
        self.size = self._storage.nbytes


def c_array(address: int | None, shape: Sequence[int], dtype: Dtype) -> abi.array_t:
    extents = () if dtype.number == abi.DTYPE_BYTES else shape
    size = byte_count(tuple(shape), dtype)
    return abi.array_t(address, size, (ctypes.c_int64 * len(extents))(*extents), len(extents), dtype.number)


def shape_of(array: abi.array_t) -> Shape:
    return (array.size,) if array.dtype == abi.DTYPE_BYTES else tuple(array.shape[: array.rank])


def held_bytes(array: abi.array_t, hold: object) -> memoryview:
    """Read-only bytes that the library has returned."""
    return view(array.data, (array.size,), BYTE, hold, read_only=True).data.toreadonly()


_NUMPY_CORE = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
_NUMPY_API = importlib.import_module(f"{_NUMPY_CORE}._multiarray_umath")._ARRAY_API
connect_arrays(
    _NUMPY_API,
    list(_dtypes.BY_NUMBER.values()),
    contiguous=_contiguous,
    as_array=np.asarray,
    parse_dtype=_dtypes.parse,
    to_shape=to_shape,
    to_user_array=to_user_array,
)
