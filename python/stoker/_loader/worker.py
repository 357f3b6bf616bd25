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
from . import chance, datapipes
from .collate import stack_in_worker
from .outlet import Outlet
from .packing import Packer
from .protocol import BATCH, BEGIN, BUILD, EXHAUSTED, RAISED, STARTED, Begin, DismissedError, Inbox
from .recipe import Recipe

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


class Start(NamedTuple):
    """What a worker is started with."""

    recipe: Recipe
    number: int
    workers: int
    base_seed: int
    shared_seed: int | None
    rank: datapipes.Rank
    parent: int
    collects_garbage: bool


class _Worker:
    def __init__(self, start: Start) -> None:
        global _info
        self._recipe, self._number = recipe, number = start.recipe, start.number
        self._torch = torch = recipe.torch()
        _info = WorkerInfo(number, start.workers, start.base_seed + number, recipe.dataset)
        if torch:
            _set_torch_up(torch, _info)
        chance.seed_worker(torch, start.base_seed, number)
        self._broken: tuple[Any, ...] | None = None
        try:
            datapipes.seed(recipe.dataset, start.shared_seed)
            datapipes.shard(recipe.dataset, start.rank, start.workers, number)
            if recipe.worker_init_fn:
                recipe.worker_init_fn(number)
        except Exception as error:
            self._broken = self._raised(error)
        self._collate, self._packer = recipe.collator(), Packer(torch, recipe.destination)
        self._started: tuple[int, tuple[Any, ...]] = (-1, ())
        self._stream: Iterator[Any] | None = None
        self._failure = self._broken

    def serve(self, inbox: Inbox, outlet: Outlet) -> None:
        answer = self._continue_stream if self._recipe.iterable else self._build
        while True:
            order, argument = inbox.receive()
            if order == BUILD:
                try:
                    answer(outlet, argument)
                except Exception as error:
                    outlet.send(self._raised(error))
            elif order == BEGIN:
                self._begin(argument)
            else:
                outlet.must_resize = True

    def _begin(self, begin: Begin) -> None:
        flush_log()
        if begin.epoch == self._started[0]:
            chance.restore_generators(self._torch, self._started[1])
        self._started = begin.epoch, chance.save_generators(self._torch)
        self._failure, self._stream = self._broken, iter(())
        if not self._recipe.iterable:
            self._fetch = self._recipe.fetcher()
        elif not self._broken:
            try:
                datapipes.seed(self._recipe.dataset, begin.shared_seed)
                self._stream = self._recipe.stream()
            except Exception as error:
                self._failure = self._raised(error)

    def _build(self, outlet: Outlet, task: Any) -> None:
        if self._failure:
            outlet.send(self._failure)
        else:
            self._send(outlet, self._fetch(task))

    def _continue_stream(self, outlet: Outlet, _task: None) -> None:
        if self._failure:
            outlet.send(self._failure)
            self._failure = None
        elif self._stream is not None:
            try:
                samples = next(self._stream)
            except StopIteration:
                self._stream = None
                outlet.send((EXHAUSTED,))
            else:
                self._send(outlet, samples)

    def _send(self, outlet: Outlet, samples: Any) -> None:
        leaves, specs, size, frame = self._packer.pack(self._collate(samples))
        outlet.send((BATCH, specs, frame), leaves, specs, size)

    def _raised(self, error: Exception) -> tuple[Any, ...]:
        story = f"{type(error).__name__} in loader worker {self._number}.\n{''.join(traceback.format_exception(error))}"
        try:
            return RAISED, pickle.dumps(type(error)), story, _pickle_if_possible(error)
        except (pickle.PicklingError, AttributeError):
            return RAISED, pickle.dumps(RuntimeError), story, b""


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


def main(start: Start, orders: socket.socket, rings: socket.socket) -> None:
    # Garbage from the parent may hold CUDA objects, whose destructors abort in a forked child.
    gc.freeze()
    if start.collects_garbage:
        gc.enable()
    # Ctrl-C reaches the whole process group, and is the parent's to answer. SIG_IGN would pass on to subprocesses.
    signal.signal(signal.SIGINT, lambda *_: None)
    prepare_worker(parent=start.parent)
    worker, outlet = _Worker(start), None
    with contextlib.suppress(ConnectionError):
        orders.send(STARTED, socket.MSG_NOSIGNAL)
    try:
        outlet = Outlet(rings)
        worker.serve(Inbox(orders), outlet)
    except DismissedError:
        if outlet:
            outlet.close()
    finally:
        flush_log()
        # A forked worker ends by `os._exit`, which would not save what STOKER_PROFILE asked for.
        if profile.is_on():
            profile.stop()
