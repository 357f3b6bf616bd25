"""What a lane and its worker say to each other.

Orders go to the worker as `(order, argument)` on one socket, and the `Address` of each ring on another. Replies come
back in the ring, as a pickled `(reply, ...)` in the note column, with a batch's arrays in the payload column. The
orders' socket carries one byte the other way, `STARTED`.
"""

from __future__ import annotations

import collections
import os
import pickle
import select
import socket
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays import BYTE, NumpyArray, view

NOTE, PAYLOAD = 0, 1

STARTED = b"!"
"""The worker has its dataset, and `worker_init_fn` has run."""

BEGIN = 0
"""Order: start a pass over the dataset. The argument is a `Begin`."""
BUILD = 1
"""Order: build a batch for this task, which is what a batch sampler or a sampler yields, or None if there is none."""
SHRINK = 2
"""Order: reply `RESIZE` before the next batch, even if that fits."""

BATCH = 0
"""Reply, with the specs of the arrays and the pickle that they go into."""
RAISED = 1
"""Reply in place of a batch, with an exception's pickled type, its traceback, and its own pickle or nothing."""
RESIZE = 2
"""The last reply in a ring. It asks for another, with the bytes that the next batch needs in each column."""
EXHAUSTED = 3
"""Reply: this worker's part of an iterable dataset has ended. It answers no more tasks in this pass."""

_HEADER_BYTES = 8
# How long a worker yields before it sleeps, if its last wait was that short. Waking it costs more than a small batch.
_YIELD_SECONDS = 200e-6
# On a busy core a yield gives a whole time slice away. After one that took this long, so many waits go without.
_COSTLY_YIELD_SECONDS, _WAITS_WITHOUT_YIELDING = 1e-3, 32


class Slots(dict[int, tuple[memoryview, NumpyArray]]):
    """The two columns of each slot, by its note's address. `columns` must be showing the slot that is looked up."""

    def __init__(self, columns: Any, sizes: Sequence[int]) -> None:
        self._columns, self._sizes = columns, sizes

    def __missing__(self, address: int) -> tuple[memoryview, NumpyArray]:
        note, payload = (view(self._columns[i].data, (self._sizes[i],), BYTE, None) for i in (NOTE, PAYLOAD))
        return self.setdefault(address, (note.data, payload))


class Address(NamedTuple):
    name: str
    namespace: str


class Begin(NamedTuple):
    epoch: int
    """If it is the same as last time, the random generators go back to where they were then."""
    shared_seed: int | None
    """A new one for a DataPipe."""


def encode(message: object) -> bytes:
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(pickled).to_bytes(_HEADER_BYTES, "little") + pickled


def decode(encoded: bytes | bytearray) -> Any:
    return pickle.loads(encoded[_HEADER_BYTES:])


class DismissedError(BaseException):
    """The lane has hung up or closed its ring, and wants nothing more from this worker."""


class Inbox:
    """A worker's end of a socket."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._bytes = channel, bytearray()
        self._messages: collections.deque[Any] = collections.deque()
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        self._poll, self._waits_until_yielding = poller.poll, 1
        # The user's `socket.setdefaulttimeout` must not apply.
        channel.setblocking(True)

    def receive(self) -> Any:
        """The next message. Once the lane has hung up, those that are left do not count."""
        while True:
            if events := self._poll(0):
                self._read(events)
            elif not self._messages:
                self._wait_and_read()
            if self._messages:
                return self._messages.popleft()

    def _wait_and_read(self) -> None:
        now = time.perf_counter()
        until = now + _YIELD_SECONDS
        events: list[tuple[int, int]] = []
        while not self._waits_until_yielding and not events and now < until:
            os.sched_yield()
            before, now = now, time.perf_counter()
            if now - before >= _COSTLY_YIELD_SECONDS:
                self._waits_until_yielding = _WAITS_WITHOUT_YIELDING
            events = self._poll(0)
        self._read(events)
        self._waits_until_yielding = max(self._waits_until_yielding - 1, time.perf_counter() >= until)

    def _read(self, events: list[tuple[int, int]]) -> None:
        """With no events, it sleeps until there is something to read."""
        try:
            received = (not events or events[0][1] == select.POLLIN) and self._channel.recv(1 << 16)
        except ConnectionError:
            raise DismissedError from None
        if not received:
            raise DismissedError
        unread = self._bytes
        unread += received
        while unread and len(unread) >= (end := _HEADER_BYTES + int.from_bytes(unread[:_HEADER_BYTES], "little")):
            self._messages.append(pickle.loads(unread[_HEADER_BYTES:end]))
            del unread[:end]
