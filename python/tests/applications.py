"""Small applications of the differentiable operators, and the channels that the operator tests run them on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import applications_layers
import stoker

Array = np.ndarray[Any, Any]


@contextlib.contextmanager
def flags(**settings: object) -> Iterator[None]:
    try:
        for name, value in settings.items():
            stoker.flags.set(name, value)
        yield
    finally:
        for name in settings:
            stoker.flags.set(name, None)


def apply(channel: stoker.Channel, op: stoker.Op, *inputs: Any, outputs: int = 1) -> list[stoker.Tensor]:
    """Puts the inputs that are not tensors yet, and gives a list however many outputs there are."""
    tensors = [x if x is None or isinstance(x, stoker.Tensor) else channel.put(np.asarray(x)) for x in inputs]
    result: Any = channel.apply(op, *tensors, outputs=outputs)
    return [result] if isinstance(result, stoker.Tensor) else list(result)


def compute(channel: stoker.Channel, type_name: str, *inputs: Any, **attributes: Any) -> Array:
    return apply(channel, stoker.Op(type_name, **attributes), *inputs)[0].numpy()


class Application(NamedTuple):
    type_name: str
    inputs: tuple[Any, ...]
    """The arrays of `float64` among them are the ones to differentiate by."""
    attributes: dict[str, Any]
    outputs: int

    def __str__(self) -> str:
        return "-".join([self.type_name, *(f"{name}={value}" for name, value in self.attributes.items())])

    @property
    def reals(self) -> list[Array]:
        return [x for x in self.inputs if _is_real(x)]

    def run(self, channel: stoker.Channel, reals: list[Any]) -> list[stoker.Tensor]:
        """Applies the operator, with these values as its real inputs."""
        replacements = iter(reals)
        inputs = [next(replacements) if _is_real(x) else x for x in self.inputs]
        # Every run draws the same random numbers, so that runs can be compared.
        state = channel.get_random_state()
        outputs = apply(channel, stoker.Op(self.type_name, **self.attributes), *inputs, outputs=self.outputs)
        channel.set_random_state(state)
        return outputs


def _is_real(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == np.float64


_RANDOM = np.random.default_rng(8)


def _x(*shape: int) -> Array:
    return np.asarray(_RANDOM.uniform(-2, 2, shape))


def _positive(*shape: int) -> Array:
    return np.asarray(_RANDOM.uniform(0.5, 2, shape))


def _of(type_name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Application:
    return Application(type_name, inputs, attributes, outputs)


_UNARY = "Abs Cos Erf Exp Gelu HardSigmoid Identity LeakyRelu Neg Relu Sigmoid Sin Softplus Swish Tanh"
_REPEATED = [[0, 2], [0, -1], [1, 0]]

APPLICATIONS = [
    *(_of(name, _x(2, 3)) for name in _UNARY.split()),
    *(_of(name, _positive(2, 3)) for name in ("Log", "Reciprocal", "Sqrt")),
    *(_of(name, _x(2, 1, 3), _positive(4, 1)) for name in ("Add", "Sub", "Mul", "Div", "Mod")),
    *(_of(name, _x(2, 3), _x(3), _x()) for name in ("Max", "Min", "Sum")),
    _of("Mod", 2 * _x(2, 3), _positive(3), fmod=1),
    _of("Pow", _positive(2, 3), _x(3)),
    _of("Pow", _x(2, 3), [0, 2, 3]),
    _of("Gelu", _x(2, 3), approximate="tanh"),
    _of("HardSwish", 3 * _x(3, 4)),
    _of("Swish", _x(2, 3), alpha=1.5),
    _of("Clip", _x(3, 4), np.array(-0.5), np.array(1.0)),
    _of("Where", [[True], [False]], _x(2, 3), _x(3)),
    _of("Cast", _x(2, 3), to="float64"),
    _of("DequantizeLinear", np.array([[1, -2], [4, -6]], "int8"), _positive(2), np.array([1, -1], "int8")),
    _of("Concat", _x(2, 1), _x(2, 0), _x(2, 3), axis=-1),
    _of("Expand", _x(3, 1), [2, 1, 4]),
    _of("Flatten", _x(2, 3, 2), axis=2),
    _of("Reshape", _x(2, 3, 2), [0, -1]),
    _of("Split", _x(2, 5), axis=1, outputs=3),
    _of("Squeeze", _x(2, 1, 3)),
    _of("Unsqueeze", _x(2, 3), axes=[-1, 0]),
    _of("Tile", _x(2, 3), [3, 2]),
    _of("Transpose", _x(2, 3, 4), perm=[1, 2, 0]),
    _of("Slice", _x(4, 5), [3, 0], [-9, 5], [0, 1], [-2, 3]),
    _of("Gather", _x(2, 3, 2), _REPEATED, axis=1),
    _of("GatherElements", _x(3, 3), _REPEATED),
    *(
        _of("ScatterElements", _x(3, 3), _REPEATED, _x(3, 2), reduction=reduction)
        for reduction in ("none", "add", "mul", "max", "min")
    ),
    *(_of("Pad", _x(3, 4), [2, -1, 1, 4], _x(), mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
    *(_of("Pad", _x(5, 2, 5), [2, 0, 1, 1, -1, 2], mode=mode) for mode in ("reflect", "edge", "wrap")),
    _of("Trilu", _x(2, 3, 4), 1, upper=0),
    *(_of(f"Reduce{kind}", _x(2, 3, 2), [0, 2], keepdims=0) for kind in ("Sum", "Mean", "Prod", "Max", "Min")),
    _of("CumSum", _x(2, 4), 1),
    _of("CumSum", _x(4, 2), 0, exclusive=1, reverse=1),
    _of("CumProd", _x(2, 5), -1),
    _of("CumProd", np.array([[2.0, 1], [0, 3], [-1, 2]]), 0, exclusive=1, reverse=1),
    *(_of(f"Reduce{kind}", _x(2, 3, 2), [0, -1]) for kind in ("L1", "L2", "SumSquare", "LogSumExp")),
    _of("ReduceLogSum", _positive(2, 3), [1], keepdims=0),
    *(_of(name, _x(2, 3)) for name in ("Atan", "Sinh", "Cosh", "Asinh", "Selu", "Mish", "Softsign", "Shrink")),
    *(_of(name, _x(2, 3) / 2.5) for name in ("Tan", "Asin", "Acos", "Atanh")),
    *(_of(name, _x(2, 3), alpha=alpha) for name in ("Elu", "Celu", "ThresholdedRelu") for alpha in (0.7, -1.5)),
    _of("Acosh", 1 + _positive(2, 3)),
    _of("PRelu", _x(2, 3, 2), _x(3, 1)),
    _of("Mean", _x(2, 3), _x(3), _x()),
    _of("CastLike", _x(2, 3), _x(1)),
    _of("GatherND", _x(2, 3, 3, 2), [_REPEATED, _REPEATED[::-1]], batch_dims=1),
    *(_of("ScatterND", _x(3, 3, 2), _REPEATED, _x(3, 2), reduction=it) for it in ("none", "add", "mul", "max")),
    _of("Scatter", _x(3, 3), _REPEATED, _x(3, 2)),
    _of("TensorScatter", _x(2, 4, 2), _x(2, 2, 2), [3, 0], mode="circular"),
    _of("TensorScatter", _x(2, 4, 2), _x(2, 2, 2)),
    _of("ReverseSequence", _x(4, 2), [3, 4]),
    _of("CenterCropPad", _x(5, 2), [2, 5]),
    _of("OneHot", _REPEATED, 3, _x(2)),
    _of("Compress", _x(2, 3), [True, False, True], axis=1),
    _of("Unique", _x(2, 3), outputs=4),
    _of("TopK", _x(5, 2), [3], axis=0),
    _of("Einsum", _x(2, 3, 3), _x(3, 4), _x(2, 4), equation="bii,ij,bj->jb"),
    _of("Det", _x(2, 3, 3)),
    _of("GlobalAveragePool", _x(2, 2, 3, 2)),
    _of("MatMul", _x(2, 1, 2, 3), _x(3, 3, 2)),
    _of("MatMul", _x(2, 2, 3), _x(3)),
    _of("MatMul", _x(3), _x(2, 3, 2)),
    _of("Gemm", _x(2, 3), _x(4, 3), _x(4), transB=1),
    _of("Gemm", _x(3, 2), _x(3, 4), _x(2, 1), transA=1, alpha=0.5, beta=2.0),
    _of("Conv", _x(2, 4, 5, 4), _x(2, 2, 2, 3), _x(2), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[2, 1]),
    _of("Conv", _x(1, 2, 6), _x(3, 2, 3), auto_pad="SAME_LOWER", strides=[2]),
    _of("Conv", _x(1, 1, 3, 27), _x(2, 1, 1, 12), strides=[2, 2], dilations=[1, 2]),
    _of("ConvTranspose", _x(1, 2, 3), _x(2, 1, 12), strides=[5]),
    _of("ConvTranspose", _x(2, 2, 3, 2), _x(2, 2, 2, 3), _x(4), group=2, pads=[1, 0, 0, 1], strides=[2, 2]),
    _of("MaxPool", _x(1, 2, 5, 4), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 0, 1], outputs=2),
    _of("AveragePool", _x(1, 2, 5, 4), kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 1], ceil_mode=1),
    *(_of(name, _x(2, 3, 4), axis=axis) for name in ("Softmax", "LogSoftmax") for axis in (1, -1)),
    _of("SoftmaxCrossEntropyLoss", _x(3, 4), [3, 0, 0]),
    _of("SoftmaxCrossEntropyLoss", _x(3, 4), [3, -100, 1], ignore_index=-100),
    *(
        _of("SoftmaxCrossEntropyLoss", _x(2, 3, 2), [[0, 2], [1, 0]], _positive(3), outputs=2, **attributes)
        for attributes in ({"ignore_index": 1}, {"reduction": "none"}, {"reduction": "sum"})
    ),
    _of("LayerNormalization", _x(2, 4), _x(4), _x(4)),
    _of("LayerNormalization", _x(2, 3, 2), _x(3, 2), axis=1, outputs=3),
    _of("RMSNormalization", _x(2, 4), _x(4)),
    _of("BatchNormalization", _x(2, 3, 2), _x(3), _x(3), _x(3), _positive(3)),
    _of("BatchNormalization", _x(2, 3, 2), _x(3), _x(3), _x(3), _positive(3), training_mode=1, outputs=3),
    _of("GroupNormalization", _x(2, 4, 3), _x(4), _x(4), num_groups=2),
    _of("InstanceNormalization", _x(2, 2, 3, 2), _x(2), _x(2)),
    _of("Attention", _x(1, 3, 8), _x(1, 4, 2), _x(1, 4, 3), _x(3, 4), q_num_heads=4, kv_num_heads=1, softcap=2.0),
    _of("Attention", *(_x(1, 2, 2, 3) for _ in "qkv"), None, _x(1, 2, 1, 3), _x(1, 2, 1, 3), is_causal=1, outputs=4),
    _of("RotaryEmbedding", _x(1, 2, 3, 6), _x(4, 2), _x(4, 2), [[3, 0, 3]], rotary_embedding_dim=4),
    _of("RotaryEmbedding", _x(2, 3, 8), _x(2, 3, 2), _x(2, 3, 2), num_heads=2, interleaved=1),
    _of("Momentum", _positive(), 2, _x(3), _x(3), _x(3), alpha=0.9, mode="nesterov", norm_coefficient=0.1, outputs=2),
    _of("Adagrad", _positive(), 2, _x(3), _x(3), _positive(3), decay_factor=0.1, outputs=2),
    *(_of(name, _positive(), 2, _x(3), _x(3), _x(3), _positive(3), outputs=3) for name in ("Adam", "AdamW")),
    _of("Dropout", _x(3, 4)),
    _of("Dropout", _x(3, 4), np.float32(0.25), True, seed=3),
    _of("Log1p", _positive(2, 3) - 1),
    _of("Expm1", _x(2, 3)),
    _of("SwiGLU", _x(2, 3), _x(2, 3), alpha=1.5),
    _of("GeGLU", _x(2, 3), _x(2, 3)),
    _of("LogCumSumExp", _x(2, 5), axis=-1),
    _of("GroupedMatMul", _x(3, 2), _x(2, 2, 3), [[0, 1], [1, 1], [1, 0]], _x(2, 3)),
    _of("GroupedMatMul", _x(1, 2), _x(3, 3, 2), [[2, 0]], transB=1),
    _of("ScatterElements", _x(3, 3), _REPEATED, _x(3, 2), reduction="mean"),
    _of("Gemm", _x(2, 3, 2), _x(3, 4), _x(4), transA=1),
    *applications_layers.applications(_of, _x, _positive),
]
