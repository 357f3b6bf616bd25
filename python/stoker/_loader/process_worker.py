"""A worker process."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import pickle
import signal
import socket
import sys
from typing import Any

from .. import profile
from .._log import flush_log
from .._workers import prepare_worker
from . import generators, random_state, worker_info
from .batch_writer import BatchWriter
from .collate import stack_in_workers
from .packing import Packer
from .protocol import BATCH, RAISED, SHRINK, STARTED, BeginEpoch, MessageReader, StopWorker
from .worker import Worker, WorkerArguments

# An exception may hold a whole document, and every slot would grow to fit it.
_MAX_ERROR_BYTES = 1 << 20
# glibc's `M_TRIM_THRESHOLD` and `M_MMAP_THRESHOLD`. The second is the most that it allows.
_MALLOC_OPTIONS = {-1: 256 << 20, -3: 32 << 20}


class _ProcessWorker(Worker):
    def __init__(self, start: WorkerArguments) -> None:
        builder, number, torch = start.builder, start.number, start.builder.torch()
        info = worker_info.WorkerInfo(number, start.workers, start.base_seed + number, builder.dataset)
        worker_info.set_for_process(torch, info)
        if torch:
            torch.set_num_threads(1)
            stack_in_workers(torch)
        # A dataset of NumPy's arrays may use PyTorch's generator too.
        torch_if_imported = sys.modules.get("torch")
        random_state.seed_worker(torch_if_imported, start.base_seed, number)
        super().__init__(start, generators.Watcher(torch_if_imported))
        self._collate, self._packer = builder.collator(), Packer(torch, builder.destination)
        self._started: tuple[int, generators.States] = (-1, {})

    def serve_socket(self, reader: MessageReader, writer: BatchWriter) -> None:
        def receive() -> Any:
            while (message := reader.receive())[0] == SHRINK:
                writer.must_resize = True
            return message

        self._writer = writer
        self.serve(receive)

    def _begin(self, begin: BeginEpoch) -> None:
        if begin.epoch == self._started[0]:
            self._set_generators(self._started[1])
            # The parent rewinds its record too, so this is no news.
            self._changes()
        elif begin.restart_point:
            self._set_generators(begin.restart_point[1])
        self._started = begin.epoch, generators.get_globals(sys.modules.get("torch"))
        super()._begin(begin)

    def _reply(self, reply: tuple[Any, ...]) -> None:
        self._writer.send(reply)

    def _send(self, samples: Any) -> None:
        leaves, specs, size, structure = self._packer.pack(self._collate(samples))
        self._writer.send((BATCH, specs, structure, self._update()), leaves, specs, size)

    def _raised(self, error: Exception) -> tuple[Any, ...]:
        report = self._report(error)
        try:
            return RAISED, pickle.dumps(type(error)), report, _pickle_if_possible(error)
        except (pickle.PicklingError, AttributeError):
            return RAISED, pickle.dumps(RuntimeError), report, b""


def _pickle_if_possible(error: Exception) -> bytes:
    try:
        pickled = pickle.dumps(error)
    except Exception:
        return b""
    return pickled if len(pickled) <= _MAX_ERROR_BYTES else b""


def _keep_freed_memory() -> None:
    """glibc would return each batch's samples to the system, and the next batch's would fault on every page."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        f"MALLOC_{name}_" in os.environ for name in ("TRIM_THRESHOLD", "MMAP_THRESHOLD", "TOP_PAD", "MMAP_MAX")
    )
    if not is_tuned and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def main(
    start: WorkerArguments, parent: int, collects_garbage: bool, commands: socket.socket, first_ring: socket.socket
) -> None:
    # Garbage from the parent may hold CUDA objects, whose destructors abort in a forked child.
    gc.freeze()
    if collects_garbage:
        gc.enable()
    # Ctrl-C reaches the whole process group, and the parent handles it. Subprocesses would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    prepare_worker(parent=parent)
    _keep_freed_memory()
    worker, writer = _ProcessWorker(start), None
    with contextlib.suppress(ConnectionError):
        commands.send(STARTED, socket.MSG_NOSIGNAL)
    try:
        writer = BatchWriter(commands, first_ring)
        worker.serve_socket(MessageReader(commands), writer)
    except StopWorker:
        if writer:
            writer.close()
    finally:
        flush_log()
        # A forked worker ends by `os._exit`, which would not save what STOKER_PROFILE asked for.
        if profile.is_on():
            profile.stop()
