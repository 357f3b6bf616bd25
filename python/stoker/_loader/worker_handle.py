"""One worker as the user's process sees it: the process, its ring, and its outstanding tasks."""

from __future__ import annotations

import collections
import contextlib
import gc
import logging
import multiprocessing.connection
import os
import pickle
import signal
import socket
import threading
import time
from typing import Any, NamedTuple

import numpy as np

from .. import _abi as abi
from .._arrays import HOST, NumpyArray, to_user_array
from .._calls import SLICE_MS, check
from .._dtypes import BY_NUMBER
from .._errors import PeerError, Timeout
from .._log import flush_log
from . import datapipes, worker
from .batch_builder import BatchBuilder
from .packing import ArraySpec, Structure, unpack
from .pinning import Pinner
from .protocol import BATCH, BEGIN, BUILD, EXHAUSTED, RESIZE, SHRINK, STARTED, BeginEpoch, decode, encode
from .ring import Ring, RingCache
from .upload import Uploaded, Uploader

_MAX_DEATHS = 3
# An array up to this size is copied out: that is as fast as a view, and labels that are kept then hold no slot.
_MAX_COPIED_BYTES = 16 << 10

_START_HINT = (
    "; see what it printed. Unless workers are forked, the script must use the loader under"
    ' `if __name__ == "__main__":`, and define its dataset outside that block'
)

_logger = logging.getLogger("stoker.loader")

END_OF_SHARD = object()
"""Sentinel result: this worker's part of an iterable dataset has ended."""
IGNORED = object()
"""Sentinel result: the worker will not answer this task, because its part of the dataset has ended."""
PENDING = object()
"""Sentinel result: the reply was not a batch, and the batch is still to come."""


class WorkerDiedError(Exception):
    """The worker has died, and all that it committed has been accepted."""


class Raised(NamedTuple):
    """The result of a task that raised an exception."""

    error: BaseException


class PoolSettings(NamedTuple):
    """What all of a pool's workers share."""

    builder: BatchBuilder
    workers: int
    prefetch: int
    device: str
    context: Any
    rings: dict[int, RingCache]
    """By the worker's number. The loader keeps them between epochs."""
    uploader: Uploader | None
    pinner: Pinner | None


