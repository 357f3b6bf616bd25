"""A worker's end of its ring.

Sending never waits, so that how far ahead a worker reads depends on its orders alone. A reply that finds no slot, or
too small a one, joins a backlog, which a thread writes while the worker goes on.
"""

from __future__ import annotations

import collections
import os
import pickle
import socket
import threading
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _abi as abi
from .. import flags
from .._calls import check
from .._errors import Closed, Timeout
from .._producer import Producer
from .._queue import Queue
from .collate import Leaf, leaf_of
from .packing import Spec
from .protocol import NOTE, PAYLOAD, RESIZE, Address, DismissedError, Inbox, Slots

# How soon the backlog's thread notices `close`.
_SLICE_MS = 10


class Outlet:
    def __init__(self, rings: socket.socket) -> None:
        self._rings = Inbox(rings)
        self._rooms, self._filled = (abi.array_t * 2)(), (abi.array_t * 2)()
        self._note_room, self._payload, self._note = self._rooms[NOTE], self._filled[PAYLOAD], self._filled[NOTE]
        # While it has anything, the ring is the thread's alone.
        self._backlog: collections.deque[tuple[bytes, Sequence[Leaf], Sequence[Spec], int]] = collections.deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closing = self.must_resize = False
        self._last_reply, self._last_note = tuple[Any, ...](), b""
        self._open_next()

    def _open_next(self) -> None:
        self._producer = _join(self._rings.receive())
        self._most = self._producer.describe()["column_bytes"]
        self._slots, self._reserved = Slots(self._rooms, self._most), False

    def send(
        self, reply: tuple[Any, ...], leaves: Sequence[Leaf] = (), specs: Sequence[Spec] = (), size: int = 0
    ) -> None:
        """If a leaf raises, nothing has been sent."""
        # Most batches are laid out as the last one was.
        if reply != self._last_reply:
            self._last_reply, self._last_note = reply, pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
        note = self._last_note
        if not self._backlog and self._fits(note, size) and self._reserve(0):
            self._write(note, leaves, specs, size)
            return
        # The dataset may reuse its samples' memory for the next batch.
        copies = [leaf_of(leaf.storage(), leaf.dtype, leaf.is_tensor) for leaf in leaves]
        with self._lock:
            self._backlog.append((note, copies, specs, size))
            if len(self._backlog) == 1:
                self._thread = threading.Thread(target=self._write_backlog, name="stoker-backlog", daemon=True)
                self._thread.start()

    def _fits(self, note: bytes, size: int) -> bool:
        return size <= self._most[PAYLOAD] and len(note) <= self._most[NOTE] and not self.must_resize

    def _reserve(self, milliseconds: int) -> bool:
        """A slot stays reserved until a reply has been written to it."""
        if not self._reserved:
            status = abi.queue_reserve(self._producer._handle, self._rooms, 2, milliseconds, None)
            if status not in (abi.OK, abi.TIMEOUT):
                _fail(status)
            self._reserved = status == abi.OK
        return self._reserved

    def _write(self, note: bytes, leaves: Sequence[Leaf] = (), specs: Sequence[Spec] = (), size: int = 0) -> None:
        room, payload = self._slots[self._note_room.data]
        for index, leaf in enumerate(leaves):
            leaf.write(np.ndarray(leaf.shape, leaf.dtype.storage, payload, specs[index][0]))
        room[: len(note)] = note
        self._payload.size, self._note.size, self._reserved = size, len(note), False
        if status := abi.queue_commit(self._producer._handle, self._filled, 2, 0):
            _fail(status)

    def _write_backlog(self) -> None:
        try:
            while True:
                self._write_waiting(*self._backlog[0])
                with self._lock:
                    self._backlog.popleft()
                    if not self._backlog:
                        return
        except DismissedError:
            pass
        except BaseException:
            # The lane would wait for ever for this reply, but it does notice a death.
            traceback.print_exc()
            os._exit(1)

    def _write_waiting(self, note: bytes, leaves: Sequence[Leaf], specs: Sequence[Spec], size: int) -> None:
        if not self._fits(note, size):
            self.must_resize = False
            self._await_slot()
            self._write(pickle.dumps((RESIZE, len(note), size)))
            self._producer.close()
            self._open_next()
        self._await_slot()
        self._write(note, leaves, specs, size)

    def _await_slot(self) -> None:
        while not self._reserve(_SLICE_MS):
            if self._is_closing:
                raise DismissedError

    def close(self) -> None:
        """After the lane has hung up. Another worker can then use the ring."""
        self._is_closing = True
        if self._thread:
            self._thread.join()
        self._producer.close()


def _join(ring: Address) -> Producer:
    flags.set("namespace", ring.namespace)
    while True:
        try:
            return Producer(ring.name, timeout=0)
        except (Timeout, Closed) as error:
            # A ring is there before its name is told. So it has gone, unless its owner is only slow to answer.
            if isinstance(error, Closed) or not Queue.find(ring.name):
                raise DismissedError from None


def _fail(status: int) -> None:
    if status == abi.CLOSED:
        raise DismissedError
    check(status)
