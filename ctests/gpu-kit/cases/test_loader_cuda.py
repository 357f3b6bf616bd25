"""`stoker.Loader(device="cuda")` with PyTorch's CUDA tensors.

Every element of every sample is different. Batches are compared on the GPU, which is kept behind the host, so memory
that is read too early or reused too soon shows as a mismatch.
"""

from __future__ import annotations

import gc
import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterable
from typing import Any

import pytest

import stoker
from cuda_torch import ON_STAND_IN, keep_busy, torch

BATCH_SIZE = 4
# On a card a batch is 4 MiB, whose upload takes far longer than a launch.
WIDTH, BATCHES = (1 << 15, 14) if ON_STAND_IN else (1 << 18, 120)
# On a card, longer than a batch takes to make.
LAG_MS = 5 if ON_STAND_IN else 25
SIDE_LAG_MS = 100


class Stamped:
    def __len__(self) -> int:
        return BATCHES * BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return torch.arange(index * WIDTH, (index + 1) * WIDTH, dtype=torch.int32), index


def loader_of(workers: int = 2, **arguments: Any) -> stoker.Loader[Any]:
    """A loader with few slots, so that each is reused often."""
    # A forked worker would crash if it collected an earlier case's CUDA objects.
    gc.collect()
    arguments = {"device": "cuda", "prefetch_factor": 2 if workers else None, **arguments}
    return stoker.Loader(Stamped(), BATCH_SIZE, num_workers=workers, **arguments)


class Checker:
    """Counts wrong elements on the current stream, and makes the host wait only in `verify`."""

    def __init__(self) -> None:
        self._data = torch.arange(BATCH_SIZE * WIDTH, dtype=torch.int32, device="cuda").view(BATCH_SIZE, WIDTH)
        self._labels = torch.arange(BATCH_SIZE, device="cuda")
        self._wrong: list[Any] = []
        # The first launch of a kernel loads it, which may wait for the device.
        self.check(self._data, self._labels)
        self.verify(1)

    def check(self, data: Any, labels: Any) -> None:
        first = len(self._wrong) * BATCH_SIZE
        assert data.is_cuda and labels.is_cuda and data.shape == self._data.shape
        self._wrong.append((data != self._data + first * WIDTH).sum() + (labels != self._labels + first).sum())

    def check_late(self, batches: Iterable[Any]) -> None:
        for data, labels in batches:
            keep_busy(LAG_MS)
            self.check(data, labels)

    def verify(self, count: int = BATCHES) -> None:
        torch.cuda.synchronize()
        wrong, self._wrong = torch.stack(self._wrong).tolist(), []
        assert {batch: elements for batch, elements in enumerate(wrong) if elements} == {}
        assert len(wrong) == count


@pytest.fixture(params=[0, 2], ids=["no workers", "two workers"])
def workers(request: pytest.FixtureRequest) -> int:
    return int(request.param)


def test_a_batch_may_be_read_at_once(workers: int) -> None:
    checker = Checker()
    for data, labels in loader_of(workers):
        checker.check(data, labels)
    checker.verify()


def test_a_batch_may_be_dropped_before_the_current_stream_reads_it(workers: int) -> None:
    checker = Checker()
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            checker.check_late(loader_of(workers))
        checker.verify()


def test_record_stream_keeps_a_batch_for_a_side_stream(workers: int) -> None:
    checker, sides = Checker(), [torch.cuda.Stream(), torch.cuda.Stream()]
    for side, (data, labels) in zip(itertools.cycle(sides), loader_of(workers)):
        side.wait_stream(torch.cuda.current_stream())
        data.record_stream(side)
        labels.record_stream(side)
        with torch.cuda.stream(side):
            keep_busy(SIDE_LAG_MS)
            checker.check(data, labels)
    checker.verify()


def test_every_batch_may_be_kept(workers: int) -> None:
    checker = Checker()
    for data, labels in list(loader_of(workers)):
        checker.check(data, labels)
    checker.verify()


def test_a_graph_is_captured_in_mid_epoch_and_replayed_on_the_rest(workers: int) -> None:
    checker, batches, graph = Checker(), iter(loader_of(workers)), torch.cuda.CUDAGraph()
    given = torch.zeros(BATCH_SIZE, WIDTH, dtype=torch.int32, device="cuda")
    given.neg()
    held = list(itertools.islice(batches, 6))
    checker.check_late(held)
    with torch.cuda.graph(graph):
        # In this global mode no thread may allocate, wait or poll. The loader gets memory back, and time to use it.
        held.clear()
        time.sleep(0.3)
        negated = given.neg()
    for data, labels in batches:
        given.copy_(data)
        graph.replay()
        checker.check(negated.neg(), labels)
    checker.verify()


def test_batches_arrive_while_another_thread_captures(workers: int) -> None:
    """Captures in the mode that `torch.compile` uses. A wait for the whole device would end the capture."""
    checker, batches, graph = Checker(), iter(loader_of(workers)), torch.cuda.CUDAGraph()
    replays = torch.zeros(1, device="cuda").add_(1)
    capturing, may_end = threading.Event(), threading.Event()

    def capture() -> None:
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            capturing.set()
            may_end.wait()
            replays.add_(1)

    checker.check_late(itertools.islice(batches, 6))
    thread = threading.Thread(target=capture, daemon=True)
    thread.start()
    assert capturing.wait(30)
    checker.check_late(itertools.islice(batches, BATCHES // 2))
    may_end.set()
    thread.join()
    graph.replay()
    checker.check_late(batches)
    checker.verify()
    assert replays.item() == 2


def test_killed_workers_lose_no_batch() -> None:
    checker, batches = Checker(), iter(loader_of())
    for _ in range(2):
        checker.check_late(itertools.islice(batches, BATCHES // 4))
        victim = min(multiprocessing.active_children(), key=lambda child: child.pid or 0)
        assert victim.pid and victim.name.startswith("stoker")
        os.kill(victim.pid, signal.SIGKILL)
    checker.check_late(batches)
    checker.verify()


@pytest.mark.parametrize("persistent", [False, True], ids=["new workers", "persistent workers"])
def test_an_epoch_may_be_broken_off_with_its_reads_still_queued(persistent: bool) -> None:
    with loader_of(persistent_workers=persistent) as loader:
        epochs = [(Checker(), count) for count in (5, BATCHES, 5)]
        for checker, count in epochs:
            checker.check_late(itertools.islice(loader, count))
    for checker, count in epochs:
        checker.verify(count)


def test_a_pinned_batch_may_be_dropped_before_its_upload_has_run(workers: int) -> None:
    checker = Checker()
    for data, labels in loader_of(workers, device=None, pin_memory=True):
        assert data.is_pinned() and labels.is_pinned()
        keep_busy(LAG_MS)
        checker.check(data.to("cuda", non_blocking=True), labels.to("cuda", non_blocking=True))
    checker.verify()


def test_the_loader_feeds_torch_compile_with_cuda_graphs() -> None:
    def negate(data: Any) -> Any:
        return data.neg()

    # The stand-in cannot run Triton's kernels.
    step = negate if ON_STAND_IN else torch.compile(negate, mode="reduce-overhead")
    checker = Checker()
    for data, labels in loader_of():
        checker.check(step(data).neg(), labels)
    checker.verify()
