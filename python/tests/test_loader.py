"""What the loader does beyond PyTorch's: deaths, growth, kept batches, prefetching and devices."""

from __future__ import annotations

import contextlib
import copy
import gc
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import stoker
from programs import eventually, finish, in_child, run, run_on_standin, start
from samples import LARGE, CountsSamples, FunctionDataset, KillsWorker, Sharded, order, stamped, stamps


def loader_of(dataset: Any, batch_size: int | None = 2, **arguments: Any) -> stoker.Loader[Any]:
    return stoker.Loader(dataset, batch_size, **{"num_workers": 2, "framework": "numpy", **arguments})


def workers() -> list[int]:
    children = sorted(multiprocessing.active_children(), key=lambda child: child.name)
    return [child.pid or 0 for child in children if child.name.startswith("stoker")]


def in_a_ring(array: Any) -> bool:
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= array.ctypes.data < high:
            return "stoker-queue" in line
    return False


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_it_needs_only_numpy(context: str) -> None:
    output = run(f"""
        import sys
        sys.modules["torch"] = None
        import numpy as np, stoker, samples
        stoker.flags.set("namespace", "set by a call")
        def epochs(**arguments):
            generator = np.random.default_rng(5)
            dataset = samples.FunctionDataset(30, samples.stamped)
            loader = stoker.Loader(dataset, 4, True, generator=generator, **arguments)
            return [samples.order(loader) for _ in range(3)]
        alone = epochs()
        assert alone == epochs(num_workers=2, multiprocessing_context="{context}")
        assert alone[0] != alone[1] and sorted(alone[2]) == list(range(30))
        print(*stoker.Loader([dict(x=1.5, y="a"), dict(x=2.5, y="b")], 2))
    """)
    assert output == "{'x': array([1.5, 2.5]), 'y': ['a', 'b']}\n"


def test_numpys_global_seed_decides_the_shuffle_and_the_workers_seeds() -> None:
    def epochs(seed: int) -> Any:
        np.random.seed(seed)
        dataset = FunctionDataset(9, lambda i: np.array([i, np.random.rand(), random.random()]))
        loader = loader_of(dataset, shuffle=True, persistent_workers=True)
        return [np.concatenate(list(loader)).tolist() for _ in range(3)]

    assert epochs(1) == epochs(1) != epochs(2)


@pytest.mark.parametrize("num_workers", [1, 2])
def test_a_plain_loop_reads_each_batch_in_the_slot_that_it_was_collated_into(num_workers: int) -> None:
    loader = loader_of(FunctionDataset(40, stamped), num_workers=num_workers, prefetch_factor=1)
    assert {(in_a_ring(data), in_a_ring(labels)) for data, labels in loader} == {(True, False)}


@pytest.mark.parametrize("num_workers", [1, 3])
def test_kept_batches_outlive_the_loader_unchanged(num_workers: int) -> None:
    loader = loader_of(
        FunctionDataset(200, stamped), num_workers=num_workers, prefetch_factor=1, persistent_workers=True
    )
    kept = [*loader, *loader]
    del loader
    assert order(kept) == [*range(200)] * 2
    assert 0 < sum(in_a_ring(data) for data, _ in kept) <= 2 * num_workers


def test_a_kept_batch_is_whole_in_a_child_that_is_forked_later() -> None:
    batches = iter(loader_of(FunctionDataset(40, stamped)))
    data, labels = next(batches)
    assert in_a_ring(data)
    later = iter(loader_of(list(zip(data, labels, strict=True)), num_workers=1))
    del data
    assert order(batches) == list(range(2, 40))
    assert order(later) == [0, 1]


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
def test_the_ring_grows_for_larger_arrays_and_larger_pickles(style: Any) -> None:
    sizes = [1, 10, 100_000, 5, 3_000_000, 2, 3_000_001, 100, 7_000_000, 0]
    dataset = style(len(sizes), lambda i: (np.full(sizes[i], i, np.uint8), "x" * sizes[-1 - i]))
    batches = list(loader_of(dataset, None))
    assert [(len(data), len(text)) for data, text in batches] == list(zip(sizes, reversed(sizes), strict=True))
    assert all((data == i).all() for i, (data, _) in enumerate(batches))


def test_a_task_larger_than_the_socket_gets_through() -> None:
    tasks = [list(range(start, start + 300_000)) for start in range(8)]
    loader = loader_of(range(400_000), 1, batch_sampler=tasks)
    assert [batch.tolist() for batch in loader] == tasks


