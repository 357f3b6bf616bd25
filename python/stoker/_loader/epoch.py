"""One pass over a dataset, with workers or without."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sized
from time import perf_counter
from typing import Any, NoReturn

from .._errors import ForkedError, StateError
from . import datapipes
from .batch_builder import BatchBuilder
from .cursor import Saved
from .order import TaskOrder
from .packing import LocalPacker
from .pinning import Pinner
from .resume import EpochRecord, Resumption
from .timing import Timing
from .upload import Uploader, relaxed_capture_mode
from .worker_handle import Raised
from .worker_pool import END, WorkerPool

# This process's id. Asking for it at each batch would be a system call.
_pid = os.getpid()


def _after_fork() -> None:
    global _pid
    _pid = os.getpid()


os.register_at_fork(after_in_child=_after_fork)


class Epoch(Iterator[Any]):
    """What iterating over a loader gives. After an exception from the dataset, it goes on with the next batch."""

    def __init__(self, dataset: Any, batches: Sized, timing: Timing, resumption: Resumption) -> None:
        # A reference to the loader would make a cycle, which would keep the workers until a garbage collection.
        self._dataset, self._batches, self._timing, self._resumption = dataset, batches, timing, resumption
        self.uploader: Uploader | None = None
        self.pool: WorkerPool | None = None
        self.postponed: Callable[[Epoch], Any] | None = None
        """Gives the batches until it has called `begin`."""

    def begin(self, take: Callable[[], Any], record: EpochRecord, reported_length: int | None) -> None:
        """`reported_length` is an iterable dataset's length, if the loader has been asked for its own."""
        self._take, self._reported_length, self._num_yielded, self.postponed = take, reported_length, 0, None
        self._record = self._resumption.record = record
        self._timing.epochs += 1
        self._returned_at, self._earlier_uploads = perf_counter(), self._timing.upload

    def __next__(self) -> Any:
        if self.postponed:
            return self.postponed(self)
        self._resumption.record = self._record
        timing, asked_at = self._timing, perf_counter()
        timing.loop += asked_at - self._returned_at
        try:
            batch = self._take()
            if self.uploader:
                batch = timing.as_upload(self.uploader.deliver, batch)
        except StopIteration:
            self._record.is_finished = True
            if self.pool:
                timing.start += perf_counter() - asked_at
            raise
        finally:
            self._returned_at = now = perf_counter()
            timing.loader += now - asked_at
        timing.batches += 1
        self._num_yielded = count = self._num_yielded + 1
        if count == 1 and self.pool:
            timing.start += max(0.0, now - asked_at - (timing.upload - self._earlier_uploads))
        if self._reported_length is not None and count > self._reported_length:
            self._warn_of_length()
        return batch

    def _warn_of_length(self) -> None:
        """The message has the phrases by which programs filter PyTorch's."""
        problem = f"Length of IterableDataset {self._dataset} was reported to be {self._reported_length}"
        hint = " For multiprocessing data-loading, this suggests that workers yield the same samples." * bool(self.pool)
        warnings.warn(f"{problem}, but {self._num_yielded} samples have been fetched.{hint}", stacklevel=3)

    def __len__(self) -> int:
        return len(self._batches)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled or copied")

    # Training code ends workers through these two, by PyTorch's names.
    @property
    def _workers(self) -> list[Any]:
        return self.pool.processes() if self.pool else []

    def _shutdown_workers(self) -> None:
        if self.pool:
            self.pool.close()


def read_without_workers(builder: BatchBuilder, order: TaskOrder, record: EpochRecord, state: Saved | None) -> Any:
    """An iterator of each batch's samples. With a `state`, it continues that one's epoch."""
    if state:
        record.shared_seed = state["epoch"]["shared_seed"]
        datapipes.seed(builder.dataset, record.shared_seed)
        datapipes.shard(builder.dataset, datapipes.rank())
        items = record.restore(state)[0]
    else:
        record.shared_seed = datapipes.Seeder(builder.dataset).draw(order.random_state)
        tasks = None if builder.iterable else record.reading.start()
        # PyTorch draws the workers' seed here even without workers. Draw it too, so that the shuffle is the same.
        order.random_state.seed()
        datapipes.shard(builder.dataset, datapipes.rank())
        items = tasks or record.reading.start()
    return items if builder.iterable else map(builder.fetcher(), items)


def without_workers(
    builder: BatchBuilder, samples: Iterator[Any], uploader: Uploader | None, pinner: Pinner | None, timing: Timing
) -> Callable[[], Any]:
    if uploader:
        collate = builder.collator()
        packer = LocalPacker(builder.torch(), builder.destination)

        def finish(samples: Any) -> Any:
            return timing.as_upload(functools.partial(uploader.from_batch, packer), collate(samples))

    elif pinner:
        collate = builder.collator(eager=True, pinned=True)

        def finish(samples: Any) -> Any:
            with relaxed_capture_mode():
                return timing.as_upload(pinner.pin, collate(samples))

    else:
        return map(builder.collator(eager=True), samples).__next__
    return map(finish, samples).__next__


class WithWorkers:
    """Takes the batches of the epoch that a worker pool has just begun."""

    def __init__(self, pool: WorkerPool, timeout: float, persistent: bool) -> None:
        self._pool, self._timeout, self._persistent = pool, timeout, persistent
        self._lock, self._pid, self._ended = threading.Lock(), _pid, False

    def __call__(self) -> Any:
        if self._pid != _pid:
            raise ForkedError("this epoch is the parent process's; iterate over the loader again")
        with self._lock:
            pool = self._pool
            if self._ended:
                raise StopIteration
            if pool.is_updating:
                raise StateError("this epoch was cut short by an exception; iterate over the loader again")
            if not pool.close.still_active():
                raise StateError("this epoch's workers have been closed")
            result = pool.next_result(self._timeout)
            if result is END or (self._persistent and not pool.pending):
                self._ended = True
                (pool.prefetch_next_epoch if self._persistent else pool.close)()
        if result is END:
            raise StopIteration
        if type(result) is not Raised:
            return result
        try:
            raise result.error
        finally:
            # A cycle through the traceback would keep the workers until a collection.
            del result
