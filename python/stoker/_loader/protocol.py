"""What a lane and its worker say to each other.

Orders go to the worker as pickled `(order, argument)` on a socket. Replies come back in the ring, as a pickled
`(reply, ...)` in the note column, with a batch's arrays in the payload column. The socket carries one
byte the other way, `STARTED`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays import BYTE, NumpyArray, view

PAYLOAD, NOTE = 0, 1

STARTED = b"!"
"""The worker has its dataset, and `worker_init_fn` has run."""

BEGIN = 0
"""Order: drop what you were doing, and start a pass over the dataset. The argument is a `Begin`."""
BUILD = 1
"""Order: build a batch for each of these tasks, which are what a batch sampler or a sampler yields."""
MOVE = 2
"""Order: here is the `Address` of the ring that you asked for."""

BATCH = 0
"""Reply, with the specs of the arrays and the pickle that they go into."""
RAISED = 1
"""Reply in place of a batch, with an exception's pickled type, its traceback, and its own pickle or nothing."""
GROW = 2
"""Reply, with the bytes needed in each column. It is the last in its ring."""
EXHAUSTED = 3
"""Reply: this worker's part of an iterable dataset has ended."""


class Slots(dict[int, tuple[NumpyArray, memoryview]]):
    """The two columns of each slot, by its payload's address. `columns` must be showing the slot that is looked up."""

    def __init__(self, columns: Any, sizes: Sequence[int]) -> None:
        self._columns, self._sizes = columns, sizes

    def __missing__(self, address: int) -> tuple[NumpyArray, memoryview]:
        payload, note = (view(self._columns[i].data, (self._sizes[i],), BYTE, None) for i in (PAYLOAD, NOTE))
        return self.setdefault(address, (payload, note.data))


class Address(NamedTuple):
    name: str
    namespace: str


class Begin(NamedTuple):
    ring: Address
    epoch: int
    """If it is the same as last time, the random generators go back to where they were then."""
    broken_off: bool
    """The last epoch was not finished, so how far the worker got with its random generators was down to timing."""
