"""Stoker keeps an accelerator fed: with batches, with compiled kernels, and with operators.

Timeouts are in seconds, and None waits for ever. Every object is a context manager, and ends with its last reference.
Only the names in each module's `__all__` are public.
"""

import importlib
from typing import TYPE_CHECKING

from . import _abi, devices, dtypes, flags, integrations, onnx, ops, platform, profile
from ._arrays import Array
from ._buckets import Buckets
from ._cache import Cache, CacheItem, CacheWinner
from ._channel import Channel, Tape, Tensor
from ._compile import Kernel, Module, Source
from ._consumer import Batch, Consumer
from ._errors import (
    ArgumentError,
    Closed,
    CompileError,
    DeviceError,
    Error,
    ExistsError,
    ForkedError,
    HandleError,
    IoError,
    LimitError,
    NotFoundError,
    OutOfMemoryError,
    PeerError,
    StateError,
    Timeout,
    UnavailableError,
    UnsupportedError,
)
from ._group import Group, GroupServer
from ._handle import Handle
from ._log import flush_log
from ._memory import Buffer, Pool, to_device, to_host
from ._op import BackwardGraph, Op
from ._producer import Producer, Slot
from ._queue import Queue, QueueState
from ._registration import Registration
from ._scope import Scope, checkpoint_names
from ._streams import Event, Stream
from ._timed import Runner, TimedCall, TimedResult
from ._tune import Tuned, tune
from ._workers import Counter, Watch, WatchFailure, prepare_worker

if TYPE_CHECKING:
    from ._loader.loader import Loader
    from ._loader.worker_info import WorkerInfo, get_worker_info
else:
    # The loader needs multiprocessing, which is slow to import.
    _LATE = {"Loader": "loader", "WorkerInfo": "worker_info", "get_worker_info": "worker_info"}

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"._loader.{_LATE[name]}", __name__), name)
        return globals()[name]


__version__ = f"{_abi.version() // 10000}.{_abi.version() // 100 % 100}.{_abi.version() % 100}"

__all__ = [
    "ArgumentError",
    "Array",
    "BackwardGraph",
    "Batch",
    "Buckets",
    "Buffer",
    "Cache",
    "CacheItem",
    "CacheWinner",
    "Channel",
    "Closed",
    "CompileError",
    "Consumer",
    "Counter",
    "DeviceError",
    "Error",
    "Event",
    "ExistsError",
    "ForkedError",
    "Group",
    "GroupServer",
    "Handle",
    "HandleError",
    "IoError",
    "Kernel",
    "LimitError",
    "Loader",
    "Module",
    "NotFoundError",
    "Op",
    "OutOfMemoryError",
    "PeerError",
    "Pool",
    "Producer",
    "Queue",
    "QueueState",
    "Registration",
    "Runner",
    "Scope",
    "Slot",
    "Source",
    "StateError",
    "Stream",
    "Tape",
    "Tensor",
    "TimedCall",
    "TimedResult",
    "Timeout",
    "Tuned",
    "UnavailableError",
    "UnsupportedError",
    "Watch",
    "WatchFailure",
    "WorkerInfo",
    "checkpoint_names",
    "devices",
    "dtypes",
    "flags",
    "flush_log",
    "get_worker_info",
    "integrations",
    "onnx",
    "ops",
    "platform",
    "prepare_worker",
    "profile",
    "to_device",
    "to_host",
    "tune",
]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    if isinstance(_public := globals().get(_name), type):
        _public.__module__ = __name__

# `dir` and completion then leave out what a module has only imported.
for _names in (globals(), *map(vars, (devices, dtypes, flags, integrations, onnx, ops, platform, profile))):
    _names["__dir__"] = _names["__all__"].copy
