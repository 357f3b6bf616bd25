"""What a worker does with its commands, whether it is a process or a thread."""

from __future__ import annotations

import abc
import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._log import flush_log
from . import datapipes
from .batch_builder import BatchBuilder
from .cursor import END, INSIDE, Cursor, Saved, is_stateful
from .generators import States, Watcher, set_globals
from .progress import Update, open_snapshot, take_snapshot
from .protocol import BEGIN, BUILD, EXHAUSTED, STATEFUL, BeginEpoch

# An iterable dataset's state is sent at most at this rate. The batches since the last one are read again on resuming.
_SNAPSHOT_BYTES_PER_BATCH = 64 << 10


class WorkerArguments(NamedTuple):
    """What a worker is started with."""

    builder: BatchBuilder
    number: int
    workers: int
    base_seed: int
    shared_seed: int | None
    rank: datapipes.Rank


class Worker(abc.ABC):
    def __init__(self, start: WorkerArguments, watcher: Watcher | None) -> None:
        """A thread has no `watcher`, since the global generators are not its own."""
        self._builder, self._number = builder, number = start.builder, start.number
        self._torch, self._watcher, self._cursor = builder.torch(), watcher, Cursor(builder.dataset)
        self._changes: Callable[[], States | None] = watcher.changes if watcher else lambda: None
        self._collate: Callable[[Any], Any]
        # Threads share a map-style dataset, whose state the loader saves itself.
        self._wants_snapshot = watcher is not None and not builder.iterable and is_stateful(builder.dataset)
        self._batches_until_snapshot = 0
        self._init_failure: tuple[Any, ...] | None = None
        try:
            datapipes.seed(builder.dataset, start.shared_seed)
            datapipes.shard(builder.dataset, start.rank, start.workers, number)
            if builder.worker_init_fn:
                builder.worker_init_fn(number)
        except Exception as error:
            self._init_failure = self._raised(error)
        self._stream: Iterator[Any] | None = None
        self._failure = self._init_failure

    def serve(self, receive: Callable[[], tuple[int, Any]]) -> None:
        """Runs commands until `StopWorker` is raised."""
        run_task = self._continue_stream if self._builder.iterable else self._build
        while True:
            command, argument = receive()
            if command == BUILD:
                try:
                    run_task(argument)
                except Exception as error:
                    self._answer(self._raised(error))
            elif command == BEGIN:
                self._begin(argument)

    def _begin(self, begin: BeginEpoch) -> None:
        flush_log()
        self._failure, self._stream = self._init_failure, iter(())
        if self._init_failure:
            return
        try:
            if self._builder.iterable:
                datapipes.seed(self._builder.dataset, begin.shared_seed)
                self._open_stream(begin)
            else:
                if begin.restart_point:
                    self._restore_map_style(*begin.restart_point[:2])
                self._fetch = self._builder.fetcher()
        except Exception as error:
            self._failure = self._raised(error)

    def _restore_map_style(self, snapshot: Saved, generators: States) -> None:
        if "source" in (saved := open_snapshot(snapshot)):
            self._builder.dataset.load_state_dict(saved["source"])
        self._set_generators(generators)

    def _set_generators(self, generators: States) -> None:
        if self._watcher:
            set_globals(sys.modules.get("torch"), generators)

    def _open_stream(self, begin: BeginEpoch) -> None:
        builder, skipped, self._batches_until_snapshot = self._builder, 0, 0
        self._cursor = cursor = Cursor(builder.dataset)
        if begin.restart_point:
            snapshot, generators, skipped = begin.restart_point
            samples = cursor.restore(open_snapshot(snapshot), lambda: self._set_generators(generators))
        else:
            samples = cursor.open()
        if cursor.is_stateful and not is_stateful(builder.dataset):
            self._reply((STATEFUL,))
        self._stream = stream = builder.stream(samples)
        for _ in range(skipped):
            # The loop has already had any exception. The samples are joined because that may draw random numbers.
            with contextlib.suppress(Exception):
                self._collate(next(stream))

    def _build(self, task: Any) -> None:
        if self._failure:
            self._answer(self._failure)
        else:
            self._send(self._fetch(task))

    def _continue_stream(self, _task: None) -> None:
        if self._failure:
            self._answer(self._failure)
            self._failure = None
        elif self._stream is not None:
            cursor, size = self._cursor, self._builder.batch_size
            try:
                samples = next(self._stream)
            except StopIteration:
                self._stream, cursor.stage, self._wants_snapshot = None, END, True
                self._answer((EXHAUSTED,))
                return
            if size and len(samples) < size:
                cursor.stage, self._wants_snapshot = END, True
            elif cursor.is_stateful:
                self._batches_until_snapshot -= 1
                cursor.stage, self._wants_snapshot = INSIDE, self._batches_until_snapshot < 0
            self._send(samples)

    def _update(self) -> Update:
        """What has changed since the last answer. Every answer ends with this."""
        if not self._wants_snapshot:
            return (generators, None) if (generators := self._changes()) else None
        snapshot = take_snapshot(self._cursor.save, self._cursor.stage)
        self._wants_snapshot = not self._builder.iterable
        self._batches_until_snapshot = len(snapshot.get("pickled", b"")) // _SNAPSHOT_BYTES_PER_BATCH
        return self._changes(), snapshot

    def _answer(self, reply: tuple[Any, ...]) -> None:
        self._reply((*reply, self._update()))

    def _report(self, error: Exception) -> str:
        return f"{type(error).__name__} in loader worker {self._number}.\n{''.join(traceback.format_exception(error))}"

    @abc.abstractmethod
    def _reply(self, reply: tuple[Any, ...]) -> None:
        """Sends a reply that has no batch."""

    @abc.abstractmethod
    def _send(self, samples: Any) -> None:
        """Joins the samples, and sends the batch with an `_update`."""

    @abc.abstractmethod
    def _raised(self, error: Exception) -> tuple[Any, ...]:
        """The `RAISED` reply for an exception."""
