"""The order in which a dataset is read, as tasks: lists of indices, or without batching single ones.

With PyTorch its own samplers give the tasks. The two here take their place without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .chance import Chance
from .recipe import groups


class Order(NamedTuple):
    tasks: Iterable[Any]
    chance: Chance
    predict: Callable[[], Iterable[Any]] | None
    """Gives the tasks that the next epoch is likely to have, and draws from no generator. None to wait for it."""


class IndexSampler:
    """A dataset's indices, shuffled if there is a `chance`."""

    def __init__(self, dataset: Any, chance: Chance | None) -> None:
        self.dataset, self.chance = dataset, chance

    def __iter__(self) -> Iterator[int]:
        yield from self.chance.permutation(len(self)) if self.chance else range(len(self))

    def __len__(self) -> int:
        return len(self.dataset)


class BatchSampler:
    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        yield from groups(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        count = len(self.sampler)
        return count // self.batch_size if self.drop_last else -(-count // self.batch_size)
