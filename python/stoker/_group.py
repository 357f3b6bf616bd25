"""How the ranks of a job find each other, and exchange a few bytes."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

from . import _abi as abi
from ._arrays import HostArray
from ._calls import bounded, call, encode, sized, wait
from ._errors import ArgumentError, Error
from ._handle import Handle


class GroupServer(Handle):
    """An embedded server, which runs until it is closed. Any address but loopback needs a token.

    `port` is the one that it listens on.
    """

    def __init__(
        self,
        address: str | None = None,
        port: int = 0,
        *,
        token: str | None = None,
        max_message_bytes: int | None = None,
        max_stored_bytes: int | None = None,
        max_connections: int | None = None,
    ) -> None:
        options = sized(
            abi.group_server_options_t,
            address=encode(address),
            port=bounded("port", port, 16),
            token=encode(token),
            max_message_bytes=bounded("max_message_bytes", max_message_bytes or 0),
            max_stored_bytes=bounded("max_stored_bytes", max_stored_bytes or 0),
            max_connections=bounded("max_connections", max_connections or 0, 32),
        )
        chosen = ctypes.c_uint32()
        call(abi.group_serve, options, self._handle, chosen)
        self.port = chosen.value


class Group(Handle):
    """One member of a group, which starts to look for the others at once. `join` waits for them.

    `server` is an embedded server's `HOST:PORT`, or a Redis URL. What is not given comes from `STOKER_GROUP_SERVER`
    and the launcher's `MASTER_ADDR`, `MASTER_PORT`, `WORLD_SIZE` and `RANK`.

    `close`, `leave` and the end of a `with` block leave the group. A block that raises fails it for every member, and
    so does a member that is dropped without any of the three.

    A `Timeout` names the ranks that are missing. After one, or Ctrl-C, the same call resumes the same wait.
    """

    rank: int
    """This and the next two are set by `join`."""
    size: int
    root: int

    # The module's globals may be gone when the last objects die at exit.
    _fail = abi.group_fail

    def __init__(
        self,
        name: str = "",
        *,
        server: str | None = None,
        size: int | None = None,
        rank: int | None = None,
        root: bool = False,
        token: str | None = None,
    ) -> None:
        if size == 0:
            raise ArgumentError("a group's size is 1 or more, or None for WORLD_SIZE")
        options = sized(
            abi.group_options_t,
            name=encode(name),
            server=encode(server),
            token=encode(token),
            size=bounded("size", size or 0),
            rank=bounded("rank", rank or 0, 32),
            flags=abi.GROUP_ASK_RANK * (rank is not None) | abi.GROUP_ROOT * bool(root),
        )
        call(abi.group_open, options, self._handle)

    def join(self, timeout: float | None = None) -> Group:
        """Waits until every member has come, and returns the group."""
        rank, size, root = ctypes.c_uint32(), ctypes.c_size_t(), ctypes.c_uint32()
        wait(lambda ms: abi.group_join(self._handle, ms, rank, size, root), timeout)
        self.rank, self.size, self.root = rank.value, size.value, root.value
        return self

    def set(self, key: str, value: Any, *, timeout: float | None = None) -> None:
        """Gives a key its value, for good: bytes, text, or the bytes of an array."""
        host = HostArray(value)
        wait(lambda ms: abi.group_set(self._handle, encode(key), host.address, host.size, ms), timeout)

    def get(self, key: str, *, timeout: float | None = None) -> bytes:
        """Waits for a key to have a value."""
        return _receive(lambda ms, *outputs: abi.group_get(self._handle, encode(key), ms, *outputs), timeout)

    def barrier(self, timeout: float | None = None) -> None:
        """Waits until every member has made this call."""
        wait(lambda ms: abi.group_barrier(self._handle, ms), timeout)

    def broadcast(self, value: Any = None, *, timeout: float | None = None) -> bytes:
        """A barrier that gives every member the root's value."""
        host = HostArray(b"" if value is None else value)
        return _receive(
            lambda ms, *outputs: abi.group_broadcast(self._handle, host.address, host.size, ms, *outputs), timeout
        )

    def leave(self, timeout: float | None = None) -> None:
        """Leaves, and waits until the others have. The process that runs the server calls this before it ends."""
        wait(lambda ms: abi.group_leave(self._handle, ms), timeout)

    def fail(self, message: str) -> None:
        """Makes every member's calls raise a `PeerError` with this message."""
        call(abi.group_fail, self._handle, message.replace("\0", "\\0").encode(errors="backslashreplace"))

    def __exit__(self, *exception: object) -> None:
        error = exception[1]
        succeeded = isinstance(error, SystemExit) and error.code in (None, 0)
        if not (error is None or succeeded or isinstance(error, GeneratorExit)):
            with contextlib.suppress(Error):
                self.fail(f"{type(error).__name__}: {error}")
        self.close()

    def __del__(self) -> None:
        # A return cannot be told from `sys.exit(1)` here, which drops a function's variables before Python finalizes.
        if self._handle.value:
            type(self)._fail(self._handle, b"it ended, or dropped its Group, without close() or leave()")
        self.close()


def _receive(attempt: Callable[[int, object, object], int], timeout: float | None) -> bytes:
    value, hold = abi.array_t(), Handle()
    wait(lambda ms: attempt(ms, value, hold._handle), timeout)
    return ctypes.string_at(value.data, value.size)
