"""A worker's ring as the user's process sees it, and the choice of its slots' size."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _abi as abi
from .. import flags
from .._arrays import HOST
from .._calls import check
from .._consumer import Consumer
from .._queue import Queue
from .protocol import NOTE, PAYLOAD, Address, Slots

_FIRST_BYTES = (4 << 10, 16 << 10)
# Slots above this size shrink once so many batches in a row have each used less than a quarter of one.
_SHRINK_ABOVE_BYTES, _SHRINK_AFTER_BATCHES = 1 << 20, 8


class Sizing:
    """The bytes in each column of one worker's next ring. It outlives the worker, so later epochs start right."""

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


class Ring:
    def __init__(self, sizes: Sequence[int], capacity: int, device: str) -> None:
        self.queue = Queue(sizes, device=device, capacity=capacity, host_columns=[NOTE], shared=True)
        self.consumer = Consumer(self.queue.name, device=self.queue.device, timeout=0)
        self.address = Address(self.queue.name, flags.get("namespace"))
        self.note, self.payload = self.consumer._columns
        # The host must not read a device's payload, as a debugger that shows local variables would.
        self.slots = Slots(self.consumer._columns, (sizes[NOTE], sizes[PAYLOAD] * (device == HOST)))

    def pop(self) -> None:
        if status := abi.queue_pop(self.consumer._handle):
            check(status)

    def close(self) -> None:
        """The consumer goes with the last reference, so that the slots stay mapped for whoever is reading them."""
        self.queue.close()
