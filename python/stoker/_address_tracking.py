"""Arrays in a pool's memory that are safe on any stream.

The pool itself waits for each stream that is named to `__dlpack__`. Once the raw address has been read, any stream may
be using it, so the memory goes back to the pool only after a thread of ours has waited for the whole device.
"""

from __future__ import annotations

import functools
import os
import queue
import threading
import time

from . import devices
from ._arrays import Array, view
from ._errors import Error
from ._streams import Event

_RETRY_SECONDS = 0.05


class _AddressTracker:
    """Notes whether an array's raw address was read. It lives as long as the array or anything made from it."""

    def __init__(self, array: Array, written: Event | None) -> None:
        self._array, self._written = array, written
        self._releases: queue.SimpleQueue[Array] | None = None

    def used_on(self, raw: int | None) -> None:
        if raw is not None:
            assert self._array._used_on
            self._array._used_on(raw)
        elif self._releases is None:
            if self._written:
                self._written.sync()
            self._releases = _releases_of(self._array.device, os.getpid())

    def __del__(self) -> None:
        if self._releases is not None:
            self._releases.put(self._array)


def safe_on_any_stream(array: Array, written: Event | None = None) -> Array:
    """Wraps a buffer's array. `written` is an event after the work that fills it, if that may still be running."""
    tracker = _AddressTracker(array, written)
    storage = view(array._address, array.shape, array._dtype.storage, tracker)
    return Array(storage, array._dtype, array.device, tracker.used_on)


@functools.cache
def _releases_of(device: str, _pid: int) -> queue.SimpleQueue[Array]:
    releases: queue.SimpleQueue[Array] = queue.SimpleQueue()
    threading.Thread(target=_release, args=(device, releases), name="stoker-release", daemon=True).start()
    return releases


def _release(device: str, releases: queue.SimpleQueue[Array]) -> None:
    while True:
        arrays = [releases.get()]
        arrays += [releases.get() for _ in range(releases.qsize())]
        while not _has_synchronized(device):
            time.sleep(_RETRY_SECONDS)
        del arrays


def _has_synchronized(device: str) -> bool:
    """The wait is refused during a graph capture. The memory is kept until a wait succeeds."""
    try:
        devices.sync(device)
    except Error:
        return False
    return True
