"""Choosing the fastest candidate, once for everyone who shares a cache and has the same hardware."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _abi as abi
from ._arrays import HostArray
from ._cache import Cache
from ._calls import BackgroundCall, bounded, encode, milliseconds, sized
from ._compile import Source, resolve_on_this_thread
from ._errors import ArgumentError
from ._handle import Handle, handle_of
from ._timed import Runner, TimedCall


@dataclass(frozen=True)
class Tuned:
    """`tuned` says whether this call did the timing. Each candidate has its `nanoseconds`, or why it was `skipped`."""

    winner: str
    tuned: bool
    candidates: list[dict[str, Any]]


def _candidate(name: str, work: object) -> abi.tune_candidate_t:
    candidate = sized(abi.tune_candidate_t, name=encode(name))
    if isinstance(work, TimedCall):
        candidate.call = ctypes.pointer(work._struct)
        if isinstance(work._code, Source):
            candidate.compile = ctypes.pointer(work._code._options)
    return candidate


def tune(
    key: Any,
    candidates: Mapping[str, TimedCall] | Mapping[str, Callable[[], object]],
    *,
    check: Callable[[str, bytes], object] | None = None,
    repeats: int = 5,
    device: str | None = None,
    cache: Cache | None = None,
    runner: Runner | None = None,
    timeout: float | None = None,
) -> Tuned:
    """Finds the fastest candidate for the problem that `key` names. `timeout` bounds only the wait for another tuner.

    Calls run in a worker, and are skipped if they hang or crash. Plain functions run on this thread, so they can use
    live tensors; one that returns a float has timed itself, in seconds. A candidate is also skipped if it raises, or
    if `check`, given its name and its first output, is false or raises.
    """
    names = list(candidates)
    works = [candidates[name] for name in names]
    functions = [work for work in works if callable(work)]
    if functions and len(functions) != len(works):
        raise ArgumentError("the candidates must be all calls or all functions")
    background, key_bytes, winner, report = BackgroundCall(), HostArray(key), ctypes.c_size_t(), Handle()

    def evaluate(number: int, passes: Callable[[], object]) -> int:
        passed = []

        def on_caller() -> None:
            try:
                passed.append(bool(passes()))
            except Exception:
                logging.getLogger("stoker.tune").warning("candidate %r raised", names[number], exc_info=True)

        if not background.run_on_caller(on_caller):
            return abi.CLOSED
        return abi.OK if any(passed) else abi.E_PEER

    def measure(_user: object, number: int, nanoseconds: Any) -> int:
        def timed() -> bool:
            start, own = time.perf_counter(), functions[number]()
            nanoseconds[0] = max(1, round(1e9 * (own if isinstance(own, float) else time.perf_counter() - start)))
            return True

        return evaluate(number, timed)

    def inspect(_user: object, number: int, output: int | None, size: int) -> int:
        data = ctypes.string_at(output or 0, size)
        return evaluate(number, lambda: check and check(names[number], data))

    options = sized(
        abi.tune_options_t,
        key=key_bytes.address,
        key_size=key_bytes.size,
        candidates=(abi.tune_candidate_t * len(names))(*map(_candidate, names, works)),
        candidate_count=len(names),
        device=encode(resolve_on_this_thread(device)),
        cache=handle_of(cache),
        measure=ctypes.cast(abi.tune_measure_fn(measure), ctypes.c_void_p) if functions else None,
        check=ctypes.cast(abi.tune_check_fn(inspect), ctypes.c_void_p) if check else None,
        repeats=bounded("repeats", repeats),
    )
    # After Ctrl-C the call may outlast this function, and so must all that the options point to.
    vars(options)["kept"] = key_bytes, works, cache
    with contextlib.nullcontext(runner) if runner else Runner() as used:
        options.runner = handle_of(used)
        background.run(lambda: abi.tune(options, milliseconds(timeout), winner, report._handle))
    description = report.describe()
    return Tuned(names[winner.value], description["tuned"], description["candidates"])
