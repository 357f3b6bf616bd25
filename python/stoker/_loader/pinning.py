"""`pin_memory=True`.

Batches are copied to PyTorch's pinned memory, which PyTorch does not reuse while an upload from it is queued. A pinned
slot would not be safe, since the loader cannot tell when such an upload ends.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .upload import relaxed_capture_mode


class Pinner:
    def __init__(self, torch: Any) -> None:
        self._torch, self._index = torch, torch.cuda.current_device()

    @contextlib.contextmanager
    def thread_scope(self) -> Iterator[None]:
        """Sets up the pinning thread as PyTorch sets up its own: with one core, and the training loop's GPU."""
        self._torch.set_num_threads(1)
        self._torch.cuda.set_device(self._index)
        with relaxed_capture_mode():
            yield

    def pin(self, batch: Any) -> Any:
        return self._torch.utils.data._utils.pin_memory.pin_memory(batch)