def test_an_exception_comes_in_its_turn_with_its_type_and_traceback() -> None:
    def look_it_up(index: int) -> Any:
        return stamped(index) if index != 7 else {"a": 1}["no such key"]

    batches = iter(loader_of(FunctionDataset(12, look_it_up)))
    assert order(itertools.islice(batches, 3)) == list(range(6))
    with pytest.raises(KeyError, match=r"(?s)worker 1\.\nTraceback.*in look_it_up\n.*no such key"):
        next(batches)
    assert order(batches) == [8, 9, 10, 11]


class PickyError(Exception):
    def __init__(self, first: int, second: int) -> None:
        super().__init__(first + second)


@pytest.mark.parametrize("error", [PickyError(1, 2), StopIteration(), type("Local", (Exception,), {})("x" * 100_000)])
def test_an_exception_that_cannot_be_rebuilt_or_would_end_the_loop_is_a_runtime_error(error: Exception) -> None:
    def fail(_index: int) -> None:
        raise error

    with pytest.raises(RuntimeError, match=f"{type(error).__name__} in loader worker 0"):
        list(loader_of(FunctionDataset(4, fail)))


def test_an_exception_that_takes_no_plain_message_keeps_its_type_and_attributes() -> None:
    with pytest.raises(json.JSONDecodeError) as caught:
        list(loader_of(FunctionDataset(4, lambda _: json.loads("[1, ?]"))))
    assert caught.value.pos == 4
    assert "in loader worker 0.\nTraceback" in str(caught.value.__cause__)
    # Its traceback and this frame form a cycle, which would keep the workers.
    del caught


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
def test_a_death_while_starting_is_not_blamed_on_samples(style: Any) -> None:
    with pytest.raises(stoker.PeerError, match=r"exited with code 3 while starting.*__main__"):
        list(loader_of(style(4, stamped), worker_init_fn=lambda _: os._exit(3)))


