"""Has Hugging Face's Trainer make a `stoker.Loader` wherever it would make a `DataLoader`."""

from __future__ import annotations

from types import ModuleType

from .._loader.loader import Loader
from .._loader.torch_base import torch_data
from . import _accelerate
from ._hooks import expect

# Any other method that names the class may be testing for it with `isinstance`.
_MAKERS = {"_get_dataloader", "get_train_dataloader", "get_eval_dataloader", "get_test_dataloader"}


def adapt(module: ModuleType) -> None:
    if not _accelerate.is_adapted():
        # The Trainer passes each loader to Accelerate, which would drop its workers.
        return
    expect(vars(module).get("DataLoader") is torch_data().DataLoader, "its DataLoader is not PyTorch's")
    methods = vars(getattr(module, "Trainer", object)).items()
    users = {name for name, each in methods if hasattr(each, "__code__") and "DataLoader" in each.__code__.co_names}
    expect(users and users <= _MAKERS, f"the Trainer's methods that use DataLoader are {sorted(users)}")
    vars(module)["DataLoader"] = Loader
