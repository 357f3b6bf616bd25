"""A batch as arrays laid end to end, and its structure: a pickle of the rest, which refers to the arrays by number."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from .. import _dtypes
from .._arrays import Shape, to_user_array
from .collate import Leaf, as_tensor, is_plain, leaf_of, leaf_of_tensor, torch_dtypes, unchanged
from .subclasses import reduce_tensor
from .views import View, share_memory, view_of

# The alignment that a device's allocator would give.
_ALIGNMENT = 256
# The structures of the commonest batches, which need no pickle.
_ONE_ARRAY, _ARRAYS = b"1", b"*"
# With a later protocol, the read-only arrays that are pickled would stay so. From PyTorch's workers they are writable.
_PROTOCOL = 4

ArraySpec = tuple[int, int, Shape, int, bool]
"""An array's offset, its size, its shape, its dtype's number, and whether it is to be a tensor."""
Structure = bytes | tuple[bytes, list[View]]
"""A pickle that refers to arrays by number. If it comes with views, the numbers index those."""
Reference = int | bytes | tuple[int]
"""A persistent ID in a structure: an array's number, or a tensor that is not plain, pickled or as a list index."""
Destination = Literal["host", "torch", "pool"]
"""Where a batch goes: it stays on the host, or goes to a device whose tensors are PyTorch's, or to any other."""


class _Pickler(pickle.Pickler):
    """Unlike its base, it can be given hooks as attributes."""


def _array(number: int) -> NoReturn:
    """In a structure, a call of this stands for the array of that number. `_Unpacker` replaces the function."""
    raise pickle.UnpicklingError(f"array {number} is not part of this pickle")


class Packer:
    """Arrays that stay on the host keep their strides and share memory, as they do when PyTorch's workers send them.

    Arrays that go to a device share no memory, and tensors keep their strides where `Tensor.to` would.
    """

    def __init__(self, torch: Any, destination: Destination) -> None:
        self._torch, self._destination = torch, destination
        self._tensor_dtypes = torch_dtypes(torch) if torch else {}
        self._finders: dict[type, Callable[[Any], Leaf | None]] = {Leaf: lambda leaf: leaf, np.ndarray: _numpy_leaf}
        if torch:
            self._finders[torch.Tensor] = self._tensor_leaf
        self._leaves: list[Leaf] = []
        # The object that each leaf was made from.
        self._sources: list[Any] = []

    def pack(self, batch: Any) -> tuple[list[Leaf], list[ArraySpec], int, Structure]:
        """Returns the batch's arrays, their specs, the bytes that they span, and the batch's structure."""
        structure: Structure
        if type(batch) is Leaf:
            leaves, structure = [batch], _ONE_ARRAY
        elif type(batch) is list and set(map(type, batch)) == {Leaf}:
            leaves, structure = batch, _ARRAYS
        else:
            leaves, structure = self._pickle(batch)
        specs, end = [], 0
        for leaf in leaves:
            offset, size = end + -end % _ALIGNMENT, math.prod(leaf.shape) * leaf.dtype.storage.itemsize
            specs.append((offset, size, leaf.shape, leaf.dtype.number, leaf.is_tensor))
            end = offset + size
        return leaves, specs, end, structure

    def _pickle(self, batch: Any) -> tuple[list[Leaf], Structure]:
        file, on_host = io.BytesIO(), self._destination == "host"
        pickler: Any = _Pickler(file, _PROTOCOL)
        pickler.reducer_override = self._reduce_object
        # Unlike the hook above, this one is called for every number and string, and for each use of an object.
        if not on_host:
            pickler.persistent_id = self._persistent_id
        leaves, sources = self._leaves, self._sources
        try:
            pickler.dump(batch)
        finally:
            self._leaves, self._sources = [], []
        if self._destination != "pool" and (shared := share_memory(leaves, sources, on_host=on_host)):
            return shared[0], (file.getvalue(), shared[1])
        return leaves, file.getvalue()

    def _add_leaf(self, thing: Any) -> int | None:
        """The number of the new leaf, or None if the object is not a plain array."""
        if (find := self._finders.get(type(thing))) is None or (leaf := find(thing)) is None:
            return None
        self._leaves.append(leaf)
        self._sources.append(thing)
        return len(self._leaves) - 1

    def _persistent_id(self, thing: Any) -> Reference | None:
        if (number := self._add_leaf(thing)) is not None:
            return number
        moves = self._destination == "torch" and isinstance(thing, self._torch.Tensor)
        return self._refer_to(thing) if moves and not self._reduce(thing) else None

    def _reduce_object(self, thing: Any) -> Any:
        if (number := self._add_leaf(thing)) is not None:
            return _array, (number,)
        return (self._torch and isinstance(thing, self._torch.Tensor) and self._reduce(thing)) or NotImplemented

    def _reduce(self, tensor: Any) -> Any:
        """How to send a tensor that is not plain so that its elements travel in the slot, or None if they cannot."""
        reduced = self._destination != "pool" and reduce_tensor(
            self._torch, tensor, with_gradient=self._destination == "host"
        )
        return reduced if reduced and reduced[1][0].dtype in self._tensor_dtypes else None

    def _refer_to(self, tensor: Any) -> Reference:
        return pickle.dumps(tensor, pickle.HIGHEST_PROTOCOL)

    def _tensor_leaf(self, tensor: Any) -> Leaf | None:
        if tensor.dtype not in self._tensor_dtypes or not is_plain(self._torch, tensor) or vars(tensor):
            return None
        return leaf_of_tensor(tensor.resolve_conj().resolve_neg(), self._tensor_dtypes[tensor.dtype])


class LocalPacker(Packer):
    """Packs a batch that stays in this process. Tensors that are not plain, as on a GPU, are kept by reference."""

    def take_apart(self, batch: Any) -> tuple[list[Leaf], Structure, list[Any]]:
        self._others: list[Any] = []
        leaves, _, _, structure = self.pack(batch)
        others, self._others = self._others, []
        return leaves, structure, others

    def _reduce(self, _tensor: Any) -> None:
        return None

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

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.arrays.__getitem__ if found is _array else found

    def persistent_load(self, reference: Reference) -> Any:
        if isinstance(reference, int):
            return self.arrays[reference]
        return self.move(pickle.loads(reference) if isinstance(reference, bytes) else self.others[reference[0]])


def unpack(torch: Any, arrays: list[Any], specs: list[ArraySpec], structure: Structure) -> Any:
    """Rebuilds a batch on the host. `arrays` are NumPy's, each of its dtype's storage type."""
    for index, (_, size, _, number, is_tensor) in enumerate(specs):
        if not is_tensor:
            arrays[index] = to_user_array(arrays[index], _dtypes.BY_NUMBER[number])
            continue
        tensor = as_tensor(torch, arrays[index], _dtypes.BY_NUMBER[number])
        # Of the tensors that PyTorch's workers send, only empty ones can grow.
        arrays[index] = tensor if size else tensor.new_empty(tensor.shape)
    return assemble(arrays, structure)


def assemble(
    arrays: list[Any], structure: Structure, others: Sequence[Any] = (), move: Callable[[Any], Any] = unchanged
) -> Any:
    """Puts the finished arrays back into the batch's structure. `move` takes any other tensor to the device."""
    if structure == _ONE_ARRAY:
        return arrays[0]
    if structure == _ARRAYS:
        return arrays
    if isinstance(structure, tuple):
        arrays = [view_of(arrays, view) for view in structure[1]]
        structure = structure[0]
    unpacker = _Unpacker(io.BytesIO(structure))
    unpacker.arrays, unpacker.others, unpacker.move = arrays, others, move
    return unpacker.load()
