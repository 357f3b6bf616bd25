"""One worker as the user's process sees it: the process, its ring, and the tasks that it owes."""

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
from .._arrays import HOST, NumpyArray, present
from .._calls import SLICE_MS, check
from .._dtypes import BY_NUMBER
from .._errors import PeerError, Timeout
from .._log import flush_log
from . import datapipes, worker
from .packing import Frame, Spec, unpack
from .pinning import Pinner
from .protocol import BATCH, BEGIN, BUILD, EXHAUSTED, RESIZE, SHRINK, STARTED, Begin, decode, encode
from .recipe import Recipe
from .ring import Ring, RingSource
from .upload import Uploaded, Uploader

_MAX_DEATHS = 3
# An array up to this size is copied out: that is as fast as lending it, and keeping labels then keeps no slot.
_SMALL = 16 << 10

_START_HINT = (
    "; see what it printed. Unless workers are forked, the script must use the loader under"
    ' `if __name__ == "__main__":`, and define its dataset outside that block'
)

_logger = logging.getLogger("stoker.loader")

EXHAUSTION = object()
"""In place of a batch: this worker's part of an iterable dataset has ended."""
IGNORED = object()
"""In place of a batch: the worker will not answer this task, as its part of the pass has ended."""
PENDING = object()
"""In place of a batch: it is still to come."""


class DeathError(Exception):
    """The worker has died, and all that it committed has been accepted."""


class Raised(NamedTuple):
    """In place of a batch: the exception that building it raised."""

    error: BaseException


class Settings(NamedTuple):
    recipe: Recipe
    workers: int
    prefetch: int
    device: str
    context: Any
    rings: dict[int, RingSource]
    """By the worker's number. The loader keeps them between epochs."""
    uploader: Uploader | None
    pinner: Pinner | None


