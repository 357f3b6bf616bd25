"""Which worker the calling code runs in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, which one it is. With PyTorch, `torch.utils.data.get_worker_info` says the same."""
    return _info


def set_for_process(torch: Any, info: WorkerInfo) -> None:
    global _info
    _info = info
    if torch:
        theirs = torch.utils.data._utils.worker
        theirs._worker_info = theirs.WorkerInfo(**vars(info))
