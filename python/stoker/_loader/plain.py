"""Copies a state into the types that `torch.load(weights_only=True)` accepts, and back.

NumPy's arrays and scalars and a few containers become tagged tuples. Tensors stay tensors. An object of any other class
is copied as it is, and its owner decides whether to trust it.
"""

from __future__ import annotations

import collections
import copy
import sys
from typing import Any

import numpy as np

_TAG = "stoker.plain"
_ATOMS = frozenset({int, float, str, bool, type(None)})


def to_plain(value: Any) -> Any:
    kind = type(value)
    if kind in _ATOMS or (kind is bytes and value):
        return value
    if kind in (list, tuple):
        return kind(value) if _ATOMS.issuperset(map(type, value)) else kind(map(to_plain, value))
    if kind is dict:
        if _ATOMS.issuperset(map(type, value)):
            return {key: to_plain(item) for key, item in value.items()}
        return _TAG, "dict", to_plain(list(value.items()))
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OVT" and value.dtype.itemsize:
        return (
            _TAG,
            "array" if kind is np.ndarray else "scalar",
            value.dtype.str,
            value.shape,
            to_plain(value.tobytes()),
        )
    if kind in (set, frozenset, bytes):
        return _TAG, kind.__name__, to_plain(list(value))
    if kind in (range, slice):
        return _TAG, kind.__name__, *to_plain((value.start, value.stop, value.step))
    if kind is collections.deque:
        return _TAG, "deque", to_plain(list(value)), value.maxlen
    if (torch := sys.modules.get("torch")) and kind is torch.Tensor:
        # A view would take all of its storage along.
        return value.detach().clone()
    return copy.deepcopy(value)


def _array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    return np.frombuffer(data, dtype).reshape(shape).copy()


_MAKERS: dict[str, Any] = {
    "array": _array,
    "scalar": lambda *parts: _array(*parts)[()],
    **{kind.__name__: kind for kind in (dict, set, frozenset, bytes, range, slice, collections.deque)},
}


def from_plain(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: from_plain(item) for key, item in value.items()}
    if kind not in (list, tuple):
        return value
    if value and type(value[0]) is str and value[0] == _TAG:
        return _MAKERS[value[1]](*map(from_plain, value[2:]))
    return kind(map(from_plain, value))
