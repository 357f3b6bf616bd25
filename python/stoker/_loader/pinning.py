"""`pin_memory=True`.

A slot cannot stand in for PyTorch's pinned memory, which is not reused while an upload of it is queued.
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
        """For the whole life of a thread that pins. Like PyTorch's, it uses one core and the loop's GPU."""
        self._torch.set_num_threads(1)
        self._torch.cuda.set_device(self._index)
        with relaxed_capture_mode():
            yield

    def pin(self, batch: Any) -> Any:
        return self._torch.utils.data._utils.pin_memory.pin_memory(batch)