class Lane:
    """`has_reply` and `accept` may be called on another thread, beside `order` but beside no other method."""

    def __init__(self, settings: Settings, number: int, base_seed: int, shared_seed: int | None) -> None:
        self._settings, self._number = settings, number
        self._torch, self._rings = settings.recipe.torch(), settings.rings.setdefault(number, RingSource())
        self._sizing, self._sending = self._rings.sizing, threading.Lock()
        rank = datapipes.rank()
        self._arguments = worker.Start(
            settings.recipe, number, settings.workers, base_seed, shared_seed, rank, os.getpid(), gc.isenabled()
        )
        self._owed: collections.deque[bytes] = collections.deque()
        """The orders of the tasks that have not been answered."""
        self._ring: Ring | None = None
        self._deaths_on_task, self._is_passing = 0, False
        # After a death only the oldest task is sent, so that another death is known to be on that one.
        self._holds_back = False
        self._last_note, self._reply = b"", tuple[Any, ...]()
        self._start()

    def _start(self) -> None:
        (self._channel, orders), (self._ring_channel, rings) = socket.socketpair(), socket.socketpair()
        # With the user's `socket.setdefaulttimeout`, Python would wait before a call that is not to wait.
        self._channel.setblocking(False)
        self._unsent, self._seems_dead = bytearray(), False
        with orders, rings:
            arguments, name = (self._arguments, orders, rings), f"stoker-worker-{self._number}"
            self.process = self._settings.context.Process(target=worker.main, args=arguments, name=name, daemon=True)
            collects = gc.isenabled()
            # The worker turns it on again, once it has set the garbage that it inherits aside.
            gc.disable()
            try:
                self.process.start()
            except BaseException:
                self.dismiss()
                raise
            finally:
                if collects:
                    gc.enable()

    def begin(self, begin: Begin) -> None:
        """Starts a pass. No answer of the last may be outstanding."""
        if self._settings.recipe.iterable and self._ring and self.has_ended():
            self.restart()
        if not self._ring:
            self._open_ring()
        self._owed.clear()
        self._begin, self._is_passing, self._holds_back = begin, True, False
        self._send(encode((BEGIN, begin)))

    def _open_ring(self) -> None:
        settings = self._settings
        # A loop still has its last batch while it asks for the next. With one worker, both are in this ring.
        capacity = settings.prefetch + (2 if settings.workers == 1 else 1)
        self._ring = self._rings.open(capacity, settings.device)
        with contextlib.suppress(ConnectionError):
            self._ring_channel.sendall(encode(self._ring.address), socket.MSG_NOSIGNAL)

    def order(self, task: Any) -> None:
        message = encode((BUILD, task))
        with self._sending:
            self._owed.append(message)
            if not self._holds_back:
                self._send_locked(message)

    def _send(self, message: bytes) -> None:
        with self._sending:
            self._send_locked(message)

    def _send_locked(self, message: bytes) -> None:
        """It never waits, since the worker may be busy with a batch for long. What does not fit is sent later."""
        self._unsent += message
        try:
            del self._unsent[: self._channel.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()

    def has_reply(self) -> bool:
        """Waits briefly for `accept` to have something. An exception from here loses nothing."""
        if not self._is_passing:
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
            raise DeathError
        # It may have committed a batch just before it died, so there is one more look.
        self._seems_dead = self.has_ended()
        return False

    def await_reply(self, timeout: float) -> None:
        """Returns when `accept` has something. A `timeout` of 0 is none."""
        deadline = None
        while not self.has_reply():
            deadline = deadline or time.monotonic() + timeout - SLICE_MS / 1000
            if timeout and not self._seems_dead and time.monotonic() >= deadline:
                raise self.timed_out(timeout)

    def timed_out(self, timeout: float) -> Timeout:
        return Timeout(f"{self._who()} gave no batch within the loader's timeout of {timeout} seconds")

    def accept(self) -> Any:
        """The batch, `Uploaded`, `Raised`, `EXHAUSTION`, `IGNORED` or `PENDING`."""
        if not self._is_passing:
            return IGNORED
        ring = self._ring
        assert ring
        room, payload = ring.slots[ring.note.data]
        note = bytes(room[: ring.note.size])
        # Most batches are laid out as the last one was.
        if note != self._last_note:
            self._last_note, self._reply = note, pickle.loads(note)
        reply = self._reply
        if reply[0] == RESIZE:
            self._sizing.grow(reply[1:])
            self.retire()
            # Its memory goes before the next one's comes.
            del ring
            self._open_ring()
            return PENDING
        self._deaths_on_task = 0
        self._owed.popleft()
        if self._holds_back:
            with self._sending:
                self._holds_back = False
                self._send_locked(b"".join(self._owed))
        if reply[0] == BATCH:
            if self._sizing.may_shrink and self._sizing.shrinks_after((len(note), ring.payload.size)):
                self._send(encode((SHRINK, None)))
            if self._settings.uploader:
                return self._upload(self._settings.uploader, ring, payload, *reply[1:])
            batch = unpack(self._torch, self._arrays(ring, payload, reply[1]), reply[1], reply[2])
            return _pin(self._settings.pinner, batch) if self._settings.pinner else batch
        ring.pop()
        self._is_passing = reply[0] != EXHAUSTED
        return Raised(_rebuild_error(*reply[1:])) if self._is_passing else EXHAUSTION

    @staticmethod
    def _upload(uploader: Uploader, ring: Ring, payload: NumpyArray, specs: list[Spec], frame: Frame) -> Any:
        try:
            return Uploaded(uploader.from_slot(payload, specs), frame)
        except Exception as error:
            # Its frames view the slot.
            return Raised(error.with_traceback(None))
        finally:
            ring.pop()

    def _arrays(self, ring: Ring, payload: NumpyArray, specs: list[Spec]) -> list[Any]:
        arrays, lent = [], {}
        for offset, size, shape, number, _ in specs:
            dtype = BY_NUMBER[number]
            if size <= _SMALL:
                arrays.append(present(np.ndarray(shape, dtype.storage, payload, offset).copy(), dtype))
            else:
                lent[len(arrays)] = offset, shape, dtype
                arrays.append(None)
        if not lent:
            ring.pop()
            return arrays
        lease = ring.consumer._take_mapped()
        parts = [(ring.payload.data + offset, shape, dtype, HOST) for offset, shape, dtype in lent.values()]
        for index, array in zip(lent, ring.consumer._arrays(lease, parts), strict=True):
            arrays[index] = array
        return arrays

    def replace(self) -> None:
        """After the worker's death, has another redo what it owed. Raises if that cannot be done."""
        self.process.join(1)
        started = self._has_started()
        story = f"{self._who()} {_fate(self.process.exitcode)}{'' if started else ' while starting'}"
        self._deaths_on_task += 1
        if not started and (self._settings.recipe.iterable or self._deaths_on_task >= _MAX_DEATHS):
            raise PeerError(story + _START_HINT)
        if self._settings.recipe.iterable:
            raise PeerError(f"{story}, and no other can take its place in an iterable dataset")
        if self._deaths_on_task >= _MAX_DEATHS:
            task = decode(self._owed[0])[1]
            raise PeerError(f"{story}, the last of {_MAX_DEATHS} to die on the samples {task!r:.200}")
        _logger.warning("%s; another takes its place and redoes its batches", story)
        owed = list(self._owed)
        self.restart()
        self.begin(self._begin)
        self._owed.extend(owed)
        self._holds_back = True
        self._send(owed[0])

    def _has_started(self) -> bool:
        try:
            return self._channel.recv(1, socket.MSG_PEEK) == STARTED
        except (BlockingIOError, ConnectionError):
            return False

    def restart(self) -> None:
        """Puts a new worker in this one's place. It answers nothing until a pass begins."""
        self.dismiss()
        self.bury(0)
        self.retire()
        self._is_passing = False
        # With its predecessor's seed it would repeat the same random numbers.
        self._arguments = self._arguments._replace(base_seed=self._arguments.base_seed + self._settings.workers)
        self._start()

    def _who(self) -> str:
        return f"loader worker {self._number} (process {self.process.pid})"

    def has_ended(self, timeout: float = 0) -> bool:
        # A host that ignores SIGCHLD never learns an exit code, and a grandchild may keep the sentinel open.
        return self.process.exitcode is not None or bool(
            multiprocessing.connection.wait([self.process.sentinel], timeout)
        )

    def retire(self) -> None:
        if ring := self._ring:
            self._ring = None
            ring.close()

    def give_ring_back(self) -> None:
        """After the worker's end. Only one that ended in good order has left its ring fit for another."""
        if self._ring and self._settings.uploader and self.process.exitcode == 0 and not self._seems_dead:
            self._rings.keep(self._ring)
            self._ring = None
        self.retire()

    def dismiss(self) -> None:
        """Tells the worker to end after the batch that it is on."""
        for channel in (self._ring_channel, self._channel):
            # Closing is not enough: workers that were forked later have this descriptor too.
            with contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)
            channel.close()

    def bury(self, grace: float) -> None:
        if not self.has_ended(grace):
            self.process.kill()
        self.process.join(1)


def _pin(pinner: Pinner, batch: Any) -> Any:
    try:
        return pinner.pin(batch)
    except Exception as error:
        return Raised(error)


def _fate(exit_code: int | None) -> str:
    if exit_code is None:
        return "ended"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"


class _Verbatim(str):
    """`KeyError` shows the `repr` of its message, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


def _rebuild_error(pickled_type: bytes, story: str, pickled_error: bytes) -> BaseException:
    fallback = RuntimeError(story)
    # A StopIteration would end the user's loop as if the epoch were complete.
    with contextlib.suppress(Exception):
        error: BaseException = pickle.loads(pickled_type)(_Verbatim(story))
        if story in str(error) and not isinstance(error, StopIteration):
            return error
    with contextlib.suppress(Exception):
        error = pickle.loads(pickled_error)
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            error.__cause__ = fallback
            return error
    return fallback
