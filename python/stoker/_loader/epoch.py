"""One pass over a dataset, with workers or without."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sized
from typing import Any

from .._arrays import HOST, present
from .._errors import ForkedError, StateError
from .._memory import to_device
from . import datapipes
from .crew import END, Crew
from .lane import Raised
from .order import Order
from .packing import Packer, unpack
from .recipe import Recipe


class Epoch(Iterator[Any]):
    """What iterating over a loader gives. After an exception from the dataset, it goes on with the next batch."""

    def __init__(self, loader: Sized, take: Callable[[], Any], finish: Callable[[Any], Any] | None) -> None:
        self._loader, self._take, self._finish = loader, take, finish

    def __next__(self) -> Any:
        return self._finish(self._take()) if self._finish else self._take()

    def __len__(self) -> int:
        return len(self._loader)


def without_workers(recipe: Recipe, order: Order, device: str) -> Callable[[], Any]:
    datapipes.Seeder(recipe.dataset).draw(order.chance)
    tasks = iter(order.tasks)
    # Workers would have taken their seed here, and the same shuffle must follow.
    order.chance.seed()
    datapipes.shard(recipe.dataset, datapipes.rank())
    samples = recipe.stream() if recipe.iterable else map(recipe.fetcher(), tasks)
    if device == HOST:
        return map(recipe.collator(eager=True), samples).__next__
    torch, collate = recipe.torch(), recipe.collator()
    packer = Packer(torch, for_host=False)

    def upload() -> Any:
        leaves, specs, _, frame = packer.pack(collate(next(samples)))
        return unpack(torch, [to_device(present(leaf.storage(), leaf.dtype), device) for leaf in leaves], specs, frame)

    return upload


class WithWorkers:
    """Takes the batches of the epoch that a crew has just begun."""

    def __init__(self, crew: Crew, timeout: float, persistent: bool) -> None:
        self._crew, self._epoch, self._timeout, self._persistent = crew, crew.epoch, timeout, persistent
        self._lock, self._pid, self._ended = threading.Lock(), os.getpid(), False

    def __call__(self) -> Any:
        if self._pid != os.getpid():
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
