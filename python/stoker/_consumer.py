"""The endpoint that receives a queue's batches."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _abi as abi
from . import _dtypes
from ._arrays import HOST, Shape, shape_of, to_user_array, view
from ._calls import bounded, call, check, wait
from ._dtypes import Dtype
from ._errors import Closed, StateError, Timeout
from ._handle import Handle, handle_of
from ._memory import duplicate
from ._producer import Producer
from ._queue import QueueHandle
from ._streams import Stream

# How long to wait for a dead producer's batch to be redone, if the caller has no timeout and no producer is open.
_REDO_WAIT_SECONDS = 5.0

Part = tuple[int, Shape, Dtype, str]
"""An array within a slot: its address, shape, type and device."""


class Batch(tuple[Any, ...]):
    """A batch's columns. Each is a NumPy array, or where NumPy cannot represent it a `stoker.Array`."""

    sequence: int


class Consumer(QueueHandle):
    """Waits for the queue of this name in this process. One thread at a time may use it.

    A batch's arrays view its slot, which is reused once they are all gone. The batch in the last free slot
    is copied instead, so keeping batches cannot stall the queue.
    """

    def __init__(self, name: str, *, device: str | None = None, timeout: float | None = None) -> None:
        self._open(name, device, abi.QUEUE_CONSUMER, timeout)
        description = self.describe()
        self._redo, self._max_leases = description["redo"], description["capacity"] - 1
        self._column_devices = [HOST if on_host else self.device for on_host in description["columns_on_host"]]
        self._leases: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._stream: Stream | None = None

    def bind(self, stream: Stream | None) -> None:
        """Promises that batches are read only on this stream, which then waits for them instead of the host."""
        call(abi.queue_bind, self._handle, handle_of(stream))
        self._stream = stream

    def reset(self, sequence: int = 0) -> None:
        """As `Queue.reset`. Any thread may call it."""
        call(abi.queue_reset, self._handle, bounded("sequence", sequence))

    def get(self, timeout: float | None = None) -> Batch | None:
        """The next batch, or None once at the end of each epoch. Raises `Closed` after shutdown, when none is left."""
        return self._next(self._views, timeout)

    def _next(self, columns_of: Callable[[Handle], Sequence[Any]], timeout: float | None) -> Batch | None:
        if self._lock.locked():
            raise StateError(f'queue "{self.name}": another thread is using this consumer')
        with self._lock:
            sequence = ctypes.c_uint64()
            if not (self._await_redone if self._redo else self._await)(sequence, timeout):
                return None
            batch = Batch(columns_of(self._take_mapped()))
            batch.sequence = sequence.value
            return batch

    def _views(self, lease: Handle) -> list[Any]:
        columns = zip(self._columns, self._column_devices, strict=True)
        parts = [(each.data or 0, shape_of(each), _dtypes.BY_NUMBER[each.dtype], device) for each, device in columns]
        return self._arrays(lease, parts)

    def __iter__(self) -> Iterator[Batch]:
        """The batches of one epoch, or until the queue is closed."""
        with contextlib.suppress(Closed):
            yield from iter(self.get, None)

    def _await(self, sequence: ctypes.c_uint64, timeout: float | None) -> bool:
        return wait(lambda ms: abi.queue_front(self._handle, self._columns, len(self._columns), ms, sequence), timeout)

    def _await_redone(self, sequence: ctypes.c_uint64, timeout: float | None) -> bool:
        """The library abandons a redo if a wait times out with no producer open. The end of a slice must not do that,
        so this keeps a producer open while it waits.
        """
        while True:
            with contextlib.suppress(Timeout, Closed), Producer(self.name, device=self.device, timeout=0):
                return self._await(sequence, _REDO_WAIT_SECONDS if timeout is None else timeout)
            try:
                return self._await(sequence, 0)
            except Timeout as error:
                if timeout is not None:
                    raise Timeout(str(error).replace(" 0 ms", f" {timeout * 1000:.0f} ms", 1)) from None

    def _take_mapped(self) -> Handle:
        """Takes the front batch, and changes the addresses in `_columns` to ones that a forked child inherits."""
        lease = Handle()
        if status := abi.queue_take_mapped(self._handle, self._columns, len(self._columns), lease._handle):
            check(status)
        return lease

    def _arrays(self, lease: Handle, parts: Sequence[Part]) -> list[Any]:
        """Views of a slot that was just taken, or if slots have run low, copies."""
        arrays = [
            to_user_array(view(at, shape, dtype.storage, lease), dtype, device) for at, shape, dtype, device in parts
        ]
        if len(self._leases) >= self._max_leases:
            return [duplicate(array, self._stream) for array in arrays]
        self._leases.add(lease)
        return arrays
