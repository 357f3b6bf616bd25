"""Times every operator beside PyTorch, checks that the results agree, and prints the worst ratios first.

A row is named CASE/DTYPE/LAYOUT/PASS, such as `Pad-reflect/float32/large/forward`. The pass `backward` includes the
forward pass. The files sweep_*cases.py have the cases.
"""

from __future__ import annotations

import argparse
import itertools
import math
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sweep_cases import CASES, REALS, Case, Inputs
from sweep_general_cases import GENERAL_CASES
from sweep_layer_cases import LAYER_CASES

import stoker

GOAL = 0.9
# Each side's threads spin for a while after their last work, which must not slow the other side.
PAUSE_SECONDS = 0.02
TURN_SECONDS = 0.002
# The mean error, relative to the mean size. The sides round at different steps, and share the gradient of a tie
# differently. ONNX rounds attributes to float32.
TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 0.03, "bfloat16": 0.1}


class Result(NamedTuple):
    ratio: float
    name: str
    ours: float
    peer: float


def _is_dense(tensor: stoker.Tensor) -> bool:
    return all(stride == math.prod(tensor.shape[axis + 1 :]) for axis, stride in enumerate(tensor.strides))


class Row:
    """The same work for both sides. `ours` and `peer` do it once, and give the tensors to compare."""

    def __init__(self, channel: stoker.Channel, case: Case, dtype: str, layout: str, direction: str) -> None:
        self.name, self.channel, self.case, self.dtype = (
            f"{case.name}/{dtype}/{layout}/{direction}",
            channel,
            case,
            dtype,
        )
        self.calls = 10 if layout == "small" else 1
        make = Inputs(dtype, layout)
        given = case.inputs(make)
        self.op, self.inputs = stoker.Op(case.operator, **case.attributes), [self._input(each) for each in given]
        pairs = [pair for pair in zip(given, self.inputs, strict=True) if torch.is_tensor(pair[0])]
        self.peer_inputs = [tensor for tensor, _ in pairs]
        watched = [pair for pair in pairs[: case.differentiated] if pair[0].is_floating_point()]
        self.peer_watched, self.watched = [], []
        # A view costs nothing until it is read, so both sides copy one that is not dense.
        self.copies = case.is_view and not _is_dense(self._apply()[0])
        if direction == "backward":
            self.peer_watched, self.watched = [x.requires_grad_() for x, _ in watched], [x for _, x in watched]
            output = case.peer(*self.peer_inputs)
            self.peer_seed = make.dense(*output.shape, low=1 / 64, high=1 / 32, dtype=output.dtype)
            self.seed = self._input(self.peer_seed)

    def _input(self, given: Any) -> Any:
        if torch.is_tensor(given):
            return self.channel.borrow(given.clone())
        return given if isinstance(given, int | float) else self.channel.put(given)

    def _apply(self) -> list[stoker.Tensor]:
        outputs = self.channel.apply(self.op, *self.inputs, outputs=self.case.outputs)
        return [outputs] if self.case.outputs == 1 else list(outputs)

    def ours(self) -> list[stoker.Tensor]:
        if self.watched:
            with self.channel.tape(*self.watched) as tape:
                outputs = self._apply()
                return [*tape.gradients(outputs[0], self.seed), *outputs]
        outputs = self._apply()
        if self.copies:
            outputs[0].numpy()
        return outputs

    def peer(self) -> list[Any]:
        output = self.case.peer(*self.peer_inputs)
        if self.peer_watched:
            return [*torch.autograd.grad(output, self.peer_watched, self.peer_seed), output]
        return [output.contiguous() if self.copies else output]

    def _peer_in_float32(self) -> list[Any]:
        """The gradients and the output, each rounded once."""
        output = self.case.peer(*(x.float() if x.is_floating_point() else x for x in self.peer_inputs))
        gradients = torch.autograd.grad(output, self.peer_watched, self.peer_seed.to(output.dtype))
        return [*gradients, output.to(self.peer_seed.dtype)]

    def agrees(self) -> bool:
        def with_peer(peer: Callable[[], list[Any]]) -> bool:
            return all(self._is_close(a, b.detach()) for a, b in zip(self.ours(), peer(), strict=False))

        # PyTorch sums some gradients of 16-bit reals in their own type, which loses most of their digits.
        return with_peer(self.peer) or bool(self.watched and "16" in self.dtype and with_peer(self._peer_in_float32))

    def _is_close(self, ours: stoker.Tensor, expected: Any) -> bool:
        if (ours.shape, f"torch.{ours.dtype}") != (expected.shape, str(expected.dtype)):
            return False
        if not expected.is_floating_point() and not self.case.is_random:
            return np.array_equal(ours.numpy(), expected.numpy())
        wide = "float64" if ours.dtype == "float64" else "float32"
        found = torch.from_numpy(self.channel.apply("Cast", ours, to=wide).numpy().copy())
        expected = expected.to(found.dtype)
        size = expected.abs().mean()
        if self.case.is_random:
            return self.calls > 1 or bool(abs(found.abs().mean() - size) <= 0.1 * size)
        tolerance = max(TOLERANCES[ours.dtype], TOLERANCES.get(self.dtype, 0))
        return bool(found.sub_(expected).abs_().mean() <= tolerance * size)


