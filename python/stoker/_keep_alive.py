"""Keeps Python objects alive while the library reads their memory.

The library calls a release callback on any of its threads, perhaps during the interpreter's exit, where no Python may
run. So the callback is a C function that only sets a flag, and Python threads poll the flags later.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes

from ._dlpack import VERSION, Managed

# The release callback and DLPack deleter. C's `time` overwrites the eight bytes at its argument, which are the
# `version` of a `Managed`. So a version that has changed means that the library has released the memory.
MARK_RELEASED = ctypes.cast(ctypes.CDLL(None).time, ctypes.c_void_p)


class KeepAlive:
    """A reference to the owner of some memory. Create it before the call that gives the library the address."""

    __slots__ = ("managed", "owner")

    def __init__(self, owner: object) -> None:
        self.owner, self.managed = owner, Managed(VERSION, deleter=MARK_RELEASED)
        _alive.add(self)

    def cancel(self) -> None:
        """Drops the reference, after a call that did not take the memory."""
        _alive.discard(self)

    def poll_for_release(self) -> None:
        """Called when the tensor has been closed, after which the library may release the memory at any time."""
        awaiting_release.appendleft(self)
        drop_released(_POLLS_PER_CLOSE)


# Polling a few for each tensor that is closed keeps up with the releases, at a constant cost.
_POLLS_PER_CLOSE = 8
awaiting_release: collections.deque[KeepAlive] = collections.deque()
# Not even the interpreter's exit may free these.
_alive: set[KeepAlive] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_alive))


def drop_released(max_polls: int | None = None) -> None:
    """Drops the references to the memory that the library has released."""
    if not awaiting_release:
        return
    with contextlib.suppress(IndexError):  # Another thread took the rest.
        for _ in range(min(len(awaiting_release), max_polls or len(awaiting_release))):
            keep_alive = awaiting_release.popleft()
            if keep_alive.managed.version == VERSION:
                awaiting_release.append(keep_alive)
            else:
                _alive.discard(keep_alive)
