"""The rounds of loader.cpp. For each line `WORK ENTRANT COUNT` it prints the seconds that they took."""

from __future__ import annotations

import compileall
import contextlib
import functools
import gzip
import itertools
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.utils import data

import stoker

WORKERS = 2
# The default of both loaders, and a window that hides the round trip to a worker.
PREFETCH, DEEP_PREFETCH = 2, 8
# Enough for every worker to have started, and for every slot to have been touched.
WARM_UP = 32
BATCHES = {"4KiB": (8, 128), "1MiB": (32, 8192), "19MB": (32, 3, 224, 224)}
DATASETS = [
    Path(root, "usr/share/datasets/fashion-mnist") for root in ("/", Path(__file__).parents[1] / "target/tools/root")
]


class Precomputed:
    """Samples that cost nothing to make, so that the loader is all that is measured."""

    def __init__(self, samples: list[Any], count: int) -> None:
        self.samples, self.count = samples, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.samples[index % len(self.samples)]


@functools.cache
def samples_of(work: str) -> list[Any]:
    return [sample.clone() for sample in torch.rand(BATCHES[work])]


@functools.cache
def fashion_mnist() -> Any:
    folder = next(folder for folder in DATASETS if folder.exists())
    images, labels = (
        torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8, offset=header)
        for name, header in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    return data.TensorDataset(images.view(-1, 28, 28), labels.long())


def loader_of(entrant: str, dataset: Any, batch_size: int) -> Any:
    kind = stoker.Loader if entrant.startswith("stoker") else data.DataLoader
    if entrant.endswith("alone"):
        return kind(dataset, batch_size, shuffle=True)
    prefetch = DEEP_PREFETCH if entrant.endswith("deep") else PREFETCH
    return kind(dataset, batch_size, shuffle=True, num_workers=WORKERS, prefetch_factor=prefetch)


def time_batches(work: str, entrant: str, count: int) -> float:
    """Times batches in mid-epoch, so that as many are being prefetched at the end as at the start."""
    samples = samples_of(work)
    batches = iter(loader_of(entrant, Precomputed(samples, (count + 8 * WARM_UP) * len(samples)), len(samples)))
    for _ in itertools.islice(batches, WARM_UP):
        pass
    start = time.perf_counter()
    for _ in range(count):
        batch = next(batches)
    seconds = time.perf_counter() - start
    assert batch.shape == BATCHES[work] and any(torch.equal(batch[-1], sample) for sample in samples)
    return seconds


def time_epoch(entrant: str) -> float:
    """Times a whole epoch, including the workers' start and exit."""
    loader = loader_of(entrant, fashion_mnist(), 128)
    start = time.perf_counter()
    total = sum(int(labels.sum()) for _, labels in loader)
    seconds = time.perf_counter() - start
    assert total == 6000 * sum(range(10))
    return seconds


def time_import(count: int) -> float:
    program = "import time, numpy; start = time.perf_counter(); import stoker; print(time.perf_counter() - start)"
    # An installed package has its bytecode.
    compileall.compile_dir(Path(stoker.__file__).parent, quiet=1)
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(count))


def time_interrupt(count: int) -> float:
    """From a signal to its exception, in a queue's wait and in a loader's."""
    queue = stoker.Queue([1], device="cpu")
    stalled = iter(stoker.Loader([1000], None, num_workers=1, collate_fn=time.sleep))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    delays: list[float] = []
    for wait, step in itertools.product((stoker.Consumer(queue.name).get, stalled.__next__), range(count)):
        due = time.perf_counter() + (pause := 0.05 + 0.007 * step)
        signal.setitimer(signal.ITIMER_REAL, pause)
        with contextlib.suppress(KeyboardInterrupt):
            wait()
        delays.append(time.perf_counter() - due)
    return max(delays)


def main() -> None:
    while line := sys.stdin.readline():
        work, entrant, count = line.split()
        if bound := {"import": time_import, "ctrl-c": time_interrupt}.get(work):
            print(bound(int(count)), flush=True)
        else:
            print(time_batches(work, entrant, int(count)) if work in BATCHES else time_epoch(entrant), flush=True)


if __name__ == "__main__":
    main()
