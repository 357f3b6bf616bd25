"""Adapters that put Stoker inside other frameworks. None is active until you call `install`."""

from __future__ import annotations

import functools
import importlib
import warnings
from types import ModuleType

from .._errors import ArgumentError
from . import _hooks, _imports

__all__ = ["install"]

# For each name, the framework's modules, each with the module here whose `adapt` changes it.
_ADAPTERS: dict[str, dict[str, str]] = {
    "accelerate": {
        "accelerate.data_loader": "_accelerate",
        "accelerate.checkpointing": "_accelerate_checkpoints",
        "transformers.trainer": "_transformers",
    },
    # Lightning rebuilds a loader from its own class.
    "lightning": {},
}

_installed: set[str] = set()


def install(*names: str) -> None:
    """Turns on the named adapters, or all of them, for the rest of the process.

    It imports no framework: an adapter takes effect now if its framework has been imported, and otherwise when it is.
    An adapter that does not recognise its framework's version gives a `RuntimeWarning`, and changes nothing.
    """
    for name in names:
        if not isinstance(name, str) or name not in _ADAPTERS:
            known = f"it has {', '.join(_ADAPTERS)}, and accelerate covers Hugging Face's Trainer"
            raise ArgumentError(f"stoker.integrations has no adapter {name!r}; {known}")
    for name in names or _ADAPTERS:
        if name not in _installed:
            _installed.add(name)
            for theirs, ours in _ADAPTERS[name].items():
                _imports.when_imported(theirs, functools.partial(_adapt, ours))


def _adapt(adapter: str, module: ModuleType) -> None:
    try:
        importlib.import_module(f"{__name__}.{adapter}").adapt(module)
    except _hooks.UnexpectedHookError as error:
        problem = f"Stoker does not support this version of {module.__name__}, and has left it as it was: {error}"
        warnings.warn(problem, RuntimeWarning, stacklevel=1)
