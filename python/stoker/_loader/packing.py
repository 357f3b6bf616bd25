"""A batch as arrays laid end to end, and a pickle of everything else that refers to them by number."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dlpack, _dtypes
from .._arrays import Array, Shape, host_storage
from .collate import Leaf, as_tensor, is_plain, leaf_of, torch_dtypes
from .views import View, share_memory, view_of

# What a device's allocator would give.
_ALIGNMENT = 256
# In place of a pickle, for the commonest batches.
_ONE_ARRAY, _ARRAYS = b"1", b"*"

Spec = tuple[int, int, Shape, int, bool]
"""An array's offset, its size, its shape, its dtype's number, and whether it is to be a tensor."""
Frame = bytes | tuple[bytes, list[View]]
"""A pickle that refers to arrays by number. With views, the numbers are theirs."""


class Packer(pickle.Pickler):
    """With `for_host`, arrays keep their strides and share memory as they do when PyTorch's workers send them."""

    def __init__(self, torch: Any, *, for_host: bool) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._torch, self._for_host = torch, for_host
        self._tensor_dtypes = torch_dtypes(torch) if torch else {}
        self._finders: dict[type, Callable[[Any], Leaf | None]] = {Leaf: lambda leaf: leaf, np.ndarray: _numpy_leaf}
        if torch:
            self._finders[torch.Tensor] = self._tensor_leaf
        self._leaves: list[Leaf] = []
        # What each leaf was made from, and by its `id` the leaf's number.
        self._sources: list[Any] = []
        self._numbers: dict[int, int] = {}

    def pack(self, batch: Any) -> tuple[list[Leaf], list[Spec], int, Frame]:
        """The batch's arrays, their specs, the bytes that they span, and the frame that they go into."""
        frame: Frame
        if type(batch) is Leaf:
            leaves, frame = [batch], _ONE_ARRAY
        elif type(batch) is list and set(map(type, batch)) == {Leaf}:
            leaves, frame = batch, _ARRAYS
        else:
            leaves, frame = self._pickle(batch)
        specs, end = [], 0
        for leaf in leaves:
            offset, size = end + -end % _ALIGNMENT, math.prod(leaf.shape) * leaf.dtype.storage.itemsize
            specs.append((offset, size, leaf.shape, leaf.dtype.number, leaf.is_tensor))
            end = offset + size
        return leaves, specs, end, frame

    def _pickle(self, batch: Any) -> tuple[list[Leaf], Frame]:
        try:
            self.dump(batch)
            if self._for_host and (shared := share_memory(self._leaves, self._sources)):
                return shared[0], (self._file.getvalue(), shared[1])
            return self._leaves, self._file.getvalue()
        finally:
            self.clear_memo()
            self._file.seek(0)
            self._file.truncate()
            self._leaves, self._sources, self._numbers = [], [], {}

    def persistent_id(self, thing: Any) -> int | None:
        find = self._finders.get(type(thing))
        if find is None:
            return None
        if self._for_host and id(thing) in self._numbers:
            return self._numbers[id(thing)]
        if (leaf := find(thing)) is None:
            return None
        self._numbers[id(thing)] = len(self._leaves)
        self._leaves.append(leaf)
        self._sources.append(thing)
        return len(self._leaves) - 1

    def _tensor_leaf(self, tensor: Any) -> Leaf | None:
        if tensor.dtype not in self._tensor_dtypes or not is_plain(self._torch, tensor) or vars(tensor):
            return None
        return leaf_of(*host_storage(tensor.resolve_conj().resolve_neg()), True)


def _numpy_leaf(array: Any) -> Leaf | None:
    dtype = _dtypes.BY_NUMPY.get(array.dtype)
    return dtype and leaf_of(array, dtype, False)


class _Unpacker(pickle.Unpickler):
    arrays: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.arrays[number]


def unpack(torch: Any, arrays: list[Any], specs: list[Spec], frame: Frame) -> Any:
    """The batch, given each array as `present` shows it."""
    for index, spec in enumerate(specs):
        if spec[4]:
            arrays[index] = _tensor(torch, arrays[index])
    if frame == _ONE_ARRAY:
        return arrays[0]
    if frame == _ARRAYS:
        return arrays
    if isinstance(frame, tuple):
        arrays = [view_of(arrays, view) for view in frame[1]]
        frame = frame[0]
    unpacker = _Unpacker(io.BytesIO(frame))
    unpacker.arrays = arrays
    return unpacker.load()


def _tensor(torch: Any, array: Any) -> Any:
    if type(array) is not Array:
        return torch.from_numpy(array)
    device_type = array.__dlpack_device__()[0]
    if device_type == _dlpack.CPU:
        return as_tensor(torch, *host_storage(array))
    return torch.from_dlpack(array) if device_type == _dlpack.CUDA and torch.cuda.is_available() else array
