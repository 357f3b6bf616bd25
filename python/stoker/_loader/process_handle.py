"""A worker process as the user's process sees it: the process, its socket and its ring."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing.connection
import os
import pickle
import signal
import socket
from typing import Any

from .._native import CommandWriter, RingReader
from . import process_worker
from .packing import ArraySpec, Structure, unpack
from .protocol import BATCH, RESIZE, SHRINK, STARTED, BeginEpoch, receive_descriptor, send_descriptor
from .ring import Ring, RingCache
from .upload import Uploaded, Uploader
from .worker_handle import Raised, WorkerHandle, rebuild_error


class ProcessHandle(WorkerHandle):
    _ring: Ring | None = None
    _last_header, _reply = b"", tuple[Any, ...]()

    def _start(self) -> None:
        self._ring_cache = self._settings.rings.setdefault(self.number, RingCache())
        self._sizer = self._ring_cache.sizer
        (self._command_socket, commands), (self._ring_socket, rings) = socket.socketpair(), socket.socketpair()
        # With the user's `socket.setdefaulttimeout`, Python would poll before a non-blocking call.
        self._command_socket.setblocking(False)
        self._writer, self._has_unsent, self._has_resized, collects = CommandWriter(), False, False, gc.isenabled()
        with commands, rings:
            arguments, name = (self._arguments, os.getpid(), collects, commands, rings), f"stoker-worker-{self.number}"
            self.process = self._settings.context.Process(
                target=process_worker.main, args=arguments, name=name, daemon=True
            )
            # The worker turns it on again, after it has frozen the objects that it inherits.
            gc.disable()
            try:
                self.process.start()
            except BaseException:
                self.request_stop()
                raise
            finally:
                if collects:
                    gc.enable()

    def begin(self, begin: BeginEpoch) -> None:
        super().begin(begin)
        if not self._ring:
            self._open_ring(self._ring_socket)

    def _open_ring(self, ring_socket: socket.socket) -> None:
        settings = self._settings
        # A loop still has its last batch while it asks for the next. With one worker, both are in this ring.
        capacity = settings.prefetch + (2 if settings.workers == 1 else 1)
        self._ring = self._ring_cache.open(capacity, settings.device)
        with ring_socket, contextlib.suppress(ConnectionError):
            send_descriptor(ring_socket, self._ring.descriptor())

    def _encode(self, command: int, argument: Any) -> bytes:
        return pickle.dumps((command, argument), pickle.HIGHEST_PROTOCOL)

    @staticmethod
    def decode(message: bytes) -> Any:
        return pickle.loads(message)

    def _send_locked(self, *messages: bytes) -> None:
        """Bytes that do not fit the socket are sent later."""
        self._has_unsent = self._writer.send(self._command_socket.fileno(), messages)

    def _wait_for_reply(self, milliseconds: int) -> bool:
        if self._has_unsent:
            self._send()
        assert self._ring
        return self._ring.reader.wait(min(milliseconds, 1) if self._has_unsent else milliseconds)

    def _next_reply(self) -> tuple[Any, ...] | None:
        ring = self._ring
        assert ring
        header = ring.reader.header()
        # Most batches are laid out as the last one was.
        if header != self._last_header:
            self._last_header, self._reply = header, pickle.loads(header)
        reply = self._reply
        if reply[0] == RESIZE:
            self._sizer.grow(reply[1:])
            self._close_ring()
            # Free the old ring before the new one is allocated.
            del ring
            self._has_resized = True
            self._open_ring(socket.socket(fileno=receive_descriptor(self._command_socket)))
            return None
        if reply[0] != BATCH:
            ring.reader.pop()
        return reply

    def _take_batch(self, reply: tuple[Any, ...]) -> Any:
        assert self._ring
        reader, specs, structure = self._ring.reader, reply[1], reply[2]
        if self._sizer.may_shrink and self._sizer.shrinks_after(reader.sizes()):
            self._send(self._encode(SHRINK, None))
        if self._settings.uploader:
            return self._upload(self._settings.uploader, reader, specs, structure)
        batch = unpack(self._torch, reader.take(specs), specs, structure)
        return self._pin(batch) if self._settings.pinner else batch

    @staticmethod
    def _upload(uploader: Uploader, reader: RingReader, specs: list[ArraySpec], structure: Structure) -> Any:
        try:
            return Uploaded(uploader.from_slot(reader.peek(specs), specs), structure)
        except Exception as error:
            # The traceback would keep views of the slot alive.
            return Raised(error.with_traceback(None))
        finally:
            reader.pop()

    def _error_of(self, reply: tuple[Any, ...]) -> BaseException:
        return rebuild_error(_unpickle_if_possible(reply[1]), reply[2], _unpickle_if_possible(reply[3]))

    def _has_started(self) -> bool:
        try:
            return self._has_resized or self._command_socket.recv(1, socket.MSG_PEEK) == STARTED
        except (BlockingIOError, ConnectionError):
            return False

    def _label(self) -> str:
        return f"loader worker {self.number} (process {self.process.pid})"

    def _describe_end(self) -> str:
        self.process.join(1)
        exit_code = self.process.exitcode
        if exit_code is None:
            return "ended"
        if exit_code >= 0:
            return f"exited with code {exit_code}"
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"

    def has_ended(self, timeout: float = 0) -> bool:
        # A host that ignores SIGCHLD never learns an exit code, and a grandchild may keep the sentinel open.
        process = self.process
        if process.exitcode is not None or multiprocessing.connection.wait([process.sentinel], timeout):
            return True
        try:
            os.kill(process.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False

    def _close_ring(self) -> None:
        if ring := self._ring:
            self._ring = None
            ring.close()

    def request_stop(self) -> None:
        for connection in (self._ring_socket, self._command_socket):
            # Closing is not enough: workers that were forked later have this descriptor too.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def reap(self, grace: float) -> None:
        if not self.has_ended(grace):
            self.process.kill()
        self.process.join(1)
        # A pinned ring is kept for reuse if its worker exited cleanly.
        if self._ring and self._settings.uploader and self.process.exitcode == 0 and not self._seems_dead:
            self._ring_cache.keep(self._ring)
            self._ring = None
        self._close_ring()


def _unpickle_if_possible(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return None
