"""A queue's owner, and what all of its handles share."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from . import _abi as abi
from ._calls import BackgroundCall, bounded, call, decode, encode, fields, milliseconds, sized, wait
from ._errors import ArgumentError
from ._handle import Handle


@dataclass(frozen=True)
class QueueState:
    """A queue at one moment. `size` counts the batches that are committed and not yet delivered."""

    size: int
    capacity: int
    column_count: int
    producers: int
    closed: bool


def _state(state: abi.queue_state_t) -> QueueState:
    return QueueState(**fields(state) | {"closed": bool(state.closed)})


class QueueHandle(Handle):
    """A queue's owner or one of its endpoints."""

    name: str
    device: str

    def _read_name(self) -> None:
        name, device = ctypes.c_char_p(), ctypes.c_char_p()
        call(abi.queue_name, self._handle, name, device)
        self.name, self.device = decode(name.value), decode(device.value)

    def _open(self, name: str, device: str | None, role: int, timeout: float | None) -> None:
        wait(lambda ms: abi.queue_open(encode(device), encode(name), role, ms, self._handle), timeout)
        self._read_name()

    def state(self) -> QueueState:
        state = sized(abi.queue_state_t)
        call(abi.queue_get_state, self._handle, state)
        return _state(state)


class Queue(QueueHandle):
    """A ring of `capacity` slots, each with columns of `column_bytes` bytes, whose batches arrive on `device`.

    The columns numbered in `host_columns` stay on the host. Other processes can produce for a `shared` queue. With
    `redo`, the number of a producer that dies goes to the next `reserve`. A process that holds a slot for more than
    `stall_timeout` seconds is named in a warning, and with `kill_stalled` killed. Closing shuts the queue down.
    """

    _extra_flags = 0

    def __init__(
        self,
        column_bytes: Sequence[int],
        *,
        device: str | None = None,
        name: str | None = None,
        capacity: int = 4,
        host_columns: Collection[int] = (),
        shared: bool = False,
        redo: bool = False,
        stall_timeout: float | None = None,
        kill_stalled: bool = False,
    ) -> None:
        count = len(column_bytes)
        if unknown := set(host_columns) - set(range(count)):
            raise ArgumentError(f"host_columns has {min(unknown)}, but the queue has {count} columns")
        options = sized(
            abi.queue_options_t,
            device=encode(device),
            name=encode(name),
            column_bytes=(ctypes.c_size_t * count)(*(bounded("a column's size", size) for size in column_bytes)),
            column_count=count,
            column_flags=(ctypes.c_uint32 * count)(*(abi.COLUMN_HOST * (i in host_columns) for i in range(count))),
            capacity=bounded("capacity", capacity),
            flags=abi.QUEUE_SHARED * shared | abi.QUEUE_REDO * redo | abi.QUEUE_KILL_STALLED * kill_stalled,
            stall_timeout_ms=milliseconds(stall_timeout),
        )
        options.flags |= self._extra_flags
        call(abi.queue_create, options, self._handle)
        self._read_name()

    @staticmethod
    def find(name: str, *, device: str | None = None, timeout: float | None = None) -> QueueState | None:
        """The state of the queue of this name, in this process or shared by another, or None if there is none."""
        state = sized(abi.queue_state_t)
        found = BackgroundCall().run(lambda: abi.queue_find(encode(device), encode(name), milliseconds(timeout), state))
        return _state(state) if found else None

    def reset(self, sequence: int = 0) -> None:
        """Discards every batch that has not been delivered, and continues at `sequence`. A failed queue opens again."""
        call(abi.queue_reset, self._handle, bounded("sequence", sequence))

    def shutdown(self, timeout: float | None = None) -> None:
        """Closes the queue to producers, and waits for them to close. The consumer can still drain it."""
        wait(lambda ms: abi.queue_shutdown(self._handle, ms), timeout)
