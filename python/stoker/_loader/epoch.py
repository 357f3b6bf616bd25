"""One pass over a dataset, with workers or without."""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable, Iterator, Sized
from typing import Any

from .._arrays import HOST, present
from .._errors import ForkedError, StateError
from .._memory import to_device
from .crew import Crew
from .lane import EXHAUSTION, PENDING, DeathError, Raised
from .order import Order
from .packing import Packer, unpack


class Epoch(Iterator[Any]):
    """What iterating over a loader gives. After an exception from the dataset, it goes on with the next batch."""

    def __init__(self, loader: Sized, take: Callable[[], Any], finish: Callable[[Any], Any] | None) -> None:
        self._loader, self._take, self._finish = loader, take, finish

    def __next__(self) -> Any:
        return self._finish(self._take()) if self._finish else self._take()

    def __len__(self) -> int:
        return len(self._loader)


def without_workers(order: Order, device: str) -> Callable[[], Any]:
    recipe = order.recipe
    samples = recipe.stream() if recipe.iterable else map(recipe.fetcher(), order.all_tasks())
    # Workers would have taken their seed here, and the same shuffle must follow.
    order.chance.seed()
    if device == HOST:
        return map(recipe.collator(eager=True), samples).__next__
    torch, collate = recipe.torch(), recipe.collator()
    packer = Packer(torch)

    def upload() -> Any:
        leaves, specs, _, frame = packer.pack(collate(next(samples)))
        return unpack(torch, [to_device(present(leaf.storage(), leaf.dtype), device) for leaf in leaves], specs, frame)

    return upload


class WithWorkers:
    """Takes the batches of the epoch that a crew has just begun."""

    def __init__(self, crew: Crew, timeout: float, persistent: bool) -> None:
        self._crew, self._epoch, self._timeout, self._persistent = crew, crew.epoch, timeout, persistent
        self._iterable = crew.settings.recipe.iterable
        self._turns = collections.deque(crew.lanes)
        self._lock, self._pid = threading.Lock(), os.getpid()
        # True while an exception would leave a batch half delivered.
        self._midway = self._ended = False

    def __call__(self) -> Any:
        if self._pid != os.getpid():
            raise ForkedError("this epoch is the parent process's; iterate over the loader again")
        with self._lock:
            if self._midway:
                raise StateError("this epoch was cut short by an exception; iterate over the loader again")
            if not self._ended and (self._epoch != self._crew.epoch or not self._crew.close.still_active()):
                raise StateError("this epoch's workers have been closed, or have gone on to a later epoch")
            answer = self._next_answer()
        if type(answer) is not Raised:
            return answer
        try:
            raise answer.error
        finally:
            # A cycle through the traceback would keep the workers until a collection.
            del answer

    def _next_answer(self) -> Any:
        crew, turns = self._crew, self._turns
        while not self._ended and (turns if self._iterable else crew.owes()):
            try:
                turns[0].await_reply(self._timeout)
            except DeathError:
                self._replace()
                continue
            self._midway = True
            answer = turns[0].accept()
            if answer is EXHAUSTION:
                turns.popleft()
            elif answer is not PENDING:
                turns.rotate(-1)
                if not self._iterable:
                    crew.note_answer()
                    if self._persistent and not crew.owes():
                        self._end()
                self._midway = False
                return answer
            self._midway = False
        self._end()
        raise StopIteration

    def _replace(self) -> None:
        self._midway = True
        try:
            self._turns[0].replace()
        except BaseException:
            self._crew.close()
            raise
        self._midway = False

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            (self._crew.rest if self._persistent else self._crew.close)()
