"""The persistent cache."""

from __future__ import annotations

import ctypes
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _abi as abi
from . import _native
from ._arrays import HostArray, held_bytes, host_storage
from ._calls import BackgroundCall, Text, as_path, call, decode, encode, milliseconds
from ._errors import PeerError, StateError
from ._handle import Handle, handle_of, read_text

_Name = tuple[int, bytes | None, bytes, int]
"""The first arguments of the calls that name an entry."""

# The hashes of names for which `get_or_compute` has given a value. For these it tries a plain get, which needs no
# thread. Trying that for every name would count each miss twice, and ask a server twice.
_likely_hits: set[int] = set()
_MAX_LIKELY_HITS = 1 << 16


class _Computing(threading.local):
    """The entries being computed up the call stack. The library cannot tell, as each call is on a new thread."""

    names: tuple[_Name, ...] = ()


_computing = _Computing()


@dataclass(frozen=True)
class CacheItem:
    """One entry of a listing."""

    category: str
    key: bytes
    value_size: int


@dataclass(frozen=True)
class CacheWinner:
    """From `put_if_absent`. With `only_local`, the tier that should have decided could not, so others may disagree."""

    value: memoryview
    won: bool
    only_local: bool


class Cache(_native.Cache):
    """Opens the tiers of `spec`, nearest first, as in `"memory;/var/cache/app?max_bytes=2GiB;redis://host/0"`.

    A `Path` names one folder or bundle. Keys and values are bytes, text, or the bytes of an array without its dtype and
    shape. A value comes back as a read-only `memoryview`, without a copy, and stays valid whatever happens to the
    cache. Any thread may use a cache, and so may a forked child.
    """

    def __init__(self, spec: Text | None = None) -> None:
        text = as_path(spec).expanduser().absolute().as_uri() if isinstance(spec, os.PathLike) else spec
        call(abi.cache_open, encode(text), self._handle)
        self._read_tiers()

    def _read_tiers(self) -> None:
        self._spec = read_text(lambda text, hold: call(abi.cache_get_spec, self._handle, text, hold))
        self._set_in_memory(all(tier["type"] == "memory" for tier in Handle.describe(self)["tiers"]))

    @classmethod
    def get_default(cls) -> Cache:
        """The process's default cache, which compiling and tuning use."""
        self = cls.__new__(cls)
        call(abi.cache_get_default, self._handle)
        self._read_tiers()
        return self

    @staticmethod
    def set_default(cache: Cache | None) -> None:
        """Registers the process's default cache. None forgets it."""
        call(abi.cache_set_default, handle_of(cache))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same tiers from any working directory, so a dataset can take it to spawned workers."""
        return Cache, (self._spec,)

    def put_if_absent(self, category: str, key: Any, value: Any) -> CacheWinner:
        """Stores a value unless the key has one. All who share the farthest writable tier get the same winner."""
        return CacheWinner(*self._put_if_absent(category, key, value))

    def get_or_compute(
        self, category: str, key: Any, compute: Callable[[], Any], *, timeout: float | None = None
    ) -> memoryview:
        """As `get`, but on a miss `compute` runs, once among all threads and processes that share the cache.

        The others wait for at most their own `timeout`. If it raises, its caller gets that exception, and they get a
        `PeerError` with its text. If its process dies or is interrupted, one of them takes over.
        """
        data = key if type(key) is bytes else key.encode() if type(key) is str else host_storage(key)[0].tobytes()
        name, total = (self.handle, encode(category), data, len(data)), milliseconds(timeout)
        if name in _computing.names:
            raise StateError(f"computing {key!r} in {category!r} asked for the same key, and would wait for itself")
        if hash(name) in _likely_hits and (found := _native.Cache.get(self, category, data)) is not None:
            return found
        value = self._wait_or_compute(name, compute, total)
        if len(_likely_hits) >= _MAX_LIKELY_HITS:
            _likely_hits.clear()
        _likely_hits.add(hash(name))
        return value

    @staticmethod
    def _wait_or_compute(name: _Name, compute: Callable[[], Any], total: int) -> memoryview:
        background, value, hold = BackgroundCall(), abi.array_t(), Handle()
        results: list[HostArray] = []
        errors: list[Exception] = []

        def on_caller() -> None:
            outer = _computing.names
            _computing.names = (*outer, name)
            try:
                results.append(HostArray(compute()))
            except Exception as error:
                errors.append(error)
                results.append(HostArray(f"{type(error).__name__}: {error}".encode(errors="replace")))
            finally:
                _computing.names = outer

        def on_miss(_user: object, result: int) -> int:
            if not background.run_on_caller(on_caller):
                return abi.CLOSED
            return abi.cache_set_result(result, results[0].address, results[0].size) or abi.E_PEER * bool(errors)

        callback = abi.cache_compute_fn(on_miss)
        try:
            background.run(lambda: abi.cache_get_or_compute(*name, callback, None, total, value, hold._handle))
        except PeerError:
            if not errors:
                raise
        if errors:
            raise errors.pop()
        return held_bytes(value, hold)

    def entries(self, category: str | None = None) -> list[CacheItem]:
        """The entries of a category or of all, sorted."""
        items, count, hold = ctypes.POINTER(abi.cache_item_t)(), ctypes.c_size_t(), Handle()
        BackgroundCall().run(lambda: abi.cache_list(self._handle, encode(category), items, count, hold._handle))
        listed = items[: count.value]
        return [CacheItem(decode(i.category), ctypes.string_at(i.key, i.key_size), i.value_size) for i in listed]

    def clear(self, category: str | None = None) -> int:
        """Removes a category or everything from the writable tiers, and gives the number of entries."""
        return BackgroundCall().count(lambda count: abi.cache_clear(self._handle, encode(category), count))

    def flush(self) -> None:
        """Returns once this process's changes have reached every tier, and those to directories are on the disk.

        It raises while changes wait for a tier that is down, and once for changes that were lost.
        """
        BackgroundCall().run(lambda: abi.cache_flush(self._handle))

    def verify(self, *, repair: bool = False) -> list[dict[str, Any]]:
        """Checks every stored entry, and reports on each tier. With `repair`, those that are damaged are removed."""
        flags, hold, report = abi.CACHE_REPAIR * repair, Handle(), ctypes.c_char_p()
        BackgroundCall().run(lambda: abi.cache_verify(self._handle, flags, report, hold._handle))
        return list(json.loads(decode(report.value)))

    def export_bundle(self, path: Text, category: str | None = None) -> int:
        """Writes a category or everything to one file, and gives the number of entries."""
        return BackgroundCall().count(
            lambda count: abi.cache_export(self._handle, encode(path), encode(category), count)
        )

    def import_bundle(self, path: Text) -> int:
        """Puts every entry of a bundle, code included, and gives their number."""
        return BackgroundCall().count(lambda count: abi.cache_import(self._handle, encode(path), count))


_native.connect_cache(encode)
