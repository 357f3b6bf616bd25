"""Tensors, and the ways to read them."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _abi as abi
from . import _dlpack, _dtypes
from ._arrays import HOST, Array, NumpyArray, Shape, to_numpy, view
from ._calls import call, check, decode, encode, sized, wait
from ._dtypes import Dtype
from ._errors import ArgumentError
from ._handle import Handle, handle_of
from ._library import unchecked
from ._loans import Loan, end_marked
from ._op import Op
from ._streams import Stream

if TYPE_CHECKING:
    from ._channel import Channel

CLOSED = 2**64 - 1
"""For a tensor that has been closed, whose zero handle would mean an omitted input."""


class _Facts(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: Dtype
    device: str
    quantization: tuple[float, int] | None
    computed_in: Dtype
    """The type that a Python number has in arithmetic with the tensor."""


_FLOAT32, _HALVES = _dtypes.BY_NUMBER[abi.DTYPE_FLOAT32], (abi.DTYPE_FLOAT16, abi.DTYPE_BFLOAT16)

# Calls to Python functions would cost more than a small operator does, so the usual cases below make none.
apply_unchecked = unchecked(abi.op_apply)
ONE, _TWO = ctypes.c_size_t(1), ctypes.c_size_t(2)
_pack_two = struct.Struct("2Q").pack


def _operator(name: str, *, reflected: bool = False, compares: bool = False) -> Callable[[Tensor, Any], Tensor]:
    op: Op | None = None

    def method(self: Tensor, other: Any) -> Tensor:
        nonlocal op
        channel, op = self.channel, op or Op(name)
        if not isinstance(other, Tensor):
            try:
                other = channel._operand(other, self._facts.computed_in)
            except ArgumentError:
                if not compares or type(other) is not int:
                    raise
                # An integer that the type cannot hold is above every element, or below every one.
                other = channel._operand(math.inf if other > 0 else -math.inf, _FLOAT32)
        left, right = (other, self) if reflected else (self, other)
        result = object.__new__(Tensor)
        result._handle, result.channel = ctypes.c_uint64(), channel
        inputs = _pack_two(left._handle.value or CLOSED, right._handle.value or CLOSED)
        if status := apply_unchecked(channel._handle, op._handle, inputs, _TWO, ctypes.byref(result._handle), ONE):
            if status != abi.TIMEOUT:
                check(status)
            result = channel.apply(op, left, right)
        return result

    return method


class Tensor(Handle):
    """Elements that never change, and may not have been computed yet. A `Channel` makes them.

    Only reading the elements waits. Python's operators apply ONNX's, so `/` truncates integers.
    """

    channel: Channel
    _drop = unchecked(abi.release)

    def __init__(self) -> None:
        raise TypeError("a stoker.Tensor comes from a Channel's put, borrow or apply")

    def __del__(self) -> None:
        if self._handle:
            self._drop(self._handle)

    @functools.cached_property
    def _facts(self) -> _Facts:
        found = sized(abi.tensor_properties_t)
        if status := abi.tensor_get_properties(self._handle, found):
            check(status)
        shape, strides = tuple(found.shape[: found.rank]), tuple(found.strides[: found.rank])
        quantization = (found.scale, found.zero_point) if found.scale else None
        dtype = _dtypes.BY_NUMBER[found.dtype]
        computed_in = _FLOAT32 if quantization or dtype.number in _HALVES else dtype
        return _Facts(shape, strides, dtype, decode(found.device.name), quantization, computed_in)

    @property
    def shape(self) -> Shape:
        return self._facts.shape

    @property
    def strides(self) -> Shape:
        """In elements. A view's may be zero or negative."""
        return self._facts.strides

    @property
    def dtype(self) -> str:
        """The name of the type that is stored, such as `"float32"`."""
        return self._facts.dtype.name

    @property
    def device(self) -> str:
        return self._facts.device

    @property
    def quantization(self) -> tuple[float, int] | None:
        """A quantised tensor's scale and zero point."""
        return self._facts.quantization

    def to(self, device: str | None) -> Tensor:
        """The same elements on a device, which are copied if they are on another. Gradients go back through it."""
        moved = blank(self.channel)
        self.channel._attempt(abi.tensor_to_device, self._handle, encode(device), moved._handle)
        return moved

    def _hold(self) -> Handle:
        """Another handle, which `close` leaves alone."""
        hold = Handle()
        call(abi.tensor_to_device, self._handle, self.device.encode(), hold._handle)
        return hold

    def numpy(self, timeout: float | None = None) -> NumpyArray:
        """Waits for the elements, or raises the error of the operator that failed to make them.

        The array is read-only and keeps its memory alive. Only a view, or a tensor on a device, is copied.
        """
        hold, found, facts = self._hold(), abi.array_t(), self._facts
        wait(lambda ms: abi.tensor_value(hold._handle, ms, found), timeout)
        end_marked()
        return to_numpy(view(found.data, facts.shape, facts.dtype.storage, hold, read_only=True), facts.dtype)

    def array(self, stream: Stream | None = None, *, timeout: float | None = None) -> Array:
        """The dense elements on the tensor's device, for a kernel of your own, which must not write them.

        With a `stream`, it is that stream's later work that waits for them.
        """
        hold, found, facts = self._hold(), abi.array_t(), self._facts
        wait(lambda ms: abi.tensor_data(hold._handle, handle_of(stream), ms, found), timeout)
        return Array(view(found.data, facts.shape, facts.dtype.storage, hold), facts.dtype, facts.device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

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
        """Shares the memory, with its strides. The importer must not write it, unless it asked for a copy."""
        dtype, device, (kind, _) = self._facts.dtype, self.device, self.__dlpack_device__()
        leaves = dl_device not in (None, self.__dlpack_device__())
        if copy or leaves:
            if copy is False or (dl_device or self.__dlpack_device__()) != _dlpack.device(HOST):
                raise BufferError(f"a stoker.Tensor is exported where it is, on {device}, or as a copy on the CPU")
            return self.to(HOST).array().__dlpack__(max_version=max_version, copy=True)
        ordered = Stream.wrap(device, _dlpack.raw_stream(stream)) if kind == _dlpack.CUDA and stream != -1 else None
        export, size = _dlpack.Export(), dtype.storage.itemsize
        wait(lambda ms: abi.tensor_to_dlpack(self._handle, handle_of(ordered), ms, export.place), None)
        shared = export.managed[0].tensor
        strides = tuple(stride * size for stride in shared.strides[: shared.ndim])
        # A capsule without a version cannot say that it is read-only.
        read_only = max_version is not None and max_version[0] >= 1
        storage = view(shared.data, self.shape, dtype.storage, export, read_only=read_only, strides=strides)
        return Array(storage, dtype, device).__dlpack__(max_version=max_version)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __int__(self) -> int:
        return int(self.numpy().item())

    def __repr__(self) -> str:
        if not self.handle:
            return "<closed stoker.Tensor>"
        return f"stoker.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    # NumPy then leaves `array + tensor` to the tensor.
    __array_priority__ = 100
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __le__ = _operator("Less", compares=True), _operator("LessOrEqual", compares=True)
    __gt__, __ge__ = _operator("Greater", compares=True), _operator("GreaterOrEqual", compares=True)

    _equal = _operator("Equal", compares=True)
    __hash__ = Handle.__hash__

    def __eq__(self, other: object) -> Any:
        comparable = isinstance(other, int | float | list | tuple | np.generic) or hasattr(other, "__dlpack__")
        return self._equal(other) if comparable else NotImplemented

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else self.channel.apply("Not", equal)

    def __neg__(self) -> Tensor:
        result: Tensor = self.channel.apply("Neg", self)
        return result

    def __abs__(self) -> Tensor:
        result: Tensor = self.channel.apply("Abs", self)
        return result


class LentTensor(Tensor):
    """One that reads Python's memory."""

    _loan: Loan | None = None

    def close(self) -> None:
        super().close()
        if loan := self.__dict__.pop("_loan", None):
            loan.watch()

    def __del__(self) -> None:
        self.close()


def blank(channel: Channel, handle: ctypes.c_uint64 | None = None) -> Tensor:
    """A tensor whose handle the library has yet to write."""
    tensor = object.__new__(Tensor)
    tensor._handle, tensor.channel = ctypes.c_uint64() if handle is None else handle, channel
    return tensor


def blanks(channel: Channel, count: int) -> tuple[ctypes.Array[ctypes.c_uint64], tuple[Tensor, ...]]:
    """An array of handles, and the tensors that own them."""
    handles = (ctypes.c_uint64 * count)()
    return handles, tuple(blank(channel, ctypes.c_uint64.from_buffer(handles, 8 * index)) for index in range(count))
