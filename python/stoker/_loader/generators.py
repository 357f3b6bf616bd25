"""Reads and sets the states of random generators: the global ones, and those that a sampler or dataset holds.

States are kept in dictionaries, by the generator's name. The global ones are "python", "numpy" and "torch".
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import random
import struct
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

States = dict[str, Any]

# A Mersenne Twister has 624 words and a position. PyTorch's has a seed before them, and cached normal samples after.
_TWISTER_BYTES, _TORCH_BYTES = 625 * 4, 2544
_CACHED_NORMAL = struct.Struct("i4xd")
# Any draw or seed changes the position, a cached sample or the first words, which are all this close to an end.
_END_BYTES = 48
_SEARCH_DEPTH, _SEARCH_WIDTH = 4, 64

_python: Any = random.random.__self__  # type: ignore[attr-defined]
_numpy: Any = np.random.mtrand._rand


def _get(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        _, (*words, position), normal = generator.getstate()
        return array.array("I", [position, *words]).tobytes(), normal
    if isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":
            return state
        twister = state["state"]["key"].tobytes() + struct.pack("i", state["state"]["pos"])
        return twister + _CACHED_NORMAL.pack(state["has_gauss"], state["gauss"])
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    state = generator.get_state()
    return ctypes.string_at(state.data_ptr(), state.numel())


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        position, *words = array.array("I", state[0])
        generator.setstate((3, (*words, position), state[1]))
    elif isinstance(generator, np.random.RandomState):
        if isinstance(state, bytes):
            words = np.frombuffer(state[:_TWISTER_BYTES], np.uint32).tolist()
            state = "MT19937", words[:-1], words[-1], *_CACHED_NORMAL.unpack(state[_TWISTER_BYTES:])
        generator.set_state(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _globals(torch: Any) -> dict[str, Any]:
    return {"python": _python, "numpy": _numpy} | ({"torch": torch.default_generator} if torch else {})


def get_globals(torch: Any) -> States:
    return {name: _get(generator) for name, generator in _globals(torch).items()}


def set_globals(torch: Any, states: States) -> None:
    for name, generator in _globals(torch).items():
        if name in states:
            _set(generator, states[name])


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))


@functools.cache
def _normal_offset() -> int:
    """Where a `RandomState` keeps its cached normal sample, or -1."""
    probe, cached = np.random.RandomState(0), (1, 0.123456789)
    probe.set_state((*tuple(probe.get_state())[:3], *cached))  # type: ignore[arg-type]
    return ctypes.string_at(id(probe), type(probe).__basicsize__).find(_CACHED_NORMAL.pack(*cached))


@functools.cache
def _torch_offset(torch: Any) -> int:
    """Where a `torch.Generator` keeps its state, or -1 if some draw does not show there."""
    with contextlib.suppress(Exception):
        probe = torch.Generator().manual_seed(seed := 0x0123456789ABCDEF)
        offset = ctypes.string_at(probe._cdata, 256).index(struct.pack("Q", seed))
        seen = {ctypes.string_at(probe._cdata + offset, _TORCH_BYTES)}
        for dtype in (torch.float64, torch.float64, torch.float32, torch.float32):
            torch.randn(1, generator=probe, dtype=dtype, device="cpu")
            seen.add(ctypes.string_at(probe._cdata + offset, _TORCH_BYTES))
        return offset if len(seen) == 5 else -1
    return -1


class Watcher:
    """Tells which global generators have changed.

    Their own methods take tens of microseconds, which is more than a small batch does. So this reads their memory,
    after it has checked that the memory is laid out as expected. If it is not, the methods are used.
    """

    def __init__(self, torch: Any) -> None:
        self._torch, self._bits = torch, _numpy._bit_generator
        self.states = get_globals(torch)
        """As of the last call of `changes`."""
        self._views = self._find_views()
        self._ends = [end for view in self._views for end in (view[:_END_BYTES], view[-_END_BYTES:])]
        self._seen, self._normal = b"".join(self._ends), _python.gauss_next

    def _find_views(self) -> list[memoryview]:
        torch, start = self._torch, object.__basicsize__
        if (
            type(self._bits) is not np.random.MT19937
            or type(_python).__basicsize__ < start + _TWISTER_BYTES
            or _normal_offset() < 0
            or (torch and _torch_offset(torch) < 0)
        ):
            return []
        views = [
            _memory(id(_python) + start, _TWISTER_BYTES),
            _memory(self._bits.ctypes.state_address, _TWISTER_BYTES),
            _memory(id(_numpy) + _normal_offset(), _CACHED_NORMAL.size),
        ]
        if b"".join(views) != self.states["python"][0] + self.states["numpy"]:
            return []
        if torch:
            views.append(_memory(torch.default_generator._cdata + _torch_offset(torch), _TORCH_BYTES))
        return views

    def changes(self) -> States | None:
        """The states that differ from the last call's."""
        if self._views and _numpy._bit_generator is self._bits:
            ends, seen = b"".join(self._ends), self._seen
            if ends == seen and _python.gauss_next is self._normal:
                return None
            self._seen, self._normal, views = ends, _python.gauss_next, self._views
            now: States = {"python": (views[0].tobytes(), self._normal), "numpy": b"".join(views[1:3])}
            if self._torch and ends[-2 * _END_BYTES :] != seen[-2 * _END_BYTES :]:
                now["torch"] = _get(self._torch.default_generator)
        else:
            now = get_globals(self._torch)
        changed = {name: state for name, state in now.items() if not is_same(state, self.states[name])}
        self.states = self.states | changed
        return changed or None


