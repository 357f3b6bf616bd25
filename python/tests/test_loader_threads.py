"""Workers that are threads."""

from __future__ import annotations

import itertools
import random
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data import get_worker_info

import programs
import stoker
from programs import eventually
from samples import FunctionDataset, Sharded, order, stamped


def threaded(dataset: Any, **arguments: Any) -> stoker.Loader[Any]:
    return stoker.Loader(dataset, **{"num_workers": 2, "worker_method": "thread", **arguments})


def worker_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name.startswith("stoker-worker")]


@pytest.fixture(autouse=True)
def _leaves_no_thread() -> Iterator[None]:
    yield
    eventually(lambda: not worker_threads())


def assert_as_pytorch(dataset: Any, **arguments: Any) -> None:
    outcomes = []
    for kind in (data.DataLoader, threaded):
        torch.manual_seed(1)
        loader = kind(dataset, batch_size=3, num_workers=2, **arguments)
        outcomes.append([[batch.tolist() for batch in loader] for _ in range(2)])
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("persistent_workers", [False, True])
def test_the_order_is_pytorchs(persistent_workers: bool) -> None:
    dataset = FunctionDataset(20, lambda i: torch.tensor([i, get_worker_info().id, get_worker_info().seed]))
    assert_as_pytorch(dataset, shuffle=True, persistent_workers=persistent_workers)


def test_nothing_is_forked_pickled_or_copied() -> None:
    locks = [threading.Lock() for _ in range(4)]
    dataset = FunctionDataset(4, lambda i: (locks[i], get_worker_info().dataset, threading.current_thread()))
    for lock, sample in zip(locks, threaded(dataset, batch_size=None), strict=True):
        assert sample[0] is lock and sample[1] is dataset and sample[2] is not threading.current_thread()
        assert get_worker_info() is None and stoker.get_worker_info() is None


def test_default_collate_makes_no_shared_memory() -> None:
    batch = next(iter(threaded([torch.ones(2)] * 2, collate_fn=lambda samples: data.default_collate(samples))))
    assert not batch.is_shared()


class ShardsItself(data.IterableDataset):  # type: ignore[misc]
    def __iter__(self) -> Iterator[int]:
        self.next = get_worker_info().id
        return self

    def __next__(self) -> int:
        time.sleep(0.001)
        self.next += get_worker_info().num_workers
        if self.next > 20:
            raise StopIteration
        return int(self.next)


class Range(data.IterableDataset):  # type: ignore[misc]
    __slots__ = ("end",)

    def __init__(self) -> None:
        self.start, self.end, self.deleted = 0, 20, threading.Event()

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.end))

    def __del__(self) -> None:
        self.deleted.set()


def halve(number: int) -> None:
    dataset = get_worker_info().dataset.datasets[0]
    half = (dataset.end - dataset.start) // 2
    dataset.start += number * half
    dataset.end = dataset.start + half


def test_each_way_to_shard_an_iterable_dataset() -> None:
    assert_as_pytorch(ShardsItself())
    inner = Range()
    assert_as_pytorch(data.ChainDataset([inner]), worker_init_fn=halve)
    assert not inner.deleted.is_set()
    assert_as_pytorch(data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter(), shuffle=True)
    assert sorted(order(threaded(Sharded(9), framework="numpy"))) == list(range(9))


class KeepsItsPlaceInADict(data.IterableDataset):
    def __init__(self):
        self.state = {"position": 0}

    def __iter__(self):
        while self.state["position"] < 4:
            self.state["position"] += 1
            yield 10 * get_worker_info().id + self.state["position"]


class KnowsItsWorker(data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.worker


def test_each_thread_has_the_state_that_a_process_would_have():
    assert_as_pytorch(KeepsItsPlaceInADict())
    subset = data.Subset(KnowsItsWorker(), range(6))
    assert_as_pytorch(
        subset, worker_init_fn=lambda number: setattr(get_worker_info().dataset.dataset, "worker", number)
    )


def reseed(number: int) -> None:
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


@pytest.mark.parametrize("worker_init_fn", [None, reseed])
def test_the_processs_generators_and_thread_count_are_left_alone(worker_init_fn: Any) -> None:
    def after(loader: Any) -> Any:
        reseed(7)
        counts = [torch.get_num_threads()]
        batches = [int(batch) for batch in loader]
        later = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
        later.start()
        later.join()
        return batches, random.random(), np.random.rand(), torch.rand(1), torch.initial_seed(), counts

    expected = after(data.DataLoader(range(9), shuffle=True))
    assert after(threaded(range(9), shuffle=True, worker_init_fn=worker_init_fn)) == expected


def test_an_exception_takes_its_batchs_place() -> None:
    batches = iter(threaded(FunctionDataset(3, lambda i: 6 // (i - 1))))
    assert int(next(batches)) == -6
    with pytest.raises(ZeroDivisionError, match=r"(?s)in loader worker 1.*<lambda>"):
        next(batches)
    assert [int(batch) for batch in batches] == [6]


def test_a_thread_that_exits_is_replaced_as_a_process_is() -> None:
    def exits(times: int) -> Any:
        count = itertools.count()

        def make(index: int) -> Any:
            if index == 2 and next(count) < times:
                raise SystemExit(3)
            return stamped(index)

        return threaded(FunctionDataset(6, make))

    assert order(exits(1)) == list(range(6))
    with pytest.raises(stoker.PeerError, match="SystemExit"):
        order(exits(3))


@pytest.mark.parametrize("waits_in", ["dataset", "worker_init_fn"])
def test_an_epoch_goes_on_after_a_timeout(waits_in: str) -> None:
    gate = threading.Event()
    init = (lambda _: gate.wait()) if waits_in == "worker_init_fn" else None
    batches = iter(threaded(FunctionDataset(2, lambda i: gate.wait() and i), timeout=0.2, worker_init_fn=init))
    with pytest.raises(stoker.Timeout):
        next(batches)
    gate.set()
    assert [int(batch) for batch in batches] == [0, 1]


def test_out_of_order_delivery_passes_a_slow_sample() -> None:
    gate = threading.Event()
    batches = iter(threaded(FunctionDataset(6, lambda i: i or int(not gate.wait(30))), in_order=False))
    first = int(next(batches))
    gate.set()
    assert first != 0 and sorted([first, *map(int, batches)]) == list(range(6))


def test_ctrl_c_and_exit_do_not_wait_for_a_busy_thread() -> None:
    program = """
        import os, signal, threading, torch, samples, stoker

        def for_ever(index):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                torch.ones(200, 200) @ torch.ones(200, 200)

        batches = iter(stoker.Loader(samples.FunctionDataset(1, for_ever), num_workers=1, worker_method="thread"))
        try:
            next(batches)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert programs.run(program).strip() == "interrupted"


@pytest.mark.parametrize("arguments", [{"worker_method": "fiber"}, {"multiprocessing_context": "spawn"}])
def test_bad_arguments(arguments: dict[str, Any]) -> None:
    with pytest.raises(ValueError, match=next(iter(arguments))):
        threaded([1], **arguments)
