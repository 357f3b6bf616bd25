"""Sends the library's messages to `logging`.

Messages wait in the library until a Python thread polls for them. A thread of the library's that ran Python could be
killed there by the interpreter's exit, or wait for the GIL with a driver's lock held.
"""

from __future__ import annotations

import atexit
import collections
import ctypes
import logging
import os
import sys
import threading
from types import FrameType
from typing import Any, NamedTuple

from . import _abi as abi
from ._native import connect_log
from ._native import flush_log as flush_log

_BACKLOG = 16384
# A handler whose every call of Stoker logs would never end, so replies to replies are dropped beyond this depth.
_MAX_DEPTH = 3
# How often one flush goes back for the messages that came meanwhile. The rest wait for the next.
_MAX_ROUNDS = 8
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)

_logger = logging.getLogger("stoker")


class _Message(NamedTuple):
    target: bytes
    level: int
    file: bytes
    line: int
    text: bytes
    depth: int


class _Delivery:
    """One thread's run of the handlers."""

    def __init__(self) -> None:
        self.thread, self.depth = threading.get_native_id(), 0


_received: collections.deque[_Message] = collections.deque()
_dropped: collections.deque[int] = collections.deque()
# It has at most one item. Unlike a lock's `acquire`, `setdefault` leaves Ctrl-C no moment at which to lose the owner.
_running: dict[None, _Delivery] = {}


def _receive(_user: int | None, pointer: Any) -> None:
    record, delivery = pointer.contents, _running.get(None)
    depth = delivery.depth + 1 if delivery and delivery.thread == record.thread else 0
    if depth <= _MAX_DEPTH and len(_received) < 4 * _BACKLOG:
        _received.append(_Message(record.target, record.level, record.file, record.line, record.message, depth))
    elif depth <= _MAX_DEPTH + 1:
        _dropped.append(1)


def _set_level(wanted: int) -> None:
    abi.log_set_level(sum(level < wanted for level in _LEVELS[:-1]), None)


def _poll() -> None:
    dropped = ctypes.c_uint64()
    abi.log_poll(None, dropped)
    if dropped.value:
        _dropped.append(dropped.value)


def _is_in_a_handler() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not logging.Handler.handle.__code__:
        frame = frame.f_back
    return frame is not None


def _deliver(delivery: _Delivery) -> None:
    for _ in range(_MAX_ROUNDS):
        for _ in range(len(_received)):
            if _running.get(None) is not delivery:  # A handler has forked, or the interpreter is exiting.
                return
            target, level, file, line, text, delivery.depth = _received.popleft()
            logger = logging.getLogger(target.decode().replace("::", "."))
            if logger.isEnabledFor(_LEVELS[level]):
                logger.handle(
                    logger.makeRecord(logger.name, _LEVELS[level], file.decode(), line, text.decode(), (), None)
                )
                _poll()
    if dropped := sum(_dropped.popleft() for _ in range(len(_dropped))):
        # What a handler logs about this notice must not cause another.
        delivery.depth = _MAX_DEPTH + 1
        _logger.warning("dropped %d messages: too many were waiting, or a handler kept answering its own", dropped)
        _poll()


def _deliver_polled(dropped: int) -> bool:
    """The rest of `flush_log`, once it has polled. Returns whether messages are left for a later flush."""
    if dropped:
        _dropped.append(dropped)
    if (_received or _dropped) and not _running and not _is_in_a_handler():
        delivery = _Delivery()
        try:
            if _running.setdefault(None, delivery) is delivery:
                _deliver(delivery)
        finally:
            if _running.get(None) is delivery:
                _running.clear()
    return bool(_received or _dropped)


def _detach_at_exit() -> None:
    """Later messages go to standard error, since there may be no interpreter left to call."""
    # A daemon thread that is in a handler may never come back for the rest.
    _running.clear()
    _poll()
    _deliver_polled(0)
    abi.log_set_handler(None, None)
    abi.log_set_polling(0)


connect_log([] if "STOKER_LOG" in os.environ else [_logger, logging.root], logging.WARNING, _set_level, _deliver_polled)
_handler = abi.log_fn(_receive)
abi.log_set_polling(_BACKLOG)
abi.log_set_handler(_handler, None)
atexit.register(_detach_at_exit)
for _inherited in (_received, _dropped, _running):
    os.register_at_fork(after_in_child=_inherited.clear)
