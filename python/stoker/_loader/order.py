"""The order in which a dataset is read, as tasks: lists of indices, or without batching single ones.

With PyTorch, its own samplers give the tasks. Without it, the samplers here do.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .batch_builder import groups
from .random_state import RandomState


class TaskOrder(NamedTuple):
    tasks: Iterable[Any]
    random_state: RandomState
    predict: Callable[[], Iterable[Any]] | None
    """Predicts the next epoch's tasks without advancing a generator. None if the next epoch is not prefetched."""


class IndexSampler:
    """A dataset's indices, shuffled if there is a `random_state`."""

    def __init__(self, dataset: Any, random_state: RandomState | None) -> None:
        self.dataset, self.random_state = dataset, random_state

    def __iter__(self) -> Iterator[int]:
        yield from self.random_state.permutation(len(self)) if self.random_state else range(len(self))

    def __len__(self) -> int:
        return len(self.dataset)


class EndlessSampler:
    """An iterable dataset's sampler. The dataset decides when an epoch ends."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class BatchSampler:
    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        yield from groups(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        count = len(self.sampler)
        return count // self.batch_size if self.drop_last else -(-count // self.batch_size)
