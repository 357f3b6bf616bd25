"""Timed calls, in a worker process that can be killed."""

from __future__ import annotations

import ctypes
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _abi as abi
from ._arrays import HostArray, held_bytes
from ._calls import BackgroundCall, Text, call, decode, encode, limit_of, sized, string_list
from ._compile import Module, Source
from ._errors import ArgumentError
from ._handle import Handle, handle_of

Outcome = Literal["succeeded", "failed", "crashed", "timed_out", "not_started"]
_OUTCOMES: tuple[Outcome, ...] = ("succeeded", "failed", "crashed", "timed_out", "not_started")
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from stoker._timed import serve; serve()"


class TimedCall:
    """A function for a worker to run on `input`, after `setup`, which is not timed.

    Either they are the names of `stoker_timed_fn`s in `code`, which is a module, a shared library's path, or for
    `tune` a source; or they are Python functions that the worker can import, and `input` is anything that pickles.
    The worker is killed if the function runs for more than `limit` seconds, by default ten.
    """

    def __init__(
        self,
        function: str | Callable[[Any], Any],
        input: Any = b"",
        *,
        code: Module | Source | Text | None = None,
        setup: str | Callable[[Any], object] | None = None,
        limit: float | None = None,
    ) -> None:
        if callable(function) and code is None and not isinstance(setup, str):
            function, setup, input = "python_run", "python_load", pickle.dumps((function, setup, input))
        if callable(function) or callable(setup):
            raise ArgumentError("a call has either Python functions, or names and the code that has them")
        self._code, self._input = code, HostArray(input)
        self._struct = sized(
            abi.timed_call_t,
            module=handle_of(code) if isinstance(code, Module) else 0,
            library=None if isinstance(code, Module | Source) else encode(code),
            function=encode(function),
            setup=encode(setup),
            input=self._input.address,
            input_size=self._input.size,
            limit_ms=limit_of(limit),
        )


@dataclass(frozen=True)
class TimedResult:
    """`code` is the function's own error, or a crash's signal. `seconds` and `output` are those of a success."""

    outcome: Outcome
    code: int
    seconds: float
    output: memoryview
    message: str


class Runner(Handle):
    """Reuses one worker, by default this Python. Closing it kills the worker and all that the worker has started."""

    def __init__(self, command: Sequence[Text] = (), *, start_limit: float | None = None) -> None:
        worker = string_list("command", "command_count", command or [sys.executable, "-c", _SERVE, *sys.path])
        call(
            abi.runner_create, sized(abi.runner_options_t, start_limit_ms=limit_of(start_limit), **worker), self._handle
        )

    def call(self, work: TimedCall, /) -> TimedResult:
        """Runs a call. This returns even if the function fails, crashes or hangs: see the result's `outcome`."""
        if isinstance(work._code, Source):
            raise ArgumentError("only `tune` takes a call whose code is a source; compile it first")
        result, hold = sized(abi.timed_result_t), Handle()
        BackgroundCall().run(lambda: abi.runner_call(self._handle, work._struct, result, hold._handle))
        output = held_bytes(abi.array_t(result.output, result.output_size), hold)
        return TimedResult(
            _OUTCOMES[result.outcome], result.code, result.nanoseconds / 1e9, output, decode(result.message)
        )


def serve() -> None:
    """The main function of a worker."""
    state: dict[str, Any] = {}

    def load(pickled: bytes) -> None:
        state["function"], setup, state["input"] = pickle.loads(pickled)
        if setup:
            setup(state["input"])

    def timed_fn(step: Callable[[int, int], Any]) -> Any:
        def run(_user: object, data: int, size: int, output: Any, output_size: Any) -> int:
            try:
                result = step(data, size)
                state["output"], code = HostArray(b"" if result is None else result), 0
            except BaseException:
                state["output"], code = HostArray(traceback.format_exc().encode(errors="replace")), 1
            output[0], output_size[0] = state["output"].address, state["output"].size
            return code

        return abi.timed_fn(run)

    functions = {
        b"python_load": timed_fn(lambda data, size: load(ctypes.string_at(data, size))),
        b"python_run": timed_fn(lambda *_: state["function"](state["input"])),
    }
    for name, function in functions.items():
        call(abi.runner_register, name, function, None)
    call(abi.runner_main)