def is_same(state: Any, other: Any) -> bool:
    """A few of NumPy's states hold arrays, which `==` does not compare."""
    if type(state) in (bytes, tuple):
        return bool(state == other)
    if isinstance(state, dict) and isinstance(other, dict):
        return state.keys() == other.keys() and all(is_same(state[key], other[key]) for key in state)
    return bool(np.array_equal(state, other) if isinstance(state, np.ndarray) else state == other)


class Held:
    """What decides the order of some samplers or datasets: the generators and `epoch` numbers among their attributes.

    It also looks in the samplers and datasets that they wrap, except `skipped`. Each is named by its path.
    """

    def __init__(self, roots: dict[str, Any], skipped: Any = None) -> None:
        torch = sys.modules.get("torch")
        self._kinds = (random.Random, np.random.RandomState, np.random.Generator, *([torch.Generator] if torch else []))
        self._seen = {id(skipped), *map(id, _globals(torch).values())}
        self._generators: dict[str, Any] = {}
        self._with_epoch: dict[str, Any] = {}
        self._search("", roots.items(), _SEARCH_DEPTH)

    def _search(self, path: str, members: Iterable[tuple[Any, Any]], depth: int) -> None:
        for name, member in members:
            if id(member) in self._seen or isinstance(member, random.SystemRandom):
                continue
            kind, inner = type(member), f"{path}.{name}"
            if isinstance(member, self._kinds):
                self._seen.add(id(member))
                self._generators[inner] = member
            elif depth and kind in (list, tuple) and len(member) <= _SEARCH_WIDTH:
                self._search(inner, enumerate(member), depth - 1)
            elif depth and kind.__dictoffset__ and (hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")):
                self._seen.add(id(member))
                attributes = dict(getattr(member, "__dict__", ()))
                if type(attributes.get("epoch")) is int:
                    self._with_epoch[f"{inner}.epoch"] = member
                self._search(inner, attributes.items(), depth - 1)

    def get(self) -> States:
        epochs = {name: owner.epoch for name, owner in self._with_epoch.items()}
        return epochs | {name: _get(generator) for name, generator in self._generators.items()}

    def set(self, states: States) -> None:
        for name, state in states.items():
            if name in self._generators:
                _set(self._generators[name], state)
            elif name in self._with_epoch:
                vars(self._with_epoch[name])["epoch"] = state

    def seeds(self) -> list[int]:
        """Only PyTorch's generators remember theirs."""
        return [each.initial_seed() for each in self._generators.values() if hasattr(each, "initial_seed")]
