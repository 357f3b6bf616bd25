"""Runs training steps of one network on one side, as in `train.py resnet18 stoker --steps 5`.

Without arguments it serves training.cpp, and prints a number for each line `REQUEST NETWORK SIDE [PATH] COUNT`.
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from networks import NETWORKS, Model, Trainer, convolution

SIDES = "stoker", "pytorch", "pytorch-channels-last"


def framework(side: str) -> Callable[[], Model]:
    """Imports only the framework of this side."""
    if side == "stoker":
        from stoker_model import StokerModel

        return StokerModel
    from pytorch_model import PyTorchModel

    return functools.partial(PyTorchModel, channels_last=side == "pytorch-channels-last")


def resident(field: str) -> float:
    """A size from the process's status, in MiB."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def run_alone(network: str, side: str, steps: int, batch: int | None = None, verbose: bool = False) -> float:
    """Gives the peak of resident memory in MiB, less mapped files and what importing the framework took."""
    new_model = framework(side)
    before = resident("RssAnon")
    model = new_model()
    step = convolution(model, batch) if network == "convolution" else Trainer(model, NETWORKS[network], batch).step
    # Returns the memory of the NumPy arrays that held the initial values.
    ctypes.CDLL(None).malloc_trim(0)
    for _ in range(steps):
        start = time.perf_counter()
        result = step()
        if verbose:
            print(f"{(time.perf_counter() - start) * 1e3:.1f} ms, result {result:.6f}", flush=True)
    return resident("VmHWM") - resident("RssFile") - before


def peak_memory(network: str, side: str, steps: int) -> float:
    """Measures in a child, which inherits the import. This process must not have run a step."""
    framework(side)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(run_alone, network, side, steps).result()


@functools.cache
def trainer(network: str, side: str) -> Trainer:
    return Trainer(framework(side)(), NETWORKS[network])


def write_gradients(path: str, gradients: list[Any]) -> None:
    with Path(path).open("wb") as file:
        for gradient in gradients:
            file.write(np.from_dlpack(gradient).tobytes())


def answer(line: str) -> float:
    words, count = line.rsplit(maxsplit=1)
    request, network, side, *path = words.split(maxsplit=3)
    if request == "memory":
        return peak_memory(network, side, int(count))
    step = trainer(network, side).step
    if request == "check":
        step(functools.partial(write_gradients, path[0]))
        return step()
    start = time.perf_counter()
    for _ in range(int(count)):
        step()
    return time.perf_counter() - start


def main() -> None:
    if len(sys.argv) == 1:
        while line := sys.stdin.readline():
            print(answer(line), flush=True)
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=[*NETWORKS, "convolution"])
    parser.add_argument("side", choices=SIDES)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch", type=int, help="in place of the benchmark's")
    print(f"peak memory {run_alone(**vars(parser.parse_args()), verbose=True):.1f} MiB")


if __name__ == "__main__":
    main()
