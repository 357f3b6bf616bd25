"""How batches are made from a dataset, in whichever process makes them."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .collate import Collator, collate_arrays, has_custom_rules, unchanged
from .packing import Destination
from .tensor_rows import TensorRows, is_tensor_dataset


class BatchBuilder(NamedTuple):
    """The loader's arguments that decide what is in a batch. Each worker gets a copy."""

    dataset: Any
    iterable: bool
    batched: bool
    batch_size: int | None
    drop_last: bool
    collate_fn: Callable[[Any], Any] | None
    worker_init_fn: Callable[[int], object] | None
    uses_torch: bool
    destination: Destination

    def torch(self) -> Any:
        """The `torch` module, or None if batches are NumPy's."""
        if not self.uses_torch:
            return None
        importlib.import_module("torch.utils.data")
        return importlib.import_module("torch")

    def default_collate_fn(self) -> Any:
        if torch := self.torch():
            return torch.utils.data.default_collate if self.batched else torch.utils.data.default_convert
        return collate_arrays if self.batched else unchanged

    def collator(self, *, eager: bool = False, pinned: bool = False) -> Callable[[Any], Any]:
        """The function that joins samples into a batch. Unless `eager`, the batch's arrays may be `Leaf` objects."""
        torch, default = self.torch(), self.default_collate_fn()
        if self.batched and self.collate_fn in (None, default) and not (torch and has_custom_rules(torch)):
            return Collator(torch, eager=eager, pinned=pinned)
        return self.collate_fn or default

    def fetcher(self) -> Callable[[Any], Any]:
        """The function that reads a task's samples from a map-style dataset."""
        dataset = self.dataset
        if not self.batched:
            return lambda index: dataset[index]
        if (torch := self.torch()) and is_tensor_dataset(torch, dataset) and type(self.collator()) is Collator:
            return functools.partial(TensorRows.of, torch, dataset)
        return getattr(dataset, "__getitems__", None) or (lambda indices: [dataset[index] for index in indices])

    def stream(self, samples: Iterator[Any]) -> Iterator[Any]:
        """Each batch's samples from the dataset's iterator. Unlike a generator, it goes on after an exception."""
        return groups(samples, self.batch_size, self.drop_last) if self.batch_size else samples


def groups(items: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    # `islice` would call `__iter__` for each group, which restarts a dataset that is its own iterator.
    items, ended = map(next, itertools.repeat(items)), False

    def group() -> list[Any] | None:
        nonlocal ended
        taken = [] if ended else list(itertools.islice(items, size))
        ended = len(taken) < size
        return None if not taken or (ended and drop_last) else taken

    return iter(group, None)
