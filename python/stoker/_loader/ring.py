"""A worker's ring as the user's process sees it, and what a loader keeps of it between epochs."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

from .. import _abi as abi
from .. import flags
from .._arrays import HOST
from .._calls import call, check, encode
from .._consumer import Consumer
from .._errors import Error, UnsupportedError
from .._queue import Queue
from .protocol import Address, Slots

_FIRST_BYTES = (4 << 10, 16 << 10)
# Slots above this size shrink once so many batches in a row have each used less than a quarter of one.
_SHRINK_ABOVE_BYTES, _SHRINK_AFTER_BATCHES = 1 << 20, 8

_logger = logging.getLogger("stoker.loader")


class Sizing:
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
        """Records the bytes that a batch used in each column."""
        if 4 * sum(used) >= sum(self.sizes):
            self._small.clear()
            return False
        self._small.append(used)
        if len(self._small) < _SHRINK_AFTER_BATCHES:
            return False
        self._resize([max(column) for column in zip(*self._small, strict=True)])
        return True


class _LazyQueue(Queue):
    """Every slot is as large as the largest batch, and most may never be filled that far."""

    _extra_flags = abi.QUEUE_LAZY


class Ring:
    """It is in host memory, and is pinned if its batches go to a device."""

    def __init__(self, sizes: tuple[int, ...], capacity: int, device: str) -> None:
        self.made_for = sizes, capacity, device, os.getpid()
        self.queue = _LazyQueue(sizes, device=HOST, capacity=capacity, shared=True)
        self.consumer = Consumer(self.queue.name, device=HOST, timeout=0)
        self.address = Address(self.queue.name, flags.get("namespace"))
        self.note, self.payload = self.consumer._columns
        self.slots = Slots(self.consumer._columns, sizes)
        if device != HOST:
            try:
                call(abi.queue_pin, self.consumer._handle, encode(device))
            except Error as error:
                level = logging.INFO if isinstance(error, UnsupportedError) else logging.WARNING
                _logger.log(level, "%s; each batch will take an extra copy on its way to the device", str(error))

    def pop(self) -> None:
        if status := abi.queue_pop(self.consumer._handle):
            check(status)

    def close(self) -> None:
        """The consumer goes with the last reference, so that the slots stay mapped for whoever is reading them."""
        self.queue.close()


class RingSource:
    """Gives one worker, and its successors in later epochs, rings of the right size."""

    def __init__(self) -> None:
        self.sizing = Sizing()
        self._spare: Ring | None = None

    def open(self, capacity: int, device: str) -> Ring:
        ring, self._spare = self._spare, None
        if ring and ring.made_for == (self.sizing.sizes, capacity, device, os.getpid()):
            return ring
        del ring
        return Ring(self.sizing.sizes, capacity, device)

    def keep(self, ring: Ring) -> None:
        """Takes back a ring that its worker has closed, since pinning another would take long."""
        # A reset spares the batch at the front. If there is none, this fails harmlessly.
        abi.queue_pop(ring.consumer._handle)
        ring.queue.reset()
        self._spare = ring

    def release(self) -> None:
        self._spare = None
