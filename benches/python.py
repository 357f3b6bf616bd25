"""The rounds of python.cpp. For each line `WORK ENTRANT COUNT` it prints the seconds that they took."""

from __future__ import annotations

import functools
import itertools
import os
import queue
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import lmdb
import numpy as np
import torch

import stoker

CACHED_VALUE = bytes(range(256))


def time_add(entrant: str, count: int) -> float:
    """Each sum needs the one before, and the last is read."""
    ones = np.ones(16, np.float32)
    make = {"stoker": stoker.Channel("cpu").put, "pytorch": torch.from_numpy, "numpy": np.array}[entrant]
    step, total = make(ones), make(0 * ones)
    start = time.perf_counter()
    for _ in range(count):
        total = total + step
    found = np.from_dlpack(total)
    seconds = time.perf_counter() - start
    assert (found == count).all()
    return seconds


def time_number(entrant: str, count: int) -> float:
    """As `time_add`, with a Python number for one input."""
    total = (stoker.Channel("cpu").put if entrant == "stoker" else torch.from_numpy)(np.ones(16, np.float32))
    start = time.perf_counter()
    for _ in range(count):
        total = total * -1.0
    found = total.numpy()
    seconds = time.perf_counter() - start
    assert (found == (-1) ** count).all()
    return seconds


def time_softmax(entrant: str, count: int) -> float:
    """The operator is found by its name and attribute each time. The last result is read, after all the others."""
    logits = np.random.default_rng(0).standard_normal((4, 16), np.float32)
    channel = stoker.Channel("cpu")
    ours, theirs = channel.put(logits), torch.from_numpy(logits)
    start = time.perf_counter()
    if entrant == "stoker":
        for _ in range(count):
            result = channel.apply("Softmax", ours, axis=1)
        channel.sync()
    else:
        for _ in range(count):
            result = torch.softmax(theirs, 1)
    found = result.numpy()
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(found, np.exp(logits) / np.exp(logits).sum(1, keepdims=True), rtol=1e-5)
    return seconds


def time_copy(entrant: str, count: int) -> float:
    """A tensor with a copy of an array, and an array over that. PyTorch has two ways, and this is the faster."""
    array, channel = np.arange(1024, dtype=np.float32), stoker.Channel("cpu")
    start = time.perf_counter()
    if entrant == "stoker":
        for _ in range(count):
            found = channel.put(array).numpy()
    else:
        for _ in range(count):
            found = torch.from_numpy(array).clone().numpy()
    seconds = time.perf_counter() - start
    assert (found == array).all() and not np.shares_memory(found, array)
    return seconds


@functools.cache
def filled_stores(key_count: int) -> tuple[list[bytes], stoker.Cache, Any, object]:
    """Keys in random order, a cache and an LMDB environment that have them all, and the owner of the folder."""
    keys, folder = [os.urandom(32) for _ in range(key_count)], tempfile.TemporaryDirectory()
    cache, environment = stoker.Cache("memory"), lmdb.open(folder.name, map_size=1 << 30, sync=False)
    with environment.begin(write=True) as writing:
        for key in keys:
            cache.put("bench", key, CACHED_VALUE)
            writing.put(key, CACHED_VALUE)
    return [keys[index] for index in np.random.default_rng(0).permutation(key_count)], cache, environment, folder


def time_cache(key_count: int, entrant: str, count: int) -> float:
    """The work of cache.cpp's repeated get. py-lmdb reuses one read transaction, and so sees no later change."""
    keys, cache, environment, _ = filled_stores(key_count)
    wanted = list(itertools.islice(itertools.cycle(keys), count))
    with environment.begin(buffers=entrant == "lmdb-view") as reading:
        start = time.perf_counter()
        if entrant == "stoker":
            for key in wanted:
                found = cache.get("bench", key)
        else:
            for key in wanted:
                found = reading.get(key)
        seconds = time.perf_counter() - start
        assert bytes(found or b"") == CACHED_VALUE
    return seconds


def time_queue(entrant: str, count: int) -> float:
    """One thread puts a copy of an array into a queue, and gets it back."""
    array = np.arange(1024, dtype=np.float32)
    with stoker.Queue([array.nbytes], device="cpu") as ours:
        producer, consumer = stoker.Producer(ours.name), stoker.Consumer(ours.name)
        theirs: queue.Queue[Any] = queue.Queue(4)
        batch: Any
        start = time.perf_counter()
        if entrant == "stoker":
            for _ in range(count):
                producer.push(array)
                batch = consumer.get()
        else:
            for _ in range(count):
                theirs.put(array.copy())
                batch = theirs.get()
        seconds = time.perf_counter() - start
    found = batch[0] if entrant == "stoker" else batch
    assert (found == array).all() and not np.shares_memory(found, array)
    return seconds


WORK: dict[str, Callable[[str, int], float]] = {
    "add": time_add,
    "number": time_number,
    "softmax": time_softmax,
    "copy": time_copy,
    "cache": functools.partial(time_cache, 100_000),
    "one-key": functools.partial(time_cache, 1),
    "queue": time_queue,
}


def main() -> None:
    while line := sys.stdin.readline():
        work, entrant, count = line.split()
        print(WORK[work](entrant, int(count)), flush=True)


if __name__ == "__main__":
    main()