def least_time(
    work: Callable[[], object], finish: Callable[[], object], calls: int, clock: Callable[[], float]
) -> float:
    """The seconds of the fastest of a few samples, for each call. The first sample warms the caches."""
    samples: list[float] = []
    while len(samples) < 2 or sum(samples[1:]) < TURN_SECONDS:
        start = clock()
        results = [work() for _ in range(calls)]
        finish()
        samples.append(clock() - start)
        del results
    return min(samples) / calls


def measure(rows: list[Row], rounds: int, clock: Callable[[], float]) -> Iterator[Result]:
    """The sides take turns at all the rows."""
    ours, peer = [math.inf] * len(rows), [math.inf] * len(rows)
    for _ in range(rounds if rows else 0):
        time.sleep(PAUSE_SECONDS)
        ours = [
            min(best, least_time(row.ours, row.channel.sync, row.calls, clock))
            for best, row in zip(ours, rows, strict=True)
        ]
        time.sleep(PAUSE_SECONDS)
        peer = [
            min(best, least_time(row.peer, lambda: None, row.calls, clock))
            for best, row in zip(peer, rows, strict=True)
        ]
    return (Result(theirs / own, row.name, own, theirs) for row, own, theirs in zip(rows, ours, peer, strict=True))


def variants(case: Case, pattern: str) -> Iterator[tuple[str, str, str]]:
    for dtype, layout, direction in itertools.product(case.dtypes, case.layouts, ("forward", "backward")):
        exists = direction == "forward" or (dtype in REALS and case.differentiated)
        if exists and re.search(pattern, f"{case.name}/{dtype}/{layout}/{direction}"):
            yield dtype, layout, direction


def report(results: list[Result]) -> None:
    print(f"\n{'sweep':<64}{'stoker':>13}{'PyTorch':>13}{'ratio':>8}")
    for ratio, name, ours, peer in sorted(results):
        print(f"  {name:<62}{ours * 1e6:10.1f} us{peer * 1e6:10.1f} us{ratio:8.2f}")
    ratios = [result.ratio for result in results]
    below, median = sum(ratio < GOAL for ratio in ratios), statistics.median(ratios)
    print(f"  => {below} of {len(ratios)} rows are below the goal of {GOAL}; the median is {median:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that chooses rows by name")
    parser.add_argument("--quick", action="store_true", help="take one turn instead of two")
    parser.add_argument("--cpu-time", action="store_true", help="compare CPU time on one thread, for a busy machine")
    options = parser.parse_args()
    threads, clock = (1, time.process_time) if options.cpu_time else (2, time.perf_counter)
    stoker.flags.set("eager_threads", threads)
    torch.set_num_threads(threads)

    operators = {name for name, entry in stoker.Op.types().items() if entry["builtin"]}
    if missing := operators - {case.operator for case in CASES + GENERAL_CASES + LAYER_CASES}:
        sys.exit(f"the sweep has no case for {', '.join(sorted(missing))}")
    channel, results, wrong = stoker.Channel("cpu"), [], []
    for case in CASES + GENERAL_CASES + LAYER_CASES:
        if case.operator not in operators:
            print(f"sweep: skipping {case.name}, since this library has no such operator")
            continue
        rows = [Row(channel, case, *variant) for variant in variants(case, options.rows)]
        wrong += [row.name for row in rows if not row.agrees()]
        results += list(measure(rows, 1 if options.quick else 2, clock))
    if results:
        report(results)
    if wrong:
        sys.exit("the results differ from PyTorch's in:\n  " + "\n  ".join(wrong))


if __name__ == "__main__":
    main()
