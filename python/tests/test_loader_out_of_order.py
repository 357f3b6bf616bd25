"""`in_order=False`. Events decide which sample is slow, so no result depends on timing."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import signal
from pathlib import Path
from typing import Any

import pytest
from torch.utils import data

import stoker
from programs import run_on_standin
from samples import FunctionDataset, KillsWorker, Sharded, order, stamped, stamps

STYLES = pytest.mark.parametrize("style", [FunctionDataset, Sharded])


class HoldsBack:
    """Makes samples, but waits at index 0 until it is released."""

    def __init__(self, make: Any = stamped) -> None:
        self.make, self.released = make, multiprocessing.Event()

    def __call__(self, index: int) -> Any:
        assert index or self.released.wait(60)
        return self.make(index)


def loader_of(dataset: Any, **arguments: Any) -> stoker.Loader[Any]:
    return stoker.Loader(dataset, num_workers=2, in_order=False, framework="numpy", **arguments)


@pytest.mark.parametrize("prefetch_factor", [1, 2, 3])
@pytest.mark.parametrize("kind", [stoker.Loader, data.DataLoader])
def test_a_slow_worker_keeps_only_its_first_tasks(kind: Any, prefetch_factor: int) -> None:
    make, held = HoldsBack(int), list(range(0, 2 * prefetch_factor, 2))
    arguments = {"num_workers": 2, "prefetch_factor": prefetch_factor, "persistent_workers": True, "in_order": False}
    loader = kind(FunctionDataset(12, make), None, **arguments)
    for _ in range(2):
        make.released.clear()
        batches = iter(loader)
        assert list(itertools.islice(batches, 12 - len(held))) == [index for index in range(12) if index not in held]
        make.released.set()
        assert list(batches) == held


def test_a_whole_shard_passes_a_slow_one() -> None:
    make = HoldsBack()
    with loader_of(Sharded(12, make), persistent_workers=True) as loader:
        assert order(itertools.islice(loader, 1)) == [1]
        make.released.set()
        assert sorted(order(loader)) == list(range(12))
        make.released.clear()
        batches = iter(loader)
        assert order(itertools.islice(batches, 6)) == list(range(1, 12, 2))
        make.released.set()
        assert order(batches) == list(range(0, 12, 2))


def test_the_timeout_is_for_any_batch_and_loses_nothing() -> None:
    make, seen = HoldsBack(), []
    batches = iter(loader_of(FunctionDataset(6, make), timeout=0.05))
    while len(seen) < 6:
        try:
            seen += stamps(next(batches))
        except stoker.Timeout as error:
            assert "no worker" in str(error)
            if len(seen) == 4:
                make.released.set()
    assert seen == [1, 3, 4, 5, 0, 2]


@STYLES
def test_an_exception_passes_too_and_the_epoch_goes_on(style: Any) -> None:
    make = HoldsBack(lambda index: stamped(index // (index != 1)))
    batches = iter(loader_of(style(6, make)))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    make.released.set()
    assert sorted(order(batches)) == [0, 2, 3, 4, 5]


def test_a_worker_that_dies_behind_a_slow_one_is_replaced_at_once(tmp_path: Path) -> None:
    make = HoldsBack(KillsWorker(tmp_path, {1, 5}))
    batches = iter(loader_of(FunctionDataset(9, make)))
    assert order(itertools.islice(batches, 7)) == [1, 3, 4, 5, 6, 7, 8]
    make.released.set()
    assert order(batches) == [0, 2]


def test_a_worker_that_dies_while_starting_is_noticed() -> None:
    batches = iter(loader_of(FunctionDataset(9, stamped), worker_init_fn=lambda number: number and os._exit(1)))
    with pytest.raises(stoker.PeerError, match=r"worker 1 .* while starting"):
        list(batches)


def test_a_death_in_an_iterable_dataset_without_state_is_raised(tmp_path: Path) -> None:
    with pytest.raises(stoker.PeerError, match="worker 1"):
        list(loader_of(Sharded(9, KillsWorker(tmp_path, {3}))))


@STYLES
def test_a_death_after_a_break_does_not_affect_the_next_epoch(style: Any) -> None:
    with loader_of(style(20, stamped), persistent_workers=True) as loader:
        for number in range(2):
            stamps(next(iter(loader)))
            (worker,) = (each for each in multiprocessing.active_children() if each.name == f"stoker-worker-{number}")
            os.kill(worker.pid, signal.SIGKILL)
            worker.join()
            assert sorted(order(loader)) == list(range(20))


def test_on_the_way_to_a_device(tmp_path: Path) -> None:
    run_on_standin(f"""
        import itertools, logging, multiprocessing, pathlib
        import samples, stoker
        logging.disable()
        released, kills = multiprocessing.Event(), samples.KillsWorker(pathlib.Path("{tmp_path}"), {{2, 5}})

        def make(index):
            assert index or released.wait(60)
            return kills(index)

        for dataset, held in ((samples.FunctionDataset(12, make), [0, 2]), (samples.Sharded(8, make), [0, 2, 4, 6])):
            loader = stoker.Loader(dataset, num_workers=2, device="cuda", in_order=False, persistent_workers=True)
            passing = [index for index in range(dataset.count) if index not in held]
            for _ in range(2):
                released.clear()
                batches = iter(loader)
                assert samples.order(itertools.islice(batches, len(passing))) == passing
                released.set()
                assert samples.order(batches) == held
            next(iter(loader))
            assert sorted(samples.order(loader)) == list(range(dataset.count))
    """)
