"""The endpoint that receives a queue's batches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from . import _abi as abi
from . import _native
from ._arrays import HOST
from ._calls import bounded, call
from ._errors import Closed, Timeout
from ._handle import handle_of
from ._memory import duplicate
from ._producer import Producer
from ._queue import QueueHandle
from ._streams import Stream

# How long to wait for a dead producer's batch to be redone, if the caller has no timeout and no producer is open.
_REDO_WAIT_SECONDS = 5.0


class Batch(tuple[Any, ...]):
    """A batch's columns. Each is a NumPy array, or where NumPy cannot represent it a `stoker.Array`."""

    sequence: int


class Consumer(_native.Consumer, QueueHandle):
    """Waits for the queue of this name in this process. One thread at a time may use it.

    A batch's arrays view its slot, which is reused once they are all gone. The batch in the last free slot
    is copied instead, so keeping batches cannot stall the queue.
    """

    def __init__(self, name: str, *, device: str | None = None, timeout: float | None = None) -> None:
        self._open(name, device, abi.QUEUE_CONSUMER, timeout)
        description = self.describe()
        devices = [
            None if on_host or self.device == HOST else self.device for on_host in description["columns_on_host"]
        ]
        self._stream: Stream | None = None
        self._attach(
            batch_class=Batch,
            column_devices=devices,
            is_on_host=self.device == HOST,
            redo=description["redo"],
            capacity=description["capacity"],
        )

    def bind(self, stream: Stream | None) -> None:
        """Promises that batches are read only on this stream, which then waits for them instead of the host."""
        call(abi.queue_bind, self._handle, handle_of(stream))
        self._stream = stream

    def reset(self, sequence: int = 0) -> None:
        """As `Queue.reset`. Any thread may call it."""
        call(abi.queue_reset, self._handle, bounded("sequence", sequence))

    def __iter__(self) -> Iterator[Batch]:
        """The batches of one epoch, or until the queue is closed."""
        with contextlib.suppress(Closed):
            yield from iter(self.get, None)

    def _await_redone(self, timeout: float | None) -> int | None:
        """The library abandons a redo if a wait times out with no producer open. The end of a slice must not do that,
        so this keeps a producer open while it waits.
        """
        while True:
            with contextlib.suppress(Timeout, Closed), Producer(self.name, device=self.device, timeout=0):
                return self._await(_REDO_WAIT_SECONDS if timeout is None else timeout)
            try:
                return self._await(0)
            except Timeout as error:
                if timeout is not None:
                    raise Timeout(str(error).replace(" 0 ms", f" {timeout * 1000:.0f} ms", 1)) from None

    def _copies(self, views: Sequence[Any]) -> list[Any]:
        return [duplicate(view, self._stream) for view in views]
