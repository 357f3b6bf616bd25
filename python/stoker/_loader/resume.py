"""A loader's `state_dict`: what is recorded for it during an epoch, how it is put together, and how it is checked."""

from __future__ import annotations

import contextlib
import logging
import pickle
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._errors import ArgumentError
from . import datapipes, lightning_loop
from .cursor import END, INSIDE, START, Cursor, Saved, for_next_epoch, is_stateful, load_between_epochs
from .generators import Held, States, get_globals, set_globals
from .plain import from_plain, to_plain
from .progress import Progress
from .reading import Reading, sampler_of

_FORMAT = "stoker.Loader 1"

_logger = logging.getLogger("stoker.loader")


class EpochRecord:
    """How far an epoch has got. It outlives the epoch's iterator, so it refers to no worker and no open iterator."""

    def __init__(self, source: Any, held: Held, last_stage: str, *, keeps_previous: bool) -> None:
        self._held, self._last_stage = held, last_stage
        self.reading = Reading(source, held, last_stage, keeps_previous=keeps_previous)
        self.is_finished = False
        """Whether the iterator has raised `StopIteration`."""
        self.shared_seed: int | None = None
        self.workers: WorkersRecord | None = None

    def next_stage(self) -> str:
        """The `last_stage` of the next epoch."""
        return self._last_stage if self.reading.stage == START else self.reading.stage

    def restore(self, state: Saved, wanted: Iterable[int] = ()) -> tuple[Iterator[Any], dict[int, Any]]:
        """As `Reading.restore`, but it leaves the generators as they were when the state was saved."""
        restored = self.reading.restore(state["epoch"]["reading"], set(wanted))
        _set_generators(state["generators"], self._held)
        return restored


class WorkersRecord:
    """What a pool keeps up to date for its epochs' records."""

    def __init__(self, seeds: tuple[int, int | None], progress: list[Progress]) -> None:
        self.seeds, self.progress = seeds, progress
        """The base seed and the shared seed that the workers were started with."""
        self.decode: Callable[[Any], Any]
        self.next_worker = self.dispatched = self.last_answered = 0
        self.is_ahead = False
        """Whether the workers' tasks are those of the next epoch."""
        self.is_dismissed = False
        """Whether the user has closed the loader, so that the next epoch has new workers."""

    def save(self, iterable: bool, shared_seed: int | None, *, without_last: bool = False) -> Saved:
        each = list(self.progress)
        if without_last:
            each[self.last_answered] = each[self.last_answered].before_last()
        tasks = [
            (number, worker, self.decode(message)[1])
            for worker, progress in enumerate(each)
            for number, message in (() if self.is_ahead else progress.tasks)
        ]
        return {
            "seeds": self.seeds,
            "shared_seed": shared_seed,
            "progress": [progress.save(iterable) for progress in each],
            "tasks": sorted(tasks, key=lambda task: task[0]),
            "next_worker": self.next_worker,
            "dispatched": self.dispatched,
        }


class Resumption:
    """What a loader keeps for resuming. Its iterators share it."""

    def __init__(self, loaded: Saved | None = None) -> None:
        self.record: EpochRecord | None = None
        """Of the iterator that was last made or read."""
        self.loaded = loaded
        """A state that no epoch has used yet."""
        self.postponed: Callable[[], Any] | None = None
        """A weak reference to an iterator that is waiting to use it."""


def source_of(loader: Any) -> Any:
    """What the user's process reads, as `Reading` takes it."""
    return loader._builder() if loader._iterable and not loader.num_workers else loader._tasks()


def held_by(loader: Any) -> Held:
    if loader._iterable:
        return Held({"generator": loader.generator, "dataset": loader.dataset})
    return Held({"generator": loader.generator, "sampler": loader._index_sampler}, loader.dataset)


