"""Keeps Python's memory alive while the library reads it.

The library says that it has finished on any of its threads, perhaps during the interpreter's exit, where no Python may
run. So what it calls is C code that only marks the loan, and a Python thread ends marked loans later.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes

from ._dlpack import VERSION, Managed

# `time` overwrites the eight bytes at its argument, which are the version's. It serves as callback and as deleter.
MARK = ctypes.cast(ctypes.CDLL(None).time, ctypes.c_void_p)


class Loan:
    """Holds the owner of some memory, from before the call that lends it."""

    __slots__ = ("managed", "owner")

    def __init__(self, owner: object) -> None:
        self.owner, self.managed = owner, Managed(VERSION, deleter=MARK)
        _open.add(self)

    def cancel(self) -> None:
        """The library did not take it."""
        _open.discard(self)

    def watch(self) -> None:
        """Its tensor has gone, so the mark may come at any time."""
        _watched.appendleft(self)
        end_marked(_CHECKS)


# Each new loan pays for this many checks, which keeps up with those that end.
_CHECKS = 8
_watched: collections.deque[Loan] = collections.deque()
# Not even the interpreter's exit may free these.
_open: set[Loan] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_open))


def end_marked(most: int | None = None) -> None:
    """Lets go of the memory that the library has finished with."""
    if not _watched:
        return
    with contextlib.suppress(IndexError):  # Another thread took the rest.
        for _ in range(min(len(_watched), most or len(_watched))):
            loan = _watched.popleft()
            if loan.managed.version == VERSION:
                _watched.append(loan)
            else:
                _open.discard(loan)
