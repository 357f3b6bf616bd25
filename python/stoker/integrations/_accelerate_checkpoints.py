"""Gives each rank's loader its own file in Accelerate's `save_state`.

Accelerate has every rank write to one file. Our state differs between ranks, since it has the workers' generators.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ._accelerate import is_adapted, stateful_loader_of
from ._hooks import find_function, intercept

_SHARED = ["optimizers", "schedulers", "dataloaders", "process_index"]
_USES = ["dataset", "enumerate"]
# Accelerate numbers its files by a loader's position, so one that it should skip needs a placeholder.
_SKIPPED = SimpleNamespace(dataset=None)


def adapt(module: ModuleType) -> None:
    if not is_adapted():
        return
    save = find_function(module, "save_accelerator_state", ["output_dir", "model_states", *_SHARED], _USES)
    load = find_function(module, "load_accelerator_state", ["input_dir", "models", *_SHARED], _USES)
    intercept(save, _save)
    intercept(load, _load)


def _own_files(call: inspect.BoundArguments) -> Iterator[tuple[int, Any, Path]]:
    """The position, adapter and file of each of our stateful loaders. The first rank keeps Accelerate's file."""
    rank = call.arguments["process_index"]
    call.arguments["dataloaders"] = adapters = list(call.arguments["dataloaders"])
    for position, adapter in enumerate(adapters):
        if rank and stateful_loader_of(adapter) is not None:
            yield position, adapter, Path(call.args[0], f"dl_state_dict_{position}_rank_{rank}.bin")


def _save(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **keywords)
    for position, adapter, file in _own_files(call):
        sys.modules["torch"].save(adapter.state_dict(), file)
        call.arguments["dataloaders"][position] = _SKIPPED
    return original(*call.args, **call.kwargs)


def _load(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **keywords)
    options = {"weights_only": True} | (call.arguments.get("load_kwargs") or {})
    for position, adapter, file in _own_files(call):
        # If only the first rank saved, the others start from its state.
        if file.exists():
            adapter.load_state_dict(sys.modules["torch"].load(file, **options))
            call.arguments["dataloaders"][position] = _SKIPPED
    return original(*call.args, **call.kwargs)
