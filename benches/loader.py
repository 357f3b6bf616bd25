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
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch.utils import data
from torchvision import datasets, io, tv_tensors
from torchvision.transforms import v2

import stoker

WORKERS = 2
# The default of both loaders, and a window that hides the round trip to a worker.
PREFETCH, DEEP_PREFETCH = 2, 8
# Enough for every worker to have started, and for every slot to have been touched.
WARM_UP = 32
BATCHES = {"4KiB": (8, 128), "1MiB": (32, 8192), "19MB": (32, 3, 224, 224)}
# About the sizes of COCO's and ImageNet's photographs.
DETECTION_SIZES, PHOTOGRAPH_SIZE = [(480, 640), (640, 480), (427, 640), (375, 500), (612, 612)], (375, 500)
CLASSES, FILES_IN_A_CLASS = 16, 128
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


class Detection:
    """Decoded images of several sizes, each with a box, a mask and a label for each of a few objects."""

    def __init__(self, count: int) -> None:
        self.images = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in DETECTION_SIZES]
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        image, objects = self.images[index % len(self.images)].clone(), 1 + index % 7
        size = image.shape[1:]
        target = {
            "boxes": tv_tensors.BoundingBoxes(torch.ones(objects, 4), format="XYXY", canvas_size=size),
            "masks": tv_tensors.Mask(torch.ones(objects, *size, dtype=torch.uint8)),
            "labels": torch.arange(objects),
            "image_id": index,
        }
        return tv_tensors.Image(image), target


def transposed(samples: list[Any]) -> Any:
    return tuple(zip(*samples, strict=True))


@functools.cache
def jpeg_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for each class. The images have detail at every scale, so they compress as photographs do."""
    root, generator = tempfile.TemporaryDirectory(), torch.Generator().manual_seed(0)
    for label in range(CLASSES):
        noises = (torch.rand(3, extent, extent, generator=generator) for extent in (4, 16, 64, 256))
        image = torch.stack([v2.functional.resize(noise, PHOTOGRAPH_SIZE) for noise in noises]).mean(0)
        encoded = io.encode_jpeg((255 * image).byte(), quality=90).numpy().tobytes()
        (folder := Path(root.name, str(label))).mkdir()
        for number in range(FILES_IN_A_CLASS):
            (folder / f"{number}.jpg").write_bytes(encoded)
    return root


def jpegs() -> Any:
    steps = [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    return datasets.ImageFolder(jpeg_folder().name, v2.Compose(steps), loader=io.decode_image)


def loader_of(entrant: str, dataset: Any, batch_size: int, collate_fn: Any = None) -> Any:
    kind = stoker.Loader if entrant.startswith("stoker") else data.DataLoader
    make = functools.partial(kind, dataset, batch_size, shuffle=True, collate_fn=collate_fn)
    if entrant.endswith("alone"):
        return make()
    return make(num_workers=WORKERS, prefetch_factor=DEEP_PREFETCH if entrant.endswith("deep") else PREFETCH)


def time_batches(loader: Any, count: int) -> tuple[float, Any]:
    """Times batches in mid-epoch, so that as many are being prefetched at the end as at the start. Gives the last."""
    batches = iter(loader)
    for _ in itertools.islice(batches, WARM_UP):
        pass
    start = time.perf_counter()
    for _ in range(count):
        batch = next(batches)
    return time.perf_counter() - start, batch


def time_precomputed(work: str, entrant: str, count: int) -> float:
    samples = samples_of(work)
    dataset = Precomputed(samples, (count + 8 * WARM_UP) * len(samples))
    seconds, batch = time_batches(loader_of(entrant, dataset, len(samples)), count)
    assert batch.shape == BATCHES[work] and any(torch.equal(batch[-1], sample) for sample in samples)
    return seconds


def time_detection(entrant: str, count: int) -> float:
    loader = loader_of(entrant, Detection((count + 8 * WARM_UP) * 4), 4, transposed)
    seconds, (images, targets) = time_batches(loader, count)
    assert type(images[-1]) is tv_tensors.Image and targets[-1]["boxes"].canvas_size == images[-1].shape[1:]
    return seconds


def time_epoch(loader: Any, sum_of_labels: int) -> float:
    """Times a whole epoch, including the workers' start and exit."""
    start = time.perf_counter()
    total = sum(int(labels.sum()) for _, labels in loader)
    seconds = time.perf_counter() - start
    assert total == sum_of_labels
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


def time_work(work: str, entrant: str, count: int) -> float:
    match work:
        case "import":
            return time_import(count)
        case "ctrl-c":
            return time_interrupt(count)
        case "detection":
            return time_detection(entrant, count)
        case "fashion-mnist":
            return time_epoch(loader_of(entrant, fashion_mnist(), 128), 6000 * sum(range(10)))
        case "jpeg":
            return time_epoch(loader_of(entrant, jpegs(), 32), FILES_IN_A_CLASS * sum(range(CLASSES)))
    return time_precomputed(work, entrant, count)


def main() -> None:
    while line := sys.stdin.readline():
        work, entrant, count = line.split()
        print(time_work(work, entrant, int(count)), flush=True)


if __name__ == "__main__":
    main()
