"""The base of every object of the library."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from typing import Any, TypeVar

from . import _abi as abi
from ._calls import call, decode
from ._errors import HandleError

H = TypeVar("H", bound="Handle")


class Handle:
    """Owns one handle of the C API, which `close`, the end of a `with` block or the last reference releases."""

    def __new__(cls: type[H], *_arguments: Any, **_keywords: Any) -> H:
        self = super().__new__(cls)
        # The library writes here, so a new handle has an owner before any exception, such as Ctrl-C, can be raised.
        self._handle = ctypes.c_uint64()
        return self

    _handle: ctypes.c_uint64
    # The module's globals may be gone when the last objects die at exit.
    _release = abi.release

    @property
    def handle(self) -> int:
        """The number by which C code in this process can use the object."""
        return self._handle.value

    def describe(self) -> dict[str, Any]:
        """The object's state and statistics."""
        return dict(json.loads(read_text(lambda text, hold: call(abi.describe, self._handle, text, hold))))

    def close(self) -> None:
        """Ends the object. Calling it again does nothing, and arrays that came from the object stay valid."""
        if handle := self._handle.value:
            self._handle.value = 0
            type(self)._release(handle)

    def __del__(self) -> None:
        self.close()

    def __enter__(self: H) -> H:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"a stoker.{type(self).__name__} belongs to its process, and cannot be pickled or copied")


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
