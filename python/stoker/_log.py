"""Sends the library's messages to `logging`.

They wait in the library until a Python thread polls for them. A thread of the library's that ran Python could be
killed there by the interpreter's exit, or wait for the GIL with a driver's lock held.
"""

from __future__ import annotations

import atexit
import collections
import ctypes
import logging
import os
from typing import Any

from . import _abi as abi

_BACKLOG = 4096
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)

_logger = logging.getLogger("stoker")
_level = None if "STOKER_LOG" in os.environ else logging.WARNING
_received: collections.deque[tuple[bytes, int, bytes, int, bytes]] = collections.deque()


def _receive(_user: int | None, pointer: Any) -> None:
    record = pointer.contents
    _received.append((record.target, record.level, record.file, record.line, record.message))


def follow_level() -> None:
    """Gives the library the level of the logger `stoker`, unless `STOKER_LOG` has set one."""
    global _level
    if _level is not None and _level != (wanted := _logger.getEffectiveLevel()):
        _level = wanted
        abi.log_set_level(sum(level < wanted for level in _LEVELS[:-1]), None)


def flush_log() -> None:
    """Hands the library's waiting messages to `logging`. Every other call does this too, except an `apply`."""
    dropped = ctypes.c_uint64()
    abi.log_poll(None, dropped)
    while _received:
        try:
            target, level, file, line, message = _received.popleft()
        except IndexError:  # Another thread took it.
            break
        logger = logging.getLogger(target.decode().replace("::", "."))
        if logger.isEnabledFor(_LEVELS[level]):
            logger.handle(
                logger.makeRecord(logger.name, _LEVELS[level], file.decode(), line, message.decode(), (), None)
            )
    if dropped.value:
        _logger.warning("dropped %d messages: more than %d came between two calls", dropped.value, _BACKLOG)


def _leave() -> None:
    """Later messages go to standard error, since there may be no interpreter left to call."""
    flush_log()
    abi.log_set_handler(None, None)
    abi.log_set_polling(0)


_handler = abi.log_fn(_receive)
abi.log_set_polling(_BACKLOG)
abi.log_set_handler(_handler, None)
atexit.register(_leave)
os.register_at_fork(after_in_child=_received.clear)
