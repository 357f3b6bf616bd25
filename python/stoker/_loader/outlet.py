"""A worker's end of its ring."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _abi as abi
from .. import flags
from .._calls import check
from .._errors import Closed, Timeout
from .._producer import Producer
from .._queue import Queue
from .collate import Leaf
from .packing import Spec
from .protocol import GROW, NOTE, PAYLOAD, Address, Slots


class RetiredError(BaseException):
    """The lane has given this ring up, with everything that was ordered for it."""


class Outlet:
    def __init__(self, ring: Address, await_move: Callable[[], Address]) -> None:
        self._await_move = await_move
        self._rooms, self._filled = (abi.array_t * 2)(), (abi.array_t * 2)()
        self._payload_room, self._payload, self._note = self._rooms[PAYLOAD], self._filled[PAYLOAD], self._filled[NOTE]
        self._open(ring)

    def _open(self, ring: Address) -> None:
        self._producer = _join(ring)
        self.ring = ring
        self._most = self._producer.describe()["column_bytes"]
        self._slots, self._reserved = Slots(self._rooms, self._most), False

    def send(
        self, reply: tuple[Any, ...], leaves: Sequence[Leaf] = (), specs: Sequence[Spec] = (), size: int = 0
    ) -> None:
        """If a leaf raises, the slot stays reserved for the next reply."""
        note = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
        if size > self._most[PAYLOAD] or len(note) > self._most[NOTE]:
            self.send((GROW, size, len(note)))
            self._producer.close()
            self._open(self._await_move())
        handle = self._producer._handle
        if not self._reserved:
            if status := abi.queue_reserve(handle, self._rooms, 2, abi.FOREVER, None):
                _fail(status)
            self._reserved = True
        payload, room = self._slots[self._payload_room.data]
        for index, leaf in enumerate(leaves):
            leaf.write(np.ndarray(leaf.shape, leaf.dtype.storage, payload, specs[index][0]))
        room[: len(note)] = note
        self._payload.size, self._note.size, self._reserved = size, len(note), False
        if status := abi.queue_commit(handle, self._filled, 2, 0):
            _fail(status)


def _join(ring: Address) -> Producer:
    flags.set("namespace", ring.namespace)
    while True:
        try:
            return Producer(ring.name, timeout=0)
        except (Timeout, Closed) as error:
            # A ring is there before its name is told. So it has gone, unless its owner is only slow to answer.
            if isinstance(error, Closed) or not Queue.find(ring.name):
                raise RetiredError from None


def _fail(status: int) -> None:
    if status == abi.CLOSED:
        raise RetiredError
    check(status)