def test_a_script_that_spawns_without_a_main_guard_is_told_so(tmp_path: Path) -> None:
    script = tmp_path / "unguarded.py"
    script.write_text("import stoker\nlist(stoker.Loader(range(4), num_workers=1, multiprocessing_context='spawn'))")
    errors = finish(start(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"), 1)[1]
    assert "while starting; see what it printed" in errors.splitlines()[-1]


@pytest.mark.parametrize("name", ["batch_size", "num_workers", "prefetch_factor", "timeout"])
def test_an_argument_of_the_wrong_type_is_named(name: str) -> None:
    for value in ["2"] if name == "timeout" else ["2", 2.0]:
        arguments: Any = {name: value}
        with pytest.raises(stoker.ArgumentError, match=f"{name} .*{value!r}"):
            loader_of([1], **arguments)


def test_a_number_as_the_device_is_that_gpu() -> None:
    assert [loader_of([1], device=number).device for number in (0, 1)] == ["gpu0", "gpu1"]


def test_the_default_collate_fn_can_be_wrapped_without_pytorch() -> None:
    loader = stoker.Loader[int](range(4), 2, framework="numpy")
    usual: Any = loader.collate_fn
    loader.collate_fn = lambda samples: usual(samples) + 1
    assert [batch.tolist() for batch in loader] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
def test_failures_to_start_to_collate_and_to_pickle_are_raised(style: Any) -> None:
    with pytest.raises(ZeroDivisionError):
        list(loader_of(style(4, stamped), worker_init_fn=lambda number: 1 // number))
    with pytest.raises(ValueError, match="same shape"):
        list(loader_of(style(4, np.ones)))
    with pytest.raises(TypeError, match="cannot pickle"):
        list(loader_of(style(4, lambda i: (x for x in [i])), None))


@pytest.mark.parametrize("how", ["kill", "exit"])
def test_a_dead_worker_is_replaced_and_its_batches_redone(tmp_path: Path, how: str, caplog: Any) -> None:
    assert order(loader_of(FunctionDataset(60, KillsWorker(tmp_path, {0, 17, 59}, how, times=2)))) == list(range(60))
    assert caplog.text.count("another takes its place") == 6


def test_a_worker_killed_half_way_through_a_slot_leaves_no_trace(tmp_path: Path) -> None:
    def die_in_the_second_array(_number: int) -> None:
        copy_to = np.copyto

        def fatal(out: Any, labels: Any) -> None:
            KillsWorker(tmp_path, {8})(labels[0])
            copy_to(out, labels)

        setattr(np, "copyto", fatal)  # noqa: B010

    assert order(loader_of(FunctionDataset(20, stamped), worker_init_fn=die_in_the_second_array)) == list(range(20))
    assert len(list(tmp_path.iterdir())) == 1


def test_kills_at_random_moments_and_between_epochs_change_nothing() -> None:
    rng, loader = random.Random(1), loader_of(FunctionDataset(400, stamped), persistent_workers=True, prefetch_factor=2)
    for _ in range(2):
        seen = []
        for number, batch in enumerate(loader):
            seen += stamps(batch)
            if number % 50 == 49:
                os.kill(rng.choice(workers()), signal.SIGKILL)
        assert seen == list(range(400))


def test_a_batch_that_kills_every_worker_is_given_up(tmp_path: Path) -> None:
    with pytest.raises(stoker.PeerError, match=r"signal 9 .* the last of 3 to die on the samples \[4, 5\]"):
        list(loader_of(FunctionDataset(20, KillsWorker(tmp_path, {5}, times=99))))


def test_a_death_in_an_iterable_dataset_raises_and_the_next_epoch_works(tmp_path: Path) -> None:
    loader = loader_of(Sharded(20, KillsWorker(tmp_path, {9})), persistent_workers=True)
    with pytest.raises(stoker.PeerError, match=r"worker 1 \(process \d+\) was killed by signal 9.*iterable"):
        list(loader)
    assert sorted(order(loader)) == list(range(20))
    os.kill(workers()[0], signal.SIGKILL)
    eventually(lambda: len(workers()) == 1)
    assert sorted(order(loader)) == list(range(20))


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
def test_a_death_on_a_batch_that_was_broken_off_does_not_fail_the_next_epoch(tmp_path: Path, style: Any) -> None:
    loader = loader_of(style(20, KillsWorker(tmp_path, {1})), 1, persistent_workers=True)
    assert stamps(next(iter(loader))) == [0]
    assert order(loader) == list(range(20))


def test_deaths_are_seen_by_a_host_that_ignores_sigchld(tmp_path: Path) -> None:
    run(f"""
        import logging, pathlib, signal, stoker, samples
        logging.disable()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        dataset = samples.FunctionDataset(9, samples.KillsWorker(pathlib.Path("{tmp_path}"), {{4}}, "exit"))
        assert samples.order(stoker.Loader(dataset, num_workers=2)) == list(range(9))
    """)


def test_a_timeout_names_the_worker_and_loses_nothing(tmp_path: Path) -> None:
    def held_up(index: int) -> Any:
        eventually((tmp_path / "go").exists)
        return stamped(index)

    batches = iter(loader_of(FunctionDataset(4, held_up), timeout=0.1))
    with pytest.raises(stoker.Timeout, match=r"worker 0 .* timeout of 0\.1 seconds"):
        next(batches)
    (tmp_path / "go").touch()
    seen: list[int] = []
    while len(seen) < 4:
        with contextlib.suppress(stoker.Timeout):
            seen += stamps(next(batches))
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_breaking_out_starts_the_next_epoch_afresh(style: Any, persistent_workers: bool) -> None:
    loader = loader_of(style(400, stamped), 1, persistent_workers=persistent_workers)
    for taken in (0, 1, 0, 0, 7, 399, 400, 3, 401):
        assert order(itertools.islice(loader, taken)) == list(range(min(taken, 400)))
    assert len(workers()) == 2 * persistent_workers


def test_random_numbers_after_a_break_are_new_and_do_not_depend_on_timing() -> None:
    def slowly(_index: int) -> float:
        time.sleep(0.005)
        return random.random()

    def epochs(pause: float) -> list[float]:
        dataset = FunctionDataset(999, slowly)
        loader = loader_of(dataset, None, persistent_workers=True, generator=np.random.default_rng(1))
        numbers: list[float] = []
        for _ in range(3):
            numbers += itertools.islice(loader, 2)
            time.sleep(pause)
        return numbers

    assert len(set(numbers := epochs(0))) == 6
    assert numbers == epochs(0.05)


def test_an_epoch_whose_workers_are_closed_or_the_parents_says_so() -> None:
    with loader_of(FunctionDataset(9, stamped), persistent_workers=True) as loader:
        first = iter(loader)
        loader.close()
        second = iter(loader)
        with pytest.raises(stoker.StateError, match="closed"):
            next(first)

        def child() -> bool:
            with pytest.raises(stoker.ForkedError):
                next(second)
            return order(loader) == list(range(9))

        assert in_child(child)
        assert order(second) == order(copy.deepcopy(loader)) == list(range(9))
    assert workers() == []


def test_on_request_the_next_epoch_is_prefetched_but_only_in_the_loaders_own_order() -> None:
    made = CountsSamples()
    loader = loader_of(FunctionDataset(40, made), shuffle=True, persistent_workers=True, prefetch_next_epoch=True)
    first = order(loader)
    eventually(lambda: made.count == 40 + 8)
    assert first != order(loader)
    eventually(lambda: made.count == 80 + 8)

    made = CountsSamples()
    loader = loader_of(FunctionDataset(40, made), sampler=range(40), persistent_workers=True, prefetch_next_epoch=True)
    order(loader)
    time.sleep(0.2)
    assert made.count == 40


def test_a_worker_does_not_collect_its_parents_garbage() -> None:
    finalized = []

    class Cycle:
        def __init__(self) -> None:
            self.itself = self

        def __del__(self) -> None:
            finalized.append(os.getpid())

    def collect(_index: int) -> Any:
        gc.collect()
        return os.getpid() in finalized, gc.isenabled()

    garbage = Cycle()
    # Having survived a collection, it is out of reach of the frequent, partial ones.
    gc.collect()
    del garbage
    assert list(loader_of(FunctionDataset(2, collect), None)) == [(False, True)] * 2
    assert gc.isenabled()


def test_descriptors_and_threads_stay_flat_over_epochs() -> None:
    def resources() -> list[int]:
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    loader = loader_of(FunctionDataset(8, stamped))
    order(loader)
    before = resources()
    for _ in range(10):
        order(loader)
        next(iter(loader))
    eventually(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))


STUCK = """
    import time, stoker, samples
    def stuck(index):
        print("waiting", flush=True) if index == 0 else None
        time.sleep(1000)
    list(stoker.Loader(samples.FunctionDataset(9, stuck), num_workers=2))
"""


def test_ctrl_c_gives_one_traceback_and_leaves_no_worker() -> None:
    process = start(STUCK)
    assert process.stdout and process.stdout.readline() == "waiting\n"
    time.sleep(0.5)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process, -signal.SIGINT)[1].count("KeyboardInterrupt") == 1


def test_workers_end_with_a_parent_that_is_killed() -> None:
    process = start(STUCK)
    assert process.stdout and process.stdout.readline() == "waiting\n"
    process.kill()
    finish(process, -signal.SIGKILL)


def test_exit_in_mid_epoch_is_silent() -> None:
    run("""
        import stoker, samples
        loader = stoker.Loader(samples.FunctionDataset(999, samples.stamped), 4, num_workers=2, persistent_workers=True)
        batches = iter(loader)
        kept = next(batches)
    """)


def test_batches_arrive_on_the_stand_in_gpu() -> None:
    output = run_on_standin(f"""
        import numpy as np, stoker, samples
        for num_workers in (0, 2):
            dataset = samples.FunctionDataset(60, samples.stamped)
            loader = stoker.Loader(dataset, 2, num_workers=num_workers, device="cuda:1")
            assert samples.order(loader) == samples.order(list(loader)) == list(range(60))
            data, labels = next(iter(loader))
            assert data.address % 256 == labels.address % 256 == 0 and data.shape == (2, {LARGE})
        ragged = samples.FunctionDataset(9, lambda i: dict(name=str(i), data=np.arange(i * 9999)))
        for i, batch in enumerate(stoker.Loader(ragged, None, num_workers=1, device="gpu0")):
            assert batch["name"] == str(i) and (stoker.to_host(batch["data"]) == np.arange(i * 9999)).all()
        print(labels, labels.__dlpack_device__())
    """)
    assert output == "stoker.Array(shape=(2,), dtype=int64, device=gpu1) (2, 1)\n"


def test_a_device_that_is_not_there_is_named() -> None:
    with pytest.raises(stoker.NotFoundError, match="abacus"):
        iter(loader_of([1], device="abacus0"))


def test_a_small_batch_costs_the_loop_one_system_call() -> None:
    batches = iter(
        stoker.Loader(FunctionDataset(40, lambda _: np.zeros(1024, np.float32)), None, num_workers=1, framework="numpy")
    )
    next(batches)
    names: list[str] = []
    sys.setprofile(lambda _, event, function: names.append(function.__name__) if event == "c_call" else None)
    try:
        for _ in range(20):
            next(batches)
    finally:
        sys.setprofile(None)
    assert (names.count("send"), names.count("loads")) == (20, 0)
    # Only a wait that outlasts a time slice checks whether the worker is alive.
    assert names.count("getpid") < 20
