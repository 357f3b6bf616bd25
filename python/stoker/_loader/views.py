"""Arrays of a batch that overlap or are not row-major. The memory that they span is sent once, and viewed again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Shape
from .collate import Leaf, leaf_of, leaf_of_tensor

View = tuple[int, tuple[Shape, Shape, int] | None]
"""An array's number, and the view's shape, strides and offset in elements, or None for the whole array."""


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


def _tensor_groups(leaves: list[Leaf], sources: list[Any], on_host: bool) -> Iterator[list[_Span]]:
    storages: dict[Any, list[int]] = {}
    for number, tensor in enumerate(sources):
        if leaves[number].is_tensor and type(tensor) is not Leaf:
            storages.setdefault((tensor.untyped_storage(), tensor.dtype) if on_host else number, []).append(number)
    for numbers in storages.values():
        if len(numbers) == 1 and sources[numbers[0]].is_contiguous():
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
        # Slices with wide gaps are sent separately, and without the gaps. On a device, no two elements share memory.
        if length > elements or (length < elements and not on_host) or (len(group) == 1 and first.is_contiguous()):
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
