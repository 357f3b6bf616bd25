"""The type that a Python number takes when it is an operator's input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import NumpyArray
from ._dtypes import Dtype
from ._errors import ArgumentError
from ._tensor_properties import TensorProperties

NUMBER_TYPES = (bool, int, float, complex)
# For each of NumPy's kinds, the index in `NUMBER_TYPES` of the widest Python type that it can hold.
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _is_real(dtype: Dtype) -> bool:
    return "float" in dtype.name


def dtype_for_floats(tensors: Sequence[TensorProperties], *, is_built_in: bool) -> Dtype | None:
    """The type of a Python float among an operator's other inputs, or None if none of those is real."""
    if is_built_in:
        reals = filter(_is_real, (tensor.computed_in for tensor in tensors))
        return max(reals, key=lambda dtype: dtype.storage.itemsize, default=None)
    # Nothing promotes a registered operator's inputs, so its kernel gets the number in the tensors' own type.
    return next(filter(_is_real, (tensor.dtype for tensor in tensors)), None)


def to_scalar(number: Any, like: Dtype | None) -> tuple[NumpyArray, Dtype | None]:
    """A number as an array, and the type to convert it to: `like`, unless that is of a lower kind than the number."""
    kind = like.storage.kind if like and like.in_numpy else "f"
    if like is None or _KINDS[kind] < NUMBER_TYPES.index(type(number)):
        return np.asarray(number), None
    if kind in "iu" and not np.iinfo(like.storage).min <= number <= np.iinfo(like.storage).max:
        raise ArgumentError(f"{like.name} cannot hold {number}; apply Cast to the tensor first")
    return np.asarray(number, like.storage if like.in_numpy else float), like
