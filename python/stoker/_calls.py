"""The ways to call the library: at once, in short time slices so that Ctrl-C works, or on a background thread."""

from __future__ import annotations

import ctypes
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from . import _abi as abi
from ._errors import ArgumentError
from ._log import flush_log
from ._native import SLICE_MS as SLICE_MS
from ._native import check as check
from ._native import follow_level, last_error
from ._native import milliseconds as milliseconds
from ._native import wait as wait

if TYPE_CHECKING:
    from pathlib import Path

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=ctypes.Structure)
Text = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_RESULTS = (abi.OK, abi.MISS, abi.END)


def call(function: Callable[P, int], *arguments: P.args, **keywords: P.kwargs) -> bool:
    """Returns True on success, and False for a miss or the end of an epoch. Any other status raises."""
    follow_level()
    return check(function(*arguments, **keywords))


class BackgroundCall:
    """Runs one call that cannot be sliced on another thread, and its callbacks on the caller's thread.

    Ctrl-C ends the caller's wait, and the call finishes unobserved. The user's code never runs inside the library:
    the interpreter's exit kills daemon threads, and killing one there would abort the process.
    """

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def run_on_caller(self, work: Callable[[], None]) -> bool:
        """For a callback: runs `work` on the caller's thread. False means that the caller has stopped waiting."""
        self._requests.put(work)
        answer = self._answers.get()
        if not answer:
            self._answers.put(False)
        return answer

    def run(self, attempt: Callable[[], int]) -> bool:
        """As `call`."""
        outcome: list[bool | Exception] = []

        def work() -> None:
            try:
                status = attempt()
                outcome.append(status == abi.OK if status in _RESULTS else last_error(status))
            except Exception as error:
                outcome.append(error)
            self._requests.put(None)

        follow_level()
        try:
            threading.Thread(target=work, name="stoker-call", daemon=True).start()
            while request := self._next_request():
                request()
                self._answers.put(True)
        finally:
            self._answers.put(False)
        flush_log()
        if isinstance(result := outcome.pop(), Exception):
            raise result
        return result

    def count(self, attempt: Callable[[ctypes.c_size_t], int]) -> int:
        """As `run`, for a call whose output is a count."""
        count = ctypes.c_size_t()
        self.run(lambda: attempt(count))
        return count.value

    def _next_request(self) -> Callable[[], None] | None:
        while True:
            try:
                return self._requests.get(timeout=SLICE_MS / 1000)
            except queue.Empty:
                flush_log()


def encode(text: Text | None) -> bytes | None:
    """Text or a path as C takes it."""
    if text is None:
        return None
    plain = os.fspath(text)
    encoded = str.encode(plain, errors="surrogateescape") if isinstance(plain, str) else bytes(memoryview(plain))
    if b"\0" in encoded:
        # The text is not repeated, since it may hold a password.
        raise ArgumentError(
            f"a name or path has a NUL character at byte {encoded.index(0)}, where C would cut it short"
        )
    return encoded


def as_path(text: Text) -> Path:
    """Imports pathlib, which is slow to import, only when it is needed."""
    from pathlib import Path

    return Path(os.fsdecode(text))


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="surrogateescape")


def bounded(name: str, value: int, bits: int = 63) -> int:
    """Refuses a number that ctypes would silently wrap around."""
    if not 0 <= value < 1 << bits:
        raise ArgumentError(f"{name} must be from 0 to {(1 << bits) - 1}, not {value}")
    return value


def limit_of(seconds: float | None) -> int:
    """A limit as the library takes it. None is its default, and infinity is no limit."""
    return 0 if seconds is None else milliseconds(seconds) or 1


def string_list(member: str, count_member: str, items: Sequence[Text]) -> dict[str, Any]:
    """The two members of a struct that hold a list of strings."""
    if isinstance(items, str | bytes):
        raise TypeError(f"{member} is a list of words, not one string")
    return {member: (ctypes.c_char_p * len(items))(*map(encode, items)), count_member: len(items)}


def sized(kind: type[S], **fields: object) -> S:
    """A struct that starts with `struct_size`."""
    return kind(ctypes.sizeof(kind), **fields)


def fields(struct: ctypes.Structure) -> dict[str, Any]:
    """A struct of numbers and text, as a dictionary."""
    values = {field[0]: getattr(struct, field[0]) for field in struct._fields_ if field[0] != "struct_size"}
    return {name: decode(value) if isinstance(value, bytes) else value for name, value in values.items()}
