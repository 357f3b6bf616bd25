"""The cases of sweep.py for functions, bits, indexing by tuples, selection, contractions and random tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sweep_cases import INTEGERS, PAIRS, REALS, SIZES, Case, Inputs

WIDE = REALS[:2]


def _between(low: float, high: float, *constants: Any) -> Callable[[Inputs], list[Any]]:
    return lambda make: [make.x(low=low, high=high), *constants]


def _with(*constants: Any) -> Callable[[Inputs], list[Any]]:
    return _between(-4, 4, *constants)


def _two(make: Inputs) -> list[Any]:
    return [make.x(), make.y()]


def _functions() -> list[Case]:
    domains = {"Tan": (-1, 1), "Asin": (-0.9, 0.9), "Acos": (-0.9, 0.9), "Atanh": (-0.9, 0.9), "Acosh": (1.1, 4)}
    domains |= dict.fromkeys(("Atan", "Sinh", "Cosh", "Asinh", "Expm1"), (-4, 4)) | {"Log1p": (-0.9, 4)}
    return [
        *(Case(name, _between(*domain), getattr(torch, name.lower())) for name, domain in domains.items()),
        *(Case(name, _with(), getattr(F, name.lower())) for name in ("Elu", "Selu", "Celu", "Mish", "Softsign")),
        Case("SwiGLU", _two, lambda a, b: F.silu(a) * b),
        Case("GeGLU", _two, lambda a, b: F.gelu(a) * b),
        Case("ThresholdedRelu", _with(), lambda x: F.threshold(x, 1, 0)),
        Case("Shrink", _with(), F.softshrink, attributes={"bias": 0.5}),
        Case("PRelu", lambda make: [make.x(), make.dense(make.columns)], F.prelu),
        Case("Hardmax", _with(), lambda x: torch.zeros_like(x).scatter_(1, x.argmax(1, True), 1), differentiated=0),
        Case("Mean", _two, lambda a, b: (a + b) / 2, layouts=PAIRS),
        Case("CastLike", _with(np.zeros(1, np.float16)), lambda x: x.half(), WIDE, SIZES),
    ]


def _bits() -> list[Case]:
    def shifted(make: Inputs) -> list[Any]:
        return [make.x(low=0), make.y(low=0, high=0.3)]

    def pack(x: Any) -> Any:
        return x[:, ::2] | x[:, 1::2] << 4

    def unpack(x: Any) -> Any:
        return torch.stack([x & 15, x >> 4], -1).flatten(1)

    return [
        Case("Pack", _between(0, 0.6), pack, ["uint8"], SIZES, {"bits": 4}),
        Case("Unpack", lambda make: [make.x(), np.array(2 * make.columns)], unpack, ["uint8"], SIZES, {"bits": 4}),
        *(
            Case(f"Bitwise{name}", _two, getattr(torch, f"bitwise_{name.lower()}"), INTEGERS, PAIRS)
            for name in ("And", "Or", "Xor")
        ),
        Case("BitwiseNot", _with(), torch.bitwise_not, INTEGERS),
        Case("BitShift", shifted, torch.bitwise_right_shift, INTEGERS, PAIRS, {"direction": "RIGHT"}),
        Case("BitCast", _with(), lambda x: x.view(torch.int32), ["float32"], SIZES, {"to": "int32"}, 0, is_view=True),
    ]


def _indexing() -> list[Case]:
    def rows(make: Inputs) -> list[Any]:
        return [make.x(), make.indices(make.rows, make.rows, 1)]

    def elements(make: Inputs) -> list[Any]:
        return [make.x(), make.indices(make.rows, make.rows * make.columns // 4, 2)]

    def new_rows(make: Inputs) -> list[Any]:
        return [make.x(), make.dense(make.rows, 1, dtype=torch.float64).argsort(0), make.y()]

    def permuted(make: Inputs) -> list[Any]:
        return [make.x(), make.y(dtype=torch.float64).argsort(0), make.y()]

    def cache(make: Inputs) -> list[Any]:
        return [make.x(2, make.rows, make.columns), make.dense(2, 1, make.columns), [3, 3]]

    def reversed_(make: Inputs) -> list[Any]:
        return [make.x(), [make.rows] * make.columns]

    def classes(make: Inputs) -> list[Any]:
        return [make.indices(100, make.rows), np.array(100), [0, 1]]

    return [
        Case("GatherND-rows", rows, lambda x, at: x[at[:, 0]], layouts=SIZES),
        Case("GatherND-elements", elements, lambda x, at: x[at[:, 0], at[:, 1]], layouts=SIZES),
        Case("ScatterND", new_rows, lambda x, at, new: x.index_put((at[:, 0],), new), layouts=SIZES),
        Case("Scatter", permuted, lambda x, at, new: x.scatter(0, at, new), WIDE, SIZES),
        Case("TensorScatter", cache, lambda x, new: x.slice_scatter(new, 1, 3, 4), layouts=SIZES),
        Case("ReverseSequence", reversed_, lambda x: x.flip(0), layouts=SIZES),
        Case("CenterCropPad", _with([2]), lambda x: x[len(x) // 2 - 1 :][:2], WIDE, SIZES, {"axes": [0]}, is_view=True),
        Case("OneHot", classes, lambda at: F.one_hot(at, 100), ["int64"], SIZES),
        Case("EyeLike", _with(), lambda x: torch.eye(*x.shape, dtype=x.dtype), WIDE, SIZES, differentiated=0),
        Case("Size", _with(), lambda x: torch.tensor(x.numel()), ["float32"], ["small"], differentiated=0),
    ]


def _suppress(boxes: Any, scores: Any) -> Any:
    """Greedy suppression at an overlap of 0.5, for one class. PyTorch has none without torchvision."""
    low, high, order, kept = boxes[0, :, :2], boxes[0, :, 2:], scores[0, 0].argsort(descending=True), []
    areas = (high - low).prod(1)
    while len(order):
        best, order = order[0], order[1:]
        kept.append([0, 0, int(best)])
        shared = (high[order].minimum(high[best]) - low[order].maximum(low[best])).clamp(0).prod(1)
        order = order[shared / (areas[order] + areas[best] - shared) <= 0.5]
    return torch.tensor(kept)


def _selection() -> list[Case]:
    def top(label: str, shape: Callable[[Inputs], tuple[int, int]], k: int, layouts: Any = ("large",)) -> Case:
        def inputs(make: Inputs) -> list[Any]:
            return [make.x(*shape(make)), [k]]

        return Case(f"TopK-{label}", inputs, lambda x: x.topk(k)[0], (*WIDE, "int64"), layouts)

    def masked(make: Inputs) -> list[Any]:
        return [make.x(), make.dense(make.rows, dtype=torch.bool)]

    def detections(make: Inputs) -> list[Any]:
        corners = make.dense(1, make.columns, 2)
        boxes = torch.cat([corners, corners + make.dense(1, make.columns, 2, low=1)], -1)
        return [boxes, make.dense(1, 1, make.columns), [make.columns], np.array([0.5], np.float32)]

    return [
        top("rows", lambda make: (make.rows, make.columns), 5, SIZES),
        top("vocabulary", lambda make: (1, 150_000), 50),
        top("experts", lambda make: (4096, 8), 2),
        top("sort", lambda make: (8, 4096), 4096),
        Case("NonZero", _with(), lambda x: x.nonzero().T, ["bool", "float32"], SIZES, differentiated=0),
        Case("Compress", masked, lambda x, mask: x[mask], WIDE, SIZES, {"axis": 0}),
        Case("Unique", _with(), torch.unique, ["float32", "int64"], SIZES, differentiated=0),
        Case("NonMaxSuppression", detections, _suppress, ["float32"], SIZES, differentiated=0),
    ]


def _contractions() -> list[Case]:
    def einsum(label: str, equation: str) -> Case:
        def inputs(make: Inputs) -> list[Any]:
            extents = {"b": 4, "h": make.size(1, 8), "d": make.size(4, 64)} | dict.fromkeys("qk", make.size(4, 128))
            return [make.dense(*map(extents.__getitem__, term)) for term in equation.partition("->")[0].split(",")]

        return Case(
            f"Einsum-{label}", inputs, lambda *x: torch.einsum(equation, *x), WIDE, SIZES, {"equation": equation}
        )

    def experts(make: Inputs) -> list[Any]:
        return [make.x(), make.dense(8, make.columns, 64), make.indices(8, make.rows, 2)]

    def grouped(x: Any, weights: Any, indices: Any) -> Any:
        return (x @ weights)[indices, torch.arange(len(x))[:, None]]

    def matrices(make: Inputs) -> list[Any]:
        return [make.x(make.rows, 4, 4)]

    return [
        Case("ReduceL1", _with([1]), lambda x: torch.linalg.vector_norm(x, 1, 1, True)),
        Case("ReduceL2", _with([1]), lambda x: torch.linalg.vector_norm(x, 2, 1, True)),
        Case("ReduceSumSquare", _with([1]), lambda x: x.square().sum(1, True)),
        Case("ReduceLogSum", _between(0.25, 4, [1]), lambda x: x.sum(1, True).log()),
        Case("ReduceLogSumExp", _with([1]), lambda x: x.logsumexp(1, True)),
        Case("CumProd", _between(0.95, 1.05, np.array(1)), lambda x: x.cumprod(1), WIDE, SIZES),
        Case("LogCumSumExp", _with(), lambda x: x.logcumsumexp(1), WIDE, SIZES, {"axis": 1}),
        Case("GroupedMatMul", experts, grouped, WIDE, SIZES),
        einsum("scores", "bqhd,bkhd->bhqk"),
        einsum("dots", "bhqd,bhqd->bhq"),
        einsum("chain", "qk,kd,dh->qh"),
        Case("Det", matrices, torch.det, WIDE, SIZES),
    ]


def _random() -> list[Case]:
    def case(name: str, inputs: Callable[[Inputs], list[Any]], peer: Callable[..., Any], **attributes: Any) -> Case:
        return Case(name, inputs, peer, ["float32"], ["large"], attributes, differentiated=0, is_random=True)

    shape = [512, 768]
    return [
        case("RandomUniform", lambda make: [], lambda: torch.rand(shape), shape=shape),
        case("RandomNormal", lambda make: [], lambda: torch.randn(shape), shape=shape),
        case("RandomUniformLike", _with(), torch.rand_like),
        case("RandomNormalLike", _with(), torch.randn_like),
        case("Bernoulli", _between(0, 1), torch.bernoulli),
        case("Multinomial", _with(), lambda x: x.softmax(1).multinomial(16, True), dtype="int64", sample_size=16),
    ]


GENERAL_CASES = [*_functions(), *_bits(), *_indexing(), *_selection(), *_contractions(), *_random()]
