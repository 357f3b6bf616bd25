"""Buffers, their pools, and copies of arrays between the host and a device."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _abi as abi
from . import _dtypes, devices
from ._address_tracking import safe_on_any_stream
from ._allocation import Allocation, release_deferred
from ._arrays import HOST, Array, HostArray, byte_count, host_storage, to_shape, to_user_array, view
from ._calls import BackgroundCall, bounded, call, encode, fields, milliseconds, sized, wait
from ._dtypes import Dtype
from ._errors import Error, LimitError
from ._handle import ForkCopy, Handle
from ._streams import Event, Stream

# Memory that queued work touches. It must not be freed, not even by the interpreter's exit.
_in_flight: collections.deque[tuple[Stream | Event, object]] = collections.deque()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_in_flight))
_in_flight_lock = threading.Lock()


def keep_until_done(work: Stream | Event, memory: object) -> None:
    """Keeps `memory` alive until `work` is done. Also drops the memory of earlier work that has ended."""
    _in_flight.append((work, memory))
    if _in_flight_lock.acquire(blocking=False):
        try:
            while _in_flight and _in_flight[0][0].done():
                _in_flight.popleft()
        except Error:
            # Nothing will tell when that work ends, so its memory stays for good.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(_in_flight.popleft()))
        finally:
            _in_flight_lock.release()


def _copy_now(stream: Stream, memory: object, queue: Callable[[int], int], timeout: float | None = None) -> None:
    """Queues a copy that touches the memory of these objects, and waits for it."""
    try:
        wait(queue, timeout)
        stream.sync(timeout)
    except BaseException:
        keep_until_done(stream, memory)
        raise


class _AddressHold(Handle):
    """Keeps an array's memory in its place. It is released before the allocation that it refers to."""

    def __init__(self, allocation: Allocation | None) -> None:
        self.allocation = allocation


