"""The messages between the user's process and a worker.

Commands go to a worker process as `(command, argument)` on a socket. Replies come back in the ring: a pickled
`(reply, ...)` in the header column, and a batch's arrays in the payload column. The worker also sends one byte,
`STARTED`, on the command socket.

Each ring's descriptor reaches the worker on a socket that is used once, so that the parent need not keep it open. The
parent makes the first. The worker makes each later one, and sends one end on the command socket before it replies
`RESIZE`.
"""

from __future__ import annotations

import array
import collections
import errno
import os
import pickle
import select
import socket
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays import BYTE, NumpyArray, view

HEADER, PAYLOAD = 0, 1

STARTED = b"!"
"""The worker has its dataset, and `worker_init_fn` has run."""

BEGIN = 0
"""Command: start an epoch. The argument is a `BeginEpoch`."""
BUILD = 1
"""Command: build a batch for this task, which is what a batch sampler or a sampler yields, or None if there is none."""
SHRINK = 2
"""Command: reply `RESIZE` before the next batch, even if that fits."""

BATCH = 0
"""Reply, with the specs of the arrays and the batch's structure."""
RAISED = 1
"""Reply in place of a batch, with an exception's pickled type, its traceback, and its own pickle or nothing."""
RESIZE = 2
"""The last reply in a ring. It asks for another, with the bytes that the next batch needs in each column."""
EXHAUSTED = 3
"""Reply: this worker's part of an iterable dataset has ended. It answers no more tasks in this epoch."""

_LENGTH_BYTES = 8
# How long a worker yields before it sleeps, if its last wait was that short. Waking it costs more than a small batch.
_YIELD_SECONDS = 200e-6
# On a busy core a yield gives a whole time slice away. After a yield this slow, this many waits skip it.
_COSTLY_YIELD_SECONDS, _WAITS_WITHOUT_YIELDING = 1e-3, 32


class SlotViews(dict[int, tuple[memoryview, NumpyArray]]):
    """Cached views of each slot's columns, by its header's address. `columns` must describe the slot looked up."""

    def __init__(self, columns: Any, sizes: Sequence[int]) -> None:
        self._columns, self._sizes = columns, sizes

    def __missing__(self, address: int) -> tuple[memoryview, NumpyArray]:
        header, payload = (view(self._columns[i].data, (self._sizes[i],), BYTE, None) for i in (HEADER, PAYLOAD))
        return self.setdefault(address, (header.data, payload))


class BeginEpoch(NamedTuple):
    epoch: int
    """If an epoch is begun again, after a wrong prediction, the random generators are rewound to its start."""
    shared_seed: int | None
    """The epoch's seed, if the dataset is a DataPipe."""


def encode(message: object) -> bytes:
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(pickled).to_bytes(_LENGTH_BYTES, "little") + pickled


def decode(encoded: bytes | bytearray) -> Any:
    return pickle.loads(encoded[_LENGTH_BYTES:])


def send_descriptor(connection: socket.socket, descriptor: int) -> None:
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor])
    connection.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)


def receive_descriptor(connection: socket.socket) -> int:
    """Takes a descriptor that has been sent, and skips any bytes before it."""
    while True:
        data, rights, flags, _ = connection.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
        if rights and rights[0][2]:
            return array.array("i", rights[0][2])[0]
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, "the loader has run out of file descriptors; raise `ulimit -n`")
        if not data:
            raise ConnectionResetError


class StopWorker(BaseException):
    """The parent has disconnected or closed the ring, so this worker must exit."""


class MessageReader:
    """A worker's end of a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._bytes = connection, bytearray()
        self._messages: collections.deque[Any] = collections.deque()
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        self._poll, self._waits_until_yielding = poller.poll, 1
        # The user's `socket.setdefaulttimeout` must not apply.
        connection.setblocking(True)

    def receive(self) -> Any:
        """The next message. Once the parent has disconnected, unread messages are dropped."""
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
        """With no events, this sleeps until there is something to read."""
        try:
            received = (not events or events[0][1] == select.POLLIN) and self._connection.recv(1 << 16)
        except ConnectionError:
            raise StopWorker from None
        if not received:
            raise StopWorker
        unread = self._bytes
        unread += received
        while unread and len(unread) >= (end := _LENGTH_BYTES + int.from_bytes(unread[:_LENGTH_BYTES], "little")):
            self._messages.append(pickle.loads(unread[_LENGTH_BYTES:end]))
            del unread[:end]
