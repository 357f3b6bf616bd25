"""One worker as the training loop sees it: its outstanding tasks, and what happens when it dies.

`process_handle` and `thread_handle` say how each kind of worker is started, and how messages reach it.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._calls import SLICE_MS
from .._errors import PeerError, Timeout
from . import datapipes
from .batch_builder import BatchBuilder
from .cursor import for_next_epoch, is_stateful
from .pinning import Pinner
from .progress import Progress
from .protocol import BATCH, BEGIN, BUILD, EXHAUSTED, STATEFUL, BeginEpoch
from .ring import RingCache
from .timing import Timing
from .upload import Uploader
from .worker import WorkerArguments

_MAX_DEATHS = 3

_START_HINT = (
    "; see what it printed. Unless workers are forked, the script must use the loader under"
    ' `if __name__ == "__main__":`, and define its dataset outside that block'
)

_logger = logging.getLogger("stoker.loader")

END_OF_SHARD = object()
"""Sentinel result: this worker's part of an iterable dataset has ended."""
IGNORED = object()
"""Sentinel result: the worker will not answer this task, because its part of the dataset has ended."""
PENDING = object()
"""Sentinel result: the reply was not a batch, and the batch is still to come."""


class WorkerDiedError(Exception):
    """The worker has died, and all that it committed has been accepted."""


class Raised(NamedTuple):
    """The result of a task that raised an exception."""

    error: BaseException


class PoolSettings(NamedTuple):
    """What all of a pool's workers share."""

    builder: BatchBuilder
    workers: int
    prefetch: int
    device: str
    context: Any
    rings: dict[int, RingCache]
    """By the worker's number. The loader keeps them between epochs."""
    uploader: Uploader | None
    pinner: Pinner | None
    handle_type: type[WorkerHandle]
    timeout: float
    in_order: bool
    timing: Timing


