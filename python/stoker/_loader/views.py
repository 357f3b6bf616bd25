"""Arrays of a batch that overlap or are not row-major. The memory that they span is sent once, and viewed again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Shape
from .collate import Leaf, leaf_of, leaf_of_tensor

View = tuple[int, tuple[Shape, Shape, int] | None]
"""An array's number, and the view's shape, strides and offset in elements, or None for the whole array."""

# A slice is sent with its gaps, and so keeps its strides, unless they make it this many times larger and this large.
_MAX_GROWTH, _SMALL_BYTES = 4, 1 << 20


class _Span(NamedTuple):
    """The elements of its storage that an array lies within."""

    start: int
    end: int
    number: int


def _overlapping(spans: list[_Span]) -> Iterator[list[_Span]]:
    group: list[_Span] = []
    end = 0
    for span in sorted(spans):
        if group and span.start >= end:
            yield group
            group = []
        group.append(span)
        end = max(end, span.end)
    yield group


def _is_row_major(tensor: Any) -> bool:
    """`is_contiguous` ignores the stride of an extent of 1, which is all that marks a grey image as `channels_last`."""
    if not tensor.is_contiguous() or 1 not in (shape := tensor.shape):
        return bool(tensor.is_contiguous())
    return all(step == math.prod(shape[axis + 1 :]) for axis, step in enumerate(tensor.stride()))


def _without_gaps(tensor: Any) -> tuple[Any, Shape]:
    """A tensor's distinct elements in the order of its memory, and the strides that make the tensor from a copy."""
    steps = tensor.stride()
    axes = sorted((axis for axis, step in enumerate(steps) if step), key=steps.__getitem__, reverse=True)
    shape, strides = [tensor.shape[axis] for axis in axes], [0] * len(steps)
    for place, axis in enumerate(axes):
        strides[axis] = math.prod(shape[place + 1 :])
    return tensor.as_strided(shape, [steps[axis] for axis in axes]), tuple(strides)


def _tensor_groups(leaves: list[Leaf], sources: list[Any], on_host: bool) -> Iterator[list[_Span]]:
    storages: dict[Any, list[int]] = {}
    for number, tensor in enumerate(sources):
        if leaves[number].is_tensor and type(tensor) is not Leaf:
            storages.setdefault((tensor.untyped_storage(), tensor.dtype) if on_host else number, []).append(number)
    for numbers in storages.values():
        if len(numbers) == 1 and _is_row_major(sources[numbers[0]]):
            continue
        spans = []
        for number in numbers:
            tensor = sources[number]
            if tensor.numel() and not tensor.is_conj() and not tensor.is_neg():
                last = sum((extent - 1) * step for extent, step in zip(tensor.shape, tensor.stride(), strict=True))
                spans.append(_Span(tensor.storage_offset(), tensor.storage_offset() + last + 1, number))
        if spans:
            yield from _overlapping(spans)


def share_memory(leaves: list[Leaf], sources: list[Any], *, on_host: bool) -> tuple[list[Leaf], list[View]] | None:
    """Returns the leaves to send instead, and a view for each original leaf, or None if no view is needed."""
    sent: list[Leaf] = []
    views: dict[int, View] = {}
    for group in _tensor_groups(leaves, sources, on_host):
        first, start = sources[group[0].number], group[0].start
        length = max(span.end for span in group) - start
        elements = sum(sources[span.number].numel() for span in group)
        # On a device there are no gaps, and no two elements share memory.
        if (length != elements and not on_host) or (len(group) == 1 and _is_row_major(first)):
            continue
        if length > _MAX_GROWTH * elements and length * first.element_size() > _SMALL_BYTES:
            for span in group:
                distinct, strides = _without_gaps(sources[span.number])
                views[span.number] = len(sent), (tuple(sources[span.number].shape), strides, 0)
                sent.append(leaf_of_tensor(distinct, leaves[span.number].dtype))
            continue
        for span in group:
            tensor = sources[span.number]
            views[span.number] = len(sent), (tuple(tensor.shape), tensor.stride(), span.start - start)
        sent.append(leaf_of_tensor(first.as_strided((length,), (1,), start), leaves[group[0].number].dtype))
    for number, array in enumerate(sources):
        if on_host and type(array) is np.ndarray and array.flags.fnc:
            views[number] = len(sent), (array.shape, tuple(step // array.itemsize for step in array.strides), 0)
            sent.append(leaf_of(array.T, leaves[number].dtype, False))
    if not views:
        return None
    for number, leaf in enumerate(leaves):
        if number not in views:
            views[number] = len(sent), None
            sent.append(leaf)
    return sent, [views[number] for number in range(len(leaves))]


def view_of(arrays: list[Any], view: View) -> Any:
    array, layout = arrays[view[0]], view[1]
    if layout is None:
        return array
    return array.T if type(array) is np.ndarray else array.as_strided(*layout)