class Buffer(Handle):
    """Memory from the pool of a stream's device, with undefined contents. Its methods work on that stream by default.

    `write` and `read` wait for their copy. `fill` and `copy_from` only queue theirs.
    """

    _allocation: Allocation | None

    def __init__(self, stream: Stream, size: int, *, pinned: bool = False, timeout: float | None = None) -> None:
        """With `pinned` it is host memory, which the stream's device can copy at full speed."""
        self.stream, self.size = stream, bounded("size", size)
        self.device = HOST if pinned else stream.device
        self._needs_fork_copy = pinned and stream.device != HOST
        allocation = Allocation(stream)
        if pinned:
            wait(lambda ms: abi.buffer_allocate_pinned(encode(stream.device), size, ms, allocation._handle), timeout)
        else:
            wait(lambda ms: abi.buffer_allocate(stream._handle, size, ms, allocation._handle), timeout)
        self._allocation, self._handle.value = allocation, allocation.handle

    def close(self) -> None:
        self._handle.value, self._allocation = 0, None

    def array(self, shape: Sequence[int], dtype: Any, *, offset: int = 0) -> Any:
        """A view, which keeps the memory alive and in its place. It does not wait for work that is queued."""
        return self._array(to_shape(shape), _dtypes.parse(dtype), bounded("offset", offset), self._needs_fork_copy)

    def _array(self, shape: tuple[int, ...], dtype: Dtype, offset: int = 0, copy_on_fork: bool = False) -> Any:
        if (end := offset + byte_count(shape, dtype)) > self.size:
            raise LimitError(f"the array would end at byte {end} of a buffer that has {self.size}")
        address, allocation = ctypes.c_void_p(), self._allocation
        hold = _AddressHold(None if self.device == HOST else allocation)
        call(abi.buffer_address, self._handle, address, None, hold._handle)
        start = address.value and address.value + offset
        storage = view(start, shape, dtype.storage, ForkCopy(start, end - offset, hold) if copy_on_fork else hold)
        return to_user_array(storage, dtype, self.device, hold.allocation.used_on if hold.allocation else None)

    def use(self, stream: Stream, *, timeout: float | None = None) -> None:
        """Says that work of your own on another stream will use the memory, which is not reused before that ends."""
        wait(lambda ms: abi.buffer_use(stream._handle, self._handle, ms), timeout)

    def _at(self, stream: Stream | None, offset: int) -> tuple[ctypes.c_uint64, ctypes.c_uint64, int]:
        return (stream or self.stream)._handle, self._handle, bounded("offset", offset)

    def _size(self, size: int | None, offset: int) -> int:
        return max(0, self.size - offset) if size is None else bounded("size", size)

    def write(
        self, source: Any, *, offset: int = 0, stream: Stream | None = None, timeout: float | None = None
    ) -> None:
        """Copies bytes or an array from the host."""
        host, at = HostArray(source), self._at(stream, offset)
        _copy_now(stream or self.stream, host, lambda ms: abi.buffer_write(*at, host.address, host.size, ms), timeout)

    def read(
        self, size: int | None = None, *, offset: int = 0, stream: Stream | None = None, timeout: float | None = None
    ) -> memoryview:
        """Copies bytes to the host, by default all from `offset` on."""
        data, at = np.empty(self._size(size, offset), np.uint8), self._at(stream, offset)
        _copy_now(
            stream or self.stream, data, lambda ms: abi.buffer_read(*at, data.ctypes.data, data.size, ms), timeout
        )
        return data.data

    def fill(
        self,
        pattern: Any,
        *,
        offset: int = 0,
        size: int | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """Repeats a pattern of 1, 2, 4, 8 or 16 bytes, such as `np.float32(1)`."""
        host, at, count = HostArray(pattern), self._at(stream, offset), self._size(size, offset)
        wait(lambda ms: abi.buffer_fill(*at, count, host.address, host.size, ms), timeout)

    def copy_from(
        self,
        source: Buffer,
        *,
        offset: int = 0,
        source_offset: int = 0,
        size: int | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> None:
        """Copies from a buffer anywhere, by default all of it from `source_offset` on."""
        at, start = self._at(stream, offset), bounded("source_offset", source_offset)
        count, total = source._size(size, start), milliseconds(timeout)
        # Between two drivers each attempt starts again, so slices might never get to the end.
        BackgroundCall().run(lambda: abi.buffer_copy(*at, source._handle, start, count, total))


class Pool:
    """A device's pool of its own memory, or with `pinned` of host memory."""

    def __init__(self, device: str | None = None, *, pinned: bool = False) -> None:
        self._name = encode(devices.resolve(device)), abi.POOL_PINNED if pinned else abi.POOL_DEVICE

    def statistics(self) -> dict[str, int]:
        """`in_use`, `reserved`, `peak`, `largest_free_block` and `limit` in bytes, and `buffers` and `chunks`."""
        found = sized(abi.pool_statistics_t)
        call(abi.pool_get_statistics, *self._name, found)
        return fields(found)

    def set_limit(self, size: int | None) -> None:
        """Bounds the bytes that the pool takes from the driver."""
        call(abi.pool_set_limit, *self._name, bounded("size", size or 0))

    def coalesce(self, timeout: float | None = None) -> int:
        """Gives free chunks back to the driver, and returns their bytes."""
        release_deferred()
        return BackgroundCall().count(lambda released: abi.pool_coalesce(*self._name, milliseconds(timeout), released))

    def defragment(self, timeout: float | None = None) -> int:
        """Moves the buffers that no array views closer together, and returns the bytes moved."""
        return BackgroundCall().count(lambda moved: abi.pool_defragment(*self._name, milliseconds(timeout), moved))


def _copy_raw(
    stream: Stream, target: Array | HostArray, source: Array, direction: int, timeout: float | None = None
) -> None:
    start = target._address if isinstance(target, Array) else target.address
    arguments = (stream._handle, start, source._address, source.nbytes, direction)
    _copy_now(stream, (target, source), lambda _: abi.stream_copy(*arguments), timeout)


def to_device(array: Any, device: str | None = None, *, timeout: float | None = None) -> Any:
    """A copy of a host array on a device."""
    host = HostArray(array)
    # The array must not keep a handle to the stream, which would then outlive this thread.
    with Stream.current(device) as stream:
        buffer = Buffer(stream, host.size, timeout=timeout)
        buffer.write(array, timeout=timeout)
    return buffer._array(host.shape, host.dtype)


def to_host(array: Any, *, timeout: float | None = None) -> Any:
    """An array in host memory: a copy of a `stoker.Array` that is on a device, once the device's work has ended."""
    if not isinstance(array, Array) or array.device == HOST:
        return array
    devices.sync(array.device, timeout=timeout)
    storage = np.empty(array.shape, array._dtype.storage)
    _copy_raw(Stream.current(array.device), HostArray(storage), array, abi.COPY_TO_HOST, timeout)
    return to_user_array(storage, array._dtype)


def duplicate(array: Any, stream: Stream | None) -> Any:
    """Copies an array on its own device. If the array is ready on only one stream, `stream` must be that one."""
    if not isinstance(array, Array) or array.device == HOST:
        storage, dtype = host_storage(array)
        return to_user_array(storage.copy(), dtype)
    with contextlib.nullcontext(stream) if stream else Stream.current(array.device) as on:
        copy: Array = Buffer(on, array.nbytes)._array(array.shape, array._dtype)
        _copy_raw(on, copy, array, abi.COPY_ON_DEVICE)
    return copy if stream else safe_on_any_stream(copy)
