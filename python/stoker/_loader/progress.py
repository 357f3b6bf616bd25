"""A worker's state as of the last batch that the loop took from it, although the worker has read further ahead.

With each reply, a worker sends an update: what has changed in its generators and its stateful dataset. Mostly nothing
has. The user's process applies an update when the loop takes that batch, so it never has to ask a worker for its state,
and it has what it needs to replace one that is killed.
"""

from __future__ import annotations

import collections
import copy
import pickle
from collections.abc import Callable
from typing import Any

from .._errors import StateError
from .cursor import END, Saved, for_next_epoch
from .generators import States

Update = tuple[States | None, Saved | None] | None
"""The generators that have changed, and perhaps a snapshot of the dataset."""

_OWN_KEYS = ("stage", "last_stage")


def take_snapshot(save: Callable[[], Saved], stage: str) -> Saved:
    """Pickles the dataset's own states. A failure is reported only if the snapshot is used."""
    try:
        return _pickled(save())
    except Exception as error:
        return {"stage": stage, "last_stage": stage, "error": f"{type(error).__name__}: {error}"}


def _pickled(saved: Saved) -> Saved:
    states = {key: value for key, value in saved.items() if key not in _OWN_KEYS}
    return {key: saved[key] for key in _OWN_KEYS} | ({"pickled": pickle.dumps(states, -1)} if states else {})


def open_snapshot(snapshot: Saved) -> Saved:
    if "error" in snapshot:
        raise StateError(f"a loader worker could not save the dataset's state: {snapshot['error']}")
    states: Saved = pickle.loads(snapshot["pickled"]) if "pickled" in snapshot else {}
    return {key: snapshot[key] for key in _OWN_KEYS} | states


class Progress:
    """To get here, a worker loads `snapshot` and `generators`. With an iterable dataset it then skips some batches."""

    def __init__(self) -> None:
        self.snapshot = for_next_epoch(None)
        self.generators: States = {}
        """Those that differed from what the worker's seed gave, at the snapshot or the start of the epoch."""
        self.latest_generators: States = {}
        self._generators_at_begin: States = {}
        self.answered = self.answered_at_snapshot = 0
        self.is_exhausted = False
        self._updated_at: tuple[int, Any] | None = None
        self.tasks: collections.deque[tuple[int, Any]] = collections.deque()
        """The number in the epoch, and the encoded command, of each task whose result the loop has not taken."""
        self.updates: collections.deque[Update] = collections.deque()
        """For each of those tasks that has been answered."""

    def begin_epoch(self, *, rewinds: bool = False) -> None:
        if rewinds:
            self.latest_generators = self._generators_at_begin
        self.generators = self._generators_at_begin = self.latest_generators
        self.snapshot, self.is_exhausted = for_next_epoch(self.snapshot), False
        self.answered = self.answered_at_snapshot = 0

    def advance(self) -> None:
        """The loop has taken the oldest task's result."""
        self._last_task = self.tasks.popleft()
        self.answered += 1
        if update := self.updates.popleft():
            self._before_update = self.snapshot, self.generators, self.latest_generators, self.answered_at_snapshot
            self._updated_at = self._last_task
            generators, snapshot = update
            if generators:
                self.latest_generators = self.latest_generators | generators
            if snapshot:
                self.snapshot, self.generators = snapshot, self.latest_generators
                self.answered_at_snapshot = self.answered

    def before_last(self) -> Progress:
        """A copy in which the loop has not taken the last result."""
        earlier = copy.copy(self)
        earlier.tasks, earlier.answered = collections.deque([self._last_task, *self.tasks]), self.answered - 1
        if self._updated_at is self._last_task:
            earlier.snapshot, earlier.generators, earlier.latest_generators, earlier.answered_at_snapshot = (
                self._before_update
            )
        return earlier

    def after_updates(self) -> Progress:
        """A copy in which the loop has taken every result that has been accepted."""
        later = copy.copy(self)
        later.tasks, later.updates = self.tasks.copy(), self.updates.copy()
        while later.updates:
            later.advance()
        return later

    def restart_point(self, iterable: bool) -> tuple[Saved, States, int]:
        """The snapshot, the generators, and how many batches to skip."""
        if iterable and self.snapshot["stage"] != END:
            return self.snapshot, self.generators, self.answered - self.answered_at_snapshot
        return self.snapshot, self.latest_generators, 0

    def save(self, iterable: bool) -> Saved:
        snapshot, generators, skipped = self.restart_point(iterable)
        latest = {name: state for name, state in self.latest_generators.items() if state is not generators.get(name)}
        return {
            "dataset": open_snapshot(snapshot),
            "generators": generators,
            "later_generators": latest,
            "answered": self.answered,
            "skipped": skipped,
            "is_exhausted": self.is_exhausted,
        }

    @classmethod
    def load(cls, saved: Saved) -> Progress:
        progress = cls()
        progress.snapshot, progress.is_exhausted = _pickled(saved["dataset"]), saved["is_exhausted"]
        progress.generators = progress._generators_at_begin = saved["generators"]
        progress.latest_generators = saved["generators"] | saved["later_generators"]
        progress.answered, progress.answered_at_snapshot = saved["answered"], saved["answered"] - saved["skipped"]
        return progress
