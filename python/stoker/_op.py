"""Operators."""

from __future__ import annotations

import ctypes
import functools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _abi as abi
from . import _dtypes
from ._arrays import HostArray, c_array, to_shape
from ._calls import call, decode, encode
from ._errors import ArgumentError
from ._handle import Handle, read_text
from ._native import forget_named_ops


def plain_attribute(value: Any) -> Any:
    """An attribute as JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, bytes):
        return decode(value)
    if isinstance(value, Mapping):
        return {name: plain_attribute(item) for name, item in value.items()}
    if isinstance(value, Sequence):
        return [plain_attribute(item) for item in value]
    return _dtypes.parse(value).name


def _to_json(attributes: Mapping[str, Any]) -> str:
    return json.dumps(plain_attribute(attributes))


@dataclass(frozen=True)
class BackwardGraph:
    """An operator that computes the gradients of another's inputs. The rest are indices of inputs or outputs.

    `op` takes the saved inputs, the saved outputs and the gradients of `saved_gradients`, in that order. It gives a
    gradient for each of `gets_gradient`.
    """

    op: Op
    saved_inputs: tuple[int, ...]
    saved_outputs: tuple[int, ...]
    saved_gradients: tuple[int, ...]
    gets_gradient: tuple[int, ...]


def _marked(mask: Sequence[int]) -> tuple[int, ...]:
    return tuple(index for index, mark in enumerate(mask) if mark)


class Op(Handle):
    """One of ONNX's types of operator, or a registered one, with its attributes. It serves any channel.

    Two are equal if they mean the same, however their attributes were spelled.
    """

    def __init__(self, type: str, /, **attributes: Any) -> None:
        call(abi.op_create, encode(type), encode(_to_json(attributes)), self._handle)

    @property
    def type(self) -> str:
        name = ctypes.c_char_p()
        call(abi.op_type, self._handle, name)
        return decode(name.value)

    @functools.cached_property
    def _is_built_in(self) -> bool:
        return self.type in _built_in_names()

    @property
    def attributes(self) -> dict[str, Any]:
        """With the defaults filled in."""
        return dict(self.describe()["attributes"] or {})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Op):
            return NotImplemented
        equal = ctypes.c_uint32()
        call(abi.op_equal, self._handle, other._handle, equal)
        return bool(equal.value)

    def __hash__(self) -> int:
        found = ctypes.c_uint64()
        call(abi.op_hash, self._handle, found)
        return found.value

    def __repr__(self) -> str:
        if not self.handle:
            return "<closed stoker.Op>"
        attributes = "".join(f", {name}={value!r}" for name, value in self.attributes.items())
        return f"stoker.Op({self.type!r}{attributes})"

    def backward_graph(
        self, *inputs: Any, needs_gradient: Sequence[bool] | None = None, has_gradient: Sequence[bool] = (True,)
    ) -> BackwardGraph | None:
        """How the gradients of the inputs are computed, or None if none gets one.

        An input is a `(shape, dtype)` pair, or None if it is omitted. One whose elements decide a shape is an array.
        `needs_gradient` has a flag for each input, by default set, and `has_gradient` one for each output.
        """
        count, outputs = len(inputs), len(has_gradient)
        needs = [each is not None for each in inputs] if needs_gradient is None else needs_gradient
        if len(needs) != count:
            raise ArgumentError(f"needs_gradient has {len(needs)} flags, but there are {count} inputs")
        arrays, host_arrays = (abi.array_t * count)(), []
        for index, given in enumerate(inputs):
            if isinstance(given, tuple):
                shape, dtype = to_shape(given[0]), _dtypes.parse(given[1])
                arrays[index] = c_array(None, shape, dtype)
                arrays[index].size = 0
            elif given is not None:
                host_arrays.append(HostArray(np.asarray(given) if isinstance(given, list | int | float) else given))
                arrays[index] = c_array(host_arrays[-1].address, host_arrays[-1].shape, host_arrays[-1].dtype)
        op, saved, gets = Op.__new__(Op), (ctypes.c_uint8 * (count + 2 * outputs))(), (ctypes.c_uint8 * count)()
        wanted, had = ((ctypes.c_uint8 * len(flags))(*map(bool, flags)) for flags in (needs, has_gradient))
        if not call(abi.op_backward_graph, self._handle, arrays, wanted, count, had, outputs, op._handle, saved, gets):
            return None
        masks = saved[:count], saved[count : count + outputs], saved[count + outputs :], gets[:]
        return BackwardGraph(op, *map(_marked, masks))

    @staticmethod
    def types() -> dict[str, dict[str, Any]]:
        """Every type of operator by name, with its `inputs`, `attributes`, `dtypes` and more."""
        listed = json.loads(read_text(lambda text, hold: call(abi.op_list, text, hold)))
        return {each["type"]: each for each in listed}

    @staticmethod
    def decomposed() -> list[str]:
        """The types that have run as their decomposition in place of a direct kernel or rule."""
        return list(json.loads(read_text(lambda text, hold: call(abi.op_list_decomposed, text, hold))))

    @staticmethod
    def clear_decomposed() -> None:
        """Empties the list that `decomposed` gives."""
        call(abi.op_clear_decomposed)


@functools.lru_cache(1024)
def _built_in(name: str, attributes: str) -> Op | None:
    """A registered type is not remembered, since its name may come to mean another."""
    return _create(name, attributes) if name in _built_in_names() else None


@functools.cache
def _built_in_names() -> frozenset[str]:
    return frozenset(name for name, entry in Op.types().items() if entry["builtin"])


def forget_built_ins() -> None:
    """A registration can replace a built-in type, and its end brings that type back."""
    _built_in_names.cache_clear()
    _built_in.cache_clear()
    forget_named_ops()


def _create(name: str, attributes: str) -> Op:
    op = Op.__new__(Op)
    call(abi.op_create, encode(name), encode(attributes), op._handle)
    return op


def named(name: str, attributes: Mapping[str, Any]) -> Op:
    """An operator that is shared with other callers, and so must not be closed."""
    as_json = _to_json(attributes) if attributes else ""
    return _built_in(name, as_json) or _create(name, as_json)
