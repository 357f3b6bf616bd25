"""The endpoint that fills a queue's slots."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import Any

from . import _abi as abi
from . import _dtypes
from ._arrays import HOST, HostArray, byte_count, c_array, to_shape, to_user_array, view
from ._calls import bounded, call, check, encode, wait
from ._errors import Error, HandleError, LimitError, StateError
from ._handle import ForkCopy
from ._queue import QueueHandle


class Producer(QueueHandle):
    """Waits for the queue of this name, in this process or shared by another. One thread at a time may use it."""

    _closing = False
    _slot: weakref.ref[Slot] | None = None
    _writing: weakref.ref[_SlotInUse] | None = None

    def __init__(self, name: str, *, device: str | None = None, timeout: float | None = None) -> None:
        self._open(name, device, abi.QUEUE_PRODUCER, timeout)

    @functools.cached_property
    def _needs_fork_copy(self) -> bool:
        """Whether its slots are shared or pinned memory, which a forked child does not inherit."""
        return self.device != HOST or bool(self.describe()["shared"])

    def push(self, *columns: Any, last: bool = False, timeout: float | None = None) -> None:
        """Copies a batch into the next slot. A column is bytes, text, or an array that has DLPack."""
        sources = [HostArray(column) for column in columns]
        arrays = (abi.array_t * len(sources))(*(c_array(each.address, each.shape, each.dtype) for each in sources))
        wait(lambda ms: abi.queue_push(self._handle, arrays, len(arrays), abi.BATCH_LAST * last, ms), timeout)

    def reserve(self, sequence: int | None = None, *, timeout: float | None = None) -> Slot:
        """Takes the next sequence number, or the one given, with its slot to fill in place."""
        self._refuse_if_writing("reserve another")
        columns, number = type(self._columns)(), ctypes.c_uint64(bounded("sequence", sequence or 0))
        reserve = abi.queue_reserve if sequence is None else abi.queue_reserve_at
        wait(lambda ms: reserve(self._handle, columns, len(columns), ms, number), timeout)
        slot = Slot.__new__(Slot)
        slot._begin(self, columns, number.value)
        self._slot = weakref.ref(slot)
        return slot

    def fail(self, message: str) -> None:
        """Ends the queue here. The consumer gets the earlier batches, and then a `PeerError` with this message."""
        self._slot = None
        call(abi.queue_fail, self._handle, encode(message.replace("\0", "\\0")))

    def close(self) -> None:
        """Closes this endpoint, once no array of a reserved slot is left. The queue stays open for the others."""
        self._closing = True
        if not (self._writing and self._writing()):
            super().close()

    def _refuse_if_writing(self, action: str) -> None:
        if self._writing and self._writing():
            raise StateError(
                f'queue "{self.name}": an array of the reserved slot is still alive, and would show or spoil other '
                f"batches; `del` it before you {action}"
            )


class _SlotInUse:
    """Lives as long as any array of a reserved slot, and keeps the producer open until then."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    def __del__(self) -> None:
        if self._producer._closing:
            QueueHandle.close(self._producer)


class Slot:
    """A reservation. A `with` block commits it, or if the block raises fails the queue with that exception."""

    def __init__(self) -> None:
        raise TypeError("a stoker.Slot comes from a Producer's reserve")

    def _begin(self, producer: Producer, columns: ctypes.Array[abi.array_t], sequence: int) -> None:
        self._producer, self._columns, self._filled = producer, columns, type(columns)()
        self.sequence = sequence
        self.last = False
        """Set it if this batch ends an epoch."""

    def array(self, column: int, shape: Sequence[int], dtype: Any) -> Any:
        """Says what a column holds, and gives it to be filled. It must be gone by the commit."""
        producer, memory, kind = self._producer, self._columns[column], _dtypes.parse(dtype)
        extents = to_shape(shape)
        if (size := byte_count(extents, kind)) > memory.size:
            raise LimitError(f'queue "{producer.name}": column {column} needs {size} bytes, but has {memory.size}')
        # First, so that another thread's `close` either sees it or is seen.
        writing = (producer._writing and producer._writing()) or _SlotInUse(producer)
        producer._writing = weakref.ref(writing)
        self._check_reserved()
        self._filled[column] = c_array(None, extents, kind)
        owner = ForkCopy(memory.data, size, writing) if producer._needs_fork_copy else writing
        return to_user_array(view(memory.data, extents, kind.storage, owner), kind)

    def commit(self) -> None:
        """Publishes the batch. A column that `array` was not asked for is empty."""
        self._publish(0)

    def skip(self) -> None:
        """Says that this number carries no batch."""
        self._publish(abi.BATCH_SKIP)

    def _is_reserved(self) -> bool:
        return self._producer._slot is not None and self._producer._slot() is self

    def _check_reserved(self) -> None:
        if self._producer._closing:
            raise HandleError(f'queue "{self._producer.name}": the producer has been closed')
        if not self._is_reserved():
            raise StateError(f'queue "{self._producer.name}": sequence {self.sequence} is no longer reserved')

    def _publish(self, flags: int) -> None:
        producer = self._producer
        self._check_reserved()
        producer._refuse_if_writing("commit")
        producer._slot = None
        flags |= abi.BATCH_LAST * self.last
        status = abi.queue_commit(producer._handle, self._filled, len(self._filled), flags)
        if status < 0:
            producer._slot = weakref.ref(self)
        check(status)

    def __enter__(self) -> Slot:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not self._is_reserved():
            return
        if error is None:
            self.commit()
        else:
            with contextlib.suppress(Error):
                self._producer.fail(f"{type(error).__name__}: {error}")
