"""`stoker.Loader`: checks its arguments, and starts each epoch."""

from __future__ import annotations

import itertools
import multiprocessing
import numbers
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from .. import devices
from .._arrays import HOST
from .._errors import ArgumentError
from . import datapipes, lightning_loop, resume
from .batch_builder import BatchBuilder
from .cursor import START, Saved
from .epoch import Epoch, WithWorkers, read_without_workers, without_workers
from .order import BatchSampler, EndlessSampler, IndexSampler, TaskOrder
from .packing import Destination
from .pinning import Pinner
from .process_handle import ProcessHandle
from .random_state import RandomState
from .ring import RingCache
from .thread_handle import ThreadHandle
from .timing import Timing, usable_cores
from .torch_base import TorchBase, inherit_from_data_loader, torch_data
from .upload import Uploader, takes_tensors
from .worker_handle import PoolSettings
from .worker_pool import WorkerPool

_PREFETCH = 2
_FIXED = frozenset({"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"})

_Sample_co = TypeVar("_Sample_co", covariant=True)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ArgumentError(f"stoker.Loader: {problem}")


def _require_count(name: str, given: Any, least: int) -> None:
    whole = hasattr(given, "__index__")
    _require(whole and given >= least, f"{name} must be an integer of at least {least}, not {given!r}")


def _is_iterable_style(dataset: Any) -> bool:
    theirs = sys.modules.get("torch.utils.data")
    if theirs and isinstance(dataset, theirs.IterableDataset):
        return True
    return not hasattr(dataset, "__getitem__") and not hasattr(dataset, "__getitems__")


