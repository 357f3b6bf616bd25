"""Helpers for `Handle`, the base of every object of the library."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from . import _abi as abi
from ._calls import call, decode
from ._errors import HandleError
from ._native import Handle as Handle


class ForkCopy(Handle):
    """Keeps `owner` alive, and gives each forked child a copy of its memory, which the child would not inherit."""

    def __init__(self, address: int | None, size: int, owner: object) -> None:
        self._owner = owner
        call(abi.copy_on_fork, address, size, self._handle)


def read_text(get: Callable[[ctypes.c_char_p, ctypes.c_uint64], object]) -> str:
    """The result of a call whose outputs are text and the hold that keeps it."""
    text, hold = ctypes.c_char_p(), Handle()
    get(text, hold._handle)
    return decode(text.value)


def handle_of(optional: Handle | None) -> int:
    """The handle for an optional argument, or 0 for None. A closed object raises, since its handle is 0 too."""
    if optional is not None and not optional.handle:
        raise HandleError(f"the {type(optional).__name__} has been closed")
    return 0 if optional is None else optional.handle
