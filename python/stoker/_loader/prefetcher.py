"""A thread that takes batches from their rings before the loop asks for them, to upload or pin them.

The thread only receives. The loop's thread still dispatches tasks and replaces workers, so the same samples are read.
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
from .first_ready import FirstReady
from .timing import Stopwatch, Timing
from .worker_handle import PENDING, WorkerDiedError, WorkerHandle

ThreadScope = Callable[[], contextlib.AbstractContextManager[None]]
Source = WorkerHandle | FirstReady


class _Failure(NamedTuple):
    error: BaseException


class Prefetcher:
    """Receives from the submitted workers in order. `await_reply` and `accept` work as `WorkerHandle`'s do."""

    def __init__(self, scope: ThreadScope, timing: Timing) -> None:
        self._timing, self._preparing = timing, Stopwatch()
        self._workers: queue.SimpleQueue[Source | None] = queue.SimpleQueue()
        self._results: collections.deque[Any] = collections.deque()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._dead: Source | None = None
        self.thread = threading.Thread(target=self._serve, args=(scope,), name="stoker-prefetch", daemon=True)

    def submit(self, worker: Source) -> None:
        if self.thread.ident is None:
            # Start late, so that the workers are forked from a process without this thread.
            self.thread.start()
        self._workers.put(worker)

    def await_reply(self, worker: Source, timeout: float) -> None:
        """After a `WorkerDiedError`, the thread leaves the dead worker's handle to the caller until `resume`."""
        with self._changed:
            waited, prepared = 0.0, self._preparing.read()
            while not self._changed.wait_for(lambda: self._results or self._dead, SLICE_MS / 1000):
                if timeout and (waited := waited + SLICE_MS / 1000) >= timeout:
                    raise worker.timed_out(timeout)
            self._timing.upload += self._preparing.read() - prepared
            if not self._results:
                raise WorkerDiedError
        flush_log()

    def accept(self) -> Any:
        result = self._results.popleft()
        if type(result) is _Failure:
            raise result.error
        return result

    def resume(self) -> None:
        with self._changed:
            self._dead = None
            self._changed.notify_all()

    def stop(self) -> None:
        """Ends the thread, so that the rings can be closed."""
        self._stopping.set()
        self._workers.put(None)
        self.resume()
        if self.thread.ident is not None:
            self.thread.join()
        self._results.clear()

    def _serve(self, scope: ThreadScope) -> None:
        try:
            with scope():
                while (worker := self._workers.get()) and not self._stopping.is_set():
                    self._publish(self._receive(worker))
        except BaseException as error:
            self._publish(_Failure(error))

    def _receive(self, worker: Source) -> Any:
        while not self._stopping.is_set():
            try:
                if worker.has_reply():
                    with self._preparing:
                        if (result := worker.accept()) is not PENDING:
                            return result
            except WorkerDiedError:
                with self._changed:
                    self._dead = worker
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: not self._dead or self._stopping.is_set())
        return None

    def _publish(self, result: Any) -> None:
        with self._changed:
            self._results.append(result)
            self._changed.notify_all()
