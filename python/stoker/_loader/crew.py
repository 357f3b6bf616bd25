"""A loader's workers, and the dealing of an epoch's tasks among them."""

from __future__ import annotations

import itertools
import multiprocessing.util
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from .lane import Lane, Settings
from .order import Order

# For workers to finish the samples that they are on.
_GRACE_SECONDS = 2.0
# The loader's own order is dealt in messages of up to this many indices and tasks.
_DEAL_INDICES, _DEAL_TASKS = 8192, 64


def _disband(lanes: list[Lane]) -> None:
    for lane in lanes:
        lane.dismiss()
    deadline = time.monotonic() + _GRACE_SECONDS
    for lane in lanes:
        lane.bury(max(0, deadline - time.monotonic()))


class Crew:
    def __init__(self, settings: Settings, order: Order) -> None:
        self.settings, self._order, self._pid = settings, order, os.getpid()
        self.lanes: list[Lane] = []
        # At exit this runs before `multiprocessing` terminates its daemons, and it never runs in a forked child.
        self.close = multiprocessing.util.Finalize(self, _disband, (self.lanes,), exitpriority=10)
        self.epoch = -1
        self._complete = self._foresees = True
        self._foreseen: Sequence[int] | None = None
        if order.sampler is not None and not order.recipe.batch_size:
            # PyTorch asks for one iterator that it never uses, which a sampler that shuffles there can tell.
            iter(order.sampler)
        base_seed = order.chance.seed()
        for number in range(settings.workers):
            self.lanes.append(Lane(settings, number, base_seed))

    def is_alive(self) -> bool:
        return self._pid == os.getpid() and self.close.still_active()

    def begin(self, order: Order, *, look_ahead: bool) -> None:
        """Starts the next epoch, whatever became of the last."""
        self._order, self._looks_ahead = order, look_ahead
        foreseen, broken_off = self._foreseen, not self._complete
        self.epoch += 1
        self._complete, self._foreseen = False, None
        self._indices = None if self.settings.recipe.iterable or order.sampler is not None else order.draw()
        if foreseen is None or foreseen != self._indices:
            # Somebody else draws from the generator between epochs, and will again.
            self._foresees &= foreseen is None
            self._start(self.epoch, self._indices, broken_off=broken_off, discard=broken_off or foreseen is not None)
        self._finish_if_due()

    def _start(self, epoch: int, indices: Sequence[int] | None, *, broken_off: bool, discard: bool) -> None:
        settings, order, count = self.settings, self._order, len(self.lanes)
        for lane in self.lanes:
            lane.begin(epoch, broken_off=broken_off, discard=discard)
        self._dealt = self._answered = 0
        self._tasks: Iterator[Any] = iter(())
        ahead = count * settings.prefetch
        self._step, self._low = 1, ahead - 1
        if indices is not None:
            size = settings.recipe.batch_size or 1
            # By then PyTorch's sampler would have run out.
            self._finish_at = max(0, len(indices) // size + 1 - ahead)
            self._step = self._low = max(ahead, count * min(_DEAL_TASKS, _DEAL_INDICES // size))
            self._tasks, ahead = order.tasks(indices), 2 * self._step
        elif not settings.recipe.iterable:
            self._tasks = order.all_tasks()
        self._deal(ahead)

    def _deal(self, count: int) -> None:
        tasks, lanes = list(itertools.islice(self._tasks, count)), self.lanes
        for first in range(min(len(lanes), len(tasks))):
            lanes[(self._dealt + first) % len(lanes)].order(tasks[first :: len(lanes)])
        self._dealt += len(tasks)

    def _finish_if_due(self) -> None:
        if self._indices is not None and self._answered == self._finish_at:
            self._order.finish(self._indices)

    def owes(self) -> bool:
        """Whether any task of a map-style epoch is unanswered."""
        return self._answered < self._dealt

    def note_answer(self) -> None:
        self._answered += 1
        self._finish_if_due()
        if self._dealt - self._answered <= self._low:
            self._deal(self._step)

    def rest(self) -> None:
        """After an epoch's last batch. If the order is ours, starts on what the next is likely to be."""
        self._complete = True
        if self._indices is not None and self._looks_ahead and self._foresees:
            self._foreseen = self._order.draw(self._order.chance.twin())
            self._start(self.epoch + 1, self._foreseen, broken_off=False, discard=False)
