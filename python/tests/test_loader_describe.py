"""`Loader.describe`. A clock that only the tests advance stands in for time."""

from __future__ import annotations

import contextlib
import copy
import json
import threading
from collections.abc import Callable
from typing import Any

import pytest

import stoker
from programs import eventually
from samples import FunctionDataset, stamped
from stoker._loader import epoch, timing
from stoker._loader.worker_pool import WorkerPool


class Clock:
    now = 0.0

    def __call__(self) -> float:
        return self.now

    def slow(self, function: Callable[..., Any], seconds: float) -> Callable[..., Any]:
        def slowed(*arguments: Any) -> Any:
            self.now += seconds
            return function(*arguments)

        return slowed


@pytest.fixture
def clock(monkeypatch: pytest.MonkeyPatch) -> Clock:
    clock = Clock()
    for module in (epoch, timing):
        monkeypatch.setattr(module, "perf_counter", clock)
    return clock


def after_two_epochs(loader: Any, clock: Clock, step_seconds: float) -> dict[str, Any]:
    for _ in range(2):
        for _batch in loader:
            clock.now += step_seconds
        clock.now += 1000
    return json.loads(json.dumps(loader.describe()))


@pytest.mark.parametrize(
    ("step_seconds", "slow_stage", "advice"),
    [(0, "workers", "100% of the time: set num_workers"), (3, "loop", "25% of the time"), (99, "loop", "no change")],
)
def test_without_workers(clock: Clock, step_seconds: float, slow_stage: str, advice: str) -> None:
    loader = stoker.Loader(FunctionDataset(4, clock.slow(stamped, 1)))
    described = after_two_epochs(loader, clock, step_seconds)
    assert described["seconds_held_up_by"] == {"start": 0, "workers": 8, "upload": 0, "loop": 8 * step_seconds}
    assert (described["epochs"], described["batches"], described["slow_stage"]) == (2, 8, slow_stage)
    assert advice in described["advice"]
    unused = copy.copy(loader).describe()
    assert (unused["batches"], unused["slow_stage"]) == (0, None) and "no batch" in unused["advice"]


def test_an_epoch_that_took_no_measurable_time(clock: Clock) -> None:
    assert "no change" in after_two_epochs(stoker.Loader(range(2)), clock, 0)["advice"]


@pytest.mark.parametrize(
    ("begin_seconds", "cores", "slow_stage", "advice"),
    [(0, 8, "workers", "raise num_workers from 1"), (0, 1, "workers", "cheaper"), (50, 8, "start", "persistent")],
)
def test_with_workers(
    clock: Clock, monkeypatch: pytest.MonkeyPatch, begin_seconds: float, cores: int, slow_stage: str, advice: str
) -> None:
    monkeypatch.setattr(WorkerPool, "begin", clock.slow(WorkerPool.begin, begin_seconds))
    monkeypatch.setattr(WorkerPool, "next_result", clock.slow(WorkerPool.next_result, 1))
    monkeypatch.setattr(timing, "usable_cores", lambda: cores)
    described = after_two_epochs(stoker.Loader(range(9), num_workers=1), clock, 0.5)
    assert described["seconds_held_up_by"] == {"start": 4 + 2 * begin_seconds, "workers": 16, "upload": 0, "loop": 9}
    assert described["slow_stage"] == slow_stage and advice in described["advice"]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_only_the_pinning_that_the_loop_waits_for_counts(
    clock: Clock, monkeypatch: pytest.MonkeyPatch, num_workers: int
) -> None:
    is_waiting, pinned = threading.Event(), []

    class Pinner:
        thread_scope = contextlib.nullcontext

        def pin(self, batch: Any) -> Any:
            assert not num_workers or is_waiting.wait(60)
            clock.now += 5
            pinned.append(batch)
            return batch

    def wait(condition: Any, timeout: Any = None, wait: Any = threading.Condition.wait) -> Any:
        if threading.current_thread() is threading.main_thread() and not is_waiting.is_set() and asks:
            is_waiting.set()
        return wait(condition, timeout)

    asks = False
    monkeypatch.setattr(stoker.Loader, "_pinner", staticmethod(lambda _: Pinner()))
    monkeypatch.setattr(threading.Condition, "wait", wait)
    loader = stoker.Loader(range(1), num_workers=num_workers, pin_memory=True, framework="numpy")
    batches, asks = iter(loader), True
    assert len(list(batches)) == 1
    described = loader.describe()
    assert described["seconds_held_up_by"] == {"start": 0, "workers": 0, "upload": 5, "loop": 0}
    assert described["slow_stage"] == "upload" and "give device" in described["advice"]
    if num_workers:
        is_waiting.clear()
        asks = False
        batches = iter(loader)
        is_waiting.set()
        eventually(lambda: len(pinned) == 2)
        assert len(list(batches)) == 1 and loader.describe()["seconds_held_up_by"]["upload"] == 5
