"""The loader reads a dataset exactly when PyTorch's does, so state in the dataset gives the same batches."""

from __future__ import annotations

import itertools
import multiprocessing
import random
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from programs import eventually
from samples import CountsSamples, FunctionDataset, Sharded
from test_loader_parity import augmented, compare, seeded

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Stream(Sharded, data.IterableDataset):  # type: ignore[misc]
    def __iter__(self) -> Iterator[Any]:
        info = data.get_worker_info()
        return map(self.make, range(info.id, self.count, info.num_workers))

    def __len__(self) -> int:
        return self.count


def expect_reads(made: CountsSamples, count: int) -> None:
    eventually(lambda: made.count >= count)
    time.sleep(0.02)
    assert made.count == count


@pytest.mark.parametrize("style", [FunctionDataset, Stream])
@pytest.mark.parametrize("kind", [stoker.Loader, data.DataLoader])
@pytest.mark.parametrize(
    ("workers", "prefetch", "size", "persistent"), [(1, 1, 1, False), (3, None, 4, True), (2, 5, None, True)]
)
def test_the_window_is_pytorchs_although_rings_grow_and_batches_are_kept(
    style: Any, kind: Any, workers: int, prefetch: int | None, size: int | None, persistent: bool
) -> None:
    made, kept, before = CountsSamples(), [], 0
    loader = kind(style(999, made), size, num_workers=workers, prefetch_factor=prefetch, persistent_workers=persistent)
    for taken in (8, 2):
        expect_reads(made, before)
        batches, window = iter(loader), workers * (prefetch or 2)
        expect_reads(made, before + window * (size or 1))
        for number in range(1, taken + 1):
            kept.append(next(batches))
            expect_reads(made, before + (window + number) * (size or 1))
        before = made.count


@pytest.mark.parametrize("kind", [stoker.Loader, data.DataLoader])
def test_a_worker_that_has_run_out_passes_its_share_of_the_window_on(kind: Any) -> None:
    made = CountsSamples()

    class Lopsided(data.IterableDataset):  # type: ignore[misc]
        def __iter__(self) -> Iterator[Any]:
            if data.get_worker_info().id:
                # The delay lets PyTorch see the end of the other worker's stream first.
                time.sleep(0.5)
                yield from map(made, range(99))

    batches = iter(kind(Lopsided(), None, num_workers=2, prefetch_factor=3))
    for taken in (1, 2, 3):
        next(batches)
        expect_reads(made, 4 + taken)


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
def test_persistent_workers_read_nothing_between_epochs(style: Any) -> None:
    epoch = multiprocessing.Value("q", 0)
    loader = stoker.Loader(style(8, lambda _: epoch.value), None, num_workers=2, persistent_workers=True)
    for number in range(3):
        epoch.value = number
        assert list(loader) == [number] * 8
        time.sleep(0.1)


def test_a_batch_arrives_while_its_worker_waits_for_the_next_sample() -> None:
    asked = multiprocessing.Semaphore(0)

    def on_demand(index: int) -> Any:
        asked.acquire()
        return np.full(50_000 * 2**index, index)

    batches = iter(stoker.Loader(Sharded(4, on_demand), None, num_workers=1, timeout=60, framework="numpy"))
    for index in range(4):
        asked.release()
        assert (next(batches) == index).all()


class OwnGenerator(FunctionDataset):
    """Its samples depend on how many it has given, and it reuses their memory."""

    def __init__(self) -> None:
        self.count, self.generator, self.out = 200, random.Random(5), np.zeros(9000)

    def __getitem__(self, index: int) -> Any:
        self.out[:] = self.generator.random()
        return self.out, augmented(index)


@pytest.mark.parametrize("dataset", [OwnGenerator(), Stream(200, augmented)], ids=["map", "iterable"])
@pytest.mark.parametrize("prefetch_factor", [None, 3])
def test_state_in_persistent_workers_after_a_break(dataset: Any, prefetch_factor: int | None) -> None:
    def run(loader: Any) -> Any:
        return [list(itertools.islice(loader, taken)) for taken in (3, 0, 1, 8, 0, 0, 2)]

    compare(dataset, run, batch_size=2, num_workers=2, persistent_workers=True, prefetch_factor=prefetch_factor)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_sampler_that_is_changed_in_mid_epoch(num_workers: int) -> None:
    def run(loader: Any) -> Any:
        batches = []
        for batch in loader:
            batches.append(batch)
            loader.batch_sampler.batch_size += 1
        return batches

    compare(FunctionDataset(99, augmented), run, seeded, batch_size=1, shuffle=True, num_workers=num_workers)


def test_a_dataset_that_draws_when_it_is_asked_for_its_iterator() -> None:
    class Eager(data.IterableDataset):  # type: ignore[misc]
        def __iter__(self) -> Iterator[int]:
            return iter(torch.randperm(9).tolist())

    compare(Eager(), batch_size=2)


class Numbers(data.IterDataPipe):  # type: ignore[misc]
    def __iter__(self) -> Iterator[int]:
        yield from range(30)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("shuffle", [None, False, True])
def test_datapipes_are_shuffled_and_sharded(workers: dict[str, Any], shuffle: bool | None) -> None:
    def run(loader: Any) -> Any:
        epochs = [torch.cat(list(loader)).tolist() for _ in range(2)]
        assert sorted(epochs[0]) == list(range(30))
        return epochs

    compare(Numbers().shuffle().sharding_filter(), run, batch_size=4, shuffle=shuffle, **workers)


@pytest.mark.parametrize("fresh", [dict, seeded])
@pytest.mark.parametrize("training_draws", [False, True])
def test_starting_the_next_epoch_early_keeps_the_shuffle_and_the_workers_numbers(
    fresh: Any, training_draws: bool
) -> None:
    def run(loader: Any) -> Any:
        loader.prefetch_next_epoch = True
        return [(list(loader), torch.rand(int(training_draws))) for _ in range(3)]

    compare(
        FunctionDataset(41, augmented), run, fresh, batch_size=4, shuffle=True, num_workers=2, persistent_workers=True
    )
