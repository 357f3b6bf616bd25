"""A worker's ring as the user's process sees it, and what a loader keeps of it between epochs."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import os
from collections.abc import Sequence

from .. import _abi as abi
from .._arrays import HOST
from .._calls import call, encode
from .._errors import Error, StateError, UnsupportedError
from .._handle import Handle
from .._native import RingReader
from .._queue import Queue

_FIRST_BYTES = (4 << 10, 16 << 10)
# Slots above this size shrink once so many batches in a row have each used less than a quarter of one.
_SHRINK_ABOVE_BYTES, _SHRINK_AFTER_BATCHES = 1 << 20, 8

_logger = logging.getLogger("stoker.loader")


class RingSizer:
    """The bytes in each column of one worker's next ring."""

    def __init__(self) -> None:
        self._resize(_FIRST_BYTES)

    def _resize(self, sizes: Sequence[int]) -> None:
        self.sizes = tuple(map(max, sizes, _FIRST_BYTES))
        self.may_shrink = sum(self.sizes) > _SHRINK_ABOVE_BYTES
        self._small: list[tuple[int, int]] = []

    def grow(self, needs: Sequence[int]) -> None:
        pairs = zip(needs, self.sizes, strict=True)
        self._resize([size if need <= size else max(need, size * 3 // 2) for need, size in pairs])

    def shrinks_after(self, used: tuple[int, int]) -> bool:
        """Records the bytes that a batch used in each column, and returns whether the ring should now shrink."""
        if 4 * sum(used) >= sum(self.sizes):
            self._small.clear()
            return False
        self._small.append(used)
        if len(self._small) < _SHRINK_AFTER_BATCHES:
            return False
        self._resize([max(column) for column in zip(*self._small, strict=True)])
        return True


class _RingQueue(Queue):
    """Lazy, since most batches may be far smaller than their slots. Unpublished, so that it costs one descriptor."""

    _extra_flags = abi.QUEUE_LAZY | abi.QUEUE_UNPUBLISHED


class Ring:
    """A shared queue in host memory, with its consumer. It is pinned if its batches go to a device."""

    def __init__(self, sizes: tuple[int, ...], capacity: int, device: str) -> None:
        self.made_for = sizes, capacity, device, os.getpid()
        self.queue = _RingQueue(sizes, device=HOST, capacity=capacity, shared=True)
        consumer = Handle()
        call(abi.queue_open, encode(HOST), encode(self.queue.name), abi.QUEUE_CONSUMER, 0, consumer._handle)
        self.reader = RingReader(consumer, capacity)
        if device != HOST:
            try:
                call(abi.queue_pin, consumer._handle, encode(device))
            except Error as error:
                level = logging.INFO if isinstance(error, UnsupportedError) else logging.WARNING
                _logger.log(level, "%s; each batch will take an extra copy on its way to the device", str(error))

    def descriptor(self) -> int:
        descriptor = ctypes.c_int32()
        call(abi.queue_get_descriptor, self.queue._handle, descriptor)
        return descriptor.value

    def close(self) -> None:
        """Closes the queue. The consumer closes with its last reference, so the slots stay mapped for readers."""
        self.queue.close()


class RingCache:
    """Gives one worker, and its successors in later epochs, rings of the right size."""

    def __init__(self) -> None:
        self.sizer = RingSizer()
        self._spare: Ring | None = None

    def open(self, capacity: int, device: str) -> Ring:
        ring, self._spare = self._spare, None
        if ring and ring.made_for == (self.sizer.sizes, capacity, device, os.getpid()):
            return ring
        del ring
        return Ring(self.sizer.sizes, capacity, device)

    def keep(self, ring: Ring) -> None:
        """Takes back a ring that its worker has closed, since pinning another would take long."""
        # A reset would keep the batch at the front, if there is one.
        with contextlib.suppress(StateError):
            ring.reader.pop()
        ring.queue.reset()
        self._spare = ring

    def release(self) -> None:
        self._spare = None
