"""Keeps batches readable in a forked child.

A child does not inherit a shared ring, and the parent goes on reusing its slots. So the child gets a private copy of
each batch that is alive, at the address that its arrays point to.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref

from ._handle import Handle

_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)


class Lease(Handle):
    """The hold on a batch's slot."""

    shared_ranges: list[tuple[int, int]]


_leases: weakref.WeakValueDictionary[int, Lease] = weakref.WeakValueDictionary()
# For the fork that is under way. Its lease keeps each range mapped.
_copies: list[tuple[Lease, int, bytes]] = []
_forking = threading.RLock()


def bequeath(lease: Lease, ranges: list[tuple[int, int]]) -> None:
    """Says at which addresses and sizes in a shared ring the arrays of a lease lie."""
    lease.shared_ranges = ranges
    _leases[lease.handle] = lease


def _pages() -> list[tuple[int, int]]:
    return [(at - at % mmap.PAGESIZE, len(data) + at % mmap.PAGESIZE) for _, at, data in _copies]


def _before() -> None:
    _forking.acquire()
    for reference in _leases.valuerefs():
        if lease := reference():
            _copies.extend((lease, at, ctypes.string_at(at, size)) for at, size in lease.shared_ranges if size)
    # Inheriting the pages keeps anything else from being mapped there before the child's turn.
    for start, size in _pages():
        _libc.madvise(start, size, mmap.MADV_DOFORK)


def _in_parent() -> None:
    for start, size in _pages():
        _libc.madvise(start, size, mmap.MADV_DONTFORK)
    _copies.clear()
    _forking.release()


def _in_child() -> None:
    global _forking
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    for start, size in _pages():
        _libc.mmap(start, size, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, 0)
    for _, at, data in _copies:
        ctypes.memmove(at, data, len(data))
    _leases.clear()
    _copies.clear()
    _forking = threading.RLock()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
