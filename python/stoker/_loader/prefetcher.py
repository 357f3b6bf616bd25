"""A thread that takes batches from their rings before the loop asks for them, to upload or pin them.

It only receives. Tasks are dealt and workers are replaced on the loop's thread, so it changes nothing that is read.
"""

from __future__ import annotations

import collections
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from .._calls import SLICE_MS
from .._log import flush_log
from .lane import PENDING, DeathError, Lane

ThreadScope = Callable[[], contextlib.AbstractContextManager[None]]


class _Failure(NamedTuple):
    error: BaseException


class Prefetcher:
    """Has `Lane`'s two steps of receiving, for the lanes that were submitted, in their order."""

    def __init__(self, scope: ThreadScope) -> None:
        self._lanes: queue.SimpleQueue[Lane | None] = queue.SimpleQueue()
        self._answers: collections.deque[Any] = collections.deque()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._dead: Lane | None = None
        self.thread = threading.Thread(target=self._serve, args=(scope,), name="stoker-prefetch", daemon=True)

    def submit(self, lane: Lane) -> None:
        if self.thread.ident is None:
            # Not before the workers have been forked.
            self.thread.start()
        self._lanes.put(lane)

    def await_reply(self, lane: Lane, timeout: float) -> None:
        """After a `DeathError`, the lane is the caller's until `resume`."""
        with self._changed:
            waited = 0.0
            while not self._changed.wait_for(lambda: self._answers or self._dead, SLICE_MS / 1000):
                if timeout and (waited := waited + SLICE_MS / 1000) >= timeout:
                    raise lane.timed_out(timeout)
            if not self._answers:
                raise DeathError
        flush_log()

    def accept(self) -> Any:
        answer = self._answers.popleft()
        if type(answer) is _Failure:
            raise answer.error
        return answer

    def resume(self) -> None:
        with self._changed:
            self._dead = None
            self._changed.notify_all()

    def stop(self) -> None:
        """Afterwards nothing reads a ring."""
        self._stopping.set()
        self._lanes.put(None)
        self.resume()
        if self.thread.ident is not None:
            self.thread.join()
        self._answers.clear()

    def _serve(self, scope: ThreadScope) -> None:
        try:
            with scope():
                while (lane := self._lanes.get()) and not self._stopping.is_set():
                    self._publish(self._receive(lane))
        except BaseException as error:
            self._publish(_Failure(error))

    def _receive(self, lane: Lane) -> Any:
        while not self._stopping.is_set():
            try:
                if lane.has_reply() and (answer := lane.accept()) is not PENDING:
                    return answer
            except DeathError:
                with self._changed:
                    self._dead = lane
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: not self._dead or self._stopping.is_set())
        return None

    def _publish(self, answer: Any) -> None:
        with self._changed:
            self._answers.append(answer)
            self._changed.notify_all()
