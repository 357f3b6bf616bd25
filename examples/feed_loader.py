"""The job of feed.cpp in Python: `python feed_loader.py DATA [DEVICE]`.

Worker processes feed images to a device, and the mean image of each class is kept in the cache.
"""

from __future__ import annotations

import gzip
import hashlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker


def read_idx(path: Path) -> Any:
    data = path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())
    rank = data[3]
    return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(np.frombuffer(data, ">u4", rank, 4))


class Images:
    def __init__(self, folder: Path, part: str) -> None:
        self.images = read_idx(folder / f"{part}-images-idx3-ubyte")
        self.labels = read_idx(folder / f"{part}-labels-idx1-ubyte")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.images[index].ravel(), int(self.labels[index])


def batches(dataset: Images, device: str) -> Iterator[tuple[Any, Any]]:
    for images, labels in stoker.Loader(dataset, batch_size=128, num_workers=2, device=device):
        # A framework would launch its kernels here. This model runs on the host, so the images come back.
        yield stoker.to_host(images).astype(np.float64), stoker.to_host(labels)


def train(dataset: Images, device: str) -> Any:
    counts = np.bincount(dataset.labels)
    sums = sum(np.eye(len(counts))[labels].T @ images for images, labels in batches(dataset, device))
    print(f"model: built from {len(dataset)} images")
    return sums / counts[:, None]


def main(folder: str, device: str = "xpux") -> None:
    logging.basicConfig(level=logging.INFO)
    training, test = Images(Path(folder), "train"), Images(Path(folder), "t10k")
    key = hashlib.sha256(training.images.tobytes() + training.labels.tobytes()).digest()
    with stoker.Cache() as cache:
        model = cache.get_or_compute("feed_loader/class-means-1", key, lambda: train(training, device))
    means = np.frombuffer(model, np.float64).reshape(-1, training.images[0].size)
    correct = 0
    for images, labels in batches(test, device):
        correct += (((images[:, None] - means) ** 2).sum(axis=2).argmin(axis=1) == labels).sum()
    print(f"accuracy: {correct}/{len(test)}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: feed_loader.py DATA [DEVICE]")
    main(*sys.argv[1:])
