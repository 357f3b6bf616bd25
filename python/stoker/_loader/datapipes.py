"""What PyTorch's loader does for a DataPipe: it turns its shuffling on or off, seeds it and shards it.

Each function does nothing for any other dataset.
"""

from __future__ import annotations

import sys
from typing import Any

from .random_state import RandomState

Rank = tuple[int, int]
"""How many processes train together, and which of them this is."""


def _is_a(dataset: Any, kind: str) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(dataset, getattr(data, kind, ()))


def _settings() -> Any:
    return sys.modules["torch.utils.data.graph_settings"]


def _distributed() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def rank() -> Rank:
    distributed = _distributed()
    return (distributed.get_world_size(), distributed.get_rank()) if distributed else (1, 0)


def takes_shuffle(dataset: Any) -> bool:
    return _is_a(dataset, "IterDataPipe")


def set_shuffle(dataset: Any, shuffle: bool | None) -> None:
    if takes_shuffle(dataset) and shuffle is not None:
        _settings().apply_shuffle_settings(dataset, shuffle=shuffle)


class Seeder:
    """Draws the seeds that all ranks and workers share, so that they shuffle alike before they shard."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._distributed = _distributed() if takes_shuffle(dataset) else None
        self._group = self._distributed and self._distributed.new_group(backend="gloo")

    def draw(self, random_state: RandomState) -> int | None:
        """Also seeds this process's DataPipe."""
        if not takes_shuffle(self._dataset):
            return None
        shared = sys.modules["torch"].tensor(random_state.seed())
        if self._distributed:
            self._distributed.broadcast(shared, src=0, group=self._group)
        seed(self._dataset, int(shared))
        return int(shared)


def seed(dataset: Any, shared: int | None) -> None:
    if shared is not None:
        _settings().apply_random_seed(dataset, sys.modules["torch"].Generator().manual_seed(shared))


def shard(dataset: Any, rank_in_job: Rank, workers: int = 1, worker: int = 0) -> None:
    if takes_shuffle(dataset) or _is_a(dataset, "MapDataPipe"):
        ranks, this = rank_in_job
        _settings().apply_sharding(dataset, workers * ranks, worker * ranks + this)