class WorkerHandle(abc.ABC):
    """The prefetcher's thread may call `has_reply` and `accept`. Only `send_task` may run concurrently with those."""

    def __init__(self, settings: PoolSettings, number: int, seeds: tuple[int, int | None], progress: Progress) -> None:
        self.progress, self._is_new = progress, True
        self._can_be_replaced = not settings.builder.iterable or is_stateful(settings.builder.dataset)
        self._settings, self.number, self._torch = settings, number, settings.builder.torch()
        self._send_lock = threading.Lock()
        self._arguments = WorkerArguments(settings.builder, number, settings.workers, *seeds, datapipes.rank())
        self._outstanding: collections.deque[Any] = collections.deque()
        """The encoded commands of the tasks that have not been answered."""
        self._deaths_on_task, self._is_in_epoch, self._has_begun = 0, False, False
        # After a death only the oldest task is sent, so that another death can be blamed on that task.
        self._sends_oldest_only = self._seems_dead = False
        self._start()

    @classmethod
    def starting(cls, _settings: PoolSettings, _workers: Sequence[Any], /) -> contextlib.AbstractContextManager[None]:
        """Surrounds the start of some workers, which are in the sequence by the end of the block."""
        return contextlib.nullcontext()

    def begin(self, begin: BeginEpoch) -> None:
        """Starts an epoch, at which `progress` must be. The last epoch must have no outstanding task."""
        if self._settings.builder.iterable and self._has_begun and self.has_ended():
            self.restart()
        self._outstanding.clear()
        self._begin, self._is_in_epoch, self._has_begun, self._sends_oldest_only = begin, True, True, False
        if self._is_new:
            point = self.progress.after_updates().restart_point(self._settings.builder.iterable)
            if "error" in point[0]:
                point = for_next_epoch(None), *point[1:]
            self._is_new, begin = False, begin._replace(restart_point=point)
        self._send(self._encode(BEGIN, begin))

    def send_task(self, number: int, task: Any) -> None:
        message = self._encode(BUILD, task)
        self.progress.tasks.append((number, message))
        with self._send_lock:
            self._outstanding.append(message)
            if not self._sends_oldest_only:
                self._send_locked(message)

    def _send(self, *messages: Any) -> None:
        with self._send_lock:
            self._send_locked(*messages)

    def is_ready(self, milliseconds: int) -> bool:
        """As `has_reply`, but it may miss a death."""
        return not self._is_in_epoch or self._wait_for_reply(milliseconds)

    def has_reply(self, milliseconds: int = SLICE_MS) -> bool:
        """Waits briefly for a reply, and returns whether `accept` can be called. An exception loses no reply."""
        if self.is_ready(min(milliseconds, 1) if self._seems_dead else milliseconds):
            return True
        if self._seems_dead:
            raise WorkerDiedError
        # The worker may have sent a batch just before it died, so there is one more look for a reply.
        self._seems_dead = self.has_ended()
        return False

    def await_reply(self, timeout: float) -> None:
        """Returns when `accept` can be called. A `timeout` of 0 waits for ever."""
        deadline = None
        while not self.has_reply():
            deadline = deadline or time.monotonic() + timeout - SLICE_MS / 1000
            if timeout and not self._seems_dead and time.monotonic() >= deadline:
                raise self.timed_out(timeout)

    def timed_out(self, timeout: float) -> Timeout:
        return Timeout(f"{self._label()} gave no batch within the loader's timeout of {timeout} seconds")

    def accept(self) -> Any:
        """Takes one reply. Returns the batch, `Uploaded`, `Raised`, `END_OF_SHARD`, `IGNORED` or `PENDING`."""
        if not self._is_in_epoch:
            self.progress.updates.append(None)
            return IGNORED
        if (reply := self._next_reply()) is None:
            return PENDING
        if reply[0] == STATEFUL:
            self._can_be_replaced = True
            return PENDING
        self.progress.updates.append(reply[-1])
        self._deaths_on_task = 0
        self._outstanding.popleft()
        if self._sends_oldest_only:
            with self._send_lock:
                self._sends_oldest_only = False
                self._send_locked(*self._outstanding)
        if reply[0] == BATCH:
            return self._take_batch(reply)
        self._is_in_epoch = reply[0] != EXHAUSTED
        return Raised(self._error_of(reply)) if self._is_in_epoch else END_OF_SHARD

    def _pin(self, batch: Any) -> Any:
        try:
            return self._settings.pinner.pin(batch) if self._settings.pinner else batch
        except Exception as error:
            return Raised(error)

    def replace(self) -> None:
        """Replaces a dead worker, and sends the new one the outstanding tasks. Raises if they cannot be redone."""
        end, started = self._describe_end(), self._has_started()
        report = f"{self._label()} {end}{'' if started else ' while starting'}"
        self._deaths_on_task += 1
        iterable = self._settings.builder.iterable
        if not started and (not self._can_be_replaced or self._deaths_on_task >= _MAX_DEATHS):
            raise PeerError(report + _START_HINT)
        if not self._can_be_replaced or (iterable and self._has_no_snapshot()):
            raise PeerError(f"{report}, and no other can take its place in an iterable dataset that has no state_dict")
        if self._deaths_on_task >= _MAX_DEATHS:
            batch = "one batch" if iterable else f"the samples {self.decode(self._outstanding[0])[1]!r:.200}"
            raise PeerError(f"{report}, the last of {_MAX_DEATHS} to die on {batch}")
        _logger.warning("%s; another takes its place and redoes its batches", report)
        outstanding = list(self._outstanding)
        self.restart()
        self.begin(self._begin)
        self._outstanding.extend(outstanding)
        self._sends_oldest_only = True
        self._send(outstanding[0])

    def _has_no_snapshot(self) -> bool:
        return "error" in self.progress.after_updates().snapshot

    def restart(self) -> None:
        """Ends the worker and starts a new one, which answers nothing until an epoch begins."""
        self.request_stop()
        self.reap(0)
        self._is_in_epoch = self._has_begun = self._seems_dead = False
        self._is_new = True
        with self.starting(self._settings, [self]):
            self._start()

    @abc.abstractmethod
    def _start(self) -> None:
        """Starts a worker with `_arguments`."""

    @abc.abstractmethod
    def _encode(self, command: int, argument: Any) -> Any:
        """A message that later changes to the argument do not affect."""

    @staticmethod
    @abc.abstractmethod
    def decode(message: Any) -> Any:
        """A message's command and argument."""

    @abc.abstractmethod
    def _send_locked(self, *messages: Any) -> None:
        """Never blocks, since the worker may be busy for long."""

    @abc.abstractmethod
    def _wait_for_reply(self, milliseconds: int) -> bool:
        """Whether `_next_reply` can be called."""

    @abc.abstractmethod
    def _next_reply(self) -> tuple[Any, ...] | None:
        """Takes a reply, or returns None if it answers no task. After a `BATCH`, the caller calls `_take_batch`."""

    @abc.abstractmethod
    def _take_batch(self, reply: tuple[Any, ...]) -> Any:
        """Returns the batch, `Uploaded` or `Raised`."""

    @abc.abstractmethod
    def _error_of(self, reply: tuple[Any, ...]) -> BaseException:
        """The exception for a `RAISED` reply."""

    @abc.abstractmethod
    def _label(self) -> str:
        """The worker's name in messages."""

    @abc.abstractmethod
    def _describe_end(self) -> str:
        """How the dead worker ended."""

    @abc.abstractmethod
    def _has_started(self) -> bool:
        """Whether the worker got as far as running the dataset's code."""

    @abc.abstractmethod
    def has_ended(self, timeout: float = 0) -> bool:
        """Whether the worker has ended, or does within the timeout."""

    @abc.abstractmethod
    def request_stop(self) -> None:
        """Tells the worker to exit after its current batch."""

    @abc.abstractmethod
    def reap(self, grace: float) -> None:
        """Gives the worker this many seconds to end, and then frees what it used."""


class _Verbatim(str):
    """`KeyError` shows the `repr` of its message, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


def rebuild_error(kind: Any, report: str, original: Any) -> BaseException:
    """An exception of a worker's type that shows the worker's traceback. `kind` and `original` may be None."""
    fallback = RuntimeError(report)
    # A StopIteration would end the user's loop as if the epoch were complete.
    with contextlib.suppress(Exception):
        error: BaseException = kind(_Verbatim(report))
        if report in str(error) and not isinstance(error, StopIteration):
            return error
    if isinstance(original, Exception) and not isinstance(original, StopIteration):
        with contextlib.suppress(Exception):
            original.__cause__ = fallback
            return original
    return fallback
