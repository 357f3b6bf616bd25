"""Makes the loader a subclass of PyTorch's `DataLoader`, without importing PyTorch.

Frameworks shard and seed only a `DataLoader`. So that class is added to the loader's bases as soon as PyTorch is seen
to be imported. There is still one `Loader` class, and subclasses that already exist gain the base too.
"""

from __future__ import annotations

import inspect
import logging
import sys
from collections.abc import Iterable
from typing import Any

from .._batches import _BatchSource

unreported_rebuilders = {"accelerate.data_loader"}
"""Modules that turn any loader into a plain `DataLoader`. One leaves the set when it is reported, or adapted."""


class TorchBase(_BatchSource):
    """The class whose bases change."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Lightning looks for the subclasses of `DataLoader` before it calls the hook that makes the first loader.
        inherit_from_data_loader()

    def __new__(cls, *_arguments: Any, **keywords: Any) -> Any:
        inherit_from_data_loader()
        _declare_keywords(cls, keywords)
        return super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickling the state may have imported PyTorch.
        inherit_from_data_loader()
        vars(self).update(state)

    @property
    def pin_memory_device(self) -> Any:
        """Ignored. Only code that copies a loader's arguments reads it, which shows when Accelerate does so."""
        reader = sys._getframe(1).f_globals.get("__name__")
        if reader in unreported_rebuilders and vars(self).get("num_workers"):
            unreported_rebuilders.discard(reader)
            logging.getLogger("stoker.loader").warning(
                "Accelerate has rebuilt a stoker.Loader as a plain DataLoader. The batches are the same, but Stoker's "
                'workers were dropped. To keep them, first call stoker.integrations.install("accelerate").'
            )
        return vars(self).get("pin_memory_device", "")

    @pin_memory_device.setter
    def pin_memory_device(self, device: Any) -> None:
        vars(self)["pin_memory_device"] = device


def torch_data() -> Any:
    """The module that defines `DataLoader`, or None if PyTorch has not been imported."""
    module = sys.modules.get("torch.utils.data.dataloader")
    return module if hasattr(module, "DataLoader") else None


def inherit_from_data_loader() -> None:
    if len(TorchBase.__bases__) == 1 and (data := torch_data()):
        TorchBase.__bases__ = (_BatchSource, data.DataLoader)


def _declare_keywords(cls: Any, given: Iterable[str]) -> None:
    """Adds to a subclass's signature those of our own arguments that it has been given through `**kwargs`.

    Lightning rebuilds a loader from its signature. It takes `**kwargs` to mean `DataLoader`'s arguments, and would drop
    `device`. An argument that no caller gives stays out, since the subclass may be passing its own value for it.
    """
    loader = next(base for base in cls.__mro__ if TorchBase in base.__bases__)
    if cls.__init__ is loader.__init__ or not inspect.isfunction(cls.__init__):
        return
    signature, ours = inspect.signature(cls.__init__), inspect.signature(loader.__init__).parameters
    *named, last = signature.parameters.values()
    missing = [ours[name] for name in given if name in ours and name not in signature.parameters]
    if last.kind is last.VAR_KEYWORD and (added := [each for each in missing if each.kind is each.KEYWORD_ONLY]):
        vars(cls.__init__)["__signature__"] = signature.replace(parameters=[*named, *added, last])
