"""A loader's workers, and the dispatch of an epoch's tasks to them.

Tasks are dispatched exactly as in PyTorch, because a dataset with state gives different samples if it is read further
ahead. Each worker gets `prefetch_factor` tasks at the start. Then each result that the training loop takes dispatches
one more task, round-robin. With `in_order=False`, a worker that already has its share of the tasks is skipped.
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
from .cursor import Saved
from .first_ready import FirstReady
from .order import TaskOrder
from .prefetcher import Prefetcher
from .progress import Progress
from .protocol import BeginEpoch
from .resume import EpochRecord, WorkersRecord
from .worker_handle import END_OF_SHARD, IGNORED, PENDING, PoolSettings, WorkerDiedError, WorkerHandle

# How long workers get to finish their current batch before they are killed.
_GRACE_SECONDS = 2.0
# How many batches are uploaded or pinned before the loop asks for them. The rest wait in their rings.
_PREPARED_BATCHES = 2

END = object()
"""Sentinel for a task or a result: the epoch has no more."""


def _shut_down(workers: list[WorkerHandle], prefetcher: Prefetcher | None) -> None:
    if prefetcher and prefetcher.thread is threading.current_thread():
        # The garbage collector called this on the prefetcher's thread, which cannot join itself.
        threading.Thread(target=_shut_down, args=(workers, prefetcher), name="stoker-close").start()
        return
    if prefetcher:
        prefetcher.stop()
    for worker in workers:
        worker.request_stop()
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.reap(max(0, deadline - time.monotonic()))


class WorkerPool:
    def __init__(self, settings: PoolSettings, order: TaskOrder, saved: Saved | None) -> None:
        """With `saved`, the workers continue where those of a loader's state were."""
        self.settings, self._order, self._pid = settings, order, os.getpid()
        self._workers: list[WorkerHandle] = []
        preparer = settings.uploader or settings.pinner
        self._prefetcher = Prefetcher(preparer.thread_scope, settings.timing) if preparer else None
        self._first_ready = None if settings.in_order or settings.workers == 1 else FirstReady()
        # At exit this runs before `multiprocessing` terminates its daemons, and it never runs in a forked child.
        self.close = multiprocessing.util.Finalize(self, _shut_down, (self._workers, self._prefetcher), exitpriority=10)
        self.epoch = -1
        self.pending: collections.deque[WorkerHandle] = collections.deque()
        """The worker of each task whose result the loop has not taken, oldest first."""
        self.is_updating = False
        """True during a change of state. If an exception such as Ctrl-C leaves it set, the pool cannot be reused."""
        self._predicts = True
        self._predicted: list[Any] | None = None
        self._seeder = datapipes.Seeder(settings.builder.dataset)
        self._is_fresh = not saved
        if saved:
            self.record = WorkersRecord(tuple(saved["seeds"]), list(map(Progress.load, saved["progress"])))
            datapipes.seed(settings.builder.dataset, saved["seeds"][1])
        else:
            # PyTorch draws this seed and asks for this iterator twice, and a generator or a sampler can observe that.
            shared_seed = self._seeder.draw(order.random_state)
            iter(order.tasks)
            seeds = order.random_state.seed(), shared_seed
            self.record = WorkersRecord(seeds, [Progress() for _ in range(settings.workers)])
        self.record.decode = settings.handle_type.decode
        with settings.handle_type.starting(settings, self._workers):
            for number, progress in enumerate(self.record.progress):
                self._workers.append(settings.handle_type(settings, number, self.record.seeds, progress))

    def is_usable(self) -> bool:
        return self._pid == os.getpid() and self.close.still_active() and not self.is_updating

    def processes(self) -> list[Any]:
        return [worker.process for worker in self._workers if hasattr(worker, "process")]

    def begin(self, order: TaskOrder, record: EpochRecord, timeout: float) -> None:
        """Starts the next epoch, whether or not the last one was finished."""
        is_first, predicted, self._predicted = self._is_fresh, self._predicted, None
        self._order, self._is_fresh, self.record.is_ahead = order, False, False
        self.epoch += 1
        self._tasks = tasks = record.reading.start()
        shared_seed = self._seeder.draw(order.random_state)
        record.workers, record.shared_seed = self.record, None if is_first else shared_seed
        if predicted is not None:
            first = list(itertools.islice(tasks, self._window()))
            if first == predicted:
                return
            # Other code drew from the generator between the epochs, and is likely to again. Stop predicting.
            self._predicts, tasks = False, itertools.chain(first, tasks)
        self._discard(timeout)
        self._start(BeginEpoch(self.epoch, record.shared_seed), tasks, rewinds=predicted is not None)

    def resume(self, record: EpochRecord, state: Saved) -> None:
        """Continues a state's epoch."""
        saved = state["workers"]
        redraws = saved.get("is_from_another_rank") and not self.settings.builder.iterable
        self._tasks, redrawn = record.restore(state, [number for number, _, _ in saved["tasks"]] if redraws else ())
        record.workers, record.shared_seed = self.record, saved["shared_seed"]
        if redraws:
            tasks = [(number, worker, redrawn[number]) for number, worker, _ in saved["tasks"] if number in redrawn]
            saved = saved | {"tasks": tasks}
        self.resend(saved)
        if not self.pending:
            self._dispatch()

    def resend(self, saved: Saved) -> None:
        """Puts new workers in the epoch in which they were saved, with the tasks that they had then."""
        self.epoch, self.is_updating, workers = 0, True, self._workers
        for worker in workers:
            worker.begin(BeginEpoch(self.epoch, saved["shared_seed"]))
        for number, index, task in saved["tasks"]:
            if not workers[index].progress.is_exhausted:
                self._send(workers[index], number, task)
        self.record.dispatched, self.record.next_worker = saved["dispatched"], saved["next_worker"]
        in_turn = workers[saved["next_worker"] :] + workers[: saved["next_worker"]]
        self._round_robin = collections.deque(worker for worker in in_turn if not worker.progress.is_exhausted)
        self.is_updating = False

    def _window(self) -> int:
        return len(self._workers) * self.settings.prefetch

    def _discard(self, timeout: float) -> None:
        """Drops the pending results. As in PyTorch, workers finish those tasks, so their state is deterministic."""
        while self.pending:
            try:
                self._receive(timeout)
            except WorkerDiedError:
                self.is_updating = True
                self._dead_worker().restart()
                self._resume_prefetcher()
            self.is_updating = False

    def _start(self, begin: BeginEpoch, tasks: Iterator[Any], *, rewinds: bool = False) -> None:
        self.is_updating, self.record.dispatched = True, 0
        for worker in self._workers:
            worker.progress.begin_epoch(rewinds=rewinds)
            worker.begin(begin)
        self._tasks, self._round_robin = tasks, collections.deque(self._workers)
        for _ in range(self._window()):
            self._dispatch()
        self.is_updating = False

    def _dispatch(self) -> None:
        if (task := next(self._tasks, END)) is not END and (round_robin := self._round_robin):
            record = self.record
            record.dispatched = (number := record.dispatched) + 1
            if not self._first_ready or self._skip_busy_workers():
                self._send(round_robin[0], number, task)
                round_robin.rotate(-1)
                record.next_worker = round_robin[0].number

    def _send(self, worker: WorkerHandle, number: int, task: Any) -> None:
        worker.send_task(number, task)
        self.pending.append(worker)
        if first_ready := self._first_ready:
            first_ready.unanswered.append(worker)
        if self._prefetcher and len(self.pending) <= _PREPARED_BATCHES:
            self._prefetcher.submit(first_ready or worker)

    def _skip_busy_workers(self) -> bool:
        """Returns whether any worker has room for a task. All may be busy after one has reached its shard's end."""
        round_robin = self._round_robin
        for _ in range(len(round_robin)):
            if self.pending.count(round_robin[0]) < self._window() // len(round_robin):
                return True
            round_robin.rotate(-1)
        return False

    def _receive(self, timeout: float) -> tuple[WorkerHandle, Any]:
        """Returns a worker and its next result, or `PENDING`. The caller must clear `is_updating`, which this sets."""
        pending, prefetcher, first_ready = self.pending, self._prefetcher, self._first_ready
        worker = pending[0]
        source = first_ready or worker
        if prefetcher:
            prefetcher.await_reply(source, timeout)
        else:
            source.await_reply(timeout)
        self.is_updating = True
        if (result := (prefetcher or source).accept()) is not PENDING:
            if first_ready:
                worker = first_ready.answered.popleft()
            pending.remove(worker)
            worker.progress.advance()
            if prefetcher and len(pending) >= _PREPARED_BATCHES:
                prefetcher.submit(first_ready or pending[_PREPARED_BATCHES - 1])
        return worker, result

    def _dead_worker(self) -> WorkerHandle:
        """The one for which `_receive` has just raised `WorkerDiedError`."""
        return self._first_ready.current if self._first_ready else self.pending[0]

    def _resume_prefetcher(self) -> None:
        if self._prefetcher:
            self._prefetcher.resume()

    def next_result(self, timeout: float) -> Any:
        """Returns a batch, `Uploaded`, `Raised` or `END`."""
        while self.pending:
            try:
                worker, result = self._receive(timeout)
            except WorkerDiedError:
                self._replace(self._dead_worker())
                continue
            if result is END_OF_SHARD:
                worker.progress.is_exhausted = True
                self._round_robin.remove(worker)
                self._dispatch()
            elif result is not PENDING and result is not IGNORED:
                self._dispatch()
                self.record.last_answered, self.is_updating = worker.number, False
                return result
            self.is_updating = False
        return END

    def _replace(self, worker: WorkerHandle) -> None:
        self.is_updating = True
        try:
            worker.replace()
        except BaseException:
            self.close()
            raise
        self._resume_prefetcher()
        self.is_updating = False

    def prefetch_next_epoch(self) -> None:
        """Called after an epoch's last batch. If the user asked for it, starts the next epoch's predicted tasks."""
        if self._order.predict and self._predicts:
            self._predicted = list(itertools.islice(self._order.predict(), self._window()))
            self.record.is_ahead = True
            self._start(BeginEpoch(self.epoch + 1, None), iter(self._predicted))
