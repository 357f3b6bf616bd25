"""What a worker does with its commands, whether it is a process or a thread."""

from __future__ import annotations

import abc
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._log import flush_log
from . import datapipes
from .batch_builder import BatchBuilder
from .protocol import BEGIN, BUILD, EXHAUSTED, BeginEpoch


class WorkerArguments(NamedTuple):
    """What a worker is started with."""

    builder: BatchBuilder
    number: int
    workers: int
    base_seed: int
    shared_seed: int | None
    rank: datapipes.Rank


class Worker(abc.ABC):
    def __init__(self, start: WorkerArguments) -> None:
        self._builder, self._number = builder, number = start.builder, start.number
        self._torch = builder.torch()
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
                    self._reply(self._raised(error))
            elif command == BEGIN:
                self._begin(argument)

    def _begin(self, begin: BeginEpoch) -> None:
        flush_log()
        self._failure, self._stream = self._init_failure, iter(())
        if not self._builder.iterable:
            self._fetch = self._builder.fetcher()
        elif not self._init_failure:
            try:
                datapipes.seed(self._builder.dataset, begin.shared_seed)
                self._stream = self._builder.stream()
            except Exception as error:
                self._failure = self._raised(error)

    def _build(self, task: Any) -> None:
        if self._failure:
            self._reply(self._failure)
        else:
            self._send(self._fetch(task))

    def _continue_stream(self, _task: None) -> None:
        if self._failure:
            self._reply(self._failure)
            self._failure = None
        elif self._stream is not None:
            try:
                samples = next(self._stream)
            except StopIteration:
                self._stream = None
                self._reply((EXHAUSTED,))
            else:
                self._send(samples)

    def _report(self, error: Exception) -> str:
        return f"{type(error).__name__} in loader worker {self._number}.\n{''.join(traceback.format_exception(error))}"

    @abc.abstractmethod
    def _reply(self, reply: tuple[Any, ...]) -> None:
        """Sends a reply that has no batch."""

    @abc.abstractmethod
    def _send(self, samples: Any) -> None:
        """Joins the samples, and sends the batch."""

    @abc.abstractmethod
    def _raised(self, error: Exception) -> tuple[Any, ...]:
        """The `RAISED` reply for an exception."""
