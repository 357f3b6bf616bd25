"""Runs ONNX's nodes and models on a channel. It needs the package `onnx`, which it imports when it is first used."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._channel import Channel, Tensor
from ._errors import ArgumentError, Error, UnsupportedError
from ._op import Op

if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

__all__ = ["Model", "to_op"]

_STANDARD = ("", "ai.onnx")
_TRAINING = "ai.onnx.preview.training"
# Until opset 13 these treated all the axes from `axis` on as one.
_FLATTENING = ("Softmax", "LogSoftmax")
_CONSTANT_TYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


def _elements(tensor: TensorProto) -> Any:
    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def _attribute(attribute: AttributeProto) -> Any:
    from onnx import helper

    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.TENSOR:
        return {"dtype": value.data_type, "value": _elements(value).item()}
    return value


def to_op(node: NodeProto, opset: int) -> Op:
    """A node's operator, given the version of the standard operators that its model imports.

    Before opset 13, Softmax and LogSoftmax flattened their input from `axis` on. `Model` does so too, and the operator
    alone does not. A node of another domain means the type that is registered under its name.
    """
    kind, attributes = node.op_type, {each.name: _attribute(each) for each in node.attribute}
    if node.domain == _TRAINING:
        return Op(kind, **attributes)
    if node.domain not in _STANDARD:
        if Op.types().get(kind, {"builtin": True})["builtin"]:
            raise UnsupportedError(f'no operator is registered for {kind} of the domain "{node.domain}"')
        return Op(kind, **attributes)
    if opset < 13 and kind in _FLATTENING:
        attributes.setdefault("axis", 1)
    if opset < 9 and kind == "BatchNormalization" and attributes.get("spatial") == 1:
        del attributes["spatial"]
    if opset < 7 and kind in ("BatchNormalization", "Dropout") and not attributes.pop("is_test", 0):
        raise UnsupportedError(f"{kind} trains by default in opset {opset}; convert the model to a later one")
    if opset < 7 and "axis" not in attributes:
        attributes.pop("broadcast", None)
    if opset < 6:
        attributes.pop("consumed_inputs", None)
    if opset < 4 and kind == "Concat":
        attributes.setdefault("axis", 1)
    return Op(kind, **attributes)


def _flattened(channel: Channel, op: Op, axis: int, tensor: Tensor) -> Any:
    if axis in (-1, len(tensor.shape) - 1):
        return channel.apply(op, tensor)
    rows = channel.apply(op.type, channel.apply("Flatten", tensor, axis=axis), axis=1)
    return channel.apply("Reshape", rows, channel.apply("Shape", tensor), allowzero=1)


class _Step(NamedTuple):
    """A node, whose values are indices into a list. Index 0 is an omitted input, and 1 an unwanted output."""

    name: str
    apply: Callable[..., Any]
    inputs: list[int]
    outputs: list[int]
    last_used: list[int]


class Model:
    """An ONNX model, or the file of one, with its weights on a channel.

    `inputs` and `outputs` are lists of names. `initializers` has the weights by name, for a tape to watch.
    """

    def __init__(self, channel: Channel, model: ModelProto | str | os.PathLike[str]) -> None:
        import onnx

        proto = model if isinstance(model, onnx.ModelProto) else onnx.load(os.fspath(model))
        graph, self.channel = proto.graph, channel
        if graph.sparse_initializer:
            raise UnsupportedError("the model has sparse initializers; make them dense")
        self._opset = max((each.version for each in proto.opset_import if each.domain in _STANDARD), default=1)
        self.initializers = {each.name: channel.put(_elements(each)) for each in graph.initializer}
        self.inputs = [each.name for each in graph.input if each.name not in self.initializers]
        self.outputs = [each.name for each in graph.output]
        self._given = {name: index for index, name in enumerate([*self.inputs, *self.initializers], 2)}
        self._start: list[Tensor | None] = [None] * (2 + len(self._given))
        self._steps: list[_Step] = []
        indices = {"": 0, **self._given}
        for index, node in enumerate(graph.node):
            name = f"node {node.name or index!r} ({node.op_type})"
            try:
                self._add(name, node, indices)
            except Error as error:
                raise type(error)(f"{name}: {error}") from None
        self._results = _find(indices, self.outputs)
        needed = {0, *self._results}
        for step in reversed(self._steps):
            step.last_used.extend({*step.inputs, *step.outputs} - needed)
            needed.update(step.inputs)

    def _add(self, name: str, node: NodeProto, indices: dict[str, int]) -> None:
        inputs, names = _find(indices, node.input), list(node.output)
        while names and not names[-1]:
            names.pop()
        if not names:
            raise ArgumentError("it has no outputs")
        for output in filter(None, names):
            indices[output] = len(self._start)
            self._start.append(None)
        outputs = [indices[output] or 1 for output in names]
        if node.op_type == "Constant" and node.domain in _STANDARD:
            self._start[-1] = self._constant(node)
            return
        op = to_op(node, self._opset)
        apply: Callable[..., Any] = functools.partial(self.channel.apply, op)
        if len(outputs) > 1:
            apply = functools.partial(apply, outputs=len(outputs))
        elif self._opset < 13 and node.op_type in _FLATTENING and len(inputs) == 1 and inputs[0]:
            apply = functools.partial(_flattened, self.channel, op, op.attributes["axis"])
        self._steps.append(_Step(name, apply, inputs, outputs, []))

    def _constant(self, node: NodeProto) -> Tensor:
        from onnx import helper

        kind = ", ".join(each.name for each in node.attribute)
        if kind != "value" and kind not in _CONSTANT_TYPES:
            raise UnsupportedError(f"a constant must be a dense tensor or numbers, not {kind or 'nothing'}")
        value = helper.get_attribute_value(node.attribute[0])
        return self.channel.put(_elements(value) if kind == "value" else np.array(value, _CONSTANT_TYPES[kind]))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        """Applies each node in turn, and gives the outputs by name, before they are computed.

        `inputs` has an array or a tensor for each input, and may replace initializers. Each value is released after
        its last use, so that the channel can fuse operators and reuse memory.
        """
        if missing := [name for name in self.inputs if name not in inputs]:
            raise ArgumentError(f"the model needs the input {missing[0]!r}")
        values: list[Any] = self._start.copy()
        for name, given in {**self.initializers, **inputs}.items():
            if name not in self._given:
                raise ArgumentError(f"the model has no input {name!r}; it has {', '.join(self.inputs) or 'none'}")
            values[self._given[name]] = given if isinstance(given, Tensor) else self.channel.put(given)
        value_at = values.__getitem__
        for name, apply, sources, targets, last_used in self._steps:
            try:
                made = apply(*map(value_at, sources))
            except Error as error:
                raise type(error)(f"{name}: {error}") from None
            if len(targets) == 1:
                values[targets[0]] = made
            else:
                for output, index in enumerate(targets):
                    values[index] = made[output]
            del made
            for index in last_used:
                values[index] = None
        return {name: values[index] for name, index in zip(self.outputs, self._results, strict=True)}


def _find(indices: Mapping[str, int], names: Sequence[str]) -> list[int]:
    if unknown := [name for name in names if name not in indices]:
        raise ArgumentError(f"no input, initializer or earlier node gives the value {unknown[0]!r}")
    return [indices[name] for name in names]
