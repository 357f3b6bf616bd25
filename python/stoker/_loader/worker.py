"""A worker process."""

from __future__ import annotations

import contextlib
import gc
import pickle
import signal
import socket
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import profile
from .._log import flush_log
from .._workers import prepare_worker
from . import datapipes, random_state
from .batch_builder import BatchBuilder
from .batch_writer import BatchWriter
from .collate import stack_in_worker
from .packing import Packer
from .protocol import BATCH, BEGIN, BUILD, EXHAUSTED, RAISED, STARTED, BeginEpoch, MessageReader, StopWorker

# An exception may hold a whole document, and every slot would grow to fit it.
_MAX_ERROR_BYTES = 1 << 20


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, which one it is. With PyTorch, `torch.utils.data.get_worker_info` says the same."""
    return _info


class WorkerArguments(NamedTuple):
    """What a worker is started with."""

    builder: BatchBuilder
    number: int
    workers: int
    base_seed: int
    shared_seed: int | None
    rank: datapipes.Rank
    parent: int
    collects_garbage: bool


class _Worker:
    def __init__(self, start: WorkerArguments) -> None:
        global _info
        self._builder, self._number = builder, number = start.builder, start.number
        self._torch = torch = builder.torch()
        _info = WorkerInfo(number, start.workers, start.base_seed + number, builder.dataset)
        if torch:
            _set_torch_up(torch, _info)
        random_state.seed_worker(torch, start.base_seed, number)
        self._init_failure: tuple[Any, ...] | None = None
        try:
            datapipes.seed(builder.dataset, start.shared_seed)
            datapipes.shard(builder.dataset, start.rank, start.workers, number)
            if builder.worker_init_fn:
                builder.worker_init_fn(number)
        except Exception as error:
            self._init_failure = self._raised(error)
        self._collate, self._packer = builder.collator(), Packer(torch, builder.destination)
        self._started: tuple[int, tuple[Any, ...]] = (-1, ())
        self._stream: Iterator[Any] | None = None
        self._failure = self._init_failure

    def serve(self, reader: MessageReader, writer: BatchWriter) -> None:
        run_task = self._continue_stream if self._builder.iterable else self._build
        while True:
            command, argument = reader.receive()
            if command == BUILD:
                try:
                    run_task(writer, argument)
                except Exception as error:
                    writer.send(self._raised(error))
            elif command == BEGIN:
                self._begin(argument)
            else:
                writer.must_resize = True

    def _begin(self, begin: BeginEpoch) -> None:
        flush_log()
        if begin.epoch == self._started[0]:
            random_state.restore_generators(self._torch, self._started[1])
        self._started = begin.epoch, random_state.save_generators(self._torch)
        self._failure, self._stream = self._init_failure, iter(())
        if not self._builder.iterable:
            self._fetch = self._builder.fetcher()
        elif not self._init_failure:
            try:
                datapipes.seed(self._builder.dataset, begin.shared_seed)
                self._stream = self._builder.stream()
            except Exception as error:
                self._failure = self._raised(error)

    def _build(self, writer: BatchWriter, task: Any) -> None:
        if self._failure:
            writer.send(self._failure)
        else:
            self._send(writer, self._fetch(task))

    def _continue_stream(self, writer: BatchWriter, _task: None) -> None:
        if self._failure:
            writer.send(self._failure)
            self._failure = None
        elif self._stream is not None:
            try:
                samples = next(self._stream)
            except StopIteration:
                self._stream = None
                writer.send((EXHAUSTED,))
            else:
                self._send(writer, samples)

    def _send(self, writer: BatchWriter, samples: Any) -> None:
        leaves, specs, size, structure = self._packer.pack(self._collate(samples))
        writer.send((BATCH, specs, structure), leaves, specs, size)

    def _raised(self, error: Exception) -> tuple[Any, ...]:
        report = (
            f"{type(error).__name__} in loader worker {self._number}.\n{''.join(traceback.format_exception(error))}"
        )
        try:
            return RAISED, pickle.dumps(type(error)), report, _pickle_if_possible(error)
        except (pickle.PicklingError, AttributeError):
            return RAISED, pickle.dumps(RuntimeError), report, b""


def _pickle_if_possible(error: Exception) -> bytes:
    try:
        pickled = pickle.dumps(error)
    except Exception:
        return b""
    return pickled if len(pickled) <= _MAX_ERROR_BYTES else b""


def _set_torch_up(torch: Any, info: WorkerInfo) -> None:
    torch.set_num_threads(1)
    theirs = torch.utils.data._utils
    theirs.worker._worker_info = theirs.worker.WorkerInfo(**vars(info))
    # In a worker, `default_collate` would stack into a new file in /dev/shm.
    rules = theirs.collate.default_collate_fn_map
    if rules.get(torch.Tensor) is theirs.collate.collate_tensor_fn:
        rules[torch.Tensor] = stack_in_worker


def main(start: WorkerArguments, commands: socket.socket, rings: socket.socket) -> None:
    # Garbage from the parent may hold CUDA objects, whose destructors abort in a forked child.
    gc.freeze()
    if start.collects_garbage:
        gc.enable()
    # Ctrl-C reaches the whole process group, and the parent handles it. Subprocesses would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    prepare_worker(parent=start.parent)
    worker, writer = _Worker(start), None
    with contextlib.suppress(ConnectionError):
        commands.send(STARTED, socket.MSG_NOSIGNAL)
    try:
        writer = BatchWriter(rings)
        worker.serve(MessageReader(commands), writer)
    except StopWorker:
        if writer:
            writer.close()
    finally:
        flush_log()
        # A forked worker ends by `os._exit`, which would not save what STOKER_PROFILE asked for.
        if profile.is_on():
            profile.stop()
