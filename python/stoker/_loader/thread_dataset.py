"""The dataset that a worker thread reads.

A dataset may keep its shard or its position in attributes, which `__iter__` or `worker_init_fn` sets differently for
each worker. Each thread then gets its own attributes and containers, which refer to the same data.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import sys
import types
from typing import Any


def dataset_for_thread(dataset: Any, may_change: bool) -> Any:
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.IterDataPipe | data.MapDataPipe):
        # Each stage has buffers and generators of its own.
        return copy.deepcopy(dataset)
    return _with_own_attributes(dataset, (data.Dataset,) if data else (), {}) if may_change else dataset


def _with_own_attributes(dataset: Any, nested: tuple[type, ...], made: dict[int, Any]) -> Any:
    """A shallow copy, and of any `nested` datasets that it wraps. It runs none of the dataset's code for pickling."""
    if id(dataset) in made:
        return made[id(dataset)]
    kind = type(dataset)
    try:
        clone = made[id(dataset)] = object.__new__(kind)
    except TypeError:
        return dataset  # It is of a built-in type, such as a set.
    if hasattr(kind, "__del__"):
        # Only the original may close the files that they share.
        members = {"__slots__": (), "__del__": lambda _: None}
        subclass = types.new_class(kind.__name__, (kind,), exec_body=lambda body: body.update(members))
        object.__setattr__(clone, "__class__", subclass)

    def own(value: Any) -> Any:
        if type(value) in (list, tuple) and value and isinstance(value[0], nested):
            return type(value)(map(own, value))
        if type(value) in (dict, list, set, collections.deque):
            return made.setdefault(id(value), value.copy())
        if not isinstance(value, nested):
            return value
        is_pipe = isinstance(value, sys.modules["torch.utils.data"].IterDataPipe)
        return copy.deepcopy(value) if is_pipe else _with_own_attributes(value, nested, made)

    if hasattr(dataset, "__dict__"):
        vars(clone).update({name: own(value) for name, value in vars(dataset).items()})
    for base in kind.__mro__:
        for slot in vars(base).values():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    slot.__set__(clone, own(slot.__get__(dataset)))
    return clone
