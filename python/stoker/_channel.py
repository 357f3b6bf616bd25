"""Channels: an order of operators."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _abi as abi
from . import _dtypes
from ._arrays import HOST, Array, Borrowed, NumpyArray, c_array
from ._borrowing import borrow, is_on_cuda
from ._calls import SLICE_MS, bounded, call, check, encode, milliseconds, sized, wait
from ._consumer import Consumer
from ._dtypes import Dtype
from ._errors import ArgumentError, Closed
from ._handle import Handle, handle_of, read_text
from ._loans import end_marked
from ._op import Op, named
from ._streams import Stream
from ._tape import Tape
from ._tensor import CLOSED, ONE, Tensor, apply_unchecked, blank, blanks
from .devices import resolve

_NUMBERS = (bool, int, float, complex)
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_MAX_NUMBERS = 256


@functools.cache
def _packing(count: int) -> tuple[Callable[..., bytes], ctypes.c_size_t]:
    return struct.Struct(f"{count}Q").pack, ctypes.c_size_t(count)


def _holds_a_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(each, Tensor) or (isinstance(each, list | tuple) and _holds_a_tensor(each)) for each in items)


def _is_real(dtype: Dtype) -> bool:
    return "float" in dtype.name


def _size(dtype: Dtype) -> int:
    return dtype.storage.itemsize


def _makes_new_arrays(source: object) -> bool:
    """Whether nothing writes a batch after it has been given. Any other source may be refilling one buffer."""
    # The loader is slow to import, and there is none until it has been.
    loader = sys.modules.get(f"{__package__}._loader.loader")
    return loader is not None and isinstance(source, loader.Loader) and bool(source.num_workers)


class Channel(Handle):
    """Runs operators in the order in which they are applied, while the caller carries on. Any thread may use it.

    Its tensors are on `device` unless another is named. `max_pending` operators, which write `max_pending_bytes`, may
    wait to run. A call waits for room, or for a value that decides a shape, for `timeout` at most. `stream` takes the
    device's kernels, and `seed` starts the random numbers. Closing it cancels nothing, and its tensors can still be
    read.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        max_pending: int | None = None,
        max_pending_bytes: int | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
        seed: int | None = None,
    ) -> None:
        self.device = stream.device if device is None and stream else resolve(device)
        self._numbers: dict[object, Tensor] = {}
        self._timeout, total = timeout, milliseconds(timeout)
        options = sized(
            abi.channel_options_t,
            max_pending=bounded("max_pending", max_pending or 0),
            max_pending_bytes=bounded("max_pending_bytes", max_pending_bytes or 0),
            timeout_ms=SLICE_MS if total == abi.FOREVER else max(1, min(total, SLICE_MS)),
            stream=handle_of(stream),
            # To the library 0 is no seed.
            seed=0 if seed is None else bounded("seed", seed, 64) or 1 << 63,
        )
        call(abi.channel_create, encode(self.device), options, self._handle)

    @functools.cached_property
    def stream(self) -> Stream:
        """The stream on which the device's kernels are queued, some time after they are applied."""
        stream = Stream.__new__(Stream)
        stream.device = self.device
        call(abi.channel_stream, self._handle, stream._handle)
        return stream

    def _attempt(self, function: Callable[..., int], *arguments: object) -> None:
        """Makes a call whose wait is the channel's own, which is one slice."""
        wait(lambda _: function(*arguments), self._timeout)

    def close(self) -> None:
        super().close()
        vars(self).get("_numbers", {}).clear()

    def sync(self, timeout: float | None = None) -> None:
        """Waits for every operator so far, and raises the first failure that no read has. It also flushes the log."""
        try:
            wait(lambda ms: abi.channel_sync(self._handle, ms), timeout)
        finally:
            end_marked()

    def get_random_state(self) -> str:
        """Text that says where its random sequences stand after the operators applied so far. It does not wait."""
        return read_text(lambda text, hold: call(abi.channel_get_random_state, self._handle, text, hold))

    def set_random_state(self, state: str) -> None:
        """Carries on from a state that any channel gave, in any process and on any device."""
        call(abi.channel_set_random_state, self._handle, encode(state))

    def put(
        self,
        array: Any,
        *,
        dtype: Any = None,
        device: str | None = None,
        quantization: tuple[float, int] | None = None,
    ) -> Tensor:
        """A tensor with a copy of an array in host memory, of bytes, or of numbers as NumPy takes them.

        `dtype` converts as `Cast` does. `quantization` is the scale and the zero point of the array's integers.
        """
        lent = Borrowed(np.asarray(array) if isinstance(array, (*_NUMBERS, list, tuple, range)) else array)
        host, tensor = c_array(lent.address, lent.shape, lent.dtype), blank(self)
        if dtype is None and device is None and quantization is None:
            self._attempt(abi.tensor_put, self._handle, host, tensor._handle)
            return tensor
        options = sized(abi.tensor_options_t, device=encode(device))
        if dtype is not None:
            options.dtype = _dtypes.parse(dtype).number
        if quantization is not None:
            options.quantization = ctypes.pointer(_dtypes.c_quantization(*quantization))
        self._attempt(abi.tensor_put_as, self._handle, host, options, tensor._handle)
        return tensor

    def borrow(self, array: Any) -> Tensor:
        """A tensor that reads an array where it lies, with its strides: NumPy's, a `stoker.Array`, or any with DLPack.

        It keeps the array alive, which must not change until the tensor and the operators that use it have gone.
        """
        return borrow(self, array)

    def batches(self, source: Consumer | Iterable[Any], *, timeout: float | None = None) -> Iterator[Any]:
        """One epoch of a `Consumer`, a `Loader` or any iterable, with tensors in place of its arrays.

        The batches of a consumer, or of a loader with workers, are not copied. Others are, since their source may reuse
        its memory. A consumer's slot is free when its tensors and their operators have gone, and `timeout` is for each
        batch.
        """
        if not isinstance(source, Consumer):
            yield from map(functools.partial(self._adopt, is_new=_makes_new_arrays(source)), source)
            return

        def columns_of(lease: Handle) -> tuple[Tensor, ...]:
            handles, tensors = blanks(self, len(source._columns))
            call(abi.tensor_from_batch, self._handle, lease._handle, handles, len(tensors))
            return tensors

        with contextlib.suppress(Closed):
            yield from iter(lambda: source._next(columns_of, timeout), None)

    def _adopt(self, item: Any, is_new: bool) -> Any:
        if isinstance(item, Mapping):
            return {key: self._adopt(value, is_new) for key, value in item.items()}
        if isinstance(item, list | tuple):
            parts = [self._adopt(part, is_new) for part in item]
            return (
                type(item)(*parts) if hasattr(item, "_fields") else tuple(parts) if isinstance(item, tuple) else parts
            )
        if not hasattr(item, "__dlpack__") or (isinstance(item, np.ndarray) and item.dtype.kind in "OSUMm"):
            return item
        # Nobody writes our tensors, or our arrays on a device.
        if not (is_new or isinstance(item, Tensor) or (isinstance(item, Array) and item.device != HOST)):
            if not is_on_cuda(item):
                return self.put(item)
            # The array's own library orders this copy before its later writes. PyTorch calls it `clone`.
            item = item.clone() if hasattr(item, "clone") else item.copy()
        return self.borrow(item).to(self.device)

    def _operand(self, given: Any, like: Dtype | None) -> Tensor:
        """A tensor of anything, to be used only as an input."""
        if isinstance(given, Tensor):
            return given
        if type(given) in _NUMBERS:
            # Unlike the numbers, their spellings tell 0.0 from -0.0 and 1 from True.
            key = repr(given), like and like.number
            known = self._numbers.get(key)
            return self._put_number(given, like, key) if known is None else known
        if isinstance(given, (*_NUMBERS, np.number)):
            return self._put_scalar(np.asarray(given))
        if is_on_cuda(given) or (isinstance(given, Array) and given.device != HOST):
            raise ArgumentError(f"the {type(given).__name__} is on a device; borrow makes a tensor of it")
        # As one constant, they would be stacked, and their gradients lost.
        if isinstance(given, list | tuple) and _holds_a_tensor(given):
            raise TypeError("an input is a list of tensors; give each as an argument, as in apply(op, *tensors)")
        return self.put(given)

    def _put_scalar(self, number: NumpyArray, dtype: Dtype | None = None) -> Tensor:
        """A tensor that gives way to the type of a `float16` or `bfloat16` one."""
        lent, tensor = Borrowed(number), blank(self)
        options = sized(abi.tensor_options_t, dtype=dtype.number if dtype else 0, flags=abi.TENSOR_SCALAR)
        self._attempt(abi.tensor_put_as, self._handle, c_array(lent.address, (), lent.dtype), options, tensor._handle)
        return tensor

    def _put_number(self, number: Any, like: Dtype | None, key: object) -> Tensor:
        """It takes the type `like`, unless that is of a lesser kind."""
        kind = like.storage.kind if like and like.in_numpy else "f"
        if like is None or _KINDS[kind] < _NUMBERS.index(type(number)):
            tensor = self._put_scalar(np.asarray(number))
        elif kind in "iu" and not np.iinfo(like.storage).min <= number <= np.iinfo(like.storage).max:
            raise ArgumentError(f"{like.name} cannot hold {number}; apply Cast to the tensor first")
        else:
            tensor = self._put_scalar(np.asarray(number, like.storage if like.in_numpy else float), like)
        # A cycle would keep the channel until a collection.
        del tensor.channel
        if len(self._numbers) >= _MAX_NUMBERS:
            self._numbers.clear()
        self._numbers[key] = tensor
        return tensor

    def _operands(self, op: Op, inputs: tuple[Any, ...]) -> list[Tensor | None]:
        facts = [each._facts for each in inputs if isinstance(each, Tensor)]
        if op._is_built_in:
            real = max(filter(_is_real, (each.computed_in for each in facts)), key=_size, default=None)
        else:
            # Nothing promotes a registered operator's inputs, so its kernel gets the number in the tensors' own type.
            real = next(filter(_is_real, (each.dtype for each in facts)), None)
        return [None if each is None else self._operand(each, real if type(each) is float else None) for each in inputs]

    def apply(self, op: Op | str, /, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Applies an operator, and gives its output, or a tuple of its first `outputs`, before they are computed.

        `op` may be a type's name, with `attributes`. None is an omitted input. Any other input that is not a tensor is
        put. A Python float takes the type of the real tensors, but arithmetic does not round it to 16 bits first. Wrong
        inputs raise here. What fails later, such as a bad index, is raised by reading a tensor that depends on it, or
        else by `sync`.
        """
        if type(op) is not Op or attributes:
            if not isinstance(op, str):
                raise TypeError("apply takes a stoker.Op, or the name of a type and its attributes")
            op = named(op, attributes)
        handles = []
        for each in inputs:
            if isinstance(each, Tensor):
                handles.append(each._handle.value or CLOSED)
            elif each is None:
                handles.append(0)
            else:
                return self.apply(op, *self._operands(op, inputs), outputs=outputs)
        pack, count = _packing(len(handles))
        result: Any
        if outputs == 1:
            result = object.__new__(Tensor)
            result._handle, result.channel = ctypes.c_uint64(), self
            arguments = self._handle, op._handle, pack(*handles), count, ctypes.byref(result._handle), ONE
        else:
            places, result = blanks(self, bounded("outputs", outputs, 16))
            arguments = self._handle, op._handle, pack(*handles), count, ctypes.byref(places), ctypes.c_size_t(outputs)
        if status := apply_unchecked(*arguments):
            if status != abi.TIMEOUT:
                check(status)
            self._attempt(apply_unchecked, *arguments)
        return result

    def tape(self, *watched: Tensor) -> Tape:
        """Begins to record what comes of these tensors, for their gradients."""
        tape = Tape.__new__(Tape)
        tape._begin(self, watched)
        return tape
