"""Saves and restores the place of an iteration, through the `state_dict` of a sampler, a dataset or its iterator."""

from __future__ import annotations

import contextlib
import copy
import itertools
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any

START, INSIDE, END = "start", "inside", "end"
"""How far an iteration has got."""

Saved = dict[str, Any]


def is_stateful(candidate: Any) -> bool:
    """Looks at the type, since a wrapper's `__getattr__` may forward anything, or fail."""
    return hasattr(type(candidate), "state_dict") and hasattr(type(candidate), "load_state_dict")


def for_next_epoch(saved: Saved | None) -> Saved:
    """What `Cursor.save` would give after the iteration has been left, and before the next has read anything."""
    saved = saved or {"stage": START, "last_stage": START}
    return saved if saved["stage"] == START else saved | {"stage": START, "last_stage": saved["stage"]}


class Cursor:
    """One iteration over `source`. Whoever reads from the iterator keeps `stage` up to date."""

    def __init__(self, source: Any, last_stage: str = START) -> None:
        self.source, self.stage, self._last_stage = source, START, last_stage
        # Any other iterator is not kept, so that a generator is closed as soon as its loop is left.
        self._stateful_iterator: Any = None
        self.is_stateful = is_stateful(source)

    def open(self) -> Iterator[Any]:
        iterator: Iterator[Any] = iter(self.source)
        if not isinstance(iterator, types.GeneratorType):
            self.stage = INSIDE
        if is_stateful(iterator):
            self._stateful_iterator, self.is_stateful = iterator, True
        return iterator

    def save(self) -> Saved:
        """The result may refer to the source's own objects."""
        saved: Saved = {"stage": self.stage, "last_stage": self._last_stage}
        if is_stateful(self.source):
            saved["source"] = self.source.state_dict()
        if self._stateful_iterator is self.source:
            saved["is_own_iterator"] = True
        elif self._stateful_iterator is not None and self.stage == INSIDE:
            saved["iterator"] = self._stateful_iterator.state_dict()
        return saved

    def restore(self, saved: Saved, set_generators: Callable[[], None]) -> Iterator[Any]:
        """Opens the iteration where it was saved. If nothing is stateful, one that had not ended starts again.

        Loading may draw random numbers, so `set_generators` is called at the point that corresponds to the save.
        """
        self._last_stage = saved["last_stage"]
        if saved["stage"] != INSIDE:
            load_between_epochs(self.source, saved)
            set_generators()
            self.stage = saved["stage"]
            return iter(()) if self.stage == END else self.open()
        if "source" in saved and not saved.get("is_own_iterator"):
            _load(self.source, saved["source"])
        iterator = self.open()
        if "iterator" in saved or saved.get("is_own_iterator"):
            _load(iterator, saved["iterator" if "iterator" in saved else "source"])
        set_generators()
        return iterator


def _load(target: Any, state: Any) -> None:
    target.load_state_dict(copy.deepcopy(state))


def load_between_epochs(source: Any, saved: Saved) -> None:
    """Loads a state so that the next iteration is a new epoch.

    Some sources reset themselves when an iteration ends. Others do when one starts, unless a state has just been
    loaded: those would continue the old epoch. Reading an item or two shows which kind this is.
    """
    if "source" not in saved:
        return

    def read_after_loading(*counts: int) -> int:
        _load(source, saved["source"])
        return sum(1 for count in counts for _ in itertools.islice(source, count))

    def state_after(*counts: int) -> bytes:
        read_after_loading(*counts)
        return pickle.dumps(source.state_dict())

    last_stage = for_next_epoch(saved)["last_stage"]
    # The source may be readable only in the state that its owner is about to give it.
    with contextlib.suppress(Exception):
        if last_stage == END and not read_after_loading(1):
            return
        if last_stage == INSIDE and (not read_after_loading(1) or state_after(1, 1) != state_after(2)):
            read_after_loading(1)
            return
    read_after_loading()
