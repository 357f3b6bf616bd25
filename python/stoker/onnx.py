"""Loads ONNX models, and runs them on a channel."""

from __future__ import annotations

import copy
import ctypes
import os
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, Protocol

from . import _abi as abi
from . import _dtypes
from ._calls import BackgroundCall, Text, call, decode, encode, milliseconds, sized
from ._channel import Channel, Tensor, unfilled_tensor
from ._handle import Handle
from ._op import Op

__all__ = ["Model", "ValueInfo", "to_op"]


class _Message(Protocol):
    """A message of the package `onnx`."""

    def SerializeToString(self) -> bytes: ...


def to_op(node: _Message, opset: int) -> Op:
    """The operator of a `NodeProto`, given the version of the standard operators that its model imports.

    Before opset 13, Softmax and LogSoftmax flattened their input from `axis` on. `Model` does so too, and the operator
    alone does not. A node of another domain means the type that is registered under its name.
    """
    data, op = node.SerializeToString(), Handle()
    call(abi.op_create_from_node, data, len(data), opset, op._handle)
    description = op.describe()
    return Op(description["type"], **description["attributes"])


@dataclass(frozen=True)
class ValueInfo:
    """The declared type of an input, an output or a weight. A symbolic extent is its name, and None is not declared."""

    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool
    is_optional: bool
    is_parameter: bool = False


def _list(model: Handle, which: int) -> dict[str, ValueInfo]:
    count, info, values = ctypes.c_size_t(), sized(abi.value_info_t), {}
    call(abi.model_count, model._handle, which, count)
    for index in range(count.value):
        call(abi.model_get_info, model._handle, which, index, info)
        shape = [info.shape[axis] for axis in range(info.rank)]
        named = tuple(decode(info.axis_names[axis]) or None if size < 0 else size for axis, size in enumerate(shape))
        values[decode(info.name)] = ValueInfo(
            _dtypes.BY_NUMBER[info.dtype].name if info.dtype else None,
            None if info.flags & abi.VALUE_ANY_RANK else named,
            bool(info.flags & abi.VALUE_SEQUENCE),
            bool(info.flags & abi.VALUE_OPTIONAL),
            bool(info.flags & abi.VALUE_PARAMETER),
        )
    return values


class _Initializers(MutableMapping[str, Tensor]):
    """A model's weights on one channel. Deleting one that was replaced brings back the file's."""

    def __init__(self, model: Handle, channel: Channel, names: Mapping[str, object]) -> None:
        self._model, self._channel, self._names = model, channel, names
        self.replaced: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name in self.replaced or name not in self._names:
            return self.replaced[name]
        tensor = unfilled_tensor(self._channel)
        call(abi.model_get_weight, self._model._handle, self._channel._handle, encode(name), tensor._handle)
        return tensor

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        if name not in self._names:
            raise KeyError(name)
        self.replaced[name] = tensor

    def __delitem__(self, name: str) -> None:
        del self.replaced[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def clear(self) -> None:
        self.replaced.clear()


class Model:
    """An ONNX model on a channel. `model` is a file's path, its bytes, or a `ModelProto`.

    `inputs` and `outputs` are lists of names, and `types` has the declared type of each input, output and weight.
    `parameters` names the weights that look trainable, which is a guess from how the graph uses them.
    `folder` has the external weights, if they are not beside the file. Without `optimize`, the nodes run as written.
    """

    def __init__(
        self,
        channel: Channel,
        model: _Message | bytes | str | os.PathLike[str],
        *,
        folder: Text | None = None,
        optimize: bool = True,
    ) -> None:
        if not isinstance(channel, Channel):
            given = f"{type(channel).__name__} and {type(model).__name__}"
            raise TypeError(f"Model takes the channel first and then the model, but was given {given}")
        loaded = self._loaded = Handle()
        options = sized(abi.model_options_t, folder=encode(folder), flags=0 if optimize else abi.MODEL_UNOPTIMIZED)
        if isinstance(model, str | os.PathLike):
            call(abi.model_load, encode(model), options, loaded._handle)
        else:
            data = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else model.SerializeToString()
            call(abi.model_load_bytes, data, len(data), options, loaded._handle)
        inputs, outputs = _list(loaded, abi.MODEL_INPUTS), _list(loaded, abi.MODEL_OUTPUTS)
        self._weights, description = _list(loaded, abi.MODEL_WEIGHTS), loaded.describe()
        self.inputs, self.types = list(inputs), {**outputs, **self._weights, **inputs}
        self.outputs: list[str] = [output["name"] for output in description["outputs"]]
        self.parameters = [name for name, weight in self._weights.items() if weight.is_parameter]
        self._has_loop = "Loop" in description["operators"]
        self.channel, self._initializers = channel, _Initializers(loaded, channel, self._weights)

    @property
    def initializers(self) -> MutableMapping[str, Tensor]:
        """The weights by name. A tape can watch them, and setting one replaces it in later runs."""
        return self._initializers

    @initializers.setter
    def initializers(self, weights: Mapping[str, Tensor]) -> None:
        self._initializers.update(weights)

    def on(self, channel: Channel) -> Model:
        """The model as its file has it, on another channel, for another thread. It shares the weights' memory."""
        other = copy.copy(self)
        other.channel, other._initializers = channel, _Initializers(self._loaded, channel, self._weights)
        return other

    def describe(self) -> dict[str, Any]:
        """Its producer, opset, metadata, sizes and operators, and the patterns that were recognised."""
        return self._loaded.describe()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the outputs by name, before they are computed.

        `inputs` has an array or a tensor for each input, and may replace initializers for this run. A sequence is a
        list, and an absent optional is None.
        """
        channel, given = self.channel, {**self._initializers.replaced, **inputs}
        values = [self._to_handle(name, value) for name, value in given.items()]
        names = (ctypes.c_char_p * len(given))(*map(encode, given))
        handles = (ctypes.c_uint64 * len(given))(*(0 if value is None else value.handle for value in values))
        results = [unfilled_tensor(channel) for _ in self.outputs]

        def attempt() -> int:
            made, timeout = (ctypes.c_uint64 * len(results))(), milliseconds(channel._timeout)
            try:
                return abi.model_run(
                    self._loaded._handle, channel._handle, names, handles, len(values), timeout, made, len(made)
                )
            finally:
                for result, handle in zip(results, made, strict=True):
                    result._handle.value = handle

        # A loop may never end, so Ctrl-C must be able to leave it.
        BackgroundCall().run(attempt) if self._has_loop else call(attempt)
        return {name: self._from_handle(name, result) for name, result in zip(self.outputs, results, strict=True)}

    def _to_tensor(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else self.channel.put(value)

    def _to_handle(self, name: str, value: Any) -> Handle | None:
        if value is None:
            return None
        if not (name in self.types and self.types[name].is_sequence and isinstance(value, list | tuple)):
            return self._to_tensor(value)
        tensors, sequence = list(map(self._to_tensor, value)), Handle()
        handles = (ctypes.c_uint64 * len(tensors))(*(tensor.handle for tensor in tensors))
        call(abi.sequence_create, handles, len(tensors), sequence._handle)
        return sequence

    def _from_handle(self, name: str, result: Tensor) -> Tensor | list[Tensor] | None:
        if not result.handle:
            return None
        declared = self.types[name]
        if not declared.is_sequence and (declared.dtype or result.describe()["kind"] == "tensor"):
            return result
        tensors: list[Tensor] = []
        while call(abi.sequence_get, result._handle, len(tensors), (item := unfilled_tensor(self.channel))._handle):
            tensors.append(item)
        return tensors