class Loader(TorchBase, Generic[_Sample_co]):
    """Takes the place of `torch.utils.data.DataLoader`, with the same arguments, batches and order.

    With `device`, each batch's arrays arrive there, uploaded ahead of time. `framework` says what samples are joined
    into: by default tensors if `torch` has been imported, and otherwise NumPy's arrays. `prefetch_next_epoch` lets
    persistent workers start on an epoch before you do, so they miss what you change in between. With
    `worker_method="thread"` the workers are threads, which share the dataset.

    An exception whose type takes no plain message has the worker's traceback as its `__cause__`. One that cannot be
    rebuilt from a pickle of up to 1 MiB, or a `StopIteration`, becomes a `RuntimeError`. Slots above 1 MiB shrink once
    eight batches in a row have each used under a quarter of one, and a batch that finds no free slot waits in its
    worker's memory. Slots stay pinned for a `device` until `close()`. A forked child sees each live batch as it was at
    the fork; the parent copies a batch once, at the first fork, and only if its workers are still running.
    """

    worker_method = "process"
    # Frameworks and subclasses use these by PyTorch's names, as they do the private properties and `_get_iterator`.
    _DataLoader__initialized = False
    _IterableDataset_len_called: int | None = None
    _iterator: Epoch | None = None
    """Holds the persistent workers, which end when it is dropped."""

    def __init__(
        self: Loader[Any],
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: object = None,
        framework: Literal["torch", "numpy"] | None = None,
        prefetch_next_epoch: bool = False,
        worker_method: Literal["process", "thread"] = "process",
    ) -> None:
        self._iterable = _is_iterable_style(dataset)
        if self._iterable and not isinstance(dataset, Iterable):
            # A subclass that makes its own batches may give a placeholder, such as None.
            _require(type(self).__iter__ is not Loader.__iter__, "a dataset needs __getitem__ or __iter__")
            self._iterable = False
        _require_count("num_workers", num_workers, 0)
        _require(isinstance(timeout, numbers.Real) and timeout >= 0, f"timeout cannot be {timeout!r}")
        for name, count in (("batch_size", batch_size), ("prefetch_factor", prefetch_factor)):
            if count is not None:
                _require_count(name, count, 1)
        _require(framework in (None, "torch", "numpy"), f'framework is "torch" or "numpy", not {framework!r}')
        _require(
            worker_method in ("process", "thread"), f'worker_method is "process" or "thread", not {worker_method!r}'
        )
        _require(worker_method == "process" or not multiprocessing_context, "threads take no multiprocessing_context")
        for name, given in (
            ("prefetch_factor", prefetch_factor),
            ("persistent_workers", persistent_workers),
            ("timeout", timeout),
        ):
            _require(num_workers or not given, f"{name} needs num_workers above 0")
        if datapipes.takes_shuffle(dataset):
            datapipes.set_shuffle(dataset, shuffle)
            shuffle = None
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        _require(orders <= 1, "give only one of shuffle, sampler and batch_sampler")
        _require(
            not (orders and self._iterable), "an iterable dataset has its own order: it takes no shuffle or sampler"
        )
        _require(batch_sampler is None or batch_size == 1, "batch_sampler decides the batch_size")
        _require(not drop_last or (batch_size and batch_sampler is None), "drop_last needs a batch_size")
        _require(not shuffle or len(dataset), "an empty dataset cannot be shuffled")

        self.dataset, self.batch_size = dataset, batch_size if batch_sampler is None else None
        self.num_workers, self.collate_fn, self.pin_memory, self.drop_last = (
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
        )
        self.timeout, self.worker_init_fn, self.generator = timeout, worker_init_fn, generator
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.prefetch_factor = prefetch_factor or (_PREFETCH if num_workers else None)
        self.prefetch_next_epoch, self.worker_method = prefetch_next_epoch, worker_method
        self.pin_memory_device, self.in_order = pin_memory_device, in_order
        if isinstance(device, numbers.Integral) and not isinstance(device, bool):
            device = f"gpu{device}"
        # A subclass that gives no device may have an attribute of that name for a purpose of its own.
        self._obeys_device = device is not None or type(self) is Loader
        if self._obeys_device or not hasattr(self, "device"):
            self.device = None if device is None else str(device)
            """The name as it was given. It is resolved when an epoch starts."""
        if device_name := self._device_name():
            devices.parse(device_name)
        self.framework = framework or ("torch" if sys.modules.get("torch") else "numpy")
        self._shuffle = bool(shuffle)
        self._has_own_order = not self._iterable and sampler is None and batch_sampler is None
        self._rings: dict[int, RingCache] = {}
        self._timing, self._resumption = Timing(), resume.Resumption()
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self._make_samplers()
        if collate_fn is None:
            self.collate_fn = self._builder().default_collate_fn()
        inherit_from_data_loader()
        self._DataLoader__initialized = True
        self._warn_of_too_many_workers()

    def __setattr__(self, name: str, value: object) -> None:
        if self._DataLoader__initialized and name in _FIXED:
            _require(False, f"{name} cannot be replaced; make another loader")
        super().__setattr__(name, value)

    @property
    def multiprocessing_context(self) -> Any:
        return self._multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        _require(self.num_workers or context is None, "multiprocessing_context needs num_workers above 0")
        if isinstance(context, str):
            methods = multiprocessing.get_all_start_methods()
            _require(context in methods, f"multiprocessing_context is one of {methods}, not {context!r}")
            context = multiprocessing.get_context(context)
        if context is not None and not hasattr(context, "Process"):
            raise TypeError(f"stoker.Loader: multiprocessing_context is a context or its name, not {context!r}")
        self._multiprocessing_context = context

    @property
    def _dataset_kind(self) -> int:
        return int(self._iterable)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _device_name(self) -> str | None:
        return str(self.device) if self._obeys_device and self.device else None

    def _warn_of_too_many_workers(self) -> None:
        if check := getattr(self, "check_worker_number_rationality", None):
            check()
        elif self.num_workers > (cores := usable_cores()):
            problem = f"This loader will start {self.num_workers} workers, but the process may use only {cores} cores"
            warnings.warn(f"{problem}. Fewer workers may be faster.", stacklevel=3)

    def _make_samplers(self) -> None:
        """Training code inspects and changes the samplers, so with PyTorch they are the ones that it would make."""
        is_torchs = self._builder().torch() and not isinstance(self.generator, np.random.Generator)
        data = torch_data()
        if self._iterable:
            self.sampler = data._InfiniteConstantSampler() if data else EndlessSampler()
        elif self._shuffle and is_torchs:
            self.sampler = data.RandomSampler(self.dataset, generator=self.generator)
        elif self._shuffle:
            self.sampler = IndexSampler(self.dataset, RandomState(None, self.generator))
        elif self.sampler is None:
            self.sampler = data.SequentialSampler(self.dataset) if data else IndexSampler(self.dataset, None)
        if self.batch_size:
            batching = data.BatchSampler if data else BatchSampler
            self.batch_sampler = batching(self.sampler, int(self.batch_size), bool(self.drop_last))

    def _tasks(self) -> Any:
        return itertools.repeat(None) if self._iterable else self._index_sampler

    def _order(self, builder: BatchBuilder) -> TaskOrder:
        random_state, shuffle = RandomState(builder.torch(), self.generator), self._shuffle

        # A reference to the loader would make a cycle, which would keep the workers until a garbage collection.
        def predict() -> Iterable[Any]:
            indices = IndexSampler(builder.dataset, random_state.clone() if shuffle else None)
            return BatchSampler(indices, builder.batch_size, builder.drop_last) if builder.batch_size else indices

        return TaskOrder(
            self._tasks(), random_state, predict if self.prefetch_next_epoch and self._has_own_order else None
        )

    def _builder(self, destination: Destination = "host") -> BatchBuilder:
        return BatchBuilder(
            self.dataset,
            self._iterable,
            self._auto_collation,
            getattr(self.batch_sampler, "batch_size", self.batch_size) if self._iterable else self.batch_size,
            self.drop_last,
            self.collate_fn,
            self.worker_init_fn,
            self.framework == "torch",
            destination,
        )

    def _reuses_memory(self) -> bool:
        """Without worker processes, a batch may be the dataset's own arrays."""
        return not self.num_workers or self.worker_method == "thread"

    def _sized_batches(self) -> Any:
        """An object whose length is the number of batches."""
        if self._iterable:
            return BatchSampler(self.dataset, self.batch_size or 1, self.drop_last)
        return self._index_sampler

    def __len__(self) -> int:
        if self._iterable:
            self._IterableDataset_len_called = len(self.dataset)
        return len(self._sized_batches())

    def __iter__(self) -> Epoch:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        # As in PyTorch, persistent workers have one iterator, which starts again.
        epoch = self._iterator
        if epoch is not None and epoch.pool and epoch.pool.is_usable():
            with self._timing.starting(has_workers=True):
                self._begin(epoch, epoch.pool, self._order(self._builder()))
            return epoch
        if epoch is not None:
            epoch._shutdown_workers()
        self._iterator = self._get_iterator()
        return self._iterator

    def _get_iterator(self) -> Epoch:
        """Starts an epoch with new workers."""
        epoch = Epoch(self.dataset, self._sized_batches(), self._timing, self._resumption)
        if (state := self._resumption.loaded) and state["starts_late"]:
            self._postpone(epoch, state)
        else:
            self._start(epoch)
        return epoch

    def _postpone(self, epoch: Epoch, state: Saved) -> None:
        """When Lightning resumes, it makes an iterator before it tells the sampler the epoch, and may never read it."""
        is_empty = state["starts_empty"] and lightning_loop.is_restarting()
        self._resumption.postponed = None if is_empty else weakref.ref(epoch)
        together = [each for each in lightning_loop.combined_with(self) if isinstance(each, Loader)]

        def take(epoch: Epoch) -> Any:
            if is_empty:
                raise StopIteration
            # They start in their usual order, since each draws from the global generator.
            for each in together:
                if (reference := each._resumption.postponed) and (other := reference()) is not None:
                    each._start(other)
            if epoch.postponed:
                self._start(epoch)
            batch = next(epoch)
            if later := state.get("generators_after_first_batch"):
                resume.restore_generators(self, later)
            return batch

        epoch.postponed = take

    def _start(self, epoch: Epoch) -> None:
        with self._timing.starting(bool(self.num_workers)):
            self._start_with(epoch, self._resumption.loaded)
        self._resumption.loaded = self._resumption.postponed = None

    def _new_record(self) -> resume.EpochRecord:
        last, state = self._resumption.record, self._resumption.loaded
        stage = last.next_stage() if last else state["source"]["last_stage"] if state and not state["epoch"] else START
        keeps_previous = not self.num_workers and lightning_loop.reads_ahead()
        return resume.EpochRecord(resume.source_of(self), resume.held_by(self), stage, keeps_previous=keeps_previous)

    def _start_with(self, epoch: Epoch, state: Saved | None) -> None:
        if in_epoch := state if state and state["epoch"] else None:
            # New workers copy the dataset, with any `epoch` attribute that this restores.
            resume.restore_generators(self, in_epoch["generators"])
        device = devices.resolve(name) if (name := self._device_name()) else HOST
        torch = self._builder().torch()
        builder = self._builder("host" if device == HOST else "torch" if takes_tensors(torch, device) else "pool")
        order = self._order(builder)
        epoch.uploader = uploader = None if device == HOST else Uploader(torch, device)
        pinner = self._pinner(torch) if self.pin_memory and device == HOST else None
        if not self.num_workers:
            record = self._new_record()
            samples = read_without_workers(builder, order, record, in_epoch)
            take = without_workers(builder, samples, uploader, pinner, self._timing)
            epoch.begin(take, record, self._IterableDataset_len_called)
            return
        self._warn_of_too_many_workers()
        prefetch, context = self.prefetch_factor or _PREFETCH, self.multiprocessing_context or multiprocessing
        settings = PoolSettings(
            builder,
            self.num_workers,
            prefetch,
            device,
            context,
            self._rings,
            uploader,
            pinner,
            ThreadHandle if self.worker_method == "thread" else ProcessHandle,
            self.timeout,
            bool(self.in_order),
            self._timing,
        )
        epoch.pool = pool = WorkerPool(settings, order, state["workers"] if state else None)
        if state and not in_epoch and state["workers"] and state["workers"]["tasks"]:
            # Persistent workers finish the tasks of an epoch that was left, which advances their generators.
            pool.resend(state["workers"])
        self._begin(epoch, pool, order, in_epoch)

    def _begin(self, epoch: Epoch, pool: WorkerPool, order: TaskOrder, state: Saved | None = None) -> None:
        record = self._new_record()
        if state:
            pool.resume(record, state)
        else:
            pool.begin(order, record, self.timeout)
        take = WithWorkers(pool, self.timeout, self.persistent_workers)
        epoch.begin(take, record, self._IterableDataset_len_called)

    @staticmethod
    def _pinner(torch: Any) -> Pinner | None:
        if torch and torch.cuda.is_available():
            return Pinner(torch)
        warnings.warn("pin_memory does nothing without PyTorch and a GPU that it can use", stacklevel=5)
        return None

    def describe(self) -> dict[str, Any]:
        """Where your loop's time went in all epochs so far, the `slow_stage`, and a sentence of `advice`."""
        return self._timing.describe(self)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is, as of the last batch that you took. It does not wait for the workers."""
        return resume.save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iteration continue from a `state_dict()`. It sets the global random generators.

        An empty dictionary does nothing. A state from a different loader raises `ArgumentError`.
        """
        if state_dict != {}:
            state = resume.load(self, state_dict)
            self.close()
            self._iterator, self._resumption = None, resume.Resumption(state)

    def close(self) -> None:
        """Ends persistent workers and frees pinned memory now. The next epoch would start afresh."""
        if self._iterator is not None:
            self._iterator._shutdown_workers()
            if self._iterator.pool:
                self._iterator.pool.record.is_dismissed = True
        for source in self._rings.values():
            source.release()

    def __enter__(self) -> Loader[_Sample_co]:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        resumption = resume.Resumption(self._resumption.loaded)
        return vars(self) | {"_iterator": None, "_rings": {}, "_timing": Timing(), "_resumption": resumption}
