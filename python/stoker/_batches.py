"""What `Channel.batches` needs to know about batches and their sources."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


class _BatchSource:
    """An iterable of batches that knows whether it reuses their memory. Any other iterable is assumed to."""

    def _reuses_memory(self) -> bool:
        raise NotImplementedError


def may_reuse_memory(source: object) -> bool:
    """Whether a source may overwrite a batch after it has yielded it."""
    return not isinstance(source, _BatchSource) or source._reuses_memory()


def map_arrays(convert: Callable[[Any], Any], batch: Any) -> Any:
    """Rebuilds nested mappings, lists and tuples, with each numeric array converted."""
    if isinstance(batch, Mapping):
        return {key: map_arrays(convert, value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        parts = [map_arrays(convert, part) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else tuple(parts) if isinstance(batch, tuple) else parts
    if not hasattr(batch, "__dlpack__") or (isinstance(batch, np.ndarray) and batch.dtype.kind in "OSUMm"):
        return batch
    return convert(batch)
