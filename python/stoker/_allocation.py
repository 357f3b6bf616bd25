"""The owner of a buffer's memory, which also tracks the raw CUDA streams that were named to its arrays' `__dlpack__`.

When the memory is released, the pool records an event on each of those streams, as PyTorch does after `record_stream`.
No event can be recorded on a stream that is capturing a graph, so the release is then deferred until the capture ends.
"""

from __future__ import annotations

import functools
import os
import queue
import sys
import threading
import time

from . import _abi as abi
from ._calls import wait
from ._handle import Handle
from ._streams import Stream

_POLL_SECONDS = 0.005


class Allocation(Handle):
    """Owns a buffer's handle, for the `Buffer` and for every array or capsule that views its memory."""

    # The module's globals may be gone when the last objects die at exit.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        # The pool may use a wrapped stream only while its handle is open. Without one, it waits for the whole device.
        self._importers: dict[int, Stream] = {}

    def used_on(self, raw: int | None) -> None:
        """Orders a raw stream after the buffer's own, and keeps the memory from reuse until its work has ended."""
        if raw is not None:
            importer = Stream.wrap(self._stream.device, raw)
            wait(lambda ms: abi.buffer_use(importer._handle, self._handle, ms), None)
            self._importers[raw] = importer

    def __del__(self) -> None:
        if self._importers and not self._is_finalizing() and _any_is_capturing(self._importers):
            buffer = Handle()
            buffer._handle.value, self._handle.value = self.handle, 0
            _deferred_releases(os.getpid()).add(buffer, self._importers)
        self.close()


def _any_is_capturing(streams: dict[int, Stream]) -> bool:
    return any(abi.stream_sync(stream._handle, 0) == abi.E_STATE for stream in streams.values())


class _DeferredReleases:
    """Buffers that wait for a capture to end, and the thread that polls for that."""

    def __init__(self) -> None:
        self._buffers: dict[Handle, dict[int, Stream]] = {}
        self._lock = threading.Lock()
        # `add` runs in finalizers, where a `SimpleQueue` is safe and a lock could deadlock.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def add(self, buffer: Handle, importers: dict[int, Stream]) -> None:
        self._buffers[buffer] = importers
        self._wakeups.put(None)
        if self._thread is None:
            self._thread = threading.Thread(target=self._poll, name="stoker-deferred", daemon=True)
            self._thread.start()

    def release_ready(self) -> None:
        with self._lock:
            for buffer in self._buffers.copy():
                if not _any_is_capturing(self._buffers[buffer]):
                    buffer.close()
                    del self._buffers[buffer]

    def _poll(self) -> None:
        while True:
            self._wakeups.get()
            while self._buffers:
                time.sleep(_POLL_SECONDS)
                self.release_ready()


@functools.cache
def _deferred_releases(_pid: int) -> _DeferredReleases:
    return _DeferredReleases()


def release_deferred() -> None:
    """Releases now the buffers whose captures have ended. Their streams are not used afterwards."""
    _deferred_releases(os.getpid()).release_ready()
