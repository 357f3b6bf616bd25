"""PyTorch's rules for joining samples into a batch, with the copy deferred until the batch has a slot."""

from __future__ import annotations

import collections
import copy
import functools
import operator
import sys
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from .. import _dtypes
from .._arrays import NumpyArray, Shape, view
from .._dtypes import Dtype
from .._native import small_tensors
from .subclasses import is_strided_on_host, stacks_to_plain_tensor
from .tensor_rows import TensorRows
from .worker_info import get_worker_info

_NUMBERS = {bool: np.dtype(np.bool_), int: np.dtype(np.int64), float: np.dtype(np.float64)}
_PLAIN_CONTAINERS = frozenset({dict, list, tuple, collections.OrderedDict, collections.defaultdict})
_numpy_traits = operator.attrgetter("shape", "dtype")
# `torch.stack` checks the rest itself, and faster.
_tensor_traits = operator.attrgetter("dtype", "requires_grad")


class Leaf:
    """An array of a batch that is still to be written. `write` fills a NumPy array of its shape and storage type."""

    __slots__ = ("dtype", "is_tensor", "shape", "write")

    def __init__(self, shape: Shape, dtype: Dtype, is_tensor: bool, write: Callable[[NumpyArray], object]) -> None:
        self.shape, self.dtype, self.is_tensor, self.write = shape, dtype, is_tensor, write

    def storage(self) -> NumpyArray:
        """Writes the array to new memory."""
        out = np.empty(self.shape, self.dtype.storage)
        self.write(out)
        return out

    def tensor(self, torch: Any, *, pin_memory: bool) -> Any:
        """Writes the array to a new host tensor. Unlike a tensor from `torch.from_numpy`, that can be resized."""
        out = torch.empty(self.shape, dtype=getattr(torch, self.dtype.name), device="cpu", pin_memory=pin_memory)
        self.write(view(out.data_ptr(), self.shape, self.dtype.storage, out))
        return out


def leaf_of(array: NumpyArray, dtype: Dtype, is_tensor: bool) -> Leaf:
    return Leaf(array.shape, dtype, is_tensor, lambda out: np.copyto(out, array))


def leaf_of_tensor(tensor: Any, dtype: Dtype) -> Leaf:
    """Avoids DLPack, for which PyTorch asks CUDA whether the tensor is pinned. A forked worker cannot call CUDA."""
    strides = tuple(step * dtype.storage.itemsize for step in tensor.stride())
    return leaf_of(view(tensor.data_ptr(), tuple(tensor.shape), dtype.storage, tensor, strides=strides), dtype, True)


def _leaf_of_rows(tensor: Any, dtype: Dtype, numbers: NumpyArray) -> Leaf:
    array = view(tensor.data_ptr(), tuple(tensor.shape), dtype.storage, tensor)
    # The numbers have been checked. In its default mode, `take` would copy twice.
    return Leaf((len(numbers), *array.shape[1:]), dtype, True, lambda out: array.take(numbers, 0, out, "wrap"))


def torch_dtypes(torch: Any) -> dict[Any, Dtype]:
    named = ((getattr(torch, dtype.name, None), dtype) for dtype in _dtypes.BY_NUMBER.values())
    return {theirs: ours for theirs, ours in named if isinstance(theirs, torch.dtype)}


def as_tensor(torch: Any, storage: NumpyArray, dtype: Dtype) -> Any:
    tensor = torch.from_numpy(storage)
    return tensor if dtype.in_numpy else tensor.view(getattr(torch, dtype.name))


def _rebuild(template: Any, items: Any) -> Any:
    """A container of the template's type with these items, or a plain one if that cannot be made."""
    kind = type(template)
    if kind is dict or kind is list or kind is tuple:
        return items
    if isinstance(template, tuple):
        return kind(*items) if hasattr(template, "_fields") else items
    try:
        if not isinstance(template, MutableMapping | MutableSequence):
            return kind(items)
        clone = copy.copy(template)
        if isinstance(clone, MutableMapping):
            clone.update(items)
        else:
            for index, item in enumerate(items):
                clone[index] = item
    except TypeError:
        return items
    return clone