class WorkerHandle:
    """The prefetcher's thread may call `has_reply` and `accept`. Only `send_task` may run concurrently with those."""

    def __init__(self, settings: PoolSettings, number: int, base_seed: int, shared_seed: int | None) -> None:
        self._settings, self._number = settings, number
        self._torch, self._ring_cache = settings.builder.torch(), settings.rings.setdefault(number, RingCache())
        self._sizer, self._send_lock = self._ring_cache.sizer, threading.Lock()
        rank = datapipes.rank()
        self._arguments = worker.WorkerArguments(
            settings.builder, number, settings.workers, base_seed, shared_seed, rank, os.getpid(), gc.isenabled()
        )
        self._outstanding: collections.deque[bytes] = collections.deque()
        """The encoded commands of the tasks that have not been answered."""
        self._ring: Ring | None = None
        self._deaths_on_task, self._is_in_epoch = 0, False
        # After a death only the oldest task is sent, so that another death can be blamed on that task.
        self._sends_oldest_only = False
        self._last_header, self._reply = b"", tuple[Any, ...]()
        self._start()

    def _start(self) -> None:
        (self._command_socket, commands), (self._ring_socket, rings) = socket.socketpair(), socket.socketpair()
        # With the user's `socket.setdefaulttimeout`, Python would poll before a non-blocking call.
        self._command_socket.setblocking(False)
        self._unsent, self._seems_dead = bytearray(), False
        with commands, rings:
            arguments, name = (self._arguments, commands, rings), f"stoker-worker-{self._number}"
            self.process = self._settings.context.Process(target=worker.main, args=arguments, name=name, daemon=True)
            collects = gc.isenabled()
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
        """Starts an epoch. The last epoch must have no outstanding task."""
        if self._settings.builder.iterable and self._ring and self.has_ended():
            self.restart()
        if not self._ring:
            self._open_ring()
        self._outstanding.clear()
        self._begin, self._is_in_epoch, self._sends_oldest_only = begin, True, False
        self._send(encode((BEGIN, begin)))

    def _open_ring(self) -> None:
        settings = self._settings
        # A loop still has its last batch while it asks for the next. With one worker, both are in this ring.
        capacity = settings.prefetch + (2 if settings.workers == 1 else 1)
        self._ring = self._ring_cache.open(capacity, settings.device)
        with contextlib.suppress(ConnectionError):
            self._ring_socket.sendall(encode(self._ring.address), socket.MSG_NOSIGNAL)

    def send_task(self, task: Any) -> None:
        message = encode((BUILD, task))
        with self._send_lock:
            self._outstanding.append(message)
            if not self._sends_oldest_only:
                self._send_locked(message)

    def _send(self, message: bytes) -> None:
        with self._send_lock:
            self._send_locked(message)

    def _send_locked(self, message: bytes) -> None:
        """Never blocks, since the worker may be busy for long. Bytes that do not fit the socket are sent later."""
        self._unsent += message
        try:
            del self._unsent[: self._command_socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()

    def has_reply(self) -> bool:
        """Waits briefly for a reply, and returns whether `accept` can be called. An exception loses no reply."""
        if not self._is_in_epoch:
            return True
        if self._unsent:
            self._send(b"")
        assert self._ring
        consumer, milliseconds = self._ring.consumer, 1 if self._unsent or self._seems_dead else SLICE_MS
        status = abi.queue_front(consumer._handle, consumer._columns, 2, milliseconds, None)
        if status == abi.OK:
            return True
        if status not in (abi.TIMEOUT, abi.E_PEER):
            check(status)
        flush_log()
        if self._seems_dead or status == abi.E_PEER:
            raise WorkerDiedError
        # The worker may have committed a batch just before it died, so the ring is checked once more.
        self._seems_dead = self.has_ended()
        return False

    def await_reply(self, timeout: float) -> None:
        """Returns when `accept` can be called. A `timeout` of 0 waits for ever."""
        deadline = None
        while not self.has_reply():
            deadline = deadline or time.monotonic() + timeout - SLICE_MS / 1000
            if timeout and not self._seems_dead and time.monotonic() >= deadline:
                raise self.timed_out(timeout)

    def timed_out(self, timeout: float) -> Timeout:
        return Timeout(f"{self._label()} gave no batch within the loader's timeout of {timeout} seconds")

    def accept(self) -> Any:
        """Takes one reply. Returns the batch, `Uploaded`, `Raised`, `END_OF_SHARD`, `IGNORED` or `PENDING`."""
        if not self._is_in_epoch:
            return IGNORED
        ring = self._ring
        assert ring
        header_column, payload = ring.slots[ring.header.data]
        header = bytes(header_column[: ring.header.size])
        # Most batches are laid out as the last one was.
        if header != self._last_header:
            self._last_header, self._reply = header, pickle.loads(header)
        reply = self._reply
        if reply[0] == RESIZE:
            self._sizer.grow(reply[1:])
            self.close_ring()
            # Free the old ring before the new one is allocated.
            del ring
            self._open_ring()
            return PENDING
        self._deaths_on_task = 0
        self._outstanding.popleft()
        if self._sends_oldest_only:
            with self._send_lock:
                self._sends_oldest_only = False
                self._send_locked(b"".join(self._outstanding))
        if reply[0] == BATCH:
            if self._sizer.may_shrink and self._sizer.shrinks_after((len(header), ring.payload.size)):
                self._send(encode((SHRINK, None)))
            if self._settings.uploader:
                return self._upload(self._settings.uploader, ring, payload, *reply[1:])
            batch = unpack(self._torch, self._arrays(ring, payload, reply[1]), reply[1], reply[2])
            return _pin(self._settings.pinner, batch) if self._settings.pinner else batch
        ring.pop()
        self._is_in_epoch = reply[0] != EXHAUSTED
        return Raised(_rebuild_error(*reply[1:])) if self._is_in_epoch else END_OF_SHARD

    @staticmethod
    def _upload(
        uploader: Uploader, ring: Ring, payload: NumpyArray, specs: list[ArraySpec], structure: Structure
    ) -> Any:
        try:
            return Uploaded(uploader.from_slot(payload, specs), structure)
        except Exception as error:
            # The traceback would keep views of the slot alive.
            return Raised(error.with_traceback(None))
        finally:
            ring.pop()

    def _arrays(self, ring: Ring, payload: NumpyArray, specs: list[ArraySpec]) -> list[Any]:
        arrays, viewed = [], {}
        for offset, size, shape, number, _ in specs:
            dtype = BY_NUMBER[number]
            if size <= _MAX_COPIED_BYTES:
                arrays.append(to_user_array(np.ndarray(shape, dtype.storage, payload, offset).copy(), dtype))
            else:
                viewed[len(arrays)] = offset, shape, dtype
                arrays.append(None)
        if not viewed:
            ring.pop()
            return arrays
        lease = ring.consumer._take_mapped()
        parts = [(ring.payload.data + offset, shape, dtype, HOST) for offset, shape, dtype in viewed.values()]
        for index, array in zip(viewed, ring.consumer._arrays(lease, parts), strict=True):
            arrays[index] = array
        return arrays

    def replace(self) -> None:
        """Replaces a dead worker, and sends the new one the outstanding tasks. Raises if they cannot be redone."""
        self.process.join(1)
        started = self._has_started()
        report = f"{self._label()} {_describe_exit(self.process.exitcode)}{'' if started else ' while starting'}"
        self._deaths_on_task += 1
        if not started and (self._settings.builder.iterable or self._deaths_on_task >= _MAX_DEATHS):
            raise PeerError(report + _START_HINT)
        if self._settings.builder.iterable:
            raise PeerError(f"{report}, and no other can take its place in an iterable dataset")
        if self._deaths_on_task >= _MAX_DEATHS:
            task = decode(self._outstanding[0])[1]
            raise PeerError(f"{report}, the last of {_MAX_DEATHS} to die on the samples {task!r:.200}")
        _logger.warning("%s; another takes its place and redoes its batches", report)
        outstanding = list(self._outstanding)
        self.restart()
        self.begin(self._begin)
        self._outstanding.extend(outstanding)
        self._sends_oldest_only = True
        self._send(outstanding[0])

    def _has_started(self) -> bool:
        try:
            return self._command_socket.recv(1, socket.MSG_PEEK) == STARTED
        except (BlockingIOError, ConnectionError):
            return False

    def restart(self) -> None:
        """Ends the worker and starts a new one, which answers nothing until an epoch begins."""
        self.request_stop()
        self.reap(0)
        self.close_ring()
        self._is_in_epoch = False
        # With the old seed, the new worker would repeat the same random numbers.
        self._arguments = self._arguments._replace(base_seed=self._arguments.base_seed + self._settings.workers)
        self._start()

    def _label(self) -> str:
        return f"loader worker {self._number} (process {self.process.pid})"

    def has_ended(self, timeout: float = 0) -> bool:
        # A host that ignores SIGCHLD never learns an exit code, and a grandchild may keep the sentinel open.
        return self.process.exitcode is not None or bool(
            multiprocessing.connection.wait([self.process.sentinel], timeout)
        )

    def close_ring(self) -> None:
        if ring := self._ring:
            self._ring = None
            ring.close()

    def recycle_ring(self) -> None:
        """Called after the worker has ended. A pinned ring is kept for reuse if its worker exited cleanly."""
        if self._ring and self._settings.uploader and self.process.exitcode == 0 and not self._seems_dead:
            self._ring_cache.keep(self._ring)
            self._ring = None
        self.close_ring()

    def request_stop(self) -> None:
        """Tells the worker to exit after its current batch."""
        for connection in (self._ring_socket, self._command_socket):
            # Closing is not enough: workers that were forked later have this descriptor too.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def reap(self, grace: float) -> None:
        if not self.has_ended(grace):
            self.process.kill()
        self.process.join(1)


def _pin(pinner: Pinner, batch: Any) -> Any:
    try:
        return pinner.pin(batch)
    except Exception as error:
        return Raised(error)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "ended"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"


class _Verbatim(str):
    """`KeyError` shows the `repr` of its message, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


def _rebuild_error(pickled_type: bytes, report: str, pickled_error: bytes) -> BaseException:
    fallback = RuntimeError(report)
    # A StopIteration would end the user's loop as if the epoch were complete.
    with contextlib.suppress(Exception):
        error: BaseException = pickle.loads(pickled_type)(_Verbatim(report))
        if report in str(error) and not isinstance(error, StopIteration):
            return error
    with contextlib.suppress(Exception):
        error = pickle.loads(pickled_error)
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            error.__cause__ = fallback
            return error
    return fallback
