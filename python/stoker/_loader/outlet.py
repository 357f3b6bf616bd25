"""A worker's end of its ring."""

from __future__ import annotations

import ctypes
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _abi as abi
from .. import flags
from .._arrays import BYTE, NumpyArray, view
from .._calls import check
from .._errors import Closed, Timeout
from .._producer import Producer
from .._queue import Queue
from .collate import Leaf
from .packing import Spec
from .protocol import GROW, NOTE, PAYLOAD, Address


class RetiredError(BaseException):
    """The lane has given this ring up, with everything that was ordered for it."""


class Outlet:
    def __init__(self, ring: Address, await_move: Callable[[], Address]) -> None:
        self._await_move = await_move
        self._rooms, self._filled = (abi.array_t * 2)(), (abi.array_t * 2)()
        self._open(ring)

    def _open(self, ring: Address) -> None:
        self._producer = _join(ring)
        self.ring = ring
        self._most = self._producer.describe()["column_bytes"]
        self._slots: dict[int, tuple[NumpyArray, int]] = {}
        self._slot: tuple[NumpyArray, int] | None = None

    def send(
        self, reply: tuple[Any, ...], leaves: Sequence[Leaf] = (), specs: Sequence[Spec] = (), size: int = 0
    ) -> None:
        """If a leaf raises, the slot stays reserved for the next reply."""
        note = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
        if size > self._most[PAYLOAD] or len(note) > self._most[NOTE]:
            self.send((GROW, size, len(note)))
            self._producer.close()
            self._open(self._await_move())
        payload, note_address = self._slot or self._reserve()
        for leaf, spec in zip(leaves, specs, strict=True):
            leaf.write(np.ndarray(leaf.shape, leaf.dtype.storage, payload, spec[0]))
        ctypes.memmove(note_address, note, len(note))
        self._filled[PAYLOAD].size, self._filled[NOTE].size = size, len(note)
        self._slot = None
        if status := abi.queue_commit(self._producer._handle, self._filled, 2, 0):
            _fail(status)

    def _reserve(self) -> tuple[NumpyArray, int]:
        if status := abi.queue_reserve(self._producer._handle, self._rooms, 2, abi.FOREVER, None):
            _fail(status)
        address = self._rooms[PAYLOAD].data
        if address not in self._slots:
            self._slots[address] = view(address, (self._most[PAYLOAD],), BYTE, None), self._rooms[NOTE].data
        self._slot = self._slots[address]
        return self._slot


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
