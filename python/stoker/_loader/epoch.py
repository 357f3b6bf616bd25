"""One pass over a dataset, with workers or without."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sized
from typing import Any

from .._errors import ForkedError, StateError
from . import datapipes
from .crew import END, Crew
from .lane import Raised
from .order import Order
from .packing import LocalPacker
from .pinning import Pinner
from .recipe import Recipe
from .upload import Uploaded, Uploader, relaxed_capture_mode

# This process's id. Asking for it at each batch would be a system call.
_pid = os.getpid()


def _after_fork() -> None:
    global _pid
    _pid = os.getpid()


os.register_at_fork(after_in_child=_after_fork)


class Epoch(Iterator[Any]):
    """What iterating over a loader gives. After an exception from the dataset, it goes on with the next batch."""

    def __init__(self, loader: Sized, take: Callable[[], Any], uploader: Uploader | None) -> None:
        self._loader, self._take, self._uploader = loader, take, uploader

    def __next__(self) -> Any:
        return self._uploader.deliver(self._take()) if self._uploader else self._take()

    def __len__(self) -> int:
        return len(self._loader)


def without_workers(
    recipe: Recipe, order: Order, uploader: Uploader | None, pinner: Pinner | None
) -> Callable[[], Any]:
    datapipes.Seeder(recipe.dataset).draw(order.chance)
    tasks = iter(order.tasks)
    # Workers would have taken their seed here, and the same shuffle must follow.
    order.chance.seed()
    datapipes.shard(recipe.dataset, datapipes.rank())
    samples = recipe.stream() if recipe.iterable else map(recipe.fetcher(), tasks)
    if uploader:
        collate = recipe.collator()
        packer = LocalPacker(recipe.torch(), recipe.destination)

        def finish(samples: Any) -> Any:
            leaves, frame, others = packer.take_apart(collate(samples))
            return Uploaded(uploader.from_leaves(leaves), frame, others)

    elif pinner:
        collate = recipe.collator(eager=True, pinned=True)

        def finish(samples: Any) -> Any:
            with relaxed_capture_mode():
                return pinner.pin(collate(samples))

    else:
        return map(recipe.collator(eager=True), samples).__next__
    return map(finish, samples).__next__


class WithWorkers:
    """Takes the batches of the epoch that a crew has just begun."""

    def __init__(self, crew: Crew, timeout: float, persistent: bool) -> None:
        self._crew, self._epoch, self._timeout, self._persistent = crew, crew.epoch, timeout, persistent
        self._lock, self._pid, self._ended = threading.Lock(), _pid, False

    def __call__(self) -> Any:
        if self._pid != _pid:
            raise ForkedError("this epoch is the parent process's; iterate over the loader again")
        with self._lock:
            crew = self._crew
            if self._ended:
                raise StopIteration
            if crew.is_midway:
                raise StateError("this epoch was cut short by an exception; iterate over the loader again")
            if self._epoch != crew.epoch or not crew.close.still_active():
                raise StateError("this epoch's workers have been closed, or have gone on to a later epoch")
            answer = crew.next_answer(self._timeout)
            if answer is END or (self._persistent and not crew.pending):
                self._ended = True
                (crew.rest if self._persistent else crew.close)()
        if answer is END:
            raise StopIteration
        if type(answer) is not Raised:
            return answer
        try:
            raise answer.error
        finally:
            # A cycle through the traceback would keep the workers until a collection.
            del answer
