"""What Lightning's training loop knows about a loader when it saves a checkpoint, and does not pass on.

It ends an epoch without reading to the iterator's end, and may expect a new epoch after it resumes. If a loader has no
length, it has also taken a batch that it has not trained on. Both are read from the loop, which is among the callers of
`state_dict`. If its private attributes are not as expected, the state is what any other caller would get.
"""

from __future__ import annotations

import inspect
import math
from typing import Any, NamedTuple


class LoopPosition(NamedTuple):
    is_epoch_over: bool
    reenters_epoch: bool
    """Whether it will resume in the epoch that is over, and only then make an iterator for the next."""
    has_unused_batch: bool


def _fit_loop() -> Any:
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").endswith(
            ("lightning.pytorch.loops.fit_loop", "lightning.loops.fit_loop")
        ):
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def position_of(loader: Any) -> LoopPosition | None:
    """None unless Lightning's `Trainer` is the caller, and trains on this loader."""
    try:
        loop = _fit_loop()
        combined = loop._combined_loader
        if not any(each is loader for each in combined.flattened):
            return None
        progress = loop.epoch_loop.batch_progress
        is_over, is_in_step = bool(progress.is_last_batch), progress.total.completed < progress.total.processed
        return LoopPosition(is_over, is_over and not is_in_step, bool(getattr(loop._data_fetcher, "batches", ())))
    except (AttributeError, TypeError):
        return None


def is_restarting() -> bool:
    """Whether Lightning's `Trainer` is the caller, and is still in the epoch of the checkpoint that it loaded."""
    return bool(getattr(_fit_loop(), "restarting", False))


def reads_ahead() -> bool:
    """Whether Lightning's `Trainer` is the caller, and does not know how long its epochs are."""
    return math.inf in (getattr(getattr(_fit_loop(), "_combined_loader", None), "limits", None) or ())


def combined_with(loader: Any) -> list[Any]:
    """The loaders that Lightning's `Trainer` reads together with this one, if it is the caller."""
    return list(getattr(getattr(_fit_loop(), "_combined_loader", None), "flattened", ()))
