"""The interpreter's three main classes: `Channel`, `Tensor` and `Tape`.

They share a module because their public interfaces refer to one another: a channel makes tensors and tapes, and each of
those has its `channel`. Logic that needs none of the three is in the modules that this one imports.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from . import _abi as abi
from . import _dlpack, _dtypes
from ._arrays import HOST, Array, HostArray, NumpyArray, Shape, c_array, to_numpy, view
from ._batches import map_arrays, may_reuse_memory
from ._borrowing import describe_cuda_array, describe_host_array, is_device_array, is_on_cuda
from ._calls import SLICE_MS, bounded, call, check, encode, milliseconds, sized, wait
from ._consumer import Consumer
from ._dtypes import Dtype
from ._errors import ArgumentError, Closed, StateError
from ._handle import Handle, handle_of, read_text
from ._keep_alive import MARK_RELEASED, KeepAlive, drop_released
from ._library import unchecked
from ._op import Op, named
from ._scalars import NUMBER_TYPES, dtype_for_floats, to_scalar
from ._streams import Stream
from ._tensor_properties import FLOAT32, TensorProperties, read_properties
from .devices import resolve

# Stands for a tensor that has been closed, whose zero handle would mean an omitted input.
_CLOSED_HANDLE = 2**64 - 1
_MAX_CACHED_NUMBERS = 256

# A call of a Python function costs more than a small operator, so the fast paths of `apply` and `_operator` make none.
_apply_unchecked = unchecked(abi.op_apply)
_ONE, _TWO = ctypes.c_size_t(1), ctypes.c_size_t(2)
_pack_two = struct.Struct("2Q").pack


@functools.cache
def _handle_packer(count: int) -> tuple[Callable[..., bytes], ctypes.c_size_t]:
    return struct.Struct(f"{count}Q").pack, ctypes.c_size_t(count)


def _holds_a_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(each, Tensor) or (isinstance(each, list | tuple) and _holds_a_tensor(each)) for each in items)


class Channel(Handle):
    """Runs operators in the order in which they are applied, while the caller carries on. Any thread may use it.

    Its tensors are on `device` unless another is named. `max_pending` operators, which write `max_pending_bytes`, may
    wait to run. A call waits for space under those limits, or for a value that decides a shape, for at most
    `timeout`. `stream` takes the device's kernels, and `seed` starts the random numbers. Closing a channel cancels
    nothing, and its tensors can still be read.

    A forked child keeps its `Op`s and the arrays that it had read, and needs channels of its own. Under
    `STOKER_EAGER_SYNC`, Ctrl-C waits for the operator that is running.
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

    def _call_with_timeout(self, function: Callable[..., int], *arguments: object) -> None:
        """Makes a call that takes no timeout. The library gives up after one slice, so the call is repeated."""
        wait(lambda _: function(*arguments), self._timeout)

    def close(self) -> None:
        super().close()
        vars(self).get("_numbers", {}).clear()

    def sync(self, timeout: float | None = None) -> None:
        """Waits for every operator so far, and raises the first failure that no read has. It also flushes the log."""
        try:
            wait(lambda ms: abi.channel_sync(self._handle, ms), timeout)
        finally:
            drop_released()

    def get_random_state(self) -> str:
        """The state of its random numbers after the operators applied so far, as text. It does not wait."""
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
        source = HostArray(np.asarray(array) if isinstance(array, (*NUMBER_TYPES, list, tuple, range)) else array)
        host, tensor = c_array(source.address, source.shape, source.dtype), unfilled_tensor(self)
        if dtype is None and device is None and quantization is None:
            self._call_with_timeout(abi.tensor_put, self._handle, host, tensor._handle)
            return tensor
        options = sized(abi.tensor_options_t, device=encode(device))
        if dtype is not None:
            options.dtype = _dtypes.parse(dtype).number
        if quantization is not None:
            options.quantization = ctypes.pointer(_dtypes.c_quantization(*quantization))
        self._call_with_timeout(abi.tensor_put_as, self._handle, host, options, tensor._handle)
        return tensor

    def borrow(self, array: Any) -> Tensor:
        """A tensor that reads an array in place, with its strides: NumPy's, a `stoker.Array`, or any with DLPack.

        It keeps the array alive, which must not change until the tensor and the operators that use it have gone.

        The array is released at the first `sync()` or `numpy()` after its last operator has run.
        """
        shared, stream = None, None
        if is_on_cuda(array):
            device = f"gpu{array.__dlpack_device__()[1]}"
            stream = self.stream if device == self.device else Stream.current(device)
            shared, owner = describe_cuda_array(array, stream)
        elif is_device_array(array):
            owner = array
        else:
            shared, owner = describe_host_array(array)
        tensor, keep_alive = _BorrowedTensor.__new__(_BorrowedTensor), KeepAlive(owner)
        tensor.channel, managed = self, ctypes.byref(keep_alive.managed)
        try:
            if shared is None:
                memory, name = c_array(array.address, array.shape, array._dtype), encode(array.device)
                self._call_with_timeout(
                    abi.tensor_borrow, self._handle, name, memory, MARK_RELEASED, managed, tensor._handle
                )
            else:
                keep_alive.managed.tensor = shared
                self._call_with_timeout(
                    abi.tensor_from_dlpack, self._handle, managed, handle_of(stream), tensor._handle
                )
        finally:
            if tensor.handle:
                tensor._keep_alive = keep_alive
            else:
                keep_alive.cancel()
        return tensor

    def batches(self, source: Consumer | Iterable[Any], *, timeout: float | None = None) -> Iterator[Any]:
        """One epoch of a `Consumer`, a `Loader` or any iterable, with tensors in place of its arrays.

        The batches of a consumer, or of a loader with workers, are not copied. Others are, since their source may reuse
        its memory. A consumer's slot is free when its tensors and their operators have gone, and `timeout` is for each
        batch.
        """
        if not isinstance(source, Consumer):
            convert = functools.partial(self._batch_tensor, may_change=may_reuse_memory(source))
            yield from map(functools.partial(map_arrays, convert), source)
            return

        def columns_of(lease: Handle) -> tuple[Tensor, ...]:
            with new_tensors(self, len(source._columns)) as (handles, tensors):
                call(abi.tensor_from_batch, self._handle, lease._handle, handles, len(tensors))
            return tensors

        with contextlib.suppress(Closed):
            yield from iter(lambda: source._next(columns_of, timeout), None)

    def _batch_tensor(self, item: Any, may_change: bool) -> Tensor:
        # Stoker's own tensors and device arrays are never overwritten, so they need no copy.
        if may_change and not (isinstance(item, Tensor) or is_device_array(item)):
            if not is_on_cuda(item):
                return self.put(item)
            # The array's own library orders this copy before its later writes. PyTorch calls it `clone`.
            item = item.clone() if hasattr(item, "clone") else item.copy()
        return self.borrow(item).to(self.device)

    def _operand(self, given: Any, like: Dtype | None) -> Tensor:
        """Converts an operator's input to a tensor. The result may be cached, so it must not reach the user."""
        if isinstance(given, Tensor):
            return given
        if type(given) in NUMBER_TYPES:
            # Unlike the numbers, their reprs tell 0.0 from -0.0 and 1 from True.
            key = repr(given), like and like.number
            known = self._numbers.get(key)
            return self._put_number(given, like, key) if known is None else known
        if isinstance(given, (*NUMBER_TYPES, np.number)):
            return self._put_scalar(np.asarray(given))
        if is_on_cuda(given) or is_device_array(given):
            raise ArgumentError(f"the {type(given).__name__} is on a device; borrow makes a tensor of it")
        # As one constant, they would be stacked, and their gradients lost.
        if isinstance(given, list | tuple) and _holds_a_tensor(given):
            raise TypeError("an input is a list of tensors; give each as an argument, as in apply(op, *tensors)")
        return self.put(given)

    def _put_scalar(self, number: NumpyArray, dtype: Dtype | None = None) -> Tensor:
        """A weakly typed scalar: it does not promote a `float16` or `bfloat16` tensor."""
        source, tensor = HostArray(number), unfilled_tensor(self)
        options = sized(abi.tensor_options_t, dtype=dtype.number if dtype else 0, flags=abi.TENSOR_SCALAR)
        self._call_with_timeout(
            abi.tensor_put_as, self._handle, c_array(source.address, (), source.dtype), options, tensor._handle
        )
        return tensor

    def _put_number(self, number: Any, like: Dtype | None, key: object) -> Tensor:
        """Makes the tensor for a Python number, and caches it."""
        tensor = self._put_scalar(*to_scalar(number, like))
        # A reference cycle would keep the channel alive until a garbage collection.
        del tensor.channel
        if len(self._numbers) >= _MAX_CACHED_NUMBERS:
            self._numbers.clear()
        self._numbers[key] = tensor
        return tensor

    def _operands(self, op: Op, inputs: tuple[Any, ...]) -> list[Tensor | None]:
        tensors = [each._properties for each in inputs if isinstance(each, Tensor)]
        real = dtype_for_floats(tensors, is_built_in=op._is_built_in)
        return [None if each is None else self._operand(each, real if type(each) is float else None) for each in inputs]

    def apply(self, op: Op | str, /, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Applies an operator, and gives its output, or a tuple of its first `outputs`, before they are computed.

        `op` may be a type's name, with `attributes`. None is an omitted input. Any other input that is not a tensor is
        copied, as by `put`. A Python float takes the type of the real tensors, but arithmetic does not round it to 16
        bits first. Wrong inputs raise here. A later failure, such as a bad index, is raised by reading a tensor that
        depends on it, or else by `sync`.
        """
        if type(op) is not Op or attributes:
            if not isinstance(op, str):
                raise TypeError("apply takes a stoker.Op, or the name of a type and its attributes")
            op = named(op, attributes)
        handles = []
        for each in inputs:
            if isinstance(each, Tensor):
                handles.append(each.handle or _CLOSED_HANDLE)
            elif each is None:
                handles.append(0)
            else:
                return self.apply(op, *self._operands(op, inputs), outputs=outputs)
        pack, count = _handle_packer(len(handles))
        if outputs == 1:
            result = unfilled_tensor(self)
            arguments = self._handle, op._handle, pack(*handles), count, ctypes.byref(result._handle), _ONE
            if status := _apply_unchecked(*arguments):
                if status != abi.TIMEOUT:
                    check(status)
                self._call_with_timeout(_apply_unchecked, *arguments)
            return result
        with new_tensors(self, bounded("outputs", outputs, 16)) as (made, results):
            self._call_with_timeout(
                _apply_unchecked, self._handle, op._handle, pack(*handles), count, made, ctypes.c_size_t(outputs)
            )
        return results

    def tape(self, *watched: Tensor) -> Tape:
        """Starts to record the operators that depend on these tensors, for their gradients."""
        tape = Tape.__new__(Tape)
        tape._begin(self, watched)
        return tape


def _operator(name: str, *, reflected: bool = False, compares: bool = False) -> Callable[[Tensor, Any], Tensor]:
    op: Op | None = None

    def method(self: Tensor, other: Any) -> Tensor:
        nonlocal op
        channel, op = self.channel, op or Op(name)
        if not isinstance(other, Tensor):
            try:
                other = channel._operand(other, self._properties.computed_in)
            except ArgumentError:
                if not compares or type(other) is not int:
                    raise
                # An integer that the type cannot hold is above every element, or below every one.
                other = channel._operand(math.inf if other > 0 else -math.inf, FLOAT32)
        left, right = (other, self) if reflected else (self, other)
        result = unfilled_tensor(channel)
        inputs = _pack_two(left.handle or _CLOSED_HANDLE, right.handle or _CLOSED_HANDLE)
        if status := _apply_unchecked(channel._handle, op._handle, inputs, _TWO, ctypes.byref(result._handle), _ONE):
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

    def __init__(self) -> None:
        raise TypeError("a stoker.Tensor comes from a Channel's put, borrow or apply")

    @functools.cached_property
    def _properties(self) -> TensorProperties:
        return read_properties(self._handle)

    @property
    def shape(self) -> Shape:
        return self._properties.shape

    @property
    def strides(self) -> Shape:
        """In elements. A view's may be zero or negative."""
        return self._properties.strides

    @property
    def dtype(self) -> str:
        """The name of the type that is stored, such as `"float32"`."""
        return self._properties.dtype.name

    @property
    def device(self) -> str:
        return self._properties.device

    @property
    def quantization(self) -> tuple[float, int] | None:
        """A quantised tensor's scale and zero point."""
        return self._properties.quantization

    def to(self, device: str | None) -> Tensor:
        """The same elements on a device, which are copied if they are on another. Gradients go back through it."""
        moved = unfilled_tensor(self.channel)
        self.channel._call_with_timeout(abi.tensor_to_device, self._handle, encode(device), moved._handle)
        return moved

    def _hold(self) -> Handle:
        """A second handle to the tensor, which keeps its memory alive after `close`."""
        hold = Handle()
        call(abi.tensor_to_device, self._handle, self.device.encode(), hold._handle)
        return hold

    def numpy(self, timeout: float | None = None) -> NumpyArray:
        """Waits for the elements, or raises the error of the operator that failed to make them.

        The array is read-only and keeps its memory alive. Only a view, or a tensor on a device, is copied.
        """
        hold, found, properties = self._hold(), abi.array_t(), self._properties
        wait(lambda ms: abi.tensor_value(hold._handle, ms, found), timeout)
        drop_released()
        return to_numpy(
            view(found.data, properties.shape, properties.dtype.storage, hold, read_only=True), properties.dtype
        )

    def array(self, stream: Stream | None = None, *, timeout: float | None = None) -> Array:
        """The dense elements on the tensor's device, for a kernel of your own, which must not write them.

        With a `stream`, that stream waits for the elements instead of the caller.
        """
        hold, found, properties = self._hold(), abi.array_t(), self._properties
        wait(lambda ms: abi.tensor_data(hold._handle, handle_of(stream), ms, found), timeout)
        return Array(
            view(found.data, properties.shape, properties.dtype.storage, hold), properties.dtype, properties.device
        )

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
        dtype, device, (kind, _) = self._properties.dtype, self.device, self.__dlpack_device__()
        changes_device = dl_device not in (None, self.__dlpack_device__())
        if copy or changes_device:
            if copy is False or (dl_device or self.__dlpack_device__()) != _dlpack.device(HOST):
                raise BufferError(f"a stoker.Tensor is exported where it is, on {device}, or as a copy on the CPU")
            return self.to(HOST).array().__dlpack__(max_version=max_version, copy=True)
        ordered = Stream.wrap(device, _dlpack.raw_stream(stream)) if kind == _dlpack.CUDA and stream != -1 else None
        export, size = _dlpack.Export(), dtype.storage.itemsize
        wait(lambda ms: abi.tensor_to_dlpack(self._handle, handle_of(ordered), ms, export.address), None)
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


class _BorrowedTensor(Tensor):
    """A tensor that reads memory which Python owns."""

    _keep_alive: KeepAlive | None = None

    def close(self) -> None:
        super().close()
        if keep_alive := self.__dict__.pop("_keep_alive", None):
            keep_alive.poll_for_release()


def _tensor_handle(tensor: Tensor, what: str) -> ctypes.c_uint64:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{what} must be a stoker.Tensor, not {type(tensor).__name__}")
    return tensor._handle


class Tape(Handle):
    """Records the operators that any thread applies on a channel to the watched tensors, and to their results.

    It keeps only what gradients need. A tape also records the gradients of those inside it, for higher derivatives.
    """

    def __init__(self) -> None:
        raise TypeError("a stoker.Tape comes from a Channel's tape")

    def _begin(self, channel: Channel, watched: tuple[Tensor, ...]) -> None:
        self.channel, self._count, self._pauses = channel, len(watched), 0
        handles = (ctypes.c_uint64 * len(watched))(*(_tensor_handle(each, "what a tape watches") for each in watched))
        call(abi.tape_begin, channel._handle, handles, len(watched), self._handle)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What is made within the block is a constant to this tape."""
        call(abi.tape_pause, self._handle)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if self.handle and not self._pauses:
                with contextlib.suppress(StateError):  # It ended within the block.
                    call(abi.tape_resume, self._handle)

    def gradients(self, output: Tensor, seed: Any = None) -> tuple[Tensor, ...]:
        """Ends the tape, and gives the gradient of `output` for each watched tensor, or zeroes if it has no part in it.

        `seed` is the gradient of `output` itself, by default ones. It raises `StateError` if the tape missed the
        forward pass, having begun too late or been paused.
        """
        result = _tensor_handle(output, "the output")
        seed = None if seed is None else self.channel._operand(seed, output._properties.dtype)
        start = handle_of(seed)
        with new_tensors(self.channel, self._count) as (handles, gradients):
            self.channel._call_with_timeout(abi.tape_gradients, self._handle, result, start, handles, self._count)
        return gradients


def unfilled_tensor(channel: Channel) -> Tensor:
    """A tensor whose handle the library has yet to write."""
    tensor = Tensor.__new__(Tensor)
    tensor.channel = channel
    return tensor


@contextlib.contextmanager
def new_tensors(channel: Channel, count: int) -> Iterator[tuple[ctypes.Array[ctypes.c_uint64], tuple[Tensor, ...]]]:
    """An array for the block to fill with handles, and the tensors that own them after it, even if it raises."""
    handles, tensors = (ctypes.c_uint64 * count)(), tuple(unfilled_tensor(channel) for _ in range(count))
    try:
        yield handles, tensors
    finally:
        for tensor, handle in zip(tensors, handles, strict=True):
            tensor._handle.value = handle
