"""The interpreter's three main classes: `Channel`, `Tensor` and `Tape`.

They share a module because their public interfaces refer to one another: a channel makes tensors and tapes, and each of
those has its `channel`. Logic that needs none of the three is in the modules that this one imports. The calls that must
be fast are in the base classes, which the extension module has.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from . import _abi as abi
from . import _dlpack, _dtypes, _native
from ._arrays import HOST, Array, NumpyArray, c_array, to_numpy, to_shape, view
from ._batches import map_arrays, may_reuse_memory
from ._borrowing import describe_cuda_array, describe_host_array, is_device_array, is_on_cuda
from ._calls import bounded, call, encode, milliseconds, sized, wait
from ._consumer import Consumer
from ._errors import ArgumentError, Closed, StateError
from ._handle import Handle, handle_of, read_text
from ._keep_alive import MARK_RELEASED, KeepAlive, awaiting_release, drop_released
from ._op import Op, named, plain_attribute
from ._streams import Stream
from .devices import resolve

_NUMBER_TYPES = (bool, int, float, complex)


def _holds_a_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(each, Tensor) or (isinstance(each, list | tuple) and _holds_a_tensor(each)) for each in items)


def _check_constant(given: object) -> None:
    """Raises unless `put` can make an operator's input of this."""
    if is_on_cuda(given) or is_device_array(given):
        raise ArgumentError(f"the {type(given).__name__} is on a device; borrow makes a tensor of it")
    if isinstance(given, str):
        raise TypeError("an input is text; give an attribute by its name, as in apply(op, x, mode=text)")
    # As one constant, they would be stacked, and their gradients lost.
    if isinstance(given, list | tuple) and _holds_a_tensor(given):
        raise TypeError("an input is a list of tensors; give each as an argument, as in apply(op, *tensors)")


def _is_comparable(other: object) -> bool:
    return isinstance(other, list | tuple | np.generic) or hasattr(other, "__dlpack__")


def _extents(shape: int | Sequence[int]) -> Sequence[int]:
    return to_shape([shape] if isinstance(shape, int | np.integer) else shape)


def _to_index(channel: Channel, item: Any) -> int | Tensor:
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, str | bytes | float):
        raise TypeError(f"a tensor's index cannot be a {type(item).__name__}")
    _check_constant(item)
    # NumPy makes an empty list real.
    is_empty = isinstance(item, list | tuple | range) and not np.size(item)
    return channel.put(item, dtype="int64" if is_empty else None)


def _tensor_options(dtype: Any, device: str | None, quantization: tuple[float, int] | None) -> tuple[object, int]:
    options = sized(abi.tensor_options_t, device=encode(device))
    if dtype is not None:
        options.dtype = _dtypes.parse(dtype).number
    if quantization is not None:
        options.quantization = ctypes.pointer(_dtypes.c_quantization(*quantization))
    return options, ctypes.addressof(options)


