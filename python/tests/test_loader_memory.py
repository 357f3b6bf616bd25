"""What batches cost in memory: across forks, when they are kept, and after a huge one."""

from __future__ import annotations

import resource
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import stoker
from programs import check_later, eventually, in_child
from samples import FunctionDataset, Sharded

MIB = 1 << 20
BYTES = 8 * MIB + 64


def loader_of(count: int = 12, **arguments: Any) -> stoker.Loader[Any]:
    dataset = FunctionDataset(count, lambda index: np.full(BYTES, index, np.uint8))
    return stoker.Loader(dataset, None, num_workers=1, framework="numpy", **arguments)


def pages_of(array: Any) -> dict[str, int]:
    """The figures in bytes that the kernel gives for an array's mapping."""
    found: dict[str, int] = {}
    inside = False
    for words in map(str.split, Path("/proc/self/smaps").read_text().splitlines()):
        if not words[0].endswith(":"):
            low, high = (int(end, 16) for end in words[0].split("-"))
            inside = low <= array.ctypes.data < high
        elif inside and words[-1] == "kB":
            found[words[0][:-1]] = int(words[1]) << 10
    return found


def ring_bytes() -> int:
    """The memory behind the rings that this process has open."""
    total = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.exists() and "stoker-queue" in str(descriptor.readlink()):
            total += descriptor.stat().st_blocks * 512
    return total


def test_a_fork_copies_nothing_once_the_ring_has_gone() -> None:
    *_, kept = iter(loader_of(1))
    assert in_child(lambda: bool((kept == 0).all()) and pages_of(kept)["Anonymous"] == 0)
    assert pages_of(kept)["Anonymous"] == 0


def test_in_mid_epoch_all_children_share_one_copy() -> None:
    batches = iter(loader_of())
    kept = next(batches)
    for _ in range(2):
        assert in_child(lambda: bool((kept == 0).all()) and pages_of(kept)["Private_Dirty"] == 0)
        assert pages_of(kept)["Anonymous"] < BYTES + MIB


@pytest.mark.parametrize("ring_is_live", [False, True])
def test_a_child_sees_a_batch_as_it_was_at_its_fork_and_keeps_its_writes(ring_is_live: bool) -> None:
    batches = iter(loader_of())
    kept = [next(batches)]
    if not ring_is_live:
        assert sum(1 for _ in batches) == 11

    def scribble() -> bool:
        kept[0][:] = 99
        return True

    kept[0] += 50
    first = check_later(lambda: bool((kept[0] == 50).all()))
    assert in_child(scribble)
    kept[0] += 1
    assert (kept[0] == 51).all()
    second = check_later(lambda: bool((kept[0] == 51).all()))
    kept.clear()
    later = [set(np.unique(batch[::999]).tolist()) for batch in batches]
    assert (first(), second()) == (True, True)
    assert later == [{index} for index in range(1, 12) if ring_is_live]


def test_a_child_keeps_a_batch_that_the_parent_has_dropped_along_with_its_ring() -> None:
    batches = iter(loader_of())
    kept = [next(batches), next(batches)][1:]
    del batches
    result = check_later(lambda: bool((kept[0] == 1).all()))
    kept.clear()
    assert result()


@pytest.mark.parametrize("persistent_workers", [False, True])
def test_a_kept_view_keeps_only_its_own_slot(persistent_workers: bool) -> None:
    before, loader = ring_bytes(), loader_of(persistent_workers=persistent_workers)
    views = [batch[-9:] for batch in loader]
    del loader
    eventually(lambda: ring_bytes() - before < 3 * BYTES + MIB)
    del views[2:], views[0]
    assert BYTES <= ring_bytes() - before < BYTES + MIB
    assert views[0].tolist() == [1] * 9
    del views
    assert ring_bytes() == before


@pytest.mark.parametrize("style", [FunctionDataset, Sharded])
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_a_ring_that_grew_for_one_huge_sample_shrinks_again(style: Any, persistent_workers: bool) -> None:
    dataset = style(20, lambda index: np.full(BYTES if index == 3 else 20_000, index, np.uint8))
    before = ring_bytes()
    loader = stoker.Loader(dataset, None, num_workers=1, framework="numpy", persistent_workers=persistent_workers)
    for _ in range(2):
        seen = [(int(batch[0]), ring_bytes() - before > MIB) for batch in loader]
        assert [index for index, _ in seen] == list(range(20))
        assert [seen[index][1] for index in (0, 3, 19)] == [False, True, False]


def test_small_batches_in_a_grown_ring_cost_only_their_own_pages() -> None:
    dataset = FunctionDataset(30, lambda index: np.full(BYTES if index == 1 else 50_000, index, np.uint8))
    before, peak, kept = ring_bytes(), 0, []
    for index, batch in enumerate(stoker.Loader(dataset, None, num_workers=1, framework="numpy")):
        peak = max(peak, ring_bytes() - before)
        # One of these is in the slot that the huge batch had.
        if index in (4, 5, 6):
            kept.append(batch)
    del batch
    assert BYTES < peak < BYTES + MIB
    assert ring_bytes() - before < MIB
    assert [np.unique(batch).tolist() for batch in kept] == [[4], [5], [6]]


def test_a_kept_batch_frees_the_unused_end_of_each_column() -> None:
    before = ring_bytes()
    with (
        stoker.Queue([BYTES] * 3, device="cpu", shared=True) as queue,
        stoker.Producer(queue.name) as producer,
        stoker.Consumer(queue.name) as consumer,
    ):
        producer.push(b"a" * 5000, b"", b"c" * 9000)
        kept = consumer.get()
    assert kept
    eventually(lambda: ring_bytes() - before < MIB)
    assert in_child(lambda: list(map(bytes, kept)) == [b"a" * 5000, b"", b"c" * 9000])


def test_a_warm_ring_takes_no_page_faults() -> None:
    samples = [np.ones(size, np.uint8) for size in (MIB, MIB // 2, MIB // 16)]
    dataset = FunctionDataset(
        200, lambda index: (samples[index % 3], resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    )
    faults = []
    for batch, in_worker in stoker.Loader(dataset, None, num_workers=1, framework="numpy"):
        assert batch[::4096].all()
        faults.append(in_worker + resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
    # A batch has over a hundred pages on average. One that finds no slot is copied, which may fault.
    assert np.median(np.diff(faults[100:])) == 0
