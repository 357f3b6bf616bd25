"""An epoch's reading of a sampler, or without workers of an iterable dataset, in the user's process.

A source that is not stateful is resumed by reading it again. For that to give the same items, this records the states
that the random generators had when the source drew from them.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from .batch_builder import BatchBuilder
from .cursor import END, INSIDE, START, Cursor, Saved
from .generators import Held, States, Watcher, is_same, set_globals
from .order import BatchSampler, IndexSampler

# These use a global generator only for their first item, if at all.
_SIMPLE_SAMPLERS = ("SequentialSampler", "RandomSampler", "WeightedRandomSampler", "SubsetRandomSampler")
# The position of `iter(source)` among the reads.
_OPENING = -1
# A source may draw for every item. Then only its first and latest draws are kept, which decide the current shuffle.
_LATEST_DRAWS = 3


def _is_from_pytorch(candidate: Any, names: Iterable[str]) -> bool:
    data = sys.modules.get("torch.utils.data")
    return any(type(candidate) is getattr(data, name, None) for name in names)


def _is_simple(source: Any) -> bool:
    ours = type(source) in (IndexSampler, list, tuple, range)
    return ours or _is_from_pytorch(source, (*_SIMPLE_SAMPLERS, "DistributedSampler"))


def _is_plain_batch_sampler(tasks: Any) -> bool:
    return type(tasks) is BatchSampler or _is_from_pytorch(tasks, ["BatchSampler"])


def sampler_of(tasks: Any) -> Any:
    """The sampler whose state is saved. A plain batch sampler has none of its own."""
    return tasks.sampler if _is_plain_batch_sampler(tasks) else tasks


class _Opener:
    def __init__(self, open_iterator: Callable[[], Iterator[Any]]) -> None:
        self._open = open_iterator

    def __iter__(self) -> Iterator[Any]:
        return self._open()


class Reading:
    """`source` is a sampler, a batch sampler, or the `BatchBuilder` of an iterable dataset."""

    def __init__(self, source: Any, held: Held, last_stage: str, *, keeps_previous: bool) -> None:
        self._source, self._held, self._count, self._keeps_previous = source, held, 0, keeps_previous
        self.previous: tuple[Saved, States] | None = None
        """With `keeps_previous`, what `save` gave before the last read, and the generators' states then."""
        if isinstance(source, BatchBuilder):
            self._cursor, self._batch_size = Cursor(source.dataset, last_stage), source.batch_size
        else:
            self._cursor = Cursor(sampler_of(source), last_stage)
            self._batch_size = None if self._cursor.source is source else source.batch_size
        self._draws: dict[str, list[tuple[int, Any]]] = {}
        """For each generator, the reads before which it must be set, with the states."""
        self._left: States = {}
        """Each generator's state after the source last used it."""
        self._restored: Saved | None = None
        self._watcher = Watcher(sys.modules.get("torch"))
        self._is_simple = _is_simple(self._cursor.source)

    @property
    def stage(self) -> str:
        return self._cursor.stage

    def _iterate(self, open_iterator: Callable[[], Iterator[Any]], is_restored: bool = False) -> Iterator[Any]:
        source, inner = self._source, self._cursor.source
        if isinstance(source, BatchBuilder):
            return source.stream(open_iterator())
        if inner is source:
            return open_iterator()
        # A copy is needed only to get at the sampler's iterator. It would miss changes to the batch sampler.
        if is_restored or not (self._is_simple or inspect.isgeneratorfunction(getattr(inner, "__iter__", None))):
            source = copy.copy(source)
            source.sampler = _Opener(open_iterator)
        items: Iterator[Any] = iter(source)
        return items

    def start(self) -> Iterator[Any]:
        return _Counted(self, self._watched(_OPENING, self._iterate, self._cursor.open))

    def _watched(self, number: int, call: Callable[[Any], Any], argument: Any) -> Any:
        watcher = self._watcher
        watcher.changes()
        before = watcher.states
        held = self._held.get() if number <= 0 else None
        try:
            return call(argument)
        finally:
            if changed := watcher.changes():
                self._note(number, before, changed)
            if held:
                self._note(number, held, self._held.get())

    def _note(self, number: int, before: States, after: States) -> None:
        for name, state in after.items():
            if name in before and not is_same(before[name], self._left.get(name)):
                draws = self._draws.setdefault(name, [])
                draws.append((number, before[name]))
                del draws[2:-_LATEST_DRAWS]
            self._left[name] = state

    def _read(self, items: Iterator[Any]) -> Any:
        """Reads an item, and keeps everything up to date."""
        if self._keeps_previous:
            self._keep_previous()
        cursor, number, self._restored = self._cursor, self._count, None
        self._count += 1
        try:
            item = next(items) if number and cursor.is_stateful else self._watched(number, next, items)
        except StopIteration:
            cursor.stage, self._count = END, number
            raise
        finally:
            if cursor.stage == START:
                cursor.stage = INSIDE
        if self._batch_size and len(item) < self._batch_size:
            cursor.stage = END
        return item

    def _keep_previous(self) -> None:
        self._watcher.changes()
        self.previous = None
        # If the source cannot be saved, that is reported when the loader's state is asked for.
        with contextlib.suppress(Exception):
            saved = self.save()
            saved["cursor"] = copy.deepcopy(saved["cursor"])
            self.previous = saved, self._watcher.states | self._held.get()

    def save(self) -> Saved:
        # A source may not report a state that it has loaded until it has been read again.
        cursor = self._restored or self._cursor.save()
        return {"cursor": cursor, "count": self._count, "draws": self._draws}

    def restore(self, saved: Saved, wanted: Collection[int] = ()) -> tuple[Iterator[Any], dict[int, Any]]:
        """Returns the remaining items, and the earlier ones whose numbers are `wanted`. It changes the generators."""
        cursor, count, found = saved["cursor"], saved["count"], {}
        self._draws = {name: list(draws) for name, draws in saved["draws"].items()}
        first = {name: draws[0][1] for name, draws in self._draws.items()}
        self._set(first)
        if "source" in cursor or "iterator" in cursor or cursor["stage"] != INSIDE:
            iterator = self._cursor.restore(cursor, lambda: self._set(first))
            items = self._iterate(lambda: iterator, is_restored=True)
        else:
            by_read: dict[int, States] = {}
            for name, draws in self._draws.items():
                for number, state in draws:
                    by_read.setdefault(number, {})[name] = state
            items = self._iterate(self._cursor.open)
            for number in range(count):
                if number in by_read:
                    self._set(by_read[number])
                # The loop has already had any exception.
                with contextlib.suppress(Exception):
                    item = next(items)
                    if number in wanted:
                        found[number] = copy.copy(item)
        self._cursor.stage, self._count, self._restored = cursor["stage"], count, cursor
        return _Counted(self, items), found

    def _set(self, states: States) -> None:
        set_globals(sys.modules.get("torch"), states)
        self._held.set(states)


class _Counted(Iterator[Any]):
    """The loader keeps the `Reading` after its loop is left, but not this and the source's iterator."""

    def __init__(self, reading: Reading, items: Iterator[Any]) -> None:
        self._reading, self._items = reading, items
        self._only_counts = reading._is_simple and not reading._keeps_previous

    def __next__(self) -> Any:
        reading = self._reading
        if not (self._only_counts and reading._count):
            return reading._read(self._items)
        try:
            item = next(self._items)
        except StopIteration:
            reading._cursor.stage = END
            raise
        reading._count += 1
        return item
