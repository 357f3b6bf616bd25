"""Gradients packed into a few buffers, for a collective library."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator

from . import _abi as abi
from . import _dtypes
from ._arrays import Array, view
from ._calls import bounded, wait
from ._channel import Channel, Tensor, new_tensors
from ._handle import Handle, handle_of
from ._streams import Stream


class Buckets(Handle):
    """Copies of some tensors, end to end in buffers of one dtype each, of at most `max_bytes` and `max_count` tensors.

    Overwrite each buffer, as an all-reduce does, and then `unpack` them.
    """

    def __init__(
        self, channel: Channel, tensors: Iterable[Tensor], *, max_bytes: int | None = None, max_count: int | None = None
    ) -> None:
        packed, count = list(tensors), ctypes.c_size_t()
        if others := [each for each in packed if not isinstance(each, Tensor)]:
            raise TypeError(f"buckets hold stoker.Tensor, not {type(others[0]).__name__}")
        handles = (ctypes.c_uint64 * len(packed))(*(tensor._handle for tensor in packed))
        limits = bounded("max_bytes", max_bytes or 0), bounded("max_count", max_count or 0)
        # Arrays keep this alive, so that closing the buckets frees no memory that one of them shows.
        self._owner = Handle()
        channel._call_with_timeout(
            abi.buckets_pack, channel._handle, handles, len(packed), *limits, self._owner._handle, count
        )
        self._handle.value = self._owner.handle
        self.channel, self.device = channel, packed[0].device if packed else channel.device
        self._count, self._tensor_count = count.value, len(packed)

    def close(self) -> None:
        self._handle.value = 0
        self.__dict__.pop("_owner", None)

    def __len__(self) -> int:
        return self._count

    def array(self, index: int, stream: Stream | None = None, *, timeout: float | None = None) -> Array:
        """One bucket, as a vector on its device that can be written. With a `stream`, that waits, not the caller."""
        found = abi.array_t()
        wait(lambda ms: abi.buckets_data(self._handle, bounded("index", index), handle_of(stream), ms, found), timeout)
        dtype = _dtypes.BY_NUMBER[found.dtype]
        return Array(view(found.data, (found.shape[0],), dtype.storage, self._owner), dtype, self.device)

    def __iter__(self) -> Iterator[Array]:
        return map(self.array, range(self._count))

    def unpack(self, stream: Stream | None = None) -> tuple[Tensor, ...]:
        """The tensors as the buckets hold them once the work queued on `stream` has ended. Write no more after it."""
        with new_tensors(self.channel, self._tensor_count) as (handles, tensors):
            self.channel._call_with_timeout(abi.buckets_unpack, self._handle, handle_of(stream), handles, len(tensors))
        return tensors