class Channel(_native.Channel):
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
        self._timeout = timeout
        options = sized(
            abi.channel_options_t,
            max_pending=bounded("max_pending", max_pending or 0),
            max_pending_bytes=bounded("max_pending_bytes", max_pending_bytes or 0),
            timeout_ms=self._set_timeout(milliseconds(timeout)),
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

    def zeros(self, shape: int | Sequence[int], dtype: Any = "float32") -> Tensor:
        return self.full(shape, 0, dtype)

    def ones(self, shape: int | Sequence[int], dtype: Any = "float32") -> Tensor:
        return self.full(shape, 1, dtype)

    def full(self, shape: int | Sequence[int], value: float, dtype: Any = None) -> Tensor:
        """A tensor whose elements are all `value`. Without a dtype it is bool, int64 or float32, as `value` is."""
        if dtype is None:
            return _native.invoke(self, "ConstantOfShape", None, (_extents(shape),), ("value", value))
        tensor: Tensor = self.apply(
            "ConstantOfShape", np.array(_extents(shape), np.int64), value={"dtype": dtype, "value": value}
        )
        return tensor

    def random_normal(self, shape: int | Sequence[int], dtype: Any = "float32") -> Tensor:
        """Draws from the standard normal distribution, with the channel's random numbers."""
        return _native.invoke(self, "RandomNormal", None, (), ("shape", _extents(shape), "dtype", dtype))

    def random_uniform(self, shape: int | Sequence[int], dtype: Any = "float32") -> Tensor:
        """Draws uniformly from 0 up to 1."""
        return _native.invoke(self, "RandomUniform", None, (), ("shape", _extents(shape), "dtype", dtype))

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
        tensor, keep_alive = _BorrowedTensor.__new__(_BorrowedTensor, self), KeepAlive(owner)
        managed = ctypes.byref(keep_alive.managed)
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

        count = source.state().column_count

        def columns_of(lease: Handle) -> tuple[Tensor, ...]:
            with new_tensors(self, count) as (handles, tensors):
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

    def tape(self, *watched: Tensor) -> Tape:
        """Starts to record the operators that depend on these tensors, for their gradients."""
        tape = Tape.__new__(Tape)
        tape._begin(self, watched)
        return tape


class Tensor(_native.Tensor):
    """Elements that never change, and may not have been computed yet. A `Channel` makes them.

    Only reading the elements waits. Python's operators apply ONNX's, so `/` truncates integers. Indexing is
    NumPy's, and has a gradient.
    """

    def __init__(self) -> None:
        raise TypeError("a stoker.Tensor comes from a Channel's put, borrow or apply")

    def to(self, device: str | None) -> Tensor:
        """The same elements on a device, which are copied if they are on another. Gradients go back through it."""
        moved = unfilled_tensor(self.channel)
        self.channel._call_with_timeout(abi.tensor_to_device, self._handle, encode(device), moved._handle)
        return moved

    def array(self, stream: Stream | None = None, *, timeout: float | None = None) -> Array:
        """The dense elements on the tensor's device, for a kernel of your own, which must not write them.

        With a `stream`, that stream waits for the elements instead of the caller.
        """
        hold, found = self._hold(), abi.array_t()
        wait(lambda ms: abi.tensor_data(hold._handle, handle_of(stream), ms, found), timeout)
        return Array(view(found.data, self.shape, self._dtype.storage, hold), self._dtype, self.device)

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
        dtype, device, (kind, _) = self._dtype, self.device, self.__dlpack_device__()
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

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("a tensor without axes has no items")
        return (self[position] for position in range(self.shape[0]))

    def __str__(self) -> str:
        """The elements, for which it waits. `repr` does not."""
        if not self.handle:
            return repr(self)
        return read_text(lambda text, hold: wait(lambda ms: abi.tensor_format(self._handle, ms, text, hold), None))

    def __repr__(self) -> str:
        if not self.handle:
            return "<closed stoker.Tensor>"
        return f"stoker.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    # NumPy then leaves `array + tensor` to the tensor.
    __array_priority__ = 100


class _BorrowedTensor(Tensor):
    """A tensor that reads memory which Python owns."""

    _keep_alive: KeepAlive | None = None

    def close(self) -> None:
        super().close()
        if keep_alive := self.__dict__.pop("_keep_alive", None):
            keep_alive.poll_for_release()

    def __del__(self) -> None:
        self.close()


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
        with new_tensors(self.channel, self._count) as (handles, gradients):

            def compute(start: int) -> None:
                self.channel._call_with_timeout(abi.tape_gradients, self._handle, result, start, handles, self._count)

            if seed is None:
                compute(0)
            else:
                self.channel._with_operand(seed, output, compute)
        return gradients


def unfilled_tensor(channel: Channel) -> Tensor:
    """A tensor whose handle the library has yet to write."""
    return Tensor.__new__(Tensor, channel)


@contextlib.contextmanager
def new_tensors(channel: Channel, count: int) -> Iterator[tuple[ctypes.Array[ctypes.c_uint64], tuple[Tensor, ...]]]:
    """An array for the block to fill with handles, and the tensors that own them after it, even if it raises."""
    handles, tensors = (ctypes.c_uint64 * count)(), tuple(unfilled_tensor(channel) for _ in range(count))
    try:
        yield handles, tensors
    finally:
        for tensor, handle in zip(tensors, handles, strict=True):
            tensor._handle.value = handle


_native.connect_channels(
    tensor_class=Tensor,
    op_class=Op,
    named=named,
    plain_attribute=plain_attribute,
    to_index=_to_index,
    is_built_in=operator.attrgetter("_is_built_in"),
    scalar_types=(*_NUMBER_TYPES, np.number),
    literal_types=(*_NUMBER_TYPES, list, tuple, range),
    is_comparable=_is_comparable,
    check_constant=_check_constant,
    as_array=np.asarray,
    tensor_options=_tensor_options,
    to_numpy=to_numpy,
    awaiting_release=awaiting_release,
    drop_released=drop_released,
)
