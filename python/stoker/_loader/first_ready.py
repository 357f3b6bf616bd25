"""`in_order=False`: finds whichever worker has a reply.

Each worker has a ring of its own, and a thread can sleep on only one. So this sleeps on the likeliest, and polls the
others. That costs workers nothing, and needs no descriptor.
"""

from __future__ import annotations

import collections
import time
from typing import Any

from .._calls import SLICE_MS
from .._errors import Timeout
from .worker_handle import PENDING, WorkerHandle

# The longest sleep between two polls is this share of the time already waited, and at least a millisecond.
_POLLING_SHARE = 1 / 16


class FirstReady:
    """Stands for the next worker to reply, with the same methods for receiving as a `WorkerHandle`."""

    current: WorkerHandle
    """The worker that `has_reply` last found ready or dead."""

    def __init__(self) -> None:
        self.unanswered: list[WorkerHandle] = []
        """The worker of each task that has not been accepted, oldest first. The loop's thread appends to it."""
        self.answered: collections.deque[WorkerHandle] = collections.deque()
        """The worker of each result that `accept` has returned, until the loop's thread removes it."""
        self._late: set[WorkerHandle] = set()
        self._next_check = 0.0
        self._waiting_since: float | None = None

    def has_reply(self) -> bool:
        workers, now = dict.fromkeys(self.unanswered.copy()), time.monotonic()
        # Looking for deaths takes system calls, so it is not done at every poll.
        if checks := now >= self._next_check:
            self._next_check = now + SLICE_MS / 1000
        found = None
        for self.current in workers:
            if self.current.has_reply(0) if checks else self.current.is_ready(0):
                found = found or self.current
                if not checks:
                    break
        if found:
            self.current = found
            return True
        self._waiting_since = self._waiting_since or now
        milliseconds = int(1000 * (now - self._waiting_since) * _POLLING_SHARE)
        self.current = next((worker for worker in workers if worker not in self._late), next(iter(workers)))
        if self.current.is_ready(min(max(1, milliseconds), SLICE_MS)):
            return True
        self._late.add(self.current)
        return False

    def await_reply(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self.has_reply():
            if timeout and time.monotonic() >= deadline:
                raise self.timed_out(timeout)

    def timed_out(self, timeout: float) -> Timeout:
        return Timeout(f"no worker gave a batch within the loader's timeout of {timeout} seconds")

    def accept(self) -> Any:
        worker, self._waiting_since = self.current, None
        self._late.discard(worker)
        if (result := worker.accept()) is not PENDING:
            self.unanswered.remove(worker)
            self.answered.append(worker)
        return result
