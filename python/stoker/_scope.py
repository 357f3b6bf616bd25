"""Scopes of named tensors, and their checkpoints."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from . import _abi as abi
from ._calls import Text, call, decode, encode, sized, wait
from ._channel import Channel, Tensor, unfilled_tensor
from ._handle import Handle, read_text


def _flags(local: bool) -> int:
    return abi.SCOPE_LOCAL if local else 0


def _text(text: object, what: str) -> bytes | None:
    if not isinstance(text, str):
        raise TypeError(f"a {what} of the metadata must be a str, not {type(text).__name__}")
    return encode(text)


def checkpoint_names(path: Text) -> list[str]:
    """The sorted names of the tensors that `Scope.load` would load. It reads only a header or an index."""
    names, count = ctypes.POINTER(ctypes.c_char_p)(), ctypes.c_size_t()
    with Handle() as hold:
        call(abi.checkpoint_names, encode(path), names, count, hold._handle)
        return [decode(name) for name in names[: count.value]]


class _Metadata(MutableMapping[str, str]):
    """A view of a scope's metadata. Reading looks through the scope's ancestors, and setting and deleting do not."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def _read(self, *, local: bool = False) -> dict[str, str]:
        handle, flags = self._scope._handle, _flags(local)
        return dict(json.loads(read_text(lambda text, hold: call(abi.scope_list_metadata, handle, flags, text, hold))))

    def __getitem__(self, key: str) -> str:
        return self._read()[key]

    def __setitem__(self, key: str, value: str) -> None:
        call(abi.scope_set_metadata, self._scope._handle, _text(key, "key"), _text(value, "value"))

    def __delitem__(self, key: str) -> None:
        value, hold = ctypes.c_char_p(), Handle()
        if not call(abi.scope_get_metadata, self._scope._handle, encode(key), abi.SCOPE_LOCAL, value, hold._handle):
            raise KeyError(key)
        call(abi.scope_set_metadata, self._scope._handle, encode(key), None)

    def clear(self) -> None:
        for key in self._read(local=True):
            call(abi.scope_set_metadata, self._scope._handle, encode(key), None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())


class Scope(Handle, MutableMapping[str, Tensor]):
    """A mapping from names to a channel's tensors. As with a `ChainMap`, reading looks through its ancestors too, and
    setting and deleting do not. A value that is not a tensor is converted with `Channel.put`.
    """

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        call(abi.scope_create, channel._handle, self._handle)

    def child(self) -> Scope:
        """An empty scope that sees this one's names."""
        child = Scope.__new__(Scope)
        child.channel = self.channel
        call(abi.scope_create_child, self._handle, child._handle)
        return child

    def get(self, name: str, default: Any = None, *, local: bool = False) -> Any:
        """The nearest tensor of this name. `local` leaves the ancestors out."""
        tensor = unfilled_tensor(self.channel)
        return tensor if call(abi.scope_get, self._handle, encode(name), _flags(local), tensor._handle) else default

    def names(self, *, local: bool = False) -> list[str]:
        """The names, sorted. `local` leaves the ancestors out."""
        return list(
            json.loads(read_text(lambda text, hold: call(abi.scope_list, self._handle, _flags(local), text, hold)))
        )

    def rename(self, name: str, new_name: str) -> None:
        call(abi.scope_rename, self._handle, encode(name), encode(new_name))

    @property
    def metadata(self) -> MutableMapping[str, str]:
        """The text that its checkpoints carry, by key. It is inherited as names are. Assigning replaces its own."""
        return _Metadata(self)

    @metadata.setter
    def metadata(self, metadata: Mapping[str, str]) -> None:
        own, given = _Metadata(self), dict(metadata)
        # Check the new entries first, so that an invalid one leaves the old ones in place.
        with Scope(self.channel) as trial:
            trial.metadata.update(given)
        own.clear()
        own.update(given)

    def save(self, path: Text, *, local: bool = False, timeout: float | None = None) -> None:
        """Writes a safetensors file, which replaces any other in one step."""
        wait(lambda ms: abi.scope_save(self._handle, encode(path), _flags(local), ms), timeout)

    def load(self, path: Text, *, names: Iterable[str] | None = None, map: bool = False) -> None:
        """Sets the tensors and the metadata of a checkpoint, or raises and sets nothing.

        `path` is a safetensors file, a sharded checkpoint's `index.json`, or a folder with either. `names` chooses the
        tensors. With `map`, processes share one copy of the elements, but overwriting the file can crash them.
        """
        options = sized(abi.load_options_t, flags=abi.LOAD_MAP if map else 0)
        if isinstance(names, str | bytes):
            raise TypeError(f"names must be a list of names, such as [{names!r}]")
        if names is not None:
            encoded = [encode(name) for name in names]
            # The extra item keeps an empty array from being NULL.
            options.names, options.name_count = (ctypes.c_char_p * (len(encoded) + 1))(*encoded), len(encoded)
        call(abi.scope_load_with, self._handle, encode(path), options)

    def __getitem__(self, name: str) -> Tensor:
        tensor: Tensor | None = self.get(name)
        if tensor is None:
            raise KeyError(name)
        return tensor

    def __setitem__(self, name: str, value: Any) -> None:
        tensor = value if isinstance(value, Tensor) else self.channel.put(value)
        call(abi.scope_set, self._handle, encode(name), tensor._handle)

    def __delitem__(self, name: str) -> None:
        if not call(abi.scope_remove, self._handle, encode(name)):
            raise KeyError(name)

    def pop(self, name: str, *default: Any) -> Any:
        """Removes one of its own names, and gives the tensor."""
        tensor = self.get(name, local=True)
        if tensor is None and default:
            return default[0]
        del self[name]
        return tensor

    def clear(self) -> None:
        """Removes its own names."""
        for name in self.names(local=True):
            call(abi.scope_remove, self._handle, encode(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __len__(self) -> int:
        return len(self.names())

    # Each look-up gives a new `Tensor`, so comparing contents would say nothing.
    __eq__, __hash__ = object.__eq__, object.__hash__
