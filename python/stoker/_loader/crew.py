"""A loader's workers, and the dealing of an epoch's tasks among them.

The dealing is PyTorch's, since how far ahead a dataset is read can decide what it gives: `prefetch_factor` tasks for
each worker at the start, and then one for each answer that the loop takes, to the workers in turn.
"""

from __future__ import annotations

import collections
import itertools
import multiprocessing.util
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import datapipes
from .lane import EXHAUSTION, IGNORED, PENDING, DeathError, Lane, Settings
from .order import Order
from .prefetcher import Prefetcher
from .protocol import Begin

# For workers to finish the samples that they are on.
_GRACE_SECONDS = 2.0
# How many batches are uploaded or pinned before the loop asks for them. The rest wait in their rings.
_PREPARED = 2

END = object()
"""In place of a task or an answer: the epoch has no more."""


def _disband(lanes: list[Lane], prefetcher: Prefetcher | None) -> None:
    if prefetcher and prefetcher.thread is threading.current_thread():
        # The garbage collector has run in the middle of a batch.
        threading.Thread(target=_disband, args=(lanes, prefetcher), name="stoker-close").start()
        return
    if prefetcher:
        prefetcher.stop()
    for lane in lanes:
        lane.dismiss()
    deadline = time.monotonic() + _GRACE_SECONDS
    for lane in lanes:
        lane.bury(max(0, deadline - time.monotonic()))
        lane.give_ring_back()


class Crew:
    def __init__(self, settings: Settings, order: Order) -> None:
        self.settings, self._order, self._pid = settings, order, os.getpid()
        self._lanes: list[Lane] = []
        preparer = settings.uploader or settings.pinner
        self._prefetcher = Prefetcher(preparer.thread_scope) if preparer else None
        # At exit this runs before `multiprocessing` terminates its daemons, and it never runs in a forked child.
        self.close = multiprocessing.util.Finalize(self, _disband, (self._lanes, self._prefetcher), exitpriority=10)
        self.epoch = -1
        self.pending: collections.deque[Lane] = collections.deque()
        """The lane of each task that the loop has not had the answer to, oldest first."""
        self.is_midway = False
        """True while an exception would leave an answer half delivered."""
        self._predicts = True
        self._predicted: list[Any] | None = None
        self._seeder = datapipes.Seeder(settings.recipe.dataset)
        # PyTorch draws this seed and asks for this iterator twice, which a generator or a sampler can tell.
        shared_seed = self._seeder.draw(order.chance)
        iter(order.tasks)
        base_seed = order.chance.seed()
        for number in range(settings.workers):
            self._lanes.append(Lane(settings, number, base_seed, shared_seed))

    def is_usable(self) -> bool:
        return self._pid == os.getpid() and self.close.still_active() and not self.is_midway

    def begin(self, order: Order, timeout: float) -> None:
        """Starts the next epoch, whatever became of the last."""
        is_first, predicted, self._predicted = self.epoch < 0, self._predicted, None
        self._order = order
        self.epoch += 1
        self._tasks = tasks = iter(order.tasks)
        shared_seed = self._seeder.draw(order.chance)
        if predicted is not None:
            first = list(itertools.islice(tasks, self._window()))
            if first == predicted:
                return
            # Somebody else draws from the generator between epochs, and will again.
            self._predicts, tasks = False, itertools.chain(first, tasks)
        self._discard(timeout)
        self._start(Begin(self.epoch, None if is_first else shared_seed), tasks)

    def _window(self) -> int:
        return len(self._lanes) * self.settings.prefetch

    def _discard(self, timeout: float) -> None:
        """As in PyTorch, workers finish what they were given, so their state after a `break` is not down to timing."""
        while self.pending:
            try:
                self._receive(timeout)
            except DeathError:
                self.is_midway = True
                self.pending[0].restart()
                self._resume()
            self.is_midway = False

    def _start(self, begin: Begin, tasks: Iterator[Any]) -> None:
        self.is_midway = True
        for lane in self._lanes:
            lane.begin(begin)
        self._tasks, self._turns = tasks, collections.deque(self._lanes)
        for _ in range(self._window()):
            self._deal()
        self.is_midway = False

    def _deal(self) -> None:
        if (task := next(self._tasks, END)) is not END and (turns := self._turns):
            turns[0].order(task)
            self.pending.append(turns[0])
            if self._prefetcher and len(self.pending) <= _PREPARED:
                self._prefetcher.submit(turns[0])
            turns.rotate(-1)

    def _receive(self, timeout: float) -> Any:
        """The oldest task's answer, or `PENDING`. It returns midway."""
        pending, prefetcher = self.pending, self._prefetcher
        if prefetcher:
            prefetcher.await_reply(pending[0], timeout)
        else:
            pending[0].await_reply(timeout)
        self.is_midway = True
        if (answer := (prefetcher or pending[0]).accept()) is not PENDING:
            pending.popleft()
            if prefetcher and len(pending) >= _PREPARED:
                prefetcher.submit(pending[_PREPARED - 1])
        return answer

    def _resume(self) -> None:
        if self._prefetcher:
            self._prefetcher.resume()

    def next_answer(self, timeout: float) -> Any:
        """A batch, `Uploaded`, `Raised` or `END`."""
        while self.pending:
            lane = self.pending[0]
            try:
                answer = self._receive(timeout)
            except DeathError:
                self._replace(lane)
                continue
            if answer is EXHAUSTION:
                self._turns.remove(lane)
                self._deal()
            elif answer is not PENDING and answer is not IGNORED:
                self._deal()
                self.is_midway = False
                return answer
            self.is_midway = False
        return END

    def _replace(self, lane: Lane) -> None:
        self.is_midway = True
        try:
            lane.replace()
        except BaseException:
            self.close()
            raise
        self._resume()
        self.is_midway = False

    def rest(self) -> None:
        """After an epoch's last batch. If the user has asked for it, starts on what the next is likely to be."""
        if self._order.predict and self._predicts:
            self._predicted = list(itertools.islice(self._order.predict(), self._window()))
            self._start(Begin(self.epoch + 1, None), iter(self._predicted))