def _stateful_source(loader: Any) -> Any:
    return loader.dataset if loader._iterable and not loader.num_workers else sampler_of(loader._tasks())


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def _describe_dataset(dataset: Any, iterable: bool) -> str:
    """Uses no sample. An iterable dataset's length may take a whole pass to find."""
    name, data = type(dataset).__name__, sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.Subset):
        # Accelerate takes a state at every batch, so a long list of indices is only sampled.
        sampled = dataset.indices[:: len(dataset.indices) // 1024 + 1]
        indices = zlib.crc32(np.asarray(sampled).tobytes()) if _is_numeric(sampled) else 0
        name += f"({_describe_dataset(dataset.dataset, iterable)}, indices {indices:08x})"
    return name if iterable else f"{name} of length {_length(dataset)}"


def _is_numeric(indices: Any) -> bool:
    try:
        return np.asarray(indices).dtype.kind in "iu"
    except (TypeError, ValueError):
        return False


def _identity(loader: Any) -> Saved:
    batch_size = getattr(loader.batch_sampler, "batch_size", loader.batch_size)
    identity = {
        "dataset": _describe_dataset(loader.dataset, loader._iterable),
        "batch_size": int(batch_size) if hasattr(batch_size, "__index__") else None,
        "drop_last": bool(getattr(loader.batch_sampler, "drop_last", loader.drop_last)),
    }
    if loader._iterable:
        return identity
    sampler = sampler_of(loader._index_sampler)
    # Which class gives the loader's own order depends on whether PyTorch has been imported.
    own_order = "shuffle=True" if loader._shuffle else "shuffle=False"
    return identity | {"sampler": own_order if loader._has_own_order else type(sampler).__name__}


def _arrangement(loader: Any) -> Saved:
    """What must be the same to continue an epoch, or to continue with the same workers."""
    arrangement = {"num_workers": int(loader.num_workers), "number of ranks": datapipes.rank()[0]}
    sampler = None if loader._iterable else sampler_of(loader._index_sampler)
    if type(replicas := getattr(sampler, "num_replicas", None)) is int:
        arrangement["number of ranks"] = replicas
    if loader.num_workers:
        arrangement |= {"worker_method": loader.worker_method, "framework": loader.framework}
    return arrangement


def _rank(loader: Any) -> int:
    rank = None if loader._iterable else getattr(sampler_of(loader._index_sampler), "rank", None)
    return rank if type(rank) is int else datapipes.rank()[1]


def _seeds(held: Held) -> list[int]:
    torch = sys.modules.get("torch")
    return [torch.initial_seed(), *held.seeds()] if torch else []


def _set_generators(states: States, held: Held) -> None:
    set_globals(sys.modules.get("torch"), states)
    held.set(states)


def save(loader: Any) -> Saved:
    resumption: Resumption = loader._resumption
    plain: Saved = to_plain(resumption.loaded or _gather(loader, resumption.record))
    return plain


def _gather(loader: Any, record: EpochRecord | None) -> Saved:
    held, loop = held_by(loader), lightning_loop.position_of(loader)
    state = {
        "format": _FORMAT,
        "identity": _identity(loader),
        "arrangement": _arrangement(loader),
        "rank": _rank(loader),
        "seeds": _seeds(held),
        "generators": get_globals(sys.modules.get("torch")) | held.get(),
        "starts_late": loop is not None,
        "starts_empty": bool(loop and loop.reenters_epoch),
        "epoch": None,
        "workers": None,
    }
    if is_stateful(loader.dataset) and loader.dataset is not _stateful_source(loader):
        # Each worker's copy has a state of its own, and this one may have none until it is read.
        with contextlib.suppress(*[Exception] if loader.num_workers else []):
            state["dataset"] = loader.dataset.state_dict()
    if not record:
        return state | {"source": Cursor(_stateful_source(loader)).save()}
    reading, workers = record.reading.save(), record.workers
    if record.is_finished or (loop and loop.is_epoch_over):
        state["source"] = for_next_epoch(reading["cursor"])
        if workers and loader.persistent_workers and not workers.is_dismissed:
            state["workers"] = workers.save(loader._iterable, record.shared_seed)
        return state
    has_unused_batch = bool(loop and loop.has_unused_batch)
    if workers:
        state["workers"] = workers.save(loader._iterable, record.shared_seed, without_last=has_unused_batch)
    elif has_unused_batch and record.reading.previous:
        state["generators_after_first_batch"] = state["generators"]
        reading, state["generators"] = record.reading.previous
    return state | {"epoch": {"reading": reading, "shared_seed": record.shared_seed}}


def load(loader: Any, given: Any) -> Saved:
    """Checks a state, and loads what belongs to no epoch. Returns the state for the next epoch to start from."""
    if not isinstance(given, Mapping) or given.get("format") != _FORMAT:
        raise ArgumentError(f"stoker.Loader: this is not a result of its state_dict(): {given!r:.200}")
    state: Saved = from_plain(dict(given))
    held = held_by(loader)
    _require_same(state["identity"], _identity(loader))
    if state["epoch"] or state["workers"]:
        _require_same(state["arrangement"], _arrangement(loader))
    if state["workers"] and not state["epoch"]:
        _require_same({"persistent_workers": True}, {"persistent_workers": bool(loader.persistent_workers)})
    if state["rank"] != _rank(loader):
        _adapt_to_this_rank(loader, state, held)
    if "dataset" in state:
        _load_dataset(loader, state["dataset"])
    if not state["epoch"]:
        _require_stateful(_stateful_source(loader), state["source"])
        load_between_epochs(_stateful_source(loader), state["source"])
    else:
        _require_stateful(_stateful_source(loader), state["epoch"]["reading"]["cursor"])
    _set_generators(state["generators"], held)
    return state


def restore_generators(loader: Any, states: States) -> None:
    _set_generators(states, held_by(loader))


def _require_same(saved: Saved, ours: Saved) -> None:
    for name, value in saved.items():
        if ours.get(name) != value:
            problem = f"the state is from a loader whose {name} was {value}, but this one's is {ours.get(name)}"
            raise ArgumentError(f"stoker.Loader: {problem}")


def _require_stateful(source: Any, saved: Saved) -> None:
    if "source" in saved and not is_stateful(source):
        raise ArgumentError(f"stoker.Loader: the state has one for {type(source).__name__}, which cannot load it")


def _load_dataset(loader: Any, saved: Any) -> None:
    _require_stateful(loader.dataset, {"source": saved})
    # New workers copy this dataset in every epoch. A load that it does not need could make each of them resume.
    with contextlib.suppress(Exception):
        if pickle.dumps(to_plain(loader.dataset.state_dict())) == pickle.dumps(to_plain(saved)):
            return
    loader.dataset.load_state_dict(saved)


def _adapt_to_this_rank(loader: Any, state: Saved, held: Held) -> None:
    """Lightning gives every rank the first rank's state. Keeps only what all ranks share, such as the position."""
    _logger.info("the state is rank %d's, so this rank reads its own order again up to the same batch", state["rank"])
    is_seeded_alike, epoch, workers = state["seeds"] == _seeds(held), state["epoch"], state["workers"]
    state["rank"], state["seeds"] = _rank(loader), _seeds(held)
    state.pop("dataset", None)
    if not is_seeded_alike:
        state.pop("generators_after_first_batch", None)
        state["generators"] = {name: value for name, value in state["generators"].items() if type(value) is int}
    if not epoch and loader._iterable:
        state["source"] = for_next_epoch(None)
    if epoch:
        reading = epoch["reading"]
        if not (workers and loader._iterable):
            reading["cursor"] = {"stage": INSIDE, "last_stage": START}
        if not is_seeded_alike:
            reading["draws"] = {name: draws for name, draws in reading["draws"].items() if type(draws[0][1]) is int}
    if not workers:
        return
    workers["is_from_another_rank"] = True
    if not epoch:
        workers["tasks"] = []
    base_seed, shared_seed = workers["seeds"]
    if not is_seeded_alike:
        base_seed += state["rank"] * loader.num_workers
    for progress in workers["progress"]:
        is_at_start = progress["dataset"]["stage"] not in (INSIDE, END)
        if not is_seeded_alike or loader.worker_init_fn or (epoch and loader._iterable and not is_at_start):
            progress["generators"], progress["later_generators"] = {}, {}
            if not loader._iterable:
                # With the old seed, the workers would repeat the random numbers of their first batches.
                base_seed += progress["answered"] * loader.num_workers
        progress.update(dataset=for_next_epoch(None), skipped=progress["answered"], is_exhausted=False)
    workers["seeds"] = base_seed % 2**63, shared_seed
