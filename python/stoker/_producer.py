"""The endpoint that fills a queue's slots."""

from __future__ import annotations

import contextlib

from . import _abi as abi
from . import _native
from ._arrays import HOST
from ._calls import call, encode
from ._errors import Error
from ._queue import QueueHandle


class Producer(_native.Producer, QueueHandle):
    """Waits for the queue of this name, in this process or shared by another. One thread at a time may use it."""

    def __init__(self, name: str, *, device: str | None = None, timeout: float | None = None) -> None:
        self._open(name, device, abi.QUEUE_PRODUCER, timeout)
        description = self.describe()
        self._attach(
            slot_class=Slot,
            column_count=len(description["column_bytes"]),
            is_on_host=self.device == HOST,
            is_shared=description["shared"],
        )

    def fail(self, message: str) -> None:
        """Ends the queue here. The consumer gets the earlier batches, and then a `PeerError` with this message."""
        self._end_reservation()
        call(abi.queue_fail, self._handle, encode(message.replace("\0", "\\0")))


class Slot(_native.Slot):
    """A reservation. A `with` block commits it, or if the block raises fails the queue with that exception."""

    def __init__(self) -> None:
        raise TypeError("a stoker.Slot comes from a Producer's reserve")

    def __enter__(self) -> Slot:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not self._is_reserved():
            return
        if error is None:
            self.commit()
        else:
            with contextlib.suppress(Error):
                self._producer.fail(f"{type(error).__name__}: {error}")
