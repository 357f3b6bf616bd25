"""Keeps a `stoker.Loader`'s workers when Accelerate rebuilds it.

Accelerate shards a loader by wrapping its sampler or dataset, and gives them to a new `DataLoader` inside a
`DataLoaderAdapter`. If the first loader was ours, so is the new one. Everything around it is still Accelerate's.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from .._loader import generators, torch_base
from .._loader.epoch import Epoch
from .._loader.loader import Loader
from ._hooks import expect, find_function, intercept

_options: ContextVar[dict[str, Any] | None] = ContextVar("options", default=None)
"""While Accelerate rebuilds one of our loaders, its arguments that `DataLoader` lacks."""
_adapted: list[ModuleType] = []
_EPOCH = "accelerate_iteration"
"""The key, in a state, of Accelerate's count of epochs. It passes that to the sampler, but does not save it."""


class StatelessLoader(Loader[Any]):
    """Accelerate takes the state of any loader that has one at every batch, even if it will never be saved."""

    @property
    def state_dict(self) -> Any:
        raise AttributeError("state_dict needs Accelerate's use_stateful_dataloader=True")


class StatefulLoader(Loader[Any]):
    """Accelerate reads ahead, so the state that it saves has the global generators from before the last training step.

    Those are right for reading that batch again. After that, the ones that `load_state` has restored must come back.
    """

    _callers_generators: generators.States | None = None

    def __iter__(self) -> Epoch:
        is_in_epoch = (state := self._resumption.loaded) and state["epoch"]
        self._callers_generators = generators.get_globals(sys.modules["torch"]) if is_in_epoch else None
        return super().__iter__()

    def give_back_generators(self) -> None:
        if self._callers_generators:
            generators.set_globals(sys.modules["torch"], self._callers_generators)
            self._callers_generators = None


def adapt(module: ModuleType) -> None:
    expect(vars(module).get("DataLoader") is torch_base.torch_data().DataLoader, "its DataLoader is not PyTorch's")
    unknown = set(getattr(module, "_PYTORCH_DATALOADER_KWARGS", ())) - set(
        inspect.signature(Loader.__init__).parameters
    )
    expect(not unknown, f"it gives loaders the arguments {sorted(unknown)}")
    prepare = find_function(module, "prepare_data_loader", ["dataloader"], ["DataLoaderShard", "DataLoaderDispatcher"])
    skip = find_function(module, "skip_first_batches", ["dataloader"], ["DataLoaderShard", "DataLoaderDispatcher"])
    initialise = find_function(
        module,
        "DataLoaderAdapter.__init__",
        ["self", "dataset", "use_stateful_dataloader", "batch_sampler", "kwargs"],
        ["DataLoader", "base_dataloader", "dl_state_dict", "use_stateful_dataloader"],
    )
    fetch = find_function(
        module,
        "DataLoaderDispatcher._fetch_batches",
        ["self", "iterator"],
        ["_update_state_dict"],
    )
    update = find_function(
        module, "DataLoaderAdapter._update_state_dict", ["self"], ["dl_state_dict", "end_of_dataloader"]
    )
    load = find_function(module, "DataLoaderAdapter.load_state_dict", ["self", "state_dict"], ["base_dataloader"])
    intercept(load, _load_state_dict)
    intercept(prepare, _rebuild)
    intercept(skip, _rebuild)
    intercept(initialise, _initialise)
    intercept(fetch, _fetch_batches)
    intercept(update, _update_state_dict)
    if not hasattr(module.DataLoaderAdapter, "__getstate__"):
        # Before Python 3.11, pickling an adapter would otherwise find its loader's method.
        module.DataLoaderAdapter.__getstate__ = lambda adapter: vars(adapter)
    torch_base.unreported_rebuilders.discard(module.__name__)
    _adapted.append(module)


def is_adapted() -> bool:
    return bool(_adapted)


def _options_of(loader: Any) -> dict[str, Any] | None:
    # On XLA, a prepared loader is wrapped once more.
    loader = getattr(loader, "_loader", loader) if not isinstance(loader, Loader) else loader
    if not isinstance(loader, Loader):
        return None
    loader = getattr(loader, "base_dataloader", loader)
    theirs = inspect.signature(torch_base.torch_data().DataLoader.__init__).parameters
    names = inspect.signature(Loader.__init__).parameters.keys() - theirs.keys() - {"device"}
    return {name: getattr(loader, name) for name in names} | {"device": loader._device_name()}


def _rebuild(original: Callable[..., Any], /, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
    token = _options.set(options := _options_of(dataloader))
    try:
        rebuilt = original(dataloader, *arguments, **keywords)
    finally:
        _options.reset(token)
    if options is None or type(rebuilt) is not torch_base.torch_data().DataLoader:
        return rebuilt
    # `skip_first_batches` gives a loader that was never prepared no adapter.
    names = _adapted[0]._PYTORCH_DATALOADER_KWARGS.keys() - {"batch_size", "shuffle", "sampler", "drop_last"}
    return Loader(rebuilt.dataset, **{name: getattr(rebuilt, name) for name in names}, **options)


def _initialise(
    original: Callable[..., None],
    /,
    self: Any,
    dataset: Any,
    use_stateful_dataloader: bool = False,
    batch_sampler: Any = None,
    **keywords: Any,
) -> None:
    keywords["batch_sampler"] = batch_sampler
    if (options := _options.get()) is None:
        original(self, dataset, use_stateful_dataloader, **keywords)
        return
    self.use_stateful_dataloader = use_stateful_dataloader
    self.base_dataloader = (StatefulLoader if use_stateful_dataloader else StatelessLoader)(
        dataset, **keywords, **options
    )
    if use_stateful_dataloader:
        self.dl_state_dict = self.base_dataloader.state_dict()


def stateful_loader_of(adapter: Any) -> StatefulLoader | None:
    return loader if isinstance(loader := getattr(adapter, "base_dataloader", None), StatefulLoader) else None


def _update_state_dict(original: Callable[[Any], None], /, self: Any) -> None:
    if (loader := stateful_loader_of(self)) is None:
        original(self)
        return
    if not isinstance(self, _adapted[0].DataLoaderDispatcher):
        loader.give_back_generators()
        original(self)
    elif self.end_of_dataloader:
        # Only the first process has read to the end. The others start afresh.
        self.dl_state_dict = {} if self.state.process_index else loader.state_dict()
    self.dl_state_dict[_EPOCH] = self.iteration + self.end_of_dataloader


def _load_state_dict(original: Callable[[Any, Any], None], /, self: Any, state_dict: Any) -> None:
    if stateful_loader_of(self) is not None and _EPOCH in state_dict:
        state_dict = dict(state_dict)
        self.iteration = state_dict.pop(_EPOCH)
    original(self, state_dict)


def _fetch_batches(original: Callable[..., Any], /, self: Any, *arguments: Any, **keywords: Any) -> Any:
    """The dispatcher reads a batch for every process ahead of the loop, so the state is from before the first."""
    if (loader := stateful_loader_of(self)) is None:
        return original(self, *arguments, **keywords)
    self.dl_state_dict = loader.state_dict()
    fetched = original(self, *arguments, **keywords)
    loader.give_back_generators()
    return fetched
