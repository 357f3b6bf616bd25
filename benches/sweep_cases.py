"""What sweep.py times: each operator's inputs and attributes, and the PyTorch call that gives the same result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

REALS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("uint8", "int8", "int32", "int64")
NUMBERS = REALS + INTEGERS
SIZES = ("small", "large")
LAYOUTS = (*SIZES, "transposed")
PAIRS = (*LAYOUTS, "broadcast", "scalar")


@functools.lru_cache(32)
def _uniform(shape: tuple[int, ...], number: int) -> Any:
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(number))


class Inputs:
    """Makes the tensors of one row, in its dtype.

    In the layout `transposed`, a matrix is column-major and an image is channels-last. In `broadcast` the second
    operand is one row, and in `scalar` one element. All but `small` are large.
    """

    def __init__(self, dtype: str, layout: str) -> None:
        self.dtype, self.layout, self._made = getattr(torch, dtype), layout, 0
        self.rows, self.columns = self.size(4, 512), self.size(16, 768)

    def size(self, small: int, large: int) -> int:
        return small if self.layout == "small" else large

    def dense(self, *shape: int, low: float = -4, high: float = 4, dtype: Any = None) -> Any:
        """Uniform random values. Integers have 25 times the range, and unsigned ones none of it below 0."""
        dtype, self._made = dtype or self.dtype, self._made + 1
        if dtype == torch.bool:
            return _uniform(shape, self._made) < 0.5
        if not dtype.is_floating_point:
            low, high = 25 * (low if dtype.is_signed else max(low, 0)), 25 * high
        return (_uniform(shape, self._made) * (high - low) + low).to(dtype)

    def x(self, *shape: int, **options: Any) -> Any:
        """The first operand, by default a matrix."""
        x = self.dense(*(shape or (self.rows, self.columns)), **options)
        if self.layout != "transposed":
            return x
        innermost = 1 if x.ndim > 2 else 0
        return x.movedim(innermost, -1).contiguous().movedim(-1, innermost)

    def y(self, **options: Any) -> Any:
        """The second operand of an elementwise operator."""
        shape = {"broadcast": (self.columns,), "scalar": ()}.get(self.layout, (self.rows, self.columns))
        return self.dense(*shape, **options)

    def image(self, channels: int = 32) -> Any:
        return self.x(self.size(1, 8), channels, self.size(6, 28), self.size(6, 28))

    def indices(self, limit: int, *shape: int) -> Any:
        return self.dense(*shape, low=0, high=limit, dtype=torch.float64).long()


@dataclass
class Case:
    """One use of an operator. `peer` takes those of the inputs that are PyTorch's tensors, and gives the first output.

    `differentiated` counts the leading tensors that get gradients, if they are real.
    """

    name: str
    inputs: Callable[[Inputs], Sequence[Any]]
    peer: Callable[..., Any]
    dtypes: Sequence[str] = REALS
    layouts: Sequence[str] = LAYOUTS
    attributes: dict[str, Any] = field(default_factory=dict)
    differentiated: int = 3
    outputs: int = 1
    is_view: bool = False
    is_random: bool = False

    @property
    def operator(self) -> str:
        return self.name.partition("-")[0]


def _one(make: Inputs) -> list[Any]:
    return [make.x()]


def _two(make: Inputs) -> list[Any]:
    return [make.x(), make.y()]


def _positive(make: Inputs) -> list[Any]:
    return [make.x(low=0.25)]


def _with_divisor(make: Inputs) -> list[Any]:
    return [make.x(), make.y(low=0.25)]


def _with(*constants: Any) -> Callable[[Inputs], list[Any]]:
    return lambda make: [make.x(), *constants]


def _divide(a: Any, b: Any) -> Any:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _elementwise() -> list[Case]:
    smooth = {
        **{name: getattr(torch, name.lower()) for name in ("Exp", "Sin", "Cos", "Tanh", "Erf", "Sigmoid")},
        **{"LeakyRelu": F.leaky_relu, "Softplus": F.softplus, "Swish": F.silu, "Gelu": F.gelu},
        "HardSwish": F.hardswish,
    }
    steps = ("Ceil", "Floor", "Round", "IsNaN", "IsInf")
    arithmetic = {"Add": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Max": torch.maximum, "Min": torch.minimum}
    comparisons = {
        **{"Equal": torch.eq, "Less": torch.lt, "LessOrEqual": torch.le},
        **{"Greater": torch.gt, "GreaterOrEqual": torch.ge},
    }
    logic = {"And": torch.bitwise_and, "Or": torch.bitwise_or, "Xor": torch.bitwise_xor}
    return [
        *(Case(name, _one, peer) for name, peer in smooth.items()),
        *(Case(name, _positive, getattr(torch, name.lower())) for name in ("Sqrt", "Log", "Reciprocal")),
        *(Case(name, _one, getattr(torch, name.lower()), differentiated=0) for name in steps),
        *(Case(name, _one, getattr(torch, name.lower()), NUMBERS) for name in ("Abs", "Neg", "Relu")),
        Case("Sign", _one, torch.sign, NUMBERS, differentiated=0),
        Case("Gelu-tanh", _one, lambda x: F.gelu(x, approximate="tanh"), attributes={"approximate": "tanh"}),
        Case("HardSigmoid", _one, F.hardsigmoid, attributes={"alpha": 1 / 6}),
        Case("Clip", _one, lambda x: x.clamp(1, 3), NUMBERS, attributes={"min": 1, "max": 3}),
        *(Case(name, _two, peer, NUMBERS, PAIRS) for name, peer in arithmetic.items()),
        *(Case(name, _two, peer, NUMBERS, PAIRS, differentiated=0) for name, peer in comparisons.items()),
        *(Case(name, _two, peer, ["bool"], PAIRS) for name, peer in logic.items()),
        Case("Not", _one, torch.bitwise_not, ["bool"]),
        Case("Sum", lambda make: [*_two(make), make.y()], lambda a, b, c: a + b + c, layouts=PAIRS),
        Case("Div", _with_divisor, _divide, NUMBERS, PAIRS),
        Case("Mod", _with_divisor, torch.remainder, NUMBERS, PAIRS, differentiated=1),
        Case("Mod-fmod", _with_divisor, torch.fmod, NUMBERS, SIZES, {"fmod": 1}, differentiated=1),
        Case("Pow", lambda make: [make.x(low=0.25), make.y(low=-2, high=2)], torch.pow, layouts=PAIRS),
        Case("Pow-integers", lambda make: [make.x(), make.y(low=0, high=0.2)], torch.pow, INTEGERS, SIZES),
        Case("Pow-square", _with(2), lambda x: x**2, (*REALS, "int32", "int64"), SIZES),
        Case("Pow-root", lambda make: [make.x(low=0.25), 0.5], lambda x: x**0.5, layouts=SIZES),
        Case(
            "Where",
            lambda make: [make.dense(make.rows, make.columns, dtype=torch.bool), *_two(make)],
            torch.where,
            NUMBERS,
            PAIRS,
        ),
    ]


def _conversions() -> list[Case]:
    def cast(to: str) -> Case:
        others = [dtype for dtype in (*NUMBERS, "bool") if dtype != to]
        target = getattr(torch, to)
        # PyTorch leaves a cast of a negative real to an unsigned integer undefined.
        return Case(f"Cast-{to}", _positive, lambda x: x.to(target), others, SIZES, {"to": to}, int(to in REALS))

    scale, zero = np.array(1 / 16, np.float32), np.array(3, np.int8)
    return [
        *map(cast, (*NUMBERS, "bool")),
        Case(
            "QuantizeLinear",
            _with(scale, zero),
            lambda x: (x * 16).round_().add_(3).clamp_(-128, 127).char(),
            ["float32"],
            differentiated=0,
        ),
        Case("DequantizeLinear", _with(scale, zero), lambda x: x.float().sub_(3).mul_(1 / 16), ["int8"]),
    ]


def _movement() -> list[Case]:
    def view(name: str, inputs: Callable[[Inputs], Sequence[Any]], peer: Callable[..., Any], **options: Any) -> Case:
        return Case(name, inputs, peer, ("float32", "float64", "float16", "uint8"), is_view=True, **options)

    def pad(mode: str, peer_mode: str) -> Case:
        return Case(
            f"Pad-{mode}",
            lambda make: [make.image(), [0, 0, 2, 2] * 2],
            lambda x: F.pad(x, [2] * 4, peer_mode),
            (*REALS, "uint8"),
            attributes={"mode": mode},
        )

    def along(axis: int) -> list[Case]:
        def picks(make: Inputs) -> list[Any]:
            return [make.x(), make.indices((make.rows, make.columns)[axis], make.rows, make.columns)]

        def slices(make: Inputs) -> list[Any]:
            return [make.x(), make.indices((make.rows, make.columns)[axis], make.rows)]

        def updates(make: Inputs) -> list[Any]:
            return [*picks(make), make.y()]

        def permuted(make: Inputs) -> list[Any]:
            return [make.x(), make.y(dtype=torch.float64).argsort(axis), make.y()]

        common, chosen = ("float32", "float64", "float16", "uint8", "int64"), {"axis": axis}
        return [
            Case(f"Concat-axis{axis}", _two, lambda *parts: torch.cat(parts, axis), common, attributes=chosen),
            Case(f"Gather-axis{axis}", slices, lambda x, at: x.index_select(axis, at), common, attributes=chosen),
            Case(f"GatherElements-axis{axis}", picks, lambda x, at: x.gather(axis, at), common, attributes=chosen),
            Case(
                f"ScatterElements-axis{axis}",
                permuted,
                lambda x, at, new: x.scatter(axis, at, new),
                common,
                SIZES,
                chosen,
            ),
            Case(
                f"ScatterElements-add-axis{axis}",
                updates,
                lambda x, at, new: x.scatter_add(axis, at, new),
                common,
                SIZES,
                {**chosen, "reduction": "add"},
            ),
        ]

    def extent(make: Inputs) -> int:
        return make.rows * make.columns

    return [
        view("Identity", _one, lambda x: x.view_as(x)),
        view("Reshape", _with([-1, 8]), lambda x: x.reshape(-1, 8)),
        view("Flatten", lambda make: [make.image()], lambda x: x.flatten(1)),
        view("Squeeze", lambda make: [make.x()[None]], torch.squeeze),
        view("Unsqueeze", _with([0]), lambda x: x.unsqueeze(0)),
        view("Transpose", _one, torch.t),
        view("Expand", _with([2, 1, 1]), lambda x: x.expand(2, -1, -1)),
        view("Slice", _with([1, 1], [-1, -1], [0, 1], [1, 2]), lambda x: x[1:-1, 1:-1:2]),
        view("Split", _one, lambda x: x.chunk(2, 1)[0], attributes={"axis": 1}, outputs=2),
        view("Tile", _with([1, 2]), lambda x: x.repeat(1, 2)),
        *map(pad, ("constant", "reflect", "edge", "wrap"), ("constant", "reflect", "replicate", "circular")),
        *along(0),
        *along(1),
        Case("Trilu", _one, torch.triu, NUMBERS),
        Case("Shape", _one, lambda x: torch.tensor(x.shape), ["float32"], ["small"], differentiated=0),
        Case(
            "ConstantOfShape",
            lambda make: [torch.tensor([extent(make)])],
            lambda shape: torch.zeros(int(shape)),
            ["float32"],
            SIZES,
            differentiated=0,
            is_view=True,
        ),
        Case(
            "Range",
            lambda make: [torch.tensor(n, dtype=make.dtype) for n in (0, extent(make), 1)],
            lambda *ends: torch.arange(*ends, dtype=ends[0].dtype),
            ["float32", "float64", "int32", "int64"],
            SIZES,
            differentiated=0,
        ),
    ]


def _reductions() -> list[Case]:
    def over(label: str, axis: int, shape: Callable[[Inputs], tuple[int, ...]], layouts: Sequence[str]) -> list[Case]:
        def inputs(*constants: Any, **options: Any) -> Callable[[Inputs], list[Any]]:
            return lambda make: [make.x(*shape(make), **options), *constants]

        def near_one(make: Inputs) -> list[Any]:
            spread = 1 / shape(make)[axis]
            return inputs([axis], low=1 - spread, high=1 + spread)(make)

        common, chosen = (*REALS, "uint8", "int32", "int64"), {"axis": axis}
        return [
            Case(f"ReduceSum-{label}", inputs([axis]), lambda x: x.sum(axis, True, dtype=x.dtype), common, layouts),
            Case(f"ReduceMean-{label}", inputs([axis]), lambda x: x.mean(axis, True), REALS, layouts),
            Case(f"ReduceProd-{label}", near_one, lambda x: x.prod(axis, True), REALS[:2], layouts),
            Case(f"ReduceMax-{label}", inputs([axis]), lambda x: x.amax(axis, True), common, layouts),
            Case(f"ReduceMin-{label}", inputs([axis]), lambda x: x.amin(axis, True), ["float32", "int8"], layouts),
            Case(f"ArgMax-{label}", inputs(), lambda x: x.argmax(axis, True), common, layouts, chosen, 0),
            Case(f"ArgMin-{label}", inputs(), lambda x: x.argmin(axis, True), ["float32", "int8"], layouts, chosen, 0),
            Case(f"CumSum-{label}", inputs(np.array(axis)), lambda x: x.cumsum(axis, dtype=x.dtype), common, layouts),
        ]

    return [
        *over("rows", 1, lambda make: (make.rows, make.columns), LAYOUTS),
        *over("columns", 0, lambda make: (make.rows, make.columns), ["large"]),
        *over("all", 0, lambda make: (make.rows * make.columns,), ["large"]),
        *over("short-rows", 1, lambda make: (make.rows * 64, 10), ["large"]),
        *over("few-columns", 0, lambda make: (make.rows * 128, 3), ["large"]),
        Case("GlobalAveragePool", lambda make: [make.image()], lambda x: F.adaptive_avg_pool2d(x, 1)),
    ]


def _rotate(x: Any, cosines: Any, sines: Any) -> Any:
    (a, b), cosines, sines = x.chunk(2, -1), cosines[:, None], sines[:, None]
    return torch.cat([a * cosines - b * sines, b * cosines + a * sines], -1)


def _layers() -> list[Case]:
    def factors(make: Inputs) -> list[Any]:
        # PyTorch's products of 16-bit reals are very slow on most CPUs.
        side = make.size(8, 256 if make.dtype in (torch.float32, torch.float64, torch.int8) else 96)
        return [make.x(side, side), make.dense(side, side)]

    def with_bias(make: Inputs) -> list[Any]:
        a, b = factors(make)
        return [a, b, make.dense(len(b))]

    def filters(*shape: int) -> Callable[[Inputs], list[Any]]:
        return lambda make: [make.image()[: 1 if make.dtype.itemsize == 2 else 4], make.dense(*shape), make.dense(32)]

    def per_column(count: int) -> Callable[[Inputs], list[Any]]:
        return lambda make: [make.x(), *(make.dense(make.columns) for _ in range(count))]

    def per_channel(count: int) -> Callable[[Inputs], list[Any]]:
        return lambda make: [make.image(), *(make.dense(32, low=0.5) for _ in range(count))]

    def heads(make: Inputs) -> Any:
        return make.dense(make.size(1, 2), 4, make.size(4, 128), 32, low=-1, high=1)

    def rotary(make: Inputs) -> list[Any]:
        x = heads(make)
        return [x, *(make.dense(len(x), x.shape[2], 16, low=-1, high=1) for _ in range(2))]

    def batch_norm(training: bool) -> Callable[..., Any]:
        return lambda x, scale, bias, mean, variance: F.batch_norm(x, mean, variance, scale, bias, training)

    same, window = {"pads": [1] * 4}, {"kernel_shape": [2, 2], "strides": [2, 2]}
    return [
        Case("MatMul", factors, torch.matmul, (*REALS, "int32", "int64")),
        Case("MatMulInteger", factors, torch._int_mm, ["int8"], SIZES),
        Case("Gemm", with_bias, F.linear, attributes={"transB": 1}),
        Case("Conv", filters(32, 32, 3, 3), lambda *given: F.conv2d(*given, padding=1), attributes=same),
        Case("Conv-pointwise", filters(32, 32, 1, 1), F.conv2d),
        Case(
            "Conv-depthwise",
            filters(32, 1, 3, 3),
            lambda *given: F.conv2d(*given, padding=1, groups=32),
            attributes={**same, "group": 32},
        ),
        Case(
            "ConvTranspose",
            filters(32, 32, 2, 2),
            lambda *given: F.conv_transpose2d(*given, stride=2),
            attributes=window,
        ),
        Case("MaxPool", per_channel(0), lambda x: F.max_pool2d(x, 2), attributes=window),
        Case("AveragePool", per_channel(0), lambda x: F.avg_pool2d(x, 2), attributes=window),
        Case("Softmax", _one, lambda x: x.softmax(-1)),
        Case("Softmax-columns", _one, lambda x: x.softmax(0), layouts=SIZES, attributes={"axis": 0}),
        Case("LogSoftmax", _one, lambda x: x.log_softmax(-1)),
        Case(
            "SoftmaxCrossEntropyLoss", lambda make: [make.x(), make.indices(make.columns, make.rows)], F.cross_entropy
        ),
        Case("LayerNormalization", per_column(2), lambda x, *affine: F.layer_norm(x, x.shape[1:], *affine)),
        Case("RMSNormalization", per_column(1), lambda x, scale: F.rms_norm(x, x.shape[1:], scale, 1e-5)),
        Case("BatchNormalization", per_channel(4), batch_norm(False)),
        Case(
            "BatchNormalization-training", per_channel(4), batch_norm(True), attributes={"training_mode": 1}, outputs=3
        ),
        Case(
            "GroupNormalization",
            per_channel(2),
            lambda x, *affine: F.group_norm(x, 8, *affine),
            attributes={"num_groups": 8},
        ),
        Case("InstanceNormalization", per_channel(2), lambda x, *affine: F.instance_norm(x, None, None, *affine)),
        Case(
            "Dropout", _with(np.array(0.25, np.float32), np.array(True)), lambda x: F.dropout(x, 0.25), is_random=True
        ),
        Case("Attention", lambda make: [heads(make) for _ in range(3)], F.scaled_dot_product_attention, layouts=SIZES),
        Case(
            "Attention-causal",
            lambda make: [heads(make) for _ in range(3)],
            functools.partial(F.scaled_dot_product_attention, is_causal=True),
            layouts=SIZES,
            attributes={"is_causal": 1},
        ),
        Case("RotaryEmbedding", rotary, _rotate, layouts=SIZES, differentiated=1),
    ]


def _optimisers() -> list[Case]:
    """The peers are the fused kernels of `torch.optim`, which update their arguments in place."""
    rate, step = 0.125, [torch.tensor(3.0)]

    def case(name: str, states: int, update: Callable[..., None], **attributes: Any) -> Case:
        def inputs(make: Inputs) -> list[Any]:
            return [np.array(rate, np.float32), np.array(3), *_two(make), *(make.y(low=0.5) for _ in range(states))]

        def peer(*tensors: Any) -> Any:
            update(*([tensor] for tensor in tensors), lr=rate, maximize=False)
            return tensors[0]

        return Case(name, inputs, peer, REALS[:2], SIZES, attributes, differentiated=0, outputs=1 + states)

    def adam(fused: Callable[..., None], decay: float) -> Callable[..., None]:
        fixed = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "weight_decay": decay}
        return lambda *lists, **options: fused(*lists, [], step, **fixed, **options)

    def adagrad(*lists: Any, **options: Any) -> None:
        torch._fused_adagrad_(*lists, step, lr_decay=0, weight_decay=0, eps=1e-8, **options)

    momentum = functools.partial(
        torch._fused_sgd_, weight_decay=0, momentum=0.9, dampening=0, nesterov=False, is_first_step=False
    )
    moments = {"alpha": 0.9, "beta": 0.99, "epsilon": 1e-8}
    return [
        case("Adam", 2, adam(torch._fused_adam_, 0), **moments),
        case("AdamW", 2, adam(torch._fused_adamw_, 0.25), **moments, weight_decay=0.25),
        case("Momentum", 1, momentum, alpha=0.9, beta=1.0, mode="standard", norm_coefficient=0.0),
        case("Adagrad", 1, adagrad, epsilon=1e-8),
    ]


CASES = [*_elementwise(), *_conversions(), *_movement(), *_reductions(), *_layers(), *_optimisers()]
