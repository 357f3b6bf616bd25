"""Copies of a batch's arrays from pinned memory to a device.

The copies have a stream to themselves, so they never wait for training. Each array gets memory of its own:
from PyTorch's allocator if it is to be a tensor on a GPU that PyTorch can use, and otherwise from the device's pool.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import _abi as abi
from .. import _dlpack
from .._address_tracking import safe_on_any_stream
from .._arrays import NumpyArray, byte_count, host_storage
from .._calls import call, wait
from .._dtypes import BY_NUMBER
from .._memory import Buffer
from .._streams import Event, Stream
from .collate import Leaf, as_tensor
from .packing import ArraySpec, LocalPacker, Structure, assemble

_RELAXED = 2


class Uploaded(NamedTuple):
    """A batch before it is assembled: its arrays on the device, its structure, and tensors that are still to move."""

    arrays: list[Any]
    structure: Structure
    others: Sequence[Any] = ()


def takes_tensors(torch: Any, device: str) -> bool:
    return bool(torch and _dlpack.device(device)[0] == _dlpack.CUDA and torch.cuda.is_available())


@functools.cache
def _exchange_capture_mode() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode
    except OSError:
        return None  # PyTorch's `cuda` may be AMD's.


@contextlib.contextmanager
def relaxed_capture_mode() -> Iterator[None]:
    """Lets PyTorch's allocators call the driver, which would otherwise invalidate any thread's graph capture."""
    exchange, mode = _exchange_capture_mode(), ctypes.c_int(_RELAXED)
    is_exchanged = exchange is not None and exchange(ctypes.byref(mode)) == 0
    try:
        yield
    finally:
        if is_exchanged:
            exchange(ctypes.byref(mode))


@functools.cache
def _stream_of(device: str, _pid: int) -> Stream:
    """The upload stream. All loaders share it, because both allocators cache memory by stream.

    It is not taken from PyTorch's pool of streams, which might give the user the same one.
    """
    stream = Stream(device)
    # PyTorch records events on it when it frees pinned memory, which may be during the interpreter's exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
    return stream


class Uploader:
    def __init__(self, torch: Any, device: str) -> None:
        self._stream, self._index = _stream_of(device, os.getpid()), _dlpack.device(device)[1]
        self._torch, self._done = torch if takes_tensors(torch, device) else None, Event(device)
        if self._torch:
            torch.cuda.init()
            self._device = torch.device("cuda", self._index)
            self._side = torch.cuda.ExternalStream(self._stream.raw, device=self._device)

    @contextlib.contextmanager
    def _on_stream(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._torch:
                stack.enter_context(relaxed_capture_mode())
                stack.enter_context(self._torch.cuda.stream(self._side))
            yield

    def thread_scope(self) -> contextlib.AbstractContextManager[None]:
        """Sets up the thread that calls `from_slot`."""
        if self._torch:
            # A new thread starts on the first GPU, where it would make a context.
            self._torch.cuda.set_device(self._index)
        return self._on_stream()

    def from_slot(self, sources: Sequence[NumpyArray], specs: Sequence[ArraySpec]) -> list[Any]:
        """Uploads a slot's arrays. It returns, or raises, only after the device has finished with the slot."""
        arrays = []
        try:
            for source, (_, size, shape, number, is_tensor) in zip(sources, specs, strict=True):
                dtype = BY_NUMBER[number]
                if is_tensor and self._torch:
                    arrays.append(as_tensor(self._torch, source, dtype).to(self._device, non_blocking=True))
                else:
                    array = safe_on_any_stream(Buffer(self._stream, size)._array(shape, dtype))
                    ends = array._address, source.ctypes.data
                    call(abi.stream_copy, self._stream._handle, *ends, size, abi.COPY_TO_DEVICE)
                    arrays.append(array)
        finally:
            self._wait()
        return arrays

    def _wait(self) -> None:
        self._stream.record(self._done).sync()

    def from_batch(self, packer: LocalPacker, batch: Any, *, wait: bool = False) -> Uploaded:
        """Writes the arrays to pinned memory and queues their uploads.

        The current stream waits for those. With `wait`, the host does, so that any thread can use the batch.
        """
        torch = self._torch
        leaves, structure, others = packer.take_apart(batch)
        with self._on_stream():
            arrays = [
                leaf.tensor(torch, pin_memory=True).to(self._device, non_blocking=True)
                if leaf.is_tensor and torch
                else self._queue_array(leaf)
                for leaf in leaves
            ]
        # A graph cannot wait for work outside it.
        if wait or (torch and torch.cuda.is_current_stream_capturing()):
            self._wait()
        elif torch:
            torch.cuda.current_stream(self._device).wait_stream(self._side)
        return Uploaded(arrays, structure, others)

    def _queue_array(self, leaf: Leaf) -> Any:
        stream, shape, dtype, size = self._stream, leaf.shape, leaf.dtype, byte_count(leaf.shape, leaf.dtype)
        # The pool does not reuse either buffer before the copy has ended.
        source, target = Buffer(stream, size, pinned=True), Buffer(stream, size)
        leaf.write(host_storage(source._array(shape, dtype))[0])
        wait(lambda ms: abi.buffer_copy(stream._handle, target._handle, 0, source._handle, 0, size, ms), None)
        return safe_on_any_stream(target._array(shape, dtype), stream.record())

    def deliver(self, uploaded: Uploaded) -> Any:
        """Assembles the batch on the loop's thread. Its tensors are then safe to use on the current stream."""
        if not (torch := self._torch):
            return assemble(*uploaded)
        stream = torch.cuda.current_stream(self._device)
        for array in uploaded.arrays:
            if isinstance(array, torch.Tensor):
                array.record_stream(stream)
        return assemble(*uploaded, lambda tensor: tensor.to(self._device, non_blocking=True))
