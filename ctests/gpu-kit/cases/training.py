"""Times a PyTorch training loop that is fed by `stoker.Loader`, beside the same loop fed by `DataLoader`.

The samples cost nothing to make and the network is small, so the loaders are what is measured. The loop on a batch that
is on the GPU already shows the limit.
"""

from __future__ import annotations

import gc
import itertools
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import reporting
import stoker
from cuda_torch import torch

QUICK = "--quick" in sys.argv
BATCH_SIZE, CLASSES, DISTINCT_SAMPLES = 32, 10, 256
# A row's name, the shape of a sample, and the least ratio to DataLoader that we aim at.
ROWS = [("training/19MB", (3, 224, 224), 2.0), ("training/1MiB", (2, 64, 64), 0.0)]
WORKERS = max(1, min(8, len(os.sched_getaffinity(0)) // 2))
ROUNDS, ROUND_SECONDS = (1, 0.05) if QUICK else (5, 0.6)
# More than a loader builds ahead while it waits for its turn.
WARM_UP = 2 if QUICK else 6 * WORKERS


class Images:
    """One epoch is longer than the measurement. A sample's label gives its brightness, so there is a rule to learn."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._images = [torch.rand(shape) + number % CLASSES / CLASSES - 1 for number in range(DISTINCT_SAMPLES)]

    def __len__(self) -> int:
        return BATCH_SIZE * 1_000_000

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._images[index % DISTINCT_SAMPLES], index % DISTINCT_SAMPLES % CLASSES

    def batch(self, number: int) -> list[Any]:
        samples = [self[number * BATCH_SIZE + offset] for offset in range(BATCH_SIZE)]
        return list(torch.utils.data.default_collate(samples))


class Trainer:
    def __init__(self, channels: int) -> None:
        nn = torch.nn
        patches = nn.Conv2d(channels, 64, kernel_size=16, stride=16)
        layers = patches, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES)
        self._model = nn.Sequential(*layers).cuda()
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=0.01)

    def step(self, images: Any, labels: Any) -> Any:
        self._optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self._model(images), labels)
        loss.backward()
        self._optimizer.step()
        return loss


def uploaded(loader: Iterable[Any]) -> Iterator[list[Any]]:
    for batch in loader:
        yield [tensor.to("cuda", non_blocking=True) for tensor in batch]


def prefetched(loader: Iterable[Any]) -> Iterator[list[Any]]:
    """Uploads each batch on a side stream while the one before it is trained on."""
    side, batches = torch.cuda.Stream(), uploaded(loader)
    with torch.cuda.stream(side):
        ahead = next(batches)
    while True:
        batch = ahead
        torch.cuda.current_stream().wait_stream(side)
        for tensor in batch:
            tensor.record_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            ahead = next(batches)
        yield batch


@dataclass
class Entrant:
    """One way to feed the loop. results.py explains `part`."""

    name: str
    part: str
    batches: Iterator[Any]
    taken: int = 0
    seconds: list[float] = field(default_factory=list)

    def time_round(self, trainer: Trainer, dataset: Images) -> None:
        for batch in itertools.islice(self.batches, WARM_UP):
            trainer.step(*batch)
        torch.cuda.synchronize()
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < ROUND_SECONDS:
            batch = next(self.batches)
            loss = trainer.step(*batch)
            count += 1
        torch.cuda.synchronize()
        self.seconds.append((time.perf_counter() - start) / count)
        self.taken += WARM_UP + count
        expected = dataset.batch(0 if self.part == "aside" else self.taken - 1)
        assert all(torch.equal(got.cpu(), sent) for got, sent in zip(batch, expected, strict=True)), self.name
        assert math.isfinite(loss.item()), self.name


def measure(shape: tuple[int, ...], goal: float) -> dict[str, Any]:
    dataset, trainer = Images(shape), Trainer(shape[0])

    def theirs() -> Any:
        return torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=WORKERS, pin_memory=True)

    ours = stoker.Loader(dataset, BATCH_SIZE, num_workers=WORKERS, device="cuda")
    resident = [tensor.cuda() for tensor in dataset.batch(0)]
    entrants = [
        Entrant("a batch that is on the GPU already", "aside", itertools.repeat(resident)),
        Entrant("stoker.Loader", "ours", iter(ours)),
    ]
    # DataLoader's workers die if their batches do not fit /dev/shm, which must not cost the other figures.
    shared, needed = os.statvfs("/dev/shm"), (2 * WORKERS + 4) * resident[0].numel() * 4
    if shared.f_bavail * shared.f_frsize > needed:
        entrants.append(Entrant("DataLoader with pin_memory and a side stream", "peer", prefetched(theirs())))
        entrants.append(Entrant("DataLoader with pin_memory", "peer", uploaded(theirs())))
    for number in range(ROUNDS):
        # Each round starts with a different entrant, so that going first favours nobody.
        for turn in range(len(entrants)):
            entrants[(number + turn) % len(entrants)].time_round(trainer, dataset)
    timed = [{"name": each.name, "part": each.part, "seconds": each.seconds} for each in entrants]
    return {"bytes": BATCH_SIZE * math.prod(shape) * 4, "goal": goal, "workers": WORKERS, "entrants": timed}


def main() -> None:
    rows = [("training/96KiB", (3, 16, 16), 2.0)] if QUICK else ROWS
    for name, shape, goal in rows[reporting.FIRST_CASE :]:
        reporting.begin(name)
        # A forked worker would crash if it collected the last row's CUDA objects.
        gc.collect()
        figure = measure(shape, goal)
        has_peers = any(entrant["part"] == "peer" for entrant in figure["entrants"])
        reporting.end("passed", figure=figure, reason="" if has_peers else "/dev/shm is too small for DataLoader")


if __name__ == "__main__":
    main()
