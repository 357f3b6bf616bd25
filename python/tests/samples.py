"""Datasets that need only NumPy. They are here so that spawned workers can import them."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker

LARGE = 8192
"""The elements in a sample whose batches view their slots, where smaller ones are copied out."""


class FunctionDataset:
    """A map-style dataset whose sample i is `make(i)`."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self.count, self.make = count, make

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.make(index)


def stamped(index: int) -> tuple[Any, int]:
    """A sample whose elements and label are all its index, so that a torn or misplaced batch shows."""
    return np.full(LARGE, index, np.float32), index


def stamps(batch: Any) -> list[int]:
    """The indices in a batch of `stamped` samples, which must be whole."""
    data, labels = (np.asarray(stoker.to_host(array)) for array in batch)
    assert (data == labels[:, None]).all()
    return list(labels.tolist())


def order(loader: Any) -> list[int]:
    return [index for batch in loader for index in stamps(batch)]


class KillsWorker:
    """Makes `stamped` samples, but the first `times` processes to reach an index in `at` end in the way given."""

    def __init__(self, folder: Path, at: set[int], how: str = "kill", times: int = 1) -> None:
        self.folder, self.at, self.how, self.times = folder, at, how, times

    def __call__(self, index: int) -> Any:
        if index in self.at and len(list(self.folder.glob(f"{index}-*"))) < self.times:
            (self.folder / f"{index}-{os.getpid()}").touch()
            if self.how == "exit":
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        return stamped(index)


class CountsSamples:
    """Makes `stamped` samples, and counts them across forked processes."""

    def __init__(self) -> None:
        self._count = multiprocessing.Value("q", 0)

    def __call__(self, index: int) -> Any:
        with self._count.get_lock():
            self._count.value += 1
        return stamped(index)

    @property
    def count(self) -> int:
        return int(self._count.value)


class Sharded:
    """An iterable dataset, of which each worker takes every nth sample."""

    def __init__(self, count: int, make: Callable[[int], Any] = stamped) -> None:
        self.count, self.make = count, make

    def __iter__(self) -> Iterator[Any]:
        info = stoker.get_worker_info()
        return map(self.make, range(info.id, self.count, info.num_workers) if info else range(self.count))


def misbehave(how: str) -> str:
    """A function for timed calls, which raises, crashes, hangs or succeeds."""
    if how == "raise":
        raise ValueError(how)
    if how != "not at all":
        os.kill(os.getpid(), signal.SIGKILL if how == "crash" else signal.SIGSTOP)
    return str(os.getpid())