def _may_stay_channels_last(sample: Any) -> bool:
    """Outside a worker, PyTorch's stack keeps the memory format of samples such as video clips."""
    if getattr(sample, "ndim", 0) not in (4, 5) or get_worker_info():
        return False
    return not (sample.flags.c_contiguous if type(sample) is np.ndarray else sample.is_contiguous())


class Collator:
    """Joins samples as `default_collate` does. Unless `eager`, each array of the result is a `Leaf`, not yet copied.

    With `pinned`, tensors are stacked straight into PyTorch's pinned memory.
    """

    def __init__(self, torch: Any, *, eager: bool, pinned: bool = False) -> None:
        self._torch, self._eager, self._pinned = torch, eager, pinned
        self._tensor = torch and torch.Tensor
        self._tensor_dtypes = torch_dtypes(torch) if torch else {}
        # Types for which the user may have registered a rule with PyTorch.
        self._registered = tuple(torch.utils.data._utils.collate.default_collate_fn_map) if torch else (str, bytes)

    def __call__(self, samples: Sequence[Any]) -> Any:
        if type(samples) is TensorRows:
            return self._gather(samples)
        first = samples[0]
        kind = type(first)
        if kind is self._tensor and not self._pinned:
            if self._eager:
                return self._join_now(samples)
            if (dtype := self._tensor_dtypes.get(first.dtype)) and (small := small_tensors(samples)):
                return Leaf(small.shape, dtype, True, small.write)
        if kind is np.ndarray or kind is self._tensor or kind in _NUMBERS or isinstance(first, np.generic):
            leaf = self._stack(samples) if len(set(map(type, samples))) == 1 else None
            return self._finish(leaf) if leaf else self._join_now(samples)
        if isinstance(first, self._registered):
            if self._stacks_as_plain(samples):
                return self([sample.as_subclass(self._tensor) for sample in samples])
            return self._join_now(samples)
        # A container of the user's may look at what it is given, which must then be arrays.
        join = self if self._eager or kind in _PLAIN_CONTAINERS or "_fields" in vars(kind) else self._eagerly
        if kind is not tuple and isinstance(first, Mapping):
            return _rebuild(first, {key: join([sample[key] for sample in samples]) for key in first})
        if kind is tuple or isinstance(first, Sequence):
            if len(set(map(len, samples))) != 1:
                raise RuntimeError("the samples of a batch should be of equal size; pad them in a collate_fn")
            return _rebuild(first, [join(column) for column in zip(*samples, strict=True)])
        return self._join_now(samples)

    def _finish(self, leaf: Leaf) -> Any:
        if not self._eager:
            return leaf
        return leaf.tensor(self._torch, pin_memory=self._pinned) if leaf.is_tensor else leaf.storage()

    def _gather(self, rows: TensorRows) -> Any:
        tensors = rows.dataset.tensors
        if not all(map(self._is_bare_memory, tensors)) or (numbers := rows.numbers()) is None:
            return self(rows.samples())
        return [self._finish(_leaf_of_rows(each, self._tensor_dtypes[each.dtype], numbers)) for each in tensors]

    def _is_bare_memory(self, tensor: Any) -> bool:
        """Whether a tensor's bytes, in order, are all that there is to it."""
        is_ordinary = type(tensor) is self._tensor and tensor.dtype in self._tensor_dtypes
        return (
            is_ordinary
            and is_plain(self._torch, tensor)
            and tensor.is_contiguous()
            and bool(tensor.data_ptr())
            and not (tensor.is_conj() or tensor.is_neg())
        )

    @functools.cached_property
    def _eagerly(self) -> Collator:
        return Collator(self._torch, eager=True)

    def _stacks_as_plain(self, samples: Sequence[Any]) -> bool:
        kind = type(samples[0])
        return (
            kind not in self._registered
            and stacks_to_plain_tensor(self._torch, samples[0])
            and set(map(type, samples)) == {kind}
        )

    def _stack(self, samples: Sequence[Any]) -> Leaf | None:
        """Stacks samples of one Python type. Returns None if their shapes or dtypes differ, or they are not plain."""
        first, torch = samples[0], self._torch
        if torch and _may_stay_channels_last(first):
            return None
        if type(first) is self._tensor:
            return self._stack_tensors(samples)
        dtype = _dtypes.BY_NUMPY.get(_NUMBERS.get(type(first)) or first.dtype)
        if dtype is None:
            return None
        if type(first) is not np.ndarray:
            return leaf_of(np.array(samples, dtype.storage), dtype, bool(torch))
        if len(set(map(_numpy_traits, samples))) != 1:
            return None
        return Leaf((len(samples), *first.shape), dtype, bool(torch), lambda out: out.__setitem__(..., samples))

    def _stack_tensors(self, samples: Sequence[Any]) -> Leaf | None:
        first, torch = samples[0], self._torch
        dtype = self._tensor_dtypes.get(first.dtype)
        if dtype is None or not is_plain(torch, first) or len(set(map(_tensor_traits, samples))) != 1:
            return None
        shape = (len(samples), *first.shape)
        return Leaf(shape, dtype, True, lambda out: torch.stack(samples, out=as_tensor(torch, out, dtype)))

    def _join_now(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        if self._torch:
            return self._torch.utils.data.default_collate(samples)
        if isinstance(first, str | bytes):
            return samples
        if isinstance(first, int | float | np.ndarray | np.generic) or hasattr(first, "__array__"):
            return np.stack(samples)
        raise TypeError(f"samples of type {type(first).__name__} cannot be joined into a batch; give a collate_fn")


def collate_arrays(samples: Sequence[Any]) -> Any:
    """The default `collate_fn` without PyTorch."""
    return Collator(None, eager=True)(samples)


def unchanged(sample: Any) -> Any:
    """The default `collate_fn` without PyTorch and without batching."""
    return sample


def stack_in_worker(batch: Sequence[Any], **options: object) -> Any:
    """Stacks as PyTorch's workers do, but creates no file in /dev/shm.

    There, the first tensor decides the dtype, the result is row-major, and no tensor may need a gradient.
    """
    torch, first = sys.modules["torch"], batch[0]
    if get_worker_info() is None or not is_strided_on_host(torch, first):
        return torch.utils.data._utils.collate.collate_tensor_fn(batch, **options)
    return torch.stack(batch, out=first.new_empty((len(batch), *first.shape)))


def stack_in_workers(torch: Any) -> None:
    """Without this, `default_collate` in a worker would stack into a new file in /dev/shm."""
    theirs = torch.utils.data._utils.collate
    if theirs.default_collate_fn_map.get(torch.Tensor) is theirs.collate_tensor_fn:
        theirs.default_collate_fn_map[torch.Tensor] = stack_in_worker


def has_custom_rules(torch: Any) -> bool:
    """Whether the user has given PyTorch a rule for a type that `Collator` would stack by itself."""
    theirs = torch.utils.data._utils.collate
    usual = {
        torch.Tensor: (theirs.collate_tensor_fn, stack_in_worker),
        np.ndarray: (theirs.collate_numpy_array_fn,),
        bool: (),
        int: (theirs.collate_int_fn,),
        float: (theirs.collate_float_fn,),
    }
    return any(
        rule not in usual.get(kind, (theirs.collate_numpy_scalar_fn,))
        for key, rule in theirs.default_collate_fn_map.items()
        for kind in (key if isinstance(key, tuple) else (key,))
        if kind in usual or (isinstance(kind, type) and issubclass(kind, np.generic))
    )


def is_plain(torch: Any, tensor: Any) -> bool:
    """Whether a tensor is a strided one in host memory, with no autograd state."""
    return is_strided_on_host(torch, tensor) and not tensor.requires_grad
