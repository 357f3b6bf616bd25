"""Where a loader's time went, as the training loop saw it, and what to change."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

# A loader that takes less than this share of the time is not worth tuning.
_NEGLIGIBLE_SHARE = 0.1


class Stopwatch:
    """Adds up the time spent in its `with` blocks. Another thread may read it meanwhile."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = 0.0, None

    def __enter__(self) -> None:
        self._state = self._state[0], perf_counter()

    def __exit__(self, *_exception: object) -> None:
        self._state = self.read(), None

    def read(self) -> float:
        total, started = self._state
        return total if started is None else total + perf_counter() - started


class Timing:
    """A loader's totals over all its epochs. Times are the seconds that the loop's thread spent."""

    def __init__(self) -> None:
        self.epochs = self.batches = 0
        self.loop = 0.0
        """Between getting one batch and asking for the next."""
        self.loader = 0.0
        """In the loader, which includes the next two."""
        self.upload = 0.0
        """Uploading or pinning, or waiting for the thread that does."""
        self.start = 0.0
        """Starting an epoch with workers, up to its first batch, and ending it."""

    def as_upload(self, function: Callable[[Any], Any], argument: Any) -> Any:
        started = perf_counter()
        result = function(argument)
        self.upload += perf_counter() - started
        return result

    @contextlib.contextmanager
    def starting(self, has_workers: bool) -> Iterator[None]:
        started, upload = perf_counter(), self.upload
        yield
        seconds = perf_counter() - started
        self.loader += seconds
        if has_workers:
            self.start += max(0.0, seconds - (self.upload - upload))

    def describe(self, loader: Any) -> dict[str, Any]:
        seconds = {
            "start": self.start,
            "workers": max(0.0, self.loader - self.upload - self.start),
            "upload": self.upload,
            "loop": self.loop,
        }
        slow_stage = max(seconds, key=seconds.__getitem__) if self.batches else None
        return {
            "epochs": self.epochs,
            "batches": self.batches,
            "num_workers": loader.num_workers,
            "device": loader._device_name(),
            "seconds_held_up_by": seconds,
            "slow_stage": slow_stage,
            "advice": _advice(loader, seconds) if slow_stage else "This loader has delivered no batch yet.",
        }


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _advice(loader: Any, seconds: dict[str, float]) -> str:
    """Is about the loader's slowest stage, even if the loop is slower, unless the loader's time is negligible."""
    total = sum(seconds.values()) or 1.0
    share = {stage: spent / total for stage, spent in seconds.items()}
    if sum(share.values()) - share["loop"] < _NEGLIGIBLE_SHARE:
        return f"Your loop took {share['loop']:.0%} of the time, so the loader keeps up and needs no change."
    stage = max(("start", "workers", "upload"), key=share.__getitem__)
    cause, remedy = {"start": _for_start, "workers": _for_workers, "upload": _for_upload}[stage](loader)
    return f"{cause} took {share[stage]:.0%} of the time: {remedy}."


def _for_start(loader: Any) -> tuple[str, str]:
    if not loader.persistent_workers:
        return "Waiting for new workers' first batches, and ending them,", "set persistent_workers=True"
    early = loader._has_own_order and not loader.prefetch_next_epoch
    remedy = "set prefetch_next_epoch=True if the dataset does not change between epochs"
    return "Waiting for each epoch's first batch", remedy if early else "make epochs longer, or use fewer workers"


def _for_workers(loader: Any) -> tuple[str, str]:
    cores = usable_cores()
    if not loader.num_workers:
        return "Building batches in the loop's own process", f"set num_workers, up to {cores}"
    if loader.num_workers < cores:
        remedy = f"raise num_workers from {loader.num_workers}, up to {cores}"
    else:
        remedy = "every core has one, so make samples cheaper, or add workers only if they wait for storage"
    if loader.in_order and loader.num_workers > 1:
        remedy += "; if a few samples are slow, raise prefetch_factor or set in_order=False"
    return "Waiting for workers", remedy


def _for_upload(loader: Any) -> tuple[str, str]:
    remedy = "send fewer bytes, such as uint8 images that you convert on the device"
    if not loader.num_workers:
        remedy = f"set num_workers, so that a thread does it ahead of time, or {remedy}"
    if loader._device_name():
        return "Uploading", remedy
    return "Pinning", "give device instead of pin_memory, which saves a copy"
