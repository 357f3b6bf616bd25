"""Which worker the calling code runs in."""

from __future__ import annotations

import os
import threading
import types
from dataclasses import dataclass
from typing import Any

_HOOK = "_stoker_get_worker_info"


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed, and the dataset that it reads."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _ThreadInfo(threading.local):
    ours: WorkerInfo | None = None
    theirs: Any = None


_process: WorkerInfo | None = None
_thread = _ThreadInfo()
os.register_at_fork(after_in_child=lambda: vars(_thread).clear())


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, which one it is. With PyTorch, `torch.utils.data.get_worker_info` says the same."""
    return _thread.ours or _process


def set_for_process(torch: Any, info: WorkerInfo) -> None:
    global _process
    _process = info
    if torch:
        theirs = torch.utils.data._utils.worker
        theirs._worker_info = theirs.WorkerInfo(**vars(info))


def set_for_thread(torch: Any, info: WorkerInfo) -> None:
    _thread.ours = info
    if torch:
        _thread.theirs = torch.utils.data._utils.worker.WorkerInfo(**vars(info))


def _call_hook() -> Any:
    """Runs with the globals of PyTorch's module."""
    return globals()["_stoker_get_worker_info"]()


def make_pytorchs_thread_aware(torch: Any) -> None:
    """Makes PyTorch's `get_worker_info` answer for the calling thread. In other threads it answers as before.

    Datasets import that function by name, so its code is replaced, and not the name.
    """
    function = torch.utils.data._utils.worker.get_worker_info
    if (code := function.__code__) is not _call_hook.__code__:
        original = types.FunctionType(code, function.__globals__)
        function.__globals__[_HOOK] = lambda: _thread.theirs or original()
        function.__code__ = _call_hook.__code__
