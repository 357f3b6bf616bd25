"""A worker's end of its ring.

Sending never blocks, so how far ahead a worker reads depends only on the tasks that it was sent. If no slot is free or
large enough, the reply joins a backlog, which a background thread writes to the ring.
"""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import select
import socket
import threading
import traceback
from collections.abc import Sequence
from typing import Any

from .. import _abi as abi
from .._calls import check
from .._handle import Handle
from .._native import RingWriter
from .collate import Leaf, leaf_of
from .packing import ArraySpec
from .protocol import HEADER, PAYLOAD, RESIZE, StopWorker, receive_descriptor, send_descriptor

# How soon the backlog's thread notices `close`.
_SLICE_MS = 10


class BatchWriter:
    def __init__(self, commands: socket.socket, first_ring: socket.socket) -> None:
        self._commands = commands
        # While the backlog is not empty, only its thread may use the ring.
        self._backlog: collections.deque[tuple[bytes, Sequence[Leaf], Sequence[ArraySpec], int]] = collections.deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closing = self.must_resize = False
        self._last_reply, self._last_header = tuple[Any, ...](), b""
        self._open(first_ring)

    def _open(self, ring_socket: socket.socket) -> None:
        with ring_socket:
            self._producer = _open_producer(ring_socket, self._commands)
        self._column_bytes = self._producer.describe()["column_bytes"]
        self._ring = RingWriter(self._producer)

    def send(
        self, reply: tuple[Any, ...], leaves: Sequence[Leaf] = (), specs: Sequence[ArraySpec] = (), size: int = 0
    ) -> None:
        """Sends a reply and its arrays. If writing an array raises, nothing has been sent."""
        # Most batches are laid out as the last one was.
        if reply != self._last_reply:
            self._last_reply, self._last_header = reply, pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
        header = self._last_header
        if not self._backlog and self._fits(header, size) and self._reserve(0):
            self._write(header, leaves, specs, size)
            return
        # The dataset may reuse its samples' memory for the next batch.
        copies = [leaf_of(leaf.storage(), leaf.dtype, leaf.is_tensor) for leaf in leaves]
        with self._lock:
            self._backlog.append((header, copies, specs, size))
            if len(self._backlog) == 1:
                self._thread = threading.Thread(target=self._write_backlog, name="stoker-backlog", daemon=True)
                self._thread.start()

    def _fits(self, header: bytes, size: int) -> bool:
        return (
            size <= self._column_bytes[PAYLOAD] and len(header) <= self._column_bytes[HEADER] and not self.must_resize
        )

    def _reserve(self, milliseconds: int) -> bool:
        if (status := self._ring.reserve(milliseconds)) and status != abi.TIMEOUT:
            _fail(status)
        return not status

    def _write(
        self, header: bytes, leaves: Sequence[Leaf] = (), specs: Sequence[ArraySpec] = (), size: int = 0
    ) -> None:
        if status := self._ring.write(header, leaves, specs, size):
            _fail(status)

    def _write_backlog(self) -> None:
        try:
            while True:
                self._write_blocking(*self._backlog[0])
                with self._lock:
                    self._backlog.popleft()
                    if not self._backlog:
                        return
        except StopWorker:
            pass
        except BaseException:
            # The parent would wait for ever for this reply. Exit, since it does notice a worker's death.
            traceback.print_exc()
            os._exit(1)

    def _write_blocking(self, header: bytes, leaves: Sequence[Leaf], specs: Sequence[ArraySpec], size: int) -> None:
        if not self._fits(header, size):
            self.must_resize = False
            self._await_slot()
            ours, theirs = socket.socketpair()
            with theirs, contextlib.suppress(ConnectionError):
                send_descriptor(self._commands, theirs.fileno())
            self._write(pickle.dumps((RESIZE, len(header), size)))
            self._producer.close()
            self._open(ours)
        self._await_slot()
        self._write(header, leaves, specs, size)

    def _await_slot(self) -> None:
        while not self._reserve(_SLICE_MS):
            if self._is_closing:
                raise StopWorker

    def close(self) -> None:
        """Called after the parent has disconnected. Another worker can then use the ring."""
        self._is_closing = True
        if self._thread:
            self._thread.join()
        self._producer.close()


def _open_producer(ring_socket: socket.socket, commands: socket.socket) -> Handle:
    """Waits for the parent to send a ring, or to disconnect."""
    poller = select.poll()
    poller.register(ring_socket, select.POLLIN)
    poller.register(commands, select.POLLRDHUP)
    if commands.fileno() in dict(poller.poll()):
        raise StopWorker
    try:
        descriptor = receive_descriptor(ring_socket)
    except ConnectionError:
        raise StopWorker from None
    producer = Handle()
    status = abi.queue_open_descriptor(descriptor, producer._handle)
    os.close(descriptor)
    if status:
        _fail(abi.CLOSED if status == abi.E_PEER else status)
    return producer


def _fail(status: int) -> None:
    if status == abi.CLOSED:
        raise StopWorker
    check(status)
