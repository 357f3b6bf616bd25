"""The order in which a map-style dataset is read, as tasks: lists of indices, or without batching single ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .chance import Chance
from .recipe import Recipe, groups


class Watched:
    """An object, and its attributes as they were."""

    def __init__(self, thing: object) -> None:
        self._thing, self._before = thing, dict(vars(thing))

    def has_changed(self) -> bool:
        now, before = vars(self._thing), self._before
        return now.keys() != before.keys() or any(now[name] is not before[name] for name in now)


class Order(NamedTuple):
    recipe: Recipe
    sampler: Any
    """The user's sampler or batch sampler. With None the order is the loader's own."""
    shuffle: bool
    chance: Chance

    def tasks(self, indices: Iterable[Any]) -> Iterator[Any]:
        size = self.recipe.batch_size
        # `chain` asks for the iterator only with the first task, as a batch sampler does.
        return groups(itertools.chain(indices), size, self.recipe.drop_last) if size else iter(indices)

    def draw(self, chance: Chance | None = None) -> Sequence[int]:
        """An epoch's indices, in the loader's own order."""
        count = len(self.recipe.dataset)
        return (chance or self.chance).permutation(count) if self.shuffle else range(count)

    def finish(self, indices: Sequence[int]) -> None:
        if self.shuffle:
            self.chance.finish_permutation(len(indices))

    def all_tasks(self) -> Iterator[Any]:
        """An epoch's tasks, of which nothing is drawn before it is needed."""
        return self.tasks(self._own() if self.sampler is None else self.sampler)

    def _own(self) -> Iterator[int]:
        indices = self.draw()
        yield from indices
        self.finish(indices)
