"""A batch as arrays laid end to end, and a pickle of everything else that refers to them by number."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from .. import _dtypes
from .._arrays import Array, Shape, host_storage
from .collate import Leaf, as_tensor, is_plain, leaf_of, leaf_of_tensor, torch_dtypes, unchanged
from .views import View, share_memory, view_of

# What a device's allocator would give.
_ALIGNMENT = 256
# In place of a pickle, for the commonest batches.
_ONE_ARRAY, _ARRAYS = b"1", b"*"

Spec = tuple[int, int, Shape, int, bool]
"""An array's offset, its size, its shape, its dtype's number, and whether it is to be a tensor."""
Frame = bytes | tuple[bytes, list[View]]
"""A pickle that refers to arrays by number. With views, the numbers are theirs."""
Reference = int | bytes | tuple[int]
"""In a frame: an array's number, or a tensor that is more than its elements, pickled or by its place in a list."""
Destination = Literal["host", "torch", "pool"]
"""Where a batch goes: it stays on the host, or goes to a device whose tensors are PyTorch's, or to any other."""


class Packer(pickle.Pickler):
    """Arrays that stay on the host keep their strides and share memory, as they do when PyTorch's workers send them.

    Those that go to a device are apart, and tensors keep their strides where `Tensor.to` would.
    """

    def __init__(self, torch: Any, destination: Destination) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._torch, self._destination = torch, destination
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
            on_host = self._destination == "host"
            if self._destination != "pool" and (shared := share_memory(self._leaves, self._sources, on_host=on_host)):
                return shared[0], (self._file.getvalue(), shared[1])
            return self._leaves, self._file.getvalue()
        finally:
            self.clear_memo()
            self._file.seek(0)
            self._file.truncate()
            self._leaves, self._sources, self._numbers = [], [], {}

    def persistent_id(self, thing: Any) -> Reference | None:
        find = self._finders.get(type(thing))
        if find and self._destination == "host" and id(thing) in self._numbers:
            return self._numbers[id(thing)]
        if find is None or (leaf := find(thing)) is None:
            moves = self._destination == "torch" and isinstance(thing, self._torch.Tensor)
            return self._refer_to(thing) if moves else None
        self._numbers[id(thing)] = len(self._leaves)
        self._leaves.append(leaf)
        self._sources.append(thing)
        return len(self._leaves) - 1

    def _refer_to(self, tensor: Any) -> Reference:
        return pickle.dumps(tensor, pickle.HIGHEST_PROTOCOL)

    def _tensor_leaf(self, tensor: Any) -> Leaf | None:
        if tensor.dtype not in self._tensor_dtypes or not is_plain(self._torch, tensor) or vars(tensor):
            return None
        return leaf_of_tensor(tensor.resolve_conj().resolve_neg(), self._tensor_dtypes[tensor.dtype])


class LocalPacker(Packer):
    """For a batch that stays in this process, whose other tensors need no pickle. They may be on a GPU already."""

    def take_apart(self, batch: Any) -> tuple[list[Leaf], Frame, list[Any]]:
        self._others: list[Any] = []
        leaves, _, _, frame = self.pack(batch)
        others, self._others = self._others, []
        return leaves, frame, others

    def _refer_to(self, tensor: Any) -> Reference:
        self._others.append(tensor)
        return (len(self._others) - 1,)


def _numpy_leaf(array: Any) -> Leaf | None:
    dtype = _dtypes.BY_NUMPY.get(array.dtype)
    return dtype and leaf_of(array, dtype, False)


class _Unpacker(pickle.Unpickler):
    arrays: list[Any]
    others: Sequence[Any]
    move: Callable[[Any], Any]

    def persistent_load(self, reference: Reference) -> Any:
        if isinstance(reference, int):
            return self.arrays[reference]
        return self.move(pickle.loads(reference) if isinstance(reference, bytes) else self.others[reference[0]])


def unpack(torch: Any, arrays: list[Any], specs: list[Spec], frame: Frame) -> Any:
    """A batch on the host, given each array as `present` shows it."""
    for index, spec in enumerate(specs):
        if spec[4]:
            array = arrays[index]
            arrays[index] = as_tensor(torch, *host_storage(array)) if type(array) is Array else torch.from_numpy(array)
    return assemble(arrays, frame)


def assemble(
    arrays: list[Any], frame: Frame, others: Sequence[Any] = (), move: Callable[[Any], Any] = unchanged
) -> Any:
    """The batch, given each array as the user is to see it. `move` takes any other tensor to the device."""
    if frame == _ONE_ARRAY:
        return arrays[0]
    if frame == _ARRAYS:
        return arrays
    if isinstance(frame, tuple):
        arrays = [view_of(arrays, view) for view in frame[1]]
        frame = frame[0]
    unpacker = _Unpacker(io.BytesIO(frame))
    unpacker.arrays, unpacker.others, unpacker.move = arrays, others, move
    return unpacker.load()
